//! The result of a model call, and the classification of its stop reason or HTTP error.

use std::time::Duration;

use beckon_domain::request::{MenuReason, llm};
use beckon_domain::spend::Usage;
use beckon_domain::util::text;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Providers report exhausted credit with 400, 402 or 429, so only these phrases distinguish it from rate limiting.
const OUT_OF_CREDIT_PHRASES: [&str; 6] =
    ["billing_error", "insufficient_quota", "spend_limit", "spend limit", "usage limit", "credit balance"];

pub struct Completion {
    pub text: Result<String, CompletionFailure>,
    /// Also set for a truncated or refused completion, which is billed too.
    pub usage: Option<Usage>,
    /// The `Retry-After` of an error response.
    pub retry_after: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct CompletionFailure {
    pub reason: MenuReason,
    pub detail: String,
}

impl Completion {
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, MenuReason> {
        llm::parse_response(self.text.as_ref().map_err(|failure| failure.reason)?)
    }

    pub fn error_detail(&self) -> Option<String> {
        self.text.as_ref().err().map(|failure| failure.detail.clone())
    }

    pub fn failed(reason: MenuReason, detail: impl ToString) -> Self {
        let failure = CompletionFailure { reason, detail: text::to_single_line(&detail.to_string(), 300) };
        Self { text: Err(failure), usage: None, retry_after: None }
    }

    /// `stop_reason` may be any vendor's, because a compatible server can forward another vendor's.
    pub(super) fn from_output(text: String, stop_reason: &str, usage: Option<Usage>) -> Self {
        let reason = match stop_reason {
            "max_tokens" | "length" | "model_context_window_exceeded" => MenuReason::CutOff,
            "refusal" | "content_filter" | "content_filtered" | "guardrail_intervened" => MenuReason::ProviderRefused,
            "schema_enforcement_failed" | "malformed_model_output" | "malformed_tool_use" => MenuReason::Invalid,
            _ => return Self { text: Ok(text), usage, retry_after: None },
        };
        Self { usage, ..Self::failed(reason, format!("the model stopped with {stop_reason}")) }
    }

    pub(super) fn from_error_response(status: u16, body: &Value, retry_after: Option<Duration>) -> Self {
        let body_text = body.to_string().to_lowercase();
        let is_out_of_credit = OUT_OF_CREDIT_PHRASES.iter().any(|phrase| body_text.contains(phrase));
        let reason = match status {
            402 => MenuReason::ProviderRefused,
            400 | 429 if is_out_of_credit => MenuReason::ProviderRefused,
            408 | 504 => MenuReason::Timeout,
            _ => MenuReason::ProviderError,
        };
        let message = body["error"]["message"].as_str().or(body["message"].as_str()).or(body["error"].as_str());
        // The message of a 401 may quote the API key.
        let message = if status == 401 { "the key was not accepted" } else { message.unwrap_or("no reason given") };
        Self { retry_after, ..Self::failed(reason, format!("the provider returned {status}: {message}")) }
    }
}
