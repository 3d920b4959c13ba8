//! Runner processes with real git repositories: checkouts, publishing, timeouts and repository watching.

use std::sync::Arc;

use beckon_engine::ports::SystemClock;
use beckon_tests::cli_process::is_sandbox_supported;
use beckon_tests::fakes::github::{GitHub, MAINTAINER};
use beckon_tests::fakes::jira::Jira;
use beckon_tests::fakes::server::{FakeServer, SECRET, to_text};
use beckon_tests::wait_until;
use serde_json::json;

use crate::harness::processes::{RunnerFixture, get_binary, run_shell, wait_for_process_exit};

#[tokio::test]
async fn jira_bug_becomes_a_reviewed_and_merged_pull_request_across_three_runners() {
    let (fixture, jira, github) =
        (RunnerFixture::start().await, Jira::start().await, FakeServer::<GitHub>::start(Arc::new(SystemClock)).await);
    let (api, home) = (&fixture.server.api, fixture.server.home.path());
    fixture.create_repository().await;
    run_shell(home, "git clone -q --bare repo acme/shop.git").await;
    github.lock_repository().use_git_directory(&home.join("acme/shop.git"));
    api.put("connections/jira", jira.build_connection(SECRET, true)).await;
    api.put("connections/github", github.build_app_connection(json!({}))).await;
    api.put(
        "workspaces/shop",
        json!({"projects": [{"connection": "jira", "key": "ENG"}], "repositories": [{"name": "acme/shop"}]}),
    )
    .await;
    api.put("playbooks/two", json!({"steps": [{"workflow": "fix-bug"}, {"workflow": "review-change"}]})).await;
    let action = json!({"kind": "playbook", "playbook": "two", "validate": false});
    let guardrails = json!({"paths": ["src"], "verify": "grep -q fixed src/a"});
    api.put(
        "rules/bugs",
        json!({"triggers": [{"source": "jira", "issue_type": "Bug"}], "action": action, "guardrails": guardrails}),
    )
    .await;
    api.post_signed_webhook(SECRET, jira.create_bug("ENG-1").to_string()).await.unwrap().expect_success();

    let run = async |name: &str, script: &str| {
        assert!(
            fixture
                .build_runner(&["--once", "--data", name, "--", "sh", "-ec", script])
                .status()
                .await
                .unwrap()
                .success()
        );
    };
    let url = format!("{}/acme/shop.git", to_text(&github.build_app_connection(json!({}))["url"]));
    let fix = "echo fixed > src/a; git -c user.name=a -c user.email=a commit -qam 'Fix it'; echo $GH_TOKEN";
    run("one", &format!("{fix}; git ls-remote {url}; ! git push {url} HEAD:main")).await;
    assert!(fixture.server.run(&["jobs", "logs", "1", "-f"]).await.unwrap().starts_with("[secret]\n"));
    let proposal =
        r#"{"confidence": 0.9, "outputs": [{"kind": "pull_request", "title": "Fix the bug", "body": "Why."}]}"#;
    run("two", &format!("grep -q fixed src/a; echo note > NOTES; echo '{proposal}' > $BECKON_RESULT")).await;

    assert!(fixture.server.run(&["reviews", "list"]).await.unwrap().contains("outside `paths`: NOTES"));
    assert!(fixture.server.run(&["jobs", "diff", "2"]).await.unwrap().contains("+fixed"));
    assert_eq!(run_shell(home, "git -C acme/shop.git branch --format='%(refname:short)'").await, "main");
    fixture.server.run(&["reviews", "approve", "2"]).await.unwrap();
    run("three", "exit 1").await;

    assert_eq!(
        run_shell(home, "git -C acme/shop.git log --format=%s beckon/ENG-1-run1").await,
        "Run review-change on ENG-1\nFix it\nFirst"
    );
    let pull = github.lock_repository().get_pull_request(1).clone();
    assert_eq!((pull.is_draft, pull.branch.as_str()), (true, "beckon/ENG-1-run1"));
    assert_eq!(github.lock_repository().get_issue(1).title, "Fix the bug");
    assert_eq!(api.get("runs/1").await["state"], "in_review");
    github.lock_repository().mark_ready(MAINTAINER, 1);
    github.lock_repository().merge(MAINTAINER, 1);
    github.deliver_webhooks(api).await;
    wait_until("the ticket is done and links to the pull request", async || {
        let is_linked = jira.list_replies("ENG-1").iter().any(|reply| reply.contains("acme/shop/pull/1"));
        (is_linked && jira.lock_state().issues["ENG-1"].status == "Done").then_some(())
    })
    .await;
}

