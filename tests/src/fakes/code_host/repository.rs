//! A fake repository, and the actions that users and Beckon perform on it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use beckon_domain::Time;

use super::CodeHost;
use super::commits::{CommitStore, GitStore, MemoryStore};
use super::records::*;
use crate::fakes::interceptor::record_reply;
use crate::fakes::server::Webhook;

const INITIAL_FILES: [(&str, &str); 1] = [("README.md", "A shop.\n")];

pub struct Repository {
    pub id: u64,
    pub name: String,
    /// From each branch to its head. The default branch is `main`.
    pub branches: BTreeMap<String, String>,
    pub commits: Box<dyn CommitStore>,
    /// Issues and pull requests. The index is the number minus one.
    pub issues: Vec<Issue>,
    pub comments: Vec<Comment>,
    pub reviews: Vec<Review>,
    pub checks: Vec<Check>,
    /// Every change, oldest first.
    pub history: Vec<Event>,
    pub(super) git_directory: Option<PathBuf>,
    pub(super) pending_webhooks: Vec<Webhook>,
    /// The time of the next change.
    pub(crate) now: Time,
    build_webhooks: fn(&Self, &Event) -> Vec<Webhook>,
    pull_request_refs: &'static str,
    reply_is_review: bool,
}

impl Repository {
    pub(crate) fn new<P: CodeHost>(id: u64, name: &str) -> Self {
        let mut commits = MemoryStore::new(id);
        Self {
            id,
            name: name.to_owned(),
            branches: [("main".to_owned(), commits.create_commit(&[], &INITIAL_FILES))].into(),
            commits: Box::new(commits),
            issues: Vec::new(),
            comments: Vec::new(),
            reviews: Vec::new(),
            checks: Vec::new(),
            history: Vec::new(),
            git_directory: None,
            pending_webhooks: Vec::new(),
            now: Time::default(),
            build_webhooks: P::build_webhooks,
            pull_request_refs: P::PULL_REQUEST_REFS,
            reply_is_review: P::REPLY_IS_REVIEW,
        }
    }

    fn record_change(&mut self, user: User, change: Change) {
        let event = Event { change, user, at: self.now };
        self.pending_webhooks.extend((self.build_webhooks)(self, &event));
        self.history.push(event);
    }

    // Branches

    /// Replaces the commits in memory with a new bare repository, which is served over HTTP. Returns its path.
    pub fn create_git_directory(&mut self) -> PathBuf {
        let mut store = GitStore::create();
        let sha = store.create_commit(&[], &INITIAL_FILES);
        store.write_ref("refs/heads/main", Some(&sha));
        self.use_git_store(store)
    }

    /// Replaces the commits in memory with the bare repository at `directory`, which is served over HTTP.
    pub fn use_git_directory(&mut self, directory: &Path) {
        self.use_git_store(GitStore::open(directory));
    }

    fn use_git_store(&mut self, store: GitStore) -> PathBuf {
        let directory = store.directory().to_owned();
        self.branches = GitStore::read_branches(&directory);
        self.git_directory = Some(directory.clone());
        self.commits = Box::new(store);
        directory
    }

    /// Records each branch that has changed in the git directory as a push by `user`.
    pub fn detect_pushes(&mut self, user: User) {
        let current = GitStore::read_branches(self.git_directory.as_ref().expect("the repository has a git directory"));
        let deleted = Vec::from_iter(self.branches.keys().filter(|branch| !current.contains_key(*branch)).cloned());
        for branch in deleted {
            self.delete_branch(user, &branch);
        }
        for (branch, sha) in current {
            self.set_branch(user, &branch, &sha);
        }
    }

    /// Pushes a commit that writes `files` to `branch`, and returns its SHA. A new branch starts from `main`.
    pub fn commit(&mut self, user: User, branch: &str, files: &[(&str, &str)]) -> String {
        let parent = self.branches.get(branch).unwrap_or(&self.branches["main"]).clone();
        let sha = self.commits.create_commit(&[&parent], files);
        self.set_branch(user, branch, &sha);
        sha
    }

    /// Pushes `sha` to `branch`, by force if necessary.
    pub fn set_branch(&mut self, user: User, branch: &str, sha: &str) {
        let before = self.branches.insert(branch.to_owned(), sha.to_owned()).unwrap_or(NULL_SHA.to_owned());
        if before == sha {
            return;
        }
        self.commits.write_ref(&format!("refs/heads/{branch}"), Some(sha));
        self.record_change(
            user,
            Change::Push { branch: branch.to_owned(), before: before.clone(), after: sha.to_owned() },
        );
        for number in self.list_open_pull_requests(branch) {
            self.update_head(number);
            self.record_issue_action(user, number, IssueAction::Pushed { before: before.clone() });
        }
    }

