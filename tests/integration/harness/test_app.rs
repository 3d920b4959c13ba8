//! `TestApp`: a Beckon server with a fake Jira, a fake inbox and a clock, behind the same interface on every backend.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use beckon_domain::config::defaults;
use beckon_domain::config::resources::{ResourceKind, Settings};
use beckon_engine::ports::{Clock, SystemClock};
use beckon_tests::api_client::{ApiClient, ApiResponse};
use beckon_tests::fakes::jira::Jira;
use beckon_tests::fakes::server::{FakeProvider, FakeServer, SECRET, Webhook, merge_json};
use beckon_tests::fakes::smtp_and_webhook::Inbox;
use beckon_tests::wait_until;
use serde_json::{Value, json};

use super::openapi::enable_response_validation;
pub use super::test_server::{Backend, FakeClock, TestServer};

pub struct TestApp {
    api: ApiClient,
    pub jira: Jira,
    pub inbox: Inbox,
    pub secret: String,
    /// `None` for a deployed stack, which consumes its own queues and uses the real clock.
    server: Option<TestServer>,
    /// The newest id in each list when this test started, because tests share a deployed stack.
    preexisting_ids: Vec<(&'static str, Value)>,
}

/// Gives access to the admin API.
impl Deref for TestApp {
    type Target = ApiClient;

    fn deref(&self) -> &ApiClient {
        &self.api
    }
}

impl TestApp {
    pub async fn start_local() -> Self {
        let inbox = Inbox::start().await;
        let server = TestServer::start_local(&inbox.smtp_url).await;
        Self { inbox, ..Self::from_server(server).await }
    }

    pub async fn start_with_faults(seed: u64) -> Self {
        let inbox = Inbox::start().await;
        let server = TestServer::start_with_faults(&inbox.smtp_url, seed).await;
        Self { inbox, ..Self::from_server(server).await }
    }

    /// Starts on the AWS adapters and the real SDK, against fake AWS services.
    pub async fn start_on_aws() -> Self {
        Self::from_server(TestServer::start_on_aws().await).await
    }

    /// Connects to the stack that `.ci/deployed.py` has deployed to the emulator.
    pub async fn connect_to_deployed_stack() -> Self {
        let variable = |name| std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; use .ci/deployed.py"));
        let mut app =
            Self::new(ApiClient::new(&variable("BECKON_TEST_URL"), &variable("BECKON_TEST_TOKEN")), None).await;
        app.reset_deployed_stack().await;
        app
    }

    pub async fn from_server(server: TestServer) -> Self {
        Self::new(server.build_api_client(), Some(server)).await
    }

    async fn new(api: ApiClient, server: Option<TestServer>) -> Self {
        enable_response_validation();
        Self {
            api,
            jira: Jira::start().await,
            inbox: Inbox::start().await,
            secret: format!("secret-{}", fastrand::u64(..)),
            server,
            preexisting_ids: Vec::new(),
        }
    }

    async fn reset_deployed_stack(&mut self) {
        for list in ["tasks", "runs", "jobs"] {
            for item in self.list_all(list).await.iter().filter(|item| item["finished_at"].is_null()) {
                self.post(&format!("{list}/{}/cancel", item["id"]), json!({})).await;
            }
        }
        self.drain_queues().await;
        let (workflows, playbooks) = (defaults::build_default_workflows(), defaults::build_default_playbooks());
        let seeded: Vec<_> = workflows.iter().map(|seed| seed.0).chain(playbooks.iter().map(|seed| seed.0)).collect();
        self.update_settings(json!({"provider": null})).await;
        // A chat connection refers to a workspace, so it is deleted before the workspaces.
        for kind in ResourceKind::ALL.iter().rev() {
            for chat in ["slack", "teams"].iter().filter(|_| *kind == ResourceKind::Workspaces) {
                self.call("DELETE", &format!("connections/{chat}"), json!({})).await;
            }
            for name in self.list_all(kind.as_str()).await.iter().filter_map(|resource| resource["name"].as_str()) {
                if !seeded.contains(&name) {
                    self.delete(&format!("{kind}/{name}")).await;
                }
            }
        }
        self.update_settings(json!(Settings::default())).await;
        for list in ["tasks", "runs", "jobs", "deliveries"] {
            self.preexisting_ids.push((list, self.get(&format!("{list}?limit=1")).await["items"][0]["id"].clone()));
        }
    }

