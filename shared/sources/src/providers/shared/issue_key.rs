//! Issue keys such as `ENG-12`, which Jira and Linear use.

pub fn is_issue_key(text: &str) -> bool {
    let (project, number) = text.rsplit_once('-').unwrap_or_default();
    let is_valid_project = !project.is_empty() && project.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    is_valid_project && text.len() <= 128 && number.parse::<u64>().is_ok()
}

pub fn parse_issue_key(text: &str) -> Option<String> {
    is_issue_key(text).then(|| text.to_owned())
}
