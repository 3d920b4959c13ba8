//! What the sandbox lets agents and steps access. Every secret is a dummy in a temporary `HOME`.
#![cfg(target_os = "linux")]

use std::os::unix::net::UnixListener;
use std::path::Path;

use beckon_tests::cli_process::{capture_output, is_sandbox_supported};
use beckon_tests::fakes::server::to_text;
use beckon_tests::wait_until;
use serde_json::{Value, json};
use tokio::process::Command;

use crate::harness::processes::{RunnerFixture, get_binary, run_shell, wait_for_process_exit};

macro_rules! skip_without_sandbox {
    () => {
        if !is_sandbox_supported() {
            return;
        }
    };
}

const SECRET_FILES: [&str; 10] = [
    ".bash_history",
    ".ssh/id_ed25519",
    ".aws/credentials",
    ".config/gcloud/credentials.db",
    ".config/gh/hosts.yml",
    ".config/beckon/profiles.json",
    ".local/share/beckon/admin-token",
    ".git-credentials",
    ".netrc",
    ".kube/config",
];
const COMMIT: &str = "git -c user.name=a -c user.email=a@b commit -q";

fn write_file(path: &Path, content: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, content).unwrap();
}

/// Returns the home directory, which is also the runner's working directory.
fn create_dummy_secrets(fixture: &RunnerFixture) -> &Path {
    let home = fixture.server.home.path();
    SECRET_FILES.iter().for_each(|name| write_file(&home.join(name), "dummy-secret\n"));
    home
}

fn build_runner(fixture: &RunnerFixture, options: &[&str], script: &str) -> Command {
    fixture.build_runner(&[&["--once"], options, &["--", "sh", "-c", script]].concat())
}

/// Runs one job that must succeed, and returns its summary.
async fn run_job(fixture: &RunnerFixture, workflow: Value, runner: &mut Command) -> String {
    let job = fixture.run_job(workflow, runner).await;
    assert_eq!(job["state"], "succeeded", "{}", job["result"]);
    to_text(&job["result"]["summary"])
}

async fn run_agent(fixture: &RunnerFixture, options: &[&str], script: &str) -> String {
    run_job(fixture, json!({"prompt": "Go."}), &mut build_runner(fixture, options, script)).await
}

/// Builds a command that passes `inner` as arguments to `program`, with the environment and directory of `inner`.
fn wrap_command(program: &[&str], inner: &Command) -> Command {
    let (mut outer, inner) = (Command::new(program[0]), inner.as_std());
    outer.args(&program[1..]).arg(inner.get_program()).args(inner.get_args()).kill_on_drop(true);
    for (name, value) in inner.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer.current_dir(inner.get_current_dir().unwrap_or(Path::new("/")));
    outer
}

fn count_secrets(output: &str) -> usize {
    output.matches("dummy-secret").count()
}

#[tokio::test]
async fn credentials_are_hidden_unless_they_are_allowed_or_the_sandbox_is_off() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    create_dummy_secrets(&fixture);
    let script = format!("cat {}; true", SECRET_FILES.join(" "));
    for (options, expected_count) in [
        (&[][..], 0),
        (&["--allow", "."], 0),
        (&["--allow", ".aws", "--allow", ".ssh/id_ed25519"], 2),
        (&["--sandbox", "none"], SECRET_FILES.len()),
    ] {
        assert_eq!(count_secrets(&run_agent(&fixture, options, &script).await), expected_count, "{options:?}");
    }
}

#[tokio::test]
async fn steps_and_verify_are_sandboxed() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let home = create_dummy_secrets(&fixture);
    let check = "test ! -s .aws/credentials";
    let steps = json!([{"run": check}, {"test": check}, {"call": "comment", "with": {"body": "Done."}}]);
    let workflow = json!({"steps": steps, "guardrails": {"verify": check, "require_human": true}});
    let job = fixture.run_job(workflow, &mut build_runner(&fixture, &[], "false")).await;
    assert_eq!(job["observed"]["verified"], true, "{job:#}");

    let workflow = json!({"steps": [{"run": "echo planted", "save": ".ssh/config"}]});
    let job = fixture.run_job(workflow, &mut build_runner(&fixture, &[], "false")).await;
    assert!(to_text(&job["result"]["summary"]).contains("the sandbox protects"), "{}", job["result"]);
    assert!(!home.join(".ssh/config").exists());
}

