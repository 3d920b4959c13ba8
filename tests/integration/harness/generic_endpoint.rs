//! A generic, records or EventBridge connection, and posting events to its URL.

use beckon_tests::api_client::ApiResponse;
use serde_json::{Value, json};

use super::test_app::TestApp;

pub struct GenericEndpoint<'a> {
    app: &'a TestApp,
    pub path: String,
}

impl<'a> GenericEndpoint<'a> {
    /// Saves the connection `app`, and the workflow `look`.
    pub async fn create(app: &'a TestApp, connection: Value) -> Self {
        app.put("connections/app", connection).await;
        let inputs = json!([{"name": "service", "default": "unknown"}]);
        app.put("workflows/look", json!({"prompt": "Look at {{ inputs.service }}.", "inputs": inputs})).await;
        let path = app.post("connections/app/reveal", json!({})).await["path"].as_str().unwrap().to_owned();
        Self { app, path }
    }

    /// Creates a generic endpoint, and a rule named `all` that matches every event.
    pub async fn create_with_rule(app: &'a TestApp) -> Self {
        let endpoint = Self::create(app, json!({"kind": "generic"})).await;
        endpoint.save_rule("all", json!({"source": "generic"})).await;
        endpoint
    }

    pub async fn save_rule(&self, name: &str, trigger: Value) {
        self.app
            .put(
                &format!("rules/{name}"),
                json!({"triggers": [trigger], "action": {"kind": "workflow", "workflow": "look"}}),
            )
            .await;
    }

    pub async fn post(&self, headers: &[(&str, &str)], body: impl ToString) -> ApiResponse {
        let request = self.app.build_anonymous_request("POST", &self.path).body(body.to_string());
        ApiResponse::receive(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)))
            .await
            .unwrap()
    }

    pub async fn deliver(&self, body: Value) {
        self.post(&[], body).await.expect_success();
        self.app.drain_queues().await;
    }
}
