//! The delivery audit, erasure on request, and retention.

use beckon_domain::util::time::{HOUR, MINUTE, days};
use beckon_engine::ports::{Key, OutgoingMessage, Queue, Write, WriteCondition};
use beckon_engine::{Retention, lock};
use beckon_tests::api_client::ApiResponse;
use beckon_tests::fakes::jira::*;
use beckon_tests::fakes::smtp_and_webhook::SIGNING_SECRET;
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::generic_endpoint::GenericEndpoint;
use crate::harness::processes::start_server_process;
use crate::harness::test_app::{Backend, FakeClock, TestApp, TestServer};

backend_tests! {
    in_process:
        audit_assigns_each_delivery_one_status,
        doctor_reports_a_missing_tick,
        erasing_a_ticket_deletes_finished_work_and_keeps_deduplication[NonAtomicRequest],
        erasing_a_person_keeps_records_of_other_people[NonAtomicRequest],
        erasure_covers_expired_deliveries_and_pending_effects[NonAtomicRequest],
        erasure_finds_identifiers_in_generic_payloads[NonAtomicRequest],
        audit_reports_an_old_missing_event_while_the_queue_is_busy,
        erasing_a_ticket_removes_its_key_from_spend_and_keeps_the_amounts[NonAtomicRequest],
        records_with_no_expiry_are_deleted_after_their_retention,
        deleting_a_connection_or_a_workspace_deletes_its_state[BestEffortStatistics],
        garbage_collection_continues_past_a_corrupt_record,
}

async fn audit_assigns_each_delivery_one_status(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({"project": "ENG"})).await;
    app.update_settings(json!({"daily_cap": 1})).await;
    let first = app.jira.create_bug("ENG-1");
    for event in [&first, &first, &app.jira.create_bug("ENG-2"), &app.jira.create_bug("OPS-1")] {
        app.deliver_jira_webhook(event).await;
    }
    app.post_jira_webhook("{").await.expect_success();
    app.drain_queues().await;
    let waiting =
        app.post_jira_webhook(app.jira.create_bug("OPS-2").to_string()).await.expect_success()["deliveries"].take();
    let expected_counts = json!({"started": 1, "skipped": 1, "held": 1, "unmatched": 1, "dead": 1, "pending": 1});
    assert_eq!(app.post("deliveries/audit", json!({})).await["counts"], expected_counts);
    assert_eq!(app.post("deliveries/audit", json!({"deliveries": waiting})).await["counts"]["pending"], 1);
    app.call("POST", "deliveries/audit", json!({"deliveries": ["ENG-1"]})).await.expect_problem(422);
}

#[tokio::test]
async fn audit_reports_deliveries_with_a_missing_record_or_job() {
    let app = TestApp::start_local().await;
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    for key in ["ENG-1", "ENG-2"] {
        app.deliver_jira_webhook(&app.jira.create_bug(key)).await;
    }
    let ids = app.list_field("deliveries", "/id").await;
    let deleted_keys = [Key::new("job", "000000000001"), Key::new("delivery", ids[1].as_str().unwrap())];
    app.server()
        .ports
        .store
        .commit(deleted_keys.map(|key| Write::Delete(key, WriteCondition::Unconditional)).into())
        .await
        .unwrap();
    app.advance_clock(days(1)).await;
    let response = app.post("deliveries/audit", json!({"deliveries": ids})).await;
    let faults: Vec<_> = response["faults"].as_object().unwrap().values().collect();
    assert_eq!(faults, ["It started job 1, which does not exist.", "There is no record of it, and it is on no queue."]);
    app.advance_clock(days(14)).await;
    assert_eq!(app.post("deliveries/audit", json!({"deliveries": [ids[1]]})).await["expired"], 1);
    // The first delivery's record has also expired, but has not yet been deleted.
    assert_eq!(app.post("deliveries/audit", json!({"deliveries": ids})).await["expired"], 2);
}

