//! The local server: the engine on SQLite, its background tasks, the API and the console in one process.

mod activity;
mod connections;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use beckon_engine::ports::{Ports, SystemClock};
use beckon_engine::{Engine, Retention, RuntimeOptions};
use beckon_local::{LocalBackend, Smtp};
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

/// How long requests in progress can continue after the background tasks have stopped.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(10);

pub struct LocalServer {
    pub engine: Arc<Engine>,
    pub url: String,
    backend: LocalBackend,
    listener: TcpListener,
}

impl LocalServer {
    /// Opens the data, binds `address` and seeds the default resources. Requests are served by [`Self::run`].
    pub async fn open(data_directory: &Path, address: &str, smtp: Option<Smtp>) -> Result<Self> {
        let backend = LocalBackend::open(data_directory, Arc::new(SystemClock))?;
        let listener = TcpListener::bind(address)
            .await
            .with_context(|| format!("cannot listen on {address}; choose a free HOST:PORT with --listen"))?;
        let url = format!("http://{}", listener.local_addr()?);
        let mailer = smtp.map(|smtp| Arc::new(smtp) as _);
        let ports = Ports { mailer, ..backend.get_ports() };
        let engine = Engine::new(ports, RuntimeOptions::LOCAL, Retention::from_env()?);
        engine.resources().seed_defaults().await?;
        Ok(Self { engine, url, backend, listener })
    }

    pub async fn run(self, shutdown: CancellationToken) -> Result<()> {
        let Self { engine, backend, listener, .. } = self;
        let router = beckon_console::add_console_routes(beckon_api::build_full_router(engine.clone()), engine.clone());
        // Converts each handler to a route now, which would otherwise happen for each request.
        let serving = connections::serve_connections(listener, router.with_state(()), shutdown.clone());
        let background_tasks_then_timeout = async {
            backend.run_background_tasks(engine.clone(), shutdown).await;
            engine.leases().end_long_polls();
            tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
        };
        tokio::select! {
            () = serving => Ok(()),
            () = background_tasks_then_timeout => Ok(()),
        }
    }
}
