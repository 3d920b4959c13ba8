//! `beckon demo`, as a real process.

use std::path::Path;
use std::process::Stdio;

use beckon_tests::cli_process::capture_output;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use crate::harness::processes::get_binary;

/// Every commit and every push fails under this configuration.
const BROKEN_GIT_CONFIG: &str = "[commit]\ngpgSign = true\n[gpg]\nprogram = false\n[protocol]\nallow = never\n";

/// The command's home and temporary directories are `home` and `tmp` under `directory`.
fn build_demo_command(directory: &Path, options: &[&str]) -> Command {
    let mut command = get_binary().build_command(&[&["demo"], options].concat());
    for (variable, name) in [("HOME", "home"), ("TMPDIR", "tmp")] {
        std::fs::create_dir(directory.join(name)).unwrap();
        command.env(variable, directory.join(name));
    }
    command.current_dir(directory.join("tmp"));
    command
}

fn count_entries(directory: &Path) -> usize {
    std::fs::read_dir(directory).unwrap().count()
}

#[tokio::test]
async fn demo_takes_a_bug_to_a_merge_with_any_git_configuration_and_leaves_no_files() {
    let directory = tempfile::tempdir().unwrap();
    let mut demo = build_demo_command(directory.path(), &[]);
    let git_config = directory.path().join("home/.gitconfig");
    std::fs::write(&git_config, BROKEN_GIT_CONFIG).unwrap();
    let output = demo.env("GIT_CONFIG_SYSTEM", &git_config).env("GIT_DIR", "missing").output().await.unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!((output.status.code(), stderr.as_str()), (Some(0), ""), "{stdout}");

    let mut remaining_text = stdout.as_str();
    for fragment in [
        "401 Unauthorized",
        "duplicate",
        "Blocked by ENG-12",
        "opens a draft pull request, \"Do not tax gift cards\"",
        "price.sh added 20% tax to every item.",
        "FAIL gift-wrap: expected 600, got 500",
        "fix-checks",
        "ok   gift-wrap",
        "is open. Checks: passed.",
        "address-review",
        "the tax is due when the card is redeemed",
        "To Do → In Progress → In Review → Done",
        "Bug Fix on ENG-12: resolved",
        "Do not tax vouchers",
        "(HEAD -> main) Merge pull request #1",
        "merged",
    ] {
        remaining_text = remaining_text.split_once(fragment).unwrap_or_else(|| panic!("{fragment}: {stdout}")).1;
    }
    assert_eq!(["home", "tmp"].map(|name| count_entries(&directory.path().join(name))), [1, 0]);
}

#[tokio::test]
async fn demo_stays_until_it_is_interrupted_and_then_deletes_its_data() {
    let directory = tempfile::tempdir().unwrap();
    let mut demo = build_demo_command(directory.path(), &["--stay"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(demo.stdout.take().unwrap()).lines();
    let link = loop {
        let line = lines.next_line().await.unwrap().expect("the demo prints a sign-in link");
        if let Some((_, link)) = line.split_once("console, once: ") {
            break link.to_owned();
        }
    };
    let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none()).no_proxy().build().unwrap();
    let response = client.get(&link).send().await.unwrap();
    let cookie = response.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let request = client.get(response.url().join("/pull-requests").unwrap()).header("cookie", cookie);
    let page = request.send().await.unwrap().text().await.unwrap();
    assert!(page.contains("acme/shop #1") && page.contains("acme/shop #2"), "{page}");

    kill_process(Pid::from_raw(demo.id().unwrap().cast_signed()).unwrap(), Signal::INT).unwrap();
    assert!(demo.wait().await.unwrap().success());
    assert_eq!(count_entries(&directory.path().join("tmp")), 0);
}

#[tokio::test]
async fn demo_reports_that_git_is_missing() {
    let directory = tempfile::tempdir().unwrap();
    let error = capture_output(build_demo_command(directory.path(), &[]).env("PATH", directory.path())).await;
    assert!(error.unwrap_err().contains("the demo needs git, which is not on the PATH"));
    assert_eq!(count_entries(&directory.path().join("tmp")), 0);
}
