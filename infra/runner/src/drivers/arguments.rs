//! Building the command-line arguments of an agent's program.

/// `[name, value]`, or nothing if there is no `value`.
pub fn format_option(name: &str, value: Option<impl ToString>) -> Vec<String> {
    value.map(|value| vec![name.to_owned(), value.to_string()]).unwrap_or_default()
}

pub fn to_arguments(arguments: &[&str]) -> Vec<String> {
    arguments.iter().map(|argument| (*argument).to_owned()).collect()
}
