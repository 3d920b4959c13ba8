//! Configuration files (`plan`, `apply`, `export`), sample events and the MCP server, through the `beckon` command.

use std::process::Stdio;

use beckon_tests::cli_process::{ServerProcess, capture_output};
use beckon_tests::wait_until;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};

use crate::harness::processes::{get_binary, start_server_process};

const SETUP_YAML: &str = "\
connections:
  jira: {kind: jira, url: 'https://acme.example', webhook_secret: '${env:HOOK}'}
  slack: {kind: slack, url: '${env:SLACK}', token: '${env:HOOK}', webhook_secret: '${env:HOOK}', workspace: shop}
workspaces:
  shop: {projects: [{connection: jira, key: ENG}]}
";
const RULES_YAML: &str = "\
rules:
  bugs:
    title: New bugs
    triggers:
      - source: jira
        project: ENG
    action: {kind: workflow, workflow: fix}
";

async fn run_with_exit_code(server: &ServerProcess, arguments: &[&str]) -> (Option<i32>, String) {
    let process_output = server.build_command(arguments).env("SLACK", "http://127.0.0.1:9").output().await.unwrap();
    (process_output.status.code(), String::from_utf8([process_output.stdout, process_output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn config_directory_is_planned_applied_exported_and_pruned() {
    let (server, directory) = start_server_process().await;
    let (config_directory, export) = (directory.path().join("code"), directory.path().join("export.yaml"));
    std::fs::create_dir(&config_directory).unwrap();
    let (write_file, config_directory) = (
        |name: &str, text: &str| std::fs::write(config_directory.join(name), text).unwrap(),
        config_directory.to_str().unwrap(),
    );
    write_file("set-up.yaml", SETUP_YAML);
    write_file("rules.yml", &RULES_YAML.replace("project", "projet"));
    let (status, output_text) = run_with_exit_code(&server, &["apply", config_directory]).await;
    assert!(
        status == Some(1)
            && output_text.contains("rules.yml:6: rules.bugs.triggers[0].projet")
            && output_text.contains("did you mean `project`"),
        "{output_text}"
    );
    write_file("rules.yml", RULES_YAML);
    assert!(run_with_exit_code(&server, &["apply", config_directory]).await.1.contains("HOOK is not set"));
    assert_eq!(server.api.list_all("workspaces").await.len(), 0);
    assert_eq!(run_with_exit_code(&server, &["plan", config_directory]).await.0, Some(3));

    capture_output(
        server.build_command(&["apply", config_directory]).envs([("HOOK", "s3cret"), ("SLACK", &server.api.url)]),
    )
    .await
    .unwrap();
    assert_eq!(server.run(&["plan", config_directory]).await.unwrap().trim(), "Nothing to change.");
    let exported = server.run(&["export"]).await.unwrap();
    assert!(
        exported.contains("${env:HOOK}") && exported.contains("${env:SLACK}") && !exported.contains("s3cret"),
        "{exported}"
    );
    std::fs::write(&export, exported).unwrap();
    for verb in ["plan", "apply"] {
        assert_eq!(
            server.run(&[verb, "--prune", export.to_str().unwrap()]).await.unwrap().trim(),
            "Nothing to change."
        );
    }

    write_file("rules.yml", &RULES_YAML.replace("bugs:", "renamed:"));
    server.run(&["apply", config_directory]).await.unwrap();
    assert!(server.run(&["rules", "disable", "New bugs"]).await.unwrap_err().contains("bugs, renamed"));
    assert_eq!(server.run(&["apply", config_directory, "--prune"]).await.unwrap().trim(), "Deleted rules/bugs.");
    assert!(server.run(&["rules", "disable", "new BUGS"]).await.unwrap().contains("is disabled"));
    assert!(server.run(&["plan", config_directory]).await.is_err());
    assert!(server.run(&["rules", "list", "JIRA", "new"]).await.unwrap().contains("renamed"));
    assert!(server.run(&["rules", "list", "linear"]).await.unwrap().contains("No results"));

    assert!(
        run_with_exit_code(&server, &["plan", config_directory]).await.1.contains("url: \"its variable's old value")
    );
    assert!(
        capture_output(
            server.build_command(&["apply", config_directory]).envs([("HOOK", ""), ("SLACK", &server.api.url)])
        )
        .await
        .unwrap_err()
        .contains("nothing was applied")
    );
    write_file("more.yaml", "workflows:");
    assert!(server.run(&["apply", config_directory, "--prune"]).await.unwrap_err().contains("has no value"));
    write_file("more.yaml", "workflows: {}");
    assert!(server.run(&["apply", config_directory, "--prune"]).await.unwrap_err().contains("`fix` cannot be pruned"));
    write_file("more.yaml", RULES_YAML.replace("bugs:", "renamed:").as_str());
    assert!(server.run(&["plan", config_directory]).await.unwrap_err().contains("is also in"));
    write_file("more.yaml", "connections:\n  linear: {kind: linear, webhook_secret: hunter2}");
    let error = server.run(&["plan", config_directory]).await.unwrap_err();
    assert!(error.contains("more.yaml:2") && !error.contains("hunter2"), "{error}");
}

#[tokio::test]
async fn starter_file_validates_offline_and_profiles_hide_tokens() {
    let (server, directory) = start_server_process().await;
    let run = async |arguments: &[&str], input: &str| {
        std::fs::write(directory.path().join("input"), input).unwrap();
        let mut command = get_binary().build_command(arguments);
        command.stdin(std::fs::File::open(directory.path().join("input")).unwrap());
        capture_output(
            command.current_dir(&directory).envs([("HOME", directory.path()), ("XDG_CONFIG_HOME", directory.path())]),
        )
        .await
    };
    run(&["init"], "").await.unwrap();
    assert!(run(&["init"], "").await.unwrap_err().contains("exists"));
    assert_eq!(run(&["validate", "beckon.yaml"], "").await.unwrap().trim(), "The configuration is valid.");
    let schema: Value = serde_json::from_str(&run(&["schema"], "").await.unwrap()).unwrap();
    assert_eq!(schema["$defs"]["AccountType"]["enum"], json!(["dedicated", "personal"]));
    assert!(run(&["completions", "bash"], "").await.unwrap().contains("backtest"));

    run(&["profiles", "add", "staging", &server.api.url], &server.api.token).await.unwrap();
    assert!(run(&["--profile", "staging", "workflows", "list"], "").await.unwrap().contains("fix"));
    assert!(run(&["--profile", "stagin", "doctor"], "").await.unwrap_err().contains("did you mean `staging`"));
    assert!(!run(&["profiles", "list", "--json"], "").await.unwrap().contains(&server.api.token));
}

#[tokio::test]
async fn sample_events_of_each_source_parse_as_the_requested_kind() {
    let (server, _directory) = start_server_process().await;
    const SECRET: &str = "whsec_MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY=";
    let issue_events = "issue_created issue_updated comment_added";
    let pull_request_events = "issue_closed pr_opened pr_labeled pr_closed pr_merged checks_failed checks_passed";
    let sources = [
        (json!({"kind": "jira", "url": "https://acme.example"}), format!("{issue_events} issue_assigned")),
        (json!({"kind": "linear"}), format!("{issue_events} issue_assigned")),
        (
            json!({"kind": "github"}),
            format!("{issue_events} {pull_request_events} pr_updated pr_ready_for_review review_submitted push"),
        ),
        (json!({"kind": "gitlab"}), format!("{issue_events} {pull_request_events}")),
        (
            json!({"kind": "figma"}),
            "comment_added dev_status_changed version_named library_published file_updated".to_owned(),
        ),
        (json!({"kind": "generic", "signing": "stripe"}), "received".to_owned()),
        (json!({"kind": "generic", "signing": "hmac"}), "received".to_owned()),
        (json!({"kind": "records", "signing": "standard"}), "record_inserted record_updated record_deleted".to_owned()),
    ];
    for (index, (mut connection, kinds)) in sources.into_iter().enumerate() {
        let name = format!("c{index}");
        connection["webhook_secret"] = SECRET.into();
        server.api.put(&format!("connections/{name}"), connection).await;
        for kind in kinds.split(' ') {
            let options = ["--set", "label_added=qa", "--set", "assignee=lead", "--secret-env", "HOOK", "--json"];
            let sent = capture_output(
                server.build_command(&[&["send", &name, kind], &options[..]].concat()).env("HOOK", SECRET),
            )
            .await
            .unwrap();
            let path = format!(
                "deliveries/{}",
                serde_json::from_str::<Value>(&sent).unwrap()["deliveries"][0].as_str().unwrap()
            );
            let read = async || {
                Some(server.api.call("GET", &path, Value::Null).await).filter(|response| response.status == 200)
            };
            let delivery = wait_until("it is logged", read).await.expect_success();
            assert_eq!(delivery["event"]["kind"], kind, "{delivery:#}");
        }
    }
    server.run(&["blueprints", "use", "qa-on-label", "--yes"]).await.unwrap();
    capture_output(
        server
            .build_command(&[
                "send",
                "c0",
                "--set",
                "label_added=needs-qa",
                "--set",
                "key=ENG-7",
                "--secret-env",
                "HOOK",
            ])
            .env("HOOK", SECRET),
    )
    .await
    .unwrap();
    wait_until("it has fired", async || {
        server.run(&["why", "ENG-7"]).await.ok().filter(|why| why.contains("qa-on-label fires"))
    })
    .await;
    assert!(server.run(&["backtest", "qa-on-label"]).await.unwrap().contains("would have fired 1 times"));
    assert!(
        server.run(&["simulate", "qa-on-label", "--set", "label_added=x"]).await.unwrap().contains("expects needs-qa")
    );
}

/// Returns the result of each of `calls`, in order.
async fn call_mcp_tools(server: &ServerProcess, token: &str, calls: &[(&str, Value)]) -> Vec<Value> {
    let mut child = server
        .build_command(&["mcp"])
        .env("BECKON_TOKEN", token)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut input, mut lines) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let initialize_params =
        json!({"protocolVersion": "2025-06-18", "capabilities": {}, "clientInfo": {"name": "test", "version": "1"}});
    let calls = calls.iter().map(|(name, arguments)| ("tools/call", json!({"name": name, "arguments": arguments})));
    let mut responses = Vec::new();
    for (id, (method, params)) in [("initialize", initialize_params)].into_iter().chain(calls).enumerate() {
        input
            .write_all(
                format!("{}\n", json!({"jsonrpc": "2.0", "id": id, "method": method, "params": params})).as_bytes(),
            )
            .await
            .unwrap();
        responses
            .push(serde_json::from_str::<Value>(&lines.next_line().await.unwrap().unwrap()).unwrap()["result"].take());
        if id == 0 {
            input.write_all(b"{\"jsonrpc\":\"2.0\",\"method\":\"notifications/initialized\"}\n").await.unwrap();
        }
    }
    responses.split_off(1)
}

#[tokio::test]
async fn mcp_tools_are_limited_to_the_token_scope() {
    let (server, _directory) = start_server_process().await;
    let file = json!({
        "file": {
            "rules": {"bugs": {"triggers": [{"source": "jira"}], "action": {"kind": "workflow", "workflow": "fix"}}},
        },
    });
    let file_with_env_reference =
        json!({"file": {"connections": {"out": {"kind": "openai", "model": "m", "token": "${env:HOME}"}}}});
    let calls = [
        ("simulate", file.clone()),
        ("save", file),
        ("save", file_with_env_reference),
        ("list", json!({"kind": "pull-requests"})),
        ("list", json!({"kind": "pulls"})),
    ];
    let viewer = server.api.post("tokens", json!({"name": "viewer", "scope": "viewer"})).await["token"].take();
    for (token, can_save) in [(viewer.as_str().unwrap(), false), (&server.api.token, true)] {
        let responses = call_mcp_tools(&server, token, &calls).await;
        assert!(responses[0].to_string().contains("It would queue a job"), "{responses:?}");
        assert_eq!([&responses[1]["isError"], &responses[2]["isError"]], [!can_save, true]);
        assert_eq!(server.api.list_all("rules").await.len(), usize::from(can_save));
        assert_eq!(responses[3]["content"][0]["text"], r#"{"items":[],"next":null}"#);
        assert!(responses[4].to_string().contains("runs, pull-requests; got `pulls`"), "{responses:?}");
    }
}
