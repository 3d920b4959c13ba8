//! Reads a configuration file or a directory of them, and reports validation errors with file names and line numbers.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use beckon_domain::ValidationError;
use beckon_domain::authoring::config_file::validate_sections;
use beckon_domain::config::resources::ResourceKind;
use beckon_domain::util::json::from_yaml;
use serde_json::{Value, json};

use super::env_references::resolve_non_secret_references;
use super::line_index::LineIndex;

/// Well above the server's limit of 4 MiB of JSON, to allow for comments and indentation.
const MAX_FILE_BYTES: u64 = 32 << 20;
const CONFIG_EXTENSIONS: [&str; 3] = ["yaml", "yml", "json"];

/// Reads one YAML or JSON file, or stdin for `-`.
pub fn read_yaml_file(path: &Path) -> Result<Value> {
    SourceFile::read(path.to_owned())?.parse()
}

struct SourceFile {
    path: PathBuf,
    text: String,
}

impl SourceFile {
    /// Accepts UTF-8, and UTF-16 with a byte order mark.
    fn read(path: PathBuf) -> Result<Self> {
        let name = path.display();
        let mut bytes = Vec::new();
        let result = match path.to_str() {
            Some("-") => std::io::stdin().take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes),
            _ => std::fs::File::open(&path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes)),
        };
        result.with_context(|| format!("cannot read {name}"))?;
        ensure!(bytes.len() as u64 <= MAX_FILE_BYTES, "{name} is over the limit of {} MiB", MAX_FILE_BYTES >> 20);
        let (text, _, has_invalid_bytes) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!has_invalid_bytes, "{name} is not UTF-8 text; save it as UTF-8");
        Ok(Self { text: text.into_owned(), path })
    }

    fn parse(&self) -> Result<Value> {
        from_yaml(&self.text).with_context(|| format!("{} is not valid YAML", self.path.display()))
    }
}

/// One or more configuration files, merged into one document.
pub struct ConfigFiles {
    pub merged: Value,
    sources: Vec<SourceFile>,
}

impl ConfigFiles {
    /// `path` is a file, a directory, or `-` for stdin. References in fields that are not secret are resolved.
    pub fn read(path: &Path) -> Result<Self> {
        let is_directory = path.is_dir();
        let file_paths = if is_directory { list_config_files(path)? } else { vec![path.to_owned()] };
        ensure!(!file_paths.is_empty(), "{} has no .yaml, .yml or .json file", path.display());
        let mut files = Self { merged: json!({}), sources: Vec::new() };
        let mut defining_files = BTreeMap::new();
        for file_path in file_paths {
            let source = SourceFile::read(file_path)?;
            let document = source.parse()?;
            if !(document.is_null() && is_directory) {
                files.merge_file(source, &document, &mut defining_files)?;
            }
        }
        if let Some(Value::Object(connections)) = files.merged.get_mut(ResourceKind::Connections.as_str()) {
            connections.values_mut().for_each(resolve_non_secret_references);
        }
        Ok(files)
    }

    /// `defining_files` maps each `section.name` that has been merged to its file.
    fn merge_file(
        &mut self,
        source: SourceFile,
        document: &Value,
        defining_files: &mut BTreeMap<String, PathBuf>,
    ) -> Result<()> {
        let only_source = std::slice::from_ref(&source);
        fail_with_locations(only_source, &validate_sections(document))?;
        for (section, entries) in document.as_object().into_iter().flatten() {
            let merged_section = &mut self.merged[section];
            if merged_section.is_null() && entries.is_object() {
                *merged_section = json!({});
            }
            for (name, body) in entries.as_object().into_iter().flatten() {
                let field = format!("{section}.{name}");
                if let Some(other_file) = defining_files.insert(field.clone(), source.path.clone()) {
                    let duplicate = ValidationError::new(field, format!("is also in {}", other_file.display()));
                    return fail_with_locations(only_source, &[duplicate]);
                }
                merged_section[name] = body.clone();
            }
        }
        self.sources.push(source);
        Ok(())
    }

    /// Fails with one `FILE:LINE: field: problem` line for each of `errors`, unless there are none.
    pub fn ensure_no_errors(&self, errors: &[ValidationError]) -> Result<()> {
        fail_with_locations(&self.sources, errors)
    }
}

