//! Resolving a ticket key or URL, from an admin or in a pull request's description, to a ticket.

use std::sync::Arc;

use beckon_domain::config::Config;
use beckon_domain::config::resources::Saved;
use beckon_domain::providers::Connection;
use beckon_domain::ticket::Ticket;
use beckon_domain::util::text;
use beckon_domain::util::validation::ValidationError;
use beckon_sources::traits::TicketRef;
use beckon_sources::{CallError, parse_ticket_reference};

use crate::deliveries::DeliveryStore;
use crate::providers::{CallLimiter, ProviderClients};
use crate::{Error, Result};

/// How many of a description's references are looked up.
const MAX_REFERENCE_LOOKUPS: usize = 5;
const MAX_REFERENCE_CANDIDATES: usize = 100;
/// How many deliveries are read to reconstruct a ticket for a connection with no token.
const MAX_TICKET_DELIVERIES: usize = 20;

pub struct TicketResolver {
    pub(crate) deliveries: Arc<DeliveryStore>,
    pub(crate) clients: Arc<ProviderClients>,
    pub(crate) call_limiter: Arc<CallLimiter>,
}

impl TicketResolver {
    /// Resolves a URL or key to exactly one ticket.
    pub async fn find_ticket(&self, config: &Config, reference: &str) -> Result<Ticket> {
        let invalid_ticket = |problem: String| Err(ValidationError::new("ticket", problem).into());
        let reference = reference.trim();
        let label = text::to_single_line(reference, 200);
        let connections: Vec<_> = config
            .connections
            .values()
            .filter(|saved| parse_ticket_reference(&saved.spec, reference).is_some())
            .collect();
        if connections.is_empty() {
            return invalid_ticket(format!("`{label}` is not a ticket's key, or its URL on a connected site"));
        }
        match &self.resolve_reference(config, reference).await?[..] {
            [ticket] => Ok(ticket.clone()),
            [] if connections.iter().any(|saved| saved.spec.token.is_some()) => {
                invalid_ticket(format!("{label} does not exist, or the connection's account cannot see it"))
            }
            [] => invalid_ticket(format!(
                "no event has been received for {label}, and its connection has no token to look it up"
            )),
            _ => invalid_ticket(format!("{label} is on several sites; give its URL")),
        }
    }

    /// The first issue tracker ticket that `source`, a code host's pull request or issue, references by URL or key.
    pub async fn find_linked_ticket(&self, config: &Config, source: &Ticket) -> Result<Option<Ticket>> {
        let is_reference = |word: &str| {
            config.connections.values().any(|saved| {
                saved.spec.kind.source().is_some_and(|source| source.has_statuses())
                    && parse_ticket_reference(&saved.spec, word).is_some()
            })
        };
        for reference in list_references(&source.description, &source.summary, is_reference) {
            if let Some(ticket) = self.resolve_reference(config, reference).await?.into_iter().next() {
                return Ok(Some(ticket));
            }
        }
        Ok(None)
    }

    /// The ticket on each site that has it. A connection with no token supplies it from stored deliveries.
    pub async fn resolve_reference(&self, config: &Config, reference: &str) -> Result<Vec<Ticket>> {
        let mut candidates: Vec<_> = config
            .connections
            .values()
            .filter_map(|saved| Some((saved, parse_ticket_reference(&saved.spec, reference)?)))
            .collect();
        candidates.sort_by_key(|(saved, _)| saved.spec.token.is_none());
        let mut tickets = Vec::<Ticket>::new();
        let mut last_error = None;
        for (saved, key) in candidates {
            match self.get_ticket(saved, &key).await {
                Ok(Some(ticket)) if tickets.iter().all(|other| other.identity() != ticket.identity()) => {
                    tickets.push(ticket);
                }
                Ok(_) | Err(Error::Provider(CallError::NotFound(_))) => {}
                Err(Error::Provider(error)) => last_error = Some(error.with_connection(&saved.name)),
                Err(error) => return Err(error),
            }
        }
        // The site that failed may have the same key, unless a workspace links the project of a ticket that was found.
        if let Some(error) = last_error
            && tickets.iter().all(|ticket| config.resolve_workspace(None, Some(ticket)).is_none())
        {
            return Err(error.into());
        }
        for ticket in &mut tickets {
            ticket.truncate_text();
        }
        Ok(tickets)
    }

    async fn get_ticket(&self, saved: &Saved<Connection>, key: &str) -> Result<Option<Ticket>> {
        let Some(tracker) = self.clients.create_tracker_client(&saved.name, &saved.spec).await? else {
            return self.get_ticket_from_deliveries(saved.spec.site(), key).await;
        };
        self.call_limiter.call_destination(&saved.name, tracker.get_ticket(TicketRef { id: key, key })).await.map(Some)
    }

    /// The ticket in the latest delivery, with each missing field taken from the latest one that has it.
    async fn get_ticket_from_deliveries(&self, site: &str, key: &str) -> Result<Option<Ticket>> {
        let deliveries = self.deliveries.list_ticket_deliveries(key, MAX_TICKET_DELIVERIES).await?;
        let mut versions =
            deliveries.into_iter().filter_map(|delivery| delivery.event?.ticket).filter(|ticket| ticket.site == site);
        let Some(mut latest) = versions.next() else { return Ok(None) };
        for older in versions {
            latest.fill_from_older_version(&older);
        }
        Ok(Some(latest))
    }
}

/// The words for which `is_reference` is true, most likely first.
fn list_references<'a>(description: &'a str, summary: &'a str, is_reference: impl Fn(&str) -> bool) -> Vec<&'a str> {
    // A pull request template's example is often left in an HTML comment.
    let visible_text = description.split("<!--").enumerate().map(|(index, segment)| match index {
        0 => segment,
        _ => segment.split_once("-->").unwrap_or_default().1,
    });
    let words: Vec<_> = visible_text
        .chain([summary])
        .flat_map(|text| text.split(|c: char| c.is_whitespace() || "()[]<>`*\"',".contains(c)))
        .map(|word| word.trim_end_matches(['.', ':', ';', '!', '?']))
        .filter(|word| !word.is_empty())
        .collect();
    let mut indexes: Vec<_> =
        (0..words.len()).filter(|&index| is_reference(words[index])).take(MAX_REFERENCE_CANDIDATES).collect();
    let is_closing_keyword =
        |word: &str| ["fix", "clos", "resolv", "implement"].iter().any(|stem| text::fold_case(word).starts_with(stem));
    // A word such as `UTF-8` has the form of a key, so a closing keyword or a URL is stronger evidence.
    indexes.sort_by_key(|&index| (index == 0 || !is_closing_keyword(words[index - 1]), !words[index].contains('/')));
    let mut references: Vec<_> = indexes.into_iter().map(|index| words[index]).collect();
    references.dedup();
    references.truncate(MAX_REFERENCE_LOOKUPS);
    references
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_ranked_by_closing_keyword_then_url_and_skip_html_comments() {
        let description = "<!-- Fixes ENG-0 --> Use UTF-8, see https://site/ENG-2. Fixes (ENG-3).";
        let references = list_references(description, "ENG-4: title", |word| word.contains('-'));
        assert_eq!(references, ["ENG-3", "https://site/ENG-2", "UTF-8", "ENG-4"]);
    }
}
