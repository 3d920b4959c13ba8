//! What an attempt has cost so far, over all of its steps.

use std::cell::RefCell;

use beckon_domain::config::resources::Price;
use beckon_domain::job::{ExecutionPlan, JobResult};
use beckon_domain::spend::{self, Usage};
use serde_json::Value;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Spend {
    /// In US dollars.
    pub cost: Option<f64>,
    pub usage: Option<Usage>,
}

impl Spend {
    /// The valid `cost` and `usage` of a result, whatever its other fields hold.
    pub fn from_result_json(result: &Value) -> Self {
        let cost = result["cost"].as_f64().filter(|cost| JobResult::COST_RANGE.contains(cost));
        Self { cost, usage: serde_json::from_value(result["usage"].clone()).ok() }
    }

    /// Prices `usage` if there is no `cost`. The server could not do so for one step of a total that has a cost.
    pub fn with_price(self, plan: &ExecutionPlan) -> Self {
        let price_usage = |usage: &Usage| {
            let price = find_price(plan, usage.model.as_deref())?;
            Some(price.compute_cost(usage.input_tokens.into(), usage.output_tokens.into()))
        };
        Self { cost: self.cost.or_else(|| self.usage.as_ref().and_then(price_usage)), ..self }
    }

    fn add(self, later: Self) -> Self {
        let add_usage = |earlier: Usage, later: Usage| Usage {
            input_tokens: earlier.input_tokens.saturating_add(later.input_tokens),
            output_tokens: earlier.output_tokens.saturating_add(later.output_tokens),
            model: later.model.or(earlier.model),
        };
        Self {
            cost: self.cost.into_iter().chain(later.cost).reduce(spend::add_costs),
            usage: self.usage.into_iter().chain(later.usage).reduce(add_usage),
        }
    }
}

/// The price of `model`, or else that of the session's model.
pub fn find_price(plan: &ExecutionPlan, model: Option<&str>) -> Option<Price> {
    model.and_then(|model| plan.prices.get(model)).copied().or(plan.price)
}

/// One entry for each process that the attempt has run.
#[derive(Default)]
pub struct SpendMeter(RefCell<Vec<Spend>>);

impl SpendMeter {
    pub fn push(&self, spend: Spend) {
        self.0.borrow_mut().push(spend);
    }

    /// Replaces the last entry with the running total of its process.
    pub fn update_last(&self, spend: Spend) {
        if let Some(last) = self.0.borrow_mut().last_mut() {
            *last = spend;
        }
    }

    /// Within the limits that the server accepts.
    pub fn get_total(&self) -> Spend {
        let mut total = self.0.borrow().iter().cloned().fold(Spend::default(), Spend::add);
        total.cost = total.cost.map(|cost| cost.min(*JobResult::COST_RANGE.end()));
        if let Some(model) = total.usage.as_mut().and_then(|usage| usage.model.as_mut()) {
            beckon_domain::util::text::truncate(model, 200);
        }
        total
    }
}