async fn doctor_reports_a_missing_tick(app: &TestApp) {
    app.put("workflows/fix", json!({"prompt": "Fix it."})).await;
    app.save_rule("hourly", json!({"source": "cron", "every": "1h"})).await;
    let reports_missing_tick = async || {
        app.get("doctor").await["items"].as_array().unwrap().iter().any(|diagnostic| diagnostic["about"] == "tick")
    };
    app.server().clock.advance(2 * HOUR);
    assert!(reports_missing_tick().await);
    app.advance_clock(HOUR).await;
    assert!(!reports_missing_tick().await);
}

/// Returns whether any stored item or blob contains `text`, or `None` on AWS, where the store cannot be exported.
pub async fn is_text_stored(app: &TestApp, text: &str) -> Option<bool> {
    use base64::prelude::{BASE64_STANDARD, Engine};
    matches!(app.server().backend, Backend::Local(..)).then_some(())?;
    Some(app.server().list_backup_records().await.into_iter().any(|record| match record {
        beckon_engine::BackupRecord::Blob { base64, .. } => {
            String::from_utf8_lossy(&BASE64_STANDARD.decode(base64).unwrap()).contains(text)
        }
        other => format!("{other:?}").contains(text),
    }))
}

pub async fn request_erasure(app: &TestApp, request: Value) -> Value {
    lock(app.server().accepted_delivery_ids()).clear();
    app.post("erase", request).await
}

async fn erasing_a_ticket_deletes_finished_work_and_keeps_deduplication(app: &TestApp) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({}), json!({})).await;
    let private = |bug: &mut Issue| (bug.summary, bug.description) = ("Private".into(), "Private. ".repeat(10_000));
    let (bug, agent) =
        (app.jira.create_issue(REPORTER, "ENG-1", "Bug", private), app.create_agent("builder", &["engineer"]).await);
    app.deliver_jira_webhook(&bug).await;
    app.post_jira_webhook(r#"{"issue": {"key": "ENG-1", "summary": "Private"#).await.expect_success();
    let body = r#"Private, of "ENG-1""#.to_owned();
    app.server()
        .ports
        .queues
        .send(Queue::Events, vec![OutgoingMessage { body, ..OutgoingMessage::default() }])
        .await
        .unwrap();
    app.drain_queues().await;
    let lease = agent.start_job().await;
    lease.send("transcript", json!({"part": 0, "text": "Private"})).await.expect_success();
    let upload = agent.0.build_request("PUT", "agent/jobs/1/commits/diff?epoch=1").body("Private");
    ApiResponse::receive(upload).await.unwrap().expect_success();

    let response = request_erasure(app, json!({"ticket": "eng-1", "dry_run": true})).await;
    assert_eq!(
        (&response["counts"], &response["unfinished"]),
        (&json!({"log": 1, "delivery": 2, "dead": 1}), &json!(["job 1", "run 1", "task 1"]))
    );
    lease.succeed("Private").await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    assert_ne!(is_text_stored(app, "Private").await, Some(false));

    let erased = request_erasure(app, json!({"ticket": "ENG-1"})).await;
    assert_eq!(erased["counts"], json!({"log": 1, "delivery": 2, "dead": 1, "job": 1, "run": 1, "task": 1}));
    assert_eq!((&erased["unfinished"], &erased["next"]), (&json!([]), &Value::Null));
    assert_ne!(is_text_stored(app, "Private").await, Some(true));
    assert_eq!(app.list_field("rules/bugs/logs", "/ticket/key").await, ["ENG-2"]);
    app.deliver_jira_webhook(&bug).await;
    assert_eq!(app.list_field("tasks", "/ticket/key").await, ["ENG-2"]);
    assert_eq!(app.list_field("audit?target=tickets/ENG-1", "/action").await, ["erase"]);
}

