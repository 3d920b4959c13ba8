//! Server downtime, wall-clock steps, store outages and crashes.

use std::process::Stdio;
use std::time::Duration;

use axum::Router;
use beckon_domain::util::time::{HOUR, MINUTE, days};
use beckon_engine::ports::{Key, MAX_RECEIVE_COUNT, Queue};
use beckon_tests::api_client::{AgentClient, ApiClient};
use beckon_tests::cli_process::ADMIN_TOKEN;
use beckon_tests::fakes::jira::Jira;
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use beckon_tests::{LoopbackServer, wait_until};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::EMPTY;
use crate::harness::aws::AwsFault;
use crate::harness::processes::get_binary;
use crate::harness::test_app::TestApp;
use crate::rules::schedules::save_schedule_rule;

backend_tests! {
    in_process:
        downtime_or_forward_clock_step_expires_no_lease,
        downtime_expires_no_question,
        late_result_is_accepted_and_reported,
        late_result_is_stored_but_not_applied_after_a_rerun,
        late_result_continues_its_run_unless_the_step_has_restarted,
        backward_clock_step_stalls_no_schedule_and_no_lease,
        rule_saved_while_clock_was_ahead_matches_after_correction,
        events_missed_while_clock_was_ahead_are_recovered[PollLease],
        dead_letters_caused_by_a_restore_are_redriven_automatically,
        permanently_failing_effect_creates_one_dead_letter[AtLeastOnceDelivery],
}

/// Advances the clock with no tick in between.
async fn skip_time(app: &TestApp, duration: Duration) {
    app.advance_clock(Duration::ZERO).await;
    app.server().clock.advance(duration);
    app.server().drain_and_tick().await;
}

async fn step_clock_back(app: &TestApp, duration: Duration) {
    app.server().clock.rewind(duration);
    app.server().drain_and_tick().await;
}

async fn create_agent(app: &TestApp) -> AgentClient {
    app.connect_jira().await;
    app.create_agent("builder", &["engineer"]).await
}

async fn downtime_or_forward_clock_step_expires_no_lease(app: &TestApp) {
    let agent = create_agent(app).await;
    for _ in 0..2 {
        app.post("jobs", json!({"workflow": "fix"})).await;
    }
    let (surviving_lease, _abandoned_lease) = (agent.start_job().await, agent.start_job().await);
    // On AWS this enqueues the expiry messages, which a worker then receives before the next tick.
    app.advance_clock(2 * MINUTE + MINUTE / 2).await;
    skip_time(app, 8 * HOUR).await;
    app.advance_clock(2 * MINUTE).await;
    assert_eq!(app.list_field("jobs", "/state").await, ["running"; 2]);

    surviving_lease.call("heartbeat").await.expect_success();
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_field("jobs", "/state").await, ["running", "lost"]);
}

async fn downtime_expires_no_question(app: &TestApp) {
    let agent = create_agent(app).await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    agent.start_job().await.complete(json!({"verdict": "needs_input", "question": "Where?"})).await.expect_success();
    skip_time(app, days(5)).await;
    app.advance_clock(HOUR).await;
    assert_eq!(app.get("jobs/1").await["state"], "needs_input");
    app.advance_clock(days(5)).await;
    assert_eq!(app.get("jobs/1").await["state"], "failed");
}

