//! The Lambda function that serves the admin API and the console.

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), beckon_functions::Error> {
    let (engine, sdk) = beckon_functions::start_engine().await?;
    let admin_token = beckon_aws::get_secret(&sdk, &beckon_aws::require_env_var("BECKON_ADMIN_SECRET")?).await?;
    engine.resources().seed_defaults().await?;
    engine.tokens().adopt_first_token(admin_token.trim()).await?;
    lambda_http::run(beckon_console::add_console_routes(beckon_api::build_admin_router(engine.clone()), engine)).await
}
