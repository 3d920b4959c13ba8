//! `--watch`: reporting commits, pushes, edits and worktrees in the runner's repository as events. Changes that
//! Beckon's own jobs make are omitted, so that a rule cannot trigger itself.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_api_types::runner::RunnerEvent;
use beckon_domain::providers::EventKind;
use beckon_domain::util::text;
use serde_json::{Map, Value, json};

use crate::git::{Git, RepositorySnapshot, get_path_suffix};
use crate::host::Host;
use crate::lease_client::retry_until_answered;

const POLL_INTERVAL: Duration = Duration::from_secs(1);
const SEND_TIMEOUT: Duration = Duration::from_mins(15);
const MAX_FILE_LIST_BYTES: usize = 24 * 1024;

struct RepositoryChange {
    kind: EventKind,
    /// The fields that the event has in addition to those of [`describe_repository`].
    details: Value,
}

/// Returns only with an error.
pub async fn watch_repository(host: &Host<'_>) -> Result<()> {
    let repository = host.repository.as_ref().context("--watch needs the runner to be started in a git repository")?;
    let git = Git::open(repository);
    let mut edited_files = BTreeSet::new();
    tracing::info!("watching {}", git.directory.display());
    loop {
        for change in poll_changes(host, &git, &mut edited_files).await {
            send_event(host, &git, change).await;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// `edited_files` accumulates a burst of edits, which becomes one event at the first poll that finds no new edit.
async fn poll_changes(host: &Host<'_>, git: &Git, edited_files: &mut BTreeSet<String>) -> Vec<RepositoryChange> {
    let Ok(mut last_snapshot) = host.in_place_lock.try_lock() else { return Vec::new() };
    let Ok(current) = RepositorySnapshot::capture(git, &host.runner.data_directory).await else { return Vec::new() };
    let mut changes = Vec::new();
    if let Some(previous) = last_snapshot.take() {
        changes = detect_ref_changes(git, &previous, &current).await.unwrap_or_default();
        let modified_files = current.modified_files.iter();
        let new_edits = modified_files.filter(|(file, time)| previous.modified_files.get(*file) != Some(time));
        let new_edits = Vec::from_iter(new_edits.map(|(file, _)| file.clone()));
        if new_edits.is_empty() && !edited_files.is_empty() {
            let files = truncate_file_list(Vec::from_iter(std::mem::take(edited_files)));
            changes.push(RepositoryChange { kind: EventKind::FileChanged, details: json!({"files": files}) });
        }
        edited_files.extend(new_edits);
    }
    *last_snapshot = Some(current);
    changes
}

/// The commits, pushes and worktree changes between two snapshots.
async fn detect_ref_changes(
    git: &Git,
    previous: &RepositorySnapshot,
    current: &RepositorySnapshot,
) -> Result<Vec<RepositoryChange>> {
    let get_reflog_subject =
        async |name: &str| git.run(&["reflog", "-1", "--format=%gs", name]).await.unwrap_or_default();
    let mut changes = Vec::new();
    // A checkout, a pull or a reset moves the head too.
    if current.head != previous.head && get_reflog_subject("HEAD").await.starts_with("commit") {
        let files = match previous.head.as_str() {
            "" => git.run_for_list(&["ls-files", "-z"]).await?,
            previous_head => git.run_for_list(&["diff", "-z", "--name-only", previous_head, &current.head]).await?,
        };
        let subject = text::to_single_line(&git.run(&["log", "-1", "--format=%s"]).await?, 500);
        let details = json!({"sha": current.head, "subject": subject, "files": truncate_file_list(files)});
        changes.push(RepositoryChange { kind: EventKind::Commit, details });
    }
    for (name, sha) in &current.remote_refs {
        if previous.remote_refs.get(name) != Some(sha) && get_reflog_subject(name).await == "update by push" {
            let details = json!({"sha": sha, "branch": name.splitn(4, '/').last()});
            changes.push(RepositoryChange { kind: EventKind::Push, details });
        }
    }
    for path in current.worktrees.difference(&previous.worktrees) {
        changes.push(RepositoryChange { kind: EventKind::WorktreeCreated, details: json!({"worktree": path}) });
    }
    for path in previous.worktrees.difference(&current.worktrees) {
        changes.push(RepositoryChange { kind: EventKind::WorktreeRemoved, details: json!({"worktree": path}) });
    }
    Ok(changes)
}

async fn send_event(host: &Host<'_>, git: &Git, RepositoryChange { kind, details }: RepositoryChange) {
    let mut payload = describe_repository(&git.directory).await;
    if let Value::Object(fields) = details {
        payload.extend(fields);
    }
    let event = RunnerEvent { id: fastrand::u128(..).to_string(), kind, payload };
    let send = async || host.runner.client.submit_runner_event(&event).send_bytes().await;
    if let Err(error) = retry_until_answered(SEND_TIMEOUT, send).await {
        tracing::warn!("the server did not accept a {kind} event: {error}");
    }
}

/// The `repository`, `branch` and `folder` fields of an event that occurred in `directory`.
pub async fn describe_repository(directory: &Path) -> Map<String, Value> {
    let git = Git::in_directory(directory);
    let origin_url = git.run(&["remote", "get-url", "origin"]).await.ok();
    let repository = origin_url.as_deref().map(|url| get_path_suffix(url, 2));
    let branch = git.run(&["branch", "--show-current"]).await.ok();
    let fields = [("repository", json!(repository)), ("branch", json!(branch)), ("folder", json!(directory))];
    Map::from_iter(fields.map(|(name, value)| (name.to_owned(), value)))
}

fn truncate_file_list(mut files: Vec<String>) -> Vec<String> {
    text::truncate_list(&mut files, MAX_FILE_LIST_BYTES);
    files
}
