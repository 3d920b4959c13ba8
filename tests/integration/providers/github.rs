//! GitHub, as an App and with a token.

use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_tests::fakes::code_host::CheckState;
use beckon_tests::fakes::github::*;
use beckon_tests::fakes::jira::InjectedFault;
use beckon_tests::fakes::server::{FakeServer, to_text};
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        mention_is_acknowledged_executed_and_answered;
    in_process:
        outsiders_forks_and_bots_start_nothing_and_private_membership_is_looked_up,
        review_and_inline_comment_start_one_job_that_replies_in_thread,
        each_filter_applies_to_pull_request_events,
        checks_fail_once_per_commit_and_pass_only_when_all_pass,
        playbook_runs_on_the_ticket_in_the_pull_request_description,
        workflow_requires_the_repository_to_be_in_a_workspace,
        request_is_answered_once_despite_lost_response_and_rate_limit,
        app_connection_supports_webhook_registration_and_lookups[BestEffortRejectionRecord],
}

pub async fn connect_github(app: &TestApp, more: Value) -> FakeServer<GitHub> {
    let github = app.connect_provider(|github: &FakeServer<GitHub>| github.build_app_connection(more)).await;
    app.put("workspaces/shop", json!({"repositories": [{"connection": "github", "name": "acme/shop"}]})).await;
    github
}

async fn mention_is_acknowledged_executed_and_answered(app: &TestApp) {
    let github = connect_github(app, json!({})).await;
    app.save_rule("asked", json!({"source": "github", "repository": "Acme/Shop", "mention": true})).await;
    github.open_pull(MAINTAINER, "A change.");
    for body in ["> @beckon look\n\nAgreed.", "`@beckon`", "@beckon-other look", "@beckon-app please look"] {
        app.deliver_webhook(&github.add_comment(MAINTAINER, 1, body)).await;
    }
    assert_eq!(github.lock_state().reactions, ["issues/comments/503 eyes"]);

    let lease = app.create_agent("builder", &["engineer"]).await.start_job().await;
    assert_eq!(
        (&lease.job["ticket"]["key"], &lease.job["ticket"]["code"]["branch"]),
        (&json!("acme/shop#1"), &json!("topic"))
    );
    assert!(lease.get_prompt().contains("please look"));
    lease.succeed(&format!("Ask @beckon and @everyone. {}", "long ".repeat(20_000))).await;
    app.drain_queues().await;
    let [reply] = &github.list_replies()[..] else { panic!("{:?}", github.list_replies()) };
    assert!(!to_text(&reply["body"]).contains("@everyone") && to_text(&reply["body"]).contains("acme/shop#1: done"));
    app.deliver_webhook(&github.add_comment(APP, 1, "@beckon")).await;
    assert_eq!(app.list_log_reasons("asked").await, ["matched", "own_event"]);
}

async fn outsiders_forks_and_bots_start_nothing_and_private_membership_is_looked_up(app: &TestApp) {
    let github = connect_github(app, json!({})).await;
    app.save_rule("all", json!({"source": "github", "events": ["pr_opened", "pr_updated", "comment_added"]})).await;
    app.deliver_webhook(&github.open_pull(STRANGER, "")).await;
    for who in [STRANGER, REVIEW_BOT, User::new(99, "nobody"), PRIVATE_MEMBER] {
        app.advance_clock(MINUTE).await;
        app.deliver_webhook(&github.add_comment(who, 1, "Go.")).await;
    }
    assert_eq!(app.list_log_reasons("all").await, ["outsider", "outsider", "bot", "outsider", "matched"]);

    app.save_rule("triaged", json!({"source": "github", "label_added": "bug"})).await;
    for (number, author) in [(2, STRANGER), (3, PRIVATE_MEMBER)] {
        github.open_issue(author, "");
        app.advance_clock(MINUTE).await;
        app.deliver_webhook(&github.add_label(REVIEW_BOT, number, "bug")).await;
    }
    assert_eq!(app.list_log_reasons("triaged").await, ["outsider", "matched"]);

    app.save_rule("open", json!({"source": "github", "events": "pr_opened", "min_author": "anyone"})).await;
    app.deliver_webhook(&github.open_pull(STRANGER, "")).await;
    assert_eq!(app.list_log_reasons("open").await, ["matched"]);
}

