//! Budgets, spend caps, concurrency limits and automatic pauses of rules.

use beckon_domain::util::time::days;
use beckon_tests::api_client::{AgentClient, Lease};
use beckon_tests::fakes::jira::REPORTER;
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::generic_endpoint::GenericEndpoint;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        rule_over_budget_pauses_alerts_and_blocks_queued_jobs[AtLeastOnceDelivery];
    in_process:
        budget_warning_is_sent_once_per_period_and_blocks_nothing[AtLeastOnceDelivery],
        consecutive_failures_pause_a_rule_and_success_resets_the_count,
        recreated_rule_does_not_inherit_failures,
        per_run_cap_includes_rework_and_reruns,
        per_ticket_cap_includes_all_jobs_and_attempts[AtLeastOnceDelivery],
        account_budget_blocks_queued_jobs_until_next_month,
        jobs_over_rule_or_account_concurrency_limit_wait,
        jobs_over_concurrency_limit_are_skipped_with_overflow_skip,
        archiving_a_workspace_pauses_its_rules,
        manual_and_automatic_pauses_are_independent,
        agent_cannot_be_deleted_while_a_blocked_job_is_reserved_for_it,
}

pub async fn update_rule(app: &TestApp, rule: &str, fields: Value) {
    let mut saved = app.get(&format!("rules/{rule}")).await;
    saved.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    app.put(&format!("rules/{rule}"), saved).await;
}

async fn subscribe_to_rule_alerts(app: &TestApp) {
    let events = ["rule.paused", "rule.warning"];
    app.put(
        "connections/ops",
        json!({"kind": "webhook", "url": app.inbox.url(), "webhook_secret": SIGNING_SECRET, "events": events}),
    )
    .await;
}

async fn complete_job(app: &TestApp, lease: Lease, verdict: &str, cost: f64) {
    lease.complete(json!({"verdict": verdict, "cost": cost, "question": "Which?"})).await.expect_success();
    app.drain_queues().await;
}

async fn get_rule_status(app: &TestApp, rule: &str) -> Value {
    app.get(&format!("rules/{rule}")).await["status"].take()
}

async fn set_up_rule_with_events<'a>(
    app: &'a TestApp,
    fields: Value,
    events: usize,
) -> (GenericEndpoint<'a>, AgentClient) {
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    update_rule(app, "all", fields).await;
    for _ in 0..events {
        endpoint.post(&[], "{}").await.expect_success();
    }
    app.drain_queues().await;
    (endpoint, app.create_agent("builder", &[]).await)
}

async fn rule_over_budget_pauses_alerts_and_blocks_queued_jobs(app: &TestApp) {
    subscribe_to_rule_alerts(app).await;
    let (endpoint, agent) =
        set_up_rule_with_events(app, json!({"budget": {"weekly": 1}, "reporting": {"halted": {"webhook": "ops"}}}), 4)
            .await;
    for _ in 0..2 {
        complete_job(app, agent.start_job().await, "succeeded", 0.6).await;
    }
    endpoint.deliver(json!({})).await;
    assert!(agent.lease().await.is_none());
    let expected_reason = "The rule paused itself: it has spent $1.20 of its weekly budget of $1.00.";
    assert_eq!(get_rule_status(app, "all").await["paused"]["reason"], expected_reason);
    assert_eq!(app.list_field("held", "/message").await, [expected_reason]);
    assert!(app.list_field("jobs?state=queued", "/waiting").await[0].as_str().unwrap().contains("paused itself"));
    let mut types = app.inbox.list_webhook_types();
    types.sort_by_key(Value::to_string);
    assert_eq!(types, ["report.alert", "rule.paused"]);

    app.post("rules/all/trigger", json!({})).await;
    agent.start_job().await.succeed("An admin's own start goes on.").await;
    assert!(app.call("POST", "rules/all/resume", json!({})).await.expect_problem(409).contains("raise that"));
    app.post("rules/all/budget", json!({"weekly": 5})).await;
    app.post("rules/all/resume", json!({})).await;
    assert_eq!((app.complete_all_jobs().await.len(), app.list_items("held").await.len()), (2, 1));
}

