//! The filters on a JSON payload, for endpoints and runners.

use serde_json::{Value, json};

use super::common::EVENTS;
use super::{
    Filter, FilterDefinition, FilterInput, FilterResult, ValueFilter, describe_as_written, fill_with_first,
    match_exact, matches_branch_pattern,
};
use crate::event::payload::{PathFilters, get_path, matches_any};
use crate::providers::{EventKind, TriggerField};
use crate::util::config_values::{AnyOf, Scalar};
use crate::util::glob::compile_globs;
use crate::util::json::RawJson;
use crate::util::text::to_single_line;

/// In evaluation order. An explanation names the first that does not match.
pub(super) static FILTERS: &[&dyn Filter] = &[
    &EVENTS,
    &TABLE,
    &AGENT,
    &REPOSITORY,
    &BRANCH,
    &PATHS,
    &EVENT_SOURCE,
    &DETAIL_TYPE,
    &WHERE,
    &CHANGED,
    &CHANGED_TO,
];

static TABLE: ValueFilter = ValueFilter {
    field: TriggerField::Table,
    get_value: |trigger| trigger.table.as_ref(),
    evaluate: |tables, input| matches_any(input.get_payload_field("table"), tables).into(),
    describe_expected: describe_as_written,
    describe_actual: |_, input| abridge_value(input.get_payload_field("table")),
    fill_sample: |tables, sample| sample.set_payload_field("table", json!(tables.0.first())),
};

/// A runner event's actor is its agent.
static AGENT: ValueFilter = ValueFilter {
    field: TriggerField::Agent,
    get_value: |trigger| trigger.agent.as_ref(),
    evaluate: |names, input| match_exact(names, &input.event.actor.account.id),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.event.actor.account.id),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.agent, names),
};

static REPOSITORY: ValueFilter = ValueFilter {
    field: TriggerField::Repository,
    get_value: |trigger| trigger.repository.as_ref(),
    evaluate: |names, input| matches_any(input.get_payload_field("repository"), names).into(),
    describe_expected: describe_as_written,
    describe_actual: |_, input| abridge_value(input.get_payload_field("repository")),
    fill_sample: |names, sample| sample.set_payload_field("repository", json!(names.0.first())),
};

