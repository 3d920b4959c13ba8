//! The `beckon` command, as real processes.

use std::collections::BTreeSet;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use beckon_tests::api_client::ApiResponse;
use beckon_tests::cli_process::ServerProcess;
use beckon_tests::fakes::jira::Jira;
use beckon_tests::wait_until;
use futures::future::join_all;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::process::Child;

use crate::harness::processes::{build_single_job_runner, get_binary, start_server_process, wait_for_process_exit};

async fn run_script_job(server: &ServerProcess, script: &str) -> Value {
    let id = server.api.post("jobs", json!({"workflow": "fix"})).await["id"].take();
    assert!(build_single_job_runner(server, script).await.status().await.unwrap().success());
    server.api.get(&format!("jobs/{id}")).await["result"].take()
}

/// Starts a job whose agent spawns a background process. Returns the runner and the file with that process's id.
async fn start_long_running_job(server: &ServerProcess, directory: &Path) -> (Child, PathBuf) {
    server.api.post("jobs", json!({"workflow": "fix"})).await;
    let script = "sleep 600 & echo $! > pid; until [ -e go ]; do sleep 0.05; done";
    let runner = build_single_job_runner(server, script).await.current_dir(directory).spawn().unwrap();
    let pid_file = directory.join("pid");
    let read_pid = async || std::fs::read_to_string(&pid_file).ok().filter(|pid| pid.ends_with('\n'));
    wait_until("the agent has started", read_pid).await;
    (runner, pid_file)
}

#[tokio::test]
async fn commands_change_state_and_explain_errors() {
    let (server, directory) = start_server_process().await;
    let file = directory.path().join("rule.yaml");
    std::fs::write(&file, "triggers: [{source: jira}]\naction: {kind: workflow, workflow: fix}").unwrap();
    let jira = Jira::start().await;
    jira.create_bug("ENG-1");
    jira.create_bug("ENG-2");
    server.api.put("connections/jira", jira.build_connection("s", true)).await;
    let commands: &[(&[&str], Result<&str, &str>)] = &[
        (&["rules", "put", "bugs", file.to_str().unwrap()], Ok("Saved rule bugs")),
        (&["rules", "trigger", "bugs", "--hint", "Quickly."], Ok("Queued job 1")),
        (&["jobs", "cancel", "1"], Ok("Job 1: cancelled")),
        (&["rules", "disable", "bugs"], Ok("is disabled")),
        (&["rules", "trigger", "bugs"], Err("is disabled")),
        (&["rules", "show", "bgus"], Err("did you mean `bugs`?")),
        (&["workflows", "delete", "fix"], Err("rule `bugs`")),
        (&["workflows", "delete", "../rules/bugs"], Err("is not a name")),
        (&["jobs", "create", "fix"], Ok("No agent has the role engineer")),
        (&["settings", "set", "daily_cap=7"], Ok("daily_cap: 7")),
        (&["tokens", "create", "dashboard", "--scope", "viewer"], Ok("bkn_")),
        (&["connections", "test", "jira"], Ok("signed in as Beckon")),
        (&["connections", "webhook", "jira", "--public-url", "https://beckon.example"], Ok("/hooks/jira/jira")),
        (&["connections", "lookup", "jira", "statuses", "review"], Ok("In Review")),
        (&["tasks", "create", "ENG-1", "--hold"], Ok("Task 1: needs_approval")),
        (&["tasks", "block", "1", "ENG-2"], Ok("Task 1")),
        (&["tasks", "priority", "1", "-5"], Ok("Task 1")),
        (&["tasks", "approve", "1"], Ok("Blocked by ENG-2")),
        (&["tasks", "cancel", "--state", "waiting"], Ok("Cancelled 1 of 1")),
        (&["runs", "create", "ENG-2", "--playbook", "hotfix"], Ok("Run 1: running")),
        (&["runs", "pause", "1"], Ok("An admin paused it")),
        (&["runs", "list"], Ok("hotfix")),
        (&["agent", "--", "no-such-program"], Err("cannot run `no-such-program`")),
    ];
    for &(arguments, expected) in commands {
        match (server.run(arguments).await, expected) {
            (Ok(text), Ok(fragment)) | (Err(text), Err(fragment)) => {
                assert!(text.contains(fragment), "{arguments:?}: {text}")
            }
            (outcome, _) => panic!("{arguments:?}: {outcome:?}"),
        }
    }
}

