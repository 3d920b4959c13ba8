//! Validates a trigger against its source's specification. References to other resources are checked by its rule.

use std::time::Duration;

use serde_json::Value;
use strum::VariantArray;

use super::filters::{COMMENT_EVENT_KINDS, LABEL_EVENT_KINDS};
use super::schedule::Schedule;
use super::{Trigger, TriggerBody, TriggerConfig};
use crate::condition::get_event_variable;
use crate::event::{Event, ReviewVerdict};
use crate::providers::{ConditionVariable, EventKind, TriggerField, TrustLevel};
use crate::util::config_values::{AnyOf, DurationSpec, Scalar};
use crate::util::glob::compile_globs;
use crate::util::payload_path::validate_path;
use crate::util::time::{HOUR, Time, days};
use crate::util::validation::{ValidationError, require, require_max_bytes, require_optional_value, require_value};

/// Bounds the time that a `title` or `body` pattern takes for each byte of text.
const MAX_PATTERN_POSITIONS: usize = 2000;
const MAX_FILTER_BYTES: usize = 2048;
const MAX_PATHS_PER_FILTER: usize = 20;

pub(super) fn validate_fields(trigger: &TriggerBody) -> Result<(), ValidationError> {
    require(!trigger.source.is_chat(), "source", "a chat needs no rule; give its connection a `workspace`")?;
    validate_supported_fields(trigger)?;
    validate_event_kinds(trigger)?;
    let is_general_level = matches!(trigger.min_author, None | Some(TrustLevel::Member | TrustLevel::Anyone));
    let is_valid_level = |_: &TrustLevel| is_general_level || trigger.source.is_code_host();
    require_optional_value(trigger.min_author, is_valid_level, "min_author", "use member or anyone")?;
    validate_value_lists(trigger)?;
    validate_value_formats(trigger)?;
    validate_paths(trigger)
}

fn validate_supported_fields(trigger: &TriggerBody) -> Result<(), ValidationError> {
    let supported = || [&TriggerField::Events].into_iter().chain(trigger.source.spec().trigger_fields);
    let is_unsupported = |field: &&TriggerField| {
        **field != TriggerField::Source && trigger.is_set(**field) && !supported().any(|other| other == *field)
    };
    let Some(field) = TriggerField::VARIANTS.iter().find(is_unsupported) else { return Ok(()) };
    let names: Vec<_> = supported().map(|field| field.as_str()).collect();
    let problem = format!("does not apply to `source: {}`, which takes {}", trigger.source, names.join(", "));
    Err(ValidationError::new(field.as_str(), problem))
}

/// Validates `events`, and that it includes a kind for each field that only applies to some kinds.
fn validate_event_kinds(trigger: &TriggerBody) -> Result<(), ValidationError> {
    let supported = trigger.source.spec().event_kinds;
    if let Some(events) = &trigger.events
        && (events.is_empty() || !events.iter().all(|kind| supported.contains(kind)))
    {
        let names: Vec<_> = supported.iter().map(|kind| kind.as_str()).collect();
        let hint = format!("leave the field out, or list any of: {}", names.join(", "));
        let rejected = events.iter().find(|kind| !supported.contains(kind)).map_or("[]", |kind| kind.as_str());
        return Err(ValidationError::rejected_value("events", rejected, &hint));
    }
    let narrowed_kinds = [
        (TriggerField::LabelAdded, LABEL_EVENT_KINDS),
        (TriggerField::Mention, COMMENT_EVENT_KINDS),
        (TriggerField::Bots, COMMENT_EVENT_KINDS),
        (TriggerField::Verdict, &[EventKind::ReviewSubmitted]),
        (TriggerField::Merged, &[EventKind::PrClosed]),
        (TriggerField::Changed, &[EventKind::RecordUpdated]),
        (TriggerField::ChangedTo, &[EventKind::RecordUpdated]),
    ];
    for (field, kinds) in narrowed_kinds {
        let is_active = if field == TriggerField::Mention { trigger.requires_mention() } else { trigger.is_set(field) };
        if is_active && !kinds.iter().any(|kind| trigger.listens_to(*kind)) {
            let problem = format!("only applies to `{}`; add that to `events`", kinds[0]);
            return Err(ValidationError::new(field.as_str(), problem));
        }
    }
    Ok(())
}

/// Rejects empty and oversized filters, and several values that are written as one.
fn validate_value_lists(trigger: &TriggerBody) -> Result<(), ValidationError> {
    for &field in trigger.source.spec().trigger_fields {
        let Some(filter) = trigger.get_values(field) else { continue };
        validate_values(field.as_str(), filter)?;
        if field == TriggerField::Project {
            let problem = "to accept several projects, write them as a list: [ENG, OPS]";
            require(!filter.values().any(is_comma_separated_keys), field.as_str(), problem)?;
        }
        if matches!(field, TriggerField::Label | TriggerField::LabelAdded)
            && trigger.source.capabilities().has_single_word_labels
        {
            let problem = "a Jira label is one word; to accept several, write them as a list";
            require(!filter.values().any(|label| label.contains(char::is_whitespace)), field.as_str(), problem)?;
        }
    }
    Ok(())
}

