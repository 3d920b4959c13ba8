//! What a sandboxed command may do with each path, independent of the operating system.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// Ordered from the least to the most restrictive.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Access {
    Writable,
    ReadOnly,
    /// A read-only file with this content instead of the original content.
    Redacted(String),
    Hidden,
}

/// A rule covers its path and all below it, unless a longer path has a rule. Iteration yields parents first.
pub type Rules = BTreeMap<PathBuf, Access>;

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Policy {
    /// By canonical path. A path without a rule is as accessible as it is to the runner's user.
    pub rules: Rules,
    /// The directories and symlinks that lead to a rule's path. If a job could rename or remove one, the rule would
    /// name the wrong file for the next job.
    pub pinned_paths: BTreeSet<PathBuf>,
    /// Whether the command may create mount namespaces, as bubblewrap does.
    pub allows_nested_sandbox: bool,
}

pub fn get_access<'a>(rules: &'a Rules, path: &Path) -> &'a Access {
    path.ancestors().find_map(|ancestor| rules.get(ancestor)).unwrap_or(&Access::Writable)
}

/// Merges `requested` into the fewest rules with the same effect. The most restrictive request for a path wins.
/// Each of `allowed_paths` is writable, but a restricted path below it stays restricted.
pub fn merge_rules(mut requested: Vec<(PathBuf, Access)>, allowed_paths: &[PathBuf]) -> Rules {
    requested.sort();
    let mut candidates = Rules::new();
    for (path, access) in requested.into_iter().chain(allowed_paths.iter().map(|path| (path.clone(), Access::Writable)))
    {
        candidates.insert(path, access);
    }
    let mut rules = Rules::new();
    for (path, access) in candidates {
        let inherited = get_access(&rules, &path);
        // Making a path read-only must not reveal it inside a hidden directory.
        if access != *inherited && (*inherited != Access::Hidden || access == Access::Writable) {
            rules.insert(path, access);
        }
    }
    rules
}

#[cfg(test)]
mod tests {
    use super::Access::{Hidden, ReadOnly, Writable};
    use super::*;

    #[test]
    fn the_longest_path_decides_and_an_allowed_parent_reveals_nothing() {
        let requested = [
            ("/home/.ssh", Hidden),
            ("/home/.ssh/gitconfig", ReadOnly),
            ("/home/.aws", Hidden),
            ("/data", Hidden),
            ("/data", Writable),
            ("/data/worktree", Writable),
            ("/data/worktree/.git", ReadOnly),
        ];
        let allowed_paths = ["/home", "/home/.aws", "/home/.ssh/known_hosts"].map(PathBuf::from);
        let rules = merge_rules(requested.map(|(path, access)| (path.into(), access)).into(), &allowed_paths);
        for (path, expected) in [
            ("/home/.ssh/id_ed25519", Hidden),
            ("/home/.ssh/gitconfig", Hidden),
            ("/home/.ssh/known_hosts", Writable),
            ("/home/.sshrc", Writable),
            ("/home/.aws/credentials", Writable),
            ("/data/other", Hidden),
            ("/data/worktree/src", Writable),
            ("/data/worktree/.git", ReadOnly),
        ] {
            assert_eq!(get_access(&rules, Path::new(path)), &expected, "{path}");
        }
        assert_eq!(rules.len(), 5);
    }
}
