//! Backup of a data directory that is in use, and restore into another deployment.

use std::path::Path;

use beckon_domain::util::time::MINUTE;
use beckon_tests::api_client::ApiResponse;
use beckon_tests::cli_process::capture_output;
use beckon_tests::fakes::jira::*;
use beckon_tests::wait_until;
use serde_json::{Value, json};

use crate::harness::processes::{get_binary, start_server_process};
use crate::harness::test_app::{Backend, TestApp};

pub async fn restore_backup(target: &TestApp, backup: &Path) -> Result<String, String> {
    let mut command = get_binary().build_command(&["restore", backup.to_str().unwrap()]);
    capture_output(command.env("BECKON_URL", &target.url).env("BECKON_TOKEN", &target.token)).await
}

fn create_backup(app: &TestApp, copy: &Path) {
    let Backend::Local(_, directory) = &app.server().backend else { unreachable!() };
    beckon_local::create_backup(directory.path(), copy).unwrap();
}

async fn assert_work_continues_after_restore(target: TestApp) {
    let (source, backup) = (TestApp::start_local().await, tempfile::tempdir().unwrap());
    source.connect_jira().await;
    source.save_rule("bugs", json!({})).await;
    source.delete("playbooks/hotfix").await;
    source.put("connections/app", json!({"kind": "generic"})).await;
    let (path, runner) = (
        source.post("connections/app/reveal", json!({})).await["path"].take(),
        source.create_agent("builder", &["engineer"]).await,
    );
    let (first, long_text) = (source.jira.create_bug("ENG-1"), "A line of a log.\n".repeat(200_000));
    source.deliver_jira_webhook(&first).await;
    source
        .deliver_jira_webhook(
            &source.jira.create_issue(REPORTER, "ENG-2", "Bug", |bug| bug.description.clone_from(&long_text)),
        )
        .await;
    // The backup is taken with this job's reply unsent and the next event still on the queue.
    runner.start_job().await.succeed("Done.").await;
    source.post_jira_webhook(source.jira.create_bug("ENG-3").to_string()).await.expect_success();
    create_backup(&source, backup.path());

    target.update_settings(json!({"public_url": "https://beckon.acme.example"})).await;
    assert!(restore_backup(&target, backup.path()).await.unwrap().starts_with("Restored"));
    assert_eq!(target.get("settings").await["public_url"], "https://beckon.acme.example");
    for list in ["jobs", "deliveries", "rules", "playbooks", "rules/bugs/logs", "jobs?ticket=ENG-2"] {
        assert_eq!(target.list_all(list).await, source.list_all(list).await, "{list}");
    }
    target.post_signed_webhook(&source.secret, first.to_string()).await.unwrap().expect_success();
    ApiResponse::receive(target.build_anonymous_request("POST", path.as_str().unwrap()).body("{}"))
        .await
        .unwrap()
        .expect_success();
    target.advance_clock(3 * MINUTE).await;
    assert_eq!(target.list_field("jobs", "/id").await, [1, 2, 3]);
    assert_eq!(
        (target.list_job_tickets().await, source.jira.list_replies("ENG-1").len()),
        (["ENG-1", "ENG-2", "ENG-3"].map(Value::from).into(), 1)
    );
    assert!(
        beckon_tests::api_client::AgentClient(target.with_token(&runner.0.token))
            .start_job()
            .await
            .get_prompt()
            .contains(long_text.trim())
    );

    assert!(restore_backup(&target, backup.path()).await.unwrap_err().contains("it already has"));
    target.assert_clean_state().await;
}

#[tokio::test]
async fn local_backup_restores_on_aws() {
    assert_work_continues_after_restore(TestApp::start_on_aws().await).await;
}

#[tokio::test]
async fn local_backup_restores_into_another_data_directory() {
    assert_work_continues_after_restore(TestApp::start_local().await).await;
}

#[tokio::test]
async fn partial_restore_blocks_the_api_and_wrong_key_changes_nothing() {
    let (source, target, backup) =
        (TestApp::start_local().await, TestApp::start_on_aws().await, tempfile::tempdir().unwrap());
    source.connect_jira().await;
    create_backup(&source, backup.path());
    let key = std::fs::read(backup.path().join("secret.key")).unwrap();
    std::fs::write(backup.path().join("secret.key"), "the key of another directory").unwrap();
    assert!(restore_backup(&target, backup.path()).await.unwrap_err().contains("cannot be decrypted"));
    target.get("workflows").await;

    std::fs::write(backup.path().join("secret.key"), key).unwrap();
    let Backend::Aws(aws) = &target.server().backend else { unreachable!() };
    aws.state().faults.extend([("BatchWriteItem", crate::harness::aws::AwsFault::Throttled); 4]);
    assert!(restore_backup(&target, backup.path()).await.unwrap_err().contains("run it again"));
    assert!(
        target.call("GET", "workflows", Value::Null).await.expect_problem(503).contains("a restore has not finished")
    );
    restore_backup(&target, backup.path()).await.unwrap();
    assert_eq!(target.list_all("workflows").await, source.list_all("workflows").await);
}

