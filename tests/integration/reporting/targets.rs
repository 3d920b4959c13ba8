//! Reporting targets, and exactly-once delivery of replies.

use std::time::Duration;

use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_tests::fakes::jira::*;
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::{Backend, TestApp};

backend_tests! {
    all_backends:
        report_is_sent_to_every_target_type[AtLeastOnceDelivery, AtMostOnceDelivery];
    in_process:
        rule_overrides_workspace_targets_per_report_kind,
        halt_is_reported_only_after_two_minutes,
        reply_with_lost_response_is_not_posted_again,
        reply_with_lost_request_is_posted_again,
        rate_limited_replies_are_retried_in_order,
        oversized_reply_is_truncated_with_a_link,
        undeliverable_reply_is_marked_failed_and_can_be_retried[NonAtomicRequest],
        reply_inherits_the_visibility_of_the_request,
        jira_data_center_receives_wiki_markup_and_reactions,
        personal_account_ignores_only_writes_made_by_beckon,
        statuses_fall_back_by_category_or_use_workspace_mapping,
        connection_without_a_token_posts_nothing,
        step_status_does_not_reopen_a_closed_ticket,
}

async fn set_up_reporting(app: &TestApp, reporting: Value) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({"events": "issue_created"}), json!({})).await;
    app.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}], "reporting": reporting}))
        .await;
}

async fn resolve_new_bug(app: &TestApp, key: &str) {
    app.deliver_jira_webhook(&app.jira.create_bug(key)).await;
    assert_eq!(app.complete_all_jobs().await, [key]);
}

fn inject_comment_fault(app: &TestApp, fault: InjectedFault) {
    app.jira.lock_state().faults.push(("POST", "/comment", fault));
}

async fn report_is_sent_to_every_target_type(app: &TestApp) {
    app.update_settings(json!({"email_from": "beckon@acme.example"})).await;
    app.put("connections/ops", json!({"kind": "webhook", "url": app.inbox.url(), "webhook_secret": SIGNING_SECRET}))
        .await;
    let done = json!([
        "comment", {"assign": "reporter"}, {"label": "beckon-done"}, {"field": {"id": "customfield_10050"}},
        {"reaction": "✅"}, {"email": "team@acme.example"}, {"webhook": "ops"},
    ]);
    set_up_reporting(app, json!({"started": {"assign": BECKON.id}, "done": done})).await;
    resolve_new_bug(app, "ENG-1").await;

    let issue = app.jira.lock_state().issues["ENG-1"].clone();
    assert_eq!(
        (issue.assignee, issue.labels, issue.comments.len()),
        (Some(REPORTER), vec!["beckon-done".to_owned()], 1)
    );
    assert_eq!(issue.custom_fields["customfield_10050"], "✓ short on ENG-1: resolved");
    assert_eq!(app.inbox.list_webhook_types(), ["report.done"]);
    let run = app.get(&format!("runs/{}", app.list_items("runs").await[0]["id"])).await;
    let states: Vec<_> = run["reports"][1]["posts"].as_array().unwrap().iter().map(|post| &post["state"]).collect();
    assert_eq!(states, ["sent", "sent", "sent", "sent", "dropped", "sent", "sent", "sent"], "{run}");
    if let Some(mail) = app.list_sent_emails() {
        let [email] = &mail[..] else { panic!("expected one e-mail") };
        assert!(email.contains("team@acme.example") && email.contains("Done with ENG-1."), "{email}");
    }
}

async fn rule_overrides_workspace_targets_per_report_kind(app: &TestApp) {
    set_up_reporting(app, json!({"started": "comment", "done": {"label": "done"}})).await;
    let mut rule = app.get("rules/bugs").await;
    rule["reporting"] = json!({"done": "nowhere"});
    app.put("rules/bugs", rule).await;
    resolve_new_bug(app, "ENG-1").await;
    let [comment] = &app.jira.list_replies("ENG-1")[..] else { panic!("expected one comment") };
    assert!(comment.contains("started") && app.jira.lock_state().issues["ENG-1"].labels.is_empty());
}

