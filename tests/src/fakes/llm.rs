//! A fake LLM provider that serves the Anthropic, OpenAI and Bedrock APIs with scripted responses.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};

use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::IntoResponse;
use axum::{Json, Router};
use beckon_engine::lock;
use serde_json::{Value, json};

use crate::LoopbackServer;

pub const API_KEY: &str = "a-model-key";

pub enum ScriptedResponse {
    Completion(Value),
    Raw(u16, Value),
    RateLimited {
        seconds: u32,
    },
    /// Accepts the request and never responds.
    Hang,
}

#[derive(Default)]
pub struct LlmState {
    pub script: VecDeque<ScriptedResponse>,
    /// The completion to return when `script` is empty. If `None`, the call returns 500.
    pub default_completion: Option<Value>,
    /// Each call's path, credentials and body.
    pub calls: Vec<(String, String, Value)>,
}

pub struct FakeLlm {
    state: Arc<Mutex<LlmState>>,
    server: LoopbackServer,
}

pub fn build_start_decision(action: &str, inputs: &[(&str, &str)]) -> Value {
    let inputs: Vec<_> = inputs.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    json!({"decision": "start", "action": action, "options": [], "inputs": inputs, "sure": true, "restated": null})
}

impl FakeLlm {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<LlmState>>::default();
        let handler_state = state.clone();
        let handler = async move |uri: Uri, headers: HeaderMap, Json(body): Json<Value>| {
            let credentials = headers.get("x-api-key").or(headers.get("authorization"));
            let credentials = credentials.map_or("", |value| value.to_str().unwrap()).to_owned();
            let scripted = {
                let mut state = lock(&handler_state);
                state.calls.push((uri.path().to_owned(), credentials, body));
                state.script.pop_front().or(state.default_completion.clone().map(ScriptedResponse::Completion))
            };
            let (status, body) = match scripted {
                Some(ScriptedResponse::Completion(completion)) => {
                    (200, build_response(uri.path(), &completion.to_string()))
                }
                Some(ScriptedResponse::Raw(status, body)) => (status, body),
                Some(ScriptedResponse::RateLimited { seconds }) => {
                    return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response();
                }
                Some(ScriptedResponse::Hang) => std::future::pending().await,
                None => (500, json!({"error": {"message": "the fake has no scripted response"}})),
            };
            (StatusCode::from_u16(status).unwrap(), Json(body)).into_response()
        };
        Self { state, server: LoopbackServer::start_intercepted(Router::new().fallback(handler)).await }
    }

    pub fn build_connection(&self, kind: &str) -> Value {
        let region = (kind == "bedrock").then_some("eu-west-1");
        json!({"kind": kind, "url": self.server.url, "model": "small:1", "token": API_KEY, "region": region})
    }

    pub fn lock_state(&self) -> MutexGuard<'_, LlmState> {
        lock(&self.state)
    }

    pub fn enqueue_completion(&self, completion: Value) {
        self.lock_state().script.push_back(ScriptedResponse::Completion(completion));
    }

    pub fn count_calls(&self) -> usize {
        self.lock_state().calls.len()
    }
}

/// Every response reports 1,000 input tokens and 100 output tokens.
fn build_response(path: &str, text: &str) -> Value {
    match path {
        "/v1/messages" => json!({
            "content": [{"type": "thinking", "thinking": ""}, {"type": "text", "text": text}],
            "stop_reason": "end_turn",
            "usage": {"input_tokens": 600, "cache_read_input_tokens": 400, "output_tokens": 100},
        }),
        "/chat/completions" => json!({
            "choices": [{"message": {"content": text, "refusal": null}, "finish_reason": "stop"}],
            "usage": {"prompt_tokens": 1000, "completion_tokens": 100},
        }),
        _ => json!({
            "output": {"message": {"content": [{"text": text}]}}, "stopReason": "end_turn",
            "usage": {"inputTokens": 900, "cacheWriteInputTokens": 100, "outputTokens": 100},
        }),
    }
}
