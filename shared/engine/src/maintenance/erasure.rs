//! Erasing the stored data about a ticket or a person. To the rest of Beckon, the records appear to have expired.
//!
//! Claims are kept, so that an erased event cannot start its work again. Every record is read, because no index covers
//! people or the tickets that a payload mentions.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use beckon_api_types::maintenance::{ErasureRequest, ErasureResult};
use beckon_domain::config::revision::AuditEntry;
use beckon_domain::maintenance::erasure::ErasureSubject;
use beckon_domain::report::{ReportDeliveryState, Subject};

use super::deletion_plans::{DeletionPlan, DeletionPlanner};
use super::redaction::{Redaction, build_cursor_error};
use crate::Result;
use crate::caller::Caller;
use crate::deliveries::DeliveryStore;
use crate::outbox::{Effect, EffectKind};
use crate::ports::{Key, MAX_COMMIT_WRITES, Queue, QueueSide, Write, WriteCondition};
use crate::queue::QueueSender;
use crate::reporting::ReportService;
use crate::storage::pagination::{PAGE_TIME_LIMIT, RecordBatch};
use crate::storage::{Db, Partition, Record, decode, keys};

/// The cursor of a scan contains an entire item key.
const MAX_CURSOR_BYTES: usize = 8 * 1024;

/// The stages in order. Deliveries precede their work, so that the delivery audit never finds work missing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
enum ErasureStage {
    #[strum(serialize = "log")]
    RuleLog,
    Unexpiring,
    Charge,
    Delivery,
    #[strum(serialize = "dead")]
    DeadLetter,
    Request,
    Job,
    Run,
    Task,
}

/// Its text form is `{stage}:{after}`.
#[derive(Debug, PartialEq)]
struct ErasureCursor {
    stage: ErasureStage,
    after: Option<String>,
}

impl ErasureCursor {
    const START: Self = Self { stage: ErasureStage::RuleLog, after: None };

    fn parse(text: &str) -> Option<Self> {
        let (stage, after) = text.split_once(':').filter(|_| text.len() <= MAX_CURSOR_BYTES)?;
        Some(Self { stage: stage.parse().ok()?, after: (!after.is_empty()).then(|| after.to_owned()) })
    }

    /// The cursor after a page of `stage` whose own cursor is `next`. `None` at the end of the last stage.
    fn after_page(stage: ErasureStage, next: Option<String>) -> Option<Self> {
        let stages = <ErasureStage as strum::VariantArray>::VARIANTS;
        let stage = if next.is_some() { stage } else { *stages.iter().skip_while(|other| **other != stage).nth(1)? };
        Some(Self { stage, after: next })
    }
}

/// The keys of the lifecycle effects that have not run, by the key of the job, run or task that each describes.
type PendingLifecycleEffects = HashMap<Key, Vec<Key>>;

pub struct ErasureService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) deliveries: Arc<DeliveryStore>,
    pub(crate) reports: Arc<ReportService>,
}

impl ErasureService {
    /// Works for at most `PAGE_TIME_LIMIT`, and returns a cursor if records remain.
    pub async fn erase(&self, caller: &Caller, request: ErasureRequest) -> Result<ErasureResult> {
        let config = self.db.load_config().await?;
        let subject = ErasureSubject::parse(&config, request.ticket.as_deref(), request.person.as_deref())?;
        let mut result = ErasureResult::default();
        let mut cursor = Some(match &request.cursor {
            Some(text) => ErasureCursor::parse(text).ok_or_else(build_cursor_error)?,
            None => {
                // Read before the records, since an event leaves the queue only after its record is written.
                for side in [QueueSide::Main, QueueSide::DeadLetter] {
                    result.queued += self.queue.queues().get_depth(Queue::Events, side).await?;
                }
                ErasureCursor::START
            }
        });
        let started_at = Instant::now();
        let pending_effects = self.list_pending_lifecycle_effects().await?;
        let planner = DeletionPlanner { db: &self.db, config: &config, subject: &subject };
        while let Some(position) = cursor.take_if(|_| started_at.elapsed() < PAGE_TIME_LIMIT) {
            let stage = position.stage;
            let page = Box::pin(self.process_page(&planner, position, &request, &mut result)).await?;
            for mut plan in page.records {
                plan.item_keys.extend(pending_effects.get(&plan.key).into_iter().flatten().cloned());
                self.execute_deletion(stage, plan, &request, &mut result).await?;
            }
            cursor = ErasureCursor::after_page(stage, page.next);
        }
        if !request.dry_run && !result.counts.is_empty() {
            self.append_audit_entry(caller, &subject, result.counts.values().sum()).await?;
        }
        result.next = cursor.map(|cursor| format!("{}:{}", cursor.stage, cursor.after.unwrap_or_default()));
        Ok(result)
    }

