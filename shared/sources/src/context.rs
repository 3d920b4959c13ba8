//! The connection, credentials and shared state that parsers and clients are given.

use beckon_domain::Time;
use beckon_domain::providers::Connection;
use beckon_domain::ticket::Ticket;
use beckon_net::{Method, RequestBuilder};

use crate::common::cache::ProviderCache;
use crate::error::CallResult;
use crate::signature;

/// A saved connection and its name.
#[derive(Clone, Copy)]
pub struct ConnectionRef<'a> {
    pub name: &'a str,
    pub connection: &'a Connection,
}

impl ConnectionRef<'_> {
    /// An otherwise empty ticket that belongs to this connection.
    pub(crate) fn new_ticket(self, id: String, key: String) -> Ticket {
        Ticket {
            source: self.connection.kind.source().unwrap_or_default(),
            site: self.connection.site().to_owned(),
            connection: Some(self.name.to_owned()),
            id,
            key,
            ..Ticket::default()
        }
    }
}

/// The input from which a provider's API client is created.
#[derive(Clone)]
pub struct ClientContext<'a> {
    pub(crate) source: ConnectionRef<'a>,
    pub(crate) net: &'a beckon_net::Client,
    /// The connection's decrypted credential: an API token, an OAuth client secret or a private key.
    pub(crate) token: String,
    pub(crate) cache: &'a ProviderCache,
    pub(crate) now: Time,
}

impl<'a> ClientContext<'a> {
    pub fn new(
        source: ConnectionRef<'a>,
        net: &'a beckon_net::Client,
        token: String,
        cache: &'a ProviderCache,
        now: Time,
    ) -> Self {
        Self { source, net, token, cache, now }
    }

    /// Starts a request to `path` under the connection's `url`.
    pub(crate) fn build_request(&self, method: Method, path: &str) -> CallResult<RequestBuilder> {
        Ok(self.net.build_request(method, &format!("{}/{path}", self.source.connection.url))?)
    }

    /// The cache key of a token issued for `scope`. It includes a hash of the credential, so a rotation misses.
    pub(crate) fn token_cache_key(&self, scope: &str) -> String {
        let ConnectionRef { name, connection } = self.source;
        format!("{name} {} {scope} {}", connection.url, signature::sha256_hex(self.token.as_bytes()))
    }
}
