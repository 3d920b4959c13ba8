//! The `mention` filter: whether a comment or a chat message addresses Beckon or a given login.

use serde_json::{Value, json};

use super::{
    BotIdentity, COMMENT_EVENT_KINDS, ConnectionContext, Filter, FilterDefinition, FilterInput, FilterResult,
    MissingData,
};
use crate::event::Event;
use crate::providers::TriggerField;
use crate::ticket::Named;
use crate::trigger::{Mention, TriggerBody};
use crate::util::text::{eq_ignore_case, to_single_line};

pub(super) static TICKETLESS_FILTERS: &[&dyn Filter] = &[&TICKETLESS_MENTION];

pub(super) static MENTION: FilterDefinition<Mention> = FilterDefinition {
    field: TriggerField::Mention,
    get_value: |trigger| trigger.mention.as_ref(),
    evaluate: |mention, input| {
        if !input.counts_as(COMMENT_EVENT_KINDS) {
            return FilterResult::Match;
        }
        match_mention(mention, input.event, input.connection)
    },
    describe_expected: describe_mention,
    describe_actual: |_, input| json!(to_single_line(input.get_text(), 300)),
    fill_sample: |mention, sample| {
        sample.mentioned_login = match mention {
            Mention::NotRequired => None,
            Mention::Login(login) => Some(login.clone()),
            Mention::Bot | Mention::Handle | Mention::Identity => Some(sample.handle.to_owned()),
        };
    },
};

/// An event with no ticket, job or payload matches only if it is a chat message that addresses Beckon.
pub(super) static TICKETLESS_MENTION: FilterDefinition<TriggerBody> = FilterDefinition {
    field: TriggerField::Mention,
    get_value: |trigger| Some(trigger),
    evaluate: |trigger, input| match (&input.event.ticket, &input.event.chat) {
        (Some(_), _) => trigger.source.has_tickets().into(),
        (None, chat) => chat.as_ref().is_some_and(|chat| chat.addressed).into(),
    },
    describe_expected: |trigger, input| {
        trigger.mention.as_ref().map_or(Value::Null, |mention| describe_mention(mention, input))
    },
    describe_actual: |_, _| Value::Null,
    fill_sample: |_, _| {},
};

fn describe_mention(mention: &Mention, input: &FilterInput<'_>) -> Value {
    match mention {
        Mention::Bot | Mention::NotRequired => {
            let handle = input.connection.handle;
            json!(format!("a mention of Beckon's account, or @{handle} typed in a comment that mentions nobody else"))
        }
        Mention::Handle | Mention::Identity | Mention::Login(_) => json!(mention),
    }
}

/// Whether the event's comment addresses Beckon, as `mention: true` requires.
pub fn match_bot_mention(event: &Event, connection: ConnectionContext<'_>) -> FilterResult {
    match_mention(&Mention::Bot, event, connection)
}

/// A typed handle counts only if no account is mentioned: next to a real mention, "@beckon" refers to Beckon without
/// addressing it.
fn match_mention(mention: &Mention, event: &Event, connection: ConnectionContext<'_>) -> FilterResult {
    let account_ids = event.comment.as_ref().map_or(&[][..], |comment| &comment.mentions);
    let typed_handles = event.comment.as_ref().map_or(&[][..], |comment| &comment.handles);
    let has_only_handle = || account_ids.is_empty() && contains_ignore_case(typed_handles, connection.handle);
    match mention {
        Mention::NotRequired => FilterResult::Match,
        Mention::Login(login) => {
            (contains_ignore_case(typed_handles, login) || contains_ignore_case(account_ids, login)).into()
        }
        // Every message in an agent session addresses Beckon.
        _ if event.session.is_some() => FilterResult::Match,
        Mention::Handle => has_only_handle().into(),
        Mention::Bot if has_only_handle() => FilterResult::Match,
        Mention::Bot | Mention::Identity => match_account_mention(account_ids, typed_handles, connection),
    }
}

fn match_account_mention(
    account_ids: &[String],
    typed_handles: &[String],
    connection: ConnectionContext<'_>,
) -> FilterResult {
    if account_ids.iter().any(|id| contains_ignore_case(connection.mention_ids, id)) {
        FilterResult::Match
    } else if !account_ids.is_empty() {
        match_bot_account(connection, |bot| account_ids.iter().any(|id| bot.has_id(id)))
    } else if !typed_handles.is_empty() && connection.source.capabilities().has_plain_text_mentions {
        match_bot_account(connection, |bot| bot.list_logins().any(|login| contains_ignore_case(typed_handles, login)))
    } else {
        FilterResult::Mismatch
    }
}

/// Applies `is_match` to Beckon's account on the connection.
pub(super) fn match_bot_account(connection: ConnectionContext<'_>, is_match: impl Fn(&Named) -> bool) -> FilterResult {
    match connection.bot_identity {
        BotIdentity::Account(account) => is_match(account).into(),
        BotIdentity::Absent => FilterResult::Mismatch,
        BotIdentity::Unknown => FilterResult::NeedsLookup(MissingData::Identity),
    }
}

pub(super) fn contains_ignore_case(names: &[String], expected: &str) -> bool {
    names.iter().any(|name| eq_ignore_case(name, expected))
}
