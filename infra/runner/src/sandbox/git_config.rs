//! Finding the credentials in a git configuration file, and the other files that it names.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use regex::Regex;

use crate::git::{GitConfig, Setting};

/// The last component of the keys whose value is a credential.
const SECRET_SUFFIXES: [&str; 7] = ["extraheader", "token", "password", "pass", "secret", "apikey", "oauth"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ConfigAnalysis {
    /// The file without its credentials, if it has any.
    pub redacted_text: Option<String>,
    /// Files that git reads as configuration, whatever the condition of the include.
    pub included_files: Vec<String>,
    pub credential_files: Vec<String>,
    /// The private key of each `user.signingKey`, if that is a path.
    pub signing_key_files: Vec<String>,
    /// Each `core.hooksPath`.
    pub hooks_directories: Vec<String>,
    pub has_worktree_config: bool,
}

/// `listing` is the output of `git config --file FILE --list -z`.
pub fn analyze_listing(listing: &str) -> ConfigAnalysis {
    let mut analysis = ConfigAnalysis::default();
    let mut text = String::new();
    let mut has_credentials = false;
    for Setting { key, value } in &GitConfig::parse(listing).settings {
        let value = value.as_str();
        let (Some((section, _)), Some((scope, name))) = (key.split_once('.'), key.rsplit_once('.')) else { continue };
        match (section, name) {
            ("include" | "includeif", "path") => analysis.included_files.push(value.to_owned()),
            ("http", "cookiefile" | "sslkey") => analysis.credential_files.push(value.to_owned()),
            ("credential", "helper") => analysis.credential_files.extend(find_helper_path(value)),
            ("user", "signingkey") => {
                analysis.signing_key_files.push(value.strip_suffix(".pub").unwrap_or(value).to_owned());
            }
            ("core", "hookspath") => analysis.hooks_directories.push(value.to_owned()),
            ("extensions", "worktreeconfig") => analysis.has_worktree_config = true,
            _ => {}
        }
        let is_inline_helper = (section, name) == ("credential", "helper") && value.contains("password=");
        if is_inline_helper || (section != "alias" && SECRET_SUFFIXES.iter().any(|suffix| name.ends_with(suffix))) {
            has_credentials = true;
            continue;
        }
        let (public_scope, public_value) = (remove_user_info(scope), remove_user_info(value));
        has_credentials |= public_scope != scope || public_value != value;
        text += &Setting::new(format!("{public_scope}.{name}"), public_value).format_section();
    }
    ConfigAnalysis { redacted_text: has_credentials.then_some(text), ..analysis }
}

/// Resolves a path from `config_file` as git does for an include.
pub fn resolve_path(path: &str, config_file: &Path, home: &Path) -> PathBuf {
    match path.strip_prefix("~/").or_else(|| path.strip_prefix("$HOME/")) {
        Some(relative_path) => home.join(relative_path),
        None => config_file.with_file_name("").join(path),
    }
}

/// The argument of `store --file PATH` or `cache --socket PATH`.
fn find_helper_path(helper: &str) -> Option<String> {
    let (_, rest) = helper.split_once("--file").or_else(|| helper.split_once("--socket"))?;
    let rest = rest.trim_start_matches(['=', ' ']);
    let path = match rest.strip_prefix(['"', '\'']) {
        Some(quoted) => quoted.split(['"', '\'']).next(),
        None => rest.split_whitespace().next(),
    };
    path.map(str::to_owned)
}

/// In an HTTP URL the user name alone can be a token.
fn remove_user_info(text: &str) -> String {
    static USER_INFO: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"((?:https?|socks5h?)://)[^/ ]*@").expect("the pattern is valid"));
    if text.contains('@') && text.contains("://") { USER_INFO.replace_all(text, "$1").into() } else { text.to_owned() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_removed_and_other_settings_are_kept() {
        let entries = [
            "user.name\nA \"B\"",
            "remote.origin.url\nhttps://me:dummy@host.example/a.git",
            "url.https://dummy@host.example/.insteadof\nssh://git@host.example/",
            "http.https://host.example/.extraheader\nAuthorization: dummy",
            "credential.helper\n!echo password=dummy",
            "credential.helper\nstore --file=~/tokens",
            "includeif.gitdir:~/work/.path\nwork.inc",
        ];
        let analysis = analyze_listing(&entries.join("\0"));
        let text = analysis.redacted_text.unwrap();
        assert!(!text.contains("dummy"), "{text}");
        assert!(text.contains(r#"name = "A \"B\"""#), "{text}");
        assert!(text.contains("[url \"https://host.example/\"]\n\tinsteadof = \"ssh://git@host.example/\""), "{text}");
        assert_eq!([analysis.included_files, analysis.credential_files], [["work.inc"], ["~/tokens"]]);
        assert_eq!(analyze_listing("user.email\na@b.example\0credential.helper\nosxkeychain\0").redacted_text, None);
    }
}