    /// Also closes the branch's pull requests.
    pub fn delete_branch(&mut self, user: User, branch: &str) {
        let before = self.branches.remove(branch).expect(branch);
        self.commits.write_ref(&format!("refs/heads/{branch}"), None);
        self.record_change(user, Change::Push { branch: branch.to_owned(), before, after: NULL_SHA.to_owned() });
        for number in self.list_open_pull_requests(branch) {
            self.close(user, number);
        }
    }

    /// Returns the SHA of `reference`, which is a branch or a SHA.
    pub fn resolve_reference<'a>(&'a self, reference: &'a str) -> &'a str {
        self.branches.get(reference).map_or(reference, String::as_str)
    }

    pub fn read_files(&self, reference: &str) -> BTreeMap<String, String> {
        self.commits.read_files(self.resolve_reference(reference))
    }

    /// Returns whether `sha` is `reference` or one of its ancestors.
    pub fn has_commit(&self, reference: &str, sha: &str) -> bool {
        self.commits.list_ancestors(self.resolve_reference(reference)).contains(sha)
    }

    /// Formats the first `line_count` lines of the file `path` in the commit `sha` as a hunk that adds them.
    pub fn format_hunk(&self, sha: &str, path: &str, line_count: usize) -> String {
        let content = self.read_files(sha).remove(path).unwrap_or_default();
        let added_lines = Vec::from_iter(content.lines().take(line_count).map(|line| format!("+{line}")));
        format!("@@ -0,0 +1,{} @@\n{}", content.lines().count(), added_lines.join("\n"))
    }

    /// Returns who pushed `sha` first.
    pub fn find_pusher(&self, sha: &str) -> Option<User> {
        let is_push = |event: &&Event| matches!(&event.change, Change::Push { after, .. } if after == sha);
        self.history.iter().find(is_push).map(|event| event.user)
    }

    // Issues and pull requests

    pub fn find_issue(&self, number: u64) -> Option<&Issue> {
        self.issues.get(usize::try_from(number).ok()?.checked_sub(1)?)
    }

    #[track_caller]
    pub fn get_issue(&self, number: u64) -> &Issue {
        self.find_issue(number).expect("the issue exists")
    }

    #[track_caller]
    pub fn get_pull_request(&self, number: u64) -> &PullRequest {
        self.get_issue(number).pull_request.as_ref().expect("the issue is a pull request")
    }

    fn get_issue_mut(&mut self, number: u64) -> &mut Issue {
        &mut self.issues[number as usize - 1]
    }

    fn get_pull_request_mut(&mut self, number: u64) -> &mut PullRequest {
        self.get_issue_mut(number).pull_request.as_mut().expect("the issue is a pull request")
    }

    pub fn list_pull_requests(&self) -> impl DoubleEndedIterator<Item = (&Issue, &PullRequest)> {
        self.issues.iter().filter_map(|issue| Some((issue, issue.pull_request.as_ref()?)))
    }

    /// Returns the numbers of the open pull requests from `branch` of this repository.
    pub fn list_open_pull_requests(&self, branch: &str) -> Vec<u64> {
        self.list_pull_requests()
            .filter(|(issue, pull)| issue.state == IssueState::Open && pull.branch == branch && !pull.is_fork)
            .map(|(issue, _)| issue.number)
            .collect()
    }

    /// Opens an issue or a pull request, and returns its number.
    pub fn open_issue(&mut self, author: User, title: &str, body: &str, pull_request: Option<PullRequest>) -> u64 {
        let number = self.issues.len() as u64 + 1;
        let is_pull_request = pull_request.is_some();
        self.issues.push(Issue {
            number,
            title: title.to_owned(),
            body: body.to_owned(),
            author,
            labels: Vec::new(),
            state: IssueState::Open,
            created_at: self.now,
            updated_at: self.now,
            closure: None,
            pull_request,
        });
        if is_pull_request {
            self.update_head(number);
        }
        self.record_issue_action(author, number, IssueAction::Opened);
        number
    }

    fn update_head(&mut self, number: u64) {
        let head = self.branches[&self.get_pull_request(number).branch].clone();
        self.commits.write_ref(&format!("{}/{number}/head", self.pull_request_refs), Some(&head));
        self.get_pull_request_mut(number).head = head;
    }

