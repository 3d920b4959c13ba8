//! The stages of an erasure that remove a ticket or a person from records that other state still depends on.

use beckon_api_types::maintenance::ErasureResult;
use beckon_domain::ValidationError;
use beckon_domain::id::TicketId;
use beckon_domain::maintenance::erasure::ErasureSubject;
use beckon_domain::polling::snapshot::Snapshot;
use beckon_domain::spend::Charge;
use beckon_domain::ticket_state::{OwnWrite, TicketState};

use super::garbage_collection::SCAN_PAGE_SIZE;
use crate::Result;
use crate::deliveries::DeliveryStore;
use crate::format::to_json;
use crate::ports::Key;
use crate::storage::pagination::QueryPlan;
use crate::storage::records::UnexpiringRecord;
use crate::storage::{Db, Record, keys};

const CHARGE_PAGE_SIZE: usize = 200;
/// How many deliveries are read to map a ticket's key to its identities.
const MAX_IDENTITY_DELIVERIES: usize = 100;

pub struct Redaction<'a> {
    pub db: &'a Db,
    pub deliveries: &'a DeliveryStore,
    pub subject: &'a ErasureSubject,
    pub dry_run: bool,
    pub result: &'a mut ErasureResult,
}

impl Redaction<'_> {
    /// Removes the ticket's key from one page of charges, and keeps their amounts. Returns the next page's cursor.
    pub async fn redact_charges(&mut self, after: Option<String>) -> Result<Option<String>> {
        if !matches!(self.subject, ErasureSubject::Ticket(_)) {
            return Ok(None);
        }
        let plan = QueryPlan::from_partition(keys::CHARGE_PARTITION);
        let page = self.db.read_batch::<Charge>(&plan, after, CHARGE_PAGE_SIZE).await?;
        for charge in &page.records {
            if charge.ticket.as_ref().is_some_and(|key| self.subject.is_key(key)) {
                self.redact_record("charge", charge.key(), |charge: &mut Charge| charge.ticket = None).await?;
            }
        }
        Ok(page.next)
    }

    /// Processes one page of the records that have no TTL. Returns the next page's cursor.
    pub async fn redact_unexpiring(&mut self, after: Option<String>) -> Result<Option<String>> {
        let after = after.map(|cursor| serde_json::from_str::<Key>(&cursor)).transpose();
        let page = self.db.store().scan_unexpiring(after.map_err(|_| build_cursor_error())?, SCAN_PAGE_SIZE).await?;
        let mut snapshot_keys = Vec::new();
        let mut ticket_state_keys = Vec::new();
        for key in &page.keys {
            match UnexpiringRecord::from_key(key) {
                Some(UnexpiringRecord::Snapshot) => snapshot_keys.push(key.clone()),
                Some(UnexpiringRecord::TicketState) if matches!(self.subject, ErasureSubject::Person(_)) => {
                    ticket_state_keys.push(key.clone())
                }
                Some(UnexpiringRecord::SpendTotal { is_by_ticket: true, .. }) if self.subject.is_key(&key.sort) => {
                    self.delete_spend_total(key).await?;
                }
                _ => {}
            }
        }
        self.redact_snapshots(snapshot_keys).await?;
        self.redact_ticket_states(ticket_state_keys).await?;
        Ok(page.next.as_ref().map(to_json))
    }

    async fn redact_snapshots(&mut self, snapshot_keys: Vec<Key>) -> Result<()> {
        let identities = if snapshot_keys.is_empty() { Vec::new() } else { self.find_ticket_identities().await? };
        for snapshot in self.db.get_existing::<Snapshot>(snapshot_keys).await? {
            if self.subject.is_in_snapshot(&snapshot) || identities.contains(&snapshot.ticket) {
                self.redact_record("snapshot", snapshot.key(), Snapshot::redact).await?;
            }
        }
        Ok(())
    }

    /// Removes the records of Beckon's own writes, such as assignments, whose value is the person's account id.
    async fn redact_ticket_states(&mut self, state_keys: Vec<Key>) -> Result<()> {
        let subject = self.subject;
        let names_subject = |write: &OwnWrite| write.value.as_ref().is_some_and(|id| subject.is_account_id(id));
        for state in self.db.get_existing::<TicketState>(state_keys).await? {
            if state.writes.iter().any(names_subject) {
                let redact = |state: &mut TicketState| state.writes.retain(|write| !names_subject(write));
                self.redact_record("ticket_state", state.key(), redact).await?;
            }
        }
        Ok(())
    }

    /// A snapshot that version 0.1.0 stored has no ticket key, so only its identity can match.
    async fn find_ticket_identities(&self) -> Result<Vec<TicketId>> {
        let ErasureSubject::Ticket(key) = self.subject else { return Ok(Vec::new()) };
        let deliveries = self.deliveries.list_ticket_deliveries(key, MAX_IDENTITY_DELIVERIES).await?;
        Ok(deliveries.into_iter().filter_map(|delivery| Some(delivery.event?.ticket?.identity())).collect())
    }

    async fn delete_spend_total(&mut self, key: &Key) -> Result<()> {
        if !self.dry_run {
            self.db
                .transact(async |txn| {
                    txn.delete(key.clone());
                    Ok(())
                })
                .await?;
        }
        self.count_record("spend_total");
        Ok(())
    }

    /// Counts the record under `kind` if `redact` changes it.
    async fn redact_record<T>(&mut self, kind: &str, key: Key, redact: impl Fn(&mut T)) -> Result<()>
    where
        T: Record + Clone + PartialEq,
    {
        let dry_run = self.dry_run;
        let is_changed = self
            .db
            .transact(async |txn| {
                let Some(original) = txn.get::<T>(key.clone()).await? else { return Ok(false) };
                let mut redacted = original.clone();
                redact(&mut redacted);
                let is_changed = redacted != original;
                if is_changed && !dry_run {
                    txn.put(&redacted);
                }
                Ok(is_changed)
            })
            .await?;
        if is_changed {
            self.count_record(kind);
        }
        Ok(())
    }

    fn count_record(&mut self, kind: &str) {
        *self.result.counts.entry(kind.to_owned()).or_default() += 1;
    }
}

pub fn build_cursor_error() -> ValidationError {
    ValidationError::new("cursor", "is not the `next` of an erasure")
}
