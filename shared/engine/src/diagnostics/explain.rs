//! `beckon why`: explains why each rule did or did not fire for a ticket's deliveries.
//!
//! Deliveries are read through the ticket index, so the cost does not depend on how many others are stored.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use beckon_api_types::common::{ListQuery, MAX_PARAMETER_BYTES};
use beckon_api_types::diagnostics::{DeliveryExplanation, TicketExplanation};
use beckon_api_types::pull_requests::PullRequestView;
use beckon_domain::Time;
use beckon_domain::authoring::explanation::{MatchStatus, RuleExplanation};
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Rule, Saved};
use beckon_domain::config::revision::Revision;
use beckon_domain::delivery::{Delivery, DeliveryState};
use beckon_domain::id::is_delivery_id;
use beckon_domain::providers::{Connection, EventKind};
use beckon_domain::ticket_state::cancellation::{StopAuthorization, authorize_stop};
use beckon_domain::util::validation;
use beckon_domain::util::validation::require;

use super::ProgressDescriber;
use crate::connections::ConnectionHealthService;
use crate::deliveries::DeliveryStore;
use crate::pull_requests::PullRequestService;
use crate::resources::ResourceService;
use crate::storage::Db;
use crate::{Error, Result};

const MAX_EVENTS: usize = 20;
/// How many of the rules that did not match an event are listed.
const MAX_UNMATCHED_RULES: usize = 30;
const MAX_CONNECTIONS: usize = 50;
const MAX_REFERENCE_BYTES: usize = 500;

/// The ticket key that a reference resolves to, for each connection that recognises it.
type TicketKeysByConnection<'a> = BTreeMap<&'a String, String>;
/// The revisions that have been read, newest first, by rule name.
type RevisionCache = HashMap<String, Vec<Revision>>;

pub struct ExplainService {
    pub(crate) db: Db,
    pub(crate) deliveries: Arc<DeliveryStore>,
    pub(crate) resources: Arc<ResourceService>,
    pub(crate) connection_health: Arc<ConnectionHealthService>,
    pub(crate) pull_requests: Arc<PullRequestService>,
    pub(crate) progress: ProgressDescriber,
}

impl ExplainService {
    /// `reference` is a ticket's URL or key, or a delivery's id.
    pub async fn explain_ticket(&self, reference: &str) -> Result<TicketExplanation> {
        let reference = reference.trim();
        let config = self.db.load_config().await?;
        let has_valid_length = (1..=MAX_REFERENCE_BYTES).contains(&reference.len());
        require(has_valid_length, "about", "give a ticket's URL or key, or a delivery's id")?;
        let ticket_keys: TicketKeysByConnection<'_> = config
            .connections
            .values()
            .filter_map(|saved| Some((&saved.name, beckon_sources::parse_ticket_reference(&saved.spec, reference)?)))
            .collect();
        let mut deliveries = self.find_deliveries(reference, &ticket_keys).await?;
        deliveries.sort_by(|first, second| first.id.cmp(&second.id));
        let has_more = deliveries.len() > MAX_EVENTS;
        deliveries.drain(..deliveries.len().saturating_sub(MAX_EVENTS));

        let mut connections = BTreeMap::new();
        for saved in list_relevant_connections(&config, &deliveries, &ticket_keys) {
            connections.insert(saved.name.clone(), self.connection_health.get_connection_status(&config, saved).await?);
        }
        let mut revisions = RevisionCache::new();
        let mut events = Vec::new();
        for delivery in deliveries {
            let delivery = self.deliveries.load_full_delivery(delivery).await?;
            events.push(self.explain_delivery(&config, delivery, &mut revisions).await?);
        }
        let pull_requests = self.find_pull_requests(&config, reference, &ticket_keys, &events).await?;
        Ok(TicketExplanation { events, more: has_more, pull_requests, connections })
    }

    /// Reads them by ticket, because a run that was started manually has no delivery.
    async fn find_pull_requests(
        &self,
        config: &Config,
        reference: &str,
        ticket_keys: &TicketKeysByConnection<'_>,
        events: &[DeliveryExplanation],
    ) -> Result<Vec<PullRequestView>> {
        let mut keys = list_distinct_keys(reference, ticket_keys);
        keys.extend(events.iter().filter_map(|event| event.ticket.as_ref()).map(|key| key.to_uppercase()));
        let mut pull_requests = Vec::new();
        for key in keys.into_iter().filter(|key| key.len() <= MAX_PARAMETER_BYTES) {
            let query = ListQuery { ticket: Some(key), ..ListQuery::default() };
            pull_requests.extend(self.pull_requests.list_pull_requests(&query).await?.items);
        }
        if is_url(reference) {
            let is_on_site = |url: &str| {
                let mut connections = ticket_keys.keys().map(|name| &config.connections[*name].spec);
                connections.any(|connection| beckon_sources::parse_ticket_reference(connection, url).is_some())
            };
            pull_requests.retain(|found| found.ticket.as_ref().is_some_and(|ticket| is_on_site(&ticket.url)));
        }
        Ok(pull_requests)
    }

