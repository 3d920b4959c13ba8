//! Polling providers, recovering missed webhooks and checking credentials periodically.
//!
//! Polled events are deduplicated by the same claims as webhooks.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::config::Config;
use beckon_domain::config::resources::Saved;
use beckon_domain::delivery::Delivery;
use beckon_domain::event::Event;
use beckon_domain::id::DeliveryId;
use beckon_domain::origin::JobOrigin;
use beckon_domain::polling::PollState;
use beckon_domain::polling::snapshot::{PageObservation, Snapshot};
use beckon_domain::providers::outbound_webhook::Topic;
use beckon_domain::providers::{Connection, PollMode};
use beckon_domain::report::{ReportContext, Subject, draft_connection_alert};
use beckon_sources::ParsedWebhook;
use beckon_sources::traits::{PollPage, PollRequest};
use serde_json::json;

use crate::deliveries::DeliveryStore;
use crate::providers::{CallLimiter, IdentityService, ProviderClients};
use crate::queue::QueueSender;
use crate::reporting::lifecycle_events::emit_event;
use crate::reporting::reports::enqueue_reports;
use crate::storage::{CommitOutcome, Db, IdSeries, Txn, keys};
use crate::{Error, Result};

/// No further page is requested after this long. The tick resumes the poll.
const POLL_TIME_BUDGET: Duration = Duration::from_secs(20);
/// How many of a ticket's stored deliveries are searched for duplicates, in addition to one for each polled event.
const DUPLICATE_SEARCH_DEPTH: usize = 100;
const MAX_SNAPSHOTS_PER_COMMIT: usize = 50;

pub struct PollingService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) deliveries: Arc<DeliveryStore>,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) identities: Arc<IdentityService>,
    pub(crate) call_limiter: Arc<CallLimiter>,
}

impl PollingService {
    /// Creates, updates or deletes the poll state of connection `name` to match its definition. An existing checkpoint
    /// is kept.
    pub async fn reconcile_poll_state(&self, name: &str) -> Result<()> {
        self.db
            .transact(async |txn| {
                let stored = txn.get::<PollState>(keys::poll_state_key(name)).await?;
                let config = txn.load_config().await?;
                if let Some(saved) = config.connections.get(name)
                    && let Some(polling) = saved.spec.get_polling()
                {
                    let stored = stored.filter(|stored| stored.read_to >= config.get_active_since(saved));
                    let checkpoint = stored.as_ref().map_or(saved.updated_at, |stored| stored.read_to);
                    let mut state = PollState::new(name, checkpoint);
                    let next_poll_at = state.read_to + polling.interval;
                    state.due = stored.map_or(next_poll_at, |stored| stored.due.min(next_poll_at));
                    txn.put(&state);
                } else {
                    txn.delete(keys::poll_state_key(name));
                }
                Ok(())
            })
            .await
    }

    /// Polls connection `name` if it is due. Each page's commit is conditional on the previous one, so a second worker
    /// stops at its first conflict.
    pub async fn poll_connection(&self, name: &str) -> Result<()> {
        let started_at = tokio::time::Instant::now();
        let mut txn = self.db.begin();
        let config = self.db.load_config().await?;
        let state = txn.get::<PollState>(keys::poll_state_key(name)).await?;
        let Some(mut state) = state.filter(|state| state.due <= txn.now) else { return Ok(()) };
        let saved = config.connections.get(name);
        let (Some(saved), Some(polling)) = (saved, saved.and_then(|saved| saved.spec.get_polling())) else {
            return self.reconcile_poll_state(name).await;
        };
        state.acquire_lease(txn.now);
        txn.put(&state);
        let mut has_next_page = true;
        while txn.try_commit().await? == CommitOutcome::Committed && has_next_page {
            let poll = Box::pin(self.poll_next_page(&config, saved, polling.mode, &state));
            let result = self.call_limiter.call_destination(name, poll).await;
            txn = self.db.begin();
            if txn.get::<PollState>(keys::poll_state_key(name)).await?.as_ref() != Some(&state) {
                break;
            }
            has_next_page = matches!(result, Ok(PollPage { next_cursor: Some(_), .. }));
            if let Some(error) = record_poll_result(&mut state, result, polling.interval, txn.now)? {
                emit_connection_alert(&mut txn, name, &error).await?;
            }
            if has_next_page && started_at.elapsed() >= POLL_TIME_BUDGET {
                state.due = txn.now;
                has_next_page = false;
            }
            txn.put(&state);
        }
        Ok(())
    }

