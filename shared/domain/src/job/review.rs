//! The guardrail checks and the review that precede publishing a job's outputs and commits.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Commits, InvalidJobTransition, Job, JobResult, JobState, Output, OutputKind};
use crate::Time;
use crate::util::glob::compile_globs;
use crate::util::string_enum::impl_string_enum;
use crate::util::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum ReviewState {
    Pending,
    /// Pending because `verify` did not pass.
    VerificationRequired,
    /// It passed every guardrail, so it needed no reviewer.
    Clean,
    Approved,
    Rejected,
    Expired,
}

impl_string_enum!(ReviewState);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Review {
    pub state: ReviewState,
    /// Why a human review is required.
    pub reasons: Vec<String>,
    /// How many findings start with `critical:`, `high:`, `medium:` or `low:`, and how many are `unrated`.
    pub severities: BTreeMap<String, u32>,
    /// The job fails if it has not been reviewed by this time.
    pub until: Time,
    /// The agent that proposed the outputs. Another agent may publish them.
    pub agent: Option<String>,
    pub by: Option<String>,
    pub note: Option<String>,
}

impl Review {
    /// Describes a review that was rejected or has expired.
    pub fn describe_rejection(&self) -> String {
        match &self.by {
            Some(reviewer) => {
                format!("{reviewer} rejected what it proposed. {}", self.note.as_deref().unwrap_or_default())
                    .trim_end()
                    .to_owned()
            }
            None => "What it proposed was not reviewed within `wait_hours`.".to_owned(),
        }
    }
}

fn count_severities(findings: &[String]) -> BTreeMap<String, u32> {
    const SEVERITIES: [&str; 4] = ["critical", "high", "medium", "low"];
    let mut counts = BTreeMap::new();
    for finding in findings {
        let label = finding.trim_start_matches(['[', '*', ' ']).split([':', ']']).next().unwrap_or_default();
        let label = text::fold_case(label.trim_end_matches('*'));
        let severity = if SEVERITIES.contains(&label.as_str()) { label } else { "unrated".to_owned() };
        *counts.entry(severity).or_default() += 1;
    }
    counts
}

/// Why `commits` fail the guardrails' `paths`.
fn list_path_violations(allowed_paths: &[String], commits: &Commits) -> Vec<String> {
    let globs = compile_globs(allowed_paths.iter().map(String::as_str)).unwrap_or_default();
    let disallowed_files: Vec<_> = commits.changed.iter().filter(|file| !globs.is_match(file)).collect();
    let mut reasons = Vec::new();
    if !disallowed_files.is_empty() {
        let files = text::to_single_line(&text::format_list(&disallowed_files), 1000);
        reasons.push(format!("It changed files outside `paths`: {files}."));
    }
    if commits.unlisted > 0 {
        reasons.push("It changed too many files to check against `paths`.".to_owned());
    }
    reasons
}

impl Job {
    pub fn list_outputs(&self, kind: OutputKind) -> impl Iterator<Item = &Output> {
        self.result.iter().flat_map(|result| &result.outputs).filter(move |output| output.kind == kind)
    }

    /// Whether its outputs have passed the guardrails or were approved by a reviewer.
    pub fn is_approved(&self) -> bool {
        self.review.as_ref().is_some_and(|review| matches!(review.state, ReviewState::Clean | ReviewState::Approved))
    }

    /// The guardrails that `result` fails. If there are any, its outputs need a human review.
    pub(super) fn list_review_reasons(&self, result: &JobResult) -> Vec<String> {
        let guardrails = &self.spec.guardrails;
        let mut reasons = Vec::new();
        if guardrails.require_human == Some(true) {
            reasons.push("The guardrail `require_human` is set.".to_owned());
        }
        let threshold = guardrails.get_confidence_threshold();
        match result.confidence {
            None if threshold > 0.0 => reasons.push("The result has no `confidence`.".to_owned()),
            Some(confidence) if confidence < threshold => {
                reasons.push(format!("Its confidence of {confidence} is below {threshold}."));
            }
            _ => {}
        }
        if self.lacks_verification() {
            reasons.push("Verification did not pass.".to_owned());
        }
        if let Some(paths) = &guardrails.paths {
            reasons.extend(self.observed.list_commits().flat_map(|commits| list_path_violations(paths, commits)));
        }
        reasons.extend(self.push_restriction.clone().filter(|_| self.proposes_commits(result)));
        // The follow-up of a follow-up always needs a review, so that a chain cannot run unattended.
        let is_follow_up = self.spec.origin.proposed_by.is_some();
        let follow_ups = result.outputs.iter().filter(|output| output.kind == OutputKind::FollowUp);
        for workflow in follow_ups.filter_map(|output| output.workflow.as_ref()) {
            if is_follow_up || !guardrails.follow_ups.iter().flatten().any(|allowed| allowed == workflow) {
                reasons.push(format!("It proposes to start workflow {workflow}."));
            }
        }
        reasons
    }

