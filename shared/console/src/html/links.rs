//! Links to the console's pages, and to external URLs from tickets and agents.

use std::fmt::Display;

use beckon_domain::config::Config;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::delivery::outcome::{StartedWork, TicketLink};
use beckon_domain::id::{JobId, RunId, TaskId};
use beckon_domain::ticket::TicketBrief;
use beckon_domain::util::text::to_single_line;
use maud::{Html, html};

use crate::urls::encode_component;

const MAX_LINKED_JOBS: usize = 5;
const MAX_SUMMARY_LENGTH: usize = 90;

pub fn link_to_job(id: JobId) -> Html {
    link_to_id("jobs", id)
}

pub fn link_to_task(id: TaskId) -> Html {
    link_to_id("tasks", id)
}

pub fn link_to_run(id: RunId) -> Html {
    link_to_id("runs", id)
}

fn link_to_id(collection: &str, id: impl Display) -> Html {
    html! { a href={ "/" (collection) "/" (id) } { "#" (id) } }
}

/// Work outlives the resources that it names, so a `name` that is not in `config` is plain text.
pub fn link_to_resource(config: &Config, kind: ResourceKind, name: &str) -> Html {
    let exists = match kind {
        ResourceKind::Connections => config.connections.contains_key(name),
        ResourceKind::Agents => config.agents.contains_key(name),
        ResourceKind::Workflows => config.workflows.contains_key(name),
        ResourceKind::Playbooks => config.playbooks.contains_key(name),
        ResourceKind::Workspaces => config.workspaces.contains_key(name),
        ResourceKind::People => config.people.contains_key(name),
        ResourceKind::Rules => config.rules.contains_key(name),
    };
    html! {
        @if exists { a href={ "/" (kind) "/" (encode_component(name)) } { (name) } } @else { (name) }
    }
}

pub fn link_to_started_work(started: &StartedWork) -> Html {
    html! {
        @for id in started.jobs.iter().take(MAX_LINKED_JOBS) { a.nowrap href={ "/jobs/" (id) } { "Job " (id) } " " }
        @if let Some(id) = started.task { a.nowrap href={ "/tasks/" (id) } { "Task " (id) } " " }
        @if let Some(id) = started.run { a.nowrap href={ "/runs/" (id) } { "Run " (id) } " " }
    }
}

/// `url` is untrusted, so unless it is HTTP or HTTPS, only `text` is rendered.
pub fn link_to_external_url(url: &str, text: &str) -> Html {
    let is_http = url.starts_with("https://") || url.starts_with("http://");
    html! { @if is_http { a href=(url) rel="noreferrer" { (text) } } @else { (text) } }
}

pub fn link_to_ticket(ticket: &TicketBrief) -> Html {
    link_with_summary(&ticket.url, &ticket.key, &ticket.summary)
}

pub fn link_to_ticket_key(ticket: &TicketLink) -> Html {
    link_with_summary(&ticket.url, &ticket.key, "")
}

pub fn link_with_summary(url: &str, key: &str, summary: &str) -> Html {
    html! { span.nowrap { (link_to_external_url(url, key)) } " " (to_single_line(summary, MAX_SUMMARY_LENGTH)) }
}

#[cfg(test)]
mod tests {
    use beckon_domain::authoring::config_file::build_default_config;

    use super::*;

    #[test]
    fn only_http_urls_become_links_and_all_text_is_escaped() {
        assert_eq!(link_to_external_url("javascript:alert(1)", "<b>").into_string(), "&lt;b&gt;");
        assert_eq!(
            link_to_external_url("https://acme.example/\"><b>", "ENG-1").into_string(),
            r#"<a href="https://acme.example/&quot;&gt;&lt;b&gt;" rel="noreferrer">ENG-1</a>"#
        );
    }

    #[test]
    fn a_resource_is_linked_only_if_it_exists() {
        let config = build_default_config();
        let render_link = |name| link_to_resource(&config, ResourceKind::Playbooks, name).into_string();
        assert_eq!(render_link("bug-fix"), r#"<a href="/playbooks/bug-fix">bug-fix</a>"#);
        assert_eq!(render_link("deleted"), "deleted");
    }
}
