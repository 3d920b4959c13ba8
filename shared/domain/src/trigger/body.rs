//! The flat wire format of a trigger, which has the fields of every source.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Mention;
use super::schedule::SchedulePreset;
use crate::condition::Condition;
use crate::event::payload::PathFilters;
use crate::providers::{EventKind, Source, TriggerField, TrustLevel};
use crate::util::config_values::{AnyOf, DurationSpec, Pattern, Scalar, deserialize_one_or_many, deserialize_present};

type ValueFilter = Option<AnyOf<Scalar>>;

// Null is rejected in every optional field, because in YAML it is also what a forgotten value parses as.
/// Every filter that is set must match.
#[serde_with::apply(
    Option => #[serde(default, deserialize_with = "deserialize_present", skip_serializing_if = "Option::is_none")],
    ValueFilter => #[serde(default, deserialize_with = "deserialize_present", skip_serializing_if = "Option::is_none")]
        #[schema(schema_with = build_value_filter_schema)],
)]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Trigger)]
pub struct TriggerBody {
    pub source: Source,
    #[serde_with(skip_apply)]
    #[serde(default, deserialize_with = "deserialize_one_or_many", skip_serializing_if = "Option::is_none")]
    pub events: Option<Vec<EventKind>>,
    /// Maps a workflow input to the path of its value in the payload or the record.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub inputs: BTreeMap<String, String>,
    pub project: ValueFilter,
    /// A Linear team.
    pub team: ValueFilter,
    /// A Notion board.
    pub data_source: ValueFilter,
    /// Such as `acme/shop`.
    pub repository: ValueFilter,
    /// A Figma `team:ID`, `project:ID` or `file:KEY`.
    pub binding: ValueFilter,
    /// Who opened the issue or the pull request.
    pub author: ValueFilter,
    pub branch: ValueFilter,
    pub base_branch: ValueFilter,
    /// `approved`, `changes_requested` or `commented`.
    pub verdict: ValueFilter,
    /// The comment or the description contains one of these.
    pub keyword: ValueFilter,
    pub issue_type: ValueFilter,
    pub assignee: ValueFilter,
    /// The ticket's status when the event happened.
    pub status: ValueFilter,
    /// The name of the ticket's priority.
    pub priority: ValueFilter,
    /// The ticket has this component.
    pub component: ValueFilter,
    /// The ticket has this label.
    pub label: ValueFilter,
    /// Narrows `issue_updated` to updates that add this label.
    pub label_added: ValueFilter,
    /// Bots whose comments may fire the trigger.
    pub bots: ValueFilter,
    /// The completed job's workflow.
    pub workflow: ValueFilter,
    /// The agent that ran the completed job, or whose runner reported the event.
    pub agent: ValueFilter,
    /// The job's final state: `succeeded`, `failed` or `lost`.
    pub outcome: ValueFilter,
    /// The record's table.
    pub table: ValueFilter,
    /// The value at one of these paths has changed.
    pub changed: ValueFilter,
    /// An EventBridge event's `source`, such as `aws.cloudwatch`.
    pub event_source: ValueFilter,
    /// An EventBridge event's `detail-type`.
    pub detail_type: ValueFilter,
    /// A changed file matches one of these glob patterns.
    pub paths: ValueFilter,
    /// The weekdays of `at`. If omitted, every day.
    pub days: ValueFilter,
    pub connection: Option<String>,
    /// Narrows comments and reviews to those that mention Beckon.
    #[schema(value_type = Option<Value>)]
    pub mention: Option<Mention>,
    /// The minimum trust level of the event's actor: `collaborator` on a code host and `member` elsewhere, unless set.
    pub min_author: Option<TrustLevel>,
    /// Narrows `pr_closed` by whether the pull request was merged.
    pub merged: Option<bool>,
    #[schema(value_type = Option<String>)]
    pub title: Option<Pattern>,
    #[schema(value_type = Option<String>)]
    pub body: Option<Pattern>,
    /// Maps a path in the payload or the record to its expected value.
    #[serde(rename = "where")]
    #[schema(value_type = Option<Object>)]
    pub where_values: Option<PathFilters>,
    /// Maps a path in the record to a value that it has now and did not have before.
    #[schema(value_type = Option<Object>)]
    pub changed_to: Option<PathFilters>,
    #[schema(value_type = Option<String>)]
    pub when: Option<Condition>,
    /// Fires once for a series of events on one ticket, after this long without another.
    #[schema(value_type = Option<String>)]
    pub debounce: Option<DurationSpec>,
    /// A Unix cron expression with five fields.
    pub cron: Option<String>,
    pub preset: Option<SchedulePreset>,
    #[schema(value_type = Option<String>)]
    pub every: Option<DurationSpec>,
    /// HH:MM.
    pub at: Option<String>,
    /// An IANA time zone. UTC unless set.
    pub timezone: Option<String>,
    /// How late the most recent missed time may still be run.
    #[schema(value_type = Option<String>)]
    pub catch_up: Option<DurationSpec>,
}

fn build_value_filter_schema() -> utoipa::openapi::RefOr<utoipa::openapi::Schema> {
    <AnyOf<Scalar> as utoipa::PartialSchema>::schema()
}

enum FieldValue<'a> {
    Values(&'a ValueFilter),
    Other { is_set: bool },
}

