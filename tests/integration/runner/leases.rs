//! The runner's side of a lease: deadlines, shutdowns, outages and usage.

use std::path::Path;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use beckon_engine::lock;
use beckon_tests::cli_process::capture_output;
use beckon_tests::fakes::server::to_text;
use beckon_tests::{LoopbackServer, wait_until};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::{Child, Command};

use crate::harness::processes::{RunnerFixture, run_shell, wait_for_process_exit};

const RECORD_PROCESS_ID: &str = "echo $$ > ~/pid.tmp; mv ~/pid.tmp ~/pid";

/// A proxy between a runner and the server, which records requests and can override their responses.
struct Proxy {
    listener: LoopbackServer,
    state: Arc<Mutex<ProxyState>>,
}

#[derive(Default)]
struct ProxyState {
    /// The status code to return for paths that contain the given text.
    overrides: Vec<(&'static str, u16)>,
    /// The last path segment and the body of each request.
    calls: Vec<(String, Value)>,
}

impl Proxy {
    async fn start(fixture: &RunnerFixture) -> Self {
        let (state, url) = (Arc::<Mutex<ProxyState>>::default(), fixture.server.api.url.clone());
        let (handler_state, client) = (state.clone(), reqwest::Client::new());
        let forward = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let status = {
                let mut state = lock(&handler_state);
                let verb = uri.path().rsplit('/').next().unwrap().to_owned();
                state.calls.push((verb, serde_json::from_slice(&body).unwrap_or_default()));
                state.overrides.iter().find(|(part, _)| uri.path().contains(part)).map(|(_, status)| *status)
            };
            if let Some(status) = status {
                return (StatusCode::from_u16(status).unwrap(), Bytes::new());
            }
            let response =
                client.request(method, format!("{url}{uri}")).headers(headers).body(body).send().await.unwrap();
            (response.status(), response.bytes().await.unwrap())
        };
        Self { listener: LoopbackServer::start(axum::Router::new().fallback(forward)).await, state }
    }

