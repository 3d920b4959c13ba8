//! The default data and configuration directories.

use std::path::PathBuf;

use anyhow::{Context, Result};

pub fn get_default_server_data_directory() -> Result<PathBuf> {
    Ok(dirs::data_local_dir()
        .context("cannot find the home directory; set the data directory with --data")?
        .join("beckon"))
}

pub fn get_default_runner_data_directory() -> Result<PathBuf> {
    Ok(get_default_server_data_directory()?.with_file_name("beckon-runner"))
}

pub fn get_config_directory() -> Result<PathBuf> {
    Ok(dirs::config_dir().context("cannot find the home directory, in which profiles are stored")?.join("beckon"))
}
