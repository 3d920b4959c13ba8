//! The task pool: approval, order and blockers.

use beckon_tests::fakes::jira::*;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        blocked_ticket_runs_after_its_blocker;
    in_process:
        held_task_can_be_approved_rejected_and_reopened,
        ticket_from_an_outsider_needs_approval,
        run_permits_are_granted_by_priority_then_age,
        concurrent_events_never_exceed_max_runs,
        workspace_at_max_runs_skips_with_overflow_skip,
        closing_an_unmanaged_blocker_unblocks_the_task,
        added_and_removed_links_update_blockers,
        dependency_cycle_is_rejected_with_its_path,
        repeated_match_refreshes_task_and_keeps_manual_changes,
        closing_a_ticket_cancels_its_pending_work,
        close_event_delivered_before_create_event_is_applied,
        manual_run_completes_the_pending_task_of_its_ticket,
        tasks_can_be_cancelled_in_bulk[NonAtomicRequest],
        stale_webhook_does_not_remove_a_blocker,
        link_event_delivered_before_create_event_blocks_the_task,
        ticket_is_refreshed_before_its_task_starts,
        match_by_another_rule_keeps_task_playbook_and_options,
        rerun_of_a_blocker_blocks_again,
        pending_task_uses_the_current_configuration,
        closing_a_ticket_cancels_jobs_that_were_queued_under_its_previous_key,
        edits_to_a_long_ticket_with_a_pending_task_reach_the_prompt,
}

const ISSUE_EVENTS: [&str; 2] = ["issue_created", "issue_updated"];

async fn set_up_task_rule(app: &TestApp, options: Value) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({"events": ISSUE_EVENTS, "project": ["ENG", "HELP"]}), options).await;
}

async fn set_workspace_limit(app: &TestApp, max_runs: u32, overflow: &str) {
    let workspace =
        json!({"projects": [{"connection": "jira", "key": "ENG"}], "max_runs": max_runs, "overflow": overflow});
    app.put("workspaces/shop", workspace).await;
}

async fn deliver_new_bug(app: &TestApp, key: &str, blockers: &[&str]) {
    app.deliver_jira_webhook(
        &app.jira
            .create_issue(REPORTER, key, "Bug", |bug| bug.blockers = blockers.iter().map(|&key| key.into()).collect()),
    )
    .await;
}

async fn post_task_command(app: &TestApp, task: u64, verb: &str, body: Value) -> Value {
    app.post(&format!("tasks/{task}/{verb}"), body).await["state"].take()
}

async fn blocked_ticket_runs_after_its_blocker(app: &TestApp) {
    set_up_task_rule(app, json!({"sync_status": false})).await;
    let blocker = app.jira.create_bug("ENG-1");
    deliver_new_bug(app, "ENG-2", &["ENG-1"]).await;
    deliver_new_bug(app, "ENG-3", &["ENG-1", "ENG-2"]).await;
    assert_eq!(app.list_field("tasks", "/waiting").await, ["Blocked by ENG-1.", "Blocked by ENG-1, ENG-2."]);
    let mut blocker = blocker;
    blocker["issue"] = app.jira.lock_state().build_issue("ENG-1");
    app.deliver_jira_webhook(&blocker).await;
    assert_eq!(app.complete_all_jobs().await, ["ENG-1", "ENG-2", "ENG-3"]);
}

async fn held_task_can_be_approved_rejected_and_reopened(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    deliver_new_bug(app, "ENG-1", &[]).await;
    deliver_new_bug(app, "ENG-2", &[]).await;
    assert_eq!(
        (app.complete_all_jobs().await, app.list_field("tasks", "/state").await),
        (vec![], vec![json!("needs_approval"); 2])
    );
    assert_eq!(post_task_command(app, 1, "approve", json!({})).await, "running");
    assert_eq!(post_task_command(app, 2, "reject", json!({})).await, "cancelled");
    assert_eq!(
        app.call("POST", "tasks/1/reject", json!({})).await.expect_problem(409),
        "task 1 is running, so it cannot be rejected"
    );

    app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-2", "again")).await;
    assert_eq!(app.list_log_reasons("bugs").await[2], "task_finished");
    assert_eq!(post_task_command(app, 2, "reopen", json!({})).await, "running");
    assert_eq!(app.complete_all_jobs().await, ["ENG-1", "ENG-2"]);
}

