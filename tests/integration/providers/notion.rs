//! Notion pages and comments, by webhook and by polling, and their stored snapshots.

use beckon_domain::util::time::{MINUTE, days};
use beckon_tests::api_client::ApiResponse;
use beckon_tests::fakes::notion::*;
use beckon_tests::fakes::server::{FakeServer, to_text};
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::test_app::TestApp;
use crate::storage::audit_and_erasure::{get_ticket_partition, is_stored, is_text_stored, request_erasure};

backend_tests! {
    all_backends:
        comment_request_is_answered_in_its_discussion;
    in_process:
        polled_page_starts_a_run_and_preexisting_pages_are_ignored[PollLease],
        two_edits_within_a_minute_are_each_detected_once_by_poll_and_webhook[PollLease],
        edit_is_detected_after_a_backward_clock_step,
        new_page_matches_a_rule_edited_before_the_poll[PollLease],
        unchanged_database_of_10000_pages_costs_one_request_per_poll[PollLease],
        assignment_to_a_mention_id_creates_a_task_and_guest_tasks_need_approval,
        verification_token_is_revealed_to_admins_and_never_replaces_a_secret,
        erasure_clears_the_snapshot_without_a_new_creation_event[NonAtomicRequest],
        snapshot_is_deleted_after_retention_and_with_its_connection,
}

async fn connect_notion(app: &TestApp, more: Value) -> FakeServer<Notion> {
    app.connect_provider(|notion: &FakeServer<Notion>| notion.build_connection(more)).await
}

async fn comment_request_is_answered_in_its_discussion(app: &TestApp) {
    let notion = connect_notion(app, json!({})).await;
    app.enable_requests("notion", json!({"projects": [{"connection": "notion", "key": "Tasks"}]})).await;
    notion.create_page(MEMBER, "Bug");
    let comment_webhook = notion.add_comment(MEMBER, 1, "@beckon fix");
    app.deliver_webhook(&comment_webhook).await;
    app.deliver_webhook(&comment_webhook).await;
    let lease = app.create_agent("builder", &["engineer"]).await.start_job().await;
    assert!(lease.get_prompt().contains("The text of the card."));
    lease.succeed(&"`a` 😀 ".repeat(5000)).await;
    app.drain_queues().await;
    assert_eq!(Vec::from_iter(notion.list_replies().iter().map(|reply| &reply["discussion_id"])), ["on-comment-0"; 2]);
}

async fn polled_page_starts_a_run_and_preexisting_pages_are_ignored(app: &TestApp) {
    let notion = FakeServer::<Notion>::start(app.clock()).await;
    notion.create_page(MEMBER, "Bug");
    app.advance_clock(2 * MINUTE).await;
    app.put("connections/notion", notion.build_connection(json!({"properties": {"type": "Kind"}}))).await;
    app.put("workflows/fix", json!({"prompt": "Fix it."})).await;
    app.save_playbook_rule("bugs", json!({"source": "notion", "data_source": "tasks", "issue_type": "Bug"}), json!({}))
        .await;
    notion.set_property(MEMBER, 1, "t", &["urgent"]);
    notion.create_page(MEMBER, "Bug");
    notion.create_page(MEMBER, "Idea");
    app.advance_clock(5 * MINUTE).await;
    assert_eq!(app.complete_all_jobs().await, ["TASK-2"]);
    assert_eq!(notion.lock_state().pages[1]["properties"]["Stage"]["status"]["name"], "Done");
    assert!(to_text(&notion.list_replies()[0]).contains("Done with TASK-2."));
    app.advance_clock(5 * MINUTE).await;
    assert_eq!(app.list_log_reasons("bugs").await, ["matched", "own_event"]);
}

async fn two_edits_within_a_minute_are_each_detected_once_by_poll_and_webhook(app: &TestApp) {
    let notion = connect_notion(app, json!({})).await;
    app.save_rule("tagged", json!({"source": "notion", "label_added": ["one", "two"]})).await;
    app.deliver_webhook(&notion.create_page(MEMBER, "Bug")).await;
    app.server().clock.advance(5 * MINUTE);
    let first = notion.set_property(MEMBER, 1, "t", &["one"]);
    app.advance_clock(MINUTE / 6).await;
    let second = notion.set_property(MEMBER, 1, "t", &["one", "two"]);
    app.advance_clock(5 * MINUTE).await;
    assert_eq!(app.list_job_tickets().await, ["TASK-1"; 2]);
    app.deliver_webhook(&first).await;
    app.deliver_webhook(&second).await;
    app.advance_clock(5 * MINUTE).await;
    assert_eq!(app.list_log_reasons("tagged").await, ["matched"; 2]);
}

async fn edit_is_detected_after_a_backward_clock_step(app: &TestApp) {
    let notion = connect_notion(app, json!({})).await;
    app.save_rule("tagged", json!({"source": "notion", "label_added": "urgent"})).await;
    let created = notion.create_page(MEMBER, "Bug");
    app.server().clock.advance(60 * MINUTE);
    app.deliver_webhook(&created).await;
    app.server().clock.rewind(55 * MINUTE);
    app.deliver_webhook(&notion.set_property(MEMBER, 1, "t", &["urgent"])).await;
    assert_eq!(app.list_job_tickets().await, ["TASK-1"]);
}

