//! A runner that follows the lease protocol, with the fake's in-memory commits in place of git and an agent.

use beckon_tests::api_client::{ApiResponse, Lease};
use beckon_tests::fakes::code_host::CodeHost;
use beckon_tests::fakes::server::{FakeServer, merge_json, to_text};
use serde_json::{Value, json};

/// A job that the runner has leased.
pub struct SimulatedJob<'a, P> {
    pub lease: Lease,
    host: &'a FakeServer<P>,
    /// From each checked-out repository to the commit that the job starts from.
    start_commits: Vec<(String, String)>,
}

/// Returns the fields of a result that proposes a pull request and passes the default guardrails.
pub fn build_proposal() -> Value {
    let output = json!({
        "kind": "pull_request", "title": "Fix the tax", "body": "Gift cards get a tax class.",
        "cause": "The class was missing.", "checks": ["cargo test: passed"],
    });
    json!({"outputs": [output]})
}

fn list_planned_commits(plan: &Value) -> impl Iterator<Item = &Value> {
    let other_commits = plan["other_commits"].as_array().into_iter().flatten();
    [&plan["commits"]].into_iter().chain(other_commits).filter(|commits| commits.is_object())
}

fn get_repository_name(plan: &Value, commits: &Value) -> String {
    to_text(commits.get("repository").unwrap_or(&plan["repositories"][0]["name"]))
}

impl<'a, P: CodeHost> SimulatedJob<'a, P> {
    /// Checks out the repositories of the plan of `lease`.
    pub fn check_out(lease: Lease, host: &'a FakeServer<P>) -> Self {
        let plan = &lease.job["plan"];
        let find_start_commit = |planned: &Value| {
            let name = to_text(&planned["name"]);
            let repository = host.lock_named_repository(&name);
            let earlier_commits = list_planned_commits(plan).find(|commits| get_repository_name(plan, commits) == name);
            let sha = match (earlier_commits, plan["start"].as_str().map(|start| Vec::from_iter(start.splitn(3, '/'))))
            {
                (Some(commits), _) => to_text(&commits["head"]),
                (None, None) => repository.branches[planned["base_branch"].as_str().unwrap_or("main")].clone(),
                (None, Some(start)) => match start[..] {
                    ["refs", "heads", branch] => repository.branches[branch].clone(),
                    ["refs", _, head] => {
                        repository.get_pull_request(head.trim_end_matches("/head").parse().unwrap()).head.clone()
                    }
                    _ => start.concat(),
                },
            };
            (name, sha)
        };
        let start_commits = plan["repositories"].as_array().into_iter().flatten().map(find_start_commit).collect();
        Self { lease, host, start_commits }
    }

    pub fn get_workflow(&self) -> &str {
        self.lease.job["workflow"].as_str().unwrap()
    }

    pub fn is_publishing(&self) -> bool {
        self.lease.job["plan"]["publish"].is_string()
    }

    pub fn list_repositories(&self) -> Vec<&str> {
        self.start_commits.iter().map(|(name, _)| name.as_str()).collect()
    }

    /// The commit that is checked out in the first repository.
    pub fn get_start_commit(&self) -> &str {
        &self.start_commits[0].1
    }

    /// Commits `files` in the repository `name`, as a merge if `merged_commit` is set. Returns the observation.
    pub fn commit_in(&self, name: &str, merged_commit: Option<&str>, files: &[(&str, &str)]) -> Value {
        let (_, start) = self.start_commits.iter().find(|(candidate, _)| candidate == name).expect(name);
        let parents = Vec::from_iter([start.as_str()].into_iter().chain(merged_commit));
        let head = self.host.lock_named_repository(name).commits.create_commit(&parents, files);
        let plan = &self.lease.job["plan"];
        let earlier_commits = list_planned_commits(plan).find(|commits| get_repository_name(plan, commits) == name);
        json!({
            "repository": (name != self.start_commits[0].0).then_some(name),
            "base": earlier_commits.map_or(json!(start), |commits| commits["base"].clone()), "head": head,
            "job": self.lease.job["id"], "epoch": self.lease.epoch, "parts": 1,
            "changed": Vec::from_iter(files.iter().map(|(path, _)| path)),
        })
    }

    /// Commits `files` in the first repository.
    pub fn commit(&self, files: &[(&str, &str)]) -> Value {
        self.commit_in(&self.start_commits[0].0, None, files)
    }

    /// Completes the job with `commits`, and with a confident success that `result_fields` are merged into.
    pub async fn try_complete(&self, commits: &[Value], result_fields: Value) -> ApiResponse {
        let result = json!({"verdict": "succeeded", "summary": "It is fixed.", "confidence": 0.9, "cost": 0.5});
        let observed = json!({"commits": commits.first(), "other_commits": commits.get(1..).unwrap_or_default()});
        self.lease.send("complete", json!({"result": merge_json(result, result_fields), "observed": observed})).await
    }

    pub async fn complete(&self, commits: &[Value], result_fields: Value) -> Value {
        self.try_complete(commits, result_fields).await.expect_success()
    }

    /// Pushes the approved commits and opens their pull requests. A rejected call fails the job with its reason.
    pub async fn publish(&self) -> ApiResponse {
        let result = match self.push_and_open_pull_requests().await {
            Ok(urls) => json!({"verdict": "succeeded", "pull_requests": urls}),
            Err(reason) => json!({"verdict": "failed", "summary": reason}),
        };
        self.lease.complete(result).await
    }

    pub async fn push_and_open_pull_requests(&self) -> Result<Vec<Value>, String> {
        let plan = &self.lease.job["plan"];
        let branch = plan["publish"].as_str().expect("the lease is for publishing");
        let mut urls = Vec::new();
        for commits in list_planned_commits(plan) {
            let name = get_repository_name(plan, commits);
            self.call_server("checkout", json!({"repository": name})).await?;
            self.push(&name, branch, &to_text(&commits["head"])).await?;
            urls.push(self.call_server("pull-request", json!({"repository": name})).await?["url"].take());
        }
        Ok(urls)
    }

    /// Merges what others have pushed to `branch`, and starts again if the branch moves before the push.
    async fn push(&self, name: &str, branch: &str, commit: &str) -> Result<(), String> {
        loop {
            let (remote_head, head) = {
                let mut repository = self.host.lock_named_repository(name);
                let remote_head = repository.branches.get(branch).cloned();
                let head = match &remote_head {
                    Some(remote_head) if !repository.has_commit(commit, remote_head) => {
                        if repository.has_commit(remote_head, commit) {
                            commit.to_owned()
                        } else {
                            repository.commits.merge_commits(commit, remote_head).ok_or("The branch conflicts.")?
                        }
                    }
                    _ => commit.to_owned(),
                };
                (remote_head, head)
            };
            let permission = self.call_server("push", json!({"repository": name, "head": head})).await?;
            let mut repository = self.host.lock_named_repository(name);
            let is_pushed = remote_head.as_ref().is_some_and(|remote_head| repository.has_commit(remote_head, &head));
            if permission["required"] == false || is_pushed {
                return Ok(());
            }
            if repository.branches.get(branch) == remote_head.as_ref() {
                repository.set_branch(P::BECKON, branch, &head);
                return Ok(());
            }
        }
    }

    async fn call_server(&self, verb: &str, body: Value) -> Result<Value, String> {
        let response = self.lease.send(verb, body).await;
        if response.status < 300 { Ok(response.body) } else { Err(to_text(&response.body["detail"])) }
    }
}
