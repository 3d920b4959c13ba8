//! A fake Jira Data Center with only the routes that the demo needs, on a loopback port.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::Result;
use axum::extract::{Path, State};
use axum::routing::{get, post};
use axum::{Json, Router};
use beckon_engine::lock;
use serde_json::{Value, json};
use tokio::net::TcpListener;

struct Status {
    name: &'static str,
    category: &'static str,
}

/// The index is the id of both the status and the transition to it. A new issue has the first.
const STATUSES: [Status; 4] = [
    Status { name: "To Do", category: "new" },
    Status { name: "In Progress", category: "indeterminate" },
    Status { name: "In Review", category: "indeterminate" },
    Status { name: "Done", category: "done" },
];

#[derive(Clone, Default)]
pub struct FakeIssue {
    /// The issue as it was created.
    json: Value,
    /// Indexes into [`STATUSES`], oldest first.
    transitions: Vec<usize>,
    pub comments: Vec<String>,
}

impl FakeIssue {
    /// Every status that the issue has had, oldest first.
    pub fn list_status_names(&self) -> Vec<&'static str> {
        [&0].into_iter().chain(&self.transitions).map(|index| STATUSES[*index].name).collect()
    }

    pub fn is_done(&self) -> bool {
        STATUSES[self.get_status_index()].category == "done"
    }

    fn get_status_index(&self) -> usize {
        self.transitions.last().copied().unwrap_or(0)
    }
}

type IssuesById = Arc<Mutex<BTreeMap<String, FakeIssue>>>;

pub struct FakeJira {
    pub url: String,
    issues: IssuesById,
}

impl FakeJira {
    pub async fn start() -> Result<Self> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let jira = Self { url: format!("http://{}", listener.local_addr()?), issues: IssuesById::default() };
        let router = Router::new()
            .route("/rest/api/2/myself", get(async || Json(json!({"key": "beckon", "displayName": "Beckon"}))))
            .route("/rest/api/2/issue/{id}", get(get_issue))
            .route("/rest/api/2/issue/{id}/transitions", get(list_transitions).post(apply_transition))
            .route("/rest/api/2/issue/{id}/comment", post(add_comment))
            .with_state(jira.issues.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(jira)
    }

    /// Creates the bug `ENG-{id}`, and returns the body of its webhook.
    pub fn create_bug(&self, id: u32, summary: &str, blocker_id: Option<u32>) -> String {
        let link = blocker_id
            .map(|id| json!({"type": {"name": "Blocks"}, "inwardIssue": {"id": id, "key": format!("ENG-{id}")}}));
        let fields = json!({
            "project": {"id": "10000", "key": "ENG"},
            "issuetype": {"id": "1", "name": "Bug"},
            "status": build_status_json(0),
            "summary": summary,
            "description": "The price includes 20% tax, which is not due.",
            "issuelinks": Vec::from_iter(link),
        });
        let issue = json!({"id": id, "key": format!("ENG-{id}"), "fields": fields});
        lock(&self.issues).entry(id.to_string()).or_default().json = issue.clone();
        json!({"webhookEvent": "jira:issue_created", "user": {"key": "reporter"}, "issue": issue}).to_string()
    }

    pub fn get_issue(&self, id: u32) -> FakeIssue {
        lock(&self.issues).get(&id.to_string()).cloned().unwrap_or_default()
    }
}

fn build_status_json(index: usize) -> Value {
    let Status { name, category } = &STATUSES[index];
    json!({"id": index.to_string(), "name": name, "statusCategory": {"key": category}})
}

async fn get_issue(State(issues): State<IssuesById>, Path(id): Path<String>) -> Json<Value> {
    let mut issue = lock(&issues).get(&id).cloned().unwrap_or_default();
    issue.json["fields"]["status"] = build_status_json(issue.get_status_index());
    Json(issue.json)
}

async fn list_transitions() -> Json<Value> {
    let transitions = (0..STATUSES.len()).map(|index| json!({"id": index.to_string(), "to": build_status_json(index)}));
    Json(json!({"transitions": Vec::from_iter(transitions)}))
}

async fn apply_transition(State(issues): State<IssuesById>, Path(id): Path<String>, Json(body): Json<Value>) {
    let index = body["transition"]["id"].as_str().and_then(|id| id.parse::<usize>().ok());
    lock(&issues).entry(id).or_default().transitions.extend(index.filter(|index| *index < STATUSES.len()));
}

async fn add_comment(State(issues): State<IssuesById>, Path(id): Path<String>, Json(body): Json<Value>) {
    lock(&issues).entry(id).or_default().comments.extend(body["body"].as_str().map(str::to_owned));
}
