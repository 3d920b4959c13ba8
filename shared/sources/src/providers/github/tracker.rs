//! GitHub as an issue tracker: ticket lookups, trust levels, comments, labels and webhook registration.

use async_trait::async_trait;
use beckon_domain::event::{Actor, Comment, Event};
use beckon_domain::providers::{EventKind, TrustLevel};
use beckon_domain::report::{Destination, Message, has_report_footer};
use beckon_domain::ticket::{Named, Ticket};
use beckon_net::Method;
use serde_json::{Value, json};

use super::client::{Client, MAX_COMMENT_CHARS, Principal};
use super::types::{parse_repository, parse_ticket, parse_user};
use crate::common::emoji::find_reaction;
use crate::common::json::{JsonExt, is_valid_id, parse_named};
use crate::common::rest::ignore_not_found;
use crate::error::{CallError, CallResult};
use crate::markup::markdown;
use crate::providers::shared::code_host::{self, PageLimit, TicketKey};
use crate::traits::{
    AgentSessions, CodeHost, IssueTracker, LookupKind, MAX_OPEN_TICKETS, Poller, TicketRef, require_watched,
};

const WEBHOOK_EVENTS: [&str; 10] = [
    "issues",
    "issue_comment",
    "pull_request",
    "pull_request_review",
    "pull_request_review_comment",
    "pull_request_review_thread",
    "push",
    "check_suite",
    "check_run",
    "status",
];

/// The key of an issue or a pull request. A branch has neither comments nor labels.
struct IssueKey<'a> {
    repository: &'a str,
    number: &'a str,
}

fn parse_issue_key(ticket: TicketRef<'_>) -> CallResult<IssueKey<'_>> {
    match code_host::parse_key(ticket.key)? {
        TicketKey { repository, separator: '#', suffix } => Ok(IssueKey { repository, number: suffix }),
        _ => Err(CallError::NotFound(format!("{} is a branch, which has no conversation", ticket.key))),
    }
}

impl Client<'_> {
    /// Only the latest run of each check counts, so a successful rerun overrides an earlier failure.
    async fn have_all_checks_passed(&self, repository: &str, sha: &str) -> CallResult<bool> {
        let sha = Value::from(sha).parse_id("the commit SHA")?;
        let runs = self.list(repository, &format!("/commits/{sha}/check-runs?filter=latest")).await?;
        Ok(runs.iter().all(|run| matches!(run["conclusion"].str_or_empty(), "success" | "neutral" | "skipped")))
    }

    /// Appends the other inline comments of the review `review_id` to the body of `comment`.
    async fn append_review_comments(&self, ticket: &Ticket, review_id: &str, comment: &mut Comment) -> CallResult<()> {
        let IssueKey { repository, number } = parse_issue_key(ticket.into())?;
        let path = format!("/pulls/{number}/reviews/{review_id}/comments");
        for inline in ignore_not_found(self.list(repository, &path).await)?.unwrap_or_default() {
            if inline["id"].scalar_to_string() != comment.id {
                let location = format!("{}:{}", inline["path"].str_or_empty(), inline["line"].scalar_to_string());
                comment.body += &format!("\n\nOn {location}: {}", inline["body"].str_or_empty());
            }
        }
        Ok(())
    }

    async fn list_repositories(&self) -> CallResult<Vec<Value>> {
        if !self.is_app() {
            return self.list_pages(Principal::App, "user/repos", PageLimit::Unlimited).await;
        }
        let mut repositories = Vec::new();
        for installation in self.list_pages(Principal::App, "app/installations", PageLimit::Unlimited).await? {
            repositories.extend(
                self.list_pages(
                    Principal::Installation(&installation["id"].scalar_to_string()),
                    "installation/repositories",
                    PageLimit::Unlimited,
                )
                .await?,
            );
        }
        Ok(repositories)
    }
}