    pub fn try_server(&self) -> Option<&TestServer> {
        self.server.as_ref()
    }

    pub fn server(&self) -> &TestServer {
        self.server.as_ref().expect("a test that needs the fake clock or the ports must be listed under `in_process`")
    }

    /// Connects Jira with a dedicated account, and saves the workflow `fix`.
    pub async fn connect_jira(&self) {
        self.connect_jira_with(self.jira.build_connection(&self.secret, true)).await;
    }

    pub async fn connect_jira_without_token(&self) {
        self.connect_jira_with(self.jira.build_connection(&self.secret, false)).await;
    }

    pub async fn connect_jira_with(&self, connection: Value) {
        self.put("connections/jira", connection).await;
        self.put("workflows/fix", json!({"role": "engineer", "prompt": "Fix the bug."})).await;
    }

    pub fn clock(&self) -> Arc<dyn Clock> {
        self.server.as_ref().map_or(Arc::new(SystemClock), |server| server.clock.clone())
    }

    /// Starts a fake provider, saves `connection` under the name of its kind, and saves the workflow `fix`.
    pub async fn connect_provider<P: FakeProvider>(
        &self,
        connection: impl FnOnce(&FakeServer<P>) -> Value,
    ) -> FakeServer<P> {
        let fake = FakeServer::start(self.clock()).await;
        let status = self.put(&format!("connections/{}", P::KIND), connection(&fake)).await["status"].take();
        assert_eq!(status["error"], Value::Null);
        self.put("workflows/fix", json!({"title": "Fix", "role": "engineer", "prompt": "Fix the bug."})).await;
        self.drain_queues().await;
        fake
    }

    /// Posts a provider's webhook, then drains the queues.
    pub async fn deliver_webhook(&self, hook: &Webhook) {
        hook.post(self, SECRET, self.clock().now()).await.expect_success();
        self.drain_queues().await;
    }

    /// Allows anyone in the workspace `shop` to request `fix` by its title, which needs no model.
    pub async fn enable_requests(&self, source: &str, links: Value) {
        self.put("workspaces/shop", merge_json(links, json!({"requests": {"who": "anyone", "workflows": ["fix"]}})))
            .await;
        self.save_rule_with_action("ask", json!({"source": source, "mention": true}), json!({"kind": "decide"})).await;
    }

    /// Saves a rule that runs `fix`, with `filters` as its trigger. The trigger's `source` defaults to `jira`.
    pub async fn save_rule(&self, name: &str, filters: Value) {
        self.save_rule_with_action(name, filters, json!({"kind": "workflow", "workflow": "fix"})).await;
    }

    pub async fn save_rule_with_action(&self, name: &str, filters: Value, action: Value) {
        let filters = merge_json(json!({"source": "jira"}), filters);
        self.put(&format!("rules/{name}"), json!({"triggers": [filters], "action": action})).await;
    }

    /// Saves a rule for a playbook with the single step `fix` and no validation. `options` are merged into its action.
    pub async fn save_playbook_rule(&self, name: &str, filters: Value, options: Value) {
        self.put("playbooks/short", json!({"steps": [{"workflow": "fix"}]})).await;
        let mut action = json!({"kind": "playbook", "playbook": "short", "validate": false});
        action.as_object_mut().unwrap().extend(options.as_object().unwrap().clone());
        self.save_rule_with_action(name, filters, action).await;
    }

    /// Leases and successfully completes jobs until none is available. Returns the keys of their tickets.
    pub async fn complete_all_jobs(&self) -> Vec<Value> {
        let (agent, mut keys) = (self.create_agent("worker", &["engineer", "qa"]).await, Vec::new());
        loop {
            self.drain_queues().await;
            let Some(lease) = agent.lease().await else { return keys };
            lease.call("start").await.expect_success();
            keys.push(lease.job["ticket"]["key"].clone());
            lease.succeed(&format!("Done with {}.", lease.job["ticket"]["key"].as_str().unwrap_or("it"))).await;
        }
    }

    /// Delivers the webhooks that Beckon's own calls to Jira have caused.
    pub async fn deliver_own_write_webhooks(&self) {
        let webhooks = std::mem::take(&mut self.jira.lock_state().own_write_webhooks);
        for webhook in &webhooks {
            self.deliver_jira_webhook(webhook).await;
        }
    }

