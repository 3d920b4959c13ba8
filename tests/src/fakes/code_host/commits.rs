//! The commits of a fake repository: in memory for a simulated runner, or in a bare git repository for a real one.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

/// From each file's path to its content.
pub type Files = BTreeMap<String, String>;

pub trait CommitStore: Send {
    /// Creates a commit that writes `files`, each a path and its content, over those of the first parent.
    fn create_commit(&mut self, parents: &[&str], files: &[(&str, &str)]) -> String;

    /// Creates a merge commit. Returns `None` if the two commits conflict.
    fn merge_commits(&mut self, ours: &str, theirs: &str) -> Option<String>;

    /// Lists `sha` and its ancestors.
    fn list_ancestors(&self, sha: &str) -> BTreeSet<String>;

    fn read_files(&self, sha: &str) -> Files;

    /// Points `name` at `sha`, or deletes it.
    fn write_ref(&self, _name: &str, _sha: Option<&str>) {}
}

#[derive(Default)]
struct MemoryCommit {
    parents: Vec<String>,
    files: Files,
}

/// An unknown SHA is a root commit with no files. Two commits conflict if they change one file differently.
pub struct MemoryStore {
    repository_id: u64,
    commits: HashMap<String, MemoryCommit>,
}

impl MemoryStore {
    pub fn new(repository_id: u64) -> Self {
        Self { repository_id, commits: HashMap::new() }
    }

    /// A later commit has a greater SHA, whose first digits are distinct.
    fn insert_commit(&mut self, parents: &[&str], mut files: Files, changes: &[(&str, &str)]) -> String {
        files.extend(changes.iter().map(|(path, content)| ((*path).to_owned(), (*content).to_owned())));
        let sha = format!("{:06x}{:c>34}", self.commits.len() + 1, self.repository_id);
        let parents = parents.iter().map(|parent| (*parent).to_owned()).collect();
        self.commits.insert(sha.clone(), MemoryCommit { parents, files });
        sha
    }
}

impl CommitStore for MemoryStore {
    fn create_commit(&mut self, parents: &[&str], files: &[(&str, &str)]) -> String {
        self.insert_commit(parents, parents.first().map(|parent| self.read_files(parent)).unwrap_or_default(), files)
    }

    fn merge_commits(&mut self, ours: &str, theirs: &str) -> Option<String> {
        let merge_base = self.list_ancestors(ours).intersection(&self.list_ancestors(theirs)).max().cloned();
        let base_files = merge_base.map(|sha| self.read_files(&sha)).unwrap_or_default();
        let mut files = self.read_files(ours);
        for (path, content) in self.read_files(theirs) {
            if files.get(&path) == base_files.get(&path) {
                files.insert(path, content);
            } else if ![files.get(&path), base_files.get(&path)].contains(&Some(&content)) {
                return None;
            }
        }
        Some(self.insert_commit(&[ours, theirs], files, &[]))
    }

    fn list_ancestors(&self, sha: &str) -> BTreeSet<String> {
        let mut ancestors = BTreeSet::new();
        let mut pending = vec![sha];
        while let Some(sha) = pending.pop() {
            if ancestors.insert(sha.to_owned()) {
                pending.extend(self.commits.get(sha).iter().flat_map(|commit| &commit.parents).map(String::as_str));
            }
        }
        ancestors
    }

    fn read_files(&self, sha: &str) -> Files {
        self.commits.get(sha).map(|commit| commit.files.clone()).unwrap_or_default()
    }
}

pub struct GitStore {
    directory: PathBuf,
    /// Holds the index file, and the repository itself unless a test has provided one.
    scratch_directory: TempDir,
}

/// Builds a git command that ignores the machine's configuration.
pub(super) fn build_git_command() -> Command {
    let mut command = Command::new("git");
    command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CONFIG_NOSYSTEM", "1");
    for role in ["AUTHOR", "COMMITTER"] {
        command.env(format!("GIT_{role}_NAME"), "Maintainer").env(format!("GIT_{role}_EMAIL"), "dev@acme.example");
    }
    command
}

