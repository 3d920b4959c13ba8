//! Reads a commit's check runs, workflow runs and commit statuses, and the logs of those that failed.
//!
//! Check suites are not read: GitHub creates one for every installed App, which stays queued if the App runs no check.

use std::cmp::Reverse;
use std::collections::HashSet;

use beckon_domain::code_host::{Check, CheckState};
use beckon_domain::util::text;
use beckon_net::Method;
use serde_json::Value;

use super::client::{Client, Principal, check_rate_limit};
use crate::common::json::{JsonExt, is_valid_id};
use crate::error::CallResult;
use crate::providers::shared::code_host::{self, PageLimit, add_parent_check, build_check};

/// Scheduled workflows keep adding runs to the head of a base branch. Each list is newest first.
const MAX_RUNS: PageLimit = PageLimit::Count(1000);
const MAX_ANNOTATIONS: PageLimit = PageLimit::Count(100);
pub const ACTIONS_APP_SLUG: &str = "github-actions";

/// The kinds of [`Check::log_id`], which has the form `KIND/ID`.
const JOB_LOG: &str = "job";
const CHECK_RUN_LOG: &str = "check-run";
const WORKFLOW_RUN_LOG: &str = "workflow-run";

impl Client<'_> {
    /// A list that the connection may not read is skipped: a fine-grained token cannot read check runs.
    pub async fn list_commit_checks(&self, repository: &str, sha: &str) -> CallResult<Vec<Check>> {
        if !is_valid_id(sha) {
            return Ok(Vec::new());
        }
        let list = async |path: String| self.list_if_permitted(repository, &path, MAX_RUNS).await;
        // Workflow runs are read first. One that has ended by then has all of its jobs in the later response.
        let workflow_runs = list(format!("/actions/runs?head_sha={sha}")).await?;
        let check_runs = list(format!("/commits/{sha}/check-runs?filter=latest")).await?;
        let statuses = list(format!("/commits/{sha}/status")).await?;
        let mut checks = match (workflow_runs, check_runs) {
            (None, None) => {
                let output = "The connection needs the `checks: read` or `actions: read` permission.".into();
                vec![build_check("Check runs", CheckState::Inconclusive, &Value::Null, &[&output])]
            }
            (workflow_runs, check_runs) => {
                combine_runs(workflow_runs.unwrap_or_default(), check_runs.unwrap_or_default())
            }
        };
        checks.extend(statuses.unwrap_or_default().iter().map(parse_commit_status));
        Ok(checks)
    }

    /// The annotations get at most half of `max_bytes` if there is a log.
    pub async fn read_log(&self, repository: &str, log_id: &str, max_bytes: usize) -> CallResult<String> {
        let Some((kind, id)) = log_id.split_once('/').filter(|(_, id)| is_valid_id(id)) else {
            return Ok(String::new());
        };
        let (mut annotations, log) = match kind {
            JOB_LOG => (self.read_annotations(repository, id).await?, self.read_job_log(repository, id).await?),
            WORKFLOW_RUN_LOG => (String::new(), self.read_failed_job_log(repository, id).await?),
            _ => (self.read_annotations(repository, id).await?, String::new()),
        };
        text::truncate(&mut annotations, if log.is_empty() { max_bytes } else { max_bytes / 2 });
        let separator = if annotations.is_empty() || log.is_empty() { "" } else { "\n\n" };
        let tail = code_host::take_log_tail(&log, max_bytes.saturating_sub(annotations.len() + separator.len()));
        Ok([&annotations, separator, &tail].concat())
    }

    async fn read_annotations(&self, repository: &str, check_run_id: &str) -> CallResult<String> {
        let path = format!("/check-runs/{check_run_id}/annotations");
        let annotations = self.list_if_permitted(repository, &path, MAX_ANNOTATIONS).await?;
        Ok(format_annotations(annotations.unwrap_or_default()))
    }

    async fn read_failed_job_log(&self, repository: &str, run_id: &str) -> CallResult<String> {
        let jobs = self.list_if_permitted(repository, &format!("/actions/runs/{run_id}/jobs"), MAX_RUNS).await?;
        let failed_job = jobs.unwrap_or_default().into_iter().find(|job| parse_run_state(job) == CheckState::Failed);
        match failed_job.and_then(|job| job["id"].to_valid_id()) {
            Some(job_id) => self.read_job_log(repository, &job_id).await,
            None => Ok(String::new()),
        }
    }

    async fn read_job_log(&self, repository: &str, job_id: &str) -> CallResult<String> {
        let path = format!("repos/{repository}/actions/jobs/{job_id}/logs");
        let request = self.context.build_request(Method::GET, &path)?;
        let request = self.authorize(Principal::Repository(repository), request).await?;
        let log =
            code_host::download_log(&self.context, request, |response| check_rate_limit(response, self.context.now));
        Ok(remove_cleanup_output(&log.await?).to_owned())
    }
}

