//! Confining a step's `in` directory and `save` file to the checkout and the paths of `--allow`.

use std::path::{Component, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::checkout::Checkout;
use crate::execution::JobExecution;

/// The runner itself writes `file`, so it rejects a path that the sandbox protects from the job's commands.
pub async fn save_output(
    execution: &JobExecution<'_>,
    checkout: &Checkout<'_>,
    file: &str,
    output: &str,
) -> Result<()> {
    let path = resolve_allowed_path(execution, checkout, file)?;
    // Opening a FIFO would block the runner.
    ensure!(path.is_file() || !path.exists(), "`{file}` is not a regular file");
    if let Some(sandbox) = &execution.host.sandbox {
        ensure!(
            sandbox.is_writable(&execution.get_access(), &path).await?,
            "`{file}` leads to a path that the sandbox protects"
        );
    }
    Ok(std::fs::write(path, output)?)
}

/// The canonical form of `path`, which must be in the checkout or an allowed directory, and not in a `.git`.
pub fn resolve_allowed_path(execution: &JobExecution<'_>, checkout: &Checkout<'_>, path: &str) -> Result<PathBuf> {
    let absolute_path = checkout.get_step_directory().join(path);
    // A dangling symlink does not count as a new file, because writing to it would create its target.
    let is_new_file = absolute_path.symlink_metadata().is_err();
    let canonical_path = match absolute_path.parent().zip(absolute_path.file_name()) {
        Some((directory, name)) if is_new_file => directory.canonicalize().map(|directory| directory.join(name)),
        _ => absolute_path.canonicalize(),
    };
    let canonical_path = canonical_path.with_context(|| format!("cannot resolve the path `{path}`"))?;
    let mut roots = execution.host.allowed_paths.iter().cloned().chain(checkout.directory.canonicalize());
    let is_allowed_by = |root: PathBuf| {
        let dot_git = Component::Normal(".git".as_ref());
        canonical_path
            .strip_prefix(root)
            .is_ok_and(|relative_path| relative_path.components().all(|part| part != dot_git))
    };
    ensure!(
        roots.any(is_allowed_by),
        "`{path}` leads out of the checkout and the directories that the runner has with --allow, or into `.git`"
    );
    Ok(canonical_path)
}
