//! The whole loop with `beckon agent` and git: a bug, its pull request, a failed check, a review, the merge, and the
//! ticket that was blocked.

use std::time::Duration;

use beckon_domain::util::time::MINUTE;
use beckon_tests::fakes::code_host::{CheckState, CodeHost, ReviewState};
use beckon_tests::fakes::github::GitHub;
use beckon_tests::fakes::gitlab::GitLab;
use beckon_tests::fakes::server::TOKEN;
use beckon_tests::wait_until;
use serde_json::json;
use tempfile::TempDir;

use super::fixture::{Fixture, assert_contains_all};
use super::reviews::list_thread_replies;
use crate::harness::processes::get_binary;
use crate::harness::test_app::TestApp;

const RUNNER_TIMEOUT: Duration = Duration::from_secs(120);

/// Acts on the workflow's name. It fails if its prompt or its checkout lacks what the loop should have provided.
const AGENT_SCRIPT: &str = r#"
prompt=$(cat)
require_text() { case "$prompt" in *"$1"*) ;; *) echo "the prompt lacks: $1"; exit 1;; esac; }
write_result() { echo "{\"verdict\": \"succeeded\", \"confidence\": 0.9, \"cost\": 0.25, $1}" > "$BECKON_RESULT"; }
case "$prompt" in *"Description of ENG-2"*) cat src/tax src/note; exit;; esac
require_text "Description of ENG-1"
case "$(grep -o '"workflow": *"[a-z-]*"' "$BECKON_JOB" | head -n 1)" in
*patch-production*)
    echo "rate = 20" > src/tax; git commit -qam "Set the rate"
    write_result '"outputs": [{"kind": "pull_request", "title": "Fix the tax", "body": "Sets the rate."}]';;
*validate-resolution*)
    grep -q 20 src/tax;;
*fix-checks*)
    require_text "expected a rate of 21"
    echo "rate = 21" > src/tax; git commit -qam "Correct the rate"
    write_result '"summary": "Corrected the rate."';;
*address-review*)
    require_text "Write it in capitals."; require_text "+rate = 21"; grep -q "a note" src/note
    echo "RATE = 21" > src/tax; git commit -qam "Rename the rate"
    write_result '"summary": "Renamed it to RATE."';;
*) exit 1;;
esac
"#;

struct Loop<'a, P> {
    fixture: Fixture<'a, P>,
    /// The runner's home directory.
    home: TempDir,
    is_polling: bool,
}

impl<P: CodeHost> Loop<'_, P> {
    /// Lets Beckon learn of the changes at the code host.
    async fn notify_beckon(&self) {
        if self.is_polling {
            self.fixture.host.take_webhooks();
            self.fixture.advance_clock(2 * MINUTE).await;
        }
        self.fixture.deliver_webhooks().await;
    }

    /// Runs `beckon agent` for each of the next `lease_count` leases.
    async fn run_leases(&self, lease_count: usize) {
        for _ in 0..lease_count {
            self.fixture.drain_queues().await;
            if self.fixture.try_server().is_some() {
                let jobs = self.fixture.list_items("jobs").await;
                assert!(jobs.iter().any(|job| job["state"] == "queued"), "no job is queued: {:#}", json!(jobs.last()));
            }
            let mut runner = get_binary().build_command(&["agent", "--once", "--", "sh", "-ec", AGENT_SCRIPT]);
            runner.current_dir(self.home.path()).env("HOME", self.home.path());
            runner.env("BECKON_RUNNER_DATA", self.home.path().join("runner"));
            runner.env("BECKON_URL", &self.fixture.url).env("BECKON_TOKEN", &self.fixture.agent.0.token);
            runner.env_remove("XDG_CONFIG_HOME").env_remove("GIT_CONFIG_GLOBAL");
            let output =
                tokio::time::timeout(RUNNER_TIMEOUT, runner.output()).await.expect("the runner exits").unwrap();
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            let failed_jobs = self.fixture.list_items("jobs?state=failed").await;
            assert!(failed_jobs.is_empty(), "{:#}", json!(failed_jobs));
        }
        self.notify_beckon().await;
    }

    /// A deployed stack has a real clock, so its reaction to a webhook takes time.
    async fn wait_until(&self, description: &str, is_reached: impl AsyncFn() -> bool) {
        self.notify_beckon().await;
        if self.fixture.try_server().is_some() {
            assert!(is_reached().await, "expected that {description}: {:#}", self.fixture.get_pull_request().await);
        }
        wait_until(description, async || is_reached().await.then_some(())).await;
    }
}