#[tokio::test]
async fn worktree_isolates_user_files_and_is_removed_without_losing_changes() {
    let fixture = RunnerFixture::start().await;
    let repository = fixture.create_repository().await;
    run_shell(&repository, "echo mine > src/a").await;
    let runner = |script: &str| {
        let mut runner = fixture.build_runner(&["--once", "--", "sh", "-c", script]);
        runner.current_dir(&repository);
        runner
    };
    let job = fixture.run_job(json!({"prompt": "Go."}), &mut runner("cat src/a; echo half > src/b; exit 3")).await;
    assert!(job["state"] == "failed" && to_text(&job["result"]["summary"]).starts_with("one"));
    assert_eq!(
        run_shell(&repository, "git worktree list | wc -l; git show beckon/it-job1:src/b; git status --short").await,
        "1\nhalf\n M src/a"
    );
    let job =
        fixture.run_job(json!({"prompt": "Go.", "session": {"checkout": "in_place"}}), &mut runner("cat src/a")).await;
    assert_eq!(job["result"]["summary"], "mine");
}

#[tokio::test]
async fn agent_receives_only_allowed_variables_and_secrets_are_masked() {
    let fixture = RunnerFixture::start().await;
    let mut runner = fixture.build_runner(&["--once", "--env", "NPM_TOKEN", "--", "env"]);
    runner.envs([("NPM_TOKEN", "npm-secret-value"), ("JIRA_TOKEN", "jira-secret-value"), ("SSH_AUTH_SOCK", "/socket")]);
    let output_text = to_text(&fixture.run_job(json!({"prompt": "Go."}), &mut runner).await["result"]["summary"])
        + &fixture.server.run(&["jobs", "logs", "1"]).await.unwrap();
    assert!(
        output_text.contains("NPM_TOKEN=[secret]") && output_text.contains("BECKON_JOB_TOKEN=[secret]"),
        "{output_text}"
    );
    assert!(
        ["secret-value", "JIRA_TOKEN", "SSH_AUTH", "BECKON_TOKEN"].iter().all(|word| !output_text.contains(word)),
        "{output_text}"
    );
}

#[tokio::test]
async fn each_timeout_kills_the_process_tree() {
    let fixture = RunnerFixture::start().await;
    let detach = if cfg!(target_os = "linux") { "setsid" } else { "" };
    let print_forever = "while echo hi; do sleep 0.1; done";
    for (limit, work, expected_error) in
        [("stop_after", print_forever, "at its limit"), ("stop_when_idle", "wait", "being idle")]
    {
        let script = format!("{detach} sleep 600 & echo $! > pid; {work}");
        let job = fixture
            .run_job(
                json!({"prompt": "Go.", "session": {limit: "1s"}}),
                &mut fixture.build_runner(&["--once", "--", "sh", "-c", &script]),
            )
            .await;
        assert!(job["state"] == "failed" && to_text(&job["result"]["summary"]).contains(expected_error), "{job}");
        wait_for_process_exit(&fixture.server.home.path().join("pid")).await;
    }
}

#[tokio::test]
async fn runner_executes_three_jobs_concurrently() {
    let fixture = RunnerFixture::start().await;
    let (api, home) = (&fixture.server.api, fixture.server.home.path());
    api.put("workflows/it", json!({"prompt": "Go."})).await;
    for _ in 0..4 {
        api.post("jobs", json!({"workflow": "it"})).await;
    }
    let _runner = fixture.build_runner(&["--", "sh", "-c", "until [ -e go ]; do sleep 0.05; done"]).spawn().unwrap();
    let count = async |state: &str| api.list_all(&format!("jobs?state={state}")).await.len();
    wait_until("three are running", async || (count("running").await == 3).then_some(())).await;
    assert_eq!(count("queued").await, 1);
    run_shell(home, "touch go").await;
    wait_until("all are done", async || (count("succeeded").await == 4).then_some(())).await;
}

