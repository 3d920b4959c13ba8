//! Each agent driver, against a script that replays the agent's output.

use beckon_tests::fakes::server::{merge_json, to_text};
use serde_json::{Value, json};

use crate::harness::processes::RunnerFixture;

/// Runs a job whose agent prints `events` and exits with 0. The returned job has the agent's `arguments` added.
async fn run_with_agent_events(fixture: &RunnerFixture, driver: &str, session: Value, events: &[Value]) -> Value {
    let home = fixture.server.home.path();
    std::fs::write(home.join("events"), events.iter().map(|event| format!("{event}\n")).collect::<String>()).unwrap();
    let mut runner = fixture.build_runner(&[
        "--once",
        "--driver",
        driver,
        "--",
        "sh",
        "-c",
        r#"echo "$@" > arguments; cat events"#,
        "agent",
    ]);
    let mut job = fixture.run_job(json!({"prompt": "Go.", "session": session}), &mut runner).await;
    job["arguments"] = std::fs::read_to_string(home.join("arguments")).unwrap().into();
    job
}

#[track_caller]
fn assert_failed(job: &Value, expected_error: &str) {
    assert!(
        job["state"] == "failed" && to_text(&job["result"]["summary"]).contains(expected_error),
        "{}",
        job["result"]
    );
}

#[tokio::test]
async fn claude_driver_requires_a_result_without_denials_and_resumes_sessions() {
    let fixture = RunnerFixture::start().await;
    let assistant_message = json!({
        "type": "assistant", "session_id": "s-1", "message": {"content": [{"type": "text", "text": "Looking."}]},
    });
    let usage = json!({"input_tokens": 10, "cache_read_input_tokens": 90, "output_tokens": 5});
    let final_event = json!({"type": "result", "subtype": "success", "total_cost_usd": 0.25, "usage": usage});
    let result_event = merge_json(
        final_event.clone(),
        json!({"structured_output": {"verdict": "succeeded", "summary": "Fixed.", "cost": 0, "next": null}}),
    );
    let session =
        json!({"conversation": "continue", "model": "opus", "max_cost": 2, "allowed_tools": ["Bash(cargo *)"]});
    for (resumes, total) in [(false, 0.25), (true, 0.5)] {
        let job = run_with_agent_events(
            &fixture,
            "claude",
            session.clone(),
            &[assistant_message.clone(), merge_json(result_event.clone(), json!({"total_cost_usd": total}))],
        )
        .await;
        assert_eq!(
            (&job["state"], &job["cost"], &job["result"]["usage"]["input_tokens"]),
            (&json!("succeeded"), &json!(0.25), &json!(100))
        );
        let arguments = to_text(&job["arguments"]);
        assert!(
            arguments.contains("--model opus --max-budget-usd 2") && arguments.contains("Bash(cargo *)"),
            "{arguments}"
        );
        assert_eq!(arguments.contains("--resume s-1"), resumes);
    }
    let denied = merge_json(result_event, json!({"permission_denials": [{"tool_name": "Bash"}]}));
    for (events, expected_error) in [
        (vec![denied], "denied Bash"),
        (vec![assistant_message.clone(), final_event], "no result"),
        (vec![assistant_message], "before its turn"),
    ] {
        assert_failed(&run_with_agent_events(&fixture, "claude", json!({}), &events).await, expected_error);
    }
}