async fn ticket_from_an_outsider_needs_approval(app: &TestApp) {
    set_up_task_rule(app, json!({"run_via": "immediately"})).await;
    app.deliver_jira_webhook(&app.jira.create_issue(CUSTOMER, "HELP-1", "Bug", |_| {})).await;
    assert_eq!(
        app.list_field("tasks", "/waiting").await,
        ["It is held for approval, because Customer may not be a member."]
    );
    assert_eq!(app.list_items("runs").await, EMPTY);
}

async fn run_permits_are_granted_by_priority_then_age(app: &TestApp) {
    set_up_task_rule(app, json!({})).await;
    set_workspace_limit(app, 1, "wait").await;
    for n in 1..=5 {
        deliver_new_bug(app, &format!("ENG-{n}"), &[]).await;
    }
    assert_eq!(app.get("tasks/2").await["waiting"], "Waiting for a run permit in workspace shop.");
    post_task_command(app, 4, "priority", json!({"priority": 10})).await;
    post_task_command(app, 2, "priority", json!({"priority": -1})).await;
    assert_eq!(app.complete_all_jobs().await, ["ENG-1", "ENG-4", "ENG-3", "ENG-5", "ENG-2"]);
}

async fn concurrent_events_never_exceed_max_runs(app: &TestApp) {
    set_up_task_rule(app, json!({})).await;
    set_workspace_limit(app, 3, "wait").await;
    join_all((1..=25).map(|n| app.post_jira_webhook(app.jira.create_bug(&format!("ENG-{n}")).to_string()))).await;
    join_all([app.drain_queues(), app.drain_queues(), app.drain_queues()]).await;
    assert_eq!((app.list_items("runs").await.len(), app.list_items("tasks?state=waiting").await.len()), (3, 22));
    set_workspace_limit(app, 5, "wait").await;
    app.drain_queues().await;
    assert_eq!(app.list_items("runs?state=running").await.len(), 5);
}

async fn workspace_at_max_runs_skips_with_overflow_skip(app: &TestApp) {
    set_up_task_rule(app, json!({})).await;
    set_workspace_limit(app, 1, "skip").await;
    for key in ["ENG-1", "ENG-2"] {
        app.post_jira_webhook(app.jira.create_bug(key).to_string()).await.expect_success();
    }
    app.drain_queues().await;
    let mut reasons = app.list_log_reasons("bugs").await;
    reasons.sort_by_key(Value::to_string);
    assert_eq!(reasons, ["matched", "workspace_full"]);
}

async fn closing_an_unmanaged_blocker_unblocks_the_task(app: &TestApp) {
    set_up_task_rule(app, json!({})).await;
    app.jira.create_bug("OPS-1");
    app.jira.create_issue(REPORTER, "OPS-2", "Bug", |done| done.status = "Done".into());
    deliver_new_bug(app, "ENG-1", &["OPS-1", "OPS-2"]).await;
    app.deliver_jira_webhook(&app.jira.transition(TESTER, "OPS-1", "In Review")).await;
    assert_eq!(app.list_field("tasks", "/waiting").await, ["Blocked by OPS-1."]);
    app.deliver_jira_webhook(&app.jira.transition(TESTER, "OPS-1", "Done")).await;
    assert_eq!(app.list_field("tasks", "/state").await, ["running"]);
}

async fn added_and_removed_links_update_blockers(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    app.jira.create_bug("OPS-1");
    deliver_new_bug(app, "ENG-1", &[]).await;
    app.deliver_jira_webhook(&app.jira.set_link("OPS-1", "ENG-1", true)).await;
    assert_eq!(post_task_command(app, 1, "approve", json!({})).await, "waiting");
    app.deliver_jira_webhook(&app.jira.set_link("OPS-1", "ENG-1", false)).await;
    assert_eq!(app.list_field("tasks", "/state").await, ["running"]);
}

