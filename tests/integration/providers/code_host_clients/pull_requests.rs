//! Creating a pull request, and reading its checks and reviews, on both fakes.

use std::sync::Arc;

use beckon_domain::code_host::{Check, PullRequestDescription, PullRequestSnapshot, PullRequestState};
use beckon_domain::event::{Membership, ReviewVerdict};
use beckon_domain::providers::TrustLevel;
use beckon_domain::report::{Destination, Message};
use beckon_engine::ports::SystemClock;
use beckon_sources::CallResult;
use beckon_sources::traits::{IssueTracker, PullRequestDraft};
use beckon_tests::fakes::code_host::{CheckState, CodeHost, ReviewState};
use beckon_tests::fakes::github::{GitHub, PRIVATE_MEMBER};
use beckon_tests::fakes::gitlab::GitLab;
use beckon_tests::fakes::jira::InjectedFault;
use beckon_tests::fakes::server::FakeServer;

use super::TestConnection;

const BRANCH: &str = "beckon/totals";
const REFERENCE: &str = "0123456789ab";

/// Starts a fake in which [`BRANCH`] has one commit.
async fn start_host<P: CodeHost>() -> (FakeServer<P>, TestConnection) {
    let server = FakeServer::<P>::start(Arc::new(SystemClock)).await;
    server.lock_repository().commit(P::BECKON, BRANCH, &[("total.rs", "one\ntwo\nthree\n")]);
    let connection = TestConnection::new(P::KIND, server.url());
    (server, connection)
}

async fn create_pull_request<P: CodeHost>(tracker: &dyn IssueTracker, base: &str) -> CallResult<PullRequestSnapshot> {
    let description = &PullRequestDescription { change: "Round once, @ops.\n/merge".into(), ..Default::default() };
    let (repository, title) = (P::REPOSITORY, "Round totals");
    let draft =
        PullRequestDraft { repository, branch: BRANCH, base: Some(base), title, description, reference: REFERENCE };
    tracker.require_code_host()?.create_pull_request(&draft).await
}

async fn assert_creation_is_idempotent<P: CodeHost>(template_path: &str, creation_request: &'static str) {
    let (server, connection) = start_host::<P>().await;
    server.lock_repository().commit(
        P::MAINTAINER,
        "main",
        &[(template_path, "## Summary\n\n## Checklist\n- [ ] Docs\n")],
    );
    let tracker = connection.create_tracker();
    let host = tracker.require_code_host().unwrap();
    let error = create_pull_request::<P>(&*tracker, "missing").await.unwrap_err().to_string();
    assert!(error.contains("base is invalid") || error.contains("target branch does not exist"), "{error}");

    server.lock_state().faults.push((creation_request, InjectedFault::ResponseLost));
    let created = create_pull_request::<P>(&*tracker, "main").await.unwrap();
    assert_eq!(create_pull_request::<P>(&*tracker, "main").await.unwrap().number, created.number);
    assert_eq!((created.is_draft, server.lock_repository().issues.len()), (true, 1));
    let expected = "## Summary\n\nRound once, @\u{2060}ops.  \n\u{2060}/merge\n\n## Checklist\n- [ ] Docs\n\n";
    assert!(created.ticket.description.starts_with(expected), "{}", created.ticket.description);

    let sibling_urls = ["https://host.example/acme/api/pull/3".to_owned()];
    for _ in 0..2 {
        host.link_pull_requests(&created, &sibling_urls).await.unwrap();
        host.mark_ready(&created).await.unwrap();
    }
    let ready = host.get_pull_request(P::REPOSITORY, created.number).await.unwrap();
    assert_eq!((ready.is_draft, &*ready.ticket.summary), (false, "Round totals"));
    assert_eq!(ready.ticket.description.matches(&sibling_urls[0]).count(), 1);

    server.lock_repository().commit(P::MAINTAINER, BRANCH, &[("README.md", "Ours.\n")]);
    server.lock_repository().commit(P::MAINTAINER, "main", &[("README.md", "Theirs.\n")]);
    for expected in [None, Some(true)] {
        assert_eq!(host.get_pull_request(P::REPOSITORY, created.number).await.unwrap().has_conflicts, expected);
    }
    server.lock_repository().close(P::MAINTAINER, created.number);
    assert_eq!(host.find_pull_request(P::REPOSITORY, BRANCH).await.unwrap().unwrap().state, PullRequestState::Closed);
}

#[tokio::test]
async fn pull_request_is_created_once_in_the_template_then_linked_and_marked_ready() {
    assert_creation_is_idempotent::<GitHub>("docs/PULL_REQUEST_TEMPLATE.md", "POST /repos").await;
    assert_creation_is_idempotent::<GitLab>(".gitlab/merge_request_templates/default.md", "POST /api").await;
}

pub(super) fn summarize_checks(checks: &[Check]) -> Vec<String> {
    let mut summaries = Vec::from_iter(checks.iter().map(|check| format!("{} {}", check.name, check.state)));
    summaries.sort();
    summaries
}

