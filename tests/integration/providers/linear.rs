//! Linear issues, comments and agent sessions.

use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_tests::fakes::linear::*;
use beckon_tests::fakes::server::{FakeServer, SECRET, to_text};
use serde_json::{Value, json};

use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        new_issue_waits_for_its_blocker_and_status_follows_its_run;
    in_process:
        redeliveries_are_deduplicated_and_stale_timestamps_are_rejected,
        label_filter_applies_to_comments_and_guests_start_nothing,
        agent_session_is_acknowledged_and_receives_the_result,
        agent_session_receives_error_when_nothing_starts_and_can_stop_work,
        request_is_answered_in_its_thread,
        ticket_key_resolves_through_its_workspace_while_another_tracker_is_down,
        repeated_or_late_stop_does_not_cancel_later_work,
        stop_from_a_guest_cancels_nothing,
        stop_cancels_an_earlier_debounced_event,
}

pub async fn connect_linear(app: &TestApp) -> FakeServer<Linear> {
    app.connect_provider(|linear: &FakeServer<Linear>| linear.build_connection(json!({}))).await
}

fn list_activity_types(linear: &FakeServer<Linear>) -> Vec<Value> {
    linear.lock_state().activities.iter().map(|activity| activity["content"]["type"].clone()).collect()
}

async fn new_issue_waits_for_its_blocker_and_status_follows_its_run(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.save_playbook_rule("bugs", json!({"source": "linear", "team": "web", "label": "bug"}), json!({})).await;
    let [blocker, blocked] =
        [linear.create_issue(MEMBER, &["ui", "Bug"], &[]), linear.create_issue(MEMBER, &["Bug"], &["WEB-1"])];
    for hook in [blocked, blocker, linear.create_issue(MEMBER, &["ui"], &[])] {
        app.deliver_webhook(&hook).await;
    }
    assert_eq!(app.complete_all_jobs().await, ["WEB-1", "WEB-2"]);
    assert_eq!(
        Vec::from_iter(linear.lock_state().issues.iter().map(|issue| to_text(&issue["state"]["name"]))),
        ["Shipped", "Shipped", "Todo"]
    );
    assert!(to_text(&linear.list_replies()[0]["body"]).contains("Done with WEB-1."));
}

async fn redeliveries_are_deduplicated_and_stale_timestamps_are_rejected(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.save_rule("all", json!({"source": "linear"})).await;
    let (hooks, sent_at) = ([(); 3].map(|()| linear.create_issue(MEMBER, &[], &[])), linear.now());
    for wait in [MINUTE / 60, MINUTE, HOUR] {
        for hook in &hooks {
            app.deliver_webhook(hook).await;
        }
        app.advance_clock(wait).await;
    }
    assert_eq!(app.list_job_tickets().await, ["WEB-1", "WEB-2", "WEB-3"]);
    assert!(hooks[0].post(app, SECRET, sent_at).await.expect_problem(401).contains("webhookTimestamp"));
}

async fn ticket_key_resolves_through_its_workspace_while_another_tracker_is_down(app: &TestApp) {
    app.connect_jira().await;
    let linear = connect_linear(app).await;
    linear.create_issue(MEMBER, &[], &[]);
    app.jira.lock_state().is_down = true;
    let job = json!({"workflow": "fix", "ticket": "WEB-1"});
    let error = app.call("POST", "jobs", job.clone()).await.body;
    assert!(to_text(&error["detail"]).contains("connection jira: "), "{error}");
    app.put("workspaces/web", json!({"projects": [{"connection": "linear", "key": "WEB"}]})).await;
    app.post("jobs", job).await;
    assert_eq!(app.list_job_tickets().await, ["WEB-1"]);
}

async fn label_filter_applies_to_comments_and_guests_start_nothing(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.save_rule("talk", json!({"source": "linear", "events": "comment_added", "label": "bug"})).await;
    linear.create_issue(MEMBER, &["bug"], &[]);
    linear.create_issue(MEMBER, &[], &[]);
    for (who, number) in [(MEMBER, 2), (GUEST, 1), (BECKON, 1), (MEMBER, 1)] {
        app.advance_clock(MINUTE / 10).await;
        app.deliver_webhook(&linear.add_comment(who, number, "Hello.")).await;
    }
    assert_eq!(app.list_log_reasons("talk").await, ["outsider", "own_event", "matched"]);
}

async fn agent_session_is_acknowledged_and_receives_the_result(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.put("playbooks/short", json!({"steps": [{"workflow": "fix"}]})).await;
    app.update_settings(json!({"routing": {"bug": "short"}})).await;
    linear.create_issue(MEMBER, &["ui", "bug"], &[]);
    let delegated = linear.build_session_event(MEMBER, 1, None);
    app.deliver_webhook(&delegated).await;
    app.deliver_webhook(&delegated).await;
    assert_eq!(list_activity_types(&linear), ["thought"]);
    assert_eq!(app.complete_all_jobs().await.len(), 2, "its step, and the validation");
    assert_eq!(
        (list_activity_types(&linear), linear.list_replies()),
        (vec![json!("thought"), json!("response")], vec![])
    );
}

