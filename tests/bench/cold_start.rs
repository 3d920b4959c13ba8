//! Times the ingress function from process start to first response, against loopback fakes of Lambda and AWS.

use std::path::Path;
use std::process::Stdio;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::extract::State;
use axum::http::HeaderMap;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use beckon_engine::ports::{Key, KeyContext, OutgoingMessage, Ports, Queue, QueueSide, SystemClock};
use beckon_engine::{Caller, Engine, Precondition, Retention, RuntimeOptions, lock};
use beckon_local::LocalBackend;
use beckon_tests::LoopbackServer;
use beckon_tests::signing::compute_hex_hmac_sha256;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;
use tokio::sync::mpsc;

use crate::inputs::Inputs;

const RUN_COUNT: usize = 21;

/// Serves the three AWS calls that the first request makes, from a local data directory.
async fn handle_aws_request(State(ports): State<Ports>, headers: HeaderMap, body: String) -> Json<Value> {
    let input: Value = serde_json::from_str(&body).unwrap();
    let text = |pointer| input.pointer(pointer).and_then(Value::as_str).unwrap();
    Json(match headers["x-amz-target"].to_str().unwrap().rsplit('.').next().unwrap() {
        "GetItem" => {
            let item =
                ports.store.get(vec![Key::new(text("/Key/pk/S"), text("/Key/sk/S"))]).await.unwrap().remove(0).unwrap();
            let (pk, sk) = (&input["Key"]["pk"], &input["Key"]["sk"]);
            json!({"Item": {"pk": pk, "sk": sk, "v": {"N": "1"}, "f": {"N": "1"}, "b": {"S": item.body}}})
        }
        "Decrypt" => {
            let context =
                KeyContext { owner: text("/EncryptionContext/owner"), purpose: text("/EncryptionContext/purpose") };
            let wrapped = BASE64_STANDARD.decode(text("/CiphertextBlob")).unwrap();
            json!({"Plaintext": BASE64_STANDARD.encode(ports.keys.unwrap_data_key(context, &wrapped).await.unwrap())})
        }
        _ => {
            let message = OutgoingMessage { body: text("/MessageBody").to_owned(), ..OutgoingMessage::default() };
            ports.queues.send(Queue::Events, vec![message]).await.unwrap();
            json!({})
        }
    })
}

fn compute_median_ms(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times[times.len() / 2].as_secs_f64() * 1000.0
}

/// `peer` is a command that prints a line when it is ready.
pub async fn run(ingress: &Path, peer: &[String]) {
    let (data, inputs) = (tempfile::tempdir().unwrap(), Inputs::new(1).await);
    let local = LocalBackend::open(data.path(), Arc::new(SystemClock)).unwrap();
    let connection = serde_json::from_value(inputs.jira.build_connection("secret", false)).unwrap();
    let engine = Engine::new(local.get_ports(), RuntimeOptions::LOCAL, Retention::default());
    engine.connections().save_connection(&Caller::system(), "jira", connection, Precondition::None).await.unwrap();

    let (body, path) = (inputs.generate_bug("ENG-1", 4000), "/hooks/jira/jira");
    let http =
        json!({"method": "POST", "path": path, "protocol": "HTTP/1.1", "sourceIp": "127.0.0.1", "userAgent": "bench"});
    let event = json!({
        "version": "2.0", "routeKey": "$default", "rawPath": path, "rawQueryString": "", "isBase64Encoded": false,
        "body": body,
        "headers": {
            "host": "localhost",
            "x-hub-signature": format!("sha256={}", compute_hex_hmac_sha256("secret", body.as_bytes())),
        },
        "requestContext": {"http": http, "stage": "$default", "timeEpoch": 0},
    });
    let (pending_event, (response, mut responses)) = (Arc::new(Mutex::new(None::<Value>)), mpsc::unbounded_channel());
    let next_event = pending_event.clone();
    let invoke = async move || {
        let Some(event) = lock(&next_event).take() else { return std::future::pending().await };
        ([("lambda-runtime-aws-request-id", "1"), ("lambda-runtime-deadline-ms", "9999999999999")], Json(event))
    };
    let routes = Router::new()
        .route("/2018-06-01/runtime/invocation/next", get(invoke))
        .route(
            "/2018-06-01/runtime/invocation/1/{outcome}",
            post(async move |body: String| response.send(body).unwrap()),
        )
        .fallback(handle_aws_request);
    let server = LoopbackServer::start(routes.with_state(local.get_ports())).await;

    let mut function = Command::new(ingress);
    function.env_clear().stdout(Stdio::null()).kill_on_drop(true);
    let names =
        "TABLE BUCKET KEY BUS EVENTS_QUEUE EVENTS_DEAD_QUEUE WORK_QUEUE WORK_DEAD_QUEUE DECIDE_QUEUE DECIDE_DEAD_QUEUE";
    function.envs(names.split(' ').map(|name| (format!("BECKON_{name}"), name))).envs([
        ("AWS_LAMBDA_RUNTIME_API", server.url.trim_start_matches("http://")),
        ("AWS_LAMBDA_FUNCTION_NAME", "ingress"),
        ("AWS_LAMBDA_FUNCTION_VERSION", "1"),
        ("AWS_LAMBDA_FUNCTION_MEMORY_SIZE", "256"),
        ("AWS_ENDPOINT_URL", &server.url),
        ("AWS_REGION", "us-east-1"),
        ("AWS_ACCESS_KEY_ID", "dummy"),
        ("AWS_SECRET_ACCESS_KEY", "dummy"),
        ("AWS_EC2_METADATA_DISABLED", "true"),
    ]);
    let (mut beckon_times, mut peer_times) = (Vec::new(), Vec::new());
    for _ in 0..RUN_COUNT {
        *lock(&pending_event) = Some(event.clone());
        let (started_at, mut child) = (Instant::now(), function.spawn().unwrap());
        let response = responses.recv().await.unwrap();
        beckon_times.push(started_at.elapsed());
        assert!(response.contains(r#""statusCode":200"#), "{response}");
        child.kill().await.unwrap();
        // The killed process's request for the next invocation must be closed before the next event is set.
        tokio::time::sleep(Duration::from_millis(20)).await;

        let Some((program, arguments)) = peer.split_first() else { continue };
        let mut command = Command::new(program);
        command.args(arguments).env("AWS_EC2_METADATA_DISABLED", "true").stdin(Stdio::piped()).stdout(Stdio::piped());
        let (started_at, mut child) = (Instant::now(), command.spawn().unwrap());
        BufReader::new(child.stdout.take().unwrap()).lines().next_line().await.unwrap().unwrap();
        peer_times.push(started_at.elapsed());
        child.kill().await.unwrap();
    }
    assert_eq!(local.get_ports().queues.get_depth(Queue::Events, QueueSide::Main).await.unwrap(), RUN_COUNT as u64);
    println!("ingress, start to first response: {:.1} ms", compute_median_ms(beckon_times));
    if !peer_times.is_empty() {
        println!("the peer, start to ready: {:.1} ms", compute_median_ms(peer_times));
    }
}
