//! Parses Bot Framework activities from Teams into message events.

use beckon_domain::event::ChatContext;
use beckon_domain::providers::teams::TeamsConfig;
use beckon_domain::providers::{Connection, Source};
use beckon_domain::ticket::Named;
use beckon_domain::util::text;
use serde_json::Value;

use crate::common::json::{self, JsonExt};
use crate::markup::chat::unescape_markup;
use crate::providers::shared::chat::build_message_event;
use crate::traits::ParsedWebhook;

/// Removing each mention costs a pass over the text.
const MAX_BOT_MENTIONS: usize = 20;
pub const BOT_ID_PREFIX: &str = "28:";

pub fn parse(connection: &Connection, bytes: &[u8]) -> Result<ParsedWebhook, String> {
    let activity = json::parse_webhook_body(bytes)?;
    let activity_type = activity["type"].str_or_empty();
    let sender = &activity["from"];
    let is_from_user = sender["role"] != "bot" && !sender["id"].str_or_empty().starts_with(BOT_ID_PREFIX);
    let Some(markup) = activity["text"].as_str().filter(|_| activity_type == "message" && is_from_user) else {
        return Ok(ParsedWebhook::new(activity_type, None));
    };
    let bot_mentions = find_bot_mentions(&activity);
    let chat = ChatContext {
        source: Source::Teams,
        site: TeamsConfig::new(connection).tenant_id.to_owned(),
        channel: activity["conversation"]["id"].str_or_empty().to_owned(),
        thread: None,
        addressed: !bot_mentions.is_empty() || activity["conversation"]["conversationType"] == "personal",
        always_addressed: true,
        service_url: Some(activity["serviceUrl"].str_or_empty().to_owned()).filter(|url| url.len() <= 300),
    };
    let text = extract_text(markup, &bot_mentions, activity["recipient"]["name"].str_or_empty());
    let event = build_message_event(activity["id"].str_or_empty(), parse_sender(sender), &text, chat)?;
    Ok(ParsedWebhook::new(activity_type, [event]))
}

/// Any user can type an `<at>` tag, so only `entities` is trusted to say who is mentioned.
fn find_bot_mentions(activity: &Value) -> Vec<&Value> {
    let bot_id = activity["recipient"]["id"].str_or_empty();
    let is_bot_mention = |entity: &&Value| entity["type"] == "mention" && entity["mentioned"]["id"] == bot_id;
    activity["entities"].array_or_empty().iter().filter(is_bot_mention).take(MAX_BOT_MENTIONS).collect()
}

/// Removes `bot_mentions` from `markup`, and converts other mentions to `@name`.
fn extract_text(markup: &str, bot_mentions: &[&Value], bot_name: &str) -> String {
    let default_tag = format!("<at>{bot_name}</at>");
    let mut text = markup.to_owned();
    for mention in bot_mentions {
        text = text.replace(mention["text"].as_str().unwrap_or(&default_tag), "");
    }
    unescape_markup(&text.replace("<at>", "@").replace("</at>", ""))
}

/// The account's id is its Entra object id if it has one. Its Teams id, which the API needs, is then the first alias.
fn parse_sender(sender: &Value) -> Named {
    let teams_id = sender["id"].str_or_empty().to_owned();
    let name = text::to_single_line(sender["name"].str_or_empty(), 200);
    match sender["aadObjectId"].str_or_empty() {
        "" => Named { id: teams_id, name, aliases: Vec::new() },
        object_id => Named { id: object_id.to_owned(), name, aliases: vec![teams_id] },
    }
}
