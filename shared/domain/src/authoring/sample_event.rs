//! Builds the delivery that a simulation evaluates from a [`SampleEvent`].

use crate::config::Config;
use crate::config::resources::Saved;
use crate::delivery::Delivery;
use crate::event::{Actor, Comment, CompletedJob, Event, Membership};
use crate::id::DeliveryId;
use crate::providers::{Connection, EventKind, Source, SourceCategory, TrustLevel};
use crate::states::JobState;
use crate::ticket::{Code, Named, Ticket};
use crate::trigger::{BOT_ASSIGNEE, SampleEvent, TriggerBody};
use crate::util::config_values::Scalar;
use crate::util::time::Time;
use crate::util::validation::{ValidationError, require};

/// The id or name of whatever the sample does not state.
const PLACEHOLDER: &str = "sample";

pub fn get_text_or<'a>(value: &'a Option<Scalar>, default: &'a str) -> &'a str {
    value.as_ref().map_or(default, |value| &value.0)
}

fn build_named(name: &str) -> Named {
    Named { id: name.to_owned(), name: name.to_owned(), aliases: Vec::new() }
}

/// Where a sample event is delivered.
struct SampleTarget<'a> {
    config: &'a Config,
    source: Source,
    connection: Option<&'a Saved<Connection>>,
}

impl SampleTarget<'_> {
    fn get_connection_name(&self) -> &str {
        self.connection.map_or(self.source.as_str(), |saved| &saved.name)
    }

    /// Some sources start nothing outside a workspace, so a linked project makes the better default.
    fn find_linked_project(&self) -> Option<&str> {
        let mut links = self.config.workspaces.values().flat_map(|saved| saved.spec.list_links());
        let is_on_connection = |connection: Option<&str>| match connection {
            Some(name) => name == self.get_connection_name(),
            None => self.source.is_code_host(),
        };
        links.find(|(connection, _)| is_on_connection(*connection)).map(|(_, key)| key)
    }
}

impl SampleEvent {
    pub fn to_delivery(&self, config: &Config, now: Time) -> Result<Delivery, ValidationError> {
        let source = self.source.ok_or_else(|| ValidationError::new("source", "is required when no rule is named"))?;
        require(
            source != Source::Manual && !source.is_chat(),
            "source",
            format!("no rule is fired by {source} events"),
        )?;
        let connection = match &self.connection {
            Some(name) => Some(config.find::<Connection>("connection", name)?),
            None => config.connections.values().find(|saved| saved.spec.kind.source() == Some(source)),
        };
        let target = SampleTarget { config, source, connection: connection.map(AsRef::as_ref) };
        let default_kind = TriggerBody { source, ..TriggerBody::default() }.get_default_event_kind();
        let kind = self.infer_kind().or(default_kind).unwrap_or_default();
        let is_job = source.category() == SourceCategory::Job;
        let event = Event {
            key: PLACEHOLDER.to_owned(),
            kind,
            at: Some(now),
            actor: self.build_actor(source),
            ticket: (source.has_tickets() || is_job).then(|| self.build_ticket(&target, kind)),
            comment: self.comment.as_ref().map(|body| Comment { body: body.0.clone(), ..Comment::default() }),
            labels_added: self.label_added.iter().map(|label| label.0.clone()).collect(),
            job: is_job.then(|| CompletedJob {
                id: Default::default(),
                workflow: get_text_or(&self.workflow, PLACEHOLDER).to_owned(),
                agent: get_text_or(&self.agent, PLACEHOLDER).to_owned(),
                state: self.outcome.unwrap_or(JobState::Succeeded),
            }),
            payload: self.payload.clone().map(Into::into),
            verdict: self.verdict,
            ..Event::default()
        };
        Ok(Delivery::new(DeliveryId::new(PLACEHOLDER), source, target.get_connection_name(), now, Some(event)))
    }

    fn build_actor(&self, source: Source) -> Actor {
        let name = if source == Source::Runner { &self.agent } else { &self.author };
        Actor {
            account: build_named(get_text_or(name, PLACEHOLDER)),
            membership: if self.outsider { Membership::Outsider } else { Membership::Member },
            trust_level: (source.is_code_host() && !self.outsider).then_some(TrustLevel::Owner),
        }
    }

    fn build_ticket(&self, target: &SampleTarget<'_>, kind: EventKind) -> Ticket {
        let source = target.source;
        let stated_project = self.infer_project();
        let project = get_text_or(&stated_project, target.find_linked_project().unwrap_or("SAMPLE"));
        let default_key = format!("{project}{}0", if source.is_code_host() { '#' } else { '-' });
        let to_named = |name: &Option<Scalar>| name.as_ref().map(|name| build_named(&name.0));
        let is_issue = matches!(kind, EventKind::IssueCreated | EventKind::IssueUpdated | EventKind::IssueClosed);
        Ticket {
            source,
            site: target.connection.map_or("example", |saved| saved.spec.site()).to_owned(),
            id: PLACEHOLDER.to_owned(),
            key: get_text_or(&self.key, &default_key).to_owned(),
            project: Some(build_named(project)),
            issue_type: to_named(&self.issue_type),
            status: to_named(&self.status),
            assignee: match target.config.get_identity(target.get_connection_name()) {
                Some(bot) if get_text_or(&self.assignee, "") == BOT_ASSIGNEE => Some(bot.clone()),
                _ => to_named(&self.assignee),
            },
            labels: self.list_labels(),
            components: self.list_components(),
            priority: self.priority.as_ref().map(|priority| priority.0.clone()),
            summary: get_text_or(&self.summary, "A sample").to_owned(),
            description: get_text_or(&self.description, "").to_owned(),
            author: Some(build_named(get_text_or(&self.author, PLACEHOLDER))),
            code: (source.is_code_host() && !is_issue).then(|| Code {
                branch: get_text_or(&self.branch, PLACEHOLDER).to_owned(),
                base_branch: get_text_or(&self.base_branch, "main").to_owned(),
                ..Code::default()
            }),
            ..Ticket::default()
        }
    }
}
