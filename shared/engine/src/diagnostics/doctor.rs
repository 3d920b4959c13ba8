//! `beckon doctor`, which lists everything that keeps work from starting, progressing or being reported, and the
//! health check.

use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::common::ListQuery;
use beckon_api_types::connections::Health;
use beckon_api_types::held_events::HeldQuery;
use beckon_domain::Time;
use beckon_domain::authoring::lint::{ConfigLinter, Diagnostic, Severity};
use beckon_domain::config::Config;
use beckon_domain::config::resources::Saved;
use beckon_domain::providers::Connection;
use beckon_domain::report::ReportDeliveryState;
use beckon_domain::states::{JobState, TaskState};
use beckon_domain::util::time::days;

use crate::connections::ConnectionHealthService;
use crate::dead_letters::DeadLetterService;
use crate::jobs::JobService;
use crate::matching::{HeldEventService, daily_cap};
use crate::playbooks::TaskService;
use crate::ports::{KeyContext, Queue};
use crate::queue::QueueSender;
use crate::reporting::ReportService;
use crate::spend::budgets::find_exhausted_budget;
use crate::storage::Db;
use crate::storage::encryption::{Encryptor, list_secrets_mut};
use crate::{Error, Result};

/// How long the result of a storage probe is reused, so that health checks cannot cause many writes.
const PROBE_TTL: Duration = Duration::from_secs(5);
const MAX_TICK_LAG: Duration = Duration::from_mins(10);
/// How many reports, tasks or jobs are listed for each state.
const MAX_LISTED_PER_STATE: usize = 5;

#[derive(Clone, Copy)]
pub struct StorageProbe {
    probed_at: Time,
    is_writable: bool,
}

pub struct DiagnosticsService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) encryptor: Arc<Encryptor>,
    pub(crate) connection_health: Arc<ConnectionHealthService>,
    pub(crate) dead_letters: Arc<DeadLetterService>,
    pub(crate) reports: Arc<ReportService>,
    pub(crate) tasks: Arc<TaskService>,
    pub(crate) jobs: Arc<JobService>,
    pub(crate) held_events: Arc<HeldEventService>,
    pub(crate) last_probe: tokio::sync::Mutex<Option<StorageProbe>>,
}

impl DiagnosticsService {
    /// Fails while events cannot be stored.
    pub async fn check_health(&self) -> Result<()> {
        self.db.load_config().await?;
        let mut last_probe = self.last_probe.lock().await;
        let now = self.db.now();
        let probe = match *last_probe {
            Some(probe) if (probe.probed_at..probe.probed_at + PROBE_TTL).contains(&now) => probe,
            _ => *last_probe.insert(StorageProbe { probed_at: now, is_writable: self.probe_storage().await }),
        };
        let message = "events cannot be stored, as when the disk is full; the server's log has the cause";
        probe.is_writable.ok_or(Error::NotReady(message))
    }

    /// The diagnostics are sorted by severity, with problems first.
    pub async fn run_diagnostics(&self) -> Result<Vec<Diagnostic>> {
        let config = self.db.load_config().await?;
        let mut linter = ConfigLinter::lint_config(&config);
        linter.lint_pull_request_access(&config);
        for saved in config.connections.values() {
            self.check_connection(&config, saved, &mut linter).await?;
        }
        self.check_capacity(&config, &mut linter).await?;
        self.check_queues(&mut linter).await?;
        self.check_failed_reports(&mut linter).await?;
        self.check_waiting_work(&mut linter).await?;
        let mut diagnostics = linter.0;
        diagnostics.sort_by_key(|diagnostic| diagnostic.level);
        Ok(diagnostics)
    }

    /// Whether both the store and the events queue accept writes. Logs the cause if not.
    async fn probe_storage(&self) -> bool {
        let probe = async {
            // Reading the counter of today's starts is a write.
            daily_cap::get_remaining_daily_permits(&self.db, Some(u32::MAX)).await?;
            Ok::<_, Error>(self.queue.queues().check_writable(Queue::Events).await?)
        };
        probe.await.inspect_err(|error| tracing::warn!(%error, "the storage probe failed")).is_ok()
    }

    async fn check_connection(
        &self,
        config: &Config,
        saved: &Saved<Connection>,
        linter: &mut ConfigLinter,
    ) -> Result<()> {
        let path = format!("connections/{}", saved.name);
        let status = self.connection_health.get_connection_status(config, saved).await?;
        if !self.can_decrypt_secrets(saved).await {
            let message = "One of its secrets cannot be decrypted. If the key was lost, save them again with no \
                           `overlap`, and rotate an endpoint's URL.";
            linter.add_diagnostic(Severity::Problem, &path, message);
        }
        if let Some(until) = status.calls_suspended_until {
            let message = format!(
                "Calls to it are suspended until {until}, after a rate limit or repeated failures. Reports and \
                 lookups wait."
            );
            linter.add_diagnostic(Severity::Problem, &path, message);
        }
        match status.health {
            Health::Ok => {}
            Health::Quiet => {
                let message = format!(
                    "No event has come yet. Check that the provider posts to {}, and that its webhook or app covers \
                     the project or repository.",
                    status.webhook_path.unwrap_or_default()
                );
                linter.add_diagnostic(Severity::Note, &path, message);
            }
            Health::Failing => {
                let message = format!("It fails: {}", status.error.unwrap_or_default());
                linter.add_diagnostic(Severity::Problem, &path, message);
            }
            Health::Paused => linter.add_diagnostic(Severity::Problem, &path, "It is paused, so its events are held."),
            Health::Rejecting => {
                let reason = status.last_rejection.map(|rejection| rejection.reason).unwrap_or_default();
                linter.add_diagnostic(Severity::Problem, &path, format!("Its last webhook was refused: {reason}"));
            }
        }
        if saved.spec.kind.is_tracker() && saved.spec.token.is_none() {
            let message = "It has no token, so Beckon cannot reply, look anything up or know its own account.";
            linter.add_diagnostic(Severity::Note, &path, message);
        }
        Ok(())
    }

