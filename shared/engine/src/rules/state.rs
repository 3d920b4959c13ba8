//! A rule's key-value state, which admins, its application and its running jobs can read and write.

use std::sync::Arc;

use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::job::Job;
use beckon_domain::rule::state::StateEntry;
use serde_json::Value;

use crate::caller::Caller;
use crate::config::require_resource;
use crate::jobs::leases::authenticate_job_token;
use crate::resources::{Precondition, require_visible_resource};
use crate::storage::records::RuleStateRecord;
use crate::storage::{Db, Record, Txn, keys};
use crate::{Error, Result};

/// Identifies a rule's state, and who accesses it.
#[derive(Clone, Copy)]
pub enum StateAccessor<'a> {
    /// The holder of an API token, and the rule's name.
    Caller(&'a Caller, &'a str),
    /// A job token. The state is that of the rule that started the job.
    Job(&'a str),
}

pub struct RuleStateService {
    pub(crate) db: Db,
}

impl RuleStateService {
    /// The entries are sorted by key.
    pub async fn list_state_entries(&self, accessor: StateAccessor<'_>) -> Result<Vec<StateEntry>> {
        Ok(read_state(&mut self.db.begin(), accessor).await?.state.entries.into_values().collect())
    }

    pub async fn get_state_entry(&self, accessor: StateAccessor<'_>, key: &str) -> Result<StateEntry> {
        let mut record = read_state(&mut self.db.begin(), accessor).await?;
        record.state.entries.remove(key).ok_or_else(|| Error::not_found("key", key))
    }

    /// Deletes `key` if `value` is `None`. A job whose lease has expired or been superseded cannot write.
    pub async fn set_state_entry(
        &self,
        accessor: StateAccessor<'_>,
        key: &str,
        value: Option<Value>,
        precondition: Precondition,
    ) -> Result<Option<StateEntry>> {
        self.db
            .transact(async |txn| {
                let mut record = read_state(txn, accessor).await?;
                let previous = record.state.entries.remove(key);
                precondition.check("key", key, previous.map(|entry| entry.version))?;
                let entry = value.clone().map(|value| record.state.set(key, value, txn.now)).transpose()?;
                txn.put(&record);
                if let StateAccessor::Caller(caller, rule) = accessor {
                    txn.append_audit_entry(caller.build_audit_entry("state", "rules", rule).with_detail(key));
                }
                Ok(entry)
            })
            .await
    }
}

async fn read_state(txn: &mut Txn<'_>, accessor: StateAccessor<'_>) -> Result<RuleStateRecord> {
    let rule = match accessor {
        StateAccessor::Caller(caller, name) => {
            require_visible_resource::<Rule>(&*txn.load_config().await?, caller, name)?.clone()
        }
        StateAccessor::Job(token) => find_job_rule(txn, token).await?,
    };
    let empty = RuleStateRecord { partition: keys::rule_partition(&rule), ..RuleStateRecord::default() };
    Ok(txn.get(empty.key()).await?.unwrap_or(empty))
}

async fn find_job_rule(txn: &mut Txn<'_>, job_token: &str) -> Result<Arc<Saved<Rule>>> {
    let Job { id, spec, created_at, .. } = authenticate_job_token(txn, job_token).await?;
    let Some(name) = spec.origin.rule else {
        return Err(Error::Conflict(format!("no rule started job {id}, so it has no state")));
    };
    let rule = require_resource::<Rule>(&*txn.load_config().await?, &name)?.clone();
    // A rule that is newer than the job only reuses the name.
    if rule.created_at > created_at {
        return Err(Error::Conflict(format!("the rule that started job {id} was deleted")));
    }
    Ok(rule)
}
