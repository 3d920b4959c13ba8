//! The shell script that starts a stdio MCP server.

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use beckon_domain::config::resources::is_variable_name;

/// A script that executes `command` with its stderr appended to `log_path`. `export` is a builtin, so no variable's
/// value is on a command line.
pub fn build_launch_script(command: &Command, log_path: &Path) -> String {
    let mut lines = vec![format!("exec 2>>{}", quote_word(log_path))];
    lines.extend(command.get_current_dir().map(|directory| format!("cd {} || exit", quote_word(directory))));
    for (name, value) in command.get_envs() {
        if let Some((name, value)) = name.to_str().filter(|name| is_variable_name(name)).zip(value) {
            lines.push(format!("export {name}={}", quote_word(value)));
        }
    }
    let words = Vec::from_iter(std::iter::once(command.get_program()).chain(command.get_args()).map(quote_word));
    format!("{}\nexec {}\n", lines.join("\n"), words.join(" "))
}

fn quote_word(word: impl AsRef<OsStr>) -> String {
    format!("'{}'", word.as_ref().to_string_lossy().replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn arguments_and_variables_reach_the_server_unchanged() {
        let mut random = fastrand::Rng::with_seed(17);
        let fragments = ["'", "\"", "\\", "\n", " ", "$HOME", "$(echo a)", "`echo a`", ";", "*", "#", "é", "a"];
        let mut generate_text = || String::from_iter((0..12).map(|_| fragments[random.usize(..fragments.len())]));
        for _ in 0..30 {
            let (argument, value) = (generate_text(), generate_text());
            let mut command = Command::new("/bin/sh");
            command.args(["-c", r#"printf '%s|%s|%s' "$1" "$VALUE" "$PWD""#, "sh", &argument]);
            command.env("VALUE", &value).env("not a name", "a").current_dir("/");
            let script = build_launch_script(&command, Path::new("/dev/null"));
            let output = Command::new("/bin/sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), format!("{argument}|{value}|/"));
        }
    }
}
