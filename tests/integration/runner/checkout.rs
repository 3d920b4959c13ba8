//! What a job's checkout contains: its base branch, identity, setup, submodules and sibling repositories.

use std::sync::{Arc, Mutex};

use axum::http::{HeaderMap, StatusCode};
use beckon_tests::LoopbackServer;
use serde_json::{Value, json};

use super::repository_fixture::{JOB_BRANCH, PROPOSE, RepositoryFixture, assert_summary};
use crate::harness::processes::run_shell;

/// Adds the submodule `vendor`, with the file `library.txt`, to `main`.
async fn add_submodule(fixture: &RepositoryFixture) {
    let script = r#"git init -qb main library; cd library; echo library > library.txt; git add .; git commit -qm Library
        printf '[protocol "file"]\nallow = always\n' >> ../.gitconfig"#;
    run_shell(fixture.get_home(), script).await;
    let url = format!("file://{}/library", fixture.get_home().display());
    fixture.push_change("main", &format!("git -c protocol.file.allow=always submodule add -q {url} vendor")).await;
}

#[tokio::test]
async fn pull_request_job_has_a_current_base_ref_and_an_identity() {
    let fixture = RepositoryFixture::start_on_pull_request().await;
    let script = "git diff --name-only origin/main...HEAD; git show origin/main:later.txt
        git commit -q --allow-empty -m Empty; git log -1 --format=%an";
    for content in ["first", "second"] {
        fixture.push_change("main", &format!("echo {content} > later.txt")).await;
        assert_eq!(fixture.run_job(script).await["result"]["summary"], format!("src/a\ntopic.txt\n{content}\nBeckon"));
    }
}

#[tokio::test]
async fn job_without_a_connection_starts_from_the_origin_and_leaves_the_users_refs_alone() {
    let fixture = RepositoryFixture::start_without_connection().await;
    let clone = &fixture.runner_directory;
    run_shell(clone, "echo unpushed > unpushed.txt; git add .; git commit -qm Unpushed").await;
    let list_refs = "git for-each-ref refs/heads refs/tags; git rev-parse HEAD; ls .git/FETCH_HEAD 2>&1 || true";
    let initial_refs = run_shell(clone, list_refs).await;
    fixture.push_change("main", "echo blocker > blocker.txt; git tag v1; git push -q origin v1").await;
    let job = fixture.run_job("ls; git diff --quiet origin/main; git diff --quiet origin/HEAD").await;
    assert_eq!(job["result"]["summary"], "blocker.txt\nsrc", "{job:#}");
    assert_eq!(run_shell(clone, list_refs).await, initial_refs);

    fixture.get_api().post("jobs", json!({"workflow": "it"})).await;
    assert_eq!(fixture.run_lease("ls").await["result"]["summary"], "src\nunpushed.txt");
}

#[tokio::test]
async fn base_branch_is_the_start_and_the_target_of_the_pull_request() {
    let fixture = RepositoryFixture::start().await;
    fixture.set_repositories(json!([{"name": "acme/shop", "base_branch": "develop"}])).await;
    assert_summary(&fixture.run_job("true").await, "failed", "cannot fetch the base branch develop of acme/shop");

    fixture.run_as_developer("git branch develop").await;
    fixture.push_change("develop", "echo develop > develop.txt").await;
    let job = fixture.propose_change("grep -q origin/develop; echo two >> develop.txt").await;
    assert_eq!(job["observed"]["commits"]["changed"], json!(["develop.txt"]));
    fixture.publish().await;
    assert_eq!(fixture.github.lock_repository().get_pull_request(1).base_branch, "develop");
}

#[tokio::test]
async fn setup_runs_once_in_each_new_checkout_and_its_output_is_not_published() {
    let fixture = RepositoryFixture::start().await;
    let setup = "echo run >> ~/setup-runs; echo local > .env; echo generated >> src/a; echo draft > notes.txt";
    fixture.set_repositories(json!([{"name": "acme/shop", "setup": setup}])).await;
    fixture.start_run(3).await;
    fixture.run_lease("echo one > one.txt; git add -A; git commit -qm One").await;
    fixture.run_lease("test -e .env; echo final > notes.txt").await;
    assert_eq!(run_shell(fixture.get_home(), "cat setup-runs").await, "run");
    let job = fixture.run_lease_with_data("other", &format!("test -e .env; {PROPOSE}")).await;
    assert_eq!(run_shell(fixture.get_home(), "cat setup-runs").await, "run\nrun");
    assert_eq!(job["observed"]["commits"]["changed"], json!(["notes.txt", "one.txt"]), "{job:#}");
    fixture.publish().await;
    let history = fixture.run_in_remote("git log --format=%s --name-only main..beckon/ENG-1-run1 | grep .").await;
    assert_eq!(history, "Run it on ENG-1\nnotes.txt\nOne\none.txt");
    assert_eq!(fixture.run_in_remote("git show beckon/ENG-1-run1:notes.txt").await, "final");
}

#[tokio::test]
async fn failed_setup_fails_the_job_before_the_agent_runs() {
    let fixture = RepositoryFixture::start_without_connection().await;
    fixture.set_repositories(json!([{"name": "acme/shop", "setup": "echo no compiler; exit 3"}])).await;
    let job = fixture.run_job("touch ~/agent-ran").await;
    assert_summary(&job, "failed", "The `setup` command of acme/shop failed: no compiler");
    assert!(!fixture.get_home().join("agent-ran").exists());
    assert_eq!(run_shell(&fixture.runner_directory, "git worktree list | wc -l").await, "1");
}