async fn late_result_is_accepted_and_reported(app: &TestApp) {
    let agent = create_agent(app).await;
    app.save_rule("bugs", json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let lease = agent.start_job().await;
    app.advance_clock(HOUR).await;
    assert_eq!(app.get("jobs/1").await["state"], "lost");

    lease.send("transcript", json!({"part": 0, "text": "All tests pass."})).await.expect_success();
    for summary in ["Fixed the rounding.", "A second copy."] {
        let job =
            lease.complete(json!({"verdict": "succeeded", "summary": summary, "cost": 4.5})).await.expect_success();
        assert_eq!([&job["state"], &job["result"]["summary"]], ["succeeded", "Fixed the rounding."]);
    }
    app.drain_queues().await;
    assert!(app.jira.list_replies("ENG-1").pop().unwrap().contains("Fixed the rounding."));
    assert_eq!(app.list_field("spend/charges", "/cost").await, [4.5]);
}

async fn late_result_is_stored_but_not_applied_after_a_rerun(app: &TestApp) {
    let agent = create_agent(app).await;
    app.jira.create_bug("ENG-1");
    let request = json!({"workflow": "fix", "ticket": "ENG-1"});
    app.post("jobs", request.clone()).await;
    let lease = agent.start_job().await;
    app.advance_clock(HOUR).await;
    app.post("jobs", request).await;
    agent.start_job().await.succeed("Second attempt.").await;

    let outputs = json!([{"kind": "comment", "body": "A stale remark."}]);
    let result = json!({"verdict": "succeeded", "summary": "First.", "cost": 2, "confidence": 1, "outputs": outputs});
    assert!(lease.complete(result).await.expect_problem(409).starts_with("job 2 has redone the work"));
    app.drain_queues().await;
    let job = app.get("jobs/1").await;
    assert_eq!(
        [&job["state"], &job["result"]["summary"], &job["cost"]],
        [&json!("lost"), &json!("First."), &json!(2.0)]
    );
    assert!(!app.jira.list_replies("ENG-1").concat().contains("A stale remark."));
}

async fn late_result_continues_its_run_unless_the_step_has_restarted(app: &TestApp) {
    let agent = create_agent(app).await;
    app.save_playbook_rule("bugs", json!({}), json!({})).await;
    let mut leases = Vec::new();
    for key in ["ENG-1", "ENG-2", "ENG-3"] {
        app.deliver_jira_webhook(&app.jira.create_bug(key)).await;
        leases.push(agent.start_job().await);
    }
    app.advance_clock(HOUR).await;
    app.post("runs/3/resume", json!({})).await;
    let second_attempt = agent.start_job().await;
    app.post("runs/2/resume", json!({})).await;

    let result = json!({"verdict": "succeeded", "cost": 1});
    leases[0].complete(result.clone()).await.expect_success();
    leases[1].complete(result.clone()).await.expect_success();
    assert!(
        leases[2].complete(result.clone()).await.expect_problem(409).starts_with("job 4 has started the step again")
    );
    second_attempt.complete(result).await.expect_success();
    app.drain_queues().await;
    assert_eq!(app.list_field("jobs", "/state").await, ["succeeded", "succeeded", "lost", "succeeded", "cancelled"]);
    assert_eq!(app.list_field("runs", "/outcome").await, ["resolved"; 3]);
    assert_eq!(app.list_field("rules/bugs/history", "/cost").await, [1.0, 1.0, 2.0]);
}

async fn backward_clock_step_stalls_no_schedule_and_no_lease(app: &TestApp) {
    let agent = create_agent(app).await;
    save_schedule_rule(app, "hourly", json!({"every": "1h"})).await;
    skip_time(app, 8 * HOUR + 30 * MINUTE).await;
    assert_eq!(app.list_log_reasons("hourly").await, ["missed"; 8]);
    app.post("jobs", json!({"workflow": "fix"})).await;
    agent.start_job().await;

    step_clock_back(app, 8 * HOUR).await;
    app.advance_clock(30 * MINUTE).await;
    assert_eq!(app.list_field("jobs", "/state").await, ["lost", "queued"]);
    assert_eq!(app.list_field("jobs", "/slot").await[1], "2027-01-04T10:00:00.000Z");
}

async fn rule_saved_while_clock_was_ahead_matches_after_correction(app: &TestApp) {
    app.connect_jira().await;
    skip_time(app, 8 * HOUR).await;
    app.save_rule("bugs", json!({})).await;
    app.update_settings(json!({"paused": true})).await;
    app.post("rules/bugs/pause", json!({})).await;
    app.advance_clock(HOUR).await;
    app.update_settings(json!({"paused": false})).await;
    app.post("rules/bugs/resume", json!({})).await;

    // The first event is matched before any tick has seen the step.
    app.server().clock.rewind(8 * HOUR);
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.server().drain_and_tick().await;
    // The second arrives just before the rule's recorded activation, and is matched just after it.
    app.advance_clock(7 * HOUR - MINUTE).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-2").to_string()).await.expect_success();
    app.advance_clock(2 * MINUTE).await;
    // The third arrives within the recorded pauses.
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-3")).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1", "ENG-2", "ENG-3"]);
    // The fake SQS shares the stepped clock, so a message that was delayed before the step is still hidden.
    app.advance_clock(HOUR).await;
}

