//! Deleting a resource, unless another resource or unfinished work depends on it.

use beckon_api_types::common::ListQuery;
use beckon_domain::config::resources::{ResourceKind, Rule, Saved};
use beckon_domain::config::{Config, Dependent};
use beckon_domain::job::Job;
use beckon_domain::states::JobState;
use beckon_domain::util::text;

use super::{Precondition, ResourceHooks, ResourceService};
use crate::auth::tokens::{delete_token, format_agent_token_name};
use crate::caller::Caller;
use crate::config::{ConfigChange, require_resource};
use crate::execution::run_permits::get_wait_queue_head;
use crate::ports::Index;
use crate::storage::pagination::QueryPlan;
use crate::storage::records::Token;
use crate::storage::{Partition, keys};
use crate::{Error, Result};

const JOB_PAGE_SIZE: usize = 500;

impl ResourceService {
    pub async fn delete_resource<T: ResourceHooks>(
        &self,
        caller: &Caller,
        name: &str,
        precondition: Precondition,
    ) -> Result<()> {
        self.get_visible_resource::<T>(caller, name).await?;
        if let Some(message) = self.find_blocking_work(T::KIND, name).await? {
            return Err(Error::Conflict(message));
        }
        let agent_token: Option<Token> = match T::KIND {
            ResourceKind::Agents => self.db.get(keys::token_name_key(&format_agent_token_name(name))).await?,
            _ => None,
        };
        self.config
            .change_config(caller, |change| {
                stage_deletion::<T>(change, name, precondition)?;
                if let Some(token) = &agent_token {
                    delete_token(change.txn, token);
                }
                Ok(())
            })
            .await?;
        self.authenticator.invalidate(name);
        Ok(())
    }

    /// Describes the unfinished work that deleting the resource would strand or release, if there is any.
    async fn find_blocking_work(&self, kind: ResourceKind, name: &str) -> Result<Option<String>> {
        Ok(match kind {
            ResourceKind::Agents => self.find_job_reserved_for(name).await?.map(|Job { id, state, .. }| {
                format!("job {id} is {state} for agent `{name}`, and no other agent can take it; cancel it first")
            }),
            ResourceKind::Rules => self.has_jobs_blocked_by_pause(name).await?.then(|| {
                format!("rule `{name}` paused itself, and deleting it would let its queued jobs run; cancel them first")
            }),
            ResourceKind::Workspaces => get_wait_queue_head(&self.db, name)
                .await?
                .map(|_| format!("work is waiting for a run permit in workspace `{name}`; cancel it first")),
            ResourceKind::Connections | ResourceKind::Workflows | ResourceKind::Playbooks | ResourceKind::People => {
                None
            }
        })
    }

    async fn has_jobs_blocked_by_pause(&self, rule: &str) -> Result<bool> {
        if !self.db.load_config().await?.is_self_paused(rule) {
            return Ok(false);
        }
        let query = ListQuery {
            rule: Some(rule.to_owned()),
            state: Some(JobState::Queued.to_string()),
            ..ListQuery::default()
        };
        Ok(!self.jobs.list_jobs(&query).await?.items.is_empty())
    }

    /// A job that only `agent` may lease, and that is queued or will be once its question is answered. It reads the
    /// state index, because the wake index omits the jobs that wait for a ticket, a limit or a paused run.
    async fn find_job_reserved_for(&self, agent: &str) -> Result<Option<Job>> {
        let is_reserved = |job: &Job| job.reserved_for.as_deref() == Some(agent) && !job.state.is_terminal();
        for state in [JobState::Queued, JobState::NeedsInput] {
            let plan = QueryPlan::from_partition(Partition::Job).with_filter(Index::State, Some(state.as_str()));
            let mut after = None;
            loop {
                let batch = self.db.read_batch::<Job>(&plan, after, JOB_PAGE_SIZE).await?;
                if let Some(job) = batch.records.into_iter().find(is_reserved) {
                    return Ok(Some(job));
                }
                after = batch.next;
                if after.is_none() {
                    break;
                }
            }
        }
        Ok(None)
    }
}

fn stage_deletion<T: ResourceHooks>(
    change: &mut ConfigChange<'_, '_>,
    name: &str,
    precondition: Precondition,
) -> Result<()> {
    let config = change.config;
    let resource_type = T::KIND.singular_name();
    let saved = require_resource::<T>(config, name)?;
    change.require_ownership(saved)?;
    precondition.check(resource_type, name, Some(saved.version))?;

    let mut dependents = config.find_dependents(T::KIND, name);
    if T::KIND == ResourceKind::Connections
        && let Some(rule) = find_unedited_assignment_rule(config, name)
    {
        dependents.retain(|dependent| match dependent {
            Dependent::Resource { kind: ResourceKind::Rules, name } => *name != rule.name,
            _ => true,
        });
        change.delete_resource(rule);
    }
    if !dependents.is_empty() {
        let dependents = text::format_list(&dependents.iter().map(ToString::to_string).collect::<Vec<_>>());
        let message = format!("{resource_type} `{name}` is used by {dependents}; change or delete that first");
        return Err(Error::Conflict(message));
    }
    change.delete_resource(saved);
    Ok(())
}

/// The rule that Beckon created for a connection is deleted with it, unless an admin has changed its triggers.
fn find_unedited_assignment_rule<'a>(config: &'a Config, connection_name: &str) -> Option<&'a Saved<Rule>> {
    let rule = config.rules.get(&Rule::format_assignment_rule_name(connection_name))?;
    let original = Rule::new_assignment_rule(connection_name, rule.spec.triggers.first()?.source);
    (rule.spec.triggers == original.triggers).then_some(rule)
}
