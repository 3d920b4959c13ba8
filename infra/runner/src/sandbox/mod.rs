//! The sandbox of agents and steps. It is a denylist: what has no rule is as accessible as it is to the runner's user.

mod builder;
mod git_config;
pub mod launcher;
#[cfg(target_os = "linux")]
mod linux;
mod policy;
mod registry;
#[cfg(any(test, not(target_os = "linux")))]
mod seatbelt;
mod sensitive_paths;

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, bail};

use self::builder::{PolicyBuilder, create_placeholder};
use self::git_config::ConfigAnalysis;
use self::launcher::Launcher;
use self::policy::{Access, Policy};
pub use self::registry::{DataDirectory, RUNNER_DIRECTORIES};
use crate::config::{Runner, SandboxOptions};
use crate::git::{self, Git, Repository};

/// What one job owns among the directories that are hidden from the others.
#[derive(Clone, Default)]
pub struct JobAccess {
    pub directories: Vec<PathBuf>,
    pub repositories: Vec<Repository>,
    pub allows_nested_sandbox: bool,
}

pub struct Sandbox {
    options: SandboxOptions,
    data_directory: PathBuf,
    /// `HOME`, then the home directory in the user database if that differs.
    home_directories: Vec<PathBuf>,
    /// The directories that jobs need even if a server keeps its data in one of them.
    required_paths: Vec<PathBuf>,
    /// `--allow`, and the paths in variables that `--env` passes on. They are resolved once, so that a job cannot
    /// redirect one with a symlink.
    allowed_paths: Vec<PathBuf>,
    /// The paths in the runner's variables that jobs do not get.
    variable_paths: Vec<PathBuf>,
    host_repository: Option<Repository>,
    /// By the content of the file.
    config_cache: RefCell<HashMap<Vec<u8>, ConfigAnalysis>>,
}

impl Sandbox {
    /// Fails if this machine cannot run a command in the sandbox.
    pub async fn new(runner: &Runner, options: &SandboxOptions, repository: Option<&Repository>) -> Result<Self> {
        let resolve = |path: &PathBuf| runner.resolve_path(path);
        let mut allowed_paths = runner.allowed_paths.clone();
        let mut variable_paths = Vec::new();
        for name in sensitive_paths::PATH_VARIABLES {
            let is_passed = runner.passed_variables.iter().any(|passed| passed == name);
            let paths = if is_passed { &mut allowed_paths } else { &mut variable_paths };
            paths.extend(sensitive_paths::parse_variable(&std::env::var(name).unwrap_or_default()));
        }
        let mut home_directories = Vec::from_iter(dirs::home_dir().into_iter().chain(get_account_home()));
        home_directories.dedup();
        let required_paths = [runner.working_directory.clone(), runner.data_directory.clone(), std::env::temp_dir()];
        let sandbox = Self {
            options: options.clone(),
            data_directory: runner.data_directory.clone(),
            required_paths: required_paths.iter().chain(&home_directories).map(resolve).collect(),
            home_directories,
            allowed_paths: allowed_paths.iter().map(resolve).collect(),
            variable_paths,
            host_repository: repository.cloned(),
            config_cache: RefCell::default(),
        };
        sandbox.check_support(runner).await?;
        Ok(sandbox)
    }

    async fn check_support(&self, runner: &Runner) -> Result<()> {
        let directory = tempfile::tempdir_in(runner.data_directory.join("jobs"))?;
        let launcher = Launcher::new(directory.path());
        launcher.set_policy(&self.build_policy(&JobAccess::default()).await?)?;
        let probe = launcher.wrap_command(Command::new("/bin/sh").args(["-c", "exit 0"]).current_dir("/"))?;
        let output = tokio::process::Command::from(probe).output().await?;
        if !output.status.success() {
            bail!(
                "{}. The sandbox needs unprivileged user namespaces on Linux, or Seatbelt on macOS; see \
                 docs/runners.md. To run agents with all the rights of this user, pass `--sandbox none`",
                String::from_utf8_lossy(&output.stderr).trim()
            );
        }
        Ok(())
    }

    /// Whether jobs can use the keys that sign commits.
    pub fn allows_signing(&self) -> bool {
        self.allowed_paths.iter().any(|path| path.ends_with(".gnupg") || path.ends_with(".ssh"))
    }

    /// Whether a command of the job could write to the canonical `path`.
    pub async fn is_writable(&self, job: &JobAccess, path: &Path) -> Result<bool> {
        Ok(*policy::get_access(&self.build_policy(job).await?.rules, path) == Access::Writable)
    }