    /// Redacts one page of records, or plans the deletions in it, depending on the stage.
    async fn process_page(
        &self,
        planner: &DeletionPlanner<'_>,
        cursor: ErasureCursor,
        request: &ErasureRequest,
        result: &mut ErasureResult,
    ) -> Result<RecordBatch<DeletionPlan>> {
        let ErasureCursor { stage, after } = cursor;
        let mut redaction = Redaction {
            db: &self.db,
            deliveries: &self.deliveries,
            subject: planner.subject,
            dry_run: request.dry_run,
            result,
        };
        let without_deletions = |next| RecordBatch { records: Vec::new(), next };
        match stage {
            ErasureStage::RuleLog => planner.plan_rule_log_page(after).await,
            ErasureStage::Unexpiring => redaction.redact_unexpiring(after).await.map(without_deletions),
            ErasureStage::Charge => redaction.redact_charges(after).await.map(without_deletions),
            ErasureStage::Delivery => planner.plan_delivery_page(after).await,
            ErasureStage::DeadLetter => planner.plan_dead_letter_page(after).await,
            ErasureStage::Request => planner.plan_request_page(after).await,
            ErasureStage::Job => planner.plan_job_page(after).await,
            ErasureStage::Run => planner.plan_run_page(after).await,
            ErasureStage::Task => planner.plan_task_page(after).await,
        }
    }

    async fn list_pending_lifecycle_effects(&self) -> Result<PendingLifecycleEffects> {
        let mut effect_keys = PendingLifecycleEffects::new();
        for item in self.db.list_all_items(Partition::Effect, "").await? {
            let (EffectKind::PublishLifecycleEvent(event) | EffectKind::NotifySubscriber { event, .. }) =
                decode::<Effect>(&item)?.kind
            else {
                continue;
            };
            let work_key = match event.get_subject() {
                Some(Subject::Job(id)) => keys::job_key(id),
                Some(Subject::Run(id)) => keys::run_key(id),
                Some(Subject::Task(id)) => keys::task_key(id),
                Some(Subject::Request(_) | Subject::Alert(_)) | None => continue,
            };
            effect_keys.entry(work_key).or_default().push(item.key);
        }
        Ok(effect_keys)
    }

    /// A record that is unfinished or has a pending report is listed in `result.unfinished` instead.
    async fn execute_deletion(
        &self,
        stage: ErasureStage,
        plan: DeletionPlan,
        request: &ErasureRequest,
        result: &mut ErasureResult,
    ) -> Result<()> {
        let reports = match plan.report_subject {
            Some(subject) => self.reports.list_subject_reports(subject).await?,
            None => Vec::new(),
        };
        let mut report_deliveries = reports.iter().flat_map(|report| &report.deliveries);
        let has_pending_report = report_deliveries.any(|delivery| delivery.state == ReportDeliveryState::Pending);
        if !plan.is_finished || has_pending_report {
            let sort_key = &plan.key.sort;
            let id = if stage == ErasureStage::Delivery { sort_key } else { sort_key.trim_start_matches('0') };
            result.unfinished.push(format!("{stage} {id}{}", if plan.is_finished { " (its reports)" } else { "" }));
            return Ok(());
        }
        *result.counts.entry(stage.to_string()).or_default() += 1;
        if request.dry_run {
            return Ok(());
        }
        let mut item_keys = plan.item_keys;
        item_keys.extend(reports.iter().map(Record::key));
        for partition in &plan.partitions {
            item_keys.extend(self.db.list_all_items(partition, "").await?.into_iter().map(|item| item.key));
        }
        for prefix in &plan.blob_prefixes {
            self.db.blobs().delete_prefix(prefix).await?;
        }
        item_keys.sort();
        item_keys.dedup();
        item_keys.push(plan.key);
        for batch in item_keys.chunks(MAX_COMMIT_WRITES) {
            let deletes = batch.iter().map(|key| Write::Delete(key.clone(), WriteCondition::Unconditional));
            self.db.store().commit(deletes.collect()).await?;
        }
        Ok(())
    }

    async fn append_audit_entry(&self, caller: &Caller, subject: &ErasureSubject, record_count: u64) -> Result<()> {
        // A person's id is omitted, because the audit log would keep it after the erasure.
        let target =
            if let ErasureSubject::Ticket(key) = subject { format!("tickets/{key}") } else { "people".to_owned() };
        let entry = AuditEntry::new(&caller.name, "erase", target).with_detail(&format!("{record_count} records"));
        self.db
            .transact(async |txn| {
                txn.append_audit_entry(entry.clone());
                Ok(())
            })
            .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cursor_visits_every_stage_in_order() {
        let cursors =
            std::iter::successors(Some(ErasureCursor::START), |cursor| ErasureCursor::after_page(cursor.stage, None));
        let stages: Vec<_> = cursors.map(|cursor| cursor.stage.to_string()).collect();
        assert_eq!(stages, ["log", "unexpiring", "charge", "delivery", "dead", "request", "job", "run", "task"]);
    }

    #[test]
    fn cursor_resumes_within_a_stage_and_rejects_other_text() {
        assert_eq!(ErasureCursor::parse("job:a:b"), ErasureCursor::after_page(ErasureStage::Job, Some("a:b".into())));
        assert_eq!(ErasureCursor::parse("log:"), Some(ErasureCursor::START));
        assert_eq!(ErasureCursor::parse("job"), None);
        assert_eq!(ErasureCursor::parse("unknown:"), None);
    }
}
