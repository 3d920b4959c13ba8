//! Accepting a webhook: verify the raw bytes, parse them, and enqueue the deliveries. The response waits for nothing
//! else.

use std::sync::Arc;

use beckon_api_types::deliveries::AcceptedDeliveries;
use beckon_domain::delivery::Delivery;
use beckon_domain::id::DeliveryId;
use beckon_domain::providers::Source;
use beckon_domain::util::json::exceeds_depth;
use beckon_domain::util::text;
use beckon_sources::{ConnectionRef, get_webhook_source};
use http::HeaderMap;

use super::verification::WebhookRequest;
use super::{MAX_NESTING_DEPTH, RejectionLog, WebhookAuthenticator, backpressure};
use crate::deliveries::DeliveryStore;
use crate::queue::QueueSender;
use crate::storage::Db;
use crate::{Error, Result, telemetry};

const UTF8_BOM: &[u8] = b"\xef\xbb\xbf";

pub struct IngressService {
    pub(crate) db: Db,
    pub(crate) queue: QueueSender,
    pub(crate) deliveries: Arc<DeliveryStore>,
    pub(crate) authenticator: Arc<WebhookAuthenticator>,
    pub(crate) rejections: Arc<RejectionLog>,
}

impl IngressService {
    /// Returns once the deliveries are durable. `url_key` is the secret segment of an endpoint's URL. If the request
    /// has a `Content-Encoding`, `body` is decoded and `encoded_body` is the body as it was sent.
    pub async fn ingest_webhook(
        &self,
        source: Source,
        connection_name: &str,
        url_key: Option<&str>,
        headers: &HeaderMap,
        body: &[u8],
        encoded_body: Option<&[u8]>,
    ) -> Result<AcceptedDeliveries> {
        let received_at = self.db.now();
        let request = WebhookRequest { source, connection_name, url_key, headers, body, encoded_body };
        if let Some(token) = get_webhook_source(source).and_then(|webhook| webhook.parse_handshake(body))
            && Box::pin(self.accept_handshake(&request, &token)).await?
        {
            return Ok(AcceptedDeliveries { deliveries: Vec::new(), challenge: None });
        }
        let verifier = self.authenticator.authenticate_webhook(&request).await?;
        let _parse_permit = self.deliveries.acquire_parse_permit(body.len()).await;
        self.validate_nesting_depth(&request).await?;

        let connection = ConnectionRef { name: connection_name, connection: &verifier.connection };
        let parsed = beckon_sources::parse(connection, headers, body.strip_prefix(UTF8_BOM).unwrap_or(body));
        let challenge = parsed.as_ref().ok().and_then(|parsed| parsed.challenge.clone());
        let mut template = Delivery::new(DeliveryId::default(), source, connection_name, received_at, None);
        if source.is_endpoint() {
            // The sender is the team's own application, which can correct the body and send it again.
            if let Err(problem) = &parsed {
                self.rejections.record_rejection(connection_name, problem).await;
                return Err(Error::Malformed(text::to_single_line(problem, 500)));
            }
            template.sequence_number = backpressure::assign_sequence_number(&self.db, connection_name).await?;
        }

        let deliveries = self.deliveries.build_deliveries(&template, parsed, body).await?;
        self.queue.send_deliveries(&deliveries).await?;
        deliveries.iter().for_each(telemetry::log_accepted);
        Ok(AcceptedDeliveries {
            deliveries: deliveries.into_iter().map(|delivery| delivery.id.into()).collect(),
            challenge,
        })
    }

    /// Stores the token of an unsigned setup handshake, unless the connection already has a secret. Returns whether the
    /// handshake was accepted.
    async fn accept_handshake(&self, request: &WebhookRequest<'_>, token: &str) -> Result<bool> {
        let name = request.connection_name;
        let verifier = self.authenticator.load_verifier(request.source, name).await?;
        if verifier.has_secret() {
            return Ok(false);
        }
        let provider = verifier.connection.kind.spec().display_name;
        let reason =
            format!("{provider} sent a verification token; `beckon connections reveal {name}` shows it for an hour");
        self.rejections.record_handshake(name, &reason, token).await;
        Ok(true)
    }

    async fn validate_nesting_depth(&self, request: &WebhookRequest<'_>) -> Result<()> {
        if !exceeds_depth(request.body, MAX_NESTING_DEPTH) {
            return Ok(());
        }
        let reason = format!("the body nests deeper than {MAX_NESTING_DEPTH} levels");
        self.rejections.record_rejection(request.connection_name, &reason).await;
        // Some providers permanently disable a webhook after a 400, so those get a 413.
        if get_webhook_source(request.source).is_some_and(|webhook| webhook.is_disabled_by_bad_request()) {
            Err(Error::TooLarge(reason))
        } else {
            Err(Error::Malformed(reason))
        }
    }
}
