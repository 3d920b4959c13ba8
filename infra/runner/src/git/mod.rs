//! Running git without executing anything that a job has written.

mod config;
mod history;
mod index;
pub mod lfs;
mod nested;
mod repository;
mod snapshot;

use std::ffi::OsString;
use std::io::{Seek, Write};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::rc::Rc;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use beckon_api_types::runner::Remote;
use beckon_domain::util::text;
use rustix::process::Signal;

pub use self::config::{GitConfig, Setting, to_config_variables};
pub use self::history::{CommitDraft, TreeChange};
pub use self::nested::{NestedChange, NestedSnapshot};
pub use self::repository::{ControlFileSnapshot, Repository};
pub use self::snapshot::RepositorySnapshot;
use crate::environment::Variables;

/// The prefixes of the runner's environment variables that git inherits.
const INHERITED_VARIABLES: [&str; 15] = [
    "PATH",
    "HOME",
    "XDG_CONFIG_HOME",
    "SSH_AUTH_SOCK",
    "GIT_SSH",
    "GIT_SSL",
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_NOSYSTEM",
    "GNUPGHOME",
    "GPG_TTY",
    "SSL_CERT",
    "HTTP",
    "http",
    "NO_PROXY",
    "no_proxy",
];
/// These disable hooks and replacement objects, and prevent git from running in a nested repository, whose
/// configuration a job can write.
const SETTINGS: [&str; 9] = [
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.useReplaceRefs=false",
    "log.showSignature=false",
    "submodule.recurse=false",
    "fetch.recurseSubmodules=false",
    "status.submoduleSummary=false",
    "diff.submodule=short",
    "diff.ignoreSubmodules=dirty",
];
/// For `status` and `diff`. Unlike `diff.ignoreSubmodules`, it takes precedence over `.gitmodules`.
pub const IGNORE_NESTED_CHANGES: &str = "--ignore-submodules=dirty";

/// A sandbox that git can be run in.
pub trait Confinement {
    /// The command that runs `command` in the sandbox, or `command` itself if the job has not yet run anything.
    fn confine_command(&self, command: Command) -> Result<Command>;
}

#[derive(Clone)]
pub struct Git {
    pub directory: PathBuf,
    /// With `None`, git searches for one from `directory` unless `variables` prevent it.
    pub repository: Option<Repository>,
    variables: Variables,
    settings: Vec<Setting>,
    confinement: Option<Rc<dyn Confinement>>,
}

/// Resolved before the first job, which could add a `git` to a directory in `PATH`.
pub fn get_program() -> &'static Path {
    static PROGRAM: LazyLock<PathBuf> = LazyLock::new(|| which::which("git").unwrap_or_else(|_| "git".into()));
    &PROGRAM
}

/// The system configuration files that existed before the first job.
pub fn list_system_config_files() -> Vec<PathBuf> {
    static FILES: LazyLock<Vec<PathBuf>> = LazyLock::new(|| {
        let in_prefix = get_program().ancestors().nth(2).map(|prefix| prefix.join("etc/gitconfig"));
        in_prefix.into_iter().chain(["/etc/gitconfig".into()]).filter(|file| file.exists()).collect()
    });
    FILES.clone()
}

/// The HTTP basic credentials for a code host's `token`.
pub fn encode_basic_credentials(token: &str) -> String {
    BASE64_STANDARD.encode(format!("x-access-token:{token}"))
}

/// Makes git send the token of `remote` only to its URL.
pub fn build_credential_setting(remote: &Remote) -> Option<Setting> {
    let header = format!("Authorization: Basic {}", encode_basic_credentials(remote.token.as_ref()?));
    Some(Setting::new(format!("http.{}.extraheader", remote.url), header))
}

