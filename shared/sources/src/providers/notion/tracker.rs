//! Notion as an issue tracker: page lookups, membership, comments, statuses and labels.

use async_trait::async_trait;
use beckon_domain::event::{Actor, Membership};
use beckon_domain::report::{Destination, Message, Stage, has_report_footer};
use beckon_domain::ticket::{Field, Link, Named, Ticket};
use beckon_net::Method;
use serde_json::{Value, json};

use super::client::{Client, DatabasePage};
use super::pages::{self, find_property, get_property_value, to_plain_text};
use super::rich_text::render_comment;
use crate::common::json::{JsonExt, parse_named};
use crate::common::rest::{ignore_not_found, percent_encode};
use crate::error::{CallError, CallResult};
use crate::traits::{
    AgentSessions, CodeHost, IssueTracker, LookupKind, MAX_OPEN_TICKETS, Poller, StatusTransition, TicketRef,
};

#[async_trait]
impl IssueTracker for Client<'_> {
    fn as_poller(&self) -> Option<&dyn Poller> {
        Some(self)
    }

    fn as_code_host(&self) -> Option<&dyn CodeHost> {
        None
    }

    fn as_agent_sessions(&self) -> Option<&dyn AgentSessions> {
        None
    }

    async fn get_current_user(&self) -> CallResult<Named> {
        Ok(parse_named(&self.get("users", "me").await?, &["name"]).unwrap_or_default())
    }

    async fn get_ticket(&self, ticket_ref: TicketRef<'_>) -> CallResult<Ticket> {
        let DatabasePage { page, data_source } = self.get_page_with_data_source(ticket_ref.id).await?;
        let mut ticket = pages::parse_ticket(self.context.source, &page, &to_plain_text(&data_source["title"]))?;
        ticket.description = self.call(Method::GET, &format!("pages/{}/markdown", ticket.id), None).await?["markdown"]
            .scalar_to_string();
        for link in std::mem::take(&mut ticket.blockers) {
            let blocker = ignore_not_found(self.get("pages", &link.id).await)?
                .map(|page| pages::parse_ticket(self.context.source, &page, ""))
                .transpose()?;
            ticket.blockers.extend(blocker.map(|blocker| Link { key: blocker.key, closed: blocker.closed, ..link }));
        }
        Ok(Ticket { missing: Vec::new(), ..ticket })
    }

    /// The user list omits guests, so an account that is not in it is an outsider.
    async fn resolve_membership(&self, actor: &Actor, _: TicketRef<'_>) -> CallResult<Actor> {
        let users = self.list_results("users?page_size=100", None).await?;
        let user = users.iter().find(|user| actor.account.has_id(user["id"].str_or_empty()));
        let membership = match user {
            None => Membership::Outsider,
            Some(user) if user["type"] == "bot" => Membership::Bot,
            Some(_) => Membership::Member,
        };
        let account = user.and_then(|user| parse_named(user, &["name"])).unwrap_or(actor.account.clone());
        Ok(Actor { account, membership, trust_level: None })
    }

    async fn post_comment(
        &self,
        ticket_ref: TicketRef<'_>,
        destination: &Destination,
        message: &Message,
        reference: &str,
    ) -> CallResult<()> {
        let items = render_comment(message, reference);
        let post = async |field: &str, target: Value| {
            self.call(Method::POST, "comments", Some(json!({field: target, "rich_text": items}))).await
        };
        match &destination.thread {
            Some(thread) if ignore_not_found(post("discussion_id", json!(thread)).await)?.is_some() => Ok(()),
            _ => post("parent", json!({"page_id": ticket_ref.id})).await.map(drop),
        }
    }

    async fn has_comment(
        &self,
        ticket_ref: TicketRef<'_>,
        destination: &Destination,
        bot: &Named,
        reference: &str,
    ) -> CallResult<bool> {
        // A discussion on a block is listed only under that block.
        let original = match &destination.comment {
            Some(id) => ignore_not_found(self.get("comments", id).await)?.unwrap_or_default(),
            None => Value::Null,
        };
        let block = original["parent"]["block_id"].as_str().unwrap_or(ticket_ref.id);
        let comments = self.list_results(&format!("comments?block_id={}", percent_encode(block)), None).await?;
        Ok(comments.iter().any(|comment| {
            bot.has_id(comment["created_by"]["id"].str_or_empty())
                && has_report_footer(&to_plain_text(&comment["rich_text"]), Some(reference))
        }))
    }

    async fn find_transition(
        &self,
        ticket: TicketRef<'_>,
        name: &str,
        stage: Option<Stage>,
    ) -> CallResult<Option<StatusTransition>> {
        let DatabasePage { page, data_source } = self.get_page_with_data_source(ticket.id).await?;
        let schema = find_property(self.context.source, &data_source, Field::Status);
        if schema.is_null() && stage.is_some_and(|stage| !matches!(stage, Stage::Named | Stage::NamedOpen)) {
            return Ok(None);
        }
        let options = get_property_value(schema)["options"].array_or_empty();
        let targets: Vec<_> = options.iter().map(|option| pages::parse_status(option, schema)).collect();
        let current_option = get_property_value(find_property(self.context.source, &page, Field::Status));
        let index = pages::parse_status(current_option, schema).select_target(&targets, name, stage)?;
        Ok(index.map(|index| {
            let value = json!({schema["type"].str_or_empty(): {"id": targets[index].id}});
            let request_body = json!({schema["id"].str_or_empty(): value});
            StatusTransition { request_body, target_status: targets[index].name.clone() }
        }))
    }

    async fn apply_transition(&self, ticket_ref: TicketRef<'_>, transition: &StatusTransition) -> CallResult<()> {
        self.set_properties(ticket_ref, transition.request_body.clone()).await
    }

    async fn assign(&self, ticket_ref: TicketRef<'_>, account: &str) -> CallResult<()> {
        self.append_to_property(ticket_ref, Field::Assignee, "people", json!({"id": account})).await
    }

    async fn add_label(&self, ticket_ref: TicketRef<'_>, label: &str) -> CallResult<()> {
        self.append_to_property(ticket_ref, Field::Labels, "multi_select", json!({"name": label})).await
    }

    async fn list_candidates(&self, kind: LookupKind, _: &str, _: &[String]) -> CallResult<Vec<Named>> {
        let field = match kind {
            LookupKind::Projects => return self.list_data_sources().await,
            LookupKind::Users => {
                return Ok(self
                    .list_results("users?page_size=100", None)
                    .await?
                    .iter()
                    .filter_map(|user| parse_named(user, &["name"]))
                    .collect());
            }
            LookupKind::IssueTypes => Field::IssueType,
            LookupKind::Statuses => Field::Status,
            LookupKind::Labels => Field::Labels,
        };
        let data_sources = self.search_data_sources().await?;
        let options = data_sources.iter().flat_map(|data_source| {
            get_property_value(find_property(self.context.source, data_source, field))["options"].array_or_empty()
        });
        Ok(options.filter_map(|option| parse_named(option, &["name"])).collect())
    }

    async fn register_webhook(&self, _: &str, _: &str, _: &[String]) -> CallResult<()> {
        Err(CallError::Rejected("Notion's webhooks can only be created in the integration's settings".to_owned()))
    }

    async fn list_open_tickets(&self, project: &str) -> CallResult<Vec<Ticket>> {
        let is_project =
            |data_source: &Named| data_source.matches_name(project) || data_source.id.replace('-', "") == project;
        let Some(data_source) = self.list_data_sources().await?.into_iter().find(is_project) else {
            return Ok(Vec::new());
        };
        let mut tickets = Vec::new();
        let mut query = json!({"sorts": [{"timestamp": "last_edited_time", "direction": "descending"}]});
        loop {
            let mut page =
                self.call(Method::POST, &format!("data_sources/{}/query", data_source.id), Some(query.clone())).await?;
            for result in page["results"].array_or_empty() {
                tickets.push(pages::parse_ticket(self.context.source, result, &data_source.name)?);
            }
            query["start_cursor"] = page["next_cursor"].take();
            if query["start_cursor"].is_null() || tickets.len() >= MAX_OPEN_TICKETS {
                return Ok(tickets);
            }
        }
    }
}
