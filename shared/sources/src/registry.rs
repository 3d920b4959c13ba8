//! Maps each [`Provider`] to its implementation, and dispatches to it.

use beckon_domain::Time;
use beckon_domain::providers::{Connection, ConnectionBody, Provider, Source};
use http::HeaderMap;

use crate::context::{ClientContext, ConnectionRef};
use crate::error::CallResult;
use crate::llm::{self, LlmVendor};
use crate::providers::shared::code_host;
use crate::providers::{eventbridge, figma, generic, github, gitlab, jira, linear, notion, records, slack, teams};
use crate::signature::standard_webhooks;
use crate::traits::{ChatProvider, ChatService, IssueTracker, ParsedWebhook, TrackerProvider, WebhookSource};

const NOT_A_SOURCE: &str = "this kind of connection does not receive webhooks";

#[derive(Clone, Copy)]
enum Implementation {
    Tracker(&'static dyn TrackerProvider),
    Chat(&'static dyn ChatProvider),
    /// Receives webhooks and has no API.
    Endpoint(&'static dyn WebhookSource),
    Llm(&'static dyn LlmVendor),
    /// See [`crate::outbound_webhook`].
    OutboundWebhook,
    /// See [`crate::oidc`].
    Oidc,
}

/// The one place where a provider is registered. There is no wildcard arm, so a new provider fails to compile here.
fn get_implementation(provider: Provider) -> Implementation {
    match provider {
        Provider::Jira => Implementation::Tracker(&jira::Jira),
        Provider::Linear => Implementation::Tracker(&linear::Linear),
        Provider::Notion => Implementation::Tracker(&notion::Notion),
        Provider::GitHub => Implementation::Tracker(&github::GitHub),
        Provider::GitLab => Implementation::Tracker(&gitlab::GitLab),
        Provider::Figma => Implementation::Tracker(&figma::Figma),
        Provider::Slack => Implementation::Chat(&slack::Slack),
        Provider::Teams => Implementation::Chat(&teams::Teams),
        Provider::Generic => Implementation::Endpoint(&generic::Generic),
        Provider::Records => Implementation::Endpoint(&records::Records),
        Provider::EventBridge => Implementation::Endpoint(&eventbridge::EventBridge),
        Provider::Anthropic => Implementation::Llm(&llm::Anthropic),
        Provider::OpenAi => Implementation::Llm(&llm::OpenAi),
        Provider::Bedrock => Implementation::Llm(&llm::Bedrock),
        Provider::Webhook => Implementation::OutboundWebhook,
        Provider::Oidc => Implementation::Oidc,
    }
}

pub(crate) fn find_webhook_source(provider: Provider) -> Option<&'static dyn WebhookSource> {
    match get_implementation(provider) {
        Implementation::Tracker(tracker) => Some(tracker),
        Implementation::Chat(chat) => Some(chat),
        Implementation::Endpoint(endpoint) => Some(endpoint),
        Implementation::Llm(_) | Implementation::OutboundWebhook | Implementation::Oidc => None,
    }
}

fn find_tracker_provider(provider: Provider) -> Option<&'static dyn TrackerProvider> {
    if let Implementation::Tracker(tracker) = get_implementation(provider) { Some(tracker) } else { None }
}

/// `None` for a source that has no connections, such as `cron`.
pub fn get_webhook_source(source: Source) -> Option<&'static dyn WebhookSource> {
    find_webhook_source(*Provider::ALL.iter().find(|provider| provider.source() == Some(source))?)
}

/// `None` if `provider` is not a model provider.
pub fn get_llm_vendor(provider: Provider) -> Option<&'static dyn LlmVendor> {
    if let Implementation::Llm(vendor) = get_implementation(provider) { Some(vendor) } else { None }
}

