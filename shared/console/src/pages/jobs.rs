//! `/jobs` and `/jobs/{id}`. The detail page is also the review page: it has the result, the diff and the transcript.

use axum::extract::Path;
use beckon_api_types::jobs::{AnswerRequest, JobView, RejectJobRequest, Transcript, TranscriptQuery};
use beckon_domain::config::Config;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::id::JobId;
use beckon_domain::job::{JobResult, JobState, Output};
use maud::{Html, html};

use super::pull_requests::load_pull_requests_section;
use super::work::{get_job_status, render_cancel_button, render_push_failure, render_reports, render_work_list};
use crate::components::button::Button;
use crate::components::layout::render_page;
use crate::current_user::CurrentUser;
use crate::error::PageResult;
use crate::html::EMPTY;
use crate::html::links::{link_to_external_url, link_to_job, link_to_resource, link_to_run, link_to_ticket};
use crate::html::table::{Properties, Table};
use crate::html::text::{format_label, strip_backticks};
use crate::html::widgets::{
    render_badge, render_diff, render_dollars, render_empty_state, render_preformatted, render_section, render_text,
    render_time,
};
use crate::urls::PageUrl;

const MAX_DIFF_BYTES: usize = 40_000;
const MAX_TRANSCRIPT_BYTES: usize = 40_000;
const MAX_PROMPT_BYTES: usize = 12_000;

pub async fn list_jobs(user: CurrentUser) -> PageResult {
    let page = user.client.list_jobs(&user.build_filtered_query()).send().await?;
    let table = Table::new(&page.items)
        .with_column("Job", |job| link_to_job(job.id))
        .with_column("State", |job| render_badge(get_job_status(job)))
        .with_column("Workflow", |job| link_to_resource(&user.config, ResourceKind::Workflows, &job.workflow))
        .with_column("Ticket", |job| job.ticket.as_ref().map(link_to_ticket))
        .with_column("Agent", |job| job.agent.as_ref().map(render_text))
        .with_column("Detail", |job| job.waiting.as_ref().or(job.push_error.as_ref()).map(render_text))
        .with_column("Cost", |job| job.cost.map(render_dollars))
        .with_column("Created", |job| render_time(job.created_at))
        .render("No jobs match.");
    Ok(render_work_list(&user, "Jobs", JobState::ALL, table, page.next.as_deref()))
}

pub async fn show_job(user: CurrentUser, Path(id): Path<JobId>) -> PageResult {
    let job = user.client.get_job(id).send().await?;
    let transcript_query = TranscriptQuery { cursor: Some(user.url.get_parameter("cursor").to_owned()) };
    let transcript = user.client.get_job_transcript(id, &transcript_query).send().await?;
    let changes = load_changes(&user, &job).await;
    let pull_request_ids = job.pull_request.as_ref().map_or(job.pull_requests.clone(), |target| vec![target.id]);
    let pull_requests = load_pull_requests_section(&user, &pull_request_ids).await?;
    let actions = html! { @if job.finished_at.is_none() { (render_cancel_button(&user, user.client.cancel_job(id))) } };
    let body = html! {
        (render_properties(&user.config, &job))
        @if job.state == JobState::NeedsInput { (render_question_banner(&user, &job)) }
        @if job.state == JobState::NeedsReview { (render_review_banner(&user, &job)) }
        (render_push_failure(&user, &job))
        (pull_requests)
        @if let Some(result) = &job.result {
            (render_result(result))
            @for output in &result.outputs { (render_proposed_output(output)) }
        }
        (changes)
        (render_section("Transcript", render_transcript(&user.url, &transcript)))
        details {
            summary { "Prompt" }
            (render_preformatted(job.prompt.as_deref().unwrap_or_default(), MAX_PROMPT_BYTES))
        }
        (render_reports(job.reports.as_deref()))
    };
    Ok(render_page(&user, &format!("Job {id}"), actions, body))
}