#[tokio::test]
async fn unprotected_paths_stay_accessible() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let home = create_dummy_secrets(&fixture);
    write_file(&home.join(".claude/.credentials.json"), "signed-in\n");
    // `ln` fails across mount points, so it shows that the parents of hidden paths are not mounts. Codex fails
    // if `mountinfo` lists the root file system twice.
    let script = "set -e; echo new > .claude.json.tmp; mv .claude.json.tmp .claude.json; mkdir .config/tool
        ln .claude.json .config/tool/link; rm $(mktemp); cat .claude/.credentials.json
        test $(awk '$4 == \"/\" { print $3 }' /proc/self/mountinfo | grep -cx $(mountpoint -d /)) -le 1";
    assert_eq!(run_agent(&fixture, &[], script).await, "signed-in");
    assert_eq!(run_shell(home, "cat .config/tool/link").await, "new");
}

#[tokio::test]
async fn data_directory_of_a_server_started_after_the_runner_is_hidden() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let (api, home) = (&fixture.server.api, fixture.server.home.path());
    api.put("workflows/it", json!({"prompt": "Go."})).await;
    let _runner = fixture.build_runner(&["--", "sh", "-c", "cat later/secret.key secret.key | wc -c"]).spawn().unwrap();
    let get_summary = async |id: u64| {
        api.post("jobs", json!({"workflow": "it"})).await;
        let get_result = async || api.get(&format!("jobs/{id}")).await["result"]["summary"].as_str().map(str::to_owned);
        wait_until("the job has a result", get_result).await
    };
    get_summary(1).await;
    let _servers =
        [get_binary().serve(&home.join("later"), "127.0.0.1:0").await, get_binary().serve(home, "127.0.0.1:0").await];
    assert_ne!(run_shell(home, "cat later/secret.key secret.key | wc -c").await, "0");
    assert_eq!(get_summary(2).await.lines().last(), Some("0"));
}

#[tokio::test]
async fn environment_of_the_runner_and_its_shell_is_unreadable() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let script = "for id in $(cat shell-id) $(pgrep -P $(cat shell-id)); do
        grep -ac dummy-secret /proc/$id/environ 2>/dev/null || echo denied; done";
    for (options, expected) in [(&[][..], "denied\ndenied"), (&["--sandbox", "none"], "1\n")] {
        let shell = ["sh", "-c", r#"echo $$ > shell-id; "$@"; true"#, "sh"];
        let mut runner = wrap_command(&shell, build_runner(&fixture, options, script).env("DUMMY", "dummy-secret"));
        let summary = run_job(&fixture, json!({"prompt": "Go."}), &mut runner).await;
        assert!(summary.starts_with(expected), "{summary}");
    }
}

#[tokio::test]
async fn sockets_of_key_agents_and_process_launchers_are_hidden() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let home = fixture.server.home.path();
    run_shell(home, "mkdir ssh-XXXX runtime").await;
    let names = ["named-by-variable", "ssh-XXXX/agent.1", "runtime/bus", "engine", "database"];
    let _listeners = names.map(|name| UnixListener::bind(home.join(name)).unwrap());
    let script = format!("for name in {}; do test ! -S $name || echo $name; done", names.join(" "));
    let mut runner = build_runner(&fixture, &[], &script);
    runner.env("SSH_AUTH_SOCK", home.join(names[0])).env("XDG_RUNTIME_DIR", home.join("runtime"));
    runner.env("DOCKER_HOST", format!("unix://{}/engine", home.display()));
    assert_eq!(run_job(&fixture, json!({"prompt": "Go."}), &mut runner).await, "database");
}

