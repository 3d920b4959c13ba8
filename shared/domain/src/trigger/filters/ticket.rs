//! The filters on a ticket or pull request, for issue trackers, code hosts and design tools.

use serde_json::{Value, json};

use super::common::EVENTS;
use super::mention::{MENTION, TICKETLESS_MENTION, contains_ignore_case, match_bot_account};
use super::{
    Filter, FilterDefinition, FilterInput, FilterResult, LABEL_EVENT_KINDS, MissingData, ValueFilter,
    describe_as_written, fill_with_first, match_exact, matches_branch_pattern, parse_first,
};
use crate::providers::{EventKind, TriggerField};
use crate::ticket::{Field, Named};
use crate::util::config_values::{AnyOf, Pattern, Scalar};
use crate::util::text::{fold_case, to_single_line};

/// In an `assignee` filter, the connection's dedicated account.
pub const BOT_ASSIGNEE: &str = "@me";

/// In evaluation order. An explanation names the first that does not match.
pub(super) static FILTERS: &[&dyn Filter] = &[
    &TICKETLESS_MENTION,
    &EVENTS,
    &LABEL_ADDED,
    &VERDICT,
    &MENTION,
    &MERGED,
    &PROJECT,
    &TEAM,
    &DATA_SOURCE,
    &REPOSITORY,
    &BINDING,
    &ISSUE_TYPE,
    &ASSIGNEE,
    &STATUS,
    &PRIORITY,
    &COMPONENT,
    &AUTHOR,
    &LABEL,
    &BRANCH,
    &BASE_BRANCH,
    &TITLE,
    &BODY,
    &KEYWORD,
];

static LABEL_ADDED: ValueFilter = ValueFilter {
    field: TriggerField::LabelAdded,
    get_value: |trigger| trigger.label_added.as_ref(),
    evaluate: |labels, input| {
        let was_added = |label| contains_ignore_case(&input.event.labels_added, label);
        (!input.counts_as(LABEL_EVENT_KINDS) || labels.values().any(was_added)).into()
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.event.labels_added),
    fill_sample: |labels, sample| {
        if sample.has_kind(LABEL_EVENT_KINDS) {
            fill_with_first(&mut sample.event.label_added, labels);
        }
    },
};

static VERDICT: ValueFilter = ValueFilter {
    field: TriggerField::Verdict,
    get_value: |trigger| trigger.verdict.as_ref(),
    evaluate: |verdicts, input| {
        if !input.counts_as(&[EventKind::ReviewSubmitted]) {
            return FilterResult::Match;
        }
        match_exact(verdicts, input.event.verdict.map_or("", |verdict| verdict.as_str()))
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.event.verdict),
    fill_sample: |verdicts, sample| sample.event.verdict = sample.event.verdict.or_else(|| parse_first(verdicts)),
};

static MERGED: FilterDefinition<bool> = FilterDefinition {
    field: TriggerField::Merged,
    get_value: |trigger| trigger.merged.as_ref(),
    evaluate: |merged, input| {
        (!input.counts_as(&[EventKind::PrClosed]) || *merged == (input.event.kind == EventKind::PrMerged)).into()
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.event.kind == EventKind::PrMerged),
    // It selects the sample's kind; see `TriggerBody::get_default_event_kind`.
    fill_sample: |_, _| {},
};

static PROJECT: ValueFilter = ValueFilter {
    field: TriggerField::Project,
    get_value: |trigger| trigger.project.as_ref(),
    evaluate: |names, input| match_named_field(names, input, Field::Project, &input.ticket.project),
    describe_expected: describe_as_written,
    describe_actual: |_, input| describe_names(&input.ticket.project),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.project, names),
};

// Other sources' names for `project`.
static TEAM: ValueFilter =
    ValueFilter { field: TriggerField::Team, get_value: |trigger| trigger.team.as_ref(), ..PROJECT };
static DATA_SOURCE: ValueFilter =
    ValueFilter { field: TriggerField::DataSource, get_value: |trigger| trigger.data_source.as_ref(), ..PROJECT };
static REPOSITORY: ValueFilter =
    ValueFilter { field: TriggerField::Repository, get_value: |trigger| trigger.repository.as_ref(), ..PROJECT };
