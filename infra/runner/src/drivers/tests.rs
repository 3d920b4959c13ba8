//! Tests of every driver's event parser against valid and corrupted output.

use std::path::Path;

use beckon_domain::config::resources::ResolvedMcpServer;
use beckon_domain::job::{ExecutionPlan, JobResult, Verdict};
use serde_json::{Value, json};

use super::output_parser::AgentOutputParser;
use crate::config::Driver;
use crate::process::OutputHandler;

fn build_events(driver: Driver) -> Vec<Value> {
    let result = json!({"verdict": "succeeded", "summary": "Gjört.", "confidence": 0.5});
    let message = format!("So: {result}");
    let usage = json!({"input_tokens": 9, "output_tokens": 2, "total_tokens": 11});
    let update = |update| json!({"method": "session/update", "params": {"update": update}});
    match driver {
        Driver::Claude => vec![
            json!({"type": "assistant", "message": {"content": [{"type": "tool_use", "id": "a", "name": "Bash"}]}}),
            json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "a"}]}}),
            json!({
                "type": "result", "subtype": "success",
                "usage": usage, "total_cost_usd": 1, "structured_output": result,
            }),
        ],
        Driver::Codex => vec![
            json!({"type": "item.started", "item": {"id": "a", "type": "command_execution", "command": "ls"}}),
            json!({"type": "item.completed", "item": {"type": "agent_message", "text": message}}),
            json!({"type": "turn.completed", "usage": usage}),
        ],
        Driver::Gemini => vec![
            json!({"type": "tool_result", "tool_id": "a", "output": "src"}),
            json!({"type": "message", "role": "assistant", "content": message}),
            json!({"type": "result", "status": "success", "stats": usage}),
        ],
        _ => vec![
            json!({"id": "session/new", "result": {"sessionId": "s", "configOptions": []}}),
            json!({"id": 1, "method": "session/request_permission", "params": {"toolCall": {"kind": "read"}}}),
            update(json!({"sessionUpdate": "agent_message_chunk", "content": {"text": message}})),
            json!({"id": "session/prompt", "result": {"stopReason": "end_turn"}}),
        ],
    }
}

/// Replaces one value, at any depth, with one of another type or range.
fn corrupt_value(value: &mut Value, random: &mut fastrand::Rng) {
    let children: Vec<_> = match value {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = random.choice(children).filter(|_| random.u8(..5) > 0) {
        return corrupt_value(child, random);
    }
    let truncated: String = value.to_string().chars().take(random.usize(..40)).collect();
    let replacements = json!([null, true, -1, 1e300, u64::MAX, "", "{".repeat(200), truncated, [], [[]], {}]);
    *value = replacements[random.usize(..11)].clone();
}

fn parse_events(driver: Driver, events: &[Value]) -> JobResult {
    let plan = ExecutionPlan::default();
    let mut parser = AgentOutputParser::new(driver, &plan, "Go.", Path::new("/shop"), None);
    for event in events {
        parser.handle_stdout(&event.to_string());
    }
    assert!(parser.get_spend().cost.is_none_or(|cost| JobResult::COST_RANGE.contains(&cost)));
    parser.into_result(None)
}

#[test]
fn corrupted_output_gives_a_valid_result_and_an_unfinished_turn_fails() {
    let mut random = fastrand::Rng::with_seed(7);
    for (_, driver) in Driver::NAMED {
        let events = build_events(driver);
        assert_eq!(parse_events(driver, &events).verdict, Verdict::Succeeded, "{driver:?}");
        assert_eq!(parse_events(driver, &events[..events.len() - 1]).verdict, Verdict::Failed, "{driver:?}");
        for _ in 0..2000 {
            let mut corrupted = events.clone();
            for _ in 0..random.u8(1..4) {
                corrupt_value(&mut corrupted[random.usize(..events.len())], &mut random);
            }
            assert!(parse_events(driver, &corrupted).normalize().is_ok(), "{driver:?} {corrupted:?}");
        }
    }
}

#[test]
fn acp_allows_a_tool_call_only_if_it_is_for_a_server_of_the_session() {
    let gemini_metadata = |name: &str| json!({"gemini-cli": {"mcp": {"server_name": name}}});
    for (tool_call, expected_option) in [
        (json!({"kind": "other", "title": "search", "_meta": gemini_metadata("docs")}), "yes"),
        (json!({"kind": "other", "title": "search", "_meta": gemini_metadata("other")}), "no"),
        (json!({"title": "docs: search_pages"}), "yes"),
        (json!({"title": "mcp__docs__search"}), "yes"),
        (json!({"title": "other: search"}), "no"),
        (json!({"kind": "execute", "title": "docs: search; make"}), "no"),
        (json!({"kind": "fetch", "title": "docs: search"}), "no"),
        (json!({"kind": "execute", "toolCallId": "announced"}), "yes"),
        (json!({"kind": "execute", "toolCallId": "announced", "title": "make"}), "no"),
        (json!({"kind": "execute", "toolCallId": "unknown"}), "no"),
    ] {
        let plan = ExecutionPlan::default();
        let mut parser = AgentOutputParser::new(Driver::Acp, &plan, "Go.", Path::new("/shop"), None);
        let server = ResolvedMcpServer::Http { url: String::new(), headers: Default::default() };
        parser.mcp_servers.insert("docs".to_owned(), server);
        parser.has_started = true;
        let update = json!({"sessionUpdate": "tool_call", "toolCallId": "announced", "title": "docs: search"});
        parser.handle_stdout(&json!({"method": "session/update", "params": {"update": update}}).to_string());
        let options = json!([{"kind": "allow_once", "optionId": "yes"}, {"kind": "reject_once", "optionId": "no"}]);
        let params = json!({"toolCall": tool_call, "options": options});
        parser.handle_stdout(&json!({"id": 1, "method": "session/request_permission", "params": params}).to_string());
        assert_eq!(parser.pending_messages[0]["result"]["outcome"]["optionId"], expected_option, "{tool_call}");
    }
}

#[test]
fn acp_denies_a_tool_call_unless_every_location_is_in_the_working_directory() {
    for (locations, expected_option) in [
        (json!([{"path": "src/a"}]), Some("yes")),
        (json!([{"path": "src/a"}, {"path": "../a"}]), Some("no")),
        (json!([{"path": "/other/a"}]), Some("no")),
        (json!([{"line": 1}]), Some("no")),
        (json!([{"path": 1}]), None),
    ] {
        let plan = ExecutionPlan::default();
        let mut parser = AgentOutputParser::new(Driver::Acp, &plan, "Go.", Path::new("/shop"), None);
        let options = json!([{"kind": "allow_once", "optionId": "yes"}, {"kind": "reject_once", "optionId": "no"}]);
        let params = json!({"toolCall": {"kind": "edit", "locations": locations}, "options": options});
        parser.handle_stdout(&json!({"id": 1, "method": "session/request_permission", "params": params}).to_string());
        let outcome = &parser.pending_messages[0]["result"]["outcome"];
        assert_eq!(outcome["optionId"].as_str(), expected_option, "{locations}");
        assert_eq!(parser.denied_tools.is_empty(), expected_option == Some("yes"), "{locations}");
    }
}
