//! Receiving events: webhooks are verified, parsed and enqueued, and providers are polled for the rest.

pub mod backpressure;
pub mod events_queue;
mod polling;
mod rejections;
mod verification;
mod webhook;

pub use polling::PollingService;
pub use rejections::RejectionLog;
pub use verification::WebhookAuthenticator;
pub use webhook::IngressService;

/// The maximum depth of arrays and objects in an inbound JSON body.
const MAX_NESTING_DEPTH: usize = 100;
