//! Debouncing: of a burst of events on one ticket, only the latest is re-evaluated, after a quiet period.

use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::delivery::Delivery;
use beckon_domain::delivery::held::{DebounceWindow, Reevaluation};
use beckon_domain::delivery::outcome::{Outcome, Reason};
use beckon_domain::event::Event;

use crate::Result;
use crate::outbox::{EffectKind, ReevaluationRequest};
use crate::storage::{Db, Record, Txn, keys};

/// Adds the event to the ticket's debounce window for `rule`, and opens the window if there is none.
pub async fn debounce_event(
    txn: &mut Txn<'_>,
    rule: &str,
    delivery: &Delivery,
    event: &Event,
    quiet_period: Duration,
) -> Result<Outcome> {
    let subject = event.get_subject();
    let now = txn.now;
    let mut window = match txn.get::<DebounceWindow>(keys::debounce_window_key(&subject, rule)).await? {
        Some(window) => window,
        None => {
            let effect = EffectKind::EndDebounceWindow { subject: subject.clone(), rule: rule.to_owned() };
            txn.add_effect(effect, quiet_period);
            DebounceWindow { subject, rule: rule.to_owned(), latest: Default::default(), began_at: now, fires_at: now }
        }
    };
    window.add_delivery(&delivery.id, event.at.unwrap_or(delivery.received_at), quiet_period, now);
    txn.put(&window);
    let seconds = quiet_period.as_secs();
    let message = format!("The rule fires for the ticket's latest event once it has been quiet for {seconds} seconds.");
    Ok(Outcome::skipped(rule, Reason::Debounced, message))
}

/// Deletes the window and has its latest event re-evaluated. If later events have extended the window, it returns the
/// new end time instead.
pub async fn close_debounce_window(db: &Db, subject: &str, rule: &str) -> Result<Option<Time>> {
    db.transact(async |txn| {
        let Some(window) = txn.get::<DebounceWindow>(keys::debounce_window_key(subject, rule)).await? else {
            return Ok(None);
        };
        if txn.now < window.fires_at {
            return Ok(Some(window.fires_at));
        }
        txn.delete(window.key());
        let reevaluation = Reevaluation { id: txn.new_id(), rules: vec![window.rule], replayed: false };
        let request = ReevaluationRequest { delivery_id: window.latest.id, reevaluation };
        txn.add_effect(EffectKind::Resubmit(vec![request]), Duration::ZERO);
        Ok(None)
    })
    .await
}
