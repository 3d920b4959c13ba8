//! Tests of rule matching: filters, precedence, deduplication and the rule index.

use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::delivery::outcome::Outcome;
use crate::event::Membership::{Bot, Member, Outsider, Unknown};
use crate::id::{DeliveryId, JobId};
use crate::providers::EventKind::{self, *};
use crate::test_support::{
    build_config, build_delivery, build_event, build_named, put_resource, seeded_config, time_at,
};
use crate::ticket::Field;

fn build_config_with_rules(triggers: &[(&str, Value)]) -> Config {
    let mut config = build_config();
    for (name, trigger) in triggers {
        let mut trigger = trigger.clone();
        trigger.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        trigger["source"] = "jira".into();
        put_resource::<Rule>(
            &mut config,
            name,
            json!({"triggers": [trigger], "action": {"kind": "workflow", "workflow": "fix"}}),
        );
    }
    config
}

fn summarize_decisions(decisions: &[RuleDecision]) -> Vec<String> {
    let describe = |decision: &MatchDecision| match decision {
        MatchDecision::Start(_) => "start",
        MatchDecision::Skip(reason, _) => reason.as_str(),
        MatchDecision::NeedsLookup => "lookup",
        MatchDecision::Debounce(_) => "debounce",
    };
    decisions.iter().map(|decided| format!("{} {}", decided.rule.name, describe(&decided.decision))).collect()
}

fn evaluate_and_summarize(config: &Config, event: &Event) -> Vec<String> {
    summarize_decisions(&evaluate_rules(config, &build_delivery("d1", event), event, MatchContext::default()))
}

fn evaluate_with_claim(config: &Config, delivery_id: &str, claim: &Claim) -> Vec<String> {
    let event = build_event(IssueCreated);
    let context = MatchContext { claim: Some(claim), ..MatchContext::default() };
    summarize_decisions(&evaluate_rules(config, &build_delivery(delivery_id, &event), &event, context))
}

fn trigger_fires(trigger: Value, event: &Event) -> bool {
    evaluate_and_summarize(&build_config_with_rules(&[("rule", trigger)]), event) == ["rule start"]
}

fn build_claim(delivery: &str, rule: &str) -> Claim {
    let outcome = Outcome::queued(rule, Reason::Matched, "fix", vec![JobId(1)]);
    let outcomes = vec![RecordedOutcome {
        delivery: DeliveryId::new(delivery),
        outcome,
        reevaluation_id: None,
        discriminator: Default::default(),
    }];
    Claim { first_received_at: time_at(20), decided_at: time_at(20), outcomes, ..Claim::default() }
}

#[test]
fn filters_match_names_in_any_case_and_ids_and_are_anded() {
    let created = build_event(IssueCreated);
    assert!(trigger_fires(json!({"project": "eng", "issue_type": ["Story", "BUG"], "status": 3}), &created));
    assert!(trigger_fires(json!({"project": "Engineering", "label": "Backend"}), &created));
    assert!(!trigger_fires(json!({"project": "ENG", "issue_type": "Story"}), &created));
    assert!(!trigger_fires(json!({"assignee": "Reporter"}), &created));
}

#[test]
fn an_assignment_is_also_an_update_but_not_the_reverse() {
    assert!(trigger_fires(json!({"events": "issue_updated"}), &build_event(IssueAssigned)));
    assert!(trigger_fires(json!({"events": "issue_assigned"}), &build_event(IssueAssigned)));
    assert!(!trigger_fires(json!({"events": "issue_assigned"}), &build_event(IssueUpdated)));
}

#[test]
fn label_added_fires_on_the_addition_alone() {
    let trigger = json!({"label_added": "backend"});
    assert!(trigger_fires(
        trigger.clone(),
        &Event { labels_added: vec!["backend".to_owned()], ..build_event(IssueUpdated) }
    ));
    assert!(!trigger_fires(trigger.clone(), &build_event(IssueUpdated)));
    assert!(!trigger_fires(trigger, &build_event(IssueCreated)));
}

