//! Which of a job's changes become publishable commits: merges, conflicts, rewritten history and signatures.

use beckon_tests::cli_process::is_sandbox_supported;
use serde_json::{Value, json};

use super::repository_fixture::{JOB_BRANCH, PROPOSE, RepositoryFixture, assert_summary, is_installed};
use crate::harness::processes::run_shell;

#[tokio::test]
async fn merge_of_the_base_covers_only_what_the_agent_did() {
    let fixture = RepositoryFixture::start_on_pull_request().await;
    fixture.get_api().put("workflows/it", json!({"prompt": "Go.", "guardrails": {"paths": ["src"]}})).await;
    fixture.push_change("main", "echo main > src/a; echo upstream > upstream.txt").await;
    let job = fixture.propose_change("git merge origin/main || echo resolved > src/a; echo b > src/b").await;
    assert_eq!(job["observed"]["commits"]["changed"], json!(["src/a", "src/b"]));
    let diff = fixture.get_diff(&job).await;
    assert!(diff.contains("+resolved") && !diff.contains("upstream"), "{diff}");
    fixture.publish().await;
    assert_eq!(
        fixture.run_in_remote("git merge-base --is-ancestor main topic; git show topic:src/a").await,
        "resolved"
    );
}

#[tokio::test]
async fn merge_that_keeps_the_content_of_the_branch_is_not_empty() {
    let fixture = RepositoryFixture::start_on_pull_request().await;
    fixture.push_change("main", "echo main > src/a").await;
    let job = fixture.propose_change("git merge origin/main || git checkout --ours src/a; git add src/a").await;
    assert_eq!(job["observed"]["commits"]["changed"], json!(["src/a"]));
    fixture.publish().await;
    assert_eq!(fixture.run_in_remote("git merge-base --is-ancestor main topic; git show topic:src/a").await, "topic");
}

#[tokio::test]
async fn moving_the_base_ref_hides_nothing_from_the_paths_guardrail() {
    let fixture = RepositoryFixture::start().await;
    let script = "echo x > hidden.txt; git add .; git commit -qm Hidden; git update-ref refs/remotes/origin/main HEAD
        echo two > src/a";
    assert_eq!(fixture.run_job(script).await["observed"]["commits"]["changed"], json!(["hidden.txt", "src/a"]));
}

#[tokio::test]
async fn commit_that_the_agent_left_behind_is_kept_on_a_branch() {
    let fixture = RepositoryFixture::start_without_connection().await;
    let job = fixture.run_job("echo two > src/a; git commit -qam Fix; git checkout -q origin/main").await;
    assert_eq!(job["observed"]["commits"], Value::Null);
    let script = "git show $(git for-each-ref --format='%(refname)' 'refs/heads/beckon/kept-*'):src/a";
    assert_eq!(run_shell(&fixture.runner_directory, script).await, "two");
}

#[tokio::test]
async fn unresolved_conflicts_fail_the_job() {
    let fixture = RepositoryFixture::start_on_pull_request().await;
    fixture.push_change("main", "echo main > src/a").await;
    for (script, expected_error) in [
        ("git merge origin/main || true", "unresolved conflicts in src/a"),
        ("git merge origin/main || git commit -qam Merge", "unresolved conflicts in src/a"),
        ("git merge origin/main || printf 'topic\\n=======\\nmain\\n' > src/a", "unresolved conflicts in src/a"),
        ("git cherry-pick origin/main || git commit -qam Pick", "unresolved conflicts in src/a"),
        ("git rebase origin/main || echo resolved > src/a", "a rebase is unfinished"),
    ] {
        let job = fixture.run_job(&format!("{script}; {PROPOSE}")).await;
        assert_summary(&job, "failed", expected_error);
        assert_eq!(job["observed"]["commits"], Value::Null);
    }
    // This conflict has no markers.
    fixture.push_change("main", "git rm -q src/a").await;
    assert_summary(&fixture.run_job("git merge origin/main || true").await, "failed", "unresolved conflicts in src/a");

    let question = r#"git merge origin/main || echo '{"question": "Keep it?"}' > $BECKON_RESULT"#;
    assert_eq!(fixture.run_job(question).await["state"], "needs_input");
}

#[tokio::test]
async fn markers_that_are_content_can_be_published() {
    let fixture = RepositoryFixture::start().await;
    let write_markers = "printf '<<<<<<< a\\n=======\\n>>>>>>> b\\n'";
    fixture.push_change("main", &format!("{write_markers} > old.txt; {write_markers} > edited.txt")).await;
    let script = format!(
        "git mv old.txt moved.txt; echo more >> edited.txt; printf 'Heading\\n=======\\n' > README
        echo 'new.txt conflict-marker-size=32' > .gitattributes; {write_markers} > new.txt"
    );
    fixture.propose_change(&script).await;
}