async fn run_loop<P: CodeHost>(app: TestApp, is_polling: bool) {
    let fixture = Fixture::<P>::start_with_connection(&app, json!({"poll": is_polling})).await;
    let action = json!({"kind": "playbook", "playbook": "hotfix"});
    app.save_rule_with_action("bugs", json!({"events": "issue_created"}), action).await;
    fixture.lock_repository().create_git_directory();
    fixture.lock_repository().commit(P::MAINTAINER, "main", &[("src/tax", "rate = 0\n")]);
    let home = tempfile::tempdir().unwrap();
    // Beckon issues no token for GitLab, so the runner uses its own credentials.
    if P::KIND == "gitlab" {
        let helper = format!("[credential]\nhelper = \"!echo username=oauth2; echo password={TOKEN}; :\"\n");
        std::fs::write(home.path().join(".gitconfig"), helper).unwrap();
    }
    let test_loop = Loop { fixture, home, is_polling };
    let fixture = &test_loop.fixture;

    fixture.create_bug("ENG-1", &[]).await;
    fixture.create_bug("ENG-2", &["ENG-1"]).await;
    test_loop.run_leases(3).await;
    assert_eq!(fixture.get_progress("ENG-1").await, ["in_review", "In Review"]);
    let branch = fixture.lock_repository().get_pull_request(1).branch.clone();

    fixture.lock_repository().set_check(&branch, "test", CheckState::Failed, "expected a rate of 21");
    test_loop.notify_beckon().await;
    test_loop.run_leases(2).await;
    fixture.lock_repository().set_check(&branch, "test", CheckState::Passed, "");
    test_loop.wait_until("the draft is ready", async || !fixture.lock_repository().get_pull_request(1).is_draft).await;

    fixture.lock_repository().commit(P::MAINTAINER, &branch, &[("src/note", "a note\n")]);
    let inline_comments = [("src/tax", 1, "Write it in capitals.")];
    let thread_index =
        fixture.lock_repository().submit_review(P::MAINTAINER, 1, ReviewState::ChangesRequested, "", &inline_comments)
            [0];
    test_loop.notify_beckon().await;
    test_loop.run_leases(2).await;
    test_loop
        .wait_until("the thread has a reply", async || list_thread_replies(fixture, thread_index).len() == 1)
        .await;
    assert_contains_all(&list_thread_replies(fixture, thread_index)[0], &["Renamed it to RATE."]);
    assert_eq!(fixture.get_progress("ENG-2").await, ["no run", "To Do"]);
    assert_eq!(fixture.get_ticket_status("ENG-1"), "In Review");

    fixture.lock_repository().merge(P::MAINTAINER, 1);
    fixture.lock_repository().delete_branch(P::MAINTAINER, &branch);
    test_loop
        .wait_until("the run is resolved", async || fixture.get_progress("ENG-1").await == ["resolved", "Done"])
        .await;
    test_loop.run_leases(1).await;
    let dependant_jobs = app.list_items("jobs?ticket=ENG-2").await;
    assert_eq!(dependant_jobs[0]["result"]["summary"], "RATE = 21\na note");
    assert_eq!(fixture.lock_repository().issues.len(), 1);
    assert_eq!(fixture.get_pull_request().await["cost"], 0.75);
    drop(test_loop);
    app.assert_clean_state().await;
}

#[tokio::test]
async fn github_loop_by_webhook() {
    run_loop::<GitHub>(TestApp::start_local().await, false).await;
}

#[tokio::test]
async fn gitlab_loop_by_webhook() {
    run_loop::<GitLab>(TestApp::start_local().await, false).await;
}

#[tokio::test]
async fn github_loop_by_polling() {
    run_loop::<GitHub>(TestApp::start_local().await, true).await;
}

#[tokio::test]
async fn gitlab_loop_by_polling() {
    run_loop::<GitLab>(TestApp::start_local().await, true).await;
}

#[tokio::test]
#[ignore = "needs a deployed stack"]
async fn github_loop_on_the_deployed_stack() {
    run_loop::<GitHub>(TestApp::connect_to_deployed_stack().await, false).await;
}

#[tokio::test]
#[ignore = "needs a deployed stack"]
async fn gitlab_loop_on_the_deployed_stack() {
    run_loop::<GitLab>(TestApp::connect_to_deployed_stack().await, false).await;
}
