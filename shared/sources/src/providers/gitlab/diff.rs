//! Extracts the hunk that a diff note refers to. GitLab returns only the note's position.

use serde_json::Value;

use crate::common::json::JsonExt;

/// The header and the lines of the hunk in `comparison` that contains `position`, up to the commented line.
pub fn find_hunk(comparison: &Value, position: &Value) -> Option<String> {
    let file = comparison["diffs"].array_or_empty().iter().find(|file| file["new_path"] == position["new_path"])?;
    // A removed line has only a number in the old file.
    let (line_number, range_marker, other_side_marker) = match position["new_line"].as_u64() {
        Some(line_number) => (line_number, '+', '-'),
        None => (position["old_line"].as_u64()?, '-', '+'),
    };
    let mut hunk = Vec::new();
    let mut next_number = None;
    for line in file["diff"].str_or_empty().lines() {
        if line.starts_with("@@ ") {
            hunk = vec![line];
            let range = line.split(' ').find_map(|word| word.strip_prefix(range_marker));
            next_number = range.and_then(|range| range.split(',').next()?.parse::<u64>().ok());
            continue;
        }
        hunk.push(line);
        if !line.starts_with([other_side_marker, '\\']) {
            if next_number == Some(line_number) {
                return Some(hunk.join("\n"));
            }
            next_number = next_number.and_then(|number| number.checked_add(1));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn hunk_ends_at_the_commented_line() {
        let diff = "@@ -1,2 +1,3 @@\n a\n+b\n c\n@@ -10,2 +11,2 @@ fn total()\n d\n-e\n\\ No newline\n+f\n";
        let comparison = json!({"diffs": [{"new_path": "other.rs", "diff": ""}, {"new_path": "a.rs", "diff": diff}]});
        let find = |old_line: Option<u64>, new_line: Option<u64>| {
            find_hunk(&comparison, &json!({"new_path": "a.rs", "old_line": old_line, "new_line": new_line}))
        };
        assert_eq!(find(None, Some(2)).unwrap(), "@@ -1,2 +1,3 @@\n a\n+b");
        assert_eq!(find(Some(11), None).unwrap(), "@@ -10,2 +11,2 @@ fn total()\n d\n-e");
        assert_eq!(find(None, Some(12)).unwrap(), "@@ -10,2 +11,2 @@ fn total()\n d\n-e\n\\ No newline\n+f");
        assert_eq!((find(Some(5), Some(6)), find(None, None)), (None, None));
    }
}
