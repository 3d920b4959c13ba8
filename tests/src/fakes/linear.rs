//! A fake Linear workspace with one team, `WEB`. It dispatches GraphQL queries on their root field.

use beckon_domain::Time;
use serde_json::{Value, json};

use super::server::{FakeProvider, FakeRequest, FakeServer, HandlerResult, Webhook, merge_json, parse_time, to_text};

pub const BECKON: &str = "beckon-app";
pub const MEMBER: &str = "member";
pub const GUEST: &str = "guest";
const STATES: [(&str, &str); 5] = [
    ("Todo", "unstarted"),
    ("Doing", "started"),
    ("In Review", "started"),
    ("Canceled", "canceled"),
    ("Shipped", "completed"),
];

fn build_state(name: &str) -> Value {
    let index = STATES.iter().position(|(state_name, _)| *state_name == name).unwrap();
    json!({"id": name, "name": name, "type": STATES[index].1, "position": index})
}

fn build_user(id: &str) -> Value {
    json!({
        "id": id, "name": id, "displayName": id, "guest": id == GUEST, "app": id == BECKON,
        "url": format!("https://linear.app/acme/profiles/{id}"),
    })
}

fn build_team() -> Value {
    json!({"id": "team-1", "key": "WEB", "name": "Web", "states": {"nodes": STATES.map(|(name, _)| build_state(name))}})
}

fn build_node_list(nodes: Vec<Value>) -> Value {
    json!({"nodes": nodes, "pageInfo": {"hasNextPage": false}})
}

#[derive(Default)]
pub struct Linear {
    pub issues: Vec<Value>,
    pub comments: Vec<Value>,
    pub activities: Vec<Value>,
    pub webhooks: Vec<Value>,
}

impl Linear {
    fn find_issue_index(&self, id: &Value) -> Option<usize> {
        self.issues.iter().position(|issue| issue["id"] == *id || issue["identifier"] == *id)
    }

    fn build_full_issue(&self, index: usize) -> Value {
        let issue = &self.issues[index];
        let blocker =
            |key: &Value| json!({"type": "blocks", "issue": self.issues[self.find_issue_index(key).unwrap()]});
        let blockers = issue["blockers"].as_array().unwrap().iter().map(blocker).collect();
        let comments = self.comments.iter().filter(|comment| comment["issueId"] == issue["id"]).cloned().collect();
        merge_json(
            issue.clone(),
            json!({"inverseRelations": build_node_list(blockers), "comments": build_node_list(comments)}),
        )
    }

    fn add_comment(&mut self, user_id: &str, input: Value, now: Time) -> Value {
        let id = format!("comment-{}", self.comments.len());
        super::interceptor::record_reply("linear", &input);
        self.comments.push(merge_json(
            input,
            json!({"id": id, "userId": user_id, "user": build_user(user_id), "createdAt": now}),
        ));
        self.comments.last().unwrap().clone()
    }

    fn update_issue(&mut self, user_id: &str, index: usize, fields: Value, mut entry: Value, now: Time) {
        let issue = &mut self.issues[index];
        entry = merge_json(entry, json!({"createdAt": now, "updatedAt": now, "actor": build_user(user_id)}));
        issue["history"]["nodes"].as_array_mut().unwrap().push(entry);
        *issue = merge_json(merge_json(issue.take(), fields), json!({"updatedAt": now}));
    }

    fn resolve_query(&mut self, root: &str, variables: &Value, now: Time) -> Option<Value> {
        let (input, id) = (variables["input"].clone(), &variables["id"]);
        // Two items per page, to verify that the client follows the cursor.
        let paginate_since = |items: Vec<Value>, field: &str| {
            let from = variables["after"].as_str().map_or(0, |after| after.parse().unwrap());
            let items: Vec<_> = items
                .into_iter()
                .filter(|item| parse_time(&item[field]) >= parse_time(&variables["since"]))
                .skip(from)
                .collect();
            json!({
                "nodes": items[..items.len().min(2)],
                "pageInfo": {"hasNextPage": items.len() > 2, "endCursor": (from + 2).to_string()},
            })
        };
        match root {
            "viewer" => return Some(build_user(BECKON)),
            "user" => return Some(build_user(&to_text(id))),
            "issue" => return Some(self.build_full_issue(self.find_issue_index(id)?)),
            "teams" => return Some(build_node_list(vec![build_team()])),
            "webhooks" => return Some(build_node_list(self.webhooks.clone())),
            "agentActivity" => return self.activities.iter().find(|item| item["id"] == *id).cloned(),
            "issues" => return Some(paginate_since(self.issues.clone(), "updatedAt")),
            "comments" => {
                let with_issue = |item: &Value| {
                    merge_json(
                        item.clone(),
                        json!({"issue": self.issues[self.find_issue_index(&item["issueId"]).unwrap()]}),
                    )
                };
                return Some(paginate_since(self.comments.iter().map(with_issue).collect(), "createdAt"));
            }
            "commentCreate" => _ = self.add_comment(BECKON, input, now),
            "agentActivityCreate" if self.activities.iter().any(|item| item["id"] == input["id"]) => {
                return Some(json!({"success": false}));
            }
            "agentActivityCreate" => self.activities.push(input),
            "webhookCreate" => self.webhooks.push(merge_json(input, json!({"id": "hook-1"}))),
            "issueUpdate" => self.update_issue(
                BECKON,
                self.find_issue_index(id)?,
                json!({"state": build_state(&to_text(&input["stateId"]))}),
                json!({"toStateId": "s"}),
                now,
            ),
            _ => panic!("Linear has no {root}"),
        }
        Some(json!({"success": true}))
    }
}

