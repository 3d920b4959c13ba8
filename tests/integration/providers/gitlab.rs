//! GitLab merge requests, notes, pipelines and webhook signing.

use beckon_domain::util::time::MINUTE;
use beckon_tests::fakes::code_host::CheckState;
use beckon_tests::fakes::gitlab::*;
use beckon_tests::fakes::server::{FakeServer, to_text};
use serde_json::{Value, json};

use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        merge_request_mention_is_answered_in_its_thread;
    in_process:
        guests_outsiders_and_forks_start_nothing,
        internal_note_gets_an_internal_reply_without_quick_actions,
        failed_pipeline_starts_a_job_on_its_branch,
        branch_pipeline_starts_one_job_on_its_merge_request_by_webhook_and_poll[PollLease],
        signing_token_connection_rejects_plain_token,
}

pub async fn connect_gitlab(app: &TestApp, more: Value) -> FakeServer<GitLab> {
    let gitlab = app.connect_provider(|gitlab: &FakeServer<GitLab>| gitlab.build_connection(more)).await;
    app.put("workspaces/shop", json!({"repositories": [{"name": "acme/web/shop"}]})).await;
    gitlab
}

async fn merge_request_mention_is_answered_in_its_thread(app: &TestApp) {
    let gitlab = connect_gitlab(app, json!({})).await;
    app.enable_requests("gitlab", json!({"repositories": [{"name": "acme/web/shop"}]})).await;
    gitlab.open_merge_request(DEVELOPER, "");
    app.deliver_webhook(&gitlab.add_note(DEVELOPER, 1, "@beckon fix", false)).await;
    assert_eq!(app.complete_all_jobs().await, ["acme/web/shop!1"]);
    assert_eq!(Vec::from_iter(gitlab.list_replies().iter().map(|reply| &reply["discussion_id"])), ["d700"; 2]);
}

async fn guests_outsiders_and_forks_start_nothing(app: &TestApp) {
    let gitlab = connect_gitlab(app, json!({})).await;
    app.save_rule("new", json!({"source": "gitlab", "events": "pr_opened", "base_branch": "main"})).await;
    for who in [STRANGER, GUEST, BECKON, DEVELOPER] {
        app.advance_clock(MINUTE).await;
        app.deliver_webhook(&gitlab.open_merge_request(who, "")).await;
    }
    assert_eq!(app.list_log_reasons("new").await, ["outsider", "outsider", "own_event", "matched"]);
}

async fn internal_note_gets_an_internal_reply_without_quick_actions(app: &TestApp) {
    let gitlab = connect_gitlab(app, json!({})).await;
    app.save_rule("asked", json!({"source": "gitlab", "mention": true})).await;
    gitlab.open_merge_request(DEVELOPER, "");
    app.deliver_webhook(&gitlab.add_note(DEVELOPER, 1, "@beckon look", true)).await;
    assert_eq!(gitlab.lock_state().awards, ["merge_requests/1/notes/700 eyes"]);
    app.create_agent("builder", &["engineer"]).await.start_job().await.succeed("Fine.\n\n/merge").await;
    app.drain_queues().await;
    assert_eq!(gitlab.list_replies()[0]["internal"], true);
    assert!(to_text(&gitlab.list_replies()[0]["body"]).lines().all(|line| !line.starts_with('/')));
}

async fn failed_pipeline_starts_a_job_on_its_branch(app: &TestApp) {
    let gitlab = connect_gitlab(app, json!({})).await;
    app.save_rule("red", json!({"source": "gitlab", "events": "checks_failed", "branch": "main"})).await;
    for status in ["running", "success", "failed"] {
        app.deliver_webhook(&gitlab.finish_pipeline(status)).await;
    }
    assert_eq!(app.complete_all_jobs().await, ["acme/web/shop@main"]);
    assert!(app.list_all("reports").await.is_empty());
}

async fn branch_pipeline_starts_one_job_on_its_merge_request_by_webhook_and_poll(app: &TestApp) {
    let gitlab = connect_gitlab(app, json!({"poll": true})).await;
    app.save_rule("red", json!({"source": "gitlab", "events": "checks_failed", "base_branch": "main"})).await;
    gitlab.open_merge_request(DEVELOPER, "");
    let webhooks = gitlab.capture_webhooks(|repository| repository.set_check("topic", "test", CheckState::Failed, ""));
    app.deliver_webhook(&webhooks[0]).await;
    assert_eq!(app.list_job_tickets().await, ["acme/web/shop!1"]);
    app.advance_clock(3 * MINUTE).await;
    assert_eq!(app.list_job_tickets().await, ["acme/web/shop!1"]);
}

async fn signing_token_connection_rejects_plain_token(app: &TestApp) {
    let secret = "whsec_c2lnbmluZy10b2tlbi1mb3ItdGVzdHMtb25seQ==";
    let gitlab = connect_gitlab(app, json!({"webhook_secret": secret})).await;
    gitlab.finish_pipeline("failed").post(app, secret, gitlab.now()).await.expect_problem(401);
    for _ in 0..2 {
        app.post("connections/gitlab/webhook", json!({"url": "https://beckon.example"})).await;
    }
    let [hook] = &gitlab.lock_state().webhooks.clone()[..] else { panic!("one webhook is kept up to date") };
    assert_eq!((&hook["signing_token"], &hook["token"]), (&json!(secret), &Value::Null));
}
