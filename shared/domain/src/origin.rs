//! The origin of a job, task or run: the rule, event, schedule or user request that started it.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;
use crate::config::resources::{Guardrails, Reporting, Rule, Saved};
use crate::delivery::Delivery;
use crate::event::payload::Payload;
use crate::event::{ChatContext, Comment, Event};
use crate::id::{DeliveryId, JobId, RequestId};
use crate::providers::EventKind;
use crate::ticket::Named;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct JobOrigin {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rule: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryId>,
    /// The comment that fired the rule. A reply is never visible to a wider audience than this comment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub comment: Option<Comment>,
    /// The account that caused the event, by which an erasure finds the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub actor: Option<Named>,
    /// Text in this record was truncated, and the delivery's payload holds the original.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    #[serde(rename = "shortened")]
    pub is_truncated: bool,
    /// The id of the payload that holds the ticket's full text, if the ticket was read again after the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ticket_payload: Option<String>,
    /// The natural-language request that started the work.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "asked")]
    pub user_request: Option<Box<UserRequest>>,
    /// The rule's version. `reporting` and `guardrails` are the rule's at that version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revision: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reporting: Option<Box<Reporting>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "slot")]
    pub scheduled_time: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub guardrails: Option<Box<Guardrails>>,
    /// The job that proposed this work as a follow-up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub proposed_by: Option<JobId>,
    /// The event's kind and URL, for sources whose ticket does not identify the event.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "about")]
    pub event_summary: Option<String>,
    /// The JSON body that an application sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Payload>,
}

/// Who requested a piece of work, and the text of the request. It is stored with the work.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct UserRequest {
    /// The id of the request that the replies belong to.
    #[schema(value_type = u64)]
    pub request: RequestId,
    pub connection: String,
    pub person: Named,
    /// The text without the mention of Beckon.
    pub text: String,
    /// The model's restatement of the text, which can use context from an earlier reply.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub restated: Option<String>,
    /// The ticket or chat thread that the request was made in.
    pub conversation: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub chat: Option<ChatContext>,
    pub at: Time,
}

impl JobOrigin {
    pub fn from_delivery(rule: &Saved<Rule>, delivery: &Delivery) -> Self {
        let event = delivery.event.as_ref();
        Self {
            delivery: Some(delivery.id.clone()),
            comment: event.and_then(|event| event.comment.clone()),
            actor: event.map(|event| event.actor.account.clone()).filter(|account| !account.id.is_empty()),
            payload: event.filter(|_| !delivery.has_payload).and_then(|event| event.payload.clone()),
            is_truncated: delivery.has_payload,
            event_summary: event
                .filter(|_| delivery.source.has_tickets() && !delivery.source.has_statuses())
                .and_then(summarize_event),
            ..Self::from_rule(rule)
        }
    }

    pub fn from_rule(rule: &Saved<Rule>) -> Self {
        let Rule { reporting, guardrails, .. } = &rule.spec;
        Self {
            rule: Some(rule.name.clone()),
            revision: Some(rule.version),
            reporting: (*reporting != Reporting::default()).then(|| Box::new(reporting.clone())),
            guardrails: (*guardrails != Guardrails::default()).then(|| Box::new(guardrails.clone())),
            ..Self::default()
        }
    }

    /// The id of the payload that holds the full event, if that was truncated.
    pub fn get_event_payload(&self) -> Option<&str> {
        self.delivery.as_deref().filter(|_| self.is_truncated)
    }

    /// The id of the latest payload that may hold the ticket's full text.
    pub fn get_ticket_payload(&self) -> Option<&str> {
        self.ticket_payload.as_deref().or(self.get_event_payload())
    }

    /// Whether an event or a schedule started the work, and not an admin.
    pub fn is_automatic(&self) -> bool {
        self.delivery.is_some() || self.scheduled_time.is_some()
    }
}

fn summarize_event(event: &Event) -> Option<String> {
    let ticket = event.ticket.as_ref()?;
    let url = event.comment.as_ref().and_then(|comment| comment.url.as_ref()).unwrap_or(&ticket.url);
    let status = ticket.status.as_ref().filter(|_| event.kind == EventKind::DevStatusChanged);
    Some(match event.verdict.map(|verdict| verdict.as_str()).or(status.map(|status| &*status.name)) {
        Some(detail) => format!("{} ({detail}) at {url}", event.kind),
        None => format!("{} at {url}", event.kind),
    })
}
