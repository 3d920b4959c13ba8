//! The cost of model calls and jobs: charges and their monthly totals.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::Time;
use crate::config::resources::Settings;
use crate::origin::JobOrigin;
use crate::providers::Source;
use crate::ticket::Ticket;
use crate::util::string_enum::impl_string_enum;
use crate::util::text;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Usage {
    pub model: Option<String>,
    /// Cached tokens included.
    pub input_tokens: u32,
    pub output_tokens: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum CostCategory {
    /// Model calls for requests that a rule matched.
    Rules,
    Slack,
    Teams,
    Jobs,
    /// Evaluations and connection tests.
    Trials,
    /// Rules drafted from a brief.
    Drafts,
}

impl CostCategory {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    /// The category of a request's model calls. `chat_source` is `None` for a request on a ticket.
    pub fn for_request(chat_source: Option<Source>) -> Self {
        match chat_source {
            Some(Source::Slack) => Self::Slack,
            Some(_) => Self::Teams,
            None => Self::Rules,
        }
    }

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[derive(strum::Display, strum::IntoStaticStr, strum::VariantArray)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Dimension {
    Account,
    Lane,
    Workspace,
    Rule,
    Ticket,
}

impl_string_enum!(Dimension);

/// One model call, or one attempt of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Charge {
    /// Sorts by time.
    pub id: String,
    pub at: Time,
    #[serde(rename = "lane")]
    pub category: CostCategory,
    /// Such as `request 4: decide` or `job 9`.
    #[serde(rename = "what")]
    pub description: String,
    pub workspace: Option<String>,
    pub rule: Option<String>,
    pub ticket: Option<String>,
    #[serde(flatten)]
    pub usage: Usage,
    /// In US dollars. Null when the model has no price.
    pub cost: Option<f64>,
    /// How often it has been updated. A running job's charge follows the totals that its runner reports.
    #[serde(default)]
    pub revision: u32,
}

/// The work that a charge is attributed to.
pub struct CostAttribution<'a> {
    pub origin: &'a JobOrigin,
    pub workspace: Option<&'a String>,
    pub ticket: Option<&'a Ticket>,
}

impl Charge {
    pub fn new(
        id: String,
        at: Time,
        category: CostCategory,
        description: String,
        attribution: &CostAttribution<'_>,
        mut usage: Usage,
        settings: &Settings,
    ) -> Self {
        usage.model = usage.model.map(|model| text::to_single_line(&model, 200));
        let price = usage.model.as_ref().and_then(|model| settings.prices.get(model));
        let cost = price.map(|price| price.compute_cost(usage.input_tokens.into(), usage.output_tokens.into()));
        Self {
            id,
            at,
            category,
            description,
            workspace: attribution.workspace.cloned(),
            rule: attribution.origin.rule.clone(),
            ticket: attribution.ticket.map(|ticket| ticket.key.clone()),
            usage,
            cost,
            revision: 0,
        }
    }

    /// The next revision, with the usage and the cost of `update` where it has them.
    pub fn revise(&self, update: Self) -> Self {
        let usage = if update.usage == Usage::default() { self.usage.clone() } else { update.usage };
        Self { usage, cost: update.cost.or(self.cost), revision: self.revision + 1, ..self.clone() }
    }

    /// The dimension and name of each total that the charge adds to.
    pub fn list_total_keys(&self) -> impl Iterator<Item = (Dimension, &str)> {
        let keys = [
            (Dimension::Account, Some(Dimension::Account.as_str())),
            (Dimension::Lane, Some(self.category.as_str())),
            (Dimension::Workspace, self.workspace.as_deref()),
            (Dimension::Rule, self.rule.as_deref()),
            (Dimension::Ticket, self.ticket.as_deref()),
        ];
        keys.into_iter().filter_map(|(dimension, name)| Some((dimension, name?)))
    }
}

/// A month's charges for one cost category, workspace, rule or ticket, or for the account.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Total {
    /// Such as `2027-01`, in UTC.
    pub month: String,
    pub by: Dimension,
    pub name: String,
    pub charges: u64,
    /// The number of charges that had no price, and so are missing from `cost`.
    pub unpriced: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost: f64,
}

impl Total {
    pub fn empty(at: Time, by: Dimension, name: &str) -> Self {
        Self {
            month: at.format_month(),
            by,
            name: name.to_owned(),
            charges: 0,
            unpriced: 0,
            input_tokens: 0,
            output_tokens: 0,
            cost: 0.0,
        }
    }

    pub fn add(&mut self, charge: &Charge) {
        self.charges += 1;
        self.unpriced += u64::from(charge.cost.is_none());
        self.input_tokens += u64::from(charge.usage.input_tokens);
        self.output_tokens += u64::from(charge.usage.output_tokens);
        self.cost = add_costs(self.cost, charge.cost.unwrap_or(0.0));
    }

    /// Reverses [`Total::add`].
    pub fn subtract(&mut self, charge: &Charge) {
        self.charges = self.charges.saturating_sub(1);
        self.unpriced = self.unpriced.saturating_sub(u64::from(charge.cost.is_none()));
        self.input_tokens = self.input_tokens.saturating_sub(u64::from(charge.usage.input_tokens));
        self.output_tokens = self.output_tokens.saturating_sub(u64::from(charge.usage.output_tokens));
        self.cost = add_costs(self.cost, -charge.cost.unwrap_or(0.0)).max(0.0);
    }
}

/// Adds two amounts and rounds to a billionth of a dollar, which removes floating-point noise from totals.
pub fn add_costs(a: f64, b: f64) -> f64 {
    ((a + b) * 1e9).round() / 1e9
}
