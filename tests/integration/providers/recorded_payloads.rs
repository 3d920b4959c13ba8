//! Parsing of recorded public payloads, which are stored outside this repository in the directory `BECKON_PAYLOADS`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use beckon_sources::ConnectionRef;
use beckon_sources::providers::notion;
use beckon_tests::wait_until;
use serde_json::{Value, json};

use crate::harness::json::assert_json_fields;
use crate::harness::processes::{build_single_job_runner, get_binary};
use crate::harness::test_app::TestApp;

fn get_jira_directory() -> PathBuf {
    PathBuf::from(std::env::var("BECKON_PAYLOADS").expect("BECKON_PAYLOADS is set")).join("jira")
}

/// Model-labelled from each file: the fields that its single event must have.
fn list_expected_jira_events() -> Vec<(&'static str, Value)> {
    const ADMIN: &str = "000000000000000000000a01";
    let on_tes_41 = |mut event: Value, status: &str| {
        event["actor"] = json!({"account": {"id": ADMIN, "name": "Test User"}, "standing": "member"});
        let ticket =
            [("id", json!("10040")), ("key", json!("TES-41")), ("project", json!({"id": "10000", "name": "TES"}))];
        let kind = [("issue_type", json!({"id": "10001", "name": "Story"})), ("status", json!({"name": status}))];
        ticket.into_iter().chain(kind).for_each(|(field, value)| event["ticket"][field] = value);
        event
    };
    let updated = |change: &str, kind: &str, added: Value, ticket: Value, status| {
        on_tes_41(
            json!({"key": change, "kind": kind, "labels_added": added, "comment": null, "ticket": ticket}),
            status,
        )
    };
    let commented = |key: &str, body: &str, edited: bool| {
        let comment = json!({"id": "10019", "body": body, "edited": edited, "internal": false, "mentions": []});
        let missing = ["labels", "description", "blockers", "components"];
        let ticket = json!({"summary": "Unit test summary 1", "missing": missing});
        on_tes_41(json!({"key": key, "kind": "comment_added", "comment": comment, "ticket": ticket}), "To Do")
    };
    let prjx_14 = json!({
        "id": "10013", "key": "PRJX-14", "project": {"name": "PRJX"}, "issue_type": {"name": "Story"},
        "status": {"name": "To Do"}, "assignee": {"id": "user.a", "name": "User A"}, "labels": [], "missing": null,
    });
    let by_user_a = |key: &str, body: &str, edited: bool, ticket: &Value| {
        json!({
            "key": key, "kind": "comment_added", "actor": {"account": {"id": "user.a"}},
            "comment": {"body": body, "edited": edited}, "ticket": ticket,
        })
    };
    let created = json!({"key": "created", "kind": "issue_created", "at": "2019-02-16T03:01:53.023Z", "ticket": {
        "summary": "Unit test summary", "description": "Unit test description, not that long",
        "labels": ["test-label"], "assignee": null, "missing": null, "priority": "High", "components": ["COMP-1"],
    }});
    let mentions = json!({
        "key": "comment/10003", "kind": "comment_added", "actor": {"account": {"name": "User A"}, "standing": "member"},
        "comment": {"mentions": ["000000000000000000000b01", "000000000000000000000b02"], "handles": []},
        "ticket": {
            "id": "10002", "key": "SB-1", "summary": "asdasd", "project": {"name": "SB", "aliases": ["scrum board"]},
        },
    });
    vec![
        ("cloud-issue-created", on_tes_41(created, "To Do")),
        (
            "cloud-issue-updated-labels",
            updated("change/10233", "issue_updated", json!(["sad"]), json!({"labels": ["sad", "test-label"]}), "To Do"),
        ),
        (
            "cloud-issue-updated-assigned",
            updated("change/10230", "issue_assigned", Value::Null, json!({"assignee": {"id": ADMIN}}), "To Do"),
        ),
        (
            "cloud-issue-updated-unassigned",
            updated("change/10231", "issue_updated", Value::Null, json!({"assignee": null}), "To Do"),
        ),
        ("cloud-issue-updated-status", updated("change/10227", "issue_updated", Value::Null, json!({}), "In Progress")),
        ("cloud-comment-created", commented("comment/10019", "Added a comment", false)),
        (
            "cloud-comment-updated",
            commented("comment/10019/edit/1550286728432", "Added a comment, then edited it", true),
        ),
        ("cloud-comment-created-account-mentions", mentions),
        (
            "dc-comment-pair-1-comment-created",
            by_user_a("comment/10082", "unik", false, &json!({"id": "10013", "key": ""})),
        ),
        ("dc-comment-pair-2-issue-updated", by_user_a("comment/10082", "unik", false, &prjx_14)),
        (
            "dc-issue-updated-comment-edited",
            by_user_a("comment/10084/edit/1559609613665", "and higher eeven higher", true, &prjx_14),
        ),
    ]
}

