//! The demo's steps. Each acts as a person or a provider, waits for Beckon's response, and prints it.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use beckon_api_types::client::HttpClient;
use beckon_api_types::common::ListQuery;
use beckon_api_types::jobs::JobView;
use beckon_api_types::pull_requests::PullRequestView;
use beckon_domain::job::JobState;
use beckon_domain::pull_request::ChecksSummary;
use beckon_domain::util::json::from_yaml;
use beckon_net::{Method, StatusCode};
use beckon_sources::providers::jira;
use beckon_sources::signature::sign_hex;
use serde_json::json;
use tokio::time::Instant;

use super::fake_github::{FakeGitHub, Webhook};
use super::fake_jira::FakeJira;
use super::repository::{SOURCE_FILE, TEST_SCRIPT};
use crate::commands::jobs::format_job_detail;
use crate::commands::pull_requests::{PULL_REQUEST_COLUMNS, format_pull_request_state};
use crate::commands::rules::LOG_COLUMNS;
use crate::config_files::apply::apply_generated_file;
use crate::output::print_line;
use crate::output::table::{Column, render_table};

const DEMO_CONFIG: &str = include_str!("setup.yaml");
const STEP_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
const REVIEW_COMMENT: &str = "Please say why gift cards are exempt.";
const BUG: Bug = Bug { id: 12, summary: "Gift cards are taxed", pull_request_number: 1 };
const DEPENDANT_BUG: Bug = Bug { id: 13, summary: "Vouchers are taxed", pull_request_number: 2 };

const JOB_COLUMNS: &[Column<JobView>] = &[
    Column::text("JOB", |job| job.id.to_string()),
    Column::text("STATE", |job| job.state.to_string()),
    Column::text("WORKFLOW", |job| job.workflow.clone()),
    Column::text("DETAIL", format_job_detail),
];

#[derive(Clone, Copy)]
struct Bug {
    /// The number in its key.
    id: u32,
    summary: &'static str,
    pull_request_number: usize,
}

impl Bug {
    fn build_query(self) -> ListQuery {
        ListQuery { ticket: Some(format!("ENG-{}", self.id)), ..ListQuery::default() }
    }
}

pub struct Scenario {
    pub client: HttpClient,
    pub jira: FakeJira,
    pub github: Arc<FakeGitHub>,
    pub webhook_secret: String,
}

impl Scenario {
    pub async fn configure_server(&self) -> Result<()> {
        for (kind, url) in [("jira", &self.jira.url), ("github", &self.github.url)] {
            let secret = &self.webhook_secret;
            let connection =
                json!({"kind": kind, "url": url, "webhook_secret": secret, "token": "demo", "account": "dedicated"});
            self.client.save_connection(kind, &connection).send().await?;
        }
        apply_generated_file(&self.client, &from_yaml(DEMO_CONFIG)?).await?;
        print_step(1, "Beckon is running, with a fake Jira, a fake GitHub and a real git repository:", DEMO_CONFIG)
    }

    pub async fn run_steps(&self) -> Result<()> {
        self.file_bugs().await?;
        self.print_rule_log().await?;
        self.print_pull_request().await?;
        self.fail_check().await?;
        self.request_changes().await?;
        self.merge_pull_request().await?;
        self.print_dependant().await?;
        print_line("\nTo do this with your own Jira, repository and agent, start with `beckon serve`.")
    }

    async fn file_bugs(&self) -> Result<()> {
        let first_bug = self.jira.create_bug(BUG.id, BUG.summary, None);
        let second_bug = self.jira.create_bug(DEPENDANT_BUG.id, DEPENDANT_BUG.summary, Some(BUG.id));
        let secret = self.webhook_secret.as_str();
        let mut lines = Vec::new();
        for (label, body, secret) in [
            ("ENG-12", &first_bug, secret),
            ("ENG-12 again", &first_bug, secret),
            ("ENG-13, with an invalid signature", &second_bug, "an invalid secret"),
            ("ENG-13", &second_bug, secret),
        ] {
            let headers = [(jira::SIGNATURE_HEADER, jira::sign(secret, body.as_bytes()))];
            lines.push(format!("{label}: {}", self.post_webhook("jira", &headers, body).await?));
        }
        print_step(2, "Two bugs are filed. ENG-12 blocks ENG-13.", &lines.join("\n"))
    }

