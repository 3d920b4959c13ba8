//! The `people` resource, and the permissions that say who may request which actions.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{MAX_TITLE_BYTES, Playbook, Resource, ResourceKind, Workflow, impl_resource_map, validate_name};
use crate::config::Config;
use crate::util::config_values::Scalar;
use crate::util::text;
use crate::util::validation::{ValidationError, require, require_max_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum AllowedRequesters {
    /// People whose account is linked to a person.
    Listed,
    /// Every member of the connected organisation.
    Anyone,
}

/// The playbooks and workflows that a request may start.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct RequestPermissions {
    /// On a workspace only. `listed` unless set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub who: Option<AllowedRequesters>,
    pub playbooks: Vec<String>,
    pub workflows: Vec<String>,
}

impl RequestPermissions {
    pub fn validate(&self, config: &Config) -> Result<(), ValidationError> {
        require(self.playbooks.len() + self.workflows.len() <= 100, "requests", "list at most 100 actions")?;
        self.playbooks.iter().try_for_each(|name| config.find::<Playbook>("requests.playbooks", name).map(drop))?;
        self.workflows.iter().try_for_each(|name| config.find::<Workflow>("requests.workflows", name).map(drop))
    }

    pub fn list_references(&self) -> impl Iterator<Item = (ResourceKind, &str)> {
        let playbooks = self.playbooks.iter().map(|name| (ResourceKind::Playbooks, name.as_str()));
        playbooks.chain(self.workflows.iter().map(|name| (ResourceKind::Workflows, name.as_str())))
    }
}

#[serde_with::skip_serializing_none]
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Person {
    pub title: Option<String>,
    /// Maps a connection name to this person's account id on that connection.
    #[schema(value_type = BTreeMap<String, String>)]
    pub accounts: BTreeMap<String, Scalar>,
    /// While set, this person's requests are rejected.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
    /// Restricts each workspace's `requests` for this person. It never adds to them.
    pub requests: Option<RequestPermissions>,
}

impl Person {
    pub fn get_account_id(&self, connection: &str) -> Option<&str> {
        self.accounts.get(connection).map(|id| id.0.trim())
    }
}

impl Resource for Person {
    impl_resource_map!(People, people);

    fn validate(&self, name: &str, config: &Config) -> Result<(), ValidationError> {
        require_max_bytes(MAX_TITLE_BYTES, "title", self.title.as_deref())?;
        require(self.accounts.len() <= 20, "accounts", "a person has at most 20 accounts")?;
        for (connection, id) in self.accounts.iter().map(|(connection, id)| (connection, id.0.trim())) {
            let field = format!("accounts.{connection}");
            validate_name(&field, connection)?;
            config.find::<super::Connection>(&field, connection)?;
            require((1..=255).contains(&id.len()), &field, "give the account's id")?;
            let mut others = config.people.values().filter(|other| other.name != name);
            if let Some(other) = others.find(|other| {
                other.spec.get_account_id(connection).is_some_and(|other_id| text::eq_ignore_case(other_id, id))
            }) {
                return Err(ValidationError::new(field, format!("is already linked to `{}`", other.name)));
            }
        }
        let Some(requests) = &self.requests else { return Ok(()) };
        require(requests.who.is_none(), "requests.who", "only applies to a workspace")?;
        requests.validate(config)
    }

    fn list_references(&self) -> Vec<(ResourceKind, &str)> {
        let connections = self.accounts.keys().map(|name| (ResourceKind::Connections, name.as_str()));
        self.requests.iter().flat_map(RequestPermissions::list_references).chain(connections).collect()
    }
}
