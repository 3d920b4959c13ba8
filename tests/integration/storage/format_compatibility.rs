//! Data stored by every released format is readable by this release.
//!
//! `fixtures/N` contains a data directory in format N, the same data as DynamoDB items, and the API's responses for it.
//! The files of a released format never change. After raising the engine's `FORMAT`, run `write_format_fixture`.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use beckon_domain::config::defaults::build_default_workflows;
use beckon_domain::util::time::MINUTE;
use beckon_engine::{FORMAT, Retention};
use beckon_local::LocalBackend;
use beckon_tests::fakes::jira::*;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::harness::aws::{FakeAws, ROOT_ROLE, dynamodb};
use crate::harness::json::assert_json_fields;
use crate::harness::test_app::{Backend, FakeClock, TestApp, TestServer};
const SECRET: &str = "the-fixtures-webhook-secret";
const SNAPSHOT_PATHS: &str = "settings connections workspaces workflows playbooks rules people agents tokens \
    deliveries tasks runs jobs requests held reports reports?state=pending audit spend queues rules/bugs/logs \
    rules/bugs/revisions jobs?state=queued jobs?ticket=ENG-1 jobs?rule=bugs jobs/1 jobs/1/logs runs/1 tasks/1 \
    requests/1 why?about=ENG-1";

fn get_fixture_directory(format: u32) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("integration/storage/fixtures/{format}"))
}

fn read_fixture(format: u32, name: &str) -> Value {
    serde_json::from_slice(&std::fs::read(get_fixture_directory(format).join(name)).unwrap()).unwrap()
}

/// Removes the prose in a `why` response. It is generated for each request, so its wording may change.
fn remove_explanation_messages(response: &mut Value) {
    for event in response["events"].as_array_mut().unwrap() {
        for explanation in event["verdicts"].as_array_mut().unwrap() {
            explanation.as_object_mut().unwrap().retain(|field, _| field != "message" && field != "notes");
        }
    }
}

/// A later release may add fields to a response, and upgrade the built-in workflows.
async fn assert_responses_match_fixture(app: &TestApp, format: u32, skipped_paths: &[&str]) {
    let mut responses = read_fixture(format, "answers.json");
    remove_explanation_messages(&mut responses["why?about=ENG-1"]);
    for (path, expected) in responses.as_object().unwrap() {
        if !skipped_paths.contains(&path.as_str()) {
            // The upgrade's entries would otherwise move the stored ones to the second page.
            let actual = app.get(if path == "audit" { "audit?limit=100" } else { path }).await;
            let [actual, expected] = [actual, expected.clone()].map(|response| omit_builtins(path, response));
            assert_json_fields(&actual, &expected, path);
        }
    }
}

/// Removes the built-in workflows from the list of workflows, and their upgrade from the audit log.
fn omit_builtins(path: &str, mut response: Value) -> Value {
    let builtins = build_default_workflows();
    let is_builtin = |item: &Value| match path {
        "workflows" => builtins.iter().any(|(name, _)| item["name"] == *name),
        "audit" => builtins.iter().any(|(name, _)| item["target"] == format!("workflows/{name}")),
        _ => false,
    };
    if let Some(Value::Array(items)) = response.get_mut("items") {
        items.retain(|item| !is_builtin(item));
    }
    response
}

pub fn copy_data_directory(format: u32) -> TempDir {
    let copy = tempfile::tempdir().unwrap();
    for name in ["beckon.db", "queues.db", "secret.key"] {
        std::fs::copy(get_fixture_directory(format).join(name), copy.path().join(name)).unwrap();
    }
    copy
}

pub fn open_data_directory(format: u32, clock: Arc<FakeClock>) -> Backend {
    let copy = copy_data_directory(format);
    Backend::Local(LocalBackend::open(copy.path(), clock).unwrap(), copy)
}

pub async fn open_dynamodb_table(format: u32, clock: Arc<FakeClock>) -> Backend {
    let aws = FakeAws::start(clock).await;
    for item in read_fixture(format, "table.json").as_array().unwrap() {
        let put = json!({"TableName": dynamodb::TABLE, "Item": item});
        aws.state().table.put_item(serde_json::from_value(put).unwrap()).unwrap();
    }
    Backend::Aws(aws)
}