#[tokio::test]
#[ignore = "needs the recorded payloads"]
async fn every_jira_payload_parses_to_its_expected_event() {
    let app = TestApp::start_local().await;
    app.connect_jira_without_token().await;
    let files = get_jira_directory().read_dir().unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let recorded: BTreeSet<_> = files.filter(|file| file.ends_with(".json")).collect();
    assert_eq!(recorded, list_expected_jira_events().iter().map(|(name, _)| format!("{name}.json")).collect());

    for (name, event) in list_expected_jira_events() {
        let ids = app
            .post_jira_webhook(std::fs::read(get_jira_directory().join(format!("{name}.json"))).unwrap())
            .await
            .expect_success()["deliveries"]
            .take();
        app.drain_queues().await;
        let [Value::String(id)] = &ids.as_array().unwrap()[..] else { panic!("{name} gave {ids}") };
        assert_json_fields(&app.get(&format!("deliveries/{id}")).await["event"], &event, name);
    }
    app.assert_clean_state().await;
}

#[tokio::test]
#[ignore = "needs the recorded payloads"]
async fn recorded_jira_issue_produces_a_succeeded_job() {
    let data = tempfile::tempdir().unwrap();
    let server = get_binary().serve(data.path(), "127.0.0.1:0").await;
    let api = &server.api;
    api.put("connections/jira", json!({"kind": "jira", "url": "https://jira.example", "webhook_secret": "s"})).await;
    api.put("workflows/fix", json!({"prompt": "Fix it."})).await;
    let triggers = json!([{"source": "jira", "events": ["issue_created"], "project": "TES", "issue_type": "Story"}]);
    api.put("rules/stories", json!({"triggers": triggers, "action": {"kind": "workflow", "workflow": "fix"}})).await;
    api.post_signed_webhook("s", std::fs::read(get_jira_directory().join("cloud-issue-created.json")).unwrap())
        .await
        .unwrap()
        .expect_success();

    let _runner = build_single_job_runner(&server, "grep Summary:").await.spawn().unwrap();
    let listed = async || server.run(&["jobs", "list"]).await.ok().filter(|list| list.contains("succeeded"));
    let list = wait_until("the job has succeeded", listed).await;
    assert!(list.contains("TES-41") && list.contains("Summary: Unit test summary"), "{list}");
}

#[test]
#[ignore = "needs the recorded payloads"]
fn every_chat_payload_parses_to_its_text_or_is_ignored() {
    // Model-labelled: the message text, and whether it addresses Beckon.
    let expected = [
        ("slack/app_mention", "1", true),
        ("slack/message.mention", "1", true),
        ("slack/message.channel_link", "Can you see the name of this channel: #C00FAKECHAN2?", true),
        ("slack/message.im", "hello hello", true),
        ("slack/message.thread_reply", "2", false),
        ("teams/message.channel_mention", "test", true),
        ("teams/message.mention_entity_without_text", "Hey", true),
        ("teams/message.personal", "Hey", true),
        ("teams/message.thread_reply", "Hi", false),
    ];
    for kind in ["slack", "teams"] {
        let connection = serde_json::from_value(json!({"body": {"kind": kind, "tenant_id": "a-tenant"}})).unwrap();
        let files =
            std::fs::read_dir(get_jira_directory().with_file_name(kind)).unwrap().map(|entry| entry.unwrap().path());
        for file in files.filter(|file| file.extension().is_some_and(|extension| extension == "json")) {
            let name = format!("{kind}/{}", file.file_stem().unwrap().display());
            let event = beckon_sources::parse(
                ConnectionRef { name: kind, connection: &connection },
                &Default::default(),
                &std::fs::read(&file).unwrap(),
            )
            .unwrap()
            .events
            .pop();
            let read = event.map(|event| (event.comment.unwrap().body, event.chat.unwrap().addressed));
            let expected_entry = expected.iter().find(|(file_name, ..)| *file_name == name);
            assert_eq!(read, expected_entry.map(|(_, text, addressed)| ((*text).to_owned(), *addressed)), "{name}");
        }
    }
}

