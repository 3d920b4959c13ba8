//! `session.mcp_servers`: what each driver gives its agent, and where the secrets may and may not appear.

use beckon_tests::cli_process::capture_output;
use beckon_tests::fakes::server::to_text;
use serde_json::{Value, json};

use crate::harness::processes::{RunnerFixture, run_shell};

/// It has characters that a shell or an agent's program could interpret.
const SECRET: &str = "it's $ecret \"0123\"";
const URL: &str = "http://127.0.0.1:1/mcp";
const CLAUDE_RESULT: &str =
    r#"echo '{"type":"result","subtype":"success","structured_output":{"verdict":"succeeded"}}'"#;

/// The `local` server writes its argument and environment to a file, and its secret to stderr.
fn build_workflow() -> Value {
    let script =
        r#"printf '%s|%s|%s' "$0" "$API_TOKEN" "$ANTHROPIC_API_KEY" > server_input; echo "got $API_TOKEN" >&2"#;
    let local = json!({"command": "sh", "args": ["-c", script, "$HOME"], "env": {"API_TOKEN": "${env:DOCS_LOGIN}"}});
    let remote = json!({"url": URL, "headers": {"Authorization": "Bearer ${env:DOCS_LOGIN}"}});
    json!({"prompt": "Go.", "session": {"mcp_servers": {"local": local, "remote": remote}}})
}

/// Runs a job with the shell script `agent`. Asserts that the secret is not in the job, nor in the agent's arguments.
async fn run_agent_script(fixture: &RunnerFixture, driver_options: &[&str], workflow: Value, agent: &str) -> Value {
    let agent = format!("printf '%s\\n' \"$@\" > arguments; env > environment\n{agent}");
    let options = ["--once", "--mcp-env", "DOCS_LOGIN", "--", "sh", "-c", &agent, "agent"];
    let mut runner = fixture.build_runner(&[driver_options, &options].concat());
    runner.env("DOCS_LOGIN", SECRET).env("ANTHROPIC_API_KEY", "model-api-key");
    let mut job = fixture.run_job(workflow, &mut runner).await;
    job["transcript"] = fixture.server.run(&["jobs", "logs", &job["id"].to_string()]).await.unwrap().into();
    job["arguments"] = read_file(fixture, "arguments").into();
    assert!(!job.to_string().contains("$ecret"), "{job}");
    assert!(!read_file(fixture, "environment").contains("DOCS_LOGIN"));
    job
}

fn read_file(fixture: &RunnerFixture, name: &str) -> String {
    std::fs::read_to_string(fixture.server.home.path().join(name)).unwrap()
}

fn read_json_file(fixture: &RunnerFixture, name: &str) -> Value {
    serde_json::from_str(&read_file(fixture, name)).unwrap()
}

