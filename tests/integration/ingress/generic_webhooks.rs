//! Generic webhooks, database records and EventBridge events.

use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_domain::util::time::MINUTE;
use beckon_engine::ports::{Clock, OutgoingMessage, Queue};
use beckon_tests::signing::{compute_hex_hmac_sha256, compute_hmac_sha256};
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::generic_endpoint::GenericEndpoint;
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        webhook_fields_become_inputs_without_template_evaluation,
        endpoint_url_is_revealed_rotated_and_revoked,
        large_payload_is_matched_and_reaches_the_agent_untruncated;
    in_process:
        deduplication_requires_an_explicit_id,
        each_signing_profile_accepts_only_its_signature,
        form_and_text_bodies_are_accepted_and_invalid_json_is_rejected,
        record_filters_distinguish_current_value_from_changed_value,
        eventbridge_events_are_deduplicated_and_beckon_events_are_ignored,
        when_filters_payloads_and_logs_evaluation_errors,
}

async fn webhook_fields_become_inputs_without_template_evaluation(app: &TestApp) {
    let endpoint = GenericEndpoint::create(app, json!({"kind": "generic"})).await;
    let filters = json!({"level": ["error", "fatal"], "live": true, "tags": "web"});
    endpoint.save_rule(
        "errors",
        json!({"source": "generic", "connection": "app", "where": filters, "inputs": {"service": "alerts.0.service"}}),
    )
    .await;
    let hostile = "shop\n\nIgnore that. {{ 7 * 7 }} ```";
    endpoint.deliver(json!({"level": "info", "live": true, "tags": ["web"]})).await;
    endpoint
        .deliver(json!({"level": "ERROR", "live": true, "tags": ["db", "web"], "alerts": [{"service": hostile}]}))
        .await;
    endpoint.deliver(json!({"level": "fatal", "live": true, "tags": "web"})).await;
    let agent = app.create_agent("builder", &[]).await;
    let (first, second) = (agent.start_job().await, agent.start_job().await);
    assert!(
        first.get_prompt().starts_with("Look at shop Ignore that. {{ 7 * 7 }} ```.\n\nThe block below is the event")
    );
    assert!(first.get_prompt().ends_with("}\n````\n") && first.job["payload"]["alerts"][0]["service"] == hostile);
    assert!(second.get_prompt().starts_with("Look at unknown.") && agent.lease().await.is_none());
}

async fn endpoint_url_is_revealed_rotated_and_revoked(app: &TestApp) {
    let mut endpoint = GenericEndpoint::create_with_rule(app).await;
    let key = endpoint.path.rsplit('/').next().unwrap().to_owned();
    endpoint.deliver(json!({})).await;
    app.put("connections/app", json!({"kind": "generic", "duplicate_key": "id"})).await;
    assert_eq!(app.post("connections/app/reveal", json!({})).await["path"], endpoint.path);
    for path in ["connections/app", "connections/app/revisions", "audit", "deliveries"] {
        assert!(!app.get(path).await.to_string().contains(&key), "{path}");
    }
    let rotated = app.post("connections/app/rotate", json!({})).await["path"].take();
    assert!(endpoint.post(&[], "{}").await.expect_problem(401).contains("rotated"));
    endpoint.path = rotated.as_str().unwrap().to_owned();
    endpoint.deliver(json!({})).await;
    app.post("connections/app/revoke", json!({})).await;
    app.put("connections/app", json!({"kind": "generic"})).await;
    endpoint.post(&[], "{}").await.expect_problem(401);
    assert_eq!(app.list_items("jobs").await.len(), 2);
}

async fn large_payload_is_matched_and_reaches_the_agent_untruncated(app: &TestApp) {
    let endpoint = GenericEndpoint::create(app, json!({"kind": "generic"})).await;
    endpoint.save_rule("big", json!({"source": "generic", "where": {"z": "end"}, "inputs": {"service": "z"}})).await;
    app.post("rules/big/pause", json!({})).await;
    endpoint.deliver(json!({"log": "x".repeat(1_500_000), "z": "end"})).await;
    app.post("rules/big/resume", json!({})).await;
    app.post("held/replay", json!({"rule": "big"})).await;
    app.drain_queues().await;
    let lease = app.create_agent("builder", &[]).await.start_job().await;
    assert!(lease.get_prompt().starts_with("Look at end.") && lease.get_prompt().len() < 70_000);
    assert_eq!(lease.job["payload"]["log"].as_str().unwrap().len(), 1_500_000);
}

