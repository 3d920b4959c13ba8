//! GitLab as a code host: merge requests.

use async_trait::async_trait;
use beckon_domain::code_host::{Check, PullRequestSnapshot, ReviewFeedback};
use beckon_net::Method;
use serde_json::{Value, json};

use super::client::Client;
use super::types::{is_bot_username, parse_ticket};
use crate::common::json::{JsonExt, is_valid_id};
use crate::common::rest::{self, ignore_not_found, percent_encode};
use crate::error::CallResult;
use crate::markup::markdown;
use crate::providers::shared::code_host::{self, PageLimit, Repository};
use crate::traits::{CodeHost, PullRequestDraft, RepositoryAccess};

/// A title that starts with one of these, in any case, makes a merge request a draft.
const DRAFT_PREFIXES: [&str; 3] = ["draft:", "[draft]", "(draft)"];
/// The template variables for commit messages, which the description's own sections replace.
const COMMIT_VARIABLES: [&str; 5] =
    ["all_commits", "co_authored_by", "first_commit", "first_multiline_commit", "first_multiline_commit_description"];

#[async_trait]
impl CodeHost for Client<'_> {
    async fn create_repository_token(&self, _: &str, _: RepositoryAccess) -> CallResult<Option<String>> {
        Ok(None)
    }

    /// The runner pushes with its own credentials.
    async fn find_push_restriction(&self, _: &str, _: &[String]) -> CallResult<Option<String>> {
        Ok(None)
    }

    async fn find_pull_request(&self, repository: &str, branch: &str) -> CallResult<Option<PullRequestSnapshot>> {
        let project = Self::project_path(repository)?;
        let path = format!("{project}/merge_requests?source_branch={}&state=all", percent_encode(branch));
        let merge_requests = self.list(&path).await?;
        let candidates = merge_requests.iter().map(|json| self.parse_snapshot(repository, json));
        Ok(code_host::select_pull_request(candidates.collect::<CallResult<_>>()?, branch))
    }

    async fn create_pull_request(&self, draft: &PullRequestDraft<'_>) -> CallResult<PullRequestSnapshot> {
        code_host::find_or_create_pull_request(self, draft, self.post_merge_request(draft)).await
    }

    async fn get_pull_request(&self, repository: &str, number: u64) -> CallResult<PullRequestSnapshot> {
        self.parse_snapshot(repository, &self.get(&Self::merge_request_path(repository, number)?).await?)
    }

    async fn list_checks(&self, pull_request: &PullRequestSnapshot) -> CallResult<Vec<Check>> {
        self.list_head_checks(pull_request).await
    }

    async fn list_base_checks(&self, pull_request: &PullRequestSnapshot) -> CallResult<Vec<Check>> {
        self.list_branch_checks(&pull_request.repository, &pull_request.base_branch).await
    }

    async fn read_check_log(&self, repository: &str, check: &Check, max_bytes: usize) -> CallResult<String> {
        let Some(job_id) = &check.log_id else { return Ok(String::new()) };
        Ok(code_host::take_log_tail(&self.read_job_log(repository, job_id).await?, max_bytes))
    }

    async fn read_reviews(&self, pull_request: &PullRequestSnapshot) -> CallResult<ReviewFeedback> {
        let mut feedback = self.list_review_feedback(pull_request).await?;
        code_host::confirm_authors(self, &self.context, pull_request, &mut feedback).await?;
        Ok(feedback)
    }

    /// A commit has no account, but the address of a bot starts with its username.
    async fn is_head_by_bot(&self, pull_request: &PullRequestSnapshot) -> CallResult<bool> {
        let PullRequestSnapshot { repository, head, .. } = pull_request;
        if !is_valid_id(head) {
            return Ok(false);
        }
        let path = format!("{}/repository/commits/{head}", Self::project_path(repository)?);
        let commit = ignore_not_found(self.get(&path).await)?.unwrap_or_default();
        Ok(is_bot_username(commit["committer_email"].str_or_empty())
            || commit["committer_name"].str_or_empty().ends_with("[bot]"))
    }

    async fn mark_ready(&self, pull_request: &PullRequestSnapshot) -> CallResult<()> {
        if !pull_request.is_draft {
            return Ok(());
        }
        let path = Self::merge_request_path(&pull_request.repository, pull_request.number)?;
        let title = remove_draft_prefixes(&pull_request.ticket.summary);
        self.call(Method::PUT, &path, Some(json!({"title": title}))).await.map(drop)
    }

    async fn link_pull_requests(&self, pull_request: &PullRequestSnapshot, urls: &[String]) -> CallResult<()> {
        let path = Self::merge_request_path(&pull_request.repository, pull_request.number)?;
        // The description is read again, so that an edit since `pull_request` was read is kept.
        let current = self.get(&path).await?;
        let Some(description) = code_host::add_related_links(current["description"].str_or_empty(), urls) else {
            return Ok(());
        };
        self.call(Method::PUT, &path, Some(json!({"description": description}))).await.map(drop)
    }
}

