//! The top-level commands and their dispatch. A new command also needs a group in `help.rs`.

use anyhow::Result;
use beckon_domain::config::resources::ResourceKind;
use clap::{CommandFactory, Parser, Subcommand};

use crate::api_context::ApiContext;
use crate::commands::*;
use crate::global_options::GlobalOptions;

/// Turns tracker events into work for AI agents.
#[derive(Parser)]
#[command(name = "beckon", version)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: GlobalOptions,
    /// Log level: error, warn, info or debug
    #[arg(long, global = true, env = "BECKON_LOG", default_value = "info", hide = true)]
    log: tracing::Level,
}

#[derive(Subcommand)]
enum Command {
    /// Run a demo from a bug to a merged pull request; needs git, and no accounts
    Demo(demo::DemoArgs),
    /// Run the server as one local process
    Serve(serve::ServeArgs),
    #[command(flatten)]
    ConfigFile(config_file::ConfigFileCommand),

    /// Manage connections to trackers, code hosts, chat and model providers
    #[command(subcommand)]
    Connections(connections::ConnectionsCommand),
    /// Manage rules, which start work when an event matches
    #[command(subcommand)]
    Rules(rules::RulesCommand),
    /// Manage workflows: the prompts that jobs run
    #[command(subcommand)]
    Workflows(resources::ResourceCommand),
    /// Manage playbooks: sequences of steps to run on a ticket
    #[command(subcommand)]
    Playbooks(resources::ResourceCommand),
    /// Manage workspaces: projects, their repositories and their limits
    #[command(subcommand)]
    Workspaces(resources::ResourceCommand),
    /// Manage agents and their runner tokens
    #[command(subcommand)]
    Agents(agents::AgentsCommand),
    /// Manage the people who may request work, and their provider accounts
    #[command(subcommand)]
    People(resources::ResourceCommand),
    /// Show and change account-wide settings
    #[command(subcommand)]
    Settings(settings::SettingsCommand),

    #[command(flatten)]
    Drafts(drafts::DraftsCommand),
    /// Show which rules would fire on one event, without starting work
    Simulate(simulate::SimulateArgs),
    /// Evaluate a rule against past events and estimate its cost
    Backtest(backtest::BacktestArgs),
    /// Preview schedule times
    #[command(subcommand)]
    Schedules(schedules::SchedulesCommand),
    /// Send a signed sample webhook to a connection; matching rules start real work
    Send(send::SendArgs),
    /// Score the server's model on labelled requests; starts no work, but model calls are charged
    Eval(eval::EvalArgs),
    /// Run an MCP server on stdio, so that your agent can edit rules with your token
    Mcp,

    /// Start a runner, which leases jobs and runs an agent; BECKON_TOKEN must be an agent token
    Agent(runner::RunnerArgs),
    /// Send a runner event when a local agent has finished or is waiting; needs an agent token
    Notify(notify::NotifyArgs),
    /// Read and write a rule's persistent key-value state
    State(state::StateArgs),
    /// Search the workspace's tickets from inside a job
    #[command(subcommand)]
    Tickets(tickets::TicketsCommand),

    /// List and control tasks: tickets in the task pool
    #[command(subcommand)]
    Tasks(tasks::TasksCommand),
    /// List and control playbook runs
    #[command(subcommand)]
    Runs(runs::RunsCommand),
    /// List and control jobs, and read their transcripts and diffs
    #[command(subcommand)]
    Jobs(jobs::JobsCommand),
    /// List and retry the pull requests that Beckon has opened
    #[command(subcommand)]
    PullRequests(pull_requests::PullRequestsCommand),
    /// Approve or reject the outputs that agents propose
    #[command(subcommand)]
    Reviews(reviews::ReviewsCommand),
    /// List natural-language requests and their decisions
    #[command(subcommand)]
    Requests(requests::RequestsCommand),
    /// Show token usage and cost for a month
    Spend(spend::SpendArgs),

    /// Diagnose what blocks work or notifications; exits with 1 if there is a problem
    Doctor,
    /// Explain why each rule did or did not fire on a ticket's events
    Why(why::WhyArgs),
    /// List received events, matched or not
    #[command(subcommand)]
    Deliveries(deliveries::DeliveriesCommand),
    /// Replay or discard events held by a pause, the daily cap or a budget
    #[command(subcommand)]
    Held(held::HeldCommand),
    /// List and retry failed notifications, such as comments and e-mails
    #[command(subcommand)]
    Reports(reports::ReportsCommand),
    /// Show the number of pending messages and dead letters in each queue
    Queues,
    /// Retry or discard queue messages that could not be processed
    #[command(subcommand)]
    DeadLetters(dead_letters::DeadLettersCommand),
    /// Verify that every accepted event has a recorded status; exits with 1 if one does not
    Audit(audit::AuditArgs),

    /// Manage API tokens
    #[command(subcommand)]
    Tokens(tokens::TokensCommand),
    /// List changes, requests and approvals with their authors, newest first
    AuditLog(audit_log::AuditLogArgs),
    /// Copy a local server's data to a new directory; the server can keep running
    Backup(backup::BackupArgs),
    /// Restore a backup into an unused server or stack
    Restore(restore::RestoreArgs),
    /// Count the records about a ticket or a person, and with --yes delete them
    Erase(erase::EraseArgs),

