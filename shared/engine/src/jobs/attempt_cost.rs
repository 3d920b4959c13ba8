//! Charging the cost that a runner reports for an attempt, however that attempt ends.

use std::time::Duration;

use beckon_api_types::runner::Progress;
use beckon_domain::id::JobId;
use beckon_domain::job::{Fence, Job, JobResult, JobSpec, SpendSource};
use beckon_domain::playbook::run::Run;
use beckon_domain::rule::stats::Alert;
use beckon_domain::spend::{Charge, CostAttribution, CostCategory, Usage, add_costs};

use super::access::read_visible_job;
use crate::Result;
use crate::outbox::EffectKind;
use crate::spend::budgets::find_reached_cap;
use crate::spend::ledger::enqueue_charge;
use crate::storage::{Txn, keys};
use crate::tickets::state::{read_ticket_state, write_ticket_state};

/// An attempt's cumulative totals, as one call reported them.
pub struct SpendReport {
    source: SpendSource,
    cost: Option<f64>,
    usage: Option<Usage>,
}

impl SpendReport {
    pub fn from_progress(progress: Progress, source: SpendSource) -> Self {
        Self::new(source, progress.cost, progress.usage)
    }

    pub fn from_result(result: &JobResult) -> Self {
        Self::new(SpendSource::Result, result.cost, result.usage.clone())
    }

    /// A cost that is out of range is ignored here, so that the call's valid usage is still charged.
    fn new(source: SpendSource, cost: Option<f64>, usage: Option<Usage>) -> Self {
        Self { source, cost: cost.filter(|cost| JobResult::COST_RANGE.contains(cost)), usage }
    }
}

/// Reads the job and applies `report` to it. The caller finishes with [`write_job_with_charge`].
pub async fn read_job_with_spend(txn: &mut Txn<'_>, id: JobId, fence: Fence<'_>, report: &SpendReport) -> Result<Job> {
    let mut job = read_visible_job(txn, id, Some(fence.agent)).await?;
    if report.cost.is_some() || report.usage.is_some() {
        record_spend(txn, &mut job, fence, report).await?;
    }
    Ok(job)
}

/// Writes `job`, and sends its attempt's charge to the ledger if an update is due.
pub fn write_job_with_charge(txn: &mut Txn<'_>, job: &mut Job) {
    if let Some(charge) = job.take_unposted_charge(txn.now) {
        enqueue_charge(txn, charge);
    }
    txn.put(job);
}

/// Updates the totals that caps are checked against in the same commit as the job, so that caps never lag.
async fn record_spend(txn: &mut Txn<'_>, job: &mut Job, fence: Fence<'_>, report: &SpendReport) -> Result<()> {
    let charge = build_charge(txn, job, report).await?;
    let was_capped = find_reached_cap(txn, job).await?.is_some();
    let Some(cost_change) = job.record_spend(fence, charge, report.source) else { return Ok(()) };
    add_to_run(txn, job, cost_change).await?;
    let Some(rule) = &job.spec.origin.rule else { return Ok(()) };
    if let Some(ticket) = &job.spec.ticket {
        let mut state = read_ticket_state(txn, &ticket.identity()).await?;
        let ticket_cost = state.cost_by_rule.entry(rule.clone()).or_default();
        *ticket_cost = add_costs(*ticket_cost, cost_change);
        write_ticket_state(txn, state);
    }
    if let Some(cap) = find_reached_cap(txn, job).await?.filter(|_| !was_capped) {
        let on_ticket = job.spec.ticket.as_ref().map(|ticket| format!(" on {}", ticket.key)).unwrap_or_default();
        let message = format!("Job {}{on_ticket} reached a cap. {cap}", job.id);
        txn.add_effect(EffectKind::for_rule_alert(rule, Alert { at: txn.now, pauses: None, message }), Duration::ZERO);
    }
    Ok(())
}

async fn build_charge(txn: &mut Txn<'_>, job: &Job, report: &SpendReport) -> Result<Charge> {
    let config = txn.load_config().await?;
    let JobSpec { origin, workspace, ticket, .. } = &job.spec;
    let attribution = CostAttribution { origin, workspace: workspace.as_ref(), ticket: ticket.as_ref() };
    let description = format!("job {}", job.id);
    let usage = report.usage.clone().unwrap_or_default();
    let mut charge =
        Charge::new(txn.new_id(), txn.now, CostCategory::Jobs, description, &attribution, usage, &config.settings);
    charge.cost = report.cost.or(charge.cost);
    Ok(charge)
}

/// A run takes its cost from its current job, so the late cost of a job that has ended is added separately.
async fn add_to_run(txn: &mut Txn<'_>, job: &Job, cost_change: f64) -> Result<()> {
    let Some(step) = job.spec.run_step.as_ref().filter(|_| job.state.is_terminal()) else { return Ok(()) };
    let Some(mut run) = txn.get::<Run>(keys::run_key(step.run)).await? else { return Ok(()) };
    run.cost = add_costs(run.cost, cost_change);
    txn.put(&run);
    if let Some(current_id) = run.job
        && let Some(mut current_job) = txn.get::<Job>(keys::job_key(current_id)).await?
    {
        current_job.spec.prior_cost = add_costs(current_job.spec.prior_cost, cost_change);
        txn.put(&current_job);
    }
    Ok(())
}
