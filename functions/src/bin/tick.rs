//! The Lambda function that runs each minute and enqueues the work that is due.

use lambda_runtime::{LambdaEvent, service_fn};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), beckon_functions::Error> {
    let (engine, _) = beckon_functions::start_engine().await?;
    lambda_runtime::run(service_fn(|_: LambdaEvent<serde_json::Value>| async {
        engine.ticker().tick().await.map_err(|error| error.to_string())
    }))
    .await
}
