//! `beckon doctor`: configuration and runtime diagnostics.

use anyhow::{Result, ensure};
use beckon_domain::authoring::lint::{Diagnostic, Severity};

use crate::api_context::ApiContext;
use crate::exit_status::ExitStatus;

pub async fn run(api: &ApiContext) -> Result<()> {
    let response = api.client.run_diagnostics().send_typed_and_json().await?;
    let diagnostics = response.typed.items;
    api.format.print_result(&response.json, || format_diagnostics(&diagnostics))?;
    ensure!(diagnostics.iter().all(|diagnostic| diagnostic.level != Severity::Problem), ExitStatus::FAILURE);
    Ok(())
}

fn format_diagnostics(diagnostics: &[Diagnostic]) -> String {
    if diagnostics.is_empty() {
        return "No problems found.".to_owned();
    }
    let format_line =
        |Diagnostic { level, about, message }: &Diagnostic| format!("{:7} {about}: {message}\n", level.as_str());
    diagnostics.iter().map(format_line).collect()
}
