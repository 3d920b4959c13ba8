//! Recording and listing charges and their monthly totals.

use std::sync::Arc;
use std::time::Duration;

use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::spend::SpendQuery;
use beckon_domain::Time;
use beckon_domain::spend::{Charge, Dimension, Total, add_costs};
use beckon_domain::util::validation::require_value;

use crate::Result;
use crate::outbox::EffectKind;
use crate::stats::{DailyStatsService, RuleStatsService, rule_stats};
use crate::storage::pagination::QueryPlan;
use crate::storage::{Db, Record, Txn, keys};

/// All work shares the totals, so an effect updates them, where a write conflict delays no work.
pub fn enqueue_charge(txn: &mut Txn<'_>, charge: Charge) {
    txn.add_effect(EffectKind::RecordCharge(Box::new(charge)), Duration::ZERO);
}

pub struct SpendService {
    pub(crate) db: Db,
    pub(crate) rule_stats: Arc<RuleStatsService>,
    pub(crate) daily_stats: Arc<DailyStatsService>,
}

impl SpendService {
    pub async fn list_spend_totals(&self, SpendQuery { by, month, limit, cursor }: SpendQuery) -> Result<Page<Total>> {
        let month = month.unwrap_or_else(|| self.db.now().format_month());
        let is_month = month.len() == 7 && format!("{month}-01T00:00:00Z").parse::<Time>().is_ok();
        require_value(is_month, "month", &month, "write it as 2027-01")?;
        let plan = QueryPlan::from_partition(keys::spend_totals_partition(&month, by.unwrap_or(Dimension::Lane)));
        self.db.read_page(&plan, &ListQuery { limit, cursor, ..ListQuery::default() }, Some).await
    }

    pub async fn list_charges(&self, query: &ListQuery) -> Result<Page<Charge>> {
        query.require_no_filters()?;
        self.db.read_page(&QueryPlan::from_partition(keys::CHARGE_PARTITION), query, Some).await
    }

    /// Stores `charge` and adds it to its totals, replacing any earlier revision.
    pub(crate) async fn record_charge(&self, charge: &Charge) -> Result<()> {
        let _guard = self.rule_stats.lock_rule(charge.rule.as_deref().unwrap_or_default()).await;
        if let Some(cost_change) = self.db.transact(async |txn| stage_charge(txn, charge).await).await? {
            self.daily_stats.update_daily_stats(|stats| stats.cost += cost_change).await;
        }
        Ok(())
    }
}

/// Returns the change in cost, or `None` if this revision or a later one is already stored.
async fn stage_charge(txn: &mut Txn<'_>, charge: &Charge) -> Result<Option<f64>> {
    let previous = txn.get::<Charge>(charge.key()).await?;
    if previous.as_ref().is_some_and(|previous| previous.revision >= charge.revision) {
        return Ok(None);
    }
    txn.put(charge);
    let previous_cost = previous.as_ref().and_then(|previous| previous.cost).unwrap_or_default();
    let cost_change = charge.cost.map(|cost| add_costs(cost, -previous_cost));
    if let Some(rule) = &charge.rule
        && let Some(cost_change) = cost_change
    {
        rule_stats::record_cost(txn, rule, cost_change, charge.at).await?;
    }
    for (dimension, name) in charge.list_total_keys() {
        let empty = Total::empty(charge.at, dimension, name);
        let mut total = txn.get(empty.key()).await?.unwrap_or(empty);
        if let Some(previous) = &previous {
            total.subtract(previous);
        }
        total.add(charge);
        txn.put(&total);
    }
    Ok(Some(cost_change.unwrap_or_default()))
}
