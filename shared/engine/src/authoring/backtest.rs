//! Backtests: what a rule would have done for the retained deliveries.

use std::sync::Arc;
use std::time::Instant;

use beckon_api_types::authoring::BacktestRequest;
use beckon_api_types::common::ListQuery;
use beckon_domain::authoring::backtest::{Backtest, BacktestRunner, BacktestState};
use beckon_domain::config::resources::{Action, Rule};
use beckon_domain::delivery::Delivery;
use beckon_domain::id::{format_time_prefix, is_delivery_id};
use beckon_domain::providers::Source;
use beckon_domain::util::time::days;
use beckon_domain::util::validation::{require, require_identifier_length, require_value};
use beckon_domain::{Time, ValidationError};
use serde::{Deserialize, Serialize};

use super::draft_config::DraftConfig;
use crate::Result;
use crate::deliveries::DeliveryStore;
use crate::format::to_json;
use crate::jobs::JobService;
use crate::playbooks::RunService;
use crate::ports::Range;
use crate::storage::pagination::PAGE_TIME_LIMIT;
use crate::storage::{Db, Partition, decode, keys};

const DEFAULT_DAYS: u32 = 14;
const READ_BATCH_SIZE: usize = 1000;
/// How many of the latest jobs or runs the cost estimate considers.
const COST_SAMPLE_SIZE: usize = 200;

/// The blob that carries a backtest's state from one page to the next.
#[derive(Default, Serialize, Deserialize)]
pub struct SavedPage {
    state: BacktestState,
    /// The id of the previous page's blob. It is deleted when this one is read, so only the latest page can be retried.
    previous_id: Option<String>,
}

/// Its text form is `{delivery_id}` or `{delivery_id}.{page_id}`.
struct BacktestCursor {
    delivery_id: String,
    /// The id of a [`SavedPage`].
    page_id: Option<String>,
}

impl BacktestCursor {
    fn parse(text: &str) -> Self {
        match text.split_once('.') {
            Some((delivery_id, page_id)) => {
                Self { delivery_id: delivery_id.to_owned(), page_id: Some(page_id.to_owned()) }
            }
            None => Self { delivery_id: text.to_owned(), page_id: None },
        }
    }
}

pub struct BacktestService {
    pub(crate) db: Db,
    pub(crate) deliveries: Arc<DeliveryStore>,
    pub(crate) jobs: Arc<JobService>,
    pub(crate) runs: Arc<RunService>,
}

impl BacktestService {
    /// Returns one page of results. The first page also has the scheduled times and the cost estimate.
    pub async fn run_backtest(&self, request: BacktestRequest) -> Result<Backtest> {
        let day_count = self.validate_request(&request)?;
        let saved_config = self.db.load_config().await?;
        let deadline = Instant::now() + PAGE_TIME_LIMIT;
        let now = self.db.now();
        let from = now - days(day_count.into());
        let DraftConfig { config, rule_name } = DraftConfig::new(&saved_config, request.rule, request.file.as_ref())?;
        let name =
            rule_name.ok_or_else(|| ValidationError::new("rule", "is required, unless the file has just one"))?;
        let rule = &config.rules[&name].spec;

        let cursor = request.cursor.as_deref().map(BacktestCursor::parse);
        let page_id = cursor.as_ref().and_then(|cursor| cursor.page_id.clone());
        let state = self.load_state(page_id.as_deref()).await?;
        let differs_from_saved = request.file.is_some() || !rule.enabled || rule.shadow;
        let mut runner = BacktestRunner::new(&name, &config, differs_from_saved.then_some(&saved_config), state);
        if cursor.is_none() {
            runner.process_scheduled_times(from, now);
            let costs = self.list_recent_costs(&name, &rule.action).await?;
            runner.result.past_runs = costs.len() as u64;
            runner.result.cost_each = (!costs.is_empty()).then(|| costs.iter().sum::<f64>() / costs.len() as f64);
        }

        let sources = list_event_sources(rule, saved_config.rules.get(&name).map(|saved| &saved.spec));
        let after = cursor.map_or_else(|| format_time_prefix(from.max(Time::default())), |cursor| cursor.delivery_id);
        let limit = request.limit.unwrap_or(usize::MAX);
        let mut next = self.process_deliveries(&mut runner, &sources, after, limit, deadline).await?;
        let (mut result, state) = runner.finish_page();
        if let Some(cursor) = next.as_mut().filter(|_| !state.is_empty()) {
            let saved_page_id = self.db.new_id();
            let page = SavedPage { state, previous_id: page_id };
            self.db.blobs().put(&keys::backtest_blob_name(&saved_page_id), to_json(&page).into()).await?;
            *cursor = format!("{cursor}.{saved_page_id}");
        }
        result.days = day_count;
        result.next = next;
        result.update_cost_estimate();
        Ok(result)
    }

