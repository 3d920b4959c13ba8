//! Validation and storage of resources, and authorization of API routes.

use beckon_engine::ports::Range;
use beckon_tests::api_client::ApiResponse;
use beckon_tests::fakes::jira::TOKEN;
use futures::future::join_all;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        resources_referenced_by_a_rule_cannot_be_deleted,
        revoked_token_is_rejected_immediately;
    in_process:
        invalid_resource_is_rejected_with_field_and_suggestion,
        if_match_prevents_lost_updates,
        secrets_are_write_only_and_stored_encrypted,
        every_route_enforces_authorization,
        revoked_initial_admin_token_stays_revoked_after_restart,
        deleting_a_rule_removes_its_log,
}

async fn invalid_resource_is_rejected_with_field_and_suggestion(app: &TestApp) {
    app.connect_jira().await;
    let action = json!({"kind": "workflow", "workflow": "fix"});
    let build_rule_request = |trigger: Value| ("rules/r", json!({"triggers": [trigger], "action": action}));
    let with_trigger = |mut trigger: Value| {
        trigger["source"] = "jira".into();
        build_rule_request(trigger)
    };
    let mut labelled = build_rule_request(json!({"source": "jira"}));
    labelled.1["reporting"] = json!({"done": [{"label": "needs review"}]});
    let with_action = |action: Value| ("rules/r", json!({"triggers": [{"source": "jira"}], "action": action}));
    let connection =
        |url: &str, secret: Value| ("connections/c", json!({"kind": "jira", "url": url, "webhook_secret": secret}));
    let cases = [
        (with_trigger(json!({"projcet": "ENG"})), "triggers[0].projcet", "did you mean `project`?"),
        (with_trigger(json!({"project": null})), "triggers[0].project", "has no value"),
        (with_trigger(json!({"project": "ENG, OPS"})), "triggers[0].project", "as a list"),
        (connection("https://acme.example/browse/ENG-1", json!("s")), "url", "only the site"),
        (with_trigger(json!({"project": []})), "triggers[0].project", "is empty"),
        (with_trigger(json!({"events": ["issue_create"]})), "triggers[0].events[0]", "did you mean `issue_created`?"),
        (
            with_trigger(json!({"events": "issue_created", "label_added": "qa"})),
            "triggers[0].label_added",
            "issue_updated",
        ),
        (with_trigger(json!({"label_added": "needs qa"})), "triggers[0].label_added", "one word"),
        (
            build_rule_request(json!({"source": "github", "events": "pr_opened", "branch": "release/*/fix"})),
            "triggers[0].branch",
            "only end",
        ),
        (build_rule_request(json!({"source": "figma", "status": "ready"})), "triggers[0].status", "ready_for_dev"),
        (labelled.clone(), "reporting.done[0].label", "one word"),
        (with_trigger(json!({"connection": "jirra"})), "triggers[0].connection", "did you mean `jira`?"),
        (
            ("rules/r", json!({"triggers": vec![json!({"source": "jira"}); 13], "action": action})),
            "triggers",
            "1 to 12",
        ),
        (("rules/r", json!({"triggers": [{"source": "jira"}]})), "action", "is required"),
        (with_action(json!({"kind": "workflow", "workflow": "deploy"})), "action.workflow", "create it first"),
        (
            with_action(json!({"kind": "workflow", "workflow": "fix", "inputs": {"a": "b"}})),
            "action.inputs.a",
            "no such input",
        ),
        (("workflows/Fix It", json!({"prompt": "x"})), "name", "lower-case"),
        (("workflows/w", json!({"prompt": "{{ inputs.branch }}"})), "prompt", "declare it"),
        (connection("acme.example", json!("s")), "url", "https://"),
        (connection("https://acme.example", json!("${env:SECRET}")), "webhook_secret", "does not resolve"),
    ];
    for ((path, body), field, suggestion) in cases {
        let response = app.call("PUT", path, body).await;
        assert_eq!(response.body["field"], field, "{}", response.body);
        let detail = response.expect_problem(422);
        assert!(detail.contains(suggestion), "{detail}");
    }
    app.put("connections/github", json!({"kind": "github", "webhook_secret": "a secret of its own"})).await;
    app.put("rules/labelled", labelled.1).await;
    let truncated_response =
        ApiResponse::receive(app.build_request("PUT", "rules/r").body("{\"triggers\": [")).await.unwrap();
    assert!(truncated_response.expect_problem(400).contains("line 1 column"));
    assert!(app.call("PATCH", "settings", json!({"pause": true})).await.expect_problem(422).contains("`paused`"));
    app.call("GET", "rules/r", Value::Null).await.expect_problem(404);
}

async fn resources_referenced_by_a_rule_cannot_be_deleted(app: &TestApp) {
    app.connect_jira().await;
    app.put("agents/builder", json!({})).await;
    app.save_rule_with_action(
        "bugs",
        json!({"connection": "jira"}),
        json!({"kind": "workflow", "workflow": "fix", "agent": "builder"}),
    )
    .await;
    let referenced_paths = ["workflows/fix", "connections/jira", "agents/builder"];
    for path in referenced_paths {
        assert!(app.call("DELETE", path, Value::Null).await.expect_problem(409).contains("rule `bugs`"));
    }
    let workflow_with_input = json!({"prompt": "x", "inputs": [{"name": "branch"}]});
    assert!(app.call("PUT", "workflows/fix", workflow_with_input).await.expect_problem(422).contains("rule `bugs`"));

    app.delete("rules/bugs").await;
    for path in referenced_paths {
        app.delete(path).await;
        app.call("GET", path, Value::Null).await.expect_problem(404);
    }
}

