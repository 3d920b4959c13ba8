//! Randomized test of the pull request lifecycle, with crashes, lost, duplicated and reordered webhooks and messages,
//! abandoned leases, and people who push, review, merge and close.
//!
//! `BECKON_SEEDS` sets the number of seeds. Even seeds use GitHub, and odd seeds GitLab.

use std::collections::BTreeSet;
use std::sync::Mutex;
use std::time::Duration;

use beckon_domain::util::time::{HOUR, MINUTE};
use beckon_engine::lock;
use beckon_engine::ports::Queue;
use beckon_tests::fakes::code_host::{Change, CheckState, CodeHost, IssueAction, IssueState, Repository, ReviewState};
use beckon_tests::fakes::github::GitHub;
use beckon_tests::fakes::gitlab::GitLab;
use beckon_tests::fakes::server::{SECRET, Webhook, parse_time, to_text};
use fastrand::Rng;
use futures::future::join_all;
use serde_json::{Value, json};

use super::fixture::Fixture;
use super::simulated_runner::{SimulatedJob, build_proposal};
use crate::harness::fault_injection::Crash;
use crate::harness::invariants::check_invariants;
use crate::harness::test_app::TestApp;

const MAX_ATTEMPTS: usize = 2;
const STEP_COUNT: usize = 150;
const SECOND_REPOSITORY: &str = "acme/api";
/// Each ticket with its blockers.
const TICKETS: [(&str, &[&str]); 3] = [("ENG-1", &[]), ("ENG-2", &[]), ("ENG-3", &["ENG-2"])];
/// No person pushes to or reviews its pull request, so nothing resets its count of attempts.
const UNATTENDED_TICKET: &str = "ENG-1";
/// Its change is in both repositories.
const TWO_REPOSITORY_TICKET: &str = "ENG-2";

struct Simulation<'a, P> {
    fixture: &'a Fixture<'a, P>,
    /// Webhooks that have been sent and may still arrive, in any order.
    webhooks_in_transit: Mutex<Vec<Webhook>>,
    running_jobs: Mutex<Vec<SimulatedJob<'a, P>>>,
    /// The job, repository and SHA of each commit whose completion Beckon has accepted.
    accepted_commits: Mutex<Vec<(Value, String, String)>>,
}

fn list_ticket_repositories<P: CodeHost>(key: &str) -> Vec<&'static str> {
    [P::REPOSITORY].into_iter().chain((key == TWO_REPOSITORY_TICKET).then_some(SECOND_REPOSITORY)).collect()
}

/// Returns the numbers of the pull requests for the ticket `key`.
fn find_pull_requests(repository: &Repository, key: &str) -> Vec<u64> {
    let pulls = repository.list_pull_requests().filter(|(_, pull)| pull.branch.contains(key));
    pulls.map(|(issue, _)| issue.number).collect()
}

/// Closes the pull request instead if it has a conflict.
fn merge_or_close<P: CodeHost>(repository: &mut Repository, number: u64) {
    repository.test_merge(number);
    match repository.find_conflict_state(repository.get_pull_request(number)) {
        Some(false) => repository.merge(P::MAINTAINER, number),
        _ => repository.close(P::MAINTAINER, number),
    }
}