impl FakeProvider for Linear {
    const KIND: &'static str = "linear";

    fn handle_request(&mut self, request: &FakeRequest<'_>) -> HandlerResult {
        let query = to_text(&request.body["query"]);
        let inner = query.split_once('{').unwrap().1.trim_start();
        let root = inner.trim_start_matches("done: ").split(['(', ' ']).next().unwrap();
        Ok(match self.resolve_query(root, &request.body["variables"], request.now) {
            Some(result) if inner.starts_with("done:") => json!({"data": {"done": result}}),
            Some(result) => json!({"data": {root: result}}),
            None => json!({"errors": [{"message": "Entity not found", "extensions": {"type": "invalid input"}}]}),
        })
    }
}

impl FakeServer<Linear> {
    /// A webhook does not indicate whether its actor is a guest, and all webhooks share one `webhookId`.
    fn build_event(&self, kind: &str, action: &str, user_id: &str, body: Value) -> Webhook {
        let actor = json!({"id": user_id, "name": user_id, "type": "user"});
        self.build_webhook(
            kind,
            merge_json(
                json!({"type": kind, "action": action, "actor": actor, "createdAt": self.now(), "webhookId": "one"}),
                body,
            ),
        )
    }

    fn build_issue_data(&self, number: usize) -> Value {
        let mut issue = self.lock_state().issues[number - 1].clone();
        issue["labels"] = issue["labels"]["nodes"].take();
        issue
    }

    fn build_issue_summary(&self, number: usize) -> Value {
        let issue = self.build_issue_data(number);
        json!({"id": issue["id"], "title": issue["title"], "identifier": issue["identifier"], "url": issue["url"]})
    }

    /// Issue keys are `WEB-1`, `WEB-2` and so on.
    pub fn create_issue(&self, user_id: &str, labels: &[&str], blockers: &[&str]) -> Webhook {
        let (number, now) = (self.lock_state().issues.len() + 1, self.now());
        self.lock_state().issues.push(json!({
            "id": format!("issue-{number}"), "identifier": format!("WEB-{number}"), "title": "A title",
            "description": "A description", "priorityLabel": "No priority",
            "url": format!("https://linear.app/acme/issue/WEB-{number}"), "team": build_team(),
            "state": build_state("Todo"), "creator": build_user(user_id),
            "labelIds": labels,
            "labels": build_node_list(labels.iter().map(|name| json!({"id": name, "name": name})).collect()),
            "blockers": blockers, "history": build_node_list(Vec::new()), "createdAt": now, "updatedAt": now,
        }));
        self.build_event("Issue", "create", user_id, json!({"data": self.build_issue_data(number)}))
    }

    pub fn add_label(&self, user_id: &str, number: usize, name: &str) -> Webhook {
        let fields = json!({"labelIds": [name], "labels": build_node_list(vec![json!({"id": name, "name": name})])});
        self.lock_state().update_issue(user_id, number - 1, fields, json!({"addedLabelIds": [name]}), self.now());
        self.build_event(
            "Issue",
            "update",
            user_id,
            json!({"data": self.build_issue_data(number), "updatedFrom": {"labelIds": []}}),
        )
    }

    /// `state_type` is one of Linear's workflow state types, such as `canceled`.
    pub fn set_state(&self, user_id: &str, number: usize, name: &str, state_type: &str) -> Webhook {
        let fields = json!({"state": {"id": name, "name": name, "type": state_type}, "stateId": name});
        self.lock_state().update_issue(user_id, number - 1, fields, json!({"toStateId": name}), self.now());
        let body = json!({"data": self.build_issue_data(number), "updatedFrom": {"stateId": "previous"}});
        self.build_event("Issue", "update", user_id, body)
    }

    pub fn add_comment(&self, user_id: &str, number: usize, text: &str) -> Webhook {
        let comment = self.lock_state().add_comment(
            user_id,
            json!({"issueId": format!("issue-{number}"), "body": text}),
            self.now(),
        );
        self.build_event(
            "Comment",
            "create",
            user_id,
            json!({"data": merge_json(comment, json!({"issue": self.build_issue_summary(number)}))}),
        )
    }

    /// Delegates the issue to Beckon's app or, if `signal` is given, sends that signal in the agent session.
    pub fn build_session_event(&self, user_id: &str, number: usize, signal: Option<&str>) -> Webhook {
        let session = json!({
            "id": format!("session-{number}"), "issue": self.build_issue_summary(number),
            "creator": {"id": user_id, "name": user_id},
        });
        let activity = json!({
            "id": format!("activity-{}", fastrand::u64(..)), "signal": signal, "content": {"body": ""},
            "user": {"id": user_id},
        });
        let body = json!({"agentSession": session, "agentActivity": activity, "appUserId": BECKON});
        self.build_event("AgentSessionEvent", if signal.is_some() { "prompted" } else { "created" }, user_id, body)
    }

    pub fn list_replies(&self) -> Vec<Value> {
        self.lock_state().comments.iter().filter(|comment| comment["userId"] == BECKON).cloned().collect()
    }
}
