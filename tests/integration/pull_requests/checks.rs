//! Follow-ups for failed checks and conflicts, and their limits.

use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_tests::fakes::code_host::CheckState::{Failed, Passed, Pending};
use beckon_tests::fakes::code_host::{CodeHost, PullRequest, ReviewState};
use beckon_tests::fakes::server::to_text;
use serde_json::json;

use super::fixture::{Fixture, assert_contains_all, assert_contains_none};
use super::simulated_runner::build_proposal;
use crate::harness::test_app::TestApp;

code_host_tests! {
    both_hosts:
        failed_checks_start_one_follow_up_after_all_have_ended,
        conflict_is_resolved_by_merging_the_base,
        rule_on_checks_of_beckons_commits_stops_at_max_attempts;
    one_host:
        follow_ups_stop_at_max_attempts_until_a_person_acts,
        follow_up_obeys_guardrails_the_per_run_cap_and_the_merge,
}

async fn save_rule_for_failed_checks<P: CodeHost>(app: &TestApp) {
    app.save_rule("red", json!({"source": P::KIND, "events": "checks_failed"})).await;
}

async fn failed_checks_start_one_follow_up_after_all_have_ended<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    fixture.lock_repository().set_check("main", "audit", Failed, "An advisory is open.");
    let branch = fixture.open_pull_request("ENG-1").await;
    save_rule_for_failed_checks::<P>(app).await;
    let long_log = format!("The first line\n{}assertion failed: tax == 2", "Compiling a crate\n".repeat(20_000));
    {
        let mut repository = fixture.lock_repository();
        repository.set_commit_status(&branch, "external/coverage", Pending, "");
        repository.set_check(&branch, "formatting", Passed, "All files are formatted.");
        repository.set_check(&branch, "unit-tests", Failed, &long_log);
        repository.set_check(&branch, "audit", Failed, "An advisory is open.");
    }
    fixture.wait(5 * MINUTE).await;
    fixture.assert_no_job_is_queued().await;

    fixture.lock_repository().set_commit_status(&branch, "external/coverage", Failed, "Coverage fell by 3%");
    fixture.deliver_webhooks().await;
    let job = fixture.start_job("fix-checks").await;
    let prompt = job.lease.get_prompt();
    assert_contains_all(prompt, &["Description of ENG-1", "unit-tests", "assertion failed: tax == 2"]);
    assert_contains_all(prompt, &["external/coverage", "Coverage fell by 3%"]);
    assert_contains_none(prompt, &["The first line", "All files are formatted", "An advisory", "\x1b", "1234567Z"]);
    assert_eq!(job.get_start_commit(), fixture.lock_repository().branches[&branch]);
    assert_eq!((&job.lease.job["run"], &job.lease.job["plan"]["resume"]), (&json!(1), &json!(true)));
    fixture.assert_no_job_is_queued().await;
    let reasons = app.list_log_reasons("red").await;
    assert!(reasons.contains(&json!("handled_by_run")) && !reasons.contains(&json!("matched")), "{reasons:?}");
    job.complete(&[job.commit(&[("src/tax", "2")])], json!({})).await;
    fixture.publish().await;
    assert_eq!(fixture.lock_repository().read_files(&branch)["src/tax"], "2");
    assert_eq!(app.get("runs/1").await["cost"], 1.0);

    // Only the check that also fails on the base is left.
    fixture.lock_repository().set_check(&branch, "unit-tests", Passed, "");
    fixture.lock_repository().set_check(&branch, "audit", Failed, "An advisory is open.");
    for _ in 0..2 {
        fixture.wait(HOUR).await;
    }
    fixture.assert_no_job_is_queued().await;
    assert_eq!(fixture.find_ticket_comments("ENG-1", "audit").len(), 1);
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);
}