impl Client<'_> {
    fn parse_snapshot(&self, name: &str, json: &Value) -> CallResult<PullRequestSnapshot> {
        // `name` can differ in case from the project's own path, which its webhooks have.
        let own_path = json["references"]["full"].as_str().and_then(|reference| reference.split_once('!'));
        let path = own_path.map_or(name, |(path, _)| path);
        let url = match json["web_url"].str_or_empty().split_once("/-/merge_requests/") {
            Some((url, _)) => url.to_owned(),
            None => format!("{}/{path}", self.context.source.connection.url),
        };
        let repository = Repository::new(self.context.source, &json["target_project_id"], &path.into(), &url.into())?;
        Ok(PullRequestSnapshot {
            number: json["iid"].as_u64().unwrap_or_default(),
            has_conflicts: parse_conflicts(json),
            ..code_host::build_snapshot(&repository, name, parse_ticket(&repository, json)?, json)
        })
    }

    async fn post_merge_request(&self, draft: &PullRequestDraft<'_>) -> CallResult<PullRequestSnapshot> {
        let project_path = Self::project_path(draft.repository)?;
        let project = self.get(&project_path).await?;
        let base = draft.base.unwrap_or(project["default_branch"].str_or_empty());
        let template = expand_variables(&self.read_template(&project_path, &project).await?, draft.branch, base);
        let body = json!({
            "title": format!("Draft: {}", markdown::escape_title(remove_draft_prefixes(draft.title))),
            "description": code_host::render_description(draft.description, &template, draft.reference),
            "source_branch": draft.branch,
            "target_branch": base,
        });
        let request = self.build_request(Method::POST, &format!("{project_path}/merge_requests"))?.json(&body);
        let response = self.context.net.send(request).await?;
        let created = rest::parse_response("GitLab", &response);
        self.parse_snapshot(
            draft.repository,
            &created.map_err(|error| code_host::add_validation_errors(error, &response))?,
        )
    }

    /// The template in the settings of `project`, or else the one named `Default`. Empty if there is neither.
    async fn read_template(&self, project_path: &str, project: &Value) -> CallResult<String> {
        if let Some(template) = project["merge_requests_template"].as_str().filter(|template| !template.is_empty()) {
            return Ok(template.to_owned());
        }
        let path = format!("{project_path}/templates/merge_requests");
        let keys = Value::from(self.list_or_empty(&path, PageLimit::Unlimited).await?).collect_field("key");
        let Some(key) = keys.iter().find(|key| key.eq_ignore_ascii_case("default")) else { return Ok(String::new()) };
        let template = ignore_not_found(self.get(&format!("{path}/{key}")).await)?;
        Ok(template.unwrap_or_default()["content"].scalar_to_string())
    }
}

/// `has_conflicts` is false until the check has run, and true also for a branch that is missing or has no commits.
fn parse_conflicts(merge_request: &Value) -> Option<bool> {
    let statuses = ["merge_status", "detailed_merge_status"].map(|field| merge_request[field].str_or_empty());
    let is_pending = |status| matches!(status, "unchecked" | "checking" | "preparing" | "cannot_be_merged_recheck");
    let has_conflicts = merge_request["has_conflicts"].as_bool().filter(|_| !statuses.into_iter().any(is_pending))?;
    Some(has_conflicts && !statuses.contains(&"commits_status"))
}

fn remove_draft_prefixes(mut title: &str) -> &str {
    let has_prefix =
        |title: &str, prefix: &str| title.get(..prefix.len()).is_some_and(|start| start.eq_ignore_ascii_case(prefix));
    while let Some(prefix) = DRAFT_PREFIXES.into_iter().find(|prefix| has_prefix(title, prefix)) {
        title = title[prefix.len()..].trim_start();
    }
    title
}

/// GitLab expands the variables of a template only in its own form.
fn expand_variables(template: &str, branch: &str, base: &str) -> String {
    let branches = [("source_branch", branch), ("target_branch", base)];
    let variables = branches.into_iter().chain(COMMIT_VARIABLES.map(|name| (name, "")));
    variables.fold(template.to_owned(), |template, (name, value)| {
        template.replace(&format!("%{{{name}}}"), &markdown::escape_markdown(value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conflicts_are_unknown_until_gitlab_has_checked() {
        let parse = |has_conflicts: bool, status: &str| {
            parse_conflicts(&json!({"has_conflicts": has_conflicts, "detailed_merge_status": status}))
        };
        assert_eq!(parse(false, "checking"), None);
        assert_eq!(parse(true, "draft_status"), Some(true));
        assert_eq!(parse(true, "commits_status"), Some(false));
        assert_eq!(parse(false, "mergeable"), Some(false));
    }

    #[test]
    fn every_draft_prefix_is_removed() {
        assert_eq!(remove_draft_prefixes("Draft: [DRAFT] (draft)Rédiger a draft: text"), "Rédiger a draft: text");
    }

    #[test]
    fn template_variables_are_expanded_or_removed() {
        assert_eq!(expand_variables("%{source_branch} into %{target_branch}%{all_commits}", "a", "b"), "a into b");
    }
}
