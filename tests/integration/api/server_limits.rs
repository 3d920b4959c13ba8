//! Timeouts and memory limits of the HTTP server.

use std::time::Duration;

use beckon_domain::util::time::MINUTE;
use beckon_tests::api_client::ApiResponse;
use beckon_tests::cli_process::ServerProcess;
use beckon_tests::fakes::jira::Jira;
use futures::future::join_all;
use serde_json::json;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::harness::aws::AwsFault;
use crate::harness::processes::get_binary;
use crate::harness::test_app::{Backend, TestApp};

const WEBHOOK_SECRET: &str = "secret";
const REQUEST_START: &str = "POST /hooks/jira/jira HTTP/1.1\r\nHost: localhost\r\n";
/// Much longer than any timeout under test. It only prevents a failing test from hanging.
const TEST_TIMEOUT: Duration = Duration::from_secs(180);

/// Starts `beckon serve` after the shell command `set_limits`, with a Jira connection and the workflow `fix`.
async fn start_server(set_limits: &str) -> (ServerProcess, Jira, TempDir) {
    let (data_directory, jira) = (tempfile::tempdir().unwrap(), Jira::start().await);
    let mut command = tokio::process::Command::new("sh");
    command.args(["-c", &format!(r#"{set_limits}; exec "$0" beckon serve --listen 127.0.0.1:0 --data "$1""#)]);
    command.arg(get_binary().0).arg(data_directory.path()).kill_on_drop(true);
    let server = get_binary().start_server(command).await;
    server.api.put("connections/jira", jira.build_connection(WEBHOOK_SECRET, false)).await;
    server
        .api
        .put(
            "workflows/fix",
            json!({"prompt": "Fix {{ inputs.name }}.", "inputs": [{"name": "name", "default": "it"}]}),
        )
        .await;
    (server, jira, data_directory)
}

/// Write errors are ignored, since the server may reject the request before it has all been sent.
async fn open_connection(server: &ServerProcess, request: &[u8]) -> TcpStream {
    let mut connection = TcpStream::connect(server.api.url.trim_start_matches("http://")).await.unwrap();
    let _ = connection.write_all(request).await;
    connection
}

async fn read_until_closed(mut connection: TcpStream) -> String {
    let mut response = Vec::new();
    let _ = tokio::time::timeout(TEST_TIMEOUT, connection.read_to_end(&mut response)).await.expect("it is still open");
    String::from_utf8_lossy(&response).into_owned()
}

async fn wait_until(mut is_done: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !is_done().await {
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    };
    tokio::time::timeout(TEST_TIMEOUT, poll).await.expect("the condition never became true");
}

#[cfg(target_os = "linux")]
fn read_peak_rss_mib(server: &ServerProcess) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.child.id().unwrap())).unwrap();
    let line = status.lines().find(|line| line.starts_with("VmHWM")).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() / 1024
}

#[tokio::test]
async fn stalled_connections_time_out_and_long_polls_do_not() {
    let (server, _jira, _data_directory) = start_server("true").await;
    let agent = server.api.create_agent("builder", &["engineer"]).await;
    let prefixes = [String::new(), REQUEST_START.to_owned(), format!("{REQUEST_START}Content-Length: 100\r\n\r\n{{")];
    let stalled =
        prefixes.iter().map(async |prefix| read_until_closed(open_connection(&server, prefix.as_bytes()).await).await);
    let never_reading = async {
        let requests = "GET /openapi.json HTTP/1.1\r\nHost: localhost\r\n\r\n".repeat(500);
        let mut connection = open_connection(&server, requests.as_bytes()).await;
        wait_until(async || connection.write_all(b"\r\n").await.is_err()).await;
    };

    let (responses, (), lease) = tokio::join!(join_all(stalled), never_reading, agent.lease_within(25));

    assert_eq!(responses[..2], ["", ""]);
    assert!(responses[2].starts_with("HTTP/1.1 408") && responses[2].contains("after 1 bytes"), "{}", responses[2]);
    assert!(lease.is_none());
}

#[tokio::test]
async fn connections_beyond_the_descriptor_limit_evict_the_oldest() {
    let (server, jira, _data_directory) = start_server("ulimit -n 128").await;
    let incomplete_body = format!("{REQUEST_START}Content-Length: 100\r\n\r\n{{");
    let mut connections = Vec::new();
    for prefix in [incomplete_body.as_str(), "", REQUEST_START].repeat(60) {
        connections.push(open_connection(&server, prefix.as_bytes()).await);
    }

    let new_client = beckon_tests::api_client::ApiClient::new(&server.api.url, "");
    new_client
        .post_signed_webhook(WEBHOOK_SECRET, jira.create_bug("ENG-1").to_string())
        .await
        .unwrap()
        .expect_success();

    // A timeout would have sent a 408.
    assert_eq!(read_until_closed(connections.remove(0)).await, "");
}

