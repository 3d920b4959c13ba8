//! Store, queue and blob ports that inject crashes, random faults and deliberate bugs.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::anyhow;
use async_trait::async_trait;
use beckon_domain::Time;
use beckon_engine::lock;
use beckon_engine::ports::*;
use beckon_tests::fakes::interceptor::{self, CallOutcome};
use fastrand::Rng;
use serde_json::{Value, json};

const PROVIDER_CALL: &str = "provider call";

/// A bug that the engine could have, injected to prove that the crash tests would detect it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum InjectedBug {
    /// A webhook returns 200 even if its message was not enqueued.
    RespondBeforeEnqueue,
    /// A message is deleted when it is received.
    AcknowledgeOnReceive,
    /// Items whose partition or sort key has this prefix are written after their commit instead of in it.
    WriteAfterCommit(&'static str),
    /// A report delivery is not marked as possibly sent before it is attempted.
    NeverMarkMaybeSent,
}

/// A write, send, acknowledgement or provider call at which the process can crash.
#[derive(Clone, Debug, PartialEq)]
pub struct CrashPoint {
    /// The role of the function that makes the call.
    pub role: &'static str,
    /// The call and its target, such as `commit claim job`.
    pub operation: String,
    /// The number of earlier calls with the same `role` and `operation`.
    pub occurrence: usize,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Crash {
    /// Crashes just before this point. No other fault is injected, and [`FaultInjector::restart`] completes recovery.
    Isolated(CrashPoint),
    /// Crashes at the point with this index, whose call is applied if `is_applied`. Random faults follow.
    WithRandomFaults { point_index: usize, is_applied: bool },
}

#[derive(Default)]
pub struct FaultState {
    /// The crash points that have been passed, in order.
    pub crash_points: Vec<CrashPoint>,
    crash: Option<Crash>,
    /// Set from a crash until the restart. No write, send or provider call is applied.
    is_crashed: bool,
    /// Calls fail, responses are lost, indexes are stale, and batches are shuffled and contain duplicates.
    pub has_random_faults: bool,
    pub injected_bug: Option<InjectedBug>,
    /// The number of calls that have been made to fail.
    pub failure_count: usize,
    /// The number of commits and sends that have been applied.
    pub applied_count: usize,
    /// The role of each request, batch and tick in progress.
    active_roles: Vec<&'static str>,
    /// Counter updates that no commit or send has used yet.
    unused_counter_updates: Vec<CounterUpdate>,
    /// Outbox effects that the current invocations have committed and not yet sent a message for.
    unsent_effects: Vec<Item>,
    /// The total number of delivery attempts in each stored report.
    report_attempt_counts: HashMap<Key, u64>,
    /// Reports with a delivery attempt that has started and has no recorded result.
    locked_reports: HashSet<Key>,
    previous_index_results: HashMap<String, Vec<IndexEntry>>,
}

impl FaultState {
    fn has_isolated_crash(&self) -> bool {
        matches!(self.crash, Some(Crash::Isolated(_)))
    }

    /// Records a crash point. Returns the outcome of its call if the process crashes there.
    fn pass_crash_point(&mut self, operation: String) -> Option<CallOutcome> {
        // A test's direct call to the engine is not retried, so it has no isolated crash.
        if self.active_roles.is_empty() && !matches!(self.crash, Some(Crash::WithRandomFaults { .. })) {
            return None;
        }
        let role = self.active_roles.last().copied().unwrap_or_default();
        let previous = self.crash_points.iter().rfind(|point| point.role == role && point.operation == operation);
        let point = CrashPoint { role, occurrence: previous.map_or(0, |point| point.occurrence + 1), operation };
        let outcome = match &self.crash {
            Some(Crash::Isolated(target)) if *target == point => Some(CallOutcome::RequestLost),
            Some(Crash::WithRandomFaults { point_index, is_applied }) if *point_index == self.crash_points.len() => {
                self.has_random_faults = true;
                Some(if *is_applied { CallOutcome::ResponseLost } else { CallOutcome::RequestLost })
            }
            _ => None,
        };
        self.crash_points.push(point);
        self.is_crashed = outcome.is_some();
        outcome
    }

    fn record_applied_write(&mut self) {
        self.applied_count += 1;
        self.unused_counter_updates.clear();
    }

