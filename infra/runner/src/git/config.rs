//! Reading the user's git configuration, and passing settings to git without writing to it.

use anyhow::Result;

use super::{Git, lfs};
use crate::environment::Variables;

const DEFAULT_IDENTITY: [(&str, &str); 2] = [("user.name", "Beckon"), ("user.email", "beckon@localhost")];

#[derive(Clone, Debug, PartialEq)]
pub struct Setting {
    /// In git's canonical form, where all but the subsection is lowercase.
    pub key: String,
    pub value: String,
}

impl Setting {
    pub fn new(key: impl Into<String>, value: impl Into<String>) -> Self {
        Self { key: key.into(), value: value.into() }
    }

    /// The setting as a section of a configuration file.
    pub fn format_section(&self) -> String {
        let quote =
            |text: &str| format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
        let (scope, name) = self.key.rsplit_once('.').unwrap_or_default();
        let header = match scope.split_once('.') {
            Some((section, subsection)) => format!("{section} {}", quote(subsection)),
            None => scope.to_owned(),
        };
        format!("[{header}]\n\t{name} = {}\n", quote(&self.value))
    }
}

/// In the environment, a setting is in no file and no argument.
pub fn to_config_variables(settings: &[Setting]) -> Variables {
    let mut variables = Variables::new();
    for (index, Setting { key, value }) in settings.iter().enumerate() {
        variables.push((format!("GIT_CONFIG_KEY_{index}").into(), key.into()));
        variables.push((format!("GIT_CONFIG_VALUE_{index}").into(), value.into()));
    }
    if !settings.is_empty() {
        variables.push(("GIT_CONFIG_COUNT".into(), settings.len().to_string().into()));
    }
    variables
}

pub struct GitConfig {
    pub settings: Vec<Setting>,
}

impl GitConfig {
    /// The settings that apply to `git`.
    pub async fn read(git: &Git) -> Result<Self> {
        Ok(Self::parse(&git.run(&["config", "--list", "-z"]).await?))
    }

    /// `listing` is the output of `git config --list -z`.
    pub fn parse(listing: &str) -> Self {
        let entries = listing.split_terminator('\0').map(|entry| entry.split_once('\n').unwrap_or((entry, "true")));
        Self { settings: entries.map(|(key, value)| Setting::new(key, value)).collect() }
    }

    pub fn get_value(&self, key: &str) -> Option<&str> {
        self.settings.iter().rfind(|setting| setting.key == key).map(|setting| setting.value.as_str())
    }

    pub fn is_enabled(&self, key: &str) -> bool {
        let is_false = |value: &str| ["false", "no", "off", "0", ""].contains(&value.to_lowercase().as_str());
        self.get_value(key).is_some_and(|value| !is_false(value))
    }

    pub fn signs_commits(&self) -> bool {
        self.is_enabled("commit.gpgsign")
    }

    /// What a commit needs and the user has not configured: an identity, and the filter of an installed Git LFS.
    pub fn list_missing_defaults(&self) -> Vec<Setting> {
        let filter = lfs::FILTER_SETTINGS.into_iter().filter(|_| lfs::is_installed());
        let missing = DEFAULT_IDENTITY.into_iter().chain(filter).filter(|(key, _)| self.get_value(key).is_none());
        missing.map(|(key, value)| Setting::new(key, value)).collect()
    }
}
