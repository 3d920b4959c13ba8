//! Triggers: which events fire a rule.
//!
//! [`TriggerBody`] is the flat form that admins write and the store holds. It is converted once, when it is
//! deserialised, into a [`Trigger`]: a [`TriggerConfig`] and the list of the filters that are set. `filters` defines
//! each filter.

mod body;
mod config;
mod filters;
mod mention;
mod sample;
pub mod schedule;
mod validation;

pub use body::TriggerBody;
pub use config::{PayloadTriggerConfig, TicketTriggerConfig, TriggerConfig};
pub use filters::{
    BOT_ASSIGNEE, BotIdentity, ConnectionContext, FilterResult, Mismatch, MissingData, match_bot_mention,
};
pub use mention::Mention;
pub use sample::SampleEvent;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};

use self::filters::{Filter, FilterInput};
use self::sample::SampleBuilder;
use crate::condition::Condition;
use crate::event::Event;
use crate::providers::{EventKind, Source, TriggerField, TrustLevel};
use crate::ticket::Field;
use crate::util::config_values::{AnyOf, Scalar};
use crate::util::validation::ValidationError;

/// A trigger that is ready to be evaluated. It serialises as the [`TriggerBody`] that it was built from.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "TriggerBody")]
pub struct Trigger {
    pub source: Source,
    config: TriggerConfig,
    /// In evaluation order.
    filters: Vec<&'static dyn Filter>,
    body: TriggerBody,
}

/// Never fails, so that a stored trigger loads even if validation has become stricter since it was saved.
impl From<TriggerBody> for Trigger {
    fn from(body: TriggerBody) -> Self {
        let config = TriggerConfig::from_body(&body);
        let filters = filters::list_filters(&config).filter(|filter| filter.is_set(&body)).collect();
        Self { source: body.source, config, filters, body }
    }
}

impl Default for Trigger {
    fn default() -> Self {
        TriggerBody::default().into()
    }
}

impl PartialEq for Trigger {
    fn eq(&self, other: &Self) -> bool {
        self.body == other.body
    }
}

impl Serialize for Trigger {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.body.serialize(serializer)
    }
}

impl Trigger {
    pub fn config(&self) -> &TriggerConfig {
        &self.config
    }

    /// The only connection whose events match.
    pub fn get_connection(&self) -> Option<&str> {
        self.body.connection.as_deref()
    }

    pub fn get_condition(&self) -> Option<&Condition> {
        self.body.when.as_ref()
    }

    pub fn get_mention(&self) -> Option<&Mention> {
        self.body.mention.as_ref()
    }

    pub fn requires_mention(&self) -> bool {
        self.body.requires_mention()
    }

    pub fn get_min_author(&self) -> Option<TrustLevel> {
        self.config.as_ticket_config()?.min_author
    }

    /// The filter on a ticket's project, whether the source calls it a project, team, repository or something else.
    pub fn get_project_filter(&self) -> Option<&AnyOf<Scalar>> {
        self.body.get_values(self.source.spec().project_field.filter(|_| self.source.has_tickets())?)
    }

    /// The values of `field`, if it is a value filter that is set.
    pub fn get_values(&self, field: TriggerField) -> Option<&AnyOf<Scalar>> {
        self.body.get_values(field)
    }

    /// Whether `kind` is in `events`, or in the default for `events`.
    pub fn listens_to(&self, kind: EventKind) -> bool {
        self.body.listens_to(kind)
    }

    /// The source's event kinds that the trigger listens to.
    pub fn list_event_kinds(&self) -> impl Iterator<Item = EventKind> {
        self.body.list_event_kinds()
    }

    /// Whether every event that matches is a request to Beckon: a mention, or the addition of a label.
    pub fn matches_only_requests(&self) -> bool {
        let is_request = |kind| {
            (self.body.label_added.is_some() && filters::LABEL_EVENT_KINDS.contains(&kind))
                || (self.requires_mention() && filters::COMMENT_EVENT_KINDS.contains(&kind))
        };
        self.source.has_tickets() && self.list_event_kinds().all(is_request)
    }

    /// A mismatch of any filter wins; then the first lookup that is needed; then the first undecided filter.
    pub fn evaluate(&self, event: &Event, connection: ConnectionContext<'_>) -> FilterResult {
        let event = event.untruncated.as_deref().unwrap_or(event);
        let input = FilterInput::new(&self.body, event, connection);
        let mut result = FilterResult::Match;
        for filter in &self.filters {
            match filter.evaluate(&input) {
                FilterResult::Mismatch => return FilterResult::Mismatch,
                next => result = result.and(next),
            }
        }
        // Work cannot start on a ticket whose key is unknown, or on an event that the provider has yet to confirm.
        let is_incomplete = input.ticket.is_missing(Field::Key) || event.unconfirmed;
        if is_incomplete && self.source.has_tickets() {
            return result.and(FilterResult::NeedsLookup(MissingData::Fields));
        }
        result
    }

    /// The first filter that rejects `event`, with its expected and actual values.
    pub fn find_mismatch(&self, event: &Event, connection: ConnectionContext<'_>) -> Option<Mismatch> {
        let input = FilterInput::new(&self.body, event.untruncated.as_deref().unwrap_or(event), connection);
        let filter = self.filters.iter().find(|filter| filter.evaluate(&input) == FilterResult::Mismatch)?;
        filter.describe_mismatch(&FilterInput::new(&self.body, event, connection))
    }

    /// Fills the omitted fields of `sample` so that it matches, except for regular expressions and `when`.
    pub fn fill_sample(&self, sample: SampleEvent, handle: &str) -> SampleEvent {
        let mut builder = SampleBuilder::new(&self.body, sample, handle);
        for filter in &self.filters {
            filter.fill_sample(&mut builder);
        }
        builder.finish()
    }

    /// Validates the fields' names and values. It runs before [`Trigger::validate_options`].
    pub(crate) fn validate_fields(&self) -> Result<(), ValidationError> {
        validation::validate_fields(&self.body)
    }

    /// Validates `outcome`, `debounce`, the schedule and `when`. It can be slow, so a rule runs its other checks first.
    pub(crate) fn validate_options(&self) -> Result<(), ValidationError> {
        validation::validate_options(self)
    }

    /// The events and the space-separated filters of each source that a rule can use.
    pub fn describe_sources() -> Value {
        let describe = |source: &Source| {
            let fields: Vec<_> = source.spec().trigger_fields.iter().map(|field| field.as_str()).collect();
            (source.as_str(), json!({"events": source.spec().event_kinds, "filters": fields.join(" ")}))
        };
        Source::ALL.iter().filter(|source| !source.is_chat()).map(describe).collect()
    }
}

#[cfg(test)]
mod tests;
