//! Runs a test with a crash injected at one of its writes, sends, acknowledgements or provider calls.
//!
//! Each test runs once without faults, which lists its crash points, and then in two modes:
//!
//! - **Isolated crashes.** The interrupted request, batch or tick is retried, and all of the test's assertions must
//!   hold. `BECKON_CRASH_POINTS` sets the number of crash points for each test.
//! - **A crash followed by random faults.** Responses are lost, indexes are stale and messages are duplicated, so the
//!   test only serves as a workload. `BECKON_FAULT_RUNS` sets the number of these runs for each test.
//!
//! The global invariants must hold after every run.

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use beckon_domain::util::time::MINUTE;
use futures::FutureExt;

use super::fault_injection::{Crash, CrashPoint, InjectedBug};
use super::invariants::check_invariants;
use super::test_app::TestApp;

const DEFAULT_CRASH_POINT_COUNT: usize = 3;
const DEFAULT_FAULT_RUN_COUNT: usize = 1;

/// Why a crash in one function correctly changes what a test asserts. That function gets no isolated crash in the test.
#[derive(Clone, Copy, Debug)]
pub enum CrashExemption {
    /// Statistics and backlog counts are written after the matcher's commit, so a crash can lose or repeat a count.
    BestEffortStatistics,
    /// The daily cap's permits are taken before the matcher's commit, so a crash can waste some.
    WastedDailyCapPermits,
    /// A redelivered event repeats its lookup, and the test makes only one lookup fail.
    RepeatedLookup,
    /// The last rejected webhook of a connection is recorded at most once a minute, and not retried.
    BestEffortRejectionRecord,
    /// Outbound webhooks are delivered at least once, and the test counts them.
    AtLeastOnceDelivery,
    /// An e-mail or a Teams message that may have been sent is not sent again.
    AtMostOnceDelivery,
    /// An interrupted poll is repeated only after its lease has expired.
    PollLease,
    /// An interrupted model call is not repeated. The request gets the menu, and a report its plain summary.
    SingleModelCall,
    /// A dead letter that the tick was collecting is collected again only after its visibility timeout.
    DeadLetterVisibilityTimeout,
    /// A request has several effects, such as commits or model calls, so its retry has a different response.
    NonAtomicRequest,
}

impl CrashExemption {
    fn get_role(self) -> &'static str {
        match self {
            Self::BestEffortStatistics | Self::WastedDailyCapPermits | Self::RepeatedLookup => "Matcher",
            Self::BestEffortRejectionRecord => "Ingress",
            Self::AtLeastOnceDelivery | Self::AtMostOnceDelivery | Self::PollLease => "Worker",
            Self::DeadLetterVisibilityTimeout => "Tick",
            Self::SingleModelCall => "Decide",
            Self::NonAtomicRequest => "Api",
        }
    }
}

pub fn run_crash_test(test: impl AsyncFn(&TestApp), exemptions: &[CrashExemption]) {
    let points = list_crash_points(&test, None);
    let is_exempt = |point: &CrashPoint| exemptions.iter().any(|exemption| exemption.get_role() == point.role);
    let candidates = points.iter().filter(|point| !is_exempt(point)).cloned().collect();
    let mut crashes = select_isolated_crashes(candidates, read_count("BECKON_CRASH_POINTS", DEFAULT_CRASH_POINT_COUNT));
    crashes.extend(select_crashes_with_faults(points.len(), read_count("BECKON_FAULT_RUNS", DEFAULT_FAULT_RUN_COUNT)));
    let mut failures = Vec::new();
    for crash in &crashes {
        println!("running with {crash:?}");
        if let Err(error) = run_with_crash(&test, crash, None) {
            failures.push(format!("{crash:?}: {error}"));
        }
    }
    assert!(failures.is_empty(), "{} of {} crashes failed:\n{}", failures.len(), crashes.len(), failures.join("\n"));
}

fn read_count(variable: &str, default: usize) -> usize {
    std::env::var(variable).map_or(default, |count| count.parse().expect(variable))
}

