//! Tasks: tickets in the task pool, waiting for approval, for their blockers and for a run permit.

mod blockers;

use serde::{Deserialize, Serialize};

pub use self::blockers::{Blocker, MAX_BLOCKERS};
use super::InvalidTransition;
use super::assignment::{Assignment, PlaybookDraft};
use super::run::{Run, RunResult};
use crate::Time;
use crate::config::Config;
use crate::id::{RunId, TaskId, TicketId};
pub use crate::states::TaskState;
use crate::ticket::{Field, Ticket};
use crate::util::text;

pub const PRIORITY_RANGE: std::ops::RangeInclusive<i32> = -1000..=1000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: TaskId,
    pub state: TaskState,
    pub assignment: Assignment,
    pub playbook: Option<String>,
    /// An admin chooses the playbook, so neither a rule nor routing changes it.
    #[serde(rename = "picked")]
    pub is_playbook_pinned: bool,
    /// Higher starts first.
    pub priority: i32,
    pub blockers: Vec<Blocker>,
    /// The identities of the tracker's blockers that an admin has removed.
    pub waived: Vec<TicketId>,
    /// The keys of the tickets in a dependency cycle that this task is part of.
    pub cycle: Vec<String>,
    /// The number of link changes since its ticket was last read. The task cannot start until this is 0.
    #[serde(rename = "doubts")]
    pub pending_refresh_count: u32,
    /// Why it is held, or how it ended.
    pub note: Option<String>,
    /// It was cancelled because its ticket was closed, and not by an admin.
    #[serde(rename = "lapsed")]
    pub cancelled_by_ticket_close: bool,
    /// Its position in the workspace's wait queue, while it lacks only a run permit.
    #[serde(rename = "place")]
    pub queue_position: Option<QueuePosition>,
    pub run: Option<RunId>,
    pub created_at: Time,
    pub finished_at: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct QueuePosition {
    pub workspace: String,
    pub rank: String,
}

impl Task {
    pub fn new(id: TaskId, draft: PlaybookDraft, now: Time) -> Self {
        let mut task = Self {
            id,
            state: if draft.hold_reason.is_some() { TaskState::NeedsApproval } else { TaskState::Waiting },
            assignment: draft.assignment,
            playbook: draft.playbook,
            is_playbook_pinned: false,
            priority: 0,
            blockers: Vec::new(),
            waived: Vec::new(),
            cycle: Vec::new(),
            pending_refresh_count: 0,
            note: draft.hold_reason,
            cancelled_by_ticket_close: false,
            queue_position: None,
            run: None,
            created_at: now,
            finished_at: None,
        };
        task.sync_blockers();
        task
    }

    /// Applies a repeated firing of a rule, or a repeated request from an admin. Only the rule that created the task
    /// can change its options, and an admin only the options that they name. Approval, priority and manual blockers are
    /// kept.
    pub fn refresh(&mut self, draft: PlaybookDraft) {
        let PlaybookDraft { mut assignment, playbook, is_playbook_explicit, hold_reason, .. } = draft;
        let is_manual = assignment.origin.delivery.is_none();
        let replaces_options =
            self.cancelled_by_ticket_close || (!is_manual && assignment.origin.rule == self.assignment.origin.rule);
        if is_manual {
            // The ticket was just fetched, so it is at least as recent as the stored one.
            assignment.seen_at = self.assignment.seen_at;
        }
        if self.cancelled_by_ticket_close {
            self.cancelled_by_ticket_close = false;
            self.finished_at = None;
            self.state = if hold_reason.is_some() { TaskState::NeedsApproval } else { TaskState::Waiting };
            self.note = hold_reason;
        }
        if assignment.seen_at < self.assignment.seen_at {
            return;
        }
        if is_manual && is_playbook_explicit {
            self.playbook = playbook;
            self.is_playbook_pinned = true;
        } else if !self.is_playbook_pinned && (replaces_options || self.playbook.is_none()) {
            self.playbook = playbook.or(self.playbook.take());
        }
        self.update_ticket(&assignment.ticket, assignment.seen_at, assignment.origin.get_ticket_payload());
        let current = &mut self.assignment;
        if replaces_options {
            assignment.origin.ticket_payload = current.origin.get_ticket_payload().map(str::to_owned);
            *current = Assignment { ticket: current.ticket.clone(), ..assignment };
        } else if is_manual {
            current.hint = assignment.hint.or(current.hint.take());
            current.effort = assignment.effort.or(current.effort.take());
            current.sync_status &= assignment.sync_status;
            current.validate &= assignment.validate;
            if assignment.is_workspace_pinned {
                current.workspace = assignment.workspace;
                current.is_workspace_pinned = true;
            }
        }
    }

    /// Re-resolves the workspace and the playbook from `config`, which may have changed while the task was pending.
    pub fn apply_config(&mut self, config: &Config) {
        let current = &mut self.assignment;
        if !current.is_workspace_pinned {
            let workspace = config.resolve_workspace(current.origin.rule.as_deref(), Some(&current.ticket));
            current.workspace = workspace.map(|saved| saved.name.clone());
        }
        let exists = |name: &String| config.playbooks.contains_key(name);
        if self.playbook.take_if(|name| !exists(name)).is_some() {
            self.is_playbook_pinned = true;
        } else if self.playbook.is_none() && !self.is_playbook_pinned {
            self.playbook = config.settings.find_route(&current.ticket).cloned().filter(exists);
        }
    }

