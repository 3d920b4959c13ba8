//! Operating a saved rule: pauses, budgets and alerts, its log and execution history, and its key-value state.

pub mod alerts;
mod controls;
mod history;
mod state;

pub use controls::ControlService;
pub use history::RuleHistoryService;
pub use state::{RuleStateService, StateAccessor};
