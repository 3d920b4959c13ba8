//! Concurrency limits, circuit breakers and `Retry-After` for each destination.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use beckon_domain::util::time::MINUTE;
use beckon_tests::fakes::jira::{InjectedFault, Jira, REPORTER, TESTER};
use beckon_tests::fakes::llm::{ScriptedResponse, build_start_decision};
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use beckon_tests::{LoopbackServer, wait_until};
use serde_json::{Value, json};

use crate::harness::processes::start_server_process;
use crate::harness::test_app::TestApp;
use crate::requests::conversations::{deliver_comment, set_up_requests};

backend_tests! {
    in_process:
        retry_after_suspends_every_call_to_the_connection,
        retry_after_suspends_model_calls[SingleModelCall],
        open_circuit_allows_one_probe_and_does_not_affect_other_destinations[AtLeastOnceDelivery],
}

fn build_acknowledging_rule(project: &str, target: Value) -> Value {
    json!({
        "triggers": [{"source": "jira", "events": "issue_created", "project": project}],
        "action": {"kind": "workflow", "workflow": "fix"},
        "reporting": {"acknowledged": target},
    })
}

fn build_webhook_connection(url: &str) -> Value {
    json!({"kind": "webhook", "url": url, "webhook_secret": SIGNING_SECRET})
}

async fn retry_after_suspends_every_call_to_the_connection(app: &TestApp) {
    app.connect_jira().await;
    app.put("rules/bugs", build_acknowledging_rule("ENG", json!("comment"))).await;
    app.save_rule("comments", json!({"events": "comment_added", "label": "urgent"})).await;
    app.jira.lock_state().faults.push(("POST", "comment", InjectedFault::RateLimited { seconds: 1200 }));
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let call_count = app.jira.lock_state().calls.len();

    // A report, a lookup and the periodic search for missed events.
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    app.jira.add_label(REPORTER, "ENG-2", "urgent");
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-2", "Any news?")).await;
    for _ in 0..19 {
        app.advance_clock(MINUTE).await;
    }
    assert_eq!(app.jira.lock_state().calls[call_count..], [""; 0]);
    let status = app.get("connections/jira").await["status"].take();
    assert_eq!(status["calls_suspended_until"], "2027-01-04T09:20:00.000Z");
    assert!(app.get("doctor").await.to_string().contains("Calls to it are suspended until 2027-01-04T09:20"));

    app.advance_clock(MINUTE).await;
    assert_eq!(["ENG-1", "ENG-2"].map(|key| app.jira.list_replies(key).len()), [1, 1]);
    assert_eq!(app.list_log_reasons("comments").await, ["matched"]);
    assert_eq!(app.get("connections/jira").await["status"]["calls_suspended_until"], Value::Null);
}

async fn retry_after_suspends_model_calls(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    model.lock_state().script.push_back(ScriptedResponse::RateLimited { seconds: 60 });
    model.enqueue_completion(build_start_decision("workflow/qa", &[]));
    for _ in 0..2 {
        assert!(deliver_comment(app, TESTER, "@beckon test it").await.starts_with("menu: provider error"));
    }
    assert_eq!(model.count_calls(), 1);
    app.advance_clock(MINUTE).await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon test it").await, "decided: started QA Pass (queued job)");
}

async fn open_circuit_allows_one_probe_and_does_not_affect_other_destinations(app: &TestApp) {
    app.connect_jira().await;
    app.put("connections/ops", build_webhook_connection(app.inbox.url())).await;
    app.put("rules/ops", build_acknowledging_rule("OPS", json!({"webhook": "ops"}))).await;
    app.put("rules/bugs", build_acknowledging_rule("ENG", json!("comment"))).await;
    app.inbox.lock_state().next_statuses = vec![503; 1000];
    for number in 1..=20 {
        app.deliver_jira_webhook(&app.jira.create_bug(&format!("OPS-{number}"))).await;
    }
    assert_eq!(app.inbox.lock_state().attempt_ids.len(), 5);
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    assert_eq!(app.jira.list_replies("ENG-1").len(), 1);
    app.advance_clock(MINUTE / 2).await;
    assert_eq!(app.inbox.lock_state().attempt_ids.len(), 6);

    app.inbox.lock_state().next_statuses.clear();
    for _ in 0..4 {
        app.advance_clock(MINUTE).await;
    }
    assert_eq!(app.inbox.lock_state().webhooks.len(), 20);
}

#[tokio::test]
async fn unresponsive_destination_is_limited_to_eight_calls_and_delays_no_other() {
    let call_count = Arc::new(AtomicUsize::new(0));
    let counter = call_count.clone();
    let hanging_receiver = LoopbackServer::start(Router::new().fallback(async move || {
        counter.fetch_add(1, Ordering::SeqCst);
        std::future::pending::<()>().await
    }))
    .await;
    let ((server, _data_directory), jira) = (start_server_process().await, Jira::start().await);
    let api = &server.api;
    api.put("connections/jira", jira.build_connection("secret", true)).await;
    api.put("connections/ops", build_webhook_connection(&hanging_receiver.url)).await;
    api.put("rules/ops", build_acknowledging_rule("OPS", json!({"webhook": "ops"}))).await;
    api.put("rules/bugs", build_acknowledging_rule("ENG", json!("comment"))).await;
    for number in 1..=64 {
        api.post_signed_webhook("secret", jira.create_bug(&format!("OPS-{number}")).to_string())
            .await
            .unwrap()
            .expect_success();
    }
    api.post_signed_webhook("secret", jira.create_bug("ENG-1").to_string()).await.unwrap().expect_success();

    wait_until("the comment is posted", async || jira.list_replies("ENG-1").pop()).await;
    wait_until("the receiver is called", async || (call_count.load(Ordering::SeqCst) >= 8).then_some(())).await;
    // With shared workers, all 64 calls would have been made before the comment.
    assert!(call_count.load(Ordering::SeqCst) <= 16);
}
