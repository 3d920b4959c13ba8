//! Linear as an issue tracker: ticket lookups, comments, transitions, labels and webhook registration.

use async_trait::async_trait;
use beckon_domain::event::Actor;
use beckon_domain::report::{Destination, Message, Stage, has_report_footer};
use beckon_domain::ticket::{Named, Ticket};
use beckon_domain::util::text;
use serde_json::{Value, json};

use super::client::{Client, ISSUE_FIELDS, MAX_COMMENT_CHARS, PAGE_INFO, USER_FIELDS};
use super::types::{get_nodes, parse_actor, parse_status, parse_ticket, parse_user};
use crate::common::json::{JsonExt, parse_named};
use crate::common::rest;
use crate::error::{CallError, CallResult};
use crate::markup::markdown;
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
        Some(self)
    }

    async fn get_current_user(&self) -> CallResult<Named> {
        Ok(parse_user(&self.execute_query(&format!("{{ viewer {USER_FIELDS} }}"), json!({})).await?["viewer"])
            .unwrap_or_default())
    }

    /// The blocker owns the `blocks` relation, so an issue's blockers are in its `inverseRelations`.
    async fn get_ticket(&self, ticket: TicketRef<'_>) -> CallResult<Ticket> {
        let relations = "inverseRelations { nodes { type issue { id identifier state { type } } } }";
        let issue = self.get_issue(ticket, &format!("{ISSUE_FIELDS} creator {USER_FIELDS} {relations}")).await?;
        Ok(Ticket { missing: Vec::new(), ..parse_ticket(self.context.source, &issue, "")? })
    }

    async fn resolve_membership(&self, actor: &Actor, _: TicketRef<'_>) -> CallResult<Actor> {
        Ok(parse_actor(self.context.source, &self.get_user(&actor.account.id, USER_FIELDS).await?))
    }

    async fn post_comment(
        &self,
        ticket: TicketRef<'_>,
        destination: &Destination,
        message: &Message,
        reference: &str,
    ) -> CallResult<()> {
        // Linear mentions a user by their profile URL.
        let mention = match &message.to {
            Some(person) => rest::ignore_not_found(self.get_user(&person.id, "{ url }").await)
                .map_err(CallError::for_read_only_call)?
                .unwrap_or_default()["url"]
                .scalar_to_string(),
            None => String::new(),
        };
        let body = markdown::render(message, reference, &mention, MAX_COMMENT_CHARS);
        match self
            .execute_mutation(
                "comment",
                None,
                json!({"issueId": ticket.id, "parentId": destination.thread, "body": body}),
            )
            .await
        {
            Err(CallError::NotFound(_)) if destination.thread.is_some() => {
                self.execute_mutation("comment", None, json!({"issueId": ticket.id, "body": body})).await
            }
            result => result,
        }
    }

    async fn has_comment(
        &self,
        ticket: TicketRef<'_>,
        _: &Destination,
        bot: &Named,
        reference: &str,
    ) -> CallResult<bool> {
        let comments = self.list_nodes(Some(ticket), "comments", "body user { id }").await?;
        Ok(comments.iter().any(|comment| {
            bot.has_id(comment["user"]["id"].str_or_empty())
                && has_report_footer(comment["body"].str_or_empty(), Some(reference))
        }))
    }

    async fn add_reaction(&self, ticket: TicketRef<'_>, destination: &Destination, emoji: &str) -> CallResult<()> {
        let (field, id) = destination.comment.as_deref().map_or(("issueId", ticket.id), |id| ("commentId", id));
        self.execute_mutation("reaction", None, json!({field: id, "emoji": emoji})).await
    }

    async fn find_transition(
        &self,
        ticket: TicketRef<'_>,
        name: &str,
        stage: Option<Stage>,
    ) -> CallResult<Option<StatusTransition>> {
        let issue = self
            .get_issue(ticket, "state { id name type } team { states { nodes { id name type position } } }")
            .await?;
        let mut states = get_nodes(&issue["team"]["states"]).to_vec();
        states.sort_by_key(|state| {
            (state["type"] == "canceled", state["position"].as_f64().map(|position| position as i64))
        });
        let targets: Vec<_> = states.iter().map(parse_status).collect();
        let to_transition = |index: usize| StatusTransition {
            request_body: json!({"stateId": targets[index].id}),
            target_status: targets[index].name.clone(),
        };
        Ok(parse_status(&issue["state"]).select_target(&targets, name, stage)?.map(to_transition))
    }

    async fn apply_transition(&self, ticket: TicketRef<'_>, transition: &StatusTransition) -> CallResult<()> {
        self.execute_mutation("issue", Some(ticket.id), transition.request_body.clone()).await
    }

    async fn assign(&self, ticket: TicketRef<'_>, account: &str) -> CallResult<()> {
        self.execute_mutation("issue", Some(ticket.id), json!({"assigneeId": account})).await
    }

    async fn add_label(&self, ticket: TicketRef<'_>, label: &str) -> CallResult<()> {
        let issue = self.get_issue(ticket, "team { id }").await?;
        let labels = self.list_nodes(None, "issueLabels", "id name team { id }").await?;
        let is_match = |candidate: &&Value| {
            text::eq_ignore_case(candidate["name"].str_or_empty(), label)
                && (candidate["team"].is_null() || candidate["team"] == issue["team"])
        };
        let team_label = labels
            .iter()
            .find(is_match)
            .ok_or_else(|| CallError::Rejected(format!("the team has no label {label}")))?;
        self.execute_mutation("issue", Some(ticket.id), json!({"addedLabelIds": [team_label["id"]]})).await
    }

    async fn list_candidates(&self, kind: LookupKind, _: &str, _: &[String]) -> CallResult<Vec<Named>> {
        let (list, fields): (_, &[_]) = match kind {
            LookupKind::Projects => ("teams", &["key", "name"]),
            LookupKind::IssueTypes | LookupKind::Labels => ("issueLabels", &["name"]),
            LookupKind::Statuses => ("workflowStates", &["name"]),
            LookupKind::Users => ("users", &["name", "displayName", "email"]),
        };
        Ok(self
            .list_nodes(None, list, &format!("id {}", fields.join(" ")))
            .await?
            .iter()
            .filter_map(|node| parse_named(node, fields))
            .collect())
    }

    /// Requires a Linear admin. The webhook covers all public teams.
    async fn register_webhook(&self, url: &str, secret: &str, _: &[String]) -> CallResult<()> {
        let mut input = json!({
            "label": "Beckon", "url": url, "secret": secret, "enabled": true, "resourceTypes": ["Issue", "Comment"],
        });
        let existing =
            self.list_nodes(None, "webhooks", "id url").await?.into_iter().find(|webhook| webhook["url"] == url);
        if existing.is_none() {
            input["allPublicTeams"] = true.into();
        }
        self.execute_mutation("webhook", existing.as_ref().map(|webhook| webhook["id"].str_or_empty()), input).await
    }

    async fn list_open_tickets(&self, project: &str) -> CallResult<Vec<Ticket>> {
        let teams = self.list_candidates(LookupKind::Projects, "", &[]).await?;
        let Some(team) = teams.iter().find(|team| team.matches_name(project)) else { return Ok(Vec::new()) };
        let query = format!(
            "query($team: ID, $after: String) {{ issues(first: 100, after: $after, orderBy: updatedAt, \
             filter: {{ team: {{ id: {{ eq: $team }} }}, state: {{ type: {{ nin: [\"completed\", \"canceled\"] }} }} \
             }}) {{ nodes {{ {ISSUE_FIELDS} }} {PAGE_INFO} }} }}"
        );
        let mut tickets = Vec::new();
        let mut after = Value::Null;
        loop {
            let mut page = self.execute_query(&query, json!({"team": team.id, "after": after})).await?["issues"].take();
            for issue in get_nodes(&page) {
                tickets.push(parse_ticket(self.context.source, issue, "")?);
            }
            after = page["pageInfo"]["endCursor"].take();
            if page["pageInfo"]["hasNextPage"] != true || tickets.len() >= MAX_OPEN_TICKETS {
                return Ok(tickets);
            }
        }
    }
}
