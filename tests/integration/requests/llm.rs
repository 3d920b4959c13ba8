//! LLM providers, their errors and their cost.

use beckon_domain::util::time::days;
use beckon_tests::fakes::jira::*;
use beckon_tests::fakes::llm::{API_KEY, ScriptedResponse, build_start_decision};
use serde_json::json;

use super::conversations::{deliver_comment, set_up_requests};
use crate::harness::test_app::TestApp;

backend_tests! {
    all_backends:
        each_provider_receives_an_output_schema_and_is_charged_by_tokens[SingleModelCall];
    in_process:
        each_provider_failure_maps_to_its_menu_reason[SingleModelCall],
        spend_is_totaled_by_category_workspace_rule_and_ticket[SingleModelCall],
        exhausted_budget_falls_back_to_menu_and_holds_work_until_next_month[SingleModelCall],
}

async fn each_provider_receives_an_output_schema_and_is_charged_by_tokens(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    model.lock_state().default_completion = Some(build_start_decision("workflow/qa", &[]));
    for (kind, path, schema) in [
        ("anthropic", "/v1/messages", "/output_config/format/schema/properties"),
        ("openai", "/chat/completions", "/response_format/json_schema/schema/properties"),
        ("bedrock", "/model/small%3A1/converse", "/outputConfig/textFormat/structure/jsonSchema/schema"),
    ] {
        app.put(&format!("connections/{kind}"), model.build_connection(kind)).await;
        app.update_settings(json!({"provider": kind})).await;
        assert_eq!(deliver_comment(app, TESTER, "@beckon test it").await, "decided: started QA Pass (queued job)");
        let (called, credentials, body) = model.lock_state().calls.pop().unwrap();
        assert!(called == path && credentials.ends_with(API_KEY) && body.pointer(schema).is_some(), "{called}: {body}");
        let charge = app.get("spend/charges?limit=1").await["items"][0].take();
        assert_eq!(json!([charge["input_tokens"], charge["output_tokens"], charge["cost"]]), json!([1000, 100, 0.003]));
        assert_eq!(app.post(&format!("connections/{kind}/test"), json!({})).await["verified"], true);
    }
}

#[tokio::test]
async fn bedrock_on_aws_is_called_with_the_function_role() {
    let app = TestApp::start_on_aws().await;
    let model = set_up_requests(&app, json!({})).await;
    let mut keyless = model.build_connection("bedrock");
    keyless["token"] = json!(null);
    app.put("connections/bedrock", keyless).await;
    app.update_settings(json!({"provider": "bedrock"})).await;
    deliver_comment(&app, TESTER, "@beckon test it").await;
    let credentials = model.lock_state().calls[0].1.clone();
    assert!(credentials.starts_with("AWS4-HMAC-SHA256 Credential=Decide/"), "{credentials}");
    assert!(credentials.contains("/eu-west-1/bedrock/aws4_request"), "{credentials}");
}

