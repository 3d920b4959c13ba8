//! Reads the admin token from Secrets Manager.

use anyhow::{Context, Result};
use aws_config::SdkConfig;

use crate::sdk::map_sdk_error;

/// Reads the string value of the secret `id`.
pub async fn get_secret(sdk: &SdkConfig, id: &str) -> Result<String> {
    let request = aws_sdk_secretsmanager::Client::new(sdk).get_secret_value().secret_id(id);
    let output = request.send().await.map_err(map_sdk_error("GetSecretValue"))?;
    output.secret_string.with_context(|| format!("secret {id} has no string value"))
}
