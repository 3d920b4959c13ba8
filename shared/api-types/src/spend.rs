//! Charges and their monthly totals.

use beckon_domain::Time;
use beckon_domain::spend::{Charge, CostCategory, Dimension, Total, Usage};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SpendQuery {
    /// The dimension to group by. Defaults to `lane`, the cost category.
    #[param(inline)]
    pub by: Option<Dimension>,
    /// Such as `2027-01`. Defaults to the current month.
    pub month: Option<String>,
    pub limit: Option<usize>,
    pub cursor: Option<String>,
}

/// The cost of one model call, or of one attempt of a job.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Charge)]
pub struct ChargeView {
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
    /// In US dollars. Null if the model has no price.
    pub cost: Option<f64>,
    /// The number of updates. A running job's charge is updated with the totals that its runner reports.
    #[serde(default)]
    pub revision: u32,
}

impl From<Charge> for ChargeView {
    fn from(charge: Charge) -> Self {
        Self {
            id: charge.id,
            at: charge.at,
            category: charge.category,
            description: charge.description,
            workspace: charge.workspace,
            rule: charge.rule,
            ticket: charge.ticket,
            usage: charge.usage,
            cost: charge.cost,
            revision: charge.revision,
        }
    }
}

/// One month's charges for a cost category, workspace, rule or ticket, or for the account.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = SpendTotal)]
pub struct SpendTotalView {
    /// Such as `2027-01`, in UTC.
    pub month: String,
    pub by: Dimension,
    pub name: String,
    /// The number of charges.
    pub charges: u64,
    /// The number of charges that have no price, and so are not included in `cost`.
    pub unpriced: u64,
    pub input_tokens: u64,
    pub output_tokens: u64,
    pub cost: f64,
}

impl From<Total> for SpendTotalView {
    fn from(total: Total) -> Self {
        Self {
            month: total.month,
            by: total.by,
            name: total.name,
            charges: total.charges,
            unpriced: total.unpriced,
            input_tokens: total.input_tokens,
            output_tokens: total.output_tokens,
            cost: total.cost,
        }
    }
}
