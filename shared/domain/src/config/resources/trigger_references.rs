//! Validates a trigger together with the connection, workflows and agents that it references.

use super::{Agent, ResourceKind, Workflow};
use crate::config::Config;
use crate::providers::{Connection, TriggerField};
use crate::trigger::Trigger;
use crate::util::config_values::AnyOf;
use crate::util::validation::{ValidationError, require};

pub(super) fn validate_trigger(trigger: &Trigger, config: &Config) -> Result<(), ValidationError> {
    trigger.validate_fields()?;
    if let Some(name) = trigger.get_connection() {
        let kind = config.find::<Connection>("connection", name)?.spec.kind;
        let problem = format!("`{name}` is a {kind} connection, which gets no {} events", trigger.source);
        require(kind.source() == Some(trigger.source), "connection", problem)?;
    }
    for name in list_values(trigger, TriggerField::Workflow) {
        config.find::<Workflow>("workflow", name)?;
    }
    for name in list_values(trigger, TriggerField::Agent) {
        config.find::<Agent>("agent", name)?;
    }
    trigger.validate_options()
}

pub(super) fn list_trigger_references(trigger: &Trigger) -> impl Iterator<Item = (ResourceKind, &str)> {
    let workflows = list_values(trigger, TriggerField::Workflow).map(|name| (ResourceKind::Workflows, name));
    let agents = list_values(trigger, TriggerField::Agent).map(|name| (ResourceKind::Agents, name));
    workflows.chain(agents).chain(trigger.get_connection().map(|name| (ResourceKind::Connections, name)))
}

fn list_values(trigger: &Trigger, field: TriggerField) -> impl Iterator<Item = &str> {
    trigger.get_values(field).into_iter().flat_map(AnyOf::values)
}
