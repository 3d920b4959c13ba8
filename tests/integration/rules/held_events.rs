//! Held events, their replay, and debouncing.

use std::time::Duration;

use beckon_domain::util::time::{MINUTE, days};
use beckon_engine::ports::{OutgoingMessage, Queue, QueueSide};
use beckon_tests::fakes::jira::REPORTER;
use futures::StreamExt;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::generic_endpoint::GenericEndpoint;
use crate::harness::test_app::{Backend, TestApp};

backend_tests! {
    all_backends:
        resume_replays_nothing_and_concurrent_replays_start_work_once[NonAtomicRequest];
    in_process:
        replay_applies_only_to_the_holding_rule_and_is_idempotent,
        event_over_daily_cap_stays_held_until_capacity_is_available[NonAtomicRequest],
        replay_starts_work_for_every_rule_that_matched,
        event_received_during_pause_is_held_even_if_matched_after_resume,
        held_events_are_removed_by_discard_expiry_and_rule_deletion[NonAtomicRequest],
        debounce_starts_one_job_for_the_latest_event,
        debounce_window_has_a_maximum_duration,
        when_condition_looks_up_fields_missing_from_a_comment,
        replay_handles_more_rules_than_fit_in_one_commit[NonAtomicRequest],
        replay_keeps_events_held_when_budget_or_concurrency_limit_applies[NonAtomicRequest],
}

const SECOND: Duration = Duration::from_secs(1);

async fn replay_held_events(app: &TestApp, selection: Value) -> Value {
    let count = app.post("held/replay", selection).await["count"].take();
    app.drain_queues().await;
    count
}

async fn resume_replays_nothing_and_concurrent_replays_start_work_once(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.update_settings(json!({"paused": true})).await;
    let (first, second) = (app.jira.create_bug("ENG-1"), app.jira.create_bug("ENG-2"));
    for webhook in [&first, &second, &first] {
        app.deliver_jira_webhook(webhook).await;
    }
    assert_eq!(app.list_field("held", "/ticket/key").await, ["ENG-1", "ENG-2"]);
    assert!(app.call("POST", "held/replay", json!({"all": true})).await.expect_problem(409).contains("Resume first"));
    app.update_settings(json!({"paused": false})).await;
    app.deliver_jira_webhook(&first).await;
    assert_eq!(app.list_job_tickets().await, EMPTY);

    let id = app.list_items("held").await[0]["delivery"].take();
    let racing = [(); 4].map(|()| app.call("POST", "held/replay", json!({"deliveries": [id]})));
    let counts = futures::future::join_all(racing)
        .await
        .iter()
        .filter_map(|response| response.body["count"].as_u64())
        .sum::<u64>();
    app.deliver_jira_webhook(&first).await;
    assert_eq!((counts, app.list_job_tickets().await), (1, vec![json!("ENG-1")]));
    assert_eq!(app.get(&format!("deliveries/{}", id.as_str().unwrap())).await["state"], "matched");
    assert!(app.list_field("rules/bugs/logs", "/replays").await.contains(&id));
    assert_eq!(replay_held_events(app, json!({"connection": "jira"})).await, 1);
    assert_eq!((app.list_job_tickets().await.len(), app.list_items("held").await.len()), (2, 0));
}

async fn replay_starts_work_for_every_rule_that_matched(app: &TestApp) {
    app.connect_jira().await;
    app.save_playbook_rule("a-run", json!({}), json!({})).await;
    app.save_rule("b-job", json!({})).await;
    app.save_rule("c-job", json!({})).await;
    app.post("connections/jira/pause", json!({})).await;
    // More events than fit in one commit.
    for n in 1..=14 {
        app.deliver_jira_webhook(&app.jira.create_bug(&format!("ENG-{n}"))).await;
    }
    app.post("connections/jira/resume", json!({})).await;
    replay_held_events(app, json!({"all": true})).await;
    let deliveries = app.list_items("deliveries").await;
    let outcomes = deliveries.iter().flat_map(|delivery| delivery["outcomes"].as_array().unwrap());
    assert_eq!(Vec::from_iter(outcomes.map(|outcome| &outcome["reason"])), [&json!("matched"); 42]);
}