    async fn print_rule_log(&self) -> Result<()> {
        // Two matches and one duplicate.
        const EXPECTED_ENTRY_COUNT: usize = 3;
        let find_entries = async || {
            let entries = self.client.list_rule_logs("bugs", &ListQuery::default()).send().await?.items;
            Ok((entries.len() == EXPECTED_ENTRY_COUNT).then_some(entries))
        };
        let entries = self.wait_for("the rule's log", find_entries).await?;
        let table = render_table(LOG_COLUMNS, entries.iter().rev());
        print_step(3, "The rule matches each once (beckon rules logs bugs).", &table)
    }

    async fn print_pull_request(&self) -> Result<()> {
        self.wait_for_pull_request(BUG, "the pull request", |_| true).await?;
        let jobs = self.list_finished_jobs(BUG).await?;
        let heading = "A runner executes Bug Fix on ENG-12, with a shell script as the agent (beckon jobs list).";
        print_step(4, heading, &render_table(JOB_COLUMNS, &jobs))?;
        let opened = self.github.find_pull_request(BUG.pull_request_number).context("no pull request is open")?;
        print_step(5, &format!("Beckon opens a draft pull request, \"{}\".", opened.title), &opened.body)
    }

    async fn fail_check(&self) -> Result<()> {
        let failed_head = self.wait_for_pull_request(BUG, "the pull request", |_| true).await?.head;
        let output = self.run_check(BUG).await?;
        print_step(6, &format!("Its check runs {TEST_SCRIPT}, which fails."), &output)?;

        let job = self.wait_for_follow_up(&failed_head).await?;
        let output = self.run_check(BUG).await?;
        let is_ready = |pull_request: &PullRequestView| !pull_request.draft;
        let pull_request = self.wait_for_pull_request(BUG, "the draft to be marked ready", is_ready).await?;
        let body = format!("{job}\n\n{output}\n{}", format_pull_request_state(&pull_request));
        print_step(7, "A follow-up gets that output and pushes a fix. The check passes (beckon why ENG-12).", &body)
    }

    async fn request_changes(&self) -> Result<()> {
        let number = BUG.pull_request_number;
        let reviewed_head = self.wait_for_pull_request(BUG, "the pull request", |_| true).await?.head;
        self.post_github_webhook(self.github.request_changes(number, REVIEW_COMMENT).await?).await?;
        let job = self.wait_for_follow_up(&reviewed_head).await?;
        let find_thread = async || Ok(self.github.find_pull_request(number).filter(|found| found.comments.len() > 1));
        let comments = self.wait_for("the reply to the review", find_thread).await?.comments;
        self.run_check(BUG).await?;
        let has_passed = |pull_request: &PullRequestView| pull_request.checks == ChecksSummary::Passed;
        self.wait_for_pull_request(BUG, "the check to pass", has_passed).await?;
        let thread = Vec::from_iter(comments.iter().map(|comment| format!("{}: {}", comment.login, comment.body)));
        let heading = format!("A review requests a change in {SOURCE_FILE}. A follow-up pushes it and replies.");
        print_step(8, &heading, &format!("{job}\n\n{}", thread.join("\n")))
    }

    async fn merge_pull_request(&self) -> Result<()> {
        self.post_github_webhook(self.github.merge_pull_request(BUG.pull_request_number).await?).await?;
        let find_resolved_issue = async || {
            let issue = self.jira.get_issue(BUG.id);
            let report = issue.comments.iter().find(|comment| comment.contains("resolved")).cloned();
            Ok(report.filter(|_| issue.is_done()).map(|report| (issue.list_status_names(), report)))
        };
        let (statuses, report) = self.wait_for("ENG-12 to be resolved", find_resolved_issue).await?;
        let heading = format!("The maintainer merges it. In Jira, ENG-12 has gone {}:", statuses.join(" → "));
        print_step(9, &heading, &report)
    }

