//! The built-in workflows, and their upgrade in an account that has their first version.

use std::sync::Arc;

use beckon_domain::config::defaults::build_default_workflows;
use beckon_domain::config::resources::{Playbook, Workflow};
use beckon_engine::{Caller, Engine, Precondition, Retention, RuntimeOptions};
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::{Backend, FakeClock, TestApp, TestServer};
use crate::storage::backup::restore_backup;
use crate::storage::format_compatibility::{copy_data_directory, open_data_directory, open_dynamodb_table};

/// The fixture of this format has the first version of the built-in workflows.
const FIXTURE_FORMAT: u32 = 1;

backend_tests! {
    in_process:
        pruning_keeps_the_builtin_workflows_and_an_export_has_no_drift,
        doctor_reports_an_unused_follow_up_and_a_redundant_rule,
}

fn get_builtin_prompt(name: &str) -> String {
    build_default_workflows().into_iter().find(|(builtin_name, _)| *builtin_name == name).unwrap().1.prompt
}

/// Edits the account in `backend` before the API starts and upgrades it.
async fn edit_workflows(backend: &Backend) {
    let engine = Engine::new(backend.get_ports("Api").await, RuntimeOptions::AWS, Retention::default());
    let (resources, caller) = (engine.resources(), Caller::system());
    let get_workflow = async |name| resources.get_resource::<Workflow>(name).await.unwrap().spec.clone();
    for (name, workflow) in [
        ("fix-bug", Workflow { prompt: "Fix it our way.".to_owned(), ..get_workflow("fix-bug").await }),
        ("plan-feature", Workflow { role: Some("architect".to_owned()), ..get_workflow("plan-feature").await }),
        ("fix-checks", Workflow { prompt: "Fix our checks.".to_owned(), ..Workflow::default() }),
    ] {
        resources.save_resource(&caller, name, workflow, Precondition::None).await.unwrap();
    }
    resources.delete_resource::<Playbook>(&caller, "hotfix", Precondition::None).await.unwrap();
    resources.delete_resource::<Workflow>(&caller, "patch-production", Precondition::None).await.unwrap();
}

async fn assert_only_unedited_workflows_are_upgraded_once(clock: Arc<FakeClock>, backend: Backend) {
    edit_workflows(&backend).await;
    let app = TestApp::from_server(TestServer::start_on(clock, backend, Retention::default()).await).await;
    for (name, version) in [
        ("reproduce-bug", 2),
        ("implement-feature", 2),
        ("review-change", 2),
        ("validate-resolution", 2),
        ("address-review", 1),
        ("resolve-conflicts", 1),
    ] {
        let workflow = app.get(&format!("workflows/{name}")).await;
        assert_eq!([&workflow["version"], &workflow["prompt"]], [&json!(version), &json!(get_builtin_prompt(name))]);
    }
    let revision = app.get("workflows/review-change/revisions").await["items"][0].take();
    assert_eq!([&revision["author"], &revision["diff"][0]["field"]], ["(beckon)", "prompt"]);
    assert_eq!(app.get("workflows/fix-bug").await["prompt"], "Fix it our way.");
    assert_eq!(app.get("workflows/fix-checks").await["prompt"], "Fix our checks.");
    assert_ne!(app.get("workflows/plan-feature").await["prompt"], get_builtin_prompt("plan-feature"));
    app.call("GET", "workflows/patch-production", Value::Null).await.expect_problem(404);

    app.post("workflows/review-change/rollback", json!({"version": 1})).await;
    app.delete("workflows/resolve-conflicts").await;
    let workflows = app.list_all("workflows").await;
    app.server().engine("Api").resources().seed_defaults().await.unwrap();
    assert_eq!(app.list_all("workflows").await, workflows);
}

#[tokio::test]
async fn data_directory_is_upgraded_once() {
    let clock = FakeClock::new();
    assert_only_unedited_workflows_are_upgraded_once(clock.clone(), open_data_directory(FIXTURE_FORMAT, clock)).await;
}

#[tokio::test]
async fn dynamodb_table_is_upgraded_once() {
    let clock = FakeClock::new();
    let backend = open_dynamodb_table(FIXTURE_FORMAT, clock.clone()).await;
    assert_only_unedited_workflows_are_upgraded_once(clock, backend).await;
}

#[tokio::test]
async fn restored_backup_is_upgraded() {
    let app = TestApp::start_on_aws().await;
    restore_backup(&app, copy_data_directory(FIXTURE_FORMAT).path()).await.unwrap();
    for (name, workflow) in build_default_workflows() {
        assert_eq!(app.get(&format!("workflows/{name}")).await["prompt"], workflow.prompt, "{name}");
    }
}

async fn pruning_keeps_the_builtin_workflows_and_an_export_has_no_drift(app: &TestApp) {
    let export = app.get("export").await;
    assert_eq!(
        export["workflows"]["fix-checks"],
        json!({"title": "Fix checks", "prompt": get_builtin_prompt("fix-checks")})
    );
    for file in [export, json!({"workflows": {}})] {
        let plan = app.post("plan", json!({"file": file, "prune": true})).await;
        assert_eq!([&plan["steps"], &plan["faults"]], [&json!(EMPTY); 2]);
    }
}

async fn doctor_reports_an_unused_follow_up_and_a_redundant_rule(app: &TestApp) {
    app.put("workflows/fix", json!({"prompt": "Fix it."})).await;
    app.put("workflows/address-review", json!({"prompt": "Reply.", "inputs": [{"name": "tone"}]})).await;
    app.save_rule("own", json!({"source": "github", "events": "checks_failed", "branch": "beckon/*"})).await;
    app.save_rule("all", json!({"source": "github", "events": "checks_failed"})).await;
    let diagnostics = app.get("doctor").await["items"].take();
    let list_paths = |text: &str| {
        let matches = diagnostics.as_array().unwrap().iter().filter(|item| item["message"].to_string().contains(text));
        Vec::from_iter(matches.map(|item| item["about"].clone()))
    };
    assert_eq!(list_paths("inputs.tone: is required"), ["workflows/address-review"]);
    assert_eq!(list_paths("without a rule"), ["rules/own"]);
}
