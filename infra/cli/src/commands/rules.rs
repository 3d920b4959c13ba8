//! `beckon rules`: a rule's logs and history, manual triggering, enabling, pausing and budgets.

use anyhow::{Result, bail};
use beckon_api_types::client::{HttpClient, TypedAndJson};
use beckon_api_types::common::ListQuery;
use beckon_api_types::resources::{PauseRequest, ResourceView};
use beckon_api_types::rules::{LogEntryView, RuleExecution, RuleView, TriggerRequest};
use beckon_domain::config::resources::{Budget, BudgetAction, ResourceKind, is_valid_name};
use beckon_domain::util::text::eq_ignore_case;
use clap::{Args, Subcommand};
use serde_json::{Value, json};

use super::resources::{self, ResourceCommand, format_pause_reason, format_resumed};
use crate::api_context::ApiContext;
use crate::common_args::{Pagination, StartOptions, build_enum_parser, parse_name};
use crate::output::cells::{format_cost, format_optional, join_values, select_first_non_empty};
use crate::output::table::Column;

pub const LOG_COLUMNS: &[Column<LogEntryView>] = &[
    Column::time("TIME", |entry| Some(entry.at)),
    Column::text("OUTCOME", |entry| entry.outcome.to_string()),
    Column::text("REASON", |entry| entry.detail.reason.to_string()),
    Column::text("EVENT", |entry| format_optional(entry.event)),
    Column::text("TICKET", |entry| format_optional(entry.ticket.as_ref().map(|ticket| &ticket.key))),
    Column::wide_text("MESSAGE", |entry| entry.detail.message.clone()),
];

const HISTORY_COLUMNS: &[Column<RuleExecution>] = &[
    Column::time("TIME", |execution| Some(execution.entry.at)),
    Column::text("STATE", |execution| execution.state.to_string()),
    Column::text("TICKET", |execution| format_optional(execution.entry.ticket.as_ref().map(|ticket| &ticket.key))),
    Column::text("JOB", |execution| join_values(&execution.entry.detail.started.jobs)),
    Column::text("VERSION", |execution| execution.entry.revision.to_string()),
    Column::text("USD", |execution| format_cost(execution.cost)),
    Column::wide_text("DETAIL", |execution| {
        select_first_non_empty([execution.result.as_deref(), Some(&execution.entry.detail.message)])
    }),
];

#[derive(Subcommand)]
pub enum RulesCommand {
    #[command(flatten)]
    Resource(ResourceCommand),
    /// List the events that a rule matched or skipped, newest first
    Logs {
        name: String,
        #[command(flatten)]
        pagination: Pagination,
    },
    /// List a rule's executions with their results and cost, newest first
    History {
        name: String,
        /// Filter by state
        #[arg(long, value_parser = ["started", "completed", "failed", "cancelled", "skipped"])]
        state: Option<String>,
        #[command(flatten)]
        pagination: Pagination,
    },
    /// Run a rule's action manually
    #[command(visible_alias = "run")]
    Trigger {
        /// Rule name or title
        name: String,
        /// Text to append to the prompt; the same as --hint
        #[arg(conflicts_with = "hint")]
        prompt: Option<String>,
        #[command(flatten)]
        start: StartOptions,
    },
    /// Enable a rule; it matches only events from now on
    Enable {
        /// Rule name or title
        name: String,
    },
    /// Disable a rule; it matches no events
    Disable {
        /// Rule name or title
        name: String,
    },
    /// Pause a rule; its events are held and its scheduled runs are skipped
    Pause {
        name: String,
        /// Shown with the pause and with each held event
        #[arg(long)]
        reason: Option<String>,
    },
    /// Resume a rule; held events are not replayed
    Resume { name: String },
    /// Set a rule's budget, in US dollars; with no options, remove the budget
    Budget(BudgetArgs),
}

#[derive(Args)]
pub struct BudgetArgs {
    name: String,
    /// Limit per day
    #[arg(long)]
    daily: Option<f64>,
    /// Limit per week
    #[arg(long)]
    weekly: Option<f64>,
    /// Limit per month
    #[arg(long)]
    monthly: Option<f64>,
    /// Action when the daily, weekly or monthly limit is reached [default: pause]
    #[arg(long, value_parser = build_enum_parser::<BudgetAction>(&["pause", "warn"]))]
    then: Option<BudgetAction>,
    /// Limit per run
    #[arg(long)]
    per_run: Option<f64>,
    /// Limit per ticket
    #[arg(long)]
    per_ticket: Option<f64>,
}

