//! Signs Bedrock requests with SigV4, using the credentials of the function's role.

use std::time::SystemTime;

use anyhow::Result;
use async_trait::async_trait;
use aws_sdk_kms::config::{ProvideCredentials, SharedCredentialsProvider};
use aws_sigv4::http_request::{SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use beckon_engine::ports::RequestSigner;

pub struct BedrockSigner(pub SharedCredentialsProvider);

#[async_trait]
impl RequestSigner for BedrockSigner {
    async fn sign(&self, region: &str, url: &str, body: &[u8]) -> Result<Vec<(String, String)>> {
        let identity = self.0.provide_credentials().await?.into();
        let params = SigningParams::builder().identity(&identity).region(region).name("bedrock");
        let params = params.time(SystemTime::now()).settings(SigningSettings::default()).build()?;
        let request = SignableRequest::new("POST", url, std::iter::empty(), SignableBody::Bytes(body))?;
        let (instructions, _) = sign(request, &params.into())?.into_parts();
        Ok(instructions.headers().map(|(name, value)| (name.to_owned(), value.to_owned())).collect())
    }
}
