//! The ticket that a playbook works on, with its options. A task holds one while it is pending, and a run while it
//! executes.

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::config::Config;
use crate::config::resources::{Action, Approval, RunVia, SKIP_ROUTE};
use crate::origin::JobOrigin;
use crate::ticket::Ticket;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Assignment {
    pub ticket: Ticket,
    /// The provider's timestamp of the last event that `ticket` reflects. It is never compared with Beckon's clock.
    pub seen_at: Time,
    #[serde(rename = "cause")]
    pub origin: JobOrigin,
    pub workspace: Option<String>,
    /// An admin chose the workspace, so configuration changes do not re-resolve it.
    #[serde(rename = "pinned")]
    pub is_workspace_pinned: bool,
    pub hint: Option<String>,
    pub effort: Option<String>,
    pub sync_status: bool,
    pub validate: bool,
}

/// A playbook action applied to a ticket.
#[derive(Clone, Debug, PartialEq)]
pub struct PlaybookDraft {
    pub assignment: Assignment,
    /// `None` when an admin has to assign one.
    pub playbook: Option<String>,
    /// The action named the playbook, so no route was applied.
    pub is_playbook_explicit: bool,
    /// Why the task needs approval, if it does.
    pub hold_reason: Option<String>,
    pub bypasses_pool: bool,
}

impl PlaybookDraft {
    /// `None` when the ticket's type is routed to `skip`.
    pub fn new(config: &Config, action: &Action, ticket: &Ticket, seen_at: Time, origin: JobOrigin) -> Option<Self> {
        let playbook = action.playbook.as_ref().or_else(|| config.settings.find_route(ticket)).cloned();
        let assignment = Assignment {
            workspace: config.resolve_workspace(origin.rule.as_deref(), Some(ticket)).map(|saved| saved.name.clone()),
            ticket: ticket.clone(),
            seen_at,
            is_workspace_pinned: false,
            origin,
            hint: action.hint.clone(),
            effort: action.get_effort_tier().cloned(),
            sync_status: action.sync_status.unwrap_or(true),
            validate: action.validate.unwrap_or(true),
        };
        let hold_reason = (action.approval == Some(Approval::Hold)).then(|| "It is held for approval.".to_owned());
        let bypasses_pool = action.run_via == Some(RunVia::Immediately);
        (playbook.as_deref() != Some(SKIP_ROUTE)).then_some(Self {
            assignment,
            playbook,
            is_playbook_explicit: action.playbook.is_some(),
            hold_reason,
            bypasses_pool,
        })
    }

    /// The playbook to run now, if the task pool is bypassed.
    pub fn get_immediate_playbook(&self) -> Option<&String> {
        self.playbook.as_ref().filter(|_| self.bypasses_pool && self.hold_reason.is_none())
    }
}
