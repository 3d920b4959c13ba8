#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), beckon_functions::Error> {
    beckon_functions::consume(beckon_engine::ports::Queue::Decide).await
}