/// Spreads `count` indexes evenly over `0..length`. They are biased to the end, because tests begin with similar setup.
fn spread_indexes(length: usize, count: usize) -> impl Iterator<Item = usize> {
    let count = count.min(length);
    (1..=count).map(move |position| length * (3 * position - 1) / (3 * count))
}

/// Selects `count` of `points`. Distinct operations come first, and saving the configuration comes last.
pub fn select_isolated_crashes(points: Vec<CrashPoint>, count: usize) -> Vec<Crash> {
    let mut operations = HashSet::new();
    let (mut preferred, others): (Vec<_>, Vec<_>) = points.into_iter().rev().partition(|point| {
        !point.operation.split(' ').any(|word| word == "config")
            && operations.insert((point.role, point.operation.clone()))
    });
    preferred.reverse();
    let mut selected: Vec<_> = spread_indexes(preferred.len(), count).map(|index| &preferred[index]).collect();
    selected.extend(spread_indexes(others.len(), count - selected.len()).map(|index| &others[index]));
    selected.into_iter().cloned().map(Crash::Isolated).collect()
}

/// Selects `count` crashes, each before or after the call at one of `point_count` points is applied.
pub fn select_crashes_with_faults(point_count: usize, count: usize) -> impl Iterator<Item = Crash> {
    spread_indexes(2 * point_count, count)
        .map(|index| Crash::WithRandomFaults { point_index: index / 2, is_applied: index % 2 == 1 })
}

/// Runs `future` on a new runtime, so that no task outlives it.
fn block_on<T>(future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(Box::pin(future))
}

async fn start_app(crash: Option<&Crash>, injected_bug: Option<InjectedBug>) -> TestApp {
    let seed = match crash {
        Some(Crash::WithRandomFaults { point_index, is_applied }) => 2 * *point_index as u64 + u64::from(*is_applied),
        _ => 0,
    };
    let app = TestApp::start_with_faults(seed).await;
    app.server().fault_injector().reset(crash.cloned());
    app.server().fault_injector().lock_state().injected_bug = injected_bug;
    app
}

/// Runs `test` without a crash.
pub fn list_crash_points(test: &impl AsyncFn(&TestApp), injected_bug: Option<InjectedBug>) -> Vec<CrashPoint> {
    block_on(async {
        let app = start_app(None, injected_bug).await;
        Box::pin(test(&app)).await;
        app.server().fault_injector().lock_state().crash_points.clone()
    })
}

/// Returns the failed assertion or the violated invariant, if any.
pub fn run_with_crash(
    test: &impl AsyncFn(&TestApp),
    crash: &Crash,
    injected_bug: Option<InjectedBug>,
) -> Result<(), String> {
    let run = async {
        let app = start_app(Some(crash), injected_bug).await;
        if let Crash::Isolated(_) = crash {
            Box::pin(test(&app)).await;
            app.server().fault_injector().reset(None);
            app.server().clock.advance(MINUTE);
            app.drain_queues().await;
        } else {
            // Random faults change ids, counts and timing, so the test may stop at any of its assertions.
            let _ = AssertUnwindSafe(Box::pin(test(&app))).catch_unwind().await;
            recover_from_random_faults(&app).await;
        }
        restore_admin_token(&app).await;
        check_invariants(&app).await
    };
    catch_unwind(AssertUnwindSafe(|| block_on(run))).unwrap_or_else(|panic| {
        let message = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(format!("the test panicked: {}", message.unwrap_or_default()))
    })
}

/// Runs long enough for a message to reach its receive limit, and for a possibly sent reply to be checked.
async fn recover_from_random_faults(app: &TestApp) {
    const TICK_COUNT: usize = 12;
    const TICKS_WITH_FAULTS: usize = 2;
    for index in 0..TICK_COUNT {
        app.server().fault_injector().reset(None);
        app.server().fault_injector().lock_state().has_random_faults = index < TICKS_WITH_FAULTS;
        app.advance_clock(4 * MINUTE).await;
    }
}

/// The test may have stopped while the admin token was revoked. Only a changed token is adopted again.
async fn restore_admin_token(app: &TestApp) {
    for token in ["a-temporary-admin-token", &app.token] {
        app.server().engine("Api").tokens().adopt_first_token(token).await.unwrap();
    }
}
