//! Amazon EventBridge events, posted to an endpoint or delivered directly to the events queue.

use std::borrow::Cow;

use beckon_domain::Time;
use beckon_domain::event::payload::format_text;
use beckon_domain::providers::endpoint::BUS_SOURCE;
use beckon_domain::providers::{Connection, EventKind, Source};
use http::HeaderMap;
use serde_json::json;

use crate::common::sample::{SampleContext, SampleWebhook, merge_objects};
use crate::context::ConnectionRef;
use crate::providers::shared::endpoint;
use crate::traits::{ParsedWebhook, WebhookSource};

/// The source of the events that [`parse_bus_event`] returns.
pub const SOURCE: Source = Source::EventBridge;

pub(crate) struct EventBridge;

impl WebhookSource for EventBridge {
    fn verify(&self, _: &Connection, _: &str, _: &HeaderMap, _: &[u8], _: Time) -> Result<(), &'static str> {
        Err("an eventbridge connection has no webhook_secret; the key in its URL authenticates requests")
    }

    fn parse(&self, _: ConnectionRef<'_>, _: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        parse_bus_event(body)
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        if !matches!(context.kind, None | Some(EventKind::Received)) {
            return Err(context.unsupported_kind_error());
        }
        let defaults = json!({"id": context.id.to_string(), "source": "sample", "detail-type": "Sample", "detail": {}});
        Ok(SampleWebhook::new(merge_objects(defaults, context.payload())))
    }
}

/// Beckon's own lifecycle events produce no event, to prevent loops.
pub fn parse_bus_event(body: &[u8]) -> Result<ParsedWebhook, String> {
    let payload = endpoint::parse_json_payload(body)?;
    let get_text = |field| format_text(payload.as_raw().get_field(field)).map(Cow::into_owned);
    let [Some(id), Some(source), Some(detail_type)] = ["id", "source", "detail-type"].map(get_text) else {
        return Err("the body is not an EventBridge event: it lacks id, source or detail-type".to_owned());
    };
    if source == BUS_SOURCE {
        return Ok(ParsedWebhook::new(detail_type, None));
    }
    Ok(endpoint::build_parsed_webhook(&detail_type, EventKind::Received, Some(id), payload))
}
