//! The feedback that one follow-up addresses: selecting the trusted reviews, and formatting it all for the prompt.

use std::collections::BTreeSet;
use std::fmt::Write;

use super::SyncContext;
use super::observe::format_check_name;
use crate::code_host::{Check, ReviewComment, ReviewFeedback, ReviewThread, SubmittedReview};
use crate::event::{Actor, Membership, ReviewVerdict};
use crate::job::FollowUpTarget;
use crate::report_footer::has_report_footer;
use crate::util::text;

/// The feedback is stored with its job, which must fit in one item.
const MAX_FEEDBACK_BYTES: usize = 64 * 1024;
/// Shared equally by the failed checks.
const MAX_CHECKS_BYTES: usize = 24 * 1024;
const MAX_CHECK_BYTES: usize = 16 * 1024;
const MAX_CHECK_OUTPUT_BYTES: usize = 2 * 1024;
const MAX_COMMENT_BYTES: usize = 4 * 1024;
const MAX_THREAD_BYTES: usize = 8 * 1024;
const MAX_REVIEWS_BYTES: usize = 8 * 1024;
const MAX_HUNK_LINES: usize = 12;
const MAX_HUNK_BYTES: usize = 1024;

/// How much more feedback a job can take.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FeedbackCapacity {
    bytes: usize,
    thread_count: usize,
}

impl FeedbackCapacity {
    pub(super) const FULL: Self = Self { bytes: MAX_FEEDBACK_BYTES, thread_count: FollowUpTarget::MAX_THREADS };

    /// `None` if `target` has no room for failed checks, reviews and one thread.
    pub fn from_target(target: &FollowUpTarget) -> Option<Self> {
        let bytes = MAX_FEEDBACK_BYTES.saturating_sub(text::stored_len(&target.feedback));
        let thread_count = FollowUpTarget::MAX_THREADS.saturating_sub(target.threads.len());
        let has_room = bytes >= MAX_CHECKS_BYTES + MAX_REVIEWS_BYTES + MAX_THREAD_BYTES && thread_count > 0;
        has_room.then_some(Self { bytes, thread_count })
    }
}

/// An unresolved thread with at least one trusted comment.
struct SelectedThread<'a> {
    thread: &'a ReviewThread,
    /// The trusted comments and Beckon's replies.
    comments: Vec<&'a ReviewComment>,
    /// Its last trusted comment, if that has not been handled.
    new_comment: Option<&'a ReviewComment>,
}

/// The part of a pull request's reviews that is trusted and new.
pub(super) struct ReviewSelection<'a> {
    reviews: Vec<&'a SubmittedReview>,
    /// Those with a new comment come first.
    threads: Vec<SelectedThread<'a>>,
    untrusted_count: usize,
    /// Whether it calls for a follow-up.
    pub asks_for_changes: bool,
    /// Whether a person, and not only a bot, has reviewed.
    pub is_by_person: bool,
}

impl<'a> ReviewSelection<'a> {
    pub fn new(feedback: &'a ReviewFeedback, handled_ids: &[String], context: SyncContext<'_>) -> Self {
        let is_own = |comment: &ReviewComment| {
            context.own_account.is_some_and(|account| account.has_id(&comment.author.account.id))
                || (has_report_footer(&comment.body, None) && context.policy.trusts_reviewer(&comment.author))
        };
        let is_trusted = |comment: &ReviewComment| !is_own(comment) && context.policy.trusts_reviewer(&comment.author);
        let is_new = |comment: &&ReviewComment| !handled_ids.contains(&comment.id);
        let is_approver = |author: &Actor| {
            let last_review =
                feedback.reviews.iter().rfind(|review| review.comment.author.account.id == author.account.id);
            last_review.is_some_and(|review| review.verdict == ReviewVerdict::Approved)
        };
        let reviews = Vec::from_iter(feedback.reviews.iter().filter(|review| {
            // On GitHub each reply in a thread, Beckon's included, creates an empty review.
            let is_empty = review.verdict == ReviewVerdict::Commented && review.comment.body.trim().is_empty();
            !is_empty && is_trusted(&review.comment) && is_new(&&review.comment)
        }));
        let mut threads = Vec::new();
        let mut untrusted_count = 0;
        for thread in &feedback.threads {
            let comments =
                Vec::from_iter(thread.comments.iter().filter(|comment| is_trusted(comment) || is_own(comment)));
            let last_comment = thread.comments.iter().rfind(|comment| is_trusted(comment));
            let new_comment = last_comment.filter(is_new);
            if thread.is_resolved && !new_comment.is_some_and(|comment| mentions_handle(&comment.body, context.handle))
            {
                continue;
            }
            untrusted_count += thread.comments.len() - comments.len();
            if last_comment.is_some() {
                threads.push(SelectedThread { thread, comments, new_comment });
            }
        }
        threads.sort_by_key(|selected| selected.new_comment.is_none());

        let is_request =
            |review: &&&SubmittedReview| asks_for_changes(review.verdict, &review.comment.body, context.handle);
        let new_comments = threads.iter().filter_map(|selected| selected.new_comment);
        let requests = reviews.iter().filter(is_request).map(|review| &review.comment).chain(new_comments);
        let is_binding =
            |comment: &&ReviewComment| !is_approver(&comment.author) || mentions_handle(&comment.body, context.handle);
        let requests = Vec::from_iter(requests.filter(is_binding));
        let mut activity = reviews.iter().map(|review| &review.comment).chain(requests.iter().copied());
        Self {
            asks_for_changes: !requests.is_empty(),
            is_by_person: activity.any(|comment| comment.author.membership != Membership::Bot),
            reviews,
            threads,
            untrusted_count,
        }
    }

