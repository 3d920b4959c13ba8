//! The event sources that need no connection: completed jobs, schedules, runners and manual starts.

use super::TriggerField::{self, *};
use super::spec::{Capabilities, SourceCategory, SourceSpec};
use super::{ConditionVariable, EventKind, Source};

pub(super) const SPECS: &[SourceSpec] = &[JOB, SCHEDULE, RUNNER, MANUAL];

const JOB: SourceSpec = SourceSpec {
    source: Source::Beckon,
    category: SourceCategory::Job,
    event_kinds: &[EventKind::JobCompleted],
    trigger_fields: &[Workflow, Agent, Outcome, When],
    project_field: None,
    condition_variables: &[ConditionVariable::Job, ConditionVariable::Ticket],
    value_constraints: &[],
    capabilities: Capabilities::NONE,
};

const SCHEDULE: SourceSpec = SourceSpec {
    source: Source::Cron,
    category: SourceCategory::Schedule,
    event_kinds: &[EventKind::ScheduledTime],
    trigger_fields: &[Cron, Preset, Every, At, Days, Timezone, CatchUp, When],
    project_field: None,
    condition_variables: &[ConditionVariable::ScheduledTime],
    value_constraints: &[],
    capabilities: Capabilities::NONE,
};

const RUNNER: SourceSpec = SourceSpec {
    source: Source::Runner,
    category: SourceCategory::Runner,
    event_kinds: EventKind::RUNNER_KINDS,
    trigger_fields: &[Agent, Repository, Branch, Paths, Where, Inputs, When],
    project_field: Some(TriggerField::Repository),
    condition_variables: &[ConditionVariable::Event, ConditionVariable::Payload],
    value_constraints: &[],
    capabilities: Capabilities::NONE,
};

const MANUAL: SourceSpec = SourceSpec {
    source: Source::Manual,
    category: SourceCategory::Manual,
    event_kinds: &[],
    trigger_fields: &[],
    project_field: None,
    condition_variables: &[],
    value_constraints: &[],
    capabilities: Capabilities::NONE,
};
