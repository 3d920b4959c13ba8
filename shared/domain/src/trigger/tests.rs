//! Tests that each filter's matching, explanation and sample agree.

use serde_json::json;

use super::*;
use crate::test_support::{build_config, time_at};
use crate::util::validation::parse;

/// One trigger for each value filter of each source category.
fn list_single_filter_triggers() -> Vec<(TriggerField, Value)> {
    use TriggerField::*;
    vec![
        (Project, json!({"source": "jira", "project": "ENG"})),
        (IssueType, json!({"source": "jira", "issue_type": "Bug"})),
        (Assignee, json!({"source": "jira", "assignee": "ada"})),
        (Status, json!({"source": "jira", "status": "Done"})),
        (Priority, json!({"source": "jira", "priority": "High"})),
        (Component, json!({"source": "jira", "component": "Checkout"})),
        (Priority, json!({"source": "linear", "priority": "urgent"})),
        (Component, json!({"source": "notion", "component": "Checkout"})),
        (Label, json!({"source": "jira", "label": "backend"})),
        (LabelAdded, json!({"source": "jira", "label_added": "backend"})),
        (Mention, json!({"source": "jira", "mention": "@reviewer"})),
        (Team, json!({"source": "linear", "team": "ENG"})),
        (DataSource, json!({"source": "notion", "data_source": "Roadmap"})),
        (Repository, json!({"source": "github", "repository": "acme/shop"})),
        (Author, json!({"source": "github", "author": "ada"})),
        (Branch, json!({"source": "github", "branch": "release/*"})),
        (BaseBranch, json!({"source": "github", "base_branch": "develop"})),
        (Verdict, json!({"source": "github", "verdict": "approved"})),
        (Binding, json!({"source": "figma", "binding": "team:1"})),
        (Keyword, json!({"source": "figma", "keyword": "ship"})),
        (Workflow, json!({"source": "beckon", "workflow": "fix"})),
        (Agent, json!({"source": "beckon", "agent": "builder"})),
        (Outcome, json!({"source": "beckon", "outcome": "failed"})),
        (Agent, json!({"source": "runner", "agent": "builder"})),
        (Repository, json!({"source": "runner", "repository": "acme/shop"})),
        (Branch, json!({"source": "runner", "branch": "main"})),
        (Paths, json!({"source": "runner", "paths": "src/**"})),
        (Where, json!({"source": "generic", "where": {"alert.status": "firing"}})),
        (Table, json!({"source": "records", "table": "orders"})),
        (Changed, json!({"source": "records", "changed": "state"})),
        (ChangedTo, json!({"source": "records", "changed_to": {"state": "paid"}})),
        (EventSource, json!({"source": "eventbridge", "event_source": "aws.cloudwatch"})),
        (DetailType, json!({"source": "eventbridge", "detail_type": "Alarm"})),
    ]
}

fn find_sample_mismatch(trigger: &Trigger, sample: &SampleEvent) -> Option<Mismatch> {
    let mut delivery = sample.to_delivery(&build_config(), time_at(20)).unwrap();
    // In a simulation, the engine extracts the handles from the comment.
    if let Some(comment) = &mut delivery.event.as_mut().unwrap().comment {
        comment.handles = comment.body.split(' ').filter_map(|word| word.strip_prefix('@')).map(Into::into).collect();
    }
    let connection = ConnectionContext {
        source: trigger.source,
        name: &delivery.connection,
        handle: "beckon",
        mention_ids: &[],
        bot_identity: BotIdentity::Absent,
    };
    let event = delivery.event.as_ref().unwrap();
    let mismatch = trigger.find_mismatch(event, connection);
    let expected_result = if mismatch.is_some() { FilterResult::Mismatch } else { FilterResult::Match };
    assert_eq!(trigger.evaluate(event, connection), expected_result, "{trigger:?}");
    mismatch
}

#[test]
fn each_filter_matches_its_own_sample_and_explains_an_empty_one() {
    for (field, body) in list_single_filter_triggers() {
        let trigger: Trigger = parse(body.clone()).unwrap();
        assert_eq!(trigger.validate_fields(), Ok(()), "{body}");
        let sample = trigger.fill_sample(SampleEvent::default(), "beckon");
        assert_eq!(find_sample_mismatch(&trigger, &sample), None, "{body}");

        let empty_sample = SampleEvent { source: sample.source, kind: sample.kind, ..SampleEvent::default() };
        let mismatch = find_sample_mismatch(&trigger, &empty_sample).unwrap_or_else(|| panic!("{body} matched"));
        assert_eq!(mismatch.field, field, "{body}");
        assert_eq!(mismatch.expected, body[field.as_str()], "{body}");
    }
}

#[test]
fn trigger_with_an_unsupported_field_loads_unchanged_and_fails_validation() {
    let body = json!({"source": "linear", "project": "ENG", "cron": "0 9 * * *"});
    let trigger: Trigger = parse(body.clone()).unwrap();
    assert_eq!(json!(trigger), body);
    assert_eq!(trigger.validate_fields().unwrap_err().field, "cron");
}

#[test]
fn sample_pairs_split_lists_and_quote_an_invalid_boolean() {
    let parse_pair = |name: &str, text: &str| SampleEvent::from_pairs(&[(name.to_owned(), text.to_owned())]);
    assert_eq!(parse_pair("component", "Checkout, Search").unwrap().list_components(), ["Checkout", "Search"]);
    assert!(parse_pair("outsider", "true").unwrap().outsider);
    assert_eq!(parse_pair("outsider", "maybe").unwrap_err().to_string(), "outsider: use true or false; got `maybe`");
}