    /// Returns the number of days to cover.
    fn validate_request(&self, request: &BacktestRequest) -> Result<u32, ValidationError> {
        let retained_days = self.db.retention().delivery_days();
        let day_count = request.days.unwrap_or(retained_days.min(DEFAULT_DAYS));
        let problem = format!("use 1 to {retained_days}, which is how long events are kept");
        require_value((1..=retained_days).contains(&day_count), "days", day_count, &problem)?;
        require(request.limit != Some(0), "limit", "use 1 or more")?;
        require_identifier_length("cursor", request.cursor.as_deref())?;
        Ok(day_count)
    }

    /// Reads up to `limit` deliveries past the id `after`, and passes those from `sources` to `runner`. Returns the id
    /// to continue after, if deliveries may remain.
    async fn process_deliveries(
        &self,
        runner: &mut BacktestRunner,
        sources: &[Source],
        mut after: String,
        mut limit: usize,
        deadline: Instant,
    ) -> Result<Option<String>> {
        if sources.is_empty() {
            return Ok(None);
        }
        while limit > 0 && Instant::now() < deadline {
            let batch_size = limit.min(READ_BATCH_SIZE);
            limit -= batch_size;
            let range = Range { after: Some(after), ..Range::new(Partition::Delivery, batch_size) };
            let items = self.db.store().range(range).await?;
            for item in &items {
                let delivery: Delivery = decode(item)?;
                if sources.contains(&delivery.source) {
                    let delivery = self.deliveries.load_full_delivery(delivery).await?;
                    if let Some(event) = &delivery.event {
                        runner.process_event(&delivery, event);
                    }
                }
            }
            let Some(last) = items.get(batch_size - 1) else { return Ok(None) };
            after = last.key.sort.clone();
        }
        Ok(Some(after))
    }

    async fn load_state(&self, page_id: Option<&str>) -> Result<BacktestState> {
        let Some(id) = page_id else { return Ok(BacktestState::default()) };
        // A page id has the format of a delivery id.
        let blob = if is_delivery_id(id) { self.db.blobs().get(&keys::backtest_blob_name(id)).await? } else { None };
        let page = blob
            .and_then(|json| serde_json::from_slice::<SavedPage>(&json).ok())
            .ok_or_else(|| ValidationError::new("cursor", "is not the latest `next` of a backtest; start it again"))?;
        if let Some(previous_id) = &page.previous_id {
            self.db.blobs().delete_prefix(&keys::backtest_blob_name(previous_id)).await?;
        }
        Ok(page.state)
    }

    /// The recent costs of the workflow or playbook of `action`: under `rule` if it has any, or else under all rules.
    async fn list_recent_costs(&self, rule: &str, action: &Action) -> Result<Vec<f64>> {
        let costs = self.list_costs(Some(rule), action).await?;
        if costs.is_empty() { self.list_costs(None, action).await } else { Ok(costs) }
    }

    async fn list_costs(&self, rule: Option<&str>, action: &Action) -> Result<Vec<f64>> {
        let query = ListQuery { rule: rule.map(str::to_owned), limit: Some(COST_SAMPLE_SIZE), ..ListQuery::default() };
        if let Some(workflow) = &action.workflow {
            let jobs = self.jobs.list_jobs(&query).await?.items.into_iter();
            let finished_jobs = jobs.filter(|job| job.workflow == *workflow && job.finished_at.is_some());
            return Ok(finished_jobs.filter_map(|job| job.cost).collect());
        }
        let runs = self.runs.list_runs(&query).await?.items.into_iter();
        Ok(runs
            .filter(|run| run.finished_at.is_some() && run.cost > 0.0)
            .filter(|run| action.playbook.as_ref().is_none_or(|playbook| run.playbook == *playbook))
            .map(|run| run.cost)
            .collect())
    }
}

/// The sources whose deliveries the tested or the saved version of a rule could match.
fn list_event_sources(tested: &Rule, saved: Option<&Rule>) -> Vec<Source> {
    let triggers = tested.triggers.iter().chain(saved.into_iter().flat_map(|rule| &rule.triggers));
    triggers.map(|trigger| trigger.source).filter(|source| source.has_deliveries()).collect()
}
