//! GitLab, hosted or self-managed.

use super::spec::{
    Capabilities, DefaultUrl, ProviderCategory, ProviderSpec, SourceCategory, SourceSpec, ValueConstraint,
};
use super::{
    Connection, ConnectionConfig, ConnectionField, EncryptedSecret, EventKind, Polling, Source, TriggerField, code_host,
};

pub(super) const SPEC: ProviderSpec = ProviderSpec {
    display_name: "GitLab",
    category: ProviderCategory::Tracker,
    source: Some(&SOURCE),
    required_fields: &[],
    optional_fields: {
        use ConnectionField::*;
        &[Token, WebhookSecret, Account, Poll, Overlap]
    },
    has_verification_handshake: false,
    default_url: DefaultUrl::Fixed("https://gitlab.com"),
    read_config: |connection| ConnectionConfig::GitLab(GitLabConfig::new(connection)),
    validate: |_| Ok(()),
    is_bot_account: |_| false,
    get_polling: |connection| {
        Some(if GitLabConfig::new(connection).poll { Polling::INSTEAD_OF_WEBHOOKS } else { Polling::CREDENTIAL_CHECK })
    },
};

const SOURCE: SourceSpec = SourceSpec {
    source: Source::GitLab,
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
        ]
    },
    trigger_fields: code_host::TRIGGER_FIELDS,
    project_field: Some(TriggerField::Repository),
    condition_variables: code_host::CONDITION_VARIABLES,
    value_constraints: &[ValueConstraint {
        field: TriggerField::Verdict,
        is_valid: |verdict| verdict == "approved",
        problem: "GitLab reports only `approved`",
    }],
    capabilities: Capabilities {
        has_plain_text_mentions: true,
        format_pull_request_ref: Some(|number| format!("refs/merge-requests/{number}/head")),
        ..Capabilities::NONE
    },
};

#[derive(Clone, Copy, Debug)]
pub struct GitLabConfig<'a> {
    pub site_url: &'a str,
    pub access_token: Option<&'a EncryptedSecret>,
    pub webhook_secret: Option<&'a EncryptedSecret>,
    /// Whether events come from polling instead of webhooks.
    pub poll: bool,
}

impl<'a> GitLabConfig<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self {
            site_url: &connection.url,
            access_token: connection.token.as_ref(),
            webhook_secret: connection.webhook_secret.as_ref(),
            poll: connection.poll.unwrap_or(false),
        }
    }
}
