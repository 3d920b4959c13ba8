//! A fake GitHub with one App, and initially one repository, `acme/shop`.

mod app;
mod graphql;
mod json;
mod rest;
mod webhooks;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use beckon_domain::Time;
use serde_json::{Value, json};

pub use super::code_host::User;
use super::code_host::{CodeHost, Event, GitRequest, Repository, ReviewState};
use super::server::{
    FakeProvider, FakeRequest, FakeServer, HandlerResult, NOT_FOUND, Webhook, build_json_response, to_text,
};

pub const APP: User = User::new_bot(10, "beckon-app[bot]");
pub const MAINTAINER: User = User::new(1, "maintainer");
/// Has write access, but webhooks show only a contributor.
pub const PRIVATE_MEMBER: User = User::new(2, "private-member");
pub const STRANGER: User = User::new(3, "stranger");
pub const REVIEW_BOT: User = User::new_bot(4, "Copilot");

pub struct GitHub {
    repositories: Vec<Repository>,
    /// The permissions of the App's installation. Initially those of the documented manifest.
    pub permissions: Value,
    /// Whether the account's plan has draft pull requests.
    pub supports_drafts: bool,
    /// Each reaction as its target's path and its content.
    pub reactions: Vec<String>,
    pub webhooks: Vec<Value>,
    /// The App's webhook delivery attempts, oldest first.
    attempts: Vec<(Value, Webhook)>,
    pub redeliveries: Vec<Webhook>,
    /// Each installation token, its creation time, and the scope that was requested for it.
    pub tokens: Vec<(String, Time, Value)>,
}

impl Default for GitHub {
    fn default() -> Self {
        Self {
            repositories: vec![Repository::new::<Self>(77, Self::REPOSITORY)],
            permissions: app::MANIFEST["default_permissions"].clone(),
            supports_drafts: true,
            reactions: Vec::new(),
            webhooks: Vec::new(),
            attempts: Vec::new(),
            redeliveries: Vec::new(),
            tokens: Vec::new(),
        }
    }
}

impl CodeHost for GitHub {
    const REPOSITORY: &'static str = "acme/shop";
    const PULL_REQUEST_REFS: &'static str = "refs/pull";
    const REPLY_IS_REVIEW: bool = true;
    const BECKON: User = APP;
    const MAINTAINER: User = MAINTAINER;
    const STRANGER: User = STRANGER;
    const REVIEW_BOT: User = REVIEW_BOT;

    fn build_default_connection(server: &FakeServer<Self>, extra_fields: Value) -> Value {
        server.build_app_connection(extra_fields)
    }

    fn repositories(&self) -> &[Repository] {
        &self.repositories
    }

    fn repositories_mut(&mut self) -> &mut Vec<Repository> {
        &mut self.repositories
    }

    fn build_webhooks(repository: &Repository, event: &Event) -> Vec<Webhook> {
        let subscribed_events = app::MANIFEST["default_events"].as_array().unwrap();
        let mut webhooks = webhooks::build_webhooks(repository, event);
        webhooks.retain(|webhook| subscribed_events.iter().any(|name| *name == webhook.event));
        webhooks
    }
}

impl FakeProvider for GitHub {
    const KIND: &'static str = "github";

    /// Serves git, where a push requires `contents: write`, and the logs that the API redirects to.
    fn handle_raw_request(
        &mut self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: &Bytes,
        now: Time,
    ) -> Option<Response> {
        if let Some(path) = uri.path().strip_prefix(rest::LOG_PATH) {
            return Some(self.download_log(path).into_response());
        }
        let request = GitRequest::parse(method, uri, headers)?;
        let token = request.get_password().unwrap_or_default();
        Some(if self.has_permission(&token, request.repository_name, "contents", request.is_push()) {
            request.serve(&mut self.repositories, body, APP, now)
        } else {
            request.build_rejection()
        })
    }

    fn is_authorized(&self, request: &FakeRequest<'_>) -> bool {
        self.has_valid_credential(request)
    }