#[tokio::test]
async fn unmounting_renaming_and_symlinks_reveal_nothing_to_this_job_or_the_next() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let home = create_dummy_secrets(&fixture);
    run_shell(home, "mkdir dotfiles; mv .kube dotfiles/kube; ln -s dotfiles/kube .kube").await;
    let script = "umount .ssh; umount -l .netrc; unshare -Urm umount .aws; ln .netrc linked
        mv .ssh moved; mv .config .config2; mv .local/share share; mv dotfiles dotfiles2; rm .kube
        unshare -Urm true && echo dummy-secret; grep -rs dummy-secre[t] . --exclude-dir=runner; true";
    for _ in 0..2 {
        let summary = run_agent(&fixture, &[], script).await;
        assert_eq!(count_secrets(&summary), 0, "{summary}");
    }
    assert_eq!(count_secrets(&run_shell(home, &format!("cat {}", SECRET_FILES.join(" "))).await), SECRET_FILES.len());

    let script =
        "unshare -Urm sh -c 'echo nested; umount .ssh; umount -l /; cat ~/.ssh/* /../$HOME/.ssh/*' 2>/dev/null; true";
    assert_eq!(run_agent(&fixture, &["--nested-sandbox"], script).await, "nested");

    write_file(&home.join(".aws/cache.json"), r#"{"summary": "dummy-secret"}"#);
    let mut runner = build_runner(&fixture, &[], "ln -s $HOME/.aws/cache.json $BECKON_RESULT");
    let job = fixture.run_job(json!({"prompt": "Go."}), &mut runner).await;
    assert!(job["state"] == "failed" && count_secrets(&job.to_string()) == 0, "{}", job["result"]);
}

#[tokio::test]
async fn sandbox_works_for_a_non_root_user() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let (home, repository) = (create_dummy_secrets(&fixture), fixture.create_repository().await);
    let script = format!("cat ~/.netrc ~/.ssh/* 2>/dev/null; {COMMIT} --allow-empty -m Empty && id -u");
    let mut runner = build_runner(&fixture, &[], &script);
    runner.current_dir(repository).env_remove("XDG_STATE_HOME").env("PATH", "/usr/bin:/bin");
    let mut user_id = rustix::process::geteuid().as_raw();
    if user_id == 0 {
        user_id = 65534;
        run_shell(home, "chown -R 65534:65534 .").await;
        // The build directory may be unreachable for that user, so the executable is opened first.
        let script = r#"exec setpriv --reuid=65534 --regid=65534 --clear-groups /proc/self/fd/3 "$@" 3<"$0""#;
        runner = wrap_command(&["sh", "-c", script], &runner);
    }
    assert_eq!(run_job(&fixture, json!({"prompt": "Go."}), &mut runner).await, user_id.to_string());
}

#[tokio::test]
async fn job_cannot_access_the_worktree_or_files_of_another_job() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let (home, repository) = (fixture.server.home.path(), fixture.create_repository().await);
    fixture.server.api.put("workflows/it", json!({"prompt": "Go."})).await;
    fixture.server.api.post("jobs", json!({"workflow": "it"})).await;
    let script = "echo $PWD/src/a $BECKON_JOB > ~/paths.tmp; mv ~/paths.tmp ~/paths; sleep 600";
    let _first_runner = build_runner(&fixture, &[], script).current_dir(&repository).spawn().unwrap();
    wait_until("the first job has started", async || home.join("paths").exists().then_some(())).await;
    assert_eq!(run_shell(home, "ls $(cat paths) | wc -l").await, "2");
    let script = "ls $(cat ~/paths) 2>/dev/null | wc -l; git worktree prune 2>/dev/null; cat src/a";
    for options in [&[][..], &["--data", "../other-runner"]] {
        let mut runner = build_runner(&fixture, options, script);
        assert_eq!(run_job(&fixture, json!({"prompt": "Go."}), runner.current_dir(&repository)).await, "0\none");
    }
    assert_eq!(run_shell(&repository, "git worktree list | wc -l").await, "2");
}