/// `filter=latest` applies within one check suite, and each run of a workflow has its own suite. So only the newest run
/// of each workflow and event counts here, and of the other check runs the newest of each App and name.
fn combine_runs(mut workflow_runs: Vec<Value>, mut check_runs: Vec<Value>) -> Vec<Check> {
    workflow_runs.sort_by_key(|run| Reverse(run["id"].as_u64()));
    check_runs.sort_by_key(|run| Reverse(run["id"].as_u64()));
    let mut checks = Vec::new();
    let mut seen_workflows = HashSet::new();
    for run in &workflow_runs {
        let suite_id = &run["check_suite_id"];
        let is_job = |check_run: &mut Value| !suite_id.is_null() && check_run["check_suite"]["id"] == *suite_id;
        let jobs = check_runs.extract_if(.., is_job).map(|check_run| parse_check_run(&check_run)).collect();
        if seen_workflows.insert((&run["workflow_id"], &run["event"])) {
            checks.extend(add_parent_check(jobs, parse_workflow_run(run)));
        }
    }
    let mut seen_names = HashSet::new();
    let latest_runs = check_runs.iter().filter(|run| seen_names.insert((&run["app"]["id"], &run["name"])));
    checks.extend(latest_runs.map(parse_check_run));
    checks.sort_by(|left, right| left.name.cmp(&right.name));
    checks
}

/// The state of a check run, a workflow run or a job. `waiting` is for the approval of a deployment.
fn parse_run_state(run: &Value) -> CheckState {
    match (run["status"].str_or_empty(), run["conclusion"].str_or_empty()) {
        ("waiting" | "action_required", _) | ("completed", "") => CheckState::Inconclusive,
        (_, "") | ("queued" | "requested" | "pending", _) => CheckState::Pending,
        (_, "success" | "neutral" | "skipped") => CheckState::Passed,
        (_, "failure" | "timed_out" | "startup_failure") => CheckState::Failed,
        _ => CheckState::Inconclusive,
    }
}

/// The id of a check run of Actions is also that of its job.
fn parse_check_run(run: &Value) -> Check {
    let output = ["title", "summary", "text"].map(|field| &run["output"][field]);
    let log_kind = if run["app"]["slug"] == ACTIONS_APP_SLUG { JOB_LOG } else { CHECK_RUN_LOG };
    Check {
        log_id: run["id"].to_valid_id().map(|id| format!("{log_kind}/{id}")),
        ..build_check(run["name"].str_or_empty(), parse_run_state(run), &run["html_url"], &output)
    }
}

fn parse_workflow_run(run: &Value) -> Check {
    let name = run["name"].as_str().unwrap_or(run["path"].str_or_empty());
    let state = parse_run_state(run);
    let output = (state != CheckState::Passed && run["conclusion"].is_string())
        .then(|| format!("Workflow {} ended with {}.", run["path"].str_or_empty(), run["conclusion"].str_or_empty()));
    Check {
        log_id: run["id"].to_valid_id().map(|id| format!("{WORKFLOW_RUN_LOG}/{id}")),
        ..build_check(name, state, &run["html_url"], &[&output.into()])
    }
}