    pub fn list_review_ids(&self) -> Vec<String> {
        self.reviews.iter().map(|review| review.comment.id.clone()).collect()
    }

    pub fn list_comment_ids(&self) -> Vec<String> {
        self.threads.iter().filter_map(|selected| Some(selected.new_comment?.id.clone())).collect()
    }
}

/// Whether a review asks for changes by itself, apart from its threads. A comment does so by mentioning `handle`.
pub(super) fn asks_for_changes(verdict: ReviewVerdict, body: &str, handle: &str) -> bool {
    match verdict {
        ReviewVerdict::ChangesRequested => true,
        ReviewVerdict::Commented => mentions_handle(body, handle),
        ReviewVerdict::Approved => false,
    }
}

fn mentions_handle(body: &str, handle: &str) -> bool {
    text::fold_case(body).contains(&format!("@{}", text::fold_case(handle)))
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Feedback {
    pub failed_checks: Vec<Check>,
    /// The names of the failed checks that also fail on the base branch.
    pub(super) base_failures: Vec<String>,
    pub(super) has_conflict: bool,
    /// The reviews and threads, as text for the prompt.
    pub(super) reviews: Option<String>,
    /// The threads that need a reply.
    pub(super) threads: Vec<String>,
    pub(super) reviewers: BTreeSet<String>,
    /// A review needs a reply that belongs in no thread.
    pub(super) needs_summary: bool,
}

impl Feedback {
    pub(super) fn is_empty(&self) -> bool {
        self.failed_checks.is_empty() && !self.has_conflict && self.reviews.is_none()
    }

    /// How much of each failed check's log fits.
    pub fn get_max_log_bytes(&self) -> usize {
        self.get_max_check_bytes() * 3 / 4
    }

    fn get_max_check_bytes(&self) -> usize {
        (MAX_CHECKS_BYTES / self.failed_checks.len().max(1)).min(MAX_CHECK_BYTES)
    }

    /// Adds as much of `selection` as fits in `capacity`, and returns the ids of the new comments among that. The other
    /// threads remain for the next follow-up.
    pub(super) fn add_reviews(&mut self, selection: &ReviewSelection<'_>, capacity: FeedbackCapacity) -> Vec<String> {
        let mut text = String::new();
        for SubmittedReview { verdict, comment } in &selection.reviews {
            let _ = write!(text, "## Review ({verdict})\n{}\n\n", format_comment(comment));
        }
        text::truncate(&mut text, MAX_REVIEWS_BYTES);
        let checks_bytes = if self.failed_checks.is_empty() { 0 } else { MAX_CHECKS_BYTES };
        let mut remaining_bytes = capacity.bytes.saturating_sub(checks_bytes + text::stored_len(&text));
        let mut comment_ids = Vec::new();
        for selected in &selection.threads {
            let section = format_thread(selected);
            let Some(bytes) = remaining_bytes.checked_sub(text::stored_len(&section)) else { break };
            if let Some(comment) = selected.new_comment {
                if self.threads.len() == capacity.thread_count {
                    break;
                }
                self.threads.push(selected.thread.id.clone());
                comment_ids.push(comment.id.clone());
            }
            remaining_bytes = bytes;
            text.push_str(&section);
        }
        if selection.untrusted_count > 0 {
            let _ =
                write!(text, "Comments left out because their authors are not trusted: {}.", selection.untrusted_count);
        }
        let thread_comments = selection.threads.iter().flat_map(|selected| selected.comments.iter().copied());
        for comment in selection.reviews.iter().map(|review| &review.comment).chain(thread_comments) {
            self.reviewers.extend(comment.author.account.list_logins().map(str::to_owned));
        }
        let has_review_text = selection.reviews.iter().any(|review| !review.comment.body.trim().is_empty());
        self.needs_summary = has_review_text || self.threads.is_empty();
        self.reviews = Some(text);
        comment_ids
    }

    /// What is wrong with the pull request, as sentences for a report.
    pub(super) fn summarize(&self, base_branch: &str) -> String {
        let names = Vec::from_iter(self.failed_checks.iter().map(format_check_name));
        let sentences = [
            (!names.is_empty()).then(|| format!("These checks fail: {}.", text::format_list(&names))),
            self.has_conflict.then(|| format!("It conflicts with {base_branch}.")),
            self.reviews.as_ref().map(|_| "A review asks for changes.".to_owned()),
        ];
        Vec::from_iter(sentences.into_iter().flatten()).join(" ")
    }

    /// The text for the prompt. `logs` has the end of each failed check's log, in the same order.
    pub(super) fn format(&self, base_branch: &str, logs: &[String]) -> String {
        let mut text = String::new();
        if self.has_conflict {
            let _ = write!(text, "## Conflict\nThe branch conflicts with origin/{base_branch}.\n\n");
        }
        for (index, check) in self.failed_checks.iter().enumerate() {
            text.push_str(&format_check(check, logs.get(index).map_or("", String::as_str), self.get_max_check_bytes()));
        }
        if !self.failed_checks.is_empty() && !self.base_failures.is_empty() {
            let names = text::format_list(&self.base_failures);
            let _ = write!(text, "## Checks that also fail on {base_branch}, and are not to be fixed\n{names}\n\n");
        }
        text.extend(self.reviews.as_deref());
        text
    }
}

/// If the section exceeds `max_bytes`, the start of `log` is dropped, because a log ends with its errors.
fn format_check(check: &Check, log: &str, max_bytes: usize) -> String {
    let mut section = format!("## Failed check: {}\n", format_check_name(check));
    for line in [check.url.as_deref().unwrap_or_default(), check.output.trim()] {
        if !line.is_empty() {
            let _ = writeln!(section, "{line}");
        }
    }
    text::truncate(
        &mut section,
        MAX_CHECK_OUTPUT_BYTES.max(max_bytes.saturating_sub(text::stored_len(log))).min(max_bytes),
    );
    let log_tail = take_tail(log.trim_end(), max_bytes.saturating_sub(text::stored_len(&section)));
    if !log_tail.is_empty() {
        let _ = write!(section, "End of its log:\n{log_tail}\n");
    }
    section + "\n"
}

/// The longest suffix of `text` that is stored in at most `max_bytes`.
fn take_tail(text: &str, max_bytes: usize) -> &str {
    let mut total_bytes = 0;
    let exceeds_limit = |(_, character): &(usize, char)| {
        total_bytes += text::stored_len(character.encode_utf8(&mut [0; 4]));
        total_bytes > max_bytes
    };
    text.char_indices()
        .rev()
        .find(exceeds_limit)
        .map_or(text, |(index, character)| &text[index + character.len_utf8()..])
}

fn format_thread(selected: &SelectedThread<'_>) -> String {
    let ReviewThread { id, path, line, hunk, .. } = selected.thread;
    let note = if selected.new_comment.is_some() { "" } else { " (already answered)" };
    let mut section = format!("## Thread {id}{note}\n");
    if let Some(path) = path {
        let line = line.map(|line| format!("\nLine: {line}")).unwrap_or_default();
        let _ = writeln!(section, "File: {}{line}", text::to_single_line(path, 500));
    }
    // A hunk ends at the line that the thread is about.
    let hunk_lines = Vec::from_iter(hunk.lines());
    let hunk_end = hunk_lines[hunk_lines.len().saturating_sub(MAX_HUNK_LINES)..].join("\n");
    if !hunk_end.is_empty() {
        let _ = writeln!(section, "Hunk:\n{}", take_tail(&hunk_end, MAX_HUNK_BYTES));
    }
    let comments = Vec::from_iter(selected.comments.iter().map(|comment| format_comment(comment))).join("\n");
    let remaining_bytes = MAX_THREAD_BYTES.saturating_sub(text::stored_len(&section) + 4);
    format!("{section}{}\n\n", take_tail(&comments, remaining_bytes))
}

fn format_comment(comment: &ReviewComment) -> String {
    let mut body = comment.body.trim().to_owned();
    text::truncate(&mut body, MAX_COMMENT_BYTES);
    format!("{}: {body}", text::to_single_line(&comment.author.account.name, 100))
}
