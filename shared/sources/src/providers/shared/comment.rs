//! Distinguishes a new comment from an edit.

use beckon_domain::Time;

#[derive(Clone, Copy, PartialEq)]
pub enum CommentChange {
    Created,
    Edited,
}

impl CommentChange {
    pub fn is_edit(self) -> bool {
        self == Self::Edited
    }

    /// An edit's key includes `changed_at`, if known, so that each edit is a separate event.
    pub fn format_event_key(self, comment_id: &str, changed_at: Option<Time>) -> String {
        match changed_at.filter(|_| self.is_edit()) {
            Some(edited_at) => format!("comment/{comment_id}/edit/{}", edited_at.millis()),
            None => format!("comment/{comment_id}"),
        }
    }
}
