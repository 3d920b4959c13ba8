//! The result of evaluating one rule: start work, skip, look data up, or debounce.

use std::sync::Arc;
use std::time::Duration;

use crate::config::resources::{Rule, Saved};
use crate::delivery::outcome::Reason;
use crate::job::JobDraft;
use crate::playbook::assignment::PlaybookDraft;
use crate::request::Question;
use crate::util::text::to_single_line;
use crate::util::validation::ValidationError;

#[derive(Clone, Debug)]
pub struct RuleDecision {
    pub rule: Arc<Saved<Rule>>,
    pub decision: MatchDecision,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MatchDecision {
    Start(StartAction),
    /// The reason, and its message for the rule's log.
    Skip(Reason, String),
    /// Look the missing data up at the provider, then evaluate the rule again.
    NeedsLookup,
    /// Evaluate the rule again after this long, unless a later event on the ticket supersedes this one.
    Debounce(Duration),
}

#[derive(Clone, Debug, PartialEq)]
pub enum StartAction {
    Jobs(Box<JobDraft>),
    Playbook(Box<PlaybookDraft>),
    /// A playbook action on a ticket that already has a task. It only updates that task.
    TaskRefresh(Box<PlaybookDraft>),
    /// Decide a user's request. It holds the open question, if the request is the answer to one.
    Request(Option<Box<Question>>),
}

impl MatchDecision {
    pub(super) fn skip(reason: Reason, message: impl Into<String>) -> Self {
        Self::Skip(reason, message.into())
    }

    pub(super) fn from_job_draft(draft: Result<JobDraft, ValidationError>) -> Self {
        match draft {
            Ok(draft) => Self::Start(StartAction::Jobs(Box::new(draft))),
            Err(error) => {
                let message = format!("The work could not be started: {error}.");
                Self::Skip(Reason::CouldNotStart, to_single_line(&message, 500))
            }
        }
    }

    /// An answer does not count, because its request did. A refresh starts nothing new.
    pub fn counts_toward_daily_cap(&self) -> bool {
        matches!(self, Self::Start(StartAction::Jobs(_) | StartAction::Playbook(_) | StartAction::Request(None)))
    }

    /// A rule in shadow mode starts nothing, holds no event, and takes precedence over no other rule.
    pub(super) fn apply_shadow_mode(self, rule: &Rule) -> Self {
        match self {
            decision if !rule.shadow => decision,
            Self::Start(_) | Self::Debounce(_) => {
                Self::Skip(Reason::Shadow, format!("Out of shadow it would {}.", self.describe_effect()))
            }
            Self::Skip(reason, message) if reason.is_held() && reason != Reason::LookupFailed => {
                Self::Skip(Reason::Shadow, format!("Out of shadow it would be held. {message}"))
            }
            decision => decision,
        }
    }

    /// A verb phrase that completes "It would …".
    pub fn describe_effect(&self) -> String {
        match self {
            Self::Start(StartAction::Jobs(draft)) => {
                let jobs = match draft.job_count() {
                    1 => "a job".to_owned(),
                    count => format!("{count} jobs"),
                };
                let workspace = describe_workspace(draft.spec.workspace.as_deref());
                format!("queue {jobs} of workflow {}{workspace}", draft.spec.workflow)
            }
            Self::Start(StartAction::Playbook(draft) | StartAction::TaskRefresh(draft)) => describe_playbook(draft),
            Self::Start(StartAction::Request(_)) => "take it as a request, and decide what to start".to_owned(),
            Self::Debounce(delay) => format!("fire once the ticket has been quiet for {} seconds", delay.as_secs()),
            Self::Skip(..) | Self::NeedsLookup => "start nothing".to_owned(),
        }
    }
}

fn describe_playbook(draft: &PlaybookDraft) -> String {
    let workspace = describe_workspace(draft.assignment.workspace.as_deref());
    if let Some(playbook) = draft.get_immediate_playbook() {
        return format!("run playbook {playbook}{workspace}");
    }
    match (&draft.playbook, &draft.hold_reason) {
        (None, _) => format!("create a task{workspace} that waits to be given a playbook"),
        (Some(playbook), None) => format!("create a task for playbook {playbook}{workspace}"),
        (Some(playbook), Some(_)) => format!("create a task for playbook {playbook}{workspace}, held for approval"),
    }
}

fn describe_workspace(name: Option<&str>) -> String {
    name.map(|name| format!(" in workspace {name}")).unwrap_or_default()
}
