//! Pushing approved commits: to a branch that has changed meanwhile, with Git LFS, and with no code host connection.

use beckon_tests::fakes::code_host::CheckState;
use beckon_tests::fakes::github::MAINTAINER;
use serde_json::json;

use super::repository_fixture::{JOB_BRANCH, PROPOSE, RepositoryFixture, assert_push_error, is_installed};
use crate::harness::processes::run_shell;

#[tokio::test]
async fn concurrent_push_is_merged_unless_it_conflicts() {
    let fixture = RepositoryFixture::start_on_pull_request().await;
    fixture.propose_change("echo agent > agent.txt").await;
    fixture.push_change("topic", "echo developer > developer.txt").await;
    let developer_head = fixture.run_in_remote("git rev-parse topic").await;
    fixture.publish().await;
    assert_eq!(fixture.list_remote_files("topic").await, ["agent.txt", "developer.txt", "src/a", "topic.txt"]);
    assert_eq!(fixture.run_in_remote("git rev-parse topic^").await, developer_head);

    fixture.propose_change("echo agent > src/a").await;
    fixture.push_change("topic", "git pull -q origin topic; echo developer > src/a").await;
    assert_push_error(&fixture.try_publish().await, "the changes conflict in src/a");
    assert_eq!(fixture.run_in_remote("git show topic:src/a").await, "developer");
}

#[tokio::test]
async fn commits_that_a_force_push_removed_do_not_return() {
    let fixture = RepositoryFixture::start_on_pull_request().await;
    fixture.push_change("topic", "echo password > leak.txt").await;
    fixture.propose_change("echo agent > agent.txt").await;
    fixture.run_as_developer("git push -q --force origin topic^:topic").await;
    fixture.publish().await;
    assert_eq!(fixture.list_remote_files("topic").await, ["agent.txt", "src/a", "topic.txt"]);
    assert_eq!(fixture.run_in_remote("git log --format=%s topic").await, "Run it on acme/shop#1\nTopic\nFirst");
}

#[tokio::test]
async fn deleted_branch_is_not_recreated() {
    let fixture = RepositoryFixture::start_on_pull_request().await;
    fixture.propose_change("echo agent > agent.txt").await;
    fixture.run_in_remote("git branch -qD topic").await;
    assert_push_error(&fixture.try_publish().await, "branch topic has been deleted");
    assert_eq!(fixture.run_in_remote("git branch --format='%(refname:short)'").await, "main");
}

#[tokio::test]
async fn follow_up_continues_in_the_same_directory_from_the_current_head_despite_a_failed_setup() {
    let fixture = RepositoryFixture::start().await;
    fixture.set_repositories(json!([{"name": "acme/shop", "setup": "test ! -e broken.txt"}])).await;
    fixture.propose_change("echo two > src/a; pwd > ~/directory").await;
    fixture.publish().await;
    {
        let mut repository = fixture.github.lock_repository();
        repository.commit(MAINTAINER, JOB_BRANCH, &[("broken.txt", "broken\n")]);
        repository.set_check(JOB_BRANCH, "test", CheckState::Failed, "It is broken.");
    }
    fixture.github.deliver_webhooks(fixture.get_api()).await;
    let script = r#"grep -q 'Setup of acme/shop (failed)'; test $PWD = $(cat ~/directory); rm broken.txt
        echo '{"confidence": 1}' > $BECKON_RESULT"#;
    let job = fixture.run_lease(script).await;
    assert!(job["state"] == "queued" && job["observed"]["commits"]["changed"] == json!(["broken.txt"]), "{job:#}");
    fixture.publish().await;
    assert_eq!(fixture.list_remote_files(JOB_BRANCH).await, ["src/a"]);
}

#[tokio::test]
async fn without_a_connection_the_branch_goes_to_the_origin_and_a_refused_push_can_be_retried() {
    let fixture = RepositoryFixture::start_without_connection().await;
    let hook = "printf '#!/bin/sh\\necho Pushes are frozen; exit 1' > hooks/pre-receive; chmod +x hooks/pre-receive";
    fixture.run_in_remote(hook).await;
    fixture.propose_change("echo two > src/a").await;
    assert_push_error(&fixture.try_publish().await, "Pushes are frozen");
    fixture.run_in_remote("rm hooks/pre-receive").await;
    fixture.get_api().post("jobs/1/retry", json!({})).await;
    assert_eq!(fixture.publish().await["branch_note"], format!("Pushed branch {JOB_BRANCH} to origin."));
    assert_eq!(fixture.run_in_remote(&format!("git show {JOB_BRANCH}:src/a")).await, "two");
}

#[tokio::test]
async fn unpushed_commits_of_the_user_are_not_published() {
    let fixture = RepositoryFixture::start_without_connection().await;
    run_shell(&fixture.runner_directory, "git commit -q --allow-empty -m Private").await;
    fixture.get_api().post("jobs", json!({"workflow": "it"})).await;
    fixture.run_lease(&format!("echo two > src/a; {PROPOSE}")).await;
    assert_push_error(&fixture.try_publish().await, "which the work is based on");
    assert_eq!(fixture.run_in_remote("git branch --format='%(refname:short)'").await, "main");
}

#[tokio::test]
async fn without_an_origin_the_publishing_runner_keeps_the_branch() {
    let mut fixture = RepositoryFixture::start_without_connection().await;
    run_shell(fixture.get_home(), "git -C clone remote remove origin; cp -R clone second").await;
    fixture.propose_change("echo two > src/a").await;
    fixture.runner_directory = fixture.get_home().join("second");
    let note = fixture.publish().await["branch_note"].to_string();
    assert!(note.contains("/second on the runner, which has no origin"), "{note}");
    assert_eq!(run_shell(&fixture.runner_directory, &format!("git show {JOB_BRANCH}:src/a")).await, "two");
}

#[tokio::test]
async fn lfs_objects_reach_the_remote_through_any_runner_and_a_dangling_pointer_does_not() {
    if !is_installed("git-lfs") {
        return;
    }
    let mut fixture = RepositoryFixture::start_without_connection().await;
    fixture.push_change("main", "git lfs install --local; git lfs track '*.png'; echo old-image > old.png").await;
    run_shell(fixture.get_home(), "cp -R clone second").await;
    fixture.propose_change("grep -q old-image old.png; echo new-image > new.png").await;
    fixture.runner_directory = fixture.get_home().join("second");
    fixture.publish().await;
    let pointer = fixture.run_in_remote(&format!("git show {JOB_BRANCH}:new.png")).await;
    assert!(pointer.contains("oid sha256:"), "{pointer}");
    assert_eq!(fixture.run_in_remote("cat lfs/objects/*/*/* | sort").await, "new-image\nold-image");

    let script = "printf 'version https://git-lfs.github.com/spec/v1\\noid sha256:%064d\\nsize 5\\n' 1 > missing.png";
    fixture.propose_change(script).await;
    assert_push_error(&fixture.try_publish().await, "cannot upload the Git LFS objects");
    assert_eq!(fixture.run_in_remote("git branch --list '*job2'").await, "");
}
