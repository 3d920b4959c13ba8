//! A connection's status: its credentials, last event, last rejected webhook, polling and circuit breaker.

use beckon_api_types::connections::{ConnectionStatus, Health, LastEventView, RejectionView};
use beckon_domain::Time;
use beckon_domain::circuit_breaker::{Admission, CircuitBreaker};
use beckon_domain::config::Config;
use beckon_domain::config::resources::{ResourceKind, Saved};
use beckon_domain::polling::PollState;
use beckon_domain::providers::{Connection, PollMode};
use beckon_domain::util::time::MINUTE;

use super::endpoint_urls::format_webhook_path;
use crate::Result;
use crate::storage::records::{LastEvent, Rejection};
use crate::storage::{Db, keys};

/// The stored records that a connection's status is derived from.
struct StatusRecords {
    rejection: Option<Rejection>,
    last_event: Option<LastEvent>,
    poll_state: Option<PollState>,
    circuit_breaker: Option<CircuitBreaker>,
}

pub struct ConnectionHealthService {
    pub(crate) db: Db,
}

impl ConnectionHealthService {
    pub async fn get_connection_status(&self, config: &Config, saved: &Saved<Connection>) -> Result<ConnectionStatus> {
        let Saved { name, spec, .. } = saved;
        let StatusRecords { rejection, last_event, poll_state, circuit_breaker } =
            self.read_status_records(name, config.get_active_since(saved)).await?;
        let verification = config.verifications.get(name);
        let error = verification
            .and_then(|check| check.error.clone())
            .or_else(|| poll_state.as_ref().and_then(|state| state.error.clone()));
        let paused = config.get_control(ResourceKind::Connections, name).pause;
        let health = if error.is_some() {
            Health::Failing
        } else if paused.is_some() {
            Health::Paused
        } else if rejection.as_ref().is_some_and(|rejection| is_unresolved(rejection, saved, last_event.as_ref())) {
            Health::Rejecting
        } else if last_event.is_none() && spec.kind.source().is_some() {
            Health::Quiet
        } else {
            Health::Ok
        };
        let poll_mode = spec.get_polling().map(|polling| polling.mode);
        let previous_secrets = spec.previous_secrets.webhook_secret.iter().chain(&spec.previous_secrets.url_key);
        let redacted_url_key = if spec.kind.is_endpoint() { "/…" } else { "" };
        Ok(ConnectionStatus {
            health,
            webhook_path: spec.kind.source().map(|_| format_webhook_path(saved) + redacted_url_key),
            secrets: list_secret_fields(spec),
            overlap_until: previous_secrets.map(|secret| secret.until).max(),
            verified: verification.is_some_and(|check| check.error.is_none()),
            identity: config.get_identity(name).cloned(),
            checked_at: verification.map(|check| check.checked_at),
            error,
            last_event: last_event.map(|LastEvent { connection, at, delivery, provider_event }| LastEventView {
                connection,
                at,
                delivery: delivery.into(),
                provider_event,
            }),
            last_rejection: rejection.map(|Rejection { connection, at, reason, .. }| RejectionView {
                connection,
                at,
                reason,
            }),
            poll_mode,
            read_to: poll_state.filter(|_| poll_mode != Some(PollMode::Check)).map(|state| state.read_to),
            paused,
            calls_suspended_until: circuit_breaker.and_then(|breaker| match breaker.admit_call(self.db.now()) {
                Admission::RefusedUntil(until) => Some(until),
                Admission::Allowed | Admission::Probe => None,
            }),
        })
    }

    /// Omits a rejection or an event from before `active_since`, which belongs to a deleted connection of this name.
    async fn read_status_records(&self, name: &str, active_since: Time) -> Result<StatusRecords> {
        let mut txn = self.db.begin();
        let key_functions =
            [keys::rejection_key, keys::last_event_key, keys::poll_state_key, keys::circuit_breaker_key];
        txn.prefetch(key_functions.map(|build_key| build_key(name)).to_vec()).await?;
        let rejection = txn.get::<Rejection>(keys::rejection_key(name)).await?;
        let last_event = txn.get::<LastEvent>(keys::last_event_key(name)).await?;
        Ok(StatusRecords {
            rejection: rejection.filter(|rejection| rejection.at >= active_since),
            last_event: last_event.filter(|event| event.at >= active_since),
            poll_state: txn.get(keys::poll_state_key(name)).await?,
            circuit_breaker: txn.get(keys::circuit_breaker_key(name)).await?,
        })
    }
}

/// Whether the connection has neither been saved nor accepted an event since `rejection`. `last_event` can be up to a
/// minute older than the latest event.
fn is_unresolved(rejection: &Rejection, saved: &Saved<Connection>, last_event: Option<&LastEvent>) -> bool {
    rejection.at >= saved.updated_at && last_event.is_none_or(|event| event.at + MINUTE < rejection.at)
}

/// The names of the secret fields that are set.
fn list_secret_fields(connection: &Connection) -> Vec<String> {
    let fields =
        [("token", &connection.token), ("webhook_secret", &connection.webhook_secret), ("url", &connection.url_key)];
    fields.into_iter().filter(|(_, secret)| secret.is_some()).map(|(field, _)| field.to_owned()).collect()
}
