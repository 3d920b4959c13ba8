//! Drafting reports: which ones a change to a run, job, task, rule or connection causes, and their text.

use std::collections::HashSet;
use std::fmt::Display;

use super::draft::{HaltRef, ReportDraft, Stage, StatusChange};
use super::message::{Block, Message};
use super::ticket_status::get_ticket_status;
use crate::config::Config;
use crate::config::resources::{ReportKind, ReportTarget};
use crate::id::JobId;
use crate::job::{Job, JobResult, JobState, Output, OutputKind};
use crate::playbook::run::{Run, RunOutcome, RunPhase, RunResult, WaitReason};
use crate::playbook::task::{Task, TaskState};
use crate::rule::stats::Alert;
use crate::ticket::Ticket;
use crate::util::text;

/// More than any provider accepts, and well within the item size limit.
const MAX_STORED_BYTES: usize = 48 * 1024;

/// The reports for the change from `previous` to `run`. `results` are those of [`Run::list_latest_attempts`], each
/// with its step's title. They are used only when the run enters review, or ends before that.
pub fn draft_run_reports(
    previous: Option<&Run>,
    run: &Run,
    results: &[(&str, JobResult)],
    config: &Config,
) -> Vec<ReportDraft> {
    // A run that never started has nothing to report, unless it has ended and a user is waiting for a reply.
    if run.started_at.is_none() && (run.result.is_none() || run.assignment.origin.user_request.is_none()) {
        return Vec::new();
    }
    let previous = previous.filter(|previous| previous.started_at.is_some());
    let work = WorkDescription {
        title: &run.title,
        ticket: Some(&run.assignment.ticket),
        details_link: format_details_link(config, "runs", run.id),
        config,
    };
    let mut drafts = Vec::new();
    if previous.is_none() {
        let step_titles = run.steps.iter().map(|step| step.title.clone()).collect();
        drafts.push(work.draft_start(vec![Block::List { title: "Steps".into(), items: step_titles }]));
    }
    if previous.is_none_or(|previous| previous.wait != run.wait) {
        drafts.extend(draft_wait_report(&work, run));
    }
    if run.is_halted() && previous.is_none_or(|previous| previous.halt_count != run.halt_count) {
        drafts.push(draft_halt_report(&work, run));
    }
    let was_in_review = previous.is_some_and(|previous| previous.phase == RunPhase::InReview);
    if run.is_in_review() && !was_in_review {
        let mut blocks = format_results(results);
        blocks.insert(0, Block::paragraph(&run.describe_wait().unwrap_or_default()));
        drafts.push(work.draft_report(ReportKind::InReview, "⏳", "in review", blocks));
    }
    if let Some(run_result) = run.result.as_ref().filter(|_| previous.is_none_or(|previous| previous.result.is_none()))
    {
        let mut blocks = format_results(results);
        if was_in_review && !run.pull_request_urls.is_empty() {
            blocks.push(Block::List { title: "Pull requests".to_owned(), items: run.pull_request_urls.clone() });
        }
        if was_in_review || run_result.outcome != Some(RunOutcome::Resolved) {
            blocks.insert(0, Block::paragraph(&run_result.reason));
        }
        drafts.push(draft_run_end_report(&work, run_result, blocks));
    }
    let status = get_ticket_status(run, config).filter(|_| run.assignment.sync_status && run.started_at.is_some());
    if status.is_some() && status != previous.and_then(|previous| get_ticket_status(previous, config)) {
        // A halt report is delayed and may be dropped, so it cannot carry the status change.
        match drafts.iter_mut().rfind(|draft| draft.halt.is_none()) {
            Some(draft) => draft.status = status,
            None => {
                let draft = work.draft_report(ReportKind::Step, "▶", &run.steps[run.step_index].title, Vec::new());
                drafts.push(ReportDraft { status, ..draft });
            }
        }
    }
    drafts
}

fn draft_wait_report(work: &WorkDescription<'_>, run: &Run) -> Option<ReportDraft> {
    let job_id = run.job.unwrap_or_default();
    match run.wait.as_ref()? {
        WaitReason::Person { request, .. } => {
            Some(work.draft_action_request(request, "to resume it", format_resume_command(run)))
        }
        WaitReason::Review => Some(work.draft_review_request(job_id)),
        WaitReason::Answer { question } => Some(work.draft_question(question, job_id)),
        WaitReason::Halt { .. } => None,
    }
}

fn draft_halt_report(work: &WorkDescription<'_>, run: &Run) -> ReportDraft {
    let reason = run.describe_wait().unwrap_or_default();
    if let Some(job_id) = run.failed_push.filter(|_| !run.paused) {
        return work.draft_report(ReportKind::Halted, "✗", "push failed", format_push_failure(&reason, job_id));
    }
    let blocks = vec![Block::paragraph(&reason), Block::paragraph("To resume it:"), format_resume_command(run)];
    let halt = Some(HaltRef { run: run.id, halt_count: run.halt_count });
    ReportDraft { halt, ..work.draft_report(ReportKind::Halted, "⏸", "halted", blocks) }
}