/// Returns the file stem and body of each recorded payload of provider `kind`.
fn read_payloads(kind: &str) -> Vec<(String, Value)> {
    let files =
        std::fs::read_dir(get_jira_directory().with_file_name(kind)).unwrap().map(|entry| entry.unwrap().path());
    let read = |file: PathBuf| {
        (
            file.file_stem().unwrap().display().to_string(),
            serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap(),
        )
    };
    files.filter(|file| file.extension().is_some_and(|extension| extension == "json")).map(read).collect()
}

/// Parses `body` and summarizes each event. The name of a GitHub `file` starts with its `X-GitHub-Event` value.
fn parse_webhook(kind: &str, file: &str, body: &Value) -> Result<Vec<String>, String> {
    let connection = serde_json::from_value(json!({"body": {"kind": kind, "url": "https://site.example"}})).unwrap();
    let headers =
        [("x-github-event".parse().unwrap(), file.split('.').next().unwrap().parse().unwrap())].into_iter().collect();
    let events = beckon_sources::parse(
        ConnectionRef { name: kind, connection: &connection },
        &headers,
        body.to_string().as_bytes(),
    )?
    .events;
    let summarize_event = |event: &beckon_domain::event::Event| {
        let key = event.ticket.as_ref().map_or("", |ticket| &ticket.key);
        format!("{} {key} {} {}", event.kind, event.key.get(..20).unwrap_or(&event.key), event.actor.account.name)
    };
    Ok(events.iter().map(summarize_event).collect())
}

