//! A trigger's options, typed by the category of its source.

use std::collections::BTreeMap;
use std::time::Duration;

use super::TriggerBody;
use super::schedule::ScheduleConfig;
use crate::providers::{SourceCategory, TrustLevel};
use crate::util::config_values::{AnyOf, DurationSpec, Scalar};

/// The options of a trigger that are not filters.
#[derive(Clone, Debug)]
pub enum TriggerConfig {
    /// An issue tracker, a code host or a design tool.
    Ticket(TicketTriggerConfig),
    /// The implicit trigger of a chat connection.
    Chat(TicketTriggerConfig),
    /// An endpoint or a runner.
    Payload(PayloadTriggerConfig),
    Job,
    Schedule(ScheduleConfig),
    Manual,
}

#[derive(Clone, Debug)]
pub struct TicketTriggerConfig {
    pub min_author: Option<TrustLevel>,
    /// The bots whose comments may fire the trigger.
    pub allowed_bots: Option<AnyOf<Scalar>>,
    pub debounce: Option<Duration>,
}

#[derive(Clone, Debug)]
pub struct PayloadTriggerConfig {
    /// Maps a workflow input to the payload path of its value.
    pub input_paths: BTreeMap<String, String>,
}

impl TriggerConfig {
    pub(super) fn from_body(body: &TriggerBody) -> Self {
        let build_ticket_config = || TicketTriggerConfig {
            min_author: body.min_author,
            allowed_bots: body.bots.clone(),
            debounce: body.debounce.as_ref().map(DurationSpec::as_duration),
        };
        match body.source.category() {
            SourceCategory::IssueTracker | SourceCategory::CodeHost | SourceCategory::DesignTool => {
                Self::Ticket(build_ticket_config())
            }
            SourceCategory::Chat => Self::Chat(build_ticket_config()),
            SourceCategory::Endpoint | SourceCategory::Runner => {
                Self::Payload(PayloadTriggerConfig { input_paths: body.inputs.clone() })
            }
            SourceCategory::Job => Self::Job,
            SourceCategory::Schedule => Self::Schedule(ScheduleConfig {
                cron: body.cron.clone(),
                preset: body.preset,
                every: body.every.clone(),
                at: body.at.clone(),
                days: body.days.clone(),
                timezone: body.timezone.clone(),
                catch_up: body.catch_up.as_ref().map(DurationSpec::as_duration),
            }),
            SourceCategory::Manual => Self::Manual,
        }
    }

    pub fn as_ticket_config(&self) -> Option<&TicketTriggerConfig> {
        match self {
            Self::Ticket(config) | Self::Chat(config) => Some(config),
            Self::Payload(_) | Self::Job | Self::Schedule(_) | Self::Manual => None,
        }
    }
}
