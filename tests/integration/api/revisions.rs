//! Revisions, the audit log, managed rules and rule state.

use beckon_domain::util::time::MINUTE;
use beckon_tests::api_client::{ApiClient, ApiResponse};
use beckon_tests::fakes::jira::TESTER;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::generic_endpoint::GenericEndpoint;
use crate::harness::test_app::TestApp;
use crate::rules::limits::update_rule;

backend_tests! {
    all_backends:
        rule_state_persists_across_jobs_with_compare_and_set;
    in_process:
        each_change_creates_a_revision_that_can_be_restored,
        active_work_keeps_its_rule_revision,
        deleting_a_rule_deletes_its_log_state_and_revisions,
        audit_log_records_changes_requests_and_approvals,
        managed_rule_is_edited_by_its_app_and_controlled_by_admins,
}

async fn create_token_client(app: &TestApp, name: &str, scope: &str) -> ApiClient {
    app.with_token(app.post("tokens", json!({"name": name, "scope": scope})).await["token"].as_str().unwrap())
}

async fn each_change_creates_a_revision_that_can_be_restored(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"project": "ENG"})).await;
    let mut rule = app.get("rules/bugs").await;
    (rule["triggers"][0]["project"], rule["enabled"]) = ("OPS".into(), false.into());
    let release = create_token_client(app, "release", "admin").await;
    release.put("rules/bugs", rule.clone()).await;
    release.put("rules/bugs", rule).await;
    let rolled_back = app.post("rules/bugs/rollback", json!({"version": 1})).await;
    assert_eq!(
        [&rolled_back["version"], &rolled_back["triggers"][0]["project"], &rolled_back["enabled"]],
        [&json!(3), &json!("ENG"), &json!(false)]
    );
    let revisions = app.list_items("rules/bugs/revisions").await;
    assert_eq!(app.list_field("rules/bugs/revisions", "/author").await, ["first-admin", "release", "first-admin"]);
    assert_eq!(revisions[1]["diff"][1], json!({"field": "triggers[0].project", "before": "ENG", "after": "OPS"}));
    assert_eq!(revisions[2]["restores"], 1);
    app.call("POST", "rules/bugs/rollback", json!({"version": 9})).await.expect_problem(404);
    assert!(!app.get("connections/jira/revisions").await.to_string().contains(&app.secret));
}

async fn active_work_keeps_its_rule_revision(app: &TestApp) {
    app.connect_jira().await;
    app.put("playbooks/two", json!({"steps": [{"workflow": "fix"}, {"workflow": "fix"}]})).await;
    let action = |hint| json!({"kind": "playbook", "playbook": "two", "validate": false, "hint": hint});
    app.save_rule_with_action("bugs", json!({}), action("Old.")).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    update_rule(app, "bugs", json!({"action": action("New."), "reporting": {"done": "nowhere"}})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    app.complete_all_jobs().await;
    assert_eq!(app.list_field("jobs", "/hint").await, ["Old.", "New.", "Old.", "New."]);
    assert_eq!(app.list_field("runs", "/revision").await, [1, 2]);
    assert_eq!([app.jira.list_replies("ENG-1").len(), app.jira.list_replies("ENG-2").len()], [1, 0]);
}

async fn deleting_a_rule_deletes_its_log_state_and_revisions(app: &TestApp) {
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    endpoint.deliver(json!({})).await;
    app.put("rules/all/state/seen", json!({"value": 1})).await;
    app.post("rules/all/pause", json!({})).await;
    let created = app.get("rules/all").await["created_at"].as_str().unwrap().parse::<beckon_domain::Time>().unwrap();
    app.delete("rules/all").await;
    app.advance_clock(MINUTE).await;
    for part in ["log", "rule", "revision/rules"] {
        let range = beckon_engine::ports::Range::new(format!("{part}/all/{}", created.millis()), 1);
        assert_eq!(app.server().ports.store.range(range).await.unwrap(), []);
    }
    endpoint.save_rule("all", json!({"source": "generic"})).await;
    assert_eq!(app.get("rules/all").await["status"]["paused"], Value::Null);
    assert_eq!(
        app.list_field("audit?target=rules/all", "/action").await,
        ["create", "state", "pause", "delete", "create"]
    );
}

async fn audit_log_records_changes_requests_and_approvals(app: &TestApp) {
    app.connect_jira().await;
    let requests = json!({"who": "anyone", "playbooks": ["hotfix"]});
    app.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}], "requests": requests})).await;
    app.save_rule_with_action("asks", json!({"mention": true}), json!({"kind": "decide", "approval": "hold"})).await;
    app.jira.create_bug("ENG-1");
    app.deliver_jira_webhook(&app.jira.add_comment(TESTER, "ENG-1", "@beckon hotfix")).await;
    let lead = create_token_client(app, "lead", "admin").await;
    lead.call("POST", "tasks/1/reopen", json!({})).await.expect_problem(409);
    lead.post("tasks/1/approve", json!({})).await;
    lead.update_settings(json!({"daily_cap": 5})).await;
    let lines = async |query: &str| {
        let line = |row: &Value| ["action", "target", "detail"].map(|field| row[field].as_str().unwrap()).join(" ");
        app.list_items(&format!("audit?{query}")).await.iter().map(line).collect::<Vec<_>>()
    };
    assert_eq!(lines("who=lead").await, ["approve tasks/1 ENG-1", "change settings daily_cap: 200 → 5"]);
    let asked = "ask requests/1 Tester: “hotfix”; decided: started Hotfix (in the task pool)";
    assert_eq!(lines(&format!("who=jira:{}", TESTER.id)).await, [asked]);
}

