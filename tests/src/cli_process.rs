//! The `beckon` command as a child process. The `bench` binary embeds it: `bench beckon ARGS…`.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::LazyLock;

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};

use crate::api_client::ApiClient;

pub const ADMIN_TOKEN: &str = "an-admin-token-for-tests";

/// False on a Linux host that refuses user namespaces, as Ubuntu and Docker do by default. Runners in tests then have
/// no sandbox, and the sandbox's own tests are skipped. CI must run them, so there this is always true.
pub fn is_sandbox_supported() -> bool {
    static IS_SUPPORTED: LazyLock<bool> = LazyLock::new(|| {
        if !cfg!(target_os = "linux") || std::env::var_os("CI").is_some() {
            return true;
        }
        let probe = std::process::Command::new("unshare").args(["--map-root-user", "--mount", "true"]).output();
        let is_supported = probe.is_ok_and(|output| output.status.success());
        if !is_supported {
            // Written directly, because the test harness captures `eprintln!`.
            let _ = writeln!(std::io::stderr(), "this host refuses user namespaces; skipping the sandbox's tests");
        }
        is_supported
    });
    *IS_SUPPORTED
}

#[derive(Clone)]
pub struct BeckonBinary(pub PathBuf);

pub struct ServerProcess {
    pub api: ApiClient,
    pub child: Child,
    beckon: BeckonBinary,
    pub home: tempfile::TempDir,
}

impl BeckonBinary {
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.0);
        command.arg("beckon").kill_on_drop(true).stdin(Stdio::null());
        match arguments {
            ["agent", options @ ..] if !options.contains(&"--sandbox") && !is_sandbox_supported() => {
                command.args(["agent", "--sandbox", "none"]).args(options)
            }
            _ => command.args(arguments),
        };
        command.env_remove("BECKON_URL").env_remove("BECKON_TOKEN").env_remove("BECKON_LOG");
        // `.ci/run` points this at a temporary file, which a sandboxed process may be unable to read.
        command.env_remove("SSL_CERT_FILE");
        // Servers and runners record their data directories there.
        command.env("XDG_STATE_HOME", std::env::temp_dir().join("beckon-tests-state"));
        command
    }

    pub async fn serve(&self, data: &Path, listen: &str) -> ServerProcess {
        self.start_server(self.build_command(&["serve", "--data", data.to_str().unwrap(), "--listen", listen])).await
    }

    /// Starts `command`, which must execute `beckon serve`, and reads the server's URL from its first log line.
    pub async fn start_server(&self, mut command: Command) -> ServerProcess {
        let mut child = command.env("BECKON_ADMIN_TOKEN", ADMIN_TOKEN).stderr(Stdio::piped()).spawn().unwrap();
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines();
        let first_line = log.next_line().await.unwrap().unwrap();
        let url = first_line
            .split([' ', ';'])
            .find(|word| word.starts_with("http://"))
            .unwrap_or_else(|| panic!("{first_line}"));
        tokio::spawn(async move {
            while let Ok(Some(line)) = log.next_line().await {
                if !line.contains(" INFO ") {
                    eprintln!("{line}");
                }
            }
        });
        ServerProcess {
            api: ApiClient::new(url, ADMIN_TOKEN),
            child,
            beckon: self.clone(),
            home: tempfile::tempdir().unwrap(),
        }
    }
}

impl ServerProcess {
    /// Builds a command that calls this server with the admin token.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.beckon.build_command(arguments);
        // Outside any repository, so that a runner makes no worktree of this one.
        command.current_dir(self.home.path()).env("BECKON_RUNNER_DATA", self.home.path().join("runner"));
        command.env("HOME", self.home.path());
        for name in ["XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_CACHE_HOME", "GIT_CONFIG_GLOBAL"] {
            command.env_remove(name);
        }
        command.env("BECKON_URL", &self.api.url).env("BECKON_TOKEN", &self.api.token);
        command
    }

    pub async fn run(&self, arguments: &[&str]) -> Result<String, String> {
        capture_output(&mut self.build_command(arguments)).await
    }
}

/// Runs `command` and returns its standard output on success, or its standard error on failure.
pub async fn capture_output(command: &mut Command) -> Result<String, String> {
    let output = command.output().await.unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() { Ok(text(output.stdout)) } else { Err(text(output.stderr)) }
}