async fn erasing_a_person_keeps_records_of_other_people(app: &TestApp) {
    app.connect_jira().await;
    app.enable_requests("jira", json!({"projects": [{"connection": "jira", "key": "ENG"}]})).await;
    app.save_rule("comments", json!({"events": "comment_added"})).await;
    app.jira.create_bug("ENG-1");
    for (who, text) in [(TESTER, "Private"), (TESTER, "@beckon fix"), (REPORTER, "Hello")] {
        app.deliver_jira_webhook(&app.jira.add_comment(who, "ENG-1", text)).await;
    }
    app.complete_all_jobs().await;
    let (id, name) = (TESTER.to_json()["accountId"].take(), TESTER.to_json()["displayName"].take());
    assert_eq!(request_erasure(app, json!({"person": name})).await["counts"], json!({}));
    assert_eq!(
        request_erasure(app, json!({"person": id})).await["counts"],
        json!({"delivery": 2, "job": 2, "request": 1})
    );
    for text in ["Private", id.as_str().unwrap(), name.as_str().unwrap()] {
        assert_ne!(is_text_stored(app, text).await, Some(true), "{text}");
    }
    assert_eq!(
        (app.list_field("jobs", "/id").await, app.list_items("requests").await),
        (vec![json!(3)], EMPTY.to_vec())
    );
    app.call("POST", "erase", json!({})).await.expect_problem(422);
}

async fn erasure_covers_expired_deliveries_and_pending_effects(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let subscription = json!({
        "kind": "webhook", "url": app.inbox.url(), "webhook_secret": SIGNING_SECRET, "events": ["job.finished"],
    });
    app.put("connections/out", subscription).await;
    app.deliver_jira_webhook(
        &app.jira.create_issue(TESTER, "ENG-1", "Bug", |bug| bug.description = "Private. ".repeat(10_000)),
    )
    .await;
    app.advance_clock(days(16)).await;
    if let Backend::Local(local, _) = &app.server().backend {
        local.delete_expired().await.unwrap();
    }
    app.inbox.lock_state().next_statuses.push(500);
    app.create_agent("builder", &["engineer"]).await.start_job().await.succeed("Private").await;
    app.drain_queues().await;

    let erased = request_erasure(app, json!({"person": "jira:712020:tester"})).await;
    assert_eq!(erased["counts"], json!({"delivery": 1, "job": 1}));
    app.advance_clock(HOUR).await;
    assert_eq!((app.inbox.list_webhook_types(), app.list_items("rules/bugs/logs").await), (vec![], vec![]));
    assert!(
        app.call("POST", "erase", json!({"ticket": app.jira.get_issue_url("ENG-1")}))
            .await
            .expect_problem(422)
            .contains("is a link")
    );
    assert_ne!(is_text_stored(app, "Private. ").await, Some(true));
}

async fn erasure_finds_identifiers_in_generic_payloads(app: &TestApp) {
    app.put("connections/app", json!({"kind": "generic"})).await;
    let path = app.post("connections/app/reveal", json!({})).await["path"].take();
    for (key, length) in [("APP-1", 10), ("APP-1", 100_000), ("APP-10", 10)] {
        let body = json!({"about": {"key": key}, "text": "x".repeat(length)});
        ApiResponse::receive(app.build_anonymous_request("POST", path.as_str().unwrap()).json(&body))
            .await
            .unwrap()
            .expect_success();
    }
    app.drain_queues().await;
    assert_eq!(request_erasure(app, json!({"ticket": "APP-1"})).await["counts"], json!({"delivery": 2}));

    for body in [json!({"userIds": [7, 4242]}), json!({"id": 4242, "text": "x".repeat(100_000)}), json!({"paid": 4242})]
    {
        ApiResponse::receive(app.build_anonymous_request("POST", path.as_str().unwrap()).json(&body))
            .await
            .unwrap()
            .expect_success();
    }
    app.drain_queues().await;
    assert_eq!(request_erasure(app, json!({"person": "4242"})).await["counts"], json!({"delivery": 2}));
}

#[tokio::test]
async fn erasure_counts_queued_events_and_discarded_dead_letter_leaves_no_data() {
    let app = TestApp::start_local().await;
    let message = OutgoingMessage { body: "Private".to_owned(), ..OutgoingMessage::default() };
    app.server().ports.queues.send(Queue::Events, vec![message]).await.unwrap();
    assert_eq!(request_erasure(&app, json!({"ticket": "ENG-1"})).await["queued"], 1);
    app.drain_queues().await;
    assert_eq!(request_erasure(&app, json!({"ticket": "ENG-1"})).await["queued"], 0);
    app.delete(&format!("dead-letters/{}", app.list_items("dead-letters").await[0]["id"].as_str().unwrap())).await;
    assert_eq!(is_text_stored(&app, "Private").await, Some(false));
}

