//! What a request may start under one configuration, and the decision that follows from that.

use beckon_domain::config::Config;
use beckon_domain::config::resources::{Action, ActionKind};
use beckon_domain::request::llm::Proposal;
use beckon_domain::request::{
    AllowedAction, Confirmation, Decision, DenialReason, MenuReason, Request, RequestLocation, Requester,
    decide_from_answer, decide_from_proposal, decide_without_model, list_allowed_actions,
};

use crate::Result;

pub struct RequestPolicy {
    /// The action of the request's rule. The default if that rule is deleted, disabled or no longer decides.
    pub action: Action,
    pub workspace: Option<String>,
    pub allowed_actions: Result<Vec<AllowedAction>, DenialReason>,
}

impl RequestPolicy {
    pub fn new(config: &Config, request: &Request) -> Self {
        let Request { user_request, origin, ticket, membership, .. } = request;
        let rule = origin.rule.as_ref().and_then(|name| config.get_rule(name));
        let rule = rule.filter(|rule| rule.spec.enabled && rule.spec.action.kind == ActionKind::Decide);
        let workspace = rule.as_ref().and_then(|rule| config.resolve_workspace(Some(&rule.name), ticket.as_ref()));
        let requester =
            Requester { connection: &user_request.connection, account: &user_request.person, membership: *membership };
        let location = if ticket.is_some() { RequestLocation::Ticket } else { RequestLocation::Chat };
        Self {
            action: rule.map(|rule| rule.spec.action.clone()).unwrap_or_default(),
            workspace: workspace.map(|saved| saved.name.clone()),
            allowed_actions: list_allowed_actions(config, workspace.map(|saved| &saved.spec), requester, location),
        }
    }

    /// `None` if the decision needs the model.
    pub fn decide_without_model(&self, request: &Request, actions: &[AllowedAction]) -> Option<Decision> {
        let text = &request.user_request.text;
        match &request.answered_question {
            Some(question) => {
                Some(decide_from_answer(question, text, actions, Confirmation::from_action(&self.action)))
            }
            None => decide_without_model(text, actions, Confirmation::from_action(&self.action)),
        }
    }

    pub fn decide(&self, request: &Request, actions: &[AllowedAction], response: &ModelResponse) -> Decision {
        self.decide_without_model(request, actions).unwrap_or_else(|| {
            let proposal = response.proposal.as_ref().map_err(|reason| *reason);
            decide_from_proposal(proposal, actions, Confirmation::from_action(&self.action))
        })
    }
}

/// The result of the model call for a request.
pub struct ModelResponse {
    /// Without a proposal, the requester is shown a menu.
    pub proposal: Result<Proposal, MenuReason>,
    pub error_message: Option<String>,
}

impl ModelResponse {
    pub fn without_proposal(reason: MenuReason) -> Self {
        Self { proposal: Err(reason), error_message: None }
    }
}
