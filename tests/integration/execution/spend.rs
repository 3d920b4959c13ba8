//! The cost of attempts that end without a result, and caps on running jobs.

use beckon_domain::util::time::MINUTE;
use beckon_tests::api_client::AgentClient;
use serde_json::{Value, json};

use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        cancelled_attempt_is_charged_from_its_release_or_result,
        invalid_result_is_rejected_and_its_cost_is_charged;
    in_process:
        lost_attempt_is_charged_from_its_heartbeats,
        final_cost_replaces_estimate_and_repeated_calls_charge_nothing,
        per_run_cap_cancels_running_job_and_counts_its_late_cost,
        job_that_finishes_at_its_cap_keeps_its_result,
}

async fn create_agent(app: &TestApp) -> AgentClient {
    app.connect_jira().await;
    app.update_settings(json!({"prices": {"large": {"input": 3, "output": 15}}})).await;
    app.create_agent("builder", &["engineer"]).await
}

/// Returns the month's total for jobs, after every charge has been written to the ledger.
async fn get_job_total(app: &TestApp) -> Value {
    app.drain_queues().await;
    let totals = app.list_all("spend?by=lane").await;
    totals.into_iter().find(|total| total["name"] == "jobs").unwrap_or(json!({"cost": 0.0, "charges": 0}))
}

async fn get_job_cost(app: &TestApp) -> f64 {
    get_job_total(app).await["cost"].as_f64().unwrap()
}

fn build_usage(input_tokens: u32) -> Value {
    json!({"usage": {"model": "large", "input_tokens": input_tokens, "output_tokens": 0}})
}

async fn start_capped_run(app: &TestApp, per_run: f64) -> AgentClient {
    let agent = create_agent(app).await;
    app.save_playbook_rule("bugs", json!({}), json!({})).await;
    app.post("rules/bugs/budget", json!({"per_run": per_run})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    agent
}

async fn cancelled_attempt_is_charged_from_its_release_or_result(app: &TestApp) {
    let agent = create_agent(app).await;
    let initial_cost = get_job_cost(app).await;
    let mut leases = Vec::new();
    for _ in 0..2 {
        let id = app.post("jobs", json!({"workflow": "fix"})).await["id"].take();
        leases.push(agent.start_job().await);
        app.post(&format!("jobs/{id}/cancel"), json!({})).await;
    }
    leases[0].send("heartbeat", json!({"cost": 1})).await.expect_problem(409);
    leases[0].send("release", json!({"cost": 2})).await.expect_success();
    for _ in 0..2 {
        let error = leases[1].complete(json!({"verdict": "succeeded", "cost": 5})).await.expect_problem(409);
        assert_eq!(error, "the job's state is cancelled");
    }
    leases[1].call("release").await.expect_success();

    assert_eq!(app.list_field("jobs", "/cost").await, [2.0, 5.0]);
    assert_eq!(app.list_field("jobs", "/state").await, ["cancelled"; 2]);
    assert_eq!(get_job_cost(app).await - initial_cost, 7.0);
}

async fn invalid_result_is_rejected_and_its_cost_is_charged(app: &TestApp) {
    let agent = create_agent(app).await;
    let initial_cost = get_job_cost(app).await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    let lease = agent.start_job().await;
    let error =
        lease.complete(json!({"verdict": "succeeded", "confidence": 85, "cost": 4.5})).await.expect_problem(422);
    assert!(error.starts_with("result.confidence"), "{error}");
    assert_eq!(get_job_cost(app).await - initial_cost, 4.5);

    let job = lease.complete(json!({"verdict": "succeeded", "confidence": 0.85, "cost": 4.5})).await.expect_success();
    assert_eq!([&job["state"], &job["cost"]], [&json!("succeeded"), &json!(4.5)]);
    assert_eq!(get_job_cost(app).await - initial_cost, 4.5);
}

async fn lost_attempt_is_charged_from_its_heartbeats(app: &TestApp) {
    let agent = create_agent(app).await;
    app.post("jobs", json!({"workflow": "fix"})).await;
    let lease = agent.start_job().await;
    lease.send("heartbeat", build_usage(1_000_000)).await.expect_success();
    assert_eq!(get_job_cost(app).await, 3.0);
    lease.send("heartbeat", build_usage(2_000_000)).await.expect_success();
    assert_eq!(app.get("jobs/1").await["cost"], 6.0);

    app.advance_clock(3 * MINUTE).await;
    assert_eq!(app.get("jobs/1").await["state"], "lost");
    let total = get_job_total(app).await;
    assert_eq!(
        [&total["cost"], &total["charges"], &total["input_tokens"]],
        [&json!(6.0), &json!(1), &json!(2_000_000)]
    );
}

async fn final_cost_replaces_estimate_and_repeated_calls_charge_nothing(app: &TestApp) {
    let agent = create_agent(app).await;
    app.save_rule("bugs", json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let lease = agent.start_job().await;
    for input_tokens in [2_000_000, 1_000_000, 2_000_000] {
        lease.send("heartbeat", build_usage(input_tokens)).await.expect_success();
        app.advance_clock(MINUTE).await;
        assert_eq!(get_job_cost(app).await, 6.0);
    }
    for _ in 0..2 {
        lease.complete(json!({"verdict": "needs_input", "question": "Where?", "cost": 1.5})).await.expect_success();
    }
    lease.send("heartbeat", build_usage(9_000_000)).await.expect_problem(409);
    app.post("jobs/1/answer", json!({"answer": "Here."})).await;
    agent.start_job().await.complete(json!({"verdict": "succeeded", "cost": 0.25})).await.expect_success();

    assert_eq!(get_job_cost(app).await, 1.75);
    assert_eq!(app.get("jobs/1").await["cost"], 1.75);
    assert_eq!(app.list_field("spend/charges", "/cost").await, [1.5, 0.25]);
    assert_eq!(app.get("rules/bugs").await["status"]["cost"]["today"], 1.75);
}

async fn per_run_cap_cancels_running_job_and_counts_its_late_cost(app: &TestApp) {
    let agent = start_capped_run(app, 5.0).await;
    let lease = agent.start_job().await;
    lease.send("heartbeat", build_usage(1_000_000)).await.expect_success();
    let cap = "The run has cost $6.00, and the rule's `per_run` cap is $5.00.";
    assert!(lease.send("heartbeat", build_usage(2_000_000)).await.expect_problem(409).ends_with(cap));
    assert_eq!(app.get("jobs/1").await["state"], "cancelled");
    assert_eq!(app.get("runs/1").await["waiting"], cap);

    lease.send("release", json!({"cost": 7})).await.expect_success();
    let run = app.post("runs/1/resume", json!({})).await;
    assert_eq!(run["waiting"], cap.replace("$6", "$7"));
    assert_eq!(get_job_cost(app).await, 7.0);
}

async fn job_that_finishes_at_its_cap_keeps_its_result(app: &TestApp) {
    let agent = start_capped_run(app, 5.0).await;
    let lease = agent.start_job().await;
    lease.send("heartbeat", json!({"cost": 5, "agent_finished": true})).await.expect_success();
    assert_eq!(app.get("jobs/1").await["state"], "running");
    lease.send("heartbeat", json!({"cost": 5})).await.expect_problem(409);
    lease.complete(json!({"verdict": "succeeded", "summary": "Fixed.", "cost": 5})).await.expect_success();
    assert_eq!(app.get("runs/1").await["outcome"], "resolved");
    assert_eq!(get_job_cost(app).await, 5.0);
}
