//! A stateful fake Jira site. Each user action returns the webhook that Jira would send.

mod rest;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};

use beckon_engine::lock;
use beckon_engine::ports::Clock;
use serde_json::{Value, json};

use crate::LoopbackServer;

pub const EMAIL: &str = "beckon@acme.example";
pub const TOKEN: &str = "a-jira-api-token";

/// An account on the site.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct User {
    pub id: &'static str,
    pub name: &'static str,
    kind: &'static str,
    is_licensed: bool,
}

const fn create_member(id: &'static str, name: &'static str) -> User {
    User { id, name, kind: "atlassian", is_licensed: true }
}

pub const BECKON: User = create_member("712020:beckon", "Beckon");
pub const REPORTER: User = create_member("712020:reporter", "Reporter");
pub const TESTER: User = create_member("712020:tester", "Tester");
pub const CUSTOMER: User = User { kind: "customer", is_licensed: false, ..create_member("qm:customer", "Customer") };
/// A portal customer with an ordinary Atlassian account and no license.
pub const UNLICENSED_USER: User = User { is_licensed: false, ..create_member("712020:visitor", "Visitor") };
pub const REVIEW_BOT: User = User { kind: "app", ..create_member("557058:bot", "Review Bot") };
const USERS: [User; 6] = [BECKON, REPORTER, TESTER, CUSTOMER, UNLICENSED_USER, REVIEW_BOT];

impl User {
    pub fn to_json(self) -> Value {
        json!({"accountId": self.id, "displayName": self.name, "accountType": self.kind, "active": true})
    }

    pub fn format_mention(self) -> String {
        format!("[~accountid:{}]", self.id)
    }
}

#[derive(Clone, Debug)]
pub struct Issue {
    pub id: u64,
    pub key: String,
    pub kind: String,
    pub status: String,
    pub summary: String,
    pub description: String,
    pub labels: Vec<String>,
    pub components: Vec<&'static str>,
    pub priority: &'static str,
    pub resolution: Option<&'static str>,
    pub assignee: Option<User>,
    reporter: User,
    /// The keys of the issues that block this issue.
    pub blockers: Vec<String>,
    pub comments: Vec<Value>,
    /// Every status that the issue has transitioned to.
    pub statuses: Vec<String>,
    pub custom_fields: serde_json::Map<String, Value>,
}

/// The statuses of every project, with their categories.
const STATUSES: [(&str, &str); 5] = [
    ("To Do", "new"),
    ("In Progress", "indeterminate"),
    ("In Review", "indeterminate"),
    ("Done", "done"),
    ("Won't Do", "done"),
];

fn build_status(name: &str) -> Value {
    let index = STATUSES.iter().position(|(entry, _)| *entry == name).unwrap();
    json!({"id": (index + 1).to_string(), "name": name, "statusCategory": {"key": STATUSES[index].1}})
}

/// `HELP` is a service desk.
fn build_project(key: &str) -> Value {
    let kind = if key == "HELP" { "service_desk" } else { "software" };
    json!({
        "id": key.bytes().map(u64::from).sum::<u64>().to_string(), "key": key, "name": format!("Project {key}"),
        "projectTypeKey": kind,
    })
}

impl Issue {
    fn to_json(&self) -> Value {
        json!({"id": self.id.to_string(), "key": self.key, "fields": {
            "project": build_project(self.key.split('-').next().unwrap()),
            "issuetype": {"id": self.kind.len().to_string(), "name": self.kind},
            "status": build_status(&self.status),
            "summary": self.summary,
            "description": self.description,
            "labels": self.labels,
            "components": Vec::from_iter(self.components.iter().map(|name| json!({"id": "1", "name": name}))),
            "priority": {"id": "3", "name": self.priority},
            "resolution": self.resolution.map(|name| json!({"id": "1", "name": name})),
            "assignee": self.assignee.map(User::to_json),
            "reporter": {"accountId": self.reporter.id, "name": self.reporter.id},
        }})
    }
}

/// A failure to inject into one call to a fake.
#[derive(Clone, Copy, Debug)]
pub enum InjectedFault {
    RateLimited {
        seconds: u32,
    },
    /// The request is handled, but the caller receives a 504.
    ResponseLost,
    /// The request is not handled, and the caller receives a 502.
    RequestLost,
    Forbidden,
}

#[derive(Default)]
pub struct JiraState {
    pub issues: BTreeMap<String, Issue>,
    /// While this is set, every call returns 503.
    pub is_down: bool,
    pub is_token_expired: bool,
    /// Each fault applies once, to the next call that has the method and whose path contains the text.
    pub faults: Vec<(&'static str, &'static str, InjectedFault)>,
    /// Statuses that no transition leads to.
    pub unreachable_statuses: Vec<&'static str>,
    /// The webhooks caused by API calls.
    pub own_write_webhooks: Vec<Value>,
    /// The registered webhooks.
    pub webhooks: Vec<Value>,
    pub reactions: Vec<Value>,
    /// Each call, as `GET /rest/api/3/myself`.
    pub calls: Vec<String>,
    /// Each blocker, with an issue that it blocks.
    blocking_links: Vec<(String, String)>,
    last_id: u64,
    /// If set, user actions are timestamped with this clock and appear in search results.
    pub clock: Option<Arc<dyn Clock>>,
    history: Vec<Value>,
}

