//! Beckon inside the test process, where the test controls when queues are consumed and when the clock advances.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::response::Response;
use beckon_domain::Time;
use beckon_domain::uptime::Uptime;
use beckon_engine::ports::{Clock, IncomingMessage, Item, Key, Ports, Queue, QueueSide, Queues};
use beckon_engine::{BackupRecord, Engine, FORMAT, Partition, Retention, RuntimeOptions, lock};
use beckon_local::{LocalBackend, Smtp};
use beckon_tests::LoopbackServer;
use beckon_tests::api_client::ApiClient;
use beckon_tests::cli_process::ADMIN_TOKEN;
use serde_json::Value;
use tempfile::TempDir;
use tower::ServiceExt;

use super::aws::{FakeAws, ROOT_ROLE};
use super::fault_injection::{FaultInjector, InjectedBug};

/// The Lambda functions' roles, as named in `template.yaml`.
const ROLES: [&str; 7] = ["Ingress", "Matcher", "Worker", "Decide", "Tick", "Api", "AgentApi"];
/// How often a request, batch or tick is attempted while injected faults make it fail.
const MAX_ATTEMPTS: usize = 4;

/// A clock that only moves when the test moves it.
pub struct FakeClock(Mutex<Time>);

impl FakeClock {
    pub fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new("2027-01-04T09:00:00Z".parse().unwrap())))
    }

    pub fn advance(&self, duration: Duration) {
        let mut now = lock(&self.0);
        *now = *now + duration;
    }

    pub fn rewind(&self, duration: Duration) {
        let mut now = lock(&self.0);
        *now = *now - duration;
    }
}

impl Clock for FakeClock {
    fn now(&self) -> Time {
        *lock(&self.0)
    }
}

pub enum Backend {
    Local(LocalBackend, TempDir),
    Aws(FakeAws),
}

impl Backend {
    pub async fn start_local(clock: Arc<FakeClock>) -> Self {
        let data_directory = super::data_directory::create_data_directory();
        Self::Local(LocalBackend::open(data_directory.path(), clock).unwrap(), data_directory)
    }

    pub async fn start_on_aws(clock: Arc<FakeClock>) -> Self {
        Self::Aws(FakeAws::start(clock).await)
    }

    pub async fn get_ports(&self, role: &str) -> Ports {
        match self {
            Self::Local(local, _) => local.get_ports(),
            Self::Aws(aws) => aws.get_ports(role).await,
        }
    }

    async fn get_ports_with_smtp(&self, smtp_url: &str) -> Ports {
        Ports { mailer: Some(Arc::new(Smtp::new(smtp_url).unwrap())), ..self.get_ports(ROOT_ROLE).await }
    }
}

/// The in-memory state of one Lambda function.
struct Function {
    engine: Arc<Engine>,
    router: OnceLock<Router>,
}

impl Function {
    fn new(engine: Arc<Engine>) -> Arc<Self> {
        Arc::new(Self { engine, router: OnceLock::new() })
    }

    fn get_router(&self, role: &str) -> Router {
        let engine = self.engine.clone();
        let build_router = || match role {
            "Ingress" => beckon_api::build_webhook_router(engine),
            "AgentApi" => beckon_api::build_runner_router(engine),
            _ => beckon_console::add_console_routes(beckon_api::build_admin_router(engine.clone()), engine),
        };
        self.router.get_or_init(build_router).clone()
    }
}

struct Invocation<T> {
    output: T,
    /// Whether an injected fault made any call fail during the invocation.
    has_injected_failure: bool,
    /// Whether the process crashed in a provider call, before it had committed or sent anything. The handler may then
    /// report a provider error, although a crashed process returns no response.
    has_crashed_in_provider_call: bool,
}

/// Stands in for API Gateway and Lambda: routes requests, invokes functions and restarts them after a crash.
struct Runtime {
    functions: Mutex<HashMap<&'static str, Arc<Function>>>,
    fault_injector: Option<Arc<FaultInjector>>,
    /// The ids in every 200 response to a webhook.
    accepted_delivery_ids: Mutex<Vec<Value>>,
}

impl Runtime {
    fn get_function(&self, role: &str) -> Arc<Function> {
        lock(&self.functions)[role].clone()
    }

    async fn invoke<T>(&self, role: &'static str, handler: impl Future<Output = T>) -> Invocation<T> {
        let Some(injector) = &self.fault_injector else {
            return Invocation {
                output: handler.await,
                has_injected_failure: false,
                has_crashed_in_provider_call: false,
            };
        };
        let initial_failure_count = injector.lock_state().failure_count;
        let initial_applied_count = injector.lock_state().applied_count;
        let guard = injector.begin_invocation(role);
        let output = handler.await;
        drop(guard);
        let is_in_provider_call = injector.is_crashed_in_provider_call();
        let has_crashed = injector.restart().await;
        // A new engine has empty caches, as a new process has. The other roles keep theirs because they generate ids,
        // and the ids of two engines are unordered while the clock stands still.
        if has_crashed && ["Matcher", "Tick"].contains(&role) {
            let engine = Engine::new(injector.get_ports(), RuntimeOptions::LOCAL, Retention::default());
            lock(&self.functions).insert(role, Function::new(engine));
        }
        let state = injector.lock_state();
        Invocation {
            output,
            has_injected_failure: state.failure_count > initial_failure_count,
            has_crashed_in_provider_call: is_in_provider_call && state.applied_count == initial_applied_count,
        }
    }

