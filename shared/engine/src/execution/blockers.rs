//! A task's blockers: updating which are open, and detecting dependency cycles.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use beckon_domain::id::TicketId;
use beckon_domain::playbook::task::Task;

use crate::ports::Range;
use crate::storage::records::Dependent;
use crate::storage::{Db, Txn, keys};
use crate::tickets::state::{get_pending_task, read_ticket_state};
use crate::{Error, Result};

const MAX_CYCLE_SEARCH_TASKS: usize = 5000;

/// Makes the commit conditional on each blocker's state. A blocker that closes concurrently either makes the commit
/// conflict or finds this task's [`Dependent`] record.
pub async fn update_blockers(txn: &mut Txn<'_>, task: &mut Task) -> Result<()> {
    for blocker in &mut task.blockers {
        let is_open = read_ticket_state(txn, &blocker.ticket).await?.is_blocking(&blocker.link, blocker.seen_at);
        txn.require_unchanged(keys::ticket_state_key(&blocker.ticket));
        if is_open && !blocker.open {
            txn.put(&Dependent { ticket: blocker.ticket.clone(), task: task.id });
        }
        blocker.open = is_open;
    }
    task.cycle = match find_cycle(txn, task).await {
        Err(Error::Conflict(_)) => Vec::new(),
        cycle => cycle?.unwrap_or_default(),
    };
    Ok(())
}

struct VisitedTicket {
    key: String,
    /// The identity of the ticket that this one blocks on the path from the start.
    blocked_identity: TicketId,
}

/// The ticket keys on the shortest path from `task` through open blockers back to itself. Fails with
/// [`Error::Conflict`] if the breadth-first search exceeds `MAX_CYCLE_SEARCH_TASKS`.
pub async fn find_cycle(txn: &mut Txn<'_>, task: &Task) -> Result<Option<Vec<String>>> {
    let start = &task.assignment.ticket;
    let start_identity = start.identity();
    if !may_be_in_cycle(txn.db(), task, &start_identity).await? {
        return Ok(None);
    }
    let mut visited = HashMap::<TicketId, VisitedTicket>::new();
    let mut frontier = VecDeque::from([(start_identity.clone(), task.blockers.clone())]);
    while let Some((blocked_identity, blockers)) = frontier.pop_front() {
        for blocker in blockers.into_iter().filter(|blocker| blocker.open) {
            if blocker.ticket == start_identity {
                let path = std::iter::successors(visited.get(&blocked_identity), |ticket| {
                    visited.get(&ticket.blocked_identity)
                });
                let mut ticket_keys = vec![start.key.clone()];
                ticket_keys.extend(path.map(|ticket| ticket.key.clone()));
                ticket_keys.push(start.key.clone());
                ticket_keys.reverse();
                return Ok(Some(ticket_keys));
            }
            if visited.len() == MAX_CYCLE_SEARCH_TASKS {
                return Err(Error::Conflict(format!(
                    "the blockers of task {} lead to over {MAX_CYCLE_SEARCH_TASKS} tasks, too many to check",
                    task.id
                )));
            }
            if let Entry::Vacant(entry) = visited.entry(blocker.ticket.clone()) {
                let ticket_state = read_ticket_state(txn, &blocker.ticket).await?;
                if let Some(blocking_task) = get_pending_task(txn, &ticket_state).await? {
                    frontier.push_back((blocker.ticket.clone(), blocking_task.blockers));
                }
                let ticket = VisitedTicket { key: blocker.link.key, blocked_identity: blocked_identity.clone() };
                entry.insert(ticket);
            }
        }
    }
    Ok(None)
}

/// Only a ticket that is both blocked and blocking can be in a cycle, which avoids most searches.
async fn may_be_in_cycle(db: &Db, task: &Task, identity: &TicketId) -> Result<bool> {
    if task.list_open_blockers().next().is_none() {
        return Ok(false);
    }
    if task.list_open_blockers().any(|blocker| blocker.ticket == *identity) {
        return Ok(true);
    }
    let range = Range { prefix: keys::DEPENDENT_PREFIX.to_owned(), ..Range::new(keys::ticket_partition(identity), 1) };
    Ok(!db.store().range(range).await?.is_empty())
}
