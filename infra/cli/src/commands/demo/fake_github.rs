//! A fake GitHub with only the routes that the demo needs, on a loopback port. It hosts one [`Repository`].

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use anyhow::{Context, Result};
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::routing::{get, post};
use axum::{Json, Router};
use beckon_engine::lock;
use serde_json::{Value, json};
use tokio::net::TcpListener;

use super::repository::{BASE_BRANCH, REPOSITORY_NAME, Repository, SOURCE_FILE, TEST_SCRIPT, TestRun};

const BOT_LOGIN: &str = "beckon";
const REVIEWER_LOGIN: &str = "maintainer";
/// A pull request has at most one review, which has one thread.
const REVIEW_ID: u64 = 1;
const THREAD_ID: u64 = 100;
const REVIEWED_LINE: u32 = 3;

type RouteResult = Result<Json<Value>, StatusCode>;

#[derive(Clone, Default)]
pub struct FakePullRequest {
    pub title: String,
    pub body: String,
    pub branch: String,
    pub is_draft: bool,
    merge_commit: Option<String>,
    review: Option<Value>,
    hunk: String,
    /// The comments of its review thread, oldest first.
    pub comments: Vec<ThreadComment>,
}

#[derive(Clone)]
pub struct ThreadComment {
    pub login: &'static str,
    pub body: String,
}

