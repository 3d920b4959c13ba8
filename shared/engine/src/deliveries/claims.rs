//! Claims: the deduplication record of an event. A claim with more outcomes than one item holds is split into pages.

use beckon_domain::delivery::{Claim, Delivery};
use beckon_domain::event::Event;

use crate::Result;
use crate::ports::Key;
use crate::storage::{Db, Record, Txn, keys};

/// The key of the claim's first page.
pub fn claim_key(event: &Event) -> Key {
    keys::claim_key(&event.get_subject(), &event.key)
}

fn format_page_name(claim: &Claim, page_number: usize) -> String {
    format!("{}#{page_number}", claim.event)
}

pub async fn read_claim(txn: &mut Txn<'_>, event: &Event) -> Result<Option<Claim>> {
    let Some(mut claim) = txn.get::<Claim>(claim_key(event)).await? else { return Ok(None) };
    for page_number in 1..=claim.extra_page_count {
        let page = txn.get::<Claim>(keys::claim_key(&claim.subject, &format_page_name(&claim, page_number))).await?;
        claim.outcomes.extend(page.into_iter().flat_map(|page| page.outcomes));
    }
    Ok(Some(claim))
}

/// The write is conditional on the version of every page that was read, whether or not that page changed.
pub fn write_claim(txn: &mut Txn<'_>, claim: &Claim) {
    let pages: Vec<_> = claim.split_into_pages().collect();
    if pages.len() == 1 && claim.extra_page_count == 0 {
        return txn.put(claim);
    }
    for (page_number, outcomes) in pages.iter().enumerate() {
        let page = Claim {
            subject: claim.subject.clone(),
            event: format_page_name(claim, page_number),
            first_received_at: claim.first_received_at,
            decided_at: claim.decided_at,
            outcomes: outcomes.to_vec(),
            ..Claim::default()
        };
        let page = match page_number {
            0 => Claim {
                event: claim.event.clone(),
                extra_page_count: pages.len() - 1,
                ticket_starts: claim.ticket_starts,
                ..page
            },
            _ => page,
        };
        txn.put(&page);
        txn.require_unchanged(page.key());
    }
}

/// Appends the outcomes that did not fit in the delivery's record, from the event's claim.
pub async fn load_all_outcomes(db: &Db, delivery: &mut Delivery) -> Result<()> {
    let Some(event) = delivery.event.as_ref().filter(|_| delivery.has_more_outcomes) else { return Ok(()) };
    let Some(claim) = read_claim(&mut db.begin(), event).await? else { return Ok(()) };
    for outcome in claim.list_outcomes(&delivery.id) {
        if !delivery.outcomes.contains(outcome) {
            delivery.outcomes.push(outcome.clone());
        }
    }
    Ok(())
}