pub(super) fn run_with_input(command: &mut Command, input: &[u8]) -> Output {
    let mut input_file = tempfile::tempfile().unwrap();
    input_file.write_all(input).and_then(|()| input_file.rewind()).unwrap();
    command.stdin(input_file).output().unwrap()
}

impl GitStore {
    pub fn open(directory: &Path) -> Self {
        Self { directory: directory.to_owned(), scratch_directory: tempfile::tempdir().unwrap() }
    }

    pub fn create() -> Self {
        let scratch_directory = tempfile::tempdir().unwrap();
        let store = Self { directory: scratch_directory.path().join("repository.git"), scratch_directory };
        store.run_git(&["init", "--quiet", "--bare", "--initial-branch=main"], "");
        store
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn read_branches(directory: &Path) -> BTreeMap<String, String> {
        let arguments = ["for-each-ref", "--format=%(refname:lstrip=2) %(objectname)", "refs/heads"];
        let output = build_git_command().env("GIT_DIR", directory).args(arguments).output().unwrap();
        let listing = String::from_utf8(output.stdout).unwrap();
        let branches = listing.lines().filter_map(|line| line.split_once(' '));
        branches.map(|(name, sha)| (name.to_owned(), sha.to_owned())).collect()
    }

    fn try_git(&self, arguments: &[&str], input: &str) -> Result<String, String> {
        let mut command = build_git_command();
        command.env("GIT_DIR", &self.directory).env("GIT_INDEX_FILE", self.scratch_directory.path().join("index"));
        let output = run_with_input(command.args(arguments), input.as_bytes());
        let to_text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(to_text(&output.stdout)) } else { Err(to_text(&output.stderr)) }
    }

    fn run_git(&self, arguments: &[&str], input: &str) -> String {
        let output = self.try_git(arguments, input).unwrap_or_else(|error| panic!("git {arguments:?}: {error}"));
        output.trim_end().to_owned()
    }

    fn commit_tree(&self, tree: &str, parents: &[&str], message: &str) -> String {
        let mut arguments = vec!["commit-tree", tree];
        arguments.extend(parents.iter().flat_map(|parent| ["-p", *parent]));
        self.run_git(&arguments, message)
    }
}

impl CommitStore for GitStore {
    fn create_commit(&mut self, parents: &[&str], files: &[(&str, &str)]) -> String {
        self.run_git(&["read-tree", parents.first().unwrap_or(&"--empty")], "");
        for (path, content) in files {
            let blob = self.run_git(&["hash-object", "-w", "--stdin"], content);
            self.run_git(&["update-index", "--add", "--cacheinfo", "100644", &blob, path], "");
        }
        let paths = Vec::from_iter(files.iter().map(|(path, _)| *path));
        self.commit_tree(&self.run_git(&["write-tree"], ""), parents, &format!("Write {}\n", paths.join(", ")))
    }

    fn merge_commits(&mut self, ours: &str, theirs: &str) -> Option<String> {
        let tree = self.try_git(&["merge-tree", "--write-tree", ours, theirs], "").ok()?;
        Some(self.commit_tree(tree.trim_end(), &[ours, theirs], "Merge\n"))
    }

    fn list_ancestors(&self, sha: &str) -> BTreeSet<String> {
        self.run_git(&["rev-list", sha], "").lines().map(str::to_owned).collect()
    }

    /// Omits submodules.
    fn read_files(&self, sha: &str) -> Files {
        let read_file = |path: &str| self.try_git(&["cat-file", "blob", &format!("{sha}:{path}")], "").ok();
        let paths = self.run_git(&["ls-tree", "-r", "--name-only", sha], "");
        paths.lines().filter_map(|path| Some((path.to_owned(), read_file(path)?))).collect()
    }

    fn write_ref(&self, name: &str, sha: Option<&str>) {
        match sha {
            Some(sha) => self.run_git(&["update-ref", name, sha], ""),
            None => self.run_git(&["update-ref", "-d", name], ""),
        };
    }
}
