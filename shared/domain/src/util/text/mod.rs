//! Comparing, truncating and quoting user-supplied text.

mod pattern;

pub use pattern::CompiledPattern;

/// Case-insensitive comparison, for all of Unicode.
pub fn eq_ignore_case(a: &str, b: &str) -> bool {
    if a.is_ascii() && b.is_ascii() {
        return a.eq_ignore_ascii_case(b);
    }
    a.chars().flat_map(char::to_lowercase).eq(b.chars().flat_map(char::to_lowercase))
}

/// The case-folded form of `name`. Names that are [`eq_ignore_case`] have the same one.
pub fn fold_case(name: &str) -> String {
    if name.is_ascii() { name.to_ascii_lowercase() } else { name.chars().flat_map(char::to_lowercase).collect() }
}

/// The size in bytes of `text` inside a JSON string, which is how it is stored.
pub fn stored_len(text: &str) -> usize {
    text.bytes().map(stored_width).sum()
}

fn stored_width(byte: u8) -> usize {
    match byte {
        b'"' | b'\\' | b'\n' | b'\r' | b'\t' => 2,
        0..0x20 => 6,
        _ => 1,
    }
}

const TRUNCATION_MARKER: &str = " […]";

/// Truncates `text` to a stored size of at most `max_bytes`, including a marker. Returns whether it was truncated.
pub fn truncate(text: &mut String, max_bytes: usize) -> bool {
    if text.len() * 6 <= max_bytes || stored_len(text) <= max_bytes {
        return false;
    }
    let mut used_bytes = TRUNCATION_MARKER.len();
    let fits = text.bytes().take_while(|byte| {
        used_bytes += stored_width(*byte);
        used_bytes <= max_bytes
    });
    let end = text.floor_char_boundary(fits.count());
    text.truncate(end);
    text.push_str(TRUNCATION_MARKER);
    true
}

/// Truncates `items` to a stored size of about `max_bytes`, and appends an item with the number omitted.
pub fn truncate_list(items: &mut Vec<String>, max_bytes: usize) {
    let mut used_bytes = 0;
    let fits = |item: &mut String| {
        truncate(item, max_bytes / 2);
        used_bytes += stored_len(item) + 3;
        used_bytes <= max_bytes
    };
    let kept_count = items.iter_mut().map(fits).take_while(|fits| *fits).count();
    if kept_count < items.len() {
        let note = format!("[{} more left out]", items.len() - kept_count);
        items.truncate(kept_count);
        items.push(note);
    }
}

/// `text` on one line of at most `max_bytes`, without control characters.
pub fn to_single_line(text: &str, max_bytes: usize) -> String {
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut line = words.take(max_bytes).collect::<Vec<_>>().join(" ");
    truncate(&mut line, max_bytes);
    line
}

/// `text` in a code fence that it cannot close, because the fence is longer than any run of backticks in it.
pub fn wrap_in_code_fence(text: &str) -> String {
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

/// Joins the first 10 `names` with commas, followed by the number omitted.
pub fn format_list<T: AsRef<str>>(names: &[T]) -> String {
    let shown = names.iter().take(10).map(AsRef::as_ref).collect::<Vec<_>>().join(", ");
    match names.len() {
        0..=10 => shown,
        count => format!("{shown} and {} more", count - 10),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn names_match_in_any_case() {
        assert!(eq_ignore_case("À Faire", "à faire"));
        assert!(!eq_ignore_case("Bug", "Bugs"));
    }

    proptest! {
        #![proptest_config(crate::test_support::seeded_config())]
        #[test]
        fn truncated_text_fits_its_limit(original in "(?s).{0,200}", limit in 10usize..300) {
            let mut text = original.clone();
            let was_truncated = truncate(&mut text, limit);
            prop_assert!(serde_json::to_string(&text).unwrap().len() <= limit + 2);
            prop_assert_eq!(was_truncated, text != original);
            prop_assert!(original.starts_with(text.trim_end_matches(TRUNCATION_MARKER)));
        }

        #[test]
        fn text_cannot_close_its_fence(text in "[`a\n]{0,40}") {
            let quoted = wrap_in_code_fence(&text);
            let fence = quoted.lines().last().unwrap();
            prop_assert!(!text.contains(fence));
        }
    }
}