async fn assert_checks_are_read<P: CodeHost>(log_request: &'static str) {
    let (server, connection) = start_host::<P>().await;
    let tracker = connection.create_tracker();
    let host = tracker.require_code_host().unwrap();
    let pull_request = create_pull_request::<P>(&*tracker, "main").await.unwrap();
    assert_eq!(host.list_checks(&pull_request).await.unwrap(), []);
    {
        let mut repository = server.lock_repository();
        repository.set_check("main", "test", CheckState::Passed, "");
        repository.set_check(BRANCH, "lint", CheckState::Failed, "");
        repository.set_check(BRANCH, "lint", CheckState::Passed, "");
        repository.set_check(BRANCH, "test", CheckState::Failed, &("compiling\n".repeat(500) + "\x1b[31mexpected 3"));
        repository.set_commit_status(BRANCH, "jenkins", CheckState::Pending, "Building");
    }
    let checks = host.list_checks(&pull_request).await.unwrap();
    assert_eq!(summarize_checks(&checks), ["jenkins pending", "lint passed", "test failed"]);
    assert_eq!(summarize_checks(&host.list_base_checks(&pull_request).await.unwrap()), ["test passed"]);

    let failed = checks.iter().find(|check| check.name == "test").unwrap();
    let log = host.read_check_log(P::REPOSITORY, failed, 200).await.unwrap();
    assert!(log.len() <= 200 && log.ends_with("\ncompiling\nexpected 3"), "{log}");
    server.lock_state().faults.push((log_request, InjectedFault::Forbidden));
    assert!(!host.read_check_log(P::REPOSITORY, failed, 200).await.unwrap().contains("expected 3"));
    server.lock_state().faults.push((log_request, InjectedFault::RateLimited { seconds: 5 }));
    assert!(host.read_check_log(P::REPOSITORY, failed, 200).await.unwrap_err().is_retryable());

    server.lock_repository().commit(P::BECKON, BRANCH, &[("total.rs", "fixed\n")]);
    let pushed = host.get_pull_request(P::REPOSITORY, pull_request.number).await.unwrap();
    assert_eq!(host.list_checks(&pushed).await.unwrap(), []);
}

#[tokio::test]
async fn latest_checks_of_the_head_are_read_with_log_tails() {
    assert_checks_are_read::<GitHub>("/logs").await;
    assert_checks_are_read::<GitLab>("/trace").await;
}

#[tokio::test]
async fn token_without_access_to_check_runs_reads_the_workflow_run() {
    let (server, connection) = start_host::<GitHub>().await;
    let tracker = connection.create_tracker();
    let host = tracker.require_code_host().unwrap();
    let pull_request = create_pull_request::<GitHub>(&*tracker, "main").await.unwrap();
    server.lock_repository().set_check(BRANCH, "test", CheckState::Failed, "");
    for (refused_requests, expected) in
        [(["/check-runs", "/status"], "CI failed"), (["/check-runs", "/actions/runs"], "Check runs inconclusive")]
    {
        server.lock_state().faults.extend(refused_requests.map(|request| (request, InjectedFault::Forbidden)));
        assert_eq!(summarize_checks(&host.list_checks(&pull_request).await.unwrap()), [expected]);
    }
}

async fn assert_threads_are_read<P: CodeHost>() {
    let (server, connection) = start_host::<P>().await;
    let tracker = connection.create_tracker();
    let host = tracker.require_code_host().unwrap();
    let pull_request = create_pull_request::<P>(&*tracker, "main").await.unwrap();
    {
        let mut repository = server.lock_repository();
        let comments = [("total.rs", 2, "Rename it."); 120];
        let threads = repository.submit_review(P::MAINTAINER, 1, ReviewState::ChangesRequested, "Not yet.", &comments);
        repository.resolve_thread(P::MAINTAINER, threads[0]);
        for _ in 0..60 {
            repository.reply_to_thread(P::STRANGER, threads[1], "Me too.");
        }
        repository.reply_to_thread(P::REVIEW_BOT, threads[1], "Agreed.");
    }
    let feedback = host.read_reviews(&pull_request).await.unwrap();
    let review = &feedback.reviews[0];
    assert_eq!((review.verdict, &*review.comment.body), (ReviewVerdict::ChangesRequested, "Not yet."));
    let thread = &feedback.threads[0];
    assert_eq!((feedback.threads.len(), thread.comments.len()), (119, 62));
    assert_eq!((thread.path.as_deref(), thread.line), (Some("total.rs"), Some(2)));
    assert_eq!(thread.hunk, "@@ -0,0 +1,3 @@\n+one\n+two");
    let memberships = [0, 1, 61].map(|index| thread.comments[index].author.membership);
    assert_eq!(memberships, [Membership::Member, Membership::Outsider, Membership::Bot]);

    let destination = Destination { thread: Some(thread.id.clone()), ..Destination::default() };
    let ticket = (&pull_request.ticket).into();
    tracker.post_comment(ticket, &destination, &Message::default(), REFERENCE).await.unwrap();
    let account = tracker.get_current_user().await.unwrap();
    assert!(tracker.has_comment(ticket, &destination, &account, REFERENCE).await.unwrap());
    let reply = host.read_reviews(&pull_request).await.unwrap().threads[0].comments.last().cloned().unwrap();
    assert_eq!(reply.author.account.id, account.id);
}

#[tokio::test]
async fn every_unresolved_thread_is_read_and_can_be_replied_to() {
    assert_threads_are_read::<GitHub>().await;
    assert_threads_are_read::<GitLab>().await;
}

#[tokio::test]
async fn private_member_is_looked_up_once() {
    let (server, connection) = start_host::<GitHub>().await;
    let tracker = connection.create_tracker();
    let pull_request = create_pull_request::<GitHub>(&*tracker, "main").await.unwrap();
    server.lock_repository().submit_review(PRIVATE_MEMBER, 1, ReviewState::Commented, "", &[("total.rs", 1, "Why?")]);
    for _ in 0..2 {
        let feedback = tracker.require_code_host().unwrap().read_reviews(&pull_request).await.unwrap();
        assert_eq!(feedback.threads[0].comments[0].author.trust_level, Some(TrustLevel::Collaborator));
    }
    assert_eq!(server.lock_state().calls.iter().filter(|call| call.ends_with("/permission")).count(), 1);
}
