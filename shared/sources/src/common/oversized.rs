//! Bounds the memory used to parse a provider's JSON that has a very large number of values.

use std::borrow::Cow;

use beckon_domain::util::json::{FieldSelection, MAX_TREE_BYTES, RawJson, exceeds_tree_size};

/// Every field name that a webhook parser reads, at any depth, in byte order. A test compares it with the parsers.
const PARSED_FIELDS: &str = include_str!("parsed_fields.txt");
/// Objects whose keys are data: the names of the fields that an update changed.
const CHANGE_SETS: [&str; 2] = ["changes", "updatedFrom"];

/// Returns `body` itself if its tree fits [`MAX_TREE_BYTES`], and otherwise a copy with only the [`PARSED_FIELDS`].
pub fn reduce_webhook(body: &[u8]) -> Result<Cow<'_, [u8]>, String> {
    if !exceeds_tree_size(body, MAX_TREE_BYTES) {
        return Ok(body.into());
    }
    let reduced = omit_unparsed_fields(body)?;
    check_tree_size(&reduced)?;
    Ok(reduced.into())
}

pub fn check_tree_size(json: &[u8]) -> Result<(), String> {
    (!exceeds_tree_size(json, MAX_TREE_BYTES)).ok_or_else(|| {
        format!("it has too many values: parsing it would exceed the memory limit of {} MiB", MAX_TREE_BYTES >> 20)
    })
}

pub fn omit_unparsed_fields(body: &[u8]) -> Result<Vec<u8>, String> {
    let parsed_fields: Vec<_> = PARSED_FIELDS.split_whitespace().collect();
    let select_field = |name: &str, _: RawJson<'_>| match parsed_fields.binary_search(&name) {
        _ if CHANGE_SETS.contains(&name) => FieldSelection::Keep,
        Ok(_) => FieldSelection::Recurse,
        Err(_) => FieldSelection::Omit,
    };
    Ok(RawJson::parse(body).map_err(|error| error.to_string())?.to_compact_json(&select_field).into())
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::Path;

    use super::*;

    /// The files of a provider's directory that index into a webhook's body.
    const PARSER_FILES: [&str; 3] = ["webhook.rs", "types.rs", "adf.rs"];

    #[test]
    fn every_field_that_a_parser_indexes_is_listed() {
        let listed: Vec<_> = PARSED_FIELDS.split_whitespace().collect();
        assert!(listed.is_sorted());
        let providers = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("src/providers")).unwrap();
        let directories: Vec<_> = providers.map(|entry| entry.unwrap().path()).collect();
        let paths = directories.iter().flat_map(|directory| PARSER_FILES.map(|name| directory.join(name)));
        let sources: Vec<_> = paths.filter_map(|path| fs::read_to_string(path).ok()).collect();
        let fields: Vec<_> = sources.iter().flat_map(|source| list_indexed_fields(source)).collect();
        assert!(fields.contains(&"object_kind"), "the parsers were not found");
        let missing: Vec<_> = fields.into_iter().filter(|field| !listed.contains(field)).collect();
        assert_eq!(missing, [""; 0], "add these to parsed_fields.txt");
    }

    fn list_indexed_fields(source: &str) -> impl Iterator<Item = &str> {
        let accesses =
            ["[\"", ".get(\"", ".collect_field(\""].into_iter().flat_map(|opener| source.split(opener).skip(1));
        let is_identifier = |name: &&str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || c == '_');
        accesses.filter_map(|suffix| suffix.split('"').next()).filter(is_identifier)
    }
}