#[test]
fn a_mention_rule_takes_the_comment_from_plain_comment_rules() {
    let config =
        build_config_with_rules(&[("any", json!({"events": "comment_added"})), ("asked", json!({"mention": true}))]);
    let mut comment = build_event(CommentAdded);
    assert_eq!(evaluate_and_summarize(&config, &comment), ["any start"]);
    comment.comment.as_mut().unwrap().handles = vec!["Beckon".to_owned()];
    assert_eq!(evaluate_and_summarize(&config, &comment), ["asked start", "any comment_claimed"]);
}

#[test]
fn claim_makes_another_delivery_a_duplicate_and_ignores_a_retry() {
    let config = build_config_with_rules(&[("rule", json!({}))]);
    let claim = build_claim("d1", "rule");
    assert_eq!(evaluate_with_claim(&config, "d2", &claim), ["rule duplicate"]);
    assert!(evaluate_with_claim(&config, "d1", &claim).is_empty());
}

#[test]
fn late_duplicate_does_not_fire_a_rule_created_after_the_first_delivery() {
    let config = build_config_with_rules(&[("newer", json!({}))]);
    let claim = Claim { first_received_at: time_at(5), ..build_claim("d1", "older") };
    assert!(evaluate_with_claim(&config, "d2", &claim).is_empty());
}

#[test]
fn daily_cap_holds_the_starts_beyond_it() {
    let config = build_config_with_rules(&[("a", json!({})), ("b", json!({}))]);
    let event = build_event(IssueCreated);
    let mut decisions = evaluate_rules(&config, &build_delivery("d1", &event), &event, MatchContext::default());
    assert_eq!(apply_daily_cap(&mut decisions, 1, Some(1)), 1);
    assert_eq!(summarize_decisions(&decisions), ["a start", "b daily_cap"]);
}

fn generate_trigger() -> impl Strategy<Value = Value> {
    let pick = |values: &'static [&'static str]| prop::option::of(prop::sample::subsequence(values, 1..=2));
    let events = prop::sample::subsequence(&EventKind::ALL[..4], 1..=3);
    let filters = (events, pick(&["ENG", "ops", "10"]), pick(&["bug", "Story"]), pick(&["backend", "ui"]));
    filters.prop_map(|(events, project, issue_type, label)| {
        json!({"events": events, "project": project, "issue_type": issue_type, "label": label})
    })
}

fn generate_event() -> impl Strategy<Value = Event> {
    let kind = prop::sample::select(&EventKind::ALL[..4]);
    let missing = prop::sample::subsequence(&[Field::Project, Field::Labels, Field::IssueType][..], 0..=2);
    let membership = prop::sample::select(&[Member, Bot, Outsider, Unknown][..]);
    (kind, any::<bool>(), missing, membership).prop_map(|(kind, is_in_other_project, missing, membership)| {
        let mut event = build_event(kind);
        event.actor.membership = membership;
        let ticket = event.ticket.as_mut().unwrap();
        ticket.missing = missing;
        if is_in_other_project {
            ticket.project = Some(build_named("11", "OPS"));
        }
        event
    })
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn index_omits_no_matching_rule(
        triggers in prop::collection::vec(generate_trigger(), 1..6),
        event in generate_event(),
    ) {
        let names = ["a", "b", "c", "d", "e"];
        let config = build_config_with_rules(&names.into_iter().zip(triggers).collect::<Vec<_>>());
        let delivery = build_delivery("d1", &event);
        let connection = build_connection_context(&config, &delivery);
        let may_match = |rule: &Rule| rule.triggers[0].evaluate(&event, connection) != FilterResult::Mismatch;
        let expected: Vec<_> = config.rules.values().filter(|rule| may_match(&rule.spec)).collect();
        let decisions = evaluate_rules(&config, &delivery, &event, MatchContext::default());
        prop_assert_eq!(decisions.iter().map(|decided| &decided.rule).collect::<Vec<_>>(), expected);
    }

    #[test]
    fn no_start_depends_on_missing_data(trigger in generate_trigger(), event in generate_event()) {
        if trigger_fires(trigger.clone(), &event) {
            prop_assert!(matches!(event.actor.membership, Member | Bot));
            for (filter, field) in [("project", Field::Project), ("label", Field::Labels)] {
                prop_assert!(trigger[filter].is_null() || !event.ticket.as_ref().unwrap().is_missing(field));
            }
        }
    }
}
