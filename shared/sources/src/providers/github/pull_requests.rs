//! GitHub as a code host: installation tokens for jobs, and pull requests.

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use beckon_domain::code_host::{Check, PullRequestSnapshot, ReviewFeedback};
use beckon_net::Method;
use serde_json::{Value, json};

use super::client::{Client, Principal};
use super::installation::{describe_push_restriction, select_token_permissions};
use super::types::{parse_repository, parse_ticket};
use crate::common::json::{JsonExt, is_valid_id};
use crate::common::rest::{ignore_not_found, percent_encode};
use crate::error::{CallError, CallResult};
use crate::markup::markdown;
use crate::providers::shared::code_host::{self, validate_repository_name};
use crate::traits::{CodeHost, PullRequestDraft, RepositoryAccess};

/// Where GitHub looks for a template on the default branch, in order.
const TEMPLATE_DIRECTORIES: [&str; 3] = ["/.github", "", "/docs"];
const TEMPLATE_NAMES: [&str; 3] = ["pull_request_template.md", "pull_request_template.txt", "pull_request_template"];

const MARK_READY_MUTATION: &str = "mutation MarkReady($id: ID!) { markPullRequestReadyForReview(input: {pullRequestId: $id}) { pullRequest { isDraft } } }";

#[async_trait]
impl CodeHost for Client<'_> {
    async fn create_repository_token(&self, repository: &str, access: RepositoryAccess) -> CallResult<Option<String>> {
        if !self.is_app() {
            return Ok(None);
        }
        let installation = self.get_installation(validate_repository_name(repository)?).await?;
        let permissions = select_token_permissions(&installation["permissions"], access);
        let restrictions = json!({"repositories": [repository.rsplit('/').next()], "permissions": permissions});
        self.create_token(&installation["id"].scalar_to_string(), restrictions).await.map(Some)
    }

    /// With a token instead of an App, the runner pushes with its own credentials.
    async fn find_push_restriction(&self, repository: &str, changed_files: &[String]) -> CallResult<Option<String>> {
        if !self.is_app() {
            return Ok(None);
        }
        Ok(match ignore_not_found(self.get_installation(validate_repository_name(repository)?).await)? {
            Some(installation) => describe_push_restriction(repository, &installation["permissions"], changed_files),
            None => Some(format!("The GitHub App is not installed on {repository}.")),
        })
    }

    async fn find_pull_request(&self, repository: &str, branch: &str) -> CallResult<Option<PullRequestSnapshot>> {
        let pulls = self.list_branch_pull_requests(validate_repository_name(repository)?, branch).await?;
        let candidates = pulls.iter().map(|pull| self.parse_snapshot(repository, pull)).collect::<CallResult<_>>()?;
        Ok(code_host::select_pull_request(candidates, branch))
    }

    async fn create_pull_request(&self, draft: &PullRequestDraft<'_>) -> CallResult<PullRequestSnapshot> {
        code_host::find_or_create_pull_request(self, draft, self.post_pull_request(draft)).await
    }

    async fn get_pull_request(&self, repository: &str, number: u64) -> CallResult<PullRequestSnapshot> {
        self.parse_snapshot(
            repository,
            &self.get(validate_repository_name(repository)?, &format!("/pulls/{number}")).await?,
        )
    }

    async fn list_checks(&self, pull_request: &PullRequestSnapshot) -> CallResult<Vec<Check>> {
        self.list_commit_checks(&pull_request.repository, &pull_request.head).await
    }

    /// A pull request's `base.sha` is not updated when the base moves.
    async fn list_base_checks(&self, pull_request: &PullRequestSnapshot) -> CallResult<Vec<Check>> {
        let PullRequestSnapshot { repository, base_branch, .. } = pull_request;
        let branch = self.get_if_permitted(repository, &format!("/branches/{}", percent_encode(base_branch))).await?;
        self.list_commit_checks(repository, branch.unwrap_or_default()["commit"]["sha"].str_or_empty()).await
    }

    async fn read_check_log(&self, repository: &str, check: &Check, max_bytes: usize) -> CallResult<String> {
        let Some(log_id) = &check.log_id else { return Ok(String::new()) };
        self.read_log(validate_repository_name(repository)?, log_id, max_bytes).await
    }

    async fn read_reviews(&self, pull_request: &PullRequestSnapshot) -> CallResult<ReviewFeedback> {
        let mut feedback = self.list_review_feedback(pull_request).await?;
        code_host::confirm_authors(self, &self.context, pull_request, &mut feedback).await?;
        Ok(feedback)
    }

    async fn is_head_by_bot(&self, pull_request: &PullRequestSnapshot) -> CallResult<bool> {
        let PullRequestSnapshot { repository, head, .. } = pull_request;
        if !is_valid_id(head) {
            return Ok(false);
        }
        // `per_page` limits the changed files in the response.
        let commit = self.get_if_permitted(repository, &format!("/commits/{head}?per_page=1")).await?;
        Ok(commit.is_some_and(|commit| is_commit_by_bot(&commit)))
    }

    async fn mark_ready(&self, pull_request: &PullRequestSnapshot) -> CallResult<()> {
        if !pull_request.is_draft {
            return Ok(());
        }
        let variables = json!({"id": pull_request.provider_id});
        let response = self.send_graphql(&pull_request.repository, MARK_READY_MUTATION, variables).await?;
        response.into_complete_data().map(drop)
    }

    async fn link_pull_requests(&self, pull_request: &PullRequestSnapshot, urls: &[String]) -> CallResult<()> {
        let PullRequestSnapshot { repository, number, .. } = pull_request;
        // The description is read again, so that an edit since `pull_request` was read is kept.
        let current = self.get(repository, &format!("/pulls/{number}")).await?;
        let Some(body) = code_host::add_related_links(current["body"].str_or_empty(), urls) else { return Ok(()) };
        let path = format!("repos/{repository}/pulls/{number}");
        self.call(Principal::Repository(repository), Method::PATCH, &path, Some(&json!({"body": body}))).await.map(drop)
    }
}

