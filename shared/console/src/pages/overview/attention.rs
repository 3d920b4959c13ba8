//! The overview's list of work that waits for a person, and of the problems that `beckon doctor` finds.

use std::fmt::Display;

use beckon_api_types::common::ListQuery;
use beckon_domain::authoring::lint::{Diagnostic, Severity};
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::job::JobState;
use beckon_domain::playbook::run::RunState;
use beckon_domain::playbook::task::TaskState;
use beckon_domain::ticket::TicketBrief;
use beckon_domain::util::text::to_single_line;
use maud::{Html, html};

use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::text::strip_backticks;
use crate::html::widgets::{render_badge, render_empty_state};

const MAX_ITEMS_PER_STATE: usize = 5;
const MAX_PROBLEM_COUNT: usize = 8;

struct AttentionItem {
    status: &'static str,
    path: Option<String>,
    title: String,
    detail: String,
}

pub async fn load_attention_list(user: &CurrentUser) -> PageResult<Html> {
    let mut items = list_waiting_work(user).await?;
    let diagnostics = user.client.run_diagnostics().send().await?.items;
    let problems = diagnostics.into_iter().filter(|diagnostic| diagnostic.level == Severity::Problem);
    for Diagnostic { level, about, message } in problems.take(MAX_PROBLEM_COUNT) {
        let path = find_diagnostic_page(&about);
        items.push(AttentionItem { status: level.as_str(), path, title: about, detail: strip_backticks(&message) });
    }
    if items.is_empty() {
        return Ok(render_empty_state("Nothing needs attention."));
    }
    Ok(html! {
        ul.item-list {
            @for item in &items {
                li {
                    (render_badge(item.status))
                    div {
                        a href=[&item.path] { (to_single_line(&item.title, 120)) }
                        p.muted { (to_single_line(&item.detail, 240)) }
                    }
                }
            }
        }
    })
}

async fn list_waiting_work(user: &CurrentUser) -> PageResult<Vec<AttentionItem>> {
    let mut items = Vec::new();
    for state in [JobState::NeedsReview, JobState::NeedsInput] {
        for job in user.client.list_jobs(&build_state_query(state)).send().await?.items {
            items.push(AttentionItem {
                status: job.state.as_str(),
                path: Some(format!("/jobs/{}", job.id)),
                title: format_title("Job", job.id, job.ticket.as_ref()),
                detail: job.waiting.unwrap_or_default(),
            });
        }
    }
    for task in user.client.list_tasks(&build_state_query(TaskState::NeedsApproval)).send().await?.items {
        items.push(AttentionItem {
            status: task.state.as_str(),
            path: Some(format!("/tasks/{}", task.id)),
            title: format_title("Task", task.id, Some(&task.ticket)),
            detail: task.waiting.unwrap_or_default(),
        });
    }
    for run in user.client.list_runs(&build_state_query(RunState::Paused)).send().await?.items {
        items.push(AttentionItem {
            status: run.state.as_str(),
            path: Some(format!("/runs/{}", run.id)),
            title: format_title("Run", run.id, Some(&run.ticket)),
            detail: run.waiting.unwrap_or_default(),
        });
    }
    Ok(items)
}

fn build_state_query(state: impl Display) -> ListQuery {
    ListQuery { state: Some(state.to_string()), limit: Some(MAX_ITEMS_PER_STATE), ..ListQuery::default() }
}

fn format_title(noun: &str, id: impl Display, ticket: Option<&TicketBrief>) -> String {
    match ticket {
        Some(ticket) => format!("{noun} {id} {} {}", ticket.key, ticket.summary),
        None => format!("{noun} {id}"),
    }
}

/// `about` is an API path such as `rules/bugs`, or a subsystem that has no page, such as `store`.
fn find_diagnostic_page(about: &str) -> Option<String> {
    match about.split('/').next()? {
        "settings" => Some("/edit/settings".to_owned()),
        "held" | "dead-letters" | "jobs" | "tasks" | "runs" => Some(format!("/{about}")),
        collection => ResourceKind::ALL.iter().any(|kind| kind.as_str() == collection).then(|| format!("/{about}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diagnostic_links_only_to_a_page_that_exists() {
        for (about, expected) in [
            ("rules/bugs", Some("/rules/bugs")),
            ("connections/jira", Some("/connections/jira")),
            ("dead-letters", Some("/dead-letters")),
            ("settings", Some("/edit/settings")),
            ("reports", None),
            ("store", None),
            ("tick", None),
        ] {
            assert_eq!(find_diagnostic_page(about).as_deref(), expected);
        }
    }
}
