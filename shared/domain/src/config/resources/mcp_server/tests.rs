//! Tests of the validation of MCP servers and the resolution of their references.

use std::collections::BTreeMap;

use proptest::prelude::*;
use serde_json::{Value, json};

use super::McpServer;
use super::references::expand_references;
use crate::config::resources::SessionOptions;
use crate::test_support::seeded_config;
use crate::util::validation::parse;

const URL: &str = "https://mcp.example.com/mcp";

fn validate_servers(servers: Value) -> Result<(), String> {
    let session = parse::<SessionOptions>(json!({"mcp_servers": servers}));
    session.and_then(|session| session.validate()).map_err(|error| error.to_string())
}

fn resolve_server(server: Value, value: &str) -> Result<Value, String> {
    let variables = BTreeMap::from([("A".to_owned(), value.to_owned())]);
    let resolved = parse::<McpServer>(server).unwrap().resolve(&variables);
    resolved.map(|server| json!(server)).map_err(|error| error.to_string())
}

#[test]
fn references_and_ordinary_values_are_accepted() {
    for server in [
        json!({"command": "npx", "args": ["-y", "docs-server", "--port", 8080, "--no-token", "--token-file", "a"]}),
        json!({"command": "sh", "args": ["-c", "exec server --token=\"${TOKEN}\""], "env": {"TOKEN": "${env:A}"}}),
        json!({"command": "a", "env": {"DATABASE_URL": "postgres://reader:${env:A}@db/shop", "PRICE": "$5"}}),
        json!({"command": "a", "env": {"PROJECT_KEY": "PLATFORM", "MAX_TOKENS": 4000, "USE_TOKEN": false}}),
        json!({"command": "a", "env": {"GOOGLE_APPLICATION_CREDENTIALS": "/etc/account.json"}}),
        json!({"url": format!("{URL}?project=shop"), "headers": {"Authorization": "Bearer ${env:A}", "X-Org": 7}}),
    ] {
        assert_eq!(validate_servers(json!({"docs-2": server})), Ok(()));
    }
}

#[test]
fn a_literal_secret_is_rejected_with_the_fix_and_without_being_quoted() {
    let token = format!("ghp_hunter2{}", "a".repeat(20));
    for (server, expected_field) in [
        (json!({"command": "a", "env": {"DB_PASSWORD": "hunter2"}}), "env.DB_PASSWORD"),
        (json!({"command": "a", "env": {"API_KEY": "hunter2-0123456789"}}), "env.API_KEY"),
        (json!({"command": "a", "env": {"OTHER": format!("${{env:A}} {token}")}}), "env.OTHER"),
        (json!({"command": "a", "args": ["postgres://reader:hunter2@db/shop"]}), "args[0]"),
        (json!({"command": "a", "args": ["--access-token", "hunter2"]}), "args[1]"),
        (json!({"command": "a", "args": ["--password=hunter2"]}), "args[0]"),
        (json!({"command": "a", "args": ["--header", "Authorization: Bearer hunter2-0123456789"]}), "args[1]"),
        (json!({"url": URL, "headers": {"authorization": "Basic hunter2"}}), "headers.authorization"),
        (json!({"url": format!("{URL}?apiKey=hunter2")}), "url"),
        (json!({"url": "https://hunter2@mcp.example.com"}), "url"),
    ] {
        let message = validate_servers(json!({"docs": server})).unwrap_err();
        assert!(message.starts_with(&format!("mcp_servers.docs.{expected_field}: ")), "{message}");
        assert!(message.contains("${env:NAME}") && !message.contains("hunter2"), "{message}");
    }
}

#[test]
fn an_invalid_server_is_rejected_with_its_field() {
    for (server, expected_error) in [
        (json!({}), "docs: set either"),
        (json!({"command": "a", "url": URL}), "docs: set either"),
        (json!({"comand": "a"}), "did you mean `command`"),
        (json!({"command": " "}), "docs.command: name a program"),
        (json!({"command": "a", "headers": {"A": "b"}}), "docs.headers: requires `url`"),
        (json!({"command": "a", "args": ["${env:A}"]}), "docs.args[0]: cannot contain a reference"),
        (json!({"command": "a", "args": ["\0"]}), "docs.args[0]: must not contain a NUL"),
        (json!({"command": "a", "env": {"A=B": "c"}}), "docs.env: name each variable"),
        (json!({"command": "a", "env": {"A": "${A}"}}), "docs.env.A: write a reference as"),
        (json!({"command": "a", "env": {"A": "${env:}"}}), "docs.env.A: write a reference as"),
        (json!({"url": URL, "env": {"A": "b"}}), "docs.env: requires `command`"),
        (json!({"url": "file:///mcp"}), "docs.url: must be an http"),
        (json!({"url": format!("{URL}/$GEMINI_API_KEY")}), "docs.url: cannot contain"),
        (json!({"url": URL, "headers": {"A": "$GEMINI_API_KEY"}}), "docs.headers.A: may contain `$` only"),
        (json!({"url": URL, "headers": {"A": "b\r\nC: d"}}), "docs.headers.A: must not contain a control"),
        (json!({"command": "a".repeat(9000)}), "the limit is 8192"),
    ] {
        let message = validate_servers(json!({"docs": server})).unwrap_err();
        assert!(message.contains(expected_error), "{message}");
    }
    for name in ["", "Docs", "my_docs", "a.b", "../a", "-a", &"a".repeat(33)] {
        let message = validate_servers(json!({name: {"command": "a"}})).unwrap_err();
        assert!(message.starts_with("mcp_servers: name a server"), "{message}");
    }
    let servers = (0..17).map(|index| (format!("server-{index}"), json!({"command": "a"})));
    assert!(validate_servers(servers.collect()).unwrap_err().contains("at most 16 servers"));
}

#[test]
fn resolution_fails_with_the_name_of_an_unusable_variable() {
    let server = json!({"url": URL, "headers": {"Authorization": "Bearer ${env:A}"}});
    let expected = json!({"type": "http", "url": URL, "headers": {"Authorization": "Bearer a$b"}});
    assert_eq!(resolve_server(server.clone(), "a$b"), Ok(expected));
    for (value, expected_error) in [(" ", "variable A is empty"), ("a\n", "line break"), ("${B}", "`${`")] {
        let message = resolve_server(server.clone(), value).unwrap_err();
        assert!(message.starts_with("headers.Authorization: ") && message.contains(expected_error), "{message}");
    }
    let message = resolve_server(json!({"command": "a", "env": {"TOKEN": "${env:B}"}}), "a").unwrap_err();
    assert_eq!(message, "env.TOKEN: the runner does not provide B; set it there and pass `--mcp-env B`");
}

proptest! {
    #![proptest_config(seeded_config())]

    #[test]
    fn expansion_replaces_each_reference_once_and_keeps_all_other_text(text in r"(\$\{env:A\}|env:|[${}Aé ]){0,8}") {
        let variables = BTreeMap::from([("A".to_owned(), "${env:A}é".to_owned())]);
        let is_valid = text.matches("${").count() == text.matches("${env:A}").count();
        let expected = is_valid.then(|| text.replace("${env:A}", &variables["A"]));
        prop_assert_eq!(expand_references(&text, &variables).ok(), expected);
    }
}