fn draft_run_end_report(work: &WorkDescription<'_>, run_result: &RunResult, blocks: Vec<Block>) -> ReportDraft {
    let status_text = match run_result.outcome {
        Some(RunOutcome::NoAction) => "nothing to do",
        Some(RunOutcome::Rework) => "needs rework",
        Some(outcome) => outcome.as_str(),
        None => run_result.state.as_str(),
    };
    if run_result.resolves_ticket() {
        work.draft_success(status_text, blocks)
    } else {
        work.draft_failure(status_text, blocks)
    }
}

fn format_push_failure(reason: &str, job_id: JobId) -> Vec<Block> {
    let command = Block::Command { text: format!("beckon jobs retry {job_id}") };
    vec![Block::paragraph(reason), Block::paragraph("The commits are kept. Once the cause is fixed:"), command]
}

fn format_resume_command(run: &Run) -> Block {
    Block::Command { text: format!("beckon runs resume {}", run.id) }
}

/// The report for a change of state of a job that is not a step of a run.
pub fn draft_job_report(previous_state: JobState, job: &Job, config: &Config) -> Option<ReportDraft> {
    let has_nothing_to_report =
        job.started_at.is_none() && job.result.is_none() && job.spec.origin.user_request.is_none();
    // The pull request of a follow-up reports its end, if that needs a person.
    let is_quiet_follow_up =
        job.spec.pull_request.is_some() && !matches!(job.state, JobState::NeedsInput | JobState::NeedsReview);
    if job.state == previous_state || has_nothing_to_report || is_quiet_follow_up {
        return None;
    }
    let work = WorkDescription::from_job(job, config);
    let format_result = || format_results(job.result.clone().map(|result| ("", result)).as_slice());
    Some(match job.state {
        JobState::Running if job.questions.is_empty() && job.review.is_none() => work.draft_start(Vec::new()),
        JobState::Queued | JobState::Running => return None,
        JobState::NeedsInput => work.draft_question(job.get_open_question()?, job.id),
        JobState::NeedsReview => work.draft_review_request(job.id),
        JobState::Succeeded => {
            let branch_note = job.branch_note.as_deref().map(Block::paragraph);
            work.draft_success("done", branch_note.into_iter().chain(format_result()).collect())
        }
        JobState::Failed if let Some(error) = &job.push_error => {
            work.draft_failure("push failed", format_push_failure(error, job.id))
        }
        JobState::Failed if let Some(review) = &job.review => {
            work.draft_failure("not published", vec![Block::paragraph(&review.describe_rejection())])
        }
        JobState::Failed | JobState::Cancelled | JobState::Lost => {
            work.draft_failure(job.state.as_str(), format_result())
        }
    })
}

/// The report that publishes one output. Its targets follow from the output, and not from the reporting settings.
pub struct OutputReport {
    pub draft: ReportDraft,
    pub targets: Vec<ReportTarget>,
}

/// The comments and ticket updates of a job whose outputs are approved.
pub fn draft_output_reports(job: &Job, config: &Config) -> Vec<OutputReport> {
    let work = WorkDescription::from_job(job, config);
    let draft_output = |output: &Output| {
        let headline = output.title.as_deref().unwrap_or(work.title).to_owned();
        let blocks = Vec::from_iter(output.body.as_deref().map(Block::paragraph));
        ReportDraft::new(ReportKind::Output, Message::new(headline, blocks, work.details_link.clone()))
    };
    let mut reports = Vec::new();
    for comment in job.list_outputs(OutputKind::Comment) {
        reports.push(OutputReport { draft: draft_output(comment), targets: vec![ReportTarget::Comment] });
    }
    let stage = if job.has_unmerged_change() { Stage::NamedOpen } else { Stage::Named };
    for update in job.list_outputs(OutputKind::TicketUpdate) {
        let status = update.status.clone().map(|name| StatusChange { name, stage });
        let targets = Vec::from_iter(update.label.clone().map(ReportTarget::Label));
        reports.push(OutputReport { draft: ReportDraft { status, ..draft_output(update) }, targets });
    }
    reports
}

/// The report for a task that a user requested and that ended without a run.
pub fn draft_task_report(task: &Task, config: &Config) -> ReportDraft {
    let name = task.playbook.as_deref().unwrap_or("Task");
    let work = WorkDescription {
        title: config.playbooks.get(name).and_then(|saved| saved.spec.title.as_deref()).unwrap_or(name),
        ticket: Some(&task.assignment.ticket),
        details_link: format_details_link(config, "tasks", task.id),
        config,
    };
    let blocks = Vec::from_iter(task.note.as_deref().map(Block::paragraph));
    match task.state {
        TaskState::Done => work.draft_success(task.state.as_str(), blocks),
        _ => work.draft_failure(task.state.as_str(), blocks),
    }
}

pub fn draft_acknowledgement(text: &str, details_link: String) -> ReportDraft {
    ReportDraft::new(ReportKind::Acknowledged, Message::new(format!("👀 {text}"), Vec::new(), details_link))
}

