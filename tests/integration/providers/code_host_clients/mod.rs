//! The GitHub and GitLab clients without the engine: against the stateful fakes, and against scripted responses for
//! what the fakes do not model.

mod activity_events;
mod pull_requests;
mod scripted_responses;

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use beckon_sources::traits::IssueTracker;
use beckon_sources::{ClientContext, ConnectionRef, ProviderCache};
use beckon_tests::fakes::server::TOKEN;
use serde_json::json;

/// Owns what a client borrows.
struct TestConnection {
    connection: Connection,
    net: beckon_net::Client,
    cache: ProviderCache,
}

impl TestConnection {
    fn new(kind: &str, url: &str) -> Self {
        let connection = serde_json::from_value(json!({"body": {"kind": kind, "url": url, "poll": true}})).unwrap();
        Self { connection, net: Default::default(), cache: Default::default() }
    }

    fn as_source(&self) -> ConnectionRef<'_> {
        ConnectionRef { name: "host", connection: &self.connection }
    }

    fn create_tracker(&self) -> Box<dyn IssueTracker + '_> {
        let context = ClientContext::new(self.as_source(), &self.net, TOKEN.to_owned(), &self.cache, Time::default());
        beckon_sources::create_tracker(context).unwrap()
    }
}
