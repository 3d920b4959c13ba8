//! How a pull request's state decides the state of its run, its ticket and the ticket's dependants.

use beckon_domain::util::time::{HOUR, MINUTE, days};
use beckon_tests::fakes::code_host::{CheckState, CodeHost, IssueState, ReviewState};
use beckon_tests::fakes::github::GitHub;
use beckon_tests::fakes::jira::REPORTER;
use beckon_tests::fakes::server::{merge_json, to_text};
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use serde_json::json;

use super::fixture::{Fixture, assert_contains_all};
use super::simulated_runner::build_proposal;
use crate::harness::json::assert_json_fields;
use crate::harness::test_app::TestApp;

code_host_tests! {
    both_hosts:
        pull_request_opens_after_validation_and_its_merge_resolves_the_run;
    one_host:
        lost_and_reordered_webhooks_end_in_the_state_of_the_code_host,
        cancelled_ticket_stops_its_run_and_publishes_nothing_more,
        lone_job_owns_its_pull_request,
}

backend_tests! {
    in_process:
        failed_check_is_fixed_and_merge_resolves_the_run,
}

async fn subscribe_to_pull_request_events(app: &TestApp) {
    let events = ["pull_request.opened", "pull_request.merged", "pull_request.closed"];
    let connection =
        json!({"kind": "webhook", "url": app.inbox.url(), "webhook_secret": SIGNING_SECRET, "events": events});
    app.put("connections/ops", connection).await;
}

async fn pull_request_opens_after_validation_and_its_merge_resolves_the_run<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    fixture.save_workspace(json!({"max_runs": 1})).await;
    app.save_rule_with_action("bugs", json!({"events": "issue_created"}), json!({"kind": "playbook"})).await;
    app.save_rule("qa", json!({"label_added": "qa"})).await;
    subscribe_to_pull_request_events(app).await;
    let template = "## Summary\n\n## Release checklist\n\n- [ ] The changelog is updated\n";
    let templates =
        [(".github/pull_request_template.md", template), (".gitlab/merge_request_templates/Default.md", template)];
    fixture.lock_repository().commit(P::MAINTAINER, "main", &templates);
    fixture.create_bug("ENG-1", &[]).await;
    fixture.create_bug("ENG-2", &["ENG-1"]).await;
    fixture.create_bug("ENG-3", &[]).await;

    // Validation fails once, so the first proposal is never published.
    fixture.start_job("reproduce-bug").await.complete(&[], json!({})).await;
    for (content, verdict) in [("half", "failed"), ("fixed", "succeeded")] {
        let job = fixture.start_job("fix-bug").await;
        job.complete(&[job.commit(&[("src/tax", content)])], json!({})).await;
        let job = fixture.start_job("review-change").await;
        let result = merge_json(build_proposal(), json!({"findings": ["low: Vouchers have no class either"]}));
        job.complete(&[job.commit(&[("src/test", content)])], result).await;
        let job = fixture.start_job("validate-resolution").await;
        assert_eq!(fixture.lock_repository().branches.len(), 1);
        job.complete(&[], json!({"verdict": verdict})).await;
    }
    fixture.publish().await;

    let branch = "beckon/ENG-1-run1";
    let pull_request = fixture.get_pull_request().await;
    let expected = json!({
        "repository": P::REPOSITORY, "number": 1, "state": "open", "ticket": {"key": "ENG-1"}, "run": 1, "rule": "bugs",
        "attempts": 0, "cost": 3.5, "draft": true, "branch": branch,
    });
    assert_json_fields(&pull_request, &expected, "the pull request");
    let url = to_text(&pull_request["url"]);
    let opened = fixture.lock_repository().get_issue(1).clone();
    assert!(opened.title.contains("Fix the tax"), "{}", opened.title);
    assert_contains_all(&opened.body, &[&app.jira.get_issue_url("ENG-1"), "The class was missing.", "get a tax class"]);
    assert_contains_all(&opened.body, &["cargo test: passed", "Vouchers", "$3.50", "- [ ] The changelog is updated"]);
    assert_eq!(fixture.lock_repository().read_files(branch)["src/tax"], "fixed");
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);
    assert_eq!(fixture.find_ticket_comments("ENG-1", &url).len(), 1);
    let explanation = json!({"pull_requests": [{"url": url, "waiting": "Waiting for its checks."}]});
    assert_json_fields(&app.get("why?about=ENG-1").await, &explanation, "why");

    // The run keeps its ticket and releases its run permit.
    assert_eq!(app.list_field("tasks", "/state").await, ["in_review", "waiting", "running"]);
    app.deliver_jira_webhook(&app.jira.add_label(REPORTER, "ENG-1", "qa")).await;
    assert_eq!(app.list_log_reasons("qa").await, ["active_run"]);
    fixture.start_job("reproduce-bug").await.complete(&[], json!({"outcome": "no_action"})).await;

    fixture.finish_check(branch, CheckState::Pending).await;
    fixture.wait(5 * MINUTE).await;
    assert!(fixture.lock_repository().get_pull_request(1).is_draft);
    fixture.finish_check(branch, CheckState::Passed).await;
    assert!(!fixture.lock_repository().get_pull_request(1).is_draft);

    fixture.lock_repository().submit_review(P::MAINTAINER, 1, ReviewState::Approved, "Good.", &[]);
    fixture.wait(days(4)).await;
    fixture.assert_no_job_is_queued().await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);
    assert_eq!(fixture.lock_repository().get_issue(1).state, IssueState::Open);

    fixture.lock_repository().merge(P::MAINTAINER, 1);
    fixture.deliver_webhooks().await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["resolved", "Done"]);
    assert_eq!(fixture.find_ticket_comments("ENG-1", ": resolved").len(), 1);
    assert_eq!(app.list_field("tasks", "/state").await, ["done", "running", "done"]);
    assert_eq!(app.list_field("pull-requests?state=merged", "/url").await, [url]);
    assert_eq!(app.inbox.list_webhook_types(), ["pull_request.opened", "pull_request.merged"]);
    let dependant = fixture.start_job("reproduce-bug").await;
    assert_eq!(fixture.lock_repository().read_files(dependant.get_start_commit())["src/tax"], "fixed");
}

