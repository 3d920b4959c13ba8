//! Playbook runs: steps, validation, pauses, questions and reruns.

use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_tests::fakes::jira::*;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        new_bug_runs_its_playbook_to_done_with_one_comment,
        ticket_has_at_most_one_active_run;
    in_process:
        routing_skips_configured_types_and_creates_tasks_for_unknown_types,
        run_via_immediately_bypasses_the_task_pool_and_status_sync_can_be_disabled,
        failed_validation_repeats_steps_up_to_max_rework,
        failed_step_ends_the_run_and_can_be_rerun,
        step_outcome_can_end_the_run_early,
        pause_blocks_the_next_step_and_cancel_stops_the_job,
        job_resumes_after_its_question_is_answered,
        wait_step_is_reported_releases_its_run_permit_and_expires,
        unanswered_question_escalates_the_run,
        lost_job_halts_the_run_until_resumed,
        effort_tiers_are_configurable_and_passed_to_the_job,
        playbooks_and_workspaces_are_validated_and_cannot_be_deleted_while_referenced,
}

async fn new_bug_runs_its_playbook_to_done_with_one_comment(app: &TestApp) {
    app.connect_jira().await;
    let links = json!({
        "projects": [{"connection": "jira", "key": "ENG"}],
        "repositories": [{"connection": "github", "name": "acme/shop"}],
    });
    app.put("workspaces/shop", links).await;
    let every_event = json!({"events": ["issue_created", "issue_updated", "comment_added"]});
    app.save_rule_with_action("bugs", every_event, json!({"kind": "playbook", "hint": "Mind the tax."})).await;
    let builder = app.create_agent("builder", &["engineer"]).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;

    let results = [
        (
            "reproduce-bug",
            json!({"summary": "Gift cards have no tax class.", "findings": ["Vouchers have none either."]}),
        ),
        (
            "fix-bug",
            json!({
                "summary": "Gave them one.", "pull_requests": ["https://code.example/pull/7"], "files": ["src/tax.rs"],
            }),
        ),
        ("review-change", json!({"summary": "Sound.", "next": "Merge it."})),
        ("validate-resolution", json!({"summary": "Paying works."})),
    ];
    for (index, (workflow, mut result)) in results.into_iter().enumerate() {
        let lease = builder.start_job().await;
        assert_eq!([&lease.job["workflow"], &lease.job["repositories"][0]["name"]], [workflow, "acme/shop"]);
        assert!(
            ["Description of ENG-1", "Mind the tax.", "acme/shop"].iter().all(|part| lease.get_prompt().contains(part))
        );
        assert_eq!(lease.get_prompt().contains("Gift cards have no tax class."), index > 0);
        result["verdict"] = "succeeded".into();
        lease.complete(result).await.expect_success();
        app.drain_queues().await;
    }

    assert_eq!(app.jira.lock_state().issues["ENG-1"].statuses, ["In Progress", "In Review", "Done"]);
    let [comment] = &app.jira.list_replies("ENG-1")[..] else { panic!("expected one comment") };
    for part in ["Bug Fix on ENG-1: resolved", "Gave them one.", "Vouchers", "pull/7", "src/tax.rs", "Merge it."] {
        assert!(comment.contains(part), "{comment}");
    }
    app.deliver_own_write_webhooks().await;
    assert_eq!(app.list_log_reasons("bugs").await, ["matched", "own_event", "own_event", "own_event", "own_event"]);
    assert_eq!(app.list_field("runs", "/outcome").await, ["resolved"]);
    assert_eq!(app.list_field("tasks", "/state").await, ["done"]);
}

async fn ticket_has_at_most_one_active_run(app: &TestApp) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({"events": ["issue_created", "issue_updated"]}), json!({})).await;
    app.save_rule("qa", json!({"label_added": "qa"})).await;
    let (bug, manual_request) = (app.jira.create_bug("ENG-1"), json!({"ticket": app.jira.get_issue_url("ENG-1")}));
    let starts = ["runs", "rules/bugs/trigger", "runs"].map(|path| app.call("POST", path, manual_request.clone()));
    let (responses, ()) = tokio::join!(join_all(starts), app.deliver_jira_webhook(&bug));
    assert!(responses.iter().all(|response| matches!(response.status, 201 | 409)), "{responses:?}");
    assert_eq!(app.list_field("runs", "/state").await, ["running"]);

    assert!(app.call("POST", "tasks", manual_request).await.expect_problem(409).contains("is working on the ticket"));
    app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-1", "qa")).await;
    assert_eq!(app.list_log_reasons("qa").await, ["active_run"]);
}