pub async fn run(api: &ApiContext, command: RulesCommand) -> Result<()> {
    let client = &api.client;
    match command {
        RulesCommand::Resource(command) => resources::run(api, ResourceKind::Rules, command).await,
        RulesCommand::Logs { name, pagination } => {
            let call = client.list_rule_logs(parse_name(&name)?, &ListQuery::default());
            api.print_list(call, LOG_COLUMNS, pagination).await
        }
        RulesCommand::History { name, state, pagination } => {
            let call = client.list_rule_executions(parse_name(&name)?, &ListQuery { state, ..ListQuery::default() });
            api.print_list(call, HISTORY_COLUMNS, pagination).await
        }
        RulesCommand::Trigger { name, prompt, start } => {
            let name = resolve_rule_name(client, name).await?;
            let request =
                TriggerRequest { inputs: start.to_inputs(), ticket: start.ticket, hint: prompt.or(start.hint) };
            let call = client.trigger_rule(&name, &request).with_idempotency_key(start.idempotency_key);
            api.send_and_print(call, |outcome| outcome.message.clone()).await
        }
        RulesCommand::Enable { name } => update_rule(api, name, |rule| rule["enabled"] = true.into()).await,
        RulesCommand::Disable { name } => update_rule(api, name, |rule| rule["enabled"] = false.into()).await,
        RulesCommand::Pause { name, reason } => {
            let call = client.pause_rule(parse_name(&name)?, &PauseRequest { reason });
            api.send_and_print(call, |view| format_pause_reason(view.spec.status.paused.as_ref())).await
        }
        RulesCommand::Resume { name } => {
            let call = client.resume_rule(parse_name(&name)?);
            api.send_and_print(call, |_| format_resumed(ResourceKind::Rules, &name)).await
        }
        RulesCommand::Budget(BudgetArgs { name, daily, weekly, monthly, then, per_run, per_ticket }) => {
            let budget = Budget { daily, weekly, monthly, then, per_run, per_ticket };
            api.send_and_print(client.set_rule_budget(parse_name(&name)?, &budget), |view| {
                format!("The budget of rule {name} is now {}.", json!(view.spec.status.budget))
            })
            .await
        }
    }
}

/// Text that is not a valid name is looked up as a title.
async fn resolve_rule_name(client: &HttpClient, name_or_title: String) -> Result<String> {
    if is_valid_name(&name_or_title) {
        return Ok(name_or_title);
    }
    find_rule_by_title(&client.export_config().send().await?, &name_or_title)
}

/// Returns the name of the only rule in the exported `file` whose name or title is `title`, ignoring case.
fn find_rule_by_title(file: &Value, title: &str) -> Result<String> {
    let mut names = Vec::new();
    for (name, rule) in file["rules"].as_object().into_iter().flatten() {
        if eq_ignore_case(name, title) || rule["title"].as_str().is_some_and(|other| eq_ignore_case(other, title)) {
            names.push(name.as_str());
        }
    }
    match names[..] {
        [name] => Ok(name.to_owned()),
        [] => bail!("no rule has the name or title `{title}`; `beckon rules list WORDS` searches them"),
        _ => bail!("several rules have the title `{title}`; give one of the names {}", names.join(", ")),
    }
}

/// Edits the rule as JSON, because a typed `Rule` would drop filters that only a newer server knows.
async fn update_rule(api: &ApiContext, name_or_title: String, edit: impl FnOnce(&mut Value)) -> Result<()> {
    let name = resolve_rule_name(&api.client, name_or_title).await?;
    let TypedAndJson { typed: current, json: mut body } = api.client.get_rule(&name).send_typed_and_json().await?;
    edit(&mut body);
    let call = api.client.save_rule(&name, &body).with_if_match(Some(current.version));
    api.send_and_print(call, format_rule_state).await
}

fn format_rule_state(view: &ResourceView<RuleView>) -> String {
    let state = if view.spec.rule.enabled { "enabled" } else { "disabled" };
    format!("Rule {} is {state}. {}", view.name, format_pause_reason(view.spec.status.paused.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_title_must_identify_exactly_one_rule() {
        let file = json!({"rules": {
            "bugs": {"title": "New bugs"}, "recap": {"title": "Weekly"}, "triage": {"title": "weekly"}, "untitled": {},
        }});
        assert_eq!(find_rule_by_title(&file, "new BUGS").unwrap(), "bugs");
        assert_eq!(find_rule_by_title(&file, "Untitled").unwrap(), "untitled");
        assert!(find_rule_by_title(&file, "Weekly").unwrap_err().to_string().ends_with("recap, triage"));
        assert!(find_rule_by_title(&file, "Old bugs").is_err());
    }
}