async fn events_missed_while_clock_was_ahead_are_recovered(app: &TestApp) {
    let true_clock = crate::harness::test_app::FakeClock::new();
    app.jira.lock_state().clock = Some(true_clock.clone());
    app.connect_jira().await;
    app.save_rule("bugs", json!({"events": "issue_created"})).await;
    skip_time(app, 8 * HOUR).await;
    true_clock.advance(10 * MINUTE);
    // Its webhook is lost.
    app.jira.create_bug("ENG-1");
    app.advance_clock(20 * MINUTE).await;
    assert_eq!(app.list_job_tickets().await, EMPTY);

    step_clock_back(app, 8 * HOUR).await;
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
}

/// Modifies a stored item directly, bypassing the API.
async fn edit_item(app: &TestApp, key: Key, edit: impl FnOnce(&mut Value)) {
    let store = &app.server().ports.store;
    let mut item = store.get(vec![key]).await.unwrap().remove(0).unwrap();
    let mut body: Value = serde_json::from_str(&item.body).unwrap();
    edit(&mut body);
    item.body = body.to_string();
    store.put_all(vec![item]).await.unwrap();
}

/// Sets or clears the flag that an unfinished restore leaves in the configuration head.
async fn set_restoring(app: &TestApp, backup: Value) {
    edit_item(app, Key::new("config", "head"), |head| head["restoring"] = backup).await;
}

async fn dead_letters_caused_by_a_restore_are_redriven_automatically(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.advance_clock(MINUTE).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_success();
    set_restoring(app, json!("backup")).await;
    for _ in 0..2 * MAX_RECEIVE_COUNT {
        app.server().clock.advance(3 * MINUTE);
        app.server().drain_and_tick().await;
    }
    set_restoring(app, Value::Null).await;
    assert_eq!(app.get("queues").await["events"], json!({"pending": 0, "dead": 1}));

    app.server().drain_and_tick().await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
}

#[tokio::test]
async fn dead_letters_caused_by_a_table_outage_are_redriven_automatically() {
    let app = TestApp::start_on_aws().await;
    let crate::harness::test_app::Backend::Aws(backend) = &app.server().backend else { unreachable!() };
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.advance_clock(MINUTE).await;
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_success();
    backend.state().faults.extend([("GetItem", AwsFault::Throttled); 1000]);
    for _ in 0..=MAX_RECEIVE_COUNT {
        app.server().consume_batch(Queue::Events, 10).await;
        app.server().clock.advance(3 * MINUTE);
    }
    backend.state().faults.clear();
    assert_eq!(app.get("queues").await["events"], json!({"pending": 0, "dead": 1}));

    app.server().drain_and_tick().await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
    app.assert_clean_state().await;
}

fn build_subscription(url: &str) -> Value {
    json!({"kind": "webhook", "url": url, "webhook_secret": SIGNING_SECRET, "events": ["job.finished"]})
}

async fn permanently_failing_effect_creates_one_dead_letter(app: &TestApp) {
    app.connect_jira().await;
    app.put("connections/ops", build_subscription(app.inbox.url())).await;
    let corrupt_secret =
        |connection: &mut Value| connection["spec"]["webhook_secret"]["data"] = "bm90IHdoYXQgd2FzIHNlYWxlZA==".into();
    edit_item(app, Key::new("connections", "ops"), corrupt_secret).await;
    // A large version jump makes every engine reload the entire configuration.
    edit_item(app, Key::new("config", "head"), |head| head["version"] = 1000.into()).await;

    app.post("jobs", json!({"workflow": "fix"})).await;
    app.post("jobs/1/cancel", json!({})).await;
    for _ in 0..20 {
        app.advance_clock(6 * MINUTE).await;
    }
    let [dead_letter] = &app.list_items("dead-letters").await[..] else { panic!("expected one dead letter") };
    assert!(dead_letter["error"].as_str().unwrap().contains("secret of ops cannot be decrypted"), "{dead_letter}");
    assert!(
        app.call("POST", "connections/ops/test", json!({})).await.expect_problem(503).contains("cannot be decrypted")
    );

    app.put("connections/ops", build_subscription(app.inbox.url())).await;
    app.post(&format!("dead-letters/{}/retry", dead_letter["id"].as_str().unwrap()), json!({})).await;
    app.drain_queues().await;
    assert_eq!(app.inbox.list_webhook_types(), ["job.finished"]);
}

