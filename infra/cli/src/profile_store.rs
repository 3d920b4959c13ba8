//! `profiles.json`: the URLs and tokens of named servers, in the user's configuration directory.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::{Context, Result};
use beckon_domain::ValidationError;
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::directories::get_config_directory;

const FILE_NAME: &str = "profiles.json";

#[derive(Serialize, Deserialize)]
pub struct Profile {
    pub url: String,
    pub token: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ProfileStore {
    pub profiles: BTreeMap<String, Profile>,
}

impl ProfileStore {
    pub fn load() -> Result<Self> {
        let path = get_config_directory()?.join(FILE_NAME);
        if !path.exists() {
            return Ok(Self::default());
        }
        serde_json::from_str(&std::fs::read_to_string(&path)?)
            .with_context(|| format!("cannot parse {}", path.display()))
    }

    pub fn save(&self) -> Result<()> {
        let directory = get_config_directory()?;
        std::fs::create_dir_all(&directory)?;
        // A temporary file is created with mode 0600, which keeps the tokens private.
        let mut file = tempfile::NamedTempFile::new_in(&directory)?;
        writeln!(file, "{:#}", json!(self))?;
        file.persist(directory.join(FILE_NAME))?;
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<&Profile, ValidationError> {
        let known_names = self.profiles.keys().map(String::as_str);
        self.profiles.get(name).ok_or_else(|| ValidationError::unknown_name("", "profile", name, known_names))
    }

    pub fn remove(&mut self, name: &str) -> Result<(), ValidationError> {
        self.get(name)?;
        self.profiles.remove(name);
        Ok(())
    }
}