async fn each_provider_failure_maps_to_its_menu_reason(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    let error = |kind: &str| json!({"error": {"type": kind, "message": "No."}});
    let finish = |reason: &str| json!({"choices": [{"message": {"content": "{"}, "finish_reason": reason}]});
    let capped =
        json!({"error": {"type": "rate_limit_error", "details": {"error_code": "enforced_spend_limit_reached"}}});
    for (kind, status, body, reason) in [
        ("anthropic", 200, json!({"stop_reason": "max_tokens"}), "cut off"),
        ("anthropic", 200, json!({"stop_reason": "refusal"}), "provider refused"),
        ("anthropic", 200, json!({"stop_reason": "schema_enforcement_failed"}), "invalid"),
        ("anthropic", 402, error("billing_error"), "provider refused"),
        ("anthropic", 400, json!({"error": {"message": "Your credit balance is too low."}}), "provider refused"),
        ("anthropic", 429, capped, "provider refused"),
        ("anthropic", 429, error("rate_limit_error"), "provider error"),
        ("anthropic", 529, error("overloaded_error"), "provider error"),
        ("openai", 200, finish("length"), "cut off"),
        ("openai", 200, finish("content_filter"), "provider refused"),
        (
            "openai",
            200,
            json!({"choices": [{"message": {"refusal": "No."}, "finish_reason": "stop"}]}),
            "provider refused",
        ),
        ("openai", 200, finish("stop"), "invalid"),
        ("openai", 429, error("insufficient_quota"), "provider refused"),
        ("openai", 503, error("server_is_overloaded"), "provider error"),
        ("bedrock", 200, json!({"stopReason": "model_context_window_exceeded"}), "cut off"),
        ("bedrock", 200, json!({"stopReason": "guardrail_intervened"}), "provider refused"),
        ("bedrock", 200, json!({"stopReason": "malformed_model_output"}), "invalid"),
        ("bedrock", 408, json!({"message": "Too slow."}), "timeout"),
        ("bedrock", 429, json!({"message": "Too many requests."}), "provider error"),
        ("bedrock", 503, json!({"message": "Busy."}), "provider error"),
    ] {
        app.put(&format!("connections/{kind}"), model.build_connection(kind)).await;
        app.update_settings(json!({"provider": kind})).await;
        model.lock_state().script.push_back(ScriptedResponse::Raw(status, body.clone()));
        let log_message = deliver_comment(app, TESTER, "@beckon test it").await;
        assert!(log_message.starts_with(&format!("menu: {reason}")), "{kind} {status} {body}: {log_message}");
    }
    assert_eq!(model.count_calls(), 20, "a failed call is not made again");
}

async fn spend_is_totaled_by_category_workspace_rule_and_ticket(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    model.enqueue_completion(build_start_decision("workflow/qa", &[]));
    deliver_comment(app, TESTER, "@beckon test it").await;
    let lease = app.create_agent("worker", &["qa"]).await.start_job().await;
    let usage = json!({"model": "small:1", "input_tokens": 1_000_000, "output_tokens": 0});
    for _ in 0..2 {
        lease.complete(json!({"verdict": "succeeded", "usage": usage})).await.expect_success();
    }
    app.drain_queues().await;
    let costs = async |by: &str| {
        let totals = app.list_all(&format!("spend?by={by}")).await;
        json!(totals.iter().map(|total| [&total["name"], &total["cost"]]).collect::<Vec<_>>())
    };
    assert_eq!(costs("lane").await, json!([["rules", 0.003], ["jobs", 2.0]]));
    for (by, name) in [("account", "account"), ("workspace", "shop"), ("rule", "ask"), ("ticket", "ENG-1")] {
        assert_eq!(costs(by).await, json!([[name, 2.003]]));
    }
}

async fn exhausted_budget_falls_back_to_menu_and_holds_work_until_next_month(app: &TestApp) {
    let model = set_up_requests(app, json!({})).await;
    app.save_rule("bugs", json!({"events": "issue_created"})).await;
    let mut shop = app.get("workspaces/shop").await;
    shop["budget"] = 0.003.into();
    app.put("workspaces/shop", shop).await;
    model.lock_state().default_completion = Some(json!({"decision": "list"}));
    deliver_comment(app, TESTER, "@beckon what is there?").await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon test it").await, "menu: provider refused");
    assert_eq!(
        deliver_comment(app, TESTER, "2").await,
        "answered: option → failed: Workspace shop has used this month's budget."
    );
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-2")).await;
    app.deliver_jira_webhook(&app.jira.create_bug("OPS-1")).await;
    app.update_settings(json!({"budget": 0.003})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("OPS-2")).await;
    assert_eq!(
        (app.list_log_reasons("bugs").await, model.count_calls()),
        (vec![json!("budget"), json!("matched"), json!("budget")], 1)
    );
    app.advance_clock(days(29)).await;
    assert_eq!(deliver_comment(app, TESTER, "@beckon what is there?").await, "listed the actions");
}
