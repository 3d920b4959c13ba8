//! Reading, saving, adopting and rolling back resources of any kind.

use std::sync::Arc;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::tokens::Scope;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Resource, ResourceKind, Saved};
use beckon_domain::config::revision::Revision;
use beckon_domain::util::validation;
use serde_json::Value;

use super::{Precondition, ResourceHooks};
use crate::caller::Caller;
use crate::config::{ConfigService, require_resource};
use crate::ingress::WebhookAuthenticator;
use crate::jobs::JobService;
use crate::storage::pagination::QueryPlan;
use crate::storage::records::RevisionRecord;
use crate::storage::{Db, keys};
use crate::{Error, Result};

pub struct ResourceService {
    pub(crate) db: Db,
    pub(crate) config: Arc<ConfigService>,
    pub(crate) jobs: Arc<JobService>,
    pub(crate) authenticator: Arc<WebhookAuthenticator>,
}

impl ResourceService {
    pub async fn get_resource<T: Resource>(&self, name: &str) -> Result<Arc<Saved<T>>> {
        require_resource(&*self.db.load_config().await?, name).cloned()
    }

    /// An application can see only the resources that it manages.
    pub async fn get_visible_resource<T: Resource>(&self, caller: &Caller, name: &str) -> Result<Arc<Saved<T>>> {
        require_visible_resource(&*self.db.load_config().await?, caller, name).cloned()
    }

    pub async fn save_resource<T: ResourceHooks>(
        &self,
        caller: &Caller,
        name: &str,
        spec: T,
        precondition: Precondition,
    ) -> Result<Arc<Saved<T>>> {
        self.config.change_config(caller, |change| change.save(name, &spec, precondition, None)).await
    }

    pub async fn list_revisions<T: Resource>(&self, saved: &Saved<T>, query: &ListQuery) -> Result<Page<Revision>> {
        query.require_no_filters()?;
        let plan = QueryPlan::from_partition(keys::revision_partition(saved));
        self.db.read_page(&plan, query, |record: RevisionRecord| Some(record.revision)).await
    }

    /// Saves the definition of revision `version` as a new revision. A rule keeps its current `enabled`.
    pub async fn roll_back_resource<T: ResourceHooks>(
        &self,
        caller: &Caller,
        name: &str,
        version: u64,
    ) -> Result<Arc<Saved<T>>> {
        if T::KIND == ResourceKind::Connections {
            let message = "a connection's revisions hold no secrets, so save it again instead";
            return Err(Error::Conflict(message.to_owned()));
        }
        let current = self.get_visible_resource::<T>(caller, name).await?;
        let partition = keys::revision_partition(&current);
        let record: RevisionRecord = self.db.require_record(partition, "revision", &keys::format_id(version)).await?;
        let mut definition = record.revision.definition;
        if let Some(enabled) = definition.get_mut("enabled") {
            *enabled = Value::Bool(current.spec.is_enabled());
        }
        let spec: T = validation::parse(definition)?;
        let precondition = Precondition::Version(current.version);
        self.config.change_config(caller, |change| change.save(name, &spec, precondition, Some(version))).await
    }

    /// Transfers a resource from the application that manages it to the admins.
    pub async fn adopt_resource<T: ResourceHooks>(&self, caller: &Caller, name: &str) -> Result<Arc<Saved<T>>> {
        self.config
            .change_config(caller, |change| {
                let mut saved = Saved::clone(require_resource::<T>(change.config, name)?);
                let Some(owner) = saved.owner.take() else {
                    let resource_type = T::KIND.singular_name();
                    return Err(Error::Conflict(format!("no application manages {resource_type} `{name}`")));
                };
                T::on_adopted(change, &mut saved);
                change.put(&saved);
                change.append_audit_entry("adopt", T::KIND, name, &format!("from {owner}"));
                Ok(Arc::new(saved))
            })
            .await
    }
}

/// For an application, the error is the same for a missing resource and for one that it does not manage, and it
/// suggests no other names.
pub fn require_visible_resource<'a, T: Resource>(
    config: &'a Config,
    caller: &Caller,
    name: &str,
) -> Result<&'a Arc<Saved<T>>> {
    match require_resource::<T>(config, name) {
        Ok(saved) if caller.can_see(saved) => Ok(saved),
        Err(error) if caller.scope != Scope::App => Err(error),
        _ => Err(Error::not_found(T::KIND.singular_name(), name)),
    }
}
