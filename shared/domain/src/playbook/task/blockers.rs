//! A task's blockers: the tickets that must be resolved first, from the tracker's links or added by an admin.

use serde::{Deserialize, Serialize};

use super::{Task, TaskState};
use crate::Time;
use crate::id::TicketId;
use crate::playbook::InvalidTransition;
use crate::playbook::assignment::Assignment;
use crate::ticket::{Link, Ticket};
use crate::util::text;

/// Each blocker is a condition of the transaction that starts the task, and a transaction has a size limit.
pub const MAX_BLOCKERS: usize = 32;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Blocker {
    pub ticket: TicketId,
    pub link: Link,
    /// The provider's timestamp of the state in `link`.
    pub seen_at: Time,
    /// An admin added it, so a change in the tracker does not remove it.
    #[serde(rename = "by_hand")]
    pub is_manual: bool,
    /// It blocked the task at the last check. Only then is the task registered as a dependant of its ticket.
    pub open: bool,
}

impl Task {
    pub fn list_open_blockers(&self) -> impl Iterator<Item = &Blocker> {
        self.blockers.iter().filter(|blocker| blocker.open)
    }

    /// Replaces the blockers that came from the tracker with the ticket's current links, open ones first.
    pub(super) fn sync_blockers(&mut self) {
        let Assignment { ticket, seen_at, .. } = &self.assignment;
        let (mut blockers, previous_blockers): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.blockers).into_iter().partition(|blocker| blocker.is_manual);
        let mut links: Vec<_> = ticket.blockers.iter().collect();
        links.sort_by_key(|link| link.closed);
        for link in links {
            let identity = ticket.get_sibling_identity(&link.id);
            if self.waived.contains(&identity) || blockers.iter().any(|blocker| blocker.ticket == identity) {
                continue;
            }
            if blockers.len() < MAX_BLOCKERS {
                let open = previous_blockers.iter().any(|blocker| blocker.ticket == identity && blocker.open);
                blockers.push(Blocker {
                    ticket: identity,
                    link: link.clone(),
                    seen_at: *seen_at,
                    is_manual: false,
                    open,
                });
            } else if !link.closed && self.state == TaskState::Waiting {
                self.state = TaskState::NeedsApproval;
                self.note = Some(format!("It has more than {MAX_BLOCKERS} open blockers; only those are followed."));
            }
        }
        self.blockers = blockers;
    }

    pub fn add_blocker(&mut self, blocking_ticket: &Ticket) -> Result<(), InvalidTransition> {
        self.require_transition(self.state.is_pending(), "blocked")?;
        let ticket = blocking_ticket.identity();
        self.waived.retain(|waived| *waived != ticket);
        if let Some(existing) = self.blockers.iter_mut().find(|blocker| blocker.ticket == ticket) {
            existing.is_manual = true;
        } else if self.blockers.len() < MAX_BLOCKERS {
            let link = Link {
                id: blocking_ticket.id.clone(),
                key: blocking_ticket.key.clone(),
                closed: blocking_ticket.closed,
            };
            self.blockers.push(Blocker {
                ticket,
                link,
                seen_at: self.assignment.seen_at,
                is_manual: true,
                open: false,
            });
        } else {
            return Err(InvalidTransition(format!(
                "task {} already has the maximum of {MAX_BLOCKERS} blockers",
                self.id
            )));
        }
        Ok(())
    }

    /// Removes a blocker, and prevents the tracker from adding it again.
    pub fn remove_blocker(&mut self, key: &str) -> Result<(), InvalidTransition> {
        let index = self.blockers.iter().position(|blocker| text::eq_ignore_case(&blocker.link.key, key));
        let index = index.ok_or_else(|| {
            InvalidTransition(format!("{} does not block task {}", text::to_single_line(key, 100), self.id))
        })?;
        self.waived.push(self.blockers.remove(index).ticket);
        Ok(())
    }
}
