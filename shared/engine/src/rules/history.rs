//! A rule's log, and its execution history: the log entries joined with the current state of their work.

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::rules::RuleExecution;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::delivery::outcome::{LogEntry, Outcome, Reason};
use beckon_domain::rule::stats::ExecutionStatus;

use crate::Result;
use crate::execution::active_work::{prefetch_work, read_work_progress};
use crate::storage::pagination::QueryPlan;
use crate::storage::records::RuleLogRecord;
use crate::storage::{Db, keys};

pub struct RuleHistoryService {
    pub(crate) db: Db,
}

impl RuleHistoryService {
    pub async fn list_rule_log(&self, rule: &Saved<Rule>, query: &ListQuery) -> Result<Page<LogEntry>> {
        query.require_no_filters()?;
        let plan = QueryPlan::from_partition(keys::rule_log_partition(rule));
        self.db.read_page(&plan, query, |record: RuleLogRecord| Some(record.entry)).await
    }

    /// `query.state` filters each page after it is read, so a page can be shorter than `query.limit`.
    pub async fn list_rule_executions(&self, rule: &Saved<Rule>, query: &ListQuery) -> Result<Page<RuleExecution>> {
        let state_filter = query.parse_state(ExecutionStatus::ALL)?;
        let log_page = self.list_rule_log(rule, &ListQuery { state: None, ..query.clone() }).await?;
        let mut txn = self.db.begin();
        prefetch_work(&mut txn, log_page.items.iter().map(|entry| &entry.detail.started)).await?;
        let mut items = Vec::new();
        for entry in log_page.items {
            let Outcome { reason, started, .. } = &entry.detail;
            if *reason == Reason::Refreshed {
                continue;
            }
            let progress = read_work_progress(&mut txn, started).await?;
            let state = match progress.status {
                Some(status) => status,
                // The records of a large start are written just after its commit.
                None if reason.is_started() && started.request.is_none() => ExecutionStatus::Started,
                None => ExecutionStatus::Skipped,
            };
            if state_filter.is_none_or(|expected| expected == state) {
                items.push(RuleExecution { entry: entry.into(), state, result: progress.result, cost: progress.cost });
            }
        }
        Ok(Page { items, next: log_page.next })
    }
}