static BINDING: ValueFilter =
    ValueFilter { field: TriggerField::Binding, get_value: |trigger| trigger.binding.as_ref(), ..PROJECT };

static ISSUE_TYPE: ValueFilter = ValueFilter {
    field: TriggerField::IssueType,
    get_value: |trigger| trigger.issue_type.as_ref(),
    evaluate: |names, input| match_named_field(names, input, Field::IssueType, &input.ticket.issue_type),
    describe_expected: describe_as_written,
    describe_actual: |_, input| describe_names(&input.ticket.issue_type),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.issue_type, names),
};

static ASSIGNEE: ValueFilter = ValueFilter {
    field: TriggerField::Assignee,
    get_value: |trigger| trigger.assignee.as_ref(),
    evaluate: match_assignee,
    describe_expected: describe_as_written,
    describe_actual: |_, input| describe_names(&input.ticket.assignee),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.assignee, names),
};

static STATUS: ValueFilter = ValueFilter {
    field: TriggerField::Status,
    get_value: |trigger| trigger.status.as_ref(),
    evaluate: |names, input| match_named_field(names, input, Field::Status, &input.ticket.status),
    describe_expected: describe_as_written,
    describe_actual: |_, input| describe_names(&input.ticket.status),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.status, names),
};

static PRIORITY: ValueFilter = ValueFilter {
    field: TriggerField::Priority,
    get_value: |trigger| trigger.priority.as_ref(),
    evaluate: |names, input| match_listed_field(names, input, Field::Priority, input.ticket.priority.as_slice()),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.ticket.priority.as_slice()),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.priority, names),
};

static COMPONENT: ValueFilter = ValueFilter {
    field: TriggerField::Component,
    get_value: |trigger| trigger.component.as_ref(),
    evaluate: |names, input| match_listed_field(names, input, Field::Components, &input.ticket.components),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.ticket.components),
    fill_sample: |names, sample| fill_list_with_first(&mut sample.event.components, names),
};

static AUTHOR: ValueFilter = ValueFilter {
    field: TriggerField::Author,
    get_value: |trigger| trigger.author.as_ref(),
    evaluate: |names, input| match_named_field(names, input, Field::Author, &input.ticket.author),
    describe_expected: describe_as_written,
    describe_actual: |_, input| describe_names(&input.ticket.author),
    fill_sample: |names, sample| fill_with_first(&mut sample.event.author, names),
};

static LABEL: ValueFilter = ValueFilter {
    field: TriggerField::Label,
    get_value: |trigger| trigger.label.as_ref(),
    evaluate: |labels, input| match_listed_field(labels, input, Field::Labels, &input.ticket.labels),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.ticket.labels),
    fill_sample: |labels, sample| fill_list_with_first(&mut sample.event.labels, labels),
};

static BRANCH: ValueFilter = ValueFilter {
    field: TriggerField::Branch,
    get_value: |trigger| trigger.branch.as_ref(),
    evaluate: |patterns, input| match_branch(patterns, input, input.ticket.code.as_ref().map(|code| &code.branch)),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.ticket.code.as_ref().map(|code| &code.branch)),
    fill_sample: |patterns, sample| fill_branch(&mut sample.event.branch, patterns),
};

static BASE_BRANCH: ValueFilter = ValueFilter {
    field: TriggerField::BaseBranch,
    get_value: |trigger| trigger.base_branch.as_ref(),
    evaluate: |patterns, input| match_branch(patterns, input, input.ticket.code.as_ref().map(|code| &code.base_branch)),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.ticket.code.as_ref().map(|code| &code.base_branch)),
    fill_sample: |patterns, sample| fill_branch(&mut sample.event.base_branch, patterns),
};

static TITLE: FilterDefinition<Pattern> = FilterDefinition {
    field: TriggerField::Title,
    get_value: |trigger| trigger.title.as_ref(),
    evaluate: |pattern, input| match_pattern(pattern, input, Field::Summary, &input.ticket.summary),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(input.ticket.summary),
    fill_sample: |_, _| {},
};