    fn record_issue_action(&mut self, user: User, number: u64, action: IssueAction) {
        self.get_issue_mut(number).updated_at = self.now;
        self.record_change(user, Change::Issue { number, action });
    }

    /// Changes the fields that are `Some`.
    pub fn edit_issue(&mut self, user: User, number: u64, title: Option<&str>, body: Option<&str>) {
        let issue = self.get_issue_mut(number);
        let previous = (issue.title.clone(), issue.body.clone());
        issue.title = title.unwrap_or(&previous.0).to_owned();
        issue.body = body.unwrap_or(&previous.1).to_owned();
        if (&issue.title, &issue.body) != (&previous.0, &previous.1) {
            self.record_issue_action(user, number, IssueAction::Edited);
        }
    }

    pub fn add_label(&mut self, user: User, number: u64, name: &str) {
        let labels = &mut self.get_issue_mut(number).labels;
        labels.retain(|label| label != name);
        labels.push(name.to_owned());
        self.record_issue_action(user, number, IssueAction::Labeled(name.to_owned()));
    }

    pub fn mark_ready(&mut self, user: User, number: u64) {
        if std::mem::take(&mut self.get_pull_request_mut(number).is_draft) {
            self.record_issue_action(user, number, IssueAction::MarkedReady);
        }
    }

    fn set_state(&mut self, user: User, number: u64, state: IssueState, action: IssueAction) {
        let now = self.now;
        let issue = self.get_issue_mut(number);
        issue.state = state;
        issue.closure = (state != IssueState::Open).then_some((user, now));
        self.record_issue_action(user, number, action);
    }

    pub fn close(&mut self, user: User, number: u64) {
        self.set_state(user, number, IssueState::Closed, IssueAction::Closed);
    }

    pub fn reopen(&mut self, user: User, number: u64) {
        if self.get_issue(number).pull_request.is_some() {
            self.update_head(number);
        }
        self.set_state(user, number, IssueState::Open, IssueAction::Reopened);
    }

    /// Merges a pull request with a merge commit. Panics if it has a conflict.
    pub fn merge(&mut self, user: User, number: u64) {
        let PullRequest { base_branch, head, .. } = self.get_pull_request(number).clone();
        let sha = self.commits.merge_commits(&self.branches[&base_branch], &head).expect("there is no conflict");
        self.get_pull_request_mut(number).merge_commit = Some(sha.clone());
        self.set_state(user, number, IssueState::Merged, IssueAction::Merged);
        self.set_branch(user, &base_branch, &sha);
    }

    /// Returns whether a pull request conflicts with its base, or `None` if that has not been tested since a push.
    pub fn find_conflict_state(&self, pull: &PullRequest) -> Option<bool> {
        let test = pull.merge_test.as_ref()?;
        (test.head == pull.head && test.base == self.resolve_reference(&pull.base_branch)).then_some(test.has_conflict)
    }

    /// Hosts test a merge in the background after a pull request is read, so only a later read has the result.
    pub fn test_merge(&mut self, number: u64) {
        let pull = self.get_pull_request(number);
        if self.find_conflict_state(pull).is_none() {
            let (base, head) = (self.resolve_reference(&pull.base_branch).to_owned(), pull.head.clone());
            let has_conflict = self.commits.merge_commits(&base, &head).is_none();
            self.get_pull_request_mut(number).merge_test = Some(MergeTest { base, head, has_conflict });
        }
    }

    // Comments and reviews

    fn build_comment(&self, author: User, issue_number: u64, body: &str) -> Comment {
        let index = self.comments.len();
        Comment {
            index,
            issue_number,
            author,
            body: body.to_owned(),
            created_at: self.now,
            thread_index: index,
            review_index: None,
            position: None,
            is_internal: false,
            is_resolved: false,
        }
    }

    fn insert_comment(&mut self, comment: Comment) -> usize {
        let Comment { index, author, issue_number, .. } = comment;
        record_reply(&self.name, &comment.body.as_str().into());
        self.get_issue_mut(issue_number).updated_at = self.now;
        self.comments.push(comment);
        self.record_change(author, Change::Comment { index });
        index
    }

    /// Returns the comment's index.
    pub fn add_comment(&mut self, author: User, number: u64, body: &str, is_internal: bool) -> usize {
        self.insert_comment(Comment { is_internal, ..self.build_comment(author, number, body) })
    }