#[tokio::test]
async fn records_expire_after_the_configured_retention() {
    let (clock, retention) = (FakeClock::new(), Retention { deliveries: days(7), work: days(30) });
    let app =
        TestApp::from_server(TestServer::start_on(clock.clone(), Backend::start_local(clock).await, retention).await)
            .await;
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_issue(REPORTER, "ENG-1", "Bug", |bug| bug.summary = "Private".into()))
        .await;
    app.complete_all_jobs().await;
    let counts = async |after| {
        app.advance_clock(after).await;
        [app.list_items("deliveries").await.len(), app.list_items("jobs").await.len()]
    };
    assert_eq!([counts(days(6)).await, counts(days(1)).await, counts(days(23)).await], [[1, 1], [0, 1], [0, 0]]);
    let Backend::Local(local, _) = &app.server().backend else { unreachable!() };
    local.delete_expired().await.unwrap();
    assert_eq!(is_text_stored(&app, "Private").await, Some(false));
}

#[tokio::test]
async fn cli_audits_logged_deliveries_and_erases_only_with_confirmation() {
    let (server, directory) = start_server_process().await;
    let (jira, log) = (Jira::start().await, directory.path().join("log"));
    server.api.put("connections/jira", jira.build_connection("secret", false)).await;
    let id =
        server.api.post_signed_webhook("secret", jira.create_bug("ENG-1").to_string()).await.unwrap().expect_success()
            ["deliveries"][0]
            .take();
    beckon_tests::wait_until("it is settled", async || server.api.is_idle().await.then_some(())).await;
    std::fs::write(&log, format!("INFO listening\r\n{}\r\n", json!({"message": "accepted", "delivery": id}))).unwrap();
    let audit = async || server.run(&["audit", "--accepted", log.to_str().unwrap()]).await;
    assert!(server.run(&["erase", "--ticket", "ENG-1"]).await.unwrap().contains("Add --yes"));
    assert!(audit().await.unwrap().ends_with("Every event is accounted for.\n"));
    server.run(&["erase", "--ticket", "ENG-1", "--yes"]).await.unwrap();
    assert!(audit().await.is_err());
}

async fn audit_reports_an_old_missing_event_while_the_queue_is_busy(app: &TestApp) {
    app.connect_jira().await;
    let missing_id = format!("{:012x}{}", (app.clock().now() - days(3)).millis(), "0".repeat(20));
    let queued_id =
        app.post_jira_webhook(app.jira.create_bug("ENG-1").to_string()).await.expect_success()["deliveries"][0].take();
    let audit = app.post("deliveries/audit", json!({"deliveries": [missing_id, queued_id]})).await;
    assert_eq!(Vec::from_iter(audit["faults"].as_object().unwrap().keys()), [&missing_id]);
    assert_eq!(audit["counts"]["pending"], 1);
}

async fn complete_job_with_cost(app: &TestApp, cost: f64) {
    let lease = app.create_agent("builder", &["engineer"]).await.start_job().await;
    lease.complete(json!({"verdict": "succeeded", "cost": cost})).await.expect_success();
    app.drain_queues().await;
}

async fn erasing_a_ticket_removes_its_key_from_spend_and_keeps_the_amounts(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    for key in ["ENG-1", "ENG-2"] {
        app.deliver_jira_webhook(&app.jira.create_bug(key)).await;
        complete_job_with_cost(app, 0.5).await;
    }
    for (dry_run, expected_keys) in [(true, &["ENG-1", "ENG-2"][..]), (false, &["ENG-2"])] {
        let counts = request_erasure(app, json!({"ticket": "eng-1", "dry_run": dry_run})).await["counts"].take();
        assert_eq!([&counts["charge"], &counts["spend_total"]], [1, 1]);
        assert_eq!(app.list_field("spend?by=ticket", "/name").await, expected_keys);
    }
    assert_eq!(app.list_field("spend/charges", "/ticket").await, [Value::Null, json!("ENG-2")]);
    assert_eq!(app.list_field("spend?by=account", "/cost").await, [1.0]);
}

