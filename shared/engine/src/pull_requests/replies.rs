//! Enqueueing a follow-up's replies in the review threads that it addressed. They are sent like any other report.

use std::time::Duration;

use beckon_domain::config::resources::ReportTarget;
use beckon_domain::event::Comment;
use beckon_domain::id::JobId;
use beckon_domain::job::Job;
use beckon_domain::origin::JobOrigin;
use beckon_domain::pull_request::PullRequest;
use beckon_domain::report::{Report, ReportContext, ReviewReply, Subject, draft_review_replies};

use crate::Result;
use crate::outbox::EffectKind;
use crate::storage::{Txn, keys};

const MAX_REPLIES_PER_COMMIT: usize = 50;

/// Enqueues the replies from `offset` on, and an effect for those that do not fit in this commit.
pub async fn enqueue_review_replies(txn: &mut Txn<'_>, job_id: JobId, offset: usize) -> Result<()> {
    let Some(job) = txn.get::<Job>(keys::job_key(job_id)).await? else { return Ok(()) };
    let Some(target) = &job.spec.pull_request else { return Ok(()) };
    let Some(pull_request) = txn.get::<PullRequest>(keys::pull_request_key(target.id)).await? else { return Ok(()) };
    let config = txn.load_config().await?;
    let replies = draft_review_replies(&job, &config);
    let next_offset = offset + MAX_REPLIES_PER_COMMIT;
    if replies.len() > next_offset {
        txn.add_effect(EffectKind::ReplyToReviews { job: job_id, offset: next_offset }, Duration::ZERO);
    }
    let subject = Subject::Job(job_id);
    for ReviewReply { thread, draft } in replies.into_iter().skip(offset).take(MAX_REPLIES_PER_COMMIT) {
        let comment = thread.map(|thread| Comment { id: thread.clone(), thread: Some(thread), ..Comment::default() });
        let context = ReportContext {
            subject,
            sequence: u32::MAX,
            ticket: Some(&pull_request.host_ticket),
            origin: &JobOrigin { comment, ..JobOrigin::default() },
            workspace: None,
        };
        if let Some(report) =
            Report::with_targets(txn.new_id(), draft, &[ReportTarget::Comment], &context, &config, txn.now)
        {
            txn.put(&report);
        }
    }
    txn.add_effect(EffectKind::SendReports(subject), Duration::ZERO);
    Ok(())
}
