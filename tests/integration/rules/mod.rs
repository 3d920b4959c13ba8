//! Rule matching, limits, schedules and diagnostics.

pub mod builtin_workflows;
pub mod diagnostics;
pub mod enrichment;
pub mod held_events;
pub mod limits;
pub mod matching;
pub mod schedules;
pub mod ticket_fields;
