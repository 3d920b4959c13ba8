//! `beckon simulate`: evaluates rules against one sample or recorded event.

use std::path::PathBuf;

use anyhow::{Context, Result};
use beckon_api_types::authoring::{Simulation, SimulationRequest};
use beckon_api_types::client::HttpClient;
use beckon_domain::trigger::SampleEvent;
use clap::Args;
use serde_json::{Value, json};

use super::why::format_explanations;
use crate::api_context::ApiContext;
use crate::common_args::parse_assignment;
use crate::config_files::apply::request_plan;
use crate::config_files::reader::{ConfigFiles, read_yaml_file};

#[derive(Args)]
pub struct SimulateArgs {
    #[command(flatten)]
    selection: RuleSelection,
    /// Field of a sample event, such as project=OPS; the other fields are chosen to match the rule
    #[arg(long, value_name = "NAME=VALUE", value_parser = parse_assignment)]
    set: Vec<(String, String)>,
    /// Use the recorded event of this delivery
    #[arg(long, value_name = "ID", conflicts_with = "set")]
    delivery: Option<String>,
}

#[derive(Args)]
pub struct RuleSelection {
    /// Name of a saved rule, or of a rule in --file
    rule: Option<String>,
    /// Unsaved configuration: a file or directory as for `apply`, or a file with one rule's body
    #[arg(long, short)]
    file: Option<PathBuf>,
}

/// The `rule` and `file` fields of a simulation or backtest request.
pub struct RuleUnderTest {
    pub rule: Option<String>,
    pub file: Option<Value>,
}

impl RuleSelection {
    /// A full configuration file is planned first, so that its errors are reported with line numbers.
    pub async fn load(self, client: &HttpClient) -> Result<RuleUnderTest> {
        let Some(path) = self.file else { return Ok(RuleUnderTest { rule: self.rule, file: None }) };
        if path.is_file()
            && let body = read_yaml_file(&path)?
            && body.get("triggers").is_some()
        {
            let name = self.rule.unwrap_or_else(|| "draft".to_owned());
            return Ok(RuleUnderTest { file: Some(json!({"rules": {&name: body}})), rule: Some(name) });
        }
        let files = ConfigFiles::read(&path)?;
        files.ensure_no_errors(&request_plan(client, &files.merged).await?.errors)?;
        Ok(RuleUnderTest { rule: self.rule, file: Some(files.merged) })
    }
}

pub async fn run(api: &ApiContext, SimulateArgs { selection, set, delivery }: SimulateArgs) -> Result<()> {
    let RuleUnderTest { rule, file } = selection.load(&api.client).await?;
    let event = match delivery {
        Some(_) => None,
        None => Some(SampleEvent::from_pairs(&set).context("--set")?),
    };
    let request = SimulationRequest { rule, file, event, delivery };
    api.send_and_print(api.client.simulate_event(&request), format_simulation).await
}

pub fn format_simulation(simulation: &Simulation) -> String {
    let mut text = match (simulation.scheduled_time, &simulation.event) {
        (Some(time), _) => format!("At {time}:\n"),
        (None, Some(event)) => match event.ticket.as_ref().filter(|ticket| !ticket.key.is_empty()) {
            Some(ticket) => format!("On {} {}:\n", event.kind, ticket.key),
            None => format!("On {}:\n", event.kind),
        },
        (None, None) => String::new(),
    };
    if simulation.explanations.is_empty() {
        text += "  No rule matches.\n";
    }
    text += &format_explanations(&simulation.explanations);
    for warning in &simulation.warnings {
        text += &format!("Note: {warning}\n");
    }
    text
}
