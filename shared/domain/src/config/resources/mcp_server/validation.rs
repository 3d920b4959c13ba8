//! Validation of `session.mcp_servers`. No error quotes a value, since that may be a secret.

use std::collections::BTreeMap;

use url::Url;

use super::McpServer;
use super::references::{REFERENCE_PREFIX, Segment, is_variable_name, parse_segments};
use crate::util::secret_detection::{contains_secret_format, is_secret_assignment};
use crate::util::validation::{ValidationError, require, require_max_bytes, require_value};

const MAX_SERVERS: usize = 16;
/// For all servers as JSON, which each job stores.
const MAX_TOTAL_BYTES: usize = 8 * 1024;
/// Agents prefix each tool's name with the server's, and model APIs limit the result to 64 characters.
const MAX_NAME_BYTES: usize = 32;

pub fn validate_mcp_servers(servers: &BTreeMap<String, McpServer>) -> Result<(), ValidationError> {
    let server_count = servers.len();
    require_value(server_count <= MAX_SERVERS, "", server_count, &format!("list at most {MAX_SERVERS} servers"))?;
    require_max_bytes(MAX_TOTAL_BYTES, "", serde_json::to_string(servers).ok().as_deref())?;
    for (name, server) in servers {
        // Agents separate the server's name from the tool's with `_`.
        let is_valid_name = name.len() <= MAX_NAME_BYTES
            && name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        let hint =
            format!("name a server with up to {MAX_NAME_BYTES} lower-case letters, digits and `-`, as in `docs`");
        require_value(is_valid_name, "", name, &hint)?;
        validate_server(server).map_err(|error| error.with_parent(name))?;
    }
    Ok(())
}

fn validate_server(server: &McpServer) -> Result<(), ValidationError> {
    match (&server.command, &server.url) {
        (Some(command), None) => validate_stdio_server(command, server),
        (None, Some(url)) => validate_http_server(url, server),
        _ => Err(ValidationError::new("", "set either `command` or `url`")),
    }
}

fn validate_stdio_server(command: &str, server: &McpServer) -> Result<(), ValidationError> {
    require(server.headers.is_empty(), "headers", "requires `url`; a `command` takes `env`")?;
    require(!command.trim().is_empty() && !command.starts_with('-'), "command", "name a program, such as npx")?;
    validate_argument("command", command, None)?;
    let mut previous_argument = None;
    for (index, argument) in server.args.iter().enumerate() {
        validate_argument(&format!("args[{index}]"), &argument.0, previous_argument)?;
        previous_argument = Some(argument.0.as_str());
    }
    for (name, value) in &server.env {
        require(is_variable_name(name), "env", "name each variable with letters, digits and `_`")?;
        let field = format!("env.{name}");
        require(!value.0.contains('\0'), &field, "must not contain a NUL character")?;
        validate_value(&field, name, &value.0)?;
    }
    Ok(())
}

fn validate_argument(field: &str, argument: &str, previous_argument: Option<&str>) -> Result<(), ValidationError> {
    const FIX: &str = "every process can read a command line, so pass a secret in `env`, as `${env:NAME}`";
    require(!argument.contains('\0'), field, "must not contain a NUL character")?;
    require(!argument.contains(REFERENCE_PREFIX), field, format!("cannot contain a reference; {FIX}"))?;
    let option = previous_argument.filter(|previous| previous.starts_with("--") && !argument.starts_with('-'));
    let mut assignments = option.map(|name| (name, argument)).into_iter().chain(argument.split_once('='));
    // A shell or the server itself expands a `$`.
    let assigns_secret = assignments.any(|(name, value)| !value.contains('$') && is_secret_assignment(name, value));
    require(!assigns_secret && !contains_secret_format(argument), field, format!("looks like a secret; {FIX}"))
}

/// Agents' programs expand `$NAME` in a URL or a header from their own environment, which holds the model's API key.
fn validate_http_server(url: &str, server: &McpServer) -> Result<(), ValidationError> {
    const FIX: &str = "pass a secret in `headers`, as in `Authorization: Bearer ${env:NAME}`";
    require(server.args.is_empty(), "args", "requires `command`")?;
    require(server.env.is_empty(), "env", "requires `command`; a `url` takes `headers`")?;
    require(!url.contains('$'), "url", format!("cannot contain a reference or `$`; write `$` as %24, and {FIX}"))?;
    let is_http = |parsed: &Url| matches!(parsed.scheme(), "http" | "https");
    let parsed =
        Url::parse(url).ok().filter(|parsed| is_http(parsed) && url.bytes().all(|byte| byte.is_ascii_graphic()));
    let parsed = parsed.ok_or_else(|| ValidationError::new("url", "must be an http or https URL, in ASCII"))?;
    let has_secret = !parsed.username().is_empty()
        || contains_secret_format(url)
        || parsed.query_pairs().any(|(name, value)| is_secret_assignment(&name, &value));
    require(!has_secret, "url", format!("contains credentials; {FIX}"))?;
    for (name, value) in &server.headers {
        let is_header_name =
            !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        require(is_header_name, "headers", "name each header with letters, digits, `-` and `_`")?;
        let field = format!("headers.{name}");
        require(!value.0.contains(char::is_control), &field, "must not contain a control character")?;
        validate_value(&field, name, &value.0)?;
        let has_other_dollar_sign = value.0.replace(REFERENCE_PREFIX, "").contains('$');
        require(!has_other_dollar_sign, field, "may contain `$` only in a reference, which is written `${env:NAME}`")?;
    }
    Ok(())
}

/// Validates the `value` of the variable or header `name`.
fn validate_value(field: &str, name: &str, value: &str) -> Result<(), ValidationError> {
    let segments = parse_segments(value).map_err(|problem| ValidationError::new(field, problem))?;
    let has_reference = segments.iter().any(|segment| matches!(segment, Segment::Variable(_)));
    require(
        !contains_secret_format(value) && (has_reference || !is_secret_assignment(name, value)),
        field,
        "looks like a secret; write `${env:NAME}`, set NAME on the runner and pass it `--mcp-env NAME`",
    )
}
