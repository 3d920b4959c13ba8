//! Combines the result of a workflow or a pipeline with those of its jobs.

use beckon_domain::code_host::{Check, CheckState};
use beckon_domain::util::text;
use serde_json::Value;

use crate::common::json::JsonExt;

const MAX_NAME_BYTES: usize = 250;
const MAX_OUTPUT_BYTES: usize = 8000;

/// Builds a check whose output consists of the non-empty strings in `output_parts`.
pub fn build_check(name: &str, state: CheckState, url: &Value, output_parts: &[&Value]) -> Check {
    let parts: Vec<_> = output_parts.iter().map(|part| part.str_or_empty().trim()).collect();
    let mut output = parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n\n");
    text::truncate(&mut output, MAX_OUTPUT_BYTES);
    let url = url.as_str().filter(|url| !url.is_empty()).map(str::to_owned);
    Check { name: text::to_single_line(name, MAX_NAME_BYTES), state, url, output, log_id: None }
}

/// Adds `parent`, the workflow or pipeline of `jobs`, unless a job accounts for its state. None does if the next job
/// has not been created yet, or if the configuration is invalid.
pub fn add_parent_check(mut jobs: Vec<Check>, parent: Check) -> Vec<Check> {
    let accounts_for_parent = |job: &Check| match parent.state {
        CheckState::Passed => true,
        CheckState::Pending => job.state == CheckState::Pending,
        CheckState::Failed | CheckState::Inconclusive => {
            matches!(job.state, CheckState::Failed | CheckState::Inconclusive)
        }
    };
    if !jobs.iter().any(accounts_for_parent) {
        jobs.push(parent);
    }
    jobs
}
