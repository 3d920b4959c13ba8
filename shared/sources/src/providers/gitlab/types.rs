//! Converts GitLab's projects, users, issues and merge requests, as webhooks and the API both return them.

use beckon_domain::event::{Actor, Membership};
use beckon_domain::providers::TrustLevel;
use beckon_domain::ticket::{Code, Field, Named, Ticket};
use serde_json::Value;

use crate::common::json::JsonExt;
use crate::context::ConnectionRef;
use crate::providers::shared::code_host::{self, Repository};

pub fn parse_repository<'a>(source: ConnectionRef<'a>, project: &Value, id: &Value) -> Result<Repository<'a>, String> {
    Repository::new(source, project.get("id").unwrap_or(id), &project["path_with_namespace"], &project["web_url"])
}

pub fn parse_user(json: &Value) -> Option<Named> {
    code_host::parse_account(&json["username"], &json["id"])
}

/// A bot gets the lowest trust level: it need not be a member, and may label any user's issue.
pub fn parse_actor(json: &Value, trust_level: TrustLevel) -> Actor {
    let account = parse_user(json).unwrap_or_default();
    if json["bot"] == true || is_bot_username(json["username"].str_or_empty()) {
        return Actor { account, membership: Membership::Bot, trust_level: Some(TrustLevel::Anyone) };
    }
    code_host::build_user_actor(account, trust_level)
}

/// A webhook has no bot flag, so bots are recognised by the usernames that GitLab generates for them.
pub fn is_bot_username(username: &str) -> bool {
    match username.split('_').collect::<Vec<_>>()[..] {
        ["project" | "group", id, suffix, ..] => id.parse::<u64>().is_ok() && suffix.starts_with("bot"),
        ["service", "account", ..] => true,
        _ => false,
    }
}

/// Parses an issue or a merge request. In a webhook it has `author_id` but no `author`.
pub fn parse_ticket(repo: &Repository<'_>, json: &Value) -> Result<Ticket, String> {
    let iid = json["iid"].as_u64().ok_or("the issue has no iid")?;
    let is_merge_request = json["source_branch"].is_string();
    let (id_prefix, separator, url_segment) =
        if is_merge_request { ("mr", '!', "merge_requests") } else { ("issue", '#', "issues") };
    let code = is_merge_request.then(|| Code {
        branch: json["source_branch"].scalar_to_string(),
        base_branch: json["target_branch"].scalar_to_string(),
        sha: json.get("sha").unwrap_or(&json["last_commit"]["id"]).scalar_to_string(),
        fork: json["source_project_id"].is_null() || json["source_project_id"] != json["target_project_id"],
        draft: json["draft"] == true || json["work_in_progress"] == true,
    });
    let optional_fields = [(Field::Author, "author"), (Field::Description, "description"), (Field::Labels, "labels")];
    let mut ticket = Ticket {
        url: format!("{}/-/{url_segment}/{iid}", repo.url),
        summary: json["title"].scalar_to_string(),
        description: json["description"].scalar_to_string(),
        labels: json["labels"].collect_field("title"),
        author: parse_user(&json["author"]),
        assignee: parse_user(&json["assignee"]),
        code,
        missing: optional_fields
            .into_iter()
            .filter(|(_, name)| json.get(name).is_none())
            .map(|(field, _)| field)
            .collect(),
        ..repo.new_ticket(&format!("{id_prefix}.{iid}"), &format!("{separator}{iid}"))
    };
    code_host::set_status(&mut ticket, json["state"].as_str().filter(|state| *state != "opened").unwrap_or("open"));
    // A webhook has `duplicated_to_id`, and the API the link.
    let is_duplicate = !json["duplicated_to_id"].is_null() || json["_links"]["closed_as_duplicate_of"].is_string();
    ticket.cancelled = ticket.closed && is_duplicate;
    Ok(ticket)
}