    async fn find_deliveries(
        &self,
        reference: &str,
        ticket_keys: &TicketKeysByConnection<'_>,
    ) -> Result<Vec<Delivery>> {
        match self.deliveries.get_delivery(reference).await {
            Ok(delivery) => return Ok(vec![delivery]),
            Err(Error::NotFound(message)) if is_delivery_id(reference) && ticket_keys.is_empty() => {
                let retained_days = self.db.retention().delivery_days();
                return Err(Error::NotFound(format!("{message}; they are kept for {retained_days} days")));
            }
            Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error),
        }
        let is_url = is_url(reference);
        let problem = "is not a ticket on any connected site, so no event can have been received for it";
        require(!is_url || !ticket_keys.is_empty(), "about", problem)?;
        let mut deliveries = Vec::new();
        for key in list_distinct_keys(reference, ticket_keys) {
            deliveries.extend(self.deliveries.list_ticket_deliveries(&key, MAX_EVENTS + 1).await?);
        }
        // A URL identifies the site, so a ticket with the same key on another site is excluded.
        let is_from_site = |delivery: &Delivery| {
            !is_url || delivery.get_pausable_connection().is_none() || ticket_keys.contains_key(&delivery.connection)
        };
        deliveries.retain(|delivery| self.db.is_retained(delivery) && is_from_site(delivery));
        Ok(deliveries)
    }

    async fn explain_delivery(
        &self,
        config: &Config,
        delivery: Delivery,
        revisions: &mut RevisionCache,
    ) -> Result<DeliveryExplanation> {
        let mut explanations = self.explain_rules(config, &delivery, revisions).await?;
        let unlisted = sort_and_truncate(&mut explanations);
        for explanation in &mut explanations {
            if let Some(started) = &explanation.started {
                explanation.notes.extend(self.progress.describe_progress(config, started).await?);
            }
        }
        let note = describe_delivery(config, &delivery, &explanations);
        let event = delivery.event.as_ref();
        Ok(DeliveryExplanation {
            event: event.map(|event| event.kind),
            ticket: event.and_then(|event| event.ticket.as_ref()).map(|ticket| ticket.key.clone()),
            actor: event.map(|event| event.actor.account.name.clone()),
            delivery: delivery.id.into(),
            received_at: delivery.received_at,
            connection: delivery.connection,
            state: delivery.state,
            note,
            explanations,
            unlisted,
        })
    }

    /// Explains each rule that had a trigger for the delivery's source, or that has an outcome for it.
    async fn explain_rules(
        &self,
        config: &Config,
        delivery: &Delivery,
        revisions: &mut RevisionCache,
    ) -> Result<Vec<RuleExplanation>> {
        let Some(event) = delivery.event.as_ref().filter(|_| delivery.state != DeliveryState::Ignored) else {
            return Ok(Vec::new());
        };
        let mut explanations = Vec::new();
        for current in config.rules.values() {
            let earlier = self.find_rule_revision_at(current, delivery.received_at, revisions).await?;
            let rule = earlier.as_ref().unwrap_or(current);
            if rule.spec.triggers.iter().any(|trigger| trigger.source == delivery.source)
                || delivery.outcomes.iter().any(|outcome| outcome.rule == rule.name)
            {
                explanations.push(RuleExplanation::from_recorded_outcome(config, rule, delivery, event));
            }
        }
        // A chat's implicit rule, and rules that have been deleted.
        for outcome in delivery.outcomes.iter().filter(|outcome| !config.rules.contains_key(&outcome.rule)) {
            let rule =
                Saved { version: 0, ..Saved::next_version(&outcome.rule, None, Rule::default(), delivery.received_at) };
            explanations.push(RuleExplanation::from_recorded_outcome(config, &rule, delivery, event));
        }
        Ok(explanations)
    }

    /// The revision of `rule` that was current at `time`. `None` if that is `rule` itself, or if there was none.
    async fn find_rule_revision_at(
        &self,
        rule: &Saved<Rule>,
        time: Time,
        revisions: &mut RevisionCache,
    ) -> Result<Option<Saved<Rule>>> {
        if rule.updated_at <= time || rule.created_at > time {
            return Ok(None);
        }
        // Deliveries are explained oldest first, so the revisions read for one cover all later ones.
        if !revisions.contains_key(&rule.name) {
            revisions.insert(rule.name.clone(), self.list_revisions_back_to(rule, time).await?);
        }
        let Some(revision) = revisions[&rule.name].iter().find(|revision| revision.at <= time) else { return Ok(None) };
        let spec = validation::parse(revision.definition.clone())?;
        Ok(Some(Saved { version: revision.version, spec, ..rule.clone() }))
    }

    /// Reads pages of revisions, newest first, until one is from `time` or earlier.
    async fn list_revisions_back_to(&self, rule: &Saved<Rule>, time: Time) -> Result<Vec<Revision>> {
        let mut revisions = Vec::new();
        let mut query = ListQuery::default();
        loop {
            let page = self.resources.list_revisions(rule, &query).await?;
            revisions.extend(page.items);
            query.cursor = page.next.filter(|_| revisions.last().is_some_and(|oldest| oldest.at > time));
            if query.cursor.is_none() {
                return Ok(revisions);
            }
        }
    }
}