    fn record_report_write(&mut self, item: &Item) {
        let report: Value = serde_json::from_str(&item.body).unwrap();
        let attempt_count = report["posts"].as_array().unwrap().iter().filter_map(|post| post["tries"].as_u64()).sum();
        if attempt_count > self.report_attempt_counts.insert(item.key.clone(), attempt_count).unwrap_or(0) {
            self.locked_reports.insert(item.key.clone());
        } else {
            self.locked_reports.remove(&item.key);
        }
    }
}

pub struct FaultInjector {
    inner: Ports,
    state: Mutex<FaultState>,
    rng: Mutex<Rng>,
}

/// Marks a request, batch or tick as in progress until it is dropped.
pub struct InvocationGuard<'a> {
    injector: &'a FaultInjector,
    role: &'static str,
}

impl Drop for InvocationGuard<'_> {
    fn drop(&mut self) {
        let mut state = self.injector.lock_state();
        let index = state.active_roles.iter().rposition(|role| *role == self.role).unwrap();
        state.active_roles.remove(index);
        if !state.is_crashed && state.active_roles.is_empty() {
            state.unused_counter_updates.clear();
            state.unsent_effects.clear();
        }
    }
}

impl FaultInjector {
    /// Also intercepts every call to a fake provider on this thread.
    pub fn new(inner: Ports, seed: u64) -> Arc<Self> {
        let injector = Arc::new(Self { inner, state: Mutex::default(), rng: Mutex::new(Rng::with_seed(seed)) });
        let weak_injector = Arc::downgrade(&injector);
        interceptor::install(move || match weak_injector.upgrade() {
            Some(injector) => injector.decide_write_outcome(PROVIDER_CALL.to_owned()),
            None => CallOutcome::Succeeds,
        });
        injector
    }

    pub fn get_ports(self: &Arc<Self>) -> Ports {
        Ports { store: self.clone(), queues: self.clone(), blobs: self.clone(), ..self.inner.clone() }
    }

