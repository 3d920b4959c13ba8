//! Lookups: fetching the fields that an event lacks from its provider, then returning it to the matcher.

use std::sync::Arc;

use beckon_domain::config::Config;
use beckon_domain::config::resources::{ActionKind, Rule, Saved};
use beckon_domain::delivery::held::Reevaluation;
use beckon_domain::delivery::{Delivery, Lookup};
use beckon_domain::event::{Actor, Event, Membership};
use beckon_domain::id::DeliveryId;
use beckon_domain::providers::TrustLevel;
use beckon_domain::ticket::Field;
use beckon_sources::CallError;
use beckon_sources::traits::{IssueTracker, TicketRef};

use crate::deliveries::DeliveryStore;
use crate::deliveries::builder::validate_names_size;
use crate::outbox::effect::get_retry_delay;
use crate::providers::{CallLimiter, IdentityService, ProviderClients};
use crate::queue::QueueSender;
use crate::storage::{Db, keys};
use crate::tickets::TicketResolver;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum LookupAttempt {
    /// A retryable failure is returned, so that the effect is retried.
    Retryable,
    /// Any failure is passed to the matcher, which continues with the rules that do not need the result.
    Last,
}

pub struct EnrichmentService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) deliveries: Arc<DeliveryStore>,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) identities: Arc<IdentityService>,
    pub(crate) call_limiter: Arc<CallLimiter>,
    pub(crate) ticket_resolver: Arc<TicketResolver>,
}

impl EnrichmentService {
    /// Completes the event of a stored delivery and enqueues it under the same event key.
    pub async fn enrich_delivery(
        &self,
        delivery_id: &DeliveryId,
        reevaluation: Option<Reevaluation>,
        attempt: LookupAttempt,
    ) -> Result<()> {
        // The state is not checked, because a re-evaluation for another rule may have overwritten it.
        let Some(mut delivery) = self.db.get::<Delivery>(keys::delivery_key(delivery_id)).await? else { return Ok(()) };
        self.deliveries.restore_event(&mut delivery).await?;
        let Some(mut event) = delivery.event.take() else { return Ok(()) };
        let error = match Box::pin(self.complete_event(&delivery, &mut event)).await {
            Ok(()) => None,
            Err(Error::Provider(error)) if attempt == LookupAttempt::Last || !error.is_retryable() => Some(error),
            Err(error) => return Err(error),
        };
        let retry_at = error
            .as_ref()
            .filter(|error| error.is_retryable() && delivery.lookup.is_none())
            .map(|error| self.db.now() + get_retry_delay(1, error.retry_after()));
        let lookup = Some(Lookup { error: error.map(|error| error.to_string()), retry_at });
        let delivery = Delivery { event: Some(event), lookup, reevaluation, ..delivery };
        let delivery = self.deliveries.truncate_delivery(delivery).await?;
        Ok(self.queue.send_deliveries([&delivery]).await?)
    }

    /// Makes every lookup even if one fails, since different rules need different fields.
    async fn complete_event(&self, delivery: &Delivery, event: &mut Event) -> Result<()> {
        let config = self.db.load_config().await?;
        let name = &delivery.connection;
        let Some(saved) = config.connections.get(name) else {
            return Err(CallError::Rejected(format!("connection `{name}` no longer exists")).into());
        };
        let mut results = Vec::new();
        if let Some(tracker) = self.clients.create_tracker_client(name, &saved.spec).await? {
            let fetch = Box::pin(self.fetch_event_details(&config, &*tracker, delivery, event));
            results.push(self.call_limiter.call_destination(name, fetch).await);
        }
        let can_start_playbook = |rule: &&Arc<Saved<Rule>>| rule.spec.action.kind != ActionKind::Workflow;
        if delivery.source.is_code_host()
            && config.list_candidate_rules(delivery.source, event).iter().any(can_start_playbook)
            && let Some(ticket) = event.ticket.as_ref().filter(|ticket| !ticket.is_missing(Field::Description))
        {
            let linked = self.ticket_resolver.find_linked_ticket(&config, ticket).await;
            results.push(linked.map(|linked| event.linked = Some(Vec::from_iter(linked))));
        }
        merge_results(results)
    }

