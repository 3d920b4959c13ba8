//! Shared by the integration tests and the benchmark: provider fakes, an API client, and Beckon as a child process.

pub mod api_client;
pub mod cli_process;
pub mod fakes;
pub mod signing;

use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use tokio::task::AbortHandle;

/// A loopback server that stops when dropped.
pub struct LoopbackServer {
    pub url: String,
    task: AbortHandle,
}

impl LoopbackServer {
    /// Starts a provider fake whose calls pass through [`fakes::interceptor`].
    pub async fn start_intercepted(router: Router) -> Self {
        Self::start(router.layer(axum::middleware::from_fn(fakes::interceptor::intercept_request))).await
    }

    pub async fn start(router: Router) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
        Self { url, task: tokio::spawn(async { axum::serve(listener, router).await }).abort_handle() }
    }
}

impl Drop for LoopbackServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Polls `check` until it returns a value, for at most 180 seconds. For other processes, whose clock cannot be faked.
pub async fn wait_until<T>(description: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = tokio::time::Instant::now() + Duration::from_secs(180);
    loop {
        if let Some(value) = check().await {
            return value;
        }
        assert!(tokio::time::Instant::now() < deadline, "timed out after 180 s waiting until {description}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}
