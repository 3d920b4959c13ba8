//! Setting a rule's timer to its next scheduled time.

use beckon_domain::Time;
use beckon_domain::config::resources::Rule;
use beckon_domain::rule::schedule::RuleSchedule;

use crate::Result;
use crate::storage::records::Timer;
use crate::storage::{Txn, keys};

/// Deletes the timer if `next_time` is `None`.
pub fn set_timer(txn: &mut Txn<'_>, rule: &str, next_time: Option<Time>) {
    match next_time {
        Some(next) => txn.put(&Timer { rule: rule.to_owned(), next }),
        None => txn.delete(keys::timer_key(rule)),
    }
}

/// Resets the timer if the rule's schedules have changed. Other edits keep it, so that a due time is not lost.
pub fn update_timer(txn: &mut Txn<'_>, name: &str, previous: Option<&Rule>, current: Option<&Rule>) {
    let previous_schedules = previous.into_iter().flat_map(Rule::list_schedule_triggers);
    if !previous_schedules.eq(current.into_iter().flat_map(Rule::list_schedule_triggers)) {
        set_timer(txn, name, current.and_then(|rule| RuleSchedule::from_rule(rule).find_next_time(txn.now)));
    }
}

/// Moves the rule's timer back to its next scheduled time, if it is set to a later one.
pub async fn rewind_timer(txn: &mut Txn<'_>, name: &str) -> Result<()> {
    let next_time = get_next_scheduled_time(txn, name).await?;
    if let Some(timer) = txn.get::<Timer>(keys::timer_key(name)).await? {
        set_timer(txn, name, next_time.min(Some(timer.next)));
    }
    Ok(())
}

/// Moves the rule's timer past the times that are due, without firing them.
pub async fn skip_due_occurrences(txn: &mut Txn<'_>, name: &str) -> Result<()> {
    let next_time = get_next_scheduled_time(txn, name).await?;
    set_timer(txn, name, next_time);
    Ok(())
}

async fn get_next_scheduled_time(txn: &mut Txn<'_>, name: &str) -> Result<Option<Time>> {
    let config = txn.load_config().await?;
    Ok(config.rules.get(name).and_then(|rule| RuleSchedule::from_rule(&rule.spec).find_next_time(txn.now)))
}