    /// A reply has the position and the visibility of its thread.
    pub fn reply_to_thread(&mut self, author: User, thread_index: usize, body: &str) -> usize {
        let Comment { issue_number, position, is_internal, is_resolved, .. } = self.comments[thread_index].clone();
        let review_index = (self.reply_is_review && position.is_some()).then_some(self.reviews.len());
        if review_index.is_some() {
            self.submit_review(author, issue_number, ReviewState::Commented, "", &[]);
        }
        let reply = self.build_comment(author, issue_number, body);
        self.insert_comment(Comment { thread_index, review_index, position, is_internal, is_resolved, ..reply })
    }

    pub fn list_thread_comments(&self, thread_index: usize) -> impl Iterator<Item = &Comment> {
        self.comments.iter().filter(move |comment| comment.thread_index == thread_index)
    }

    /// Lists the first comment of each thread of an issue.
    pub fn list_threads(&self, number: u64) -> impl Iterator<Item = &Comment> {
        self.comments.iter().filter(move |first| first.issue_number == number && first.thread_index == first.index)
    }

    pub fn resolve_thread(&mut self, user: User, thread_index: usize) {
        for comment in self.comments.iter_mut().filter(|comment| comment.thread_index == thread_index) {
            comment.is_resolved = true;
        }
        self.record_change(user, Change::ThreadResolved { index: thread_index });
    }

    /// Submits a review that starts a thread for each path, line and text. Returns the indexes of the threads.
    pub fn submit_review(
        &mut self,
        author: User,
        issue_number: u64,
        state: ReviewState,
        body: &str,
        inline_comments: &[(&str, usize, &str)],
    ) -> Vec<usize> {
        let index = self.reviews.len();
        let head = self.get_pull_request(issue_number).head.clone();
        let (body, submitted_at) = (body.to_owned(), self.now);
        self.reviews.push(Review { index, issue_number, author, state, body, head: head.clone(), submitted_at });
        self.get_issue_mut(issue_number).updated_at = self.now;
        self.record_change(author, Change::Review { index });
        Vec::from_iter(inline_comments.iter().map(|&(path, line, text)| {
            let position = Some(DiffPosition { path: path.to_owned(), line, head: head.clone() });
            let comment = self.build_comment(author, issue_number, text);
            self.insert_comment(Comment { review_index: Some(index), position, ..comment })
        }))
    }

    // Checks

    /// Reports a job of the host's own CI on the head of `branch`. A job that had ended is run again.
    pub fn set_check(&mut self, branch: &str, name: &str, state: CheckState, log: &str) {
        self.insert_check(Check { output: log.to_owned(), ..self.build_check(branch, name, state) });
    }

    /// Reports the status of an external service on the head of `branch`.
    pub fn set_commit_status(&mut self, branch: &str, name: &str, state: CheckState, description: &str) {
        let check = self.build_check(branch, name, state);
        self.insert_check(Check { is_commit_status: true, output: description.to_owned(), ..check });
    }

    fn build_check(&self, branch: &str, name: &str, state: CheckState) -> Check {
        let sha = self.branches[branch].clone();
        let suite = || self.checks.iter().filter(|check| check.sha == sha && check.branch == branch);
        let pending = suite().find(|check| check.name == name && check.state == CheckState::Pending);
        Check {
            index: pending.map_or(self.checks.len(), |check| check.index),
            suite_index: suite().next().map_or(self.checks.len(), |check| check.suite_index),
            branch: branch.to_owned(),
            sha: sha.clone(),
            name: name.to_owned(),
            is_commit_status: false,
            state,
            output: String::new(),
            updated_at: self.now,
        }
    }

    /// The change is attributed to the user who pushed the commit, as it is by both hosts.
    fn insert_check(&mut self, check: Check) {
        let (index, user) = (check.index, self.get_check_user(&check));
        match self.checks.get_mut(index) {
            Some(pending) => *pending = check,
            None => self.checks.push(check),
        }
        self.record_change(user, Change::Check { index });
    }

    pub fn get_check_user(&self, check: &Check) -> User {
        self.find_pusher(&check.sha).unwrap_or(User::new(900, "founder"))
    }

    /// Lists the checks that satisfy `is_selected`, without those that have been run again.
    pub fn list_latest_checks(&self, is_selected: impl Fn(&Check) -> bool) -> Vec<&Check> {
        let is_latest = |check: &&Check| {
            let later_checks = &self.checks[check.index + 1..];
            !later_checks.iter().any(|later| later.name == check.name && later.suite_index == check.suite_index)
        };
        self.checks.iter().filter(|check| is_selected(check)).filter(is_latest).collect()
    }

    /// Lists the first check of each suite, newest suite first.
    pub fn list_suites(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().rev().filter(|check| check.index == check.suite_index)
    }
}
