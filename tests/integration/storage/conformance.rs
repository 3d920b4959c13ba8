//! The contract of the store, queue, blob and key ports, checked on the SQLite and the AWS adapters.

use std::assert_matches;
use std::sync::Arc;
use std::time::Duration;

use beckon_domain::util::time::MINUTE;
use beckon_engine::ports::*;
use futures::future::join_all;

use crate::harness::aws::{AwsFault, FakeAws, ROOT_ROLE};
use crate::harness::test_app::{Backend, FakeClock};

macro_rules! on_both_adapters {
    ($($check:ident),* $(,)?) => {
        on_both_adapters!(@ local, start_local, $($check),*);
        on_both_adapters!(@ aws, start_on_aws, $($check),*);
    };
    (@ $backend:ident, $constructor:ident, $($check:ident),*) => {
        mod $backend {
            $(
                #[tokio::test]
                async fn $check() {
                    let clock = super::FakeClock::new();
                    let backend = super::Backend::$constructor(clock.clone()).await;
                    super::$check(&backend.get_ports(super::ROOT_ROLE).await, &clock).await;
                }
            )*
        }
    };
}

on_both_adapters! {
    get_returns_items_in_request_order,
    commit_is_atomic,
    exactly_one_concurrent_insert_succeeds,
    ranges_follow_sort_keys_in_both_directions,
    range_paginates_past_one_megabyte,
    index_entries_are_updated_with_their_item,
    scan_lists_each_unexpiring_item_once,
    dynamodb_size_limits_are_enforced,
    counter_never_exceeds_its_ceiling,
    message_is_redelivered_until_acknowledged,
    delayed_message_is_invisible_until_its_delay_ends,
    message_moves_to_dead_letter_queue_at_receive_limit,
    send_splits_large_batches,
    blobs_store_arbitrary_bytes,
    blobs_are_removed_by_prefix,
    data_key_unwraps_only_with_its_encryption_context,
}

fn build_key(sort: &str) -> Key {
    Key::new("part", sort)
}

fn build_item(sort: &str, body: &str) -> Item {
    Item {
        key: build_key(sort),
        version: fastrand::i64(0..),
        format: 1,
        body: body.to_owned(),
        expires_at: None,
        index_entries: vec![],
    }
}

fn build_insert(sort: &str, body: &str) -> Write {
    Write::Put(build_item(sort, body), WriteCondition::Absent)
}

async fn read_bodies(ports: &Ports, range: Range) -> Vec<String> {
    ports.store.range(range).await.unwrap().into_iter().map(|item| item.body).collect()
}

async fn read_all_bodies(ports: &Ports) -> Vec<String> {
    read_bodies(ports, Range::new("part", 1000)).await
}

fn build_increment(amount: i64, ceiling: Option<i64>) -> CounterUpdate {
    CounterUpdate { key: Key::new("counter", "one"), amount, max_value: ceiling, expires_at: None }
}

fn build_message(body: &str) -> OutgoingMessage {
    OutgoingMessage { body: body.to_owned(), ..OutgoingMessage::default() }
}

async fn receive_events(ports: &Ports, side: QueueSide) -> Vec<IncomingMessage> {
    ports.queues.receive(Queue::Events, side, 10).await.unwrap()
}

async fn get_returns_items_in_request_order(ports: &Ports, clock: &FakeClock) {
    let large_item = Item { expires_at: Some(clock.now() + MINUTE), ..build_item("long", &"naïve ☃ ".repeat(5000)) };
    let items: Vec<_> = (0..130).map(|n| build_item(&n.to_string(), "x")).chain([large_item.clone()]).collect();
    ports.store.put_all(items.clone()).await.unwrap();

    let found = ports.store.get(vec![build_key("long"), build_key("absent"), build_key("long")]).await.unwrap();
    assert_eq!(found, [Some(large_item.clone()), None, Some(large_item)]);
    let found = ports.store.get(items.iter().map(|item| item.key.clone()).collect()).await.unwrap();
    assert_eq!(found.into_iter().flatten().collect::<Vec<_>>(), items);
    assert_eq!(ports.store.get(vec![]).await.unwrap(), []);
}

