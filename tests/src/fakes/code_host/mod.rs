//! The state that the GitHub and GitLab fakes share: repositories with commits, pull requests, reviews and checks.
//!
//! Every change to a [`Repository`] queues the webhooks that its host would send, whether a test or Beckon made it. A
//! test takes them with `take_webhooks`, and can then drop, repeat or reorder them.

mod commits;
mod records;
mod repository;
mod smart_http;

use std::ops::{Deref, DerefMut};
use std::sync::MutexGuard;

use serde_json::Value;

pub use self::commits::CommitStore;
pub use self::records::*;
pub use self::repository::Repository;
pub(crate) use self::smart_http::GitRequest;
use super::server::{FakeProvider, FakeServer, FakeState, SECRET, Webhook};
use crate::api_client::ApiClient;

pub trait CodeHost: FakeProvider {
    /// The name of the repository that exists from the start.
    const REPOSITORY: &'static str;
    /// The namespace of the refs that point to the heads of pull requests.
    const PULL_REQUEST_REFS: &'static str;
    /// Whether each reply in a thread on the diff is part of a review that has no text.
    const REPLY_IS_REVIEW: bool;
    /// The account of Beckon's connection.
    const BECKON: User;
    const MAINTAINER: User;
    const STRANGER: User;
    const REVIEW_BOT: User;

    /// Builds the connection that the manual recommends for this host, with `extra_fields` added.
    fn build_default_connection(server: &FakeServer<Self>, extra_fields: Value) -> Value {
        server.build_connection(extra_fields)
    }

    fn repositories(&self) -> &[Repository];

    fn repositories_mut(&mut self) -> &mut Vec<Repository>;

    /// Builds the webhooks for `event`, which has just been applied to `repository`.
    fn build_webhooks(repository: &Repository, event: &Event) -> Vec<Webhook>;
}

/// Locks the fake, so it must be dropped before Beckon is called.
pub struct RepositoryGuard<'a, P> {
    state: MutexGuard<'a, FakeState<P>>,
    index: usize,
}

impl<P: CodeHost> Deref for RepositoryGuard<'_, P> {
    type Target = Repository;

    fn deref(&self) -> &Repository {
        &self.state.repositories()[self.index]
    }
}

impl<P: CodeHost> DerefMut for RepositoryGuard<'_, P> {
    fn deref_mut(&mut self) -> &mut Repository {
        &mut self.state.repositories_mut()[self.index]
    }
}

impl<P: CodeHost> FakeServer<P> {
    pub fn add_repository(&self, name: &str) {
        let mut state = self.lock_state();
        let id = 1000 + state.repositories().len() as u64;
        state.repositories_mut().push(Repository::new::<P>(id, name));
    }

    pub fn lock_repository(&self) -> RepositoryGuard<'_, P> {
        self.lock_named_repository(P::REPOSITORY)
    }

    pub fn lock_named_repository(&self, name: &str) -> RepositoryGuard<'_, P> {
        let mut state = self.lock_state();
        let index = state.repositories().iter().position(|repository| repository.name == name).expect(name);
        state.repositories_mut()[index].now = self.now();
        RepositoryGuard { state, index }
    }

    pub fn has_queued_webhooks(&self) -> bool {
        self.lock_state().repositories().iter().any(|repository| !repository.pending_webhooks.is_empty())
    }

    /// Removes and returns the queued webhooks. Those of one repository are in the order of their changes.
    pub fn take_webhooks(&self) -> Vec<Webhook> {
        let mut state = self.lock_state();
        state.repositories_mut().iter_mut().flat_map(|repository| repository.pending_webhooks.drain(..)).collect()
    }

    /// Posts the queued webhooks to Beckon, and returns their number.
    pub async fn deliver_webhooks(&self, api: &ApiClient) -> usize {
        let webhooks = self.take_webhooks();
        for webhook in &webhooks {
            webhook.post(api, SECRET, self.now()).await.expect_success();
        }
        webhooks.len()
    }

    /// Applies `change` to the first repository, and returns its webhooks instead of queueing them.
    pub fn capture_webhooks<T>(&self, change: impl FnOnce(&mut Repository) -> T) -> Vec<Webhook> {
        let mut repository = self.lock_repository();
        let queued_count = repository.pending_webhooks.len();
        change(&mut repository);
        repository.pending_webhooks.split_off(queued_count)
    }

    /// Opens a pull request from the branch `topic`, and returns its webhook. That of a stranger comes from a fork.
    pub fn open_pull(&self, user: User, body: &str) -> Webhook {
        let mut webhooks = self.capture_webhooks(|repository| {
            repository.branches.insert("topic".to_owned(), "a1".to_owned());
            let pull_request = PullRequest { is_fork: user == P::STRANGER, ..PullRequest::new("topic", "main") };
            repository.open_issue(user, &format!("Change {}", repository.issues.len() + 1), body, Some(pull_request))
        });
        webhooks.remove(0)
    }
}
