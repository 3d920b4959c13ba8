//! Record changes: inserts, updates and deletes that a database's webhook reports.

use beckon_domain::Time;
use beckon_domain::providers::{Connection, EventKind};
use beckon_domain::util::json::RawJson;
use http::HeaderMap;
use serde_json::json;

use crate::common::sample::{SampleContext, SampleWebhook, merge_objects};
use crate::context::ConnectionRef;
use crate::providers::shared::endpoint;
use crate::traits::{ParsedWebhook, WebhookSource};

pub(crate) struct Records;

impl WebhookSource for Records {
    fn verify(
        &self,
        connection: &Connection,
        secret: &str,
        headers: &HeaderMap,
        body: &[u8],
        now: Time,
    ) -> Result<(), &'static str> {
        endpoint::verify(connection, secret, headers, body, now)
    }

    fn parse(&self, source: ConnectionRef<'_>, headers: &HeaderMap, body: &[u8]) -> Result<ParsedWebhook, String> {
        let payload = endpoint::parse_json_payload(body)?;
        let event_id = endpoint::find_event_id(source.connection, headers, &payload);
        let kind = parse_event_kind(payload.as_raw())?;
        Ok(endpoint::build_parsed_webhook(kind.as_str(), kind, event_id, payload))
    }

    fn build_sample(&self, context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
        let change_type = match context.kind {
            None | Some(EventKind::RecordInserted) => "insert",
            Some(EventKind::RecordUpdated) => "update",
            Some(EventKind::RecordDeleted) => "delete",
            Some(_) => return Err(context.unsupported_kind_error()),
        };
        let defaults = json!({"type": change_type, "table": "sample", "record": {}, "old_record": {}});
        endpoint::sign_sample(context, merge_objects(defaults, context.payload()))
    }

    fn uses_standard_webhooks(&self, connection: &Connection, _secret: &str) -> bool {
        endpoint::uses_standard_webhooks(connection)
    }
}

fn parse_event_kind(change: RawJson<'_>) -> Result<EventKind, String> {
    let kind = match &*change.get_field("type").as_str().unwrap_or_default().to_lowercase() {
        "insert" => EventKind::RecordInserted,
        "update" => EventKind::RecordUpdated,
        "delete" => EventKind::RecordDeleted,
        _ => return Err("`type` must be insert, update or delete".to_owned()),
    };
    let record_field = if kind == EventKind::RecordDeleted { "old_record" } else { "record" };
    change.get_field(record_field).is_object().ok_or_else(|| format!("`{record_field}` must be an object"))?;
    Ok(kind)
}
