//! Recording a new request, and the state of each person's conversation: their latest request and open question.

use std::time::Duration;

use beckon_domain::config::Config;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::delivery::Delivery;
use beckon_domain::delivery::outcome::{Outcome, Reason, StartedWork};
use beckon_domain::event::Event;
use beckon_domain::id::RequestId;
use beckon_domain::origin::JobOrigin;
use beckon_domain::request::{ConversationState, MAX_TEXT_BYTES, Question, Request, UserRequest};
use beckon_domain::ticket::Named;
use beckon_domain::trigger::Mention;
use beckon_domain::util::text;
use beckon_sources::markup::mentions::strip_bot_mentions;

use crate::Result;
use crate::outbox::EffectKind;
use crate::storage::{IdSeries, Txn, keys};

pub async fn read_conversation_state(txn: &mut Txn<'_>, conversation: &str, person: &str) -> Result<ConversationState> {
    let stored = txn.get(keys::conversation_key(conversation, person)).await?;
    Ok(stored.unwrap_or_else(|| ConversationState {
        conversation: conversation.to_owned(),
        person: person.to_owned(),
        ..ConversationState::default()
    }))
}

/// Stores a request and enqueues it for the decider. It answers or supersedes its author's open question.
pub async fn create_request(
    txn: &mut Txn<'_>,
    rule: &Saved<Rule>,
    delivery: &Delivery,
    event: &Event,
    answered_question: Option<Question>,
) -> Result<Outcome> {
    let config = txn.load_config().await?;
    let id: RequestId = txn.allocate_id(IdSeries::Request).await?;
    let user_request = UserRequest {
        request: id,
        connection: delivery.connection.clone(),
        person: resolve_author(&config, &delivery.connection, &event.actor.account),
        text: extract_request_text(&config, &rule.spec, &delivery.connection, event),
        restated: None,
        conversation: event.get_subject(),
        chat: event.chat.clone(),
        at: delivery.received_at,
    };
    let state = read_conversation_state(txn, &user_request.conversation, &user_request.person.id).await?;
    if state.latest_at <= user_request.at {
        txn.put(&ConversationState { latest: id, latest_at: user_request.at, question: None, ..state });
    }
    let reason = if answered_question.is_some() { Reason::Answered } else { Reason::Matched };
    txn.cache_read(keys::request_key(id), None);
    txn.put(&Request {
        user_request,
        origin: JobOrigin::from_delivery(rule, delivery),
        log_entry_id: delivery
            .reevaluation
            .as_ref()
            .map_or(delivery.id.as_str(), |reevaluation| &reevaluation.id)
            .to_owned(),
        membership: event.actor.membership,
        ticket: event.ticket.clone(),
        seen_at: event.at.unwrap_or(delivery.received_at),
        answered_question,
        called_at: None,
        summarised: false,
        decided: None,
        started: StartedWork::default(),
    });
    txn.add_effect(EffectKind::Decide { request: id }, Duration::ZERO);
    let started = StartedWork { request: Some(id), ..StartedWork::default() };
    Ok(Outcome { rule: rule.name.clone(), reason, message: format!("Request {id} is being decided."), started })
}

/// The comment without its mentions of Beckon, or else the ticket's summary and description.
fn extract_request_text(config: &Config, rule: &Rule, connection_name: &str, event: &Event) -> String {
    let mut request_text = match (&event.comment, &event.ticket) {
        (Some(comment), _) => strip_mentions(config, rule, connection_name, &comment.body),
        (None, Some(ticket)) => format!("{}\n\n{}", ticket.summary, ticket.description).trim().to_owned(),
        (None, None) => String::new(),
    };
    text::truncate(&mut request_text, MAX_TEXT_BYTES);
    request_text
}

fn strip_mentions(config: &Config, rule: &Rule, connection_name: &str, body: &str) -> String {
    let connection = config.connections.get(connection_name).map(|saved| &saved.spec);
    let is_dedicated = connection.is_some_and(|connection| connection.is_dedicated());
    let bot_account = config.get_identity(connection_name).filter(|_| is_dedicated);
    let mention_ids = connection.map_or(&[][..], |connection| &connection.mention_ids);
    let is_bot_id = |id: &str| {
        bot_account.is_some_and(|account| account.has_id(id)) || mention_ids.iter().any(|mention_id| mention_id == id)
    };
    let trigger_logins = rule.triggers.iter().filter_map(|trigger| match trigger.get_mention() {
        Some(Mention::Login(login)) => Some(login.as_str()),
        _ => None,
    });
    let account_logins = bot_account.iter().flat_map(|account| account.list_logins());
    let handles: Vec<_> = account_logins.chain(trigger_logins).chain([config.settings.handle.as_str()]).collect();
    strip_bot_mentions(body, &handles, is_bot_id)
}

/// Some chat events have only an id in place of a name. The name then comes from the linked `people` resource.
fn resolve_author(config: &Config, connection_name: &str, account: &Named) -> Named {
    let mut author = account.clone();
    let linked_person =
        config.people.values().find(|person| person.spec.get_account_id(connection_name) == Some(&account.name));
    if let Some(person) = linked_person {
        author.name = person.spec.title.clone().unwrap_or_else(|| person.name.clone());
    }
    author
}
