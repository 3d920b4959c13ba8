//! Pausing and resuming rules and connections, automatic pauses, and a rule's budget.

use std::sync::Arc;
use std::time::Duration;

use beckon_domain::config::pause::{Pause, PauseCause};
use beckon_domain::config::resources::{Budget, BudgetAction, ResourceKind, Rule, Saved};
use beckon_domain::job::concurrency::ConcurrencyScope;
use beckon_domain::providers::Connection;
use beckon_domain::rule::stats::Alert;
use beckon_domain::util::text;
use serde_json::json;

use crate::caller::Caller;
use crate::config::{ConfigChange, ConfigService, require_resource};
use crate::outbox::EffectKind;
use crate::resources::Precondition;
use crate::stats::rule_stats::update_rule_stats;
use crate::storage::{Db, Txn};
use crate::{Error, Result};

pub struct ControlService {
    pub(crate) db: Db,
    pub(crate) config: Arc<ConfigService>,
}

impl ControlService {
    /// New events are held. Work that has already started continues.
    pub async fn pause_rule(&self, caller: &Caller, name: &str, reason: Option<&str>) -> Result<()> {
        self.config
            .change_config(caller, |change| {
                require_resource::<Rule>(change.config, name)?;
                stage_admin_pause(change, ResourceKind::Rules, name, reason);
                Ok(())
            })
            .await
    }

    /// Fails while the rule's workspace is archived or its budget is exceeded. Held events are not replayed.
    pub async fn resume_rule(&self, caller: &Caller, name: &str) -> Result<()> {
        let config = self.db.load_config().await?;
        let rule = require_resource::<Rule>(&config, name)?;
        let Some(pause) = config.get_rule_pause(name) else { return Ok(()) };
        if pause.cause == PauseCause::Archived {
            return Err(Error::Conflict(format!("{} Save it without `archived` first", pause.reason)));
        }
        let budget = config.get_rule_budget(Some(name));
        self.db.transact(async |txn| reset_failures_within_budget(txn, rule, &budget).await).await?;
        self.config
            .change_config(caller, |change| {
                stage_resume(change, ResourceKind::Rules, name);
                change.unblock_jobs(ConcurrencyScope::Stopped(name.to_owned()));
                Ok(())
            })
            .await
    }

    /// The connection's events are still acknowledged, and are held.
    pub async fn pause_connection(&self, caller: &Caller, name: &str, reason: Option<&str>) -> Result<()> {
        self.config
            .change_config(caller, |change| {
                if require_resource::<Connection>(change.config, name)?.spec.kind.source().is_none() {
                    return Err(Error::Conflict(format!("connection `{name}` receives no events")));
                }
                stage_admin_pause(change, ResourceKind::Connections, name, reason);
                Ok(())
            })
            .await
    }

    pub async fn resume_connection(&self, caller: &Caller, name: &str) -> Result<()> {
        self.config
            .change_config(caller, |change| {
                require_resource::<Connection>(change.config, name)?;
                stage_resume(change, ResourceKind::Connections, name);
                Ok(())
            })
            .await
    }

    /// Merges `patch` into the rule's budget. For a managed rule the result overrides the application's budget, until
    /// all of its fields are cleared.
    pub async fn set_rule_budget(&self, caller: &Caller, name: &str, patch: Budget) -> Result<()> {
        self.config
            .change_config(caller, |change| {
                let rule = require_resource::<Rule>(change.config, name)?;
                let budget = patch.merge_over(change.config.get_rule_budget(Some(name)));
                budget.validate()?;
                if rule.owner.is_none() {
                    change.save(name, &Rule { budget, ..rule.spec.clone() }, Precondition::None, None)?;
                    return Ok(());
                }
                let mut control = change.config.get_control(ResourceKind::Rules, name);
                control.budget = Some(budget).filter(|budget| *budget != Budget::default());
                change.put(&control);
                change.txn.add_effect(EffectKind::CheckRuleBudget { rule: name.to_owned() }, Duration::ZERO);
                change.append_audit_entry("budget", ResourceKind::Rules, name, &json!(budget).to_string());
                Ok(())
            })
            .await
    }

    /// Pauses a rule after repeated failures or an exceeded budget. Of several alerts, only the first has an effect.
    pub(crate) async fn auto_pause_rule(&self, name: &str, alert: &Alert) -> Result<()> {
        self.config
            .change_config(&Caller::system(), |change| {
                let control = change.config.get_control(ResourceKind::Rules, name);
                if !change.config.rules.contains_key(name)
                    || change.config.is_self_paused(name)
                    || control.was_resumed_since(alert.at)
                {
                    return Ok(());
                }
                // This is recorded even during an admin's pause, which does not block queued jobs.
                let pause = change.build_pause(alert.pauses.unwrap_or(PauseCause::Failures), alert.message.clone());
                change.put(&control.with_pause(Some(pause), change.txn.now));
                change.append_audit_entry("pause", ResourceKind::Rules, name, &alert.message);
                let effect = EffectKind::SendRuleAlert { rule: name.to_owned(), alert: alert.clone() };
                change.txn.add_effect(effect, Duration::ZERO);
                Ok(())
            })
            .await
    }
}

/// Does nothing if an admin has already paused the resource.
fn stage_admin_pause(change: &mut ConfigChange<'_, '_>, kind: ResourceKind, name: &str, reason: Option<&str>) {
    let control = change.config.get_control(kind, name);
    if control.pause.as_ref().is_some_and(Pause::is_by_admin) {
        return;
    }
    let summary = format!("{} paused {} {name}", change.caller.name, kind.singular_name());
    let message = match reason {
        Some(reason) => format!("{summary}: {}.", text::to_single_line(reason, 300).trim_end_matches('.')),
        None => format!("{summary}."),
    };
    change.append_audit_entry("pause", kind, name, &message);
    let pause = change.build_pause(PauseCause::Admin, message);
    change.put(&control.with_pause(Some(pause), change.txn.now));
}

fn stage_resume(change: &mut ConfigChange<'_, '_>, kind: ResourceKind, name: &str) {
    let control = change.config.get_control(kind, name);
    if control.pause.is_some() {
        change.append_audit_entry("resume", kind, name, "");
        change.put(&control.with_pause(None, change.txn.now));
    }
}

/// Resets the rule's count of consecutive failures. Fails if `budget` would pause the rule again immediately.
async fn reset_failures_within_budget(txn: &mut Txn<'_>, rule: &Saved<Rule>, budget: &Budget) -> Result<()> {
    let now = txn.now;
    let exceeded = update_rule_stats(txn, rule, |stats| {
        stats.consecutive_failures = 0;
        stats.find_exceeded_budget(budget, now)
    })
    .await?;
    match exceeded {
        Some(exceeded) if budget.then != Some(BudgetAction::Warn) => {
            Err(Error::Conflict(format!("rule `{}` {exceeded}; raise that, or wait for the next period", rule.name)))
        }
        _ => Ok(()),
    }
}
