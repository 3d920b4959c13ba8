//! Tests of parsing answers and deciding requests.

use std::assert_matches;

use proptest::prelude::*;
use serde_json::json;

use super::llm::Proposal;
use super::{llm, *};
use crate::test_support::seeded_config;

fn build_allowed_actions() -> Vec<AllowedAction> {
    let actions = json!([
        {"kind": "playbook", "name": "bug-fix", "title": "Bug Fix"},
        {
            "name": "qa-pass", "title": "QA Pass",
            "inputs": [{"name": "environment", "required": true}, {"name": "browser"}],
        },
    ]);
    serde_json::from_value(actions).unwrap()
}

fn build_menu() -> ExpectedAnswer {
    match decide_from_proposal(Err(MenuReason::NoProvider), &build_allowed_actions(), Confirmation::NotRequired) {
        Decision::Ask(expected) => expected,
        decision => panic!("expected a menu, got {decision:?}"),
    }
}

#[test]
fn answers_are_parsed_regardless_of_case_and_punctuation() {
    for answer in ["2", " 2. ", "#2", "2)", "Option 2", "*2*", "qa pass", "QA-Pass!", "2. QA Pass"] {
        assert_eq!(build_menu().parse_answer(answer).unwrap().title, "QA Pass", "{answer}");
    }
    for answer in ["0", "3", "-2", "1 or 2", "not 2", "1. QA Pass", "", "thanks"] {
        assert_eq!(build_menu().parse_answer(answer), None, "{answer}");
    }
    let go = ExpectedAnswer::Go(Choice::default());
    assert!(["go", "Go!", " GO. ", "`go`", "go ahead"].iter().all(|answer| go.parse_answer(answer).is_some()));
    assert!(["no go", "go?", "don't go", "good"].iter().all(|answer| go.parse_answer(answer).is_none()));
}

#[test]
fn an_exact_action_name_needs_no_model() {
    let decide = |text| decide_without_model(text, &build_allowed_actions(), Confirmation::NotRequired);
    assert_matches!(decide(" bugFIX "), Some(Decision::Start(_)));
    assert_matches!(decide("qa-pass"), Some(Decision::Ask(ExpectedAnswer::Input { .. })));
    assert_eq!(decide("no bug fix"), None);
}

fn generate_model_response() -> impl Strategy<Value = String> {
    let name = || {
        prop::sample::select(&["workflow/qa-pass", "BUG FIX", "playbook/deploy", "workflow/bug-fix", "deploy", ""][..])
    };
    let input = (
        prop::sample::select(&["environment", "Browser", "admin", "ticket_url"][..]),
        prop::option::of("(?s).{0,600}"),
    );
    let parts = (
        prop::sample::select(&["start", "Start", "choose", "list", "none", "run"][..]),
        prop::option::of(name()),
        prop::collection::vec(name(), 0..8),
        prop::collection::vec(input.prop_map(|(name, value)| json!({"name": name, "value": value})), 0..4),
        any::<bool>(),
    );
    let shaped = parts.prop_map(|(decision, action, options, inputs, sure)| {
        json!({"decision": decision, "action": action, "options": options, "inputs": inputs, "sure": sure}).to_string()
    });
    prop_oneof![9 => shaped, 1 => "(?s).{0,80}"]
}

fn build_question(expected: ExpectedAnswer) -> Question {
    let user_request = json!({
        "request": 1, "connection": "", "person": {"id": "", "name": ""},
        "text": "", "conversation": "", "at": "2027-01-01T00:00:00Z",
    });
    Question {
        expected,
        rule: String::new(),
        user_request: serde_json::from_value(user_request).unwrap(),
        comment: None,
        had_invalid_answer: false,
        asked_at: Time::default(),
        until: Time::default(),
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 2000, ..seeded_config() })]
    #[test]
    fn no_model_response_starts_a_disallowed_action_or_adds_an_input(
        response in generate_model_response(),
        answers in prop::collection::vec(prop::sample::select(&["1", "2", "go", "staging", "deploy"][..]), 0..4),
        confirmation in prop::sample::select(&[Confirmation::Required, Confirmation::NotRequired][..]),
        withdrawn_index in 0usize..4,
    ) {
        let mut allowed_actions = build_allowed_actions();
        let proposal = llm::parse_response::<Proposal>(&response);
        let proposal = proposal.as_ref().map_err(|reason| *reason);
        let mut decision = decide_from_proposal(proposal, &allowed_actions, confirmation);
        prop_assert!(confirmation == Confirmation::NotRequired || !matches!(decision, Decision::Start(_)));
        for answer in answers {
            let (Decision::Ask(expected) | Decision::AskAgain(expected)) = decision.clone() else { break };
            allowed_actions = build_allowed_actions();
            if withdrawn_index < allowed_actions.len() {
                allowed_actions.remove(withdrawn_index);
            }
            decision = decide_from_answer(&build_question(expected), answer, &allowed_actions, confirmation);
        }
        if let Decision::Start(choice) = decision {
            let action = allowed_actions.iter().find(|action| action.id() == choice.action).expect("it is allowed");
            for (name, value) in &choice.inputs {
                prop_assert!(action.inputs.iter().any(|input| input.name == *name) && !value.contains('\n'));
            }
            prop_assert!(action.inputs.iter().all(|input| !input.required || choice.inputs.contains_key(&input.name)));
        }
    }
}