    fn handle_request(&mut self, request: &FakeRequest<'_>) -> HandlerResult {
        match (request.method, request.segments) {
            ("GET", ["user"]) => Ok(json::build_user(APP)),
            ("POST", ["graphql"]) => Ok(self.handle_graphql_request(request)),
            (_, ["app" | "installation", ..] | ["repos", _, _, "installation"]) => self.handle_app_request(request),
            (_, ["repos", owner, name, segments @ ..]) => {
                self.handle_repository_request(&format!("{owner}/{name}"), segments, request)
            }
            _ => Err(NOT_FOUND),
        }
    }

    fn build_response(request: &FakeRequest<'_>, result: HandlerResult) -> Response {
        match result {
            Ok(location) if request.segments.last() == Some(&"logs") => {
                (StatusCode::FOUND, [("location", to_text(&location))]).into_response()
            }
            Err((422, message)) => {
                let body = json!({"message": "Validation Failed", "errors": [{"code": "custom", "message": message}]});
                (StatusCode::UNPROCESSABLE_ENTITY, axum::Json(body)).into_response()
            }
            result => build_json_response(result),
        }
    }
}

/// Actions in the first repository, each of which returns its webhooks instead of queueing them.
impl FakeServer<GitHub> {
    pub fn open_issue(&self, user: User, body: &str) -> Webhook {
        let title = format!("Change {}", self.lock_repository().issues.len() + 1);
        self.capture_webhooks(|repository| repository.open_issue(user, &title, body, None)).remove(0)
    }

    pub fn add_label(&self, user: User, number: u64, name: &str) -> Webhook {
        self.capture_webhooks(|repository| repository.add_label(user, number, name)).remove(0)
    }

    pub fn close_pull(&self, user: User, number: u64, is_merged: bool) -> Webhook {
        let close = if is_merged { Repository::merge } else { Repository::close };
        self.capture_webhooks(|repository| close(repository, user, number)).remove(0)
    }

    /// Pushes to the branch of pull request `number`. Returns the `push` and the `pull_request` webhook.
    pub fn push(&self, user: User, number: u64, sha: &str) -> [Webhook; 2] {
        let branch = self.lock_repository().get_pull_request(number).branch.clone();
        let mut webhooks = self.capture_webhooks(|repository| repository.set_branch(user, &branch, sha));
        webhooks.retain(|webhook| webhook.event == "push" || webhook.body["pull_request"]["number"] == number);
        webhooks.try_into().unwrap()
    }

    pub fn add_comment(&self, user: User, number: u64, text: &str) -> Webhook {
        self.capture_webhooks(|repository| repository.add_comment(user, number, text, false)).remove(0)
    }

    /// Submits a review with one inline comment, which produces two webhooks.
    pub fn submit_review(&self, user: User, number: u64, state: &str, inline: &str) -> [Webhook; 2] {
        let states = [ReviewState::Approved, ReviewState::ChangesRequested, ReviewState::Commented];
        let state = states.into_iter().find(|candidate| json::format_review_state(*candidate) == state).expect(state);
        let submit =
            |repository: &mut Repository| repository.submit_review(user, number, state, "", &[("a", 1, inline)]);
        self.capture_webhooks(submit).try_into().unwrap()
    }

    /// Builds the webhook of a check suite that has no check runs.
    pub fn finish_suite(&self, number: u64, conclusion: &str) -> Webhook {
        let repository = self.lock_repository();
        let pull = json::build_pull_request(&repository, repository.get_issue(number));
        let suite = json!({
            "conclusion": conclusion, "head_sha": pull["head"]["sha"], "head_branch": pull["head"]["ref"],
            "pull_requests": [{"number": number, "head": pull["head"], "base": pull["base"]}], "updated_at": self.now(),
        });
        webhooks::build_webhook(
            &repository,
            MAINTAINER,
            "check_suite",
            json!({"action": "completed", "check_suite": suite}),
        )
    }

    /// Lists Beckon's comments as the API returns them.
    pub fn list_replies(&self) -> Vec<Value> {
        let repository = self.lock_repository();
        let replies = repository.comments.iter().filter(|comment| comment.author == APP);
        replies.map(|comment| json::build_comment(&repository, comment)).collect()
    }
}
