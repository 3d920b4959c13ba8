//! Git LFS: downloading the objects of a checkout, carrying new ones in a bundle, and uploading them.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, ensure};
use beckon_api_types::runner::Remote;

use super::{Git, Setting};

/// What `git lfs install` configures.
pub const FILTER_SETTINGS: [(&str, &str); 4] = [
    ("filter.lfs.clean", "git-lfs clean -- %f"),
    ("filter.lfs.smudge", "git-lfs smudge -- %f"),
    ("filter.lfs.process", "git-lfs filter-process"),
    ("filter.lfs.required", "true"),
];
/// Git LFS takes a remote's name, so this one is configured for each command.
const REMOTE_NAME: &str = "beckon";
const MAX_POINTER_FILTER: &str = "--filter=blob:limit=1024";

pub struct Pointer {
    /// The git object that contains the pointer.
    blob: String,
    /// The SHA-256 of the content.
    object_id: String,
    size: u64,
}

impl Pointer {
    fn parse(blob: &str, content: &[u8]) -> Option<Self> {
        let fields = str::from_utf8(content).ok()?.strip_prefix("version https://git-lfs.github.com/spec/v1")?;
        let get_field = |prefix| fields.lines().find_map(|line| line.strip_prefix(prefix));
        let is_sha256 = |id: &&str| id.len() == 64 && id.bytes().all(|digit| digit.is_ascii_hexdigit());
        let object_id = get_field("oid sha256:").filter(is_sha256)?.to_owned();
        Some(Self { blob: blob.to_owned(), object_id, size: get_field("size ")?.parse().ok()? })
    }
}

pub fn is_installed() -> bool {
    static IS_INSTALLED: LazyLock<bool> = LazyLock::new(|| which::which("git-lfs").is_ok());
    *IS_INSTALLED
}

fn connect_remote(git: &Git, remote: &Remote) -> Git {
    git.with_credentials(remote).with_settings([Setting::new(format!("remote.{REMOTE_NAME}.url"), &remote.url)])
}

/// Replaces the pointers in a new checkout with their content. Without `remote`, it uses the local objects.
pub async fn download_objects(git: &Git, remote: Option<&Remote>) -> Result<()> {
    if git.run_for_bytes(&["ls-files", "--", ":(attr:filter=lfs)"]).await?.is_empty() {
        return Ok(());
    }
    ensure!(is_installed(), "git-lfs is not installed on the runner");
    match remote {
        Some(remote) => connect_remote(git, remote).run(&["lfs", "pull", REMOTE_NAME]).await.map(drop),
        None => git.run(&["lfs", "checkout"]).await.map(drop),
    }
}

/// The pointers that the commits in `revisions`, the arguments of `git rev-list`, introduce.
pub async fn list_pointers(git: &Git, revisions: &[&str]) -> Result<Vec<Pointer>> {
    let options = ["rev-list", "--objects", "--no-object-names", MAX_POINTER_FILTER, "--filter=object:type=blob"];
    let object_ids = git.run_for_bytes(&[&options, revisions, &["--"]].concat()).await?;
    let batch = git.pipe_bytes(&["cat-file", "--batch"], &object_ids).await?;
    parse_pointers(&batch).context("cannot parse the output of git cat-file")
}

/// Each object in `batch` is a line with its id, type and size, then its content and a newline.
fn parse_pointers(mut batch: &[u8]) -> Option<Vec<Pointer>> {
    let mut pointers = Vec::new();
    while let Some(header_length) = batch.iter().position(|byte| *byte == b'\n') {
        let header = str::from_utf8(&batch[..header_length]).ok()?;
        let [id, _, size] = Vec::from_iter(header.split(' '))[..] else { return None };
        let (content, rest) = batch[header_length + 1..].split_at_checked(size.parse().ok()?)?;
        pointers.extend(Pointer::parse(id, content));
        batch = rest.get(1..)?;
    }
    Some(pointers)
}

/// A root commit with one file for each name and blob.
async fn commit_blobs(git: &Git, blobs: BTreeMap<&str, &str>) -> Result<String> {
    let entries = String::from_iter(blobs.iter().map(|(name, blob)| format!("100644 blob {blob}\t{name}\n")));
    let tree = git.run_with_input(&["mktree"], entries.as_bytes()).await?;
    git.create_temporary_commit(&tree, None).await
}

