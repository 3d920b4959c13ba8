//! The state of one running job, which its checkout, steps and commands share: directory, transcript, spend and stop.

pub mod spend;
mod transcript;

use std::cell::{Cell, OnceCell, RefCell};
use std::fs::File;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_api_types::client::HttpClient;
use beckon_api_types::jobs::JobView;
use beckon_api_types::runner::Progress;
use beckon_domain::job::ExecutionPlan;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use self::spend::{Spend, SpendMeter};
use self::transcript::Transcript;
use crate::environment::{self, Variables};
use crate::git::Git;
use crate::host::Host;
use crate::lease_client::LeaseClient;
use crate::sandbox::JobAccess;
use crate::sandbox::launcher::Launcher;
use crate::supervisor::LeaseClock;
use crate::util::try_lock_directory;

/// The part of a job's directory that its commands can access.
const SCRATCH_DIRECTORY: &str = "scratch";
pub const STOPPED_MESSAGE: &str = "the job was stopped";

pub struct JobExecution<'a> {
    pub host: &'a Host<'a>,
    pub lease_client: LeaseClient<'a>,
    pub job: JobView,
    pub plan: ExecutionPlan,
    /// Authenticated with the job's own token.
    pub job_client: HttpClient,
    /// Hidden from the job's commands, apart from [`SCRATCH_DIRECTORY`].
    pub directory: TempDir,
    /// Prevents other runners from removing `directory` as abandoned.
    _directory_lock: Option<File>,
    pub transcript: Transcript,
    pub clock: LeaseClock,
    pub spend: SpendMeter,
    /// An agent was stopped at `session.max_cost`, by the runner or by its own limit.
    pub reached_max_cost: Cell<bool>,
    pub are_steps_finished: Cell<bool>,
    /// Its scratch directory, its checkout, and the worktrees of its `worktree` steps.
    pub access: RefCell<JobAccess>,
    /// Cancelled when the job must stop.
    pub stop: CancellationToken,
    stop_reason: OnceCell<String>,
    /// Whether the stop interrupted or skipped a step. Otherwise the attempt still has a result.
    is_interrupted: Cell<bool>,
    /// The time between SIGTERM and SIGKILL.
    pub termination_grace_period: Duration,
}

impl<'a> JobExecution<'a> {
    pub fn new(
        host: &'a Host<'a>,
        lease_client: LeaseClient<'a>,
        job: JobView,
        job_token: &str,
        clock: LeaseClock,
        termination_grace_period: Duration,
    ) -> Result<Self> {
        let directory = create_job_directory(&host.runner.data_directory, &job)?;
        let access = JobAccess { directories: vec![directory.path().join(SCRATCH_DIRECTORY)], ..JobAccess::default() };
        let transcript = Transcript::default();
        for secret in environment::list_secret_values(host.runner) {
            transcript.add_secret(&secret);
        }
        transcript.add_secret(job_token);
        transcript.add_secret(host.runner.client.get_token());
        Ok(Self {
            host,
            lease_client,
            plan: job.plan.clone().unwrap_or_default(),
            job,
            job_client: host.runner.client.with_token(job_token),
            _directory_lock: try_lock_directory(directory.path()),
            directory,
            transcript,
            clock,
            reached_max_cost: Cell::new(false),
            are_steps_finished: Cell::new(false),
            spend: SpendMeter::default(),
            access: RefCell::new(access),
            stop: CancellationToken::new(),
            stop_reason: OnceCell::new(),
            is_interrupted: Cell::new(false),
            termination_grace_period,
        })
    }

    /// A file that the job's commands can read and replace, so the runner must not follow a symlink there.
    pub fn get_scratch_file(&self, name: &str) -> PathBuf {
        self.directory.path().join(SCRATCH_DIRECTORY).join(name)
    }

    /// For git commands that the runner runs in the sandbox, one at a time.
    pub fn get_temporary_index_file(&self) -> PathBuf {
        self.get_scratch_file("index")
    }

    /// `None` with `--sandbox none`.
    pub fn get_launcher(&self) -> Option<Launcher> {
        self.host.sandbox.as_ref().map(|_| Launcher::new(self.directory.path()))
    }