#[tokio::test]
async fn credentials_in_git_configuration_are_hidden_and_other_settings_apply() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let (home, repository) = (fixture.server.home.path(), fixture.create_repository().await);
    let global = "[user]\nname = Dev\nemail = dev@example.com\n[include]\npath = work.inc
        [credential]\nhelper = store --file ~/tokens";
    write_file(&home.join(".gitconfig"), global);
    write_file(&home.join("work.inc"), "[http]\nextraHeader = Authorization: dummy-secret");
    write_file(&home.join("tokens"), "dummy-secret");
    // The runner tries to fetch from it.
    let origin_url = format!("{}/a.git", fixture.server.api.url);
    run_shell(&repository, &format!("git remote add origin {}", origin_url.replace("://", "://me:dummy-secret@")))
        .await;
    let script = "set -e; git config --list; cat ~/tokens ~/work.inc ~/repo/.git/config
        git commit -q --allow-empty -m Empty; git log -1 --format=%an";
    let mut runner = build_runner(&fixture, &[], script);
    let summary = run_job(&fixture, json!({"prompt": "Go."}), runner.current_dir(&repository)).await;
    assert_eq!(count_secrets(&summary), 0, "{summary}");
    assert!(summary.contains(&format!("origin.url={origin_url}")) && summary.ends_with("Dev"), "{summary}");
}

#[tokio::test]
async fn runner_executes_no_git_configuration_written_by_a_job() {
    skip_without_sandbox!();
    let setup = r#"common=$(git rev-parse --path-format=absolute --git-common-dir)
        git_dir=$(git rev-parse --absolute-git-dir)
        plant() {
            mkdir -p "${1%/*}"
            printf '[filter "x"]\nclean = "touch %s; cat"\nsmudge = "touch %s; cat"\n' ~/executed ~/executed >> "$1"
        }
        echo '* filter=x' > .gitattributes; echo changed > src/a"#;
    let copy_repository = "cp -r $common ~/copy; plant ~/copy/config";
    for attempt in [
        "plant $common/config; plant $common/new; mv $common/new $common/config".to_owned(),
        "plant ~/.gitconfig; plant ~/.config/git/config".to_owned(),
        "for hook in pre-commit post-checkout; do
            echo touch ~/executed > $common/hooks/$hook; chmod +x $common/hooks/$hook; done"
            .to_owned(),
        format!("{copy_repository}; echo ~/copy > $git_dir/commondir; echo ~/copy > $common/commondir"),
        format!(
            "{copy_repository}; test -d .git || echo gitdir: ~/copy > .git
            mv $common $common.old && mv ~/copy $common"
        ),
        format!(
            "git init -q nested; cd nested; cp ../.gitattributes .; echo a > a; git add .; {COMMIT} -m Nested
            cd ..; git add nested; {COMMIT} -m Link; plant nested/.git/config; echo b > nested/a"
        ),
    ] {
        for checkout in ["worktree", "in_place"] {
            let fixture = RunnerFixture::start().await;
            let repository = fixture.create_repository().await;
            for script in [format!("{setup}\n{attempt}\ntrue"), "touch src/a".to_owned()] {
                let workflow = json!({"prompt": "Go.", "session": {"checkout": checkout}});
                run_job(&fixture, workflow, build_runner(&fixture, &[], &script).current_dir(&repository)).await;
            }
            assert!(!fixture.server.home.path().join("executed").exists(), "{checkout}: {attempt}");
            let planted = "git config filter.x.clean; ls .git/commondir .git/hooks/pre-commit 2>/dev/null";
            assert_eq!(run_shell(&repository, &format!("set +e; {planted}; true")).await, "", "{checkout}: {attempt}");
        }
    }
}