#[tokio::test]
async fn data_directory_of_every_format_opens_and_work_continues() {
    for format in 1..=FORMAT {
        let clock = FakeClock::new();
        let backend = open_data_directory(format, clock.clone());
        let app = TestApp::from_server(TestServer::start_on(clock, backend, Retention::default()).await).await;
        assert_responses_match_fixture(&app, format, &[]).await;

        app.server().clock.advance(MINUTE);
        // The fixture's connection URL points to a server that no longer exists, so the work queue is not consumed.
        app.post_signed_webhook(SECRET, read_fixture(format, "webhook.json").to_string())
            .await
            .unwrap()
            .expect_success();
        app.server().consume_batch(beckon_engine::ports::Queue::Events, 10).await;
        assert_eq!(app.list_log_reasons("bugs").await, ["matched", "matched", "matched", "duplicate"]);
        assert_eq!(app.create_agent("builder", &["engineer"]).await.start_job().await.job["ticket"]["key"], "ENG-2");
        assert_eq!(app.post("jobs", json!({"workflow": "fix"})).await["id"], 4);
        app.server().clock.advance(60 * MINUTE);
        assert_eq!(app.audit_deliveries().await, []);
    }
}

#[tokio::test]
async fn dynamodb_table_of_every_format_opens() {
    for format in 1..=FORMAT {
        let clock = FakeClock::new();
        let backend = open_dynamodb_table(format, clock.clone()).await;
        let app = TestApp::from_server(TestServer::start_on(clock, backend, Retention::default()).await).await;
        assert_responses_match_fixture(&app, format, &["queues"]).await;
    }
}

#[tokio::test]
#[ignore = "writes the fixture of a new format"]
async fn write_format_fixture() {
    let (mut app, output_directory) = (TestApp::start_local().await, get_fixture_directory(FORMAT));
    app.secret = SECRET.to_owned();
    app.connect_jira().await;
    app.enable_requests("jira", json!({"projects": [{"connection": "jira", "key": "ENG"}]})).await;
    app.save_playbook_rule("bugs", json!({"project": "ENG"}), json!({})).await;
    app.save_rule("paused", json!({"project": "OPS"})).await;
    app.save_rule("nightly", json!({"source": "cron", "cron": "0 2 * * *"})).await;
    app.post("rules/paused/pause", json!({})).await;
    let (bug, agent) = (app.jira.create_bug("ENG-1"), app.create_agent("builder", &["engineer"]).await);
    app.deliver_jira_webhook(&bug).await;
    let lease = agent.start_job().await;
    lease.send("transcript", json!({"part": 0, "text": "Reading the ticket.\n"})).await.expect_success();
    lease.complete(json!({"verdict": "succeeded", "summary": "Fixed.", "cost": 0.25})).await.expect_success();
    for event in [
        app.jira.create_bug("ENG-2"),
        app.jira.create_bug("OPS-1"),
        app.jira.add_comment(REPORTER, "ENG-1", "@beckon fix"),
    ] {
        app.deliver_jira_webhook(&event).await;
    }
    app.post_jira_webhook(
        app.jira.create_issue(REPORTER, "ENG-3", "Bug", |bug| bug.blockers = vec!["ENG-2".to_owned()]).to_string(),
    )
    .await
    .expect_success();

    let Backend::Local(_, data) = &app.server().backend else { unreachable!() };
    beckon_local::create_backup(data.path(), &output_directory).unwrap();
    let write = |name, value: &Value| std::fs::write(output_directory.join(name), format!("{value}\n")).unwrap();
    let mut responses = json!({});
    for path in SNAPSHOT_PATHS.split_whitespace() {
        responses[path] = app.get(path).await;
    }
    write("answers.json", &responses);
    write("webhook.json", &bug);

    let aws = FakeAws::start(FakeClock::new()).await;
    let items = app.server().list_backup_records().await.into_iter();
    let items =
        items.filter_map(|record| if let beckon_engine::BackupRecord::Item(item) = record { Some(item) } else { None });
    aws.get_ports(ROOT_ROLE).await.store.put_all(items.collect()).await.unwrap();
    let scan = aws.state().table.scan(serde_json::from_value(json!({"TableName": dynamodb::TABLE})).unwrap());
    write("table.json", &json!(scan.unwrap())["Items"]);
}
