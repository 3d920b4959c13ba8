//! Unit tests of transactions.

use serde::{Deserialize, Serialize};

use super::*;
use crate::Error;
use crate::storage::test_support::create_db;
use crate::util::lock;

#[derive(Serialize, Deserialize)]
struct Counter {
    name: String,
    value: u64,
}

impl Record for Counter {
    fn key(&self) -> Key {
        Key::new("test", &self.name)
    }
}

async fn read_counter(txn: &mut Txn<'_>, name: &str) -> Result<Counter> {
    let empty = Counter { name: name.to_owned(), value: 0 };
    Ok(txn.get(empty.key()).await?.unwrap_or(empty))
}

/// Writes outside the transaction, as a concurrent writer would.
async fn overwrite_counter(db: &Db, name: &str, value: u64) -> Result<()> {
    Ok(db.store().put_all(vec![db.encode(&Counter { name: name.to_owned(), value })]).await?)
}

fn build_effect_kind(workspace: &str) -> EffectKind {
    EffectKind::GrantRunPermits { workspace: workspace.to_owned() }
}

#[tokio::test]
async fn retry_reads_fresh_state_reuses_ids_and_sends_effects_once() {
    let (db, ports) = create_db();
    let result = db.transact(async |txn| {
        let mut counter = read_counter(txn, "a").await?;
        if counter.value == 0 {
            overwrite_counter(&db, "a", 10).await?;
        }
        counter.value += txn.allocate_id::<u64>(IdSeries::Job).await?;
        txn.put(&counter);
        txn.add_effect(build_effect_kind("main"), Duration::ZERO);
        Ok(counter.value)
    });
    assert_eq!(result.await.unwrap(), 11);
    assert_eq!(read_counter(&mut db.begin(), "a").await.unwrap().value, 11);
    let state = lock(&ports.0);
    assert_eq!(state.commit_count, 2);
    assert_eq!(state.sent_messages.len(), 1);
}

#[tokio::test]
async fn failed_or_unchanged_transaction_does_not_commit() {
    let (db, ports) = create_db();
    overwrite_counter(&db, "a", 1).await.unwrap();
    let unchanged = db.transact(async |txn| {
        let counter = read_counter(txn, "a").await?;
        txn.put(&counter);
        Ok(())
    });
    unchanged.await.unwrap();
    let failed = db.transact::<()>(async |txn| {
        txn.put(&Counter { name: "a".to_owned(), value: 2 });
        Err(Error::Conflict("rejected".to_owned()))
    });
    assert!(matches!(failed.await, Err(Error::Conflict(_))));
    assert_eq!(lock(&ports.0).commit_count, 0);
}

#[tokio::test]
async fn persistent_conflict_on_a_guarded_read_ends_in_a_retryable_error() {
    let (db, ports) = create_db();
    let result = db.transact(async |txn| {
        let counter = read_counter(txn, "a").await?;
        txn.require_unchanged(counter.key());
        overwrite_counter(&db, "a", counter.value + 1).await
    });
    assert!(result.await.unwrap_err().is_retryable());
    assert_eq!(lock(&ports.0).commit_count, MAX_ATTEMPTS as usize);
}

#[tokio::test]
async fn only_due_and_distinct_effects_get_a_message() {
    let (db, ports) = create_db();
    let mut txn = db.begin();
    for workspace in ["main", "main", "other"] {
        txn.add_effect(build_effect_kind(workspace), Duration::ZERO);
    }
    txn.add_effect(build_effect_kind("delayed"), Duration::from_secs(60));
    assert_eq!(txn.try_commit().await.unwrap(), CommitOutcome::Committed);
    let state = lock(&ports.0);
    assert_eq!(state.items.len(), 3);
    assert_eq!(state.sent_messages.len(), 2);
}

#[tokio::test]
async fn appended_records_over_the_commit_limit_are_written_from_a_blob() {
    let (db, ports) = create_db();
    let mut txn = db.begin();
    for index in 0..=MAX_COMMIT_WRITES {
        txn.append(&Counter { name: index.to_string(), value: 1 });
    }
    assert!(txn.fits_in_commit() && !txn.fits_without_blob());
    assert_eq!(txn.try_commit().await.unwrap(), CommitOutcome::Committed);
    assert_eq!(lock(&ports.0).items.len(), 1, "only the effect is committed");

    overwrite_counter(&db, "0", 2).await.unwrap();
    let blob_name = lock(&ports.0).blobs.keys().next().cloned().unwrap();
    db.write_deferred_items(&blob_name).await.unwrap();
    assert_eq!(read_counter(&mut db.begin(), "0").await.unwrap().value, 2, "an existing item is not overwritten");
    assert_eq!(lock(&ports.0).items.len(), MAX_COMMIT_WRITES + 2);
}

#[tokio::test]
async fn roll_back_discards_writes_and_releases_ids() {
    let (db, _) = create_db();
    let mut txn = db.begin();
    txn.reserve_ids(IdSeries::Job, 7, 2);
    let savepoint = txn.create_savepoint();
    let value = txn.allocate_ids(IdSeries::Job, 2).await.unwrap();
    txn.put(&Counter { name: "a".to_owned(), value });
    assert_eq!(read_counter(&mut txn, "a").await.unwrap().value, 7);
    txn.roll_back(savepoint);
    assert_eq!(read_counter(&mut txn, "a").await.unwrap().value, 0);
    assert_eq!(txn.allocate_ids(IdSeries::Job, 1).await.unwrap(), 7);
}
