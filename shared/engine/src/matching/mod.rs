//! Matching events against rules and committing the results, including daily caps, debouncing, lookups and holds.

mod apply_decisions;
mod batch;
pub mod daily_cap;
pub mod debounce;
mod enrichment;
pub mod evaluation;
mod held_events;
mod held_reader;
mod last_event;
mod pull_request_events;
mod replay;
mod sequencer;
mod ticket_batch;

pub use batch::Matcher;
pub use enrichment::{EnrichmentService, LookupAttempt};
pub use held_events::HeldEventService;
pub use replay::ReplayService;
pub use sequencer::BatchSequencer;