    /// Replaces the stored ticket, unless a later version is already stored. `payload_id` identifies the payload that
    /// holds the full text, if `ticket` was truncated.
    pub fn update_ticket(&mut self, ticket: &Ticket, seen_at: Time, payload_id: Option<&str>) {
        if seen_at >= self.assignment.seen_at {
            if payload_id.is_some() && !ticket.is_missing(Field::Description) {
                self.assignment.origin.ticket_payload = payload_id.map(str::to_owned);
            }
            let before = std::mem::replace(&mut self.assignment.ticket, ticket.clone());
            self.assignment.ticket.fill_missing_fields(&before);
            self.assignment.seen_at = seen_at;
            if !ticket.is_missing(Field::Blockers) {
                self.sync_blockers();
            }
        }
    }

    pub fn approve(&mut self) -> Result<(), InvalidTransition> {
        self.require_transition(self.state.is_pending(), "approved")?;
        self.state = TaskState::Waiting;
        self.note = None;
        Ok(())
    }

    pub fn reject(&mut self, now: Time) -> Result<(), InvalidTransition> {
        self.require_transition(self.state.is_pending(), "rejected")?;
        self.end(TaskState::Cancelled, "It was rejected.", now);
        Ok(())
    }

    /// Cancels a task that has not started. A started task is cancelled through its run.
    pub fn cancel(&mut self, now: Time) -> Result<(), InvalidTransition> {
        self.require_transition(self.state.is_pending() || self.state == TaskState::Cancelled, "cancelled")?;
        if self.state.is_pending() || std::mem::take(&mut self.cancelled_by_ticket_close) {
            self.end(TaskState::Cancelled, "It was cancelled.", now);
        }
        Ok(())
    }

    pub fn on_ticket_closed(&mut self, now: Time) {
        if self.state.is_pending() {
            self.end(TaskState::Cancelled, "Its ticket was closed.", now);
            self.cancelled_by_ticket_close = true;
        }
    }

    /// Reopening is an admin's decision to run it, so it needs no further approval.
    pub fn reopen(&mut self) -> Result<(), InvalidTransition> {
        self.require_transition(self.state.is_terminal(), "reopened")?;
        self.state = TaskState::Waiting;
        self.note = None;
        self.cancelled_by_ticket_close = false;
        self.finished_at = None;
        Ok(())
    }

    pub fn assign_playbook(&mut self, playbook: &str) -> Result<(), InvalidTransition> {
        self.require_transition(self.state.is_pending() || self.state.is_terminal(), "given another playbook")?;
        self.playbook = Some(playbook.to_owned());
        self.is_playbook_pinned = true;
        Ok(())
    }

    /// Copies the state of its own run, or ends because another run has resolved its ticket.
    pub fn on_run_changed(&mut self, run: &Run, now: Time) {
        let resolved = run.result.as_ref().is_some_and(RunResult::resolves_ticket);
        if self.run == Some(run.id) {
            self.state = run.get_task_state();
            self.finished_at = run.finished_at;
            self.cancelled_by_ticket_close = run.cancelled_by_ticket_close;
            self.note = run.result.as_ref().map(|result| result.reason.clone()).or_else(|| run.describe_wait());
        } else if resolved && self.state.is_pending() {
            self.end(TaskState::Done, &format!("Run {} resolved its ticket.", run.id), now);
        }
    }

    /// The playbook to run, if only an active run on its ticket or the lack of a run permit can still delay the task.
    pub fn get_ready_playbook(&self) -> Option<&String> {
        let is_unblocked = self.pending_refresh_count == 0 && self.list_open_blockers().next().is_none();
        self.playbook.as_ref().filter(|_| self.state == TaskState::Waiting && is_unblocked)
    }

    /// Sorts by priority, then by age. Runs that are waiting to resume sort before every task.
    pub fn get_sort_key(&self) -> String {
        format!("1/{:04}/{:012}", PRIORITY_RANGE.end() - self.priority, self.id)
    }

    /// Why the task has not started or is paused, or `None` if neither applies.
    pub fn describe_wait(&self) -> Option<String> {
        let blockers: Vec<_> = self.list_open_blockers().map(|blocker| &blocker.link.key).collect();
        Some(match (self.state, &self.queue_position) {
            (TaskState::NeedsApproval, _) => self.note.clone().unwrap_or_default(),
            (TaskState::Paused | TaskState::InReview, _) => self.note.clone()?,
            (state, _) if !state.is_pending() => return None,
            _ if self.playbook.is_none() && self.is_playbook_pinned => {
                "Its playbook was deleted; assign another.".to_owned()
            }
            _ if self.playbook.is_none() => "No playbook is routed for its type; assign one.".to_owned(),
            _ if !self.cycle.is_empty() => format!("Its blockers form a cycle: {}.", self.cycle.join(" → ")),
            _ if !blockers.is_empty() => format!("Blocked by {}.", text::format_list(&blockers)),
            _ if self.pending_refresh_count > 0 => "Its links have changed and are being read again.".to_owned(),
            (_, Some(position)) => format!("Waiting for a run permit in workspace {}.", position.workspace),
            (_, None) => "Another run is working on the ticket.".to_owned(),
        })
    }

    fn end(&mut self, state: TaskState, note: &str, now: Time) {
        self.state = state;
        self.note = Some(note.to_owned());
        self.finished_at = Some(now);
    }

    fn require_transition(&self, is_allowed: bool, transition: &str) -> Result<(), InvalidTransition> {
        if is_allowed {
            Ok(())
        } else {
            Err(InvalidTransition(format!("task {} is {}, so it cannot be {transition}", self.id, self.state)))
        }
    }
}

#[cfg(test)]
mod tests;