    fn set_overrides(&self, overrides: &[(&'static str, u16)]) {
        lock(&self.state).overrides = overrides.to_vec();
    }

    fn build_runner(&self, fixture: &RunnerFixture, options: &[&str], script: &str) -> Command {
        let mut runner = fixture.build_runner(&[&["--once"], options, &["--", "sh", "-c", script]].concat());
        runner.env("BECKON_URL", &self.listener.url);
        runner
    }

    async fn wait_for_call(&self, verb: &str, is_expected: impl Fn(&Value) -> bool) -> Value {
        let find_call = async || {
            let state = lock(&self.state);
            state.calls.iter().find(|(name, body)| name == verb && is_expected(body)).map(|(_, body)| body.clone())
        };
        wait_until(verb, find_call).await
    }
}

async fn create_job(fixture: &RunnerFixture, workflow: Value) -> String {
    fixture.server.api.put("workflows/it", workflow).await;
    format!("jobs/{}", fixture.server.api.post("jobs", json!({"workflow": "it"})).await["id"])
}

/// Starts `runner`, whose agent runs [`RECORD_PROCESS_ID`], and returns it with the agent's process id.
async fn start_runner(fixture: &RunnerFixture, runner: &mut Command) -> (Child, u32) {
    let pid_file = fixture.server.home.path().join("pid");
    let _ = std::fs::remove_file(&pid_file);
    let runner = runner.spawn().unwrap();
    let agent_id = wait_until("the agent has started", async || std::fs::read_to_string(&pid_file).ok()).await;
    (runner, agent_id.trim().parse().unwrap())
}

fn send_signal(process_id: u32, signal: Signal) {
    kill_process(Pid::from_raw(process_id.cast_signed()).unwrap(), signal).unwrap();
}

async fn wait_until_suspended(process_id: u32) {
    let get_state =
        async || capture_output(Command::new("ps").args(["-o", "stat=", "-p", &process_id.to_string()])).await;
    wait_until("the agent is suspended", async || get_state().await.unwrap().contains('T').then_some(())).await;
}

fn count_outbox_entries(home: &Path) -> usize {
    std::fs::read_dir(home.join("runner/outbox")).unwrap().count()
}

fn build_claude_message(id: &str, usage: Value) -> String {
    format!("echo '{}'", json!({"type": "assistant", "message": {"id": id, "model": "m", "usage": usage}}))
}

async fn start_fixture_with_prices() -> (RunnerFixture, Proxy) {
    let fixture = RunnerFixture::start().await;
    fixture.server.api.update_settings(json!({"prices": {"m": {"input": 1000.0, "output": 2000.0}}})).await;
    let proxy = Proxy::start(&fixture).await;
    (fixture, proxy)
}

#[tokio::test]
async fn agent_of_a_stopped_runner_is_suspended_at_the_deadline_and_killed_after_cancellation() {
    let fixture = RunnerFixture::start().await;
    fixture.server.api.update_settings(json!({"lease_seconds": 6})).await;
    let job = create_job(&fixture, json!({"prompt": "Go."})).await;
    let script = format!("trap 'touch ~/resumed' TERM CONT; {RECORD_PROCESS_ID}; sleep 600 & wait");
    let (mut runner, agent_id) =
        start_runner(&fixture, &mut fixture.build_runner(&["--once", "--", "sh", "-c", &script])).await;
    send_signal(runner.id().unwrap(), Signal::STOP);
    wait_until_suspended(agent_id).await;
    fixture.server.api.post(&format!("{job}/cancel"), json!({})).await;
    send_signal(runner.id().unwrap(), Signal::CONT);
    assert!(runner.wait().await.unwrap().success());
    wait_for_process_exit(&fixture.server.home.path().join("pid")).await;
    assert!(!fixture.server.home.path().join("resumed").exists());
}

#[tokio::test]
async fn outage_suspends_the_agent_and_a_heartbeat_resumes_it() {
    let mut fixture = RunnerFixture::start().await;
    fixture.server.api.update_settings(json!({"lease_seconds": 6})).await;
    let job = create_job(&fixture, json!({"prompt": "Go."})).await;
    let script = format!("mkfifo ~/go; {RECORD_PROCESS_ID}; read -r word < ~/go; echo $word");
    let (mut runner, agent_id) =
        start_runner(&fixture, &mut fixture.build_runner(&["--once", "--", "sh", "-c", &script])).await;
    fixture.server.child.kill().await.unwrap();
    wait_until_suspended(agent_id).await;
    fixture.restart_server().await;
    run_shell(fixture.server.home.path(), "echo resumed > go").await;
    assert!(runner.wait().await.unwrap().success());
    assert_eq!(fixture.server.api.get(&job).await["result"]["summary"], "resumed");
}

#[tokio::test]
async fn restarted_runner_delivers_unsent_result_and_commits() {
    let fixture = RunnerFixture::start().await;
    let (proxy, repository) = (Proxy::start(&fixture).await, fixture.create_repository().await);
    let job = create_job(&fixture, json!({"prompt": "Go."})).await;
    proxy.set_overrides(&[("/commits/", 503), ("/complete", 503)]);
    let script = r#"echo fixed > src/a; echo '{"summary": "Fixed.", "cost": 4.5}' > $BECKON_RESULT"#;
    let mut runner = proxy.build_runner(&fixture, &[], script).current_dir(repository).spawn().unwrap();
    proxy.wait_for_call("0", |_| true).await;
    runner.kill().await.unwrap();

    // Another server has a job with the same id and epoch, which must not get that result.
    let other_fixture = RunnerFixture::start().await;
    let data_directory = fixture.server.home.path().join("runner");
    let mut other_runner =
        other_fixture.build_runner(&["--once", "--data", data_directory.to_str().unwrap(), "--", "echo", "Other."]);
    assert_eq!(other_fixture.run_job(json!({"prompt": "Go."}), &mut other_runner).await["result"]["summary"], "Other.");

    let _runner = fixture.build_runner(&["--", "false"]).spawn().unwrap();
    wait_until("the outbox is empty", async || (count_outbox_entries(fixture.server.home.path()) == 0).then_some(()))
        .await;
    let job = fixture.server.api.get(&job).await;
    assert_eq!((&job["state"], &job["cost"]), (&json!("succeeded"), &json!(4.5)));
    assert!(fixture.server.run(&["jobs", "diff", "1"]).await.unwrap().contains("+fixed"));
}

#[tokio::test]
async fn finished_result_is_sent_after_a_rejected_heartbeat() {
    let fixture = RunnerFixture::start().await;
    let proxy = Proxy::start(&fixture).await;
    let verify = format!("{RECORD_PROCESS_ID}; sleep 600");
    let job = create_job(&fixture, json!({"prompt": "Go.", "guardrails": {"verify": verify}})).await;
    let script = r#"echo '{"confidence": 1, "outputs": [{"kind": "comment", "body": "Done."}]}' > $BECKON_RESULT"#;
    let (mut runner, _) = start_runner(&fixture, &mut proxy.build_runner(&fixture, &[], script)).await;
    proxy.set_overrides(&[("/heartbeat", 409)]);
    assert!(runner.wait().await.unwrap().success());
    assert_eq!(fixture.server.api.get(&job).await["review"]["state"], "verification_required");
}

#[tokio::test]
async fn shutdown_releases_the_job_and_keeps_commits_in_any_signal_order() {
    let fixture = RunnerFixture::start().await;
    let (proxy, repository) = (Proxy::start(&fixture).await, fixture.create_repository().await);
    let script = format!("echo half > src/a; {RECORD_PROCESS_ID}; exec sleep 600");
    let cases = [(Signal::TERM, false), (Signal::TERM, true), (Signal::HUP, true), (Signal::KILL, false)];
    for (index, (signal, is_agent_first)) in cases.into_iter().enumerate() {
        let id = index + 1;
        create_job(&fixture, json!({"prompt": "Go."})).await;
        let (mut runner, agent_id) =
            start_runner(&fixture, proxy.build_runner(&fixture, &[], &script).current_dir(&repository)).await;
        if is_agent_first {
            send_signal(agent_id, signal);
            wait_for_process_exit(&fixture.server.home.path().join("pid")).await;
        }
        send_signal(runner.id().unwrap(), Signal::TERM);
        if !is_agent_first {
            send_signal(agent_id, signal);
        }
        assert!(runner.wait().await.unwrap().success());
        assert_eq!(fixture.server.api.get(&format!("jobs/{id}")).await["state"], "lost", "case {index}");
        assert_eq!(run_shell(&repository, &format!("git show beckon/it-job{id}:src/a")).await, "half");
    }
    let job = fixture.run_job(json!({"prompt": "Go."}), &mut proxy.build_runner(&fixture, &[], "kill -KILL $$")).await;
    assert_eq!(job["state"], "failed", "a signal without a shutdown is a failure");
}

#[tokio::test]
async fn heartbeats_and_release_include_usage_of_all_steps() {
    let (fixture, proxy) = start_fixture_with_prices().await;
    let steps = json!([{"script": "export default () => ({cost: 1})"}, {"agent": true}]);
    let job = create_job(&fixture, json!({"prompt": "Go.", "steps": steps})).await;
    let messages = [
        build_claude_message("a", json!({"input_tokens": 1000, "output_tokens": 1})),
        build_claude_message("a", json!({"input_tokens": 1000, "output_tokens": 500})),
        build_claude_message("b", json!({"cache_read_input_tokens": 5000})),
    ];
    let total = json!({"type": "result", "is_error": true, "total_cost_usd": 3, "usage": {"input_tokens": 7000}});
    let script =
        format!("report() {{ echo '{total}'; exit 1; }}; trap report TERM; {}; sleep 600 & wait", messages.join("; "));
    let _runner = proxy.build_runner(&fixture, &["--driver", "claude"], &script).spawn().unwrap();
    let heartbeat = proxy.wait_for_call("heartbeat", |body| body["usage"]["input_tokens"] == 6000).await;
    assert_eq!((&heartbeat["cost"], &heartbeat["usage"]["output_tokens"]), (&json!(3.5), &json!(500)));
    fixture.server.api.post(&format!("{job}/cancel"), json!({})).await;
    assert_eq!(proxy.wait_for_call("release", |_| true).await["cost"], 4.0);
}

#[tokio::test]
async fn max_cost_stops_a_job_from_streamed_usage() {
    let (fixture, proxy) = start_fixture_with_prices().await;
    let script = format!("{}; sleep 600", build_claude_message("a", json!({"input_tokens": 2000})));
    let workflow = json!({"prompt": "Go.", "session": {"max_cost": 1}});
    let job = fixture.run_job(workflow, &mut proxy.build_runner(&fixture, &["--driver", "claude"], &script)).await;
    assert!(to_text(&job["result"]["summary"]).contains("spend cap"), "{}", job["result"]);
    assert_eq!(job["cost"], 2.0);
}

#[tokio::test]
async fn job_stopped_at_per_run_cap_is_cancelled_and_not_failed() {
    let (fixture, proxy) = start_fixture_with_prices().await;
    let api = &fixture.server.api;
    api.put("workflows/it", json!({"prompt": "Go."})).await;
    let action = json!({"kind": "workflow", "workflow": "it"});
    api.put("rules/capped", json!({"triggers": [{"source": "manual"}], "action": action, "budget": {"per_run": 1}}))
        .await;
    // No heartbeat reaches the server, so only the result can report the cap.
    proxy.set_overrides(&[("heartbeat", 503)]);
    let agent_limit_result =
        json!({"type": "result", "subtype": "error_max_budget_usd", "is_error": true, "total_cost_usd": 2});
    let streamed_usage = format!("{}; sleep 600", build_claude_message("a", json!({"input_tokens": 2000})));
    for script in [streamed_usage, format!("echo '{agent_limit_result}'")] {
        api.post("rules/capped/trigger", json!({})).await;
        assert!(proxy.build_runner(&fixture, &["--driver", "claude"], &script).status().await.unwrap().success());
        let job = api.list_all("jobs").await.remove(0);
        assert_eq!(job["state"], "cancelled");
        assert_eq!(job["result"]["summary"], "The run has cost $2.00, and the rule's `per_run` cap is $1.00.");
    }
}

#[tokio::test]
async fn invalid_or_timed_out_result_keeps_its_cost() {
    let (fixture, proxy) = start_fixture_with_prices().await;
    let write_result = |result: Value| format!("echo '{result}' > $BECKON_RESULT");
    let usage = json!({"model": "m", "input_tokens": 2000});
    for (workflow, script) in [
        (json!({"prompt": "Go."}), write_result(json!({"confidence": 85, "cost": 2}))),
        (json!({"prompt": "Go."}), write_result(json!({"cost": -1, "usage": usage}))),
        (
            json!({"prompt": "Go.", "session": {"stop_when_idle": "3s"}}),
            write_result(json!({"cost": 2})) + "; sleep 600",
        ),
        (
            json!({"prompt": "Go.", "steps": [{"agent": true, "save": "missing/file"}]}),
            write_result(json!({"cost": 2})),
        ),
        (json!({"steps": [{"script": "export default () => ({confidence: 85, cost: 2})"}]}), String::new()),
    ] {
        let job = fixture.run_job(workflow.clone(), &mut proxy.build_runner(&fixture, &[], &script)).await;
        assert_eq!((&job["state"], &job["cost"]), (&json!("failed"), &json!(2.0)), "{workflow} {script}");
    }
}

#[tokio::test]
async fn failed_session_resume_is_charged() {
    let fixture = RunnerFixture::start().await;
    let program = fixture.server.home.path().join("agent");
    let build_result = |subtype: &str, cost: f64| {
        json!({
            "type": "result", "subtype": subtype, "session_id": "s", "total_cost_usd": cost,
            "structured_output": {"verdict": "succeeded"},
        })
    };
    let (failure, success) = (build_result("error", 0.25), build_result("success", 1.0));
    let script = format!("case $* in *--resume*) echo '{failure}';; *) echo '{success}';; esac");
    std::fs::write(&program, script).unwrap();
    let workflow = json!({"prompt": "Go.", "session": {"conversation": "continue"}});
    for expected_cost in [1.0, 1.25] {
        let mut runner = fixture.build_runner(&["--once", "--driver", "claude", "--", "sh", program.to_str().unwrap()]);
        assert_eq!(fixture.run_job(workflow.clone(), &mut runner).await["cost"], expected_cost);
    }
}
