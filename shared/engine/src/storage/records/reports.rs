//! Records of conversations with people: requests, conversation state, reports and the last reply.

use beckon_domain::Time;
use beckon_domain::report::{REPLY_WINDOW, Report, ReportDeliveryState};
use beckon_domain::request::{ConversationState, Request};
use beckon_domain::util::time::days;
use serde::{Deserialize, Serialize};

use crate::ports::{Index, Key};
use crate::storage::{Partition, Record, Retention, keys};

impl Record for Request {
    fn key(&self) -> Key {
        keys::request_key(self.user_request.request)
    }

    fn index_entries(&self) -> Vec<(Index, Key)> {
        let ticket_key = self.ticket.as_ref().map(|ticket| ticket.key.as_str());
        let values = [(Index::Rule, self.origin.rule.as_deref()), (Index::Ticket, ticket_key)];
        keys::build_index_entries(&self.key(), values)
    }

    fn expires_at(&self, retention: Retention) -> Option<Time> {
        Some(self.user_request.at + retention.work)
    }
}

impl Record for ConversationState {
    fn key(&self) -> Key {
        keys::conversation_key(&self.conversation, &self.person)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.question.as_ref().map_or(self.latest_at, |question| question.until) + days(1))
    }
}

impl Record for Report {
    fn key(&self) -> Key {
        Key::new(keys::report_partition(self.subject), &self.id)
    }

    /// Only pending and failed reports are indexed.
    fn index_entries(&self) -> Vec<(Index, Key)> {
        let is_indexed = matches!(self.state, ReportDeliveryState::Pending | ReportDeliveryState::Failed);
        let state = is_indexed.then(|| self.state.as_str());
        keys::build_index_entries(&Key::new(Partition::Report, &self.id), [(Index::State, state)])
    }

    fn expires_at(&self, retention: Retention) -> Option<Time> {
        Some(self.created_at + retention.work)
    }
}

/// The last `done` report in a conversation. The decider passes it to the model as context for the next request.
#[derive(Serialize, Deserialize)]
pub struct LastReply {
    pub conversation: String,
    pub text: String,
    pub at: Time,
}

impl Record for LastReply {
    fn key(&self) -> Key {
        keys::last_reply_key(&self.conversation)
    }

    fn expires_at(&self, _: Retention) -> Option<Time> {
        Some(self.at + REPLY_WINDOW)
    }
}
