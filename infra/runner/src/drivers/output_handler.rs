//! Passing each line of an agent's output to the event parser of its driver.

use serde_json::Value;

use super::output_parser::{AgentOutputParser, TurnEnd};
use super::{acp, claude, codex, gemini};
use crate::config::Driver;
use crate::execution::spend::Spend;
use crate::process::{OutputHandler, StopRequest, WorkStatus};

impl OutputHandler for AgentOutputParser<'_> {
    fn handle_stdout(&mut self, lines: &str) -> String {
        let entries = lines.lines().map(|line| match (serde_json::from_str::<Value>(line), self.driver) {
            (Err(_), _) | (_, Driver::Command) => self.handle_stderr(line),
            (Ok(event), Driver::Claude) => claude::parse_event(self, &event),
            (Ok(event), Driver::Codex) => codex::parse_event(self, &event),
            (Ok(event), Driver::Gemini) => gemini::parse_event(self, &event),
            (Ok(event), Driver::Acp) => acp::parse_event(self, event),
        });
        entries.filter(|entry| !entry.trim().is_empty()).collect::<Vec<_>>().join("\n")
    }

    fn handle_stderr(&mut self, lines: &str) -> String {
        self.stderr_tail.handle_stdout(lines)
    }

    fn merges_streams(&self) -> bool {
        false
    }

    fn take_pending_input(&mut self) -> Option<String> {
        let is_interactive = self.driver == Driver::Acp;
        is_interactive.then(|| self.pending_messages.drain(..).map(|message| format!("{message}\n")).collect())
    }

    fn is_busy(&self) -> bool {
        !self.running_tools.is_empty()
    }

    fn get_stop_request(&self) -> Option<StopRequest> {
        if let Some(max_cost) = self.get_exceeded_max_cost() {
            return Some(StopRequest::SpendCapExceeded { max_cost });
        }
        // An ACP agent waits for the next prompt instead of exiting.
        let is_waiting = self.driver == Driver::Acp && self.turn_end.is_some();
        (is_waiting || self.mcp_error.is_some()).then_some(StopRequest::WorkEnded)
    }

    fn get_work_status(&self) -> WorkStatus {
        if self.turn_end == Some(TurnEnd::Succeeded) { WorkStatus::Finished } else { WorkStatus::Unfinished }
    }

    fn get_spend(&self) -> Spend {
        self.compute_spend()
    }
}
