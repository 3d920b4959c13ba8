//! The side effects of saving, deleting and adopting each kind of resource.

use std::time::Duration;

use beckon_domain::config::pause::PauseCause;
use beckon_domain::config::resources::{
    Agent, Person, Playbook, Resource, ResourceKind, Rule, Saved, Workflow, Workspace,
};
use beckon_domain::job::concurrency::ConcurrencyScope;
use beckon_domain::providers::Connection;

use crate::config::ConfigChange;
use crate::maintenance::garbage_collection;
use crate::outbox::EffectKind;
use crate::ports::Key;
use crate::scheduler::timers::update_timer;
use crate::storage::{Partition, keys};

/// Each hook stages its changes in the same commit as the resource.
pub trait ResourceHooks: Resource {
    fn on_saved(_change: &mut ConfigChange<'_, '_>, _previous: Option<&Saved<Self>>, _saved: &Saved<Self>) {}

    fn on_deleted(_change: &mut ConfigChange<'_, '_>, _deleted: &Saved<Self>) {}

    /// Called before `adopted` is written.
    fn on_adopted(_change: &mut ConfigChange<'_, '_>, _adopted: &mut Saved<Self>) {}
}

impl ResourceHooks for Agent {}
impl ResourceHooks for Person {}
impl ResourceHooks for Playbook {}
impl ResourceHooks for Workflow {}

impl ResourceHooks for Rule {
    fn on_saved(change: &mut ConfigChange<'_, '_>, previous: Option<&Saved<Self>>, saved: &Saved<Self>) {
        let previous = previous.map(|previous| &previous.spec);
        update_timer(change.txn, &saved.name, previous, Some(&saved.spec));
        let Some(previous) = previous else { return };
        if previous.budget != saved.spec.budget {
            change.txn.add_effect(EffectKind::CheckRuleBudget { rule: saved.name.clone() }, Duration::ZERO);
        }
        if previous.max_concurrent.is_some() && previous.max_concurrent != saved.spec.max_concurrent {
            change.unblock_jobs(ConcurrencyScope::Rule(saved.name.clone()));
        }
    }

    fn on_deleted(change: &mut ConfigChange<'_, '_>, deleted: &Saved<Self>) {
        update_timer(change.txn, &deleted.name, Some(&deleted.spec), None);
        if deleted.spec.max_concurrent.is_some() {
            change.unblock_jobs(ConcurrencyScope::Rule(deleted.name.clone()));
        }
        let discard = EffectKind::DiscardHeldEvents { rule: deleted.name.clone(), until: change.txn.now };
        change.txn.add_effect(discard, Duration::ZERO);
        for partition in [keys::rule_log_partition(deleted), keys::rule_partition(deleted)] {
            change.txn.add_effect(EffectKind::PurgePartition { partition }, Duration::ZERO);
        }
    }

    /// An admin's budget override becomes part of the rule's definition.
    fn on_adopted(change: &mut ConfigChange<'_, '_>, adopted: &mut Saved<Self>) {
        let mut control = change.config.get_control(ResourceKind::Rules, &adopted.name);
        if let Some(budget) = control.budget.take() {
            adopted.spec.budget = budget;
            change.put(&control);
        }
    }
}

impl ResourceHooks for Workspace {
    fn on_saved(change: &mut ConfigChange<'_, '_>, previous: Option<&Saved<Self>>, saved: &Saved<Self>) {
        let Saved { name, spec, .. } = saved;
        if let Some(previous) = previous {
            // Its limit on concurrent runs may have been raised.
            change.txn.add_effect(EffectKind::GrantRunPermits { workspace: name.clone() }, Duration::ZERO);
            if previous.spec.budget.is_some() && previous.spec.budget != spec.budget {
                change.unblock_jobs(ConcurrencyScope::Budget(Some(name.clone())));
            }
        }
        if spec.archived != previous.is_some_and(|previous| previous.spec.archived) {
            let pause = spec
                .archived
                .then(|| change.build_pause(PauseCause::Archived, format!("Workspace {name} is archived.")));
            change.put(&change.config.get_control(ResourceKind::Workspaces, name).with_pause(pause, change.txn.now));
        }
    }

    fn on_deleted(change: &mut ConfigChange<'_, '_>, deleted: &Saved<Self>) {
        change.unblock_jobs(ConcurrencyScope::Budget(Some(deleted.name.clone())));
    }
}

/// `ConnectionService::save_connection` stages the side effects of a save, since they depend on a provider call.
impl ResourceHooks for Connection {
    fn on_deleted(change: &mut ConfigChange<'_, '_>, deleted: &Saved<Self>) {
        change.delete(Key::new(Partition::Verification, &deleted.name));
        change.txn.delete(keys::poll_state_key(&deleted.name));
        garbage_collection::schedule_pass(change.txn, Duration::ZERO);
    }
}