    /// Built for each command, so that it covers the servers and credentials that have appeared since the last.
    pub async fn build_policy(&self, job: &JobAccess) -> Result<Policy> {
        let mut builder = PolicyBuilder::default();
        self.hide_data_directories(&mut builder);
        self.hide_credentials(&mut builder);
        self.hide_services(&mut builder);
        let executables = std::env::current_exe().into_iter().chain([git::get_program().to_owned()]);
        executables.for_each(|path| builder.add_rule(path, Access::ReadOnly));
        self.protect_user_git_config(&mut builder).await?;
        for repository in self.host_repository.iter().chain(&job.repositories) {
            self.protect_repository(&mut builder, repository).await?;
        }
        for repository in &job.repositories {
            let directories = [&repository.common_directory, &repository.git_directory];
            for path in directories.into_iter().chain(&repository.work_tree) {
                builder.add_rule(path, Access::Writable);
            }
        }
        for path in &job.directories {
            builder.add_rule(path, Access::Writable);
        }
        Ok(builder.build(&self.allowed_paths, job.allows_nested_sandbox || self.options.allows_nested_sandbox))
    }

    fn hide_data_directories(&self, builder: &mut PolicyBuilder) {
        let mut private_paths = BTreeSet::from(RUNNER_DIRECTORIES.map(|name| self.data_directory.join(name)));
        for registry in registry::open_registries() {
            let entries = registry::read_entries(&registry);
            private_paths.extend(entries.flat_map(|(_, entry)| entry.list_private_paths(&self.required_paths)));
            private_paths.insert(registry);
        }
        private_paths.into_iter().for_each(|path| builder.add_rule(path, Access::Hidden));
        self.options.private_directories.iter().for_each(|path| builder.add_directory_rule(path, Access::Hidden));
    }

    fn hide_credentials(&self, builder: &mut PolicyBuilder) {
        let lists = [
            (sensitive_paths::HOME_CREDENTIALS, Access::Hidden),
            (sensitive_paths::HOME_STARTUP_FILES, Access::ReadOnly),
        ];
        for (names, access) in lists {
            for name in names {
                let in_homes = self.home_directories.iter().map(|home| home.join(name));
                in_homes.chain(find_xdg_path(name)).for_each(|path| builder.add_rule(path, access.clone()));
            }
        }
        // The runner's `git fetch` would execute a `ProxyCommand` in a new `~/.ssh/config`.
        if let Some(home) = self.home_directories.first() {
            builder.add_directory_rule(home.join(".ssh"), Access::Hidden);
        }
        self.variable_paths.iter().for_each(|path| builder.add_rule(path, Access::Hidden));
    }

