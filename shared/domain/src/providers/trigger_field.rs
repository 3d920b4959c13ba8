//! The names of a trigger's fields and of its `when` variables, for a source to list those that it supports.

use serde::{Deserialize, Serialize};

/// A field of a trigger. The variants are in alphabetical order, which is the order of validation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum TriggerField {
    Agent,
    Assignee,
    At,
    Author,
    BaseBranch,
    Binding,
    Body,
    Bots,
    Branch,
    CatchUp,
    Changed,
    ChangedTo,
    Component,
    Connection,
    Cron,
    DataSource,
    Days,
    Debounce,
    DetailType,
    EventSource,
    Events,
    Every,
    Inputs,
    IssueType,
    Keyword,
    Label,
    LabelAdded,
    Mention,
    Merged,
    MinAuthor,
    Outcome,
    Paths,
    Preset,
    Priority,
    Project,
    Repository,
    Source,
    Status,
    Table,
    Team,
    Timezone,
    Title,
    Verdict,
    When,
    Where,
    Workflow,
}

impl TriggerField {
    pub fn as_str(self) -> &'static str {
        self.into()
    }

    /// Whether it selects a connection or a project, as opposed to events within one.
    pub fn is_scope(self) -> bool {
        matches!(
            self,
            Self::Connection | Self::Project | Self::Team | Self::DataSource | Self::Repository | Self::Binding
        )
    }
}

/// A variable of a trigger's `when`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum ConditionVariable {
    Event,
    Ticket,
    Comment,
    Code,
    Job,
    #[strum(serialize = "slot")]
    ScheduledTime,
    Payload,
    Record,
    OldRecord,
}

impl ConditionVariable {
    /// The variables that every source with tickets has.
    pub(super) const TICKET_VARIABLES: &[Self] = &[Self::Event, Self::Ticket, Self::Comment];
}