    /// Fetches and enqueues the change that the webhook event `signal` identified without describing it.
    pub async fn fetch_signalled_changes(&self, name: &str, signal: &Event) -> Result<()> {
        let config = self.db.load_config().await?;
        let read_at = self.db.now();
        let Some(saved) = config.connections.get(name) else { return Ok(()) };
        let Some(tracker) = self.clients.create_tracker_client(name, &saved.spec).await? else { return Ok(()) };
        let Some(poller) = tracker.as_poller() else { return Ok(()) };
        let mut page = poller.resolve_signal(signal).await?;
        self.process_poll_page(&config, saved, &mut page, read_at).await
    }

    /// The page's events are on the queue when this returns, so the checkpoint can advance.
    async fn poll_next_page(
        &self,
        config: &Config,
        saved: &Saved<Connection>,
        mode: PollMode,
        state: &PollState,
    ) -> Result<PollPage> {
        let name = &saved.name;
        if config.verifications.get(name).is_none_or(|check| check.error.is_some()) {
            self.identities.refresh_identity(name).await?;
        }
        let tracker = self.clients.create_tracker_client(name, &saved.spec).await?;
        let Some(tracker) = tracker.filter(|_| mode != PollMode::Check) else {
            self.identities.fetch_identity(name, &saved.spec).await?.into_result()?;
            return Ok(PollPage::default());
        };
        let Some(poller) = tracker.as_poller() else { return Ok(PollPage::default()) };
        let read_at = self.db.now();
        let request = PollRequest {
            since: state.get_window_start(),
            started_at: state.began_at.unwrap_or_default(),
            cursor: state.cursor.as_deref(),
            watched: &config.list_watched_projects(name),
            provider_state: &state.provider_state,
        };
        let mut page = poller.poll_changes(&request).await?;
        let active_since = config.get_active_since(saved);
        page.events.retain(|event| state.covers_event(mode, event) && event.at.is_none_or(|at| at >= active_since));
        self.process_poll_page(config, saved, &mut page, read_at).await?;
        Ok(page)
    }

    /// Takes the events and observations out of `page` and enqueues the new ones.
    async fn process_poll_page(
        &self,
        config: &Config,
        saved: &Saved<Connection>,
        page: &mut PollPage,
        read_at: Time,
    ) -> Result<()> {
        self.enqueue_missed_events(saved, std::mem::take(&mut page.events)).await?;
        let active_since = config.get_active_since(saved);
        let mut observations = std::mem::take(&mut page.observations);
        observations.retain(|observation| !observation.is_older_than(active_since));
        for batch in observations.rchunks(MAX_SNAPSHOTS_PER_COMMIT) {
            self.diff_snapshots(saved, batch, read_at).await?;
        }
        Ok(())
    }

