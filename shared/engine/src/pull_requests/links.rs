//! The ticket states through which an event about a pull request, its branch or its base finds the pull request.

use beckon_domain::id::TicketId;
use beckon_domain::pull_request::PullRequest;
use beckon_domain::ticket_state::TicketState;

use crate::Result;
use crate::storage::Txn;
use crate::tickets::state::{read_ticket_state, write_ticket_state};

/// A push to a branch syncs this many of the pull requests that target it. The periodic sync covers the older ones.
const MAX_INCOMING_PULL_REQUESTS: usize = 20;

/// The link from the pull request itself remains after it is closed, so that its reopening is seen.
pub async fn write_links(txn: &mut Txn<'_>, pull_request: &mut PullRequest) -> Result<()> {
    let id = pull_request.id;
    let is_open = pull_request.is_open();
    pull_request.schedule.linked_at = txn.now;
    update_state(txn, &pull_request.host_ticket.identity(), |state| state.pull_request = Some(id)).await?;
    update_state(txn, &pull_request.branch_identity, |state| state.pull_request = is_open.then_some(id)).await?;
    update_state(txn, &pull_request.base_identity, |state| {
        let ids = &mut state.incoming_pull_requests;
        ids.retain(|other_id| *other_id != id);
        ids.extend(is_open.then_some(id));
        ids.sort_unstable();
        ids.drain(..ids.len().saturating_sub(MAX_INCOMING_PULL_REQUESTS));
    })
    .await
}

pub async fn update_state(txn: &mut Txn<'_>, identity: &TicketId, update: impl FnOnce(&mut TicketState)) -> Result<()> {
    let mut state = read_ticket_state(txn, identity).await?;
    update(&mut state);
    write_ticket_state(txn, state);
    Ok(())
}