    async fn print_dependant(&self) -> Result<()> {
        let branch = self.wait_for_pull_request(DEPENDANT_BUG, "the second pull request", |_| true).await?.branch;
        self.list_finished_jobs(DEPENDANT_BUG).await?;
        self.run_check(DEPENDANT_BUG).await?;
        self.wait_for_pull_request(DEPENDANT_BUG, "the second draft to be marked ready", |found| !found.draft).await?;
        let history = self.github.repository.format_history(&branch).await?;
        print_step(10, "Only now does ENG-13 start, from the merged code (git log).", &history)?;
        let pull_requests = self.client.list_pull_requests(&ListQuery::default()).send().await?.items;
        let table = render_table(PULL_REQUEST_COLUMNS, pull_requests.iter().rev());
        print_step(11, "Its pull request waits for a review (beckon pull-requests list).", &table)
    }

    /// Returns the output of the tests.
    async fn run_check(&self, bug: Bug) -> Result<String> {
        let (test_run, webhook) = self.github.run_check(bug.pull_request_number).await?;
        self.post_github_webhook(webhook).await?;
        Ok(test_run.output)
    }

    async fn post_github_webhook(&self, Webhook(event, body): Webhook) -> Result<()> {
        let body = body.to_string();
        let signature = format!("sha256={}", sign_hex(&self.webhook_secret, body.as_bytes()));
        let headers = [("x-github-event", event.to_owned()), ("x-hub-signature-256", signature)];
        let status = self.post_webhook("github", &headers, &body).await?;
        ensure!(status.is_success(), "the `{event}` webhook was refused with {status}");
        Ok(())
    }

    /// Each connection is named after its `source`.
    async fn post_webhook(&self, source: &str, headers: &[(&str, String)], body: &str) -> Result<StatusCode> {
        let net_client = self.client.get_net_client();
        let url = format!("{}/hooks/{source}/{source}", self.client.get_base_url());
        let mut request = net_client.build_request(Method::POST, &url)?.body(body.to_owned());
        for (name, value) in headers {
            request = request.header(*name, value);
        }
        Ok(net_client.send(request).await?.status)
    }

    /// Waits until a follow-up has replaced `previous_head`, and returns a line that describes that job.
    async fn wait_for_follow_up(&self, previous_head: &str) -> Result<String> {
        self.wait_for_pull_request(BUG, "a follow-up's push", |found| found.head != previous_head).await?;
        let job = self.list_finished_jobs(BUG).await?.pop().context("ENG-12 has no job")?;
        Ok(format!("Job {}, {}: {}", job.id, job.workflow, format_job_detail(&job)))
    }

    /// Waits until every job of `bug` has finished, and returns them, oldest first.
    async fn list_finished_jobs(&self, bug: Bug) -> Result<Vec<JobView>> {
        let find_jobs = async || {
            let mut jobs = self.client.list_jobs(&bug.build_query()).send().await?.items;
            jobs.reverse();
            Ok(jobs.iter().all(|job| job.finished_at.is_some()).then_some(jobs))
        };
        self.wait_for("the jobs to finish", find_jobs).await
    }

    async fn wait_for_pull_request(
        &self,
        bug: Bug,
        description: &str,
        is_expected: impl Fn(&PullRequestView) -> bool,
    ) -> Result<PullRequestView> {
        let find_pull_request = async || {
            Ok(self.client.list_pull_requests(&bug.build_query()).send().await?.items.pop().filter(&is_expected))
        };
        self.wait_for(description, find_pull_request).await
    }

    /// Polls `find_value` until it returns one. Fails as soon as a job has failed, since the value would never appear.
    async fn wait_for<T>(&self, description: &str, find_value: impl AsyncFn() -> Result<Option<T>>) -> Result<T> {
        let deadline = Instant::now() + STEP_TIMEOUT;
        let failed_query = ListQuery { state: Some(JobState::Failed.to_string()), ..ListQuery::default() };
        while Instant::now() < deadline {
            if let Some(value) = find_value().await? {
                return Ok(value);
            }
            if let Some(job) = self.client.list_jobs(&failed_query).send().await?.items.first() {
                bail!("job {} ({}) failed: {}", job.id, job.workflow, format_job_detail(job));
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
        bail!("the demo timed out after waiting {} s for {description}", STEP_TIMEOUT.as_secs())
    }
}

fn print_step(number: u8, heading: &str, body: &str) -> Result<()> {
    let indented_lines: Vec<_> = body.lines().map(|line| format!("   {line}").trim_end().to_owned()).collect();
    print_line(&format!("\n{number}. {heading}\n\n{}", indented_lines.join("\n")))
}
