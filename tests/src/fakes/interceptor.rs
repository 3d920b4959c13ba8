//! Intercepts every call to a provider fake made by the test that runs on this thread, to inject network faults.

use std::cell::RefCell;

use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::Value;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CallOutcome {
    Succeeds,
    /// The request does not reach the fake.
    RequestLost,
    /// The fake handles the request, but the caller receives a 504.
    ResponseLost,
}

thread_local! {
    static INTERCEPTOR: RefCell<Option<Box<dyn Fn() -> CallOutcome>>> = RefCell::default();
    static REPLIES: RefCell<Vec<String>> = RefCell::default();
}

/// Sets `decide` to choose the outcome of each later call, and clears the recorded replies.
pub fn install(decide: impl Fn() -> CallOutcome + 'static) {
    INTERCEPTOR.set(Some(Box::new(decide)));
    REPLIES.take();
}

pub(crate) async fn intercept_request(request: Request, next: Next) -> Response {
    match INTERCEPTOR.with_borrow(|decide| decide.as_ref().map_or(CallOutcome::Succeeds, |decide| decide())) {
        CallOutcome::Succeeds => next.run(request).await,
        CallOutcome::RequestLost => StatusCode::BAD_GATEWAY.into_response(),
        CallOutcome::ResponseLost => {
            next.run(request).await;
            StatusCode::GATEWAY_TIMEOUT.into_response()
        }
    }
}

/// Called by a fake for each comment or message that it stores. Only Beckon's replies contain a reference.
pub(crate) fn record_reply(location: &str, message: &Value) {
    if let Some((_, rest)) = message.to_string().split_once("Beckon ref ") {
        REPLIES.with_borrow_mut(|replies| {
            replies.push(format!("{location} {}", rest.chars().take(12).collect::<String>()))
        });
    }
}

/// Returns the location and the reference of each reply stored by a provider fake.
pub fn list_replies() -> Vec<String> {
    REPLIES.with_borrow(Vec::clone)
}
