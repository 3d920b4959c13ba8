//! The token counts in Claude Code's `assistant` events, which arrive long before its total.

use std::collections::HashMap;

use beckon_domain::job::ExecutionPlan;
use beckon_domain::spend::Usage;
use serde_json::Value;

use crate::execution::spend::{Spend, find_price};

/// The price of a cache read as a share of the input price. Most of a long conversation is cache reads, so the full
/// price would exceed the final cost several times, and a cap would stop the job early.
const CACHE_READ_PRICE_FACTOR: f64 = 0.1;

#[derive(Default)]
struct MessageUsage {
    model: Option<String>,
    uncached_input_tokens: u32,
    cache_read_tokens: u32,
    output_tokens: u32,
}

/// By message id: each content block of a message is an event that repeats the message's usage so far.
#[derive(Default)]
pub struct StreamedUsage(HashMap<String, MessageUsage>);

impl StreamedUsage {
    pub fn record(&mut self, message: &Value) {
        let usage = &message["usage"];
        if !usage.is_object() {
            return;
        }
        let id = message["id"].as_str().map_or_else(|| self.0.len().to_string(), str::to_owned);
        let entry = self.0.entry(id).or_default();
        let uncached_input_tokens = sum_tokens(&[&usage["input_tokens"], &usage["cache_creation_input_tokens"]]);
        *entry = MessageUsage {
            model: message["model"].as_str().map(str::to_owned),
            uncached_input_tokens: entry.uncached_input_tokens.max(uncached_input_tokens),
            cache_read_tokens: entry.cache_read_tokens.max(sum_tokens(&[&usage["cache_read_input_tokens"]])),
            output_tokens: entry.output_tokens.max(sum_tokens(&[&usage["output_tokens"]])),
        };
    }

    /// `None` before the first token. A message whose model has no price gets that of `session_model`.
    pub fn get_spend(&self, plan: &ExecutionPlan, session_model: Option<&str>) -> Option<Spend> {
        let mut usage = Usage { model: session_model.map(str::to_owned), ..Usage::default() };
        let mut cost = None;
        for message in self.0.values() {
            let input_tokens = message.uncached_input_tokens.saturating_add(message.cache_read_tokens);
            usage.input_tokens = usage.input_tokens.saturating_add(input_tokens);
            usage.output_tokens = usage.output_tokens.saturating_add(message.output_tokens);
            let priced_model = message.model.as_deref().filter(|model| plan.prices.contains_key(*model));
            if let Some(price) = find_price(plan, priced_model.or(session_model)) {
                let weighted_input_tokens = f64::from(message.uncached_input_tokens)
                    + f64::from(message.cache_read_tokens) * CACHE_READ_PRICE_FACTOR;
                let message_cost = price.compute_cost(weighted_input_tokens, message.output_tokens.into());
                cost = Some(beckon_domain::spend::add_costs(cost.unwrap_or_default(), message_cost));
            }
        }
        (usage.input_tokens > 0 || usage.output_tokens > 0).then_some(Spend { cost, usage: Some(usage) })
    }
}

/// The sum of those `counts` that are non-negative integers, saturating at `u32::MAX`.
pub fn sum_tokens(counts: &[&Value]) -> u32 {
    let total = counts.iter().filter_map(|count| count.as_u64()).fold(0, u64::saturating_add);
    total.try_into().unwrap_or(u32::MAX)
}
