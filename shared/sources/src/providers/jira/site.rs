//! The Jira site of a connection, and its issue URLs.

use beckon_domain::providers::Connection;
use url::Url;

use crate::providers::shared::issue_key::is_issue_key;

/// Ticket URLs are built from the connection's `url`, never from the links in a payload, which can be forged.
#[derive(Clone, Debug)]
pub struct Site {
    pub url: String,
    pub name: String,
}

impl Site {
    pub fn from_connection(connection: &Connection) -> Self {
        Self { url: connection.url.clone(), name: connection.site().to_owned() }
    }

    /// Extracts the issue key from a URL on this site: of the issue's own page, or of a board that has it selected.
    pub fn parse_issue_url(&self, issue_url: &str) -> Option<String> {
        let issue_url = Url::parse(issue_url).ok()?;
        let site_url = Url::parse(&self.url).ok()?;
        let is_same_host = issue_url.host() == site_url.host() && issue_url.port() == site_url.port();
        let path = issue_url.path().strip_prefix(site_url.path()).filter(|_| is_same_host)?;
        let key = match issue_url.query_pairs().find(|(name, _)| name == "selectedIssue") {
            Some((_, key)) => key.into_owned(),
            None => path.trim_end_matches('/').rsplit('/').next()?.to_owned(),
        };
        is_issue_key(&key).then_some(key)
    }
}
