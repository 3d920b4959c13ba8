//! Natural-language requests, and evaluations of the model that decides them.

use beckon_domain::Time;
use beckon_domain::delivery::outcome::StartedWork;
use beckon_domain::id::RequestId;
use beckon_domain::request::llm::TicketFacts;
use beckon_domain::request::{AllowedAction, Decision, Request};
use beckon_domain::spend::Usage;
use beckon_domain::ticket::{Named, TicketBrief};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::reports::ReportView;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Request)]
pub struct RequestView {
    #[schema(value_type = u64)]
    pub id: RequestId,
    /// Null until the request has been decided.
    pub decision: Option<String>,
    pub text: String,
    pub person: Named,
    pub connection: String,
    pub rule: Option<String>,
    pub ticket: Option<TicketBrief>,
    pub started: StartedWork,
    pub created_at: Time,
    /// Omitted from lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reports: Option<Vec<ReportView>>,
}

impl From<Request> for RequestView {
    fn from(request: Request) -> Self {
        Self {
            id: request.user_request.request,
            decision: request.decided,
            text: request.user_request.text,
            person: request.user_request.person,
            connection: request.user_request.connection,
            rule: request.origin.rule,
            ticket: request.ticket.map(|ticket| ticket.to_brief()),
            started: request.started,
            created_at: request.user_request.at,
            reports: None,
        }
    }
}

/// A request for the model to decide, without starting any work.
#[derive(Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ModelEvaluation {
    pub request: String,
    pub actions: Vec<AllowedAction>,
    pub ticket: Option<TicketFacts>,
    pub last_reply: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct ModelEvaluationResult {
    pub decision: Decision,
    /// Why the model gave no usable response.
    pub problem: Option<String>,
    /// Null if no model was called.
    pub usage: Option<Usage>,
    pub cost: Option<f64>,
}