async fn replay_applies_only_to_the_holding_rule_and_is_idempotent(app: &TestApp) {
    app.connect_jira().await;
    for name in ["held", "changed", "running"] {
        app.save_rule(name, json!({"events": "comment_added"})).await;
    }
    app.save_rule("widened", json!({})).await;
    for name in ["held", "changed"] {
        app.post(&format!("rules/{name}/pause"), json!({"reason": "audit"})).await;
    }
    app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "Look.")).await;
    assert_eq!(app.list_items("held?rule=held").await[0]["message"], "first-admin paused rule held: audit.");
    app.save_rule("widened", json!({"events": "comment_added"})).await;
    app.save_rule("changed", json!({"project": "OPS"})).await;
    for name in ["held", "changed"] {
        app.post(&format!("rules/{name}/resume"), json!({})).await;
    }
    app.advance_clock(SECOND).await;
    app.post("held/replay", json!({"all": true})).await;
    let queues = &app.server().ports.queues;
    app.server().consume_batch(Queue::Work, 10).await;
    let messages = queues.receive(Queue::Events, QueueSide::Main, 10).await.unwrap();
    let copies = messages
        .iter()
        .chain(&messages)
        .map(|message| OutgoingMessage { body: message.body.clone(), ..OutgoingMessage::default() });
    queues.send(Queue::Events, copies.collect()).await.unwrap();
    app.drain_queues().await;
    app.advance_clock(7 * MINUTE).await;
    assert_eq!(app.list_field("jobs", "/rule").await, ["running", "held"]);
    assert_eq!(app.list_log_reasons("held").await, ["paused", "matched"]);
    assert_eq!(app.list_log_reasons("changed").await, ["paused", "could_not_start"]);
}

async fn event_over_daily_cap_stays_held_until_capacity_is_available(app: &TestApp) {
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    app.update_settings(json!({"daily_cap": 1})).await;
    for n in 0..3 {
        endpoint.deliver(json!({"n": n})).await;
    }
    let released = app.post("held/replay", json!({"all": true})).await;
    assert_eq!([&released["count"], &released["still_held"]], [0, 2]);
    assert_eq!(released["refused"], json!(["The daily cap of 1 starts was reached."]));
    assert_eq!(app.list_field("held", "/reason").await, ["daily_cap"; 2]);
    for remaining_count in [1, 0] {
        app.advance_clock(days(1)).await;
        assert_eq!(replay_held_events(app, json!({"rule": "all"})).await, 1);
        assert_eq!(app.list_items("held").await.len(), remaining_count);
    }
    assert_eq!(app.get("jobs/2").await["payload"]["n"], 1);
    assert_eq!(app.list_items("jobs").await.len(), 3);
}

async fn event_received_during_pause_is_held_even_if_matched_after_resume(app: &TestApp) {
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    for target in ["connections/app", "rules/all"] {
        app.post(&format!("{target}/pause"), json!({})).await;
        endpoint.post(&[], "{}").await.expect_success();
        app.server().clock.advance(SECOND);
        app.post(&format!("{target}/resume"), json!({})).await;
        app.drain_queues().await;
    }
    assert_eq!((app.list_items("held").await.len(), app.list_items("jobs").await.len()), (2, 0));
}

async fn held_events_are_removed_by_discard_expiry_and_rule_deletion(app: &TestApp) {
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    endpoint.save_rule("doomed", json!({"source": "generic"})).await;
    app.update_settings(json!({"paused": true})).await;
    endpoint.deliver(json!({})).await;
    endpoint.deliver(json!({})).await;
    app.update_settings(json!({"paused": false})).await;
    app.delete("rules/doomed").await;
    app.drain_queues().await;
    let ids = app.list_field("held", "/delivery").await;
    app.call("POST", "held/discard", json!({})).await.expect_problem(422);
    assert_eq!(app.post("held/discard", json!({"deliveries": [ids[0]]})).await["count"], 1);
    app.advance_clock(days(7) - MINUTE).await;
    assert_eq!(app.list_field("held", "/delivery").await, ids[1..]);
    app.advance_clock(MINUTE).await;
    for id in ids {
        app.call("POST", "held/replay", json!({"deliveries": [id]})).await.expect_problem(404);
    }
    assert_eq!(app.list_items("jobs").await, EMPTY);
}

