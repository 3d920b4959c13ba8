//! Rules whose filters need a lookup of data that the event does not contain.

use std::time::Duration;

use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_tests::fakes::jira::*;
use serde_json::json;

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        label_filter_on_comments_looks_up_the_ticket;
    in_process:
        jira_outage_delays_only_rules_that_need_a_lookup,
        lookup_honors_retry_after[RepeatedLookup],
        permanently_failed_lookup_holds_the_event_for_replay[NonAtomicRequest],
        rule_log_reports_missing_token_and_identity,
        connection_saved_during_outage_resolves_its_identity_later,
        condition_on_closed_looks_up_the_status,
        mention_rule_with_failed_lookup_keeps_precedence_over_other_rules,
}

async fn deliver_comment_on_labeled_bug(app: &TestApp) {
    app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.labels = vec!["payments".into()]);
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "Still broken.")).await;
}

async fn label_filter_on_comments_looks_up_the_ticket(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("payments", json!({"events": "comment_added", "label": "payments"})).await;
    app.save_rule("search", json!({"events": "comment_added", "label": "search"})).await;
    deliver_comment_on_labeled_bug(app).await;
    assert_eq!(app.list_field("jobs", "/rule").await, ["payments"]);
    assert!(
        app.create_agent("builder", &["engineer"])
            .await
            .start_job()
            .await
            .get_prompt()
            .contains("Description of ENG-1")
    );
}

async fn jira_outage_delays_only_rules_that_need_a_lookup(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("plain", json!({"events": "comment_added"})).await;
    app.save_rule("payments", json!({"events": "comment_added", "label": "payments"})).await;
    app.jira.lock_state().is_down = true;
    deliver_comment_on_labeled_bug(app).await;
    assert_eq!(app.list_field("jobs", "/rule").await, ["plain"]);
    assert_eq!(app.list_field("deliveries", "/state").await, ["pending"]);

    app.jira.lock_state().is_down = false;
    app.advance_clock(MINUTE).await;
    assert_eq!(app.list_field("jobs", "/rule").await, ["plain", "payments"]);
    assert_eq!(app.list_log_reasons("plain").await, ["matched"]);
    assert_eq!(app.list_items("deliveries").await[0]["outcomes"].as_array().unwrap().len(), 2);
}

async fn lookup_honors_retry_after(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("payments", json!({"events": "comment_added", "label": "payments"})).await;
    app.jira.lock_state().faults.push(("GET", "/issue", InjectedFault::RateLimited { seconds: 300 }));
    deliver_comment_on_labeled_bug(app).await;
    app.advance_clock(Duration::from_secs(299)).await;
    assert_eq!(app.list_job_tickets().await, EMPTY);
    app.advance_clock(Duration::from_secs(1)).await;
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
}

async fn permanently_failed_lookup_holds_the_event_for_replay(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("payments", json!({"events": "comment_added", "label": "payments"})).await;
    app.jira.lock_state().is_down = true;
    deliver_comment_on_labeled_bug(app).await;
    for _ in 0..12 {
        app.advance_clock(HOUR).await;
    }
    (app.jira.lock_state().is_down, app.jira.lock_state().is_token_expired) = (false, true);
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "Hello?")).await;

    assert_eq!(app.list_log_reasons("payments").await, ["lookup_failed"; 2]);
    let messages = app.list_field("rules/payments/logs", "/message").await;
    assert!(messages[0].to_string().contains("Jira returned 503"), "{messages:?}");
    assert!(messages[1].to_string().contains("did not accept the token"), "{messages:?}");

    let replay = async || {
        assert_eq!(app.post("held/replay", json!({"all": true})).await["awaiting_lookup"], 2);
        app.drain_queues().await;
        (app.list_items("held").await.len(), app.list_job_tickets().await.len())
    };
    assert_eq!(replay().await, (2, 0));
    app.jira.lock_state().is_token_expired = false;
    assert_eq!(replay().await, (0, 2));
    assert_eq!(app.list_field("deliveries", "/state").await, ["matched"; 2]);
}

