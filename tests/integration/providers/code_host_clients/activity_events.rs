//! Changes that fire no rule still yield an event about the pull request or its branch, by webhook and by polling.

use beckon_domain::Time;
use beckon_domain::event::Event;
use beckon_sources::traits::PollRequest;
use beckon_tests::fakes::server::merge_json;
use serde_json::{Value, json};

use super::TestConnection;
use super::scripted_responses::serve_json;

const UPDATED_AT: &str = "2027-01-09T00:10:00Z";

fn summarize_events(events: &[Event]) -> Vec<String> {
    events.iter().map(|event| format!("{} {}", event.kind, event.ticket.as_ref().unwrap().key)).collect()
}

fn parse_webhook(kind: &str, event_name: &str, fields: Value) -> Vec<Event> {
    let repository = json!({"id": 7, "full_name": "acme/shop", "path_with_namespace": "acme/shop"});
    let body = merge_json(json!({"repository": repository, "project": repository}), fields).to_string();
    let headers = [("x-github-event".parse().unwrap(), event_name.parse().unwrap())].into_iter().collect();
    let connection = TestConnection::new(kind, "https://host.example");
    beckon_sources::parse(connection.as_source(), &headers, body.as_bytes()).unwrap().events
}

#[test]
fn github_webhooks_that_fire_no_rule_yield_activity() {
    let pull = json!({"number": 1});
    let branches = json!([{"name": "topic", "commit": {"sha": "a1"}}, {"name": "later", "commit": {"sha": "b2"}}]);
    let build_check_run = |suite_status: &str| {
        let suite = json!({"status": suite_status, "head_branch": "topic"});
        json!({"action": "completed", "check_run": {"conclusion": "success", "head_sha": "a1", "check_suite": suite}})
    };
    let cancelled_suite = json!({"conclusion": "cancelled", "head_branch": "topic"});
    for (event_name, fields, expected) in [
        ("status", json!({"state": "failure", "sha": "a1", "branches": branches}), Some("@topic")),
        ("status", json!({"state": "pending", "sha": "a1", "branches": branches}), None),
        ("check_suite", json!({"action": "completed", "check_suite": cancelled_suite}), Some("@topic")),
        ("check_run", build_check_run("completed"), Some("@topic")),
        ("check_run", build_check_run("in_progress"), None),
        ("pull_request", json!({"action": "edited", "changes": {"base": {}}, "pull_request": pull}), Some("#1")),
        ("pull_request", json!({"action": "edited", "changes": {"body": {}}, "pull_request": pull}), None),
        ("pull_request_review", json!({"action": "dismissed", "pull_request": pull}), Some("#1")),
        ("pull_request_review_thread", json!({"action": "unresolved", "pull_request": pull}), Some("#1")),
    ] {
        let expected = Vec::from_iter(expected.map(|suffix| format!("repository_activity acme/shop{suffix}")));
        assert_eq!(summarize_events(&parse_webhook("github", event_name, fields.clone())), expected, "{fields}");
    }
}

#[test]
fn gitlab_webhooks_that_fire_no_rule_yield_activity() {
    let build_pipeline = |status: &str| json!({"object_kind": "pipeline", "object_attributes": {"status": status, "ref": "topic", "sha": "a1"}});
    let update = json!({"iid": 1, "source_branch": "topic", "action": "update"});
    for (fields, expected) in [
        (json!({"object_kind": "push", "ref": "refs/heads/main", "after": "a1"}), Some("@main")),
        (
            json!({"object_kind": "merge_request", "object_attributes": update, "changes": {"reviewers": {}}}),
            Some("!1"),
        ),
        (build_pipeline("manual"), Some("@topic")),
        (build_pipeline("canceled"), Some("@topic")),
        (build_pipeline("running"), None),
    ] {
        let expected = Vec::from_iter(expected.map(|suffix| format!("repository_activity acme/shop{suffix}")));
        assert_eq!(summarize_events(&parse_webhook("gitlab", "", fields.clone())), expected, "{fields}");
    }
}