async fn if_match_prevents_lost_updates(app: &TestApp) {
    let saved = app.call("PUT", "workflows/w", json!({"prompt": "First."})).await;
    let edit = |n| {
        app.build_request("PUT", "workflows/w")
            .header("if-match", &saved.headers["etag"])
            .json(&json!({"prompt": format!("Edit {n}.")}))
    };
    let mut statuses =
        join_all((0..4).map(|n| async move { ApiResponse::receive(edit(n)).await.unwrap().status })).await;
    statuses.sort();
    assert_eq!(statuses, [200, 412, 412, 412]);

    let read = app.get("workflows/w").await;
    assert_eq!(app.put("workflows/w", read.clone()).await, read, "saving what was read changes nothing");
}

async fn secrets_are_write_only_and_stored_encrypted(app: &TestApp) {
    app.connect_jira().await;
    let mut connection_view = app.get("connections/jira").await;
    assert_eq!(connection_view["status"]["secrets"], json!(["token", "webhook_secret"]));
    let mut exposed_text = connection_view.to_string();
    for part in ["connections", "token", "config", "verification"] {
        exposed_text += &format!("{:?}", app.server().ports.store.range(Range::new(part, 100)).await.unwrap());
    }
    assert!([TOKEN, &app.secret, &app.token].iter().all(|secret| !exposed_text.contains(secret)));

    assert_eq!(app.put("connections/jira", connection_view.clone()).await["status"]["verified"], true);
    assert_eq!(app.put("connections/jira", app.jira.build_connection(&app.secret, true)).await["version"], 1);
    connection_view["url"] = format!("{}/elsewhere", app.jira.url()).into();
    assert!(
        app.call("PUT", "connections/jira", connection_view)
            .await
            .expect_problem(422)
            .starts_with("token: send this again")
    );
}

async fn revoked_token_is_rejected_immediately(app: &TestApp) {
    let created_token = app.post("tokens", json!({"name": "dashboard", "scope": "viewer"})).await;
    let viewer = app.with_token(created_token["token"].as_str().unwrap());
    viewer.get("jobs").await;
    assert!(app.list_all("tokens").await.iter().all(|token| token["token"].is_null()));
    app.delete("tokens/dashboard").await;
    viewer.call("GET", "jobs", Value::Null).await.expect_problem(401);

    let (replaced, deleted) = (app.create_agent("builder", &[]).await, app.create_agent("builder", &[]).await);
    replaced.0.call("POST", "agent/lease", json!({})).await.expect_problem(401);
    app.delete("agents/builder").await;
    deleted.0.call("POST", "agent/lease", json!({})).await.expect_problem(401);
}

/// Iterates over the OpenAPI document, so a new route is covered automatically.
async fn every_route_enforces_authorization(app: &TestApp) {
    let created_token = app.post("tokens", json!({"name": "dashboard", "scope": "viewer"})).await;
    let (viewer, agent) =
        (app.with_token(created_token["token"].as_str().unwrap()), app.create_agent("builder", &[]).await.0);
    let document =
        ApiResponse::receive(app.build_anonymous_request("GET", "/openapi.json")).await.unwrap().expect_success();
    let paths = document["paths"].as_object().unwrap();
    assert!(paths.len() > 25);
    for (path, operations) in paths.iter().filter_map(|(path, item)| Some((path.strip_prefix("/v1/")?, item))) {
        let path = path
            .replace("{id}", "1")
            .replace("{name}", "x")
            .replace("{what}", "users")
            .replace("{kind}", "rules")
            .replace("{key}", "k")
            .replace("{blueprint}", "triage");
        for method in operations.as_object().unwrap().keys().map(|method| method.to_uppercase()) {
            let status =
                async |api: &beckon_tests::api_client::ApiClient| api.call(&method, &path, Value::Null).await.status;
            assert_eq!(status(&app.with_token("")).await, 401, "{method} {path}");
            if ["agent/state", "agent/ticket"].iter().any(|prefix| path.starts_with(prefix)) {
                assert_eq!([status(&agent).await, status(app).await], [401; 2], "only a job's token reaches {path}");
                continue;
            }
            let for_runners = path.starts_with("agent/");
            let for_viewers = method == "GET" && !for_runners && path != "tokens"
                || ["schedules/preview", "simulate", "backtest", "plan", "deliveries/audit"].contains(&path.as_str());
            assert_eq!(
                (status(&agent).await != 403, status(&viewer).await != 403),
                (for_runners, for_viewers),
                "{method} {path}"
            );
        }
    }
    let text = document.to_string();
    for name in text.split("#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(document["components"]["schemas"][name].is_object(), "{name} is referred to but not defined");
    }
}

async fn revoked_initial_admin_token_stays_revoked_after_restart(app: &TestApp) {
    assert!(
        app.call("DELETE", "tokens/first-admin", Value::Null).await.expect_problem(409).contains("last admin token")
    );
    let created_token = app.post("tokens", json!({"name": "second", "scope": "admin"})).await;
    app.with_token(created_token["token"].as_str().unwrap()).delete("tokens/first-admin").await;
    let api = app.server().engine("Api");
    api.tokens().adopt_first_token(&app.token).await.unwrap();
    app.call("GET", "jobs", Value::Null).await.expect_problem(401);

    api.tokens().adopt_first_token("a-replacement-for-lost-tokens").await.unwrap();
    app.with_token("a-replacement-for-lost-tokens").get("jobs").await;
    api.tokens().adopt_first_token(&app.token).await.unwrap();
}

async fn deleting_a_rule_removes_its_log(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.delete("rules/bugs").await;
    app.drain_queues().await;
    // The clock has not advanced, so the new rule has the same log partition as the deleted one.
    app.save_rule("bugs", json!({})).await;
    assert_eq!(app.list_log_reasons("bugs").await, EMPTY);
}
