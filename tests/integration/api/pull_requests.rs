//! Pull requests and failed pushes in the API and the console, and what `why` and `doctor` say about them.

use beckon_tests::api_client::{AgentClient, Lease};
use beckon_tests::fakes::github::{GitHub, MAINTAINER};
use beckon_tests::fakes::server::{FakeServer, to_text};
use serde_json::{Value, json};

use super::console::sign_in_with_token;
use crate::harness::test_app::TestApp;

backend_tests! {
    in_process:
        pull_requests_are_listed_filtered_and_explained,
        failed_push_shows_its_reason_and_is_retried_from_the_console,
        doctor_names_each_cause_for_which_a_playbook_could_not_open_a_pull_request,
}

async fn connect_providers(app: &TestApp) -> (FakeServer<GitHub>, AgentClient) {
    app.connect_jira().await;
    let github = app.connect_provider(|fake: &FakeServer<GitHub>| fake.build_connection(json!({}))).await;
    let projects = json!([{"connection": "jira", "key": "ENG"}]);
    app.put("workspaces/shop", json!({"projects": projects, "repositories": [{"name": "acme/shop"}]})).await;
    app.save_playbook_rule("bugs", json!({"events": "issue_created"}), json!({})).await;
    (github, app.create_agent("builder", &["engineer"]).await)
}

/// Completes the next job with a commit and a proposal, and starts the lease that publishes them.
async fn propose_pull_request(app: &TestApp, agent: &AgentClient) -> Lease {
    app.drain_queues().await;
    let lease = agent.start_job().await;
    let commits = json!({
        "base": "a".repeat(40), "head": "b".repeat(40), "job": lease.job["id"], "epoch": lease.epoch, "parts": 1,
        "changed": ["a.rs"],
    });
    let outputs = json!([{"kind": "pull_request", "title": "Fix it", "body": "Why."}]);
    let result = json!({"verdict": "succeeded", "confidence": 0.9, "cost": 0.5, "outputs": outputs});
    lease.send("complete", json!({"result": result, "observed": {"commits": commits}})).await.expect_success();
    app.drain_queues().await;
    agent.start_job().await
}

async fn publish_commits(app: &TestApp, github: &FakeServer<GitHub>, lease: &Lease) {
    let branch = to_text(&lease.job["plan"]["publish"]);
    let head = github.lock_repository().commit(MAINTAINER, &branch, &[("a.rs", &branch)]);
    lease.send("push", json!({"head": head})).await.expect_success();
    let url = lease.call("pull-request").await.expect_success()["url"].take();
    lease.complete(json!({"verdict": "succeeded", "summary": "", "pull_requests": [url]})).await.expect_success();
    app.drain_queues().await;
}

async fn pull_requests_are_listed_filtered_and_explained(app: &TestApp) {
    let (github, agent) = connect_providers(app).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    publish_commits(app, &github, &propose_pull_request(app, &agent).await).await;
    // This run has no rule and no delivery.
    app.jira.create_bug("ENG-2");
    app.post("runs", json!({"ticket": "ENG-2", "playbook": "short", "validate": false})).await;
    publish_commits(app, &github, &propose_pull_request(app, &agent).await).await;
    github.lock_repository().merge(MAINTAINER, 1);
    github.deliver_webhooks(app).await;
    app.drain_queues().await;

    let token = app.post("tokens", json!({"name": "viewer", "scope": "viewer"})).await["token"].take();
    let viewer = app.with_token(token.as_str().unwrap());
    let merged = viewer.get("pull-requests/1").await;
    let fields = ["repository", "number", "state", "run", "rule", "attempts", "cost"].map(|name| &merged[name]);
    assert_eq!(json!(fields), json!(["acme/shop", 1, "merged", 1, "bugs", 0, 0.5]));
    for (query, expected) in [("state=open", 2), ("state=merged", 1), ("rule=bugs", 1), ("ticket=ENG-2", 2)] {
        assert_eq!(app.list_field(&format!("pull-requests?{query}"), "/id").await, [expected], "{query}");
    }
    let first_page = viewer.get("pull-requests?limit=1").await;
    let last_page = viewer.get(&format!("pull-requests?limit=1&cursor={}", to_text(&first_page["next"]))).await;
    assert_eq!([&first_page["items"][0]["id"], &last_page["items"][0]["id"]], [2, 1]);
    let detail = viewer.call("GET", "pull-requests?state=draft", Value::Null).await.expect_problem(422);
    assert_eq!(detail, "state: use one of open, merged, closed; got `draft`");
    viewer.call("GET", "pull-requests/3", Value::Null).await.expect_problem(404);
    viewer.call("POST", "pull-requests/2/retry", json!({})).await.expect_problem(403);
    agent.0.call("GET", "pull-requests", Value::Null).await.expect_problem(403);
    app.call("POST", "pull-requests/1/retry", json!({})).await.expect_problem(409);
    assert_eq!(app.get("jobs/2").await["pull_requests"], json!([2]));

    for reference in ["eng-2", &app.jira.get_issue_url("ENG-2")] {
        let explained = viewer.get(&format!("why?about={reference}")).await["pull_requests"].take();
        assert!(explained[0]["number"] == 2 && explained[0]["waiting"].is_string(), "{explained}");
    }
    let mut browser = sign_in_with_token(app, "browser", "viewer").await;
    for path in ["/pull-requests?state=open", "/runs/2", "/jobs/2", "/why?about=ENG-2"] {
        let page = browser.get(path).await.1;
        assert!(page.contains("acme/shop #2") && !page.contains("acme/shop #1"), "{path}: {page}");
    }
    assert!(browser.get("/runs?state=in_review").await.1.contains("ENG-2"));
}

