//! The blob port on an S3 bucket.

use std::sync::LazyLock;

use anyhow::Result;
use async_trait::async_trait;
use aws_config::SdkConfig;
use aws_sdk_s3::Client;
use beckon_engine::ports::Blobs;

use crate::sdk::map_sdk_error;

pub struct S3 {
    /// Created on first use, since most invocations access no blob.
    client: LazyLock<Client, Box<dyn FnOnce() -> Client + Send>>,
    bucket: String,
}

impl S3 {
    pub fn new(sdk: &SdkConfig, bucket: &str) -> Self {
        // An emulator does not have a host name for each bucket.
        let config = aws_sdk_s3::config::Builder::from(sdk).force_path_style(sdk.endpoint_url().is_some());
        Self { client: LazyLock::new(Box::new(|| Client::from_conf(config.build()))), bucket: bucket.to_owned() }
    }
}

#[async_trait]
impl Blobs for S3 {
    async fn put(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        let request = self.client.put_object().bucket(&self.bucket).key(name).body(bytes.into());
        request.send().await.map(drop).map_err(map_sdk_error("PutObject"))
    }

    /// S3 returns NoSuchKey only to a role with `s3:ListBucket`. Other roles get AccessDenied.
    async fn get(&self, name: &str) -> Result<Option<Vec<u8>>> {
        match self.client.get_object().bucket(&self.bucket).key(name).send().await {
            Err(error) if error.as_service_error().is_some_and(|error| error.is_no_such_key()) => Ok(None),
            output => Ok(Some(output.map_err(map_sdk_error("GetObject"))?.body.collect().await?.to_vec())),
        }
    }

    async fn delete_prefix(&self, prefix: &str) -> Result<()> {
        let mut pages = self.client.list_objects_v2().bucket(&self.bucket).prefix(prefix).into_paginator().send();
        while let Some(page) = pages.try_next().await.map_err(map_sdk_error("ListObjectsV2"))? {
            for object in page.contents.into_iter().flatten() {
                let request = self.client.delete_object().bucket(&self.bucket).set_key(object.key);
                request.send().await.map_err(map_sdk_error("DeleteObject"))?;
            }
        }
        Ok(())
    }
}
