//! Pushing approved commits and opening their pull requests. No agent runs, and each push is from a new repository
//! that no agent has accessed. It is never forced, so it overwrites nothing and can be repeated.

mod reconcile;

use anyhow::{Context, Result, ensure};
use beckon_api_types::runner::Remote;
use beckon_domain::job::{Commits, JobResult, Verdict};

use self::reconcile::PendingPush;
use crate::checkout::remote::{self, FETCH_OPTIONS, ResolvedRemote};
use crate::checkout::{import_commits, lock_repository};
use crate::execution::JobExecution;
use crate::git::{Git, GitConfig, Repository, Setting, lfs};

/// How often a push is computed, if someone else's arrives first each time.
const MAX_PUSH_ATTEMPTS: usize = 3;
/// The prefixes of the settings that are taken from the runner's own clone.
const COMMIT_SETTINGS: [&str; 3] = ["user.", "gpg.", "commit.gpgsign"];
/// The same, if the push uses the credentials of the runner's user.
const TRANSPORT_SETTINGS: [&str; 4] = ["credential.", "http.", "core.sshcommand", "lfs.url"];

enum Publication {
    PullRequest {
        url: String,
    },
    /// `note` is a sentence that names the branch.
    Branch {
        note: String,
    },
}

pub async fn publish_commits(execution: &JobExecution<'_>, branch: &str) -> Result<JobResult> {
    let plan = &execution.plan;
    ensure!(plan.commits.is_some(), "the job has no commits to publish");
    let mut pull_requests = Vec::new();
    let mut notes = Vec::new();
    for commits in plan.list_commits() {
        let mut result = if plan.has_repository {
            publish_to_code_host(execution, commits, branch).await
        } else {
            publish_without_connection(execution, commits, branch).await
        };
        if let Some(name) = commits.repository.as_ref().filter(|_| !plan.other_commits.is_empty()) {
            result = result.with_context(|| format!("in {name}"));
        }
        match result? {
            Publication::PullRequest { url } => {
                execution.transcript.append(&format!("Pushed {branch}: {url}"));
                pull_requests.push(url);
            }
            Publication::Branch { note } => {
                execution.transcript.append(&note);
                notes.push(note);
            }
        }
    }
    Ok(JobResult { pull_requests, ..JobResult::new(Verdict::Succeeded, notes.join(" ")) })
}

async fn publish_to_code_host(execution: &JobExecution<'_>, commits: &Commits, branch: &str) -> Result<Publication> {
    let name = commits.repository.as_deref();
    let ResolvedRemote { remote, local_clone, .. } = remote::resolve_remote(execution, name).await?;
    push_commits(execution, commits, branch, &remote, local_clone.as_ref()).await?;
    Ok(match execution.lease_client.open_pull_request(name).await? {
        Some(url) => Publication::PullRequest { url },
        None => Publication::Branch { note: format!("Pushed branch {branch} to {}.", remote.name) },
    })
}

async fn publish_without_connection(
    execution: &JobExecution<'_>,
    commits: &Commits,
    branch: &str,
) -> Result<Publication> {
    let repository = execution.host.repository.as_ref();
    let local_clone = Git::open(
        repository
            .context("the job has no code host connection, and this runner was not started in a git repository")?,
    );
    if let Some(origin) = remote::find_push_origin(&local_clone).await {
        push_commits(execution, commits, branch, &origin, Some(&local_clone)).await?;
        return Ok(Publication::Branch { note: format!("Pushed branch {branch} to origin.") });
    }
    let _repository_lock = lock_repository(execution, &local_clone).await?;
    import_commits(execution, &local_clone, commits, None, &[]).await?;
    let branch_ref = format!("refs/heads/{branch}");
    if !local_clone.is_ancestor(&commits.head, &branch_ref).await.unwrap_or(false) {
        // Unlike `update-ref`, this only fast-forwards, and refuses a branch that the user has checked out.
        let refspec = format!("{}:{branch_ref}", commits.head);
        let result = local_clone.run(&[&FETCH_OPTIONS[..], &[".", &refspec]].concat()).await;
        result.with_context(|| format!("cannot fast-forward the local branch {branch}"))?;
    }
    let directory = local_clone.directory.display();
    Ok(Publication::Branch { note: format!("Branch {branch} is in {directory} on the runner, which has no origin.") })
}

