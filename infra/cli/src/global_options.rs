//! `--url`, `--profile` and `--json`, and how the server and token are chosen.

use anyhow::{Context, Result};
use beckon_api_types::client::HttpClient;
use beckon_local::ADMIN_TOKEN_FILE;
use clap::Args;

use crate::directories::get_default_server_data_directory;
use crate::output::OutputFormat;
use crate::profile_store::ProfileStore;

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:8700";
/// The runner sets this variable for the processes of a job.
pub const JOB_TOKEN_VARIABLE: &str = "BECKON_JOB_TOKEN";

#[derive(Args)]
pub struct GlobalOptions {
    /// Server URL; the token is read from BECKON_TOKEN [default: http://127.0.0.1:8700]
    #[arg(long, global = true, env = "BECKON_URL")]
    url: Option<String>,
    /// Profile to use instead of BECKON_URL and BECKON_TOKEN; see `beckon profiles`
    #[arg(long, global = true, env = "BECKON_PROFILE", value_name = "NAME")]
    profile: Option<String>,
    /// Print the API's JSON response instead of text
    #[arg(long, global = true)]
    json: bool,
}

impl GlobalOptions {
    pub fn get_output_format(&self) -> OutputFormat {
        if self.json { OutputFormat::Json } else { OutputFormat::Text }
    }

    /// Defaults to the local server and its admin token. That token is never sent to a URL from `--url`.
    pub fn create_client(&self) -> Result<HttpClient> {
        if let Some(name) = &self.profile {
            let store = ProfileStore::load()?;
            let profile = store.get(name)?;
            return Ok(HttpClient::new(&profile.url, &profile.token));
        }
        let mut token = std::env::var("BECKON_TOKEN").ok().filter(|token| !token.trim().is_empty());
        if token.is_none() && self.url.is_none() {
            token = read_local_admin_token();
        }
        let token = token.context("set BECKON_TOKEN; `beckon serve` logs the location of its first admin token")?;
        Ok(self.create_client_with_token(&token))
    }

    /// For commands that an agent runs during a job.
    pub fn create_job_client(&self) -> Result<HttpClient> {
        let token = std::env::var(JOB_TOKEN_VARIABLE).context(
            "BECKON_JOB_TOKEN is not set: this command works only during a job; for a rule's state, add --rule",
        )?;
        Ok(self.create_client_with_token(&token))
    }

    fn create_client_with_token(&self, token: &str) -> HttpClient {
        HttpClient::new(self.url.as_deref().unwrap_or(&format!("http://{DEFAULT_ADDRESS}")), token)
    }
}

fn read_local_admin_token() -> Option<String> {
    std::fs::read_to_string(get_default_server_data_directory().ok()?.join(ADMIN_TOKEN_FILE)).ok()
}
