//! Skipping the rules that match an event which a pull request's owner handles, or which would continue a loop.

use beckon_domain::config::Config;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::delivery::outcome::Reason;
use beckon_domain::event::Event;
use beckon_domain::matching::{MatchDecision, RuleDecision};
use beckon_domain::origin::JobOrigin;
use beckon_domain::pull_request::{OwnerStatus, PullRequest};
use beckon_domain::report::{ReportContext, Subject, draft_attempt_limit_notice};
use beckon_domain::ticket_state::TicketState;

use crate::Result;
use crate::execution::pull_request_transitions::OwnerRecord;
use crate::reporting::reports::enqueue_reports;
use crate::storage::{Txn, keys};
use crate::tickets::state::{read_ticket_state, write_ticket_state};

/// `state` is that of the event's ticket.
pub async fn skip_handled_starts(
    txn: &mut Txn<'_>,
    config: &Config,
    event: &Event,
    state: &TicketState,
    decisions: &mut [RuleDecision],
) -> Result<()> {
    let handling = describe_handling(txn, config, event, state).await?;
    for RuleDecision { rule, decision } in decisions {
        if !matches!(decision, MatchDecision::Start(_)) {
            continue;
        }
        let workspace = config.resolve_workspace(Some(&rule.name), event.ticket.as_ref()).map(|saved| &saved.name);
        let max_attempts = config.get_pull_request_policy(workspace).get_max_attempts();
        if let Some(message) = &handling {
            *decision = MatchDecision::Skip(Reason::HandledByRun, message.clone());
        } else if let Some(message) = state.own_push.as_ref().and_then(|push| push.describe_limit(event, max_attempts))
        {
            *decision = MatchDecision::Skip(Reason::AttemptLimit, message);
        }
    }
    Ok(())
}

async fn describe_handling(
    txn: &mut Txn<'_>,
    config: &Config,
    event: &Event,
    state: &TicketState,
) -> Result<Option<String>> {
    let Some(id) = state.pull_request else { return Ok(None) };
    let Some(pull_request) = txn.get::<PullRequest>(keys::pull_request_key(id)).await? else { return Ok(None) };
    let Some(message) = pull_request.describe_handling(event, config) else { return Ok(None) };
    let status = OwnerRecord::read(txn, pull_request.owner).await?.read_status(txn, &pull_request).await?;
    Ok((status != OwnerStatus::Ended).then_some(message))
}

/// Reports once for each push, however many rules and events are skipped.
pub async fn report_attempt_limit(txn: &mut Txn<'_>, rule: &Saved<Rule>, event: &Event, reason: &str) -> Result<()> {
    let mut state = read_ticket_state(txn, &event.get_ticket_id()).await?;
    let Some(push) = state.own_push.as_mut().filter(|push| !push.is_reported) else { return Ok(()) };
    push.is_reported = true;
    let config = txn.load_config().await?;
    let ticket = event.ticket.as_ref();
    let context = ReportContext {
        subject: Subject::Job(push.job),
        sequence: u32::MAX,
        ticket,
        origin: &JobOrigin::from_rule(rule),
        workspace: config.resolve_workspace(Some(&rule.name), ticket).map(|saved| &saved.name),
    };
    enqueue_reports(txn, &config, &context, [draft_attempt_limit_notice(&rule.name, reason, &config)]);
    write_ticket_state(txn, state);
    Ok(())
}
