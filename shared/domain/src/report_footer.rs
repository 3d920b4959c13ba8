//! The footer by which Beckon recognises its own comments.

pub(crate) const REFERENCE_LEN: usize = 12;
pub(crate) const REFERENCE_PREFIX: &str = "Beckon ref ";

/// Whether `comment` ends in a report's footer: the one with `reference`, or any if `reference` is `None`.
pub fn has_report_footer(comment: &str, reference: Option<&str>) -> bool {
    let found = comment.trim_end().rsplit_once(REFERENCE_PREFIX).map(|(_, found)| found);
    found.is_some_and(|found| found.len() == REFERENCE_LEN && reference.is_none_or(|expected| found == expected))
}
