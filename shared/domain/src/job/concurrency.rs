//! Concurrency scopes and their semaphores. A job must acquire every scope that applies to it before it is leased.
//!
//! A ticket never has two concurrently leased jobs, except for the siblings of an all-agents job.

use serde::{Deserialize, Serialize};

use super::Job;
use crate::config::Config;
use crate::id::{JobId, TicketId};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ConcurrencyScope {
    Ticket(TicketId),
    /// The rule's `max_concurrent`.
    Rule(String),
    /// The account's `max_concurrent`.
    Account,
    /// Has no capacity while the rule has paused itself.
    Stopped(String),
    /// Has no capacity while the budget of this workspace, or else of the account, is exhausted.
    Budget(Option<String>),
}

impl ConcurrencyScope {
    /// Every scope that applies to `job`, whether or not it has a limit. A manual start bypasses pauses and budgets.
    pub fn list_for_job(job: &Job) -> Vec<Self> {
        let spec = &job.spec;
        let mut scopes = Vec::new();
        if spec.origin.is_automatic() && !job.is_approved() {
            scopes.extend(spec.origin.rule.clone().map(Self::Stopped));
            scopes.push(Self::Budget(None));
            scopes.extend(spec.workspace.clone().map(|name| Self::Budget(Some(name))));
        }
        scopes.extend(spec.ticket.as_ref().map(|ticket| Self::Ticket(ticket.identity())));
        scopes.extend(spec.origin.rule.clone().map(Self::Rule));
        scopes.push(Self::Account);
        scopes
    }

    /// The maximum number of leased jobs in the scope. A budget scope has none, and is closed by the spend ledger.
    pub fn get_capacity(&self, config: &Config) -> Option<u32> {
        match self {
            Self::Ticket(_) => Some(1),
            Self::Rule(name) => config.rules.get(name)?.spec.max_concurrent,
            Self::Account => config.settings.max_concurrent,
            Self::Stopped(name) => config.is_self_paused(name).then_some(0),
            Self::Budget(_) => None,
        }
    }

    /// The scope's stored key. A `gate:` key cannot collide with a ticket's identity, which starts with a source and a
    /// slash.
    pub fn to_key(&self) -> String {
        match self {
            Self::Ticket(ticket_id) => ticket_id.to_string(),
            Self::Rule(name) => format!("gate:rule/{name}"),
            Self::Account => "gate:account".to_owned(),
            Self::Stopped(name) => format!("gate:stopped/{name}"),
            Self::Budget(workspace) => format!("gate:budget/{}", workspace.as_deref().unwrap_or_default()),
        }
    }

    pub fn describe_wait(&self) -> String {
        match self {
            Self::Ticket(_) => "Another job is working on the ticket.".to_owned(),
            Self::Rule(name) => format!("Rule {name} has as many jobs running as its `max_concurrent` allows."),
            Self::Account => "The account has as many jobs running as `max_concurrent` allows.".to_owned(),
            Self::Stopped(name) => format!("Rule {name} has paused itself; the job starts when the rule is resumed."),
            Self::Budget(Some(name)) => format!("Workspace {name} has used this month's budget."),
            Self::Budget(None) => "The account has used this month's budget.".to_owned(),
        }
    }
}

/// The jobs that hold one concurrency scope, and the number that wait for it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SemaphoreState {
    #[serde(rename = "gate")]
    pub scope: ConcurrencyScope,
    /// The leased jobs. In a ticket scope they all belong to `group`.
    pub holders: Vec<JobId>,
    pub group: JobId,
    #[serde(rename = "parked")]
    pub blocked_count: u32,
}

impl SemaphoreState {
    pub fn new(scope: ConcurrencyScope) -> Self {
        Self { scope, holders: Vec::new(), group: JobId::default(), blocked_count: 0 }
    }

    pub fn has_capacity(&self, capacity: Option<u32>) -> bool {
        capacity.is_none_or(|capacity| self.holders.len() < capacity as usize)
    }

    pub fn can_admit(&self, job: &Job, capacity: Option<u32>) -> bool {
        self.has_capacity(capacity) || (matches!(self.scope, ConcurrencyScope::Ticket(_)) && self.group == job.group)
    }

    /// Updates the semaphore after a change to one of its jobs.
    pub fn on_job_changed(&mut self, was_blocked: bool, job: &Job) {
        let is_blocked = job.blocked_on.as_ref() == Some(&self.scope);
        self.blocked_count = (self.blocked_count + u32::from(is_blocked)).saturating_sub(u32::from(was_blocked));
        self.holders.retain(|holder| *holder != job.id);
        if job.lease_until.is_some()
            && !matches!(self.scope, ConcurrencyScope::Stopped(_) | ConcurrencyScope::Budget(_))
        {
            self.holders.push(job.id);
            self.group = job.group;
        }
    }

    /// An idle semaphore has no state, so it need not be stored.
    pub fn is_idle(&self) -> bool {
        self.holders.is_empty() && self.blocked_count == 0
    }
}