    fn hide_services(&self, builder: &mut PolicyBuilder) {
        let user_id = rustix::process::geteuid();
        for directory in dirs::runtime_dir().into_iter().chain([format!("/run/user/{}", user_id.as_raw()).into()]) {
            let services = sensitive_paths::RUNTIME_SERVICES.iter();
            services.for_each(|name| builder.add_rule(directory.join(name), Access::Hidden));
        }
        sensitive_paths::SYSTEM_SERVICES.iter().for_each(|path| builder.add_rule(path, Access::Hidden));
        let socket_table = std::fs::read("/proc/net/unix").unwrap_or_default();
        let sockets =
            BTreeSet::from_iter(sensitive_paths::find_sensitive_sockets(&String::from_utf8_lossy(&socket_table)));
        sockets.into_iter().for_each(|path| builder.add_rule(path, Access::Hidden));
        if user_id.is_root() {
            // Root owns the block devices, which hold every hidden file.
            let devices = std::fs::read_dir("/dev").into_iter().flatten().flatten();
            for device in devices.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_block_device())) {
                builder.add_rule(device.path(), Access::Hidden);
            }
        }
    }

    async fn protect_user_git_config(&self, builder: &mut PolicyBuilder) -> Result<()> {
        let mut files = git::list_system_config_files();
        files.extend(std::env::var_os("GIT_CONFIG_GLOBAL").map(PathBuf::from).filter(|path| path.is_absolute()));
        let in_home = |name| self.home_directories.first().map(|home| home.join(name));
        files.extend(in_home(".gitconfig"));
        for directory in in_home(".config/git").into_iter().chain(find_xdg_path(".config/git")) {
            builder.add_directory_rule(&directory, Access::ReadOnly);
            files.extend(Some(directory.join("config")).filter(|file| file.exists()));
        }
        self.protect_git_config(builder, files).await.map(drop)
    }

    /// The objects, refs and index stay writable, so that an agent can commit.
    async fn protect_repository(&self, builder: &mut PolicyBuilder, repository: &Repository) -> Result<()> {
        let Repository { git_directory, common_directory, work_tree } = repository;
        for name in ["hooks", "info", "worktrees"] {
            builder.add_directory_rule(common_directory.join(name), Access::ReadOnly);
        }
        if repository.is_linked_worktree() {
            ["commondir", "gitdir"]
                .iter()
                .for_each(|name| builder.add_rule(git_directory.join(name), Access::ReadOnly));
        }
        if let Some(pointer) = work_tree.iter().map(|path| path.join(".git")).find(|path| path.is_file()) {
            builder.add_rule(pointer, Access::ReadOnly);
        }
        for submodule_directory in list_submodule_directories(&common_directory.join("modules")) {
            builder.add_directory_rule(submodule_directory.join("hooks"), Access::ReadOnly);
            self.protect_git_config(builder, vec![submodule_directory.join("config")]).await?;
        }
        if self.protect_git_config(builder, vec![common_directory.join("config")]).await? {
            let files = [git_directory, common_directory].map(|directory| directory.join("config.worktree"));
            self.protect_git_config(builder, files.into()).await?;
        }
        Ok(())
    }

    /// Makes `files` and their includes read-only and free of credentials. Returns whether one of them enables
    /// `extensions.worktreeConfig`.
    async fn protect_git_config(&self, builder: &mut PolicyBuilder, mut files: Vec<PathBuf>) -> Result<bool> {
        let home = self.home_directories.first().map_or(Path::new("/"), PathBuf::as_path);
        let mut visited = BTreeSet::new();
        let mut has_worktree_config = false;
        while let Some(file) = files.pop() {
            create_placeholder(&file);
            if !file.canonicalize().is_ok_and(|canonical_path| visited.insert(canonical_path)) {
                builder.add_rule(&file, Access::ReadOnly);
                continue;
            }
            let analysis = self.analyze_git_config(&file).await?;
            let resolve = |path: &String| git_config::resolve_path(path, &file, home);
            files.extend(analysis.included_files.iter().map(resolve));
            let signing_keys = analysis.signing_key_files.iter().filter(|_| !self.allows_signing());
            for path in analysis.credential_files.iter().chain(signing_keys).filter(|path| !path.is_empty()) {
                builder.add_rule(resolve(path), Access::Hidden);
            }
            // A relative one is protected only in the user's own checkout. In a job's worktree it is ordinary code.
            let host_work_tree = self.host_repository.as_ref().and_then(|repository| repository.work_tree.as_ref());
            for path in analysis.hooks_directories.iter().filter(|path| !path.is_empty()) {
                if path.starts_with(['/', '~']) {
                    builder.add_rule(resolve(path), Access::ReadOnly);
                } else if let Some(work_tree) = host_work_tree {
                    builder.add_rule(work_tree.join(path), Access::ReadOnly);
                }
            }
            has_worktree_config |= analysis.has_worktree_config;
            builder.add_rule(&file, analysis.redacted_text.map_or(Access::ReadOnly, Access::Redacted));
        }
        Ok(has_worktree_config)
    }

    async fn analyze_git_config(&self, file: &Path) -> Result<ConfigAnalysis> {
        let content = std::fs::read(file).unwrap_or_default();
        let cached = self.config_cache.borrow().get(&content).cloned();
        if cached.is_some() || content.is_empty() || !git::get_program().is_absolute() {
            return Ok(cached.unwrap_or_default());
        }
        let arguments = ["config", "--file", &file.to_string_lossy(), "--list", "-z"];
        let listing = Git::without_repository(Path::new("/")).run_for_bytes(&arguments).await;
        let listing = listing.with_context(|| format!("cannot check {} for credentials", file.display()))?;
        let analysis = git_config::analyze_listing(&String::from_utf8_lossy(&listing));
        self.config_cache.borrow_mut().insert(content, analysis.clone());
        Ok(analysis)
    }
}

/// The git directories below `modules_directory`. A submodule's name can have slashes, and submodules can nest.
fn list_submodule_directories(modules_directory: &Path) -> Vec<PathBuf> {
    let mut pending = vec![modules_directory.to_owned()];
    let mut git_directories = Vec::new();
    while let Some(directory) = pending.pop() {
        if directory.join("HEAD").is_file() {
            pending.push(directory.join("modules"));
            git_directories.push(directory);
        } else if !directory.is_symlink() {
            let entries = std::fs::read_dir(directory).into_iter().flatten().flatten();
            let subdirectories = entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
            pending.extend(subdirectories.map(|entry| entry.path()));
        }
    }
    git_directories
}

/// Where `home_relative_path` is if an `XDG_` variable moves its base directory.
fn find_xdg_path(home_relative_path: &str) -> Option<PathBuf> {
    let bases = [(".config/", "XDG_CONFIG_HOME"), (".cache/", "XDG_CACHE_HOME"), (".local/share/", "XDG_DATA_HOME")];
    bases.iter().find_map(|(prefix, variable)| {
        let name = home_relative_path.strip_prefix(prefix)?;
        Some(PathBuf::from(std::env::var_os(variable)?).join(name)).filter(|path| path.is_absolute())
    })
}

/// `ssh` uses this directory whatever `HOME` is.
#[cfg(target_os = "linux")]
fn get_account_home() -> Option<PathBuf> {
    Some(nix::unistd::User::from_uid(nix::unistd::geteuid()).ok()??.dir)
}

#[cfg(not(target_os = "linux"))]
fn get_account_home() -> Option<PathBuf> {
    None
}