static BRANCH: ValueFilter = ValueFilter {
    field: TriggerField::Branch,
    get_value: |trigger| trigger.branch.as_ref(),
    evaluate: |patterns, input| {
        let branch = input.get_payload_field("branch").as_str().unwrap_or_default();
        patterns.values().any(|pattern| matches_branch_pattern(pattern, &branch)).into()
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| abridge_value(input.get_payload_field("branch")),
    fill_sample: |patterns, sample| sample.set_payload_field("branch", json!(patterns.0.first())),
};

static PATHS: ValueFilter = ValueFilter {
    field: TriggerField::Paths,
    get_value: |trigger| trigger.paths.as_ref(),
    evaluate: |patterns, input| {
        let mut files = input.get_payload_field("files").iter_items().filter_map(RawJson::as_str);
        compile_globs(patterns.values()).is_ok_and(|globs| files.any(|file| globs.is_match(&*file))).into()
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| abridge_value(input.get_payload_field("files")),
    fill_sample: |patterns, sample| {
        let file = patterns.0.first().map(|pattern| pattern.0.replace("**", "*").replace('*', "sample"));
        sample.set_payload_field("files", json!([file]));
    },
};

static EVENT_SOURCE: ValueFilter = ValueFilter {
    field: TriggerField::EventSource,
    get_value: |trigger| trigger.event_source.as_ref(),
    evaluate: |sources, input| matches_any(input.get_payload_field("source"), sources).into(),
    describe_expected: describe_as_written,
    describe_actual: |_, input| abridge_value(input.get_payload_field("source")),
    fill_sample: |sources, sample| sample.set_payload_field("source", json!(sources.0.first())),
};

static DETAIL_TYPE: ValueFilter = ValueFilter {
    field: TriggerField::DetailType,
    get_value: |trigger| trigger.detail_type.as_ref(),
    evaluate: |types, input| matches_any(input.get_payload_field("detail-type"), types).into(),
    describe_expected: describe_as_written,
    describe_actual: |_, input| abridge_value(input.get_payload_field("detail-type")),
    fill_sample: |types, sample| sample.set_payload_field("detail-type", json!(types.0.first())),
};

static WHERE: FilterDefinition<PathFilters> = FilterDefinition {
    field: TriggerField::Where,
    get_value: |trigger| trigger.where_values.as_ref(),
    evaluate: |expected, input| matches_all_paths(input.get_path_root(), expected).into(),
    describe_expected: describe_as_written,
    describe_actual: |expected, input| describe_paths(input.get_path_root(), expected.keys().map(String::as_str)),
    fill_sample: |expected, sample| sample.expect_path_values(expected),
};

static CHANGED: ValueFilter = ValueFilter {
    field: TriggerField::Changed,
    get_value: |trigger| trigger.changed.as_ref(),
    evaluate: |paths, input| {
        let has_changed = |path| get_path(input.get_path_root(), path) != get_path(input.get_old_record(), path);
        match_change(TriggerField::Changed, input, || paths.values().any(has_changed))
    },
    describe_expected: describe_as_written,
    describe_actual: describe_changed_paths,
    fill_sample: |paths, sample| sample.required_paths.extend(paths.values().map(str::to_owned)),
};

static CHANGED_TO: FilterDefinition<PathFilters> = FilterDefinition {
    field: TriggerField::ChangedTo,
    get_value: |trigger| trigger.changed_to.as_ref(),
    evaluate: |expected, input| {
        if !matches_all_paths(input.get_path_root(), expected) {
            return FilterResult::Mismatch;
        }
        match_change(TriggerField::ChangedTo, input, || !matches_all_paths(input.get_old_record(), expected))
    },
    describe_expected: describe_as_written,
    describe_actual: |expected, input| describe_change(input, expected.keys().map(String::as_str)),
    fill_sample: |expected, sample| sample.expect_path_values(expected),
};

fn matches_all_paths(root: RawJson<'_>, expected: &PathFilters) -> bool {
    expected.iter().all(|(path, values)| matches_any(get_path(root, path), values))
}

/// `has_changed` compares the record with the old record. It is not called if the event does not allow that.
fn match_change(field: TriggerField, input: &FilterInput<'_>, has_changed: impl FnOnce() -> bool) -> FilterResult {
    match input.event.kind {
        EventKind::RecordDeleted => FilterResult::Mismatch,
        EventKind::RecordUpdated if input.get_old_record().is_null() => FilterResult::Undecided(format!(
            "The update has no old_record, so `{field}` cannot determine what changed."
        )),
        _ => has_changed().into(),
    }
}

fn describe_changed_paths(paths: &AnyOf<Scalar>, input: &FilterInput<'_>) -> Value {
    describe_change(input, paths.0.iter().map(|path| path.0.trim()))
}

fn describe_change<'a>(input: &FilterInput<'_>, paths: impl Iterator<Item = &'a str> + Clone) -> Value {
    json!({
        "before": describe_paths(input.get_old_record(), paths.clone()),
        "now": describe_paths(input.get_payload_field("record"), paths),
    })
}

/// An object with the value at each of `paths`.
fn describe_paths<'a>(root: RawJson<'_>, paths: impl Iterator<Item = &'a str>) -> Value {
    paths.map(|path| (path, abridge_value(get_path(root, path)))).collect()
}

/// A part of a payload for display. A long one becomes a string with the start of its JSON.
fn abridge_value(value: RawJson<'_>) -> Value {
    const MAX_BYTES: usize = 4096;
    match value.as_json_text() {
        json if json.len() > MAX_BYTES => to_single_line(json, MAX_BYTES).into(),
        _ => value.to_value(),
    }
}