async fn failed_push_shows_its_reason_and_is_retried_from_the_console(app: &TestApp) {
    let (github, agent) = connect_providers(app).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    let failure = json!({"verdict": "failed", "summary": "remote: <b>protected</b> branch"});
    propose_pull_request(app, &agent).await.complete(failure).await.expect_success();
    app.drain_queues().await;
    assert!(to_text(&app.get("jobs/1").await["push_error"]).contains("<b>protected</b>"));
    assert!(app.get("why?about=ENG-1").await.to_string().contains("<b>protected</b>"));

    let mut viewer = sign_in_with_token(app, "viewer", "viewer").await;
    let mut admin = sign_in_with_token(app, "admin", "admin").await;
    for path in ["/jobs/1", "/runs/1"] {
        let page = admin.get(path).await.1;
        for expected in ["The push failed.", "&lt;b&gt;protected&lt;/b&gt;", "POST jobs/1/retry"] {
            assert!(page.contains(expected) && !page.contains("Approve"), "{path}, {expected}: {page}");
        }
    }
    assert!(viewer.get("/jobs").await.1.contains("Push failed"));
    let retry_form = [("_call", "POST jobs/1/retry")];
    assert_eq!([viewer.post("/do", &retry_form).await, admin.post("/do", &retry_form).await], [403, 303]);

    app.drain_queues().await;
    publish_commits(app, &github, &agent.start_job().await).await;
    let page = admin.get("/runs/1").await.1;
    assert!(page.contains("In review") && !page.contains("The push failed."), "{page}");
}

async fn doctor_names_each_cause_for_which_a_playbook_could_not_open_a_pull_request(app: &TestApp) {
    let assert_causes = async |expected: &[&str]| {
        let diagnostics = app.list_items("doctor").await;
        let problems = diagnostics.iter().filter(|found| found["level"] == "problem" && found["about"] == "rules/bugs");
        let messages = problems.filter_map(|problem| problem["message"].as_str());
        let prefix = "Its playbook could not open a pull request: ";
        let causes = Vec::from_iter(messages.filter_map(|message| message.strip_prefix(prefix)?.split(". ").next()));
        assert_eq!(causes, expected);
    };
    let save_workspace = async |repositories: Value| {
        let projects = json!([{"connection": "jira", "key": "ENG"}]);
        app.put("workspaces/shop", json!({"projects": projects, "repositories": repositories})).await;
    };
    app.connect_jira_without_token().await;
    app.save_playbook_rule("bugs", json!({}), json!({})).await;
    assert_causes(&["its tickets are in no workspace"]).await;
    save_workspace(json!([])).await;
    assert_causes(&["workspace `shop` has no repository"]).await;
    save_workspace(json!([{"name": "acme/shop"}])).await;
    assert_causes(&["acme/shop has no code host connection"]).await;
    app.put("connections/github", json!({"kind": "github", "webhook_secret": "a-webhook-secret"})).await;
    assert_causes(&["connection `github` has no credentials"]).await;
    app.save_playbook_rule("bugs", json!({"source": "github"}), json!({})).await;
    assert_causes(&["connection `github` has no credentials"]).await;
    let _github = app.connect_provider(|fake: &FakeServer<GitHub>| fake.build_connection(json!({}))).await;
    assert_causes(&[]).await;

    app.save_playbook_rule("bugs", json!({"project": ["eng", "OPS"]}), json!({})).await;
    assert_causes(&["OPS is in no workspace"]).await;
    app.put("workflows/fix", json!({"prompt": "Diagnose it.", "session": {"permission_mode": "read_only"}})).await;
    assert_causes(&[]).await;
}
