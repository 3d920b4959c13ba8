//! Builds the event for a Slack or Teams message.

use beckon_domain::event::{Actor, ChatContext, Comment, Event, Membership};
use beckon_domain::providers::EventKind;
use beckon_domain::ticket::Named;

const MAX_ID_BYTES: usize = 300;

pub fn build_message_event(id: &str, sender: Named, text: &str, chat: ChatContext) -> Result<Event, String> {
    let is_valid_id = |id: &str| (1..=MAX_ID_BYTES).contains(&id.len()) && id.chars().all(|c| c.is_ascii_graphic());
    let required_ids = [id, &sender.id, &chat.site, &chat.channel];
    if !required_ids.into_iter().chain(chat.thread.as_deref()).all(is_valid_id) {
        return Err(format!(
            "the ids of the message, its sender and its conversation must be 1 to {MAX_ID_BYTES} printable ASCII bytes"
        ));
    }
    Ok(Event {
        key: format!("message/{id}"),
        kind: EventKind::Message,
        actor: Actor { account: sender, membership: Membership::Unknown, trust_level: None },
        comment: Some(Comment { id: id.to_owned(), body: text.trim().to_owned(), ..Comment::default() }),
        chat: Some(chat),
        ..Event::default()
    })
}