/// Runs on one backend only, because it needs 1,000 events.
#[tokio::test]
async fn generic_endpoint_returns_429_when_full_and_provider_webhook_does_not() {
    let app = TestApp::start_local().await;
    let endpoint = GenericEndpoint::create_with_rule(&app).await;
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.update_settings(json!({"paused": true, "daily_cap": null})).await;
    endpoint.deliver(json!({})).await;
    let responses = futures::stream::iter(0..1020).map(|_| endpoint.post(&[], "{}")).buffer_unordered(16);
    let rejected: Vec<_> =
        responses.collect::<Vec<_>>().await.into_iter().filter(|response| response.status != 200).collect();
    assert_eq!(
        (rejected.len(), rejected[0].status, &rejected[0].headers["retry-after"]),
        (21, 429, &"300".parse().unwrap())
    );
    while app.server().consume_batch(Queue::Events, 256).await {}
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let held = app.list_items("held?connection=app").await;
    assert_eq!((held.len(), app.list_items("held?connection=jira").await.len()), (1000, 1));

    app.post("held/discard", json!({"deliveries": [held[0]["delivery"]]})).await;
    assert_eq!([endpoint.post(&[], "{}").await.status, endpoint.post(&[], "{}").await.status], [200, 429]);
    app.drain_queues().await;
    app.update_settings(json!({"paused": false})).await;
    endpoint.deliver(json!({})).await;
    assert_eq!(app.list_items("jobs").await.len(), 1);
    app.assert_clean_state().await;
}

async fn debounce_starts_one_job_for_the_latest_event(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("edits", json!({"events": "issue_updated", "debounce": "30s"})).await;
    app.jira.create_bug("ENG-1");
    app.jira.create_bug("ENG-2");
    let [early, middle, late] =
        ["In Review", "To Do", "In Progress"].map(|status| app.jira.transition(REPORTER, "ENG-1", status));
    app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-2", "alone")).await;
    for webhook in [&early, &late, &middle] {
        app.deliver_jira_webhook(webhook).await;
        app.advance_clock(20 * SECOND).await;
    }
    assert_eq!(app.list_job_tickets().await, ["ENG-2"]);
    app.advance_clock(10 * SECOND).await;
    app.deliver_jira_webhook(&late).await;
    app.advance_clock(5 * MINUTE).await;
    assert_eq!(app.list_field("jobs", "/inputs/status").await, ["To Do", "In Progress"]);
}

async fn debounce_window_has_a_maximum_duration(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("edits", json!({"events": "issue_updated", "debounce": "1m"})).await;
    app.jira.create_bug("ENG-1");
    for edit in 0..13 {
        app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-1", &format!("l{edit}"))).await;
        app.advance_clock(50 * SECOND).await;
    }
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1"; 2]);
}

async fn when_condition_looks_up_fields_missing_from_a_comment(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule(
        "urgent",
        json!({"events": "comment_added", "when": "'urgent' in ticket.labels && comment.body.contains('now')"}),
    )
    .await;
    app.jira.create_bug("ENG-1");
    app.jira.create_issue(REPORTER, "ENG-2", "Bug", |bug| bug.labels = vec!["urgent".into()]);
    for (key, text) in [("ENG-1", "now"), ("ENG-2", "later"), ("ENG-2", "now")] {
        app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, key, text)).await;
    }
    assert_eq!(app.list_job_tickets().await, ["ENG-2"]);
}

async fn replay_handles_more_rules_than_fit_in_one_commit(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"daily_cap": null, "reporting": {"acknowledged": "comment"}})).await;
    app.save_playbook_rule("a-run", json!({}), json!({})).await;
    for index in 0..60 {
        app.save_rule(&format!("job-{index}"), json!({})).await;
    }
    app.post("connections/jira/pause", json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.post("connections/jira/resume", json!({})).await;
    assert_eq!(replay_held_events(app, json!({"all": true})).await, 61);
    assert_eq!(app.list_job_tickets().await.len(), 61);
    app.advance_clock(10 * MINUTE).await;
    assert_eq!((app.list_job_tickets().await.len(), app.list_items("held").await.len()), (61, 0));
}

