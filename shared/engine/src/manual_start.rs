//! Starting work through the API, with or without a rule. Neither a pause nor the daily cap applies.

use std::sync::Arc;

use beckon_api_types::jobs::{JobRequest, JobView};
use beckon_api_types::playbooks::{PlaybookRequest, RunView, TaskView};
use beckon_api_types::rules::TriggerRequest;
use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Action, ActionKind, AgentSelector, Rule, RunVia, Saved, Workspace};
use beckon_domain::delivery::outcome::{LogEntry, Outcome, Reason, StartedWork};
use beckon_domain::job::draft_jobs;
use beckon_domain::origin::JobOrigin;
use beckon_domain::playbook::assignment::PlaybookDraft;
use beckon_domain::ticket::Ticket;
use beckon_domain::util::validation::{ValidationError, require};
use beckon_sources::signature::sha256_hex;
use serde::Serialize;

use crate::caller::Caller;
use crate::config::require_resource;
use crate::execution::active_work::{ScheduleOverlap, record_start};
use crate::execution::job_transitions::start_jobs;
use crate::execution::task_transitions::submit_playbook;
use crate::format::to_json;
use crate::jobs::JobService;
use crate::playbooks::{RunService, TaskService};
use crate::stats::rule_stats::update_rule_stats;
use crate::storage::records::{IdempotencyRecord, RuleLogRecord};
use crate::storage::{Db, Txn, keys};
use crate::tickets::TicketResolver;
use crate::{Error, Result};

/// The common form of the requests that start work.
struct StartRequest<'a> {
    caller: &'a Caller,
    rule: Option<&'a Saved<Rule>>,
    action: Action,
    ticket: Option<String>,
    workspace: Option<String>,
    idempotency_key: Option<IdempotencyKey>,
}

struct IdempotencyKey {
    /// The hash of the route and the `Idempotency-Key` header.
    key_hash: String,
    request_hash: String,
}

impl IdempotencyKey {
    fn new(header: Option<&str>, route: &str, request: &impl Serialize) -> Option<Self> {
        let key_hash = sha256_hex(format!("{route}\n{}", header?).as_bytes());
        Some(Self { key_hash, request_hash: sha256_hex(to_json(request).as_bytes()) })
    }
}

pub struct ManualStartService {
    pub(crate) db: Db,
    pub(crate) ticket_resolver: Arc<TicketResolver>,
    pub(crate) jobs: Arc<JobService>,
    pub(crate) runs: Arc<RunService>,
    pub(crate) tasks: Arc<TaskService>,
}

impl ManualStartService {
    /// A playbook rule starts its run immediately, because the admin's request replaces the pool and its approval.
    pub async fn trigger_rule(
        &self,
        caller: &Caller,
        name: &str,
        request: TriggerRequest,
        idempotency_key: Option<&str>,
    ) -> Result<Outcome> {
        let idempotency_key = IdempotencyKey::new(idempotency_key, &format!("rules/{name}"), &request);
        let config = self.db.load_config().await?;
        let rule = require_resource::<Rule>(&config, name)?;
        if rule.spec.action.kind == ActionKind::Decide {
            return Err(Error::Conflict(format!(
                "rule `{name}` has `action.kind: decide`, which needs a person's request, so it cannot be started manually"
            )));
        }
        let TriggerRequest { ticket, inputs, hint } = request;
        let mut action = rule.spec.action.clone();
        action.inputs.extend(inputs);
        action.hint = action.hint.into_iter().chain(hint).reduce(|first, second| format!("{first}\n\n{second}"));
        if action.kind == ActionKind::Playbook {
            action.run_via = Some(RunVia::Immediately);
            action.approval = None;
        }
        let request = StartRequest { caller, rule: Some(rule), action, ticket, workspace: None, idempotency_key };
        self.start_work(&config, request).await
    }

