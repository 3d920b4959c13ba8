//! Polling, recovery of missed webhooks, and failing connections.

use beckon_domain::util::time::MINUTE;
use beckon_tests::fakes::github::MAINTAINER;
use beckon_tests::fakes::gitlab::DEVELOPER;
use beckon_tests::fakes::jira::REPORTER;
use beckon_tests::fakes::linear::MEMBER;
use beckon_tests::fakes::server::Webhook;
use serde_json::{Value, json};

use crate::harness::test_app::TestApp;
use crate::providers::{github, gitlab, linear};

backend_tests! {
    in_process:
        events_missed_during_an_outage_are_recovered_once[PollLease],
        event_received_by_poll_and_webhook_starts_once[PollLease],
        recovered_event_does_not_match_newer_rules[PollLease],
        expired_credential_alerts_once_and_loses_no_event[PollLease],
}

async fn count_matches(app: &TestApp, rule: &str) -> usize {
    app.list_log_reasons(rule).await.iter().filter(|reason| **reason == "matched").count()
}

async fn events_missed_during_an_outage_are_recovered_once(app: &TestApp) {
    let (github, linear) = (github::connect_github(app, json!({})).await, linear::connect_linear(app).await);
    app.jira.lock_state().clock = Some(app.clock());
    app.put("connections/jira", app.jira.build_connection(beckon_tests::fakes::server::SECRET, true)).await;
    for source in ["jira", "linear", "github"] {
        app.save_rule(source, json!({"source": source, "events": ["issue_created", "issue_updated", "comment_added"]}))
            .await;
    }
    let (clock, mut sent) = (&app.server().clock, Vec::new());
    // Only the webhooks of the first iteration are delivered. The other six simulate an outage.
    for number in 1..=7 {
        let (key, jira) =
            (format!("ENG-{number}"), |body: Value| Webhook { source: "jira", event: String::new(), body });
        let mut hooks = vec![
            jira(app.jira.create_bug(&key)),
            linear.create_issue(MEMBER, &[], &[]),
            github.open_issue(MAINTAINER, ""),
        ];
        clock.advance(MINUTE);
        hooks.extend([
            jira(app.jira.add_label(REPORTER, &key, "a")),
            linear.add_label(MEMBER, number, "a"),
            github.add_label(MAINTAINER, number as u64, "a"),
        ]);
        hooks.extend([
            jira(app.jira.add_comment(REPORTER, &key, "Hi")),
            linear.add_comment(MEMBER, number, "Hi"),
            github.add_comment(MAINTAINER, number as u64, "Hi"),
        ]);
        for hook in &hooks {
            if hook.source == "github" {
                github.log_delivery_attempt(hook, if number == 1 { 200 } else { 502 });
            }
            if number == 1 {
                app.deliver_webhook(hook).await;
            }
        }
        sent.extend(hooks);
        clock.advance(9 * MINUTE);
    }
    for _ in 0..3 {
        app.advance_clock(10 * MINUTE).await;
        let redeliveries = std::mem::take(&mut github.lock_state().redeliveries);
        for hook in redeliveries {
            app.deliver_webhook(&hook).await;
            github.log_delivery_attempt(&hook, 200);
        }
    }
    for source in ["jira", "linear", "github"] {
        assert_eq!(app.list_log_reasons(source).await, ["matched"; 21], "{source}");
    }
    // The providers may still retry the missed webhooks.
    for hook in &sent {
        app.deliver_webhook(hook).await;
    }
    assert_eq!(app.list_job_tickets().await.len(), 63);
}

async fn event_received_by_poll_and_webhook_starts_once(app: &TestApp) {
    let (github, gitlab) = (
        github::connect_github(app, json!({"poll": true})).await,
        gitlab::connect_gitlab(app, json!({"poll": true})).await,
    );
    app.put(
        "workspaces/shop",
        json!({
            "repositories": [{
                "connection": "github", "name": "acme/shop",
            }, {"connection": "gitlab", "name": "acme/web/shop"}],
        }),
    )
    .await;
    let events =
        ["pr_opened", "pr_updated", "pr_labeled", "pr_closed", "comment_added", "review_submitted", "checks_failed"];
    for source in ["github", "gitlab"] {
        app.save_rule(source, json!({"source": source, "events": events})).await;
    }
    for (number, webhooks_first) in [(1, true), (2, false)] {
        let mut hooks = vec![github.open_pull(MAINTAINER, ""), gitlab.open_merge_request(DEVELOPER, "")];
        app.server().clock.advance(MINUTE / 2);
        hooks.extend([github.add_comment(MAINTAINER, number, "Hi"), github.add_label(MAINTAINER, number, "a")]);
        hooks.extend(
            [
                github.submit_review(MAINTAINER, number, "approved", "Fine."),
                github.push(MAINTAINER, number, &format!("f{number}")),
            ]
            .concat(),
        );
        hooks.extend([
            github.close_pull(MAINTAINER, number, true),
            gitlab.add_note(DEVELOPER, number as usize, "Hi", false),
            gitlab.finish_pipeline("failed"),
        ]);
        let get_expected_counts = |count| (6 * count, 3 * count);
        for by_webhook in [webhooks_first, !webhooks_first] {
            for hook in hooks.iter().filter(|_| by_webhook) {
                app.deliver_webhook(hook).await;
            }
            app.advance_clock(if by_webhook { MINUTE / 60 } else { 2 * MINUTE }).await;
            assert_eq!(
                (count_matches(app, "github").await, count_matches(app, "gitlab").await),
                get_expected_counts(number as usize)
            );
        }
    }
    assert_eq!(app.get("connections/github").await["status"]["health"], "ok");
}

async fn recovered_event_does_not_match_newer_rules(app: &TestApp) {
    let linear = linear::connect_linear(app).await;
    app.save_rule("before", json!({"source": "linear"})).await;
    linear.create_issue(MEMBER, &[], &[]);
    app.advance_clock(MINUTE).await;
    app.save_rule("after", json!({"source": "linear"})).await;
    app.advance_clock(10 * MINUTE).await;
    assert_eq!((count_matches(app, "before").await, count_matches(app, "after").await), (1, 0));
}

async fn expired_credential_alerts_once_and_loses_no_event(app: &TestApp) {
    let linear = linear::connect_linear(app).await;
    let secret = beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
    app.put(
        "connections/ops",
        json!({"kind": "webhook", "url": app.inbox.url(), "webhook_secret": secret, "events": ["connection.failing"]}),
    )
    .await;
    app.save_rule("all", json!({"source": "linear"})).await;
    let status = async || app.get("connections/linear").await["status"].take();
    assert_eq!(status().await["health"], "quiet");
    linear.lock_state().is_token_expired = true;
    linear.create_issue(MEMBER, &[], &[]);
    for _ in 0..3 {
        app.advance_clock(10 * MINUTE).await;
    }
    assert!(status().await["health"] == "failing" && status().await["error"].to_string().contains("expired"));
    assert_eq!(app.inbox.lock_state().webhooks.len(), 1);
    linear.lock_state().is_token_expired = false;
    app.advance_clock(10 * MINUTE).await;
    assert_eq!(
        (status().await["health"].take(), status().await["last_event"]["provider_event"].take()),
        (json!("ok"), json!("issue_created"))
    );
    assert_eq!(app.list_job_tickets().await, ["WEB-1"]);
}
