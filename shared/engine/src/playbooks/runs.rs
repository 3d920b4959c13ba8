//! Reading, listing and changing runs, and timing out a run that waits for a person.

use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::playbooks::RunView;
use beckon_domain::Time;
use beckon_domain::config::resources::Settings;
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::id::RunId;
use beckon_domain::playbook::InvalidTransition;
use beckon_domain::playbook::run::Run;
use beckon_domain::report::Subject;
use beckon_domain::states::RunState;

use crate::execution::run_transitions::reconcile_run;
use crate::execution::uptime::load_uptime;
use crate::reporting::ReportService;
use crate::storage::pagination::QueryPlan;
use crate::storage::{Db, Partition, keys};
use crate::{Error, Result};

pub struct RunService {
    pub(crate) db: Db,
    pub(crate) reports: Arc<ReportService>,
    pub(crate) tick_interval: Duration,
}

impl RunService {
    pub async fn get_run(&self, id: RunId) -> Result<RunView> {
        let run: Run = self.db.require_record(Partition::Run, "run", &keys::format_id(id)).await?;
        let subject = Subject::Run(id).resolve_for_origin(&run.assignment.origin);
        let reports = self.reports.list_report_views(subject).await?;
        Ok(RunView { reports: Some(reports), ..run.into() })
    }

    pub async fn list_runs(&self, query: &ListQuery) -> Result<Page<RunView>> {
        let state = query.parse_state(RunState::ALL)?;
        let to_view = |run: Run| state.is_none_or(|state| run.state() == state).then(|| run.into());
        self.db.read_page(&QueryPlan::from_query(Partition::Run, query), query, to_view).await
    }

    /// Commits `change` together with `audit_entry`.
    pub async fn change_run(
        &self,
        id: RunId,
        audit_entry: Option<&AuditEntry>,
        change: impl Fn(&mut Run, &Settings, Time) -> Result<(), InvalidTransition>,
    ) -> Result<RunView> {
        self.db
            .transact(async |txn| {
                let mut run: Run = txn.get(keys::run_key(id)).await?.ok_or_else(|| Error::not_found("run", id))?;
                let config = txn.load_config().await?;
                change(&mut run, &config.settings, txn.now)?;
                reconcile_run(txn, &mut run).await?;
                if let Some(audit_entry) = audit_entry {
                    txn.append_audit_entry(audit_entry.clone());
                }
                Ok(run.into())
            })
            .await
    }

    /// Ends the run's wait for a person if its deadline has passed.
    pub(crate) async fn expire_run(&self, id: RunId) -> Result<()> {
        self.db
            .transact(async |txn| {
                let Some(mut run) = txn.get::<Run>(keys::run_key(id)).await? else { return Ok(()) };
                if run.get_deadline().is_none_or(|deadline| txn.now < deadline) {
                    return Ok(());
                }
                let wait_timeout = txn.load_config().await?.settings.get_wait_timeout();
                let uptime = load_uptime(txn, self.tick_interval).await?;
                run.extend_deadline(uptime.get_earliest_wait_expiry(wait_timeout));
                run.expire(txn.now);
                reconcile_run(txn, &mut run).await
            })
            .await
    }
}