async fn managed_rule_is_edited_by_its_app_and_controlled_by_admins(app: &TestApp) {
    GenericEndpoint::create_with_rule(app).await;
    let (shop, other) = (create_token_client(app, "shop", "app").await, create_token_client(app, "other", "app").await);
    shop.put("workflows/restock", json!({"prompt": "Restock."})).await;
    let rule = json!({
        "triggers": [{"source": "cron", "preset": "daily"}], "action": {"kind": "workflow", "workflow": "restock"},
        "budget": {"daily": 100},
    });
    assert_eq!(shop.put("rules/restock", rule.clone()).await["managed_by"], "shop");
    for (api, method, path, status) in [
        (&**app, "PUT", "rules/restock", 403),
        (app, "DELETE", "rules/restock", 403),
        (&other, "PUT", "rules/restock", 403),
        (&other, "GET", "rules/restock/logs", 404),
        (&other, "DELETE", "rules/restock", 404),
        (&shop, "PUT", "rules/all", 403),
        (&shop, "PUT", "agents/spy", 403),
        (&shop, "GET", "connections/app", 404),
        (&shop, "GET", "jobs", 403),
        (&shop, "POST", "rules/restock/resume", 403),
        (&shop, "POST", "connections/app/reveal", 403),
    ] {
        api.call(method, path, if method == "PUT" { rule.clone() } else { Value::Null }).await.expect_problem(status);
    }
    assert_eq!((shop.list_all("rules").await.len(), other.list_all("rules").await.len()), (1, 0));

    app.post("rules/restock/pause", json!({})).await;
    app.post("rules/restock/budget", json!({"daily": 2})).await;
    app.post("rules/restock/trigger", json!({})).await;
    shop.delete("rules/restock").await;
    let status = shop.put("rules/restock", rule.clone()).await["status"].take();
    assert_eq!([&status["paused"]["by"], &status["budget"]["daily"]], [&json!("first-admin"), &json!(2.0)]);
    assert_eq!(app.post("rules/restock/resume", json!({})).await["status"]["paused"], Value::Null);
    assert_eq!(app.post("rules/restock/adopt", json!({})).await["budget"]["daily"], 2.0);
    shop.call("PUT", "rules/restock", rule).await.expect_problem(403);
    app.delete("rules/restock").await;
}

async fn rule_state_persists_across_jobs_with_compare_and_set(app: &TestApp) {
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    endpoint.save_rule("other", json!({"source": "manual"})).await;
    let agent = app.create_agent("builder", &[]).await;
    let start = async |rule: &str| {
        app.post(&format!("rules/{rule}/trigger"), json!({})).await;
        let lease = agent.start_job().await;
        (app.with_token(&lease.token), lease)
    };
    let set = async |api: &ApiClient, version: &str, value: u32| {
        let request = api.build_request("PUT", "agent/state/cursor").header("if-match", version);
        ApiResponse::receive(request.json(&json!({"value": value}))).await.unwrap().status
    };
    let (first, lease) = start("all").await;
    let mut statuses = futures::future::join_all([(); 4].map(|()| set(&first, "0", 7))).await;
    statuses.sort_unstable();
    assert_eq!(statuses, [200, 412, 412, 412]);
    first.call("GET", "rules", Value::Null).await.expect_problem(401);
    lease.succeed("").await;
    assert_eq!(set(&first, "1", 8).await, 401);

    let (second, _) = start("all").await;
    assert_eq!(second.get("agent/state/cursor").await["value"], 7);
    second.delete("agent/state/cursor").await;
    assert_eq!([set(&second, "0", 9).await, set(&second, "1", 10).await], [200, 412]);
    assert_eq!(app.list_field("rules/all/state", "/value").await, [9]);
    assert_eq!(start("other").await.0.list_all("agent/state").await, EMPTY);
    let big = json!({"value": "x".repeat(300_000)});
    assert!(second.call("PUT", "agent/state/big", big).await.expect_problem(422).contains("256 KiB"));
}
