//! GitHub and GitHub Enterprise Server.

use super::spec::{Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec};
use super::{
    Connection, ConnectionConfig, ConnectionField, EncryptedSecret, EventKind, Polling, Source, TriggerField, code_host,
};
use crate::util::validation::{ValidationError, require};

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "GitHub",
    category: ProviderCategory::Tracker,
    source: Some(&SOURCE),
    required_fields: &[],
    optional_fields: {
        use ConnectionField::*;
        &[Token, WebhookSecret, Account, AppId, Poll, Recover, Overlap, PrivateKey]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::Fixed("https://api.github.com"),
    read_config: |connection| ConnectionConfig::GitHub(GitHubConfig::new(connection)),
    validate: validate_api_url,
    is_bot_account: |connection| GitHubConfig::new(connection).is_app(),
    get_polling: |connection| Some(GitHubConfig::new(connection).get_polling()),
};

const SOURCE: SourceSpec = SourceSpec {
    source: Source::GitHub,
    category: SourceCategory::CodeHost,
    event_kinds: {
        use EventKind::*;
        &[
            CommentAdded,
            ReviewSubmitted,
            PrOpened,
            PrReadyForReview,
            PrUpdated,
            PrLabeled,
            PrClosed,
            PrMerged,
            IssueCreated,
            IssueUpdated,
            IssueClosed,
            ChecksFailed,
            ChecksPassed,
            Push,
            TagPushed,
            RefDeleted,
        ]
    },
    trigger_fields: code_host::TRIGGER_FIELDS,
    project_field: Some(TriggerField::Repository),
    condition_variables: code_host::CONDITION_VARIABLES,
    value_constraints: &[],
    capabilities: Capabilities {
        redelivers_webhooks: true,
        has_plain_text_mentions: true,
        format_pull_request_ref: Some(|number| format!("refs/pull/{number}/head")),
        ..Capabilities::NONE
    },
};

#[derive(Clone, Copy, Debug)]
pub struct GitHubConfig<'a> {
    pub api_url: &'a str,
    pub auth: GitHubAuth<'a>,
    pub webhook_secret: Option<&'a EncryptedSecret>,
    /// Whether events come from polling instead of webhooks.
    pub poll: bool,
    /// Whether to look for webhooks that were not delivered. Only an App can list them.
    pub recover: bool,
}

/// The secret is `None` on a connection that only receives webhooks.
#[derive(Clone, Copy, Debug)]
pub enum GitHubAuth<'a> {
    Token(Option<&'a EncryptedSecret>),
    App { app_id: &'a str, private_key: Option<&'a EncryptedSecret> },
}

impl<'a> GitHubConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        let auth = match &connection.app_id {
            Some(app_id) => GitHubAuth::App { app_id, private_key: connection.token.as_ref() },
            None => GitHubAuth::Token(connection.token.as_ref()),
        };
        Self {
            api_url: &connection.url,
            auth,
            webhook_secret: connection.webhook_secret.as_ref(),
            poll: connection.poll.unwrap_or(false),
            recover: connection.recover.unwrap_or(true),
        }
    }

    pub fn is_app(&self) -> bool {
        matches!(self.auth, GitHubAuth::App { .. })
    }

    fn get_polling(&self) -> Polling {
        if self.poll {
            Polling::INSTEAD_OF_WEBHOOKS
        } else if self.recover && self.is_app() {
            Polling::RECOVERY
        } else {
            Polling::CREDENTIAL_CHECK
        }
    }
}

fn validate_api_url(connection: &Connection) -> Result<(), ValidationError> {
    require(
        !["github.com", "www.github.com"].contains(&connection.site()),
        "url",
        "must be the API's address; leave it out, or for Enterprise Server give https://HOST/api/v3",
    )
}