    /// Manage saved server URLs and tokens
    #[command(subcommand)]
    Profiles(profiles::ProfilesCommand),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

impl Cli {
    pub fn get_log_level(&self) -> tracing::Level {
        match self.command {
            Command::Demo(_) | Command::Mcp => tracing::Level::WARN,
            _ => self.log,
        }
    }

    pub async fn run(self) -> Result<()> {
        let options = &self.options;
        let create_api = || ApiContext::new(options);
        match self.command {
            Command::Demo(args) => demo::run(args).await,
            Command::Serve(args) => serve::run(args).await,
            Command::ConfigFile(command) => config_file::run(options, command).await,

            Command::Connections(command) => connections::run(&create_api()?, command).await,
            Command::Rules(command) => rules::run(&create_api()?, command).await,
            Command::Workflows(command) => resources::run(&create_api()?, ResourceKind::Workflows, command).await,
            Command::Playbooks(command) => resources::run(&create_api()?, ResourceKind::Playbooks, command).await,
            Command::Workspaces(command) => resources::run(&create_api()?, ResourceKind::Workspaces, command).await,
            Command::Agents(command) => agents::run(&create_api()?, command).await,
            Command::People(command) => resources::run(&create_api()?, ResourceKind::People, command).await,
            Command::Settings(command) => settings::run(&create_api()?, command).await,

            Command::Drafts(command) => drafts::run(&create_api()?, command).await,
            Command::Simulate(args) => simulate::run(&create_api()?, args).await,
            Command::Backtest(args) => backtest::run(&create_api()?, args).await,
            Command::Schedules(command) => schedules::run(&create_api()?, command).await,
            Command::Send(args) => send::run(&create_api()?, args).await,
            Command::Eval(args) => eval::run(options, args).await,
            Command::Mcp => mcp::run(options.create_client()?).await,

            Command::Agent(args) => runner::run(options, args).await,
            Command::Notify(args) => notify::run(options, args).await,
            Command::State(args) => state::run(options, args).await,
            Command::Tickets(command) => tickets::run(&ApiContext::for_current_job(options)?, command).await,

            Command::Tasks(command) => tasks::run(&create_api()?, command).await,
            Command::Runs(command) => runs::run(&create_api()?, command).await,
            Command::Jobs(command) => jobs::run(&create_api()?, command).await,
            Command::PullRequests(command) => pull_requests::run(&create_api()?, command).await,
            Command::Reviews(command) => reviews::run(&create_api()?, command).await,
            Command::Requests(command) => requests::run(&create_api()?, command).await,
            Command::Spend(args) => spend::run(&create_api()?, args).await,

            Command::Doctor => doctor::run(&create_api()?).await,
            Command::Why(args) => why::run(&create_api()?, args).await,
            Command::Deliveries(command) => deliveries::run(&create_api()?, command).await,
            Command::Held(command) => held::run(&create_api()?, command).await,
            Command::Reports(command) => reports::run(&create_api()?, command).await,
            Command::Queues => queues::run(&create_api()?).await,
            Command::DeadLetters(command) => dead_letters::run(&create_api()?, command).await,
            Command::Audit(args) => audit::run(&create_api()?, args).await,

            Command::Tokens(command) => tokens::run(&create_api()?, command).await,
            Command::AuditLog(args) => audit_log::run(&create_api()?, args).await,
            Command::Backup(args) => backup::run(args),
            Command::Restore(args) => restore::run(&create_api()?, args).await,
            Command::Erase(args) => erase::run(&create_api()?, args).await,

            Command::Profiles(command) => profiles::run(options.get_output_format(), command),
            Command::Completions { shell } => completions::run(shell, Self::command()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_accepted(arguments: &str) -> bool {
        Cli::try_parse_from(["beckon"].into_iter().chain(arguments.split(' '))).is_ok()
    }

    #[test]
    fn bulk_commands_require_exactly_one_kind_of_selection() {
        for arguments in ["tasks cancel 1 2", "tasks cancel --state waiting --rule bugs", "dead-letters retry --all"] {
            assert!(is_accepted(arguments), "{arguments}");
        }
        for arguments in [
            "tasks cancel",
            "tasks cancel --rule bugs",
            "tasks cancel 1 --state waiting",
            "dead-letters retry",
            "dead-letters retry 1 --all",
            "held replay",
            "erase --yes",
        ] {
            assert!(!is_accepted(arguments), "{arguments}");
        }
    }

    #[test]
    fn every_listed_value_of_an_enum_option_is_a_variant_of_its_api_type() {
        let options = [
            ("spend --by", "account lane workspace rule ticket"),
            ("tokens create name --scope", "admin viewer app"),
            ("rules budget name --then", "pause warn"),
            ("schedules preview --preset", "hourly daily weekdays weekly"),
            ("notify", "agent_finished agent_waiting"),
        ];
        for (prefix, values) in options {
            for value in values.split(' ') {
                assert!(is_accepted(&format!("{prefix} {value}")), "{prefix} {value}");
            }
        }
    }
}
