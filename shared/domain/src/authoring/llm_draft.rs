//! Drafts a rule from a plain-language brief with an LLM. The draft is validated like any configuration file, and is
//! not saved.

use serde::Deserialize;
use serde_json::{Value, json};

use crate::config::Config;
use crate::request::llm::LlmRequest;
use crate::trigger::Trigger;
use crate::util::json::build_object_schema;
use crate::util::validation::ValidationError;

pub const MAX_BRIEF_LENGTH: usize = 4000;

const SYSTEM_PROMPT: &str = include_str!("llm_draft_prompt.txt").trim_ascii_end();

#[derive(Deserialize)]
pub struct RuleDraft {
    pub name: String,
    pub rule: String,
    pub prompt: Option<String>,
    pub question: Option<String>,
}

/// `rejected` is the previous draft with its validation errors.
pub fn build_model_request(config: &Config, brief: &str, rejected: Option<Value>) -> LlmRequest {
    fn summarize<T>(resources: &crate::config::resources::ResourceMap<T>, describe: impl Fn(&T) -> Value) -> Value {
        resources.iter().take(100).map(|(name, saved)| (name.clone(), describe(&saved.spec))).collect()
    }
    let workflows = summarize(&config.workflows, |workflow| {
        let summary = workflow.description.as_ref().or(workflow.title.as_ref());
        json!(summary.map(|summary| crate::util::text::to_single_line(summary, 200)))
    });
    let workspaces =
        summarize(&config.workspaces, |workspace| workspace.list_links().take(20).map(|(_, key)| key).collect());
    let account = json!({
        "connections": summarize(&config.connections, |connection| json!(connection.kind)),
        "workspaces": workspaces,
        "workflows": workflows,
        "playbooks": summarize(&config.playbooks, |playbook| json!(playbook.title)),
    });
    let user =
        json!({"account": account, "brief": brief, "rejected": rejected, "triggers": Trigger::describe_sources()});
    let text = json!({"type": "string"});
    let optional = json!({"type": ["string", "null"]});
    let schema = build_object_schema(json!({"name": text, "rule": text, "prompt": optional, "question": optional}));
    LlmRequest { system: SYSTEM_PROMPT, user: user.to_string(), schema, max_tokens: 3000 }
}

impl RuleDraft {
    /// Returns an unused rule name, and the configuration file that saves the draft under it.
    pub fn to_config_file(&self, config: &Config) -> Result<(String, Value), ValidationError> {
        let mut rule: serde_json::Map<_, _> = serde_json::from_str(&self.rule)
            .map_err(|error| ValidationError::new("rule", format!("is not a JSON object: {error}")))?;
        let name = find_unused_name(config, &self.name);
        let mut file = json!({});
        if let Some(prompt) = self.prompt.as_ref().filter(|prompt| !prompt.trim().is_empty()) {
            rule.insert("action".to_owned(), json!({"kind": "workflow", "workflow": name}));
            file["workflows"] = json!({&name: {"title": rule.get("title"), "prompt": prompt}});
        }
        file["rules"] = json!({&name: rule});
        Ok((name, file))
    }
}

/// `preferred_name`, with a numeric suffix if a rule or workflow has it, so that saving a draft replaces nothing.
pub fn find_unused_name(config: &Config, preferred_name: &str) -> String {
    let numbered = (2..).map(|number| format!("{preferred_name}-{number}"));
    let is_unused = |name: &String| !config.rules.contains_key(name) && !config.workflows.contains_key(name);
    [preferred_name.to_owned()].into_iter().chain(numbered).find(is_unused).unwrap_or_default()
}