    /// Enqueues, oldest first, those of `events` that no stored delivery duplicates.
    async fn enqueue_missed_events(&self, saved: &Saved<Connection>, events: Vec<Event>) -> Result<()> {
        let mut deliveries_by_ticket = BTreeMap::<_, Vec<_>>::new();
        for event in events {
            let ticket_key = event.ticket.as_ref().map(|ticket| ticket.key.clone()).unwrap_or_default();
            let deliveries = self.build_polled_deliveries(saved, event).await?;
            deliveries_by_ticket.entry(ticket_key).or_default().extend(deliveries);
        }
        let mut missed = Vec::new();
        for (ticket_key, mut polled) in deliveries_by_ticket {
            let limit = DUPLICATE_SEARCH_DEPTH + polled.len();
            let received = self.deliveries.list_ticket_deliveries(&ticket_key, limit).await?;
            polled.retain(|delivery| !received.iter().any(|earlier| earlier.is_copy_of(delivery)));
            missed.extend(polled);
        }
        missed.sort_by_key(|delivery| delivery.event.as_ref().map(|event| event.at));
        self.enqueue_deliveries(&missed).await
    }

    /// Enqueues an event for each observation that differs from its ticket's snapshot, and then commits the new
    /// snapshots. If that commit fails, the same events are produced again with the same keys.
    async fn diff_snapshots(
        &self,
        saved: &Saved<Connection>,
        observations: &[PageObservation],
        read_at: Time,
    ) -> Result<()> {
        let snapshot_keys: Vec<_> =
            observations.iter().map(|observation| keys::snapshot_key(&observation.ticket.identity())).collect();
        self.db
            .transact(async |txn| {
                txn.prefetch(snapshot_keys.clone()).await?;
                let mut deliveries = Vec::new();
                for (observation, key) in observations.iter().zip(&snapshot_keys) {
                    let previous = txn.get::<Snapshot>(key.clone()).await?;
                    if let Some((event, snapshot)) = observation.clone().diff_against(previous.as_ref(), read_at) {
                        deliveries.extend(self.build_polled_deliveries(saved, event).await?);
                        txn.put(&snapshot);
                    }
                }
                self.enqueue_deliveries(&deliveries).await
            })
            .await
    }

    async fn build_polled_deliveries(&self, saved: &Saved<Connection>, event: Event) -> Result<Vec<Delivery>> {
        let source = saved.spec.kind.source().unwrap_or_default();
        let template =
            Delivery { polled: true, ..Delivery::new(DeliveryId::default(), source, &saved.name, self.db.now(), None) };
        self.deliveries.build_deliveries(&template, Ok(ParsedWebhook::new(event.kind.as_str(), [event])), &[]).await
    }

    async fn enqueue_deliveries(&self, deliveries: &[Delivery]) -> Result<()> {
        if !deliveries.is_empty() {
            self.queue.send_deliveries(deliveries).await?;
        }
        Ok(())
    }
}

/// Advances `state`, or records the provider's failure in it. Returns the error to alert admins about, if any. A
/// failure of Beckon's own storage is returned as an error, and does not count against the connection.
fn record_poll_result(
    state: &mut PollState,
    result: Result<PollPage>,
    interval: Duration,
    now: Time,
) -> Result<Option<String>> {
    match result {
        Ok(page) => {
            if let Some(provider_state) = page.provider_state {
                state.provider_state = provider_state;
            }
            Ok(state.record_page(page.next_cursor, page.partial_failure, interval, now))
        }
        Err(Error::Provider(error)) => {
            let retry_delay = error.is_retryable().then(|| error.retry_after().unwrap_or_default());
            Ok(state.record_failure(error.to_string(), retry_delay, interval, now))
        }
        Err(error @ Error::Corrupt(_)) => Ok(state.record_failure(error.to_string(), None, interval, now)),
        Err(error) => Err(error),
    }
}

async fn emit_connection_alert(txn: &mut Txn<'_>, name: &str, error: &str) -> Result<()> {
    emit_event(txn, Topic::ConnectionFailing, || json!({"connection": name, "message": error})).await?;
    let config = txn.load_config().await?;
    let subject = Subject::Alert(txn.allocate_id(IdSeries::Alert).await?);
    let context = ReportContext { subject, sequence: 0, ticket: None, origin: &JobOrigin::default(), workspace: None };
    enqueue_reports(txn, &config, &context, [draft_connection_alert(name, error, &config)]);
    Ok(())
}