impl JiraState {
    fn allocate_id(&mut self) -> u64 {
        self.last_id += 1;
        10_000 + self.last_id
    }

    fn build_webhook(&mut self, name: &str, mut body: Value) -> Value {
        body["webhookEvent"] = name.into();
        body["timestamp"] = (1_800_000_000_000 + self.allocate_id()).into();
        if let Some(now) = self.clock.as_ref().map(|clock| clock.now()) {
            body["timestamp"] = now.millis().into();
            self.history.push(super::server::merge_json(body.clone(), json!({"at": now})));
        }
        body
    }

    /// Builds an issue with its inward and outward links.
    pub fn build_issue(&self, key: &str) -> Value {
        let link = |end: &str, other: &Issue| {
            let other = json!({
                "id": other.id.to_string(), "key": other.key, "fields": {"status": build_status(&other.status)},
            });
            json!({"type": {"name": "Blocks", "inward": "is blocked by", "outward": "blocks"}, end: other})
        };
        let issue = &self.issues[key];
        let inward = issue.blockers.iter().map(|blocker| link("inwardIssue", &self.issues[blocker]));
        let outward = self
            .blocking_links
            .iter()
            .filter(|(blocker, _)| blocker == key)
            .map(|(_, other)| link("outwardIssue", &self.issues[other]));
        let mut json = issue.to_json();
        json["fields"]["issuelinks"] = inward.chain(outward).collect();
        json
    }

    /// Returns each issue with its changelog and comments.
    fn search_issues(&self) -> Vec<Value> {
        let issues =
            self.history.iter().filter(|webhook| webhook["webhookEvent"] == "jira:issue_created").map(|created| {
                let (key, mut issue) =
                    (&created["issue"]["key"], self.build_issue(created["issue"]["key"].as_str().unwrap()));
                let list_entries = |part: &str| {
                    let entry = self
                        .history
                        .iter()
                        .filter(|webhook| webhook["issue"]["key"] == *key && webhook[part].is_object());
                    let get_author = |webhook: &Value| webhook.get("user").unwrap_or(&webhook[part]["author"]).clone();
                    Vec::from_iter(entry.map(|webhook| {
                        super::server::merge_json(
                            webhook[part].clone(),
                            json!({"created": webhook["at"], "author": get_author(webhook)}),
                        )
                    }))
                };
                (issue["fields"]["created"], issue["fields"]["creator"]) =
                    (created["at"].clone(), created["user"].clone());
                (issue["fields"]["comment"], issue["changelog"]) =
                    (json!({"comments": list_entries("comment")}), json!({"histories": list_entries("changelog")}));
                issue
            });
        issues.collect()
    }

    fn update_issue(&mut self, user: User, key: &str, change: impl FnOnce(&mut Issue) -> Value) -> Value {
        let item = change(self.issues.get_mut(key).unwrap());
        let changelog = json!({"id": self.allocate_id().to_string(), "items": [item]});
        self.build_webhook(
            "jira:issue_updated",
            json!({"user": user.to_json(), "issue": self.build_issue(key), "changelog": changelog}),
        )
    }

    fn add_label(&mut self, user: User, key: &str, label: &str) -> Value {
        self.update_issue(user, key, |issue| {
            let before = issue.labels.join(" ");
            if !issue.labels.iter().any(|existing| existing == label) {
                issue.labels.push(label.to_owned());
            }
            json!({"field": "labels", "fromString": before, "toString": issue.labels.join(" ")})
        })
    }

    fn assign(&mut self, user: User, key: &str, assignee: Option<User>) -> Value {
        self.update_issue(user, key, |issue| {
            issue.assignee = assignee;
            json!({"field": "assignee", "to": assignee.map(|assignee_user| assignee_user.id)})
        })
    }

    fn transition(&mut self, user: User, key: &str, to: &str) -> Value {
        self.update_issue(user, key, |issue| {
            issue.statuses.push(to.to_owned());
            json!({
                "field": "status", "fromString": std::mem::replace(&mut issue.status, to.to_owned()), "toString": to,
            })
        })
    }

    /// As on Cloud, the webhook has only a few of the issue's fields.
    fn add_comment(&mut self, user: User, key: &str, mut comment: Value) -> Value {
        let (id, mut issue) = (self.allocate_id(), self.issues[key].to_json());
        let omitted_fields = ["labels", "description", "components", "resolution"];
        issue["fields"].as_object_mut().unwrap().retain(|field, _| !omitted_fields.contains(&field.as_str()));
        comment["id"] = id.to_string().into();
        comment["self"] = format!("https://jira.example/rest/api/2/issue/{}/comment/{id}", self.issues[key].id).into();
        comment["author"] = user.to_json();
        if user.to_json() == BECKON.to_json() {
            super::interceptor::record_reply("jira", &comment);
        }
        self.issues.get_mut(key).unwrap().comments.push(comment.clone());
        self.build_webhook("comment_created", json!({"comment": comment, "issue": issue}))
    }
}

