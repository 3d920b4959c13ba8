//! The site's REST API: version 3 as on Cloud, and version 2 as on Data Center 10.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::body::Bytes;
use axum::extract::Query;
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_engine::lock;
use serde_json::{Value, json};

use super::{BECKON, EMAIL, InjectedFault, Issue, JiraState, STATUSES, TOKEN, USERS, build_project, build_status};

type HttpError = (StatusCode, &'static str);
type HandlerResult = Result<Value, HttpError>;

struct JiraRequest<'a> {
    method: &'a str,
    is_cloud: bool,
    query: HashMap<String, String>,
    body: Value,
}

pub fn build_router(state: Arc<Mutex<JiraState>>) -> Router {
    Router::new().fallback(async move |method: Method, uri: Uri, Query(query), headers: HeaderMap, body: Bytes| {
        let has_authorization = |value: String| headers.get("authorization").is_some_and(|header| *header == value);
        let cloud = has_authorization(format!("Basic {}", BASE64_STANDARD.encode(format!("{EMAIL}:{TOKEN}"))));
        let request = JiraRequest {
            method: method.as_str(),
            is_cloud: cloud,
            query,
            body: serde_json::from_slice(&body).unwrap_or_default(),
        };
        handle_request(&mut lock(&state), uri.path(), cloud || has_authorization(format!("Bearer {TOKEN}")), &request)
    })
}