async fn dependency_cycle_is_rejected_with_its_path(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    deliver_new_bug(app, "ENG-1", &[]).await;
    deliver_new_bug(app, "ENG-2", &["ENG-1"]).await;
    deliver_new_bug(app, "ENG-3", &[]).await;
    post_task_command(app, 3, "block", json!({"by": "ENG-2"})).await;
    let error = async |by: &str| app.call("POST", "tasks/1/block", json!({"by": by})).await.expect_problem(409);
    assert!(error("ENG-3").await.ends_with("ENG-1 → ENG-3 → ENG-2 → ENG-1"));
    assert!(error("ENG-1").await.ends_with(": ENG-1 → ENG-1"));

    // A cycle created in the tracker cannot be rejected, so its tasks wait and report the cycle.
    app.deliver_jira_webhook(&app.jira.set_link("ENG-2", "ENG-1", true)).await;
    post_task_command(app, 1, "approve", json!({})).await;
    assert_eq!(app.get("tasks/1").await["waiting"], "Its blockers form a cycle: ENG-1 → ENG-2 → ENG-1.");
    assert_eq!(post_task_command(app, 1, "unblock", json!({"by": "ENG-2"})).await, "running");
}

async fn repeated_match_refreshes_task_and_keeps_manual_changes(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    app.update_settings(json!({"daily_cap": 2})).await;
    app.jira.create_bug("OPS-1");
    deliver_new_bug(app, "ENG-1", &[]).await;
    for (name, body) in
        [("block", json!({"by": "OPS-1"})), ("approve", json!({})), ("assign", json!({"playbook": "hotfix"}))]
    {
        post_task_command(app, 1, name, body).await;
    }
    app.jira.lock_state().issues.get_mut("ENG-1").unwrap().summary = "A better summary".into();
    for label in ["one", "two"] {
        app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-1", label)).await;
    }
    let [task] = &app.list_items("tasks").await[..] else { panic!("expected one task") };
    assert_eq!(
        [&task["ticket"]["summary"], &task["waiting"], &task["playbook"]],
        ["A better summary", "Blocked by OPS-1.", "hotfix"]
    );
    assert_eq!(
        app.list_log_reasons("bugs").await,
        ["matched", "refreshed", "refreshed"],
        "a refresh takes nothing from the cap"
    );
}

async fn closing_a_ticket_cancels_its_pending_work(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    app.save_rule("notes", json!({"events": "issue_updated", "status": "Won't Do", "project": "ENG"})).await;
    for key in ["ENG-1", "ENG-2", "ENG-3"] {
        deliver_new_bug(app, key, &[]).await;
    }
    post_task_command(app, 3, "approve", json!({})).await;
    let in_progress = app.create_agent("builder", &["engineer"]).await.start_job().await;
    post_task_command(app, 2, "approve", json!({})).await;
    app.post("jobs", json!({"workflow": "fix", "ticket": "ENG-1"})).await;
    // Work in progress continues if its ticket is completed rather than cancelled.
    for (key, status) in [("ENG-1", "Won't Do"), ("ENG-2", "Done"), ("ENG-3", "Done")] {
        app.deliver_jira_webhook(&app.jira.transition(TESTER, key, status)).await;
    }
    assert_eq!(app.list_field("tasks", "/state").await, ["cancelled", "cancelled", "running"]);
    assert_eq!(
        app.list_field("jobs?ticket=ENG-1", "/state").await,
        ["cancelled", "queued"],
        "the closing's own job stays"
    );
    in_progress.succeed("").await;

    app.deliver_jira_webhook(&app.jira.transition(TESTER, "ENG-1", "To Do")).await;
    assert_eq!(app.get("tasks/1").await["state"], "needs_approval");
    assert_eq!(
        app.jira.lock_state().issues["ENG-3"].statuses,
        ["In Progress", "Done"],
        "a ticket that someone closed stays as they left it"
    );
}

