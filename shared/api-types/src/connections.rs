//! A connection's status, endpoint URL, webhook registration and name lookups.

use beckon_domain::Time;
use beckon_domain::config::pause::Pause;
use beckon_domain::providers::{ConnectionBody, PollMode};
use beckon_domain::ticket::Named;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::lenient::deserialize_leniently;

/// A connection's definition, without its secrets, and its status.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectionView {
    #[serde(flatten, deserialize_with = "deserialize_leniently")]
    pub body: ConnectionBody,
    pub status: ConnectionStatus,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Health {
    Ok,
    /// No event has been received yet.
    Quiet,
    /// The provider rejects the credentials, or polling fails.
    Failing,
    /// The last webhook was rejected.
    Rejecting,
    Paused,
}

impl Health {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ConnectionStatus {
    pub health: Health,
    /// The path on this server to which the provider should send webhooks.
    pub webhook_path: Option<String>,
    /// The names of the secrets that are set.
    pub secrets: Vec<String>,
    /// When the most recently replaced secret expires or expired.
    pub overlap_until: Option<Time>,
    /// Whether the provider accepted the token at the last check.
    pub verified: bool,
    pub identity: Option<Named>,
    pub checked_at: Option<Time>,
    pub error: Option<String>,
    /// Updated at most once a minute.
    pub last_event: Option<LastEventView>,
    pub last_rejection: Option<RejectionView>,
    /// Whether Beckon polls the provider, recovers the events that webhooks missed, or only checks the credentials.
    #[serde(rename = "round")]
    pub poll_mode: Option<PollMode>,
    /// All events before this time have been polled or recovered.
    pub read_to: Option<Time>,
    pub paused: Option<Pause>,
    /// Beckon does not call the provider until this time, because of its `Retry-After` or of repeated failures.
    pub calls_suspended_until: Option<Time>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = LastEvent)]
pub struct LastEventView {
    pub connection: String,
    pub at: Time,
    pub delivery: String,
    pub provider_event: String,
}

/// The last webhook that a connection rejected, updated at most once a minute. Its body is not stored.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Rejection)]
pub struct RejectionView {
    pub connection: String,
    pub at: Time,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EndpointUrl {
    /// The path on this server. Null if the URL is revoked.
    pub path: Option<String>,
    /// Null unless the settings have a `public_url`.
    pub url: Option<String>,
    /// For Notion, the verification token that it posted within the last hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verification_token: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookRegistration {
    /// In a request, Beckon's public URL, which defaults to the `public_url` setting. In a response, the webhook's URL.
    pub url: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LookupQuery {
    /// Only names that contain this text.
    #[serde(default)]
    pub query: String,
}