#[tokio::test]
async fn several_repositories_are_side_by_side_and_each_changed_one_is_published() {
    let fixture = RepositoryFixture::start().await;
    let names = ["acme/shop", "acme/api", "other/api"];
    for name in &names[1..] {
        run_shell(fixture.get_home(), &format!("git clone -q --bare repo {name}.git")).await;
        fixture.github.add_repository(name);
        fixture.github.lock_named_repository(name).use_git_directory(&fixture.get_home().join(format!("{name}.git")));
    }
    fixture.set_repositories(Value::from_iter(names.map(|name| json!({"name": name})))).await;
    let guardrails = json!({"verify": "basename $PWD >> ~/verified"});
    fixture.get_api().put("workflows/it", json!({"prompt": "Go.", "guardrails": guardrails})).await;
    fixture.start_run(2).await;
    let job = fixture.run_lease("grep -q '`api-2/` is other/api'; ls; echo two > api-2/src/a; echo x > plan.txt").await;
    assert_eq!(run_shell(fixture.get_home(), "cat runner/kept/files-*/plan.txt").await, "x", "{job:#}");

    let script = format!("grep -q two api-2/src/a; echo three > api/src/b; {PROPOSE}");
    let diff = fixture.get_diff(&fixture.run_lease_with_data("other", &script).await).await;
    assert!(diff.contains("+++ b/api/src/b") && diff.contains("+++ b/api-2/src/a"), "{diff}");
    assert_eq!(run_shell(fixture.get_home(), "cat verified").await, "api\napi-2");
    fixture.publish().await;
    let count_pull_requests = |name| fixture.github.lock_named_repository(name).list_pull_requests().count();
    assert_eq!(names.map(count_pull_requests), [0, 1, 1]);
    let show_files =
        "git -C acme/api.git show beckon/ENG-1-run1:src/b; git -C other/api.git show beckon/ENG-1-run1:src/a";
    assert_eq!(run_shell(fixture.get_home(), show_files).await, "three\ntwo");
}

#[tokio::test]
async fn work_in_a_submodule_fails_the_job_and_is_kept() {
    let fixture = RepositoryFixture::start().await;
    add_submodule(&fixture).await;
    let job = fixture.run_job("git submodule update -q --init; cat vendor/library.txt").await;
    assert_eq!((&job["state"], &job["result"]["summary"]), (&json!("succeeded"), &json!("library")));

    let commit = "git -C vendor -c user.name=a -c user.email=a@b commit -qam Patch; git commit -qam Bump";
    for (content, script) in [("edited", "true"), ("staged", "git -C vendor add ."), ("committed", commit)] {
        let job = fixture.run_job(&format!("echo {content} > vendor/library.txt; {script}; {PROPOSE}")).await;
        assert_summary(&job, "failed", "It changed the submodule vendor");
        assert_eq!(job["observed"]["commits"], Value::Null);
        let read_kept = "cd runner/kept/nested-*; cat library.txt; git log --format=%s | tail -1; rm -rf $PWD";
        assert_eq!(run_shell(fixture.get_home(), read_kept).await, format!("{content}\nLibrary"));
    }
}

#[tokio::test]
async fn merge_of_the_base_does_not_revert_its_submodule_update() {
    let fixture = RepositoryFixture::start().await;
    add_submodule(&fixture).await;
    fixture.get_api().post("jobs", json!({"workflow": "it", "ticket": fixture.ticket_url})).await;
    let update = "cd vendor; git commit -q --allow-empty -m Later; git push -q origin HEAD:refs/heads/later
        cd ..; git commit -qam Update; git push -q origin main:next";
    fixture.run_as_developer(update).await;
    let script = format!(
        "git -C ~/acme/shop.git update-ref refs/heads/main next; git pull -q origin main
        echo two > src/a; git commit -qam Two; {PROPOSE}"
    );
    let job = fixture.run_lease(&script).await;
    assert_eq!(job["observed"]["commits"]["changed"], json!(["src/a"]), "{job:#}");
    fixture.publish().await;
    assert_eq!(fixture.run_in_remote(&format!("git diff --name-only main {JOB_BRANCH}")).await, "src/a");
}

#[tokio::test]
async fn submodule_on_another_host_gets_no_token_and_one_that_a_branch_adds_is_not_cloned() {
    let fixture = RepositoryFixture::start_on_pull_request().await;
    let requests = Arc::new(Mutex::new(Vec::new()));
    let recorded_requests = Arc::clone(&requests);
    let record_request = move |uri: axum::http::Uri, headers: HeaderMap| {
        recorded_requests.lock().unwrap().push((uri.path().to_owned(), headers.contains_key("authorization")));
        std::future::ready(StatusCode::NOT_FOUND)
    };
    let other_host = LoopbackServer::start(axum::Router::new().fallback(record_request)).await;
    let declare_submodule = |name: &str| {
        format!(
            "git config -f .gitmodules submodule.{name}.path {name}; mkdir {name}
            git config -f .gitmodules submodule.{name}.url {}/{name}.git
            git update-index --add --cacheinfo 160000,$(git rev-parse HEAD),{name}",
            other_host.url
        )
    };
    fixture.push_change("main", &declare_submodule("public")).await;
    fixture.push_change("topic", &format!("git merge -q --no-edit main; {}", declare_submodule("private"))).await;
    let job = fixture.run_job("echo patch > private/file").await;
    assert_summary(&job, "failed", "It changed the submodule private");
    let mut requests = requests.lock().unwrap().clone();
    requests.dedup();
    assert_eq!(requests, [("/public.git/info/refs".to_owned(), false)]);
}
