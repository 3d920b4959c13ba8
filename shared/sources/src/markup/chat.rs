//! Escapes and renders the text of Slack and Teams messages.

use beckon_domain::report::Message;

/// Escaping can make text five times as long, and Teams accepts about 28 KB.
const MAX_MESSAGE_BYTES: usize = 5000;

pub fn render_message(message: &Message, reference: &str) -> String {
    escape_markup(&message.truncate_to(MAX_MESSAGE_BYTES).to_plain_text(reference))
}

/// In both providers, mentions and labelled links can be formed only with these three characters.
pub fn escape_markup(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

pub fn unescape_markup(text: &str) -> String {
    text.replace("&lt;", "<").replace("&gt;", ">").replace("&nbsp;", " ").replace("&amp;", "&")
}