#[test]
fn issue_closed_as_not_planned_or_as_a_duplicate_is_cancelled() {
    let is_cancelled = |events: Vec<Event>| events[0].ticket.as_ref().unwrap().cancelled;
    for (reason, expected) in [("completed", false), ("not_planned", true), ("duplicate", true)] {
        let fields = json!({"action": "closed", "issue": {"number": 1, "state": "closed", "state_reason": reason}});
        assert_eq!(is_cancelled(parse_webhook("github", "issues", fields)), expected, "{reason}");
    }
    for original_id in [None, Some(9)] {
        let attributes = json!({"iid": 1, "action": "close", "state": "closed", "duplicated_to_id": original_id});
        let events = parse_webhook("gitlab", "", json!({"object_kind": "issue", "object_attributes": attributes}));
        assert_eq!(is_cancelled(events), original_id.is_some());
    }
}

async fn poll_events(kind: &str, responses: Value) -> Vec<String> {
    let server = serve_json(responses).await;
    let connection = TestConnection::new(kind, &server.url);
    let since: Time = "2027-01-09T00:05:00Z".parse().unwrap();
    let watched = &["acme/shop".to_owned()];
    let request = PollRequest { since, started_at: since, cursor: None, watched, provider_state: &Value::Null };
    let mut page = connection.create_tracker().as_poller().unwrap().poll_changes(&request).await.unwrap();
    assert_eq!(page.partial_failure, None);
    page.events.retain(|event| event.at >= Some(since));
    summarize_events(&page.events)
}

#[tokio::test]
async fn github_poll_reports_a_second_workflow_and_a_commit_status() {
    let build_run = |id: u64| json!({"id": id, "conclusion": "failure", "head_branch": "one", "head_sha": "a1", "updated_at": UPDATED_AT});
    let commit = json!({"oid": "b2", "status": {"contexts": [{"state": "FAILURE", "createdAt": UPDATED_AT}]}});
    let pull = json!({"headRefName": "two", "isCrossRepository": false, "commits": {"nodes": [{"commit": commit}]}});
    let responses = json!({
        "/shop": {"id": 7, "full_name": "acme/shop"}, "/issues": [], "/activity": [],
        "/actions/runs": {"workflow_runs": [build_run(2), build_run(1)]},
        "/graphql": {"data": {"repository": {"pullRequests": {"nodes": [pull]}}}},
    });
    let expected = [
        "checks_failed acme/shop@one",
        "repository_activity acme/shop@one",
        "checks_failed acme/shop@one",
        "repository_activity acme/shop@two",
    ];
    assert_eq!(poll_events("github", responses).await, expected);
}

#[tokio::test]
async fn gitlab_poll_reports_requested_changes_a_push_and_a_blocked_pipeline() {
    let earlier = "2027-01-09T00:00:00Z";
    let pipeline = json!({"id": 1, "status": "manual", "ref": "topic", "sha": "a1", "updated_at": UPDATED_AT});
    let responses = json!({
        "%2Fshop": {"id": 7, "path_with_namespace": "acme/shop"}, "/issues": [], "/resource_label_events": [],
        "/merge_requests": [{"iid": 1, "source_branch": "topic", "created_at": earlier, "updated_at": earlier}],
        "/discussions": [{"notes": [{"system": true, "body": "requested changes", "created_at": UPDATED_AT}]}],
        "/events": [{"created_at": UPDATED_AT, "push_data": {"ref_type": "branch", "ref": "main", "commit_to": "b2"}}],
        "/pipelines": [{"id": 2, "status": "running"}, pipeline], "/pipelines/1": pipeline,
    });
    let expected = ["!1", "@main", "@topic"].map(|suffix| format!("repository_activity acme/shop{suffix}"));
    assert_eq!(poll_events("gitlab", responses).await, expected);
}
