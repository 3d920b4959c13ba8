//! Checking a rule's per-run and per-ticket caps, and the monthly budgets of workspaces and the account.

use beckon_domain::config::Config;
use beckon_domain::job::concurrency::ConcurrencyScope;
use beckon_domain::job::{Job, JobSpec};
use beckon_domain::spend::{Dimension, Total};

use crate::Result;
use crate::storage::{Record, Txn};
use crate::tickets::state::read_ticket_state;

/// Describes the cap of its rule that `job` has reached, if any.
pub async fn find_reached_cap(txn: &mut Txn<'_>, job: &Job) -> Result<Option<String>> {
    find_reached_cap_at(txn, &job.spec, job.get_cumulative_cost()).await
}

/// Like [`find_reached_cap`], for a job with `spec` whose run has cost `run_cost` so far.
pub async fn find_reached_cap_at(txn: &mut Txn<'_>, spec: &JobSpec, run_cost: f64) -> Result<Option<String>> {
    let Some(rule) = &spec.origin.rule else { return Ok(None) };
    let budget = txn.load_config().await?.get_rule_budget(Some(rule));
    let ticket_cost = match spec.ticket.as_ref().filter(|_| budget.per_ticket.is_some()) {
        Some(ticket) => read_ticket_state(txn, &ticket.identity()).await?.cost_by_rule.remove(rule),
        None => None,
    };
    Ok(budget.describe_exceeded_cap(run_cost, ticket_cost.unwrap_or_default()))
}

/// Whether this month's budget of `workspace`, or of the account if that is `None`, is exhausted.
pub async fn is_budget_exhausted(txn: &mut Txn<'_>, config: &Config, workspace: Option<&String>) -> Result<bool> {
    let budget = match workspace {
        Some(name) => config.workspaces.get(name).and_then(|saved| saved.spec.budget),
        None => config.settings.budget,
    };
    let Some(budget) = budget else { return Ok(false) };
    let empty_total = match workspace {
        Some(name) => Total::empty(txn.now, Dimension::Workspace, name),
        None => Total::empty(txn.now, Dimension::Account, Dimension::Account.as_str()),
    };
    Ok(txn.get::<Total>(empty_total.key()).await?.map_or(0.0, |total| total.cost) >= budget)
}

/// Describes the account's budget if it is exhausted, or else that of `workspace` if it is.
pub async fn find_exhausted_budget(
    txn: &mut Txn<'_>,
    config: &Config,
    workspace: Option<&String>,
) -> Result<Option<String>> {
    for owner in [None].into_iter().chain(workspace.map(Some)) {
        if is_budget_exhausted(txn, config, owner).await? {
            return Ok(Some(ConcurrencyScope::Budget(owner.cloned()).describe_wait()));
        }
    }
    Ok(None)
}
