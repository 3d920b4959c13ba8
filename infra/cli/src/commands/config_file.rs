//! `beckon init`, `validate`, `plan`, `apply`, `export` and `schema`: configuration as code.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use beckon_api_types::authoring::{PlanRequest, PlanResponse};
use beckon_api_types::client::HttpClient;
use beckon_domain::authoring::apply_plan::{ApplyPlan, PlanOperation, PlanStep, UnlistedResources};
use beckon_domain::authoring::config_file::{build_default_config, export_config};
use clap::{Args, Subcommand};
use serde_json::json;

use crate::config_files::apply::{NO_CHANGES_MESSAGE, execute_steps, resolve_secrets};
use crate::config_files::reader::ConfigFiles;
use crate::exit_status::ExitStatus;
use crate::global_options::GlobalOptions;
use crate::output::{self, OutputFormat};

const STARTER_FILE: &[u8] = include_bytes!("../config_files/starter.yaml");
const NOT_APPLIED_MESSAGE: &str = "nothing was applied";

#[derive(Subcommand)]
pub enum ConfigFileCommand {
    /// Write a starter configuration file and its JSON Schema
    Init {
        #[arg(default_value = "beckon.yaml")]
        file: PathBuf,
    },
    /// Validate a configuration file or directory as for a new account; needs no server
    Validate { file: PathBuf },
    /// Show what `apply` would change; exits with 3 if there are changes
    Plan(ApplyArgs),
    /// Save the settings and resources in a file or directory, if all are valid
    Apply(ApplyArgs),
    /// Print the settings and resources as a file for `apply`
    Export,
    /// Print the JSON Schema of the configuration file, for editors
    Schema,
}

#[derive(Args)]
pub struct ApplyArgs {
    /// YAML or JSON file, directory of such files, or - for stdin
    file: PathBuf,
    /// Delete the resources that are missing from the file's sections
    #[arg(long)]
    prune: bool,
}

pub async fn run(options: &GlobalOptions, command: ConfigFileCommand) -> Result<()> {
    match command {
        ConfigFileCommand::Init { file } => write_starter_file(&file),
        ConfigFileCommand::Validate { file } => validate_files(&file, options.get_output_format()),
        ConfigFileCommand::Plan(args) => print_plan(options, &args).await,
        ConfigFileCommand::Apply(args) => apply_files(options, &args).await,
        ConfigFileCommand::Export => print_export(options).await,
        ConfigFileCommand::Schema => output::print_json(&beckon_api::build_file_schema()),
    }
}

fn write_starter_file(path: &Path) -> Result<()> {
    std::fs::File::create_new(path)
        .and_then(|mut file| file.write_all(STARTER_FILE))
        .with_context(|| format!("cannot create {}", path.display()))?;
    std::fs::write(path.with_file_name("beckon.schema.json"), format!("{:#}\n", beckon_api::build_file_schema()))?;
    output::print_line(&format!("Wrote {0}. Edit it, then run `beckon plan {0}`.", path.display()))
}

fn validate_files(path: &Path, format: OutputFormat) -> Result<()> {
    let files = ConfigFiles::read(path)?;
    let plan = ApplyPlan::build(&build_default_config(), &files.merged, UnlistedResources::Keep);
    files.ensure_no_errors(&plan.errors)?;
    format.print_result(&export_config(&plan.config), || "The configuration is valid.".to_owned())
}

async fn print_export(options: &GlobalOptions) -> Result<()> {
    let file = options.create_client()?.export_config().send().await?;
    match options.get_output_format() {
        OutputFormat::Json => output::print_json(&file),
        // `output::print_text` would replace the control characters in a prompt.
        OutputFormat::Text => Ok(write!(std::io::stdout(), "{}", output::format_yaml(&file))?),
    }
}

/// Secrets are sent as their `${env:NAME}` references.
async fn plan_files(client: &HttpClient, files: &ConfigFiles, args: &ApplyArgs) -> Result<PlanResponse> {
    Ok(client.plan_config(&PlanRequest { file: files.merged.clone(), prune: args.prune }).send().await?)
}

async fn print_plan(options: &GlobalOptions, args: &ApplyArgs) -> Result<()> {
    let files = ConfigFiles::read(&args.file)?;
    let PlanResponse { mut steps, errors } = plan_files(&options.create_client()?, &files, args).await?;
    files.ensure_no_errors(&errors)?;
    steps.retain(|step| step.op != PlanOperation::Keep);
    options.get_output_format().print_result(&json!({"steps": steps}), || format_plan(&steps))?;
    ensure!(steps.is_empty(), ExitStatus::DRIFT);
    Ok(())
}

fn format_plan(steps: &[PlanStep]) -> String {
    if steps.is_empty() {
        return NO_CHANGES_MESSAGE.to_owned();
    }
    let mut text = String::new();
    for step in steps {
        let symbol = match step.op {
            PlanOperation::Create => '+',
            PlanOperation::Delete => '-',
            PlanOperation::Update | PlanOperation::Keep => '~',
        };
        text += &format!("{symbol} {}\n", step.path);
        for change in &step.diff {
            text += &format!("    {}: {} → {}\n", change.field, change.before, change.after);
        }
    }
    text
}

async fn apply_files(options: &GlobalOptions, args: &ApplyArgs) -> Result<()> {
    let files = ConfigFiles::read(&args.file)?;
    let client = options.create_client()?;
    let PlanResponse { steps, errors } = plan_files(&client, &files, args).await?;
    files.ensure_no_errors(&errors).context(NOT_APPLIED_MESSAGE)?;
    let steps = match resolve_secrets(steps) {
        Ok(steps) => steps,
        Err(error) => return files.ensure_no_errors(&[error]).context(NOT_APPLIED_MESSAGE),
    };
    match options.get_output_format() {
        OutputFormat::Json => output::print_json(&execute_steps(&client, &steps, |_| Ok(())).await?),
        OutputFormat::Text => execute_steps(&client, &steps, output::print_line).await.map(drop),
    }
}