    pub async fn create_job(
        &self,
        caller: &Caller,
        request: JobRequest,
        idempotency_key: Option<&str>,
    ) -> Result<JobView> {
        let idempotency_key = IdempotencyKey::new(idempotency_key, "jobs", &request);
        let JobRequest { workflow, agent, ticket, inputs, hint, effort } = request;
        let action = Action { workflow: Some(workflow), agent, inputs, hint, effort, ..Action::default() };
        let is_single_job = !matches!(action.get_agent_selector(), AgentSelector::All | AgentSelector::Same);
        require(is_single_job, "agent", "this starts one job; give `any` or an agent's name")?;
        let request = StartRequest { caller, rule: None, action, ticket, workspace: None, idempotency_key };
        let outcome = self.start_work(&*self.db.load_config().await?, request).await?;
        self.jobs.get_job(outcome.started.jobs[0], None).await
    }

    pub async fn create_run(
        &self,
        caller: &Caller,
        request: PlaybookRequest,
        idempotency_key: Option<&str>,
    ) -> Result<RunView> {
        let outcome = self.start_playbook(caller, request, RunVia::Immediately, idempotency_key).await?;
        self.runs.get_run(outcome.started.run.unwrap_or_default()).await
    }

    /// If the ticket already has a task, that task is refreshed.
    pub async fn create_task(
        &self,
        caller: &Caller,
        request: PlaybookRequest,
        idempotency_key: Option<&str>,
    ) -> Result<TaskView> {
        let outcome = self.start_playbook(caller, request, RunVia::Tasks, idempotency_key).await?;
        self.tasks.get_task(outcome.started.task.unwrap_or_default()).await
    }

    async fn start_playbook(
        &self,
        caller: &Caller,
        request: PlaybookRequest,
        run_via: RunVia,
        idempotency_key: Option<&str>,
    ) -> Result<Outcome> {
        let idempotency_key = IdempotencyKey::new(idempotency_key, run_via.as_str(), &request);
        let config = self.db.load_config().await?;
        let PlaybookRequest { ticket, playbook, workspace, approval, sync_status, validate, hint, effort } = request;
        if let Some(name) = &workspace {
            config.find::<Workspace>("workspace", name)?;
        }
        let action = Action {
            kind: ActionKind::Playbook,
            run_via: Some(run_via),
            playbook,
            approval,
            sync_status,
            validate,
            hint,
            effort,
            ..Action::default()
        };
        let request = StartRequest { caller, rule: None, action, ticket: Some(ticket), workspace, idempotency_key };
        self.start_work(&config, request).await
    }

    async fn start_work(&self, config: &Config, request: StartRequest<'_>) -> Result<Outcome> {
        let mut txn = self.db.begin();
        // A repeated request succeeds even if the rule has been disabled or the tracker is down.
        if let Some(outcome) = find_previous_outcome(&mut txn, &request).await? {
            return Ok(outcome);
        }
        request.rule.map_or(Ok(()), require_active_rule)?;
        let ticket = match &request.ticket {
            Some(reference) => Some(self.ticket_resolver.find_ticket(config, reference).await?),
            None => None,
        };
        txn.run(async |txn| {
            if let Some(outcome) = find_previous_outcome(txn, &request).await? {
                return Ok(outcome);
            }
            let outcome = stage_start(txn, config, &request, ticket.as_ref()).await?;
            if !outcome.reason.is_started() {
                txn.discard_changes();
                // The conflicting run may have been started by a concurrent copy of this request.
                let previous_outcome = find_previous_outcome(&mut txn.db().begin(), &request).await?;
                return previous_outcome.ok_or(Error::Conflict(outcome.message));
            }
            record_outcome(txn, config, &request, ticket.as_ref(), &outcome).await?;
            Ok(outcome)
        })
        .await
    }
}

