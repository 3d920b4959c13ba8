//! Executing effects: dispatching each kind to its handler, and then deleting, retrying or dead-lettering the effect.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::util::time::MINUTE;

use super::ClockCorrector;
use crate::dead_letters::{DeadLetterService, read_active_effect};
use crate::execution::concurrency::unblock_jobs;
use crate::ingress::PollingService;
use crate::jobs::JobService;
use crate::maintenance::GarbageCollector;
use crate::matching::debounce::close_debounce_window;
use crate::matching::{EnrichmentService, HeldEventService, LookupAttempt};
use crate::outbox::{Effect, EffectKind};
use crate::playbooks::{TaskScheduler, TicketRefresher};
use crate::providers::{CallLimiter, IdentityService};
use crate::pull_requests::{PullRequestSync, enqueue_review_replies};
use crate::queue::RoutedMessage;
use crate::reporting::{LifecyclePublisher, ReportSender};
use crate::requests::Decider;
use crate::rules::ControlService;
use crate::rules::alerts::emit_rule_alert;
use crate::spend::SpendService;
use crate::stats::{RuleStatsService, rule_stats};
use crate::storage::{Db, Record, Txn, keys};
use crate::{Error, Result};

/// What remains after a handler has succeeded.
enum EffectContinuation {
    Finished,
    RepeatAt(Time),
    FollowedBy(Vec<EffectKind>),
    /// The handler has deleted the effect in its own commit.
    Deleted,
}

impl EffectContinuation {
    fn from_repeat_time(repeat_at: Option<Time>) -> Self {
        repeat_at.map_or(Self::Finished, Self::RepeatAt)
    }
}

pub struct EffectExecutor {
    pub(crate) db: Db,
    pub(crate) call_limiter: Arc<CallLimiter>,
    pub(crate) identities: Arc<IdentityService>,
    pub(crate) rule_stats: Arc<RuleStatsService>,
    pub(crate) spend: Arc<SpendService>,
    pub(crate) jobs: Arc<JobService>,
    pub(crate) pull_request_sync: Arc<PullRequestSync>,
    pub(crate) ticket_refresher: Arc<TicketRefresher>,
    pub(crate) dead_letters: Arc<DeadLetterService>,
    pub(crate) decider: Arc<Decider>,
    pub(crate) polling: Arc<PollingService>,
    pub(crate) enrichment: Arc<EnrichmentService>,
    pub(crate) held_events: Arc<HeldEventService>,
    pub(crate) garbage_collector: Arc<GarbageCollector>,
    pub(crate) controls: Arc<ControlService>,
    pub(crate) report_sender: ReportSender,
    pub(crate) lifecycle: LifecyclePublisher,
    pub(crate) task_scheduler: TaskScheduler,
    pub(crate) clock_corrector: ClockCorrector,
}

impl EffectExecutor {
    /// Does nothing if the effect has been deleted, has a dead letter or is not yet due.
    pub(super) async fn execute_effect(&self, id: &str) -> Result<()> {
        let db = &self.db;
        let effect: Option<Effect> = db.get(keys::effect_key(id)).await?;
        let Some(effect) = effect.filter(|effect| !effect.is_dead() && effect.due_at <= db.now()) else {
            return Ok(());
        };
        effect.trace_context.clone().scope(Box::pin(self.execute_due_effect(&effect))).await
    }

    async fn execute_due_effect(&self, effect: &Effect) -> Result<()> {
        // Boxed, because this future contains every handler and would overflow the stack in a debug build.
        let handler = Box::pin(self.dispatch_effect(effect));
        let result = match effect.kind.get_destination() {
            Some(destination) => self.call_limiter.call_destination(destination, handler).await,
            None => handler.await,
        };
        match result {
            Ok(continuation) => self.complete_effect(effect, continuation).await,
            // An outage of Beckon's own storage does not count as a failed attempt. The queue redelivers the message.
            Err(error @ (Error::Unavailable(_) | Error::NotReady(_))) => Err(error),
            Err(error) => self.record_effect_failure(effect, error).await,
        }
    }

