//! The names of a connection's fields, for a provider to list those that it supports.

use super::Connection;

/// A field of a connection, other than `kind` and `from_env`. The variants are in the order of validation.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum ConnectionField {
    Account,
    Admins,
    ApiUrl,
    AppId,
    Confirm,
    Deployment,
    DuplicateKey,
    Email,
    Events,
    GroupsClaim,
    LoginUrl,
    MentionIds,
    Model,
    Overlap,
    Poll,
    Properties,
    Recover,
    Region,
    Scopes,
    SignatureHeader,
    Signing,
    TenantId,
    Url,
    Viewers,
    Workspace,
    Token,
    PrivateKey,
    WebhookSecret,
}

impl ConnectionField {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

impl Connection {
    pub(in crate::providers) fn is_set(&self, field: ConnectionField) -> bool {
        use ConnectionField::*;
        match field {
            Account => self.account.is_some(),
            Admins => !self.admins.is_empty(),
            ApiUrl => self.api_url.is_some(),
            AppId => self.app_id.is_some(),
            Confirm => self.confirm.is_some(),
            Deployment => self.deployment.is_some(),
            DuplicateKey => self.duplicate_key.is_some(),
            Email => self.email.is_some(),
            Events => !self.events.is_empty(),
            GroupsClaim => self.groups_claim.is_some(),
            LoginUrl => self.login_url.is_some(),
            MentionIds => !self.mention_ids.is_empty(),
            Model => self.model.is_some(),
            Overlap => self.overlap.is_some(),
            Poll => self.poll.is_some(),
            Properties => self.properties.is_some(),
            Recover => self.recover.is_some(),
            Region => self.region.is_some(),
            Scopes => self.scopes.is_some(),
            SignatureHeader => self.signature_header.is_some(),
            Signing => self.signing.is_some(),
            TenantId => self.tenant_id.is_some(),
            Url => !self.url.is_empty(),
            Viewers => !self.viewers.is_empty(),
            Workspace => self.workspace.is_some(),
            Token | PrivateKey => self.token.is_some() && self.get_credential_field() == field,
            WebhookSecret => self.webhook_secret.is_some(),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use serde_json::json;
    use strum::VariantArray;
    use utoipa::PartialSchema;

    use super::ConnectionField;
    use crate::providers::ConnectionBody;

    #[test]
    fn every_body_field_has_a_variant() {
        let schema = json!(ConnectionBody::schema());
        let expected: BTreeSet<_> = schema["properties"].as_object().unwrap().keys().map(String::as_str).collect();
        let names = ConnectionField::VARIANTS.iter().map(|field| field.as_str()).chain(["kind", "from_env"]);
        assert_eq!(names.collect::<BTreeSet<_>>(), expected);
    }
}