    fn lacks_verification(&self) -> bool {
        // A follow-up that only replies has changed nothing to verify.
        let is_reply = self.spec.pull_request.is_some() && self.observed.commits.is_none();
        !is_reply && self.spec.guardrails.get_verify_command().is_some() && self.observed.verified != Some(true)
    }

    /// Checks a successful `result` against the guardrails. If it needs a review, that expires at `until`.
    pub(super) fn submit_result(&mut self, mut result: JobResult, now: Time, until: Time) {
        self.align_proposal_with_commits(&mut result);
        let is_published_by_job =
            |output: &Output| !matches!(output.kind, OutputKind::Evidence | OutputKind::PullRequest);
        let has_replies = self.spec.pull_request.as_ref().is_some_and(|target| target.needs_replies());
        if has_replies || self.proposes_commits(&result) || result.outputs.iter().any(is_published_by_job) {
            self.review = Some(self.build_review(self.list_review_reasons(&result), &result, until));
        }
        self.result = Some(result);
        self.await_or_apply_approval(now);
    }

    pub(super) fn build_review(&self, reasons: Vec<String>, result: &JobResult, until: Time) -> Review {
        let state = if reasons.is_empty() {
            ReviewState::Clean
        } else if self.lacks_verification() {
            ReviewState::VerificationRequired
        } else {
            ReviewState::Pending
        };
        let severities = count_severities(&result.findings);
        Review { state, reasons, severities, until, agent: self.agent.clone(), by: None, note: None }
    }

    pub(super) fn await_or_apply_approval(&mut self, now: Time) {
        if self.review.is_some() && !self.is_approved() {
            self.state = JobState::NeedsReview;
        } else {
            self.apply_approval(now);
        }
    }

    /// A pull request needs its commits pushed, so the job is queued once more for a runner to publish them.
    fn apply_approval(&mut self, now: Time) {
        if self.publishes_commits() {
            self.queue_for_publishing();
        } else {
            self.finish(JobState::Succeeded, now);
        }
    }

    pub fn decide_review(
        &mut self,
        state: ReviewState,
        reviewer: Option<&str>,
        note: Option<&str>,
        now: Time,
    ) -> Result<(), InvalidJobTransition> {
        self.require_state(JobState::NeedsReview)?;
        if let Some(review) = &mut self.review {
            review.state = state;
            review.by = reviewer.map(str::to_owned);
            review.note = note.map(|note| text::to_single_line(note, 1000));
        }
        if self.is_approved() {
            self.apply_approval(now);
        } else {
            self.finish(JobState::Failed, now);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use serde_json::json;

    use super::*;
    use crate::id::JobId;
    use crate::job::{JobDraft, JobSpec, RunnerObservations};
    use crate::util::validation::parse;

    proptest! {
        #![proptest_config(crate::test_support::seeded_config())]

        #[test]
        fn a_proposal_is_published_only_if_every_guardrail_passes(
            confidence in prop::option::of(0.0..=1.0),
            human: bool,
            verify: bool,
            verified: Option<bool>,
            file in "(src|docs|src2)/a",
        ) {
            let guardrails = parse(json!({"require_human": human, "verify": verify, "paths": ["src"]})).unwrap();
            let draft = JobDraft { spec: JobSpec { guardrails, ..JobSpec::default() }, agents: vec![None] };
            let mut job = draft.into_jobs(JobId(1), Time::default()).remove(0);
            let commits = Some(Commits { changed: vec![file.clone()], ..Commits::default() });
            job.observed = RunnerObservations { verified, commits, ..RunnerObservations::default() };
            let outputs = json!([{"kind": "comment", "body": "Hi"}]);
            let result = json!({"verdict": "succeeded", "confidence": confidence, "outputs": outputs});
            job.submit_result(parse(result).unwrap(), Time::default(), Time::default());
            let passes = confidence >= Some(0.65) && !human && (!verify || verified == Some(true)) && file == "src/a";
            prop_assert_eq!(job.state, if passes { JobState::Succeeded } else { JobState::NeedsReview });
        }
    }
}
