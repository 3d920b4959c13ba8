//! Request floods, store failures and full disks.

use beckon_domain::util::time::MINUTE;
use beckon_engine::ports::Queue;
use beckon_tests::api_client::ApiResponse;
use beckon_tests::cli_process::ADMIN_TOKEN;
use beckon_tests::fakes::jira::*;
use beckon_tests::wait_until;
use serde_json::json;

use crate::harness::aws::AwsFault;
use crate::harness::processes::get_binary;
use crate::harness::test_app::{Backend, TestApp};

async fn enqueue_backlog_then_comment(app: &TestApp, events: usize) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"events": "comment_added"})).await;
    app.put("connections/noisy", json!({"kind": "generic"})).await;
    let path = app.post("connections/noisy/reveal", json!({})).await["path"].take();
    app.drain_queues().await;
    for _ in 0..events {
        ApiResponse::receive(app.build_anonymous_request("POST", path.as_str().unwrap()).body("{}"))
            .await
            .unwrap()
            .expect_success();
    }
    app.jira.create_bug("ENG-1");
    app.post_jira_webhook(app.jira.add_comment(REPORTER, "ENG-1", "Hello").to_string()).await.expect_success();
}

#[tokio::test]
async fn backlog_of_one_connection_does_not_delay_another() {
    const BACKLOG_SIZE: usize = 300;
    const BATCH_SIZE: usize = 10;
    let app = TestApp::start_local().await;
    enqueue_backlog_then_comment(&app, BACKLOG_SIZE).await;
    // The comment needs a lookup, so it passes through the events queue twice.
    for queue in [Queue::Events, Queue::Work, Queue::Events] {
        app.server().consume_batch(queue, BATCH_SIZE).await;
    }
    assert_eq!(app.list_job_tickets().await, ["ENG-1"]);
    assert_eq!(
        app.get("queues").await["events"]["pending"],
        BACKLOG_SIZE - 2 * (BATCH_SIZE - 1),
        "each batch had the comment and backlog events"
    );
    app.assert_clean_state().await;
}

/// SQS fair queues schedule messages by these groups.
#[tokio::test]
async fn messages_on_aws_use_the_connection_as_message_group() {
    let app = TestApp::start_on_aws().await;
    let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
    aws.state().calls = Some(Vec::new());
    enqueue_backlog_then_comment(&app, 1).await;
    app.drain_queues().await;
    let calls = aws.state().calls.take().unwrap();
    let sends = calls.iter().filter(|(role, call, _)| call == "SendMessage" && role != "Api");
    let groups: Vec<_> = sends
        .map(|(.., input)| format!("{} {}", input["QueueUrl"], input["MessageGroupId"]).replace('"', ""))
        .collect();
    assert_eq!(groups[..4], ["events noisy", "events jira", "work jira", "events jira"]);
}

#[tokio::test]
async fn unsigned_flood_costs_one_write_per_minute() {
    let app = TestApp::start_on_aws().await;
    let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
    app.connect_jira().await;
    aws.state().calls = Some(Vec::new());
    for n in 0..120 {
        app.post_signed_webhook("a guess", "{}").await.unwrap().expect_problem(401);
        ApiResponse::receive(app.build_anonymous_request("POST", &format!("/hooks/jira/other-{n}")).body("{}"))
            .await
            .unwrap()
            .expect_problem(404);
        app.server().clock.advance(MINUTE / 60);
    }
    let calls = aws.state().calls.take().unwrap().into_iter().map(|(_, call, _)| call);
    assert_eq!(calls.filter(|call| call != "GetItem").collect::<Vec<_>>(), ["Decrypt", "PutItem", "PutItem"]);
}

#[tokio::test]
async fn unreadable_table_returns_503() {
    let app = TestApp::start_on_aws().await;
    let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
    app.connect_jira().await;
    aws.state().faults.extend([("GetItem", AwsFault::ResponseLost); 8]);
    app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_problem(503);
    ApiResponse::receive(app.build_anonymous_request("GET", "/healthz")).await.unwrap().expect_problem(503);
    app.assert_clean_state().await;
}

/// A file size limit simulates a full disk.
#[tokio::test]
async fn full_disk_returns_503_and_loses_no_acknowledged_event() {
    let (directory, jira) = (tempfile::tempdir().unwrap(), Jira::start().await);
    let mut command = tokio::process::Command::new("sh");
    command.args(["-c", r#"trap '' XFSZ; ulimit -f 2048; exec "$0" beckon serve --listen 127.0.0.1:0 --data "$1""#]);
    command.arg(get_binary().0).arg(directory.path()).env("BECKON_ADMIN_TOKEN", ADMIN_TOKEN).kill_on_drop(true);
    let mut server = get_binary().start_server(command).await;
    server.api.update_settings(json!({"daily_cap": null})).await;
    server.api.put("connections/jira", jira.build_connection("secret", false)).await;
    server.api.put("workflows/fix", json!({"prompt": "Fix it."})).await;
    server
        .api
        .put("rules/bugs", json!({"triggers": [{"source": "jira"}], "action": {"kind": "workflow", "workflow": "fix"}}))
        .await;
    let (mut accepted, mut rejected_count) = (Vec::new(), 0);
    while rejected_count < 10 {
        let response = server
            .api
            .post_signed_webhook("secret", jira.create_bug(&format!("ENG-{}", accepted.len())).to_string())
            .await
            .unwrap();
        match response.status {
            200 => accepted.push(response.body["deliveries"][0].clone()),
            _ => {
                response.expect_problem(503);
                rejected_count += 1;
            }
        }
        assert!(accepted.len() < 1000, "the disk never filled");
    }
    server.child.kill().await.unwrap();

    let server = get_binary().serve(directory.path(), "127.0.0.1:0").await;
    wait_until("the queues are empty", async || server.api.is_idle().await.then_some(())).await;
    let audit = server.api.post("deliveries/audit", json!({"deliveries": accepted})).await;
    assert_eq!((&audit["counts"]["started"], &audit["faults"]), (&json!(accepted.len()), &json!({})));
    assert!(accepted.len() > 10 && server.api.list_all("jobs").await.len() == accepted.len());
}
