//! Groups the commands in `beckon --help` by task. clap itself has only one heading for all subcommands.

use clap::Command;

struct CommandGroup {
    heading: &'static str,
    commands: &'static [&'static str],
}

/// Every top-level command is in exactly one group.
const COMMAND_GROUPS: &[CommandGroup] = &[
    CommandGroup { heading: "Get started", commands: &["demo", "serve", "init"] },
    CommandGroup { heading: "Configure from files", commands: &["validate", "plan", "apply", "export", "schema"] },
    CommandGroup {
        heading: "Manage resources",
        commands: &["connections", "rules", "workflows", "playbooks", "workspaces", "agents", "people", "settings"],
    },
    CommandGroup {
        heading: "Write and test rules",
        commands: &["draft", "blueprints", "simulate", "backtest", "schedules", "send", "eval", "mcp"],
    },
    CommandGroup { heading: "Run agents", commands: &["agent", "notify", "state", "tickets"] },
    CommandGroup {
        heading: "Monitor and control work",
        commands: &["tasks", "runs", "jobs", "pull-requests", "reviews", "requests", "spend"],
    },
    CommandGroup {
        heading: "Troubleshoot",
        commands: &["doctor", "why", "deliveries", "held", "reports", "queues", "dead-letters", "audit"],
    },
    CommandGroup { heading: "Administer", commands: &["tokens", "audit-log", "backup", "restore", "erase"] },
    CommandGroup { heading: "Set up the CLI", commands: &["profiles", "completions"] },
];

/// Replaces the flat list of subcommands in the help of `root` with [`COMMAND_GROUPS`].
pub fn group_subcommands(root: Command) -> Command {
    let header_style = *root.get_styles().get_header();
    let literal_style = *root.get_styles().get_literal();
    let name_width = root.get_subcommands().map(|command| command.get_name().len()).max().unwrap_or_default();
    let mut template = "{about-with-newline}\n{usage-heading} {usage}\n".to_owned();
    for CommandGroup { heading, commands } in COMMAND_GROUPS {
        template += &format!("\n{header_style}{heading}:{header_style:#}\n");
        for command in commands.iter().filter_map(|name| root.find_subcommand(name)) {
            let name = command.get_name();
            let about = command.get_about().map(ToString::to_string).unwrap_or_default();
            template += &format!("  {literal_style}{name:name_width$}{literal_style:#}  {about}\n");
        }
    }
    template += &format!("\n{header_style}Options:{header_style:#}\n{{options}}\n\n");
    template += "Run `beckon help <COMMAND>` for the arguments of a command.";
    root.help_template(template)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_command_is_in_exactly_one_group() {
        let root = crate::build_command();
        let mut expected: Vec<_> = root.get_subcommands().map(Command::get_name).collect();
        let mut grouped: Vec<_> = COMMAND_GROUPS.iter().flat_map(|group| group.commands).copied().collect();
        expected.sort_unstable();
        grouped.sort_unstable();
        assert_eq!(grouped, expected);
    }

    #[test]
    fn the_help_lists_commands_under_their_headings_and_then_the_options() {
        let help = crate::build_command().render_help().to_string();
        let positions = ["Get started:\n  demo ", "Troubleshoot:\n  doctor ", "Options:\n", "--json"]
            .map(|fragment| help.find(fragment).unwrap_or_else(|| panic!("no {fragment:?} in {help}")));
        assert!(positions.is_sorted(), "{help}");
    }

    fn find_undocumented(command: &Command, path: &str, undocumented: &mut Vec<String>) {
        if command.get_about().is_none() {
            undocumented.push(path.to_owned());
        }
        for argument in command.get_arguments().filter(|argument| argument.get_long().is_some()) {
            if argument.get_help().is_none() {
                undocumented.push(format!("{path} --{}", argument.get_id()));
            }
        }
        for subcommand in command.get_subcommands() {
            find_undocumented(subcommand, &format!("{path} {}", subcommand.get_name()), undocumented);
        }
    }

    #[test]
    fn every_command_and_flag_has_help_text() {
        let mut undocumented = Vec::new();
        find_undocumented(&crate::build_command(), "beckon", &mut undocumented);
        assert_eq!(undocumented, [""; 0]);
    }
}