/// The section with the diff, if the job has commits. A diff that cannot be read does not fail the page.
async fn load_changes(user: &CurrentUser, job: &JobView) -> Html {
    if job.observed.commits.is_none() {
        return EMPTY;
    }
    let content = match user.client.get_job_diff(job.id).send().await {
        Ok(response) => render_diff(&response.diff, MAX_DIFF_BYTES),
        Err(_) => render_empty_state("The job has commits, but their diff could not be read."),
    };
    render_section("Changes", content)
}

fn render_properties(config: &Config, job: &JobView) -> Html {
    Properties::default()
        .with("State", render_badge(get_job_status(job)))
        .with("Workflow", link_to_resource(config, ResourceKind::Workflows, &job.workflow))
        .with("Ticket", job.ticket.as_ref().map(link_to_ticket))
        .with("Agent", job.agent.as_ref().map(render_text))
        .with("Rule", job.rule.as_ref().map(|name| link_to_resource(config, ResourceKind::Rules, name)))
        .with("Run", job.run.map(link_to_run))
        .with("Branch", job.branch_note.as_ref().map(render_text))
        .with("Cost", job.cost.map(render_dollars))
        .with("Confidence", job.result.as_ref().and_then(|result| result.confidence).map(render_text))
        .with("Review", job.review.as_ref().map(|review| render_badge(review.state)))
        .with("Started", job.started_at.map(render_time))
        .with("Finished", job.finished_at.map(render_time))
        .with("Waiting for", job.waiting.as_ref().map(render_text))
        .render()
}

fn render_question_banner(user: &CurrentUser, job: &JobView) -> Html {
    let answer = Button::new("Answer", user.client.answer_job(job.id, &AnswerRequest { answer: String::new() }))
        .with_text_input("answer", "Your answer")
        .with_primary_style();
    html! { div.banner { span { (job.question.as_deref().unwrap_or_default()) } (answer.render(user)) } }
}

fn render_review_banner(user: &CurrentUser, job: &JobView) -> Html {
    let approve = Button::new("Approve", user.client.approve_job(job.id)).with_primary_style();
    let reject = Button::new("Reject", user.client.reject_job(job.id, &RejectJobRequest { note: None }))
        .with_text_input("note", "Reason for rejecting");
    html! {
        div.banner {
            span {
                @for reason in job.review.iter().flat_map(|review| &review.reasons) { (strip_backticks(reason)) " " }
            }
            div.row.wrap { (approve.render(user)) (reject.render(user)) }
        }
    }
}

fn render_result(result: &JobResult) -> Html {
    let card = html! {
        div.card.stack {
            p.prose { (result.summary) }
            @if !result.findings.is_empty() {
                ul { @for finding in &result.findings { li { (finding) } } }
            }
            @for url in &result.pull_requests { p { (link_to_external_url(url, url)) } }
        }
    };
    render_section("Result", card)
}

fn render_proposed_output(output: &Output) -> Html {
    let fields = [
        ("Title", &output.title),
        ("Status", &output.status),
        ("Label", &output.label),
        ("Workflow", &output.workflow),
    ];
    let card = html! {
        div.card.stack {
            @for (label, value) in fields {
                @if let Some(value) = value { p { span.muted { (label) ": " } strong { (value) } } }
            }
            p.prose { (output.body.as_deref().unwrap_or_default()) }
        }
    };
    render_section(&format!("Proposed: {}", format_label(output.kind.as_str()).to_lowercase()), card)
}

fn render_transcript(url: &PageUrl, transcript: &Transcript) -> Html {
    html! {
        @if transcript.text.is_empty() {
            (render_empty_state("There is no output yet."))
        } @else {
            (render_preformatted(&transcript.text, MAX_TRANSCRIPT_BYTES))
        }
        @if transcript.more {
            p { a.button href=(url.with_parameter("cursor", &transcript.cursor)) { "Later lines" } }
        } @else if transcript.live {
            p { a.button href=(url.path_and_query) { "Refresh" } }
        }
    }
}