async fn review_and_inline_comment_start_one_job_that_replies_in_thread(app: &TestApp) {
    let github = connect_github(app, json!({})).await;
    app.save_rule("feedback", json!({"source": "github", "events": ["comment_added", "review_submitted"]})).await;
    github.open_pull(MAINTAINER, "");
    let [review, inline] = github.submit_review(MAINTAINER, 1, "commented", "Rename this.");
    for hook in [&inline, &review, &inline] {
        app.deliver_webhook(hook).await;
    }
    assert_eq!(app.complete_all_jobs().await, ["acme/shop#1"]);
    assert_eq!(github.list_replies()[0]["in_reply_to_id"], 500);
    assert_eq!(github.lock_state().reactions, ["pulls/comments/500 eyes"]);
    app.deliver_webhook(&github.submit_review(MAINTAINER, 1, "changes_requested", "And this.")[0]).await;
    assert!(app.get("jobs/2").await["prompt"].to_string().contains("And this."));
}

async fn each_filter_applies_to_pull_request_events(app: &TestApp) {
    let github = connect_github(app, json!({})).await;
    let rules = [
        ("changes", json!({"verdict": "changes_requested"}), 1),
        ("merged", json!({"merged": true, "base_branch": "main"}), 1),
        ("abandoned", json!({"merged": false}), 1),
        ("labelled", json!({"label_added": "Deploy"}), 2),
        ("titled", json!({"events": "pr_opened", "title": "^Change 2$", "author": "maintainer"}), 1),
        ("described", json!({"events": ["pr_opened", "issue_created"], "body": "(?i)urgent"}), 2),
        ("release", json!({"events": "pr_opened", "base_branch": "release/*"}), 0),
        ("pushed", json!({"events": "push", "branch": "topic"}), 1),
        ("updated", json!({"events": "pr_updated"}), 1),
        ("named", json!({"mention": "@reviewer"}), 1),
    ];
    for (name, filters, _) in &rules {
        app.save_rule(name, beckon_tests::fakes::server::merge_json(filters.clone(), json!({"source": "github"})))
            .await;
    }
    let mut hooks = vec![
        github.open_pull(MAINTAINER, "Urgent"),
        github.open_pull(MAINTAINER, ""),
        github.open_issue(MAINTAINER, "urgent!"),
    ];
    hooks.extend(
        [
            github.submit_review(MAINTAINER, 1, "approved", "Fine."),
            github.submit_review(MAINTAINER, 2, "changes_requested", "@reviewer?"),
        ]
        .concat(),
    );
    hooks.extend(github.push(MAINTAINER, 1, "a2"));
    hooks.push(github.add_label(MAINTAINER, 1, "deploy"));
    app.advance_clock(MINUTE).await;
    hooks.extend([
        github.add_label(MAINTAINER, 1, "deploy"),
        github.close_pull(MAINTAINER, 1, true),
        github.close_pull(MAINTAINER, 2, false),
    ]);
    for hook in hooks.iter().chain(&hooks) {
        app.deliver_webhook(hook).await;
    }
    for (name, _, expected_count) in rules {
        assert_eq!(
            app.list_log_reasons(name).await.iter().filter(|reason| **reason == "matched").count(),
            expected_count,
            "{name}"
        );
    }
}

async fn checks_fail_once_per_commit_and_pass_only_when_all_pass(app: &TestApp) {
    let github = connect_github(app, json!({})).await;
    app.save_rule("red", json!({"source": "github", "events": "checks_failed"})).await;
    app.save_rule("green", json!({"source": "github", "events": "checks_passed"})).await;
    github.open_pull(MAINTAINER, "");
    for index in 0..120 {
        github.lock_repository().set_check("topic", &format!("shard {index}"), CheckState::Passed, "");
    }
    github.lock_repository().set_check("topic", "lint", CheckState::Failed, "");
    for conclusion in ["success", "cancelled", "failure", "timed_out"] {
        app.deliver_webhook(&github.finish_suite(1, conclusion)).await;
    }
    assert_eq!(
        (app.list_log_reasons("red").await, app.list_log_reasons("green").await),
        (vec![json!("matched"), json!("duplicate")], vec![])
    );
    github.lock_repository().set_check("topic", "lint", CheckState::Passed, "");
    app.deliver_webhook(&github.finish_suite(1, "success")).await;
    assert_eq!(app.list_log_reasons("green").await, ["matched"]);
}

