//! The Linux sandbox: a user namespace, a mount namespace with the policy's mounts, and Landlock's scopes.
//!
//! The user namespace also denies `ptrace` access to every process outside it, which covers `environ`, `mem`, `fd`,
//! `cwd` and `root` under `/proc/PID`. Landlock's file rules are not used: they are an allowlist, so a directory with
//! one hidden entry could get no new files.

use std::io::Write;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use landlock::{Ruleset, RulesetAttr, Scope};
use nix::sched::{CloneFlags, unshare};
use rustix::fs::{FileType, Mode, OFlags, StatVfsMountFlags, fstat, open, statvfs};
use rustix::io::Errno;
use rustix::mount::{MountFlags, mount, mount_bind, mount_bind_recursive, mount_move, mount_remount};
use rustix::process::{Signal, getegid, geteuid, set_parent_process_death_signal};
use rustix::thread::{CapabilitySet, remove_capability_from_bounding_set, set_no_new_privs};

use super::policy::{Access, Policy, get_access};

/// What root needs to undo a mount, raise the limit on mount namespaces, open a file by handle, or create a device.
const DROPPED_CAPABILITIES: [CapabilitySet; 4] =
    [CapabilitySet::SYS_ADMIN, CapabilitySet::SYS_RESOURCE, CapabilitySet::DAC_READ_SEARCH, CapabilitySet::MKNOD];

/// Confines this process, which must have one thread. `directory` is the launcher's own.
pub fn enter_sandbox(policy: &Policy, directory: &Path) -> Result<()> {
    let working_directory = std::env::current_dir()?;
    enter_namespaces().context("cannot create a user namespace")?;
    apply_mounts(policy, &directory.join("mounts"))?;
    // The previous working directory is below the new mounts, where `..` leads to what they hide.
    std::env::set_current_dir(&working_directory)
        .with_context(|| format!("the working directory {} is hidden", working_directory.display()))?;
    if !policy.allows_nested_sandbox {
        // The kernel refuses to rename or unlink a mount point only in the namespace that has the mount.
        std::fs::write("/proc/sys/user/max_mnt_namespaces", "0")
            .context("cannot set /proc/sys/user/max_mnt_namespaces; `--nested-sandbox` skips it")?;
    }
    for capability in DROPPED_CAPABILITIES {
        remove_capability_from_bounding_set(capability)?;
    }
    set_no_new_privs(true)?;
    // Best effort: these scopes exist from Linux 6.12.
    Ruleset::default().scope(Scope::Signal | Scope::AbstractUnixSocket)?.create()?.restrict_self()?;
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

fn enter_namespaces() -> Result<()> {
    let (user_id, group_id) = (geteuid(), getegid());
    let mapper = if user_id.is_root() { spawn_id_mapper().ok() } else { None };
    unshare(CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWNS)?;
    if let Some(mut mapper) = mapper {
        mapper.stdin.take().context("the id mapper has no stdin")?.write_all(b"\n")?;
        if mapper.wait()?.success() {
            return Ok(());
        }
    }
    std::fs::write("/proc/self/setgroups", "deny")?;
    std::fs::write("/proc/self/gid_map", format!("{0} {0} 1", group_id.as_raw()))?;
    Ok(std::fs::write("/proc/self/uid_map", format!("{0} {0} 1", user_id.as_raw()))?)
}

/// Root keeps its access to other users' files only if their ids are mapped, and only a process in the parent
/// namespace may map more than one id. The returned process does so after it has read a line.
fn spawn_id_mapper() -> Result<std::process::Child> {
    let script = r#"read -r _ && printf %s "$1" > "/proc/$PPID/uid_map" && printf %s "$2" > "/proc/$PPID/gid_map""#;
    let mut mapper = Command::new("/bin/sh");
    mapper.args(["-c", script, "sh"]).env_clear().stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null());
    for map in ["/proc/self/uid_map", "/proc/self/gid_map"] {
        mapper.arg(build_identity_map(&std::fs::read_to_string(map)?));
    }
    Ok(mapper.spawn()?)
}

/// Maps each id that `parent_map` makes valid to itself.
fn build_identity_map(parent_map: &str) -> String {
    let to_identity = |line: &str| match Vec::from_iter(line.split_whitespace())[..] {
        [first_id, _, count] => format!("{first_id} {first_id} {count}\n"),
        _ => String::new(),
    };
    parent_map.lines().map(to_identity).collect()
}

/// A reference to a file that stays valid after a mount covers its path.
struct PathHandle {
    descriptor: OwnedFd,
    is_directory: bool,
}