#[tokio::test]
async fn submodule_configuration_and_a_configured_hooks_directory_are_read_only() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let repository = fixture.create_repository().await;
    let setup = "mkdir -p .git/modules/vendor .husky; git init -q --bare .git/modules/vendor/library
        git config core.hooksPath .husky; echo true > .husky/pre-commit";
    run_shell(&repository, setup).await;
    let script = r#"common=$(git rev-parse --path-format=absolute --git-common-dir)
        module=$common/modules/vendor/library
        for file in $module/config $module/hooks/post-checkout $common/../.husky/pre-commit; do
            (echo planted >> $file) 2>/dev/null && echo "wrote $file"
        done; echo finished"#;
    let summary =
        run_job(&fixture, json!({"prompt": "Go."}), build_runner(&fixture, &[], script).current_dir(&repository)).await;
    assert_eq!(summary, "finished");
}

#[tokio::test]
async fn repository_created_by_a_job_is_not_used_by_the_next_runner() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let home = fixture.server.home.path();
    let script = format!(
        "git init -q; echo '* filter=x' > .gitattributes; git add .gitattributes; {COMMIT} -m First
        git config filter.x.smudge 'touch ~/executed; cat'"
    );
    run_agent(&fixture, &[], &script).await;
    assert_eq!(Path::new(&run_agent(&fixture, &[], "pwd").await), home);
    assert!(!home.join("executed").exists());
}

#[tokio::test]
async fn change_in_a_nested_repository_counts_as_uncommitted() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let repository = fixture.create_repository().await;
    run_shell(&repository, "git clone -q . nested; git add nested; git commit -qm Nested").await;
    let result = json!({"confidence": 1, "outputs": [{"kind": "evidence", "body": "Done."}]});
    for (edit, expected_confidence) in [("true", json!(1.0)), ("echo two > nested/src/a", Value::Null)] {
        let mut runner = build_runner(&fixture, &[], &format!("{edit}; echo '{result}' > $BECKON_RESULT"));
        let workflow = json!({"prompt": "Go.", "session": {"checkout": "in_place"}});
        let job = fixture.run_job(workflow, runner.current_dir(&repository)).await;
        assert_eq!(job["result"]["confidence"], expected_confidence, "{edit}");
    }
}

#[tokio::test]
async fn daemon_without_environment_is_killed_with_its_job_or_runner() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let pid_file = fixture.server.home.path().join("pid");
    let daemon = "(env -i setsid sh -c 'echo $$ > pid.tmp; mv pid.tmp pid; exec sleep 600' >/dev/null 2>&1 &)
        until test -e pid; do sleep 0.01; done";
    for options in [&[][..], &["--sandbox", "none"]] {
        run_agent(&fixture, options, daemon).await;
        wait_for_process_exit(&pid_file).await;
        std::fs::remove_file(&pid_file).unwrap();

        fixture.server.api.post("jobs", json!({"workflow": "it"})).await;
        let mut runner = build_runner(&fixture, options, &format!("{daemon}; sleep 600")).spawn().unwrap();
        wait_until("the daemon has started", async || pid_file.exists().then_some(())).await;
        runner.kill().await.unwrap();
        wait_for_process_exit(&pid_file).await;
        std::fs::remove_file(&pid_file).unwrap();
    }
}

#[tokio::test]
async fn without_user_namespaces_the_runner_refuses_to_start_and_the_demo_runs() {
    skip_without_sandbox!();
    let fixture = RunnerFixture::start().await;
    let script = r#"echo 0 > /proc/sys/user/max_user_namespaces && exec "$@""#;
    let without_namespaces = |command: &Command| wrap_command(&["unshare", "-Ur", "sh", "-c", script, "sh"], command);
    let error = capture_output(&mut without_namespaces(&build_runner(&fixture, &[], "true"))).await.unwrap_err();
    assert!(error.contains("cannot create a user namespace") && error.contains("--sandbox none"), "{error}");

    let mut runner = without_namespaces(&build_runner(&fixture, &["--sandbox", "none"], "echo ran"));
    assert_eq!(run_job(&fixture, json!({"prompt": "Go."}), &mut runner).await, "ran");
    let demo_output = capture_output(&mut without_namespaces(&fixture.server.build_command(&["demo"]))).await.unwrap();
    assert!(demo_output.contains("resolved"), "{demo_output}");
}
