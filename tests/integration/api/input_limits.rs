//! Expressions, templates, patterns and documents at and past their limits.

use std::io::Write;

use beckon_engine::ports::{Clock, Key, OutgoingMessage, Queue};
use beckon_tests::api_client::ApiResponse;
use flate2::Compression;
use flate2::write::{DeflateEncoder, GzEncoder, ZlibEncoder};
use serde_json::{Value, json};

use crate::EMPTY;
use crate::harness::generic_endpoint::GenericEndpoint;
use crate::harness::test_app::TestApp;

backend_tests! {
    in_process:
        eventbridge_retry_keeps_its_delivery_id,
        signature_may_cover_compressed_or_decoded_body,
}

fn build_rule(trigger: Value) -> Value {
    json!({"triggers": [trigger], "action": {"kind": "workflow", "workflow": "fix"}})
}

fn build_deep_condition() -> String {
    format!("ticket.key == '' || 1{} > 0", "+1".repeat(985))
}

fn compress_gzip(body: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(body).unwrap();
    encoder.finish().unwrap()
}

async fn post_encoded(app: &TestApp, path: &str, encoding: &str, body: Vec<u8>) -> ApiResponse {
    let request = app.build_anonymous_request("POST", path).bearer_auth(&app.token);
    ApiResponse::receive(request.header("content-encoding", encoding).body(body)).await.unwrap()
}

#[tokio::test]
async fn save_plan_and_simulate_name_the_exceeded_limit() {
    let app = TestApp::start_local().await;
    let enum_members: String = (1..60).map(|index| format!("M{index} = M{0} + M{0},", index - 1)).collect();
    let doubling = format!("['a']{}.size() > 0", ".map(a, [a, a])".repeat(40));
    let nested_glob = format!("{}a{}", "{".repeat(4000), "}".repeat(4000));
    for (kind, resource, expected) in [
        ("rules", build_rule(json!({"source": "jira", "when": build_deep_condition()})), "more than 48"),
        ("rules", build_rule(json!({"source": "jira", "when": doubling})), "cost limit"),
        ("rules", build_rule(json!({"source": "jira", "when": r"ticket.key.matches('\\w{999}')"})), "limit of 10 MiB"),
        ("rules", build_rule(json!({"source": "github", "body": "a[ab]{3000}c"})), "the limit is 2000"),
        ("workflows", json!({"prompt": format!("{{{{ 1{} }}}}", "+1".repeat(20_000))}), "100 operators"),
        ("workflows", json!({"prompt": "{{ ([[0] * 99999999] * 99999999) ~ '' }}"}), "20000 units of fuel"),
        ("workflows", json!({"prompt": "Fix it.", "guardrails": {"paths": [nested_glob]}}), "100 braces"),
        ("workflows", json!({"steps": [{"script": format!("enum E {{ M0 = 'a', {enum_members} }}")}]}), "enum members"),
    ] {
        let file = json!({kind: {"hostile": resource}});
        let saved = app.call("PUT", &format!("{kind}/hostile"), resource).await.expect_problem(422);
        let planned = app.post("plan", json!({"file": file})).await["faults"].to_string();
        let simulated = app.call("POST", "simulate", json!({"file": file})).await.expect_problem(422);
        for message in [saved, planned, simulated] {
            assert!(message.contains(expected), "{expected}: {message}");
        }
    }
    let nested = (0..120).fold(Value::Null, |inner, _| json!([inner]));
    let workflow = json!({"steps": [{"call": "set_state", "with": {"key": "k", "value": nested}}]});
    assert!(app.call("PUT", "workflows/nested", workflow).await.expect_problem(400).contains("100 levels"));
    let people: Value = (0..20_001).map(|index| (format!("person-{index}"), Value::Null)).collect();
    let planned = app.post("plan", json!({"file": {"people": people}})).await;
    assert_eq!(planned["faults"][0]["problem"], "it has 20001 resources; the limit is 20000");
    let detail =
        app.call("POST", "simulate", json!({"file": vec![json!({"a": 0}); 100_000]})).await.expect_problem(413);
    assert!(detail.contains("the limit is 40 MiB"), "{detail}");
}

#[tokio::test]
async fn stored_condition_over_the_limit_loads_and_is_undecided() {
    // On AWS the matcher has a separate engine, which has not yet cached the rule when the test overwrites it.
    let app = TestApp::start_on_aws().await;
    app.connect_jira().await;
    app.save_rule("deep", json!({"when": "'placeholder' != ''"})).await;
    app.save_rule("plain", json!({})).await;
    let store = &app.server().ports.store;
    let mut item = store.get(vec![Key::new("rules", "deep")]).await.unwrap().remove(0).unwrap();
    item.body = item.body.replace("'placeholder' != ''", &build_deep_condition());
    store.put_all(vec![item]).await.unwrap();

    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;

    let log = app.list_items("rules/deep/logs").await;
    assert_eq!(log[0]["reason"], "undecided");
    assert!(log[0].to_string().contains("more than 48"), "{}", log[0]);
    assert_eq!(app.list_field("jobs", "/rule").await, ["plain"]);
}

