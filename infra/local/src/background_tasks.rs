//! The queue consumers, the tick and the deletion of expired rows, as Tokio tasks of one process.

use std::pin::pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use beckon_domain::util::time::MINUTE;
use beckon_engine::ports::{IncomingMessage, Queue, QueueSide, Queues};
use beckon_engine::{BatchSequencer, Engine, run_with_worker_permit};
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::backend::LocalBackend;
use crate::crash_counts::{MAX_CRASH_COUNT, increment_crash_counts, remove_all_crash_counts, remove_crash_counts};
use crate::queues::{CrashSuspect, SqliteQueues};

/// How long other work waits at start-up for the messages that were in flight at a crash.
const CRASH_ISOLATION_TIMEOUT: Duration = Duration::from_secs(2);

struct ConsumerLimits {
    batch_size: usize,
    max_concurrent_batches: usize,
}

fn get_consumer_limits(queue: Queue) -> ConsumerLimits {
    match queue {
        // A backlog makes batches larger, and cheaper per event. A `BatchSequencer` keeps a ticket's events in order.
        Queue::Events => ConsumerLimits { batch_size: 128, max_concurrent_batches: 2 },
        // Effects wait on providers, and one slow call must not block the others.
        Queue::Work | Queue::Decide => ConsumerLimits { batch_size: 1, max_concurrent_batches: 32 },
    }
}

impl LocalBackend {
    /// Runs all background tasks until `stop` is cancelled. Interrupted work is repeated after a restart.
    pub async fn run_background_tasks(&self, engine: Arc<Engine>, stop: CancellationToken) {
        if let Err(error) = engine.ticker().record_startup().await {
            tracing::warn!(%error, "could not record the start-up");
        }
        let mut consumers = JoinSet::new();
        let run_tasks = async {
            let mut isolation = pin!(handle_crash_suspects(&self.queues, &engine));
            let is_isolation_finished = tokio::time::timeout(CRASH_ISOLATION_TIMEOUT, &mut isolation).await.is_ok();
            for &queue in Queue::ALL {
                consumers.spawn(consume_queue(self.queues.clone(), engine.clone(), queue));
            }
            let finish_isolation = async {
                if !is_isolation_finished {
                    isolation.await;
                }
            };
            let tick = run_periodically(engine.options().tick_interval, "tick", || async {
                Ok(engine.ticker().tick().await?)
            });
            tokio::join!(finish_isolation, tick, self.delete_expired_periodically())
        };
        stop.run_until_cancelled(run_tasks).await;
        consumers.shutdown().await;
        remove_all_crash_counts(&self.queues.database).await;
    }

    /// The cutoff advances at most twice as fast as the monotonic clock, so that a forward step of the wall clock
    /// deletes nothing immediately. After a system suspend, which the monotonic clock omits, it catches up.
    async fn delete_expired_periodically(&self) {
        let clock = &self.ports.clock;
        let started_at = clock.now();
        let start_instant = Instant::now();
        let get_cutoff = || clock.now().min(started_at + 2 * start_instant.elapsed());
        run_periodically(MINUTE, "sweep", || self.delete_expired_until(get_cutoff())).await;
    }
}

async fn run_periodically<F: Future<Output = Result<()>>>(interval: Duration, name: &str, task: impl Fn() -> F) {
    loop {
        if let Err(error) = task().await {
            tracing::warn!(error = format!("{error:#}"), "the {name} failed");
        }
        tokio::time::sleep(interval).await;
    }
}

/// Handles the suspects one at a time, so that another crash is counted only against the message that caused it.
async fn handle_crash_suspects(queues: &SqliteQueues, engine: &Engine) {
    for suspect in &queues.crash_suspects {
        if let Err(error) = handle_crash_suspect(queues, engine, suspect).await {
            tracing::warn!(queue = %suspect.queue, error = format!("{error:#}"), "a message will be tried again");
        }
    }
}

async fn handle_crash_suspect(queues: &SqliteQueues, engine: &Engine, suspect: &CrashSuspect) -> Result<()> {
    let Some(message) = queues.read_messages(vec![suspect.id]).await?.pop() else { return Ok(()) };
    if suspect.crash_count < MAX_CRASH_COUNT {
        handle_batch(queues, engine, suspect.queue, vec![message], BatchSequencer::default()).await;
        return Ok(());
    }
    engine.consumer().quarantine_message(suspect.queue, &message.body).await?;
    remove_crash_counts(&queues.database, vec![suspect.id]).await;
    queues.acknowledge(suspect.queue, QueueSide::Main, vec![message.receipt]).await
}

async fn consume_queue(queues: Arc<SqliteQueues>, engine: Arc<Engine>, queue: Queue) {
    let limits = get_consumer_limits(queue);
    let permits = Arc::new(Semaphore::new(limits.max_concurrent_batches));
    let mut handlers = JoinSet::new();
    let mut last_sequencer = BatchSequencer::default();
    while let Ok(permit) = permits.clone().acquire_owned().await {
        while handlers.try_join_next().is_some() {}
        match queues.receive(queue, QueueSide::Main, limits.batch_size).await {
            Ok(batch) if batch.is_empty() => queues.wait_for_messages(queue).await,
            Ok(batch) => {
                let queues = queues.clone();
                let engine = engine.clone();
                let sequencer = BatchSequencer::chain_after(&mut last_sequencer);
                handlers.spawn(async move {
                    let handler = handle_batch(&queues, &engine, queue, batch, sequencer);
                    // The decide queue's permits limit calls to the model, so they are held to the end.
                    if queue == Queue::Work {
                        run_with_worker_permit(permit, handler).await;
                    } else {
                        handler.await;
                        drop(permit);
                    }
                });
            }
            Err(error) => {
                tracing::warn!(%queue, error = format!("{error:#}"), "could not read a queue");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }
}

async fn handle_batch(
    queues: &SqliteQueues,
    engine: &Engine,
    queue: Queue,
    batch: Vec<IncomingMessage>,
    sequencer: BatchSequencer,
) {
    let counted_ids = queues.get_ids_from_before_startup(&batch);
    increment_crash_counts(&queues.database, counted_ids.clone()).await;
    let finished = engine.consumer().consume_in_order(queue, &batch, sequencer).await;
    remove_crash_counts(&queues.database, counted_ids).await;
    let mut receipts = Vec::new();
    for (message, finished) in batch.into_iter().zip(finished) {
        if finished { receipts.push(message.receipt) } else { queues.schedule_retry(queue, &message.receipt) }
    }
    if let Err(error) = queues.acknowledge(queue, QueueSide::Main, receipts).await {
        tracing::warn!(%queue, error = format!("{error:#}"), "could not acknowledge messages; they will be retried");
    }
}