    pub fn lock_state(&self) -> MutexGuard<'_, FaultState> {
        lock(&self.state)
    }

    /// Stops all faults, forgets the crash points so far, and schedules `crash`.
    pub fn reset(&self, crash: Option<Crash>) {
        let mut state = self.lock_state();
        state.crash_points.clear();
        state.crash = crash;
        state.is_crashed = false;
        state.has_random_faults = false;
    }

    pub fn has_bug(&self, bug: InjectedBug) -> bool {
        self.lock_state().injected_bug == Some(bug)
    }

    pub fn is_crashed_in_provider_call(&self) -> bool {
        let state = self.lock_state();
        state.is_crashed && state.crash_points.last().is_some_and(|point| point.operation == PROVIDER_CALL)
    }

    pub fn begin_invocation(&self, role: &'static str) -> InvocationGuard<'_> {
        self.lock_state().active_roles.push(role);
        InvocationGuard { injector: self, role }
    }

    /// Ends a crash once every invocation that it interrupted has returned. Returns whether there was a crash.
    ///
    /// Recovery from a crash normally takes minutes, and moving a test's clock would change its results. After an
    /// isolated crash, the timeouts that start recovery are therefore made to elapse immediately.
    pub async fn restart(&self) -> bool {
        if !self.lock_state().is_crashed {
            return false;
        }
        while self.is_crash_in_progress() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        // The guard makes concurrent callers wait until recovery has finished.
        let _recovery = self.begin_invocation("Recovery");
        if self.needs_immediate_recovery() {
            self.revert_unused_counter_updates().await;
            self.expire_report_locks().await;
            self.resend_due_effects().await;
        }
        self.lock_state().is_crashed = false;
        true
    }

    fn is_crash_in_progress(&self) -> bool {
        let state = self.lock_state();
        state.is_crashed && !state.active_roles.is_empty()
    }

    fn needs_immediate_recovery(&self) -> bool {
        let state = self.lock_state();
        state.is_crashed && state.has_isolated_crash()
    }

    /// A crash may leave a gap in the ids and waste permits of the daily cap. Tests refer to exact ids and counts.
    async fn revert_unused_counter_updates(&self) {
        let updates = std::mem::take(&mut self.lock_state().unused_counter_updates);
        for update in updates {
            let inverse = CounterUpdate { amount: -update.amount, max_value: None, ..update };
            self.inner.store.update_counter(inverse).await.unwrap();
        }
    }

    /// An interrupted delivery attempt is retried after two minutes. It stays marked as possibly sent.
    async fn expire_report_locks(&self) {
        let keys = self.lock_state().locked_reports.drain().collect();
        for mut item in self.inner.store.get(keys).await.unwrap().into_iter().flatten() {
            let mut report: Value = serde_json::from_str(&item.body).unwrap();
            for post in report["posts"].as_array_mut().unwrap().iter_mut().filter(|post| post["unsure"] == true) {
                post["not_before"] = json!(self.inner.clock.now());
            }
            item.body = report.to_string();
            self.inner.store.put_all(vec![item]).await.unwrap();
        }
    }

    /// The tick resends the message of an outbox effect that is still stored two minutes after it was due.
    async fn resend_due_effects(&self) {
        let items = std::mem::take(&mut self.lock_state().unsent_effects);
        for item in items {
            let effect: Value = serde_json::from_str(&item.body).unwrap();
            if serde_json::from_value::<Time>(effect["due"].clone()).unwrap() <= self.inner.clock.now() {
                let body = json!({"format": item.format, "message": {"effect": item.key.sort}}).to_string();
                let message = OutgoingMessage { body, ..OutgoingMessage::default() };
                self.inner.queues.send(Queue::Work, vec![message]).await.unwrap();
            }
        }
    }

    /// True with a probability of 1 in `odds` while random faults are enabled.
    fn should_inject(&self, odds: u8) -> bool {
        let has_random_faults = self.lock_state().has_random_faults;
        has_random_faults && lock(&self.rng).u8(..odds) == 0
    }

    fn decide_write_outcome(&self, operation: String) -> CallOutcome {
        let crash_outcome = {
            let mut state = self.lock_state();
            if state.is_crashed { Some(CallOutcome::RequestLost) } else { state.pass_crash_point(operation) }
        };
        let outcome = match crash_outcome {
            Some(outcome) => outcome,
            None if self.should_inject(40) => CallOutcome::RequestLost,
            None if self.should_inject(40) => CallOutcome::ResponseLost,
            None => return CallOutcome::Succeeds,
        };
        self.lock_state().failure_count += 1;
        outcome
    }

    async fn intercept_write<T, E: From<anyhow::Error>>(
        &self,
        operation: String,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        match self.decide_write_outcome(operation) {
            CallOutcome::Succeeds => return call.await,
            CallOutcome::ResponseLost => drop(call.await),
            CallOutcome::RequestLost => {}
        }
        Err(anyhow!("injected write failure").into())
    }

    /// Reads succeed during an isolated crash, which does not affect what is stored. A request that crashes after its
    /// last commit then still returns its response, which a real client would get by reading the resource again.
    async fn intercept_read<T, E: From<anyhow::Error>>(
        &self,
        call: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let is_unavailable = {
            let state = self.lock_state();
            state.is_crashed && !state.has_isolated_crash()
        };
        if is_unavailable || self.should_inject(100) {
            self.lock_state().failure_count += 1;
            return Err(anyhow!("injected read failure").into());
        }
        call.await
    }

    async fn intercept_commit(&self, writes: Vec<Write>) -> Result<(), StoreError> {
        let operation = describe_operation("commit", writes.iter().map(Write::key));
        let list_items = |record_type: &str| {
            Vec::from_iter(writes.iter().filter_map(|write| match write {
                Write::Put(item, _) if get_record_type(&item.key) == record_type => Some(item.clone()),
                _ => None,
            }))
        };
        let reports = list_items("report");
        let effects = list_items("effect");
        self.intercept_write(operation, self.inner.store.commit(writes)).await?;
        let mut state = self.lock_state();
        state.record_applied_write();
        state.unsent_effects.extend(effects);
        reports.iter().for_each(|item| state.record_report_write(item));
        Ok(())
    }
}

/// Returns the first segment of the key's partition.
pub fn get_record_type(key: &Key) -> &str {
    key.partition.split(['/', ':']).next().unwrap_or_default()
}

fn describe_operation<'a>(call: &str, keys: impl IntoIterator<Item = &'a Key>) -> String {
    let mut record_types: Vec<_> = keys.into_iter().map(get_record_type).collect();
    record_types.sort_unstable();
    record_types.dedup();
    format!("{call} {}", record_types.join(" "))
}

#[async_trait]
impl Store for FaultInjector {
    async fn get(&self, keys: Vec<Key>) -> Result<Vec<Option<Item>>, StoreError> {
        self.intercept_read(self.inner.store.get(keys)).await
    }

    async fn range(&self, range: Range) -> Result<Vec<Item>, StoreError> {
        self.intercept_read(self.inner.store.range(range)).await
    }

