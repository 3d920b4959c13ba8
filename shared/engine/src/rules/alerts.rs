//! Notifying admins and subscribers that a rule has been paused or is near a limit.

use beckon_domain::origin::JobOrigin;
use beckon_domain::providers::outbound_webhook::Topic;
use beckon_domain::report::{ReportContext, Subject, draft_rule_alert};
use beckon_domain::rule::stats::Alert;
use serde_json::json;

use crate::Result;
use crate::reporting::lifecycle_events::emit_event;
use crate::reporting::reports::enqueue_reports;
use crate::stats::rule_stats::update_rule_stats;
use crate::storage::{IdSeries, Txn};

/// Does nothing if rule `name` has been deleted.
pub async fn emit_rule_alert(txn: &mut Txn<'_>, name: &str, alert: &Alert) -> Result<()> {
    let config = txn.load_config().await?;
    let Some(rule) = config.rules.get(name) else { return Ok(()) };
    update_rule_stats(txn, rule, |stats| stats.last_alert = Some(alert.clone())).await?;
    let topic = if alert.pauses.is_some() { Topic::RulePaused } else { Topic::RuleWarning };
    emit_event(txn, topic, || json!({"rule": name, "cause": alert.pauses, "message": alert.message})).await?;
    let context = ReportContext {
        subject: Subject::Alert(txn.allocate_id(IdSeries::Alert).await?),
        sequence: 0,
        ticket: None,
        origin: &JobOrigin::from_rule(rule),
        workspace: rule.spec.workspace.as_ref(),
    };
    enqueue_reports(txn, &config, &context, [draft_rule_alert(name, alert, &config)]);
    Ok(())
}