    /// Ignores the secrets that have been replaced.
    async fn can_decrypt_secrets(&self, saved: &Saved<Connection>) -> bool {
        let mut connection = Connection { previous_secrets: Default::default(), ..saved.spec.clone() };
        for (purpose, secret) in list_secrets_mut(&mut connection) {
            if self.encryptor.decrypt(KeyContext { owner: &saved.name, purpose }, secret).await.is_err() {
                return false;
            }
        }
        true
    }

    /// Checks the storage, the daily cap and the budgets.
    async fn check_capacity(&self, config: &Config, linter: &mut ConfigLinter) -> Result<()> {
        if !self.probe_storage().await {
            let message = "It cannot be written to, as when the disk is full. The log has the cause.";
            linter.add_diagnostic(Severity::Problem, "store", message);
        } else if daily_cap::get_remaining_daily_permits(&self.db, config.settings.daily_cap).await? == 0 {
            linter.add_diagnostic(Severity::Problem, "settings", "Today's `daily_cap` is used up, so events are held.");
        }
        if let Some(message) = find_exhausted_budget(&mut self.db.begin(), config, None).await? {
            linter.add_diagnostic(Severity::Problem, "settings", message);
        }
        for (name, workspace) in &config.workspaces {
            if workspace.spec.budget.is_some()
                && let Some(message) = find_exhausted_budget(&mut self.db.begin(), config, Some(name)).await?
            {
                linter.add_diagnostic(Severity::Problem, &format!("workspaces/{name}"), message);
            }
        }
        Ok(())
    }

    async fn check_queues(&self, linter: &mut ConfigLinter) -> Result<()> {
        for &queue in Queue::ALL {
            let dead_count = self.dead_letters.get_queue_depth(queue).await?.dead;
            if dead_count > 0 {
                let message = format!("The {queue} queue has {dead_count} that could not be handled.");
                linter.add_diagnostic(Severity::Problem, "dead-letters", message);
            }
        }
        if let Some(due_at) = self.db.get_earliest_due_time().await?
            && due_at + MAX_TICK_LAG < self.db.now()
        {
            let message =
                format!("Work has been due since {due_at}. The tick is not running, or the work queue is behind.");
            linter.add_diagnostic(Severity::Problem, "tick", message);
        }
        Ok(())
    }

    async fn check_failed_reports(&self, linter: &mut ConfigLinter) -> Result<()> {
        for report in self.reports.list_reports(&build_state_query(ReportDeliveryState::Failed.as_str())).await?.items {
            let error = report.deliveries.into_iter().find_map(|delivery| delivery.error).unwrap_or_default();
            let severity = if self.db.now() < report.created_at + days(1) { Severity::Problem } else { Severity::Note };
            linter.add_diagnostic(severity, "reports", format!("A report of {} failed: {error}", report.created_at));
        }
        Ok(())
    }

    async fn check_waiting_work(&self, linter: &mut ConfigLinter) -> Result<()> {
        for state in [TaskState::NeedsApproval, TaskState::Waiting, TaskState::Paused] {
            for task in self.tasks.list_tasks(&build_state_query(state.as_str())).await?.items {
                let message = task.waiting.unwrap_or_else(|| format!("It is {state}."));
                linter.add_diagnostic(Severity::Note, &format!("tasks/{}", task.id), message);
            }
        }
        for state in [JobState::Queued, JobState::NeedsInput, JobState::NeedsReview] {
            for job in self.jobs.list_jobs(&build_state_query(state.as_str())).await?.items {
                if let Some(message) = job.waiting {
                    linter.add_diagnostic(Severity::Note, &format!("jobs/{}", job.id), message);
                }
            }
        }
        if !self.held_events.list_held_events(HeldQuery::default()).await?.items.is_empty() {
            let message = "Events are held; `beckon held list` shows why. Resuming does not replay them; \
                           `beckon held replay` does.";
            linter.add_diagnostic(Severity::Note, "held", message);
        }
        Ok(())
    }
}

fn build_state_query(state: &str) -> ListQuery {
    ListQuery { state: Some(state.to_owned()), limit: Some(MAX_LISTED_PER_STATE), ..ListQuery::default() }
}
