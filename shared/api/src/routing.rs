//! Route sets that can produce their OpenAPI description. The schemas take megabytes, so they are built on demand.

use std::sync::Arc;

use axum::Router;
use beckon_engine::Engine;
use utoipa::openapi::OpenApi;
use utoipa_axum::router::{OpenApiRouter, UtoipaMethodRouter};

use crate::json_memory::hold_json_memory_permits;

pub type SharedEngine = Arc<Engine>;

#[derive(Default)]
pub struct Routes {
    pub router: Router<SharedEngine>,
    /// One function for each handler, which builds its OpenAPI operation and schemas.
    pub descriptions: Vec<fn() -> UtoipaMethodRouter<SharedEngine>>,
}

impl Routes {
    pub fn merge(mut self, other: Self) -> Self {
        self.descriptions.extend(other.descriptions);
        Self { router: self.router.merge(other.router), ..self }
    }

    pub fn merge_all(sets: impl IntoIterator<Item = Self>) -> Self {
        sets.into_iter().fold(Self::default(), Self::merge)
    }

    pub fn build_document(&self) -> OpenApi {
        let documents = self.descriptions.iter().map(|describe| OpenApiRouter::new().routes(describe()).into_openapi());
        documents.fold(OpenApi::default(), OpenApi::merge_from)
    }

    /// Required by routes that extract a JSON body.
    pub fn with_json_memory_limit(self) -> Self {
        Self { router: self.router.route_layer(axum::middleware::from_fn(hold_json_memory_permits)), ..self }
    }
}

/// Builds the [`Routes`] of handlers that have a `#[utoipa::path]` attribute.
macro_rules! routes {
    ($($handler:ident),+ $(,)?) => {{
        use utoipa::Path as _;
        use utoipa_axum::PathItemExt as _;
        let mut routes = $crate::routing::Routes::default();
        $(pastey::paste! {
            let method = [<__path_ $handler>]::methods()[0].to_method_filter();
            routes.router = routes.router.route(&[<__path_ $handler>]::path(), axum::routing::on(method, $handler));
            routes.descriptions.push(|| utoipa_axum::routes!($handler));
        })+
        routes
    }};
}
pub(crate) use routes;
