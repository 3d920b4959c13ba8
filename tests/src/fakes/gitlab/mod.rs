//! A fake GitLab with initially one project, `acme/web/shop`.

mod json;
mod rest;
mod webhooks;

use axum::body::Bytes;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::{IntoResponse, Response};
use beckon_domain::Time;
use serde_json::Value;

pub use super::code_host::User;
use super::code_host::{CheckState, CodeHost, Event, GitRequest, Repository};
use super::server::{FakeProvider, FakeRequest, FakeServer, HandlerResult, TOKEN, Webhook, build_json_response};

pub const BECKON: User = User::new_bot(1, "project_5_bot_1a");
pub const DEVELOPER: User = User::new(2, "developer");
pub const GUEST: User = User::new(3, "guest");
pub const STRANGER: User = User::new(4, "stranger");
pub const REVIEW_BOT: User = User::new_bot(5, "project_5_bot_2b");

pub struct GitLab {
    repositories: Vec<Repository>,
    pub awards: Vec<String>,
    pub webhooks: Vec<Value>,
}

impl Default for GitLab {
    fn default() -> Self {
        let repositories = vec![Repository::new::<Self>(5, Self::REPOSITORY)];
        Self { repositories, awards: Vec::new(), webhooks: Vec::new() }
    }
}

impl CodeHost for GitLab {
    const REPOSITORY: &'static str = "acme/web/shop";
    const PULL_REQUEST_REFS: &'static str = "refs/merge-requests";
    const REPLY_IS_REVIEW: bool = false;
    const BECKON: User = BECKON;
    const MAINTAINER: User = DEVELOPER;
    const STRANGER: User = STRANGER;
    const REVIEW_BOT: User = REVIEW_BOT;

    fn repositories(&self) -> &[Repository] {
        &self.repositories
    }

    fn repositories_mut(&mut self) -> &mut Vec<Repository> {
        &mut self.repositories
    }

    fn build_webhooks(repository: &Repository, event: &Event) -> Vec<Webhook> {
        webhooks::build_webhooks(repository, event)
    }
}

impl FakeProvider for GitLab {
    const KIND: &'static str = "gitlab";

    /// Serves git, with the access token as the password.
    fn handle_raw_request(
        &mut self,
        method: &Method,
        uri: &Uri,
        headers: &HeaderMap,
        body: &Bytes,
        now: Time,
    ) -> Option<Response> {
        let request = GitRequest::parse(method, uri, headers)?;
        Some(match request.get_password().as_deref() {
            Some(TOKEN) => request.serve(&mut self.repositories, body, BECKON, now),
            _ => request.build_rejection(),
        })
    }

    fn handle_request(&mut self, request: &FakeRequest<'_>) -> HandlerResult {
        self.handle_rest_request(request)
    }

    fn build_response(request: &FakeRequest<'_>, result: HandlerResult) -> Response {
        let mut response = match result {
            Ok(Value::String(text)) => text.into_response(),
            result => build_json_response(result),
        };
        let next_page = request.next_page.get().map(|page| page.to_string()).unwrap_or_default();
        response.headers_mut().insert("x-next-page", next_page.parse().unwrap());
        response
    }
}

/// Actions in the first project, each of which returns its webhook instead of queueing it.
impl FakeServer<GitLab> {
    pub fn open_merge_request(&self, user: User, description: &str) -> Webhook {
        self.open_pull(user, description)
    }

    pub fn add_note(&self, user: User, iid: usize, text: &str, is_internal: bool) -> Webhook {
        self.capture_webhooks(|repository| repository.add_comment(user, iid as u64, text, is_internal)).remove(0)
    }

    /// Pushes to `main`, and returns the webhook of a pipeline with `status` for that commit.
    pub fn finish_pipeline(&self, status: &str) -> Webhook {
        let states = [CheckState::Pending, CheckState::Passed, CheckState::Failed];
        let state = states.into_iter().find(|state| json::format_status(*state) == status).expect(status);
        self.capture_webhooks(|repository| repository.commit(DEVELOPER, "main", &[]));
        self.capture_webhooks(|repository| repository.set_check("main", "test", state, "")).remove(0)
    }

    /// Lists Beckon's notes as the API returns them, each with its `discussion_id`.
    pub fn list_replies(&self) -> Vec<Value> {
        let repository = self.lock_repository();
        let replies = repository.comments.iter().filter(|comment| comment.author == BECKON);
        replies.map(|comment| json::build_note_with_discussion_id(&repository, comment)).collect()
    }
}
