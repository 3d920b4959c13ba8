//! Parses ticket keys such as `acme/shop#12`, and the URLs that stand for them.

use super::repository::is_repository_name;
use crate::error::{CallError, CallResult};

pub struct TicketKey<'a> {
    pub repository: &'a str,
    /// `#` for an issue or a GitHub pull request, `!` for a merge request, and `@` for a branch or a commit.
    pub separator: char,
    /// A number, or after `@` a branch name or a SHA.
    pub suffix: &'a str,
}

pub fn parse_key(key: &str) -> CallResult<TicketKey<'_>> {
    let parts = key.find(['#', '!', '@']).map(|index| TicketKey {
        repository: &key[..index],
        separator: char::from(key.as_bytes()[index]),
        suffix: &key[index + 1..],
    });
    let is_valid = |parts: &TicketKey<'_>| {
        is_repository_name(parts.repository) && (parts.separator == '@' || parts.suffix.parse::<u64>().is_ok())
    };
    parts.filter(is_valid).ok_or_else(|| CallError::NotFound(format!("{key} is not an issue or a pull request")))
}

/// Extracts the ticket key from `acme/shop#12`, `acme/shop!12` or a URL under `web_url`. `separators` are those that
/// the code host uses between a repository and a number.
pub fn parse_ticket_reference(web_url: &str, reference: &str, separators: &[char]) -> Option<String> {
    let key = match reference.strip_prefix(&format!("{web_url}/")) {
        None => reference.to_owned(),
        Some(path) => parse_ticket_path(path)?,
    };
    parse_key(&key).is_ok_and(|parts| separators.contains(&parts.separator)).then_some(key)
}

fn parse_ticket_path(path: &str) -> Option<String> {
    let separators_by_segment = [("/issues/", '#'), ("/pull/", '#'), ("/merge_requests/", '!')];
    let (segment, separator) = separators_by_segment.into_iter().find(|(segment, _)| path.contains(segment))?;
    let (repository, rest) = path.split_once(segment)?;
    let number = rest.split(['/', '#', '?']).next()?;
    Some(format!("{}{separator}{number}", repository.trim_end_matches("/-")))
}