pub async fn is_stored(app: &TestApp, partition: &str, sort_key: &str) -> bool {
    app.server().ports.store.get(vec![Key::new(partition, sort_key)]).await.unwrap()[0].is_some()
}

/// Returns the store partition of the ticket `key`. A delivery for that ticket must still be retained.
pub async fn get_ticket_partition(app: &TestApp, key: &str) -> String {
    let ticket = app.list_field(&format!("deliveries?ticket={key}"), "/event/ticket").await.remove(0);
    let [source, site, id] = ["source", "site", "id"].map(|field| ticket[field].as_str().unwrap());
    format!("ticket/{source}/{site}/{id}")
}

async fn records_with_no_expiry_are_deleted_after_their_retention(app: &TestApp) {
    app.connect_jira().await;
    app.save_playbook_rule("bugs", json!({"project": "ENG"}), json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("OPS-1")).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    complete_job_with_cost(app, 0.5).await;
    for key in ["ENG-2", "ENG-3"] {
        app.deliver_jira_webhook(
            &app.jira.create_issue(REPORTER, key, "Bug", |bug| bug.blockers = vec!["OPS-1".into()]),
        )
        .await;
    }
    app.post("tasks/2/cancel", json!({})).await;
    let mut records = Vec::new();
    for (ticket, sort_key) in [
        ("ENG-1", "dossier"),
        ("ENG-2", "dossier"),
        ("OPS-1", "blocks/000000000002"),
        ("ENG-3", "dossier"),
        ("OPS-1", "blocks/000000000003"),
    ] {
        records.push((get_ticket_partition(app, ticket).await, sort_key));
    }
    let list_stored = async || {
        futures::future::join_all(records.iter().map(|(partition, sort_key)| is_stored(app, partition, sort_key))).await
    };
    app.advance_clock(days(80)).await;
    assert_eq!(list_stored().await, [true; 5]);
    app.advance_clock(days(10)).await;
    assert_eq!(list_stored().await, [false, false, false, true, true], "task 3 is still waiting");

    app.advance_clock(days(330)).await;
    assert_eq!(app.list_field("spend?by=ticket&month=2027-01", "/name").await, ["ENG-1"]);
    app.advance_clock(days(10)).await;
    for dimension in ["ticket", "rule", "account"] {
        assert_eq!(app.list_items(&format!("spend?by={dimension}&month=2027-01")).await, EMPTY);
    }
}

async fn deleting_a_connection_or_a_workspace_deletes_its_state(app: &TestApp) {
    app.connect_jira().await;
    app.put("workspaces/shop", json!({"projects": [{"connection": "jira", "key": "ENG"}], "max_runs": 1})).await;
    app.save_playbook_rule("bugs", json!({}), json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    app.complete_all_jobs().await;
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    app.post("rules/all/pause", json!({})).await;
    endpoint.deliver(json!({})).await;
    let records = [("pool/shop", "gate"), ("pulse", "app"), ("intake", "app"), ("pulse", "jira")];
    let list_stored = async || {
        futures::future::join_all(records.map(|(partition, sort_key)| is_stored(app, partition, sort_key))).await
    };
    assert_eq!(list_stored().await, [true; 4]);

    for path in ["workspaces/shop", "rules/all", "connections/app"] {
        app.delete(path).await;
    }
    app.advance_clock(MINUTE).await;
    assert_eq!(list_stored().await, [false, false, false, true]);
}

async fn garbage_collection_continues_past_a_corrupt_record(app: &TestApp) {
    let build_item = |partition: &str, sort_key: &str| beckon_engine::ports::Item {
        key: Key::new(partition, sort_key),
        version: 1,
        format: 1,
        body: "7".to_owned(),
        expires_at: None,
        index_entries: Vec::new(),
    };
    for _ in 0..2 {
        let items = vec![build_item("ticket/damaged", "dossier"), build_item("pulse", "deleted-connection")];
        app.server().ports.store.put_all(items).await.unwrap();
        app.advance_clock(days(7)).await;
        assert!(!is_stored(app, "pulse", "deleted-connection").await);
    }
}
