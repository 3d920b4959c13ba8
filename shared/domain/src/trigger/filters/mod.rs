//! Trigger filters. One [`FilterDefinition`] says how a filter matches an event, how it explains a mismatch, and how
//! it fills a sample event.
//!
//! To add a filter:
//! 1. add its field to [`TriggerBody`], and a variant to [`TriggerField`];
//! 2. define it in `ticket`, `payload` or `job`, and add it to that file's `FILTERS`;
//! 3. list the field in `trigger_fields` of each source that supports it, under `providers/`.

mod common;
mod input;
mod job;
mod mention;
mod payload;
mod result;
mod ticket;

use std::fmt;

pub(super) use input::FilterInput;
pub use input::{BotIdentity, ConnectionContext};
pub use mention::match_bot_mention;
pub use result::{FilterResult, Mismatch, MissingData};
use serde::Serialize;
use serde_json::{Value, json};
pub use ticket::BOT_ASSIGNEE;

use super::sample::SampleBuilder;
use super::{TriggerBody, TriggerConfig};
use crate::providers::{EventKind, TriggerField};
use crate::util::config_values::{AnyOf, Scalar};

/// The event kinds that `label_added` applies to.
pub(super) const LABEL_EVENT_KINDS: &[EventKind] = &[EventKind::IssueUpdated, EventKind::PrLabeled];
/// The event kinds that `mention` and `bots` apply to.
pub(super) const COMMENT_EVENT_KINDS: &[EventKind] = &[EventKind::CommentAdded, EventKind::ReviewSubmitted];

/// A filter whose value in a trigger has the type `V`.
struct FilterDefinition<V: 'static> {
    field: TriggerField,
    /// `None` if the trigger does not set the filter.
    get_value: fn(&TriggerBody) -> Option<&V>,
    /// It runs for each event and candidate rule, so it should not allocate.
    evaluate: fn(&V, &FilterInput<'_>) -> FilterResult,
    /// What a mismatch shows as `expected`.
    describe_expected: fn(&V, &FilterInput<'_>) -> Value,
    /// What a mismatch shows as `actual`.
    describe_actual: fn(&V, &FilterInput<'_>) -> Value,
    /// Sets the fields of a sample event that make the filter match, unless the user has set them.
    fill_sample: fn(&V, &mut SampleBuilder<'_>),
}

/// A filter with a list of accepted values.
type ValueFilter = FilterDefinition<AnyOf<Scalar>>;

/// A [`FilterDefinition`] with its value type erased.
pub(super) trait Filter: fmt::Debug + Sync {
    fn is_set(&self, trigger: &TriggerBody) -> bool;

    fn evaluate(&self, input: &FilterInput<'_>) -> FilterResult;

    fn describe_mismatch(&self, input: &FilterInput<'_>) -> Option<Mismatch>;

    fn fill_sample(&self, sample: &mut SampleBuilder<'_>);
}

impl<V> Filter for FilterDefinition<V> {
    fn is_set(&self, trigger: &TriggerBody) -> bool {
        (self.get_value)(trigger).is_some()
    }

    fn evaluate(&self, input: &FilterInput<'_>) -> FilterResult {
        (self.get_value)(input.trigger).map_or(FilterResult::Match, |value| (self.evaluate)(value, input))
    }

    fn describe_mismatch(&self, input: &FilterInput<'_>) -> Option<Mismatch> {
        let value = (self.get_value)(input.trigger)?;
        Some(Mismatch {
            field: self.field,
            expected: (self.describe_expected)(value, input),
            actual: (self.describe_actual)(value, input),
        })
    }

    fn fill_sample(&self, sample: &mut SampleBuilder<'_>) {
        if let Some(value) = (self.get_value)(sample.trigger) {
            (self.fill_sample)(value, sample);
        }
    }
}

impl<V> fmt::Debug for FilterDefinition<V> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.field.as_str())
    }
}

/// Every filter that a trigger with `config` can have, in evaluation order. `when` is the slowest, so it is last.
pub(super) fn list_filters(config: &TriggerConfig) -> impl Iterator<Item = &'static dyn Filter> + use<> {
    let specific = match config {
        TriggerConfig::Ticket(_) => ticket::FILTERS,
        TriggerConfig::Payload(_) => payload::FILTERS,
        TriggerConfig::Job => job::FILTERS,
        TriggerConfig::Chat(_) | TriggerConfig::Schedule(_) | TriggerConfig::Manual => mention::TICKETLESS_FILTERS,
    };
    let leading: [&dyn Filter; 2] = [&common::SOURCE, &common::CONNECTION];
    leading.into_iter().chain(specific.iter().copied()).chain([&common::WHEN as &dyn Filter])
}

/// The `describe_expected` of most filters: the value as the trigger has it.
fn describe_as_written<V: Serialize>(value: &V, _: &FilterInput<'_>) -> Value {
    json!(value)
}

fn match_exact(expected: &AnyOf<Scalar>, actual: &str) -> FilterResult {
    expected.values().any(|value| value == actual).into()
}

/// `pattern` is a branch name, or a prefix followed by `*`.
fn matches_branch_pattern(pattern: &str, branch: &str) -> bool {
    pattern.strip_suffix('*').map_or(branch == pattern, |prefix| branch.starts_with(prefix))
}

/// Sets an omitted field of a sample to the filter's first value.
fn fill_with_first(field: &mut Option<Scalar>, values: &AnyOf<Scalar>) {
    if field.is_none() {
        *field = values.0.first().cloned();
    }
}

/// The filter's first value, as an enum.
fn parse_first<T: serde::de::DeserializeOwned>(values: &AnyOf<Scalar>) -> Option<T> {
    serde_json::from_value(json!(values.0.first()?)).ok()
}

#[cfg(test)]
mod tests {

    use super::*;
    use crate::trigger::Trigger;

    #[test]
    fn every_supported_field_is_a_filter_or_an_option() {
        use TriggerField::*;
        let options = [Inputs, MinAuthor, Bots, Debounce, Cron, Preset, Every, At, Days, Timezone, CatchUp];
        for &source in crate::providers::Source::ALL {
            let trigger = Trigger::from(TriggerBody { source, ..TriggerBody::default() });
            let defined: Vec<_> = list_filters(trigger.config()).map(|filter| format!("{filter:?}")).collect();
            for field in source.spec().trigger_fields.iter().filter(|field| !options.contains(field)) {
                assert!(defined.contains(&field.to_string()), "`{field}` of {source} has no filter definition");
            }
        }
    }
}
