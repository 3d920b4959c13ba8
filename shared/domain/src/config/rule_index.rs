//! An index of the enabled rules by source, project and label, so that an event is only matched against candidates.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use super::Config;
use super::resources::{ActionKind, Rule, Saved};
use crate::event::Event;
use crate::providers::{Source, TriggerField};
use crate::ticket::Field;
use crate::trigger::Trigger;
use crate::util::text::fold_case;

/// Built on first use. A clone starts empty, because a `Config` is only cloned in order to be changed.
#[derive(Debug, Default)]
pub(super) struct RuleIndex(OnceLock<HashMap<Source, SourceRules>>);

impl Clone for RuleIndex {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// The keys are case-folded.
#[derive(Debug, Default)]
struct SourceRules {
    unindexed: Vec<Arc<Saved<Rule>>>,
    by_project: HashMap<String, Vec<Arc<Saved<Rule>>>>,
    by_label: HashMap<String, Vec<Arc<Saved<Rule>>>>,
}

impl SourceRules {
    fn insert(&mut self, rule: &Arc<Saved<Rule>>, trigger: &Trigger) {
        // The answer to a `decide` rule's question need not have the trigger's label.
        let labels = trigger.get_values(TriggerField::Label).filter(|_| rule.spec.action.kind != ActionKind::Decide);
        let (rules_by_name, names) = match (trigger.get_project_filter(), labels) {
            (Some(projects), _) => (&mut self.by_project, projects),
            (None, Some(labels)) => (&mut self.by_label, labels),
            (None, None) => return self.unindexed.push(rule.clone()),
        };
        for name in names.values() {
            rules_by_name.entry(fold_case(name)).or_default().push(rule.clone());
        }
    }
}

impl Config {
    /// The enabled rules that could match `event`, sorted by name. Rules for other projects are not visited.
    pub fn list_candidate_rules(&self, source: Source, event: &Event) -> Vec<&Arc<Saved<Rule>>> {
        let Some(index) = self.index.0.get_or_init(|| self.build_index()).get(&source) else { return Vec::new() };
        let mut rules: Vec<_> = index.unindexed.iter().collect();
        if event.ticket.as_ref().is_some_and(|ticket| ticket.is_missing(Field::Project)) {
            rules.extend(index.by_project.values().flatten());
        }
        if let Some(project) = event.ticket.as_ref().and_then(|ticket| ticket.project.as_ref()) {
            let names = [&project.id, &project.name].into_iter().chain(&project.aliases);
            rules.extend(names.filter_map(|name| index.by_project.get(&fold_case(name))).flatten());
        }
        match event.ticket.as_ref().filter(|ticket| !ticket.is_missing(Field::Labels)) {
            _ if index.by_label.is_empty() => {}
            Some(ticket) => {
                rules.extend(ticket.labels.iter().filter_map(|label| index.by_label.get(&fold_case(label))).flatten());
            }
            None => rules.extend(index.by_label.values().flatten()),
        }
        rules.sort_by_key(|rule| &rule.name);
        rules.dedup_by_key(|rule| &rule.name);
        rules
    }

    fn build_index(&self) -> HashMap<Source, SourceRules> {
        let mut index = HashMap::<_, SourceRules>::new();
        let chat_rules = self.connections.values().filter_map(|saved| Rule::from_chat_connection(saved).map(Arc::new));
        for rule in self.rules.values().filter(|rule| rule.spec.enabled).cloned().chain(chat_rules) {
            for trigger in &rule.spec.triggers {
                index.entry(trigger.source).or_default().insert(&rule, trigger);
            }
        }
        index
    }
}
