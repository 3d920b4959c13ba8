//! Webhook handling of invalid signatures and of malformed or large bodies.

use beckon_domain::util::time::MINUTE;
use beckon_tests::api_client::ApiResponse;
use beckon_tests::fakes::jira::*;
use beckon_tests::fakes::server::{FakeServer, SECRET, Webhook};
use beckon_tests::fakes::{figma, github, gitlab, linear, notion};
use serde_json::json;

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        signed_unparseable_body_is_stored,
        long_ticket_reaches_the_agent_untruncated;
    in_process:
        invalid_signature_stores_no_body_and_is_recorded_on_the_connection[BestEffortRejectionRecord],
        oversized_and_deeply_nested_bodies_are_rejected,
        characters_that_sqs_rejects_are_preserved,
        new_secret_works_immediately_and_old_secret_expires_from_cache,
}

async fn invalid_signature_stores_no_body_and_is_recorded_on_the_connection(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let bug = app.jira.create_bug("ENG-1").to_string();
    let last_rejection = async || app.get("connections/jira").await["status"]["last_rejection"]["reason"].to_string();

    assert!(
        app.post_signed_webhook("a guess", bug.clone()).await.unwrap().expect_problem(401).contains("does not match")
    );
    let unsigned = async || {
        ApiResponse::receive(app.build_anonymous_request("POST", "/hooks/jira/jira").body(bug.clone()))
            .await
            .unwrap()
            .expect_problem(401)
    };
    unsigned().await;
    assert!(last_rejection().await.contains("does not match"), "a flood is noted once a minute");
    app.advance_clock(MINUTE).await;
    unsigned().await;
    assert!(last_rejection().await.contains("no X-Hub-Signature"));

    ApiResponse::receive(app.build_anonymous_request("POST", "/hooks/jira/other").body(bug.clone()))
        .await
        .unwrap()
        .expect_problem(404);
    app.drain_queues().await;
    assert_eq!(app.list_items("deliveries").await, EMPTY);
}

async fn oversized_and_deeply_nested_bodies_are_rejected(app: &TestApp) {
    app.connect_jira().await;
    assert!(app.post_jira_webhook(vec![b' '; 4 * 1024 * 1024 + 1]).await.expect_problem(413).contains("4 MiB"));
    assert!(app.post_jira_webhook("[".repeat(100_000)).await.expect_problem(400).contains("nests deeper than 100"));
    app.deliver_jira_webhook(
        &app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.description = "\\\"[{".repeat(500)),
    )
    .await;
    assert_eq!(app.list_field("deliveries", "/state").await, ["unmatched"]);
}

async fn signed_unparseable_body_is_stored(app: &TestApp) {
    app.connect_jira().await;
    let body = r#"{"webhookEvent": "jira:issue_created", "issue": {"id": "#;
    let id = app.post_jira_webhook(body).await.expect_success()["deliveries"][0].take();
    app.drain_queues().await;
    let path = format!("deliveries/{}", id.as_str().unwrap());
    let delivery = app.get(&path).await;
    assert_eq!(delivery["state"], "unreadable");
    assert!(delivery["problem"].to_string().contains("line 1 column"));
    assert_eq!(app.get(&format!("{path}/payload")).await, body);
}

async fn long_ticket_reaches_the_agent_untruncated(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let description = "A line of a pasted log.\n".repeat(60_000) + "The end.";
    app.deliver_jira_webhook(
        &app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.description.clone_from(&description)),
    )
    .await;
    assert!(app.create_agent("builder", &["engineer"]).await.start_job().await.get_prompt().contains(&description));
}

async fn characters_that_sqs_rejects_are_preserved(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let summary = "\u{fffe} \u{ffff} \0 😀";
    app.deliver_jira_webhook(&app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.summary = summary.into()))
        .await;
    assert_eq!(app.list_field("jobs", "/ticket/summary").await, [summary]);
}

async fn new_secret_works_immediately_and_old_secret_expires_from_cache(app: &TestApp) {
    app.connect_jira().await;
    let bug = app.jira.create_bug("ENG-1").to_string();
    app.post_jira_webhook(bug.clone()).await.expect_success();
    app.put("connections/jira", app.jira.build_connection("second", true)).await;
    app.post_signed_webhook("second", bug.clone()).await.unwrap().expect_success();
    app.put("connections/jira", app.jira.build_connection("third", true)).await;
    app.advance_clock(MINUTE / 12).await;
    app.post_signed_webhook("second", bug).await.unwrap().expect_problem(401);
}