/// The YAML and JSON files at any depth of `directory`, sorted by name, except hidden files and JSON Schemas.
fn list_config_files(directory: &Path) -> Result<Vec<PathBuf>> {
    let is_visible =
        |entry: &walkdir::DirEntry| entry.depth() == 0 || !entry.file_name().to_string_lossy().starts_with('.');
    let walker = walkdir::WalkDir::new(directory).follow_links(true).sort_by_file_name();
    let mut paths = Vec::new();
    for entry in walker.into_iter().filter_entry(is_visible) {
        let path = entry?.into_path();
        let extension = path.extension().unwrap_or_default();
        let has_config_extension = CONFIG_EXTENSIONS.iter().any(|expected| extension.eq_ignore_ascii_case(expected));
        if has_config_extension && path.is_file() && !path.to_string_lossy().ends_with("schema.json") {
            paths.push(path);
        }
    }
    Ok(paths)
}

fn fail_with_locations(sources: &[SourceFile], errors: &[ValidationError]) -> Result<()> {
    if errors.is_empty() {
        return Ok(());
    }
    let mut locations = BTreeMap::new();
    for source in sources {
        for (field, line) in LineIndex::parse(&source.text).list_lines() {
            locations.insert(field.to_owned(), format!("{}:{line}", source.path.display()));
        }
    }
    let default_location = sources.first().map(|source| source.path.display().to_string()).unwrap_or_default();
    let format_error = |error: &ValidationError| {
        // A missing field has no line, so use that of its nearest ancestor.
        let field = &error.field;
        let prefix_lengths = field.match_indices(['.', '[']).map(|(index, _)| index).chain([field.len()]);
        let location = prefix_lengths.rev().find_map(|length| locations.get(&field[..length]));
        format!("{}: {error}", location.unwrap_or(&default_location))
    };
    bail!("{}", errors.iter().map(format_error).collect::<Vec<_>>().join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const RULES: &str = "rules:\n  bugs:\n    triggers:\n      - source: jira\n        project: ENG\n";

    fn read_directory(files: &[(&str, &[u8])]) -> Result<ConfigFiles> {
        let directory = tempfile::tempdir()?;
        for (name, bytes) in files {
            std::fs::write(directory.path().join(name), bytes)?;
        }
        ConfigFiles::read(directory.path())
    }

    #[test]
    fn a_directory_is_merged_without_hidden_empty_and_schema_files() {
        let files = read_directory(&[
            ("a.yaml", RULES.as_bytes()),
            ("b.JSON", br#"{"rules": {"stories": {}}}"#),
            ("empty.yml", b"# No content.\n"),
            (".hidden.yaml", b"invalid: ["),
            ("beckon.schema.json", b"invalid: ["),
            ("notes.txt", b"invalid: ["),
        ]);
        let merged = files.unwrap().merged;
        assert_eq!(Vec::from_iter(merged["rules"].as_object().unwrap().keys()), ["bugs", "stories"]);
    }

    #[test]
    fn a_resource_that_is_defined_twice_is_reported_with_both_files() {
        let result = read_directory(&[("a.yaml", RULES.as_bytes()), ("b.yaml", RULES.as_bytes())]);
        let message = result.map(drop).unwrap_err().to_string();
        assert!(message.contains("b.yaml:2: rules.bugs: is also in ") && message.ends_with("a.yaml"), "{message}");
    }

    #[test]
    fn an_error_has_the_line_of_its_field_or_of_the_nearest_ancestor() {
        let files = read_directory(&[("a.yaml", RULES.as_bytes())]).unwrap();
        for (field, expected) in [("rules.bugs.triggers[0].project", "a.yaml:5: "), ("rules.bugs.action", "a.yaml:2: ")]
        {
            let message = files.ensure_no_errors(&[ValidationError::new(field, "is invalid")]).unwrap_err().to_string();
            assert!(message.contains(expected), "{message}");
        }
    }

    #[test]
    fn utf16_with_a_byte_order_mark_is_read_and_other_encodings_are_rejected() {
        let utf16: Vec<_> = format!("\u{feff}{RULES}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert!(read_directory(&[("a.yaml", &utf16)]).unwrap().merged["rules"]["bugs"].is_object());
        let latin1_result = read_directory(&[("a.yaml", b"rules: {caf\xe9: {}}")]);
        assert!(latin1_result.map(drop).unwrap_err().to_string().contains("is not UTF-8"));
    }
}