    /// Retries a request that a crash has interrupted or an injected fault has made fail, as a real client would.
    async fn handle_request(&self, request: Request) -> Response {
        let role = match request.uri().path() {
            path if path.starts_with("/hooks/") => "Ingress",
            path if path.starts_with("/v1/agent/") => "AgentApi",
            _ => "Api",
        };
        let (parts, body) = request.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let mut attempt_count = 0;
        let response = loop {
            let request = Request::from_parts(parts.clone(), Body::from(body.clone()));
            let invocation = self.invoke(role, self.get_function(role).get_router(role).oneshot(request)).await;
            let response = invocation.output.unwrap();
            attempt_count += 1;
            let should_retry = invocation.has_crashed_in_provider_call
                || (invocation.has_injected_failure && response.status().is_server_error());
            if !should_retry || attempt_count == MAX_ATTEMPTS {
                break response;
            }
        };
        if role == "Ingress" { self.record_accepted_deliveries(response).await } else { response }
    }

    async fn record_accepted_deliveries(&self, response: Response) -> Response {
        let (parts, body) = response.into_parts();
        let body = to_bytes(body, usize::MAX).await.unwrap();
        let receipt: Value = serde_json::from_slice(&body).unwrap();
        lock(&self.accepted_delivery_ids).extend(receipt["deliveries"].as_array().cloned().unwrap_or_default());
        Response::from_parts(parts, body.into())
    }
}

pub struct TestServer {
    pub clock: Arc<FakeClock>,
    /// Ports with every permission and no injected faults.
    pub ports: Ports,
    runtime: Arc<Runtime>,
    listener: LoopbackServer,
    pub backend: Backend,
}

impl TestServer {
    /// Starts on SQLite, with one engine for all roles as in `beckon serve`.
    pub async fn start_local(smtp_url: &str) -> Self {
        let clock = FakeClock::new();
        let backend = Backend::start_local(clock.clone()).await;
        let ports = backend.get_ports_with_smtp(smtp_url).await;
        let engine = Engine::new(ports, RuntimeOptions::LOCAL, Retention::default());
        Self::new(clock, backend, ROLES.map(|role| (role, engine.clone())).into(), None).await
    }

    /// Starts on SQLite behind a [`FaultInjector`], with an engine for each role.
    pub async fn start_with_faults(smtp_url: &str, seed: u64) -> Self {
        let clock = FakeClock::new();
        let backend = Backend::start_local(clock.clone()).await;
        let injector = FaultInjector::new(backend.get_ports_with_smtp(smtp_url).await, seed);
        let engines =
            ROLES.map(|role| (role, Engine::new(injector.get_ports(), RuntimeOptions::LOCAL, Retention::default())));
        Self::new(clock, backend, engines.into(), Some(injector)).await
    }

    pub async fn start_on_aws() -> Self {
        let clock = FakeClock::new();
        Self::start_on(clock.clone(), Backend::start_on_aws(clock).await, Retention::default()).await
    }

    /// Starts on `backend` with an engine, and therefore separate caches, for each role, as on AWS.
    pub async fn start_on(clock: Arc<FakeClock>, backend: Backend, retention: Retention) -> Self {
        let mut engines = HashMap::new();
        for role in ROLES {
            engines.insert(role, Engine::new(backend.get_ports(role).await, RuntimeOptions::AWS, retention));
        }
        Self::new(clock, backend, engines, None).await
    }

    async fn new(
        clock: Arc<FakeClock>,
        backend: Backend,
        engines: HashMap<&'static str, Arc<Engine>>,
        fault_injector: Option<Arc<FaultInjector>>,
    ) -> Self {
        engines["Api"].resources().seed_defaults().await.unwrap();
        engines["Api"].tokens().adopt_first_token(ADMIN_TOKEN).await.unwrap();
        let functions = Mutex::new(engines.into_iter().map(|(role, engine)| (role, Function::new(engine))).collect());
        let runtime = Arc::new(Runtime { functions, fault_injector, accepted_delivery_ids: Mutex::default() });
        let handler_runtime = runtime.clone();
        let gateway =
            Router::new().fallback(async move |request: Request| handler_runtime.handle_request(request).await);
        let listener = LoopbackServer::start(gateway).await;
        Self { clock, ports: backend.get_ports(ROOT_ROLE).await, runtime, listener, backend }
    }

    pub fn fault_injector(&self) -> &FaultInjector {
        self.runtime.fault_injector.as_ref().expect("the server was started with `start_with_faults`")
    }