async fn lost_and_reordered_webhooks_end_in_the_state_of_the_code_host<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    subscribe_to_pull_request_events(app).await;
    fixture.open_pull_request("ENG-1").await;
    fixture.create_bug("ENG-9", &["ENG-1"]).await;

    // A pull request with no checks is marked ready.
    fixture.wait(2 * MINUTE).await;
    assert!(!fixture.lock_repository().get_pull_request(1).is_draft);

    fixture.lock_repository().close(P::MAINTAINER, 1);
    fixture.lock_repository().reopen(P::MAINTAINER, 1);
    for webhook in fixture.host.take_webhooks().iter().rev() {
        app.deliver_webhook(webhook).await;
    }
    fixture.deliver_webhooks().await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);

    // The periodic check outlasts an outage of the code host.
    fixture.open_pull_request("ENG-2").await;
    fixture.lock_repository().close(P::MAINTAINER, 1);
    fixture.lock_repository().merge(P::MAINTAINER, 2);
    let lost_webhooks = fixture.host.take_webhooks();
    fixture.host.lock_state().is_down = true;
    for _ in 0..3 {
        app.advance_clock(4 * HOUR).await;
    }
    assert_eq!(app.list_field("runs", "/state").await, ["in_review"; 2]);
    fixture.host.lock_state().is_down = false;
    fixture.wait(4 * HOUR).await;
    assert_eq!(app.list_field("runs", "/outcome").await, ["rejected", "resolved"]);

    for webhook in &lost_webhooks {
        app.deliver_webhook(webhook).await;
    }
    fixture.deliver_webhooks().await;
    assert_eq!(app.list_field("pull-requests", "/state").await, ["closed", "merged"]);
    assert_eq!(["ENG-1", "ENG-2"].map(|key| fixture.get_ticket_status(key) == "Done"), [false, true]);
    assert_eq!(fixture.find_ticket_comments("ENG-1", "rejected").len(), 1);
    assert_eq!(app.list_field("tasks", "/state").await, ["failed", "waiting", "done"]);
    let mut event_types = Vec::from_iter(app.inbox.list_webhook_types().iter().map(to_text));
    event_types.sort();
    assert_eq!(event_types, ["closed", "merged", "opened", "opened"].map(|action| format!("pull_request.{action}")));
}