/// `None` if the connection's provider has no tickets.
pub fn create_tracker(context: ClientContext<'_>) -> Option<Box<dyn IssueTracker + '_>> {
    Some(find_tracker_provider(context.source.connection.kind)?.create_tracker(context))
}

/// `None` if the connection's provider is not a chat.
pub fn create_chat_service(context: ClientContext<'_>) -> Option<Box<dyn ChatService + '_>> {
    let Implementation::Chat(chat) = get_implementation(context.source.connection.kind) else { return None };
    Some(chat.create_chat_service(context))
}

/// Calls [`WebhookSource::verify`] on the connection's provider.
pub fn verify(
    connection: &Connection,
    secret: &str,
    headers: &HeaderMap,
    body: &[u8],
    now: Time,
) -> Result<(), &'static str> {
    find_webhook_source(connection.kind).ok_or(NOT_A_SOURCE)?.verify(connection, secret, headers, body, now)
}

/// Calls [`WebhookSource::parse`] on the connection's provider.
pub fn parse(source: ConnectionRef<'_>, headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
    find_webhook_source(source.connection.kind).ok_or(NOT_A_SOURCE)?.parse(source, headers, body)
}

/// Calls [`WebhookSource::redact_body`] on the provider of `source`.
pub fn redact_body(source: Source, body: &[u8]) -> Vec<u8> {
    get_webhook_source(source).map_or_else(|| body.to_vec(), |provider| provider.redact_body(body))
}

/// Checks that `secret` can be used as the `webhook_secret` of `connection`.
pub fn validate_webhook_secret(connection: &ConnectionBody, secret: &str) -> Result<(), &'static str> {
    let connection = &Connection::without_secrets(connection.clone());
    let is_standard_key = matches!(get_implementation(connection.kind), Implementation::OutboundWebhook)
        || find_webhook_source(connection.kind).is_some_and(|source| source.uses_standard_webhooks(connection, secret));
    if is_standard_key { standard_webhooks::decode_key(secret).map(drop) } else { Ok(()) }
}

/// Calls [`TrackerProvider::parse_ticket_reference`] on the connection's provider.
pub fn parse_ticket_reference(connection: &Connection, reference: &str) -> Option<String> {
    find_tracker_provider(connection.kind)?.parse_ticket_reference(connection, reference)
}

/// The git URL of `repository` on a code host.
pub fn get_clone_url(connection: &Connection, repository: &str) -> CallResult<String> {
    let web_url = find_tracker_provider(connection.kind)
        .map_or_else(|| connection.url.clone(), |provider| provider.get_web_url(connection));
    Ok(format!("{web_url}/{}.git", code_host::validate_repository_name(repository)?))
}

#[cfg(test)]
mod tests {
    use beckon_domain::providers::PollMode;

    use super::*;
    use crate::common::cache::ProviderCache;
    use crate::common::test_support::build_connection;

    #[test]
    fn each_implementation_matches_its_domain_category() {
        for &provider in Provider::ALL {
            let implementation = get_implementation(provider);
            assert_eq!(matches!(implementation, Implementation::Tracker(_)), provider.is_tracker(), "{provider}");
            assert_eq!(matches!(implementation, Implementation::Chat(_)), provider.is_chat(), "{provider}");
            assert_eq!(matches!(implementation, Implementation::Endpoint(_)), provider.is_endpoint(), "{provider}");
            assert_eq!(matches!(implementation, Implementation::Llm(_)), provider.is_model(), "{provider}");
            assert_eq!(find_webhook_source(provider).is_some(), provider.source().is_some(), "{provider}");
        }
    }

    #[test]
    fn each_tracker_has_the_capabilities_that_its_source_declares() {
        let net = beckon_net::Client::default();
        let cache = ProviderCache::default();
        for &provider in Provider::ALL.iter().filter(|provider| provider.is_tracker()) {
            let mut connection = build_connection(provider);
            connection.token = Some(serde_json::from_value(serde_json::json!({"key": "", "data": ""})).unwrap());
            let source = ConnectionRef { name: "test", connection: &connection };
            let context = ClientContext::new(source, &net, "token".to_owned(), &cache, Time::default());
            let tracker = create_tracker(context).unwrap();
            let source = provider.source().unwrap();
            let has_agent_sessions = source.capabilities().has_agent_sessions;
            let is_polled = connection.get_polling().is_some_and(|polling| polling.mode != PollMode::Check);
            assert_eq!(tracker.as_code_host().is_some(), source.is_code_host(), "{provider}");
            assert_eq!(tracker.as_agent_sessions().is_some(), has_agent_sessions, "{provider}");
            assert!(tracker.as_poller().is_some() || !is_polled, "{provider} is polled but has no Poller");
        }
    }
}