async fn routing_skips_configured_types_and_creates_tasks_for_unknown_types(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"routing": {"bug": "hotfix", "Epic": "skip"}})).await;
    app.save_rule_with_action("all", json!({}), json!({"kind": "playbook", "run_via": "immediately"})).await;
    for (key, kind) in [("ENG-1", "Bug"), ("ENG-2", "Epic"), ("ENG-3", "Chore")] {
        app.deliver_jira_webhook(&app.jira.create_issue(REPORTER, key, kind, |_| {})).await;
    }
    assert_eq!(app.list_log_reasons("all").await, ["matched", "type_skipped", "matched"]);
    assert_eq!(app.list_field("tasks", "/waiting").await, ["No playbook is routed for its type; assign one."]);
    assert_eq!(app.post("tasks/1/assign", json!({"playbook": "feature-implementation"})).await["state"], "running");
    assert_eq!(app.list_field("runs", "/playbook").await, ["hotfix", "feature-implementation"]);
}

async fn run_via_immediately_bypasses_the_task_pool_and_status_sync_can_be_disabled(app: &TestApp) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({}), json!({"run_via": "immediately", "sync_status": false})).await;
    app.jira.create_bug("ENG-9");
    app.deliver_jira_webhook(
        &app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.blockers = vec!["ENG-9".into()]),
    )
    .await;
    assert_eq!(app.complete_all_jobs().await, ["ENG-1"]);
    assert_eq!(
        (app.list_items("tasks").await, app.list_field("runs", "/outcome").await),
        (vec![], vec![json!("resolved")])
    );
    assert_eq!(app.jira.lock_state().issues["ENG-1"].statuses, [""; 0]);
}

async fn failed_validation_repeats_steps_up_to_max_rework(app: &TestApp) {
    app.connect_jira().await;
    app.update_settings(json!({"max_rework": 1})).await;
    app.save_rule_with_action("bugs", json!({}), json!({"kind": "playbook"})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let (builder, mut executed_workflows) = (app.create_agent("builder", &["engineer"]).await, Vec::new());
    while let Some(lease) = builder.lease().await {
        lease.call("start").await.expect_success();
        assert_eq!(lease.get_prompt().contains("Finding: Refunds still fail."), executed_workflows.len() >= 4);
        let fails = lease.job["workflow"] == "validate-resolution";
        let result = json!({"verdict": "failed", "findings": ["Refunds still fail."]});
        lease.complete(if fails { result } else { json!({"verdict": "succeeded"}) }).await.expect_success();
        executed_workflows.push(lease.job["workflow"].clone());
        app.drain_queues().await;
    }
    let round = ["fix-bug", "review-change", "validate-resolution"];
    assert_eq!(executed_workflows, [&["reproduce-bug"][..], &round, &round].concat());
    assert_eq!(
        (app.get("runs/1").await["outcome"].take(), app.get("tasks/1").await["state"].take()),
        ("rework".into(), "failed".into())
    );
    assert_eq!(
        app.jira.lock_state().issues["ENG-1"].statuses,
        ["In Progress", "In Review", "In Progress", "In Review"]
    );
    assert!(app.jira.list_replies("ENG-1").concat().contains("Refunds still fail."));
}

/// Starts run 1 on ENG-1 with `steps` and no validation. Returns an agent that can lease its jobs.
async fn start_run(app: &TestApp, steps: Value) -> beckon_tests::api_client::AgentClient {
    app.connect_jira().await;
    app.put("playbooks/steps", json!({"steps": steps})).await;
    app.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}], "max_runs": 1})).await;
    app.save_rule_with_action("bugs", json!({}), json!({"kind": "playbook", "playbook": "steps", "validate": false}))
        .await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.create_agent("builder", &["engineer", "qa"]).await
}

fn build_two_steps() -> Value {
    json!([{"workflow": "fix"}, {"workflow": "fix", "role": "qa", "status": "In Review"}])
}