async fn follow_ups_stop_at_max_attempts_until_a_person_acts<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    let branch = fixture.open_pull_request("ENG-1").await;
    let count_reports = || fixture.find_ticket_comments("ENG-1", "max_attempts").len();
    // Fails the check of each new head, and expects `expected_count` follow-ups and then one more report.
    let fail_until_stopped = async |expected_count: usize| {
        let initial_report_count = count_reports();
        for _ in 0..expected_count {
            fixture.finish_check(&branch, Failed).await;
            fixture.run_follow_up("fix-checks").await;
        }
        assert_eq!(count_reports(), initial_report_count);
        for _ in 0..2 {
            fixture.finish_check(&branch, Failed).await;
            fixture.wait(HOUR).await;
        }
        fixture.assert_no_job_is_queued().await;
        assert_eq!(count_reports(), initial_report_count + 1);
        assert_eq!(fixture.get_pull_request().await["needs_person"], true);
    };
    fail_until_stopped(3).await;
    assert_eq!(fixture.get_pull_request().await["attempts"], 3);
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);

    // Neither a stranger's review nor a bot's push resets the count.
    fixture.lock_repository().submit_review(P::STRANGER, 1, ReviewState::ChangesRequested, "Try again.", &[]);
    fixture.lock_repository().commit(P::REVIEW_BOT, &branch, &[("src/format", "formatted")]);
    fixture.finish_check(&branch, Failed).await;
    fixture.assert_no_job_is_queued().await;

    // The follow-up that a person's review or push causes is not counted.
    fixture.save_workspace(json!({"pull_requests": {"max_attempts": 1}})).await;
    fixture.lock_repository().submit_review(P::MAINTAINER, 1, ReviewState::ChangesRequested, "Use the table.", &[]);
    fixture.deliver_webhooks().await;
    assert_contains_all(&fixture.run_follow_up("address-review").await, &["Use the table."]);
    assert_eq!(fixture.get_pull_request().await["attempts"], 0);
    fail_until_stopped(1).await;

    fixture.lock_repository().commit(P::MAINTAINER, &branch, &[("src/hint", "a hint")]);
    fail_until_stopped(2).await;
}

async fn conflict_is_resolved_by_merging_the_base<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    let disabled = json!({"fix_checks": false, "address_reviews": false, "resolve_conflicts": false});
    fixture.save_workspace(json!({"pull_requests": disabled})).await;
    let branch = fixture.open_pull_request("ENG-1").await;
    fixture.lock_repository().commit(P::MAINTAINER, "main", &[("src/ENG-1", "let tax = 0;\n")]);
    fixture.lock_repository().submit_review(P::MAINTAINER, 1, ReviewState::ChangesRequested, "Change it.", &[]);
    fixture.finish_check(&branch, Failed).await;
    fixture.wait(HOUR).await;
    fixture.assert_no_job_is_queued().await;
    fixture.lock_repository().close(P::MAINTAINER, 1);

    // The periodic check has backed off to hours, so only the base's webhook can reveal the conflict in time.
    fixture.save_workspace(json!({})).await;
    let branch = fixture.open_pull_request("ENG-2").await;
    fixture.lock_repository().commit(P::MAINTAINER, "main", &[("src/other", "no conflict")]);
    for _ in 0..10 {
        app.advance_clock(4 * HOUR).await;
    }
    fixture.deliver_webhooks().await;
    fixture.assert_no_job_is_queued().await;
    let base = fixture.lock_repository().commit(P::MAINTAINER, "main", &[("src/ENG-2", "let tax = 0;\n")]);
    for _ in 0..2 {
        fixture.wait(2 * MINUTE).await;
    }
    let job = fixture.start_job("resolve-conflicts").await;
    assert_contains_all(job.lease.get_prompt(), &["Description of ENG-2", "main"]);
    let merge = job.commit_in(P::REPOSITORY, Some(&base), &[("src/ENG-2", "let tax = 3;\n")]);

    // A push by a person meanwhile is kept.
    let pushed = fixture.lock_repository().commit(P::MAINTAINER, &branch, &[("src/note", "a note")]);
    job.complete(std::slice::from_ref(&merge), json!({})).await;
    fixture.publish().await;
    fixture.wait(5 * MINUTE).await;
    fixture.assert_no_job_is_queued().await;
    let repository = fixture.lock_repository();
    assert!([base, pushed, to_text(&merge["head"])].iter().all(|sha| repository.has_commit(&branch, sha)));
}

