//! The interfaces that providers implement and the engine calls.
//!
//! Every source implements [`WebhookSource`]. One with tickets also implements [`TrackerProvider`], whose client is an
//! [`IssueTracker`] and optionally a [`Poller`], a [`CodeHost`] and [`AgentSessions`]. A chat implements
//! [`ChatProvider`], whose client is a [`ChatService`].

mod agent_sessions;
mod chat;
mod code_host;
mod issue_tracker;
mod poller;
mod status_transition;
mod webhook_source;

pub use agent_sessions::{AgentActivityKind, AgentSessions};
pub use chat::{ChatAddress, ChatProvider, ChatService};
pub use code_host::{CodeHost, PullRequestDraft, RepositoryAccess};
pub(crate) use issue_tracker::require_watched;
pub use issue_tracker::{IssueTracker, LookupKind, MAX_OPEN_TICKETS, TicketRef, TrackerProvider};
pub use poller::{PollPage, PollRequest, Poller};
pub use status_transition::StatusTransition;
pub(crate) use status_transition::{Status, StatusCategory};
pub use webhook_source::{ParsedWebhook, TokenError, TokenRequest, TokenVerifier, WebhookSource};
