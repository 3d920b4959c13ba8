//! Enqueueing, listing and retrying reports.

use std::time::Duration;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::reports::{ReportView, RetryReportsResult};
use beckon_domain::config::Config;
use beckon_domain::config::resources::ReportKind;
use beckon_domain::origin::JobOrigin;
use beckon_domain::report::{Report, ReportContext, ReportDeliveryState, ReportDraft, Subject};

use crate::Result;
use crate::caller::Caller;
use crate::outbox::EffectKind;
use crate::ports::{Index, Key};
use crate::storage::pagination::QueryPlan;
use crate::storage::records::LastReply;
use crate::storage::{Db, Partition, Record, Txn, decode, keys};

const MAX_LAST_REPLY_BYTES: usize = 2048;
const RETRY_PAGE_SIZE: usize = 100;

/// Enqueues a report for each draft that has at least one target.
pub fn enqueue_reports(
    txn: &mut Txn<'_>,
    config: &Config,
    context: &ReportContext<'_>,
    drafts: impl IntoIterator<Item = ReportDraft>,
) {
    for draft in drafts {
        if let Some(report) = Report::new(txn.new_id(), draft, context, config, txn.now) {
            enqueue_report(txn, context, &report);
        }
    }
}

pub fn enqueue_report(txn: &mut Txn<'_>, context: &ReportContext<'_>, report: &Report) {
    txn.put(report);
    match report.subject {
        Subject::Request(request) if report.awaits_summary => {
            txn.add_effect(EffectKind::Summarise { request, report: report.id.clone() }, Duration::ZERO);
        }
        subject => {
            let first_due_at = report.deliveries.iter().map(|delivery| delivery.not_before).min().unwrap_or(txn.now);
            txn.add_effect(EffectKind::SendReports(subject), first_due_at.since(txn.now));
        }
    }
    if report.kind == ReportKind::Done {
        record_last_reply(txn, context.origin, report);
    }
}

/// A reply with a restricted audience is not stored, because it would become context for other people's requests.
fn record_last_reply(txn: &mut Txn<'_>, origin: &JobOrigin, report: &Report) {
    let is_restricted = origin
        .comment
        .as_ref()
        .is_some_and(|comment| comment.restriction.is_some() || (comment.internal && comment.url.is_some()));
    if let Some(request) = origin.user_request.as_ref().filter(|_| !is_restricted) {
        let text = report.message.truncate_to(MAX_LAST_REPLY_BYTES).to_plain_text(report.get_reference());
        txn.put(&LastReply { conversation: request.conversation.clone(), text, at: txn.now });
    }
}

pub struct ReportService {
    pub(crate) db: Db,
}

impl ReportService {
    /// Lists the failed reports, or with `state=pending` the unsent ones. Others are listed with their run or job.
    pub async fn list_reports(&self, query: &ListQuery) -> Result<Page<Report>> {
        let state = query
            .parse_state(&[ReportDeliveryState::Failed, ReportDeliveryState::Pending])?
            .unwrap_or(ReportDeliveryState::Failed);
        ListQuery { state: None, ..query.clone() }.require_no_filters()?;
        let plan = QueryPlan::from_partition(Partition::Report).with_filter(Index::State, Some(state.as_str()));
        self.db.read_page(&plan, query, |report: Report| (report.state == state).then_some(report)).await
    }

    /// Oldest first.
    pub(crate) async fn list_subject_reports(&self, subject: Subject) -> Result<Vec<Report>> {
        let items = self.db.list_all_items(keys::report_partition(subject), "").await?;
        let mut reports = items.iter().map(decode).collect::<Result<Vec<Report>>>()?;
        reports.sort_by_key(|report| report.sequence);
        Ok(reports)
    }

    pub(crate) async fn list_report_views(&self, subject: Subject) -> Result<Vec<ReportView>> {
        Ok(self.list_subject_reports(subject).await?.into_iter().map(ReportView::from).collect())
    }

    /// Resets the failed deliveries of one page of failed reports, newest first.
    pub async fn retry_reports(&self, caller: &Caller, cursor: Option<String>) -> Result<RetryReportsResult> {
        let query = ListQuery { limit: Some(RETRY_PAGE_SIZE), cursor, ..ListQuery::default() };
        let page = self.list_reports(&query).await?;
        for report in &page.items {
            self.retry_report(caller, report.key()).await?;
        }
        Ok(RetryReportsResult { count: page.items.len(), next: page.next })
    }

    async fn retry_report(&self, caller: &Caller, key: Key) -> Result<()> {
        self.db
            .transact(async |txn| {
                if let Some(mut report) = txn.get::<Report>(key).await?
                    && report.state == ReportDeliveryState::Failed
                {
                    report.retry_failed(txn.now);
                    txn.put(&report);
                    txn.add_effect(EffectKind::SendReports(report.subject), Duration::ZERO);
                    txn.append_audit_entry(caller.build_audit_entry("retry", "reports", &report.id));
                }
                Ok(())
            })
            .await
    }
}
