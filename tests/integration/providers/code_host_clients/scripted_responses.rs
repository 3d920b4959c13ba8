//! Responses that the stateful fakes never give: large logs on another host, child pipelines and short pages.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use beckon_domain::code_host::{Check, PullRequestSnapshot};
use beckon_tests::LoopbackServer;
use serde_json::{Value, json};

use super::TestConnection;
use super::pull_requests::summarize_checks;

/// Starts a server that answers a request with the JSON whose key its path ends with, or else with 404.
pub(super) async fn serve_json(responses: Value) -> LoopbackServer {
    let handler = async move |uri: Uri| {
        let found = responses.as_object().unwrap().iter().find(|(suffix, _)| uri.path().ends_with(*suffix));
        found.map(|(_, body)| Json(body.clone())).ok_or(StatusCode::NOT_FOUND)
    };
    LoopbackServer::start(Router::new().fallback(handler)).await
}

fn build_snapshot() -> PullRequestSnapshot {
    PullRequestSnapshot { repository: "acme/shop".into(), number: 1, head: "head".into(), ..Default::default() }
}

#[tokio::test]
async fn log_over_the_response_limit_is_read_from_another_host_without_credentials() {
    let received_headers = Arc::new(Mutex::new(Vec::new()));
    let recorded_headers = received_headers.clone();
    let serve_log = async move |headers: HeaderMap| {
        recorded_headers.lock().unwrap().push(headers);
        format!("{}\n", "a".repeat(999)).repeat(20_000) + "##[error]expected 3\nPost job cleanup.\n"
    };
    let storage = LoopbackServer::start(Router::new().fallback(serve_log)).await;
    let location = format!("{}/log?signature=abc", storage.url);
    let redirect = async move || (StatusCode::FOUND, [("location", location)]);
    let router = Router::new().route("/repos/acme/shop/actions/jobs/7/logs", axum::routing::get(redirect));
    let api = LoopbackServer::start(router).await;

    let connection = TestConnection::new("github", &api.url);
    let tracker = connection.create_tracker();
    let check = Check { log_id: Some("job/7".into()), ..Check::default() };
    let log = tracker.require_code_host().unwrap().read_check_log("acme/shop", &check, 100).await.unwrap();
    assert_eq!(log, "[…]\n##[error]expected 3");
    let has_credentials = |headers: &HeaderMap| headers.contains_key("authorization");
    assert_eq!(Vec::from_iter(received_headers.lock().unwrap().iter().map(has_credentials)), [false]);
}

#[tokio::test]
async fn merged_results_pipeline_reports_the_failed_job_of_its_child_pipeline() {
    let build_trigger = |id: u64, name: &str, project_id: u64| {
        let downstream = json!({"id": id, "project_id": project_id, "status": "failed"});
        json!({"id": id, "name": name, "status": "failed", "downstream_pipeline": downstream})
    };
    for (parent_sha, expected) in
        [("head", &["backend / test failed", "deploy failed", "lint passed"][..]), ("earlier-head", &[])]
    {
        let pipeline =
            json!({"id": 1, "project_id": 5, "sha": "merge", "ref": "refs/merge-requests/1/merge", "status": "failed"});
        let server = serve_json(json!({
            "/merge_requests/1": {"sha": "head", "head_pipeline": pipeline},
            "/commits/merge": {"parent_ids": ["base", parent_sha]},
            "/pipelines/1/jobs": [{"id": 10, "name": "lint", "status": "failed", "allow_failure": true}],
            "/pipelines/1/bridges": [build_trigger(2, "backend", 5), build_trigger(3, "deploy", 6)],
            "/pipelines/2/jobs": [{"id": 20, "name": "test", "status": "failed"}],
            "/pipelines/3/jobs": [{"id": 30, "name": "confidential", "status": "failed"}],
        }))
        .await;
        let connection = TestConnection::new("gitlab", &server.url);
        let checks = connection.create_tracker().require_code_host().unwrap().list_checks(&build_snapshot()).await;
        assert_eq!(summarize_checks(&checks.unwrap()), expected);
    }
}

#[tokio::test]
async fn short_page_of_discussions_is_not_the_last() {
    let list_discussions = async |uri: Uri| -> Response {
        let (id, next_page) = if uri.query().unwrap().ends_with("&page=1") { (1, "2") } else { (2, "") };
        let discussions = json!([{"id": id, "notes": [{"id": id, "resolvable": true, "resolved": false}]}]);
        ([("x-next-page", next_page)], Json(discussions)).into_response()
    };
    let server = LoopbackServer::start(Router::new().fallback(list_discussions)).await;
    let connection = TestConnection::new("gitlab", &server.url);
    let feedback = connection.create_tracker().require_code_host().unwrap().read_reviews(&build_snapshot()).await;
    assert_eq!(Vec::from_iter(feedback.unwrap().threads.into_iter().map(|thread| thread.id)), ["1", "2"]);
}