#[tokio::test]
async fn first_start_creates_owner_only_files_and_logs_no_token() {
    let directory = tempfile::tempdir().unwrap();
    let (data, log) = (directory.path().join("data"), directory.path().join("log"));
    let mut serve = get_binary().build_command(&["serve", "--listen", "127.0.0.1:0", "--data", data.to_str().unwrap()]);
    let _server = serve.env_remove("BECKON_ADMIN_TOKEN").stderr(std::fs::File::create(&log).unwrap()).spawn().unwrap();
    let logged =
        wait_until("it listens", async || std::fs::read_to_string(&log).ok().filter(|log| log.contains(';'))).await;
    let token = std::fs::read_to_string(data.join("admin-token")).unwrap();
    assert!(!logged.contains(token.trim()));
    for name in ["", "admin-token", "secret.key", "beckon.db", "beckon.db-wal", "queues.db", "queues.db-wal"] {
        assert_eq!(data.join(name).metadata().unwrap().permissions().mode() & 0o077, 0, "{name}");
    }
    let url = logged.split([' ', ';']).find(|word| word.starts_with("http://")).unwrap();
    assert_eq!(beckon_tests::api_client::ApiClient::new(url, token.trim()).get("settings").await["paused"], false);
}

#[tokio::test]
async fn job_result_comes_from_result_file_or_exit_code_and_output() {
    let (server, _directory) = start_server_process().await;
    let echoed =
        run_script_job(&server, r#"cat; grep -c '"workflow": "fix"' "$BECKON_JOB"; echo "token:$BECKON_TOKEN" >&2"#)
            .await;
    assert_eq!(echoed, json!({"verdict": "succeeded", "summary": "Fix it; $(touch pwned)\n1\ntoken:"}));

    let failed = run_script_job(&server, "seq 200000; exit 3").await;
    assert_eq!(failed["verdict"], "failed");
    assert!(failed["summary"].as_str().unwrap().ends_with("200000\n\nThe command ended with exit status: 3."));

    let written =
        json!({"verdict": "failed", "summary": "Denied.", "findings": ["No access."], "confidence": 0.5, "cost": 0.25});
    assert_eq!(run_script_job(&server, &format!("echo '{written}' > $BECKON_RESULT")).await, written);

    let invalid_result = run_script_job(&server, r#"echo '{"verdict": "fine"}' > $BECKON_RESULT"#).await;
    assert_eq!(invalid_result["verdict"], "failed");
    assert!(invalid_result["summary"].to_string().contains("verdict: unknown variant `fine`"));
}

#[tokio::test]
async fn cancelling_a_job_kills_its_process_tree() {
    let (server, directory) = start_server_process().await;
    let (mut runner, pid_file) = start_long_running_job(&server, directory.path()).await;
    server.run(&["jobs", "cancel", "1"]).await.unwrap();
    assert!(runner.wait().await.unwrap().success());
    wait_for_process_exit(&pid_file).await;
}

#[tokio::test]
async fn killing_the_runner_kills_its_agent_process() {
    let (server, directory) = start_server_process().await;
    let (mut runner, pid_file) = start_long_running_job(&server, directory.path()).await;
    runner.kill().await.unwrap();
    wait_for_process_exit(&pid_file).await;
}

#[tokio::test]
async fn job_survives_server_restart_and_first_runner_signal() {
    let (mut server, directory) = start_server_process().await;
    let (mut runner, pid_file) = start_long_running_job(&server, directory.path()).await;
    kill_process(Pid::from_raw(runner.id().unwrap().cast_signed()).unwrap(), Signal::TERM).unwrap();
    server.child.kill().await.unwrap();
    std::fs::write(directory.path().join("go"), "").unwrap();
    wait_for_process_exit(&pid_file).await;

    let server = get_binary().serve(&directory.path().join("data"), server.api.url.trim_start_matches("http://")).await;
    assert!(runner.wait().await.unwrap().success());
    assert_eq!(server.api.get("jobs/1").await["state"], "succeeded");
}

#[tokio::test]
async fn killing_the_server_under_load_loses_and_duplicates_no_event() {
    let (mut server, directory) = start_server_process().await;
    let jira = Jira::start().await;
    server.api.update_settings(json!({"daily_cap": null})).await;
    server.api.put("connections/jira", jira.build_connection("s", false)).await;
    let rule = json!({"triggers": [{"source": "jira"}], "action": {"kind": "workflow", "workflow": "fix"}});
    server.api.put("rules/bugs", rule).await;

    let mut acknowledged = BTreeSet::new();
    for round in 0..3 {
        let api = server.api.clone();
        let sender = async |connection| {
            let mut keys = Vec::new();
            loop {
                let key = format!("R{round}C{connection}-{}", keys.len());
                match api.post_signed_webhook("s", jira.create_bug(&key).to_string()).await {
                    Ok(response) if response.status == 200 => keys.push(key),
                    _ => return keys,
                }
            }
        };
        let killer = async {
            wait_until("the load is under way", async || {
                (jira.lock_state().issues.len() > 400 * (round + 1)).then_some(())
            })
            .await;
            server.child.kill().await.unwrap();
        };
        acknowledged.extend(tokio::join!(join_all((0..16).map(sender)), killer).0.concat());
        server = get_binary().serve(&directory.path().join("data"), "127.0.0.1:0").await;
    }
    wait_until("the backlog is gone", async || server.api.is_idle().await.then_some(())).await;
    let jobs = server.api.list_all("jobs").await;
    let job_tickets: BTreeSet<_> = jobs.iter().map(|job| job["ticket"]["key"].as_str().unwrap().to_owned()).collect();
    assert_eq!(job_tickets.len(), jobs.len(), "a ticket has two jobs");
    assert!(acknowledged.len() > 1000 && acknowledged.is_subset(&job_tickets), "an acknowledged event was lost");
}

#[tokio::test]
async fn eval_grades_example_cases_and_starts_no_job() {
    let ((server, _directory), model) =
        (start_server_process().await, beckon_tests::fakes::llm::FakeLlm::start().await);
    server.api.put("connections/model", model.build_connection("openai")).await;
    server.api.update_settings(json!({"provider": "model"})).await;
    model.lock_state().default_completion =
        Some(beckon_tests::fakes::llm::build_start_decision("workflow/estimate", &[]));
    let file = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/eval.yaml");
    let output_text = server.run(&["eval", file]).await.unwrap();
    // Eight cases expect an estimate, and two contain the exact title of their action.
    for line in ["Right starts: 10 of 101", "Wrong starts: 91 of 101", "Tokens: 99000 in, 9900 out (not priced)"] {
        assert!(output_text.contains(line), "{output_text}");
    }
    assert!(server.api.list_all("jobs").await.is_empty());
}

#[tokio::test]
async fn cli_manages_rule_state_pause_budget_and_revisions() {
    let (server, _directory) = start_server_process().await;
    let rule = json!({"triggers": [{"source": "generic"}], "action": {"kind": "workflow", "workflow": "fix"}});
    server.api.put("connections/app", json!({"kind": "generic"})).await;
    server.api.put("rules/all", rule).await;
    let run = async |line: &str| server.run(&line.split(' ').collect::<Vec<_>>()).await.unwrap();
    run("rules pause all").await;
    let url = run("connections reveal app").await;
    let request = server.api.build_anonymous_request("POST", url.trim().strip_prefix(&server.api.url).unwrap());
    ApiResponse::receive(request).await.unwrap().expect_success();
    wait_until("the event is held", async || run("held list").await.contains("paused rule all").then_some(())).await;
    run("rules resume all").await;
    assert_eq!(run("held replay --all").await, "Replayed 1.\n");
    let state = format!("{} beckon state", get_binary().0.display());
    let script = format!("{state} set v 1.10 --if-version 0 && ! {state} set v 2 --if-version 0 && {state} get v");
    assert!(build_single_job_runner(&server, &script).await.status().await.unwrap().success());
    assert!(run("rules history all --state completed").await.contains("1.10"));
    assert_eq!(run("state get v --rule all").await, "1.10\n");
    run("rules budget all --daily 5").await;
    assert!(run("rules revisions all").await.contains("budget: null → {\"daily\":5.0}"));
    assert!(run("rules rollback all 1").await.contains("version 3"));
    assert!(run("audit-log --target rules/all").await.contains("to version 1"));
    let times = run("schedules preview --at 08:30 --days mon,thu --after 2027-01-01T00:00:00Z --count 2").await;
    assert_eq!(times, "2027-01-04T08:30:00.000Z\n2027-01-07T08:30:00.000Z\n");
}
