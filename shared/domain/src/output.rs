//! The outputs that an agent or a workflow step proposes: comments, ticket updates, follow-ups and pull requests.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::ValidationError;
use crate::util::string_enum::impl_string_enum;
use crate::util::text;
use crate::util::validation::require;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum OutputKind {
    Comment,
    /// A `status`, a `label` or both.
    TicketUpdate,
    /// A job of `workflow`, whose prompt includes this job's result.
    FollowUp,
    /// A draft pull request, from the job's commits.
    PullRequest,
    /// Stored with the job, and not published.
    Evidence,
}

impl_string_enum!(OutputKind);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Output {
    pub kind: OutputKind,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub body: Option<String>,
    /// For a pull request: why the change is needed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<String>,
    /// For a pull request: the checks that were run, each with its result.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub checks: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workflow: Option<String>,
}

impl Output {
    pub fn new_pull_request(title: &str, body: &str) -> Self {
        Self {
            kind: OutputKind::PullRequest,
            title: Some(text::to_single_line(title, 200)),
            body: Some(body.to_owned()),
            cause: None,
            checks: Vec::new(),
            status: None,
            label: None,
            workflow: None,
        }
    }

    pub fn normalize(mut self) -> Result<Self, ValidationError> {
        for field in [&mut self.title, &mut self.status, &mut self.label, &mut self.workflow] {
            *field = field.as_ref().map(|text| text::to_single_line(text, 200)).filter(|text| !text.is_empty());
        }
        if let Some(cause) = &mut self.cause {
            text::truncate(cause, 2 * 1024);
        }
        text::truncate_list(&mut self.checks, 2 * 1024);
        let (field, value) = match self.kind {
            OutputKind::Comment | OutputKind::Evidence => ("body", self.body.as_ref()),
            OutputKind::TicketUpdate => ("status", self.status.as_ref().or(self.label.as_ref())),
            OutputKind::FollowUp => ("workflow", self.workflow.as_ref()),
            OutputKind::PullRequest => ("title", self.title.as_ref()),
        };
        require(value.is_some_and(|text| !text.trim().is_empty()), field, format!("is required for {}", self.kind))?;
        Ok(self)
    }
}
