//! The macOS sandbox: a profile for `sandbox-exec`, in which the last matching rule decides.

use std::path::Path;

use anyhow::{Context, Result, bail};

use super::policy::{Access, Policy};

/// Denies signals to other processes, the services that start a process outside the job, and git's keychain helper.
const PREAMBLE: &str = r#"(version 1)
(allow default)
(deny signal)
(allow signal (target same-sandbox))
(deny process-info*)
(allow process-info* (target same-sandbox))
(allow process-info-listpids)
(deny job-creation)
(deny lsopen)
(deny appleevent-send)
(deny process-exec file-read-data (regex #"/git-credential-osxkeychain$"))
(deny network-outbound (remote unix-socket (path-regex #"^/private/(tmp|var/run)/com\.apple\.launchd\.[^/]+/Listeners$")))
"#;

pub fn build_profile(policy: &Policy) -> Result<String> {
    let mut profile = PREAMBLE.to_owned();
    for (path, access) in &policy.rules {
        let filter = format!("(subpath {})", quote_path(path)?);
        let sockets = format!("network-outbound (remote unix-socket {filter})");
        profile += &match access {
            Access::Hidden => format!("(deny file-read* file-write* {filter})\n(deny {sockets})\n"),
            Access::ReadOnly => format!("(deny file-write* {filter})\n"),
            Access::Writable => format!("(allow file-read* file-write* {filter})\n(allow {sockets})\n"),
            // Seatbelt cannot substitute a file, and git fails if it cannot read its configuration.
            Access::Redacted(_) => bail!(
                "{0} contains a credential; move it to a credential helper, or pass `--allow {0}`",
                path.display()
            ),
        };
    }
    for path in &policy.pinned_paths {
        // `realpath` needs the metadata of the hidden directories above a worktree.
        let filter = format!("(literal {})", quote_path(path)?);
        profile += &format!("(allow file-read-metadata {filter})\n(deny file-write-unlink {filter})\n");
    }
    Ok(profile)
}

fn quote_path(path: &Path) -> Result<String> {
    let text = path.to_str().with_context(|| format!("{} is not UTF-8", path.display()))?;
    Ok(format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_follow_their_parents_and_paths_are_escaped() {
        let rules = [("/d/w/.git", Access::ReadOnly), ("/d/w", Access::Writable), ("/d", Access::Hidden)];
        let mut policy = Policy {
            rules: rules.map(|(path, access)| (path.into(), access)).into(),
            pinned_paths: [r#"/a") (allow \"#.into()].into(),
            allows_nested_sandbox: false,
        };
        let expected = r#"(deny file-read* file-write* (subpath "/d"))
(deny network-outbound (remote unix-socket (subpath "/d")))
(allow file-read* file-write* (subpath "/d/w"))
(allow network-outbound (remote unix-socket (subpath "/d/w")))
(deny file-write* (subpath "/d/w/.git"))
(allow file-read-metadata (literal "/a\") (allow \\"))
(deny file-write-unlink (literal "/a\") (allow \\"))
"#;
        assert_eq!(build_profile(&policy).unwrap().strip_prefix(PREAMBLE), Some(expected));
        policy.rules.insert("/home/.gitconfig".into(), Access::Redacted(String::new()));
        assert!(build_profile(&policy).unwrap_err().to_string().contains("--allow /home/.gitconfig"));
    }
}
