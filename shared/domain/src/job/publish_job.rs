//! The job that publishes a run's commits after its steps. It takes its result from those steps, and no agent runs it.

use super::{Job, JobResult, Output, Review, ReviewState, Verdict};
use crate::Time;
use crate::states::RunOutcome;
use crate::util::text;

const MAX_FINDINGS_BYTES: usize = 16 * 1024;

impl Job {
    /// Turns a new job into the one that publishes the commits of `committer`, which are the last of its run.
    /// `step_jobs` are the run's latest attempts, oldest first. If a review is needed, that expires at `until`.
    pub fn adopt_commits(&mut self, committer: &Job, step_jobs: &[Job], now: Time, until: Time) {
        let with_same_commits = Vec::from_iter(step_jobs.iter().filter(|job| job.has_same_commits(committer)));
        let proposers = Vec::from_iter(step_jobs.iter().filter(|job| job.get_proposal().is_some()));
        let author = proposers.last().or(with_same_commits.first()).copied().unwrap_or(committer);
        let result = self.combine_results(author, step_jobs);
        self.observed = committer.observed.clone();
        self.push_restriction.clone_from(&committer.push_restriction);

        let mut reasons = Vec::new();
        if proposers.is_empty() {
            reasons.push("The run made commits, and proposed no pull request for them.".to_owned());
        }
        if step_jobs.last().is_some_and(Job::has_found_nothing_to_do) {
            reasons.push("Its last step found nothing to do.".to_owned());
        }
        // The guardrails of every step that proposed apply. Those of `author` come last, and remain the job's.
        for proposer in proposers.iter().copied().filter(|proposer| proposer.id != author.id).chain([author]) {
            let command = proposer.spec.guardrails.get_verify_command();
            let verifiers = with_same_commits.iter().filter(|job| job.spec.guardrails.get_verify_command() == command);
            self.observed.verified = verifiers.rev().find_map(|job| job.observed.verified);
            self.spec.guardrails = proposer.spec.guardrails.clone();
            let mut new_reasons = self.list_review_reasons(&result);
            new_reasons.retain(|reason| !reasons.contains(reason));
            reasons.extend(new_reasons);
        }
        let mut approvals = with_same_commits.iter().filter_map(|job| job.get_proposal_approval());
        let earlier_approval =
            approvals.find(|review| reasons.iter().all(|reason| review.reasons.contains(reason))).cloned();
        self.review = Some(earlier_approval.unwrap_or_else(|| self.build_review(reasons, &result, until)));
        self.result = Some(result);
        self.await_or_apply_approval(now);
    }

    pub fn has_found_nothing_to_do(&self) -> bool {
        self.result.as_ref().is_some_and(|result| result.outcome == Some(RunOutcome::NoAction))
    }

    fn has_same_commits(&self, other: &Job) -> bool {
        let other_heads = other.observed.list_commits().map(|commits| &commits.head);
        self.observed.list_commits().map(|commits| &commits.head).eq(other_heads)
    }

    /// The review in which a person approved this job's outputs, if those include a pull request.
    fn get_proposal_approval(&self) -> Option<&Review> {
        self.get_proposal().and(self.review.as_ref()).filter(|review| review.state == ReviewState::Approved)
    }

    /// The proposal of `author`, or one made from its summary. The steps after it have examined the same change, so
    /// their findings and a lower confidence count too.
    fn combine_results(&self, author: &Job, step_jobs: &[Job]) -> JobResult {
        let summary = author.result.as_ref().map_or("", |result| &result.summary);
        let ticket = self.spec.ticket.as_ref();
        let title =
            ticket.map_or("", |ticket| if ticket.summary.trim().is_empty() { &ticket.key } else { &ticket.summary });
        let mut result = JobResult::new(Verdict::Succeeded, summary);
        result.outputs.push(author.get_proposal().cloned().unwrap_or_else(|| Output::new_pull_request(title, summary)));
        result.confidence = author.result.as_ref().and_then(|result| result.confidence);
        for step_result in step_jobs.iter().filter(|job| job.id >= author.id).filter_map(|job| job.result.as_ref()) {
            let is_new = |finding: &&String| !result.findings.contains(finding);
            result.findings.extend(Vec::from_iter(step_result.findings.iter().filter(is_new).cloned()));
            result.confidence =
                result.confidence.map(|confidence| confidence.min(step_result.confidence.unwrap_or(1.0)));
        }
        text::truncate_list(&mut result.findings, MAX_FINDINGS_BYTES);
        result
    }
}