async fn close_event_delivered_before_create_event_is_applied(app: &TestApp) {
    set_up_task_rule(app, json!({})).await;
    let created = app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&app.jira.transition(REPORTER, "ENG-1", "Won't Do")).await;
    app.deliver_jira_webhook(&created).await;
    assert_eq!(app.list_log_reasons("bugs").await, ["ticket_closed"; 2]);
}

async fn manual_run_completes_the_pending_task_of_its_ticket(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    app.jira.create_bug("ENG-1");
    let task = app.post("tasks", json!({"ticket": "ENG-1", "playbook": "short", "approval": "hold"})).await;
    assert_eq!((&task["state"], &task["rule"]), (&json!("needs_approval"), &Value::Null));
    app.post("rules/bugs/trigger", json!({"ticket": "ENG-1"})).await;
    assert_eq!(app.post("tasks/1/approve", json!({})).await["waiting"], "Another run is working on the ticket.");
    assert_eq!(app.complete_all_jobs().await, ["ENG-1"]);
    assert_eq!(app.list_field("tasks", "/note").await, ["Run 1 resolved its ticket."]);
}

async fn tasks_can_be_cancelled_in_bulk(app: &TestApp) {
    set_up_task_rule(app, json!({})).await;
    set_workspace_limit(app, 1, "wait").await;
    for n in 1..=6 {
        deliver_new_bug(app, &format!("ENG-{n}"), &[]).await;
    }
    let waiting = app.post("tasks/cancel", json!({"ids": [5, 6, 99]})).await;
    assert_eq!(waiting, json!({"cancelled": [5, 6], "refused": ["there is no task `99`"], "more": false}));
    assert_eq!(
        app.post("tasks/cancel", json!({"state": "waiting", "rule": "bugs"})).await["cancelled"],
        json!([2, 3, 4])
    );
    app.post("tasks/cancel", json!({"ids": [1]})).await;
    app.call("POST", "tasks/cancel", json!({})).await.expect_problem(422);
    app.drain_queues().await;
    assert_eq!(app.list_field("runs", "/state").await, ["cancelled"]);
}

async fn stale_webhook_does_not_remove_a_blocker(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    app.jira.create_bug("OPS-1");
    deliver_new_bug(app, "ENG-1", &[]).await;
    let stale_webhook = app.jira.add_label(REPORTER, "ENG-1", "edited");
    app.deliver_jira_webhook(&app.jira.set_link("OPS-1", "ENG-1", true)).await;
    post_task_command(app, 1, "approve", json!({})).await;
    app.deliver_jira_webhook(&stale_webhook).await;
    assert_eq!(app.list_field("tasks", "/waiting").await, ["Blocked by OPS-1."]);
}

async fn link_event_delivered_before_create_event_blocks_the_task(app: &TestApp) {
    set_up_task_rule(app, json!({})).await;
    app.jira.create_bug("OPS-1");
    let created = app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&app.jira.set_link("OPS-1", "ENG-1", true)).await;
    app.deliver_jira_webhook(&created).await;
    assert_eq!(app.list_field("tasks", "/waiting").await, ["Blocked by OPS-1."]);
}

async fn ticket_is_refreshed_before_its_task_starts(app: &TestApp) {
    set_up_task_rule(app, json!({})).await;
    set_workspace_limit(app, 1, "wait").await;
    app.jira.create_bug("OPS-1");
    for (key, blockers) in [("ENG-1", &[][..]), ("ENG-2", &[]), ("ENG-3", &[]), ("ENG-4", &["ENG-3"])] {
        deliver_new_bug(app, key, blockers).await;
    }
    app.jira.set_link("OPS-1", "ENG-2", true);
    app.jira.transition(TESTER, "ENG-3", "Done");
    assert_eq!(app.complete_all_jobs().await, ["ENG-1", "ENG-4"]);
    assert_eq!(app.list_field("tasks", "/state").await, ["done", "waiting", "cancelled", "done"]);

    app.jira.set_link("OPS-1", "ENG-2", false);
    assert_eq!(post_task_command(app, 2, "approve", json!({})).await, "running");
}

