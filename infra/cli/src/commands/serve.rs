//! `beckon serve`: runs the local server, and sets up its first admin token.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use beckon_local::{ADMIN_TOKEN_FILE, Smtp, read_or_create_secret};
use beckon_runner::DataDirectory;
use clap::Args;

use crate::directories::get_default_server_data_directory;
use crate::global_options::DEFAULT_ADDRESS;
use crate::server::LocalServer;
use crate::signals::create_shutdown_tokens;

const ADMIN_TOKEN_VARIABLE: &str = "BECKON_ADMIN_TOKEN";
const SMTP_URL_VARIABLE: &str = "BECKON_SMTP_URL";

#[derive(Args)]
pub struct ServeArgs {
    /// Data directory [default: beckon, in your user's data directory]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// Address to listen on, as HOST:PORT
    #[arg(long, value_name = "ADDR", default_value = DEFAULT_ADDRESS)]
    listen: String,
}

struct AdminToken {
    secret: String,
    /// The name of the variable or the path of the file that has `secret`.
    location: String,
}

pub async fn run(ServeArgs { data, listen }: ServeArgs) -> Result<()> {
    let data_directory = data.map_or_else(get_default_server_data_directory, Ok)?;
    DataDirectory::Server(data_directory.clone()).register();
    let [shutdown] = create_shutdown_tokens()?;
    let smtp =
        std::env::var(SMTP_URL_VARIABLE).ok().map(|url| Smtp::new(&url)).transpose().context(SMTP_URL_VARIABLE)?;
    // By default the allocator keeps freed pages for seconds, which adds a tenth to the peak memory under load. A much
    // shorter delay than these 100 ms costs speed in page faults.
    mimalloc::option_set(mimalloc::sys::mi_option_purge_delay, 100);
    let server = LocalServer::open(&data_directory, &listen, smtp).await?;

    let AdminToken { secret, location } = load_admin_token(&data_directory)?;
    let tokens = server.engine.tokens();
    tokens.adopt_first_token(secret.trim()).await.context(location.clone())?;
    let token_status = match tokens.authenticate(secret.trim()).await {
        Ok(_) => format!("is in {location}"),
        Err(_) => format!("in {location} has been rotated or revoked"),
    };
    tracing::info!("listening on {}; the first admin token {token_status}", server.url);
    server.run(shutdown).await
}

/// Reads the variable, or else the file in `data_directory`, which is created on the first start.
fn load_admin_token(data_directory: &Path) -> Result<AdminToken> {
    if let Ok(secret) = std::env::var(ADMIN_TOKEN_VARIABLE) {
        return Ok(AdminToken { secret, location: ADMIN_TOKEN_VARIABLE.to_owned() });
    }
    let path = data_directory.join(ADMIN_TOKEN_FILE);
    Ok(AdminToken { secret: read_or_create_secret(&path)?, location: path.display().to_string() })
}