async fn new_page_matches_a_rule_edited_before_the_poll(app: &TestApp) {
    let notion = connect_notion(app, json!({})).await;
    app.save_rule("new", json!({"source": "notion"})).await;
    notion.create_page(MEMBER, "Bug");
    app.advance_clock(2 * MINUTE).await;
    app.save_rule("new", json!({"source": "notion", "data_source": "Tasks"})).await;
    app.save_rule("later", json!({"source": "notion"})).await;
    app.put("connections/notion", notion.build_connection(json!({"mention_ids": ["stand-in"]}))).await;
    app.advance_clock(3 * MINUTE).await;
    assert_eq!(
        (app.list_log_reasons("new").await, app.list_log_reasons("later").await),
        (vec![json!("matched")], vec![])
    );
}

async fn unchanged_database_of_10000_pages_costs_one_request_per_poll(app: &TestApp) {
    let notion = FakeServer::<Notion>::start(app.clock()).await;
    (0..10_000).for_each(|_| drop(notion.create_page(MEMBER, "Bug")));
    app.advance_clock(10 * MINUTE).await;
    app.put("connections/notion", notion.build_connection(json!({}))).await;
    app.advance_clock(5 * MINUTE).await;
    // The first poll reads every page. On a slow machine it exceeds its time budget, and later ticks resume it.
    while std::mem::take(&mut notion.lock_state().calls).len() > 1 {
        app.advance_clock(MINUTE / 2).await;
    }
    for _ in 0..3 {
        app.advance_clock(5 * MINUTE).await;
    }
    assert_eq!(notion.lock_state().calls, ["POST /v1/data_sources/board-1/query"; 3]);
    assert_eq!(app.list_items("deliveries").await, EMPTY);
}

async fn assignment_to_a_mention_id_creates_a_task_and_guest_tasks_need_approval(app: &TestApp) {
    let notion = connect_notion(app, json!({"mention_ids": ["stand-in"], "properties": {"type": "Kind"}})).await;
    for (number, who) in [(1, MEMBER), (2, GUEST)] {
        app.deliver_webhook(&notion.create_page(who, "Bug")).await;
        app.deliver_webhook(&notion.set_property(who, number, "o", &[MEMBER, "stand-in"])).await;
    }
    assert_eq!(app.list_field("tasks", "/state").await, ["running", "needs_approval"]);
}

async fn verification_token_is_revealed_to_admins_and_never_replaces_a_secret(app: &TestApp) {
    let notion = connect_notion(app, json!({"webhook_secret": null})).await;
    let post_verification_token = async || {
        ApiResponse::receive(
            app.build_anonymous_request("POST", "/hooks/notion/notion")
                .json(&json!({"verification_token": "secret_1"})),
        )
        .await
        .unwrap()
    };
    post_verification_token().await.expect_success();
    assert!(!app.get("connections/notion").await.to_string().contains("secret_1"));
    assert_eq!(app.post("connections/notion/reveal", json!({})).await["verification_token"], "secret_1");
    app.put("connections/notion", notion.build_connection(json!({}))).await;
    app.advance_clock(2 * MINUTE).await;
    post_verification_token().await.expect_problem(401);
    app.call("POST", "connections/notion/reveal", json!({})).await.expect_problem(409);
}

async fn erasure_clears_the_snapshot_without_a_new_creation_event(app: &TestApp) {
    let notion = connect_notion(app, json!({})).await;
    for (number, request) in [(1, json!({"person": "private-owner"})), (2, json!({"ticket": "task-2"}))] {
        app.deliver_webhook(&notion.create_page(MEMBER, "Bug")).await;
        app.deliver_webhook(&notion.set_property(MEMBER, number, "o", &["private-owner"])).await;
        assert_eq!(request_erasure(app, request).await["counts"]["snapshot"], 1);
        app.advance_clock(5 * MINUTE).await;
        assert_ne!(is_text_stored(app, "private-owner").await, Some(true));
    }
    app.advance_clock(5 * MINUTE).await;
    for label in ["one", "two"] {
        app.deliver_webhook(&notion.set_property(MEMBER, 2, "t", &[label])).await;
    }
    assert_eq!(app.list_field("deliveries?ticket=TASK-2", "/event/key").await, ["edit/2", "edit/3"]);
    assert_eq!(app.list_field("deliveries?ticket=TASK-2", "/event/labels_added").await, [Value::Null, json!(["two"])]);
}

async fn snapshot_is_deleted_after_retention_and_with_its_connection(app: &TestApp) {
    let notion = connect_notion(app, json!({})).await;
    app.deliver_webhook(&notion.create_page(MEMBER, "Bug")).await;
    let partition = get_ticket_partition(app, "TASK-1").await;
    app.advance_clock(days(390)).await;
    assert!(is_stored(app, &partition, "snapshot").await);
    app.advance_clock(days(10)).await;
    assert!(!is_stored(app, &partition, "snapshot").await);

    app.deliver_webhook(&notion.set_property(MEMBER, 1, "t", &["one"])).await;
    assert_eq!(app.list_field("deliveries?ticket=TASK-1", "/event/kind").await, ["issue_updated"]);
    assert!(is_stored(app, &partition, "snapshot").await);
    app.delete("connections/notion").await;
    app.drain_queues().await;
    assert!(!is_stored(app, &partition, "snapshot").await);
}
