//! Recording a connection's last rejected webhook, at most once a minute, so that a wrong secret can be diagnosed.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use beckon_domain::Time;
use beckon_domain::util::time::MINUTE;

use crate::Result;
use crate::ports::KeyContext;
use crate::storage::encryption::{Encryptor, WEBHOOK_PURPOSE};
use crate::storage::records::Rejection;
use crate::storage::{CommitOutcome, Db, keys};
use crate::util::lock;

const MIN_WRITE_INTERVAL: Duration = MINUTE;

pub struct RejectionLog {
    db: Db,
    encryptor: Arc<Encryptor>,
    /// When this process last recorded a rejection, by connection name.
    recorded_at: Mutex<HashMap<String, Time>>,
}

impl RejectionLog {
    pub fn new(db: Db, encryptor: Arc<Encryptor>) -> Self {
        Self { db, encryptor, recorded_at: Mutex::default() }
    }

    pub(super) async fn record_rejection(&self, connection: &str, reason: &str) {
        Box::pin(self.record_throttled(connection, reason, None)).await;
    }

    /// Also stores `verification_token`, encrypted, for an admin to reveal.
    pub(super) async fn record_handshake(&self, connection: &str, reason: &str, verification_token: &str) {
        self.record_throttled(connection, reason, Some(verification_token)).await;
    }

    /// A failure is only logged, because it must not change the response to the webhook.
    async fn record_throttled(&self, connection: &str, reason: &str, verification_token: Option<&str>) {
        let now = self.db.now();
        {
            let mut recorded_at = lock(&self.recorded_at);
            if recorded_at.get(connection).is_some_and(|last| now.abs_diff(*last) < MIN_WRITE_INTERVAL) {
                return;
            }
            recorded_at.insert(connection.to_owned(), now);
        }
        if let Err(error) = self.write_rejection(connection, reason, verification_token, now).await {
            tracing::warn!(connection, %error, "could not record a rejected webhook");
        }
    }

    async fn write_rejection(&self, connection: &str, reason: &str, token: Option<&str>, now: Time) -> Result<()> {
        let mut txn = self.db.begin();
        let previous = txn.get::<Rejection>(keys::rejection_key(connection)).await?;
        if previous.is_some_and(|previous| now.abs_diff(previous.at) < MIN_WRITE_INTERVAL) {
            return Ok(());
        }
        let context = KeyContext { owner: connection, purpose: WEBHOOK_PURPOSE };
        let verification_token = match token {
            Some(token) => Some(self.encryptor.encrypt(context, token).await?),
            None => None,
        };
        txn.put(&Rejection {
            connection: connection.to_owned(),
            at: now,
            reason: reason.to_owned(),
            verification_token,
        });
        if txn.try_commit().await? == CommitOutcome::Conflict {
            tracing::debug!(connection, "another process has just recorded a rejected webhook");
        }
        Ok(())
    }
}