impl<P: CodeHost> Simulation<'_, P> {
    /// Returns the repository, number and branch of each open pull request.
    fn list_open_pull_requests(&self) -> Vec<(String, u64, String)> {
        let state = self.fixture.host.lock_state();
        Vec::from_iter(state.repositories().iter().flat_map(|repository| {
            let open = repository.list_pull_requests().filter(|(issue, _)| issue.state == IssueState::Open);
            open.map(|(issue, pull)| (repository.name.clone(), issue.number, pull.branch.clone()))
        }))
    }

    /// Performs one random action. Any call in it may fail or crash.
    async fn perform_random_action(&self, mut rng: Rng) {
        let server = self.fixture.server();
        match rng.u8(..20) {
            0..4 => {
                self.deliver_random_webhooks(&mut rng).await;
                server.consume_batch(Queue::Events, 10).await;
            }
            4..8 => _ = server.consume_batch(Queue::Work, 10).await,
            8..14 => self.advance_runner(&mut rng).await,
            14..17 => self.change_random_pull_request(&mut rng),
            17 => self.resume_paused_runs().await,
            _ => _ = server.engine("Tick").ticker().tick().await,
        }
    }

    /// Finishes a running job, or else leases one.
    async fn advance_runner(&self, rng: &mut Rng) {
        let job = lock(&self.running_jobs).pop();
        match job {
            // The runner stops without a result: after its push, or before its agent has finished.
            Some(job) if rng.u8(..12) == 0 => {
                if job.is_publishing() {
                    let _ = job.push_and_open_pull_requests().await;
                }
            }
            Some(job) => self.finish_job(&job).await,
            None => self.lease_job().await,
        }
    }

    /// A fifth of the webhooks are lost, and a third of the others arrive more than once.
    async fn deliver_random_webhooks(&self, rng: &mut Rng) {
        let webhooks = {
            let mut in_transit = lock(&self.webhooks_in_transit);
            in_transit.extend(self.fixture.host.take_webhooks().into_iter().filter(|_| rng.u8(..5) > 0));
            rng.shuffle(&mut in_transit);
            let count = in_transit.len().min(6);
            let webhooks = Vec::from_iter(in_transit.drain(..count));
            in_transit.extend(webhooks.iter().filter(|_| rng.u8(..3) == 0).cloned());
            webhooks
        };
        for webhook in webhooks {
            webhook.post(self.fixture, SECRET, self.fixture.host.now()).await;
        }
    }

    async fn lease_job(&self) {
        if let Some(lease) = self.fixture.agent.try_lease().await
            && lease.call("start").await.status == 200
        {
            lock(&self.running_jobs).push(SimulatedJob::check_out(lease, &self.fixture.host));
        }
    }

    async fn finish_job(&self, job: &SimulatedJob<'_, P>) {
        if job.is_publishing() {
            job.publish().await;
            return;
        }
        let key = to_text(&job.lease.job["ticket"]["key"]);
        let is_follow_up = job.get_workflow() != "fix";
        let repositories = if is_follow_up { job.list_repositories() } else { list_ticket_repositories::<P>(&key) };
        let content = format!("job {}", job.lease.job["id"]);
        let commits = Vec::from_iter(repositories.iter().map(|name| {
            let base = self.fixture.host.lock_named_repository(name).branches["main"].clone();
            let merged_commit = (job.get_workflow() == "resolve-conflicts").then_some(base.as_str());
            job.commit_in(name, merged_commit, &[(&key, &content)])
        }));
        let result = if is_follow_up { json!({}) } else { build_proposal() };
        if job.try_complete(&commits, result).await.status == 200 {
            lock(&self.accepted_commits).extend(
                repositories.iter().zip(&commits).map(|(name, commits)| {
                    (job.lease.job["id"].clone(), (*name).to_owned(), to_text(&commits["head"]))
                }),
            );
        }
    }

    fn change_random_pull_request(&self, rng: &mut Rng) {
        let Some((name, number, branch)) = rng.choice(self.list_open_pull_requests()) else { return };
        let key = TICKETS.iter().map(|(key, _)| *key).find(|key| branch.contains(key)).unwrap();
        let unique_text = rng.u64(..).to_string();
        let mut repository = self.fixture.host.lock_named_repository(&name);
        match rng.u8(..10) {
            0..2 if key != UNATTENDED_TICKET => _ = repository.commit(P::MAINTAINER, &branch, &[(&unique_text, "")]),
            2..4 if key != UNATTENDED_TICKET => {
                let inline_comments = [(key, 1, unique_text.as_str())];
                repository.submit_review(P::MAINTAINER, number, ReviewState::ChangesRequested, "", &inline_comments);
            }
            4 => _ = repository.commit(P::MAINTAINER, "main", &[(key, &unique_text)]),
            5 => repository.set_check(&branch, "test", CheckState::Passed, ""),
            _ => repository.set_check(&branch, "test", CheckState::Failed, &unique_text),
        }
    }

    /// No call is in progress, so a later push to the branch cannot have been permitted before this.
    fn end_random_pull_request(&self, rng: &mut Rng) {
        let Some((name, number, _)) = rng.choice(self.list_open_pull_requests()) else { return };
        let mut repository = self.fixture.host.lock_named_repository(&name);
        if rng.u8(..4) == 0 {
            repository.close(P::MAINTAINER, number);
        } else {
            merge_or_close::<P>(&mut repository, number);
        }
    }

    async fn resume_paused_runs(&self) {
        let page = self.fixture.call("GET", "runs?state=paused", Value::Null).await.body;
        for run in page["items"].as_array().into_iter().flatten() {
            self.fixture.call("POST", &format!("runs/{}/resume", run["id"]), json!({})).await;
        }
    }

    /// Returns the state of the ticket's pull request in each repository that it changes.
    fn list_host_states(&self, key: &str) -> Vec<Option<IssueState>> {
        Vec::from_iter(list_ticket_repositories::<P>(key).into_iter().map(|name| {
            let repository = self.fixture.host.lock_named_repository(name);
            let numbers = find_pull_requests(&repository, key);
            assert!(numbers.len() <= 1, "{key} has the pull requests {numbers:?} in {name}");
            numbers.first().map(|number| repository.get_issue(*number).state)
        }))
    }

    fn is_merged(&self, key: &str) -> bool {
        self.list_host_states(key).iter().all(|state| *state == Some(IssueState::Merged))
    }

    /// The invariants that the fakes alone show.
    fn check_host_invariants(&self) {
        for (key, blockers) in TICKETS {
            let status = self.fixture.get_ticket_status(key);
            assert!(self.is_merged(key) || status != "Done", "{key} is Done without a merge");
            assert!(status == "To Do" || blockers.iter().all(|blocker| self.is_merged(blocker)), "{key} is blocked");
        }
        for repository in self.fixture.host.lock_state().repositories() {
            let mut ended_branches = BTreeSet::new();
            for event in &repository.history {
                match &event.change {
                    Change::Issue { number, action: IssueAction::Merged | IssueAction::Closed } => {
                        ended_branches.insert(&repository.get_pull_request(*number).branch);
                    }
                    Change::Push { branch, .. } => {
                        assert!(!ended_branches.contains(branch), "{branch} got a push after its pull request ended");
                    }
                    _ => {}
                }
            }
        }
    }

    /// After a person's last push or review, only the follow-ups that those cause are added to `max_attempts`.
    fn check_attempt_limit(&self, jobs: &[Value]) {
        for repository in self.fixture.host.lock_state().repositories() {
            for (issue, pull) in repository.list_pull_requests() {
                let last_action = repository.history.iter().rfind(|event| match &event.change {
                    Change::Push { branch, .. } => *branch == pull.branch && event.user == P::MAINTAINER,
                    Change::Review { index } => {
                        repository.reviews[*index].issue_number == issue.number && event.user == P::MAINTAINER
                    }
                    _ => false,
                });
                let follow_ups = jobs.iter().filter(|job| {
                    job["pull_request"]["branch"] == pull.branch
                        && job["repositories"][0]["name"] == repository.name
                        && last_action.is_none_or(|action| parse_time(&job["created_at"]) > action.at)
                });
                let limit = MAX_ATTEMPTS + if last_action.is_some() { 2 } else { 0 };
                let count = follow_ups.count();
                assert!(count <= limit, "{} of {} had {count} follow-ups in a row", pull.branch, repository.name);
            }
        }
    }

    /// A commit is on its branch, unless its pull request ended first. Its job then still has it.
    fn check_no_commit_is_lost(&self, jobs: &[Value]) {
        for (job_id, name, sha) in lock(&self.accepted_commits).iter() {
            let job = jobs.iter().find(|job| job["id"] == *job_id).unwrap();
            let repository = self.fixture.host.lock_named_repository(name);
            let key = to_text(&job["ticket"]["key"]);
            let is_pushed =
                repository.branches.keys().any(|branch| branch.contains(&key) && repository.has_commit(branch, sha));
            let is_kept = job["state"] != "succeeded" && job.to_string().contains(sha);
            assert!(is_pushed || is_kept, "commit {sha} of {name} is lost: {job:#}");
        }
    }

    /// Without faults, executes jobs until none is left. Every check fails, and every webhook is lost.
    async fn run_until_idle(&self) {
        loop {
            for (name, _, branch) in self.list_open_pull_requests() {
                self.fixture.host.lock_named_repository(&name).set_check(&branch, "test", CheckState::Failed, "");
            }
            self.fixture.host.take_webhooks();
            self.fixture.advance_clock(4 * HOUR).await;
            self.fixture.advance_clock(MINUTE).await;
            self.resume_paused_runs().await;
            let mut job_count = 0;
            loop {
                self.fixture.drain_queues().await;
                self.lease_job().await;
                let Some(job) = lock(&self.running_jobs).pop() else { break };
                self.finish_job(&job).await;
                job_count += 1;
            }
            self.check_host_invariants();
            self.check_attempt_limit(&self.fixture.list_items("jobs").await);
            if job_count == 0 {
                return;
            }
        }
    }

    async fn recover_and_check_completion(&self) {
        self.run_until_idle().await;
        while let Some((name, number, _)) = self.list_open_pull_requests().pop() {
            merge_or_close::<P>(&mut self.fixture.host.lock_named_repository(&name), number);
            if self.list_open_pull_requests().is_empty() {
                self.run_until_idle().await;
            }
        }
        for (key, blockers) in TICKETS {
            let [state, status] = self.fixture.get_progress(key).await;
            let host_states = self.list_host_states(key);
            let expected_state = match blockers.iter().all(|blocker| self.is_merged(blocker)) {
                false => "no run",
                true if self.is_merged(key) => "resolved",
                true => "rejected",
            };
            assert_eq!((&*state, status == "Done"), (expected_state, self.is_merged(key)), "{key}: {host_states:?}");
            assert_eq!(self.fixture.find_ticket_comments(key, ": resolved").len(), usize::from(self.is_merged(key)));
        }
        self.check_no_commit_is_lost(&self.fixture.list_items("jobs").await);
        check_invariants(self.fixture).await.unwrap();
    }
}

