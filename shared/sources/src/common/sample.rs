//! The inputs and helpers from which each provider builds its sample webhooks.

use beckon_domain::Time;
use beckon_domain::authoring::sample_event::get_text_or;
use beckon_domain::providers::{Connection, EventKind};
use beckon_domain::trigger::SampleEvent;
use serde_json::{Value, json};

use crate::signature::{self, standard_webhooks};

pub struct SampleWebhook {
    /// Names and values.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl SampleWebhook {
    pub(crate) fn new(body: Value) -> Self {
        Self { headers: Vec::new(), body: body.to_string() }.with_header("content-type", "application/json")
    }

    pub(crate) fn with_header(mut self, name: &str, value: impl ToString) -> Self {
        self.headers.push((name.to_owned(), value.to_string()));
        self
    }
}

pub struct SampleContext<'a> {
    pub connection: &'a Connection,
    pub sample: &'a SampleEvent,
    /// `None` selects the provider's default.
    pub kind: Option<EventKind>,
    pub secret: &'a str,
    pub now: Time,
    /// Unique to this webhook, and far above any real id.
    pub id: i64,
    /// Derived from the sample's `key` if it has one, so that successive samples refer to the same ticket.
    pub ticket_id: i64,
    /// The issue or pull request number on a code host.
    pub issue_number: i64,
}

impl<'a> SampleContext<'a> {
    pub(crate) fn new(connection: &'a Connection, sample: &'a SampleEvent, secret: &'a str, now: Time) -> Self {
        let key_digest = sample.key.as_ref().map(|key| signature::sha256_hex(key.0.to_uppercase().as_bytes()));
        let ticket_id = key_digest
            .and_then(|digest| i64::from_str_radix(&format!("1{}", &digest[..10]), 16).ok())
            .unwrap_or(now.millis());
        let key_suffix = get_text_or(&sample.key, "").rsplit(['#', '!']).next();
        let issue_number = key_suffix.and_then(|digits| digits.parse().ok()).unwrap_or(ticket_id);
        Self { connection, sample, kind: sample.infer_kind(), secret, now, id: now.millis(), ticket_id, issue_number }
    }

    pub(crate) fn unsupported_kind_error(&self) -> String {
        format!("there is no {} sample of {}", self.connection.kind, self.kind.unwrap_or_default())
    }

    pub(crate) fn timestamp_seconds(&self) -> i64 {
        self.now.millis() / 1000
    }

    pub(crate) fn title(&self) -> &str {
        get_text_or(&self.sample.summary, "A sample from beckon send")
    }

    pub(crate) fn author(&self) -> &str {
        get_text_or(&self.sample.author, "sample")
    }

    pub(crate) fn comment_text(&self) -> &str {
        get_text_or(&self.sample.comment, "A sample comment.")
    }

    pub(crate) fn payload(&self) -> Value {
        self.sample.payload.clone().unwrap_or_else(|| json!({"sample": true}))
    }

    /// The ticket's labels as objects, each with its name under `id` and `name_field`.
    pub(crate) fn build_label_objects(&self, name_field: &str) -> Value {
        self.sample.list_labels().into_iter().map(|label| json!({"id": label, name_field: label})).collect()
    }

    /// The ticket's labels before `label_added`.
    pub(crate) fn list_previous_labels(&self) -> Vec<&str> {
        self.sample.labels.iter().flat_map(|labels| labels.values()).collect()
    }

    /// The hexadecimal HMAC of `message`.
    pub(crate) fn sign(&self, message: &str) -> String {
        signature::sign_hex(self.secret, message.as_bytes())
    }

    pub(crate) fn add_hub_signature(&self, webhook: SampleWebhook) -> SampleWebhook {
        let signature = format!("sha256={}", self.sign(&webhook.body));
        webhook.with_header("x-hub-signature-256", signature).with_header("x-github-delivery", self.id)
    }

    pub(crate) fn add_standard_signature(&self, webhook: SampleWebhook) -> Result<SampleWebhook, String> {
        let key = standard_webhooks::decode_key(self.secret)?;
        let signature = standard_webhooks::sign(&key, &self.id.to_string(), self.timestamp_seconds(), &webhook.body);
        Ok(webhook
            .with_header("webhook-signature", signature)
            .with_header("webhook-id", self.id)
            .with_header("webhook-timestamp", self.timestamp_seconds()))
    }
}

/// Returns `base` with each top-level field of `overrides` set on it.
pub fn merge_objects(mut base: Value, overrides: Value) -> Value {
    if let Value::Object(fields) = overrides {
        for (name, value) in fields {
            base[name] = value;
        }
    }
    base
}
