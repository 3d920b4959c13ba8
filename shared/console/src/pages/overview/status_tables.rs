//! The overview's tables of connections, runners and queues.

use beckon_api_types::common::ListQuery;
use beckon_api_types::jobs::JobView;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::job::JobState;
use maud::Html;

use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::links::link_to_resource;
use crate::html::table::Table;
use crate::html::widgets::{render_badge, render_label, render_text, render_time};

const MAX_ROW_COUNT: usize = 10;
const RUNNING_JOBS_PAGE_SIZE: usize = 1000;
const RECENT_JOBS_PER_STATE: usize = 25;

pub async fn load_connections_table(user: &CurrentUser) -> PageResult<Html> {
    let query = ListQuery { limit: Some(MAX_ROW_COUNT), ..ListQuery::default() };
    let connections = user.client.list_connections(&query).send().await?.items;
    Ok(Table::new(&connections)
        .with_column("Name", |connection| link_to_resource(&user.config, ResourceKind::Connections, &connection.name))
        .with_column("Health", |connection| render_badge(connection.spec.status.health))
        .with_column("Last event", |connection| {
            connection.spec.status.last_event.as_ref().map(|event| render_time(event.at))
        })
        .render("None yet."))
}

pub async fn load_queues_table(user: &CurrentUser) -> PageResult<Html> {
    let mut depths = Vec::from_iter(user.client.get_queue_depths().send().await?);
    depths.sort_by_key(|(name, _)| name.to_string());
    Ok(Table::new(&depths)
        .with_column("Queue", |(name, _)| render_label(name))
        .with_column("Pending", |(_, depth)| render_text(depth.pending))
        .with_column("Dead", |(_, depth)| render_text(depth.dead))
        .render(""))
}

pub async fn load_runners_table(user: &CurrentUser) -> PageResult<Html> {
    let jobs = list_started_jobs(user).await?;
    let agent_names: Vec<_> = user.config.agents.keys().take(MAX_ROW_COUNT).collect();
    Ok(Table::new(&agent_names)
        .with_column("Agent", |name| link_to_resource(&user.config, ResourceKind::Agents, name))
        .with_column("Running", |name| {
            render_text(filter_by_agent(&jobs, name).filter(|job| job.state == JobState::Running).count())
        })
        .with_column("Last start", |name| {
            filter_by_agent(&jobs, name).filter_map(|job| job.started_at).max().map(render_time)
        })
        .render("None yet."))
}

fn filter_by_agent<'a>(jobs: &'a [JobView], agent: &'a str) -> impl Iterator<Item = &'a JobView> {
    jobs.iter().filter(move |job| job.agent.as_deref() == Some(agent))
}

/// Every running job, and the newest jobs that have stopped running. Listing by state skips any backlog of queued jobs.
async fn list_started_jobs(user: &CurrentUser) -> PageResult<Vec<JobView>> {
    let build_query = |state: JobState, limit| ListQuery {
        state: Some(state.to_string()),
        limit: Some(limit),
        ..ListQuery::default()
    };
    let mut jobs = Vec::new();
    let mut running_query = build_query(JobState::Running, RUNNING_JOBS_PAGE_SIZE);
    loop {
        let page = user.client.list_jobs(&running_query).send().await?;
        jobs.extend(page.items);
        running_query.cursor = page.next;
        if running_query.cursor.is_none() {
            break;
        }
    }
    for &state in JobState::ALL {
        if !matches!(state, JobState::Queued | JobState::Running) {
            jobs.extend(user.client.list_jobs(&build_query(state, RECENT_JOBS_PER_STATE)).send().await?.items);
        }
    }
    Ok(jobs)
}
