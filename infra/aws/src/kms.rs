//! The key service port on KMS.

use std::collections::HashMap;

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_kms::Client;
use aws_sdk_kms::primitives::Blob;
use aws_sdk_kms::types::DataKeySpec;
use beckon_engine::ports::{DataKey, KeyContext, KeyService};

use crate::sdk::map_sdk_error;

pub struct Kms {
    client: Client,
    key_id: String,
}

impl Kms {
    pub fn new(sdk: &SdkConfig, key_id: &str) -> Self {
        Self { client: Client::new(sdk), key_id: key_id.to_owned() }
    }
}

/// The IAM policies restrict each role by the `purpose` entry.
fn build_encryption_context(context: KeyContext<'_>) -> Option<HashMap<String, String>> {
    Some(
        [("owner", context.owner), ("purpose", context.purpose)]
            .map(|(name, value)| (name.into(), value.into()))
            .into(),
    )
}

fn parse_plaintext_key(key: Option<Blob>) -> Result<[u8; 32]> {
    key.and_then(|key| key.as_ref().try_into().ok()).context("KMS did not return a 256-bit key")
}

#[async_trait]
impl KeyService for Kms {
    async fn generate_data_key(&self, context: KeyContext<'_>) -> Result<DataKey> {
        let request = self.client.generate_data_key().key_id(&self.key_id).key_spec(DataKeySpec::Aes256);
        let output = request.set_encryption_context(build_encryption_context(context)).send().await;
        let output = output.map_err(map_sdk_error("GenerateDataKey"))?;
        let wrapped = output.ciphertext_blob.context("KMS did not return the wrapped key")?.into_inner();
        Ok(DataKey { plaintext: parse_plaintext_key(output.plaintext)?, wrapped })
    }

    async fn unwrap_data_key(&self, context: KeyContext<'_>, wrapped: &[u8]) -> Result<[u8; 32]> {
        let request = self.client.decrypt().key_id(&self.key_id).ciphertext_blob(Blob::new(wrapped));
        let output = request.set_encryption_context(build_encryption_context(context)).send().await;
        parse_plaintext_key(output.map_err(map_sdk_error("Decrypt"))?.plaintext)
    }
}
