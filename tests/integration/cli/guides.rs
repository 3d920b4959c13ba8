//! The README's configuration and the tutorial's commands. Only GitHub's addresses are replaced, with a fake's.

use std::sync::Arc;

use beckon_engine::ports::SystemClock;
use beckon_tests::cli_process::{capture_output, is_sandbox_supported};
use beckon_tests::fakes::github::GitHub;
use beckon_tests::fakes::jira::Jira;
use beckon_tests::fakes::server::{FakeServer, SECRET, TOKEN};
use beckon_tests::wait_until;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::processes::{RunnerFixture, get_binary, run_shell};

const README: &str = include_str!("../../../README.md");
const TUTORIAL: &str = include_str!("../../../docs/tutorial.md");
const CLONE_URL: &str = "https://github.com/acme/shop.git";
const AGENT_SCRIPT: &str = r#"
    echo fixed >src/a
    grep -q '"workflow": "review-change"' "$BECKON_JOB" || exit 0
    echo '{"confidence": 0.9, "outputs": [{"kind": "pull_request", "title": "Fix it", "body": "Why."}]}' >"$BECKON_RESULT"
"#;

/// Starts a fake GitHub whose repository is empty.
async fn start_github(fixture: &RunnerFixture) -> FakeServer<GitHub> {
    let github = FakeServer::<GitHub>::start(Arc::new(SystemClock)).await;
    run_shell(fixture.server.home.path(), "git init -q --bare -b main hosted.git").await;
    github.lock_repository().use_git_directory(&fixture.server.home.path().join("hosted.git"));
    github
}

fn replace_github_urls(text: &str, github: &FakeServer<GitHub>) -> String {
    let clone_url = format!("{}/acme/shop.git", github.url().replace("://", &format!("://user:{TOKEN}@")));
    let text = text.replace("https://api.github.com", github.url()).replace(CLONE_URL, &clone_url);
    assert!(!text.contains("kind: github") || text.contains(github.url()), "the connection would call GitHub: {text}");
    assert!(!text.contains("github.com"), "{text}");
    text
}

fn list_code_blocks(page: &str, language: &str, github: &FakeServer<GitHub>) -> Vec<String> {
    let blocks = page.split("```").skip(1).step_by(2);
    let blocks = blocks.filter_map(|block| block.strip_prefix(language)?.strip_prefix('\n'));
    blocks.map(|block| replace_github_urls(block, github)).collect()
}

#[tokio::test]
async fn readme_configuration_opens_a_pull_request() {
    let fixture = RunnerFixture::start().await;
    let github = start_github(&fixture).await;
    let server = &fixture.server;
    let repository = fixture.create_repository().await;
    let origin = replace_github_urls(CLONE_URL, &github);
    run_shell(&repository, &format!("git remote add origin {origin}; git push -q origin main")).await;

    // As an editor on Windows would save it.
    let file = format!("\u{feff}{}", list_code_blocks(README, "yaml", &github)[0].replace('\n', "\r\n"));
    std::fs::write(server.home.path().join("beckon.yaml"), file).unwrap();
    let mut apply = server.build_command(&["apply", "beckon.yaml"]);
    let error = capture_output(apply.env("GITHUB_TOKEN", TOKEN).env_remove("JIRA_WEBHOOK_SECRET")).await.unwrap_err();
    assert!(error.contains("JIRA_WEBHOOK_SECRET is not set"), "{error}");
    let applied = capture_output(apply.env("JIRA_WEBHOOK_SECRET", SECRET)).await.unwrap();
    assert!(applied.contains("Saved rule bugs (version 1)."), "{applied}");
    assert!(server.run(&["doctor"]).await.is_ok(), "{}", server.api.get("doctor").await);

    let mut bug = Jira::start().await.create_bug("ENG-12");
    bug["issue"]["fields"]["summary"] = "\u{1b}[2JGone".into();
    server.api.post_signed_webhook(SECRET, bug.to_string()).await.unwrap().expect_success();
    let _runner = fixture.build_runner(&["--", "sh", "-ec", AGENT_SCRIPT]).current_dir(&repository).spawn().unwrap();
    let run = wait_until("the run has stopped running", async || {
        server.api.list_all("runs").await.pop().filter(|run| run["state"] != "running")
    })
    .await;
    assert_eq!([&run["state"], &run["pull_requests"]], [&json!("in_review"), &json!([1])], "{run}");
    assert_eq!(github.lock_repository().read_files("beckon/ENG-12-run1")["src/a"].trim(), "fixed");
    assert_eq!(github.lock_repository().get_issue(1).title, "Fix it");

    for (command_line, expected) in [
        ("pull-requests list --state open --ticket ENG-12 --rule bugs", "acme/shop/pull/1"),
        ("pull-requests show 1", "branch: beckon/ENG-12-run1"),
        ("pull-requests retry 1", "acme/shop/pull/1, is open"),
        ("why ENG-12", "acme/shop/pull/1, is open as a draft. Checks: pending. "),
        ("jobs list", "ENG-12"),
        ("jobs show 1", "ENG-12"),
        ("runs show 1", "ENG-12"),
        ("rules logs bugs", "ENG-12"),
    ] {
        let output = server.run(&Vec::from_iter(command_line.split(' '))).await.unwrap();
        assert!(output.contains(expected) && !output.contains('\u{1b}'), "{command_line}: {output}");
    }
    let listed: Value = serde_json::from_str(&server.run(&["pull-requests", "list", "--json"]).await.unwrap()).unwrap();
    assert_eq!(listed["items"][0]["repository"], "acme/shop");
    let error = server.run(&["jobs", "retry", "1"]).await.unwrap_err();
    assert!(error.contains("only a job whose push has failed"), "{error}");
}

#[tokio::test]
async fn tutorial_commands_push_a_branch_and_then_open_a_pull_request() {
    let fixture = RunnerFixture::start().await;
    let github = start_github(&fixture).await;
    let home = fixture.server.home.path();
    let files = [list_code_blocks(TUTORIAL, "yaml", &github), list_code_blocks(TUTORIAL, "bash", &github)].concat();
    for (name, content) in ["beckon.yaml", "github.yaml", "agent.sh"].into_iter().zip(files) {
        std::fs::write(home.join(name), content).unwrap();
    }
    std::fs::write(home.join(".gitconfig"), "[user]\nname = Developer\nemail = developer@acme.example\n").unwrap();

    // The first block starts the server, which the fixture has done.
    let mut script = list_code_blocks(TUTORIAL, "sh", &github)[1..].concat();
    if !is_sandbox_supported() {
        script = script.replace("--once", "--once --sandbox none");
    }
    let mut bash = Command::new("bash");
    bash.args(["-ec", &format!("beckon() {{ \"$0\" beckon \"$@\"; }}\n{script}")]).arg(get_binary().0);
    for (name, value) in fixture.server.build_command(&[]).as_std().get_envs() {
        match value {
            Some(value) => bash.env(name, value),
            None => bash.env_remove(name),
        };
    }
    let output = capture_output(bash.env("GITHUB_TOKEN", TOKEN).current_dir(home).kill_on_drop(true)).await.unwrap();
    for expected in ["+gift-card 0", "  beckon/ENG-1-run1\n", "acme/shop/pull/1, is open"] {
        assert!(output.contains(expected), "{expected}: {output}");
    }
    assert_eq!(fixture.server.api.get("runs/1").await["state"], "in_review");
    assert_eq!(github.lock_repository().get_issue(1).title, "Do not tax gift cards");
}
