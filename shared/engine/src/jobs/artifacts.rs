//! A job's artifacts: its transcript, and its commits as a Git bundle and a diff.

use std::sync::Arc;

use beckon_api_types::jobs::Transcript;
use beckon_api_types::runner::TranscriptChunk;
use beckon_domain::id::JobId;
use beckon_domain::job::{Commits, Fence, Job};
use beckon_domain::states::JobState;
use beckon_domain::util::validation::require;

use super::JobService;
use super::access::require_lease;
use crate::ports::Range;
use crate::storage::records::TranscriptRecord;
use crate::storage::{Db, Partition, Record, keys};
use crate::{Error, Result};

/// Keeps a response within Lambda's size limit.
const MAX_CHUNKS_PER_PAGE: usize = 40;
const MAX_CURSOR_BYTES: usize = 20;
const DIFF_PART: &str = "diff";

pub struct ArtifactService {
    pub(crate) db: Db,
    pub(crate) jobs: Arc<JobService>,
}

impl ArtifactService {
    pub async fn append_transcript(&self, id: JobId, agent: &str, chunk: TranscriptChunk) -> Result<()> {
        let max_bytes = TranscriptChunk::MAX_BYTES;
        require(chunk.text.len() <= max_bytes, "text", format!("is over {max_bytes} bytes"))?;
        let max_parts = TranscriptChunk::MAX_PARTS;
        require(chunk.part < max_parts, "part", format!("is {}; it must be below {max_parts}", chunk.part))?;
        require_lease(&self.db, id, Fence { agent, epoch: chunk.epoch }).await?;
        let item = self.db.encode(&TranscriptRecord { job: id, at: self.db.now(), chunk });
        Ok(self.db.store().put_all(vec![item]).await?)
    }

    pub async fn get_transcript(&self, id: JobId, cursor: Option<String>) -> Result<Transcript> {
        let is_valid = cursor.as_ref().is_none_or(|cursor| cursor.len() <= MAX_CURSOR_BYTES);
        require(is_valid, "cursor", format!("is too long; the limit is {MAX_CURSOR_BYTES} bytes"))?;
        let job: Job = self.db.require_record(Partition::Job, "job", &keys::format_id(id)).await?;
        let after = cursor.filter(|cursor| !cursor.is_empty());
        let range = Range { after: after.clone(), ..Range::new(keys::transcript_partition(id), MAX_CHUNKS_PER_PAGE) };
        let records: Vec<TranscriptRecord> = self.db.range(range).await?;
        Ok(Transcript {
            cursor: records.last().map(|record| record.key().sort).or(after).unwrap_or_default(),
            more: records.len() == MAX_CHUNKS_PER_PAGE,
            text: records.into_iter().map(|record| record.chunk.text).collect(),
            live: job.lease_until.is_some() || job.state == JobState::Queued,
        })
    }

    /// `part` is `diff`, or the index of a part of the bundle.
    pub async fn put_commits(&self, id: JobId, fence: Fence<'_>, part: &str, bytes: Vec<u8>) -> Result<()> {
        let is_valid = part == DIFF_PART || part.parse().is_ok_and(|index: u32| index < Commits::MAX_PARTS);
        require(is_valid, "part", format!("use `{DIFF_PART}` or a number below {}", Commits::MAX_PARTS))?;
        require_lease(&self.db, id, fence).await?;
        Ok(self.db.blobs().put(&keys::job_blob_name(id, fence.epoch, part), bytes).await?)
    }

    /// Reads `part` of the commits that the job starts from while it is leased, and otherwise of those that it made.
    pub async fn get_commits(&self, id: JobId, agent: Option<&str>, part: &str) -> Result<Vec<u8>> {
        let job = self.jobs.get_job(id, agent).await?;
        let commits = job.plan.and_then(|plan| plan.commits).or(job.observed.commits);
        let commits = commits.ok_or_else(|| Error::NotFound(format!("job {id} has no commits")))?;
        let part = part.parse::<u32>().map_or(DIFF_PART.to_owned(), |index| index.to_string());
        self.db.blobs().get(&keys::job_blob_name(commits.job, commits.epoch, &part)).await?.ok_or_else(|| {
            Error::NotFound(format!("the commits of job {id} have no part `{part}`; commits are kept for 30 days"))
        })
    }
}
