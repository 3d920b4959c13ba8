//! The log lines that trace one delivery through every function. They contain ids, and never user content.
//!
//! The metric filters in `template.yaml` and `beckon audit` match these messages and fields.

use beckon_domain::delivery::Delivery;
use beckon_domain::id::{DeliveryId, JobId};
use beckon_domain::job::Job;
use beckon_domain::states::JobState;
use serde::{Deserialize, Serialize};
use tracing::Instrument;

/// The delivery that caused an effect.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct TraceContext {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub delivery: Option<DeliveryId>,
    /// The message group of the effect's queue message, so that one busy connection cannot delay the others.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub connection: Option<String>,
}

tokio::task_local! {
    static TRACE_CONTEXT: TraceContext;
}

impl TraceContext {
    pub fn from_delivery(delivery: &Delivery) -> Self {
        Self { delivery: Some(delivery.id.clone()), connection: Some(delivery.connection.clone()) }
    }

    pub fn current() -> Self {
        TRACE_CONTEXT.try_with(Self::clone).unwrap_or_default()
    }

    /// Runs `future` in a span with the delivery's id. The effects that it commits inherit this context.
    pub async fn scope<T>(self, future: impl Future<Output = T>) -> T {
        let span = tracing::info_span!("effect", delivery = self.delivery.as_deref());
        TRACE_CONTEXT.scope(self, future).instrument(span).await
    }
}

pub fn log_accepted(delivery: &Delivery) {
    tracing::info!(delivery = delivery.id.as_str(), connection = delivery.connection, "accepted");
}

pub fn log_evaluated(Delivery { id, state, outcomes, .. }: &Delivery) {
    let rules: Vec<_> = outcomes.iter().map(|outcome| format!("{}:{}", outcome.rule, outcome.reason)).collect();
    let rules = (!rules.is_empty()).then(|| rules.join(" "));
    tracing::info!(delivery = id.as_str(), state = state.as_str(), rules, "settled");
}

/// A job's state transition, which is logged after its transaction commits.
pub struct JobStateChange {
    job_id: JobId,
    state: JobState,
    delivery_id: Option<DeliveryId>,
}

impl JobStateChange {
    pub fn from_job(job: &Job) -> Self {
        Self { job_id: job.id, state: job.state, delivery_id: job.spec.origin.delivery.clone() }
    }

    pub fn log(self) {
        tracing::info!(
            delivery = self.delivery_id.as_deref(),
            job = Into::<u64>::into(self.job_id),
            state = self.state.as_str(),
            "job"
        );
    }
}