async fn match_by_another_rule_keeps_task_playbook_and_options(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold", "hint": "Keep me."})).await;
    deliver_new_bug(app, "ENG-1", &[]).await;
    let before = app.get("tasks/1").await;
    app.deliver_jira_webhook(&app.jira.assign(REPORTER, "ENG-1", Some(BECKON))).await;
    app.post("tasks", json!({"ticket": "ENG-1"})).await;
    let after = app.get("tasks/1").await;
    for field in ["/playbook", "/hint", "/rule"] {
        assert!(before.pointer(field).is_some_and(Value::is_string), "{field} in {before}");
        assert_eq!(after.pointer(field), before.pointer(field));
    }
    assert_eq!(app.post("tasks", json!({"ticket": "ENG-1", "playbook": "hotfix"})).await["playbook"], "hotfix");
}

async fn rerun_of_a_blocker_blocks_again(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    deliver_new_bug(app, "ENG-1", &[]).await;
    deliver_new_bug(app, "ENG-2", &["ENG-1"]).await;
    post_task_command(app, 1, "approve", json!({})).await;
    app.complete_all_jobs().await;
    app.deliver_own_write_webhooks().await;
    app.post("runs/1/rerun", json!({})).await;
    assert_eq!(post_task_command(app, 2, "approve", json!({})).await, "waiting");
    assert_eq!(app.complete_all_jobs().await, ["ENG-1", "ENG-2"]);
}

async fn pending_task_uses_the_current_configuration(app: &TestApp) {
    set_up_task_rule(app, json!({"approval": "hold"})).await;
    deliver_new_bug(app, "ENG-1", &[]).await;
    set_workspace_limit(app, 1, "wait").await;
    post_task_command(app, 1, "approve", json!({})).await;
    assert_eq!(app.get("runs/1").await["workspace"], "shop");
}

/// The index of jobs by key lists neither job under the new key, which is also what a lagging index does.
async fn closing_a_ticket_cancels_jobs_that_were_queued_under_its_previous_key(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"events": "issue_created"})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.post("jobs", json!({"workflow": "fix", "ticket": "ENG-1"})).await;
    app.advance_clock(beckon_domain::util::time::MINUTE).await;
    let mut closing = app.jira.transition(REPORTER, "ENG-1", "Done");
    closing["issue"]["key"] = "OPS-7".into();
    app.deliver_jira_webhook(&closing).await;
    assert_eq!(app.get("jobs/1").await["state"], "cancelled");
    assert_eq!(app.complete_all_jobs().await, EMPTY);
    assert_eq!(app.list_field("jobs", "/state").await, ["cancelled"; 2]);
}

async fn edits_to_a_long_ticket_with_a_pending_task_reach_the_prompt(app: &TestApp) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({"events": "issue_created"}), json!({"approval": "hold"})).await;
    let long_text = "A line of the log.\n".repeat(5000);
    let agent = app.create_agent("builder", &["engineer"]).await;
    let edits =
        ["Edited text.".to_owned(), format!("{long_text}Edited text."), format!("New. {long_text}Edited text.")];
    for (task, edited) in (1..).zip(edits) {
        let key = format!("ENG-{task}");
        let original = format!("{long_text}Original text.");
        app.deliver_jira_webhook(&app.jira.create_issue(REPORTER, &key, "Bug", |bug| bug.description = original)).await;
        app.jira.lock_state().issues.get_mut(&key).unwrap().description = edited;
        post_task_command(app, task, "approve", json!({})).await;
        let lease = agent.start_job().await;
        assert!(lease.get_prompt().contains("Edited text.") && !lease.get_prompt().contains("Original text."), "{key}");
        lease.succeed("Done.").await;
        app.drain_queues().await;
        crate::storage::audit_and_erasure::request_erasure(app, json!({"ticket": key})).await;
        assert_ne!(crate::storage::audit_and_erasure::is_text_stored(app, "Edited text.").await, Some(true), "{key}");
    }
}