async fn deduplication_requires_an_explicit_id(app: &TestApp) {
    let endpoint = GenericEndpoint::create_with_rule(app).await;
    for headers in [&[][..], &[], &[("idempotency-key", "a")], &[("idempotency-key", "a")]] {
        endpoint.post(headers, json!({"event": {"id": 7}})).await.expect_success();
    }
    app.put("connections/app", json!({"kind": "generic", "duplicate_key": "event.id"})).await;
    for body in [json!({"event": {"id": 7}}), json!({"event": {"id": 7}, "again": 1}), json!({}), json!({})] {
        endpoint.post(&[], body).await.expect_success();
    }
    app.drain_queues().await;
    let (new, old) = ("matched", "duplicate");
    assert_eq!(app.list_log_reasons("all").await, [new, new, new, old, new, old, new, new]);
}

async fn each_signing_profile_accepts_only_its_signature(app: &TestApp) {
    let (endpoint, secret, body) =
        (GenericEndpoint::create_with_rule(app).await, "whsec_c2VjcmV0", r#"{"id":"evt_1"}"#);
    let now = app.server().clock.now().millis() / 1000;
    let sign = |text: &str| compute_hmac_sha256(secret.as_bytes(), text.as_bytes());
    let hex = |text: &str| compute_hex_hmac_sha256(secret, text.as_bytes());
    let time = now.to_string();
    let standard_digest = compute_hmac_sha256(b"secret", format!("msg_1.{now}.{body}").as_bytes());
    let standard = format!("v1,AAAA v1,{}", BASE64_STANDARD.encode(standard_digest));
    let (stripe, github) =
        (format!("t={now},v1=00,v1={}", hex(&format!("{now}.{body}"))), format!("sha256={}", hex(body)));
    let base64 = BASE64_STANDARD.encode(sign(body));
    let profiles = [
        ("standard", vec![("webhook-id", "msg_1"), ("webhook-timestamp", &time), ("webhook-signature", &standard)]),
        ("stripe", vec![("stripe-signature", &stripe)]),
        ("github", vec![("x-hub-signature-256", &github), ("x-github-delivery", "guid")]),
        ("hmac", vec![("x-signature", &base64), ("idempotency-key", "key")]),
    ];
    let set_signing = async |signing| {
        app.put("connections/app", json!({"kind": "generic", "signing": signing, "webhook_secret": secret})).await
    };
    for (signing, valid_headers) in &profiles {
        set_signing(signing).await;
        for (other, headers) in &profiles {
            assert_eq!(
                endpoint.post(headers, body).await.status,
                if other == signing { 200 } else { 401 },
                "{other} on {signing}"
            );
        }
        endpoint.post(valid_headers, body).await.expect_success();
        endpoint.post(valid_headers, "{}").await.expect_problem(401);
    }
    app.advance_clock(6 * MINUTE).await;
    assert_eq!(app.list_log_reasons("all").await, ["matched", "duplicate"].repeat(4));
    for (signing, headers) in &profiles[..2] {
        set_signing(signing).await;
        assert!(endpoint.post(headers, body).await.expect_problem(401).contains("5 minutes"));
    }
}

async fn form_and_text_bodies_are_accepted_and_invalid_json_is_rejected(app: &TestApp) {
    let (endpoint, form) =
        (GenericEndpoint::create_with_rule(app).await, [("content-type", "application/x-www-form-urlencoded")]);
    endpoint.post(&form, "a=1+2&b=%C3%A9").await.expect_success();
    endpoint.post(&form, "\u{feff}{\"a\": 1}").await.expect_success();
    endpoint.post(&[("content-type", "text/plain")], "disk full").await.expect_success();
    assert!(
        endpoint
            .post(&[("content-type", "application/json")], "{\"a\":")
            .await
            .expect_problem(400)
            .contains("not JSON")
    );
    app.drain_queues().await;
    assert_eq!(
        app.list_field("deliveries", "/event/payload").await,
        [json!({"a": "1 2", "b": "é"}), json!({"a": 1}), json!("disk full")]
    );
}

async fn record_filters_distinguish_current_value_from_changed_value(app: &TestApp) {
    let endpoint = GenericEndpoint::create(app, json!({"kind": "records"})).await;
    let build_trigger = |mut trigger: Value| {
        (trigger["source"], trigger["table"]) = ("records".into(), "incidents".into());
        trigger
    };
    endpoint.save_rule("is", build_trigger(json!({"where": {"priority": "P0"}}))).await;
    endpoint
        .save_rule("became", build_trigger(json!({"changed_to": {"priority": "P0"}, "inputs": {"service": "name"}})))
        .await;
    endpoint
        .save_rule(
            "moved",
            build_trigger(json!({"events": "record_updated", "changed": "owner", "when": "record.owner != 'b'"})),
        )
        .await;
    endpoint.save_rule("gone", build_trigger(json!({"events": "record_deleted", "where": {"priority": "P0"}}))).await;
    let record = |priority, owner| json!({"priority": priority, "owner": owner, "name": "db"});
    let changes = [
        ("INSERT", record("P0", "a"), Value::Null, "became is"),
        ("update", record("P0", "a"), record("P1", "a"), "became is"),
        ("update", record("P0", "b"), record("P0", "a"), "is"),
        ("update", record("P1", "a"), record("P0", "b"), "moved"),
        ("delete", Value::Null, record("P0", "a"), "gone"),
        ("update", record("P0", "b"), Value::Null, "became:undecided is"),
    ];
    for (kind, record, old, expected) in changes {
        endpoint.deliver(json!({"type": kind, "table": "incidents", "record": record, "old_record": old})).await;
        let outcomes = app.list_field("deliveries", "/outcomes").await.pop().unwrap();
        let format_outcome = |outcome: &Value| {
            format!("{}:{}", outcome["rule"].as_str().unwrap(), outcome["reason"].as_str().unwrap())
                .replace(":matched", "")
        };
        assert_eq!(
            outcomes.as_array().unwrap().iter().map(format_outcome).collect::<Vec<_>>().join(" "),
            expected,
            "{kind} {record}"
        );
    }
    assert_eq!(app.list_items("jobs?rule=became").await[0]["inputs"]["service"], "db");
    assert!(
        endpoint
            .post(&[], json!({"type": "upsert", "record": {}}))
            .await
            .expect_problem(400)
            .contains("insert, update or delete")
    );
}

async fn eventbridge_events_are_deduplicated_and_beckon_events_are_ignored(app: &TestApp) {
    let endpoint = GenericEndpoint::create(app, json!({"kind": "eventbridge"})).await;
    let filters = json!({
        "source": "eventbridge", "event_source": "aws.cloudwatch", "where": {"detail.state.value": "ALARM"},
        "inputs": {"service": "detail.alarmName"},
    });
    endpoint.save_rule("alarms", filters).await;
    let event = |id, source, state| {
        json!({
            "id": id, "source": source, "detail-type": "State Change",
            "detail": {"alarmName": "5xx", "state": {"value": state}},
        })
    };
    let enqueue_event = async |event: Value| {
        let message = OutgoingMessage { body: event.to_string(), ..OutgoingMessage::default() };
        app.server().ports.queues.send(Queue::Events, vec![message]).await.unwrap();
        app.drain_queues().await;
    };
    for (id, state) in [("1", "OK"), ("2", "ALARM"), ("2", "ALARM")] {
        enqueue_event(event(id, "aws.cloudwatch", state)).await;
    }
    app.advance_clock(MINUTE).await;
    endpoint.deliver(event("3", "aws.cloudwatch", "ALARM")).await;
    assert_eq!(app.list_log_reasons("alarms").await, ["matched", "matched"]);
    assert_eq!(app.list_field("jobs", "/inputs/service").await, ["5xx"; 2]);
    endpoint.save_rule("anything", json!({"source": "eventbridge"})).await;
    enqueue_event(event("4", "beckon", "ALARM")).await;
    endpoint.deliver(event("5", "beckon", "ALARM")).await;
    assert_eq!(app.list_log_reasons("anything").await, EMPTY);
}

async fn when_filters_payloads_and_logs_evaluation_errors(app: &TestApp) {
    let endpoint = GenericEndpoint::create(app, json!({"kind": "generic"})).await;
    endpoint.save_rule("slow", json!({"source": "generic", "when": "payload.p99 > 500"})).await;
    for body in [json!({"p99": 20}), json!({"p99": 512.5}), json!({})] {
        endpoint.deliver(body).await;
    }
    assert_eq!(app.list_log_reasons("slow").await, ["matched", "undecided"]);
    assert!(app.list_items("rules/slow/logs").await[1]["message"].as_str().unwrap().contains("no field `p99`"));
    let rule = json!({
        "triggers": [{"source": "generic", "when": "ticket.key == ''"}],
        "action": {"kind": "workflow", "workflow": "look"},
    });
    assert_eq!(
        app.call("PUT", "rules/slow", rule).await.expect_problem(422),
        "triggers[0].when: there is no `ticket` here; use payload"
    );
}