    pub fn accepted_delivery_ids(&self) -> &Mutex<Vec<Value>> {
        &self.runtime.accepted_delivery_ids
    }

    /// Returns every stored item, blob and message. Only the local backend supports it.
    pub async fn list_backup_records(&self) -> Vec<BackupRecord> {
        let Backend::Local(local, _) = &self.backend else { panic!("only the local backend can be exported") };
        let mut cursor = Default::default();
        let mut records = Vec::new();
        while let page = local.read_backup_records(&mut cursor).await.unwrap()
            && !page.is_empty()
        {
            records.extend(page);
        }
        records
    }

    pub fn build_api_client(&self) -> ApiClient {
        ApiClient::new(&self.listener.url, ADMIN_TOKEN)
    }

    /// Returns the engine of `role`. A direct call to it is not retried after an injected crash.
    pub fn engine(&self, role: &str) -> Arc<Engine> {
        self.runtime.get_function(role).engine.clone()
    }

    fn get_consumer_queues(&self) -> Arc<dyn Queues> {
        self.runtime.fault_injector.clone().map_or(self.ports.queues.clone(), |injector| injector as _)
    }

    /// Passes one batch to the queue's consumer, as Lambda would. Returns false if the queue had no visible message.
    ///
    /// After an injected failure the unacknowledged messages are redelivered with no visibility timeout.
    pub async fn consume_batch(&self, queue: Queue, max_count: usize) -> bool {
        let role = match queue {
            Queue::Events => "Matcher",
            Queue::Work => "Worker",
            Queue::Decide => "Decide",
        };
        let mut batch = self.get_consumer_queues().receive(queue, QueueSide::Main, max_count).await.unwrap();
        if batch.is_empty() {
            return false;
        }
        let injector = self.runtime.fault_injector.as_ref();
        let can_redeliver = !injector.is_some_and(|injector| injector.has_bug(InjectedBug::AcknowledgeOnReceive));
        for _ in 0..MAX_ATTEMPTS {
            let invocation = self.runtime.invoke(role, Box::pin(self.process_batch(role, queue, &mut batch))).await;
            assert!(invocation.output.is_ok() || invocation.has_injected_failure, "{:?}", invocation.output);
            if batch.is_empty() || !invocation.has_injected_failure || !can_redeliver {
                break;
            }
        }
        true
    }

    /// Consumes `batch`, and removes from it the messages that were acknowledged.
    async fn process_batch(&self, role: &str, queue: Queue, batch: &mut Vec<IncomingMessage>) -> anyhow::Result<()> {
        let results = self.engine(role).consumer().consume(queue, batch).await;
        let finished = batch.iter().zip(results).filter(|(_, is_finished)| *is_finished);
        let receipts: Vec<_> = finished.map(|(message, _)| message.receipt.clone()).collect();
        self.get_consumer_queues().acknowledge(queue, QueueSide::Main, receipts.clone()).await?;
        batch.retain(|message| !receipts.contains(&message.receipt));
        Ok(())
    }

    pub async fn drain_queues(&self) {
        while self.consume_batch(Queue::Events, 10).await
            | self.consume_batch(Queue::Decide, 10).await
            | self.consume_batch(Queue::Work, 10).await
        {}
    }

    /// Runs the tick, which may only fail because of an injected fault. It is then repeated, as by the next tick.
    pub async fn tick(&self) {
        for _ in 0..MAX_ATTEMPTS {
            let engine = self.engine("Tick");
            let invocation = self.runtime.invoke("Tick", Box::pin(async { engine.ticker().tick().await })).await;
            if !invocation.has_injected_failure {
                return invocation.output.expect("the tick succeeds unless a fault is injected");
            }
        }
    }

    /// Records the ticks that a running server would have made until one interval ago. Without them, each move of the
    /// clock would be treated as downtime.
    async fn record_skipped_ticks(&self) {
        let key = Key::new(Partition::Tick, "uptime");
        let stored = self.ports.store.get(vec![key.clone()]).await.unwrap().remove(0);
        let mut uptime: Uptime = stored.map(|item| serde_json::from_str(&item.body).unwrap()).unwrap_or_default();
        uptime.last_tick_at = uptime.last_tick_at.max(self.clock.now() - self.engine("Tick").options().tick_interval);
        let body = serde_json::to_string(&uptime).unwrap();
        let version = fastrand::i64(0..);
        let item = Item { key, version, format: FORMAT, body, expires_at: None, index_entries: Vec::new() };
        self.ports.store.put_all(vec![item]).await.unwrap();
    }

    /// Advances the clock as if the server had been running, then ticks.
    pub async fn advance_clock(&self, duration: Duration) {
        self.clock.advance(duration);
        self.record_skipped_ticks().await;
        self.drain_and_tick().await;
    }

    pub async fn drain_and_tick(&self) {
        self.drain_queues().await;
        self.tick().await;
        self.drain_queues().await;
    }
}
