//! Beckon's decisions, as plain functions from state, input and time to new state.
//!
//! Nothing here does I/O, awaits or reads a clock, so the same code decides on AWS, locally and in tests.
//!
//! A module imports only from its own row, to its left, and from the rows above:
//!
//! | Layer | Modules |
//! |---|---|
//! | Basics | [`util`], [`id`], [`states`], [`output`], `report_footer`, [`uptime`], [`circuit_breaker`] |
//! | Input | [`providers`], [`ticket`], [`event`], [`code_host`] |
//! | Configuration | [`prompt_template`], [`condition`], [`trigger`], [`config`] |
//! | Received events | [`delivery`], [`polling`] |
//! | Work | [`origin`], [`spend`], [`job`], [`playbook`], [`pull_request`], [`ticket_state`], [`rule`] |
//! | Replies | [`report`], [`request`] |
//! | Top level | [`matching`], [`authoring`], [`maintenance`] |

pub mod authoring;
pub mod circuit_breaker;
pub mod code_host;
pub mod condition;
pub mod config;
pub mod delivery;
pub mod event;
pub mod id;
pub mod job;
pub mod maintenance;
pub mod matching;
pub mod origin;
pub mod output;
pub mod playbook;
pub mod polling;
pub mod prompt_template;
pub mod providers;
pub mod pull_request;
pub mod report;
mod report_footer;
pub mod request;
pub mod rule;
pub mod spend;
pub mod states;
#[cfg(test)]
mod test_support;
pub mod ticket;
pub mod ticket_state;
pub mod trigger;
pub mod uptime;
pub mod util;

pub use util::time::Time;
pub use util::validation::ValidationError;
