//! The final report of an attempt, on disk until the server has answered it, so that a restarted runner delivers it.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use beckon_api_types::client::{ClientError, HttpClient};
use beckon_api_types::jobs::JobView;
use beckon_api_types::runner::{Completion, Progress};
use beckon_domain::Time;
use beckon_domain::id::JobId;
use beckon_domain::job::{JobResult, RunnerObservations, Verdict};
use beckon_domain::util::time::days;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;

use crate::config::Runner;
use crate::lease_client::{LeaseClient, NO_TIMEOUT, retry_until_answered};
use crate::util::{list_entries, remove_abandoned_directories, try_lock_directory};

const RECORD_FILE: &str = "report.json";
/// How long a report is kept if this runner's server and token have no matching job.
const RETENTION: Duration = days(30);

/// One uploaded file of a job's commits: a numbered part of the git bundle, or the diff.
pub struct CommitPart {
    pub name: String,
    pub content: Vec<u8>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FinalReport {
    Complete(Box<Completion>),
    Release(Progress),
}

#[derive(Serialize, Deserialize)]
struct Record {
    job_id: JobId,
    /// Distinguishes the job from one with the same id on another server.
    job_created_at: Time,
    report: FinalReport,
    part_names: Vec<String>,
}

pub struct OutboxEntry {
    directory: PathBuf,
    /// Prevents other runners with the same data directory from delivering the entry.
    lock: Option<File>,
    record: Record,
    parts: Vec<CommitPart>,
}

impl OutboxEntry {
    /// If the disk is not writable, the entry is delivered from memory.
    pub async fn create(runner: &Runner, job: &JobView, report: FinalReport, parts: Vec<CommitPart>) -> Self {
        let part_names = parts.iter().map(|part| part.name.clone()).collect();
        let mut entry = Self {
            directory: runner.data_directory.join("outbox").join(format!("job{}-{:016x}", job.id, fastrand::u64(..))),
            lock: None,
            record: Record { job_id: job.id, job_created_at: job.created_at, report, part_names },
            parts,
        };
        if let Err(error) = entry.write_all().await {
            tracing::warn!("job {}: cannot write to {}: {error:#}", job.id, entry.directory.display());
        }
        entry
    }

    pub async fn replace_report(&mut self, report: FinalReport) {
        self.record.report = report;
        if let Err(error) = self.write_record().await {
            tracing::warn!("job {}: cannot write to {}: {error:#}", self.record.job_id, self.directory.display());
        }
    }

    async fn write_all(&mut self) -> Result<()> {
        std::fs::create_dir_all(&self.directory)?;
        self.lock = try_lock_directory(&self.directory);
        for part in &self.parts {
            write_file(&self.directory.join(&part.name), &part.content).await?;
        }
        self.write_record().await
    }

    async fn write_record(&self) -> Result<()> {
        let temporary_file = self.directory.join("report.tmp");
        write_file(&temporary_file, &serde_json::to_vec(&self.record)?).await?;
        Ok(std::fs::rename(temporary_file, self.directory.join(RECORD_FILE))?)
    }

    /// Returns `None` if the entry is incomplete, or another runner has locked it.
    fn load(directory: &Path) -> Option<Self> {
        let record_file = Some(directory.join(RECORD_FILE)).filter(|file| file.exists())?;
        let lock = try_lock_directory(directory)?;
        let record: Record = serde_json::from_slice(&std::fs::read(record_file).ok()?).ok()?;
        let read_part =
            |name: &String| Some(CommitPart { name: name.clone(), content: std::fs::read(directory.join(name)).ok()? });
        let parts = record.part_names.iter().map(read_part).collect::<Option<_>>()?;
        Some(Self { directory: directory.to_owned(), lock: Some(lock), record, parts })
    }

    /// Retries until the server answers, then deletes the entry. It is kept if this future is dropped, or if the
    /// runner's token is rejected.
    pub async fn deliver(&self, client: &HttpClient) {
        let job_id = self.record.job_id;
        let result = match &self.record.report {
            FinalReport::Complete(completion) => self.send_completion(client, Completion::clone(completion)).await,
            FinalReport::Release(progress) => {
                LeaseClient { client, job_id, epoch: progress.epoch }.release_job(progress).await
            }
        };
        if let Err(error @ ClientError::Status { status: 401, .. }) = result {
            tracing::warn!("job {job_id}: {error}; its report is kept in {}", self.directory.display());
        } else {
            let _ = std::fs::remove_dir_all(&self.directory);
        }
    }

    async fn send_completion(&self, client: &HttpClient, mut completion: Completion) -> Result<(), ClientError> {
        let job_id = self.record.job_id;
        let lease_client = LeaseClient { client, job_id, epoch: completion.epoch };
        for part in &self.parts {
            match lease_client.upload_commit_part(&part.name, &part.content).await {
                Ok(()) => {}
                Err(error @ ClientError::Status { status: 401, .. }) => return Err(error),
                Err(error) => {
                    completion.result = mark_commits_unsaved(completion.result, &error.to_string());
                    completion.observed = RunnerObservations::default();
                    break;
                }
            }
        }
        let Err(error) = lease_client.complete_job(&completion).await else {
            tracing::info!("job {job_id} {}", completion.result.verdict);
            return Ok(());
        };
        let result = serde_json::to_string(&completion.result).unwrap_or_default();
        tracing::warn!("job {job_id} ended, but the server refused its result: {error}. It was: {result}");
        let JobResult { cost, usage, .. } = completion.result;
        lease_client.release_job(&Progress { epoch: completion.epoch, cost, usage, agent_finished: true }).await
    }
}

pub fn mark_commits_unsaved(result: JobResult, reason: &str) -> JobResult {
    let summary = format!("{}\n\nIts commits were not saved: {reason}", result.summary);
    JobResult { verdict: Verdict::Failed, summary, ..result }
}

/// Delivers the reports that earlier runners left in `runner.data_directory`.
pub async fn deliver_pending_reports(runner: &Runner) {
    let outbox_directory = runner.data_directory.join("outbox");
    for directory in list_entries(&outbox_directory) {
        let Some(entry) = OutboxEntry::load(&directory) else { continue };
        let get_job = async || runner.client.get_leased_job(entry.record.job_id).send().await;
        let job = retry_until_answered(NO_TIMEOUT, get_job).await;
        if job.is_ok_and(|job| job.created_at == entry.record.job_created_at) {
            entry.deliver(&runner.client).await;
        }
    }
    remove_abandoned_directories(&outbox_directory, RETENTION);
}

async fn write_file(path: &Path, content: &[u8]) -> Result<()> {
    let mut file = tokio::fs::File::create(path).await?;
    file.write_all(content).await?;
    file.flush().await?;
    Ok(file.sync_all().await?)
}