async fn replay_keeps_events_held_when_budget_or_concurrency_limit_applies(app: &TestApp) {
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    super::limits::update_rule(app, "all", json!({"max_concurrent": 2, "overflow": "skip"})).await;
    app.update_settings(json!({"paused": true, "budget": 1})).await;
    for _ in 0..3 {
        endpoint.deliver(json!({})).await;
    }
    app.update_settings(json!({"paused": false})).await;
    let assert_replayed = async |expected_count: usize, expected_reason: &str| {
        let released = app.post("held/replay", json!({"all": true})).await;
        app.drain_queues().await;
        assert_eq!([&released["count"], &released["still_held"]], [expected_count, 1]);
        assert!(released["refused"].to_string().contains(expected_reason), "{released}");
        assert_eq!((app.list_items("jobs").await.len(), app.list_items("held").await.len()), (2, 1));
    };
    assert_replayed(2, "max_concurrent").await;
    app.create_agent("builder", &[])
        .await
        .start_job()
        .await
        .complete(json!({"verdict": "succeeded", "cost": 1}))
        .await
        .expect_success();
    app.drain_queues().await;
    assert_replayed(0, "budget").await;
}

/// Runs on the AWS adapters, because the fake AWS records each call.
#[tokio::test]
async fn batch_of_events_on_one_ticket_uses_two_commits() {
    let task_action = json!({"kind": "playbook", "approval": "hold"});
    let debounced_action = json!({"kind": "workflow", "workflow": "fix"});
    for (trigger, action, expected_reason) in
        [(json!({"debounce": "5m"}), debounced_action, "debounced"), (json!({}), task_action, "refreshed")]
    {
        let app = TestApp::start_on_aws().await;
        app.connect_jira().await;
        app.save_rule_with_action("edits", trigger, action).await;
        app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
        for index in 0..60 {
            app.post_jira_webhook(app.jira.add_label(REPORTER, "ENG-1", &format!("label-{index}")).to_string())
                .await
                .expect_success();
        }
        let (queues, mut batch) = (&app.server().ports.queues, Vec::new());
        while batch.len() < 60 {
            batch.extend(queues.receive(Queue::Events, QueueSide::Main, 10).await.unwrap());
        }
        let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
        aws.state().calls = Some(Vec::new());
        assert_eq!(app.server().engine("Matcher").consumer().consume(Queue::Events, &batch).await, [true; 60]);
        let calls = aws.state().calls.take().unwrap();
        assert_eq!(calls.iter().filter(|(_, call, _)| call == "TransactWriteItems").count(), 2, "{expected_reason}");
        assert!(calls.len() < 20, "{} calls with {expected_reason}", calls.len());
        assert_eq!(app.list_log_reasons("edits").await[1..], [expected_reason; 60]);
    }
}

/// Runs on the AWS adapters, because the fake AWS records each call.
#[tokio::test]
async fn ticket_cap_adds_no_call_or_item_for_a_new_ticket() {
    let app = TestApp::start_on_aws().await;
    let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let mut call_lists = Vec::new();
    for (daily_cap, project) in [(json!(null), "ENG"), (json!(200), "OPS")] {
        app.update_settings(json!({"daily_cap": daily_cap})).await;
        app.deliver_jira_webhook(&app.jira.create_bug(&format!("{project}-1"))).await;
        aws.state().calls = Some(Vec::new());
        app.deliver_jira_webhook(&app.jira.create_bug(&format!("{project}-2"))).await;
        let calls = aws.state().calls.take().unwrap().into_iter().filter(|(role, ..)| role == "Matcher");
        let count_items = |input: &Value| {
            input["TransactItems"].as_array().or(input["RequestItems"]["beckon"]["Keys"].as_array()).map(Vec::len)
        };
        let mut calls: Vec<_> = calls.map(|(_, call, input)| (call, count_items(&input))).collect();
        calls.sort();
        call_lists.push(calls);
    }
    assert!(call_lists[0].contains(&("TransactWriteItems".to_owned(), Some(3))), "{call_lists:?}");
    assert_eq!(call_lists[0], call_lists[1]);
}