async fn run_simulation<P: CodeHost>(mut rng: Rng) {
    let app = TestApp::start_with_faults(rng.u64(..)).await;
    let fixture = Fixture::<P>::start(&app).await;
    fixture.host.add_repository(SECOND_REPOSITORY);
    let repositories = json!([{"name": P::REPOSITORY}, {"name": SECOND_REPOSITORY}]);
    fixture
        .save_workspace(json!({"repositories": repositories, "pull_requests": {"max_attempts": MAX_ATTEMPTS}}))
        .await;
    app.update_settings(json!({"lease_seconds": 120, "wait_hours": 720})).await;
    for (key, blockers) in TICKETS {
        fixture.create_bug(key, blockers).await;
    }
    let simulation = Simulation {
        fixture: &fixture,
        webhooks_in_transit: Mutex::default(),
        running_jobs: Mutex::default(),
        accepted_commits: Mutex::default(),
    };
    let injector = app.server().fault_injector();
    for step_index in 0..STEP_COUNT {
        let should_crash = rng.u8(..4) == 0;
        injector.reset(
            should_crash.then(|| Crash::WithRandomFaults { point_index: rng.usize(..10), is_applied: rng.bool() }),
        );
        join_all(Vec::from_iter((0..rng.u8(2..5)).map(|_| simulation.perform_random_action(rng.fork())))).await;
        injector.reset(None);
        // Most pull requests stay open long enough for several follow-ups.
        if rng.u8(..if step_index < STEP_COUNT * 2 / 3 { 150 } else { 25 }) == 0 {
            simulation.end_random_pull_request(&mut rng);
        }
        app.server().clock.advance(Duration::from_secs(rng.u64(1..20)));
        simulation.check_host_invariants();
    }
    simulation.recover_and_check_completion().await;
    let jobs = app.list_field("jobs", "/workflow").await;
    println!("the jobs were {}", json!(jobs));
}

#[tokio::test]
async fn random_faults_never_cause_a_false_done_a_second_pull_request_a_lost_commit_or_an_extra_attempt() {
    for seed in 0..std::env::var("BECKON_SEEDS").map_or(4, |seeds| seeds.parse().unwrap()) {
        println!("seed {seed}");
        match seed % 2 {
            0 => Box::pin(run_simulation::<GitHub>(Rng::with_seed(seed))).await,
            _ => Box::pin(run_simulation::<GitLab>(Rng::with_seed(seed))).await,
        }
    }
}