async fn failed_step_ends_the_run_and_can_be_rerun(app: &TestApp) {
    let builder = start_run(app, build_two_steps()).await;
    builder.start_job().await.succeed("Fixed.").await;
    let second = builder.start_job().await;
    assert_eq!(second.job["role"], "qa");
    assert!(app.call("POST", "runs/1/rerun", json!({})).await.expect_problem(409).contains("job 2 has not finished"));
    second.complete(json!({"verdict": "failed", "summary": "The tests would not build."})).await.expect_success();
    app.drain_queues().await;
    assert_eq!(app.list_field("runs", "/state").await, ["failed"]);
    assert!(app.jira.list_replies("ENG-1")[0].contains("The tests would not build."));

    app.call("POST", "runs/1/rerun", json!({"step": 3})).await.expect_problem(409);
    assert_eq!(app.post("runs/1/rerun", json!({})).await["step"], 2);
    assert_eq!(app.get("tasks/1").await["state"], "running");
    assert_eq!(app.complete_all_jobs().await, ["ENG-1"]);
    let run = app.get("runs/1").await;
    assert_eq!((&run["outcome"], &run["steps"][1]["jobs"]), (&json!("resolved"), &json!([2, 3])));
    assert_eq!(app.jira.lock_state().issues["ENG-1"].statuses, ["In Progress", "In Review", "Done"]);
}

async fn step_outcome_can_end_the_run_early(app: &TestApp) {
    let builder = start_run(app, build_two_steps()).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    for outcome in ["no_action", "escalated"] {
        builder.start_job().await.complete(json!({"verdict": "succeeded", "outcome": outcome})).await.expect_success();
        app.drain_queues().await;
    }
    assert_eq!(app.list_field("runs", "/outcome").await, ["no_action", "escalated"]);
    assert_eq!(app.list_field("tasks", "/state").await, ["done", "failed"]);
    assert_eq!(app.jira.lock_state().issues["ENG-1"].status, "In Progress");
}

async fn pause_blocks_the_next_step_and_cancel_stops_the_job(app: &TestApp) {
    let builder = start_run(app, build_two_steps()).await;
    let verb = async |verb: &str| app.post(&format!("runs/1/{verb}"), json!({})).await["state"].take();
    assert_eq!(verb("pause").await, "paused");
    assert!(builder.lease().await.is_none());
    assert_eq!(verb("resume").await, "running");

    let first = builder.start_job().await;
    verb("pause").await;
    first.succeed("").await;
    assert_eq!((app.get("tasks/1").await["state"].take(), app.list_job_tickets().await.len()), ("paused".into(), 1));
    verb("resume").await;

    let second = builder.start_job().await;
    assert_eq!(app.post("tasks/1/cancel", json!({})).await["state"], "cancelled");
    second.call("heartbeat").await.expect_problem(409);
    assert_eq!(app.list_field("runs", "/state").await, ["cancelled"]);
    app.call("POST", "runs/1/resume", json!({})).await.expect_problem(409);
}

async fn complete_with_question(builder: &beckon_tests::api_client::AgentClient) {
    let question =
        json!({"verdict": "needs_input", "summary": "Found two tax tables.", "question": "Which one applies?"});
    assert_eq!(builder.start_job().await.complete(question).await.expect_success()["state"], "needs_input");
}

async fn job_resumes_after_its_question_is_answered(app: &TestApp) {
    let builder = start_run(app, json!([{"workflow": "fix"}])).await;
    complete_with_question(&builder).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    assert!(
        ["Which one applies?", "beckon jobs answer 1"]
            .iter()
            .all(|part| app.jira.list_replies("ENG-1")[0].contains(part))
    );
    assert_eq!(app.list_field("runs", "/state").await, ["paused", "running"], "the slot is free meanwhile");

    app.deliver_jira_webhook(&app.jira.create_bug("ENG-3")).await;
    app.post("jobs/1/answer", json!({"answer": "The new one."})).await;
    assert_eq!(app.get("runs/1").await["waiting"], "Waiting for a run permit in workspace shop.");
    let other = builder.start_job().await;
    assert!(other.job["ticket"]["key"] == "ENG-2" && builder.lease().await.is_none());
    other.succeed("").await;
    app.drain_queues().await;

    let again = builder.start_job().await;
    assert_eq!(again.job["id"], 1, "a run that was waiting goes before new tasks");
    assert!(again.get_prompt().contains("Found two tax tables.\nQuestion: Which one applies?\nAnswer: The new one."));
    again.succeed("").await;
    assert_eq!(app.get("runs/1").await["outcome"], "resolved");
}

