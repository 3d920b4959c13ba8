//! The accept loop. It closes connections that time out, and keeps their number within the file descriptor limit.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::io::ErrorKind;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::{AbortHandle, Id, JoinSet};
use tokio::time::MissedTickBehavior;
use tokio_util::sync::CancellationToken;
use tower::ServiceExt;

use super::activity::{Activity, Phase, TrackedBody, TrackedSocket};

const MAX_CONNECTIONS: u64 = 2048;
/// File descriptors left for the data files and for calls to providers.
const RESERVED_DESCRIPTORS: u64 = 256;
/// The read buffer of one connection, and so the limit on a request's headers.
const MAX_BUFFER_BYTES: usize = 32 << 10;
const ACCEPT_RETRY_DELAY: Duration = Duration::from_millis(20);
const WARNING_INTERVAL_SECONDS: u64 = 60;

struct OpenConnection {
    activity: Arc<Activity>,
    task: AbortHandle,
    sequence_number: u64,
}

#[derive(Default)]
struct Connections {
    tasks: JoinSet<()>,
    open: HashMap<Id, OpenConnection>,
    accepted_count: u64,
    uptime: Arc<AtomicU64>,
    last_warning_at: Option<u64>,
}

/// Serves `router` until `stop`, and then until the requests in progress have finished.
pub async fn serve_connections(listener: TcpListener, router: Router, stop: CancellationToken) {
    let mut connections = Connections::default();
    let max_connections = configure_connection_limit();
    let mut each_second = tokio::time::interval(Duration::from_secs(1));
    // Time in which the process was suspended does not count against clients.
    each_second.set_missed_tick_behavior(MissedTickBehavior::Delay);
    loop {
        // A connection counts until its task has ended, since its descriptor is open until then.
        let can_accept = connections.tasks.len() <= max_connections;
        tokio::select! {
            biased;
            () = stop.cancelled() => break,
            Some(ended) = connections.tasks.join_next_with_id() => {
                connections.open.remove(&ended.map_or_else(|error| error.id(), |(id, ())| id));
            }
            _ = each_second.tick() => connections.close_timed_out(),
            accepted = listener.accept(), if can_accept => match accepted {
                Ok((socket, _)) => {
                    if connections.open.len() >= max_connections {
                        connections.evict_one(&format!("the limit of {max_connections} open connections is reached"));
                    }
                    connections.spawn_connection(socket, router.clone(), stop.child_token());
                }
                Err(error) if matches!(error.kind(), ErrorKind::ConnectionAborted | ErrorKind::ConnectionReset) => {}
                Err(error) => {
                    connections.evict_one(&format!("could not accept a connection: {error}"));
                    tokio::time::sleep(ACCEPT_RETRY_DELAY).await;
                }
            },
        }
    }
    drop(listener);
    while connections.tasks.join_next().await.is_some() {}
}

/// Raises the soft limit on file descriptors as far as is needed and allowed. Returns the connection limit.
fn configure_connection_limit() -> usize {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let required = (MAX_CONNECTIONS + RESERVED_DESCRIPTORS).min(maximum.unwrap_or(u64::MAX));
    let descriptor_limit = match current {
        Some(current) if current < required => {
            setrlimit(Resource::Nofile, Rlimit { current: Some(required), maximum }).map_or(current, |()| required)
        }
        _ => required,
    };
    (descriptor_limit - RESERVED_DESCRIPTORS.min(descriptor_limit / 2)) as usize
}

impl Connections {
    fn spawn_connection(&mut self, socket: TcpStream, router: Router, stop: CancellationToken) {
        let activity = Activity::new(self.uptime.clone());
        let task =
            self.tasks.spawn(serve_connection(TrackedSocket { socket, activity: activity.clone() }, router, stop));
        self.accepted_count += 1;
        self.open.insert(task.id(), OpenConnection { activity, task, sequence_number: self.accepted_count });
    }

    /// Called once a second.
    fn close_timed_out(&mut self) {
        self.uptime.fetch_add(1, Ordering::Relaxed);
        let timed_out = self.open.extract_if(|_, connection| {
            let (phase, elapsed_seconds) = connection.activity.get_phase();
            phase.is_timed_out(elapsed_seconds)
        });
        for (_, connection) in timed_out {
            connection.task.abort();
        }
    }

    /// Closes the connection that has waited longest for its client, but never one with a request being handled.
    fn evict_one(&mut self, cause: &str) {
        let now = self.uptime.load(Ordering::Relaxed);
        if self.last_warning_at.is_none_or(|warned_at| now >= warned_at + WARNING_INTERVAL_SECONDS) {
            self.last_warning_at = Some(now);
            tracing::warn!("{cause}; closing the connections that have waited longest for their clients");
        }
        let candidates = self.open.iter().filter_map(|(id, connection)| {
            let (phase, seconds) = connection.activity.get_phase();
            (phase != Phase::Handling).then_some((*id, (seconds, Reverse(connection.sequence_number))))
        });
        let victim_id = candidates.max_by_key(|(_, rank)| *rank).map(|(id, _)| id);
        if let Some(victim) = victim_id.and_then(|id| self.open.remove(&id)) {
            victim.task.abort();
        }
    }
}

async fn serve_connection(socket: TrackedSocket, router: Router, stop: CancellationToken) {
    let _ = socket.socket.set_nodelay(true);
    let activity = socket.activity.clone();
    let service = service_fn(|request: hyper::Request<_>| {
        activity.set_phase(Phase::Handling);
        let response = router.clone().oneshot(request.map(|body| TrackedBody { body, activity: activity.clone() }));
        let activity = &activity;
        async move { response.await.inspect(|_| activity.set_phase(Phase::Idle)) }
    });
    let mut builder = http1::Builder::new();
    builder.header_read_timeout(None).max_buf_size(MAX_BUFFER_BYTES);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    // An error here is the client's: a malformed request, or a connection that it closed.
    if stop.run_until_cancelled(connection.as_mut()).await.is_none() {
        connection.as_mut().graceful_shutdown();
        let _ = connection.await;
    }
}