impl PathHandle {
    /// Returns `None` if `path` has been removed since the policy was built, or the user cannot reach it anyway.
    fn open(path: &Path) -> Result<Option<Self>> {
        match open(path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty()) {
            Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) => Ok(None),
            result => {
                let descriptor = result.with_context(|| format!("cannot open {}", path.display()))?;
                let is_directory = FileType::from_raw_mode(fstat(&descriptor)?.st_mode).is_dir();
                Ok(Some(Self { descriptor, is_directory }))
            }
        }
    }

    fn get_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.descriptor.as_raw_fd()).into()
    }
}

/// The relative paths in this function and its callees are in a tmpfs at `staging_directory`.
fn apply_mounts(policy: &Policy, staging_directory: &Path) -> Result<()> {
    std::fs::create_dir_all(staging_directory)?;
    mount_tmpfs(staging_directory).context("cannot mount a tmpfs in a user namespace")?;
    std::env::set_current_dir(staging_directory)?;
    pin_paths(policy)?;
    std::env::set_current_dir(staging_directory)?;
    let mut originals = Vec::new();
    for (path, access) in &policy.rules {
        originals.extend(PathHandle::open(path)?.map(|original| (path, access, original)));
    }
    for (index, (path, access, original)) in originals.iter().enumerate() {
        let is_parent_hidden = path.parent().is_some_and(|parent| *get_access(&policy.rules, parent) == Access::Hidden);
        if is_parent_hidden {
            create_mount_point(path, original.is_directory)?;
        }
        let result = match access {
            Access::Hidden if original.is_directory => mount_tmpfs(path),
            Access::Hidden => mount_text(path, "", index),
            Access::Redacted(text) => mount_text(path, text, index),
            Access::ReadOnly | Access::Writable => mount_bind_recursive(original.get_path(), *path).map_err(Into::into),
        };
        ignore_removed(result, path)?;
    }
    // Last, since the mount points of writable paths are created inside hidden directories.
    for (path, ..) in originals.iter().filter(|(_, access, _)| **access != Access::Writable) {
        ignore_removed(remount_read_only(path), path)?;
    }
    Ok(())
}

/// Makes each pinned path a mount point in the current mount tree, then covers that tree with a copy from before.
///
/// The kernel refuses to rename or remove a mount point through any tree of the namespace. In the tree that the
/// command uses, such mounts would make `rename` and `link` across them fail. The covered tree is also absent from
/// `/proc/self/mountinfo`, where Codex looks for aliases of the directories that it masks.
fn pin_paths(policy: &Policy) -> Result<()> {
    create_mount_point(Path::new("./root"), true)?;
    create_mount_point(Path::new("./directory"), true)?;
    create_mount_point(Path::new("./file"), false)?;
    mount_bind_recursive("/", "root").context("cannot bind-mount /")?;
    // Children first, since each mount covers the paths below it.
    for path in policy.pinned_paths.iter().rev() {
        if let Some(target) = PathHandle::open(path)? {
            let source = if target.is_directory { "directory" } else { "file" };
            ignore_removed(mount_bind(source, target.get_path()).map_err(Into::into), path)?;
        }
    }
    std::env::set_current_dir("root")?;
    mount_move(".", "/").context("cannot move a mount to /")?;
    Ok(std::os::unix::fs::chroot(".")?)
}

/// Another process may remove `path` at any time, which also detaches its mount.
fn ignore_removed(result: std::io::Result<()>, path: &Path) -> Result<()> {
    match result {
        Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(()),
        result => result.with_context(|| format!("cannot mount over {}", path.display())),
    }
}

fn create_mount_point(path: &Path, is_directory: bool) -> Result<()> {
    let result = match path.parent().filter(|_| !is_directory) {
        Some(parent) => std::fs::create_dir_all(parent).and_then(|()| std::fs::File::create_new(path).map(drop)),
        None => std::fs::create_dir_all(path),
    };
    result.with_context(|| format!("cannot create the mount point {}", path.display()))
}

fn mount_tmpfs(path: &Path) -> std::io::Result<()> {
    Ok(mount("beckon", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0700")?)
}

fn mount_text(path: &Path, text: &str, rule_index: usize) -> std::io::Result<()> {
    let source = format!("text-{rule_index}");
    std::fs::write(&source, text)?;
    Ok(mount_bind(source, path)?)
}

/// A user namespace may not clear the flags that a mount inherited, so they are repeated.
fn remount_read_only(path: &Path) -> std::io::Result<()> {
    let inherited = statvfs(path)?.f_flag;
    let mut flags = MountFlags::BIND | MountFlags::RDONLY | MountFlags::NOSUID | MountFlags::NODEV;
    flags.set(MountFlags::NOEXEC, inherited.contains(StatVfsMountFlags::NOEXEC));
    Ok(mount_remount(path, flags, "")?)
}
