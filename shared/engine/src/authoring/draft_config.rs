//! The configuration that a simulation or a backtest evaluates: the saved one, with an unsaved file applied.

use beckon_domain::ValidationError;
use beckon_domain::authoring::apply_plan::{ApplyPlan, UnlistedResources};
use beckon_domain::config::Config;
use beckon_domain::config::resources::Rule;
use serde_json::Value;

use crate::Result;

pub struct DraftConfig {
    pub config: Config,
    /// The rule under test. It exists in `config`.
    pub rule_name: Option<String>,
}

impl DraftConfig {
    /// `rule_name` defaults to the only rule in `file`, if that has exactly one.
    pub fn new(saved: &Config, rule_name: Option<String>, file: Option<&Value>) -> Result<Self, ValidationError> {
        let config = match file {
            Some(file) => ApplyPlan::build(saved, file, UnlistedResources::Keep).into_config()?,
            None => saved.clone(),
        };
        let file_rules = file.and_then(|file| file["rules"].as_object()).filter(|rules| rules.len() == 1);
        let rule_name = rule_name.or_else(|| file_rules?.keys().next().cloned());
        if let Some(name) = &rule_name {
            config.find::<Rule>("rule", name)?;
        }
        Ok(Self { config, rule_name })
    }
}
