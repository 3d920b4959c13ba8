//! The filters that do not depend on the source: `source`, `connection`, `events` and `when`.

use serde_json::json;

use super::{FilterDefinition, FilterInput, FilterResult, MissingData, describe_as_written};
use crate::condition::Condition;
use crate::providers::{Source, TriggerField};
use crate::trigger::TriggerBody;

pub(super) static SOURCE: FilterDefinition<Source> = FilterDefinition {
    field: TriggerField::Source,
    get_value: |trigger| Some(&trigger.source),
    evaluate: |source, input| (*source == input.connection.source).into(),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.connection.source),
    fill_sample: |source, sample| sample.event.source = sample.event.source.or(Some(*source)),
};

pub(super) static CONNECTION: FilterDefinition<String> = FilterDefinition {
    field: TriggerField::Connection,
    get_value: |trigger| trigger.connection.as_ref(),
    evaluate: |name, input| (name == input.connection.name).into(),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.connection.name),
    fill_sample: |name, sample| {
        sample.event.connection.get_or_insert_with(|| name.clone());
    },
};

/// Always set, because an omitted `events` has a default.
pub(super) static EVENTS: FilterDefinition<TriggerBody> = FilterDefinition {
    field: TriggerField::Events,
    get_value: |trigger| Some(trigger),
    evaluate: |_, input| input.matched_kind.is_some().into(),
    describe_expected: |trigger, _| json!(trigger.list_event_kinds().collect::<Vec<_>>()),
    describe_actual: |_, input| json!(input.event.kind),
    // Other filters depend on the kind, so `SampleBuilder::new` sets it.
    fill_sample: |_, _| {},
};

pub(super) static WHEN: FilterDefinition<Condition> = FilterDefinition {
    field: TriggerField::When,
    get_value: |trigger| trigger.when.as_ref(),
    evaluate: evaluate_condition,
    describe_expected: describe_as_written,
    describe_actual: |_, _| json!(false),
    fill_sample: |_, _| {},
};

fn evaluate_condition(condition: &Condition, input: &FilterInput<'_>) -> FilterResult {
    // A completed job's ticket is a stored copy, which is not looked up again.
    if input.event.job.is_none() && input.ticket.missing.iter().any(|field| condition.may_read_ticket_field(*field)) {
        return FilterResult::NeedsLookup(MissingData::Fields);
    }
    condition.matches_event(input.event).map_or_else(FilterResult::Undecided, FilterResult::from)
}