async fn follow_up_obeys_guardrails_the_per_run_cap_and_the_merge<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    let rule = json!({
        "triggers": [{"source": "jira", "events": "issue_created"}], "guardrails": {"paths": ["src"]},
        "action": {"kind": "playbook", "playbook": "short", "validate": false},
    });
    app.put("rules/bugs", rule).await;
    app.post("rules/bugs/budget", json!({"per_run": 2})).await;
    let branch = fixture.open_pull_request("ENG-1").await;
    fixture.finish_check(&branch, Failed).await;
    let job = fixture.start_job("fix-checks").await;
    assert_eq!(job.lease.job["plan"]["session"]["max_cost"], 1.5);
    let held_job = job.complete(&[job.commit(&[("ci/config", "skip the test")])], json!({"cost": 1.5})).await;
    assert_eq!(held_job["review"]["reasons"], json!(["It changed files outside `paths`: ci/config."]));
    fixture.wait(5 * MINUTE).await;
    fixture.assert_no_job_is_queued().await;
    app.post(&format!("jobs/{}/approve", held_job["id"]), json!({})).await;
    fixture.publish().await;

    fixture.finish_check(&branch, Failed).await;
    fixture.wait(5 * MINUTE).await;
    fixture.assert_no_job_is_queued().await;
    assert_eq!(fixture.find_ticket_comments("ENG-1", "per_run").len(), 1);
    assert_eq!(fixture.get_pull_request().await["cost"], 2.0);
    fixture.lock_repository().merge(P::MAINTAINER, 1);
    fixture.deliver_webhooks().await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["resolved", "Done"]);

    // The pull request is merged just before the push, and its webhook has not arrived.
    let branch = fixture.open_pull_request("ENG-2").await;
    fixture.finish_check(&branch, Failed).await;
    let job = fixture.start_job("fix-checks").await;
    job.complete(&[job.commit(&[("src/late", "late")])], json!({})).await;
    let publication = fixture.start_next_job().await;
    fixture.lock_repository().merge(P::MAINTAINER, 2);
    publication.publish().await;
    fixture.deliver_webhooks().await;
    assert_eq!(fixture.get_progress("ENG-2").await, ["resolved", "Done"]);
    assert_eq!(app.get("runs/2").await["cost"], 1.0);
    let repository = fixture.lock_repository();
    assert_eq!((repository.issues.len(), repository.branches[&branch].as_str()), (2, job.get_start_commit()));
}

async fn rule_on_checks_of_beckons_commits_stops_at_max_attempts<P: CodeHost>(app: &TestApp) {
    let fixture = Fixture::<P>::start(app).await;
    save_rule_for_failed_checks::<P>(app).await;
    fixture.lock_repository().commit(P::MAINTAINER, "topic", &[("src/a", "broken")]);
    fixture.lock_repository().open_issue(P::MAINTAINER, "A change", "", Some(PullRequest::new("topic", "main")));
    for round in 0..2 {
        // The first job is for the person's commit, and the other three are for Beckon's.
        for _ in 0..4 {
            fixture.finish_check("topic", Failed).await;
            let job = fixture.start_job("fix").await;
            job.complete(&[job.commit(&[("src/a", &job.lease.job["id"].to_string())])], build_proposal()).await;
            fixture.publish().await;
        }
        fixture.finish_check("topic", Failed).await;
        fixture.assert_no_job_is_queued().await;
        assert!(app.list_log_reasons("red").await.contains(&json!("attempt_limit")));
        fixture.lock_repository().commit(P::MAINTAINER, "topic", &[("src/b", &format!("round {round}"))]);
    }
    assert_eq!(fixture.lock_repository().issues.len(), 1);
    assert_eq!(app.list_all("pull-requests").await, crate::EMPTY);
}