impl Git {
    /// For a directory that no job has written to, or a command that only reads refs and settings.
    pub fn in_directory(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
            repository: None,
            variables: Vec::new(),
            settings: Vec::new(),
            confinement: None,
        }
    }

    pub fn open(repository: &Repository) -> Self {
        let directory = repository.work_tree.as_ref().unwrap_or(&repository.git_directory);
        Self { repository: Some(repository.clone()), ..Self::in_directory(directory) }
    }

    /// Ignores any repository that is or appears in `directory`.
    pub fn without_repository(directory: &Path) -> Self {
        Self::in_directory(directory).with_variables([("GIT_DIR".into(), "/dev/null".into())])
    }

    pub fn with_directory(self, directory: &Path) -> Self {
        Self { directory: directory.to_owned(), ..self }
    }

    pub fn with_variables(mut self, variables: impl IntoIterator<Item = (OsString, OsString)>) -> Self {
        self.variables.extend(variables);
        self
    }

    pub fn with_settings(mut self, settings: impl IntoIterator<Item = Setting>) -> Self {
        self.settings.extend(settings);
        self
    }

    /// Another repository, in the same sandbox.
    fn with_repository(&self, repository: &Repository) -> Self {
        Self { confinement: self.confinement.clone(), ..Self::open(repository) }
    }

    pub fn with_confinement(self, confinement: impl Confinement + 'static) -> Self {
        Self { confinement: Some(Rc::new(confinement)), ..self }
    }

    /// For a command that needs the user's credentials, or that adds or removes a worktree.
    pub fn unconfined(&self) -> Self {
        Self { confinement: None, ..self.clone() }
    }

    pub fn with_credentials(&self, remote: &Remote) -> Self {
        self.unconfined().with_settings(build_credential_setting(remote))
    }

    fn build_command(&self, arguments: &[&str]) -> Result<Command> {
        let is_inherited =
            |name: &OsString| INHERITED_VARIABLES.iter().any(|prefix| name.to_string_lossy().starts_with(prefix));
        let mut git = Command::new(get_program());
        git.arg("--no-optional-locks").args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        git.current_dir(&self.directory).env_clear().envs(std::env::vars_os().filter(|(name, _)| is_inherited(name)));
        // A stalled fetch would otherwise block its job indefinitely.
        git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_HTTP_LOW_SPEED_LIMIT", "1"), ("GIT_HTTP_LOW_SPEED_TIME", "300")]);
        if cfg!(target_os = "linux") && list_system_config_files().is_empty() {
            git.env("GIT_CONFIG_NOSYSTEM", "1");
        }
        if let Some(Repository { git_directory, common_directory, work_tree }) = &self.repository {
            git.envs([("GIT_DIR", git_directory), ("GIT_COMMON_DIR", common_directory)]);
            git.envs(work_tree.iter().map(|path| ("GIT_WORK_TREE", path)));
        }
        git.envs(self.variables.clone()).envs(to_config_variables(&self.settings));
        match &self.confinement {
            Some(confinement) => confinement.confine_command(git),
            None => Ok(git),
        }
    }

    /// A shutdown signals every process once, so a command that it ended is repeated.
    async fn execute(&self, arguments: &[&str], input: &[u8]) -> Result<Output> {
        let run = async || {
            let mut git = tokio::process::Command::from(self.build_command(arguments)?);
            git.stdin(open_input(input)?).kill_on_drop(true).output().await.context("cannot run git")
        };
        let output = run().await?;
        let signals = [Signal::TERM, Signal::HUP, Signal::INT].map(|signal| Some(signal.as_raw()));
        if signals.contains(&output.status.signal()) { run().await } else { Ok(output) }
    }

    pub async fn run_for_output(&self, arguments: &[&str]) -> Result<Output> {
        self.execute(arguments, &[]).await
    }

    /// Passes `input` on stdin, and returns stdout.
    pub async fn pipe_bytes(&self, arguments: &[&str], input: &[u8]) -> Result<Vec<u8>> {
        let Output { status, stdout, stderr } = self.execute(arguments, input).await?;
        ensure!(status.success(), describe_failure(arguments, if stderr.is_empty() { &stdout } else { &stderr }));
        Ok(stdout)
    }

    pub async fn run_for_bytes(&self, arguments: &[&str]) -> Result<Vec<u8>> {
        self.pipe_bytes(arguments, &[]).await
    }

    pub async fn run_with_input(&self, arguments: &[&str], input: &[u8]) -> Result<String> {
        Ok(String::from_utf8_lossy(&self.pipe_bytes(arguments, input).await?).trim_end().to_owned())
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<String> {
        self.run_with_input(arguments, &[]).await
    }

    /// For a command with `-z`.
    pub async fn run_for_list(&self, arguments: &[&str]) -> Result<Vec<String>> {
        Ok(self.run(arguments).await?.split('\0').filter(|item| !item.is_empty()).map(str::to_owned).collect())
    }

    /// Whether the git directory has an entry such as `MERGE_HEAD`.
    pub fn has_state_file(&self, name: &str) -> bool {
        self.repository.as_ref().is_some_and(|repository| repository.git_directory.join(name).exists())
    }

    pub async fn resolve_commit(&self, name: &str) -> Result<String> {
        self.run(&["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")]).await
    }
}

/// A file, unlike a pipe, needs no writer while the command runs.
fn open_input(input: &[u8]) -> Result<Stdio> {
    if input.is_empty() {
        return Ok(Stdio::null());
    }
    let mut file = tempfile::tempfile()?;
    file.write_all(input)?;
    file.rewind()?;
    Ok(file.into())
}

fn describe_failure(arguments: &[&str], output: &[u8]) -> String {
    format!("git {} failed: {}", arguments[0], text::to_single_line(&String::from_utf8_lossy(output), 600))
}

/// The fields in the output of a command with `-z`.
pub fn split_at_nul(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output.split(|byte| *byte == 0).filter(|field| !field.is_empty())
}

/// Whether the path of `url` ends in `repository_name`, such as `acme/shop`.
pub fn is_url_of_repository(url: &str, repository_name: &str) -> bool {
    text::eq_ignore_case(get_path_suffix(url, repository_name.split('/').count()), repository_name)
}

/// The last `segment_count` path segments of a remote's `url`, without `.git`.
pub fn get_path_suffix(url: &str, segment_count: usize) -> &str {
    let path = url.trim_end_matches('/').trim_end_matches(".git");
    path.rmatch_indices(['/', ':']).nth(segment_count - 1).map_or(path, |(index, _)| &path[index + 1..])
}