fn require_active_rule(rule: &Saved<Rule>) -> Result<()> {
    if !rule.spec.enabled {
        return Err(Error::Conflict(format!("rule `{}` is disabled; enable it first", rule.name)));
    }
    if rule.spec.shadow {
        return Err(Error::Conflict(format!("rule `{}` is in shadow mode, so it starts nothing", rule.name)));
    }
    Ok(())
}

/// The outcome of an earlier request with the same `Idempotency-Key`.
async fn find_previous_outcome(txn: &mut Txn<'_>, request: &StartRequest<'_>) -> Result<Option<Outcome>> {
    let Some(key) = &request.idempotency_key else { return Ok(None) };
    let Some(record) = txn.get::<IdempotencyRecord>(keys::idempotency_key(&key.key_hash)).await? else {
        return Ok(None);
    };
    let is_same_request = record.request_hash == key.request_hash;
    require(is_same_request, "Idempotency-Key", "was already used for a different request; use a new key")?;
    Ok(Some(record.outcome))
}

async fn stage_start(
    txn: &mut Txn<'_>,
    config: &Config,
    request: &StartRequest<'_>,
    ticket: Option<&Ticket>,
) -> Result<Outcome> {
    request.action.validate(config)?;
    let origin = request.rule.map(JobOrigin::from_rule).unwrap_or_default();
    if request.action.kind == ActionKind::Workflow {
        let draft = draft_jobs(config, &request.action, ticket, origin, None)?;
        return start_jobs(txn, request.rule.map_or("", |rule| &rule.name), Reason::ManualStart, draft).await;
    }
    let ticket = ticket.ok_or_else(|| ValidationError::new("ticket", "is required for a playbook"))?;
    let issue_type = ticket.issue_type.as_ref().map_or("", |issue_type| &issue_type.name);
    let unrouted_error =
        || ValidationError::new("playbook", format!("the type {issue_type} is not routed to a playbook; name one"));
    let mut draft =
        PlaybookDraft::new(config, &request.action, ticket, Time::default(), origin).ok_or_else(unrouted_error)?;
    if draft.bypasses_pool && draft.playbook.is_none() && request.rule.is_none() {
        return Err(unrouted_error().into());
    }
    draft.assignment.is_workspace_pinned = request.workspace.is_some();
    draft.assignment.workspace = request.workspace.clone().or(draft.assignment.workspace);
    submit_playbook(txn, draft, Reason::ManualStart).await
}

/// Writes the rule's log entry and statistics, the audit entry and the idempotency record.
async fn record_outcome(
    txn: &mut Txn<'_>,
    config: &Config,
    request: &StartRequest<'_>,
    ticket: Option<&Ticket>,
    outcome: &Outcome,
) -> Result<()> {
    if let Some(rule) = request.rule {
        let entry = LogEntry::new(&txn.new_id(), txn.now, rule, outcome.clone(), None, ticket);
        record_start(txn, config, rule, &outcome.started, ScheduleOverlap::Prevent).await?;
        update_rule_stats(txn, rule, |stats| stats.record_log_entry(&entry)).await?;
        txn.append(&RuleLogRecord { log: keys::rule_log_partition(rule), entry });
    }
    let caller = request.caller;
    let StartedWork { jobs, task, run, .. } = &outcome.started;
    let audit_entry = match (request.rule, task, run) {
        (Some(rule), ..) => caller.build_audit_entry("trigger", "rules", &rule.name),
        (_, Some(task), _) => caller.build_audit_entry("create", "tasks", task),
        (.., Some(run)) => caller.build_audit_entry("create", "runs", run),
        _ => caller.build_audit_entry("create", "jobs", jobs.first().copied().unwrap_or_default()),
    };
    txn.append_audit_entry(audit_entry.with_detail(&outcome.message));
    if let Some(key) = &request.idempotency_key {
        txn.put(&IdempotencyRecord {
            key_hash: key.key_hash.clone(),
            request_hash: key.request_hash.clone(),
            at: txn.now,
            outcome: outcome.clone(),
        });
    }
    Ok(())
}
