//! Sample Figma webhooks.

use beckon_domain::authoring::sample_event::get_text_or;
use beckon_domain::providers::EventKind;
use serde_json::json;

use crate::common::sample::{SampleContext, SampleWebhook};

pub fn build_sample(context: &SampleContext<'_>) -> Result<SampleWebhook, String> {
    let event_type = match context.kind.unwrap_or(EventKind::CommentAdded) {
        EventKind::CommentAdded => "FILE_COMMENT",
        EventKind::DevStatusChanged => "DEV_MODE_STATUS_UPDATE",
        EventKind::VersionNamed => "FILE_VERSION_UPDATE",
        EventKind::LibraryPublished => "LIBRARY_PUBLISH",
        EventKind::FileUpdated => "FILE_UPDATE",
        _ => return Err(context.unsupported_kind_error()),
    };
    Ok(SampleWebhook::new(json!({
        "event_type": event_type,
        "passcode": context.secret,
        "timestamp": context.now,
        "file_name": context.title(),
        "file_key": get_text_or(&context.sample.project, "sample").trim_start_matches("file:"),
        "triggered_by": {"id": context.author(), "handle": context.author()},
        "comment_id": context.id.to_string(),
        "comment": [{"text": context.comment_text()}],
        "version_id": context.id.to_string(),
        "node_id": "0:1",
        "status": get_text_or(&context.sample.status, "READY_FOR_DEV").to_uppercase(),
    })))
}
