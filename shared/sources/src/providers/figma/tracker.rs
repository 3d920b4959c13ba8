//! Figma as an issue tracker: comments, reactions, project lookups and webhook registration.

use async_trait::async_trait;
use beckon_domain::event::{Actor, Event};
use beckon_domain::report::{Destination, Message, has_report_footer};
use beckon_domain::ticket::{Named, Ticket};
use beckon_net::Method;
use serde_json::json;

use super::client::Client;
use super::webhook::WEBHOOK_ALIAS_PREFIX;
use crate::common::emoji::find_reaction;
use crate::common::json::{JsonExt, parse_named};
use crate::common::rest::ignore_not_found;
use crate::error::{CallError, CallResult};
use crate::traits::{AgentSessions, CodeHost, IssueTracker, LookupKind, Poller, TicketRef, require_watched};

/// Figma documents no limit. This one suits its narrow comment panel.
const MAX_COMMENT_CHARS: usize = 4000;

/// Each webhook has one event type and a file can have only three webhooks, so these are in order of priority.
const WEBHOOK_EVENT_TYPES: [&str; 5] =
    ["FILE_COMMENT", "DEV_MODE_STATUS_UPDATE", "FILE_VERSION_UPDATE", "LIBRARY_PUBLISH", "FILE_UPDATE"];

fn comments_path(ticket: TicketRef<'_>) -> String {
    format!("v1/files/{}/comments", ticket.id.split('.').next().unwrap_or_default())
}

#[async_trait]
impl IssueTracker for Client<'_> {
    fn as_poller(&self) -> Option<&dyn Poller> {
        None
    }

    fn as_code_host(&self) -> Option<&dyn CodeHost> {
        None
    }

    fn as_agent_sessions(&self) -> Option<&dyn AgentSessions> {
        None
    }

    async fn get_current_user(&self) -> CallResult<Named> {
        Ok(parse_named(&self.call(Method::GET, "v1/me", None).await?, &["handle"]).unwrap_or_default())
    }

    async fn get_ticket(&self, _: TicketRef<'_>) -> CallResult<Ticket> {
        Err(CallError::NotFound("Figma has no API for reading tickets".to_owned()))
    }

    /// A payload identifies only the file. Its project and team are derived from the webhook's context and from the
    /// `watched` projects that contain the file.
    async fn enrich_event(&self, event: &mut Event, watched: &[String]) -> CallResult<()> {
        let Some(Ticket { project: Some(file), missing, .. }) =
            event.ticket.as_mut().filter(|ticket| !ticket.missing.is_empty())
        else {
            return Ok(());
        };
        let mut parent_bindings = Vec::new();
        for binding in watched.iter().filter(|binding| binding.starts_with("project:")) {
            parent_bindings.extend(
                self.list_children(binding).await?.iter().any(|child| child.id == file.id).then(|| binding.clone()),
            );
        }
        if let Some(id) = file.aliases.iter().find_map(|alias| alias.strip_prefix(WEBHOOK_ALIAS_PREFIX))
            && let Some(webhook) = ignore_not_found(self.call(Method::GET, &format!("v2/webhooks/{id}"), None).await)
                .map_err(CallError::for_read_only_call)?
        {
            parent_bindings.push(format!(
                "{}:{}",
                webhook["context"].str_or_empty().to_lowercase(),
                webhook["context_id"].scalar_to_string()
            ));
        }
        file.aliases = parent_bindings;
        *missing = Vec::new();
        Ok(())
    }

    async fn resolve_membership(&self, actor: &Actor, _: TicketRef<'_>) -> CallResult<Actor> {
        Ok(actor.clone())
    }

    /// Text posted through the API cannot mention a user, so it needs no escaping.
    async fn post_comment(
        &self,
        ticket: TicketRef<'_>,
        destination: &Destination,
        message: &Message,
        reference: &str,
    ) -> CallResult<()> {
        let mut body = json!({"message": message.truncate_to(MAX_COMMENT_CHARS).to_plain_text(reference)});
        match (&destination.thread, ticket.id.split_once(".node.")) {
            (Some(root), _) => body["comment_id"] = json!(root),
            (_, Some((_, node))) => {
                body["client_meta"] = json!({"node_id": node.replace('-', ":"), "node_offset": {"x": 0, "y": 0}})
            }
            _ => {}
        }
        self.call(Method::POST, &comments_path(ticket), Some(body)).await.map(drop)
    }

    async fn has_comment(
        &self,
        ticket: TicketRef<'_>,
        _: &Destination,
        bot: &Named,
        reference: &str,
    ) -> CallResult<bool> {
        let comments = self.list(&comments_path(ticket), "comments").await?;
        Ok(comments.iter().any(|comment| {
            bot.has_id(&comment["user"]["id"].scalar_to_string())
                && has_report_footer(comment["message"].str_or_empty(), Some(reference))
        }))
    }

    async fn add_reaction(&self, ticket: TicketRef<'_>, destination: &Destination, emoji: &str) -> CallResult<()> {
        let path =
            format!("{}/{}/reactions", comments_path(ticket), destination.comment.as_deref().unwrap_or_default());
        let emoji = find_reaction(emoji)?.shortcode;
        self.call(Method::POST, &path, Some(json!({"emoji": format!(":{emoji}:")}))).await.map(drop)
    }

    async fn list_candidates(&self, kind: LookupKind, _: &str, watched: &[String]) -> CallResult<Vec<Named>> {
        let mut candidates = Vec::new();
        for binding in watched.iter().filter(|_| kind == LookupKind::Projects).take(20) {
            candidates.extend(self.list_children(binding).await?);
        }
        Ok(candidates)
    }

    async fn register_webhook(&self, url: &str, secret: &str, watched: &[String]) -> CallResult<()> {
        for (context, id) in require_watched(watched, "binding")?.iter().filter_map(|binding| binding.split_once(':')) {
            let existing = self.list(&format!("v2/webhooks?context={context}&context_id={id}"), "webhooks").await?;
            for event_type in &WEBHOOK_EVENT_TYPES[..if context == "file" { 3 } else { 5 }] {
                let mut webhook = json!({
                    "event_type": event_type, "endpoint": url, "passcode": secret, "status": "ACTIVE",
                    "description": "Beckon",
                });
                match existing
                    .iter()
                    .find(|registered| registered["endpoint"] == url && registered["event_type"] == *event_type)
                {
                    Some(registered) => {
                        self.call(
                            Method::PUT,
                            &format!("v2/webhooks/{}", registered["id"].parse_id("webhook.id")?),
                            Some(webhook),
                        )
                        .await?
                    }
                    None => {
                        webhook["context"] = context.into();
                        webhook["context_id"] = id.into();
                        self.call(Method::POST, "v2/webhooks", Some(webhook)).await?
                    }
                };
            }
        }
        Ok(())
    }
}
