//! A Figma team, `team:1`, whose `project:2` holds the file `Checkout1`.

use serde_json::{Value, json};

use super::server::{FakeProvider, FakeRequest, FakeServer, HandlerResult, NOT_FOUND, Webhook, merge_json};

pub const BECKON: &str = "100";
pub const DESIGNER: &str = "101";
pub const OUTSIDER: &str = "102";

#[derive(Default)]
pub struct Figma {
    pub comments: Vec<Value>,
    pub webhooks: Vec<Value>,
}

impl FakeProvider for Figma {
    const KIND: &'static str = "figma";

    fn handle_request(&mut self, call: &FakeRequest<'_>) -> HandlerResult {
        let is_root =
            |id: &Value| self.comments.iter().any(|comment| comment["id"] == *id && comment["parent_id"] == "");
        Ok(match (call.method, call.segments) {
            ("GET", ["v1", "me"]) => json!({"id": BECKON, "handle": "Beckon"}),
            ("GET", ["v1", "teams", "1", "projects"]) => json!({"projects": [{"id": "2", "name": "Shop"}]}),
            ("GET", ["v1", "projects", "2", "files"]) => json!({"files": [{"key": "Checkout1", "name": "Checkout"}]}),
            ("GET", ["v2", "webhooks", "7"]) => json!({"context": "team", "context_id": "1"}),
            ("GET", ["v2", "webhooks"]) => json!({"webhooks": self.webhooks}),
            ("POST", ["v2", "webhooks"]) => {
                self.webhooks.push(call.body.clone());
                json!({})
            }
            ("GET", ["v1", "files", "Checkout1", "comments"]) => json!({"comments": self.comments}),
            ("POST", ["v1", "files", "Checkout1", "comments"]) if call.body.get("comment_id").is_none_or(is_root) => {
                super::interceptor::record_reply("figma", &call.body);
                self.comments.push(merge_json(call.body.clone(), json!({"user": {"id": BECKON}})));
                json!({})
            }
            _ => return Err(NOT_FOUND),
        })
    }
}

impl FakeServer<Figma> {
    pub fn build_event(&self, kind: &str, author: &str, extra_fields: Value) -> Webhook {
        let triggered_by = json!({"id": author, "handle": format!("User {author}")});
        let body = json!({
            "event_type": kind, "timestamp": self.now(), "webhook_id": "7", "file_key": "Checkout1",
            "file_name": "Checkout", "triggered_by": triggered_by,
        });
        self.build_webhook(kind, merge_json(body, extra_fields))
    }

    /// Adds a comment that mentions Beckon. Comment ids start at 1. `parent` is empty for a new thread.
    pub fn add_comment(&self, author: &str, parent: &str, text: &str) -> Webhook {
        let id = (self.lock_state().comments.len() + 1).to_string();
        self.lock_state().comments.push(json!({"id": id, "parent_id": parent, "user": {"id": author}}));
        let fragments = json!([{"mention": BECKON}, {"text": format!(" {text}")}]);
        self.build_event(
            "FILE_COMMENT",
            author,
            json!({
                "comment_id": id, "parent_id": parent, "comment": fragments,
                "mentions": [{"id": BECKON, "handle": "Beckon"}],
            }),
        )
    }

    pub fn list_replies(&self) -> Vec<Value> {
        self.lock_state().comments.iter().filter(|comment| comment["user"]["id"] == BECKON).cloned().collect()
    }
}
