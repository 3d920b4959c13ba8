//! The mailer port on SES.

use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_config::retry::RetryConfig;
use aws_sdk_sesv2::Client;
use aws_sdk_sesv2::error::{BuildError, ProvideErrorMetadata, SdkError};
use aws_sdk_sesv2::types::{Body, Content, Destination, EmailContent, Message};
use beckon_engine::ports::{Email, MailError, Mailer};

pub struct Ses(Client);

impl Ses {
    /// Disables the SDK's retries: retrying a send whose response was lost would deliver the email twice.
    pub fn new(sdk: &SdkConfig) -> Self {
        Self(Client::from_conf(aws_sdk_sesv2::config::Builder::from(sdk).retry_config(RetryConfig::disabled()).build()))
    }
}

fn build_content(email: &Email<'_>) -> Result<EmailContent, BuildError> {
    let text = |text: &str| Content::builder().data(text).charset("UTF-8").build();
    let message =
        Message::builder().subject(text(email.subject)?).body(Body::builder().text(text(email.text)?).build());
    Ok(EmailContent::builder().simple(message.build()).build())
}

#[async_trait]
impl Mailer for Ses {
    async fn send(&self, email: Email<'_>) -> Result<(), MailError> {
        let content = build_content(&email).map_err(|error| MailError::Rejected(error.to_string()))?;
        let request = self.0.send_email().from_email_address(email.from).content(content);
        let Err(error) = request.destination(Destination::builder().to_addresses(email.to).build()).send().await else {
            return Ok(());
        };
        let message = format!("SES: {}", error.message().or(error.code()).unwrap_or("no response"));
        Err(match (&error, error.raw_response().map(|raw| raw.status().as_u16())) {
            (_, Some(429)) => MailError::Retryable(message),
            (_, Some(400..500)) => MailError::Rejected(message),
            (SdkError::DispatchFailure(failure), _) if failure.is_user() => MailError::Rejected(message),
            _ => MailError::UnknownOutcome(message),
        })
    }
}
