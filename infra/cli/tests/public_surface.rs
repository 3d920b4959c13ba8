//! Snapshots of the interfaces that users' scripts and files depend on: the OpenAPI document, the JSON Schema of the
//! configuration file, and the command line.
//!
//! After an intended change, update them with `INSTA_UPDATE=always cargo test --test public_surface` and review the
//! diff of `snapshots/`.

use clap::{Arg, ArgGroup, Command};

#[test]
fn openapi_document_matches_snapshot() {
    let mut document = serde_json::to_value(beckon_api::build_openapi_document()).unwrap();
    // A release changes only the version.
    document["info"]["version"] = "[version]".into();
    insta::assert_snapshot!("openapi", format!("{document:#}"));
}

#[test]
fn config_file_schema_matches_snapshot() {
    insta::assert_snapshot!("config_file_schema", format!("{:#}", beckon_api::build_file_schema()));
}

#[test]
fn command_line_matches_snapshot() {
    let mut root = beckon::build_command();
    root.build();
    let mut lines = Vec::new();
    describe_command(&root, "beckon", &[], &mut lines);
    insta::assert_snapshot!("command_line", lines.join("\n"));
}

/// Appends the syntax of `command` and its subcommands to `lines`. It omits help text, placeholders and display order,
/// and the global arguments in `inherited`, which an ancestor has listed.
fn describe_command(command: &Command, path: &str, inherited: &[&Arg], lines: &mut Vec<String>) {
    let aliases: String = command.get_all_aliases().map(|alias| format!(" alias={alias}")).collect();
    let subcommand_note = if command.is_subcommand_required_set() { " subcommand-required" } else { "" };
    lines.push(format!("{path}{aliases}{subcommand_note}"));

    let is_declared_here = |argument: &&Arg| !inherited.iter().any(|global| global.get_id() == argument.get_id());
    let arguments: Vec<_> = command.get_arguments().filter(is_declared_here).collect();
    let mut details: Vec<_> = arguments
        .iter()
        .filter(|argument| argument.get_id() != "help")
        .map(|argument| describe_argument(command, argument))
        .chain(command.get_groups().filter_map(|group| describe_group(command, group)))
        .collect();
    details.sort();
    lines.extend(details.iter().map(|detail| format!("    {detail}")));

    let mut globals = inherited.to_vec();
    globals.extend(arguments.iter().filter(|argument| argument.is_global_set()));
    let mut subcommands: Vec<_> = command.get_subcommands().filter(|child| child.get_name() != "help").collect();
    subcommands.sort_by_key(|child| child.get_name());
    for child in subcommands {
        describe_command(child, &format!("{path} {}", child.get_name()), &globals, lines);
    }
}

fn format_argument_name(argument: &Arg) -> String {
    match argument.get_long() {
        Some(long) => format!("--{long}"),
        None => format!("<{}>", argument.get_index().expect("an argument has a long name or a position")),
    }
}

fn describe_argument(command: &Command, argument: &Arg) -> String {
    let mut parts = vec![format_argument_name(argument), format!("action={:?}", argument.get_action())];
    parts.extend(argument.get_short().map(|short| format!("short=-{short}")));
    parts.extend(argument.get_all_aliases().into_iter().flatten().map(|alias| format!("alias=--{alias}")));
    parts.extend(argument.get_env().map(|variable| format!("env={}", variable.display())));
    if argument.get_action().takes_values() {
        parts.extend(argument.get_num_args().map(|range| format!("count={range}")));
        parts.extend(argument.get_default_values().iter().map(|value| format!("default={}", value.display())));
        parts.extend(argument.get_value_delimiter().map(|delimiter| format!("delimiter={delimiter}")));
        let mut values: Vec<_> =
            argument.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        values.sort();
        if !values.is_empty() {
            parts.push(format!("values={}", values.join("|")));
        }
    }
    let properties = [
        ("required", argument.is_required_set()),
        ("global", argument.is_global_set()),
        ("hidden", argument.is_hide_set()),
        ("after-double-dash", argument.is_last_set()),
        ("allows-hyphen", argument.is_allow_hyphen_values_set()),
        ("allows-negative", argument.is_allow_negative_numbers_set()),
    ];
    parts.extend(properties.iter().filter(|(_, is_set)| *is_set).map(|(name, _)| name.to_string()));
    let conflicts = command.get_arg_conflicts_with(argument);
    parts.extend(conflicts.iter().map(|other| format!("conflicts={}", format_argument_name(other))));
    parts.join(" ")
}

/// `None` for an optional group, such as the one that clap derives for each struct.
fn describe_group(command: &Command, group: &ArgGroup) -> Option<String> {
    if !group.is_required_set() {
        return None;
    }
    let members = command.get_arguments().filter(|argument| group.get_args().any(|id| id == argument.get_id()));
    let mut names: Vec<_> = members.map(format_argument_name).collect();
    names.sort();
    let quantifier = if group.clone().is_multiple() { "at least" } else { "exactly" };
    Some(format!("{quantifier} one of: {}", names.join(" ")))
}