/// Simulates a crashing bug: the server is killed whenever it calls the subscriber.
#[tokio::test]
async fn message_that_crashes_the_process_becomes_a_dead_letter() {
    let (call_sender, mut calls) = tokio::sync::mpsc::unbounded_channel();
    let subscriber = LoopbackServer::start(Router::new().fallback(async move || {
        call_sender.send(()).unwrap();
        std::future::pending::<()>().await
    }))
    .await;
    let data_directory = tempfile::tempdir().unwrap();
    let mut server = get_binary().serve(data_directory.path(), "127.0.0.1:0").await;
    server.api.put("connections/ops", build_subscription(&subscriber.url)).await;
    server.api.put("workflows/fix", json!({"prompt": "Fix it."})).await;
    server.api.post("jobs", json!({"workflow": "fix"})).await;
    server.api.post("jobs/1/cancel", json!({})).await;

    for _ in 0..4 {
        calls.recv().await.unwrap();
        server.child.kill().await.unwrap();
        server = get_binary().serve(data_directory.path(), "127.0.0.1:0").await;
    }
    let dead_letter =
        wait_until("there is a dead letter", async || server.api.list_all("dead-letters").await.pop()).await;
    assert_eq!(dead_letter["error"], "the process exited repeatedly while it handled this message");
    wait_until("the queues are empty", async || server.api.is_idle().await.then_some(())).await;
    assert!(calls.is_empty());
}

#[tokio::test]
async fn individually_consumed_batch_acknowledges_each_finished_message() {
    let app = TestApp::start_on_aws().await;
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    for key in ["ENG-1", "ENG-2"] {
        app.post_jira_webhook(app.jira.create_bug(key).to_string()).await.expect_success();
    }
    let batch =
        app.server().ports.queues.receive(Queue::Events, beckon_engine::ports::QueueSide::Main, 10).await.unwrap();
    assert_eq!(app.server().engine("Matcher").consumer().consume_individually(Queue::Events, &batch).await, [true; 2]);
    assert_eq!(app.get("queues").await["events"]["pending"], 0);
    assert_eq!(app.list_items("jobs").await.len(), 2);
    app.assert_clean_state().await;
}

#[tokio::test]
async fn server_continues_when_log_output_is_closed() {
    let data_directory = tempfile::tempdir().unwrap();
    let data_path = data_directory.path().to_str().unwrap();
    let mut command = get_binary().build_command(&["serve", "--data", data_path, "--listen", "127.0.0.1:0"]);
    let mut server = command.env("BECKON_ADMIN_TOKEN", ADMIN_TOKEN).stderr(Stdio::piped()).spawn().unwrap();
    // Dropping the reader closes the pipe, so every later log line fails to be written.
    let first_line = BufReader::new(server.stderr.take().unwrap()).lines().next_line().await.unwrap().unwrap();
    let api =
        ApiClient::new(first_line.split([' ', ';']).find(|word| word.starts_with("http://")).unwrap(), ADMIN_TOKEN);

    let jira = Jira::start().await;
    api.put("connections/jira", jira.build_connection("secret", false)).await;
    api.post_signed_webhook("secret", jira.create_bug("ENG-1").to_string()).await.unwrap().expect_success();
    let delivery = wait_until("the event is matched", async || api.list_all("deliveries").await.pop()).await;
    assert_eq!(delivery["state"], "unmatched");
}