async fn budget_warning_is_sent_once_per_period_and_blocks_nothing(app: &TestApp) {
    subscribe_to_rule_alerts(app).await;
    let (_, agent) = set_up_rule_with_events(app, json!({"budget": {"daily": 1, "then": "warn"}}), 4).await;
    for (delay_days, warnings) in [(0, 1), (0, 1), (1, 2), (0, 2)] {
        app.advance_clock(days(delay_days)).await;
        complete_job(app, agent.start_job().await, "succeeded", 1.0).await;
        assert_eq!(app.inbox.list_webhook_types(), vec!["rule.warning"; warnings]);
    }
    let status = get_rule_status(app, "all").await;
    assert_eq!(status["cost"], json!({"today": 2.0, "this_week": 4.0, "this_month": 4.0, "total": 4.0}));
    assert!(status["paused"].is_null() && status["last_alert"]["message"].as_str().unwrap().contains("daily budget"));
}

async fn consecutive_failures_pause_a_rule_and_success_resets_the_count(app: &TestApp) {
    let (_, agent) = set_up_rule_with_events(app, json!({}), 12).await;
    for verdict in ["failed"; 4].into_iter().chain(["succeeded"]).chain(["failed"; 5]) {
        assert_eq!(get_rule_status(app, "all").await["paused"], Value::Null);
        complete_job(app, agent.start_job().await, verdict, 0.0).await;
    }
    update_rule(app, "all", json!({"title": "Saving lifts no pause"})).await;
    assert_eq!(
        get_rule_status(app, "all").await["paused"]["reason"],
        "The rule paused itself after 5 failures in a row."
    );
    assert!(agent.lease().await.is_none());
    app.post("rules/all/resume", json!({})).await;
    app.drain_queues().await;
    complete_job(app, agent.start_job().await, "failed", 0.0).await;
    assert_eq!(app.complete_all_jobs().await.len(), 1);
}

async fn recreated_rule_does_not_inherit_failures(app: &TestApp) {
    let (_, agent) = set_up_rule_with_events(app, json!({}), 1).await;
    app.advance_clock(beckon_domain::util::time::MINUTE).await;
    let rule = app.get("rules/all").await;
    app.delete("rules/all").await;
    app.put("rules/all", rule).await;
    complete_job(app, agent.start_job().await, "failed", 0.0).await;
    assert_eq!(get_rule_status(app, "all").await["failures_in_a_row"], 0);
}

async fn per_run_cap_includes_rework_and_reruns(app: &TestApp) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({}), json!({"validate": true})).await;
    update_rule(app, "bugs", json!({"budget": {"per_run": 2.5}})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let agent = app.create_agent("builder", &["engineer"]).await;
    for verdict in ["succeeded", "failed", "succeeded"] {
        complete_job(app, agent.start_job().await, verdict, 1.0).await;
    }
    let expected_reason = "The run has cost $3.00, and the rule's `per_run` cap is $2.50.";
    assert_eq!(app.post("runs/1/resume", json!({})).await["waiting"], expected_reason);
    assert_eq!(app.post("runs/1/rerun", json!({"step": 1})).await["waiting"], expected_reason);
    app.advance_clock(3 * beckon_domain::util::time::MINUTE).await;
    assert!(agent.lease().await.is_none() && app.jira.list_replies("ENG-1")[0].contains("per_run"));
    app.post("rules/bugs/budget", json!({"per_run": 10})).await;
    app.post("runs/1/resume", json!({})).await;
    app.complete_all_jobs().await;
    assert_eq!(app.list_field("rules/bugs/history", "/cost").await, [3.0]);
    assert_eq!(app.list_field("rules/bugs/history", "/state").await, ["completed"]);
}

