//! The permissions of an App's installation: which tokens it can issue, and which pushes GitHub would refuse.

use beckon_domain::util::text;
use serde_json::{Map, Value};

use crate::traits::RepositoryAccess;

const READ_PERMISSIONS: [&str; 6] = ["contents", "pull_requests", "issues", "checks", "actions", "statuses"];
const WORKFLOWS_DIRECTORY: &str = ".github/workflows/";

/// GitHub refuses a token that names a permission which the installation lacks, so optional ones are filtered by
/// `granted`. The result is never empty, which would select all of the installation's permissions.
pub fn select_token_permissions(granted: &Value, access: RepositoryAccess) -> Value {
    let names: Vec<_> = match access {
        RepositoryAccess::Read => READ_PERMISSIONS.into_iter().filter(|name| granted[name].is_string()).collect(),
        RepositoryAccess::Write if granted["workflows"] == "write" => vec!["contents", "workflows"],
        RepositoryAccess::Write => vec!["contents"],
    };
    let level = if access == RepositoryAccess::Write { "write" } else { "read" };
    let names = if names.is_empty() { vec!["metadata"] } else { names };
    names.into_iter().map(|name| (name.to_owned(), level.into())).collect::<Map<_, _>>().into()
}

/// Why an installation on `repository` with the permissions `granted` cannot publish `changed_files`.
pub fn describe_push_restriction(repository: &str, granted: &Value, changed_files: &[String]) -> Option<String> {
    let workflow_files: Vec<_> = changed_files.iter().filter(|path| path.starts_with(WORKFLOWS_DIRECTORY)).collect();
    let is_missing = |name: &str| granted.is_object() && granted[name] != "write";
    let (permission, purpose) = if is_missing("contents") {
        ("contents", "push".to_owned())
    } else if is_missing("pull_requests") {
        ("pull_requests", "open a pull request".to_owned())
    } else if is_missing("workflows") && !workflow_files.is_empty() {
        ("workflows", format!("push a change to {}", text::format_list(&workflow_files)))
    } else {
        return None;
    };
    Some(format!("The GitHub App needs the `{permission}: write` permission on {repository} to {purpose}."))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn tokens_request_only_granted_permissions() {
        let granted = json!({"contents": "write", "checks": "read", "members": "read"});
        let select = select_token_permissions;
        assert_eq!(select(&granted, RepositoryAccess::Read), json!({"contents": "read", "checks": "read"}));
        assert_eq!(select(&granted, RepositoryAccess::Write), json!({"contents": "write"}));
        let with_workflows = json!({"contents": "write", "workflows": "write"});
        assert_eq!(select(&with_workflows, RepositoryAccess::Write), with_workflows);
        assert_eq!(select(&json!({}), RepositoryAccess::Read), json!({"metadata": "read"}));
    }

    #[test]
    fn restriction_names_the_missing_permission() {
        let describe = |granted: &Value, path: &str| describe_push_restriction("acme/shop", granted, &[path.into()]);
        let granted = json!({"contents": "write", "pull_requests": "write"});
        assert_eq!(describe(&granted, "docs/.github/workflows/ci.yml"), None);
        let expected = "The GitHub App needs the `workflows: write` permission on acme/shop to push a change to \
            .github/workflows/ci.yml.";
        assert_eq!(describe(&granted, ".github/workflows/ci.yml").unwrap(), expected);
        assert!(describe(&json!({"contents": "read"}), "a.rs").unwrap().contains("`contents: write`"));
    }
}
