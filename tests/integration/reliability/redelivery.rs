//! No event is lost or duplicated when messages are redelivered or store and queue calls fail.

use beckon_domain::util::time::MINUTE;
use beckon_engine::ports::{Key, MAX_RECEIVE_COUNT, OutgoingMessage, Queue, QueueSide};
use beckon_tests::fakes::jira::*;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::aws::AwsFault;
use crate::harness::test_app::{Backend, TestApp};

backend_tests! {
    in_process:
        poison_message_does_not_block_its_batch,
        message_from_a_newer_release_is_retried_then_dead_lettered[DeadLetterVisibilityTimeout],
        message_consumption_is_idempotent,
        tick_resends_an_effect_whose_message_was_lost,
        item_from_a_newer_release_is_rejected,
        redelivery_after_rule_is_disabled_keeps_the_recorded_outcome,
}

async fn enqueue_event_message(app: &TestApp, body: &str) {
    let message = OutgoingMessage { body: body.to_owned(), ..OutgoingMessage::default() };
    app.server().ports.queues.send(Queue::Events, vec![message]).await.unwrap();
}

async fn get_only_dead_letter(app: &TestApp) -> (String, Value) {
    let [dead_letter] = &app.list_items("dead-letters").await[..] else { panic!("expected one dead letter") };
    assert_eq!(app.get("queues").await["events"], json!({"pending": 0, "dead": 1}));
    (format!("dead-letters/{}", dead_letter["id"].as_str().unwrap()), dead_letter.clone())
}

async fn poison_message_does_not_block_its_batch(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_success();
    enqueue_event_message(app, "not a message").await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1", "ENG-2"]);

    let (path, dead_letter) = get_only_dead_letter(app).await;
    assert_eq!(dead_letter["excerpt"], "not a message");
    app.post(&format!("{path}/retry"), json!({})).await;
    app.drain_queues().await;
    let (again, _) = get_only_dead_letter(app).await;
    assert_ne!(again, path);
    app.delete(&again).await;
}

async fn message_from_a_newer_release_is_retried_then_dead_lettered(app: &TestApp) {
    enqueue_event_message(app, r#"{"format": 99, "message": {"shape": "unknown"}}"#).await;
    for _ in 0..MAX_RECEIVE_COUNT {
        app.advance_clock(3 * MINUTE).await;
        assert_eq!(app.get("queues").await["events"], json!({"pending": 1, "dead": 0}));
    }
    app.advance_clock(3 * MINUTE).await;
    app.delete(&get_only_dead_letter(app).await.0).await;
}

async fn message_consumption_is_idempotent(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_success();
    let batch = app.server().ports.queues.receive(Queue::Events, QueueSide::Main, 1).await.unwrap();
    let duplicated_batch = [batch.clone(), batch].concat();
    assert_eq!(app.server().engine("Matcher").consumer().consume(Queue::Events, &duplicated_batch).await, [true, true]);
    // The message was not acknowledged, so it is delivered a third time.
    app.advance_clock(3 * MINUTE).await;
    assert_eq!(app.list_log_reasons("bugs").await, ["matched"]);
    assert_eq!(app.list_field("deliveries", "/outcomes/0/started/jobs").await, [json!([1])]);
}

async fn tick_resends_an_effect_whose_message_was_lost(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("comments", json!({"events": "comment_added"})).await;
    app.jira.create_bug("ENG-1");
    app.post_jira_webhook(app.jira.add_comment(REPORTER, "ENG-1", "Hello").to_string()).await.expect_success();
    app.server().consume_batch(Queue::Events, 10).await;
    let queues = &app.server().ports.queues;
    let lost = queues.receive(Queue::Work, QueueSide::Main, 1).await.unwrap().remove(0);
    queues.acknowledge(Queue::Work, QueueSide::Main, vec![lost.receipt]).await.unwrap();
    assert_eq!(app.list_job_tickets().await, EMPTY);

    app.advance_clock(2 * MINUTE).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
}

async fn item_from_a_newer_release_is_rejected(app: &TestApp) {
    app.connect_jira().await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    let store = &app.server().ports.store;
    let mut item = store.get(vec![Key::new("job", "000000000001")]).await.unwrap().remove(0).unwrap();
    item.format += 1;
    store.put_all(vec![item]).await.unwrap();
    app.call("GET", "jobs/1", Value::Null).await.expect_problem(503);
}

fn inject_aws_faults(app: &TestApp, faults: impl IntoIterator<Item = (&'static str, AwsFault)>) {
    let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
    aws.state().faults.extend(faults);
}

#[tokio::test]
async fn webhook_returns_503_when_the_event_cannot_be_enqueued() {
    let app = TestApp::start_on_aws().await;
    app.connect_jira().await;
    inject_aws_faults(&app, [("SendMessage", AwsFault::Throttled); 4]);
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_problem(503);
    app.assert_clean_state().await;
}

#[tokio::test]
async fn job_creation_survives_conflicts_throttling_and_lost_responses() {
    let app = TestApp::start_on_aws().await;
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let fault_sets = [
        vec![("TransactWriteItems", AwsFault::Conflict); 3],
        vec![("TransactWriteItems", AwsFault::ResponseLost); 6],
        vec![("UpdateItem", AwsFault::ResponseLost)],
        vec![("BatchWriteItem", AwsFault::Throttled); 4],
        vec![("SendMessage", AwsFault::ResponseLost)],
    ];
    for (n, faults) in fault_sets.into_iter().enumerate() {
        inject_aws_faults(&app, faults);
        app.deliver_jira_webhook(&app.jira.create_bug(&format!("ENG-{n}"))).await;
        app.advance_clock(3 * MINUTE).await;
    }
    assert_eq!(app.list_job_tickets().await, ["ENG-0", "ENG-1", "ENG-2", "ENG-3", "ENG-4"]);
    assert_eq!(app.list_log_reasons("bugs").await, ["matched"; 5]);
    assert_eq!(app.list_field("deliveries", "/state").await, ["matched"; 5]);
    app.assert_clean_state().await;
}

#[tokio::test]
#[ignore = "needs a deployed stack"]
async fn deployed_scheduler_expires_a_lease_without_heartbeats() {
    let app = TestApp::connect_to_deployed_stack().await;
    app.connect_jira().await;
    app.update_settings(json!({"lease_seconds": 3})).await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    app.create_agent("builder", &["engineer"]).await.start_job().await;
    let is_lost = async || (app.list_field("jobs?state=lost", "/state").await == ["lost"]).then_some(());
    beckon_tests::wait_until("the job is lost", is_lost).await;
    app.assert_clean_state().await;
}

async fn redelivery_after_rule_is_disabled_keeps_the_recorded_outcome(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let bug = app.jira.create_bug("ENG-1").to_string();
    for _ in 0..2 {
        app.post_jira_webhook(bug.clone()).await.expect_success();
    }
    let queues = &app.server().ports.queues;
    let messages = queues.receive(Queue::Events, QueueSide::Main, 10).await.unwrap();
    let receipts = messages.iter().map(|message| message.receipt.clone()).collect();
    queues.acknowledge(Queue::Events, QueueSide::Main, receipts).await.unwrap();
    for is_enabled in [true, false] {
        crate::rules::limits::update_rule(app, "bugs", json!({"enabled": is_enabled})).await;
        for message in &messages {
            enqueue_event_message(app, &message.body).await;
        }
        app.drain_queues().await;
        assert_eq!(app.list_field("deliveries", "/state").await[0], "matched");
    }
    assert_eq!(app.get("why?about=ENG-1").await["events"][0]["verdicts"][0]["started"]["jobs"], json!([1]));
}
