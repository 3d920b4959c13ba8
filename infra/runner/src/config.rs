//! The runner's options, which `beckon agent` sets from its flags.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use beckon_api_types::client::HttpClient;
use tokio_util::sync::CancellationToken;

pub struct Runner {
    pub client: HttpClient,
    /// The agent that the token must belong to.
    pub name: Option<String>,
    pub driver: Driver,
    /// The agent's program and arguments. If empty, the driver's default program is used.
    pub command: Vec<OsString>,
    /// The maximum number of concurrent jobs.
    pub max_jobs: usize,
    /// Exit after one job.
    pub once: bool,
    /// The directory that the runner was started in, which may be in a git repository.
    pub working_directory: PathBuf,
    /// The directory for clones, worktrees, conversation ids and undelivered reports.
    pub data_directory: PathBuf,
    /// The names of further environment variables that agents inherit.
    pub passed_variables: Vec<String>,
    /// The names of variables that `session.mcp_servers` may refer to, and that agents and steps do not inherit.
    pub mcp_variables: Vec<String>,
    /// Paths that the sandbox makes writable, and that steps may work in.
    pub allowed_paths: Vec<PathBuf>,
    /// With `None`, agents and steps have all the privileges of the runner's user.
    pub sandbox: Option<SandboxOptions>,
    /// Report changes in the repository of `working_directory` to the server.
    pub watch: bool,
    /// When cancelled, the runner leases no more jobs and returns after the current ones have finished.
    pub drain: CancellationToken,
    /// When cancelled, the current jobs are stopped too.
    pub abort: CancellationToken,
}

impl Runner {
    /// A runner with the default options.
    pub fn new(
        client: HttpClient,
        command: Vec<OsString>,
        working_directory: PathBuf,
        data_directory: PathBuf,
    ) -> Self {
        Self {
            client,
            name: None,
            driver: Driver::Command,
            command,
            max_jobs: 3,
            once: false,
            working_directory,
            data_directory,
            passed_variables: Vec::new(),
            mcp_variables: Vec::new(),
            allowed_paths: Vec::new(),
            sandbox: Some(SandboxOptions::default()),
            watch: false,
            drain: CancellationToken::new(),
            abort: CancellationToken::new(),
        }
    }

    /// The canonical form of `path`, or if it does not exist, `path` relative to `working_directory`.
    pub(crate) fn resolve_path(&self, path: &Path) -> PathBuf {
        path.canonicalize().unwrap_or_else(|_| self.working_directory.join(path))
    }
}

#[derive(Clone, Debug, Default)]
pub struct SandboxOptions {
    /// Further directories to hide. They are created if they are missing.
    pub private_directories: Vec<PathBuf>,
    /// Whether every command may create mount namespaces.
    pub allows_nested_sandbox: bool,
}

/// The protocol that the agent's program speaks.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Driver {
    /// Any command that reads the prompt on stdin.
    Command,
    Claude,
    Codex,
    Gemini,
    /// The Agent Client Protocol.
    Acp,
}

impl Driver {
    /// The values of `--driver`.
    pub const NAMED: [(&str, Self); 4] =
        [("claude", Self::Claude), ("codex", Self::Codex), ("gemini", Self::Gemini), ("acp", Self::Acp)];

    pub(crate) fn get_default_program(self) -> Option<&'static str> {
        match self {
            Self::Claude => Some("claude"),
            Self::Codex => Some("codex"),
            Self::Gemini => Some("gemini"),
            Self::Command | Self::Acp => None,
        }
    }

    /// The environment variables that authenticate and configure the program. A name that ends in `_` is a prefix.
    pub(crate) fn list_variable_patterns(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["ANTHROPIC_", "CLAUDE_"],
            Self::Codex => &["OPENAI_", "CODEX_"],
            Self::Gemini => &[
                "GEMINI_",
                "GOOGLE_API_KEY",
                "GOOGLE_GEMINI_",
                "GOOGLE_GENAI_",
                "GOOGLE_CLOUD_PROJECT",
                "GOOGLE_CLOUD_LOCATION",
            ],
            Self::Command | Self::Acp => &[],
        }
    }
}
