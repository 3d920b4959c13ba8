//! Sample Slack webhooks.

use beckon_domain::authoring::sample_event::get_text_or;
use beckon_domain::providers::EventKind;
use serde_json::json;

use super::webhook::sign;
use crate::common::sample::{SampleContext, SampleWebhook};

pub fn build_sample(context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
    if !matches!(context.kind, None | Some(EventKind::CommentAdded | EventKind::Message)) {
        return Err(context.unsupported_kind_error());
    }
    let SampleContext { sample, id, .. } = context;
    let event = json!({
        "type": "app_mention",
        "user": get_text_or(&sample.author, "USAMPLE"),
        "channel": get_text_or(&sample.project, "CSAMPLE"),
        "text": get_text_or(&sample.comment, "help"),
        "ts": format!("{}.{:06}", id / 1000, id % 1000),
    });
    let webhook = SampleWebhook::new(json!({"type": "event_callback", "team_id": "TSAMPLE", "event": event}));
    let timestamp = context.timestamp_seconds().to_string();
    let signature = sign(context.secret, &timestamp, webhook.body.as_bytes());
    Ok(webhook.with_header("x-slack-signature", signature).with_header("x-slack-request-timestamp", timestamp))
}
