//! The crash tests detect injected bugs. `harness::crash_test` describes how every other test is run with crashes.

use serde_json::json;

use crate::harness::crash_test::{
    list_crash_points, run_with_crash, select_crashes_with_faults, select_isolated_crashes,
};
use crate::harness::fault_injection::InjectedBug;
use crate::harness::test_app::TestApp;

async fn complete_job_and_expect_one_reply(app: &TestApp) {
    app.connect_jira().await;
    app.save_rule("bugs", json!({})).await;
    app.deliver_jira_webhook(&app.jira.create_bug("ENG-1")).await;
    assert_eq!(app.complete_all_jobs().await, ["ENG-1"]);
    assert_eq!(app.jira.list_replies("ENG-1").len(), 1, "expected one reply");
}

#[test]
fn job_is_completed_and_reported_once_after_a_crash_at_any_point() {
    let test = complete_job_and_expect_one_reply;
    for crash in select_isolated_crashes(list_crash_points(&test, None), usize::MAX) {
        assert_eq!(run_with_crash(&test, &crash, None), Ok(()), "{crash:?}");
    }
}

#[test]
fn failed_assertion_after_an_isolated_crash_fails_the_test() {
    let test = complete_job_and_expect_one_reply;
    let bug = Some(InjectedBug::WriteAfterCommit("effect"));
    let crashes = select_isolated_crashes(list_crash_points(&test, bug), usize::MAX);
    let mut errors = crashes.iter().filter_map(|crash| run_with_crash(&test, crash, bug).err());
    assert!(errors.any(|error| error.contains("expected one reply")));
}

#[test]
fn each_injected_bug_violates_an_invariant() {
    let test = complete_job_and_expect_one_reply;
    for (bug, expected_error) in [
        (InjectedBug::RespondBeforeEnqueue, "There is no record of it"),
        (InjectedBug::AcknowledgeOnReceive, "There is no record of it"),
        (InjectedBug::WriteAfterCommit("claim/"), "duplicate start"),
        (InjectedBug::WriteAfterCommit("job"), "which does not exist"),
        (InjectedBug::WriteAfterCommit("effect"), "pending report has no send effect"),
        (InjectedBug::NeverMarkMaybeSent, "duplicate reply"),
    ] {
        let crashes = select_crashes_with_faults(list_crash_points(&test, Some(bug)).len(), usize::MAX);
        let mut errors = crashes.filter_map(|crash| run_with_crash(&test, &crash, Some(bug)).err());
        assert!(errors.any(|error| error.contains(expected_error)), "{bug:?} was not detected");
    }
}