#[async_trait]
impl IssueTracker for Client<'_> {
    fn as_poller(&self) -> Option<&dyn Poller> {
        Some(self)
    }

    fn as_code_host(&self) -> Option<&dyn CodeHost> {
        Some(self)
    }

    fn as_agent_sessions(&self) -> Option<&dyn AgentSessions> {
        None
    }

    async fn get_current_user(&self) -> CallResult<Named> {
        let path = if self.is_app() { "app" } else { "user" };
        let mut account = self.call(Principal::App, Method::GET, path, None).await?;
        if let Some(app_slug) = account["slug"].as_str() {
            account = json!({"login": format!("{app_slug}[bot]")});
        }
        Ok(parse_user(&account).unwrap_or_default())
    }

    async fn get_ticket(&self, ticket: TicketRef<'_>) -> CallResult<Ticket> {
        let IssueKey { repository, number } = parse_issue_key(ticket)?;
        let source = self.context.source;
        let issue = self.get(repository, &format!("/issues/{number}")).await?;
        if issue.get("pull_request").is_some() {
            let pull = self.get(repository, &format!("/pulls/{number}")).await?;
            return Ok(parse_ticket(&parse_repository(source, &pull["base"]["repo"])?, &pull)?);
        }
        Ok(parse_ticket(&parse_repository(source, &self.get(repository, "").await?)?, &issue)?)
    }

    async fn enrich_event(&self, event: &mut Event, _: &[String]) -> CallResult<()> {
        let review_id = event.get_review_id().map(str::to_owned);
        let Some(ticket) = &mut event.ticket else { return Ok(()) };
        // A review fires a rule once, so the event that fires it must include the review's other inline comments. A
        // comment that mentions a handle is a separate request and is left as it is.
        if let Some(review_id) = review_id
            && let Some(comment) = event.comment.as_mut().filter(|comment| comment.handles.is_empty())
        {
            self.append_review_comments(ticket, &review_id, comment).await?;
        }
        if !ticket.missing.is_empty() {
            ticket.fill_missing_fields(&self.get_ticket(TicketRef::from(&*ticket)).await?);
        }
        if let Some(code) = ticket.code.as_ref().filter(|_| event.unconfirmed) {
            if !self.have_all_checks_passed(code_host::parse_key(&ticket.key)?.repository, &code.sha).await? {
                event.kind = EventKind::ChecksPending;
            }
            event.unconfirmed = false;
        }
        Ok(())
    }

    /// Read permission grants no trust level, because everyone has it on a public repository. Neither does a 404.
    async fn resolve_membership(&self, actor: &Actor, ticket: TicketRef<'_>) -> CallResult<Actor> {
        let repository = code_host::parse_key(ticket.key)?.repository;
        let login = &actor.account.id;
        if !is_valid_id(login) {
            return Ok(code_host::apply_trust_level(actor, TrustLevel::Anyone));
        }
        let access = ignore_not_found(self.get(repository, &format!("/collaborators/{login}/permission")).await)?
            .unwrap_or_default();
        let path = format!("orgs/{}/members/{login}", repository.split('/').next().unwrap_or_default());
        let trust_level = match (access["permission"].str_or_empty(), access["role_name"].str_or_empty()) {
            ("admin", _) => TrustLevel::Owner,
            _ if self.send_as(Principal::Repository(repository), Method::GET, &path, None).await?.status == 204 => {
                TrustLevel::Member
            }
            ("write", _) | (_, "triage") => TrustLevel::Collaborator,
            _ => TrustLevel::Anyone,
        };
        Ok(code_host::apply_trust_level(actor, trust_level))
    }

    async fn post_comment(
        &self,
        ticket: TicketRef<'_>,
        destination: &Destination,
        message: &Message,
        reference: &str,
    ) -> CallResult<()> {
        let IssueKey { repository, number } = parse_issue_key(ticket)?;
        let mention =
            message.to.as_ref().filter(|person| is_valid_id(&person.id)).map(|person| format!("@{}", person.id));
        let body =
            json!({"body": markdown::render(message, reference, &mention.unwrap_or_default(), MAX_COMMENT_CHARS)});
        if let Some(thread) = &destination.thread
            && ignore_not_found(
                self.post(repository, &format!("/pulls/{number}/comments/{thread}/replies"), body.clone()).await,
            )?
            .is_some()
        {
            return Ok(());
        }
        self.post(repository, &format!("/issues/{number}/comments"), body).await.map(drop)
    }

    async fn has_comment(
        &self,
        ticket: TicketRef<'_>,
        destination: &Destination,
        bot: &Named,
        reference: &str,
    ) -> CallResult<bool> {
        let IssueKey { repository, number } = parse_issue_key(ticket)?;
        let mut comments = self.list(repository, &format!("/issues/{number}/comments")).await?;
        if destination.thread.is_some() {
            comments.extend(self.list(repository, &format!("/pulls/{number}/comments")).await?);
        }
        Ok(comments.iter().any(|comment| {
            bot.has_id(comment["user"]["login"].str_or_empty())
                && has_report_footer(comment["body"].str_or_empty(), Some(reference))
        }))
    }

    /// A review's body cannot have reactions, so the reaction goes on its pull request.
    async fn add_reaction(&self, ticket: TicketRef<'_>, destination: &Destination, emoji: &str) -> CallResult<()> {
        let IssueKey { repository, number } = parse_issue_key(ticket)?;
        let target_path = match destination.comment.as_ref().filter(|id| !id.starts_with("review-")) {
            Some(id) => format!("/{}/comments/{id}", if destination.thread.is_some() { "pulls" } else { "issues" }),
            None => format!("/issues/{number}"),
        };
        self.post(
            repository,
            &format!("{target_path}/reactions"),
            json!({"content": find_reaction(emoji)?.github_name}),
        )
        .await
        .map(drop)
    }

    async fn assign(&self, ticket: TicketRef<'_>, account: &str) -> CallResult<()> {
        let IssueKey { repository, number } = parse_issue_key(ticket)?;
        self.post(repository, &format!("/issues/{number}/assignees"), json!({"assignees": [account]})).await.map(drop)
    }

    async fn add_label(&self, ticket: TicketRef<'_>, label: &str) -> CallResult<()> {
        let IssueKey { repository, number } = parse_issue_key(ticket)?;
        self.post(repository, &format!("/issues/{number}/labels"), json!({"labels": [label]})).await.map(drop)
    }

    async fn list_candidates(&self, kind: LookupKind, _: &str, watched: &[String]) -> CallResult<Vec<Named>> {
        let path = match kind {
            LookupKind::Projects => {
                let repositories = self.list_repositories().await?;
                return Ok(repositories.iter().filter_map(|item| parse_named(item, &["full_name"])).collect());
            }
            LookupKind::IssueTypes | LookupKind::Statuses => return Ok(Vec::new()),
            LookupKind::Labels => "/labels",
            LookupKind::Users => "/assignees",
        };
        let mut candidates = Vec::new();
        for repository in watched.iter().take(10) {
            let repository = code_host::validate_repository_name(repository)?;
            let items = ignore_not_found(self.list(repository, path).await)?.unwrap_or_default();
            candidates.extend(items.iter().filter_map(|item| parse_user(item).or(parse_named(item, &["name"]))));
        }
        Ok(candidates)
    }

    /// A GitHub App has one webhook. With a token, each watched repository gets its own.
    async fn register_webhook(&self, url: &str, secret: &str, watched: &[String]) -> CallResult<()> {
        let config = json!({"url": url, "secret": secret, "content_type": "json"});
        if self.is_app() {
            return self.call(Principal::App, Method::PATCH, "app/hook/config", Some(&config)).await.map(drop);
        }
        let webhook = json!({"config": config, "events": WEBHOOK_EVENTS, "active": true});
        for repository in require_watched(watched, "repository")? {
            let webhooks = self.list(code_host::validate_repository_name(repository)?, "/hooks").await?;
            let existing = webhooks.iter().find(|registered| registered["config"]["url"] == url);
            let (method, path) = match existing.map(|registered| registered["id"].scalar_to_string()) {
                Some(id) => (Method::PATCH, format!("repos/{repository}/hooks/{id}")),
                None => (Method::POST, format!("repos/{repository}/hooks")),
            };
            self.call(Principal::Repository(repository), method, &path, Some(&webhook)).await?;
        }
        Ok(())
    }

    async fn list_open_tickets(&self, name: &str) -> CallResult<Vec<Ticket>> {
        let repository =
            parse_repository(self.context.source, &self.get(code_host::validate_repository_name(name)?, "").await?)?;
        let issues = self
            .list_pages(
                Principal::Repository(name),
                &format!("repos/{name}/issues?sort=updated"),
                PageLimit::Count(MAX_OPEN_TICKETS),
            )
            .await?;
        Ok(issues.iter().map(|issue| parse_ticket(&repository, issue)).collect::<Result<_, _>>()?)
    }
}
