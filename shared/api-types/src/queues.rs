//! Queue depths and dead letters.

use beckon_domain::Time;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    ToSchema,
    strum::Display,
    strum::IntoStaticStr,
    strum::VariantArray
)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum QueueName {
    Events,
    Work,
    /// Effects that wait on a model call.
    Decide,
}

impl QueueName {
    pub const ALL: &[Self] = <Self as strum::VariantArray>::VARIANTS;

    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct QueueDepth {
    /// Messages that are waiting or in flight.
    pub pending: u64,
    /// Dead letters, counted up to 1,000.
    pub dead: u64,
}

/// A queue message that could not be processed.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = DeadLetter)]
pub struct DeadLetterView {
    pub id: String,
    pub queue: QueueName,
    pub at: Time,
    pub error: String,
    /// The start of the message body.
    pub excerpt: String,
}