fn is_url(reference: &str) -> bool {
    reference.contains("://")
}

/// The keys that `reference` can have in the ticket index.
fn list_distinct_keys(reference: &str, ticket_keys: &TicketKeysByConnection<'_>) -> BTreeSet<String> {
    let literal_key = (!is_url(reference)).then_some(reference);
    ticket_keys.values().map(String::as_str).chain(literal_key).map(str::to_uppercase).collect()
}

/// The connections that `deliveries` came through, or if there are none, those that could have received the ticket.
fn list_relevant_connections<'a>(
    config: &'a Config,
    deliveries: &[Delivery],
    ticket_keys: &TicketKeysByConnection<'_>,
) -> Vec<&'a Arc<Saved<Connection>>> {
    let is_relevant = |name: &String| {
        if deliveries.is_empty() {
            ticket_keys.is_empty() || ticket_keys.contains_key(name)
        } else {
            deliveries.iter().any(|delivery| delivery.connection == *name)
        }
    };
    let inbound = config.connections.values().filter(|saved| saved.spec.kind.source().is_some());
    inbound.filter(|saved| is_relevant(&saved.name)).take(MAX_CONNECTIONS).collect()
}

/// Keeps at most `MAX_UNMATCHED_RULES` rules that did not match, and returns how many it removed. Rules for other
/// projects are removed first.
fn sort_and_truncate(explanations: &mut Vec<RuleExplanation>) -> usize {
    explanations.sort_by_key(|explanation| {
        (explanation.misses.iter().any(|mismatch| mismatch.filter.is_scope()), explanation.finding)
    });
    let matched_count =
        explanations.iter().filter(|explanation| explanation.finding < MatchStatus::FilterMismatch).count();
    let unlisted_count = explanations.len().saturating_sub(matched_count + MAX_UNMATCHED_RULES);
    explanations.truncate(explanations.len() - unlisted_count);
    unlisted_count
}

/// What a stop request did, or why no rule evaluated the delivery.
fn describe_delivery(config: &Config, delivery: &Delivery, explanations: &[RuleExplanation]) -> Option<String> {
    if let Some(event) = delivery.event.as_ref().filter(|event| event.kind == EventKind::Stop) {
        return Some(match authorize_stop(config, delivery, event) {
            StopAuthorization::Allowed => "It stopped the work that was requested before it.".to_owned(),
            StopAuthorization::NeedsLookup if delivery.state == DeliveryState::Pending => {
                "It waits for a lookup of its sender's membership.".to_owned()
            }
            StopAuthorization::NeedsLookup => "This stop or a later one had already been applied.".to_owned(),
            StopAuthorization::Refused(message) => message,
        });
    }
    Some(match delivery.state {
        DeliveryState::Unreadable => {
            format!("It could not be read: {}", delivery.problem.as_deref().unwrap_or_default())
        }
        DeliveryState::Ignored => format!("No trigger offers `{}` events.", delivery.provider_event),
        _ if !explanations.is_empty() => return None,
        _ if delivery.source.is_chat() => "It does not address Beckon, and answers no open question.".to_owned(),
        _ => format!("No rule has a `{}` trigger.", delivery.source),
    })
}