async fn per_ticket_cap_includes_all_jobs_and_attempts(app: &TestApp) {
    app.connect_jira().await;
    subscribe_to_rule_alerts(app).await;
    app.save_rule("edits", json!({})).await;
    update_rule(app, "edits", json!({"budget": {"per_ticket": 2}})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let edit = async |label| app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-1", label)).await;
    edit("a").await;
    edit("b").await;
    let agent = app.create_agent("builder", &["engineer"]).await;
    complete_job(app, agent.start_job().await, "failed", 1.0).await;
    complete_job(app, agent.start_job().await, "needs_input", 1.0).await;
    app.post("jobs/2/answer", json!({"answer": "That one."})).await;
    edit("c").await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    assert_eq!(app.complete_all_jobs().await, ["ENG-2"]);
    assert_eq!(app.list_field("jobs", "/state").await, ["failed", "cancelled", "cancelled", "succeeded"]);
    assert!(app.jira.list_replies("ENG-1").pop().unwrap().contains("The ticket has cost $2.00"));
    assert_eq!(
        (app.list_field("held", "/reason").await, app.inbox.list_webhook_types()),
        (vec![json!("budget")], vec![json!("rule.warning")])
    );
}

async fn account_budget_blocks_queued_jobs_until_next_month(app: &TestApp) {
    app.update_settings(json!({"budget": 1})).await;
    let (_, agent) = set_up_rule_with_events(app, json!({}), 4).await;
    complete_job(app, agent.start_job().await, "succeeded", 1.0).await;
    assert_eq!(app.complete_all_jobs().await, EMPTY);
    app.update_settings(json!({"budget": 2})).await;
    app.drain_queues().await;
    complete_job(app, agent.start_job().await, "succeeded", 1.0).await;
    assert_eq!(app.complete_all_jobs().await, EMPTY);
    assert_eq!(app.list_field("jobs?state=queued", "/waiting").await, ["The account has used this month's budget."; 2]);
    app.drain_queues().await;
    app.advance_clock(days(28)).await;
    assert_eq!(app.complete_all_jobs().await.len(), 2);
}

async fn jobs_over_rule_or_account_concurrency_limit_wait(app: &TestApp) {
    app.update_settings(json!({"max_concurrent": 3})).await;
    let (_, agent) = set_up_rule_with_events(app, json!({"max_concurrent": 2}), 5).await;
    for _ in 0..2 {
        app.post("jobs", json!({"workflow": "look"})).await;
    }
    let lease_all_available = async || {
        app.drain_queues().await;
        let mut leases = Vec::new();
        loop {
            let round = futures::future::join_all([(); 4].map(|()| agent.lease())).await;
            if round.iter().all(Option::is_none) {
                return leases;
            }
            leases.extend(round.into_iter().flatten());
        }
    };
    let first = lease_all_available().await;
    let count_rule_leases = |leases: &[Lease]| leases.iter().filter(|lease| lease.job["rule"] == "all").count();
    assert!(first.len() == 3 && count_rule_leases(&first) <= 2);
    app.post(&format!("jobs/{}/cancel", first[0].job["id"]), json!({})).await;
    let second = lease_all_available().await;
    assert_eq!(second.len(), 1);
    app.update_settings(json!({"max_concurrent": null})).await;
    let third = lease_all_available().await;
    assert_eq!(count_rule_leases(&first[1..]) + count_rule_leases(&second) + count_rule_leases(&third), 2);
    update_rule(app, "all", json!({"max_concurrent": null})).await;
    assert_eq!(4 + third.len() + lease_all_available().await.len(), 7);
}

async fn jobs_over_concurrency_limit_are_skipped_with_overflow_skip(app: &TestApp) {
    let (endpoint, agent) = set_up_rule_with_events(app, json!({"max_concurrent": 8, "overflow": "skip"}), 10).await;
    agent.start_job().await.succeed("").await;
    endpoint.deliver(json!({})).await;
    assert_eq!(app.list_log_reasons("all").await[7..], ["matched", "concurrency", "concurrency", "matched"]);
    app.complete_all_jobs().await;
    app.update_settings(json!({"max_concurrent": 1, "overflow": "skip"})).await;
    endpoint.save_rule("other", json!({"source": "generic"})).await;
    endpoint.deliver(json!({})).await;
    assert_eq!(
        app.list_field("rules/other/logs", "/message").await,
        ["The account's `max_concurrent` of 1 was reached."]
    );
}

async fn archiving_a_workspace_pauses_its_rules(app: &TestApp) {
    app.connect_jira().await;
    let shop = |archived| json!({"projects": [{"connection": "jira", "key": "ENG"}], "archived": archived});
    app.put("workspaces/shop", shop(false)).await;
    app.save_rule("bugs", json!({})).await;
    super::schedules::save_schedule_rule(app, "daily", json!({"preset": "daily"})).await;
    update_rule(app, "daily", json!({"workspace": "shop"})).await;
    app.put("workspaces/shop", shop(true)).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.deliver_jira_webhook(&app.jira.create_bug("OPS-1")).await;
    app.advance_clock(days(1)).await;
    assert_eq!(get_rule_status(app, "daily").await["paused"]["reason"], "Workspace shop is archived.");
    assert_eq!(
        (app.list_job_tickets().await, app.list_log_reasons("daily").await),
        (vec![json!("OPS-1")], vec![json!("paused")])
    );
    app.call("POST", "rules/daily/resume", json!({})).await.expect_problem(409);
    app.put("workspaces/shop", shop(false)).await;
    app.post("held/replay", json!({"all": true})).await;
    app.advance_clock(days(1)).await;
    assert_eq!(app.list_field("jobs", "/rule").await, ["bugs", "bugs", "daily"]);
}

async fn manual_and_automatic_pauses_are_independent(app: &TestApp) {
    let (_, agent) = set_up_rule_with_events(app, json!({"pause_after_failures": 1}), 3).await;
    for is_admin_first in [true, false] {
        let lease = agent.start_job().await;
        if is_admin_first {
            app.post("rules/all/pause", json!({"reason": "release freeze"})).await;
        }
        complete_job(app, lease, "failed", 0.0).await;
        app.post("rules/all/pause", json!({"reason": "release freeze"})).await;
        let status = get_rule_status(app, "all").await;
        assert_eq!(status["paused"]["reason"], "first-admin paused rule all: release freeze.");
        assert_eq!(status["last_alert"]["pauses"], "failures");
        assert!(agent.lease().await.is_none(), "the self-pause blocks queued jobs");

        app.post("rules/all/resume", json!({})).await;
        app.advance_clock(beckon_domain::util::time::MINUTE).await;
    }
    assert_eq!(get_rule_status(app, "all").await["paused"], Value::Null);
    assert_eq!(app.complete_all_jobs().await.len(), 1);
}

async fn agent_cannot_be_deleted_while_a_blocked_job_is_reserved_for_it(app: &TestApp) {
    app.connect_jira().await;
    app.jira.create_bug("ENG-1");
    let (first, second) =
        (app.create_agent("first", &["engineer"]).await, app.create_agent("second", &["engineer"]).await);
    for agent in ["first", "second"] {
        app.post("jobs", json!({"workflow": "fix", "ticket": "ENG-1", "agent": agent})).await;
    }
    let assert_refused = async |expected: &str| {
        let detail = app.call("DELETE", "agents/second", Value::Null).await.expect_problem(409);
        assert!(detail.contains(expected), "{detail}");
    };
    let lease = first.start_job().await;
    assert!(second.lease().await.is_none());
    assert_refused("job 2 is queued").await;

    complete_job(app, lease, "succeeded", 0.0).await;
    complete_job(app, second.start_job().await, "needs_input", 0.0).await;
    assert_refused("job 2 is needs_input").await;
    app.post("jobs/2/cancel", json!({})).await;
    app.delete("agents/second").await;
}
