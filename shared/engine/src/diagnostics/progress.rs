//! Describing the current state of the work that a rule started, and of its reports, for `beckon why`.

use std::sync::Arc;

use beckon_api_types::reports::ReportView;
use beckon_domain::config::Config;
use beckon_domain::delivery::outcome::StartedWork;
use beckon_domain::report::ReportDeliveryState;
use beckon_domain::util::text;

use crate::Result;
use crate::jobs::JobService;
use crate::playbooks::{RunService, TaskService};
use crate::requests::RequestService;

const MAX_DESCRIBED_JOBS: usize = 10;

pub struct ProgressDescriber {
    pub(crate) requests: Arc<RequestService>,
    pub(crate) tasks: Arc<TaskService>,
    pub(crate) runs: Arc<RunService>,
    pub(crate) jobs: Arc<JobService>,
}

impl ProgressDescriber {
    /// One line each for the request, the task, the run and the jobs, then for their workspace and each report.
    pub async fn describe_progress(&self, config: &Config, started: &StartedWork) -> Result<Vec<String>> {
        let mut started = started.clone();
        let mut lines = Vec::new();
        let mut reports = Vec::new();
        let mut workspace = None;
        if let Some(id) = started.request {
            let request = self.requests.get_request(id).await?;
            let decision = request.decision.as_deref().unwrap_or("being decided").trim_end_matches('.');
            lines.push(format!("Request {id}: {decision}."));
            reports.extend(request.reports.into_iter().flatten());
            started = request.started;
        }
        if let Some(id) = started.task {
            let task = self.tasks.get_task(id).await?;
            lines.push(append_detail(format!("Task {id}: {}.", task.state), task.waiting.or(task.note)));
            started.run = task.run;
            workspace = task.workspace;
        }
        if let Some(id) = started.run {
            let run = self.runs.get_run(id).await?;
            lines.push(append_detail(format!("Run {id}: {}.", run.state), run.waiting.or(run.note)));
            let current_steps = run.steps.iter().filter(|step| step.state == "current");
            started.jobs.extend(current_steps.filter_map(|step| step.jobs.last()));
            started.jobs.extend(run.job_after_steps);
            reports.extend(run.reports.into_iter().flatten());
            workspace = run.workspace;
        }
        for &id in started.jobs.iter().take(MAX_DESCRIBED_JOBS) {
            let job = self.jobs.get_job(id, None).await?;
            let push_failure = job.push_error.map(|error| format!("Its push failed: {error}"));
            lines.push(append_detail(format!("Job {id}: {}.", job.state), job.waiting.or(push_failure)));
            reports.extend(job.reports.into_iter().flatten());
            workspace = job.workspace;
        }
        if started.task.is_some() || started.run.is_some() || !started.jobs.is_empty() {
            lines.push(describe_workspace(config, workspace.as_deref()));
        }
        lines.extend(reports.iter().map(describe_report));
        Ok(lines)
    }
}

fn append_detail(line: String, detail: Option<String>) -> String {
    format!("{line} {}", detail.unwrap_or_default()).trim_end().to_owned()
}

fn describe_workspace(config: &Config, name: Option<&str>) -> String {
    match name.and_then(|name| config.workspaces.get(name)) {
        Some(saved) if !saved.spec.repositories.is_empty() => {
            let repositories: Vec<_> = saved.spec.repositories.iter().map(|repository| &repository.name).collect();
            format!("It works in workspace {}, on {}.", saved.name, text::format_list(&repositories))
        }
        Some(saved) => format!("Workspace {} has no repository, so it works in the runner's own.", saved.name),
        None => "It is in no workspace, so it works in the runner's own repository.".to_owned(),
    }
}

fn describe_report(report: &ReportView) -> String {
    let mut line = format!("The `{}` report: {}.", report.kind, report.state);
    if report.halt.is_some() && report.state == ReportDeliveryState::Pending {
        line += " It waits two minutes, in case the run moves on.";
    }
    let mut errors: Vec<_> = report.deliveries.iter().filter_map(|delivery| delivery.error.as_ref()).collect();
    errors.dedup();
    append_detail(line, Some(text::format_list(&errors)))
}
