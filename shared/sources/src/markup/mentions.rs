//! Finds and removes `@handle` and `[~account]` mentions in comment text.

use std::collections::BTreeSet;

/// Returns the distinct handles in `text`, in lower case. The caller must remove code and quotations first.
pub fn find_handles(text: &str) -> Vec<String> {
    let mut handles = BTreeSet::new();
    for (index, _) in text.match_indices('@') {
        if handles.len() == crate::common::MAX_NAMES {
            break;
        }
        // An `@` after a letter is part of an e-mail address, and after a slash part of a URL.
        let before = text[..index].trim_end_matches(['_', '-', '+']).chars().next_back();
        if before.is_some_and(|c| c.is_ascii_alphanumeric() || "/@=".contains(c)) {
            continue;
        }
        let rest = &text[index + 1..];
        let (name, after) = rest.split_at(rest.find(|c: char| !is_name_char(c)).unwrap_or(rest.len()));
        // `@acme.example` and `@acme/sdk` are not the handle `acme`.
        let is_longer_name =
            after.strip_prefix(['.', '/', '@']).is_some_and(|suffix| suffix.starts_with(char::is_alphanumeric));
        let name = name.trim_end_matches(['_', '-']);
        if !name.is_empty() && name.len() <= 64 && !is_longer_name {
            handles.insert(name.to_lowercase());
        }
    }
    handles.into_iter().collect()
}

/// Concatenates a comment's `fragments`. If the first one mentions `leading_account_id`, it is replaced by `[~id]`, the
/// form that [`strip_bot_mentions`] recognises.
pub fn join_with_leading_mention(
    leading_account_id: Option<String>,
    mut fragments: impl Iterator<Item = String>,
) -> String {
    let mention =
        leading_account_id.filter(|id| !id.is_empty()).and_then(|id| fragments.next().map(|_| format!("[~{id}]")));
    mention.into_iter().chain(fragments).collect()
}

/// Removes from `body` each of `handles` and each mention of an account id that `is_bot_account` accepts.
pub fn strip_bot_mentions(body: &str, handles: &[&str], is_bot_account: impl Fn(&str) -> bool) -> String {
    let mut pieces = body.split("[~");
    let mut text = pieces.next().unwrap_or_default().to_owned();
    for piece in pieces {
        match piece.split_once(']') {
            Some((id, rest)) if is_bot_account(id.trim_start_matches("accountid:")) => text.push_str(rest),
            _ => text.extend(["[~", piece]),
        }
    }
    let strip_handle = |word: &str| match word.split_once('@') {
        Some((before, after))
            if find_handles(word)
                .first()
                .is_some_and(|first| handles.iter().any(|handle| *first == handle.to_lowercase())) =>
        {
            before.to_owned() + after.trim_start_matches(is_name_char)
        }
        _ => word.to_owned(),
    };
    let text: String = text.split_inclusive(char::is_whitespace).map(strip_handle).collect();
    text.trim().trim_start_matches([',', ':', ' ', '\u{a0}']).to_owned()
}

/// Chinese, Japanese and Korean text follows a handle without a space, so those characters end the handle.
fn is_name_char(c: char) -> bool {
    (c.is_alphanumeric() && c < '\u{2e80}') || c == '_' || c == '-'
}

#[cfg(test)]
mod tests {
    use super::{find_handles, strip_bot_mentions};

    #[test]
    fn only_mentions_of_the_bot_are_stripped() {
        for (comment, expected) in [
            ("[~accountid:us] ask [~accountid:them] too", "ask [~accountid:them] too"),
            ("@Beckon: mail ops@beckon or @beckon-bot", "mail ops@beckon or @beckon-bot"),
            ("请@beckon测试", "请测试"),
        ] {
            assert_eq!(strip_bot_mentions(comment, &["beckon"], |id| id == "us"), expected);
        }
    }

    #[test]
    fn handle_is_found_next_to_punctuation() {
        for text in
            ["@beckon go", "hi @Beckon, go", "(@beckon)", "go @beckon.", "*@beckon*", "_@beckon_", "请@beckon测试"]
        {
            assert_eq!(find_handles(text), ["beckon"], "{text}");
        }
    }

    #[test]
    fn email_addresses_and_longer_names_are_not_handles() {
        for text in ["ops@beckon", "a@beckon.example", "@beckon-bot", "@beckoning", "@beckon/sdk", "x.example/@beckon"]
        {
            assert!(!find_handles(text).contains(&"beckon".to_owned()), "{text}");
        }
    }
}