pub fn draft_connection_alert(name: &str, error: &str, config: &Config) -> ReportDraft {
    let headline = format!("⚠ Connection {name} is failing");
    let blocks = vec![Block::paragraph(error), Block::Command { text: format!("beckon connections test {name}") }];
    ReportDraft::new(
        ReportKind::Alert,
        Message::new(headline, blocks, format_details_link(config, "connections", name)),
    )
}

pub fn draft_rule_alert(rule: &str, alert: &Alert, config: &Config) -> ReportDraft {
    let mut blocks = vec![Block::paragraph(&alert.message)];
    let headline = if alert.pauses.is_some() {
        blocks.push(Block::paragraph("Once the cause is fixed:"));
        blocks.push(Block::Command { text: format!("beckon rules resume {rule}") });
        format!("⏸ Rule {rule} is paused")
    } else {
        format!("⚠ Rule {rule}")
    };
    ReportDraft::new(ReportKind::Alert, Message::new(headline, blocks, format_details_link(config, "rules", rule)))
}

/// The URL of an item's console page or, if `public_url` is not set, the command that shows the item.
pub fn format_details_link(config: &Config, collection: &str, id: impl Display) -> String {
    match &config.settings.public_url {
        Some(url) => format!("{url}/{collection}/{id}"),
        None => format!("beckon {collection} show {id}"),
    }
}

/// What all reports about one run, job or task have in common.
struct WorkDescription<'a> {
    title: &'a str,
    ticket: Option<&'a Ticket>,
    details_link: String,
    config: &'a Config,
}

impl<'a> WorkDescription<'a> {
    fn from_job(job: &'a Job, config: &'a Config) -> Self {
        let name = &job.spec.workflow;
        Self {
            title: config.workflows.get(name).and_then(|saved| saved.spec.title.as_ref()).unwrap_or(name),
            ticket: job.spec.ticket.as_ref(),
            details_link: format_details_link(config, "jobs", job.id),
            config,
        }
    }

    fn draft_report(&self, kind: ReportKind, icon: &str, status_text: &str, blocks: Vec<Block>) -> ReportDraft {
        let ticket_suffix = self.ticket.map(|ticket| format!(" on {}", ticket.key)).unwrap_or_default();
        let headline = text::to_single_line(&format!("{icon} {}{ticket_suffix}: {status_text}", self.title), 250);
        ReportDraft::new(kind, Message::new(headline, blocks, self.details_link.clone()).truncate_to(MAX_STORED_BYTES))
    }

    fn draft_start(&self, blocks: Vec<Block>) -> ReportDraft {
        self.draft_report(ReportKind::Started, "▶", "started", blocks)
    }

    fn draft_success(&self, status_text: &str, blocks: Vec<Block>) -> ReportDraft {
        self.draft_report(ReportKind::Done, "✓", status_text, blocks)
    }

    fn draft_failure(&self, status_text: &str, blocks: Vec<Block>) -> ReportDraft {
        ReportDraft { is_failure: true, ..self.draft_report(ReportKind::Done, "✗", status_text, blocks) }
    }

    fn draft_action_request(&self, request: &str, purpose: &str, command: Block) -> ReportDraft {
        let deadline = format!("An admin has {} hours {purpose}:", self.config.settings.wait_hours);
        let blocks = vec![Block::paragraph(request), Block::paragraph(&deadline), command];
        self.draft_report(ReportKind::NeedsYou, "✋", "needs you", blocks)
    }

    fn draft_review_request(&self, job_id: JobId) -> ReportDraft {
        let command = Block::Command { text: format!("beckon reviews show {job_id}") };
        self.draft_action_request("Its proposed output needs a review.", "to approve or reject it", command)
    }

    fn draft_question(&self, question: &str, job_id: JobId) -> ReportDraft {
        let command = Block::Command { text: format!("beckon jobs answer {job_id} \"…\"") };
        self.draft_action_request(question, "to answer", command)
    }
}

/// The summary of each step, followed by the findings, pull requests and files of all steps without duplicates.
fn format_results(results: &[(&str, JobResult)]) -> Vec<Block> {
    let mut blocks = Vec::new();
    for (title, result) in results.iter().filter(|(_, result)| !result.summary.trim().is_empty()) {
        let title = (results.len() > 1).then(|| (*title).to_owned());
        blocks.push(Block::Summary { title, text: result.summary.trim().to_owned() });
    }
    let format_list = |title: &str, get_items: fn(&JobResult) -> &Vec<String>| {
        let mut seen = HashSet::new();
        let all_items = results.iter().flat_map(|(_, result)| get_items(result));
        let items: Vec<_> = all_items.filter(|item| !item.trim().is_empty() && seen.insert(*item)).cloned().collect();
        (!items.is_empty()).then(|| Block::List { title: title.to_owned(), items })
    };
    blocks.extend(format_list("Findings", |result| &result.findings));
    blocks.extend(format_list("Pull requests", |result| &result.pull_requests));
    blocks.extend(format_list("Files", |result| &result.files));
    if let Some(next) = results.iter().rev().find_map(|(_, result)| result.next.clone()) {
        blocks.push(Block::Text { title: Some("Next".to_owned()), text: next });
    }
    blocks
}