fn handle_request(state: &mut JiraState, path: &str, is_authorized: bool, request: &JiraRequest<'_>) -> Response {
    let request_line = format!("{} {path}", request.method);
    let fault_index =
        state.faults.iter().position(|(method, part, _)| *method == request.method && path.contains(part));
    state.calls.push(request_line);
    if state.is_down {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    if state.is_token_expired || !is_authorized {
        return (StatusCode::NOT_FOUND, [("x-seraph-loginreason", "AUTHENTICATED_FAILED")]).into_response();
    }
    let api = if request.is_cloud { "/rest/api/3/" } else { "/rest/api/2/" };
    let segments: Vec<_> = path.trim_start_matches(api).trim_start_matches("/rest/").split('/').collect();
    let outcome = match fault_index.map(|index| state.faults.remove(index).2) {
        Some(InjectedFault::RateLimited { seconds }) => {
            return (StatusCode::TOO_MANY_REQUESTS, [("retry-after", seconds.to_string())]).into_response();
        }
        Some(InjectedFault::Forbidden) => Err((StatusCode::FORBIDDEN, "You do not have permission.")),
        Some(InjectedFault::RequestLost) => Err((StatusCode::BAD_GATEWAY, "")),
        Some(InjectedFault::ResponseLost) => {
            route_request(state, &segments, request).and(Err((StatusCode::GATEWAY_TIMEOUT, "")))
        }
        None => route_request(state, &segments, request),
    };
    match outcome {
        Ok(Value::Null) => StatusCode::NO_CONTENT.into_response(),
        Ok(value) => Json(value).into_response(),
        Err((status, message)) => (status, Json(json!({"errorMessages": [message], "errors": {}}))).into_response(),
    }
}

const NOT_FOUND: HttpError = (StatusCode::NOT_FOUND, "No such resource.");

fn route_request(state: &mut JiraState, segments: &[&str], request: &JiraRequest<'_>) -> HandlerResult {
    let parameter = |names: [&str; 2]| request.query.get(names[usize::from(!request.is_cloud)]).ok_or(NOT_FOUND);
    let projects = || ["ENG", "HELP", "OPS"].map(build_project);
    match (request.method, segments, request.is_cloud) {
        ("GET", ["myself"], _) => Ok(BECKON.to_json()),
        ("GET", ["user"], _) => {
            let id = parameter(["accountId", "key"])?;
            let user = USERS.iter().find(|user| user.id == id).ok_or(NOT_FOUND)?;
            let mut json = user.to_json();
            json["applicationRoles"] = json!({"size": u8::from(user.is_licensed), "items": []});
            Ok(json)
        }
        ("GET", ["user", "search"], _) => {
            let query = parameter(["query", "username"])?.to_lowercase();
            Ok(USERS
                .iter()
                .filter(|user| user.name.to_lowercase().contains(&query))
                .map(|user| user.to_json())
                .collect())
        }
        ("GET", ["project", "search"], true) => {
            let (values, total) = paginate(projects().into(), request);
            Ok(json!({"isLast": get_start_index(request) + values.len() == total, "values": values}))
        }
        ("GET", ["search", "jql"], true) | ("GET", ["search"], false) => {
            let from =
                request.query.get("nextPageToken").map_or(get_start_index(request), |token| token.parse().unwrap());
            let (mut items, to) = (state.search_issues(), from + 2);
            let project = request.query["jql"].strip_prefix("project = ").map(|rest| rest.split('"').nth(1).unwrap());
            items.retain(|issue| project.is_none_or(|key| issue["fields"]["project"]["key"] == key));
            items.iter_mut().for_each(|issue| retain_requested_fields(issue, request));
            let next = (to < items.len()).then(|| to.to_string());
            Ok(json!({
                "issues": items[from..to.min(items.len())], "startAt": from, "total": items.len(),
                "nextPageToken": next,
            }))
        }
        ("GET", ["project"], false) => Ok(json!(projects())),
        ("GET", ["issuetype"], _) => {
            Ok(json!([{"id": "1", "name": "Story"}, {"id": "2", "name": "Bug"}, {"id": "3", "name": "Bug"}]))
        }
        ("GET", ["status"], _) => Ok(STATUSES.iter().map(|(name, _)| build_status(name)).collect()),
        (_, ["webhooks", "1.0", "webhook", id @ ..], true)
        | (_, ["jira-webhook", "1.0", "webhooks", id @ ..], false) => {
            Ok(handle_webhook_request(state, id.first(), request))
        }
        ("POST", ["internal", "2", "reactions"], false) => {
            state.reactions.push(request.body.clone());
            Ok(Value::Null)
        }
        (_, ["issue", id, rest @ ..], _) => {
            let is_requested = |issue: &&Issue| issue.key.eq_ignore_ascii_case(id) || issue.id.to_string() == *id;
            let key = state.issues.values().find(is_requested).ok_or(NOT_FOUND)?.key.clone();
            handle_issue_request(state, &key, rest, request)
        }
        _ => Err(NOT_FOUND),
    }
}

fn handle_issue_request(
    state: &mut JiraState,
    key: &str,
    segments: &[&str],
    request: &JiraRequest<'_>,
) -> HandlerResult {
    let (issue, body) = (&state.issues[key], &request.body);
    let webhook = match (request.method, segments) {
        ("GET", []) => {
            let mut json = state.build_issue(key);
            let paragraph = json!({"type": "paragraph", "content": [{"type": "text", "text": issue.description}]});
            if request.is_cloud {
                json["fields"]["description"] = json!({"type": "doc", "version": 1, "content": [paragraph]});
            }
            retain_requested_fields(&mut json, request);
            return Ok(json);
        }
        ("GET", ["comment"]) => {
            let (comments, total) = paginate(issue.comments.iter().rev().cloned().collect(), request);
            return Ok(json!({"total": total, "comments": comments}));
        }
        ("GET", ["comment", id]) => {
            return issue.comments.iter().find(|comment| comment["id"] == *id).cloned().ok_or(NOT_FOUND);
        }
        ("GET", ["transitions"]) => {
            let reachable = STATUSES
                .iter()
                .enumerate()
                .filter(|(_, (name, _))| *name != issue.status && !state.unreachable_statuses.contains(name));
            let transitions: Vec<_> = reachable
                .map(|(index, (name, _))| json!({"id": (index + 11).to_string(), "to": build_status(name)}))
                .collect();
            return Ok(json!({"transitions": transitions}));
        }
        ("POST", ["transitions"]) => {
            let index = body["transition"]["id"].as_str().unwrap().parse::<usize>().unwrap() - 11;
            state.transition(BECKON, key, STATUSES[index].0)
        }
        ("POST", ["comment"]) => {
            if body["body"].is_object() != request.is_cloud || body["body"].to_string().encode_utf16().count() > 32_767
            {
                return Err((StatusCode::BAD_REQUEST, "The comment's body is not valid."));
            }
            let internal = body["properties"][0] == json!({"key": "sd.public.comment", "value": {"internal": true}});
            let public = !(internal && key.starts_with("HELP"));
            state.add_comment(
                BECKON,
                key,
                json!({"body": body["body"], "visibility": body["visibility"], "jsdPublic": public}),
            )
        }
        ("PUT", ["assignee"]) => {
            let user = USERS.iter().find(|user| body[if request.is_cloud { "accountId" } else { "name" }] == user.id);
            state.assign(BECKON, key, Some(*user.ok_or((StatusCode::BAD_REQUEST, "No such user."))?))
        }
        ("PUT", []) => match (body["update"]["labels"][0]["add"].as_str(), body["fields"].as_object()) {
            (Some(label), _) => state.add_label(BECKON, key, label),
            (None, fields) => state.update_issue(BECKON, key, |issue| {
                issue.custom_fields = fields.unwrap().clone();
                json!({"field": "A custom field", "fieldtype": "custom", "fieldId": issue.custom_fields.keys().next()})
            }),
        },
        _ => return Err(NOT_FOUND),
    };
    state.own_write_webhooks.push(webhook);
    Ok(Value::Null)
}

fn handle_webhook_request(state: &mut JiraState, id: Option<&&str>, request: &JiraRequest<'_>) -> Value {
    match (request.method, id) {
        ("POST", None) => state.webhooks.push(request.body.clone()),
        ("PUT", Some(id)) => state.webhooks[id.parse::<usize>().unwrap()] = request.body.clone(),
        _ => {}
    }
    let build_list_item = |(index, webhook): (usize, &Value)| match request.is_cloud {
        true => {
            json!({"self": format!("https://jira.example/rest/webhooks/1.0/webhook/{index}"), "url": webhook["url"]})
        }
        false => json!({"id": index, "url": webhook["url"]}),
    };
    state.webhooks.iter().enumerate().map(build_list_item).collect()
}

fn retain_requested_fields(issue: &mut Value, request: &JiraRequest<'_>) {
    if let Some(requested) = request.query.get("fields") {
        issue["fields"].as_object_mut().unwrap().retain(|field, _| requested.split(',').any(|name| name == field));
    }
}

fn get_start_index(request: &JiraRequest<'_>) -> usize {
    request.query.get("startAt").map_or(0, |start| start.parse().unwrap())
}

/// Returns two items per page, because Jira may return fewer than `maxResults`.
fn paginate(items: Vec<Value>, request: &JiraRequest<'_>) -> (Vec<Value>, usize) {
    let total = items.len();
    (items.into_iter().skip(get_start_index(request)).take(2).collect(), total)
}
