//! Handling a batch of queue messages, so that one failing message does not block the others.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use anyhow::anyhow;
use futures::FutureExt;
use futures::future::join_all;

use super::EffectExecutor;
use crate::Result;
use crate::dead_letters::DeadLetterService;
use crate::ingress::PollingService;
use crate::ingress::events_queue::split_by_payload_count;
use crate::jobs::LeaseService;
use crate::matching::{BatchSequencer, Matcher};
use crate::playbooks::RunService;
use crate::ports::{IncomingMessage, Queue, QueueSide, Queues};
use crate::pull_requests::PullRequestSync;
use crate::queue::message;
use crate::queue::message::WorkMessage;
use crate::scheduler::CronScheduler;
use crate::scheduler::timers::skip_due_occurrences;
use crate::storage::Db;

pub struct QueueConsumer {
    pub(crate) db: Db,
    pub(crate) queues: Arc<dyn Queues>,
    pub(crate) dead_letters: Arc<DeadLetterService>,
    pub(crate) matcher: Arc<Matcher>,
    pub(crate) cron: Arc<CronScheduler>,
    pub(crate) polling: Arc<PollingService>,
    pub(crate) leases: Arc<LeaseService>,
    pub(crate) runs: Arc<RunService>,
    pub(crate) pull_request_sync: Arc<PullRequestSync>,
    pub(crate) executor: EffectExecutor,
}

impl QueueConsumer {
    /// Returns, for each message, whether it can be acknowledged. The others must stay on the queue.
    pub async fn consume(&self, queue: Queue, messages: &[IncomingMessage]) -> Vec<bool> {
        self.consume_in_order(queue, messages, BatchSequencer::default()).await
    }

    /// Like [`Self::consume`], for a batch that may contain a message that crashes the process. Each finished message
    /// is acknowledged at once, and the order is random, so that the others do not exceed their receive count.
    pub async fn consume_individually(&self, queue: Queue, messages: &[IncomingMessage]) -> Vec<bool> {
        let mut indexes: Vec<_> = (0..messages.len()).collect();
        fastrand::shuffle(&mut indexes);
        let mut finished = vec![false; messages.len()];
        for index in indexes {
            finished[index] = self.consume(queue, &messages[index..=index]).await[0];
            let receipts = Vec::from_iter(finished[index].then(|| messages[index].receipt.clone()));
            if let Err(error) = self.queues.acknowledge(queue, QueueSide::Main, receipts).await {
                tracing::warn!(%queue, error = format!("{error:#}"), "could not acknowledge a message");
            }
        }
        finished
    }

    /// Like [`Self::consume`]. Events are evaluated in the order of their batches' sequencers.
    pub async fn consume_in_order(
        &self,
        queue: Queue,
        messages: &[IncomingMessage],
        sequencer: BatchSequencer,
    ) -> Vec<bool> {
        let results = match queue {
            Queue::Events => self.consume_events(messages, sequencer).await,
            Queue::Work | Queue::Decide => {
                join_all(messages.iter().map(|message| catch_panic(self.handle_work_message(&message.body)))).await
            }
        };
        join_all(messages.iter().zip(results).map(|(message, result)| self.finish_message(queue, message, result)))
            .await
    }

    /// Stores a message that was in flight at each of several crashes as a dead letter, and stops it being resent.
    pub async fn quarantine_message(&self, queue: Queue, body: &str) -> Result<()> {
        let error = "the process exited repeatedly while it handled this message";
        let Ok(WorkMessage::Timer(rule)) = message::decode(body) else {
            return self.dead_letters.move_to_dead_letters(queue, body, error).await;
        };
        self.db.transact(async |txn| skip_due_occurrences(txn, &rule).await).await?;
        self.dead_letters.store_dead_letter(queue, body, error).await
    }

    async fn consume_events(&self, messages: &[IncomingMessage], mut sequencer: BatchSequencer) -> Vec<Result<()>> {
        let sub_batches: Vec<_> = split_by_payload_count(messages).collect();
        if sub_batches.len() <= 1 {
            return self.match_with_fallback(messages, sequencer).await;
        }
        // `sequencer` is held until the last sub-batch has finished, so that the next batch cannot overtake one.
        sequencer.wait_for_predecessor().await;
        let mut results = Vec::new();
        for sub_batch in sub_batches {
            results.extend(Box::pin(self.match_with_fallback(sub_batch, BatchSequencer::default())).await);
        }
        results
    }

    async fn match_with_fallback(&self, messages: &[IncomingMessage], sequencer: BatchSequencer) -> Vec<Result<()>> {
        match catch_panic(self.matcher.match_batch(messages, sequencer)).await {
            Ok(results) => results,
            Err(error) if messages.len() == 1 => vec![Err(error)],
            // One message may have caused the failure, so each is retried separately.
            Err(error) => {
                tracing::warn!(%error, "a batch of events failed; trying them one at a time");
                let retries = messages.chunks(1).map(|single| {
                    catch_panic(async { self.matcher.match_batch(single, BatchSequencer::default()).await?.remove(0) })
                });
                join_all(retries).await
            }
        }
    }

    async fn handle_work_message(&self, body: &str) -> Result<()> {
        match message::decode(body)? {
            WorkMessage::Effect(id) => self.executor.execute_effect(&id).await,
            WorkMessage::Timer(rule) => Box::pin(self.cron.fire_schedule(&rule)).await,
            WorkMessage::Poll(connection) => Box::pin(self.polling.poll_connection(&connection)).await,
            WorkMessage::Job(id) => Box::pin(self.leases.expire_job(id)).await,
            WorkMessage::Run(id) => Box::pin(self.runs.expire_run(id)).await,
            WorkMessage::PullRequest(id) => Box::pin(self.pull_request_sync.sync_if_due(id)).await,
        }
    }

    /// Stores a dead letter after a non-retryable error. Returns whether the message can be acknowledged.
    async fn finish_message(&self, queue: Queue, message: &IncomingMessage, result: Result<()>) -> bool {
        let result = match result {
            Err(error) if !error.is_retryable() => {
                self.dead_letters.move_to_dead_letters(queue, &message.body, &error.to_string()).await
            }
            result => result,
        };
        result.inspect_err(|error| tracing::warn!(%queue, %error, "a message will be tried again")).is_ok()
    }
}

async fn catch_panic<T>(future: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(future).catch_unwind().await.unwrap_or_else(|_| Err(anyhow!("the handler panicked").into()))
}