async fn rule_log_reports_missing_token_and_identity(app: &TestApp) {
    app.connect_jira_without_token().await;
    app.save_rule("payments", json!({"events": "comment_added", "label": "payments"})).await;
    app.save_rule("asked", json!({"mention": true})).await;
    deliver_comment_on_labeled_bug(app).await;
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", &BECKON.format_mention())).await;
    app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, "ENG-1", "@beckon go")).await;
    assert_eq!(app.list_log_reasons("payments").await, ["no_token"; 3]);
    assert_eq!(app.list_log_reasons("asked").await, ["no_identity", "matched"]);
    assert_eq!(app.jira.lock_state().calls, [""; 0]);
}

async fn connection_saved_during_outage_resolves_its_identity_later(app: &TestApp) {
    app.jira.lock_state().is_down = true;
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let status = app.get("connections/jira").await["status"].take();
    assert_eq!((&status["verified"], &status["error"]), (&json!(false), &json!("Jira returned 503")));
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let mut bot_event = app.jira.create_issue(BECKON, "ENG-2", "Bug", |_| {});
    bot_event["user"]["emailAddress"] = EMAIL.into();
    app.deliver_jira_webhook(&bot_event).await;
    assert_eq!(app.list_log_reasons("bugs").await, ["matched", "own_event"]);

    app.jira.lock_state().is_down = false;
    app.advance_clock(MINUTE).await;
    let status = app.get("connections/jira").await["status"].take();
    assert_eq!((&status["verified"], &status["identity"]["id"]), (&json!(true), &json!(BECKON.id)));
}

async fn condition_on_closed_looks_up_the_status(app: &TestApp) {
    use beckon_tests::fakes::linear::MEMBER;
    let linear = crate::providers::linear::connect_linear(app).await;
    for (name, when) in [("open", "!ticket.closed"), ("closed", "ticket.closed")] {
        app.save_rule(
            name,
            json!({"source": "linear", "events": "comment_added", "when": when, "min_author": "anyone"}),
        )
        .await;
    }
    linear.create_issue(MEMBER, &[], &[]);
    linear.lock_state().issues[0]["state"] = json!({"id": "Shipped", "name": "Shipped", "type": "completed"});
    app.deliver_webhook(&linear.add_comment(MEMBER, 1, "Still broken.")).await;
    assert_eq!(app.list_field("jobs", "/rule").await, ["closed"]);

    let connection = json!({"kind": "linear", "webhook_secret": beckon_tests::fakes::server::SECRET, "token": null});
    app.put("connections/linear", connection).await;
    app.deliver_webhook(&linear.add_comment(MEMBER, 1, "Hello?")).await;
    assert_eq!(app.list_log_reasons("open").await, ["no_token"]);
    assert_eq!(app.list_log_reasons("closed").await, ["matched", "no_token"]);
}

async fn mention_rule_with_failed_lookup_keeps_precedence_over_other_rules(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("asked", json!({"mention": true, "label": "payments"})).await;
    app.save_rule("plain", json!({"events": "comment_added"})).await;
    app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.labels = vec!["payments".into()]);
    app.jira.create_bug("ENG-2");
    app.jira.lock_state().is_token_expired = true;
    for key in ["ENG-1", "ENG-2"] {
        app.deliver_jira_webhook(&app.jira.add_comment(REPORTER, key, "@beckon look")).await;
    }
    assert_eq!(app.list_job_tickets().await, EMPTY);
    for is_token_expired in [true, false] {
        app.jira.lock_state().is_token_expired = is_token_expired;
        app.post("held/replay", json!({"rule": "plain"})).await;
        app.drain_queues().await;
        assert_eq!(app.list_job_tickets().await.len(), usize::from(!is_token_expired));
    }
    app.post("held/replay", json!({"all": true})).await;
    app.drain_queues().await;
    assert_eq!(app.list_field("jobs?ticket=ENG-1", "/rule").await, ["asked"]);
    assert_eq!(app.list_field("jobs?ticket=ENG-2", "/rule").await, ["plain"]);
    assert_eq!(app.list_items("held").await, EMPTY);
}
