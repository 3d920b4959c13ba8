//! Tests of a job's lease and result.

use std::time::Duration;

use proptest::prelude::*;
use serde_json::json;

use super::concurrency::SemaphoreState;
use super::*;
use crate::id::{JobId, TicketId};
use crate::test_support::{build_config, build_ticket, seeded_config, time_at};
use crate::util::validation::parse;

const LEASE_DURATION: Duration = Duration::from_secs(180);

fn build_job(id: JobId) -> Job {
    let action = parse(json!({"kind": "workflow", "workflow": "fix"})).unwrap();
    draft_jobs(&build_config(), &action, Some(&build_ticket()), Default::default(), None)
        .unwrap()
        .into_jobs(id, time_at(0))
        .remove(0)
}

fn build_fence(epoch: u32) -> Fence<'static> {
    Fence { agent: "builder", epoch }
}

#[test]
fn an_unstarted_lease_is_requeued_and_its_epoch_is_superseded() {
    let mut job = build_job(JobId(1));
    job.lease("builder", time_at(0), LEASE_DURATION).unwrap();
    job.expire(time_at(60));
    assert!(job.is_ready());
    job.lease("builder", time_at(61), LEASE_DURATION).unwrap();
    let expected_error = InvalidJobTransition::Superseded { epoch: 1, current_epoch: 2 };
    assert_eq!(job.start(build_fence(1), time_at(62), LEASE_DURATION), Err(expected_error));
    assert_eq!(job.start(build_fence(2), time_at(62), LEASE_DURATION), Ok(()));
}

#[test]
fn a_cancelled_job_keeps_its_lease_until_the_runner_has_stopped() {
    let mut job = build_job(JobId(1));
    job.lease("builder", time_at(0), LEASE_DURATION).unwrap();
    job.start(build_fence(1), time_at(1), LEASE_DURATION).unwrap();
    job.cancel(time_at(2)).unwrap();
    assert_eq!(
        job.heartbeat(build_fence(1), time_at(3), LEASE_DURATION),
        Err(InvalidJobTransition::State(JobState::Cancelled))
    );
    assert!(job.lease_until.is_some());
    job.release(build_fence(1), time_at(4)).unwrap();
    assert_eq!((job.state, job.lease_until), (JobState::Cancelled, None));
}

#[test]
fn a_long_result_is_truncated_with_a_marker() {
    let long = JobResult { files: vec!["src/lib.rs".to_owned(); 5000], ..JobResult::new(Verdict::Succeeded, "") };
    let result = JobResult { summary: "é".repeat(100_000), ..long }.normalize().unwrap();
    assert!(serde_json::to_string(&result).unwrap().len() < 70 * 1024);
    assert!(result.files.last().unwrap().ends_with("more left out]"));
}

proptest! {
    #![proptest_config(seeded_config())]
    #[test]
    fn a_job_starts_once_and_a_ticket_has_one_lease_for_any_call_sequence(
        steps in prop::collection::vec((0usize..2, 0u8..7, 1u32..4, 0i64..120), 0..80),
    ) {
        let mut jobs = [build_job(JobId(1)), build_job(JobId(2))];
        let mut semaphore = SemaphoreState::new(ConcurrencyScope::Ticket(TicketId::default()));
        let mut now = 0;
        for (job_index, step, epoch, elapsed_seconds) in steps {
            now += elapsed_seconds;
            let job = &mut jobs[job_index];
            let before = job.clone();
            let outcome = match step {
                0 if semaphore.can_admit(job, Some(1)) => job.lease("builder", time_at(now), LEASE_DURATION),
                1 => job.start(build_fence(epoch), time_at(now), LEASE_DURATION),
                2 => job.heartbeat(build_fence(epoch), time_at(now), LEASE_DURATION),
                3 => {
                    let result = JobResult::new(Verdict::Succeeded, now.to_string());
                    job.complete(build_fence(epoch), result, time_at(now), LEASE_DURATION)
                }
                4 => job.release(build_fence(epoch), time_at(now)),
                5 if elapsed_seconds < 20 => job.cancel(time_at(now)),
                _ => { job.expire(time_at(now)); Ok(()) }
            };
            semaphore.on_job_changed(false, job);
            if outcome.is_err() || ((1..=4).contains(&step) && epoch != before.epoch) {
                prop_assert_eq!(&*job, &before);
            }
            if before.state.is_terminal() {
                prop_assert_eq!((job.state, &job.result), (before.state, &before.result));
            }
            if before.started_at.is_some() {
                prop_assert_eq!((job.started_at, job.epoch), (before.started_at, before.epoch));
            }
            prop_assert!(jobs.iter().filter(|job| job.lease_until.is_some()).count() <= 1);
        }
    }
}