async fn wait_step_is_reported_releases_its_run_permit_and_expires(app: &TestApp) {
    let builder = start_run(app, json!([{"wait": "Check that this is safe to try."}, {"workflow": "fix"}])).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    assert_eq!(app.list_field("runs", "/state").await, ["paused"; 2]);
    assert!(app.jira.list_replies("ENG-1")[0].contains("Check that this is safe to try."));

    app.advance_clock(23 * HOUR).await;
    app.post("runs/2/resume", json!({"note": "Only on staging."})).await;
    assert!(builder.start_job().await.get_prompt().contains("Only on staging."));
    assert_eq!(app.get("runs/1").await["state"], "paused");
    app.advance_clock(HOUR).await;
    assert_eq!(app.get("runs/1").await["outcome"], "escalated");
    assert!(app.jira.list_replies("ENG-1")[1].contains("It was not resumed within "));
}

async fn unanswered_question_escalates_the_run(app: &TestApp) {
    complete_with_question(&start_run(app, build_two_steps()).await).await;
    app.advance_clock(24 * HOUR).await;
    assert_eq!(
        (app.get("jobs/1").await["state"].take(), app.get("runs/1").await["outcome"].take()),
        ("failed".into(), "escalated".into())
    );
    app.call("POST", "jobs/1/answer", json!({"answer": "Too late."})).await.expect_problem(409);
}

async fn lost_job_halts_the_run_until_resumed(app: &TestApp) {
    start_run(app, build_two_steps()).await.start_job().await;
    app.advance_clock(3 * MINUTE).await;
    assert_eq!(
        app.get("runs/1").await["waiting"],
        "The runner of step fix stopped, or sent no heartbeat for `lease_seconds`."
    );
    assert_eq!(app.complete_all_jobs().await, EMPTY);
    app.post("runs/1/resume", json!({})).await;
    assert_eq!(app.complete_all_jobs().await, ["ENG-1"; 2]);
    assert_eq!(app.list_field("jobs", "/state").await, ["lost", "succeeded", "succeeded"]);
}

async fn effort_tiers_are_configurable_and_passed_to_the_job(app: &TestApp) {
    app.connect_jira().await;
    let tier = json!({"model": "large", "effort": "max"});
    app.update_settings(json!({"effort_tiers": {"deep": tier}})).await;
    app.save_playbook_rule("bugs", json!({}), json!({"effort": "deep"})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let job = app.get("jobs/1").await;
    assert_eq!((&job["effort"], &job["effort_tier"]), (&json!("deep"), &tier));
    assert!(
        app.call("PATCH", "settings", json!({"effort_tiers": {}})).await.expect_problem(422).contains("rule `bugs`")
    );
    assert!(
        app.call("POST", "jobs", json!({"workflow": "fix", "effort": "high"}))
            .await
            .expect_problem(422)
            .contains("auto, deep")
    );
}

async fn playbooks_and_workspaces_are_validated_and_cannot_be_deleted_while_referenced(app: &TestApp) {
    start_run(app, build_two_steps()).await;
    let rule = |action: Value| json!({"triggers": [{"source": "jira"}], "action": action});
    let invalid_resources = [
        ("playbooks/p", json!({"steps": []}), "steps: a playbook has 1 to 20 steps"),
        ("playbooks/p", json!({"steps": [{"workflow": "fix", "wait": "x"}]}), "steps[0]: a step has either"),
        (
            "workspaces/w",
            json!({"projects": [{"connection": "jira", "key": "eng"}]}),
            "projects[0].key: is already linked to workspace `shop`",
        ),
        (
            "workspaces/w",
            json!({"reporting": {"done": {"email": "a@b.example"}}}),
            "reporting.done[0].email: set `email_from`",
        ),
        ("rules/r", rule(json!({"kind": "playbook", "agent": "all"})), "action.agent: only applies to a workflow"),
        ("rules/r", rule(json!({"kind": "playbook", "run_via": "immediately", "approval": "hold"})), "action.approval"),
    ];
    for (path, body, start) in invalid_resources {
        let detail = app.call("PUT", path, body).await.expect_problem(422);
        assert!(detail.starts_with(start), "{detail}");
    }
    for (path, user) in [
        ("workflows/fix", "playbook `steps`"),
        ("playbooks/bug-fix", "the settings"),
        ("connections/jira", "workspace `shop`"),
    ] {
        assert!(app.call("DELETE", path, Value::Null).await.expect_problem(409).contains(user));
    }
    app.delete("playbooks/hotfix").await;
    app.server().engine("Api").resources().seed_defaults().await.unwrap();
    app.call("GET", "playbooks/hotfix", Value::Null).await.expect_problem(404);
}