#[tokio::test]
async fn local_user_activity_triggers_rules_and_job_activity_does_not() {
    let fixture = RunnerFixture::start().await;
    let (api, repository) = (&fixture.server.api, fixture.create_repository().await);
    run_shell(&repository, "git init -q --bare ../acme/shop.git; git remote add origin ../acme/shop.git").await;
    api.put("workflows/it", json!({"steps": [{"run": "echo $$ >> src/log"}], "session": {"checkout": "in_place"}}))
        .await;
    let triggers = json!([
        {
            "source": "runner", "repository": "acme/shop",
            "events": ["commit", "push", "worktree_created", "worktree_removed", "agent_waiting"],
        },
        {"source": "runner", "events": "file_changed", "paths": "src", "agent": "builder"},
    ]);
    api.put(
        "rules/local",
        json!({"triggers": triggers, "action": {"kind": "workflow", "workflow": "it", "agent": "same"}}),
    )
    .await;
    let _runner = fixture.build_runner(&["--watch", "--", "true"]).current_dir(&repository).spawn().unwrap();
    let kinds =
        async || Vec::from_iter(api.list_all("rules/local/logs").await.iter().rev().map(|row| to_text(&row["event"])));
    // The watcher reports no change until it has taken its first snapshot.
    let get_first_delivery = async || {
        run_shell(&repository, "mkdir -p docs; echo $$ > docs/a; sleep 2.5").await;
        api.list_all("deliveries").await.pop()
    };
    assert_eq!(wait_until("the runner is looking", get_first_delivery).await["state"], "unmatched");
    let notify = format!(
        "BECKON_URL={} BECKON_TOKEN={} {} beckon notify agent_waiting",
        api.url,
        fixture.agent_token,
        get_binary().0.display()
    );
    let commands = [
        "echo two > src/a",
        "git commit -qam Second",
        "git push -q origin main",
        "git worktree add -q ../side",
        "git worktree remove ../side",
        &notify,
    ];
    for (index, command) in commands.into_iter().enumerate() {
        run_shell(&repository, command).await;
        wait_until(command, async || (api.list_all("jobs?state=succeeded").await.len() > index).then_some(())).await;
    }
    assert_eq!(
        kinds().await,
        ["file_changed", "commit", "push", "worktree_created", "worktree_removed", "agent_waiting"]
    );
}

#[tokio::test]
async fn uncommitted_changes_are_checked_by_guardrails_and_preserved() {
    let fixture = RunnerFixture::start().await;
    let repository = fixture.create_repository().await;
    let runner = |script: &str| {
        let mut runner =
            fixture.build_runner(&["--once", "--data", "../runner-data", "--env", "DEPLOY", "--", "sh", "-ec", script]);
        runner.current_dir(&repository).env("DEPLOY", "postgres://user:hunter2@db");
        runner
    };
    let job = fixture.run_job(json!({"prompt": "Go."}), &mut runner("echo $DEPLOY | tee leak")).await;
    assert!(job["state"] == "failed" && !job.to_string().contains("hunter2"), "{job:#}");

    let nest = "git init -q sub; cd sub; echo x > f; git add f; git -c user.name=a -c user.email=a@b commit -qm s";
    fixture.run_job(json!({"prompt": "Go."}), &mut runner(nest)).await;
    assert_eq!(run_shell(&repository, "cat ../runner-data/kept/nested-*/f").await, "x");

    let in_place = json!({"prompt": "Go.", "session": {"checkout": "in_place"}, "guardrails": {"paths": ["docs"]}});
    let uncommitted_edit = r#"echo bad >> src/a
        echo '{"confidence": 1, "outputs": [{"kind": "comment", "body": "Done."}]}' > $BECKON_RESULT"#;
    assert_eq!(fixture.run_job(in_place, &mut runner(uncommitted_edit)).await["state"], "needs_review");
}

#[tokio::test]
async fn unexecutable_command_fails_one_job_and_stops_the_runner() {
    let fixture = RunnerFixture::start().await;
    run_shell(fixture.server.home.path(), "echo '#!/missing/interpreter' > agent; chmod +x agent").await;
    fixture.server.api.put("workflows/it", json!({"prompt": "Go."})).await;
    for sandbox in ["auto", "none"].into_iter().filter(|sandbox| *sandbox == "none" || is_sandbox_supported()) {
        let id = fixture.server.api.post("jobs", json!({"workflow": "it"})).await["id"].take();
        assert!(!fixture.build_runner(&["--sandbox", sandbox, "--", "./agent"]).status().await.unwrap().success());
        let summary = to_text(&fixture.server.api.get(&format!("jobs/{id}")).await["result"]["summary"]);
        assert!(summary.contains("check its #! line"), "{summary}");
    }
}