async fn push_commits(
    execution: &JobExecution<'_>,
    commits: &Commits,
    branch: &str,
    remote: &Remote,
    local_clone: Option<&Git>,
) -> Result<()> {
    let directory = tempfile::tempdir_in(execution.directory.path())?;
    Git::in_directory(directory.path()).run(&["init", "--quiet", "--bare"]).await?;
    let mut git = Git::open(&Repository::new(directory.path().to_owned(), None));
    if let Some(local_clone) = local_clone {
        git = git.clone().with_settings(list_local_settings(local_clone, &git, remote).await?);
    }
    let config = GitConfig::read(&git).await?;
    let git = &git.with_settings(config.list_missing_defaults());
    // The fetch also proves that the remote already has every ancestor of the reviewed commits.
    let prerequisites = import_commits(execution, git, commits, Some(remote), &["--depth=1"]).await?;
    // Git LFS reads `.lfsconfig` from `HEAD`.
    git.run(&["update-ref", "--no-deref", "HEAD", &commits.base]).await?;
    let revisions = [commits.head.as_str(), "--not"].into_iter().chain(prerequisites.iter().map(String::as_str));
    let pointers = lfs::list_pointers(git, &Vec::from_iter(revisions)).await?;
    let push = PendingPush {
        git,
        remote,
        branch,
        commits,
        is_existing_branch: execution.plan.updates_pull_request,
        merges_base_branch: prerequisites.len() > 1,
        signs_commits: config.signs_commits(),
    };

    let mut remote_head = remote::find_remote_branch(git, remote, branch).await?;
    let mut attempt_count = 0;
    loop {
        let head = push.compute_head(remote_head.as_deref()).await;
        // The server is asked even after an error, because a merged or closed pull request is the better explanation.
        let announced_head = head.as_ref().ok().and_then(Option::as_ref).unwrap_or(&commits.head);
        if execution.plan.has_repository
            && !execution.lease_client.prepare_push(commits.repository.as_deref(), announced_head).await?
        {
            return Ok(());
        }
        let Some(head) = head? else { return Ok(()) };
        lfs::upload_objects(git, remote, &pointers).await?;
        let refspec = format!("{head}:refs/heads/{branch}");
        let arguments = ["push", "--quiet", "--no-recurse-submodules", "--", &remote.url, &refspec];
        let Err(error) = git.with_credentials(remote).run(&arguments).await else { return Ok(()) };
        attempt_count += 1;
        match remote::find_remote_branch(git, remote, branch).await {
            Ok(new_head) if new_head != remote_head && attempt_count < MAX_PUSH_ATTEMPTS => remote_head = new_head,
            _ => return Err(error),
        }
    }
}

/// The identity, signing and transport settings that apply in `local_clone` but not in `git`.
async fn list_local_settings(local_clone: &Git, git: &Git, remote: &Remote) -> Result<Vec<Setting>> {
    let prefixes = COMMIT_SETTINGS.iter().chain(TRANSPORT_SETTINGS.iter().filter(|_| remote.token.is_none()));
    let mut inherited_settings = GitConfig::read(git).await?.settings;
    let mut settings = GitConfig::read(local_clone).await?.settings;
    settings.retain(|setting| {
        let inherited_index = inherited_settings.iter().position(|inherited| inherited == setting);
        let is_inherited = inherited_index.map(|index| inherited_settings.remove(index)).is_some();
        !is_inherited && prefixes.clone().any(|prefix| setting.key.starts_with(prefix))
    });
    Ok(settings)
}
