//! Rotation of secrets and tokens, with an overlap period.

use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_tests::api_client::ApiResponse;
use beckon_tests::fakes::server::merge_json;
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use serde_json::{Value, json};

use crate::harness::test_app::TestApp;

backend_tests! {
    in_process:
        replaced_webhook_secret_is_valid_only_during_overlap,
        old_endpoint_url_is_valid_during_overlap_unless_revoked,
        outbound_webhook_carries_both_signatures_during_overlap[AtLeastOnceDelivery],
        rotated_token_is_valid_during_overlap_unless_revoked,
}

async fn replaced_webhook_secret_is_valid_only_during_overlap(app: &TestApp) {
    let save = async |secret, overlap: Value| {
        app.put("connections/jira", merge_json(app.jira.build_connection(secret, true), json!({"overlap": overlap})))
            .await;
        app.advance_clock(MINUTE).await;
    };
    let bug = app.jira.create_bug("ENG-1").to_string();
    let status = async |secret| app.post_signed_webhook(secret, bug.clone()).await.unwrap().status;
    save("first", Value::Null).await;
    save("second", json!("1h")).await;
    assert_eq!([status("first").await, status("second").await, status("a guess").await], [200, 200, 401]);
    assert!(app.get("connections/jira").await["status"]["overlap_until"].is_string());
    app.advance_clock(HOUR / 2).await;
    // Saving the same secret again, as each `apply` does, does not restart the overlap period.
    save("second", json!("1h")).await;
    app.advance_clock(HOUR / 2).await;
    assert_eq!([status("first").await, status("second").await], [401, 200]);

    save("third", json!("1h")).await;
    assert_eq!(status("second").await, 200);
    save("third", Value::Null).await;
    save("third", json!("1h")).await;
    assert_eq!([status("second").await, status("third").await], [401, 200]);
    let too_long = merge_json(app.jira.build_connection("third", true), json!({"overlap": "8d"}));
    assert!(app.call("PUT", "connections/jira", too_long).await.expect_problem(422).contains("overlap"));
}

#[tokio::test]
async fn unchanged_secret_is_exported_with_its_variable_name() {
    let app = TestApp::start_local().await;
    let body = json!({"kind": "github", "webhook_secret": "first", "from_env": {"webhook_secret": "OWN_NAME"}});
    app.put("connections/github", body).await;
    app.put("connections/github", json!({"kind": "github"})).await;
    assert!(app.get("export").await.to_string().contains("${env:OWN_NAME}"));
}

async fn old_endpoint_url_is_valid_during_overlap_unless_revoked(app: &TestApp) {
    app.put("connections/app", json!({"kind": "generic", "overlap": "10m"})).await;
    let path = async |verb| app.post(&format!("connections/app/{verb}"), json!({})).await["path"].take();
    let status = async |path: &Value| {
        ApiResponse::receive(app.build_anonymous_request("POST", path.as_str().unwrap()).body("{}"))
            .await
            .unwrap()
            .status
    };
    let (first, second) = (path("reveal").await, path("rotate").await);
    assert_eq!([status(&first).await, status(&second).await], [200, 200]);
    app.advance_clock(10 * MINUTE).await;
    assert_eq!([status(&first).await, status(&second).await], [401, 200]);
    let third = path("rotate").await;
    path("revoke").await;
    assert_eq!([status(&second).await, status(&third).await], [401, 401]);
}

async fn outbound_webhook_carries_both_signatures_during_overlap(app: &TestApp) {
    app.connect_jira().await;
    for secret in [SIGNING_SECRET, "a secret that the receiver has yet to learn"] {
        let connection =
            json!({"kind": "webhook", "url": app.inbox.url(), "events": ["job.finished"], "overlap": "1h"});
        app.put("connections/out", merge_json(connection, json!({"webhook_secret": secret}))).await;
    }
    app.post("jobs", json!({"workflow": "fix"})).await;
    app.complete_all_jobs().await;
    assert_eq!(app.inbox.list_webhook_types(), ["job.finished"]);
}

async fn rotated_token_is_valid_during_overlap_unless_revoked(app: &TestApp) {
    let status = async |created_token: &Value| {
        app.with_token(created_token["token"].as_str().unwrap()).call("GET", "rules", Value::Null).await.status
    };
    let rotate = async |overlap: Value| app.post("tokens/ci/rotate", json!({"overlap": overlap})).await;
    let first = app.post("tokens", json!({"name": "ci", "scope": "viewer"})).await;
    let second = rotate(json!("1h")).await;
    assert_eq!(([status(&first).await, status(&second).await], &second["scope"]), ([200, 200], &json!("viewer")));
    app.advance_clock(HOUR).await;
    assert_eq!([status(&first).await, status(&second).await], [401, 200]);
    let third = rotate(Value::Null).await;
    assert_eq!([status(&second).await, status(&third).await], [401, 200]);
    assert_eq!([&second, &third].map(|created_token| created_token["overlap_until"].is_string()), [true, false]);
    let fourth = rotate(json!("1h")).await;
    app.delete("tokens/ci").await;
    assert_eq!([status(&third).await, status(&fourth).await], [401, 401]);

    let old = app.create_agent("builder", &["engineer"]).await;
    app.post("tokens/agent:builder/rotate", json!({"overlap": "5m"})).await;
    old.0.post("agent/lease", json!({})).await;
    app.delete("agents/builder").await;
    old.0.call("POST", "agent/lease", json!({})).await.expect_problem(401);
}