async fn halt_is_reported_only_after_two_minutes(app: &TestApp) {
    set_up_reporting(app, json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    for verb in ["pause", "resume", "pause"] {
        app.post(&format!("runs/1/{verb}"), json!({})).await;
        app.advance_clock(Duration::from_secs(59)).await;
    }
    app.advance_clock(MINUTE).await;
    assert_eq!(app.jira.list_replies("ENG-1"), [""; 0]);
    app.advance_clock(Duration::from_secs(1)).await;
    let [comment] = &app.jira.list_replies("ENG-1")[..] else { panic!("expected one comment") };
    assert!(comment.contains("halted") && comment.contains("beckon runs resume 1"));
}

async fn reply_with_lost_response_is_not_posted_again(app: &TestApp) {
    set_up_reporting(app, json!({})).await;
    inject_comment_fault(app, InjectedFault::ResponseLost);
    resolve_new_bug(app, "ENG-1").await;
    for _ in 0..5 {
        app.jira.add_comment(REPORTER, "ENG-1", "This pushes it off the first page.");
    }
    app.jira.lock_state().faults.push(("GET", "/comment", InjectedFault::RequestLost));
    for _ in 0..2 {
        assert_eq!(app.list_items("reports?state=pending").await.len(), 1);
        app.advance_clock(2 * MINUTE).await;
    }
    assert_eq!((app.jira.list_replies("ENG-1").len(), app.list_items("reports?state=pending").await.len()), (1, 0));
}

async fn reply_with_lost_request_is_posted_again(app: &TestApp) {
    set_up_reporting(app, json!({})).await;
    inject_comment_fault(app, InjectedFault::RequestLost);
    resolve_new_bug(app, "ENG-1").await;
    app.advance_clock(2 * MINUTE - Duration::from_secs(1)).await;
    assert_eq!(app.jira.list_replies("ENG-1").len(), 0);
    app.advance_clock(Duration::from_secs(1)).await;
    assert_eq!(app.jira.list_replies("ENG-1").len(), 1);
}

async fn rate_limited_replies_are_retried_in_order(app: &TestApp) {
    set_up_reporting(app, json!({"started": "comment"})).await;
    inject_comment_fault(app, InjectedFault::RateLimited { seconds: 600 });
    resolve_new_bug(app, "ENG-1").await;
    app.advance_clock(9 * MINUTE).await;
    assert_eq!(app.jira.list_replies("ENG-1").len(), 0);
    app.advance_clock(MINUTE).await;
    let [first, second] = &app.jira.list_replies("ENG-1")[..] else { panic!("expected two comments") };
    assert!(first.contains("started") && second.contains("resolved"));
}

async fn oversized_reply_is_truncated_with_a_link(app: &TestApp) {
    set_up_reporting(app, json!({})).await;
    app.update_settings(json!({"public_url": "https://beckon.example"})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let summary = format!("Ask {} about it.\n{}", TESTER.format_mention(), "A line of output.\n".repeat(5000));
    app.create_agent("builder", &["engineer"]).await.start_job().await.succeed(&summary).await;
    app.drain_queues().await;
    let comment = &app.jira.list_replies("ENG-1")[0];
    assert!(comment.contains("Shortened") && comment.contains("https://beckon.example/runs/1"));
    assert!(!comment.contains(r#""type":"mention""#));
}

async fn undeliverable_reply_is_marked_failed_and_can_be_retried(app: &TestApp) {
    set_up_reporting(app, json!({})).await;
    inject_comment_fault(app, InjectedFault::Forbidden);
    resolve_new_bug(app, "ENG-1").await;
    assert_eq!(app.list_field("reports", "/posts/0/error").await, ["Jira returned 403 (You do not have permission.)"]);
    assert_eq!(app.jira.lock_state().issues["ENG-1"].status, "Done");

    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    app.jira.lock_state().is_down = true;
    app.complete_all_jobs().await;
    for _ in 0..14 {
        app.advance_clock(HOUR).await;
    }
    assert_eq!(app.list_field("reports?state=failed", "/ticket/key").await, ["ENG-1", "ENG-2"]);
    assert_eq!(app.list_items("reports?state=pending").await, EMPTY);

    app.jira.lock_state().is_down = false;
    assert_eq!(app.post("reports/retry", json!({})).await, json!({"count": 2, "next": null}));
    app.advance_clock(HOUR).await;
    assert_eq!(["ENG-1", "ENG-2"].map(|key| app.jira.list_replies(key).len()), [1, 1]);
    assert_eq!(app.list_items("reports").await, EMPTY);
}

async fn reply_inherits_the_visibility_of_the_request(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("asked", json!({"mention": true})).await;
    let visibility = json!({"type": "role", "value": "Developers"});
    for key in ["HELP-1", "ENG-1"] {
        app.jira.create_bug(key);
        // The webhook does not include the comment's visibility restriction.
        let request = app.jira.add_comment(REPORTER, key, "@beckon look at this");
        app.jira.lock_state().issues.get_mut(key).unwrap().comments[0]["visibility"] =
            if key == "ENG-1" { visibility.clone() } else { Value::Null };
        app.deliver_jira_webhook(&request).await;
    }
    app.complete_all_jobs().await;
    let jira_state = app.jira.lock_state();
    assert_eq!(
        (&jira_state.issues["HELP-1"].comments[1]["jsdPublic"], &jira_state.issues["ENG-1"].comments[1]["visibility"]),
        (&json!(false), &visibility)
    );
}

async fn jira_data_center_receives_wiki_markup_and_reactions(app: &TestApp) {
    let mut connection = app.jira.build_connection(&app.secret, true);
    connection["email"] = Value::Null;
    app.connect_jira_with(connection).await;
    app.update_settings(json!({"reporting": {"started": {"reaction": "👀"}}})).await;
    app.save_playbook_rule("asked", json!({"mention": true}), json!({})).await;
    app.jira.create_bug("ENG-1");
    let request = app.jira.add_comment(REPORTER, "ENG-1", "@beckon fix this");
    inject_comment_fault(app, InjectedFault::ResponseLost);
    app.deliver_jira_webhook(&request).await;
    app.complete_all_jobs().await;
    app.advance_clock(2 * MINUTE).await;

    let jira_state = app.jira.lock_state();
    assert_eq!(jira_state.reactions, [json!({"commentId": request["comment"]["id"], "emojiId": "1f440"})]);
    let [_, reply] = &jira_state.issues["ENG-1"].comments[..] else { panic!("expected one reply") };
    assert!(reply["body"].as_str().unwrap().starts_with("*✓ short on ENG-1: resolved*\n\nDone with ENG-1."));
}

async fn personal_account_ignores_only_writes_made_by_beckon(app: &TestApp) {
    let mut connection = app.jira.build_connection(&app.secret, true);
    connection["account"] = "personal".into();
    app.connect_jira_with(connection).await;
    app.update_settings(
        json!({"reporting": {"done": ["comment", {"label": "worked"}, {"field": {"id": "customfield_1"}}]}}),
    )
    .await;
    app.save_playbook_rule("bugs", json!({"events": "issue_created"}), json!({})).await;
    app.save_rule("watch", json!({"events": ["issue_updated", "comment_added"]})).await;
    resolve_new_bug(app, "ENG-1").await;
    app.deliver_own_write_webhooks().await;
    assert_eq!(app.list_log_reasons("watch").await, ["own_event"; 5]);

    app.deliver_jira_webhook(&app.jira.add_label(BECKON, "ENG-1", "by-the-owner")).await;
    app.deliver_jira_webhook(&app.jira.transition(BECKON, "ENG-1", "To Do")).await;
    app.deliver_jira_webhook(&app.jira.transition(BECKON, "ENG-1", "In Progress")).await;
    app.deliver_jira_webhook(&app.jira.add_comment(BECKON, "ENG-1", "Not fixed.")).await;
    assert_eq!(app.list_log_reasons("watch").await[5..], ["matched"; 4]);
    assert_eq!(app.list_all("rules").await.len(), 2, "a personal account gets no assignment rule");
}

async fn statuses_fall_back_by_category_or_use_workspace_mapping(app: &TestApp) {
    set_up_reporting(app, json!({})).await;
    app.jira.lock_state().unreachable_statuses = vec!["In Progress", "Done"];
    resolve_new_bug(app, "ENG-1").await;
    assert_eq!(
        app.jira.lock_state().issues["ENG-1"].statuses,
        ["In Review"],
        "resolved work is never filed under Won't Do"
    );
    let error = app.list_field("reports", "/posts/1/error").await;
    assert_eq!(
        error,
        ["no transition leads from In Review to Done; available transitions for this account: To Do, Won't Do"]
    );

    app.jira.lock_state().unreachable_statuses.clear();
    app.put(
        "workspaces/ops",
        json!({"projects": [{"connection": "jira", "key": "OPS"}], "statuses": {"resolved": "in review"}}),
    )
    .await;
    resolve_new_bug(app, "OPS-1").await;
    assert_eq!(app.jira.lock_state().issues["OPS-1"].statuses, ["In Progress", "In Review"]);
}

async fn connection_without_a_token_posts_nothing(app: &TestApp) {
    app.connect_jira_without_token().await;
    app.save_playbook_rule("bugs", json!({}), json!({})).await;
    resolve_new_bug(app, "ENG-1").await;
    assert_eq!((app.get("runs/1").await["reports"].take(), app.jira.lock_state().calls.len()), (json!([]), 0));
}

#[tokio::test]
async fn email_with_unknown_outcome_is_not_resent() {
    let app = TestApp::start_on_aws().await;
    app.update_settings(json!({"email_from": "beckon@acme.example"})).await;
    set_up_reporting(&app, json!({"done": {"email": "team@acme.example"}})).await;
    let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
    aws.state().faults.extend([("SendEmail", crate::harness::aws::AwsFault::ResponseLost)]);
    resolve_new_bug(&app, "ENG-1").await;
    app.advance_clock(HOUR).await;
    assert_eq!(app.list_sent_emails().unwrap().len(), 1);
    assert!(app.list_field("reports", "/posts/0/error").await[0].to_string().contains("may or may not have been sent"));
    app.assert_clean_state().await;
}

async fn step_status_does_not_reopen_a_closed_ticket(app: &TestApp) {
    app.connect_jira().await;
    let steps = json!([{"workflow": "fix-bug"}, {"workflow": "review-change", "status": "In Review"}]);
    app.put("playbooks/two", json!({"steps": steps})).await;
    app.jira.create_bug("ENG-1");
    app.post("runs", json!({"ticket": "ENG-1", "playbook": "two"})).await;
    app.drain_queues().await;
    app.jira.transition(TESTER, "ENG-1", "Won't Do");
    assert_eq!(app.complete_all_jobs().await.len(), 3);
    assert_eq!(app.jira.lock_state().issues["ENG-1"].status, "Won't Do");
}
