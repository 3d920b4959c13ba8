//! GitLab as an issue tracker: ticket lookups, trust levels, notes, labels and webhook registration.

use async_trait::async_trait;
use beckon_domain::event::{Actor, Event, Membership};
use beckon_domain::providers::TrustLevel;
use beckon_domain::report::{Destination, Message, has_report_footer};
use beckon_domain::ticket::{Named, Ticket};
use beckon_net::Method;
use serde_json::{Value, json};

use super::branch_pipelines::is_branch_result;
use super::client::{Client, MAX_COMMENT_CHARS};
use super::types::{parse_repository, parse_ticket, parse_user};
use super::webhook::is_signing_token;
use crate::common::emoji::find_reaction;
use crate::common::json::{JsonExt, parse_named};
use crate::common::rest::{ignore_not_found, percent_encode};
use crate::error::{CallError, CallResult};
use crate::markup::markdown;
use crate::providers::shared::code_host::{self, PageLimit};
use crate::traits::{
    AgentSessions, CodeHost, IssueTracker, LookupKind, MAX_OPEN_TICKETS, Poller, TicketRef, require_watched,
};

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
        Ok(parse_user(&self.get("user").await?).unwrap_or_default())
    }

    async fn get_ticket(&self, ticket_ref: TicketRef<'_>) -> CallResult<Ticket> {
        let project = self.get(&Self::project_path(code_host::parse_key(ticket_ref.key)?.repository)?).await?;
        Ok(parse_ticket(
            &parse_repository(self.context.source, &project, &Value::Null)?,
            &self.get(&Self::ticket_path(ticket_ref)?).await?,
        )?)
    }

    async fn enrich_event(&self, event: &mut Event, _: &[String]) -> CallResult<()> {
        if is_branch_result(event) {
            self.resolve_branch_result(event).await?;
        }
        if let Some(ticket) = event.ticket.as_mut().filter(|ticket| !ticket.missing.is_empty()) {
            ticket.fill_missing_fields(&self.get_ticket(TicketRef::from(&*ticket)).await?);
        }
        Ok(())
    }

    /// Maps GitLab roles to trust levels: Guest is an outsider, Reporter a collaborator, Developer a member.
    async fn resolve_membership(&self, actor: &Actor, ticket: TicketRef<'_>) -> CallResult<Actor> {
        let id = match actor.account.aliases.iter().find_map(|alias| alias.strip_prefix("id:")) {
            Some(id) => percent_encode(id),
            None => percent_encode(&self.find_user_id(&actor.account.id).await?.unwrap_or(json!(0)).scalar_to_string()),
        };
        let is_bot = ignore_not_found(self.get(&format!("users/{id}")).await)?.is_some_and(|user| user["bot"] == true);
        let member = ignore_not_found(
            self.get(&format!(
                "{}/members/all/{id}",
                Self::project_path(code_host::parse_key(ticket.key)?.repository)?
            ))
            .await,
        )?;
        let trust_level = match member.and_then(|member| member["access_level"].as_u64()).unwrap_or(0) {
            50.. => TrustLevel::Owner,
            30.. => TrustLevel::Member,
            20.. => TrustLevel::Collaborator,
            _ => TrustLevel::Anyone,
        };
        Ok(code_host::apply_trust_level(
            &Actor { membership: if is_bot { Membership::Bot } else { actor.membership }, ..actor.clone() },
            trust_level,
        ))
    }

    async fn post_comment(
        &self,
        ticket: TicketRef<'_>,
        destination: &Destination,
        message: &Message,
        reference: &str,
    ) -> CallResult<()> {
        let is_valid_username =
            |person: &&Named| person.id.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
        let mention =
            message.to.as_ref().filter(is_valid_username).map(|person| format!("@{}", person.id)).unwrap_or_default();
        let ticket_path = Self::ticket_path(ticket)?;
        let body = markdown::render(message, reference, &mention, MAX_COMMENT_CHARS);
        let post = async |path: String| {
            self.call(
                Method::POST,
                &format!("{ticket_path}/{path}"),
                Some(json!({"body": body, "internal": destination.internal})),
            )
            .await
        };
        // `internal` can only be set on a note outside a discussion.
        if let Some(thread) = destination.thread.as_ref().filter(|_| !destination.internal)
            && ignore_not_found(post(format!("discussions/{thread}/notes")).await)?.is_some()
        {
            return Ok(());
        }
        post(if ticket.id.contains(".commit.") { "discussions" } else { "notes" }.to_owned()).await.map(drop)
    }

    async fn has_comment(
        &self,
        ticket: TicketRef<'_>,
        _: &Destination,
        bot: &Named,
        reference: &str,
    ) -> CallResult<bool> {
        let discussions = self.list(&format!("{}/discussions", Self::ticket_path(ticket)?)).await?;
        let mut notes = discussions.iter().flat_map(|discussion| discussion["notes"].array_or_empty());
        Ok(notes.any(|note| {
            bot.has_id(note["author"]["username"].str_or_empty())
                && has_report_footer(note["body"].str_or_empty(), Some(reference))
        }))
    }

    async fn add_reaction(&self, ticket: TicketRef<'_>, destination: &Destination, emoji: &str) -> CallResult<()> {
        let note = destination.comment.as_ref().map(|id| format!("/notes/{id}")).unwrap_or_default();
        let path = format!("{}{note}/award_emoji", Self::ticket_path(ticket)?);
        let name = find_reaction(emoji)?.shortcode;
        // GitLab responds with 404 to a duplicate reaction, and to one on a commit's note, which cannot have reactions.
        ignore_not_found(self.call(Method::POST, &path, Some(json!({"name": name}))).await).map(drop)
    }

    async fn assign(&self, ticket: TicketRef<'_>, account: &str) -> CallResult<()> {
        let id = self
            .find_user_id(account)
            .await?
            .ok_or_else(|| CallError::Rejected(format!("GitLab has no user `{account}`")))?;
        self.call(Method::PUT, &Self::ticket_path(ticket)?, Some(json!({"assignee_ids": [id]}))).await.map(drop)
    }

    async fn add_label(&self, ticket: TicketRef<'_>, label: &str) -> CallResult<()> {
        self.call(Method::PUT, &Self::ticket_path(ticket)?, Some(json!({"add_labels": label}))).await.map(drop)
    }

    async fn list_candidates(&self, kind: LookupKind, query: &str, watched: &[String]) -> CallResult<Vec<Named>> {
        let mut candidates = Vec::new();
        let query = percent_encode(query);
        match kind {
            LookupKind::Projects => {
                candidates = self
                    .list(&format!("projects?membership=true&simple=true&search_namespaces=true&search={query}"))
                    .await?
            }
            LookupKind::Users => {
                return Ok(self
                    .get(&format!("users?search={query}"))
                    .await?
                    .array_or_empty()
                    .iter()
                    .filter_map(parse_user)
                    .collect());
            }
            LookupKind::Labels => {
                for name in watched.iter().take(10) {
                    candidates.extend(
                        ignore_not_found(self.list(&format!("{}/labels", Self::project_path(name)?)).await)?
                            .unwrap_or_default(),
                    );
                }
            }
            LookupKind::IssueTypes | LookupKind::Statuses => {}
        }
        Ok(candidates.iter().filter_map(|item| parse_named(item, &["path_with_namespace", "name"])).collect())
    }

    /// Requires the Maintainer role.
    async fn register_webhook(&self, url: &str, secret: &str, watched: &[String]) -> CallResult<()> {
        let field = if is_signing_token(secret) { "signing_token" } else { "token" };
        let mut webhook = json!({"url": url, field: secret});
        for event_type in
            ["push", "issues", "confidential_issues", "merge_requests", "note", "confidential_note", "pipeline"]
        {
            webhook[format!("{event_type}_events")] = true.into();
        }
        for name in require_watched(watched, "repository")? {
            let hooks_path = format!("{}/hooks", Self::project_path(name)?);
            match self.list(&hooks_path).await?.iter().find(|registered| registered["url"] == url) {
                Some(registered) => {
                    self.call(
                        Method::PUT,
                        &format!("{hooks_path}/{}", registered["id"].parse_id("hook.id")?),
                        Some(webhook.clone()),
                    )
                    .await?
                }
                None => self.call(Method::POST, &hooks_path, Some(webhook.clone())).await?,
            };
        }
        Ok(())
    }

    async fn list_open_tickets(&self, name: &str) -> CallResult<Vec<Ticket>> {
        let project = Self::project_path(name)?;
        let mut items = Vec::new();
        let repository = parse_repository(self.context.source, &self.get(&project).await?, &Value::Null)?;
        for collection in ["issues", "merge_requests"] {
            items.extend(
                self.list_pages(
                    &format!("{project}/{collection}?state=opened&order_by=updated_at"),
                    PageLimit::Count(MAX_OPEN_TICKETS),
                )
                .await?,
            );
        }
        Ok(items.iter().map(|item| parse_ticket(&repository, item)).collect::<Result<_, _>>()?)
    }
}
