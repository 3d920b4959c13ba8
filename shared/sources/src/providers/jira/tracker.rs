//! Jira as an issue tracker: ticket lookups, membership, comments, transitions and field updates.

use async_trait::async_trait;
use beckon_domain::event::{Actor, Membership};
use beckon_domain::report::{Destination, Message, Stage, has_report_footer};
use beckon_domain::ticket::{Named, Ticket};
use beckon_net::Method;
use serde::Deserialize;
use serde_json::{Value, json};

use super::client::Client;
use super::markup;
use super::types::{ISSUE_FIELDS, Issue, IssueComment, User, parse_status, validate_id};
use crate::common::json::JsonExt;
use crate::common::rest::ignore_not_found;
use crate::error::{CallError, CallResult};
use crate::traits::{
    AgentSessions, CodeHost, IssueTracker, LookupKind, MAX_OPEN_TICKETS, Poller, StatusTransition, TicketRef,
};

#[async_trait]
impl IssueTracker for Client {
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
        Ok(self.get::<User>("myself", &[]).await?.into_named())
    }

    async fn get_ticket(&self, ticket: TicketRef<'_>) -> CallResult<Ticket> {
        let id = validate_id("the ticket id", ticket.id.to_owned())?;
        let issue: Issue = self.get(&format!("issue/{id}"), &[("fields", ISSUE_FIELDS)]).await?;
        // A requested field that Jira omits is hidden in this project, so it is treated as empty, not missing.
        Ok(Ticket { missing: Vec::new(), ..issue.into_ticket(&self.site)? })
    }

    /// A member has at least one application role (a licence). A portal customer has none.
    async fn resolve_membership(&self, actor: &Actor, _: TicketRef<'_>) -> CallResult<Actor> {
        let account_parameter = (if self.is_cloud() { "accountId" } else { "key" }, actor.account.id.as_str());
        let user: Value = self.get("user", &[account_parameter, ("expand", "applicationRoles")]).await?;
        let roles = &user["applicationRoles"];
        let membership = match roles["size"].as_u64().or(roles["items"].as_array().map(|items| items.len() as u64)) {
            Some(0) => Membership::Outsider,
            Some(_) => Membership::Member,
            None => return Err(CallError::Rejected("Jira did not list the account's application roles".to_owned())),
        };
        Ok(Actor { membership, ..actor.clone() })
    }

    /// The comment is marked internal, which has an effect only in a service desk project.
    async fn post_comment(
        &self,
        ticket: TicketRef<'_>,
        destination: &Destination,
        message: &Message,
        reference: &str,
    ) -> CallResult<()> {
        let mut body = json!({
            "body": markup::render_comment_body(message, reference, self.deployment),
            "properties": [{"key": "sd.public.comment", "value": {"internal": true}}],
        });
        // A webhook may omit the comment's visibility, so it is read from the comment being answered.
        let original = match &destination.comment {
            Some(id) => {
                let result = self.get::<IssueComment>(&format!("issue/{}/comment/{id}", ticket.id), &[]).await;
                ignore_not_found(result).map_err(CallError::for_read_only_call)?
            }
            None => None,
        };
        if let Some(visibility) = original.and_then(|original| original.visibility).or(destination.restriction.clone())
        {
            body["visibility"] = json!(visibility);
        }
        self.write_issue(Method::POST, ticket, "/comment", &body).await
    }

    async fn has_comment(
        &self,
        ticket: TicketRef<'_>,
        _: &Destination,
        bot: &Named,
        reference: &str,
    ) -> CallResult<bool> {
        #[derive(Deserialize)]
        struct Page {
            total: usize,
            comments: Vec<IssueComment>,
        }
        let is_report = |mut comment: IssueComment| {
            comment.author.take().is_some_and(|user| bot.has_id(&user.into_named().id))
                && comment.into_comment().is_ok_and(|comment| has_report_footer(&comment.body, Some(reference)))
        };
        let mut read_count = 0;
        loop {
            let query = [("startAt", &*read_count.to_string()), ("maxResults", "100"), ("orderBy", "-created")];
            let Page { total, comments } = self.get(&format!("issue/{}/comment", ticket.id), &query).await?;
            read_count += comments.len();
            let is_last_page = comments.is_empty() || read_count >= total;
            let is_found = comments.into_iter().any(is_report);
            if is_found || is_last_page {
                return Ok(is_found);
            }
        }
    }

    /// Data Center has an undocumented endpoint for reactions. Cloud has none that accepts an API token.
    async fn add_reaction(&self, _: TicketRef<'_>, destination: &Destination, emoji: &str) -> CallResult<()> {
        if self.is_cloud() {
            return Err(CallError::Rejected("Jira Cloud has no API for reactions".to_owned()));
        }
        let emoji = format!("{:x}", emoji.chars().next().map_or(0, u32::from));
        let request = self.build_request(Method::POST, "internal/2/reactions")?;
        self.send(request.json(&json!({"commentId": destination.comment, "emojiId": emoji}))).await.map(drop)
    }

    async fn find_transition(
        &self,
        ticket: TicketRef<'_>,
        name: &str,
        stage: Option<Stage>,
    ) -> CallResult<Option<StatusTransition>> {
        let current = parse_status(&self.get_field(ticket, "status").await?);
        if current.needs_no_transition(name, stage) {
            return Ok(None);
        }
        let response: Value = self.get(&format!("issue/{}/transitions", ticket.id), &[]).await?;
        let transitions = response["transitions"].array_or_empty();
        let targets: Vec<_> = transitions.iter().map(|transition| parse_status(&transition["to"])).collect();
        let to_transition = |index: usize| StatusTransition {
            request_body: json!({"transition": {"id": transitions[index]["id"]}}),
            target_status: targets[index].name.clone(),
        };
        Ok(current.select_target(&targets, name, stage)?.map(to_transition))
    }

    async fn apply_transition(&self, ticket: TicketRef<'_>, transition: &StatusTransition) -> CallResult<()> {
        self.write_issue(Method::POST, ticket, "/transitions", &transition.request_body).await
    }

    async fn get_reporter(&self, ticket: TicketRef<'_>) -> CallResult<String> {
        let id = self.get_field(ticket, "reporter").await?[self.account_field()].as_str().map(str::to_owned);
        id.ok_or_else(|| CallError::Rejected("the ticket has no reporter".to_owned()))
    }

    async fn assign(&self, ticket: TicketRef<'_>, account: &str) -> CallResult<()> {
        self.write_issue(Method::PUT, ticket, "/assignee", &json!({self.account_field(): account})).await
    }

    async fn add_label(&self, ticket: TicketRef<'_>, label: &str) -> CallResult<()> {
        self.write_issue(Method::PUT, ticket, "", &json!({"update": {"labels": [{"add": label}]}})).await
    }

    async fn set_field(&self, ticket: TicketRef<'_>, field: &str, value: &str) -> CallResult<()> {
        self.write_issue(Method::PUT, ticket, "", &json!({"fields": {field: value}})).await
    }

    async fn list_candidates(&self, kind: LookupKind, query: &str, _: &[String]) -> CallResult<Vec<Named>> {
        self.list_names(kind, query).await
    }

    fn filters_candidates(&self, kind: LookupKind) -> bool {
        kind == LookupKind::Users
    }

    async fn register_webhook(&self, url: &str, secret: &str, _: &[String]) -> CallResult<()> {
        self.upsert_webhook(url, secret).await
    }

    async fn list_open_tickets(&self, project: &str) -> CallResult<Vec<Ticket>> {
        let jql = format!("project = {} AND statusCategory != Done ORDER BY updated DESC", json!(project));
        let query = [("jql", &*jql), ("fields", ISSUE_FIELDS), ("maxResults", "100")];
        let mut tickets = Vec::new();
        let mut cursor = None;
        loop {
            let page = self.search_issues(&query, cursor.as_deref()).await?;
            for issue in page.issues {
                tickets.push(Issue::deserialize(issue).map_err(|error| error.to_string())?.into_ticket(&self.site)?);
            }
            cursor = page.next_cursor.filter(|_| tickets.len() < MAX_OPEN_TICKETS);
            if cursor.is_none() {
                return Ok(tickets);
            }
        }
    }
}

impl Client {
    fn account_field(&self) -> &'static str {
        if self.is_cloud() { "accountId" } else { "name" }
    }

    async fn get_field(&self, ticket: TicketRef<'_>, name: &str) -> CallResult<Value> {
        Ok(self.get::<Value>(&format!("issue/{}", ticket.id), &[("fields", name)]).await?["fields"][name].clone())
    }

    async fn write_issue(&self, method: Method, ticket: TicketRef<'_>, path: &str, body: &Value) -> CallResult<()> {
        self.send(self.build_api_request(method, &format!("issue/{}{path}", ticket.id))?.json(body)).await.map(drop)
    }
}
