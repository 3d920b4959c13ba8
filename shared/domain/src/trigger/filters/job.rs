//! The filters on a completed job, for `source: beckon`.

use serde_json::json;

use super::{Filter, FilterResult, ValueFilter, describe_as_written, fill_with_first, match_exact, parse_first};
use crate::providers::TriggerField;

pub(super) static FILTERS: &[&dyn Filter] = &[&WORKFLOW, &AGENT, &OUTCOME];

static WORKFLOW: ValueFilter = ValueFilter {
    field: TriggerField::Workflow,
    get_value: |trigger| trigger.workflow.as_ref(),
    evaluate: |names, input| {
        input.event.job.as_ref().map_or(FilterResult::Mismatch, |job| match_exact(names, &job.workflow))
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.event.job.as_ref().map(|job| &job.workflow)),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.workflow, names),
};

static AGENT: ValueFilter = ValueFilter {
    field: TriggerField::Agent,
    get_value: |trigger| trigger.agent.as_ref(),
    evaluate: |names, input| {
        input.event.job.as_ref().map_or(FilterResult::Mismatch, |job| match_exact(names, &job.agent))
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.event.job.as_ref().map(|job| &job.agent)),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.agent, names),
};

static OUTCOME: ValueFilter = ValueFilter {
    field: TriggerField::Outcome,
    get_value: |trigger| trigger.outcome.as_ref(),
    evaluate: |states, input| {
        input.event.job.as_ref().map_or(FilterResult::Mismatch, |job| match_exact(states, job.state.as_str()))
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.event.job.as_ref().map(|job| job.state)),
    fill_sample: |states, sample| sample.event.outcome = sample.event.outcome.or_else(|| parse_first(states)),
};