/// The value of `X-GitHub-Event`, and the body.
pub struct Webhook(pub &'static str, pub Value);

pub struct FakeGitHub {
    pub url: String,
    pub repository: Repository,
    pull_requests_by_number: Mutex<BTreeMap<usize, FakePullRequest>>,
    test_runs_by_sha: Mutex<BTreeMap<String, TestRun>>,
}

impl FakeGitHub {
    pub async fn start(repository: Repository) -> Result<Arc<Self>> {
        let listener = TcpListener::bind("127.0.0.1:0").await?;
        let github = Arc::new(Self {
            url: format!("http://{}", listener.local_addr()?),
            repository,
            pull_requests_by_number: Mutex::default(),
            test_runs_by_sha: Mutex::default(),
        });
        let repository_routes = Router::new()
            .route("/", get(async |State(github): State<Arc<Self>>| Json(github.build_repository_json())))
            .route("/pulls", get(list_pull_requests).post(open_pull_request))
            .route("/pulls/{number}", get(get_pull_request))
            .route("/pulls/{number}/reviews", get(list_reviews))
            .route("/pulls/{number}/comments/{id}/replies", post(add_reply))
            .route("/commits/{sha}/check-runs", get(list_check_runs));
        let router = Router::new()
            .route("/user", get(async || Json(build_user_json(BOT_LOGIN))))
            .route("/graphql", post(execute_graphql))
            .route(&format!("/{REPOSITORY_NAME}/pull/{{number}}"), get(show_pull_request_page))
            .nest(&format!("/repos/{REPOSITORY_NAME}"), repository_routes)
            .with_state(github.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        Ok(github)
    }

    pub fn find_pull_request(&self, number: usize) -> Option<FakePullRequest> {
        lock(&self.pull_requests_by_number).get(&number).cloned()
    }

    fn require_pull_request(&self, number: usize) -> Result<FakePullRequest> {
        self.find_pull_request(number).with_context(|| format!("there is no pull request #{number}"))
    }

    fn update_pull_request(&self, number: usize, update: impl FnOnce(&mut FakePullRequest)) {
        lock(&self.pull_requests_by_number).entry(number).and_modify(update);
    }

    /// Runs the repository's tests on the head of a pull request, as its check.
    pub async fn run_check(&self, number: usize) -> Result<(TestRun, Webhook)> {
        let pull_request = self.build_pull_request_json(number).await?;
        let head = &pull_request["head"];
        let sha = head["sha"].as_str().unwrap_or_default();
        let test_run = self.repository.run_tests(sha).await?;
        lock(&self.test_runs_by_sha).insert(sha.to_owned(), test_run.clone());
        let suite = json!({
            "conclusion": format_conclusion(&test_run),
            "head_branch": head["ref"],
            "head_sha": sha,
            "pull_requests": [pull_request],
        });
        Ok((test_run, self.build_webhook("check_suite", json!({"action": "completed", "check_suite": suite}))))
    }

    /// Submits a review that requests changes, with `comment` on a line of the diff.
    pub async fn request_changes(&self, number: usize, comment: &str) -> Result<Webhook> {
        let hunk = self.repository.get_hunk(&self.require_pull_request(number)?.branch).await?;
        let pull_request = self.build_pull_request_json(number).await?;
        let review = json!({
            "id": REVIEW_ID,
            "state": "CHANGES_REQUESTED",
            "body": "",
            "author_association": "OWNER",
            "user": build_user_json(REVIEWER_LOGIN),
        });
        self.update_pull_request(number, |stored| {
            stored.review = Some(review.clone());
            stored.hunk = hunk;
            stored.comments.push(ThreadComment { login: REVIEWER_LOGIN, body: comment.to_owned() });
        });
        let body = json!({"action": "submitted", "review": review, "pull_request": pull_request});
        Ok(self.build_webhook("pull_request_review", body))
    }

    pub async fn merge_pull_request(&self, number: usize) -> Result<Webhook> {
        let branch = self.require_pull_request(number)?.branch;
        let merge_commit = self.repository.merge_branch(&branch, &format!("Merge pull request #{number}")).await?;
        self.update_pull_request(number, |stored| stored.merge_commit = Some(merge_commit));
        let body = json!({"action": "closed", "pull_request": self.build_pull_request_json(number).await?});
        Ok(self.build_webhook("pull_request", body))
    }

    fn build_webhook(&self, event: &'static str, mut body: Value) -> Webhook {
        body["repository"] = self.build_repository_json();
        body["sender"] = build_user_json(REVIEWER_LOGIN);
        Webhook(event, body)
    }

    fn build_repository_json(&self) -> Value {
        let url = format!("{}/{REPOSITORY_NAME}", self.url);
        json!({"id": 1, "full_name": REPOSITORY_NAME, "html_url": url, "default_branch": BASE_BRANCH})
    }

    async fn build_pull_request_json(&self, number: usize) -> Result<Value> {
        let pull_request = self.require_pull_request(number)?;
        let head_sha = self.repository.get_head(&pull_request.branch).await?;
        let base_sha = self.repository.get_head(BASE_BRANCH).await?;
        let is_merged = pull_request.merge_commit.is_some();
        Ok(json!({
            "number": number,
            "node_id": number.to_string(),
            "html_url": format!("{}/{REPOSITORY_NAME}/pull/{number}", self.url),
            "title": pull_request.title,
            "body": pull_request.body,
            "state": if is_merged { "closed" } else { "open" },
            "draft": pull_request.is_draft,
            "mergeable": true,
            "merged": is_merged,
            "merge_commit_sha": pull_request.merge_commit,
            "user": build_user_json(BOT_LOGIN),
            "head": {"ref": pull_request.branch, "sha": head_sha, "repo": self.build_repository_json()},
            "base": {"ref": BASE_BRANCH, "sha": base_sha, "repo": self.build_repository_json()},
        }))
    }
}

fn build_user_json(login: &str) -> Value {
    json!({"login": login, "id": if login == BOT_LOGIN { 1 } else { 2 }, "type": "User"})
}

fn format_conclusion(test_run: &TestRun) -> &'static str {
    if test_run.has_passed { "success" } else { "failure" }
}

async fn get_pull_request(State(github): State<Arc<FakeGitHub>>, Path(number): Path<usize>) -> RouteResult {
    github.build_pull_request_json(number).await.map(Json).map_err(|_| StatusCode::NOT_FOUND)
}

/// The target of the console's links, as plain text.
async fn show_pull_request_page(
    State(github): State<Arc<FakeGitHub>>,
    Path(number): Path<usize>,
) -> Result<String, StatusCode> {
    let FakePullRequest { title, body, .. } = github.find_pull_request(number).ok_or(StatusCode::NOT_FOUND)?;
    Ok(format!("{title}\n\n{body}\n"))
}

/// Supports only the filter `head=OWNER:BRANCH`.
async fn list_pull_requests(
    State(github): State<Arc<FakeGitHub>>,
    Query(query): Query<BTreeMap<String, String>>,
) -> RouteResult {
    let (_, branch) = query.get("head").and_then(|head| head.split_once(':')).unwrap_or_default();
    let number = lock(&github.pull_requests_by_number)
        .iter()
        .find_map(|(number, pull_request)| (pull_request.branch == branch).then_some(*number));
    let Some(number) = number else { return Ok(Json(json!([]))) };
    Ok(Json(json!([get_pull_request(State(github), Path(number)).await?.0])))
}

async fn open_pull_request(State(github): State<Arc<FakeGitHub>>, Json(request): Json<Value>) -> RouteResult {
    let [title, body, branch] = ["title", "body", "head"].map(|name| request[name].as_str().unwrap_or_default().into());
    let pull_request =
        FakePullRequest { title, body, branch, is_draft: request["draft"] == true, ..Default::default() };
    let number = {
        let mut pull_requests = lock(&github.pull_requests_by_number);
        let number = pull_requests.len() + 1;
        pull_requests.insert(number, pull_request);
        number
    };
    get_pull_request(State(github), Path(number)).await
}

async fn list_reviews(State(github): State<Arc<FakeGitHub>>, Path(number): Path<usize>) -> Json<Vec<Value>> {
    Json(Vec::from_iter(github.find_pull_request(number).and_then(|pull_request| pull_request.review)))
}

async fn add_reply(
    State(github): State<Arc<FakeGitHub>>,
    Path((number, _)): Path<(usize, u64)>,
    Json(request): Json<Value>,
) -> Json<Value> {
    let comment = ThreadComment { login: BOT_LOGIN, body: request["body"].as_str().unwrap_or_default().to_owned() };
    github.update_pull_request(number, |stored| stored.comments.push(comment));
    Json(json!({}))
}

async fn list_check_runs(State(github): State<Arc<FakeGitHub>>, Path(sha): Path<String>) -> Json<Value> {
    let check_run = lock(&github.test_runs_by_sha).get(&sha).map(|test_run| {
        json!({
            "id": 1,
            "name": TEST_SCRIPT,
            "status": "completed",
            "conclusion": format_conclusion(test_run),
            "output": {"text": test_run.output},
        })
    });
    Json(json!({"check_runs": Vec::from_iter(check_run)}))
}

/// Supports the mutation that marks a draft ready, and the query for review threads.
async fn execute_graphql(State(github): State<Arc<FakeGitHub>>, Json(request): Json<Value>) -> RouteResult {
    let variables = &request["variables"];
    if request["query"].as_str().is_some_and(|query| query.contains("markPullRequestReadyForReview")) {
        let number = variables["id"].as_str().and_then(|id| id.parse().ok()).ok_or(StatusCode::NOT_FOUND)?;
        github.update_pull_request(number, |stored| stored.is_draft = false);
        return Ok(Json(json!({"data": {"markPullRequestReadyForReview": {"pullRequest": {"isDraft": false}}}})));
    }
    let number = variables["number"].as_u64().and_then(|number| number.try_into().ok());
    let pull_request = number.and_then(|number| github.find_pull_request(number)).ok_or(StatusCode::NOT_FOUND)?;
    let thread = pull_request.review.is_some().then(|| build_thread_json(&pull_request));
    Ok(Json(json!({"data": {"repository": {"pullRequest": {"reviewThreads": {"nodes": Vec::from_iter(thread)}}}}})))
}

fn build_thread_json(pull_request: &FakePullRequest) -> Value {
    let comments = (THREAD_ID..).zip(&pull_request.comments).map(|(id, comment)| {
        json!({
            "fullDatabaseId": id.to_string(),
            "body": comment.body,
            "diffHunk": pull_request.hunk,
            "state": "SUBMITTED",
            "authorAssociation": "OWNER",
            "author": {"__typename": "User", "login": comment.login},
        })
    });
    json!({
        "id": "thread",
        "isResolved": false,
        "path": SOURCE_FILE,
        "line": REVIEWED_LINE,
        "comments": {"nodes": Vec::from_iter(comments)},
    })
}