pub struct Jira {
    state: Arc<Mutex<JiraState>>,
    server: LoopbackServer,
}

impl Jira {
    pub async fn start() -> Self {
        let state = Arc::<Mutex<JiraState>>::default();
        Self { server: LoopbackServer::start_intercepted(rest::build_router(state.clone())).await, state }
    }

    pub fn url(&self) -> &str {
        &self.server.url
    }

    pub fn get_issue_url(&self, key: &str) -> String {
        format!("{}/browse/{key}", self.url())
    }

    pub fn lock_state(&self) -> MutexGuard<'_, JiraState> {
        lock(&self.state)
    }

    /// Builds the request body that saves a connection to this site, with a token if `has_token`.
    pub fn build_connection(&self, secret: &str, has_token: bool) -> Value {
        match has_token {
            true => json!({
                "kind": "jira", "url": self.url(), "webhook_secret": secret,
                "account": "dedicated", "email": EMAIL, "token": TOKEN,
            }),
            false => json!({"kind": "jira", "url": self.url(), "webhook_secret": secret}),
        }
    }

    pub fn create_bug(&self, key: &str) -> Value {
        self.create_issue(REPORTER, key, "Bug", |_| {})
    }

    pub fn create_issue(&self, user: User, key: &str, kind: &str, customize: impl FnOnce(&mut Issue)) -> Value {
        let mut state = self.lock_state();
        let mut issue = Issue {
            id: state.allocate_id(),
            key: key.to_owned(),
            kind: kind.to_owned(),
            status: "To Do".to_owned(),
            summary: format!("Summary of {key}"),
            description: format!("Description of {key}"),
            labels: Vec::new(),
            components: Vec::new(),
            priority: "Medium",
            resolution: None,
            assignee: None,
            reporter: user,
            blockers: Vec::new(),
            comments: Vec::new(),
            statuses: Vec::new(),
            custom_fields: Default::default(),
        };
        customize(&mut issue);
        state.blocking_links.extend(issue.blockers.iter().map(|blocker| (blocker.clone(), key.to_owned())));
        state.issues.insert(key.to_owned(), issue);
        let body = json!({"user": user.to_json(), "issue": state.build_issue(key)});
        state.build_webhook("jira:issue_created", body)
    }

    pub fn add_label(&self, user: User, key: &str, label: &str) -> Value {
        self.lock_state().add_label(user, key, label)
    }

    pub fn assign(&self, user: User, key: &str, assignee: Option<User>) -> Value {
        self.lock_state().assign(user, key, assignee)
    }

    pub fn transition(&self, user: User, key: &str, to: &str) -> Value {
        self.lock_state().transition(user, key, to)
    }

    pub fn add_comment(&self, user: User, key: &str, text: &str) -> Value {
        self.lock_state().add_comment(user, key, json!({"body": text, "jsdPublic": true}))
    }

    /// Creates or deletes the link "`blocker` blocks `blocked`".
    pub fn set_link(&self, blocker: &str, blocked: &str, is_linked: bool) -> Value {
        let (mut state, pair) = (self.lock_state(), (blocker.to_owned(), blocked.to_owned()));
        let blockers = &mut state.issues.get_mut(blocked).unwrap().blockers;
        blockers.retain(|entry| entry != blocker);
        blockers.extend(is_linked.then(|| blocker.to_owned()));
        state.blocking_links.retain(|entry| *entry != pair);
        state.blocking_links.extend(is_linked.then_some(pair));
        let (source, destination) = (state.issues[blocker].id, state.issues[blocked].id);
        let link =
            json!({"sourceIssueId": source, "destinationIssueId": destination, "issueLinkType": {"name": "Blocks"}});
        state.build_webhook(
            if is_linked { "issuelink_created" } else { "issuelink_deleted" },
            json!({"issueLink": link}),
        )
    }

    /// The bodies of Beckon's comments on an issue, as JSON.
    pub fn list_replies(&self, key: &str) -> Vec<String> {
        let state = self.lock_state();
        let replies = state.issues[key].comments.iter().filter(|comment| comment["author"]["accountId"] == BECKON.id);
        replies.map(|comment| comment["body"].to_string()).collect()
    }

    /// As on Data Center: one comment as two webhooks, the first of which names no issue.
    pub fn add_data_center_comment(&self, user: User, key: &str, text: &str) -> [Value; 2] {
        let comment = self.add_comment(user, key, text)["comment"].take();
        let mut state = self.lock_state();
        let update = json!({
            "issue_event_type_name": "issue_commented", "user": user.to_json(), "issue": state.build_issue(key),
            "comment": comment,
        });
        [
            state.build_webhook("comment_created", json!({"comment": comment})),
            state.build_webhook("jira:issue_updated", update),
        ]
    }
}
