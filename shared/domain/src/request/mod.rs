//! Natural-language requests. The model proposes an action; only an action that the user is allowed to start is
//! started.
//!
//! This module is independent of providers. A ticket's comment and a chat message go through the same steps.

mod decision;
pub mod llm;
mod permissions;
mod question;
mod reply;

use serde::{Deserialize, Serialize};

pub use self::decision::{Confirmation, Decision, decide_from_answer, decide_from_proposal, decide_without_model};
pub use self::permissions::{
    AllowedAction, AllowedActionInput, AllowedActionSummary, DenialReason, RequestLocation, Requester, list_actions,
    list_allowed_actions,
};
pub use self::question::{Choice, ExpectedAnswer, MenuReason, Question};
pub use self::reply::{Reply, RequestOutcome, compose_reply};
use crate::Time;
use crate::delivery::outcome::StartedWork;
use crate::event::Membership;
use crate::id::RequestId;
use crate::origin::JobOrigin;
pub use crate::origin::UserRequest;
use crate::ticket::Ticket;

/// The maximum size of a request's text that is stored and sent to a model.
pub const MAX_TEXT_BYTES: usize = 8 * 1024;

/// One comment, label or message to decide on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    #[serde(rename = "asked")]
    pub user_request: UserRequest,
    /// Its rule, delivery and comment.
    #[serde(rename = "cause")]
    pub origin: JobOrigin,
    /// The id of its row in the rule's log.
    #[serde(rename = "logged_as")]
    pub log_entry_id: String,
    #[serde(rename = "standing")]
    pub membership: Membership,
    pub ticket: Option<Ticket>,
    pub seen_at: Time,
    /// The question that the request answers, if any.
    #[serde(rename = "answers")]
    pub answered_question: Option<Question>,
    /// When the model call for the decision was started. The call is never repeated.
    pub called_at: Option<Time>,
    /// Whether the model call for the summary was started. The call is never repeated.
    pub summarised: bool,
    /// The description of the decision, once it is made.
    pub decided: Option<String>,
    pub started: StartedWork,
}

/// The state of one user's conversation with Beckon on one ticket or chat thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConversationState {
    pub conversation: String,
    pub person: String,
    /// The user's latest request. An earlier request that is decided later cannot ask a question.
    pub latest: RequestId,
    pub latest_at: Time,
    pub question: Option<Question>,
}

impl ConversationState {
    /// The question that a message received at `received_at` could answer.
    pub fn get_open_question(&self, received_at: Time) -> Option<&Question> {
        self.question.as_ref().filter(|question| question.asked_at <= received_at && received_at < question.until)
    }
}

#[cfg(test)]
mod tests;
