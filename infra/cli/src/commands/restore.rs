//! `beckon restore`: uploads a local backup to an unused server or stack.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow};
use beckon_api_types::client::HttpClient;
use beckon_api_types::maintenance::RestoreRequest;
use beckon_api_types::queues::QueueName;
use beckon_engine::ports::SystemClock;
use beckon_engine::{BackupRecord, Engine, Retention, RuntimeOptions};
use beckon_local::{BackupCursor, LocalBackend};
use clap::Args;
use serde_json::json;

use super::MAINTENANCE_TIMEOUT;
use crate::api_context::ApiContext;
use crate::output;

#[derive(Args)]
pub struct RestoreArgs {
    /// Directory that `beckon backup` created
    backup: PathBuf,
}

struct BackupReader {
    backend: LocalBackend,
    /// Decrypts the backup's secrets.
    engine: Arc<Engine>,
}

struct BackupSummary {
    record_count: usize,
    /// Lets the server distinguish a repeated restore of this backup from a restore of another.
    fingerprint: String,
}

pub async fn run(api: &ApiContext, RestoreArgs { backup }: RestoreArgs) -> Result<()> {
    beckon_local::check_data_directory(&backup)?;
    let backend = LocalBackend::open(&backup, Arc::new(SystemClock))?;
    let engine = Engine::new(backend.get_ports(), RuntimeOptions::LOCAL, Retention::default());
    let reader = BackupReader { backend, engine };
    // Reading everything first means that a corrupt backup or a wrong key leaves the server unchanged.
    let summary = reader.summarize().await?;
    upload_records(&api.client, &reader, &summary).await?;

    let record_count = summary.record_count;
    if api.format.is_json() {
        return output::print_json(&json!({"restored": record_count}));
    }
    output::print_line(&format!(
        "Restored {record_count} records. Now point your webhooks and runners at this server."
    ))?;
    let depths = api.client.get_queue_depths().send().await?;
    if let Some(dead_count @ 1..) = depths.get(&QueueName::Events).map(|depth| depth.dead) {
        output::print_line(&format!(
            "Restored events in dead letters: {dead_count}. In one minute, requeue them with \
             `beckon dead-letters retry --all`."
        ))?;
    }
    Ok(())
}

/// The last request has no records, and completes the restore.
async fn upload_records(client: &HttpClient, reader: &BackupReader, summary: &BackupSummary) -> Result<()> {
    let mut cursor = BackupCursor::default();
    let mut sent_count = 0;
    loop {
        let records = reader.read_batch(&mut cursor).await?;
        let request = RestoreRequest { backup: summary.fingerprint.clone(), last: records.is_empty(), records };
        match client.restore_backup(&request).with_timeout(MAINTENANCE_TIMEOUT).send().await {
            Err(error) if error.is_retryable() => return Err(error).context("the restore stopped; run it again"),
            result => result?,
        }
        if request.last {
            return Ok(());
        }
        sent_count += request.records.len();
        output::print_progress(&format!("{sent_count} of {}", summary.record_count));
    }
}

impl BackupReader {
    /// Returns no records at the end of the backup.
    async fn read_batch(&self, cursor: &mut BackupCursor) -> Result<Vec<BackupRecord>> {
        let mut records = Vec::new();
        for record in self.backend.read_backup_records(cursor).await.context("the backup is damaged")? {
            let exported = self.engine.backups().export_backup_record(record).await;
            records.push(exported.map_err(|error| anyhow!("{error}"))?);
        }
        Ok(records)
    }

    async fn summarize(&self) -> Result<BackupSummary> {
        let mut cursor = BackupCursor::default();
        let mut record_count = 0;
        let mut version_checksum = 0i64;
        while let records = self.read_batch(&mut cursor).await?
            && !records.is_empty()
        {
            record_count += records.len();
            for record in records {
                if let BackupRecord::Item(item) = record {
                    version_checksum ^= item.version;
                }
            }
        }
        Ok(BackupSummary { record_count, fingerprint: format!("{record_count}-{version_checksum:x}") })
    }
}