    /// Fetches the connection's own identity, the ticket's fields and the actor's membership.
    async fn fetch_event_details(
        &self,
        config: &Config,
        tracker: &dyn IssueTracker,
        delivery: &Delivery,
        event: &mut Event,
    ) -> Result<()> {
        let name = &delivery.connection;
        let is_dedicated = config.connections.get(name).is_some_and(|saved| saved.spec.is_dedicated());
        let fetch_identity = async {
            let is_needed = is_dedicated && config.get_identity(name).is_none();
            if is_needed { self.identities.refresh_identity(name).await } else { Ok(()) }
        };
        let mut enriched = event.clone();
        let fetch_fields = async {
            tracker.enrich_event(&mut enriched, &config.list_watched_projects(name)).await?;
            Ok::<_, Error>(validate_names_size(&enriched).map_err(CallError::Rejected)?)
        };
        let (identity_result, fields_result) = tokio::join!(fetch_identity, fetch_fields);
        if fields_result.is_ok() {
            *event = enriched;
        }
        let trust_result = fetch_actor_trust(tracker, get_highest_required_trust(config, delivery, event), event).await;
        let is_unauthorized = [&fields_result, &trust_result]
            .iter()
            .any(|result| matches!(result, Err(Error::Provider(CallError::Unauthorized(_)))));
        if is_unauthorized && config.verifications.get(name).is_none_or(|check| check.error.is_none()) {
            // This records the failure in the connection's status. The lookup's own error is the one to return.
            let _ = self.identities.refresh_identity(name).await;
        }
        merge_results([identity_result, fields_result, trust_result])
    }
}

/// Fetches the actor's trust level, unless it is known to reach `required`. A bot's change to an issue gets the trust
/// level of the issue's author.
async fn fetch_actor_trust(tracker: &dyn IssueTracker, required: TrustLevel, event: &mut Event) -> Result<()> {
    let actor = &event.actor;
    let needs_lookup = actor.trust_level.map_or(actor.membership == Membership::Unknown, |level| level < required);
    let Some(ticket) = event.ticket.as_ref().filter(|_| needs_lookup) else { return Ok(()) };
    let is_bot_change = actor.membership == Membership::Bot && event.comment.is_none();
    match ticket.author.clone().filter(|_| is_bot_change) {
        Some(account) => {
            let author = Actor { account, ..actor.clone() };
            event.actor.trust_level = tracker.resolve_membership(&author, TicketRef::from(ticket)).await?.trust_level;
        }
        None => event.actor = tracker.resolve_membership(actor, TicketRef::from(ticket)).await?,
    }
    Ok(())
}

/// Returns the error that decides the retry: a retryable one if there is any, and of those the longest `Retry-After`.
fn merge_results(results: impl IntoIterator<Item = Result<()>>) -> Result<()> {
    let errors = results.into_iter().filter_map(Result::err);
    errors.max_by_key(|error| (error.is_retryable(), error.get_retry_after())).map_or(Ok(()), Err)
}

/// The highest `min_author` among the triggers that could match `event`, and at least the default.
fn get_highest_required_trust(config: &Config, delivery: &Delivery, event: &Event) -> TrustLevel {
    let triggers = config.list_candidate_rules(delivery.source, event).into_iter().flat_map(|rule| &rule.spec.triggers);
    triggers.filter_map(|trigger| trigger.get_min_author()).fold(TrustLevel::Collaborator, TrustLevel::max)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn merge_results_prefers_the_retryable_error_with_the_longest_delay() {
        let retryable = |seconds| {
            Err(CallError::Retryable { message: String::new(), retry_after: Some(Duration::from_secs(seconds)) }.into())
        };
        let rejected = Err(CallError::Rejected(String::new()).into());
        let error = merge_results([retryable(60), Ok(()), retryable(5), rejected]).unwrap_err();
        assert_eq!(error.get_retry_after(), Some(Duration::from_secs(60)));
        assert!(merge_results([Ok(()), Ok(())]).is_ok());
    }
}
