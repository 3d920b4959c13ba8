//! Lifecycle events: follow-up rules and subscribers.

use beckon_domain::util::time::MINUTE;
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use serde_json::{Value, json};

use crate::harness::aws::AwsFault;
use crate::harness::test_app::{Backend, TestApp};

backend_tests! {
    all_backends:
        completed_job_starts_one_follow_up_on_the_same_agent,
        subscribers_receive_task_job_and_run_events[AtLeastOnceDelivery];
    in_process:
        job_trigger_filters_by_workflow_agent_and_outcome,
        failed_subscriber_delivery_is_retried_with_the_same_id[AtLeastOnceDelivery],
}

async fn save_follow_up_rule(app: &TestApp, name: &str, mut filters: Value, agent: &str) {
    filters["source"] = "beckon".into();
    let action = json!({"kind": "workflow", "workflow": "fix", "agent": agent});
    app.put(&format!("rules/{name}"), json!({"triggers": [filters], "action": action})).await;
}

async fn subscribe_to_events(app: &TestApp, events: &[&str]) {
    let hook = json!({
        "kind": "webhook", "url": format!("{}/in?team=a", app.inbox.url()), "webhook_secret": SIGNING_SECRET,
        "events": events,
    });
    app.put("connections/ops", hook).await;
}

async fn completed_job_starts_one_follow_up_on_the_same_agent(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"paused": true})).await;
    let (first, other) =
        (app.create_agent("first", &["engineer"]).await, app.create_agent("other", &["engineer"]).await);
    save_follow_up_rule(app, "check", json!({}), "same").await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    first.start_job().await.succeed("Deployed 1.4.").await;
    app.drain_queues().await;

    assert!(other.lease().await.is_none());
    let follow_up = first.start_job().await;
    assert!(follow_up.get_prompt().contains("## fix (succeeded)\nDeployed 1.4."));
    follow_up.succeed("").await;
    app.drain_queues().await;
    assert_eq!(app.list_field("jobs", "/rule").await, [Value::Null, "check".into()]);
}

async fn job_trigger_filters_by_workflow_agent_and_outcome(app: &TestApp) {
    app.connect_jira().await;
    app.put("workflows/deploy", json!({"prompt": "Deploy."})).await;
    let (one, two) = (app.create_agent("one", &[]).await, app.create_agent("two", &[]).await);
    save_follow_up_rule(
        app,
        "rescue",
        json!({"workflow": "deploy", "agent": "one", "outcome": ["failed", "lost"]}),
        "any",
    )
    .await;
    save_follow_up_rule(app, "other", json!({"workflow": "fix"}), "any").await;
    for (agent, verdict) in [(&one, "succeeded"), (&two, "failed"), (&one, "failed")] {
        app.post("jobs", json!({"workflow": "deploy"})).await;
        agent.start_job().await.complete(json!({"verdict": verdict})).await.expect_success();
    }
    app.drain_queues().await;
    assert_eq!(app.list_field("deliveries", "/event/job/id").await, [3]);
    assert_eq!((app.list_log_reasons("rescue").await.len(), app.list_log_reasons("other").await.len()), (1, 0));
}

async fn subscribers_receive_task_job_and_run_events(app: &TestApp) {
    let topics = ["task.needs_approval", "job.needs_input", "job.finished", "run.finished"];
    app.connect_jira().await;
    subscribe_to_events(app, &topics).await;
    app.save_playbook_rule("bugs", json!({}), json!({"approval": "hold"})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.deliver_jira_webhook(&app.jira.add_label(beckon_tests::fakes::jira::REPORTER, "ENG-1", "still-held")).await;
    app.post(&format!("tasks/{}/approve", app.list_items("tasks").await[0]["id"]), json!({})).await;
    let lease = app.create_agent("builder", &["engineer"]).await.start_job().await;
    lease.complete(json!({"verdict": "needs_input", "question": "Where?"})).await.expect_success();
    app.post(&format!("jobs/{}/answer", lease.job["id"]), json!({"answer": "Here."})).await;
    app.complete_all_jobs().await;

    let mut events_received = app.inbox.lock_state().webhooks.clone();
    events_received.sort_by_key(|event| topics.iter().position(|topic| event["type"] == *topic));
    assert_eq!(events_received.iter().map(|event| &event["type"]).collect::<Vec<_>>(), topics);
    assert!(events_received.iter().all(|event| event["data"]["ticket"]["key"] == "ENG-1"));
    assert_eq!(
        [
            &events_received[1]["data"]["question"],
            &events_received[2]["data"]["result"]["verdict"],
            &events_received[3]["data"]["outcome"]
        ],
        ["Where?", "succeeded", "resolved"]
    );
}

async fn failed_subscriber_delivery_is_retried_with_the_same_id(app: &TestApp) {
    app.connect_jira().await;
    subscribe_to_events(app, &["job.finished"]).await;
    app.inbox.lock_state().next_statuses = vec![404, 503];
    app.post("jobs", json!({"workflow": "fix"})).await;
    app.complete_all_jobs().await;
    for _ in 0..3 {
        app.advance_clock(MINUTE).await;
    }
    let received = app.inbox.lock_state();
    assert_eq!(
        (received.webhooks.len(), &received.attempt_ids),
        (1, &vec![received.webhooks[0]["id"].as_str().unwrap().to_owned(); 3])
    );
}

#[tokio::test]
async fn lifecycle_event_on_aws_is_published_after_a_failed_bus_entry() {
    let app = TestApp::start_on_aws().await;
    let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
    aws.state().faults.push_back(("PutEvents", AwsFault::PartialBatch));
    app.connect_jira().await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    app.complete_all_jobs().await;
    app.advance_clock(2 * MINUTE).await;
    app.advance_clock(4 * MINUTE).await;

    let [entry] = &aws.state().bus_events.clone()[..] else { panic!("expected one event") };
    let detail: Value = serde_json::from_str(entry["Detail"].as_str().unwrap()).unwrap();
    assert_eq!(
        [&entry["Source"], &entry["DetailType"], &detail["data"]["state"]],
        ["beckon", "job.finished", "succeeded"]
    );
    app.assert_clean_state().await;
}