/// A commit whose files are the content of those `pointers` whose object is on this machine, if there are any.
pub async fn export_objects(git: &Git, pointers: &[Pointer], max_bytes: u64) -> Result<Option<String>> {
    if pointers.is_empty() || !is_installed() {
        return Ok(None);
    }
    let environment = git.run(&["lfs", "env"]).await?;
    let directory = environment.lines().find_map(|line| line.strip_prefix("LocalMediaDir="));
    let directory = Path::new(directory.context("git lfs env reports no LocalMediaDir")?);
    let get_path = |id: &str| directory.join(&id[..2]).join(&id[2..4]).join(id);
    let is_stored = |pointer: &&Pointer| {
        get_path(&pointer.object_id).symlink_metadata().is_ok_and(|file| file.is_file() && file.len() == pointer.size)
    };
    let stored = Vec::from_iter(pointers.iter().filter(is_stored));
    if stored.is_empty() {
        return Ok(None);
    }
    let total_bytes: u64 = stored.iter().map(|pointer| pointer.size).sum();
    ensure!(total_bytes <= max_bytes, "their Git LFS objects have {total_bytes} bytes; the limit is {max_bytes}");
    let paths = String::from_iter(stored.iter().map(|pointer| format!("{}\n", get_path(&pointer.object_id).display())));
    let blobs = git.run_with_input(&["hash-object", "-w", "--no-filters", "--stdin-paths"], paths.as_bytes()).await?;
    let names = stored.iter().map(|pointer| pointer.object_id.as_str());
    Ok(Some(commit_blobs(git, names.zip(blobs.lines()).collect()).await?))
}

/// Stores the files of `commit`, which [`export_objects`] created. Git LFS names each after its actual content.
pub async fn import_objects(git: &Git, commit: &str) -> Result<()> {
    if is_installed() {
        for blob in git.run(&["ls-tree", "--object-only", commit]).await?.lines() {
            git.pipe_bytes(&["lfs", "clean"], &git.run_for_bytes(&["cat-file", "blob", blob]).await?).await?;
        }
    }
    Ok(())
}

/// Fails unless `remote` has the object of each of `pointers` afterwards.
pub async fn upload_objects(git: &Git, remote: &Remote, pointers: &[Pointer]) -> Result<()> {
    const UPLOAD_REF: &str = "refs/heads/lfs-upload";
    if pointers.is_empty() {
        return Ok(());
    }
    ensure!(is_installed(), "the commits add Git LFS pointers, and git-lfs is not installed on the runner");
    let blobs = pointers.iter().map(|pointer| (pointer.object_id.as_str(), pointer.blob.as_str())).collect();
    git.run(&["update-ref", UPLOAD_REF, &commit_blobs(git, blobs).await?]).await?;
    let git = connect_remote(git, remote).with_settings([Setting::new("lfs.allowincompletepush", "false")]);
    git.run(&["lfs", "push", REMOTE_NAME, UPLOAD_REF]).await.context("cannot upload the Git LFS objects").map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_well_formed_pointers_are_found_in_a_batch() {
        let format_pointer =
            |id: &str| format!("version https://git-lfs.github.com/spec/v1\noid sha256:{id}\nsize 7\n");
        let object_id = "ab".repeat(32);
        let contents =
            ["\n1 blob 2\n".to_owned(), format_pointer("../../x"), format_pointer(&object_id), String::new()];
        let format_object = |(index, content): (usize, &String)| format!("{index} blob {}\n{content}\n", content.len());
        let batch = String::from_iter(contents.iter().enumerate().map(format_object));
        let pointers = parse_pointers(batch.as_bytes()).unwrap();
        let fields = Vec::from_iter(pointers.iter().map(|pointer| (&*pointer.blob, &*pointer.object_id, pointer.size)));
        assert_eq!(fields, [("2", &*object_id, 7)]);
        assert!(parse_pointers(b"1 blob 9\nshort\n").is_none());
    }
}
