//! Tests of a pull request's decisions, against a model of its code host.

use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::code_host::{Check, CheckState, ReviewComment, ReviewThread, SubmittedReview};
use crate::config::resources::PullRequestPolicy;
use crate::event::{Actor, Membership, ReviewVerdict};
use crate::job::{FollowUpTarget, JobDraft, JobSpec};
use crate::providers::TrustLevel;
use crate::test_support::{build_config, seeded_config, time_at};
use crate::ticket::Named;

/// A pull request's record, with the state of its code host.
struct Model {
    pull_request: PullRequest,
    job: Job,
    snapshot: PullRequestSnapshot,
    details: Details,
    now: Time,
    next_id: u32,
}

impl Model {
    fn new() -> Self {
        let now = time_at(0);
        let job = JobDraft { spec: JobSpec::default(), agents: vec![None] }.into_jobs(JobId(1), now).remove(0);
        let snapshot = PullRequestSnapshot {
            head: "first".to_owned(),
            base_branch: "main".to_owned(),
            is_draft: true,
            has_conflicts: Some(false),
            ..PullRequestSnapshot::default()
        };
        let pull_request = PullRequest::new(PullRequestId(1), &job, "github", &snapshot, &build_config(), now);
        Self { pull_request, job, snapshot, details: Details::default(), now, next_id: 0 }
    }

    fn sync(&mut self) -> Decision {
        let policy = PullRequestPolicy::default();
        let context = SyncContext {
            policy: &policy,
            owner: OwnerStatus::Ready,
            own_account: None,
            handle: "beckon",
            now: self.now,
        };
        self.pull_request.observe(&self.snapshot, Some(&self.details), context)
    }

    fn allocate_id(&mut self) -> String {
        self.next_id += 1;
        self.next_id.to_string()
    }

    fn push_commit(&mut self, pusher: Membership) {
        self.snapshot.head = self.allocate_id();
        self.details.checks.clear();
        self.details.is_head_by_bot = pusher == Membership::Bot;
    }

    fn push_follow_up(&mut self) {
        self.push_commit(Membership::Member);
        self.pull_request.record_push(&self.job, &self.snapshot.head);
    }

    fn set_check(&mut self, state: CheckState) {
        self.details.checks = vec![Check { name: "test".to_owned(), state, ..Check::default() }];
    }

    fn build_comment(&mut self, trust_level: TrustLevel, body: &str) -> ReviewComment {
        let account = Named { id: trust_level.to_string(), name: trust_level.to_string(), aliases: Vec::new() };
        let author = Actor { account, membership: Membership::Member, trust_level: Some(trust_level) };
        ReviewComment { id: self.allocate_id(), author, body: body.to_owned() }
    }

    fn request_changes(&mut self, trust_level: TrustLevel, body: &str) {
        let comment = self.build_comment(trust_level, body);
        self.details.reviews.reviews.push(SubmittedReview { verdict: ReviewVerdict::ChangesRequested, comment });
    }

    fn open_thread(&mut self, trust_level: TrustLevel, body: &str) {
        let comments = vec![self.build_comment(trust_level, body)];
        let thread = ReviewThread { id: self.allocate_id(), comments, ..ReviewThread::default() };
        self.details.reviews.threads.push(thread);
    }
}

#[test]
fn a_draft_with_no_checks_is_marked_ready_after_a_minute() {
    let mut model = Model::new();
    assert!(!model.sync().marks_ready);
    model.now = model.pull_request.schedule.due_at;
    assert!(model.sync().marks_ready);
}

#[test]
fn a_failure_waits_for_the_same_check_on_the_base_and_is_reported_if_that_fails() {
    let mut model = Model::new();
    model.set_check(CheckState::Failed);
    model.details.base_checks = vec![Check { name: "test".to_owned(), ..Check::default() }];
    assert_eq!(model.sync(), Decision::default());

    model.details.base_checks[0].state = CheckState::Failed;
    let decision = model.sync();
    assert_eq!(decision.feedback, None);
    assert_eq!(decision.notices, ["These checks also fail on main, so Beckon does not try to fix them: test."]);
}

#[test]
fn threads_that_do_not_fit_go_to_the_next_follow_up() {
    let mut model = Model::new();
    for _ in 0..FollowUpTarget::MAX_THREADS + 20 {
        model.open_thread(TrustLevel::Collaborator, &"\"".repeat(1000));
    }
    let mut thread_ids = Vec::new();
    while let Some(feedback) = model.sync().feedback {
        assert!(text::stored_len(&feedback.format("main", &[])) <= 64 * 1024);
        thread_ids.extend(feedback.threads);
    }
    assert_eq!(thread_ids, Vec::from_iter(model.details.reviews.threads.iter().map(|thread| thread.id.clone())));
}

#[test]
fn a_persons_push_brings_back_the_threads_of_a_follow_up_that_did_not_reply() {
    let mut model = Model::new();
    model.open_thread(TrustLevel::Collaborator, "Rename it.");
    let threads = model.sync().feedback.unwrap().threads;
    assert_eq!(model.sync().feedback, None);
    model.push_commit(Membership::Member);
    assert_eq!(model.sync().feedback.unwrap().threads, threads);
}

#[test]
fn a_resolved_thread_causes_a_follow_up_only_with_a_mention() {
    for (body, expects_follow_up) in [("Thanks, @ana.", false), ("@Beckon rename it.", true)] {
        let mut model = Model::new();
        model.open_thread(TrustLevel::Collaborator, body);
        model.details.reviews.threads[0].is_resolved = true;
        assert_eq!(model.sync().feedback.is_some(), expects_follow_up, "{body}");
    }
}

#[test]
fn the_sync_interval_grows_with_idle_time() {
    let mut model = Model::new();
    let mut sync_count = 0;
    while model.now < time_at(0) + Duration::from_hours(24 * 30) {
        model.sync();
        model.now = model.pull_request.schedule.due_at;
        sync_count += 1;
    }
    assert!((200..300).contains(&sync_count), "{sync_count} syncs in 30 days");
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn follow_ups_are_bounded_and_a_repeated_sync_decides_nothing(operations in prop::collection::vec(0u8..16, 0..80)) {
        let mut model = Model::new();
        // A person's action allows one uncounted follow-up.
        let mut remaining_follow_ups = 3;
        for operation in operations {
            match operation {
                0..=7 => model.set_check(CheckState::Failed),
                8 => model.set_check(CheckState::Pending),
                9 => model.set_check(CheckState::Passed),
                10 => model.snapshot.has_conflicts = model.snapshot.has_conflicts.map(|has_conflicts| !has_conflicts),
                11 => model.push_commit(Membership::Bot),
                12 => model.open_thread(TrustLevel::Contributor, "untrusted"),
                13 => model.request_changes(TrustLevel::Anyone, "untrusted"),
                14 => model.push_commit(Membership::Member),
                _ => model.request_changes(TrustLevel::Collaborator, "Rename it."),
            }
            if operation >= 14 {
                remaining_follow_ups = 4;
            }
            let decision = model.sync();
            let repeated = model.sync();
            prop_assert_eq!((repeated.feedback, repeated.notices), (None, Vec::new()));
            if let Some(feedback) = decision.feedback {
                prop_assert!(remaining_follow_ups > 0);
                prop_assert!(!feedback.format("main", &[]).contains("untrusted"));
                remaining_follow_ups -= 1;
                model.push_follow_up();
            }
        }
    }
}
