//! Reads a pipeline's jobs, trigger jobs and external statuses as checks.

use beckon_domain::code_host::{Check, CheckState, PullRequestSnapshot};
use beckon_net::Method;
use serde_json::Value;

use super::client::Client;
use crate::common::json::{JsonExt, is_valid_id};
use crate::common::rest::{self, ignore_not_found, percent_encode};
use crate::error::CallResult;
use crate::providers::shared::code_host::{self, PageLimit, add_parent_check, build_check};

/// The name of the check that stands for a whole pipeline.
const PIPELINE_CHECK_NAME: &str = "pipeline";
/// The failed jobs of at most this many child pipelines are read.
const MAX_CHILD_PIPELINES: usize = 10;
/// The values of `failure_reason` that no change to the code affects.
const INFRASTRUCTURE_FAILURES: [&str; 7] = [
    "api_failure",
    "ci_quota_exceeded",
    "data_integrity_failure",
    "no_matching_runner",
    "runner_provisioning_timeout",
    "runner_system_failure",
    "scheduler_failure",
];

impl Client<'_> {
    pub async fn list_head_checks(&self, pull_request: &PullRequestSnapshot) -> CallResult<Vec<Check>> {
        let project = Self::project_path(&pull_request.repository)?;
        let merge_request = self.get(&Self::merge_request_path(&pull_request.repository, pull_request.number)?).await?;
        let pipeline = &merge_request["head_pipeline"];
        if merge_request["sha"].str_or_empty() != pull_request.head {
            // A push has replaced the head since `pull_request` was read.
            return Ok(vec![build_check(PIPELINE_CHECK_NAME, CheckState::Pending, &Value::Null, &[])]);
        }
        if !self.is_pipeline_for_commit(&project, pipeline, &pull_request.head).await? {
            return Ok(Vec::new());
        }
        self.list_pipeline_checks(&project, pipeline).await
    }

    /// A scheduled pipeline can run other jobs than a push does, so it is used only if there is no other.
    pub async fn list_branch_checks(&self, repository: &str, branch: &str) -> CallResult<Vec<Check>> {
        let project = Self::project_path(repository)?;
        let branch = percent_encode(branch);
        let head = ignore_not_found(self.get(&format!("{project}/repository/branches/{branch}")).await)?;
        let Some(sha) = head.and_then(|head| head["commit"]["id"].to_valid_id()) else { return Ok(Vec::new()) };
        let path = format!("{project}/pipelines?sha={sha}&ref={branch}");
        let pipelines = self.list_or_empty(&path, PageLimit::Count(100)).await?;
        match pipelines.iter().find(|pipeline| pipeline["source"] != "schedule").or(pipelines.first()) {
            Some(pipeline) => self.list_pipeline_checks(&project, pipeline).await,
            None => Ok(Vec::new()),
        }
    }

    pub async fn read_job_log(&self, repository: &str, job_id: &str) -> CallResult<String> {
        if !is_valid_id(job_id) {
            return Ok(String::new());
        }
        let path = format!("{}/jobs/{job_id}/trace", Self::project_path(repository)?);
        code_host::download_log(&self.context, self.build_request(Method::GET, &path)?, |response| {
            if response.status == 429 { rest::parse_response("GitLab", response).map(drop) } else { Ok(()) }
        })
        .await
    }

    /// A head pipeline belongs to an earlier commit until the next one is created. A merged results pipeline runs on a
    /// merge of `sha` into the base.
    async fn is_pipeline_for_commit(&self, project: &str, pipeline: &Value, sha: &str) -> CallResult<bool> {
        let Some(pipeline_sha) = pipeline["sha"].to_valid_id() else { return Ok(false) };
        let git_ref = pipeline["ref"].str_or_empty();
        if pipeline_sha == sha || !git_ref.starts_with("refs/merge-requests/") || git_ref.ends_with("/head") {
            return Ok(pipeline_sha == sha);
        }
        let commit = ignore_not_found(self.get(&format!("{project}/repository/commits/{pipeline_sha}")).await)?;
        Ok(commit.unwrap_or_default()["parent_ids"].array_or_empty().iter().any(|parent| parent == sha))
    }

    async fn list_pipeline_checks(&self, project: &str, pipeline: &Value) -> CallResult<Vec<Check>> {
        let id = pipeline["id"].parse_id("pipeline.id")?;
        let sha = pipeline["sha"].parse_id("pipeline.sha")?;
        let jobs = self.list_jobs(project, &id).await?;
        let path = format!("{project}/repository/commits/{sha}/statuses?pipeline_id={id}");
        let statuses = self.list_or_empty(&path, PageLimit::Unlimited).await?;
        let mut checks = jobs.parse_external_statuses(&statuses, pipeline);
        let mut unparsed = vec![(String::new(), jobs)];
        let mut child_count = 0;
        while let Some((prefix, jobs)) = unparsed.pop() {
            checks.extend(jobs.builds.iter().filter_map(|job| parse_build(job, &prefix, pipeline)));
            for trigger in &jobs.triggers {
                let Some(check) = parse_job(trigger, &prefix, pipeline) else { continue };
                // Only a child pipeline is read: the log of another project could be confidential.
                let child = &trigger["downstream_pipeline"];
                let is_failed_child = child["status"] == "failed" && child["project_id"] == pipeline["project_id"];
                if check.state == CheckState::Failed && is_failed_child && child_count < MAX_CHILD_PIPELINES {
                    child_count += 1;
                    let child_jobs = self.list_jobs(project, &child["id"].parse_id("downstream_pipeline.id")?).await?;
                    if child_jobs.has_failure() {
                        unparsed.push((format!("{} / ", check.name), child_jobs));
                        continue;
                    }
                }
                checks.push(check);
            }
        }
        checks.sort_by(|left, right| left.name.cmp(&right.name));
        Ok(add_parent_check(checks, parse_pipeline(pipeline)))
    }

    /// Retried jobs are not listed.
    async fn list_jobs(&self, project: &str, pipeline_id: &str) -> CallResult<PipelineJobs> {
        let list = async |collection: &str| {
            self.list_or_empty(&format!("{project}/pipelines/{pipeline_id}/{collection}"), PageLimit::Unlimited).await
        };
        Ok(PipelineJobs { builds: list("jobs").await?, triggers: list("bridges").await? })
    }
}