    async fn dispatch_effect(&self, effect: &Effect) -> Result<EffectContinuation> {
        let db = &self.db;
        match &effect.kind {
            EffectKind::Lookup { delivery, reevaluation, .. } => {
                let attempt = if effect.is_last_attempt() { LookupAttempt::Last } else { LookupAttempt::Retryable };
                self.enrichment.enrich_delivery(delivery, reevaluation.clone(), attempt).await?;
            }
            EffectKind::Resubmit(reevaluations) => self.held_events.enqueue_reevaluations(reevaluations).await?,
            EffectKind::EndDebounceWindow { subject, rule } => {
                return close_debounce_window(db, subject, rule).await.map(EffectContinuation::from_repeat_time);
            }
            EffectKind::DiscardHeldEvents { rule, until } => {
                if self.held_events.discard_deleted_rule_holds(rule, *until).await? {
                    return Ok(EffectContinuation::RepeatAt(db.now() + MINUTE));
                }
            }

            EffectKind::PauseRule { rule, alert } => self.controls.auto_pause_rule(rule, alert).await?,
            EffectKind::SendRuleAlert { rule, alert } => {
                return self.update_rule_once(effect, rule, async |txn| emit_rule_alert(txn, rule, alert).await).await;
            }
            EffectKind::RecordExecution { rule, execution } => {
                return self
                    .update_rule_once(effect, rule, async |txn| {
                        rule_stats::record_execution(txn, rule, execution).await
                    })
                    .await;
            }
            EffectKind::CheckRuleBudget { rule } => {
                return self
                    .update_rule_once(effect, rule, async |txn| rule_stats::record_cost(txn, rule, 0.0, txn.now).await)
                    .await;
            }
            EffectKind::RecordCharge(charge) => self.spend.record_charge(charge).await?,

            EffectKind::Identify { connection } => self.identities.refresh_identity(connection).await?,
            EffectKind::SyncPollState { connection } => self.polling.reconcile_poll_state(connection).await?,
            EffectKind::FetchSignaledChange { connection, signal } => {
                Box::pin(self.polling.fetch_signalled_changes(connection, signal)).await?;
            }

            EffectKind::UnblockJobs { scope, after } => {
                let repeat_at = db.transact(async |txn| unblock_jobs(txn, scope, after.as_ref()).await).await?;
                return Ok(EffectContinuation::from_repeat_time(repeat_at));
            }
            EffectKind::CancelTicketJobs(cancellation) => self.jobs.cancel_ticket_jobs(cancellation).await?,
            EffectKind::GrantRunPermits { workspace } => self.task_scheduler.grant_run_permits(workspace).await?,
            EffectKind::UnblockDependents { ticket, after } => {
                self.task_scheduler.unblock_dependents(ticket, after.clone()).await?;
            }
            EffectKind::RefreshTask { task } => self.ticket_refresher.refresh_task(*task).await?,

            EffectKind::SyncPullRequest { id, scope, changed_at } => {
                let sync = Box::pin(self.pull_request_sync.sync_after_change(*id, *scope, *changed_at));
                return sync.await.map(EffectContinuation::from_repeat_time);
            }
            EffectKind::LinkPullRequests(ids) => Box::pin(self.pull_request_sync.link_pull_requests(ids)).await?,
            EffectKind::ReplyToReviews { job, offset } => {
                return self.commit_once(effect, async |txn| enqueue_review_replies(txn, *job, *offset).await).await;
            }

            EffectKind::Decide { request } => {
                return Box::pin(self.decider.decide_request(*request)).await.map(EffectContinuation::from_repeat_time);
            }
            EffectKind::Summarise { request, report } => {
                Box::pin(self.decider.summarize_report(*request, report)).await?
            }

            EffectKind::SendReports(subject) => {
                return self.report_sender.send_reports(*subject).await.map(EffectContinuation::from_repeat_time);
            }
            EffectKind::PostSessionActivity { connection, session, kind, text, reference } => {
                self.report_sender.post_session_activity(connection, session, *kind, text, reference).await?;
            }
            EffectKind::PublishLifecycleEvent(event) => {
                return self.lifecycle.publish_lifecycle_event(event).await.map(EffectContinuation::FollowedBy);
            }
            EffectKind::NotifySubscriber { connection, event } => {
                self.lifecycle.notify_subscriber(connection, event).await?;
            }
            EffectKind::SubmitJobCompletion { job, delivery } => {
                self.lifecycle.submit_completion(*job, delivery).await?
            }

            EffectKind::WriteDeferredItems { blob } => db.write_deferred_items(blob).await?,
            EffectKind::PurgePartition { partition } => {
                if db.purge_partition(partition).await? {
                    db.schedule_effect(effect.kind.clone()).await?;
                }
            }
            EffectKind::CollectGarbage { step_id } => Box::pin(self.garbage_collector.collect_garbage(step_id)).await?,
            EffectKind::CorrectTimes { step_seconds, after } => {
                self.clock_corrector.correct_times(*step_seconds, after.clone()).await?;
            }
        }
        Ok(EffectContinuation::Finished)
    }

