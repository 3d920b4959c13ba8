//! Parsing and expanding the `${env:NAME}` references in a value.

use std::collections::BTreeMap;

pub const REFERENCE_PREFIX: &str = "${env:";

pub enum Segment<'a> {
    Literal(&'a str),
    Variable(&'a str),
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.chars().all(|character| character.is_ascii_alphanumeric() || character == '_')
}

/// Fails if a `${` does not start a reference.
pub fn parse_segments(text: &str) -> Result<Vec<Segment<'_>>, String> {
    let mut segments = Vec::new();
    let mut remainder = text;
    while let Some(index) = remainder.find("${") {
        let reference = remainder[index..].strip_prefix(REFERENCE_PREFIX).and_then(|suffix| suffix.split_once('}'));
        let Some((name, suffix)) = reference.filter(|(name, _)| is_variable_name(name)) else {
            return Err("write a reference as `${env:NAME}`, with letters, digits and `_` in the name".to_owned());
        };
        segments.extend([Segment::Literal(&remainder[..index]), Segment::Variable(name)]);
        remainder = suffix;
    }
    segments.push(Segment::Literal(remainder));
    Ok(segments)
}

/// A variable's value is not expanded again.
pub fn expand_references(text: &str, variables: &BTreeMap<String, String>) -> Result<String, String> {
    let expand_segment = |segment| match segment {
        Segment::Literal(literal) => Ok(literal),
        Segment::Variable(name) => match variables.get(name) {
            Some(value) if value.trim().is_empty() => Err(format!("the runner's variable {name} is empty")),
            Some(value) => Ok(value.as_str()),
            None => Err(format!("the runner does not provide {name}; set it there and pass `--mcp-env {name}`")),
        },
    };
    parse_segments(text)?.into_iter().map(expand_segment).collect()
}