/// Model-labelled from the files: a file name prefix, and the event's kind, ticket, key prefix and actor. The first
/// matching prefix applies. An empty value means that the payload produces no event.
const EXPECTED_EVENTS: &[(&str, &str)] = &[
    ("github/check_run.completed.1", "checks_failed Codertocat/Hello-World#2 checks/ec26c3e57ca3a Codertocat"),
    ("github/check_run.completed", "repository_activity Codertocat/Hello-World#2 activity/check/12862 Codertocat"),
    ("github/check_suite.completed.1", "checks_passed Codertocat/Hello-World@main checks/ec26c3e57ca3a Codertocat"),
    ("github/check_suite.completed", "checks_passed Codertocat/Hello-World#2 checks/ec26c3e57ca3a Codertocat"),
    ("github/workflow_run.completed", "checks_passed octo-org/octo-repo@master checks/3484a3fb816e0 Codertocat"),
    ("github/issue_comment.created", "comment_added Codertocat/Hello-World#1 comment/492700400 Codertocat"),
    ("github/issue_comment.edited", "comment_added Codertocat/Hello-World#1 comment/492700400/ed Codertocat"),
    ("github/issues.edited", "issue_updated Codertocat/Hello-World#1 edited Codertocat"),
    ("github/issues.labeled", "issue_updated Codertocat/Hello-World#1 label/bug Codertocat"),
    ("github/issues.opened", "issue_created Codertocat/Hello-World#1 opened Codertocat"),
    ("github/issues.reopened", "status_changed Codertocat/Hello-World#1 reopened Codertocat"),
    ("github/pull_request.closed", "pr_closed Codertocat/Hello-World#2 closed Codertocat"),
    ("github/pull_request.converted", "repository_activity Codertocat/Hello-World#2 activity/converted_t Codertocat"),
    ("github/pull_request.labeled", "pr_labeled Codertocat/Hello-World#2 label/bug Codertocat"),
    ("github/pull_request.opened", "pr_opened Codertocat/Hello-World#2 opened Codertocat"),
    ("github/pull_request.ready_for_review", "pr_ready_for_review Codertocat/Hello-World#2 ready Codertocat"),
    ("github/pull_request.reopened", "status_changed Codertocat/Hello-World#2 reopened Codertocat"),
    ("github/pull_request.synchronize", "pr_updated Codertocat/Hello-World#2 head/ec26c3e57ca3a95 Codertocat"),
    (
        "github/pull_request_review.dismissed",
        "repository_activity Codertocat/Hello-World#2 activity/dismissed/1 Codertocat",
    ),
    ("github/pull_request_review.submitted", "review_submitted Codertocat/Hello-World#2 review/237895671 Codertocat"),
    (
        "github/pull_request_review_comment.created",
        "comment_added Codertocat/Hello-World#2 review/237895671 Codertocat",
    ),
    (
        "github/pull_request_review_comment.edited",
        "comment_added Codertocat/Hello-World#2 comment/284312630/ed Codertocat",
    ),
    ("github/push.with-n", "push Codertocat/Hello-World@master push/000000000000000 Codertocat"),
    ("github/push", "ref_deleted Codertocat/Hello-World@simple-tag push/6113728f27ae82c Codertocat"),
    ("github/", ""),
    ("gitlab/issue.open", "issue_created gitlabhq/gitlab-test#23 opened root"),
    ("gitlab/merge_request.open", "pr_opened gitlabhq/gitlab-test!1 opened root"),
    (
        "gitlab/note.commit",
        "comment_added gitlabhq/gitlab-test@cfe32cf61b73a0d5e9f13e774abde7ff789b1660 comment/1243 root",
    ),
    ("gitlab/note.merge_request", "comment_added gitlab-org/gitlab-test!1 comment/1244 root"),
    ("gitlab/note", "comment_added gitlab-org/gitlab-test#17 comment/1241 root"),
    ("gitlab/pipeline", "checks_passed gitlab-org/gitlab-test!1 checks/bcbb5ec396a2c root"),
    ("gitlab/job", ""),
    ("gitlab/push", "repository_activity mike/diaspora@master activity/push/da1560 "),
    ("linear/comment-create-on-document", ""),
    ("linear/comment-create", "comment_added WEB-46 comment/c7cafc52-994 User A"),
    ("linear/comment-update", "comment_added WEB-46 comment/c7cafc52-994 User A"),
    ("linear/example-comment-create", "comment_added ENG-142 comment/d3f9b0a2-4c1 User C"),
    ("linear/example-issue-update-label-added", "issue_updated ENG-142 updated John Doe"),
    ("linear/issue-create", "issue_created WEB-42 created 674c90c8-35ea-454d-8ca4-5548258fd795"),
    ("linear/issue-remove", "status_changed KOR-12 removed Linear"),
    ("linear/issue-update-assigned", "issue_assigned KOR-11 updated Linear"),
    ("linear/issue-update-four-labels", "issue_updated WEB-44 updated Linear"),
    ("figma/DEV_MODE", "dev_status_changed ExampleFileKey00000001#node-id=12-34 status/READY_FOR_DEV Example Designer"),
    ("figma/FILE_COMMENT.mention", "comment_added ExampleFileKey00000001#501 comment/501 Example Designer"),
    ("figma/FILE_COMMENT.reply", "comment_added DGPTIUzgnwZoTJmukb9999#38805422 comment/38809122 Example Designer"),
    ("figma/FILE_UPDATE", "file_updated ExampleFileKey00000001 updated Figma"),
    ("figma/FILE_VERSION", "version_named ExampleFileKey00000001#version-id=701 named Example Designer"),
    ("figma/LIBRARY", "library_published ExampleFileKey00000001 published Example Designer"),
    ("figma/FILE_DELETE", ""),
    ("figma/PING", ""),
];

#[test]
#[ignore = "needs the recorded payloads"]
fn every_other_webhook_parses_to_its_event_or_is_ignored() {
    for kind in ["github", "gitlab", "linear", "figma"] {
        for (file, body) in read_payloads(kind) {
            let (_, expected) =
                EXPECTED_EVENTS.iter().find(|(start, _)| format!("{kind}/{file}").starts_with(start)).unwrap();
            assert_eq!(parse_webhook(kind, &file, &body).unwrap().join("; "), *expected, "{kind}/{file}");
        }
    }
}

