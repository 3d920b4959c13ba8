//! The result that an agent reports for a job.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ValidationError;
use crate::states::RunOutcome;
use crate::util::config_values::Scalar;
use crate::util::string_enum::impl_string_enum;
use crate::util::text;
use crate::util::validation::require;

const MAX_OUTPUTS: usize = 10;
/// Shared equally by the bodies of all outputs.
const MAX_OUTPUT_BODIES_BYTES: usize = 32 * 1024;
/// Shared equally by the bodies of all replies.
const MAX_REPLY_BODIES_BYTES: usize = 24 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Verdict {
    Succeeded,
    Failed,
    /// The job waits for an answer to `question`, and is then run again with it.
    NeedsInput,
}

impl_string_enum!(Verdict);

/// What an agent reports. Fields that Beckon does not know are ignored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct JobResult {
    pub verdict: Verdict,
    #[serde(default)]
    pub summary: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub question: Option<String>,
    /// `no_action` or `escalated` ends the job's run with that outcome.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub outcome: Option<RunOutcome>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub findings: Vec<String>,
    /// What should happen next.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next: Option<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pull_requests: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<String>,
    /// The outputs that it proposes for publishing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub outputs: Vec<super::Output>,
    /// A follow-up's replies to the review threads in its prompt.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<ThreadReply>,
    /// From 0 to 1.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub confidence: Option<f64>,
    /// In US dollars.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<f64>,
    /// Priced from the settings when there is no `cost`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub usage: Option<crate::spend::Usage>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ThreadReply {
    /// The thread's id.
    pub thread: Scalar,
    pub body: String,
}

impl JobResult {
    pub const COST_RANGE: std::ops::RangeInclusive<f64> = 0.0..=1e6;

    pub fn new(verdict: Verdict, summary: impl Into<String>) -> Self {
        Self {
            verdict,
            summary: summary.into(),
            question: None,
            outcome: None,
            findings: Vec::new(),
            next: None,
            pull_requests: Vec::new(),
            files: Vec::new(),
            outputs: Vec::new(),
            replies: Vec::new(),
            confidence: None,
            cost: None,
            usage: None,
        }
    }

    /// Validates the result, and truncates it to what a job can store. Rejecting a long result would discard finished
    /// work.
    pub fn normalize(mut self) -> Result<Self, ValidationError> {
        // Only the run's later steps can determine that the ticket is resolved.
        self.outcome.take_if(|outcome| *outcome == RunOutcome::Resolved);
        self.validate()?;
        let max_body_bytes = MAX_OUTPUT_BODIES_BYTES / self.outputs.len().max(1);
        for (index, output) in self.outputs.iter_mut().enumerate() {
            if let Some(body) = &mut output.body {
                text::truncate(body, max_body_bytes);
            }
            *output = output.clone().normalize().map_err(|error| error.with_parent(&format!("outputs[{index}]")))?;
        }
        self.truncate_text();
        Ok(self)
    }

    fn validate(&self) -> Result<(), ValidationError> {
        if let Some(confidence) = self.confidence.filter(|confidence| !(0.0..=1.0).contains(confidence)) {
            return Err(ValidationError::new("confidence", format!("is {confidence:?}; use 0 to 1")));
        }
        if let Some(cost) = self.cost.filter(|cost| !Self::COST_RANGE.contains(cost)) {
            return Err(ValidationError::new("cost", format!("is {cost:?}; use 0 to 1,000,000")));
        }
        let has_question = self.question.as_ref().is_some_and(|question| !question.trim().is_empty());
        let needs_question = self.verdict == Verdict::NeedsInput;
        require(has_question || !needs_question, "question", "is required with the verdict needs_input")?;
        let is_valid_outcome = matches!(self.outcome, None | Some(RunOutcome::NoAction | RunOutcome::Escalated));
        require(is_valid_outcome, "outcome", "use no_action or escalated; a failed validation is what causes rework")?;
        let output_count = self.outputs.len();
        require(
            output_count <= MAX_OUTPUTS,
            "outputs",
            format!("has {output_count} items; propose at most {MAX_OUTPUTS}"),
        )
    }

    fn truncate_text(&mut self) {
        if let Some(model) = self.usage.as_mut().and_then(|usage| usage.model.as_mut()) {
            text::truncate(model, 200);
        }
        if let Some(question) = &mut self.question {
            text::truncate(question, 4 * 1024);
        }
        if let Some(next) = &mut self.next {
            text::truncate(next, 2 * 1024);
        }
        text::truncate(&mut self.summary, 32 * 1024);
        text::truncate_list(&mut self.findings, 16 * 1024);
        text::truncate_list(&mut self.files, 12 * 1024);
        text::truncate_list(&mut self.pull_requests, 4 * 1024);
        self.replies.truncate(super::FollowUpTarget::MAX_THREADS);
        let max_reply_bytes = MAX_REPLY_BODIES_BYTES / self.replies.len().max(1);
        for reply in &mut self.replies {
            text::truncate(&mut reply.thread.0, 100);
            text::truncate(&mut reply.body, max_reply_bytes);
        }
    }
}
