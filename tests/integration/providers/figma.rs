//! Figma comments, file events and bindings.

use beckon_domain::util::time::MINUTE;
use beckon_tests::fakes::figma::*;
use beckon_tests::fakes::server::{FakeServer, SECRET, to_text};
use serde_json::json;

use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        known_designer_comment_is_answered_under_the_thread_root;
    in_process:
        each_event_kind_is_routed_to_the_bound_workspace,
        passcode_is_never_stored_and_wrong_passcode_returns_401,
        natural_language_request_starts_a_job,
}

async fn connect_figma(app: &TestApp, binding: &str) -> FakeServer<Figma> {
    let figma = app.connect_provider(|figma: &FakeServer<Figma>| figma.build_connection(json!({}))).await;
    app.put("workspaces/shop", json!({"projects": [{"connection": "figma", "key": binding}]})).await;
    app.put("people/designer", json!({"accounts": {"figma": DESIGNER}})).await;
    figma
}

async fn known_designer_comment_is_answered_under_the_thread_root(app: &TestApp) {
    let figma = connect_figma(app, "team:1").await;
    app.save_rule("build", json!({"source": "figma", "mention": true, "keyword": "Build"})).await;
    for (who, parent, text) in [(OUTSIDER, "", "build this"), (DESIGNER, "1", "thanks"), (DESIGNER, "1", "build this")]
    {
        app.deliver_webhook(&figma.add_comment(who, parent, text)).await;
    }
    assert_eq!(app.list_log_reasons("build").await, ["outsider", "matched"]);
    assert_eq!(app.complete_all_jobs().await, ["Checkout1#1"]);
    assert_eq!(figma.list_replies()[0]["comment_id"], "1");
}

async fn each_event_kind_is_routed_to_the_bound_workspace(app: &TestApp) {
    let figma = connect_figma(app, "project:2").await;
    app.save_rule("ready", json!({"source": "figma", "events": "dev_status_changed", "status": "ready_for_dev"})).await;
    app.save_rule(
        "rest",
        json!({
            "source": "figma", "binding": "project:2", "events": ["version_named", "library_published", "file_updated"],
        }),
    )
    .await;
    let events = [
        ("DEV_MODE_STATUS_UPDATE", json!({"node_id": "1:2", "status": "COMPLETED"})),
        ("DEV_MODE_STATUS_UPDATE", json!({"node_id": "1:2", "status": "READY_FOR_DEV"})),
        ("FILE_VERSION_UPDATE", json!({"version_id": "5", "label": "Launch"})),
        ("LIBRARY_PUBLISH", json!({"created_components": [1]})),
        ("LIBRARY_PUBLISH", json!({"created_styles": [1]})),
        ("FILE_UPDATE", json!({})),
        ("FILE_UPDATE", json!({"file_key": "Unbound"})),
        ("PING", json!({})),
    ];
    for (kind, more) in events {
        app.advance_clock(MINUTE / 30).await;
        app.deliver_webhook(&figma.build_event(kind, DESIGNER, more)).await;
    }
    assert_eq!(app.list_log_reasons("rest").await, ["matched", "matched", "duplicate", "matched"]);
    assert_eq!(app.list_field("jobs", "/workspace").await, ["shop"; 4]);
    app.complete_all_jobs().await;
    assert_eq!(figma.list_replies()[0]["client_meta"]["node_id"], "1:2");
    app.post("connections/figma/webhook", json!({"url": "https://beckon.example"})).await;
    assert_eq!(figma.lock_state().webhooks.len(), 5);
}

async fn passcode_is_never_stored_and_wrong_passcode_returns_401(app: &TestApp) {
    let figma = connect_figma(app, "file:Checkout1").await;
    figma.add_comment(DESIGNER, "", "hello").post(app, "wrong", figma.now()).await.expect_problem(401);
    app.deliver_webhook(&figma.build_event("FILE_COMMENT", DESIGNER, json!({"comment_id": []}))).await;
    let [delivery] = &app.list_items("deliveries").await[..] else { panic!("one is kept") };
    let stored_payload = app.get(&format!("deliveries/{}/payload", to_text(&delivery["id"]))).await.to_string();
    assert!(
        delivery["state"] == "unreadable" && stored_payload.contains("Checkout1") && !stored_payload.contains(SECRET),
        "{stored_payload}"
    );
}

async fn natural_language_request_starts_a_job(app: &TestApp) {
    let figma = connect_figma(app, "file:Checkout1").await;
    app.enable_requests("figma", json!({"projects": [{"connection": "figma", "key": "file:Checkout1"}]})).await;
    app.deliver_webhook(&figma.add_comment(DESIGNER, "", "fix")).await;
    assert_eq!(app.complete_all_jobs().await, ["Checkout1#1"]);
    assert_eq!((figma.list_replies().len(), app.list_field("requests", "/text").await), (2, vec![json!("fix")]));
}
