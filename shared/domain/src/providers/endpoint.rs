//! Endpoints: secret URLs for generic webhooks, record changes and EventBridge API destinations.

use super::spec::{
    Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec, ValueConstraint,
};
use super::{
    ConditionVariable, Connection, ConnectionConfig, ConnectionField, EncryptedSecret, EventKind, Source, TriggerField,
};
use crate::util::payload_path::validate_path;
use crate::util::validation::{ValidationError, require};

/// The EventBridge `source` of Beckon's own lifecycle events.
pub const BUS_SOURCE: &str = "beckon";

pub(super) const GENERIC_SPEC: ProviderSpec = ProviderSpec {
    display_name: "Generic webhook",
    category: ProviderCategory::Endpoint,
    source: Some(&GENERIC_SOURCE),
    required_fields: &[],
    optional_fields: {
        use ConnectionField::*;
        &[WebhookSecret, Signing, SignatureHeader, DuplicateKey, Overlap]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::None,
    read_config: |connection| ConnectionConfig::Generic(EndpointConfig::new(connection)),
    validate: validate_endpoint,
    is_bot_account: |_| false,
    get_polling: |_| None,
};

const GENERIC_SOURCE: SourceSpec = SourceSpec {
    source: Source::Generic,
    category: SourceCategory::Endpoint,
    event_kinds: &[EventKind::Received],
    trigger_fields: {
        use TriggerField::*;
        &[Connection, Where, Inputs, When]
    },
    project_field: None,
    condition_variables: &[ConditionVariable::Payload],
    value_constraints: &[],
    capabilities: Capabilities::NONE,
};

pub(super) const RECORDS_SPEC: ProviderSpec = ProviderSpec {
    display_name: "Records",
    source: Some(&RECORDS_SOURCE),
    read_config: |connection| ConnectionConfig::Records(EndpointConfig::new(connection)),
    ..GENERIC_SPEC
};

const RECORDS_SOURCE: SourceSpec = SourceSpec {
    source: Source::Records,
    event_kinds: &[EventKind::RecordInserted, EventKind::RecordUpdated, EventKind::RecordDeleted],
    trigger_fields: {
        use TriggerField::*;
        &[Connection, Table, Where, Changed, ChangedTo, Inputs, When]
    },
    condition_variables: {
        use ConditionVariable::*;
        &[Event, Record, OldRecord, Payload]
    },
    ..GENERIC_SOURCE
};

pub(super) const EVENTBRIDGE_SPEC: ProviderSpec = ProviderSpec {
    display_name: "EventBridge",
    source: Some(&EVENTBRIDGE_SOURCE),
    optional_fields: &[ConnectionField::Overlap],
    read_config: |connection| ConnectionConfig::EventBridge(EndpointConfig::new(connection)),
    ..GENERIC_SPEC
};

const EVENTBRIDGE_SOURCE: SourceSpec = SourceSpec {
    source: Source::EventBridge,
    trigger_fields: {
        use TriggerField::*;
        &[Connection, EventSource, DetailType, Where, Inputs, When]
    },
    value_constraints: &[ValueConstraint {
        field: TriggerField::EventSource,
        is_valid: |event_source| event_source != BUS_SOURCE,
        problem: "Beckon's own events fire no rule; use `source: beckon`",
    }],
    capabilities: Capabilities { receives_without_connection: true, ..Capabilities::NONE },
    ..GENERIC_SOURCE
};

/// How an endpoint's sender signs its requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize, utoipa::ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum SigningScheme {
    /// Standard Webhooks.
    Standard,
    GitHub,
    Stripe,
    /// HMAC-SHA256 of the body, as hex or Base64.
    Hmac,
}

/// Where the id that identifies duplicates of an event is read from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DuplicateKey<'a> {
    Header(&'a str),
    /// A path in the payload.
    Path(&'a str),
}

#[derive(Clone, Copy, Debug)]
pub struct EndpointConfig<'a> {
    pub signing: Option<SigningScheme>,
    /// The header that holds the signature with [`SigningScheme::Hmac`].
    pub signature_header: &'a str,
    /// `None` for the default of the signing scheme.
    pub duplicate_key: Option<DuplicateKey<'a>>,
    pub signing_secret: Option<&'a EncryptedSecret>,
}

impl<'a> EndpointConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        let parse_duplicate_key = |key: &'a str| match key.strip_prefix("header:") {
            Some(name) => DuplicateKey::Header(name.trim()),
            None => DuplicateKey::Path(key),
        };
        Self {
            signing: connection.signing,
            signature_header: connection.signature_header.as_deref().unwrap_or("x-signature"),
            duplicate_key: connection.duplicate_key.as_deref().map(parse_duplicate_key),
            signing_secret: connection.webhook_secret.as_ref(),
        }
    }
}

fn validate_endpoint(connection: &Connection) -> Result<(), ValidationError> {
    let EndpointConfig { signing, signature_header, duplicate_key, signing_secret } = EndpointConfig::new(connection);
    require(
        signing.is_some() || signing_secret.is_none(),
        "signing",
        "is required with a secret: standard, github, stripe or hmac",
    )?;
    require(signing.is_none() || signing_secret.is_some(), "webhook_secret", "is required with `signing`")?;
    require(
        signing == Some(SigningScheme::Hmac) || !connection.is_set(ConnectionField::SignatureHeader),
        "signature_header",
        "only applies to `signing: hmac`",
    )?;
    validate_header_name("signature_header", signature_header)?;
    match duplicate_key {
        Some(DuplicateKey::Header(name)) => validate_header_name("duplicate_key", name),
        Some(DuplicateKey::Path(path)) => validate_path("duplicate_key", path),
        None => Ok(()),
    }
}

fn validate_header_name(field: &str, name: &str) -> Result<(), ValidationError> {
    let is_valid =
        (1..=100).contains(&name.len()) && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    require(is_valid, field, "is not a header name; use 1 to 100 letters, digits, `-` and `_`")
}
