//! Workflow steps: shell commands, tests, worktrees, API calls, scripts and the agent step.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use utoipa::ToSchema;

use crate::output::Output;
use crate::util::config_values::{DurationSpec, Scalar};
use crate::util::validation::{ValidationError, parse, require};

/// The Beckon operations that a step can call. `comment`, `ticket_update` and `follow_up` are proposals, which are
/// subject to the guardrails.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum StepCall {
    #[serde(rename = "tickets.search")]
    #[strum(serialize = "tickets.search")]
    SearchTickets,
    #[serde(rename = "state.get")]
    #[strum(serialize = "state.get")]
    GetState,
    #[serde(rename = "state.set")]
    #[strum(serialize = "state.set")]
    SetState,
    Comment,
    TicketUpdate,
    FollowUp,
}

impl StepCall {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

/// One step. It has exactly one of `run`, `test`, `worktree`, `conflicts`, `call`, `script` and `agent`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct WorkflowStep {
    /// A shell command. It is never a template: inputs reach it as `BECKON_INPUT_NAME`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    /// A test command, or `true` for the repository's default test command.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub test: Option<Scalar>,
    /// Creates a worktree that persists after the job, on a new branch with this name prefix.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub worktree: Option<String>,
    /// Fails if merging with this branch would conflict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conflicts: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<StepCall>,
    /// A TypeScript module.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub script: Option<String>,
    /// `true` runs the agent on the workflow's prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub agent: bool,
    /// The arguments of a `call`.
    #[serde(skip_serializing_if = "Map::is_empty")]
    #[schema(value_type = Object)]
    pub with: Map<String, Value>,
    /// The hosts that a `script` may send requests to.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<String>,
    /// A command's working directory.
    #[serde(rename = "in", skip_serializing_if = "Option::is_none")]
    pub working_directory: Option<String>,
    /// A file that the step's output is written to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub save: Option<String>,
    /// Five minutes unless set; thirty minutes for `test`.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub timeout: Option<DurationSpec>,
    /// Later steps run even if this one fails.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub may_fail: bool,
}

impl WorkflowStep {
    pub fn validate(&self) -> Result<(), ValidationError> {
        self.validate_single_kind()?;
        for command in self.run.iter().chain(self.test.as_ref().map(|command| &command.0)) {
            let problem = "is not a template; an input is in the variable BECKON_INPUT_NAME, where it stays data";
            require(!command.replace(' ', "").contains("{{inputs"), "run", problem)?;
        }
        for (field, branch) in [("worktree", &self.worktree), ("conflicts", &self.conflicts)] {
            let problem = "is not a valid branch name; use letters, digits, `-`, `_`, `.` and `/`";
            require(branch.as_deref().is_none_or(is_branch_name), field, problem)?;
        }
        self.validate_options()?;
        self.build_proposal("an earlier step's output").transpose().map_err(|error| error.with_parent("with"))?;
        let needs_key = matches!(self.call, Some(StepCall::GetState | StepCall::SetState));
        require(!needs_key || self.with.get("key").is_some_and(Value::is_string), "with.key", "is required")?;
        if let Some(source) = &self.script {
            beckon_script::compile(source).map_err(|problem| ValidationError::new("script", problem))?;
        }
        Ok(())
    }

    fn validate_single_kind(&self) -> Result<(), ValidationError> {
        let test = self.test.as_ref().map(|command| &command.0);
        let texts = [self.run.as_ref(), test, self.worktree.as_ref(), self.conflicts.as_ref(), self.script.as_ref()];
        let kind_count = texts.into_iter().flatten().filter(|text| !text.trim().is_empty()).count()
            + usize::from(self.call.is_some())
            + usize::from(self.agent);
        let problem = "a step has exactly one of run, test, worktree, conflicts, call, script and `agent: true`";
        require(kind_count == 1, "", problem)
    }

    /// Validates the fields that only apply to some kinds of step.
    fn validate_options(&self) -> Result<(), ValidationError> {
        let is_command = self.run.is_some() || self.test.is_some();
        require(self.working_directory.is_none() || is_command, "in", "only applies to `run` and `test`")?;
        require(self.with.is_empty() || self.call.is_some(), "with", "only applies to `call`")?;
        require(self.hosts.is_empty() || self.script.is_some(), "hosts", "only applies to `script`")?;
        let is_host = |host: &String| !host.is_empty() && !host.contains(['/', '*', ' ']);
        require(self.hosts.iter().all(is_host), "hosts", "list hosts such as api.acme.example")?;
        require(!self.agent || self.timeout.is_none(), "timeout", "an agent's limit is `session.stop_after`")?;
        self.timeout.as_ref().map_or(Ok(()), |timeout| timeout.validate_timeout("timeout"))
    }

    /// The output that a proposing `call` produces. `body` defaults to `previous_output`.
    pub fn build_proposal(&self, previous_output: &str) -> Option<Result<Output, ValidationError>> {
        let kind =
            self.call.filter(|call| matches!(call, StepCall::Comment | StepCall::TicketUpdate | StepCall::FollowUp))?;
        let mut fields = self.with.clone();
        fields.insert("kind".to_owned(), kind.as_str().into());
        fields.entry("body").or_insert(previous_output.into());
        Some(parse(fields.into()).and_then(Output::normalize))
    }
}

fn is_branch_name(name: &str) -> bool {
    name.starts_with(char::is_alphanumeric)
        && !name.contains("..")
        && name.chars().all(|c| c.is_alphanumeric() || "-_./".contains(c))
}
