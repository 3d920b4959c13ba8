//! A fake Notion workspace with one data source, `Tasks`. Timestamps are truncated to the minute, as in Notion.

use beckon_domain::Time;
use serde_json::{Value, json};

use super::server::{
    FakeProvider, FakeRequest, FakeServer, HandlerResult, NOT_FOUND, Webhook, merge_json, parse_time, to_text,
};

pub const BECKON: &str = "bot-user";
pub const MEMBER: &str = "member";
pub const GUEST: &str = "guest";
const STATUSES: [&str; 3] = ["Not started", "Under way", "Done"];

fn truncate_to_minute(now: Time) -> Value {
    json!(Time::from_millis(now.millis() / 60_000 * 60_000))
}

fn build_option(name: &str) -> Value {
    json!({"id": name, "name": name})
}

fn build_data_source() -> Value {
    let status =
        json!({"options": STATUSES.map(build_option), "groups": STATUSES.map(|name| json!({"option_ids": [name]}))});
    json!({
        "id": "board-1", "title": [{"plain_text": "Tasks"}],
        "properties": {"Stage": {"id": "st", "type": "status", "status": status}},
    })
}

#[derive(Default)]
pub struct Notion {
    pub pages: Vec<Value>,
    pub comments: Vec<Value>,
}

impl Notion {
    fn edit_page(&mut self, user_id: &str, index: usize, id: &str, value: Value, now: Time) {
        let page = &mut self.pages[index];
        let property =
            page["properties"].as_object_mut().unwrap().values_mut().find(|property| property["id"] == id).unwrap();
        let kind = to_text(&property["type"]);
        property[kind] = value;
        (page["last_edited_time"], page["last_edited_by"]) = (truncate_to_minute(now), json!({"id": user_id}));
    }

    fn add_comment(&mut self, user_id: &str, mut comment: Value) -> Value {
        for item in comment["rich_text"].as_array_mut().unwrap() {
            *item = merge_json(
                item.clone(),
                json!({
                    "type": if item["text"].is_object() { "text" } else { "mention" },
                    "plain_text": item["text"]["content"],
                }),
            );
        }
        let id = format!("comment-{}", self.comments.len());
        super::interceptor::record_reply("notion", &comment);
        self.comments.push(merge_json(
            json!({"id": id, "discussion_id": format!("on-{id}"), "created_by": {"id": user_id}}),
            comment,
        ));
        self.comments.last().unwrap().clone()
    }
}

impl FakeProvider for Notion {
    const KIND: &'static str = "notion";

    fn handle_request(&mut self, request: &FakeRequest<'_>) -> HandlerResult {
        let find = |items: &[Value], id: &str| items.iter().position(|item| item["id"] == id).ok_or(NOT_FOUND);
        let is_too_long = |item: &Value| to_text(&item["text"]["content"]).encode_utf16().count() > 2000;
        Ok(match (request.method, &request.segments[1..]) {
            ("GET", ["users", "me"]) => json!({"id": BECKON, "name": "Beckon", "type": "bot"}),
            ("GET", ["users"]) => {
                json!({"results": [{"id": MEMBER, "name": "Member", "type": "person"}, {"id": BECKON, "type": "bot"}]})
            }
            ("POST", ["search"]) => json!({"results": [build_data_source()]}),
            ("GET", ["data_sources", "board-1"]) => build_data_source(),
            ("POST", ["data_sources", "board-1", "query"]) => {
                let since = parse_time(&request.body["filter"]["last_edited_time"]["on_or_after"]);
                let from = request.body["start_cursor"].as_str().map_or(0, |cursor| cursor.parse().unwrap());
                let pages: Vec<_> = self
                    .pages
                    .iter()
                    .rev()
                    .filter(|page| parse_time(&page["last_edited_time"]) >= since)
                    .skip(from)
                    .take(101)
                    .collect();
                json!({
                    "results": pages[..pages.len().min(100)],
                    "next_cursor": (pages.len() > 100).then(|| (from + 100).to_string()),
                })
            }
            ("GET", ["pages", id]) => self.pages[find(&self.pages, id)?].clone(),
            ("GET", ["pages", _, "markdown"]) => json!({"markdown": "The text of the card."}),
            ("PATCH", ["pages", id]) => {
                self.edit_page(
                    BECKON,
                    find(&self.pages, id)?,
                    "st",
                    build_option(&to_text(&request.body["properties"]["st"]["status"]["id"])),
                    request.now,
                );
                json!({})
            }
            ("GET", ["comments"]) => json!({"results": self.comments}),
            ("GET", ["comments", id]) => self.comments[find(&self.comments, id)?].clone(),
            ("POST", ["comments"])
                if request.body["rich_text"]
                    .as_array()
                    .is_none_or(|items| items.len() > 100 || items.iter().any(is_too_long)) =>
            {
                return Err((400, "body failed validation"));
            }
            ("POST", ["comments"]) => self.add_comment(BECKON, request.body.clone()),
            _ => return Err(NOT_FOUND),
        })
    }
}

impl FakeServer<Notion> {
    fn build_event(&self, kind: &str, entity: &Value, page: usize) -> Webhook {
        let data = json!({"page_id": format!("card-{page}")});
        self.build_webhook(
            kind,
            json!({
                "id": format!("event-{}", fastrand::u64(..)), "type": kind, "timestamp": self.now(),
                "entity": {"id": entity}, "data": data,
            }),
        )
    }

    /// Page keys are `TASK-1`, `TASK-2` and so on.
    pub fn create_page(&self, user_id: &str, kind: &str) -> Webhook {
        let (number, now) = (self.lock_state().pages.len() + 1, truncate_to_minute(self.now()));
        let id = json!(format!("card-{number}"));
        self.lock_state().pages.push(json!({
            "object": "page", "id": id, "url": format!("https://www.notion.so/card-{number}"),
            "parent": {"data_source_id": "board-1"},
            "created_time": now, "last_edited_time": now, "created_by": {"id": user_id},
            "last_edited_by": {"id": user_id},
            "properties": {
                "Name": {"id": "title", "type": "title", "title": [{"plain_text": "A card"}]},
                "ID": {"id": "n", "type": "unique_id", "unique_id": {"prefix": "TASK", "number": number}},
                "Kind": {"id": "k", "type": "select", "select": build_option(kind)},
                "Stage": {"id": "st", "type": "status", "status": build_option(STATUSES[0])},
                "Owner": {"id": "o", "type": "people", "people": []},
                "Tags": {"id": "t", "type": "multi_select", "multi_select": []},
            },
        }));
        self.build_event("page.created", &id, number)
    }

    /// `property` is `t` for its tags and `o` for its owners.
    pub fn set_property(&self, user_id: &str, number: usize, property: &str, names: &[&str]) -> Webhook {
        self.lock_state().edit_page(
            user_id,
            number - 1,
            property,
            names.iter().copied().map(build_option).collect(),
            self.now(),
        );
        self.build_event("page.properties_updated", &json!(format!("card-{number}")), number)
    }

    pub fn add_comment(&self, user_id: &str, number: usize, text: &str) -> Webhook {
        let comment = self.lock_state().add_comment(user_id, json!({"rich_text": [{"text": {"content": text}}]}));
        self.build_event("comment.created", &comment["id"], number)
    }

    pub fn list_replies(&self) -> Vec<Value> {
        self.lock_state().comments.iter().filter(|comment| comment["created_by"]["id"] == BECKON).cloned().collect()
    }
}
