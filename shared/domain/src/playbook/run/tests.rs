//! Tests of a run's steps and transitions.

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::config::resources::{Action, Workflow};
use crate::id::{JobId, RunId};
use crate::job::{Job, JobResult, JobState, Verdict};
use crate::origin::JobOrigin;
use crate::playbook::assignment::PlaybookDraft;
use crate::test_support::{build_config, build_ticket, put_resource, seeded_config, time_at};

fn build_run() -> (Run, Config) {
    let mut config = build_config();
    put_resource::<Workflow>(&mut config, crate::config::defaults::VALIDATION_WORKFLOW, json!({"prompt": "Check it."}));
    let steps = json!([{"workflow": "fix"}, {"wait": "Look at it."}, {"workflow": "fix", "rework": true}]);
    put_resource::<Playbook>(&mut config, "bug-fix", json!({"steps": steps}));
    let draft =
        PlaybookDraft::new(&config, &Action::default(), &build_ticket(), time_at(0), JobOrigin::default()).unwrap();
    (Run::new(RunId(1), &config.playbooks["bug-fix"], draft.assignment, &config, time_at(0)), config)
}

/// Ends the current step's job in `state`, as the engine would.
fn finish_step(run: &mut Run, config: &Config, state: JobState) -> Job {
    let mut job =
        run.draft_step_job(config).unwrap().into_jobs(JobId(run.attempts.len() as u64 + 1), time_at(0)).remove(0);
    run.job = Some(job.id);
    job.state = state;
    job.result = Some(JobResult::new(Verdict::Succeeded, ""));
    run.on_job_changed(&job, &config.settings, time_at(0));
    if run.has_finished_steps() {
        assert!(run.conclude_steps(&[], time_at(0)).is_none());
    }
    job
}

#[test]
fn a_wait_does_not_expire_during_a_pause_and_restarts_after_it() {
    let (mut run, config) = build_run();
    run.halt("It was lost.".to_owned(), &config.settings, time_at(0));
    let deadline = run.get_deadline().unwrap();
    run.pause().unwrap();
    run.expire(deadline);
    run.resume(None, &config.settings, deadline).unwrap();
    assert_eq!(
        (run.state(), run.get_deadline()),
        (RunState::Paused, Some(deadline + config.settings.get_wait_timeout()))
    );
}

#[test]
fn validation_takes_the_last_role_and_rework_sees_its_findings() {
    let (mut run, config) = build_run();
    finish_step(&mut run, &config, JobState::Succeeded);
    run.resume(Some("Fine."), &config.settings, time_at(0)).unwrap();
    finish_step(&mut run, &config, JobState::Succeeded);
    let validation = finish_step(&mut run, &config, JobState::Failed);
    assert_eq!(validation.spec.role.as_deref(), Some("engineer"));

    let previous_results = run.draft_step_job(&config).unwrap().spec.previous_results;
    assert_eq!(
        (run.step_index, previous_results[1].note.as_deref(), previous_results[3].job),
        (2, Some("Fine."), Some(validation.id))
    );
}

proptest! {
    #![proptest_config(seeded_config())]
    #[test]
    fn without_a_rerun_a_run_is_bounded_and_its_end_is_final(operations in prop::collection::vec(0u8..9, 0..60)) {
        let (mut run, config) = build_run();
        for (hours, choice) in (0..).zip(operations) {
            let (before, now) = (run.clone(), time_at(hours * 3600));
            let outcome = match choice {
                0..=4 if run.is_runnable() => {
                    let fails = choice > 1 && run.steps[run.step_index].validates;
                    finish_step(&mut run, &config, if fails { JobState::Failed } else { JobState::Succeeded });
                    Ok(())
                }
                5 => run.pause(),
                6 | 7 => run.resume(None, &config.settings, now),
                _ => { run.expire(now); Ok(()) }
            };
            if outcome.is_err() || before.result.is_some() {
                prop_assert_eq!(&run, &before);
            }
            prop_assert!(run.attempts.len() <= 4 + 2 * config.settings.max_rework as usize);
            if run.result.as_ref().is_some_and(RunResult::resolves_ticket) {
                prop_assert_eq!(run.list_latest_attempts().filter(|last| last.state == JobState::Succeeded).count(), 4);
            }
        }
    }
}
