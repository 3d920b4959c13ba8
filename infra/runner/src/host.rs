//! The validated configuration and the resources that all jobs of a runner share.

use std::ffi::OsString;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Mutex;

use crate::config::Runner;
use crate::environment;
use crate::git::{Repository, RepositorySnapshot};
use crate::sandbox::{RUNNER_DIRECTORIES, Sandbox};
use crate::util::remove_abandoned_directories;

/// Covers the interval between another runner's creating a job directory and locking it.
const MIN_ABANDONED_AGE: Duration = Duration::from_secs(60);

pub struct Host<'a> {
    pub runner: &'a Runner,
    /// The agent's command. The program's path is absolute, because jobs run in other directories.
    pub command: Vec<OsString>,
    /// The repository that the runner was started in.
    pub repository: Option<Repository>,
    /// `runner.allowed_paths`, resolved before a job can replace one of them with a symlink.
    pub allowed_paths: Vec<PathBuf>,
    pub sandbox: Option<Sandbox>,
    /// Held by a job that works directly in `repository`. With `--watch`, it guards the last snapshot of that.
    pub in_place_lock: Mutex<Option<RepositorySnapshot>>,
}

impl<'a> Host<'a> {
    pub async fn new(runner: &'a Runner) -> Result<Self> {
        // Checked before the first lease, because a typo in the command would otherwise fail every queued job.
        let command = resolve_command(runner)?;
        environment::protect_environment(runner)?;
        prepare_data_directory(&runner.data_directory)?;
        let repository = Repository::discover(&runner.working_directory, &runner.data_directory).await;
        let allowed_paths = runner.allowed_paths.iter().map(|path| runner.resolve_path(path)).collect();
        let sandbox = match &runner.sandbox {
            Some(options) => Some(Sandbox::new(runner, options, repository.as_ref()).await?),
            None => None,
        };
        Ok(Self { runner, command, repository, allowed_paths, sandbox, in_place_lock: Mutex::default() })
    }
}

fn resolve_command(runner: &Runner) -> Result<Vec<OsString>> {
    let mut command = runner.command.clone();
    if command.is_empty() {
        command.extend(runner.driver.get_default_program().map(OsString::from));
    }
    let program = command.first_mut().context("give a --driver, or the command to run after `--`")?;
    let path = which::which_in(&program, std::env::var_os("PATH"), &runner.working_directory)
        .ok()
        .with_context(|| format!("cannot run `{}`: it is missing, or not executable", program.display()))?;
    *program = path.into();
    Ok(command)
}

fn prepare_data_directory(data_directory: &Path) -> Result<()> {
    for path in RUNNER_DIRECTORIES.map(|name| data_directory.join(name)) {
        let created = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
        created.with_context(|| format!("cannot create {}; choose another --data", path.display()))?;
    }
    remove_abandoned_directories(&data_directory.join("jobs"), MIN_ABANDONED_AGE);
    Ok(())
}
