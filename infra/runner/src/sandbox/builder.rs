//! Reading the file system to turn requested restrictions into a [`Policy`].

use std::collections::BTreeSet;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::policy::{Access, Policy, merge_rules};

/// The kernel's limit on the symlinks in one path.
const MAX_SYMLINK_DEPTH: usize = 40;

#[derive(Default)]
pub struct PolicyBuilder {
    requested: Vec<(PathBuf, Access)>,
    pinned_paths: BTreeSet<PathBuf>,
}

impl PolicyBuilder {
    /// Ignores a `path` that does not exist.
    pub fn add_rule(&mut self, path: impl AsRef<Path>, access: Access) {
        let path = path.as_ref();
        if path.symlink_metadata().is_err() {
            return;
        }
        self.pin_components(path, 0);
        // Settings such as `GIT_CONFIG_GLOBAL=/dev/null` must not restrict that device.
        if let Some(canonical_path) = path.canonicalize().ok().filter(|path| path != Path::new("/dev/null")) {
            self.requested.push((canonical_path, access));
        }
    }

    /// Creates the directory if it is missing, so that neither a job can create it nor a later secret appear in it.
    pub fn add_directory_rule(&mut self, path: impl AsRef<Path>, access: Access) {
        // If the runner may not create it, neither may a job.
        let _ = std::fs::DirBuilder::new().recursive(true).mode(0o700).create(&path);
        self.add_rule(path, access);
    }

    fn pin_components(&mut self, path: &Path, depth: usize) {
        for ancestor in path.ancestors() {
            if self.pinned_paths.contains(ancestor) {
                return;
            }
            let Some((parent, name)) = ancestor.parent().zip(ancestor.file_name()) else { continue };
            let Ok(parent) = parent.canonicalize() else { continue };
            if let Ok(target) = ancestor.read_link()
                && depth < MAX_SYMLINK_DEPTH
            {
                self.pin_components(&parent.join(target), depth + 1);
            }
            self.pinned_paths.insert(parent.join(name));
        }
    }

    pub fn build(self, allowed_paths: &[PathBuf], allows_nested_sandbox: bool) -> Policy {
        let rules = merge_rules(self.requested, allowed_paths);
        let is_pinned = |path: &PathBuf| !rules.contains_key(path) && !allowed_paths.contains(path);
        let mut pinned_paths = BTreeSet::from_iter(self.pinned_paths.into_iter().filter(is_pinned));
        pinned_paths.extend(rules.keys().flat_map(|path| path.ancestors().skip(1)).map(Path::to_owned));
        pinned_paths.remove(Path::new("/"));
        Policy { rules, pinned_paths, allows_nested_sandbox }
    }
}

/// Creates an empty file unless `path` exists, since only an existing file can be made read-only.
pub fn create_placeholder(path: &Path) {
    if !path.exists() {
        // If the runner may not create it, neither may a job.
        let _ = path.parent().map(std::fs::create_dir_all);
        let _ = std::fs::File::options().append(true).create(true).mode(0o600).open(path);
    }
}
