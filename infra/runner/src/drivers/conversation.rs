//! The stored id and totals of an agent's conversation, with which a later job resumes it.

use std::path::{Path, PathBuf};

use anyhow::Result;
use beckon_domain::spend::Usage;
use serde::{Deserialize, Serialize};

use crate::execution::JobExecution;
use crate::util::hash_to_file_name;

/// An agent reports its cost, and Codex also its tokens, as totals since the start of the conversation.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct ConversationState {
    pub id: String,
    pub cost: f64,
    pub usage: Usage,
}

/// There is one file for each driver, working directory and thread.
pub struct ConversationFile(PathBuf);

impl ConversationFile {
    pub fn new(execution: &JobExecution<'_>, working_directory: &Path) -> Self {
        let runner = execution.host.runner;
        let key = format!("{:?} {working_directory:?} {}", runner.driver, execution.plan.thread);
        Self(runner.data_directory.join("conversations").join(hash_to_file_name(&key)))
    }

    /// Ignores an id that the agent's program could parse as an option.
    pub fn load(&self) -> Option<ConversationState> {
        let state: ConversationState = serde_json::from_slice(&std::fs::read(&self.0).ok()?).ok()?;
        state.id.starts_with(char::is_alphanumeric).then_some(state)
    }

    pub fn save(&self, state: &ConversationState) -> Result<()> {
        std::fs::create_dir_all(self.0.parent().unwrap_or(&self.0))?;
        Ok(std::fs::write(&self.0, serde_json::to_vec(state)?)?)
    }
}