fn parse_notion_pages(list: &Value) -> Result<Vec<beckon_domain::ticket::Ticket>, String> {
    let properties = json!({"labels": "Multi-Select", "type": "Select", "blocked_by": "Relation"});
    let connection = serde_json::from_value(json!({"body": {"kind": "notion", "properties": properties}})).unwrap();
    let read = |page| {
        Ok(notion::parse_observation(ConnectionRef { name: "notion", connection: &connection }, page, "Board")?.ticket)
    };
    list["results"].as_array().into_iter().flatten().map(read).collect()
}

#[tokio::test]
#[ignore = "needs the recorded payloads"]
async fn every_notion_response_is_parsed() {
    let app = TestApp::start_local().await;
    for (file, body) in read_payloads("notion") {
        // Model-labelled: the number of pages, and fields of the first page.
        let (count, first) = match &*file {
            "query-empty" | "database-retrieve" => (0, Value::Null),
            "query-page-1-of-2" => (100, json!({"summary": "Page 110"})),
            "query-page-2-of-2" => (10, json!({"summary": "Page 10"})),
            "query-people" => {
                (1, json!({"summary": "Person", "assignee": {"name": "User A", "aliases": ["user.a@example.com"]}}))
            }
            "query-relation" => {
                (1, json!({"summary": "Fan", "assignee": null, "missing": ["description", "blockers"]}))
            }
            "query-select-multi-select" => (3, json!({"labels": ["Backlog"], "issue_type": {"name": "Backlog"}})),
            "query-select-null" => (1, json!({"summary": "", "labels": [], "issue_type": null})),
            "query-tasks-select-status" => (3, json!({"status": {"name": "Done"}, "closed": true})),
            "query-all-property-types" => {
                (2, json!({"id": "38b9ce7b-60a4-810a-a3e0-d0c7fde33f0c", "project": {"name": "Board"}}))
            }
            "comment-create" => {
                let event = json!(notion::parse_comment_event(Default::default(), &body).unwrap());
                assert_json_fields(
                    &event,
                    &json!({"actor": {"standing": "bot"}, "comment": {"body": "This is a test comment."}}),
                    &file,
                );
                continue;
            }
            _ => {
                let code = axum::http::StatusCode::from_u16(body["status"].as_u64().unwrap_or(200) as u16).unwrap();
                let listener = beckon_tests::LoopbackServer::start(
                    axum::Router::new().fallback(async move || (code, axum::Json(body))),
                )
                .await;
                let saved = app
                    .put(&format!("connections/{file}"), json!({"kind": "notion", "url": listener.url, "token": "t"}))
                    .await;
                let status = if code.is_success() {
                    json!({"identity": {"name": "Example Bot"}})
                } else {
                    json!({"health": "failing"})
                };
                assert_json_fields(&saved["status"], &status, &file);
                continue;
            }
        };
        let pages = parse_notion_pages(&body).unwrap();
        assert_eq!(pages.len(), count, "{file}");
        assert_json_fields(&json!(pages.first()), &first, &file);
    }
}

#[test]
#[ignore = "needs the recorded payloads"]
fn corrupted_payloads_never_panic_a_parser() {
    let mut rng = fastrand::Rng::with_seed(7);
    for kind in ["jira", "github", "gitlab", "linear", "figma", "notion", "slack", "teams"] {
        let mut accepted_count = 0;
        for (file, body) in read_payloads(kind).into_iter().filter(|(file, _)| !file.contains("page-1")) {
            for _ in 0..60 {
                let mut corrupted = body.clone();
                for _ in 0..rng.u8(1..6) {
                    crate::ingress::validation::corrupt_random_field(&mut corrupted, &mut rng);
                }
                let parse = || parse_webhook(kind, &file, &corrupted).and(parse_notion_pages(&corrupted));
                let result = std::panic::catch_unwind(parse);
                accepted_count += usize::from(result.unwrap_or_else(|_| panic!("{kind}/{file}: {corrupted}")).is_ok());
            }
        }
        assert!(accepted_count > 0, "every {kind} payload was rejected, so its fields were never read");
    }
}