/// Removes one random field at any depth, or replaces its value with null or another type.
pub fn corrupt_random_field(value: &mut serde_json::Value, rng: &mut fastrand::Rng) {
    use serde_json::Value;
    let replacements = [
        json!(null),
        json!(-1),
        json!(1e300),
        json!(u64::MAX),
        json!(""),
        json!("é/../#\u{0}"),
        json!([null]),
        json!({}),
        json!(true),
    ];
    match value {
        Value::Object(fields) if !fields.is_empty() && rng.u8(..10) > 0 => {
            let name = rng.choice(fields.keys().cloned().collect::<Vec<_>>()).unwrap();
            if rng.u8(..6) == 0 { drop(fields.remove(&name)) } else { corrupt_random_field(&mut fields[&name], rng) }
        }
        Value::Array(items) if !items.is_empty() && rng.bool() => corrupt_random_field(rng.choice(items).unwrap(), rng),
        _ => *value = rng.choice(replacements).unwrap(),
    }
}

/// Connects every provider except Jira, and returns their fakes with a sample of each one's webhooks.
async fn connect_providers(app: &TestApp) -> (impl Sized + use<>, Vec<Webhook>) {
    let github_server = crate::providers::github::connect_github(app, json!({})).await;
    let gitlab_server = crate::providers::gitlab::connect_gitlab(app, json!({})).await;
    let linear_server = crate::providers::linear::connect_linear(app).await;
    let figma_server = app.connect_provider(|fake: &FakeServer<figma::Figma>| fake.build_connection(json!({}))).await;
    let notion_server =
        app.connect_provider(|fake: &FakeServer<notion::Notion>| fake.build_connection(json!({}))).await;
    let mut hooks = vec![
        github_server.open_pull(github::MAINTAINER, ""),
        github_server.add_comment(github::MAINTAINER, 1, "@beckon"),
        github_server.finish_suite(1, "failure"),
    ];
    hooks.extend(github_server.push(github::MAINTAINER, 1, "b2"));
    hooks.extend([
        gitlab_server.open_merge_request(gitlab::DEVELOPER, ""),
        gitlab_server.add_note(gitlab::DEVELOPER, 1, "@beckon", false),
        gitlab_server.finish_pipeline("failed"),
    ]);
    hooks.extend([
        linear_server.create_issue(linear::MEMBER, &["a"], &[]),
        linear_server.add_comment(linear::MEMBER, 1, "@beckon"),
        linear_server.build_session_event(linear::MEMBER, 1, None),
    ]);
    hooks.extend([
        figma_server.add_comment(figma::DESIGNER, "", "Hi"),
        notion_server.create_page(notion::MEMBER, "Bug"),
    ]);
    ((github_server, gitlab_server, linear_server, figma_server, notion_server), hooks)
}

#[tokio::test]
async fn redelivering_every_webhook_after_other_work_changes_no_job() {
    let app = TestApp::start_local().await;
    let (_servers, mut hooks) = connect_providers(&app).await;
    app.connect_jira_with(app.jira.build_connection(SECRET, true)).await;
    let repositories = json!([{"name": "acme/shop"}, {"name": "acme/web/shop"}]);
    let projects = json!([{"connection": "figma", "key": "file:Checkout1"}]);
    app.put("workspaces/shop", json!({"repositories": repositories, "projects": projects})).await;
    app.put("people/designer", json!({"accounts": {"figma": figma::DESIGNER}})).await;
    let jira_webhooks = [
        app.jira.create_bug("ENG-1"),
        app.jira.transition(REPORTER, "ENG-1", "Done"),
        app.jira.transition(REPORTER, "ENG-1", "To Do"),
    ];
    hooks.extend(jira_webhooks.map(|body| Webhook { source: "jira", event: String::new(), body }));
    for hook in &hooks {
        app.save_rule(hook.source, json!({"source": hook.source})).await;
    }
    for hook in &hooks {
        app.deliver_webhook(hook).await;
    }
    for hook in &hooks {
        assert!(app.list_log_reasons(hook.source).await.contains(&json!("matched")), "{}", hook.source);
    }
    app.complete_all_jobs().await;
    app.advance_clock(MINUTE).await;
    app.post("jobs", json!({"workflow": "fix", "ticket": "ENG-1"})).await;
    app.post("jobs", json!({"workflow": "fix", "ticket": "WEB-1"})).await;
    let expected_states = app.list_field("jobs", "/state").await;

    for hook in &hooks {
        app.deliver_webhook(hook).await;
        assert_eq!(app.list_field("jobs", "/state").await, expected_states, "{hook:?}");
    }
    app.assert_clean_state().await;
}

#[tokio::test]
async fn corrupted_webhooks_of_every_source_are_acknowledged_without_dead_letters() {
    let app = TestApp::start_local().await;
    let mut rng = fastrand::Rng::with_seed(7);
    let (_servers, hooks) = connect_providers(&app).await;
    for hook in &hooks {
        app.save_rule(hook.source, json!({"source": hook.source})).await;
        for _ in 0..25 {
            let mut corrupted = hook.clone();
            corrupt_random_field(&mut corrupted.body, &mut rng);
            if corrupted.body.is_object() {
                app.deliver_webhook(&corrupted).await;
            }
        }
    }
    app.assert_clean_state().await;
}
