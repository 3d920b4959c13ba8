//! Deduplication: the claim that records what each rule did for an event, so that a duplicate starts nothing.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::daily_starts::DailyStarts;
use super::outcome::{Outcome, Reason};
use super::{Delivery, count_within};
use crate::Time;
use crate::id::{DeliveryId, RunId};
use crate::providers::EventKind;
use crate::util::tuple_conversions::impl_tuple_conversions;

/// Distinguishes the events that share a deduplication key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct DedupDiscriminator {
    /// A review and its inline comments share a key, but each comment that mentions Beckon is a separate request.
    pub comment: Option<String>,
    span: Option<ChangeSpan>,
    polled: bool,
    #[serde(rename = "loose")]
    matches_by_overlap: bool,
}

/// When a change that can recur began and ended, in the provider's time.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(from = "(Time, Time)", into = "(Time, Time)")]
struct ChangeSpan {
    start: Time,
    end: Time,
}

impl_tuple_conversions!(ChangeSpan { start: Time, end: Time });

impl DedupDiscriminator {
    /// The maximum difference between a webhook's timestamp and that of the same change in the provider's history.
    const TIME_TOLERANCE: Duration = Duration::from_secs(10);

    pub fn is_same_change(&self, other: &Self) -> bool {
        match self.span.zip(other.span) {
            Some((span, other_span)) if self.polled != other.polled || self.matches_by_overlap => {
                span.start <= other_span.end + Self::TIME_TOLERANCE
                    && other_span.start <= span.end + Self::TIME_TOLERANCE
            }
            Some((span, other_span)) => span.start == other_span.start,
            None => true,
        }
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

impl Delivery {
    pub fn get_discriminator(&self) -> DedupDiscriminator {
        let Some(event) = &self.event else { return DedupDiscriminator::default() };
        DedupDiscriminator {
            comment: event.comment.as_ref().filter(|_| self.source.is_code_host()).map(|comment| comment.id.clone()),
            span: event.began_at.zip(event.at).map(ChangeSpan::from),
            polled: event.began_at.is_some() && self.polled,
            // One publish of a library arrives as several webhooks, each with its own timestamp.
            matches_by_overlap: event.kind == EventKind::LibraryPublished,
        }
    }

    /// Whether `self` and `other` report the same change through the same connection.
    pub fn is_copy_of(&self, other: &Self) -> bool {
        let (Some(event), Some(other_event)) = (&self.event, &other.event) else {
            return self.event.is_none() && other.event.is_none();
        };
        let discriminator = self.get_discriminator();
        let other_discriminator = other.get_discriminator();
        self.connection == other.connection
            && event.key == other_event.key
            && event.get_subject() == other_event.get_subject()
            && discriminator.comment == other_discriminator.comment
            && discriminator.is_same_change(&other_discriminator)
    }
}

/// The deduplication record that makes an event start work once, however often it is delivered.
///
/// It holds one outcome per rule, so that rules which need a lookup can be decided later than the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Claim {
    /// [`crate::event::Event::get_subject`].
    pub subject: String,
    /// [`crate::event::Event::key`].
    pub event: String,
    pub first_received_at: Time,
    /// The retention period is counted from this time.
    #[serde(rename = "ruled_at")]
    pub decided_at: Time,
    #[serde(rename = "rulings")]
    pub outcomes: Vec<RecordedOutcome>,
    /// The number of further items that hold the outcomes which do not fit in this one.
    #[serde(default, skip_serializing_if = "crate::config::resources::is_default")]
    pub extra_page_count: usize,
    /// Set only on the claim of a ticket's creation, which has no outcomes if no rule matched that event.
    #[serde(default, skip_serializing_if = "crate::config::resources::is_default")]
    pub ticket_starts: DailyStarts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RecordedOutcome {
    pub delivery: DeliveryId,
    pub outcome: Outcome,
    /// The id of the re-evaluation that produced this outcome.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[serde(rename = "again")]
    pub reevaluation_id: Option<String>,
    #[serde(default, skip_serializing_if = "DedupDiscriminator::is_default")]
    #[serde(rename = "mark")]
    pub discriminator: DedupDiscriminator,
}

impl RecordedOutcome {
    fn is_for(&self, rule: &str, discriminator: &DedupDiscriminator) -> bool {
        self.outcome.rule == rule && self.discriminator.is_same_change(discriminator)
    }

    /// Whether `delivery` is the re-evaluation that this held or debounced outcome was waiting for.
    pub fn is_reopened_by(&self, delivery: &Delivery) -> bool {
        let Some(reevaluation) = &delivery.reevaluation else { return false };
        let Outcome { rule, reason, .. } = &self.outcome;
        let was_waiting = if reevaluation.replayed { reason.is_held() } else { *reason == Reason::Debounced };
        was_waiting
            && reevaluation.rules.contains(rule)
            && self.delivery == delivery.id
            && self.reevaluation_id.as_ref() < Some(&reevaluation.id)
    }
}

impl Claim {
    /// Enough to recognise the duplicates of any change that can still arrive, and well within the item size limit.
    pub(crate) const MAX_OUTCOMES: usize = 500;

    /// The latest outcome of `rule` for the change that `discriminator` identifies. `is_mention` is whether the rule
    /// matched a mention of Beckon, in which case each comment is a separate request.
    pub fn find_outcome(
        &self,
        rule: &str,
        discriminator: &DedupDiscriminator,
        is_mention: bool,
    ) -> Option<&RecordedOutcome> {
        self.outcomes.iter().rfind(|recorded| {
            recorded.is_for(rule, discriminator)
                && (!is_mention || recorded.discriminator.comment == discriminator.comment)
        })
    }

    /// Splits the outcomes into pages that each fit in one stored item.
    pub fn split_into_pages(&self) -> impl Iterator<Item = &[RecordedOutcome]> {
        const MAX_PAGE_BYTES: usize = 350 * 1024;
        /// The ids and the discriminator around an outcome.
        const OVERHEAD_BYTES: usize = 300;
        let mut remaining = &self.outcomes[..];
        std::iter::from_fn(move || {
            let sizes = remaining.iter().map(|recorded| OVERHEAD_BYTES + recorded.outcome.estimate_stored_bytes());
            let page_length = count_within(MAX_PAGE_BYTES, sizes).max(1);
            remaining.split_off(..page_length)
        })
    }

    pub fn list_outcomes<'a>(&'a self, delivery_id: &'a DeliveryId) -> impl Iterator<Item = &'a Outcome> {
        self.outcomes.iter().filter(move |recorded| recorded.delivery == *delivery_id).map(|recorded| &recorded.outcome)
    }

    /// Whether this same evaluation of `delivery` started `run`, in an earlier commit.
    pub fn has_started_run(&self, delivery: &Delivery, run: RunId) -> bool {
        let reevaluation_id = delivery.reevaluation.as_ref().map(|reevaluation| &reevaluation.id);
        self.outcomes.iter().any(|recorded| {
            recorded.outcome.started.run == Some(run)
                && recorded.delivery == delivery.id
                && recorded.reevaluation_id.as_ref() == reevaluation_id
        })
    }

    /// Restores the held or debounced outcomes of `delivery` that later changes with the same key have evicted.
    pub fn restore_evicted(&mut self, delivery: &Delivery) {
        let Some(reevaluation) = &delivery.reevaluation else { return };
        if self.outcomes.len() < Self::MAX_OUTCOMES {
            return;
        }
        let discriminator = delivery.get_discriminator();
        for outcome in delivery.outcomes.iter().filter(|outcome| outcome.reason.allows_reevaluation()) {
            let is_recorded = self.outcomes.iter().any(|recorded| recorded.is_for(&outcome.rule, &discriminator));
            if reevaluation.rules.contains(&outcome.rule) && !is_recorded {
                self.outcomes.remove(0);
                self.outcomes.push(RecordedOutcome {
                    delivery: delivery.id.clone(),
                    outcome: outcome.clone(),
                    reevaluation_id: None,
                    discriminator: discriminator.clone(),
                });
            }
        }
    }

    pub fn add_outcome(&mut self, delivery: &Delivery, outcome: Outcome) {
        self.outcomes.retain(|recorded| recorded.outcome.rule != outcome.rule || recorded.delivery != delivery.id);
        let discriminator = delivery.get_discriminator();
        let is_full = self.outcomes.len() >= Self::MAX_OUTCOMES;
        if discriminator.span.is_some() && is_full && self.outcomes[0].delivery != delivery.id {
            self.outcomes.remove(0);
        }
        self.decided_at = self.decided_at.max(delivery.received_at);
        let reevaluation_id = delivery.reevaluation.as_ref().map(|reevaluation| reevaluation.id.clone());
        self.outcomes.push(RecordedOutcome { delivery: delivery.id.clone(), outcome, reevaluation_id, discriminator });
    }
}