async fn commit_is_atomic(ports: &Ports, _: &FakeClock) {
    let first = build_item("a", "first");
    ports.store.commit(vec![Write::Put(first.clone(), WriteCondition::Absent)]).await.unwrap();
    let (matching, mismatching) = (WriteCondition::Version(first.version), WriteCondition::Version(first.version ^ 1));
    let failing = [
        build_insert("a", "again"),
        Write::Put(build_item("a", "stale"), mismatching),
        Write::Delete(build_key("a"), mismatching),
        Write::Check(build_key("a"), WriteCondition::Absent),
        Write::Check(build_key("absent"), matching),
    ];
    for write in failing {
        for writes in [vec![write.clone()], vec![build_insert("b", "beside"), write]] {
            assert_matches!(ports.store.commit(writes).await, Err(StoreError::Conflict));
        }
    }
    assert_eq!(read_all_bodies(ports).await, ["first"]);

    ports.store.commit(vec![build_insert("b", "beside"), Write::Delete(build_key("a"), matching)]).await.unwrap();
    assert_eq!(read_all_bodies(ports).await, ["beside"]);
}

async fn exactly_one_concurrent_insert_succeeds(ports: &Ports, _: &FakeClock) {
    let commits = (0..16)
        .map(|n| ports.store.commit(vec![build_insert("claim", "claim"), build_insert(&format!("job{n}"), "job")]));
    assert_eq!(join_all(commits).await.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert_eq!(read_all_bodies(ports).await, ["claim", "job"]);
}

async fn ranges_follow_sort_keys_in_both_directions(ports: &Ports, _: &FakeClock) {
    let sorts = ["B", "a/1", "a/2", "a/3", "b", "é"];
    let other_partition_item = Item { key: Key::new("other", "a/0"), ..build_item("", "elsewhere") };
    ports
        .store
        .put_all(sorts.iter().rev().map(|sort| build_item(sort, sort)).chain([other_partition_item]).collect())
        .await
        .unwrap();
    let range = |prefix: &str, after: Option<&str>, descending, limit| {
        read_bodies(
            ports,
            Range { prefix: prefix.into(), after: after.map(Into::into), descending, ..Range::new("part", limit) },
        )
    };
    assert_eq!(range("", None, false, 10).await, sorts);
    assert_eq!(range("", Some("a/3"), true, 2).await, ["a/2", "a/1"]);
    assert_eq!(range("", Some("a/25"), false, 2).await, ["a/3", "b"]);
    assert_eq!(range("a/", Some("a/1"), false, 10).await, ["a/2", "a/3"]);
    assert_eq!(range("a/", None, true, 1).await, ["a/3"]);
    assert_eq!(range("a/", Some("z"), false, 10).await, [""; 0]);
}

async fn range_paginates_past_one_megabyte(ports: &Ports, _: &FakeClock) {
    let random_text: String = std::iter::repeat_with(fastrand::alphanumeric).take(300_000).collect();
    ports.store.put_all((0..8).map(|n| build_item(&n.to_string(), &random_text)).collect()).await.unwrap();
    assert_eq!(read_bodies(ports, Range::new("part", 7)).await.len(), 7);
}

async fn index_entries_are_updated_with_their_item(ports: &Ports, _: &FakeClock) {
    let listed = async |index, part: &str| ports.store.index_range(index, Range::new(part, 10)).await.unwrap();
    for &index in Index::ALL {
        let build_indexed_item =
            |part: &str| Item { index_entries: vec![(index, Key::new(part, "1"))], ..build_item("a", "x") };
        ports.store.put_all(vec![build_indexed_item("queued")]).await.unwrap();
        assert_eq!(listed(index, "queued").await, [IndexEntry { sort: "1".into(), item_key: build_key("a") }]);

        ports
            .store
            .commit(vec![Write::Put(build_indexed_item("running"), WriteCondition::Unconditional)])
            .await
            .unwrap();
        assert_eq!((listed(index, "queued").await.len(), listed(index, "running").await.len()), (0, 1));

        ports.store.commit(vec![Write::Delete(build_key("a"), WriteCondition::Unconditional)]).await.unwrap();
        assert_eq!(listed(index, "running").await, []);
    }
}

async fn scan_lists_each_unexpiring_item_once(ports: &Ports, clock: &FakeClock) {
    let build_item = |index: usize| Item {
        key: Key::new(format!("part-{}", index % 3), index.to_string()),
        expires_at: index.is_multiple_of(2).then(|| clock.now() + MINUTE),
        ..build_item("", "{}")
    };
    let items: Vec<_> = (0..20).map(build_item).collect();
    ports.store.put_all(items.clone()).await.unwrap();
    ports
        .store
        .update_counter(CounterUpdate { key: build_key("counter"), amount: 1, max_value: None, expires_at: None })
        .await
        .unwrap();
    let mut expected: Vec<_> =
        items.into_iter().filter(|item| item.expires_at.is_none()).map(|item| item.key).collect();
    expected.sort();
    for limit in [1, 5, 100] {
        let mut page = ports.store.scan_unexpiring(None, limit).await.unwrap();
        let mut keys = page.keys;
        while page.next.is_some() {
            page = ports.store.scan_unexpiring(page.next, limit).await.unwrap();
            keys.extend(page.keys);
        }
        keys.sort();
        assert_eq!(keys, expected, "limit {limit}");
    }
}

async fn dynamodb_size_limits_are_enforced(ports: &Ports, _: &FakeClock) {
    let writes = |count: usize, size: usize| {
        (0..count).map(|n| build_insert(&format!("{size}/{n}"), &"x".repeat(size))).collect()
    };
    let duplicate_keys = vec![build_insert("a", "x"), build_insert("a", "y")];
    for oversized in
        [writes(101, 1), writes(1, 400 * 1024), writes(11, 390 * 1024), duplicate_keys, vec![build_insert("", "x")]]
    {
        assert_matches!(ports.store.commit(oversized).await, Err(StoreError::OverLimit(_)));
    }
    for allowed in [writes(100, 1), writes(9, 398 * 1024)] {
        ports.store.commit(allowed).await.unwrap();
    }
}

async fn counter_never_exceeds_its_ceiling(ports: &Ports, _: &FakeClock) {
    assert_eq!(ports.store.update_counter(build_increment(6, Some(5))).await.unwrap(), CounterResult::Rejected(0));
    let counts = join_all((0..12).map(|_| ports.store.update_counter(build_increment(1, Some(5))))).await;
    assert_eq!(counts.iter().filter(|count| matches!(count, Ok(CounterResult::Applied(_)))).count(), 5);
    assert_eq!(ports.store.update_counter(build_increment(-2, None)).await.unwrap(), CounterResult::Applied(3));
    assert_eq!(ports.store.update_counter(build_increment(3, Some(5))).await.unwrap(), CounterResult::Rejected(3));
}

async fn message_is_redelivered_until_acknowledged(ports: &Ports, clock: &FakeClock) {
    ports.queues.send(Queue::Events, vec![build_message("one"), build_message("two")]).await.unwrap();
    let first = receive_events(ports, QueueSide::Main).await;
    assert_eq!((first.len(), receive_events(ports, QueueSide::Main).await.len()), (2, 0));
    assert_eq!(ports.queues.get_depth(Queue::Events, QueueSide::Main).await.unwrap(), 2);
    assert_eq!(ports.queues.get_depth(Queue::Work, QueueSide::Main).await.unwrap(), 0);

    ports.queues.acknowledge(Queue::Events, QueueSide::Main, vec![first[0].receipt.clone()]).await.unwrap();
    clock.advance(3 * MINUTE);
    let redelivered: Vec<_> =
        receive_events(ports, QueueSide::Main).await.into_iter().map(|message| message.body).collect();
    assert_eq!(redelivered, [first[1].body.clone()]);
}

async fn delayed_message_is_invisible_until_its_delay_ends(ports: &Ports, clock: &FakeClock) {
    let after = |seconds| vec![OutgoingMessage { delay: Duration::from_secs(seconds), ..build_message("later") }];
    assert!(ports.queues.send(Queue::Events, after(901)).await.is_err());
    ports.queues.send(Queue::Events, after(30)).await.unwrap();
    clock.advance(Duration::from_secs(29));
    assert!(receive_events(ports, QueueSide::Main).await.is_empty());
    clock.advance(Duration::from_secs(1));
    assert_eq!(receive_events(ports, QueueSide::Main).await.len(), 1);
}

async fn message_moves_to_dead_letter_queue_at_receive_limit(ports: &Ports, clock: &FakeClock) {
    ports.queues.send(Queue::Events, vec![build_message("poison")]).await.unwrap();
    for _ in 0..MAX_RECEIVE_COUNT {
        assert_eq!(receive_events(ports, QueueSide::Main).await.len(), 1);
        clock.advance(3 * MINUTE);
    }
    assert!(receive_events(ports, QueueSide::Main).await.is_empty());
    assert_eq!(ports.queues.get_depth(Queue::Events, QueueSide::DeadLetter).await.unwrap(), 1);
    assert_eq!(receive_events(ports, QueueSide::DeadLetter).await[0].body, "poison");
}

async fn send_splits_large_batches(ports: &Ports, _: &FakeClock) {
    let sizes = [400_000; 4].into_iter().chain([1; 21]);
    ports.queues.send(Queue::Events, sizes.map(|size| build_message(&"x".repeat(size))).collect()).await.unwrap();
    assert_eq!(ports.queues.get_depth(Queue::Events, QueueSide::Main).await.unwrap(), 25);
    assert!(ports.queues.send(Queue::Events, vec![build_message(&"x".repeat(MAX_MESSAGE_BYTES + 1))]).await.is_err());
}

async fn blobs_store_arbitrary_bytes(ports: &Ports, _: &FakeClock) {
    let bytes: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    ports.blobs.put("payloads/a", bytes.clone()).await.unwrap();
    assert!(ports.blobs.get("payloads/a").await.unwrap() == Some(bytes));
    assert_eq!(ports.blobs.get("payloads/b").await.unwrap(), None);
}

async fn blobs_are_removed_by_prefix(ports: &Ports, _: &FakeClock) {
    let names = ["work/1/1/0", "work/1/2/diff", "work/10/1/0"];
    for name in names {
        ports.blobs.put(name, vec![1]).await.unwrap();
    }
    ports.blobs.delete_prefix("work/1/").await.unwrap();
    let remaining = join_all(names.map(async |name| ports.blobs.get(name).await.unwrap().is_some())).await;
    assert_eq!(remaining, [false, false, true]);
}

async fn data_key_unwraps_only_with_its_encryption_context(ports: &Ports, _: &FakeClock) {
    let context = KeyContext { owner: "jira", purpose: "token" };
    let key = ports.keys.generate_data_key(context).await.unwrap();
    assert_eq!(ports.keys.unwrap_data_key(context, &key.wrapped).await.unwrap(), key.plaintext);
    assert_ne!(
        ports.keys.unwrap_data_key(KeyContext { purpose: "webhook", ..context }, &key.wrapped).await.ok(),
        Some(key.plaintext)
    );
    assert_ne!(ports.keys.generate_data_key(context).await.unwrap().plaintext, key.plaintext);
}

async fn start_aws_with_faults(faults: &[(&'static str, AwsFault)]) -> (FakeAws, Ports) {
    let aws = FakeAws::start(FakeClock::new()).await;
    aws.state().faults.extend(faults);
    let ports = aws.get_ports(ROOT_ROLE).await;
    (aws, ports)
}

#[tokio::test]
async fn write_with_lost_response_is_not_reported_as_conflict() {
    let (aws, ports) =
        start_aws_with_faults(&[("PutItem", AwsFault::ResponseLost), ("TransactWriteItems", AwsFault::ResponseLost)])
            .await;
    ports.store.commit(vec![build_insert("a", "a")]).await.unwrap();
    ports.store.commit(vec![build_insert("b", "b"), build_insert("c", "c")]).await.unwrap();
    assert_eq!(read_all_bodies(&ports).await, ["a", "b", "c"]);
    assert!(aws.state().faults.is_empty());
}

#[tokio::test]
async fn conflict_after_lost_response_is_reported_as_unavailable() {
    let (_aws, ports) =
        start_aws_with_faults(&[("PutItem", AwsFault::ResponseLost), ("PutItem", AwsFault::Conflict)]).await;
    assert_matches!(ports.store.commit(vec![build_insert("a", "a")]).await, Err(StoreError::Unavailable(_)));
}

#[tokio::test]
async fn concurrent_transaction_is_reported_as_conflict() {
    let (_aws, ports) =
        start_aws_with_faults(&[("PutItem", AwsFault::Conflict), ("TransactWriteItems", AwsFault::Conflict)]).await;
    for writes in [vec![build_insert("a", "a")], vec![build_insert("a", "a"), build_insert("b", "b")]] {
        assert_matches!(ports.store.commit(writes).await, Err(StoreError::Conflict));
    }
    assert_eq!(read_all_bodies(&ports).await, [""; 0]);
}

#[tokio::test]
async fn increment_with_lost_response_is_not_retried() {
    let (_aws, ports) = start_aws_with_faults(&[("UpdateItem", AwsFault::ResponseLost)]).await;
    assert_matches!(ports.store.update_counter(build_increment(1, None)).await, Err(StoreError::Unavailable(_)));
    assert_eq!(ports.store.update_counter(build_increment(1, None)).await.unwrap(), CounterResult::Applied(2));
}

#[tokio::test]
async fn throttled_calls_and_partial_batches_are_retried() {
    let throttled = ["PutItem", "TransactWriteItems", "UpdateItem", "Query", "BatchGetItem", "SendMessage"];
    let partial = ["BatchWriteItem", "BatchGetItem"];
    let faults =
        [&throttled.map(|call| (call, AwsFault::Throttled))[..], &partial.map(|call| (call, AwsFault::PartialBatch))]
            .concat();
    let (aws, ports) = start_aws_with_faults(&faults).await;

    ports.store.commit(vec![build_insert("a", "a")]).await.unwrap();
    ports.store.commit(vec![build_insert("b", "b"), build_insert("c", "c")]).await.unwrap();
    ports.store.put_all(vec![build_item("d", "d"), build_item("e", "e")]).await.unwrap();
    assert_eq!(ports.store.update_counter(build_increment(1, None)).await.unwrap(), CounterResult::Applied(1));
    assert_eq!(read_all_bodies(&ports).await, ["a", "b", "c", "d", "e"]);
    assert!(ports.store.get(["a", "b", "e"].map(build_key).into()).await.unwrap().iter().all(Option::is_some));
    ports.queues.send(Queue::Events, ["1", "2", "3"].map(build_message).into()).await.unwrap();
    assert_eq!(ports.queues.get_depth(Queue::Events, QueueSide::Main).await.unwrap(), 3);
    assert!(aws.state().faults.is_empty());
}

#[tokio::test]
async fn in_flight_messages_are_redelivered_immediately_after_restart() {
    let (directory, clock) = (tempfile::tempdir().unwrap(), FakeClock::new());
    let open = || beckon_local::LocalBackend::open(directory.path(), clock.clone());
    let before = open().unwrap();
    before.get_ports().queues.send(Queue::Events, vec![build_message("in flight")]).await.unwrap();
    assert_eq!(receive_events(&before.get_ports(), QueueSide::Main).await.len(), 1);
    assert!(open().err().unwrap().to_string().contains("another Beckon is using"));
    drop(before);
    assert_eq!(receive_events(&open().unwrap().get_ports(), QueueSide::Main).await[0].body, "in flight");
}

#[tokio::test]
async fn expiry_cleanup_removes_only_expired_items_and_blobs() {
    let clock = FakeClock::new();
    let Backend::Local(local, _directory) = Backend::start_local(clock.clone()).await else { unreachable!() };
    let ports = local.get_ports();
    let expiring =
        (0..1200).map(|n| Item { expires_at: Some(clock.now() + BLOB_TTL), ..build_item(&n.to_string(), "old") });
    ports.store.put_all(expiring.chain([build_item("kept", "kept")]).collect()).await.unwrap();
    ports.blobs.put("old", vec![1]).await.unwrap();
    clock.advance(BLOB_TTL);
    ports.blobs.put("new", vec![2]).await.unwrap();
    local.delete_expired().await.unwrap();
    assert_eq!(read_all_bodies(&ports).await, ["kept"]);
    assert_eq!((ports.blobs.get("old").await.unwrap(), ports.blobs.get("new").await.unwrap()), (None, Some(vec![2])));
}

#[test]
fn database_from_a_newer_release_is_rejected() {
    let directory = tempfile::tempdir().unwrap();
    drop(beckon_local::LocalBackend::open(directory.path(), Arc::new(SystemClock)).unwrap());
    rusqlite::Connection::open(directory.path().join("beckon.db"))
        .unwrap()
        .pragma_update(None, "user_version", 99)
        .unwrap();
    let error = beckon_local::LocalBackend::open(directory.path(), Arc::new(SystemClock)).err().unwrap();
    assert!(format!("{error:#}").contains("from a newer Beckon"));
}
