//! `beckon backup`: copies a local server's data directory.

use std::path::PathBuf;

use anyhow::Result;
use beckon_runner::DataDirectory;
use clap::Args;

use crate::directories::get_default_server_data_directory;
use crate::output;

#[derive(Args)]
pub struct BackupArgs {
    /// Directory to create for the backup
    output_directory: PathBuf,
    /// Data directory to copy [default: beckon, in your user's data directory]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
}

pub fn run(BackupArgs { output_directory, data }: BackupArgs) -> Result<()> {
    let data_directory = data.map_or_else(get_default_server_data_directory, Ok)?;
    beckon_local::create_backup(&data_directory, &output_directory)?;
    output::print_line(&format!(
        "Backed up to {}. It contains the key that encrypts your secrets, so keep it private.",
        output_directory.display()
    ))?;
    DataDirectory::Server(output_directory).register();
    Ok(())
}
