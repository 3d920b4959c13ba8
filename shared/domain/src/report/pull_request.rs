//! The reports about a pull request: that it needs a person, and a follow-up's replies to its reviews.

use super::compose::format_details_link;
use super::draft::ReportDraft;
use super::message::{Block, Message};
use crate::config::Config;
use crate::config::resources::ReportKind;
use crate::job::Job;
use crate::pull_request::{Owner, PullRequest};

pub fn draft_pull_request_notice(pull_request: &PullRequest, reason: &str, config: &Config) -> ReportDraft {
    let mut blocks = vec![Block::paragraph(reason), Block::paragraph(pull_request.get_url())];
    if pull_request.stop_reason.is_some() {
        blocks.push(Block::paragraph("Beckon continues after a review or a push. To start a new follow-up now:"));
        blocks.push(Block::Command { text: format!("beckon pull-requests retry {}", pull_request.id) });
    }
    let details_link = match pull_request.owner {
        Owner::Run(id) => format_details_link(config, "runs", id),
        Owner::Job(id) => format_details_link(config, "jobs", id),
    };
    let headline = format!("✋ Pull request {} needs a person", pull_request.host_ticket.key);
    ReportDraft::new(ReportKind::NeedsYou, Message::new(headline, blocks, details_link))
}

/// For a pull request that Beckon does not own, when `rule` has reached `max_attempts` on it.
pub fn draft_attempt_limit_notice(rule: &str, reason: &str, config: &Config) -> ReportDraft {
    let blocks = vec![Block::paragraph(reason), Block::paragraph("Beckon continues after a person's push.")];
    let details_link = format_details_link(config, "rules", rule);
    ReportDraft::new(ReportKind::NeedsYou, Message::new("✋ This needs a person".to_owned(), blocks, details_link))
}

pub struct ReviewReply {
    /// `None` for a comment on the pull request itself.
    pub thread: Option<String>,
    pub draft: ReportDraft,
}

/// The replies of a follow-up that has succeeded. A thread that the agent did not answer gets the job's summary.
pub fn draft_review_replies(job: &Job, config: &Config) -> Vec<ReviewReply> {
    let (Some(target), Some(result)) = (&job.spec.pull_request, &job.result) else { return Vec::new() };
    let headline = match job.observed.commits.as_ref().filter(|_| job.has_published()) {
        Some(commits) => format!("Pushed {}", &commits.head[..commits.head.len().min(12)]),
        None => "No new commits".to_owned(),
    };
    let draft_reply = |thread: Option<&String>| {
        let reply =
            result.replies.iter().find(|reply| Some(&reply.thread.0) == thread && !reply.body.trim().is_empty());
        let body = reply.map_or(&result.summary, |reply| &reply.body).trim();
        let blocks = Vec::from_iter((!body.is_empty()).then(|| Block::paragraph(body)));
        let message = Message::new(headline.clone(), blocks, format_details_link(config, "jobs", job.id));
        ReviewReply { thread: thread.cloned(), draft: ReportDraft::new(ReportKind::Output, message) }
    };
    target.threads.iter().map(Some).chain(target.needs_summary.then_some(None)).map(draft_reply).collect()
}
