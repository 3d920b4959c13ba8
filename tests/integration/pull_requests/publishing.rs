//! Where a run's commits go: the review queue, the choice of repositories, failed pushes, and no code host at all.

use beckon_domain::util::time::{MINUTE, days};
use beckon_tests::fakes::code_host::{CheckState, CodeHost};
use beckon_tests::fakes::github::GitHub;
use beckon_tests::fakes::jira::{InjectedFault, REPORTER};
use beckon_tests::fakes::server::to_text;
use serde_json::json;

use super::fixture::{Fixture, assert_contains_all};
use super::simulated_runner::build_proposal;
use crate::EMPTY;
use crate::harness::test_app::TestApp;

code_host_tests! {
    both_hosts:
        failed_push_is_retried_with_the_current_configuration,
        each_changed_repository_gets_a_linked_pull_request;
    one_host:
        commits_without_a_proposal_wait_in_the_review_queue,
        agent_cannot_make_a_ticket_done_without_a_merge,
}

async fn commits_without_a_proposal_wait_in_the_review_queue<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    for (key, decision, expected_state) in [("ENG-1", "reject", "rejected"), ("ENG-2", "approve", "in_review")] {
        fixture.create_bug(key, &[]).await;
        let job = fixture.start_job("fix").await;
        job.complete(&[job.commit(&[("src/tax", "fixed")])], json!({})).await;
        fixture.assert_no_job_is_queued().await;
        assert_eq!(fixture.lock_repository().branches.len(), 1);
        let [review] = &app.list_all("reviews").await[..] else { panic!("expected one review for {key}") };
        app.post(&format!("jobs/{}/{decision}", review["id"]), json!({})).await;
        if decision == "approve" {
            fixture.publish().await;
        }
        fixture.assert_no_job_is_queued().await;
        let [state, status] = fixture.get_progress(key).await;
        assert!(state == expected_state && status != "Done", "{key} is {state} and {status}");
    }
    assert_eq!(app.list_field("pull-requests", "/ticket/key").await, ["ENG-2"]);
    assert_contains_all(&fixture.lock_repository().get_issue(1).body, &["It is fixed.", "ENG-2"]);

    // With no commits there is nothing to merge.
    fixture.create_bug("ENG-3", &[]).await;
    fixture.start_job("fix").await.complete(&[], json!({})).await;
    fixture.assert_no_job_is_queued().await;
    assert_eq!(fixture.get_progress("ENG-3").await, ["resolved", "Done"]);

    // A later step that finds nothing to do does not discard the commits of an earlier one.
    app.put("playbooks/short", json!({"steps": [{"workflow": "fix"}, {"workflow": "review-change"}]})).await;
    fixture.create_bug("ENG-4", &[]).await;
    let job = fixture.start_job("fix").await;
    job.complete(&[job.commit(&[("src/tax", "fixed")])], json!({})).await;
    fixture.start_job("review-change").await.complete(&[], json!({"outcome": "no_action"})).await;
    fixture.assert_no_job_is_queued().await;
    assert_eq!(fixture.get_progress("ENG-4").await, ["paused", "In Progress"]);
    assert_eq!(app.list_field("reviews", "/ticket/key").await, ["ENG-4"]);
}

async fn agent_cannot_make_a_ticket_done_without_a_merge<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    fixture.create_bug("ENG-1", &[]).await;
    fixture.start_job("fix").await.complete(&[], build_proposal()).await;
    fixture.assert_no_job_is_queued().await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["escalated", "In Progress"]);

    fixture.create_bug("ENG-2", &[]).await;
    let job = fixture.start_job("fix").await;
    let outputs = json!([{"kind": "pull_request", "title": "Fix it"}, {"kind": "ticket_update", "status": "Done"}]);
    job.complete(&[job.commit(&[("src/tax", "fixed")])], json!({"outputs": outputs})).await;
    fixture.publish().await;
    assert_eq!(fixture.get_progress("ENG-2").await, ["in_review", "In Review"]);

    let workspace = json!({"repositories": [{"connection": P::KIND, "name": "shop"}]});
    assert_eq!(app.call("PUT", "workspaces/shop", workspace).await.status, 422);
}