fn parse_commit_status(status: &Value) -> Check {
    let state = match status["state"].str_or_empty() {
        "success" => CheckState::Passed,
        "failure" | "error" => CheckState::Failed,
        _ => CheckState::Pending,
    };
    build_check(status["context"].str_or_empty(), state, &status["target_url"], &[&status["description"]])
}

/// Failures come first, so that truncation drops warnings.
fn format_annotations(mut annotations: Vec<Value>) -> String {
    annotations.sort_by_key(|annotation| annotation["annotation_level"] != "failure");
    let format_annotation = |annotation: &Value| {
        let location = format!("{}:{}", annotation["path"].str_or_empty(), annotation["start_line"].scalar_to_string());
        let details = ["annotation_level", "title", "message"].map(|field| annotation[field].str_or_empty().trim());
        details.into_iter().filter(|detail| !detail.is_empty()).fold(location, |line, detail| line + ": " + detail)
    };
    annotations.iter().map(format_annotation).collect::<Vec<_>>().join("\n")
}

/// Cuts `log` after its last error. What follows is the output of cleanup steps, which would fill the tail.
fn remove_cleanup_output(log: &str) -> &str {
    let Some(last_error) = log.rfind("##[error]") else { return log };
    let next_steps = ["\nPost job cleanup.", "\n##[group]", "\nCleaning up orphan processes"];
    let end = next_steps.into_iter().filter_map(|marker| log[last_error..].find(marker)).min();
    end.map_or(log, |end| &log[..last_error + end])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn build_workflow_run(id: u64, event: &str, status: &str, conclusion: Option<&str>) -> Value {
        json!({"id": id, "check_suite_id": id, "workflow_id": 1, "name": "CI", "event": event, "status": status,
               "conclusion": conclusion})
    }

    fn build_check_run(id: u64, suite_id: u64, name: &str, conclusion: &str) -> Value {
        json!({"id": id, "check_suite": {"id": suite_id}, "app": {"id": 1}, "name": name, "status": "completed",
               "conclusion": conclusion})
    }

    fn summarize(workflow_runs: &[Value], check_runs: &[Value]) -> Vec<String> {
        let checks = combine_runs(workflow_runs.to_vec(), check_runs.to_vec());
        checks.iter().map(|check| format!("{} {}", check.name, check.state)).collect()
    }

    #[test]
    fn only_the_newest_run_of_each_workflow_and_event_counts() {
        let workflow_runs = [
            build_workflow_run(1, "pull_request", "completed", Some("failure")),
            build_workflow_run(2, "push", "completed", Some("cancelled")),
            build_workflow_run(3, "pull_request", "completed", Some("success")),
        ];
        let check_runs = [
            build_check_run(13, 1, "test", "failure"),
            build_check_run(12, 2, "lint", "cancelled"),
            build_check_run(11, 3, "test", "success"),
        ];
        assert_eq!(summarize(&workflow_runs, &check_runs), ["lint inconclusive", "test passed"]);
    }

    #[test]
    fn workflow_with_jobs_still_to_start_is_pending() {
        let workflow_runs = [build_workflow_run(1, "push", "in_progress", None)];
        let check_runs = [build_check_run(11, 1, "build", "success")];
        assert_eq!(summarize(&workflow_runs, &check_runs), ["CI pending", "build passed"]);
    }

    #[test]
    fn workflow_that_could_not_start_is_a_failed_check() {
        assert_eq!(
            summarize(&[build_workflow_run(1, "push", "completed", Some("startup_failure"))], &[]),
            ["CI failed"]
        );
    }

    #[test]
    fn only_the_newest_check_run_of_another_app_counts() {
        let check_runs = [build_check_run(11, 1, "scan", "failure"), build_check_run(12, 2, "scan", "neutral")];
        assert_eq!(summarize(&[], &check_runs), ["scan passed"]);
    }

    #[test]
    fn log_ends_with_its_last_error() {
        let log = "##[group]Run tests\n##[error]total is wrong\nexpected 3\nPost job cleanup.\ngit version";
        assert_eq!(remove_cleanup_output(log), "##[group]Run tests\n##[error]total is wrong\nexpected 3");
    }
}
