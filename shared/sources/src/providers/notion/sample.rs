//! Sample Notion webhooks.

use beckon_domain::providers::EventKind;
use serde_json::json;

use crate::common::sample::{SampleContext, SampleWebhook};

pub fn build_sample(context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
    let event_type = match context.kind {
        None | Some(EventKind::IssueCreated) => "page.created",
        Some(EventKind::IssueUpdated) => "page.properties_updated",
        Some(_) => return Err(context.unsupported_kind_error()),
    };
    let Some(page_id) = &context.sample.key else {
        return Err("Notion's webhooks only name a page, which Beckon then reads; give its id as `key`".to_owned());
    };
    let webhook = SampleWebhook::new(json!({
        "id": context.id.to_string(),
        "timestamp": context.now,
        "type": event_type,
        "entity": {"id": page_id, "type": "page"},
    }));
    let signature = format!("sha256={}", context.sign(&webhook.body));
    Ok(webhook.with_header("x-notion-signature", signature))
}
