//! When `BECKON_TEST_STACK` is set, tests on the AWS adapters use the table, bucket and key of a stack on the emulator,
//! with that stack's roles. Queues remain fakes, because they must follow the test's clock.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use aws_config::SdkConfig;
use aws_sdk_dynamodb::config::{Credentials, Region};
use beckon_aws::Stack;
use beckon_engine::ports::{Ports, SystemClock};
use serde::Deserialize;

use super::ROOT_ROLE;

#[derive(Deserialize)]
struct DeployedStack {
    endpoint: String,
    table: String,
    bucket: String,
    key: String,
    /// Each role's access key, secret and session token.
    roles: HashMap<String, (String, String, Option<String>)>,
}

static DEPLOYED_STACK: LazyLock<Option<DeployedStack>> =
    LazyLock::new(|| std::env::var("BECKON_TEST_STACK").ok().map(|json| serde_json::from_str(&json).unwrap()));

impl DeployedStack {
    async fn load_sdk_config(&self, role: &str) -> SdkConfig {
        let (id, secret, token) = self.roles[role].clone();
        let sdk = beckon_aws::create_sdk_config_loader().endpoint_url(&self.endpoint).region(Region::new("us-east-1"));
        sdk.credentials_provider(Credentials::new(id, secret, token, None, "tests")).load().await
    }

    async fn ports(&self, role: &str) -> Ports {
        let [table, bucket, key] = [&self.table, &self.bucket, &self.key].map(String::clone);
        Stack { table, bucket, key, bus: String::new(), queues: Vec::new() }
            .create_ports(&self.load_sdk_config(role).await, Arc::new(SystemClock))
    }
}

pub async fn override_ports(fakes: Ports, role: &str) -> Ports {
    let Some(stack) = &*DEPLOYED_STACK else { return fakes };
    let Ports { store, blobs, keys, .. } = stack.ports(role).await;
    Ports { store, blobs, keys, ..fakes }
}

/// Deletes the previous test's data. Tests on the stack must therefore run sequentially.
pub async fn clear_data() {
    let Some(stack) = &*DEPLOYED_STACK else { return };
    let client = aws_sdk_dynamodb::Client::new(&stack.load_sdk_config(ROOT_ROLE).await);
    let scan = client.scan().table_name(&stack.table).projection_expression("pk, sk").into_paginator().items();
    for key in scan.send().try_collect().await.unwrap() {
        client.delete_item().table_name(&stack.table).set_key(Some(key)).send().await.unwrap();
    }
    stack.ports(ROOT_ROLE).await.blobs.delete_prefix("").await.unwrap();
}
