//! The `connections` resource: its checks against other resources, and its exported form. The type itself is
//! [`crate::providers::Connection`].

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Resource, ResourceKind, Workspace, impl_resource_map};
use crate::config::Config;
use crate::providers::{Connection, ConnectionField, Provider};
use crate::ticket::Named;
use crate::util::time::Time;
use crate::util::validation::{ValidationError, require};

const MAX_SUBSCRIBERS: usize = 20;

impl Resource for Connection {
    impl_resource_map!(Connections, connections);

    fn validate(&self, name: &str, config: &Config) -> Result<(), ValidationError> {
        let other_subscribers =
            config.connections.values().filter(|other| other.name != name && !other.spec.events.is_empty());
        require(
            self.events.is_empty() || other_subscribers.count() < MAX_SUBSCRIBERS,
            "events",
            format!("at most {MAX_SUBSCRIBERS} connections can subscribe"),
        )?;
        if let Some(workspace) = &self.workspace {
            config.find::<Workspace>("workspace", workspace)?;
        }
        if self.kind == Provider::Oidc {
            let is_only_one = config.find_identity_provider().is_none_or(|existing| existing.name == name);
            require(is_only_one, "kind", "there can be only one oidc connection")?;
        }
        let has_price = self.model.as_ref().is_none_or(|model| config.settings.prices.contains_key(model));
        let is_budgeted = config.settings.provider.as_deref() == Some(name) && config.has_budget();
        let problem = "needs an entry in the settings' `prices`, since there is a budget";
        require(has_price || !is_budgeted, "model", problem)?;
        self.validate_fields()
    }

    /// Each secret, and each field that came from an environment variable, is an `${env:NAME}` reference.
    fn to_export_json(&self, name: &str) -> Value {
        let format_reference = |variable: &str| Value::from(format!("${{env:{variable}}}"));
        let mut body = self.body.clone();
        body.from_env.clear();
        let mut json = json!(body);
        let secrets =
            [(self.get_credential_field(), &self.token), (ConnectionField::WebhookSecret, &self.webhook_secret)];
        for (field, _) in secrets.into_iter().filter(|(_, secret)| secret.is_some()) {
            json[field.as_str()] = format_reference(&format!("{name}_{field}").to_uppercase().replace(['-', '.'], "_"));
        }
        for (field, variable) in &self.from_env {
            if let Some(value) = json.get_mut(field) {
                *value = format_reference(variable);
            }
        }
        json
    }

    fn to_definition_json(&self) -> Value {
        json!(self.body)
    }

    fn list_references(&self) -> Vec<(ResourceKind, &str)> {
        self.workspace.iter().map(|name| (ResourceKind::Workspaces, name.as_str())).collect()
    }
}

/// The result of the last request for the account that a connection's token belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CredentialCheck {
    pub connection: String,
    pub checked_at: Time,
    pub identity: Option<Named>,
    pub error: Option<String>,
}