#[tokio::test]
async fn codex_and_gemini_costs_are_computed_from_token_usage() {
    let fixture = RunnerFixture::start().await;
    fixture.server.api.update_settings(json!({"prices": {"small": {"input": 1000.0, "output": 0.0}}})).await;
    let (result, session) = (r#"{"verdict": "succeeded", "summary": "A {brace}."}"#, json!({"model": "small"}));
    let codex = [
        json!({"type": "item.completed", "item": {"type": "agent_message", "text": result}}),
        json!({"type": "turn.completed", "usage": {"input_tokens": 500, "output_tokens": 1}}),
    ];
    let build_chunk = |content: &str| json!({"type": "message", "role": "assistant", "content": content});
    let final_event =
        json!({"type": "result", "status": "success", "stats": {"input_tokens": 500, "total_tokens": 501}});
    let gemini = [
        build_chunk("So:\n```json\n"),
        build_chunk(&result[..9]),
        build_chunk(&result[9..]),
        build_chunk("\n```"),
        final_event,
    ];
    for (driver, events) in [("codex", &codex[..]), ("gemini", &gemini)] {
        let job = run_with_agent_events(&fixture, driver, session.clone(), events).await;
        assert_eq!((&job["result"]["summary"], &job["cost"]), (&json!("A {brace}."), &json!(0.5)), "{driver}");
    }
    assert_failed(
        &run_with_agent_events(
            &fixture,
            "codex",
            json!({}),
            &[json!({"type": "turn.failed", "error": {"message": "Out of credit."}})],
        )
        .await,
        "Out of credit.",
    );
}

#[tokio::test]
async fn the_result_schema_has_review_replies_and_pull_request_details() {
    let fixture = RunnerFixture::start().await;
    let output = json!({"kind": "evidence", "body": "A test.", "cause": "No tax class.", "checks": ["make: ok"]});
    let replies = json!([{"thread": "7", "body": "Renamed."}]);
    let outputs = json!([output, {"kind": "evidence", "body": "A log.", "cause": null, "checks": null}]);
    let result = json!({"verdict": "succeeded", "summary": "Fixed.", "outputs": outputs, "replies": replies});
    let event = json!({"type": "result", "subtype": "success", "structured_output": result});
    let job = run_with_agent_events(&fixture, "claude", json!({}), &[event]).await;
    assert_eq!((&job["result"]["outputs"][0], &job["result"]["replies"]), (&output, &replies), "{}", job["result"]);

    let arguments = to_text(&job["arguments"]);
    let schema_text = arguments.split("--json-schema ").nth(1).unwrap().split(' ').next().unwrap();
    let properties = serde_json::from_str::<Value>(schema_text).unwrap()["properties"].take();
    for (list, example) in [("outputs", &output), ("replies", &replies[0])] {
        for field in example.as_object().unwrap().keys() {
            assert!(properties[list]["items"]["properties"][field].is_object(), "the schema lacks {list}.{field}");
        }
    }
}

#[tokio::test]
async fn a_conversation_that_the_runner_or_the_agent_lacks_is_replaced_by_a_new_one() {
    let fixture = RunnerFixture::start().await;
    let agent = r#"
        echo "$*" | grep -c -e '--resume s-1' >> resume_flags && { echo 'No conversation found' >&2; exit 1; }
        echo '{"type":"result","subtype":"success","session_id":"s-1","structured_output":{"verdict":"succeeded"}}'"#;
    for expected_resume_flags in ["0\n", "0\n1\n0\n"] {
        let mut runner = fixture.build_runner(&["--once", "--driver", "claude", "--", "sh", "-c", agent, "agent"]);
        let job = fixture.run_job(json!({"prompt": "Go.", "session": {"conversation": "continue"}}), &mut runner).await;
        let resume_flags = std::fs::read_to_string(fixture.server.home.path().join("resume_flags")).unwrap();
        assert_eq!((&job["state"], resume_flags.as_str()), (&json!("succeeded"), expected_resume_flags));
    }
}

#[tokio::test]
async fn acp_driver_enforces_tool_permissions_and_spend_cap() {
    let fixture = RunnerFixture::start().await;
    let agent = r#"
        answer() { read -r asked; echo '{"id":"'$1'","result":'$2'}'; }
        update() { echo '{"method":"session/update","params":{"update":'$1'}}'; }
        answer initialize {}; answer session/new '{"sessionId":"s"}'; read -r prompt
        request='{"id":7,"method":"session/request_permission","params":{"toolCall":{"kind":"execute","title":"make"},'
        echo "$request"'"options":[{"kind":"allow_once","optionId":"yes"},{"kind":"reject_once","optionId":"no"}]}}'
        read -r permission; echo "$permission" > permission
        update '{"sessionUpdate":"usage_update","cost":{"amount":3,"currency":"USD"}}'; sleep 0.5
        chunk='{"sessionUpdate":"agent_message_chunk","content":{"text":"{\"verdict\":\"succeeded\"}"}}'
        printf '{"method":"session/update","params":{"update":%s}}\n' "$chunk"
        echo '{"id":"session/prompt","result":{"stopReason":"end_turn"}}'; sleep 600"#;
    let run = async |session: Value| {
        let job = fixture
            .run_job(
                json!({"prompt": "Go.", "session": session}),
                &mut fixture.build_runner(&["--once", "--driver", "acp", "--", "sh", "-c", agent]),
            )
            .await;
        (job, std::fs::read_to_string(fixture.server.home.path().join("permission")).unwrap().contains("yes"))
    };
    let (job, permitted) = run(json!({"allowed_tools": ["execute"]})).await;
    assert_eq!((&job["state"], &job["cost"], permitted), (&json!("succeeded"), &json!(3.0), true));
    let (job, permitted) = run(json!({})).await;
    assert_failed(&job, "denied execute (make)");
    assert!(!permitted);
    assert_failed(&run(json!({"permission_mode": "full", "max_cost": 1})).await.0, "spend cap");
}