struct PipelineJobs {
    /// The jobs that run a script.
    builds: Vec<Value>,
    /// The jobs that start another pipeline.
    triggers: Vec<Value>,
}

impl PipelineJobs {
    fn has_failure(&self) -> bool {
        self.builds.iter().chain(&self.triggers).any(|job| job["status"] == "failed" && job["allow_failure"] != true)
    }

    /// A commit's `statuses` include its pipelines' own jobs.
    fn parse_external_statuses(&self, statuses: &[Value], pipeline: &Value) -> Vec<Check> {
        let is_external = |status: &&Value| {
            status.get("pipeline_id").is_none_or(|id| *id == pipeline["id"])
                && self.builds.iter().chain(&self.triggers).all(|job| job["id"] != status["id"])
        };
        statuses.iter().filter(is_external).filter_map(|status| parse_job(status, "", pipeline)).collect()
    }
}

/// The state of a job or a pipeline.
pub fn parse_status(status: &Value) -> CheckState {
    match status.str_or_empty() {
        "success" | "skipped" => CheckState::Passed,
        "failed" => CheckState::Failed,
        "canceled" | "manual" => CheckState::Inconclusive,
        _ => CheckState::Pending,
    }
}

fn parse_pipeline(pipeline: &Value) -> Check {
    let state = parse_status(&pipeline["status"]);
    build_check(PIPELINE_CHECK_NAME, state, &pipeline["web_url"], &[&pipeline["yaml_errors"]])
}

fn parse_build(job: &Value, name_prefix: &str, pipeline: &Value) -> Option<Check> {
    Some(Check { log_id: job["id"].to_valid_id(), ..parse_job(job, name_prefix, pipeline)? })
}

/// `None` for a job that cannot start because `pipeline` has stopped, as it does at a blocking manual job.
fn parse_job(job: &Value, name_prefix: &str, pipeline: &Value) -> Option<Check> {
    if job["status"] == "created" && parse_status(&pipeline["status"]) != CheckState::Pending {
        return None;
    }
    let failure_reason = job["failure_reason"].as_str();
    let state = match parse_status(&job["status"]) {
        CheckState::Failed | CheckState::Inconclusive if job["allow_failure"] == true => CheckState::Passed,
        CheckState::Failed if failure_reason.is_some_and(|reason| INFRASTRUCTURE_FAILURES.contains(&reason)) => {
            CheckState::Inconclusive
        }
        state => state,
    };
    let name = format!("{name_prefix}{}", job["name"].str_or_empty());
    let reason = failure_reason.map(|reason| format!("Failure reason: {reason}")).into();
    Some(build_check(&name, state, job.get("web_url").unwrap_or(&job["target_url"]), &[&job["description"], &reason]))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn job_state_depends_on_allow_failure_the_failure_reason_and_the_pipeline() {
        use CheckState::*;
        for (job, pipeline_status, expected) in [
            (json!({"status": "failed", "failure_reason": "script_failure"}), "failed", Some(Failed)),
            (json!({"status": "failed", "allow_failure": true}), "success", Some(Passed)),
            (json!({"status": "failed", "failure_reason": "runner_system_failure"}), "failed", Some(Inconclusive)),
            (json!({"status": "manual", "allow_failure": true}), "success", Some(Passed)),
            (json!({"status": "manual", "allow_failure": false}), "manual", Some(Inconclusive)),
            (json!({"status": "running", "allow_failure": true}), "running", Some(Pending)),
            (json!({"status": "created"}), "running", Some(Pending)),
            (json!({"status": "created"}), "manual", None),
        ] {
            let check = parse_job(&job, "", &json!({"status": pipeline_status}));
            assert_eq!(check.map(|check| check.state), expected, "{job}");
        }
    }

    #[test]
    fn external_statuses_exclude_jobs_and_other_pipelines() {
        let jobs = PipelineJobs { builds: vec![json!({"id": 1})], triggers: vec![json!({"id": 2})] };
        let statuses = [(1, 7), (2, 7), (3, 7), (4, 6)]
            .map(|(id, pipeline_id)| json!({"id": id, "name": format!("status-{id}"), "pipeline_id": pipeline_id}));
        let checks = jobs.parse_external_statuses(&statuses, &json!({"id": 7}));
        assert_eq!(checks.iter().map(|check| &*check.name).collect::<Vec<_>>(), ["status-3"]);
    }
}
