//! Disables phrases such as "fixes #12", with which a merged pull request closes an issue.

use super::markdown::WORD_JOINER;

/// The keywords of GitHub and GitLab, and those that Linear's integration reads.
const KEYWORDS: &str = "close closes closed closing fix fixes fixed fixing resolve resolves resolved resolving \
    implement implements implemented implementing complete completes completed completing";
/// More than the longest repository name and issue number.
const MAX_REFERENCE_BYTES: usize = 600;

/// Inserts a word joiner into each keyword that an issue reference follows. This includes keywords in code, because
/// GitLab searches the unparsed text.
pub fn disable_closing_keywords(text: &str) -> String {
    let mut output = String::with_capacity(text.len());
    let mut is_in_url = false;
    let mut rest = text;
    while let Some(start) = rest.find(|c: char| c.is_ascii_alphabetic()) {
        let (separator, from_word) = rest.split_at(start);
        let end = from_word.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(from_word.len());
        let word;
        (word, rest) = from_word.split_at(end);
        let ends_url = |c: char| c.is_whitespace() || "<>)*`".contains(c);
        is_in_url = (is_in_url || separator.contains("://")) && !separator.contains(ends_url);
        // A joiner inside a URL would break it. A keyword that ends a URL still closes an issue.
        let does_url_continue = is_in_url && !rest.trim_start_matches(':').starts_with(char::is_whitespace);
        output.push_str(separator);
        let is_keyword = KEYWORDS.split(' ').any(|keyword| keyword.eq_ignore_ascii_case(word));
        if is_keyword && !does_url_continue && starts_with_issue_reference(rest) {
            output.extend([&word[..1], WORD_JOINER, &word[1..]]);
        } else {
            output.push_str(word);
        }
    }
    output + rest
}

/// Punctuation, markup and the word "issue" before the reference are skipped.
fn starts_with_issue_reference(text: &str) -> bool {
    let is_separator = |c: char| !c.is_alphanumeric() && c != '#';
    let text = text.trim_start_matches(is_separator);
    let after_noun = ["issues", "issue"].into_iter().find_map(|noun| text.strip_prefix(noun));
    [Some(text), after_noun.map(|text| text.trim_start_matches(is_separator))].into_iter().flatten().any(|text| {
        let word =
            text[..text.floor_char_boundary(MAX_REFERENCE_BYTES)].split(char::is_whitespace).next().unwrap_or_default();
        let has_number_after =
            |marker: &str| word.split(marker).skip(1).any(|suffix| suffix.starts_with(|c: char| c.is_ascii_digit()));
        word.contains("://") || ["#", "-", "issue:"].into_iter().any(has_number_after)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keyword_before_an_issue_reference_is_disabled() {
        for text in [
            "Fixes #12",
            "closes: acme/shop#12",
            "RESOLVED GH-12",
            "implements issues #1, #2",
            "fix [issue:12]",
            "**Fixes** <https://github.com/acme/shop/issues/12>",
            "`fixes SHOP-12`",
            "closes\n#12",
            "<https://example.com>**Fixes** #12",
            "see https://example.com/fix #12",
        ] {
            let disabled = disable_closing_keywords(text);
            assert_eq!(disabled.matches(WORD_JOINER).count(), 1, "{text}");
            assert_eq!(disabled.replace(WORD_JOINER, ""), text);
        }
    }

    #[test]
    fn other_text_is_unchanged() {
        for text in ["Fix the total, see #12", "prefixes #12", "https://example.com/fix#12", "Fixes\n\n## Cause", ""] {
            assert_eq!(disable_closing_keywords(text), text);
        }
    }
}
