//! Beckon's identity on a connection, and recognising the events that Beckon itself caused (loop prevention).

use crate::config::Config;
use crate::config::resources::Saved;
use crate::delivery::Delivery;
use crate::event::Event;
use crate::providers::{AccountType, Connection, EventKind, Source};
use crate::report::has_report_footer;
use crate::ticket_state::TicketState;
use crate::trigger::{BotIdentity, ConnectionContext};

/// What the filters need to know about the connection that `delivery` arrived through.
pub fn build_connection_context<'a>(config: &'a Config, delivery: &'a Delivery) -> ConnectionContext<'a> {
    let saved = config.connections.get(&delivery.connection);
    ConnectionContext {
        source: delivery.source,
        name: &delivery.connection,
        handle: &config.settings.handle,
        mention_ids: saved.map_or(&[], |saved| &saved.spec.mention_ids),
        bot_identity: saved.map_or(BotIdentity::Unknown, |saved| resolve_bot_identity(config, saved, delivery.source)),
    }
}

fn resolve_bot_identity<'a>(config: &'a Config, saved: &Saved<Connection>, source: Source) -> BotIdentity<'a> {
    let connection = &saved.spec;
    match config.get_identity(&saved.name) {
        _ if connection.account == Some(AccountType::Personal) => BotIdentity::Absent,
        Some(identity) if connection.is_dedicated() => BotIdentity::Account(identity),
        // Any `@name` in Markdown could be a mention, and without credentials none of them is Beckon's account.
        _ if connection.token.is_none() && !source.capabilities().may_have_account_without_token => BotIdentity::Absent,
        _ => BotIdentity::Unknown,
    }
}

/// Whether Beckon caused `event`. Everything that a dedicated account does is Beckon's. On a personal account, only
/// comments with a report footer and the writes recorded in `ticket_state` are.
pub fn is_own_event(config: &Config, delivery: &Delivery, event: &Event, ticket_state: Option<&TicketState>) -> bool {
    let Some(ticket) = event.ticket.as_ref().filter(|_| delivery.source != Source::Beckon) else { return false };
    // The sender of a check's result is whoever pushed the commit, but the result is CI's.
    if matches!(event.kind, EventKind::ChecksFailed | EventKind::ChecksPassed) {
        return false;
    }
    let actor = &event.actor.account;
    let is_actor = |saved: &Saved<Connection>| match config.get_identity(&saved.name) {
        Some(identity) => identity.has_id(&actor.id),
        None => saved.spec.get_account_email().is_some_and(|email| actor.has_id(email)),
    };
    let has_footer = || event.comment.as_ref().is_some_and(|comment| has_report_footer(&comment.body, None));
    let is_recorded_write = || ticket_state.is_some_and(|state| state.is_own_write(event, delivery.received_at));
    let includes_user_edit = || {
        delivery.source.capabilities().uses_snapshots
            && ticket_state.is_some_and(|state| state.is_partly_own_write(event, delivery.received_at))
    };
    let mut actor_connections =
        config.connections.values().filter(|saved| saved.spec.site() == ticket.site && is_actor(saved));
    actor_connections.any(|saved| saved.spec.is_dedicated() || has_footer() || is_recorded_write())
        && !includes_user_edit()
}
