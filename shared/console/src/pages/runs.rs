//! `/runs` and `/runs/{id}`: playbook runs and the timeline of their steps.

use axum::extract::Path;
use beckon_api_types::jobs::JobView;
use beckon_api_types::playbooks::{ResumeRunRequest, RunView};
use beckon_domain::config::Config;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::id::{JobId, RunId};
use beckon_domain::playbook::run::RunState;
use beckon_domain::util::text::to_single_line;
use maud::{Html, html};

use super::pull_requests::load_pull_requests_section;
use super::work::{get_job_status, render_cancel_button, render_push_failure, render_reports, render_work_list};
use crate::components::button::Button;
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::links::{link_to_job, link_to_resource, link_to_run, link_to_task, link_to_ticket};
use crate::html::table::{Properties, Table};
use crate::html::widgets::{render_badge, render_dollars, render_section, render_text, render_time};

const MAX_STEP_DETAIL_LENGTH: usize = 400;

pub async fn list_runs(user: CurrentUser) -> PageResult {
    let page = user.client.list_runs(&user.build_filtered_query()).send().await?;
    let table = Table::new(&page.items)
        .with_column("Run", |run| link_to_run(run.id))
        .with_column("State", |run| render_badge(run.state))
        .with_column("Ticket", |run| link_to_ticket(&run.ticket))
        .with_column("Playbook", |run| link_to_resource(&user.config, ResourceKind::Playbooks, &run.playbook))
        .with_column("Detail", render_detail)
        .with_column("Cost", |run| render_dollars(run.cost))
        .with_column("Created", |run| render_time(run.created_at))
        .render("No runs match.");
    Ok(render_work_list(&user, "Runs", RunState::ALL, table, page.next.as_deref()))
}

pub async fn show_run(user: CurrentUser, Path(id): Path<RunId>) -> PageResult {
    let run = user.client.get_run(id).send().await?;
    let timeline = load_timeline(&user, &run).await?;
    let pull_requests = load_pull_requests_section(&user, &run.pull_requests).await?;
    let body = html! {
        (render_properties(&user.config, &run))
        (pull_requests)
        (render_section("Timeline", timeline))
        (render_reports(run.reports.as_deref()))
    };
    Ok(render_page(&user, &format!("Run {id}"), render_run_actions(&user, &run), body))
}

/// What the run waits for, or how it ended.
fn render_detail(run: &RunView) -> Option<Html> {
    run.waiting.as_ref().or(run.note.as_ref()).map(render_text)
}

fn render_properties(config: &Config, run: &RunView) -> Html {
    Properties::default()
        .with("State", render_badge(run.state))
        .with("Outcome", run.outcome.map(render_badge))
        .with("Ticket", link_to_ticket(&run.ticket))
        .with("Playbook", link_to_resource(config, ResourceKind::Playbooks, &run.playbook))
        .with("Rule", run.rule.as_ref().map(|name| link_to_resource(config, ResourceKind::Rules, name)))
        .with("Task", run.task.map(link_to_task))
        .with("Workspace", run.workspace.as_ref().map(|name| link_to_resource(config, ResourceKind::Workspaces, name)))
        .with("Cost", render_dollars(run.cost))
        .with("Created", render_time(run.created_at))
        .with("Detail", render_detail(run))
        .render()
}

fn render_run_actions(user: &CurrentUser, run: &RunView) -> Html {
    let pause = Button::new("Pause", user.client.pause_run(run.id));
    let resume = Button::new("Resume", user.client.resume_run(run.id, &ResumeRunRequest { note: None }))
        .with_text_input("note", "Note for the agent")
        .with_primary_style();
    html! {
        @if run.finished_at.is_none() {
            @if run.state == RunState::Paused { (resume.render(user)) }
            @if run.state == RunState::Running { (pause.render(user)) }
            (render_cancel_button(user, user.client.cancel_run(run.id)))
        }
    }
}

/// The run's steps, and then the latest job that followed them.
async fn load_timeline(user: &CurrentUser, run: &RunView) -> PageResult<Html> {
    let mut entries = Vec::new();
    for step in &run.steps {
        let latest_job = match step.jobs.last() {
            Some(id) => Some(user.client.get_job(*id).send().await?),
            None => None,
        };
        entries.push(render_timeline_entry(user, &step.title, &step.state, &step.jobs, latest_job.as_ref()));
    }
    if let Some(id) = run.job_after_steps {
        let job = user.client.get_job(id).send().await?;
        entries.push(render_timeline_entry(user, &job.workflow, get_job_status(&job), &[id], Some(&job)));
    }
    Ok(html! { ol.item-list { @for entry in &entries { (entry) } } })
}

fn render_timeline_entry(
    user: &CurrentUser,
    title: &str,
    status: &str,
    job_ids: &[JobId],
    latest_job: Option<&JobView>,
) -> Html {
    let detail = latest_job.and_then(|job| job.result.as_ref().map(|result| &result.summary).or(job.waiting.as_ref()));
    html! {
        li {
            (render_badge(status))
            div {
                strong { (title) }
                @for id in job_ids { " " (link_to_job(*id)) }
                @if let Some(time) = latest_job.and_then(|job| job.started_at) { " " span.muted { (render_time(time)) } }
                @if let Some(detail) = detail { p.muted { (to_single_line(detail, MAX_STEP_DETAIL_LENGTH)) } }
                @if let Some(job) = latest_job { (render_push_failure(user, job)) }
            }
        }
    }
}