    /// Returns every sent e-mail, or `None` on a deployed stack.
    pub fn list_sent_emails(&self) -> Option<Vec<String>> {
        Some(match &self.server.as_ref()?.backend {
            Backend::Local(..) => self.inbox.lock_state().emails.clone(),
            Backend::Aws(aws) => aws.state().sent_emails.clone(),
        })
    }

    /// Posts a signed Jira webhook, without consuming its message.
    pub async fn post_jira_webhook(&self, body: impl Into<Vec<u8>>) -> ApiResponse {
        self.post_signed_webhook(&self.secret, body).await.unwrap()
    }

    /// Posts a signed Jira webhook, then drains the queues.
    pub async fn deliver_jira_webhook(&self, webhook: &Value) {
        self.post_jira_webhook(webhook.to_string()).await.expect_success();
        self.drain_queues().await;
    }

    pub async fn drain_queues(&self) {
        match &self.server {
            Some(server) => server.drain_queues().await,
            // Checked twice, because a message can move between the queues while they are being counted.
            None => {
                wait_until("the queues are empty", async || {
                    (self.is_idle().await && self.is_idle().await).then_some(())
                })
                .await
            }
        }
    }

    /// Advances the clock as if the server had been running, then ticks.
    pub async fn advance_clock(&self, duration: Duration) {
        self.server().advance_clock(duration).await;
    }

    /// Returns the items that this test has added to a list, oldest first.
    pub async fn list_items(&self, path: &str) -> Vec<Value> {
        let newest_preexisting_id =
            self.preexisting_ids.iter().find(|(list, _)| path.starts_with(list)).map(|(_, id)| id);
        let is_new = |item: &Value| match (newest_preexisting_id, &item["id"]) {
            (Some(Value::Number(preexisting_id)), id) => id.as_u64() > preexisting_id.as_u64(),
            (Some(Value::String(preexisting_id)), id) => id.as_str() > Some(preexisting_id),
            _ => true,
        };
        self.list_all(path).await.into_iter().filter(is_new).rev().collect()
    }

    /// Returns the value at the JSON `pointer` in each item of [`Self::list_items`].
    pub async fn list_field(&self, path: &str, pointer: &str) -> Vec<Value> {
        self.list_items(path).await.iter().map(|item| item.pointer(pointer).cloned().unwrap_or_default()).collect()
    }

    /// Returns the key of each job's ticket, oldest job first.
    pub async fn list_job_tickets(&self) -> Vec<Value> {
        self.list_field("jobs", "/ticket/key").await
    }

    pub async fn list_log_reasons(&self, rule: &str) -> Vec<Value> {
        self.list_field(&format!("rules/{rule}/logs"), "/reason").await
    }

    /// Returns the errors that `beckon audit` finds in the stored deliveries and in all accepted webhooks.
    pub async fn audit_deliveries(&self) -> Vec<(String, Value)> {
        let accepted = self
            .server
            .as_ref()
            .map(|server| beckon_engine::lock(server.accepted_delivery_ids()).clone())
            .unwrap_or_default();
        let mut requests: Vec<_> =
            accepted.chunks(1000).map(|ids| json!({"deliveries": ids})).chain([json!({})]).collect();
        let mut errors = Vec::new();
        while let Some(request) = requests.pop() {
            let page = self.post("deliveries/audit", request).await;
            errors.extend(page["faults"].as_object().unwrap().clone());
            requests.extend(page["next"].is_string().then(|| json!({"cursor": page["next"]})));
        }
        errors
    }

    /// Asserts that there is no pending message, dead letter, unaccounted delivery or denied AWS call.
    pub async fn assert_clean_state(self) {
        // A tick sends the next minute's messages in advance, with a delay.
        if let Some(server) = &self.server {
            server.clock.advance(Duration::from_secs(60));
        }
        self.drain_queues().await;
        if let Some(Backend::Aws(aws)) = self.server.as_ref().map(|server| &server.backend) {
            assert_eq!(aws.state().denied_calls, [""; 0]);
        }
        assert_eq!(self.audit_deliveries().await, []);
        assert_eq!(self.list_all("dead-letters").await, crate::EMPTY);
        // On a deployed stack the queues were just seen empty, and its tick can fill them again at any time.
        assert!(self.server.is_none() || self.is_idle().await, "messages are stuck: {}", self.get("queues").await);
    }
}