#[tokio::test]
async fn incomplete_unauthenticated_bodies_do_not_block_webhooks_or_the_api() {
    let (server, jira, _data_directory) = start_server("true").await;
    let request = format!("{REQUEST_START}Content-Length: {}\r\n\r\n{}", 4 << 20, " ".repeat((4 << 20) - 1));
    let mut connections = Vec::new();
    for _ in 0..80 {
        connections.push(open_connection(&server, request.as_bytes()).await);
    }

    for (key, description_bytes) in [("ENG-1", 100), ("ENG-2", 200_000)] {
        let mut webhook = jira.create_bug(key);
        webhook["issue"]["fields"]["description"] = "x".repeat(description_bytes).into();
        server.api.post_signed_webhook(WEBHOOK_SECRET, webhook.to_string()).await.unwrap().expect_success();
    }
    let large_plan = format!(r#"{{"file": {{}}{}}}"#, " ".repeat(4_000_000));
    ApiResponse::receive(server.api.build_request("POST", "plan").body(large_plan)).await.unwrap().expect_success();

    #[cfg(target_os = "linux")]
    assert!(read_peak_rss_mib(&server) < 256, "{} MiB", read_peak_rss_mib(&server));
    let first_responses = connections.iter_mut().map(|connection| {
        Box::pin(async {
            let mut response = [0; 4096];
            let length = connection.read(&mut response).await.unwrap();
            String::from_utf8_lossy(&response[..length]).into_owned()
        })
    });
    let (response, ..) = futures::future::select_all(first_responses).await;
    assert!(response.starts_with("HTTP/1.1 503") && response.contains("retry-after: 5"), "{response}");
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn twelve_bodies_of_4_mib_are_matched_and_shown_in_under_256_mib() {
    let (server, _jira, _data_directory) = start_server("true").await;
    let api = &server.api;
    api.put("connections/app", json!({"kind": "generic"})).await;
    let path = api.post("connections/app/reveal", json!({})).await["path"].as_str().unwrap().to_owned();
    let trigger = json!({
        "source": "generic", "where": {"level": "error"}, "inputs": {"name": "name"},
        "when": "size(payload.data) > 1000",
    });
    api.put("rules/large", json!({"triggers": [trigger], "action": {"kind": "workflow", "workflow": "fix"}})).await;
    let build_array = |item: &str| format!("[{}0]", format!("{item},").repeat(4_190_000 / (item.len() + 1)));
    let many_keys: String = (0..380_000).map(|index| format!(r#""{index:06}":0,"#)).collect();
    let json_bodies = [
        build_array(r#"{"a":0}"#),
        build_array("0"),
        build_array(&format!("{}0{}", r#"{"":"#.repeat(90), "}".repeat(90))),
        format!(r#"{{{many_keys}"last":0}}"#),
        format!(r#""{}""#, "x".repeat(4_190_000)),
    ]
    .map(|data| ("application/json", format!(r#"{{"data":{data},"level":"error","name":"shop"}}"#)));
    let form_pairs: String = (0..460_000).map(|index| format!("{index:06}=0&")).collect();
    let form =
        ("application/x-www-form-urlencoded", format!("{form_pairs}data={}&level=error&name=shop", "x".repeat(2000)));

    let requests = json_bodies.iter().chain([&form]).flat_map(|body| [body; 2]);
    let post = |(content_type, body): &(&str, String)| {
        ApiResponse::receive(
            api.build_anonymous_request("POST", &path).header("content-type", *content_type).body(body.clone()),
        )
    };
    join_all(requests.map(post)).await.into_iter().for_each(|response| _ = response.unwrap().expect_success());
    wait_until(async || api.is_idle().await).await;

    let jobs = api.list_all("jobs").await;
    assert_eq!(Vec::from_iter(jobs.iter().map(|job| &job["inputs"]["name"])), ["shop"; 12]);
    let views = jobs
        .iter()
        .map(async |job| api.build_request("GET", &format!("jobs/{}", job["id"])).send().await?.bytes().await);
    assert!(join_all(views).await.into_iter().all(|view| view.unwrap().len() > 4_000_000));
    assert!(read_peak_rss_mib(&server) < 256, "{} MiB", read_peak_rss_mib(&server));
}

/// A file size limit simulates a full disk. Raising the limit simulates freeing space.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn health_check_fails_while_disk_is_full_and_recovers() {
    use rustix::process::{Pid, Resource, getrlimit, prlimit};

    let (server, jira, _data_directory) = start_server("trap '' XFSZ; ulimit -S -f 2048").await;
    let get_health =
        async || ApiResponse::receive(server.api.build_anonymous_request("GET", "/healthz")).await.unwrap();
    let post_webhook =
        async || server.api.post_signed_webhook(WEBHOOK_SECRET, jira.create_bug("ENG-1").to_string()).await.unwrap();
    get_health().await.expect_success();
    let mut accepted_count = 0;
    while post_webhook().await.status == 200 {
        accepted_count += 1;
        assert!(accepted_count < 1000, "the disk never filled");
    }

    wait_until(async || get_health().await.status != 200).await;
    assert!(get_health().await.expect_problem(503).contains("events cannot be stored"));

    let process_id = Pid::from_raw(server.child.id().unwrap().cast_signed());
    prlimit(process_id, Resource::Fsize, getrlimit(Resource::Fsize)).unwrap();
    wait_until(async || get_health().await.status == 200).await;
    post_webhook().await.expect_success();
}

#[tokio::test]
async fn health_check_shares_one_table_write_between_requests() {
    let app = TestApp::start_on_aws().await;
    let Backend::Aws(aws) = &app.server().backend else { unreachable!() };
    let get_health = async || ApiResponse::receive(app.build_anonymous_request("GET", "/healthz")).await.unwrap();
    aws.state().faults.extend([("UpdateItem", AwsFault::Throttled); 20]);
    assert!(get_health().await.expect_problem(503).contains("events cannot be stored"));

    aws.state().faults.clear();
    aws.state().calls = Some(Vec::new());
    app.server().clock.advance(MINUTE);
    for _ in 0..10 {
        get_health().await.expect_success();
    }
    let calls = aws.state().calls.take().unwrap().into_iter().map(|(_, call, _)| call);
    assert_eq!(calls.filter(|call| call != "GetItem").collect::<Vec<_>>(), ["UpdateItem", "GetQueueAttributes"]);
    app.assert_clean_state().await;
}