impl Client<'_> {
    fn parse_snapshot(&self, name: &str, pull: &Value) -> CallResult<PullRequestSnapshot> {
        let repository = parse_repository(self.context.source, &pull["base"]["repo"])?;
        Ok(PullRequestSnapshot {
            number: pull["number"].as_u64().unwrap_or_default(),
            has_conflicts: pull["mergeable"].as_bool().map(|is_mergeable| !is_mergeable),
            provider_id: pull["node_id"].scalar_to_string(),
            ..code_host::build_snapshot(&repository, name, parse_ticket(&repository, pull)?, pull)
        })
    }

    /// No field of a repository says whether it has drafts, so a rejected draft is sent again as a normal one.
    async fn post_pull_request(&self, draft: &PullRequestDraft<'_>) -> CallResult<PullRequestSnapshot> {
        let repository = draft.repository;
        let base = match draft.base {
            Some(base) => base.to_owned(),
            None => self.get(repository, "").await?["default_branch"].scalar_to_string(),
        };
        let title = markdown::escape_title(draft.title);
        let template = self.read_template(repository).await?;
        let body = code_host::render_description(draft.description, &template, draft.reference);
        let post = async |is_draft: bool| {
            let request = json!({"title": title, "body": body, "head": draft.branch, "base": base, "draft": is_draft});
            let principal = Principal::Repository(repository);
            let path = format!("repos/{repository}/pulls");
            let response = self.send_as(principal, Method::POST, &path, Some(&request)).await?;
            self.parse_response(principal, &response)
                .map_err(|error| code_host::add_validation_errors(error, &response))
        };
        let pull = match post(true).await {
            Err(CallError::Rejected(message)) if message.to_lowercase().contains("draft pull requests") => {
                post(false).await
            }
            result => result,
        };
        self.parse_snapshot(repository, &pull?)
    }

    /// Empty if `repository` has no template. A file's name can be in any case, so each directory is listed.
    async fn read_template(&self, repository: &str) -> CallResult<String> {
        let is_template = |entry: &&Value| {
            entry["type"] != "dir" && TEMPLATE_NAMES.contains(&entry["name"].str_or_empty().to_lowercase().as_str())
        };
        for directory in TEMPLATE_DIRECTORIES {
            let path = format!("/contents{directory}");
            let entries = self.get_if_permitted(repository, &path).await?.unwrap_or_default();
            if let Some(entry) = entries.array_or_empty().iter().find(is_template) {
                let file =
                    self.get_if_permitted(repository, &format!("{path}/{}", entry["name"].str_or_empty())).await?;
                let content = file.unwrap_or_default()["content"].str_or_empty().replace('\n', "");
                return Ok(String::from_utf8_lossy(&BASE64_STANDARD.decode(content).unwrap_or_default()).into_owned());
            }
        }
        Ok(String::new())
    }
}

/// The committer decides, because a person who rebases a bot's commit keeps its author. GitHub itself is the committer
/// of a commit that was made through its API or its site.
fn is_commit_by_bot(commit: &Value) -> bool {
    let role = if commit["committer"]["login"] == "web-flow" { "author" } else { "committer" };
    commit[role]["type"] == "Bot" || commit["commit"][role]["name"].str_or_empty().ends_with("[bot]")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn commit_is_by_its_committer_unless_github_committed_it() {
        let is_by_bot = |committer: &str| {
            is_commit_by_bot(&json!({"author": {"type": "Bot"}, "committer": {"login": committer, "type": "User"}}))
        };
        assert!(is_by_bot("web-flow") && !is_by_bot("ana"));
        assert!(is_commit_by_bot(&json!({"committer": null, "commit": {"committer": {"name": "formatter[bot]"}}})));
    }
}