    /// Like [`Self::commit_once`], for an `update` of a rule's statistics.
    async fn update_rule_once(
        &self,
        effect: &Effect,
        rule: &str,
        update: impl AsyncFnOnce(&mut Txn<'_>) -> Result<()> + Clone,
    ) -> Result<EffectContinuation> {
        let _guard = self.rule_stats.lock_rule(rule).await;
        self.commit_once(effect, update).await
    }

    /// Commits a non-idempotent `update` with the deletion of `effect`, so it applies once.
    async fn commit_once(
        &self,
        effect: &Effect,
        update: impl AsyncFnOnce(&mut Txn<'_>) -> Result<()> + Clone,
    ) -> Result<EffectContinuation> {
        self.db
            .transact(async |txn| {
                if txn.get::<Effect>(effect.key()).await?.is_some() {
                    txn.delete(effect.key());
                    update(txn).await?;
                }
                Ok(EffectContinuation::Deleted)
            })
            .await
    }

    async fn complete_effect(&self, effect: &Effect, continuation: EffectContinuation) -> Result<()> {
        self.db
            .transact(async |txn| {
                match &continuation {
                    EffectContinuation::Deleted => return Ok(()),
                    EffectContinuation::Finished => {}
                    EffectContinuation::RepeatAt(time) => txn.add_effect(effect.kind.clone(), time.since(txn.now)),
                    EffectContinuation::FollowedBy(kinds) => {
                        kinds.iter().for_each(|kind| txn.add_effect(kind.clone(), Duration::ZERO));
                    }
                }
                txn.delete(effect.key());
                Ok(())
            })
            .await
    }

    async fn record_effect_failure(&self, attempted: &Effect, error: Error) -> Result<()> {
        let gives_up = attempted.is_last_attempt() || !error.is_retryable();
        if gives_up && matches!(error, Error::Provider(_)) && attempted.kind.records_provider_errors() {
            return self.complete_effect(attempted, EffectContinuation::Finished).await;
        }
        tracing::warn!(effect = attempted.id, %error, gives_up, "an effect failed");
        if gives_up {
            let RoutedMessage { queue, message } = attempted.to_message(attempted.due_at);
            return self.dead_letters.move_to_dead_letters(queue, &message.body, &error.to_string()).await;
        }
        self.db
            .transact(async |txn| {
                if let Some(mut effect) = read_active_effect(txn, &attempted.id).await? {
                    effect.schedule_retry(attempted, error.get_retry_after(), txn.now);
                    txn.put(&effect);
                }
                Ok(())
            })
            .await
    }
}
