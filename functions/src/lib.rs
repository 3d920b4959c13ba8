//! Initialization and the SQS event loop that the Lambda functions share.

use std::sync::Arc;

use aws_config::SdkConfig;
use aws_lambda_events::sqs::{SqsBatchResponse, SqsEvent, SqsMessage};
use beckon_aws::Stack;
use beckon_engine::ports::{IncomingMessage, Queue, SystemClock};
use beckon_engine::{Engine, Retention, RuntimeOptions};
pub use lambda_runtime::Error;
use lambda_runtime::{LambdaEvent, service_fn};
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::MakeWriter;
use tracing_subscriber::prelude::*;

/// Installs a global logger that writes each log record to `writer` as a JSON object.
pub fn init_logging(writer: impl for<'a> MakeWriter<'a> + Send + Sync + 'static) {
    // The SDK's INFO records would add CloudWatch cost to every cold start.
    let filter = Targets::new().with_target("beckon", Level::INFO).with_default(Level::WARN);
    let json_layer =
        tracing_subscriber::fmt::layer().json().flatten_event(true).with_target(false).with_span_list(false);
    tracing_subscriber::registry().with(json_layer.with_writer(writer)).with(filter).init();
}

/// Initializes logging and creates an engine on the stack's AWS resources.
pub async fn start_engine() -> Result<(Arc<Engine>, SdkConfig), Error> {
    init_logging(std::io::stdout);
    let sdk = beckon_aws::create_sdk_config_loader().load().await;
    let ports = Stack::from_env()?.create_ports(&sdk, Arc::new(SystemClock));
    Ok((Engine::new(ports, RuntimeOptions::AWS, Retention::from_env()?), sdk))
}

/// A batch with a message that has been received more often than this is handled one message at a time.
const MAX_BATCHED_RECEIVES: u32 = 2;

fn get_receive_count(record: &SqsMessage) -> u32 {
    record.attributes.get("ApproximateReceiveCount").and_then(|count| count.parse().ok()).unwrap_or(1)
}

/// Handles the SQS batches of `queue`, and reports the messages that failed as a partial batch response.
pub async fn run_queue_consumer(queue: Queue) -> Result<(), Error> {
    let (engine, _) = start_engine().await?;
    lambda_runtime::run(service_fn(|event: LambdaEvent<SqsEvent>| async {
        let records = event.payload.records;
        let may_contain_poison = records.iter().any(|record| get_receive_count(record) > MAX_BATCHED_RECEIVES);
        let split_record = |record: SqsMessage| {
            let receipt = record.receipt_handle.unwrap_or_default();
            (record.message_id.unwrap_or_default(), IncomingMessage { receipt, body: record.body.unwrap_or_default() })
        };
        let (message_ids, batch): (Vec<_>, Vec<_>) = records.into_iter().map(split_record).unzip();
        let finished = if may_contain_poison {
            engine.consumer().consume_individually(queue, &batch).await
        } else {
            engine.consumer().consume(queue, &batch).await
        };
        let mut response = SqsBatchResponse::default();
        for (message_id, _) in message_ids.into_iter().zip(finished).filter(|(_, finished)| !finished) {
            response.add_failure(message_id);
        }
        Ok::<_, Error>(response)
    }))
    .await
}