#[tokio::test]
async fn change_with_no_effect_has_no_commits() {
    let fixture = RepositoryFixture::start().await;
    let attribute = "printf 'a\\r\\n' > dos.txt; git add .; git commit -qm Dos; echo '*.txt text' > .gitattributes
        git add .gitattributes; git commit -qm Attributes; git push -q origin main";
    fixture.run_as_developer(attribute).await;
    for script in [
        "git commit -q --allow-empty -m Empty",
        "echo two > src/a; git commit -qam Two; echo one > src/a",
        "touch dos.txt; git commit -qam Normalized",
        "git checkout -q --force HEAD~2",
    ] {
        let job = fixture.run_job(&format!("{script}; {PROPOSE}")).await;
        assert!(job["state"] == "succeeded" && job["observed"]["commits"].is_null(), "{script}: {job:#}");
    }
    let job = fixture.run_job("touch dos.txt; echo two > src/a").await;
    assert_eq!(job["observed"]["commits"]["changed"], json!(["src/a"]));
}

#[tokio::test]
async fn step_that_reverts_the_previous_one_leaves_the_run_without_commits() {
    let fixture = RepositoryFixture::start().await;
    fixture.start_run(3).await;
    fixture.run_lease("echo two > src/a").await;
    fixture.run_lease("echo one > src/a").await;
    let job = fixture.run_lease_with_data("other", "git log --format=%s").await;
    assert_eq!((&job["result"]["summary"], &job["observed"]["commits"]), (&json!("First"), &Value::Null));
}

#[tokio::test]
async fn rebased_or_amended_branch_is_published_without_force() {
    for (script, expected_files) in [
        ("git rebase -q origin/main; echo b > src/b", &["later.txt", "src/a", "src/b", "topic.txt"][..]),
        ("git rm -q topic.txt; git commit -q --amend --no-edit", &["src/a"]),
        ("git checkout -q origin/main; echo b > src/b", &["later.txt", "src/a", "src/b", "topic.txt"]),
    ] {
        let fixture = RepositoryFixture::start_on_pull_request().await;
        fixture.push_change("main", "echo later > later.txt").await;
        let old_head = fixture.run_in_remote("git rev-parse topic").await;
        fixture.propose_change(script).await;
        fixture.publish().await;
        assert_eq!(fixture.list_remote_files("topic").await, expected_files, "{script}");
        fixture.run_in_remote(&format!("git merge-base --is-ancestor {old_head} topic")).await;
    }
}

#[tokio::test]
async fn every_commit_is_signed_with_a_key_that_the_agent_cannot_read() {
    if !is_installed("ssh-keygen") {
        return;
    }
    let fixture = RepositoryFixture::start_without_connection().await;
    let configure = r#"ssh-keygen -q -t ed25519 -N '' -f ../key; git config gpg.format ssh
        git config user.signingKey "${PWD%/*}/key"; git config commit.gpgSign true
        echo "* $(cat ../key.pub)" > ../allowed-signers"#;
    run_shell(&fixture.runner_directory, configure).await;
    let check_key = if is_sandbox_supported() { "test ! -s ~/key" } else { "true" };
    let script = "echo two > src/a; git commit -qam Two --author 'Agent <a@b>'; echo b > src/b";
    fixture.propose_change(&format!("{check_key}; {script}")).await;
    fixture.run_as_developer(&format!("git branch {JOB_BRANCH}")).await;
    fixture.push_change(JOB_BRANCH, "echo c > src/c").await;
    fixture.publish().await;
    let log =
        format!("git -c gpg.ssh.allowedSignersFile=../../allowed-signers log --format='%G? %an' main..{JOB_BRANCH}");
    assert_eq!(fixture.run_in_remote(&format!("{log} | LC_ALL=C sort")).await, "G Agent\nG Beckon\nG Beckon\nN dev");

    std::fs::remove_file(fixture.get_home().join("key")).unwrap();
    assert_summary(&fixture.run_job("echo three > src/a").await, "failed", "signing failed");
}

#[tokio::test]
async fn last_step_is_verified_without_outputs_and_new_result_fields_are_masked() {
    let fixture = RepositoryFixture::start().await;
    fixture.get_api().put("workflows/it", json!({"prompt": "Go.", "guardrails": {"verify": "test -e src/b"}})).await;
    fixture.start_run(2).await;
    let result = r#"{"replies": [{"thread": 1, "body": "TOKEN"}]}"#;
    fixture.run_lease(&format!("echo b > src/b; echo '{result}' | sed s/TOKEN/$GH_TOKEN/ > $BECKON_RESULT")).await;
    let job = fixture.get_api().get("jobs/1").await;
    assert_eq!(
        (&job["observed"]["verified"], &job["result"]["replies"][0]["body"]),
        (&Value::Null, &json!("[secret]"))
    );
    fixture.run_lease("true").await;
    assert_eq!(fixture.get_api().get("jobs/2").await["observed"]["verified"], true);

    fixture.get_api().post("runs/1/cancel", json!({})).await;
    let output = json!({"kind": "pull_request", "title": "Fix", "body": "Why.", "cause": "TOKEN", "checks": ["TOKEN"]});
    let script =
        format!("echo two > src/a; echo '{{\"outputs\": [{output}]}}' | sed s/TOKEN/$GH_TOKEN/g > $BECKON_RESULT");
    let output = fixture.run_job(&script).await["result"]["outputs"][0].take();
    assert_eq!((&output["cause"], &output["checks"]), (&json!("[secret]"), &json!(["[secret]"])));
}