async fn cancelled_ticket_stops_its_run_and_publishes_nothing_more<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    let cancel_ticket = async |key| app.deliver_jira_webhook(&app.jira.transition(REPORTER, key, "Won't Do")).await;

    // While a follow-up is running.
    let branch = fixture.open_pull_request("ENG-1").await;
    fixture.finish_check(&branch, CheckState::Failed).await;
    let follow_up = fixture.start_job("fix-checks").await;
    cancel_ticket("ENG-1").await;
    follow_up.try_complete(&[follow_up.commit(&[("src/late", "late")])], json!({})).await.expect_problem(409);
    fixture.lock_repository().submit_review(P::MAINTAINER, 1, ReviewState::ChangesRequested, "Change it.", &[]);
    fixture.wait(HOUR).await;
    fixture.assert_no_job_is_queued().await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["cancelled", "Won't Do"]);

    // While its step is running, and while a runner is about to push.
    for (key, is_publishing) in [("ENG-2", false), ("ENG-3", true)] {
        fixture.create_bug(key, &[]).await;
        let job = fixture.start_job("fix").await;
        if is_publishing {
            job.complete(&[job.commit(&[("src/a", "fixed")])], build_proposal()).await;
            let publication = fixture.start_next_job().await;
            cancel_ticket(key).await;
            publication.push_and_open_pull_requests().await.unwrap_err();
        } else {
            cancel_ticket(key).await;
            job.try_complete(&[job.commit(&[("src/a", "fixed")])], build_proposal()).await;
        }
        fixture.assert_no_job_is_queued().await;
        assert_eq!(fixture.get_progress(key).await, ["cancelled", "Won't Do"]);
    }
    assert_eq!(Vec::from_iter(fixture.lock_repository().branches.keys().cloned()), [&branch, "main"]);

    // The tracker's own integration closes the ticket on the merge, and its webhook arrives first.
    fixture.open_pull_request("ENG-4").await;
    fixture.lock_repository().merge(P::MAINTAINER, 2);
    app.deliver_jira_webhook(&app.jira.transition(REPORTER, "ENG-4", "Done")).await;
    fixture.deliver_webhooks().await;
    assert_eq!(fixture.get_progress("ENG-4").await, ["resolved", "Done"]);
    assert_eq!(fixture.get_pull_request().await["state"], "merged");
}

async fn lone_job_owns_its_pull_request<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    app.save_rule("bugs", json!({"events": "issue_created"})).await;
    let branch = fixture.open_pull_request("ENG-1").await;
    fixture.finish_check(&branch, CheckState::Failed).await;
    assert_contains_all(&fixture.run_follow_up("fix-checks").await, &["Description of ENG-1", "1 test was run"]);
    fixture.lock_repository().merge(P::MAINTAINER, 1);
    fixture.deliver_webhooks().await;
    let expected = json!({"state": "merged", "run": null, "job": 1, "rule": "bugs", "attempts": 1, "cost": 1.0});
    assert_json_fields(&fixture.get_pull_request().await, &expected, "the pull request");
}

/// The shortest loop, which also runs with injected crashes.
async fn failed_check_is_fixed_and_merge_resolves_the_run(app: &TestApp) {
    let fixture = Fixture::<GitHub>::start(app).await;
    let branch = fixture.open_pull_request("ENG-1").await;
    fixture.finish_check(&branch, CheckState::Failed).await;
    fixture.run_follow_up("fix-checks").await;
    fixture.lock_repository().merge(GitHub::MAINTAINER, 1);
    fixture.wait(5 * MINUTE).await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["resolved", "Done"]);
    assert_eq!(app.list_field("jobs", "/workflow").await, ["fix", "fix-checks"]);
    assert_eq!(fixture.lock_repository().issues.len(), 1);
}
