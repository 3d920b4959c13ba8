//! The base of the provider fakes: an HTTP server over shared state, with a clock and fault injection.

use std::cell::Cell;
use std::collections::HashMap;
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex, MutexGuard};

use axum::body::Bytes;
use axum::extract::Query;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use beckon_domain::Time;
use beckon_engine::lock;
use beckon_engine::ports::Clock;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::jira::InjectedFault;
use crate::LoopbackServer;
use crate::api_client::{ApiClient, ApiResponse};
use crate::signing::compute_hex_hmac_sha256;

pub const TOKEN: &str = "a-provider-token";
pub const SECRET: &str = "a-webhook-secret";
pub const NOT_FOUND: HttpError = (404, "Not Found");

pub type HttpError = (u16, &'static str);
pub type HandlerResult = Result<Value, HttpError>;

pub struct FakeRequest<'a> {
    pub method: &'a str,
    pub host: &'a str,
    /// The path's segments, percent-decoded.
    pub segments: &'a [&'a str],
    pub query: HashMap<String, String>,
    /// The credential, without its `Bearer` prefix.
    pub credential: &'a str,
    pub body: Value,
    pub now: Time,
    /// Set by `paginate` if the list has another page.
    pub next_page: Cell<Option<usize>>,
}

impl FakeRequest<'_> {
    /// Returns the requested page of `items`, using the `page` and `per_page` parameters of GitHub and GitLab.
    pub fn paginate(&self, items: impl IntoIterator<Item = Value>) -> Value {
        let number = |name: &str, default| self.query.get(name).map_or(default, |value| value.parse().unwrap());
        let size: usize = number("per_page", 30).min(100);
        let mut remaining_items = items.into_iter().skip((number("page", 1) - 1) * size);
        let page = remaining_items.by_ref().take(size).collect();
        self.next_page.set(remaining_items.next().map(|_| number("page", 1) + 1));
        page
    }

    /// Returns whether each field of `item` in `names` equals the query parameter of that name, if there is one.
    pub fn matches_filters(&self, item: &Value, names: &[&str]) -> bool {
        names.iter().all(|name| self.query.get(*name).is_none_or(|expected| to_text(&item[name]) == *expected))
    }

    /// Returns whether `time` is at or after the time in the query parameter `name`.
    pub fn is_at_or_after(&self, name: &str, time: &Value) -> bool {
        self.query.get(name).is_none_or(|since| parse_time(time) >= since.parse().unwrap())
    }
}

pub fn parse_time(time: &Value) -> Time {
    time.as_str().unwrap().parse().unwrap()
}

pub fn to_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

pub fn merge_json(mut base: Value, extra_fields: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra_fields.as_object().unwrap().clone());
    base
}

/// Returns the record whose id is `id`, given the id of the first record.
pub fn find_by_id<'a, T>(records: &'a [T], first_id: usize, id: &str) -> Result<&'a T, HttpError> {
    id.parse::<usize>().ok().and_then(|id| records.get(id.checked_sub(first_id)?)).ok_or(NOT_FOUND)
}

pub fn build_json_response(result: HandlerResult) -> Response {
    match result {
        Ok(Value::Null) => StatusCode::NO_CONTENT.into_response(),
        Ok(value) => Json(value).into_response(),
        Err((status, message)) => {
            (StatusCode::from_u16(status).unwrap(), Json(json!({"message": message}))).into_response()
        }
    }
}

pub trait FakeProvider: Default + Send + 'static {
    const KIND: &'static str;

    fn handle_request(&mut self, request: &FakeRequest<'_>) -> HandlerResult;

    /// Handles a request that is not JSON. `None` passes it on to `handle_request`.
    fn handle_raw_request(&mut self, _: &Method, _: &Uri, _: &HeaderMap, _: &Bytes, _: Time) -> Option<Response> {
        None
    }

    fn build_response(_: &FakeRequest<'_>, result: HandlerResult) -> Response {
        build_json_response(result)
    }

    fn is_authorized(&self, request: &FakeRequest<'_>) -> bool {
        request.credential == TOKEN
    }
}

#[derive(Default)]
pub struct FakeState<P> {
    provider: P,
    pub is_down: bool,
    pub is_token_expired: bool,
    /// Each fault applies once, to the next call whose entry in `calls` contains the text.
    pub faults: Vec<(&'static str, InjectedFault)>,
    /// Each call's method and path, and its query if it is GraphQL.
    pub calls: Vec<String>,
}

impl<P: FakeProvider> FakeState<P> {
    fn handle_with_faults(&mut self, path: &str, request: &FakeRequest<'_>) -> Response {
        let request_line = format!("{} {path} {}", request.method, request.body["query"].as_str().unwrap_or_default());
        let fault_index = self.faults.iter().position(|(part, _)| request_line.contains(part));
        let fault = fault_index.map(|index| self.faults.remove(index).1);
        self.calls.push(request_line.trim().to_owned());
        let result = match fault {
            _ if self.is_down => Err((503, "")),
            _ if self.is_token_expired || !self.is_authorized(request) => Err((401, "Bad credentials")),
            Some(InjectedFault::RateLimited { seconds }) => {
                let status = if P::KIND == "github" { StatusCode::FORBIDDEN } else { StatusCode::TOO_MANY_REQUESTS };
                let headers = [("retry-after", seconds.to_string())];
                return (status, headers, "You have exceeded a secondary rate limit.").into_response();
            }
            Some(InjectedFault::Forbidden) => Err((403, "Forbidden")),
            Some(InjectedFault::RequestLost) => Err((502, "")),
            Some(InjectedFault::ResponseLost) => self.handle_request(request).and(Err((504, ""))),
            None => self.handle_request(request),
        };
        P::build_response(request, result)
    }
}

impl<P> Deref for FakeState<P> {
    type Target = P;