fn validate_values(field: &str, filter: &AnyOf<Scalar>) -> Result<(), ValidationError> {
    let values: Vec<_> = filter.values().collect();
    let has_blank = values.is_empty() || values.contains(&"");
    require(!has_blank, field, "is empty; give a value, or leave the filter out to match everything")?;
    require_max_bytes(MAX_FILTER_BYTES, field, Some(&values.join(" ")))
}

fn is_comma_separated_keys(value: &str) -> bool {
    let is_key = |part: &str| part.trim().chars().all(|c| c.is_ascii_uppercase() || c.is_ascii_digit());
    value.contains(',') && value.split(',').all(is_key)
}

fn validate_value_formats(trigger: &TriggerBody) -> Result<(), ValidationError> {
    let list_values = |field| trigger.get_values(field).into_iter().flat_map(AnyOf::values);
    let require_all = |field: TriggerField, is_valid: fn(&str) -> bool, problem: &str| {
        list_values(field).try_for_each(|value| require_value(is_valid(value), field.as_str(), value, problem))
    };
    let is_repository = |name: &str| name.contains('/') && !name.contains([':', '*', ' ']);
    require_all(TriggerField::Repository, is_repository, "write it as acme/shop")?;
    for (field, pattern) in [("title", &trigger.title), ("body", &trigger.body)] {
        let count = pattern.as_ref().map_or(0, |pattern| pattern.0.get_position_count());
        let problem = format!(
            "has {count} literals and classes, with repetitions expanded; the limit is {MAX_PATTERN_POSITIONS}"
        );
        require(count <= MAX_PATTERN_POSITIONS, field, problem)?;
    }
    compile_globs(list_values(TriggerField::Paths)).map_err(|problem| ValidationError::new("paths", problem))?;
    for constraint in trigger.source.spec().value_constraints {
        require_all(constraint.field, constraint.is_valid, constraint.problem)?;
    }
    for field in [TriggerField::Branch, TriggerField::BaseBranch] {
        let is_branch_pattern = |name: &str| !name.strip_suffix('*').unwrap_or(name).contains('*');
        require_all(field, is_branch_pattern, "a `*` can only end the name, as in release/*")?;
    }
    let is_verdict = |value: &str| ReviewVerdict::ALL.iter().any(|verdict| verdict.as_str() == value);
    require_all(TriggerField::Verdict, is_verdict, "use approved, changes_requested or commented")
}

fn validate_paths(trigger: &TriggerBody) -> Result<(), ValidationError> {
    for (field, filters) in [("where", &trigger.where_values), ("changed_to", &trigger.changed_to)] {
        let Some(filters) = filters else { continue };
        let problem = format!("give 1 to {MAX_PATHS_PER_FILTER} fields, or leave it out");
        require((1..=MAX_PATHS_PER_FILTER).contains(&filters.len()), field, problem)?;
        for (path, values) in filters {
            validate_path(field, path)?;
            validate_values(&format!("{field}.{path}"), values)?;
        }
    }
    for path in trigger.changed.iter().flat_map(AnyOf::values) {
        validate_path("changed", path)?;
    }
    trigger.inputs.iter().try_for_each(|(name, path)| validate_path(&format!("inputs.{name}"), path))
}

pub(super) fn validate_options(trigger: &Trigger) -> Result<(), ValidationError> {
    for outcome in trigger.body.outcome.iter().flat_map(AnyOf::values) {
        let is_final_state = ["succeeded", "failed", "lost"].contains(&outcome);
        require_value(is_final_state, "outcome", outcome, "use succeeded, failed or lost")?;
    }
    let is_within = |value: &DurationSpec, max: Duration| (Duration::from_secs(1)..=max).contains(&value.as_duration());
    require_optional_value(trigger.body.debounce.as_ref(), |value| is_within(value, HOUR), "debounce", "use 1s to 1h")?;
    let hint = "use up to 1w, or omit it for none";
    require_optional_value(trigger.body.catch_up.as_ref(), |value| is_within(value, days(7)), "catch_up", hint)?;
    let schedule = match &trigger.config {
        TriggerConfig::Schedule(config) => Some(Schedule::validate(config, trigger.get_condition())?),
        _ => None,
    };
    let Some(condition) = trigger.get_condition() else { return Ok(()) };
    let build_sample = |variable: &ConditionVariable| {
        let value: Value = match &schedule {
            Some(schedule) => schedule.build_slot_variable(Time::default()),
            None => get_event_variable(&Event::default(), *variable),
        };
        (<&str>::from(variable), value)
    };
    let variables = trigger.source.spec().condition_variables.iter().map(build_sample).collect();
    condition.validate(&variables).map_err(|problem| ValidationError::new("when", problem))
}