/// A script that starts the `local` server with the launch script that `file` names.
fn build_launch_command(file: &str) -> String {
    format!(r#"/usr/bin/env -i /bin/sh "$(grep -o '/[^"]*/local\.sh' {file})""#)
}

#[track_caller]
fn assert_server_started(fixture: &RunnerFixture, job: &Value) {
    assert_eq!(job["state"], "succeeded", "{}", job["result"]);
    assert_eq!(read_file(fixture, "server_input"), format!("$HOME|{SECRET}|"));
    assert!(to_text(&job["transcript"]).contains("MCP server local:\ngot [secret]"), "{}", job["transcript"]);
}

#[tokio::test]
async fn claude_gets_a_configuration_file_and_permission_for_its_tools() {
    let fixture = RunnerFixture::start().await;
    let launch_command = build_launch_command("config");
    let agent = format!("cp \"$(grep 'mcp.json$' arguments)\" config; {launch_command}; {CLAUDE_RESULT}");
    let job = run_agent_script(&fixture, &["--driver", "claude"], build_workflow(), &agent).await;
    assert_server_started(&fixture, &job);
    let expected = json!({"type": "http", "url": URL, "headers": {"Authorization": format!("Bearer {SECRET}")}});
    assert_eq!(read_json_file(&fixture, "config")["mcpServers"]["remote"], expected);
    let arguments = to_text(&job["arguments"]);
    assert!(arguments.contains("--mcp-config\n") && arguments.ends_with("mcp__local\nmcp__remote\n"), "{arguments}");
}

#[tokio::test]
async fn claude_is_stopped_if_it_cannot_connect_to_a_server() {
    let fixture = RunnerFixture::start().await;
    let event = json!({"type": "system", "subtype": "init", "mcp_servers": [{"name": "remote", "status": "failed"}]});
    let agent = format!("echo '{event}'; sleep 600");
    let job = run_agent_script(&fixture, &["--driver", "claude"], build_workflow(), &agent).await;
    assert_eq!(job["state"], "failed");
    assert!(to_text(&job["result"]["summary"]).starts_with("session.mcp_servers.remote: "), "{}", job["result"]);
}

#[tokio::test]
async fn codex_gets_options_that_name_variables_for_its_headers() {
    let fixture = RunnerFixture::start().await;
    let message =
        json!({"type": "item.completed", "item": {"type": "agent_message", "text": r#"{"verdict":"succeeded"}"#}});
    let agent =
        format!(r#"{}; echo '{message}'; echo '{{"type":"turn.completed"}}'"#, build_launch_command("arguments"));
    let job = run_agent_script(&fixture, &["--driver", "codex"], build_workflow(), &agent).await;
    assert_server_started(&fixture, &job);
    let expected = format!(
        "-c\nmcp_servers.remote={{url=\"{URL}\",env_http_headers={{\"Authorization\"=\"BECKON_MCP_SECRET_1_0\"}},\
         required=true,default_tools_approval_mode=\"approve\""
    );
    assert!(to_text(&job["arguments"]).contains(&expected), "{}", job["arguments"]);
    assert!(read_file(&fixture, "environment").contains(&format!("BECKON_MCP_SECRET_1_0=Bearer {SECRET}\n")));
}

#[tokio::test]
async fn gemini_gets_an_extension_beside_the_users_own_configuration() {
    let fixture = RunnerFixture::start().await;
    let setup = "mkdir -p .gemini/extensions/other; echo '{}' > .gemini/settings.json";
    run_shell(fixture.server.home.path(), setup).await;
    let message = json!({"type": "message", "role": "assistant", "content": r#"{"verdict":"succeeded"}"#});
    let agent = format!(
        r#"set -e; directory="$GEMINI_CLI_HOME/.gemini"
        test -f "$directory/settings.json"; test -d "$directory/extensions/other"; echo saved > "$directory/tmp/chat"
        cp "$directory"/extensions/*/gemini-extension.json config; {}
        echo '{message}'; echo '{{"type":"result","status":"success"}}'"#,
        build_launch_command("config")
    );
    let job = run_agent_script(&fixture, &["--driver", "gemini"], build_workflow(), &agent).await;
    assert_server_started(&fixture, &job);
    let headers = read_json_file(&fixture, "config")["mcpServers"]["remote"]["headers"].take();
    assert_eq!(headers, json!({"Authorization": "Bearer it's \\$ecret \"0123\""}));
    assert!(to_text(&job["arguments"]).contains("--allowed-tools\nmcp_local_*\n"), "{}", job["arguments"]);
    let user_files = run_shell(fixture.server.home.path(), "find .gemini -type f | sort").await;
    assert_eq!(user_files, ".gemini/settings.json\n.gemini/tmp/chat");
}

#[tokio::test]
async fn an_acp_agent_gets_the_servers_in_its_session_request_if_it_supports_them() {
    let fixture = RunnerFixture::start().await;
    let run = async |supports_http: bool| {
        let capabilities = json!({"agentCapabilities": {"mcpCapabilities": {"http": supports_http}}});
        let chunk = json!({"sessionUpdate": "agent_message_chunk", "content": {"text": r#"{"verdict":"succeeded"}"#}});
        let agent = format!(
            r#"read -r request; echo '{{"id":"initialize","result":{capabilities}}}'
            read -r request; printf %s "$request" > request; {}
            echo '{{"id":"session/new","result":{{"sessionId":"s"}}}}'; read -r request
            echo '{{"method":"session/update","params":{{"update":{chunk}}}}}'
            echo '{{"id":"session/prompt","result":{{"stopReason":"end_turn"}}}}'; sleep 600"#,
            build_launch_command("request")
        );
        run_agent_script(&fixture, &["--driver", "acp"], build_workflow(), &agent).await
    };
    assert_server_started(&fixture, &run(true).await);
    let headers = json!([{"name": "Authorization", "value": format!("Bearer {SECRET}")}]);
    let expected = json!({"type": "http", "name": "remote", "url": URL, "headers": headers});
    assert_eq!(read_json_file(&fixture, "request")["params"]["mcpServers"][1], expected);
    let expected_summary = "session.mcp_servers.remote: the agent does not support MCP servers with a `url`.";
    assert_eq!(run(false).await["result"]["summary"], expected_summary);
}

#[tokio::test]
async fn a_plain_command_gets_the_resolved_servers_and_the_next_step_does_not() {
    let fixture = RunnerFixture::start().await;
    let mut workflow = build_workflow();
    workflow["steps"] = json!([{"agent": true}, {"run": r#"test ! -e "$(cat path)" && test -z "$DOCS_LOGIN""#}]);
    let agent = r#"cp "$BECKON_MCP_CONFIG" config; echo "$BECKON_MCP_CONFIG" > path; cat config"#;
    let job = run_agent_script(&fixture, &[], workflow, agent).await;
    assert_eq!(job["state"], "succeeded", "{}", job["result"]);
    let server = read_json_file(&fixture, "config")["mcpServers"]["local"].take();
    assert_eq!((&server["command"], &server["env"]), (&json!("sh"), &json!({"API_TOKEN": SECRET})));
}

#[tokio::test]
async fn a_job_fails_before_its_agent_starts_if_a_variable_or_a_program_is_unavailable() {
    let fixture = RunnerFixture::start().await;
    let mut cases = vec![(json!({"command": "no-such-program"}), "cannot run `no-such-program`".to_owned())];
    for name in ["UNSET", "NOT_PASSED", "ANTHROPIC_API_KEY", "BECKON_TOKEN"] {
        let server = json!({"url": URL, "headers": {"Authorization": format!("${{env:{name}}}")}});
        cases.push((server, format!("docs.headers.Authorization: the runner does not provide {name};")));
    }
    for (server, expected_error) in cases {
        let mut runner = fixture.build_runner(&["--once", "--driver", "claude", "--", "sh", "-c", "touch started"]);
        runner.env("NOT_PASSED", SECRET).env("ANTHROPIC_API_KEY", SECRET);
        let workflow = json!({"prompt": "Go.", "session": {"mcp_servers": {"docs": server}}});
        let job = fixture.run_job(workflow, &mut runner).await;
        assert_eq!(job["state"], "failed");
        assert!(to_text(&job["result"]["summary"]).contains(&expected_error), "{}", job["result"]);
    }
    assert!(!fixture.server.home.path().join("started").exists());
}

#[tokio::test]
async fn the_runner_refuses_to_provide_its_own_token() {
    let fixture = RunnerFixture::start().await;
    for (name, expected_error) in [("BECKON_TOKEN", "own credentials"), ("COPY", "own token"), ("UNSET", "not set")] {
        let mut runner = fixture.build_runner(&["--once", "--mcp-env", name, "--", "cat"]);
        runner.env("COPY", format!("Bearer {}", fixture.agent_token)).stderr(std::process::Stdio::piped());
        let message = capture_output(&mut runner).await.unwrap_err().to_string();
        assert!(message.contains(&format!("--mcp-env {name}: ")) && message.contains(expected_error), "{message}");
    }
}

#[tokio::test]
async fn apply_stores_the_reference_and_a_workflows_servers_replace_the_agents() {
    let fixture = RunnerFixture::start().await;
    let file = fixture.server.home.path().join("beckon.json");
    let apply = async |session: Value| {
        let agents = json!({"builder": {"roles": ["engineer"], "session": session}});
        std::fs::write(&file, json!({"agents": agents}).to_string()).unwrap();
        capture_output(fixture.server.build_command(&["apply", file.to_str().unwrap()]).env("DOCS_LOGIN", SECRET)).await
    };
    let literal = json!({"mcp_servers": {"docs": {"url": URL, "headers": {"Authorization": "Bearer hunter2"}}}});
    let message = apply(literal).await.unwrap_err().to_string();
    let expected_error = "agents.builder.session.mcp_servers.docs.headers.Authorization: looks like a secret";
    assert!(message.contains(expected_error) && !message.contains("hunter2"), "{message}");
    apply(build_workflow()["session"].take()).await.unwrap();
    let export = fixture.server.run(&["export"]).await.unwrap();
    assert!(export.contains("Bearer ${env:DOCS_LOGIN}") && !export.contains("$ecret"), "{export}");

    for (session, expected_summary) in [(json!({}), "has servers"), (json!({"mcp_servers": {}}), "")] {
        let workflow = json!({"prompt": "Go.", "session": session});
        let job = run_agent_script(&fixture, &[], workflow, "echo ${BECKON_MCP_CONFIG:+has servers}").await;
        assert_eq!(job["result"]["summary"], expected_summary);
    }
}