    /// Makes `git` run in the job's sandbox, if there is one.
    pub fn confine_git(&self, git: Git) -> Git {
        match self.get_launcher() {
            Some(launcher) => git.with_confinement(launcher),
            None => git,
        }
    }

    pub fn get_access(&self) -> JobAccess {
        self.access.borrow().clone()
    }

    pub fn get_progress(&self) -> Progress {
        let Spend { cost, usage } = self.spend.get_total();
        Progress { epoch: self.lease_client.epoch, cost, usage, agent_finished: self.are_steps_finished.get() }
    }

    /// A command with the job's environment. `driver_variables` are those that only an agent's own program inherits.
    pub fn build_command(
        &self,
        program: impl AsRef<std::ffi::OsStr>,
        checkout_variables: &Variables,
        directory: &Path,
        driver_variables: &[&str],
    ) -> Command {
        let mut command = Command::new(program);
        if self.host.sandbox.as_ref().is_some_and(|sandbox| !sandbox.allows_signing()) {
            // The signing keys are hidden, so a user's `commit.gpgSign` would fail every commit. The runner signs
            // the commits afterwards.
            command.env("GIT_CONFIG_PARAMETERS", "'commit.gpgsign=false' 'tag.gpgsign=false'");
        }
        command.current_dir(directory).envs(environment::list_inherited_variables(self.host.runner, driver_variables));
        for (name, value) in &self.job.inputs {
            command.env(format!("BECKON_INPUT_{}", name.to_uppercase()), value.replace('\0', ""));
        }
        command.env("BECKON_JOB", self.get_scratch_file("job.json"));
        command.env("BECKON_RESULT", self.get_scratch_file("result.json"));
        command
            .envs([("BECKON_URL", self.job_client.get_base_url()), ("BECKON_JOB_TOKEN", self.job_client.get_token())]);
        command.envs(checkout_variables.clone());
        command
    }

    pub fn request_stop(&self, reason: &str) {
        self.stop_reason.get_or_init(|| reason.to_owned());
        self.stop.cancel();
    }

    pub fn mark_interrupted(&self) {
        self.is_interrupted.set(true);
    }

    pub fn is_interrupted(&self) -> bool {
        self.is_interrupted.get()
    }

    /// Why the job was stopped, if that interrupted it.
    pub fn get_interruption_reason(&self) -> Option<&str> {
        self.stop_reason.get().filter(|_| self.is_interrupted()).map(String::as_str)
    }

    /// Call this before each unit of work: skipping one counts as an interruption.
    pub fn check_not_stopped(&self) -> Result<()> {
        if self.stop.is_cancelled() {
            self.mark_interrupted();
            anyhow::bail!(STOPPED_MESSAGE);
        }
        Ok(())
    }

    /// Runs `future` unless the job is or gets stopped, which then counts as an interruption.
    pub async fn run_unless_stopped<T>(&self, future: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(result) = self.stop.run_until_cancelled(future).await else {
            self.mark_interrupted();
            anyhow::bail!(STOPPED_MESSAGE);
        };
        result
    }

    /// Like [`Self::run_unless_stopped`], but also fails after `timeout` of active time.
    pub async fn run_step_with_timeout<T>(
        &self,
        timeout: Duration,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        self.run_unless_stopped(async {
            let result = self.clock.run_with_timeout(timeout, future).await;
            result.with_context(|| format!("It was stopped at its limit of {} seconds.", timeout.as_secs()))?
        })
        .await
    }
}

fn create_job_directory(data_directory: &Path, job: &JobView) -> Result<TempDir> {
    let jobs_directory = data_directory.join("jobs");
    std::fs::create_dir_all(&jobs_directory)?;
    let directory = tempfile::Builder::new()
        .prefix(&format!("job{}-", job.id))
        .permissions(std::fs::Permissions::from_mode(0o700))
        .tempdir_in(jobs_directory)?;
    let scratch_directory = directory.path().join(SCRATCH_DIRECTORY);
    std::fs::create_dir(&scratch_directory)?;
    std::fs::write(scratch_directory.join("job.json"), serde_json::to_vec_pretty(job)?)?;
    Ok(directory)
}