async fn failed_push_is_retried_with_the_current_configuration<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    let link_repository = async |base_branch: &str| {
        let repository = json!({"connection": P::KIND, "name": P::REPOSITORY, "base_branch": base_branch});
        fixture.save_workspace(json!({"repositories": [repository]})).await;
    };
    let main = fixture.lock_repository().branches["main"].clone();
    for branch in ["develop", "trunk"] {
        fixture.lock_repository().set_branch(P::MAINTAINER, branch, &main);
    }
    link_repository("develop").await;
    fixture.create_bug("ENG-1", &[]).await;
    let job = fixture.start_job("fix").await;
    job.complete(&[job.commit(&[("src/tax", "fixed")])], build_proposal()).await;

    let rejection = json!({"verdict": "failed", "summary": "The branch is protected."});
    let failed_job = fixture.start_next_job().await.lease.complete(rejection).await.expect_success();
    app.drain_queues().await;
    assert_eq!(failed_job["state"], "failed");
    assert_contains_all(&to_text(&failed_job["push_error"]), &["The branch is protected."]);
    assert_eq!(fixture.get_progress("ENG-1").await, ["paused", "In Progress"]);
    assert_eq!(fixture.find_ticket_comments("ENG-1", "The branch is protected.").len(), 1);
    assert_eq!(app.list_all("reviews").await, EMPTY);

    // The second attempt pushes, and then finds that the base branch is gone.
    app.post("runs/1/resume", json!({})).await;
    let publication = fixture.start_next_job().await;
    fixture.lock_repository().delete_branch(P::MAINTAINER, "develop");
    // A runner would retry a 5xx indefinitely.
    publication.lease.send("pull-request", json!({})).await.expect_problem(409);
    assert_eq!(publication.publish().await.expect_success()["state"], "failed");

    // The third opens the pull request, but does not learn of it. The fourth finds it.
    link_repository("trunk").await;
    let creation = if P::KIND == "github" { "POST /repos/acme/shop/pulls" } else { "POST /api/v4/projects" };
    fixture.host.lock_state().faults.push((creation, InjectedFault::ResponseLost));
    app.post("jobs/1/retry", json!({})).await;
    if fixture.publish().await["state"] == "failed" {
        app.post("jobs/1/retry", json!({})).await;
        fixture.publish().await;
    }
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);
    assert_eq!(app.get("runs/1").await["cost"], 0.5);
    let repository = fixture.lock_repository();
    assert_eq!((repository.issues.len(), repository.get_pull_request(1).base_branch.as_str()), (1, "trunk"));
}

async fn each_changed_repository_gets_a_linked_pull_request<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    let (shop, api, docs) = (P::REPOSITORY, "acme/api", "acme/docs");
    fixture.host.add_repository(api);
    fixture.host.add_repository(docs);
    let develop = fixture.host.lock_named_repository(api).commit(P::MAINTAINER, "develop", &[("next", "next")]);
    let repositories = json!([
        {"name": shop, "labels": ["frontend"]},
        {"name": api, "components": ["Billing"], "base_branch": "develop"},
        {"name": docs},
    ]);
    fixture.save_workspace(json!({"repositories": repositories, "statuses": {"in_review": "To Do"}})).await;

    let labelled = app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.labels = vec!["Frontend".to_owned()]);
    let in_component = app.jira.create_issue(REPORTER, "ENG-2", "Bug", |bug| bug.components = vec!["billing"]);
    for (webhook, expected_repository) in [(labelled, shop), (in_component, api)] {
        app.deliver_jira_webhook(&webhook).await;
        let job = fixture.start_job("fix").await;
        assert_eq!(job.list_repositories(), [expected_repository]);
        assert_eq!(job.get_start_commit() == develop, expected_repository == api);
        job.complete(&[], json!({})).await;
    }

    for (number, key, is_api_merged) in [(1, "ENG-3", true), (2, "ENG-4", false)] {
        fixture.create_bug(key, &[]).await;
        let job = fixture.start_job("fix").await;
        assert_eq!(job.list_repositories(), [shop, api, docs]);
        job.complete(&[shop, api].map(|name| job.commit_in(name, None, &[(key, "fixed")])), build_proposal()).await;
        let urls = fixture.publish().await["result"]["pull_requests"].take();
        for (name, sibling_url) in [(shop, &urls[1]), (api, &urls[0])] {
            let repository = fixture.host.lock_named_repository(name);
            assert_contains_all(&repository.get_issue(number).body, &[&to_text(sibling_url), "get a tax class"]);
        }
        let api_pull = fixture.host.lock_named_repository(api).get_pull_request(number).clone();
        assert_eq!(api_pull.base_branch, "develop");

        // A follow-up works in one repository, also after the other pull request is merged.
        fixture.lock_repository().merge(P::MAINTAINER, number);
        fixture.host.lock_named_repository(api).set_check(&api_pull.branch, "test", CheckState::Failed, "");
        fixture.deliver_webhooks().await;
        let follow_up = fixture.start_job("fix-checks").await;
        assert_eq!((follow_up.list_repositories(), follow_up.get_start_commit()), (vec![api], &*api_pull.head));
        follow_up.complete(&[follow_up.commit(&[(key, "passes")])], json!({})).await;
        fixture.publish().await;
        assert_eq!(fixture.get_progress(key).await, ["in_review", "To Do"]);

        if is_api_merged {
            fixture.host.lock_named_repository(api).merge(P::MAINTAINER, number);
        } else {
            fixture.host.lock_named_repository(api).close(P::MAINTAINER, number);
        }
        fixture.deliver_webhooks().await;
        let expected = if is_api_merged { ["resolved", "Done"] } else { ["rejected", "To Do"] };
        assert_eq!(fixture.get_progress(key).await, expected);
    }
    assert_eq!(fixture.host.lock_named_repository(docs).branches.len(), 1);
}

