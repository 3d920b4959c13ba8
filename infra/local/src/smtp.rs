//! The mailer port on an SMTP server.

use std::time::Duration;

use anyhow::{Result, anyhow};
use async_trait::async_trait;
use beckon_engine::ports::{Email, MailError, Mailer};
use lettre::message::header::ContentType;
use lettre::{AsyncSmtpTransport, AsyncTransport, Message, Tokio1Executor};

pub struct Smtp(AsyncSmtpTransport<Tokio1Executor>);

impl Smtp {
    pub fn new(url: &str) -> Result<Self> {
        // The parse error is discarded, since it could quote the password.
        let to_format_error =
            |_| anyhow!("write it as smtps://USER:PASSWORD@HOST or smtp://USER:PASSWORD@HOST:587?tls=required");
        let builder = AsyncSmtpTransport::<Tokio1Executor>::from_url(url).map_err(to_format_error)?;
        Ok(Self(builder.timeout(Some(Duration::from_secs(10))).build()))
    }
}

fn build_message(email: &Email<'_>) -> Result<Message> {
    let headers = Message::builder().from(email.from.parse()?).to(email.to.parse()?).subject(email.subject);
    Ok(headers.header(ContentType::TEXT_PLAIN).body(email.text.to_owned())?)
}

#[async_trait]
impl Mailer for Smtp {
    async fn send(&self, email: Email<'_>) -> Result<(), MailError> {
        let message = build_message(&email).map_err(|error| MailError::Rejected(error.to_string()))?;
        // A failure to connect and a failure during the transfer give the same error, and only the first is safe to
        // retry. The connection is therefore tested first.
        let is_permanent = |error: &lettre::transport::smtp::Error| error.is_permanent() || error.is_client();
        if let Err(error) = self.0.test_connection().await {
            let reason = format!("SMTP: {error}");
            return Err(if is_permanent(&error) { MailError::Rejected(reason) } else { MailError::Retryable(reason) });
        }
        self.0.send(message).await.map(drop).map_err(|error| match format!("SMTP: {error}") {
            reason if is_permanent(&error) => MailError::Rejected(reason),
            reason if error.is_transient() => MailError::Retryable(reason),
            reason => MailError::UnknownOutcome(reason),
        })
    }
}
