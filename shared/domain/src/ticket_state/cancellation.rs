//! Which work is cancelled when a ticket is closed or its agent session is stopped, and who may stop it.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::TicketState;
use crate::Time;
use crate::config::Config;
use crate::delivery::Delivery;
use crate::event::{Event, Membership};
use crate::id::{DeliveryId, format_time_prefix};
use crate::job::{Job, JobState};
use crate::origin::JobOrigin;
use crate::providers::EventKind;
use crate::util::text;

/// Allows for clock skew and webhook latency when a stop's time at the provider is compared with arrival times.
const STOP_TOLERANCE: Duration = Duration::from_secs(10);

/// Separates the work that a cancellation applies to from work that was requested after it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cutoff {
    /// Applies to work from deliveries whose ids sort before this.
    delivery: DeliveryId,
    /// Applies to work that an admin started up to this time.
    received_at: Time,
}

impl Cutoff {
    /// A stop that is delivered late takes effect as of when it was sent.
    fn new(delivery: &Delivery, event: &Event) -> Self {
        match event.at.filter(|_| event.kind == EventKind::Stop).map(|sent_at| sent_at + STOP_TOLERANCE) {
            Some(time) if time < delivery.received_at => {
                Self { delivery: DeliveryId::new(format_time_prefix(time)), received_at: time }
            }
            _ => Self { delivery: delivery.id.clone(), received_at: delivery.received_at },
        }
    }

    pub fn covers_work(&self, origin: &JobOrigin, created_at: Time) -> bool {
        origin.delivery.as_ref().map_or(created_at <= self.received_at, |id| *id < self.delivery)
    }

    pub fn covers_delivery(&self, delivery: &Delivery) -> bool {
        delivery.received_at <= self.received_at && delivery.id < self.delivery
    }

    /// A stop cancels waiting and running jobs. A run's jobs are cancelled through the run.
    pub fn cancels_job_on_stop(&self, job: &Job) -> bool {
        !job.state.is_terminal() && job.spec.run_step.is_none() && self.covers_work(&job.spec.origin, job.created_at)
    }

    /// A closing cancels only the waiting jobs that were queued while the ticket was open.
    pub fn cancels_job_on_close(&self, job: &Job) -> bool {
        let is_for_open_ticket = job.spec.ticket.as_ref().is_some_and(|ticket| !ticket.closed);
        job.state != JobState::Running && is_for_open_ticket && self.cancels_job_on_stop(job)
    }
}

/// A closing or a stop that has been applied to a ticket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cancellation {
    pub cutoff: Cutoff,
    event_key: String,
    /// The provider's time of the event.
    occurred_at: Time,
    applied_at: Time,
}

impl Cancellation {
    pub fn new(delivery: &Delivery, event: &Event, now: Time) -> Self {
        Self {
            cutoff: Cutoff::new(delivery, event),
            event_key: event.key.clone(),
            occurred_at: event.at.unwrap_or(delivery.received_at),
            applied_at: now,
        }
    }
}

/// Whether `job`, which is about to be leased, existed when a cancellation was applied and was missed by it.
pub fn is_job_cancelled(ticket_state: &TicketState, job: &Job) -> bool {
    let is_later = |cancellation: &&Cancellation| job.created_at < cancellation.applied_at;
    let stop = ticket_state.last_stop.as_ref().filter(is_later);
    // A job that has started may have been running at the closing, which lets it finish and publish.
    let closing = ticket_state.last_closing.as_ref().filter(is_later).filter(|_| job.started_at.is_none());
    stop.is_some_and(|stop| stop.cutoff.cancels_job_on_stop(job))
        || closing.is_some_and(|closing| closing.cutoff.cancels_job_on_close(job))
}

impl TicketState {
    /// Whether the ticket was closed or stopped after `job` was requested, so that its pull requests get no follow-ups.
    pub fn has_withdrawn_job(&self, job: &Job) -> bool {
        let closing = self.last_closing.as_ref().filter(|_| self.status.is_some_and(|status| status.closed));
        let mut cancellations = closing.into_iter().chain(&self.last_stop);
        cancellations.any(|cancellation| cancellation.cutoff.covers_work(&job.spec.origin, job.created_at))
    }
}

/// Whether this stop, or a later one, has already been applied.
pub fn is_stop_applied(ticket_state: &TicketState, event: &Event) -> bool {
    ticket_state.last_stop.as_ref().is_some_and(|stop| {
        stop.event_key == event.key || event.at.is_some_and(|occurred_at| occurred_at < stop.occurred_at)
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopAuthorization {
    Allowed,
    /// Only the provider can distinguish a member from a guest.
    NeedsLookup,
    /// With the reason, as a sentence.
    Refused(String),
}

pub fn authorize_stop(config: &Config, delivery: &Delivery, event: &Event) -> StopAuthorization {
    let refuse = |problem: &str| {
        let name = text::to_single_line(&event.actor.account.name, 100);
        StopAuthorization::Refused(format!("Nothing was stopped: {name} {problem}."))
    };
    match event.actor.membership {
        Membership::Member | Membership::Bot => StopAuthorization::Allowed,
        Membership::Outsider => refuse("is not a member of the workspace"),
        Membership::Unknown if delivery.can_look_up(config) => StopAuthorization::NeedsLookup,
        Membership::Unknown => refuse("may be a guest, and the lookup of their membership failed"),
    }
}