async fn eventbridge_retry_keeps_its_delivery_id(app: &TestApp) {
    let endpoint = GenericEndpoint::create(app, json!({"kind": "eventbridge"})).await;
    endpoint.save_rule("alarms", json!({"source": "eventbridge"})).await;
    let time = app.server().clock.now();
    let body = json!({"id": "7bf73129", "time": time, "source": "aws.cloudwatch", "detail-type": "Alarm"}).to_string();
    for _ in 0..2 {
        let message = OutgoingMessage { body: body.clone(), ..Default::default() };
        app.server().ports.queues.send(Queue::Events, vec![message]).await.unwrap();
        app.advance_clock(beckon_domain::util::time::MINUTE).await;
        app.drain_queues().await;
    }
    let delivery_ids = app.list_field("deliveries", "/id").await;
    assert_eq!(delivery_ids.len(), 1);
    assert_eq!(app.list_field("jobs", "/delivery").await, delivery_ids);
    assert_eq!(app.list_log_reasons("alarms").await, ["matched"]);
}

async fn signature_may_cover_compressed_or_decoded_body(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    let post = async |compressed: &[u8], signed: &[u8]| {
        let request = app.build_anonymous_request("POST", "/hooks/jira/jira").header("content-encoding", "gzip");
        let signature = beckon_tests::api_client::sign_jira_webhook(&app.secret, signed);
        ApiResponse::receive(request.header("x-hub-signature", signature).body(compressed.to_vec())).await.unwrap()
    };
    let [first, second] = ["ENG-1", "ENG-2"].map(|key| app.jira.create_bug(key).to_string().into_bytes());
    post(&compress_gzip(&first), &second).await.expect_problem(401);
    post(&compress_gzip(&first), &first).await.expect_success();
    post(&compress_gzip(&second), &compress_gzip(&second)).await.expect_success();
    app.drain_queues().await;
    assert_eq!(app.list_items("jobs").await.len(), 2);
}

#[tokio::test]
async fn every_route_type_decodes_content_encoding_within_limits() {
    let app = TestApp::start_local().await;
    let endpoint = GenericEndpoint::create(&app, json!({"kind": "generic"})).await;
    endpoint.save_rule("all", json!({"source": "generic", "inputs": {"service": "service"}})).await;
    let oversized = compress_gzip(&vec![b' '; 5 << 20]);
    for path in [&endpoint.path, "/v1/plan", "/v1/simulate", "/sign-in"] {
        assert!(post_encoded(&app, path, "br", b"{}".to_vec()).await.expect_problem(415).contains("`br`"));
        assert!(
            post_encoded(&app, path, "gzip, gzip", b"{}".to_vec()).await.expect_problem(415).contains("`gzip, gzip`")
        );
        assert!(post_encoded(&app, path, "gzip", b"{}".to_vec()).await.expect_problem(400).contains("gzip"));
        assert!(post_encoded(&app, path, "gzip", oversized.clone()).await.expect_problem(413).contains("limit"));
    }
    assert_eq!(app.list_items("deliveries").await, EMPTY);
    post_encoded(&app, "/v1/plan", "gzip", compress_gzip(br#"{"file": {}}"#)).await.expect_success();

    let body = br#"{"service": "shop"}"#;
    let mut zlib = ZlibEncoder::new(Vec::new(), Compression::fast());
    let mut unframed = DeflateEncoder::new(Vec::new(), Compression::fast());
    zlib.write_all(body).and(unframed.write_all(body)).unwrap();
    for (encoding, encoded) in [
        ("GZIP", compress_gzip(body)),
        ("deflate", zlib.finish().unwrap()),
        ("deflate", unframed.finish().unwrap()),
        ("identity", body.to_vec()),
    ] {
        post_encoded(&app, &endpoint.path, encoding, encoded).await.expect_success();
    }
    app.drain_queues().await;
    assert_eq!(app.list_field("jobs", "/inputs/service").await, ["shop"; 4]);
}

#[tokio::test]
async fn webhook_with_too_many_values_is_matched_unless_they_are_in_a_parsed_field() {
    let app = TestApp::start_local().await;
    app.connect_jira().await;
    app.save_rule("bugs", json!({"issue_type": "Bug"})).await;
    for (key, field) in [("ENG-1", "customfield_10001"), ("ENG-2", "issuelinks")] {
        let mut webhook = app.jira.create_bug(key);
        webhook["issue"]["fields"][field] = vec![json!({}); 100_000].into();
        app.deliver_jira_webhook(&webhook).await;
    }
    assert_eq!(app.list_field("jobs", "/ticket/key").await, ["ENG-1"]);
    let deliveries = app.list_items("deliveries").await;
    let unreadable = deliveries.iter().find(|delivery| delivery["state"] == "unreadable").unwrap();
    assert!(unreadable["problem"].as_str().unwrap().contains("memory limit of 40 MiB"));
}