    fn deref(&self) -> &P {
        &self.provider
    }
}

impl<P> DerefMut for FakeState<P> {
    fn deref_mut(&mut self) -> &mut P {
        &mut self.provider
    }
}

pub struct FakeServer<P> {
    state: Arc<Mutex<FakeState<P>>>,
    clock: Arc<dyn Clock>,
    server: LoopbackServer,
}

impl<P: FakeProvider> FakeServer<P> {
    pub async fn start(clock: Arc<dyn Clock>) -> Self {
        let state = Arc::<Mutex<FakeState<P>>>::default();
        let (handler_state, handler_clock) = (state.clone(), clock.clone());
        let handler = async move |method: Method, uri: Uri, Query(query), headers: HeaderMap, body: Bytes| {
            let (mut state, now) = (lock(&handler_state), handler_clock.now());
            if let Some(response) = state.handle_raw_request(&method, &uri, &headers, &body, now) {
                return response;
            }
            let get_header = |name: &str| headers.get(name).map(|value| value.to_str().unwrap());
            let credential = get_header("authorization").or(get_header("x-figma-token")).unwrap_or_default();
            let segments = uri.path().split('/').skip(1).map(|segment| percent_decode_str(segment).decode_utf8_lossy());
            let segments = Vec::from_iter(segments);
            let request = FakeRequest {
                method: method.as_str(),
                host: get_header("host").unwrap_or_default(),
                segments: &Vec::from_iter(segments.iter().map(|segment| &**segment)),
                query,
                credential: credential.trim_start_matches("Bearer "),
                body: serde_json::from_slice(&body).unwrap_or_default(),
                now,
                next_page: Cell::default(),
            };
            state.handle_with_faults(uri.path(), &request)
        };
        Self { state, clock, server: LoopbackServer::start_intercepted(Router::new().fallback(handler)).await }
    }

    pub fn lock_state(&self) -> MutexGuard<'_, FakeState<P>> {
        lock(&self.state)
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    pub fn now(&self) -> Time {
        self.clock.now()
    }

    /// Builds the request body that saves a connection to this fake, with `extra_fields` added.
    pub fn build_connection(&self, extra_fields: Value) -> Value {
        merge_json(
            json!({
                "kind": P::KIND, "url": self.server.url, "account": "dedicated", "token": TOKEN,
                "webhook_secret": SECRET,
            }),
            extra_fields,
        )
    }

    pub(crate) fn build_webhook(&self, event: &str, body: Value) -> Webhook {
        Webhook { source: P::KIND, event: event.to_owned(), body }
    }
}

/// An unsigned webhook.
#[derive(Clone, Debug)]
pub struct Webhook {
    pub source: &'static str,
    pub event: String,
    pub body: Value,
}

impl Webhook {
    /// Posts the webhook as its provider would at `now`, to the connection named after the provider.
    pub async fn post(&self, api: &ApiClient, secret: &str, now: Time) -> ApiResponse {
        ApiResponse::receive(self.build_signed_request(api, secret, now).0).await.unwrap()
    }

    /// Returns the signed request and the length of its body.
    pub fn build_signed_request(&self, api: &ApiClient, secret: &str, now: Time) -> (reqwest::RequestBuilder, usize) {
        let body = match self.source {
            "linear" => merge_json(self.body.clone(), json!({"webhookTimestamp": now.millis()})),
            "figma" => merge_json(self.body.clone(), json!({"passcode": secret})),
            _ => self.body.clone(),
        };
        let body = body.to_string();
        let digest = compute_hex_hmac_sha256(secret, body.as_bytes());
        let request = api.build_anonymous_request("POST", &format!("/hooks/{0}/{0}", self.source));
        let request = match self.source {
            "linear" => request.header("linear-signature", digest),
            "notion" => request.header("x-notion-signature", format!("sha256={digest}")),
            "github" => {
                request.header("x-hub-signature-256", format!("sha256={digest}")).header("x-github-event", &self.event)
            }
            "jira" => request.header("x-hub-signature", format!("sha256={digest}")),
            "gitlab" => request.header("x-gitlab-token", secret),
            _ => request,
        };
        (request.body(body.clone()), body.len())
    }
}
