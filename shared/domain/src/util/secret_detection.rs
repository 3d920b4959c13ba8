//! Recognising text that is plainly a secret, by its format or by the name that it is assigned to.

use std::sync::LazyLock;

use regex_automata::meta::Regex;

/// The prefixes of well-known services' tokens, as the alternatives of a regular expression.
pub const TOKEN_PREFIX_PATTERN: &str =
    "gh[pousr]_|github_pat_|glpat-|sk-ant-|sk-proj-|xox[abpr]-|bk[nj]_|lin_api_|AKIA|ASIA|AIza";

/// A name whose last word is one of these holds a secret.
const SECRET_WORDS: [&str; 9] =
    ["token", "secret", "password", "passwd", "apikey", "credentials", "authorization", "cookie", "pat"];
/// A shorter value of a name that ends in `key` is an identifier, as in `PROJECT_KEY=ENG`.
const MIN_KEY_BYTES: usize = 16;

/// Whether `text` contains a well-known token, a bearer token, a private key or a URL with a password.
pub fn contains_secret_format(text: &str) -> bool {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        let token = format!(r"\b(?:{TOKEN_PREFIX_PATTERN}|Bearer )[A-Za-z0-9_.-]{{16,}}");
        let url_password = r"://[a-zA-Z0-9_.%-]*:[a-zA-Z0-9_.%!*+=~-]+@";
        let pattern = format!("(?-u:{token})|{url_password}|-----BEGIN [A-Z ]*PRIVATE KEY-----");
        Regex::new(&pattern).expect("the pattern is valid")
    });
    PATTERN.is_match(text)
}

/// Whether `name`, which is a variable, header, option or query parameter, says that `value` is a secret.
pub fn is_secret_assignment(name: &str, value: &str) -> bool {
    let is_path = ["/", "./", "../", "~/"].iter().any(|prefix| value.starts_with(prefix));
    if is_path || matches!(value, "" | "true" | "false" | "0" | "1") {
        return false;
    }
    let name = name.to_ascii_lowercase();
    let last_word = name.rsplit(['_', '-']).next().unwrap_or_default();
    SECRET_WORDS.contains(&last_word) || name == "pgpassword" || (last_word == "key" && value.len() >= MIN_KEY_BYTES)
}
