//! Builds the events for actions on issues and pull requests, for check results, and for other activity.

use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::event::{Actor, Event};
use beckon_domain::providers::EventKind;
use beckon_domain::ticket::{Field, Ticket};
use beckon_domain::util::text;
use serde_json::Value;

use crate::common::json::{JsonExt, is_valid_id};

/// The most by which a pull request's update time follows the time of the change that caused the update.
const UPDATE_TIME_TOLERANCE: Duration = Duration::from_secs(2);

/// An action on an issue or a pull request, common to both code hosts.
#[derive(Clone, Copy)]
pub enum IssueAction<'a> {
    Opened,
    Pushed,
    ReadyForReview,
    Edited,
    Labelled(&'a str),
    Closed,
    Merged,
    Reopened,
}

impl IssueAction<'_> {
    /// `None` for an edit of a pull request, and for a push without a valid head SHA.
    pub fn into_event(self, ticket: &Ticket, actor: &Actor, at: Option<Time>) -> Option<Event> {
        let is_repeatable = !matches!(self, Self::Opened | Self::Pushed | Self::Merged);
        Some(Event {
            key: self.format_event_key(ticket)?,
            kind: self.get_event_kind(ticket)?,
            at,
            began_at: at.filter(|_| is_repeatable),
            actor: actor.clone(),
            ticket: Some(ticket.clone()),
            changed: Vec::from_iter(self.get_changed_field().map(str::to_owned)),
            labels_added: if let Self::Labelled(name) = self { vec![name.to_owned()] } else { Vec::new() },
            ..Event::default()
        })
    }

    /// A webhook and a poll produce the same key. Repeatable actions are distinguished by `began_at`.
    fn format_event_key(self, ticket: &Ticket) -> Option<String> {
        Some(match self {
            Self::Opened => "opened".to_owned(),
            Self::Pushed => format!("head/{}", ticket.code.as_ref().filter(|code| is_valid_id(&code.sha))?.sha),
            Self::ReadyForReview => "ready".to_owned(),
            Self::Edited => "edited".to_owned(),
            Self::Labelled(name) => format!("label/{}", text::to_single_line(name, 250)),
            Self::Closed => "closed".to_owned(),
            Self::Merged => "merged".to_owned(),
            Self::Reopened => "reopened".to_owned(),
        })
    }

    fn get_event_kind(self, ticket: &Ticket) -> Option<EventKind> {
        let is_pull_request = ticket.code.is_some() || ticket.is_missing(Field::Code);
        Some(match self {
            Self::Opened if is_pull_request => EventKind::PrOpened,
            Self::Opened => EventKind::IssueCreated,
            Self::Pushed => EventKind::PrUpdated,
            Self::ReadyForReview => EventKind::PrReadyForReview,
            Self::Edited if is_pull_request => return None,
            Self::Labelled(_) if is_pull_request => EventKind::PrLabeled,
            Self::Edited | Self::Labelled(_) => EventKind::IssueUpdated,
            Self::Closed if is_pull_request => EventKind::PrClosed,
            Self::Closed => EventKind::IssueClosed,
            Self::Merged => EventKind::PrMerged,
            Self::Reopened => EventKind::StatusChanged,
        })
    }

    fn get_changed_field(self) -> Option<&'static str> {
        match self {
            Self::Opened | Self::Pushed | Self::ReadyForReview => None,
            Self::Edited => Some("description"),
            Self::Labelled(_) => Some("labels"),
            Self::Closed | Self::Merged | Self::Reopened => Some("status"),
        }
    }
}

#[derive(Clone, Copy)]
pub enum CheckResult {
    Passed,
    Failed,
}

impl CheckResult {
    /// The event key has only `sha` and the result, so a commit fires at most one failure and one success, however
    /// many checks report.
    pub fn into_event(self, mut ticket: Ticket, sha: &Value, actor: Actor, at: Option<Time>) -> Result<Event, String> {
        let sha = sha.parse_id("the commit SHA")?;
        let (key, kind) = match self {
            Self::Passed => (format!("checks/{sha}/green"), EventKind::ChecksPassed),
            Self::Failed => (format!("checks/{sha}/red"), EventKind::ChecksFailed),
        };
        // A pull request's head may have moved since the check started.
        if let Some(code) = &mut ticket.code {
            code.sha = sha;
        }
        Ok(Event { key, kind, at, actor, ticket: Some(ticket), ..Event::default() })
    }
}

/// Builds an event that fires no rule, and only causes an owned pull request to be read again. `ticket` is the pull
/// request or a branch. `change` and `at` distinguish the event from the ticket's others.
pub fn build_activity_event(ticket: Ticket, change: &str, actor: Actor, at: Option<Time>) -> Event {
    let key = format!("activity/{}/{}", text::to_single_line(change, 250), at.unwrap_or_default().millis());
    Event { key, kind: EventKind::RepositoryActivity, at, actor, ticket: Some(ticket), ..Event::default() }
}

/// The activity event for a polled `pull_request` that changed at `updated_at`, unless one of its `events` is as recent.
pub fn find_unreported_update(pull_request: &Ticket, events: &[Event], updated_at: Option<Time>) -> Option<Event> {
    let is_reported = events.iter().any(|event| event.at.map(|at| at + UPDATE_TIME_TOLERANCE) >= updated_at);
    (!is_reported).then(|| build_activity_event(pull_request.clone(), "update", Actor::default(), updated_at))
}