async fn agent_session_receives_error_when_nothing_starts_and_can_stop_work(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.delete("rules/assigned-to-beckon-linear").await;
    app.save_rule("given", json!({"source": "linear", "events": "issue_assigned", "label": "bug"})).await;
    linear.create_issue(MEMBER, &[], &[]);
    app.deliver_webhook(&linear.build_session_event(MEMBER, 1, None)).await;
    assert_eq!(list_activity_types(&linear), ["thought", "error"]);

    linear.create_issue(MEMBER, &["bug"], &[]);
    app.deliver_webhook(&linear.build_session_event(MEMBER, 2, None)).await;
    let lease = app.create_agent("builder", &["engineer"]).await.start_job().await;
    app.advance_clock(MINUTE / 10).await;
    app.deliver_webhook(&linear.build_session_event(MEMBER, 2, Some("stop"))).await;
    lease.call("heartbeat").await.expect_problem(409);
    assert_eq!(app.list_field("jobs", "/state").await, ["cancelled"]);
}

async fn request_is_answered_in_its_thread(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.enable_requests("linear", json!({"projects": [{"connection": "linear", "key": "WEB"}]})).await;
    linear.create_issue(MEMBER, &[], &[]);
    app.deliver_webhook(&linear.add_comment(MEMBER, 1, "@beckon-app fix")).await;
    assert_eq!(app.complete_all_jobs().await, ["WEB-1"]);
    assert_eq!(Vec::from_iter(linear.list_replies().iter().map(|reply| &reply["parentId"])), ["comment-0"; 2]);
    assert_eq!(app.get("connections/linear/lookup/projects").await["items"][0]["name"], "WEB");
}

async fn repeated_or_late_stop_does_not_cancel_later_work(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.put("playbooks/short", json!({"steps": [{"workflow": "fix"}]})).await;
    linear.create_issue(MEMBER, &[], &[]);
    let start_work = async || {
        app.post("runs", json!({"ticket": "WEB-1", "playbook": "short"})).await;
        app.post("jobs", json!({"ticket": "WEB-1", "workflow": "fix"})).await;
    };
    start_work().await;
    let stop = linear.build_session_event(MEMBER, 1, Some("stop"));
    app.deliver_webhook(&stop).await;
    app.advance_clock(MINUTE).await;
    let late_stop = linear.build_session_event(MEMBER, 1, Some("stop"));
    app.advance_clock(MINUTE).await;

    start_work().await;
    for hook in [&stop, &late_stop, &stop] {
        app.deliver_webhook(hook).await;
    }
    assert_eq!(app.list_field("runs", "/state").await, ["cancelled", "running"]);
    assert_eq!(app.list_field("jobs", "/state").await, ["cancelled", "cancelled", "queued", "queued"]);
    assert_eq!(app.create_agent("builder", &["engineer"]).await.start_job().await.job["id"], 3);
}

async fn stop_from_a_guest_cancels_nothing(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.save_playbook_rule("bugs", json!({"source": "linear", "events": "issue_created"}), json!({})).await;
    app.deliver_webhook(&linear.create_issue(MEMBER, &[], &[])).await;
    app.advance_clock(MINUTE / 10).await;
    app.deliver_webhook(&linear.build_session_event(GUEST, 1, Some("stop"))).await;
    assert_eq!(app.list_field("runs", "/state").await, ["running"]);
    assert_eq!(list_activity_types(&linear), ["error"]);
    let note = app.get("why?about=WEB-1").await["events"][1]["note"].take();
    assert!(to_text(&note).contains("not a member"), "{note}");

    app.deliver_webhook(&linear.build_session_event(MEMBER, 1, Some("stop"))).await;
    assert_eq!(app.list_field("runs", "/state").await, ["cancelled"]);
    // The confirmation of the stop and the report of the cancelled run are sent concurrently.
    let mut activity_types = list_activity_types(&linear).split_off(1);
    activity_types.sort_by_key(Value::to_string);
    assert_eq!(activity_types, ["error", "response"]);
}

async fn stop_cancels_an_earlier_debounced_event(app: &TestApp) {
    let linear = connect_linear(app).await;
    app.save_rule("edits", json!({"source": "linear", "events": "issue_updated", "debounce": "1m"})).await;
    linear.create_issue(MEMBER, &[], &[]);
    app.deliver_webhook(&linear.add_label(MEMBER, 1, "first")).await;
    app.advance_clock(MINUTE / 10).await;
    app.deliver_webhook(&linear.build_session_event(MEMBER, 1, Some("stop"))).await;
    app.advance_clock(MINUTE).await;
    app.advance_clock(MINUTE).await;
    app.deliver_webhook(&linear.add_label(MEMBER, 1, "second")).await;
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_log_reasons("edits").await, ["debounced", "stopped", "debounced", "matched"]);
}
