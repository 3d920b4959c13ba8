//! The Lambda function that consumes the events queue and matches events against rules.

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), beckon_functions::Error> {
    beckon_functions::run_queue_consumer(beckon_engine::ports::Queue::Events).await
}