static BODY: FilterDefinition<Pattern> = FilterDefinition {
    field: TriggerField::Body,
    get_value: |trigger| trigger.body.as_ref(),
    evaluate: |pattern, input| match_pattern(pattern, input, Field::Description, &input.ticket.description),
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(to_single_line(&input.ticket.description, 300)),
    fill_sample: |_, _| {},
};

static KEYWORD: ValueFilter = ValueFilter {
    field: TriggerField::Keyword,
    get_value: |trigger| trigger.keyword.as_ref(),
    evaluate: |keywords, input| {
        let text = fold_case(input.get_text());
        keywords.values().any(|keyword| text.contains(&fold_case(keyword))).into()
    },
    describe_expected: describe_as_written,
    describe_actual: |_, input| json!(to_single_line(input.get_text(), 300)),
    fill_sample: |keywords, sample| {
        fill_with_first(&mut sample.event.description, keywords);
        fill_with_first(&mut sample.comment_text, keywords);
    },
};

/// Whether `is_match` accepts any of `values`. If the event lacks the ticket's `field`, it requires a lookup.
fn match_field(
    values: &AnyOf<Scalar>,
    input: &FilterInput<'_>,
    field: Field,
    is_match: impl Fn(&str) -> bool,
) -> FilterResult {
    if !input.ticket.is_missing(field) {
        values.values().any(is_match).into()
    } else if input.ticket.source.capabilities().has_partial_ticket_fields && values.values().any(is_match) {
        FilterResult::Match
    } else {
        FilterResult::NeedsLookup(MissingData::Fields)
    }
}

fn match_named_field(
    names: &AnyOf<Scalar>,
    input: &FilterInput<'_>,
    field: Field,
    actual: &Option<Named>,
) -> FilterResult {
    match_field(names, input, field, |name| actual.as_ref().is_some_and(|actual| actual.matches_name(name)))
}

fn match_listed_field(names: &AnyOf<Scalar>, input: &FilterInput<'_>, field: Field, actual: &[String]) -> FilterResult {
    match_field(names, input, field, |name| contains_ignore_case(actual, name))
}

fn match_assignee(names: &AnyOf<Scalar>, input: &FilterInput<'_>) -> FilterResult {
    let result = match_named_field(names, input, Field::Assignee, &input.ticket.assignee);
    let Some(assignee) = &input.ticket.assignee else { return result };
    if result != FilterResult::Mismatch || !names.values().any(|name| name == BOT_ASSIGNEE) {
        return result;
    }
    let connection = input.connection;
    if connection.source.capabilities().has_assignee_aliases
        && (connection.mention_ids.iter().any(|id| assignee.has_id(id)) || assignee.matches_name(connection.handle))
    {
        return FilterResult::Match;
    }
    match_bot_account(connection, |bot| bot.has_id(&assignee.id) || assignee.has_id(&bot.id))
}

fn match_branch(patterns: &AnyOf<Scalar>, input: &FilterInput<'_>, branch: Option<&String>) -> FilterResult {
    let is_match = |pattern: &str| branch.is_some_and(|branch| matches_branch_pattern(pattern, branch));
    match_field(patterns, input, Field::Code, is_match)
}

fn match_pattern(pattern: &Pattern, input: &FilterInput<'_>, field: Field, text: &str) -> FilterResult {
    if input.ticket.is_missing(field) {
        return FilterResult::NeedsLookup(MissingData::Fields);
    }
    pattern.0.is_match(text).into()
}

/// The name and the aliases of `named`.
fn describe_names(named: &Option<Named>) -> Value {
    let mut names: Vec<_> = named.iter().flat_map(|named| [&named.name].into_iter().chain(&named.aliases)).collect();
    names.dedup();
    json!(names)
}

fn fill_list_with_first(list: &mut Option<AnyOf<Scalar>>, values: &AnyOf<Scalar>) {
    if list.is_none() {
        *list = values.0.first().map(|value| AnyOf(vec![value.clone()]));
    }
}

fn fill_branch(branch: &mut Option<Scalar>, patterns: &AnyOf<Scalar>) {
    if branch.is_none() {
        *branch = patterns.0.first().map(|pattern| Scalar(pattern.0.replace('*', "sample")));
    }
}
