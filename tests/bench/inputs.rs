//! Tickets and rules generated from a seed.

use std::cell::RefCell;

use beckon_tests::fakes::jira::{Jira, REPORTER};
use serde_json::{Value, json};

pub struct Inputs {
    pub jira: Jira,
    random: RefCell<fastrand::Rng>,
}

impl Inputs {
    pub async fn new(seed: u64) -> Self {
        Self { jira: Jira::start().await, random: fastrand::Rng::with_seed(seed).into() }
    }

    /// Generates random words, which compress no better than real text.
    pub fn generate_text(&self, bytes: usize) -> String {
        let mut random = self.random.borrow_mut();
        let letter = |_| match random.u8(..60) {
            0 => '\n',
            1..10 => ' ',
            _ => random.lowercase(),
        };
        (0..bytes).map(letter).collect()
    }

    /// Generates the webhook of a new bug whose description averages `bytes` bytes.
    pub fn generate_bug(&self, key: &str, bytes: usize) -> String {
        let length = self.random.borrow_mut().usize(bytes / 2..=bytes * 3 / 2);
        let (summary, description) = (self.generate_text(60), self.generate_text(length));
        self.jira
            .create_issue(REPORTER, key, "Bug", |bug| (bug.summary, bug.description) = (summary, description))
            .to_string()
    }

    pub fn generate_bugs(&self, project: &str, count: usize) -> Vec<String> {
        (0..count).map(|index| self.generate_bug(&format!("{project}-{index}"), 2000)).collect()
    }

    /// Generates a rule that matches no generated ticket. One rule in ten has no `project` filter.
    pub fn generate_unmatched_rule(&self) -> Value {
        let mut random = self.random.borrow_mut();
        let project = (random.u8(..10) > 0).then(|| format!("P{}", random.u32(..500)));
        let mut trigger = json!({"source": "jira", "label": format!("label-{}", random.u32(..))});
        if let Some(project) = project {
            trigger["project"] = project.into();
        }
        json!({"triggers": [trigger], "action": {"kind": "workflow", "workflow": "fix"}})
    }
}