impl TriggerBody {
    fn get_field(&self, field: TriggerField) -> FieldValue<'_> {
        use FieldValue::{Other, Values};
        match field {
            TriggerField::Agent => Values(&self.agent),
            TriggerField::Assignee => Values(&self.assignee),
            TriggerField::At => Other { is_set: self.at.is_some() },
            TriggerField::Author => Values(&self.author),
            TriggerField::BaseBranch => Values(&self.base_branch),
            TriggerField::Binding => Values(&self.binding),
            TriggerField::Body => Other { is_set: self.body.is_some() },
            TriggerField::Bots => Values(&self.bots),
            TriggerField::Branch => Values(&self.branch),
            TriggerField::CatchUp => Other { is_set: self.catch_up.is_some() },
            TriggerField::Changed => Values(&self.changed),
            TriggerField::ChangedTo => Other { is_set: self.changed_to.is_some() },
            TriggerField::Component => Values(&self.component),
            TriggerField::Connection => Other { is_set: self.connection.is_some() },
            TriggerField::Cron => Other { is_set: self.cron.is_some() },
            TriggerField::DataSource => Values(&self.data_source),
            TriggerField::Days => Values(&self.days),
            TriggerField::Debounce => Other { is_set: self.debounce.is_some() },
            TriggerField::DetailType => Values(&self.detail_type),
            TriggerField::EventSource => Values(&self.event_source),
            TriggerField::Events => Other { is_set: self.events.is_some() },
            TriggerField::Every => Other { is_set: self.every.is_some() },
            TriggerField::Inputs => Other { is_set: !self.inputs.is_empty() },
            TriggerField::IssueType => Values(&self.issue_type),
            TriggerField::Keyword => Values(&self.keyword),
            TriggerField::Label => Values(&self.label),
            TriggerField::LabelAdded => Values(&self.label_added),
            TriggerField::Mention => Other { is_set: self.mention.is_some() },
            TriggerField::Merged => Other { is_set: self.merged.is_some() },
            TriggerField::MinAuthor => Other { is_set: self.min_author.is_some() },
            TriggerField::Outcome => Values(&self.outcome),
            TriggerField::Paths => Values(&self.paths),
            TriggerField::Preset => Other { is_set: self.preset.is_some() },
            TriggerField::Priority => Values(&self.priority),
            TriggerField::Project => Values(&self.project),
            TriggerField::Repository => Values(&self.repository),
            TriggerField::Source => Other { is_set: true },
            TriggerField::Status => Values(&self.status),
            TriggerField::Table => Values(&self.table),
            TriggerField::Team => Values(&self.team),
            TriggerField::Timezone => Other { is_set: self.timezone.is_some() },
            TriggerField::Title => Other { is_set: self.title.is_some() },
            TriggerField::Verdict => Values(&self.verdict),
            TriggerField::When => Other { is_set: self.when.is_some() },
            TriggerField::Where => Other { is_set: self.where_values.is_some() },
            TriggerField::Workflow => Values(&self.workflow),
        }
    }

    pub(super) fn is_set(&self, field: TriggerField) -> bool {
        match self.get_field(field) {
            FieldValue::Values(values) => values.is_some(),
            FieldValue::Other { is_set } => is_set,
        }
    }

    pub(super) fn get_values(&self, field: TriggerField) -> Option<&AnyOf<Scalar>> {
        match self.get_field(field) {
            FieldValue::Values(values) => values.as_ref(),
            FieldValue::Other { .. } => None,
        }
    }

    pub(super) fn requires_mention(&self) -> bool {
        self.mention.as_ref().is_some_and(|mention| *mention != Mention::NotRequired)
    }

    /// If `events` is omitted, the kinds are those that the filters narrow, or else the source's default kinds.
    pub(super) fn listens_to(&self, kind: EventKind) -> bool {
        use EventKind::*;
        if let Some(events) = &self.events {
            return events.contains(&kind);
        }
        let uses_defaults =
            self.label_added.is_none() && self.verdict.is_none() && self.merged.is_none() && !self.requires_mention();
        match kind {
            IssueCreated => uses_defaults && self.source.has_statuses(),
            IssueUpdated => self.label_added.is_some() || (uses_defaults && self.source.has_statuses()),
            CommentAdded => self.requires_mention() || (uses_defaults && !self.source.has_statuses()),
            PrLabeled => self.label_added.is_some(),
            ReviewSubmitted => self.verdict.is_some(),
            PrClosed => self.merged.is_some(),
            kind => matches!(kind, Commit | JobCompleted | ScheduledTime | Received | RecordInserted | RecordUpdated),
        }
    }

    pub(super) fn list_event_kinds(&self) -> impl Iterator<Item = EventKind> {
        self.source.spec().event_kinds.iter().copied().filter(|kind| self.listens_to(*kind))
    }

    /// The kind of a sample event that does not state one.
    pub(crate) fn get_default_event_kind(&self) -> Option<EventKind> {
        if self.merged == Some(true) {
            return Some(EventKind::PrMerged);
        }
        self.events.iter().flatten().copied().chain(self.list_event_kinds()).next()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;
    use strum::VariantArray;
    use utoipa::PartialSchema;

    use super::*;

    #[test]
    fn every_body_field_has_a_trigger_field_variant() {
        let schema = json!(TriggerBody::schema());
        let expected: BTreeSet<_> = schema["properties"].as_object().unwrap().keys().map(String::as_str).collect();
        assert_eq!(TriggerField::VARIANTS.iter().map(|field| field.as_str()).collect::<BTreeSet<_>>(), expected);
    }
}