#[tokio::test]
async fn github_reports_a_workflow_change_before_approval_and_falls_back_to_a_normal_pull_request() {
    let app = TestApp::start_local().await;
    let fixture = Fixture::<GitHub>::start(&app).await;
    fixture.host.lock_state().supports_drafts = false;
    fixture.create_bug("ENG-1", &[]).await;
    let job = fixture.start_job("fix").await;
    job.complete(&[job.commit(&[(".github/workflows/ci.yml", "on: push")])], build_proposal()).await;
    fixture.assert_no_job_is_queued().await;
    let review = app.list_all("reviews").await.remove(0);
    assert_contains_all(&review["review"]["reasons"].to_string().to_lowercase(), &["workflows", "permission"]);

    fixture.host.lock_state().permissions["workflows"] = "write".into();
    app.advance_clock(5 * MINUTE).await;
    app.post(&format!("jobs/{}/approve", review["id"]), json!({})).await;
    fixture.publish().await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);
    let state = fixture.host.lock_state();
    assert!(state.tokens.iter().any(|(.., scope)| scope["permissions"]["workflows"] == "write"));
    assert!(!state.repositories()[0].get_pull_request(1).is_draft);
}

#[tokio::test]
async fn run_without_a_code_host_is_in_review_until_its_ticket_is_closed() {
    let app = TestApp::start_local().await;
    let fixture = Fixture::<GitHub>::start(&app).await;
    fixture.save_workspace(json!({"repositories": []})).await;
    app.delete("connections/github").await;
    fixture.create_bug("ENG-1", &[]).await;
    fixture.create_bug("ENG-2", &["ENG-1"]).await;
    let job = fixture.start_job("fix").await;
    let commits =
        json!({"base": "a".repeat(40), "head": "b".repeat(40), "job": 1, "epoch": 1, "parts": 1, "changed": ["a"]});
    job.complete(&[commits], build_proposal()).await;
    let lease = fixture.start_next_job().await.lease;
    assert_eq!(lease.job["plan"]["has_repository"], false);
    lease.succeed(&format!("Pushed branch {} to origin.", to_text(&lease.job["plan"]["publish"]))).await;
    fixture.wait(days(4)).await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);
    assert_eq!(fixture.find_ticket_comments("ENG-1", "beckon/ENG-1-run1").len(), 1);
    fixture.assert_no_job_is_queued().await;

    app.deliver_jira_webhook(&app.jira.transition(REPORTER, "ENG-1", "Done")).await;
    fixture.deliver_webhooks().await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["resolved", "Done"]);
    assert_eq!(fixture.start_job("fix").await.lease.job["ticket"]["key"], "ENG-2");
}
