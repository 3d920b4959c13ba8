//! Classifies statuses and resolutions by their English names, where a tracker's API has no category for the meaning.

use beckon_domain::util::text::fold_case;

const CANCELLATION_FRAGMENTS: &[&str] = &[
    "abandon",
    "archiv",
    "cancel",
    "cannot reproduce",
    "cant reproduce",
    "declin",
    "discard",
    "duplicate",
    "incomplete",
    "invalid",
    "not a bug",
    "not planned",
    "not reproducible",
    "obsolete",
    "reject",
    "will not",
    "withdrawn",
    "wont",
];
const WAITING_FRAGMENTS: &[&str] = &["block", "hold", "wait"];
/// The words that can accompany `review` in the name of a status for code review. `Design Review` is not one.
const CODE_REVIEW_WORDS: &[&str] = &[
    "awaiting",
    "code",
    "dev",
    "for",
    "in",
    "merge",
    "mr",
    "needs",
    "peer",
    "pending",
    "pr",
    "pull",
    "ready",
    "request",
    "tech",
    "technical",
    "to",
    "under",
    "waiting",
];

/// Whether a ticket that is closed with the status or resolution `name` was not done.
pub fn is_cancellation_name(name: &str) -> bool {
    contains_fragment(name, CANCELLATION_FRAGMENTS)
}

pub fn is_waiting_name(name: &str) -> bool {
    contains_fragment(name, WAITING_FRAGMENTS)
}

pub fn is_code_review_name(name: &str) -> bool {
    let name = fold_case(name);
    let words = name.split(|c: char| !c.is_alphabetic()).filter(|word| !word.is_empty());
    let remaining_words: Vec<_> = words.filter(|word| !CODE_REVIEW_WORDS.contains(word)).collect();
    matches!(remaining_words[..], ["review" | "reviewing"])
}

/// Ignores letter case and apostrophes.
fn contains_fragment(name: &str, fragments: &[&str]) -> bool {
    let name = fold_case(name).replace(['\'', '’'], "");
    fragments.iter().any(|fragment| name.contains(fragment))
}
