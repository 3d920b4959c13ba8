//! A client for Beckon's HTTP API that works with untyped JSON, as a user's script would.

use std::sync::OnceLock;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::signing::compute_hex_hmac_sha256;

/// Receives the method and URL path of a request, and panics if its response is invalid.
type ResponseValidator = fn(&Method, &str, &ApiResponse);

static RESPONSE_VALIDATOR: OnceLock<ResponseValidator> = OnceLock::new();

/// Applies `validator` to every later response in this process. Only the first call has an effect.
pub fn set_response_validator(validator: ResponseValidator) {
    RESPONSE_VALIDATOR.get_or_init(|| validator);
}

/// Returns the `X-Hub-Signature` value for `body`.
pub fn sign_jira_webhook(secret: &str, body: &[u8]) -> String {
    format!("sha256={}", compute_hex_hmac_sha256(secret, body))
}

#[derive(Debug)]
pub struct ApiResponse {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Value,
}

impl ApiResponse {
    /// Sends `request`. A body that is not JSON is returned as a JSON string.
    pub async fn receive(request: RequestBuilder) -> reqwest::Result<Self> {
        let (client, request) = request.build_split();
        let request = request?;
        let method = request.method().clone();
        let path = request.url().path().to_owned();
        let response = client.execute(request).await?;
        let status = response.status().as_u16();
        let headers = response.headers().clone();
        let bytes = response.bytes().await?;
        let body = serde_json::from_slice(&bytes).unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into());
        let response = Self { status, headers, body };
        if let Some(validate) = RESPONSE_VALIDATOR.get() {
            validate(&method, &path, &response);
        }
        Ok(response)
    }

    #[track_caller]
    pub fn expect_success(self) -> Value {
        assert!(self.status < 300, "{} {}", self.status, self.body);
        self.body
    }

    /// Asserts that this is a problem document with `status`, and returns its `detail`.
    #[track_caller]
    pub fn expect_problem(self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.body);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self.body["detail"].as_str().unwrap().to_owned()
    }
}

#[derive(Clone)]
pub struct ApiClient {
    pub url: String,
    pub token: String,
    http: reqwest::Client,
}

impl ApiClient {
    pub fn new(url: &str, token: &str) -> Self {
        assert!(url.starts_with("http://127.0.0.1:"), "tests only call loopback servers, not {url}");
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        Self { url: url.to_owned(), token: token.to_owned(), http }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    /// Builds a request without a token. `path` is relative to the server's root.
    pub fn build_anonymous_request(&self, method: &str, path: &str) -> RequestBuilder {
        self.http.request(Method::from_bytes(method.as_bytes()).unwrap(), format!("{}{path}", self.url))
    }

    /// Builds an authenticated request. `path` is relative to `/v1`.
    pub fn build_request(&self, method: &str, path: &str) -> RequestBuilder {
        self.build_anonymous_request(method, &format!("/v1/{path}")).bearer_auth(&self.token)
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> ApiResponse {
        let request = self.build_request(method, path);
        ApiResponse::receive(if body.is_null() { request } else { request.json(&body) }).await.unwrap()
    }

    pub async fn get(&self, path: &str) -> Value {
        self.call("GET", path, Value::Null).await.expect_success()
    }

    pub async fn put(&self, path: &str, body: Value) -> Value {
        self.call("PUT", path, body).await.expect_success()
    }

    pub async fn post(&self, path: &str, body: Value) -> Value {
        self.call("POST", path, body).await.expect_success()
    }

    pub async fn delete(&self, path: &str) {
        self.call("DELETE", path, Value::Null).await.expect_success();
    }

    pub async fn update_settings(&self, settings: Value) {
        self.call("PATCH", "settings", settings).await.expect_success();
    }

    /// Returns the items of every page of a list, in the API's order.
    pub async fn list_all(&self, path: &str) -> Vec<Value> {
        let (mut items, mut cursor) = (Vec::new(), Some(String::new()));
        while let Some(from) = cursor {
            let request = self.build_request("GET", path).query(&[("limit", "1000"), ("cursor", &from)]);
            let mut page = ApiResponse::receive(request).await.unwrap().expect_success();
            items.append(page["items"].as_array_mut().unwrap());
            cursor = page["next"].as_str().map(str::to_owned);
        }
        items
    }

    /// Posts a Jira webhook to the connection named `jira`.
    pub async fn post_signed_webhook(&self, secret: &str, body: impl Into<Vec<u8>>) -> reqwest::Result<ApiResponse> {
        let body = body.into();
        let signature = sign_jira_webhook(secret, &body);
        let request =
            self.build_anonymous_request("POST", "/hooks/jira/jira").header("content-type", "application/json");
        ApiResponse::receive(request.header("x-hub-signature", signature).body(body)).await
    }

    pub async fn is_idle(&self) -> bool {
        self.get("queues").await.as_object().unwrap().values().all(|queue| queue["pending"] == 0)
    }

    /// Saves an agent, and returns a client with a new token for it.
    pub async fn create_agent(&self, name: &str, roles: &[&str]) -> AgentClient {
        self.put(&format!("agents/{name}"), json!({"roles": roles})).await;
        let created_token = self.post(&format!("agents/{name}/token"), json!({})).await;
        AgentClient(self.with_token(created_token["token"].as_str().unwrap()))
    }
}

/// The runner's side of the lease protocol, as individual calls.
#[derive(Clone)]
pub struct AgentClient(pub ApiClient);

pub struct Lease {
    agent: ApiClient,
    pub epoch: Value,
    pub job: Value,
    pub token: String,
}

impl AgentClient {
    pub async fn lease_within(&self, wait_seconds: u64) -> Option<Lease> {
        self.parse_lease(self.0.post("agent/lease", json!({"wait_seconds": wait_seconds})).await)
    }

    /// Also returns `None` if the request fails.
    pub async fn try_lease(&self) -> Option<Lease> {
        self.parse_lease(self.0.call("POST", "agent/lease", json!({})).await.body)
    }

    fn parse_lease(&self, mut response: Value) -> Option<Lease> {
        let mut lease = response["lease"].take();
        lease.is_object().then(|| Lease {
            agent: self.0.clone(),
            epoch: lease["epoch"].take(),
            job: lease["job"].take(),
            token: lease["token"].as_str().unwrap().to_owned(),
        })
    }

    pub async fn lease(&self) -> Option<Lease> {
        self.lease_within(0).await
    }

    /// Leases and starts a job. Panics if none is available.
    pub async fn start_job(&self) -> Lease {
        let lease = self.lease().await.expect("there is a job to lease");
        lease.call("start").await.expect_success();
        lease
    }
}

impl Lease {
    pub async fn call(&self, verb: &str) -> ApiResponse {
        self.send(verb, json!({})).await
    }

    pub async fn send(&self, verb: &str, mut body: Value) -> ApiResponse {
        body["epoch"] = self.epoch.clone();
        self.agent.call("POST", &format!("agent/jobs/{}/{verb}", self.job["id"]), body).await
    }

    pub async fn complete(&self, result: Value) -> ApiResponse {
        self.send("complete", json!({"result": result})).await
    }

    pub async fn succeed(&self, summary: &str) -> Value {
        self.complete(json!({"verdict": "succeeded", "summary": summary})).await.expect_success()
    }

    pub fn get_prompt(&self) -> &str {
        self.job["prompt"].as_str().unwrap()
    }
}
