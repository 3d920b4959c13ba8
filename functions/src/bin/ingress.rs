//! The Lambda function that verifies and enqueues webhooks. It is deployed once for each source.

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), beckon_functions::Error> {
    let (engine, _) = beckon_functions::start_engine().await?;
    lambda_http::run(beckon_api::build_webhook_router(engine)).await
}