#[tokio::test]
async fn backup_under_load_contains_every_acknowledged_event() {
    let ((server, directory), jira) = (start_server_process().await, Jira::start().await);
    server.api.update_settings(json!({"daily_cap": null})).await;
    server.api.put("connections/jira", jira.build_connection("secret", false)).await;
    server
        .api
        .put("rules/bugs", json!({"triggers": [{"source": "jira"}], "action": {"kind": "workflow", "workflow": "fix"}}))
        .await;
    let send = async |n| {
        server
            .api
            .post_signed_webhook("secret", jira.create_bug(&format!("ENG-{n}")).to_string())
            .await
            .unwrap()
            .expect_success()["deliveries"][0]
            .take()
    };
    let accepted = futures::future::join_all((0..100).map(send)).await;
    let [data, copy] = ["data", "copy"].map(|name| directory.path().join(name).to_str().unwrap().to_owned());
    let arguments = ["backup", &copy, "--data", &data];
    tokio::join!(server.run(&arguments), futures::future::join_all((100..200).map(send))).0.unwrap();
    assert!(server.run(&arguments).await.unwrap_err().contains("is not empty"));

    let restored_server = get_binary().serve(copy.as_ref(), "127.0.0.1:0").await;
    wait_until("its queue is empty", async || restored_server.api.is_idle().await.then_some(())).await;
    let audit = restored_server.api.post("deliveries/audit", json!({"deliveries": accepted})).await;
    assert_eq!((&audit["counts"]["started"], &audit["faults"]), (&json!(100), &json!({})));
}

#[tokio::test]
async fn truncated_backup_is_rejected_as_a_data_directory() {
    let (app, copy) = (TestApp::start_local().await, tempfile::tempdir().unwrap());
    let Backend::Local(_, directory) = &app.server().backend else { unreachable!() };
    let mut command = tokio::process::Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; ulimit -f 1; exec "$0" beckon backup "$1" --data "$2""#]);
    assert!(capture_output(command.arg(get_binary().0).args([copy.path(), directory.path()])).await.is_err());
    let startup_result =
        capture_output(&mut get_binary().build_command(&["serve", "--data", copy.path().to_str().unwrap()])).await;
    assert!(startup_result.unwrap_err().contains("is an incomplete backup"));
}

#[tokio::test]
async fn backlog_of_several_batches_starts_jobs_in_order() {
    let (source, backup) = (TestApp::start_local().await, tempfile::tempdir().unwrap());
    source.connect_jira_without_token().await;
    source.update_settings(json!({"daily_cap": null})).await;
    source.save_rule("bugs", json!({})).await;
    let keys: Vec<_> = (1..=400).map(|n| format!("ENG-{n}")).collect();
    for key in &keys {
        source.post_jira_webhook(source.jira.create_bug(key).to_string()).await.expect_success();
    }
    create_backup(&source, backup.path());
    let server = get_binary().serve(backup.path(), "127.0.0.1:0").await;
    wait_until("its queue is empty", async || server.api.is_idle().await.then_some(())).await;
    let mut jobs = server.api.list_all("jobs").await;
    jobs.sort_by_key(|job| job["id"].as_u64());
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| job["ticket"]["key"].as_str().unwrap())), keys);
}

#[tokio::test]
async fn corrupt_message_becomes_a_dead_letter_and_blocks_no_other() {
    let (source, backup) = (TestApp::start_local().await, tempfile::tempdir().unwrap());
    source.connect_jira_without_token().await;
    for key in ["ENG-1", "ENG-2"] {
        source.post_jira_webhook(source.jira.create_bug(key).to_string()).await.expect_success();
    }
    create_backup(&source, backup.path());
    let truncate_statement = "UPDATE messages SET body = substr(body, 1, 40) WHERE id = (SELECT max(id) FROM messages)";
    rusqlite::Connection::open(backup.path().join("queues.db")).unwrap().execute(truncate_statement, []).unwrap();
    let server = get_binary().serve(backup.path(), "127.0.0.1:0").await;
    let is_drained =
        async || (server.api.get("queues").await["events"] == json!({"pending": 0, "dead": 1})).then_some(());
    wait_until("the queue is empty", is_drained).await;
    assert_eq!(server.api.list_all("deliveries").await.len(), 1);
}

#[tokio::test]
async fn missing_secret_key_is_reported_and_secrets_can_be_rotated() {
    let (source, backup) = (TestApp::start_local().await, tempfile::tempdir().unwrap());
    source.put("connections/app", json!({"kind": "generic"})).await;
    create_backup(&source, backup.path());
    std::fs::remove_file(backup.path().join("secret.key")).unwrap();
    let startup_result =
        capture_output(&mut get_binary().build_command(&["serve", "--data", backup.path().to_str().unwrap()])).await;
    assert!(startup_result.unwrap_err().contains("secret.key is missing"));

    std::fs::write(backup.path().join("secret.key"), "a key that was made afresh").unwrap();
    let server = get_binary().serve(backup.path(), "127.0.0.1:0").await;
    assert!(server.api.get("doctor").await.to_string().contains("cannot be decrypted"));
    let path = server.api.post("connections/app/rotate", json!({})).await["path"].take();
    ApiResponse::receive(server.api.build_anonymous_request("POST", path.as_str().unwrap()).body("{}"))
        .await
        .unwrap()
        .expect_success();
}