async fn playbook_runs_on_the_ticket_in_the_pull_request_description(app: &TestApp) {
    let github = connect_github(app, json!({})).await;
    app.connect_jira().await;
    app.jira.create_bug("ENG-1");
    app.jira.create_bug("ENG-7");
    app.save_playbook_rule("follow", json!({"source": "github", "events": "pr_opened"}), json!({})).await;
    app.deliver_webhook(&github.open_pull(MAINTAINER, "<!-- Fixes ENG-1 -->For UTF-8, like ENG-1. Fixes [ENG-7]."))
        .await;
    app.advance_clock(MINUTE).await;
    app.deliver_webhook(&github.open_pull(MAINTAINER, "No ticket.")).await;
    assert_eq!(app.list_log_reasons("follow").await, ["matched", "no_ticket"]);
    assert_eq!(app.complete_all_jobs().await, ["ENG-7"]);
    assert_eq!(app.jira.list_replies("ENG-7").len(), 1);
}

async fn workflow_requires_the_repository_to_be_in_a_workspace(app: &TestApp) {
    let github = app.connect_provider(|github: &FakeServer<GitHub>| github.build_connection(json!({}))).await;
    app.save_rule("new", json!({"source": "github", "events": "issue_created"})).await;
    app.deliver_webhook(&github.open_issue(MAINTAINER, "")).await;
    assert_eq!(app.list_log_reasons("new").await, ["no_workspace"]);
    assert_eq!(app.list_job_tickets().await, EMPTY);
}

async fn request_is_answered_once_despite_lost_response_and_rate_limit(app: &TestApp) {
    let github = connect_github(app, json!({})).await;
    app.enable_requests("github", json!({"repositories": [{"name": "acme/shop"}]})).await;
    github.open_issue(MAINTAINER, "");
    let post = "POST /repos/acme/shop/issues/1/comments";
    github.lock_state().faults =
        vec![(post, InjectedFault::RateLimited { seconds: 90 }), (post, InjectedFault::ResponseLost)];
    app.deliver_webhook(&github.add_comment(MAINTAINER, 1, "@beckon-app Fix")).await;
    app.advance_clock(MINUTE).await;
    assert_eq!(github.list_replies(), EMPTY);
    // The installation token has also expired after an hour.
    app.advance_clock(HOUR).await;
    app.advance_clock(3 * MINUTE).await;
    assert_eq!(app.complete_all_jobs().await, ["acme/shop#1"]);
    assert!(github.list_replies().iter().all(|reply| to_text(&reply["body"]).starts_with("@maintainer")));
    assert_eq!((github.list_replies().len(), app.list_all("reports").await), (2, vec![]));
}

async fn app_connection_supports_webhook_registration_and_lookups(app: &TestApp) {
    let github = connect_github(app, json!({})).await;
    assert_eq!(app.post("connections/github/test", json!({})).await["identity"]["name"], APP.login);
    app.post("connections/github/webhook", json!({"url": "https://beckon.example"})).await;
    assert_eq!(github.lock_state().webhooks[0]["url"], "https://beckon.example/hooks/github/github");
    assert_eq!(app.get("connections/github/lookup/projects?query=SHO").await["items"][0]["name"], "acme/shop");
    assert_eq!(app.get("connections/github/lookup/labels").await["items"][0]["name"], "bug");
    assert!(!app.get("connections/github").await.to_string().contains("PRIVATE KEY"));
    let forged = github.open_issue(MAINTAINER, "").post(app, "another secret", github.now()).await;
    assert!(forged.expect_problem(401).contains("does not match"));
    assert_eq!(app.get("connections/github").await["status"]["health"], "rejecting");
}
