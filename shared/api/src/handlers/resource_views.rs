//! How each kind of resource is saved from a request body and shown in a response.

use std::sync::Arc;

use axum::Json;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use beckon_api_types::connections::ConnectionView;
use beckon_api_types::resources::ResourceView;
use beckon_api_types::rules::RuleView;
use beckon_domain::config::Config;
use beckon_domain::config::resources::{Agent, Person, Playbook, Rule, Saved, Workflow, Workspace};
use beckon_domain::providers::{Connection, ConnectionBody};
use beckon_engine::{Caller, Engine, Precondition, ResourceHooks, Result};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::problem::ApiResult;

pub trait ServedResource: ResourceHooks {
    type Body: DeserializeOwned;
    type View: Serialize;

    async fn save_body(
        engine: &Engine,
        caller: &Caller,
        name: &str,
        body: Self::Body,
        precondition: Precondition,
    ) -> Result<Arc<Saved<Self>>>;

    /// Returns one view for each of `resources`, in the same order.
    async fn build_views(engine: &Engine, config: &Config, resources: &[Arc<Saved<Self>>]) -> Result<Vec<Self::View>>;
}

/// A kind whose request body and view are the resource itself.
trait PlainResource: ResourceHooks {}
impl PlainResource for Agent {}
impl PlainResource for Workflow {}
impl PlainResource for Playbook {}
impl PlainResource for Workspace {}
impl PlainResource for Person {}

impl<T: PlainResource> ServedResource for T {
    type Body = T;
    type View = T;

    async fn save_body(
        engine: &Engine,
        caller: &Caller,
        name: &str,
        body: T,
        precondition: Precondition,
    ) -> Result<Arc<Saved<T>>> {
        engine.resources().save_resource(caller, name, body, precondition).await
    }

    async fn build_views(_: &Engine, _: &Config, resources: &[Arc<Saved<T>>]) -> Result<Vec<T>> {
        Ok(resources.iter().map(|saved| saved.spec.clone()).collect())
    }
}

impl ServedResource for Rule {
    type Body = Self;
    type View = RuleView;

    async fn save_body(
        engine: &Engine,
        caller: &Caller,
        name: &str,
        body: Self,
        precondition: Precondition,
    ) -> Result<Arc<Saved<Self>>> {
        engine.resources().save_resource(caller, name, body, precondition).await
    }

    async fn build_views(engine: &Engine, config: &Config, rules: &[Arc<Saved<Self>>]) -> Result<Vec<RuleView>> {
        let statuses = engine.rule_stats().get_rule_statuses(config, rules).await?;
        Ok(rules.iter().zip(statuses).map(|(saved, status)| RuleView { rule: saved.spec.clone(), status }).collect())
    }
}

impl ServedResource for Connection {
    type Body = ConnectionBody;
    type View = ConnectionView;

    async fn save_body(
        engine: &Engine,
        caller: &Caller,
        name: &str,
        body: ConnectionBody,
        precondition: Precondition,
    ) -> Result<Arc<Saved<Self>>> {
        engine.connections().save_connection(caller, name, body, precondition).await
    }

    async fn build_views(
        engine: &Engine,
        config: &Config,
        connections: &[Arc<Saved<Self>>],
    ) -> Result<Vec<ConnectionView>> {
        let mut views = Vec::new();
        for saved in connections {
            let status = engine.connection_health().get_connection_status(config, saved).await?;
            views.push(ConnectionView { body: saved.spec.body.clone(), status });
        }
        Ok(views)
    }
}

pub async fn build_resource_views<T: ServedResource>(
    engine: &Engine,
    config: &Config,
    resources: &[Arc<Saved<T>>],
) -> Result<Vec<ResourceView<T::View>>> {
    let specs = T::build_views(engine, config, resources).await?;
    let views = resources.iter().zip(specs).map(|(saved, spec)| ResourceView {
        name: saved.name.clone(),
        version: saved.version,
        created_at: saved.created_at,
        updated_at: saved.updated_at,
        managed_by: saved.owner.clone(),
        spec,
    });
    Ok(views.collect())
}

/// One resource as JSON, with its version in the `ETag` header.
pub struct ResourceResponse<V>(ResourceView<V>);

impl<V: Serialize> IntoResponse for ResourceResponse<V> {
    fn into_response(self) -> Response {
        ([(header::ETAG, format!("\"{}\"", self.0.version))], Json(self.0)).into_response()
    }
}

pub async fn build_resource_response<T: ServedResource>(
    engine: &Engine,
    saved: Arc<Saved<T>>,
) -> ApiResult<ResourceResponse<T::View>> {
    let config = engine.config().load_config().await?;
    let view = build_resource_views(engine, &config, &[saved]).await?.pop();
    Ok(ResourceResponse(view.expect("`build_views` returns one view for each resource")))
}
