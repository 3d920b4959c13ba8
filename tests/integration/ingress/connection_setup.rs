//! Testing a connection, registering its webhook, and the assignment rule that it creates.

use beckon_tests::fakes::jira::*;
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use serde_json::{Value, json};

use crate::harness::test_app::TestApp;

backend_tests! {
    in_process:
        connection_test_reports_credential_status,
        webhook_registration_is_idempotent_and_lookups_list_names,
        assigning_a_ticket_to_beckon_creates_a_task,
        connection_test_neither_enables_nor_recreates_assignment_rule,
}

async fn test_connection(app: &TestApp, name: &str) -> Value {
    app.post(&format!("connections/{name}/test"), json!({})).await
}

async fn connection_test_reports_credential_status(app: &TestApp) {
    app.connect_jira().await;
    assert_eq!(test_connection(app, "jira").await["identity"]["name"], "Beckon");
    app.jira.lock_state().is_token_expired = true;
    let status = test_connection(app, "jira").await;
    assert!(status["verified"] == false && status["error"].to_string().contains("may have expired"));

    for (secret, is_verified) in [("another secret", false), (SIGNING_SECRET, true)] {
        app.put("connections/ops", json!({"kind": "webhook", "url": app.inbox.url(), "webhook_secret": secret})).await;
        assert_eq!(test_connection(app, "ops").await["verified"], is_verified);
    }
}

async fn webhook_registration_is_idempotent_and_lookups_list_names(app: &TestApp) {
    for (email, secret_pointer) in [(json!(EMAIL), "/secret"), (Value::Null, "/configuration/SECRET")] {
        let mut connection = app.jira.build_connection(&app.secret, true);
        connection["email"] = email;
        app.connect_jira_with(connection).await;
        assert!(
            app.call("POST", "connections/jira/webhook", json!({})).await.expect_problem(422).contains("public_url")
        );
        let registered = app.post("connections/jira/webhook", json!({"url": "https://beckon.example/"})).await;
        assert_eq!(registered["url"], "https://beckon.example/hooks/jira/jira");
        let [hook] = &app.jira.lock_state().webhooks.clone()[..] else { panic!("expected one webhook") };
        assert_eq!(hook.pointer(secret_pointer).unwrap(), app.secret.as_str());
        assert!(hook["events"].to_string().contains("issuelink_created"));

        let list_names = async |lookup_kind: &str| {
            let page = app.get(&format!("connections/jira/lookup/{lookup_kind}")).await;
            page["items"].as_array().unwrap().iter().map(|item| item["name"].clone()).collect::<Vec<_>>()
        };
        assert_eq!(list_names("projects").await, ["ENG", "HELP", "OPS"]);
        assert_eq!(list_names("issue-types").await, ["Bug", "Story"]);
        assert_eq!(list_names("statuses?query=in").await, ["In Progress", "In Review"]);
        assert_eq!(list_names("users?query=test").await, ["Tester"]);
    }
}

async fn assigning_a_ticket_to_beckon_creates_a_task(app: &TestApp) {
    app.connect_jira().await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.deliver_jira_webhook(&app.jira.assign(REPORTER, "ENG-1", Some(TESTER))).await;
    app.deliver_jira_webhook(&app.jira.assign(REPORTER, "ENG-1", Some(BECKON))).await;
    app.deliver_jira_webhook(&app.jira.create_issue(REPORTER, "ENG-2", "Story", |story| story.assignee = Some(BECKON)))
        .await;
    assert_eq!(app.list_log_reasons("assigned-to-beckon").await, ["matched"; 2]);
    assert_eq!(app.list_field("tasks", "/playbook").await, ["bug-fix", "feature-implementation"]);
}

async fn connection_test_neither_enables_nor_recreates_assignment_rule(app: &TestApp) {
    const RULE: &str = "rules/assigned-to-beckon";
    app.connect_jira().await;
    let mut rule = app.get(RULE).await;
    assert_eq!(rule["title"], "Assigned to Beckon");
    rule["enabled"] = false.into();
    app.put(RULE, rule).await;
    app.connect_jira().await;
    test_connection(app, "jira").await;
    assert_eq!(app.get(RULE).await["enabled"], false);

    app.delete(RULE).await;
    test_connection(app, "jira").await;
    app.call("GET", RULE, Value::Null).await.expect_problem(404);
    app.connect_jira().await;
    assert_eq!(app.get(RULE).await["enabled"], true);
    app.delete("connections/jira").await;
    app.call("GET", RULE, Value::Null).await.expect_problem(404);
}
