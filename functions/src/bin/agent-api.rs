//! The Lambda function that serves the runner protocol under `/v1/agent`.

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), beckon_functions::Error> {
    let (engine, _) = beckon_functions::start_engine().await?;
    lambda_http::run(beckon_api::build_runner_router(engine)).await
}