    /// A stale index returns the previous result of the same query.
    async fn index_range(&self, index: Index, range: Range) -> Result<Vec<IndexEntry>, StoreError> {
        let query = format!("{index} {range:?}");
        let current = self.intercept_read(self.inner.store.index_range(index, range)).await?;
        let previous = self.lock_state().previous_index_results.insert(query, current.clone());
        Ok(if self.should_inject(4) { previous.unwrap_or_default() } else { current })
    }

    async fn scan_unexpiring(&self, after: Option<Key>, limit: usize) -> Result<KeyPage, StoreError> {
        self.intercept_read(self.inner.store.scan_unexpiring(after, limit)).await
    }

    async fn commit(&self, mut writes: Vec<Write>) -> Result<(), StoreError> {
        let injected_bug = self.lock_state().injected_bug;
        let mut deferred_writes = Vec::new();
        match injected_bug {
            Some(InjectedBug::WriteAfterCommit(prefix)) => {
                let has_prefix = |key: &Key| key.partition.starts_with(prefix) || key.sort.starts_with(prefix);
                deferred_writes.extend(writes.extract_if(.., |write| has_prefix(write.key())));
            }
            Some(InjectedBug::NeverMarkMaybeSent) => {
                for write in &mut writes {
                    if let Write::Put(item, _) = write {
                        item.body = item.body.replace(r#""unsure":true"#, r#""unsure":false"#);
                    }
                }
            }
            _ => {}
        }
        self.intercept_commit(writes).await?;
        if deferred_writes.is_empty() { Ok(()) } else { self.intercept_commit(deferred_writes).await }
    }

    async fn put_all(&self, items: Vec<Item>) -> Result<(), StoreError> {
        if items.is_empty() {
            return Ok(());
        }
        let operation = describe_operation("put", items.iter().map(|item| &item.key));
        self.intercept_write(operation, self.inner.store.put_all(items)).await
    }

    async fn update_counter(&self, update: CounterUpdate) -> Result<CounterResult, StoreError> {
        let operation = describe_operation("increment", [&update.key]);
        let result = self.intercept_write(operation, self.inner.store.update_counter(update.clone())).await?;
        if let CounterResult::Applied(_) = result {
            self.lock_state().unused_counter_updates.push(update);
        }
        Ok(result)
    }
}

#[async_trait]
impl Queues for FaultInjector {
    async fn send(&self, queue: Queue, mut messages: Vec<OutgoingMessage>) -> anyhow::Result<()> {
        if self.should_inject(5) {
            messages.extend(messages.first().cloned());
        }
        match self.intercept_write(format!("send {queue}"), self.inner.queues.send(queue, messages.clone())).await {
            Ok(()) => {
                let mut state = self.lock_state();
                state.record_applied_write();
                state
                    .unsent_effects
                    .retain(|item| !messages.iter().any(|message| message.body.contains(&item.key.sort)));
            }
            Err(_) if self.has_bug(InjectedBug::RespondBeforeEnqueue) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    async fn receive(&self, queue: Queue, side: QueueSide, max_count: usize) -> anyhow::Result<Vec<IncomingMessage>> {
        let mut batch = self.inner.queues.receive(queue, side, max_count).await?;
        if self.has_bug(InjectedBug::AcknowledgeOnReceive) {
            let receipts = batch.iter().map(|message| message.receipt.clone()).collect();
            self.inner.queues.acknowledge(queue, side, receipts).await?;
        }
        if self.should_inject(2) {
            batch.extend(batch.first().cloned());
            lock(&self.rng).shuffle(&mut batch);
        }
        Ok(batch)
    }

    async fn acknowledge(&self, queue: Queue, side: QueueSide, receipts: Vec<String>) -> anyhow::Result<()> {
        if receipts.is_empty() {
            return Ok(());
        }
        self.intercept_write(format!("acknowledge {queue}"), self.inner.queues.acknowledge(queue, side, receipts)).await
    }

    async fn get_depth(&self, queue: Queue, side: QueueSide) -> anyhow::Result<u64> {
        self.inner.queues.get_depth(queue, side).await
    }
}

#[async_trait]
impl Blobs for FaultInjector {
    async fn put(&self, name: &str, bytes: Vec<u8>) -> anyhow::Result<()> {
        self.intercept_write("put blob".to_owned(), self.inner.blobs.put(name, bytes)).await
    }

    async fn get(&self, name: &str) -> anyhow::Result<Option<Vec<u8>>> {
        self.intercept_read(self.inner.blobs.get(name)).await
    }

    async fn delete_prefix(&self, prefix: &str) -> anyhow::Result<()> {
        self.intercept_write("delete blobs".to_owned(), self.inner.blobs.delete_prefix(prefix)).await
    }
}
