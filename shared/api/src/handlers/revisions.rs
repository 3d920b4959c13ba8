//! A resource's revisions, rollback and adoption.

use axum::Json;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::resources::{RevisionView, RollbackRequest};
use beckon_domain::config::resources::{Agent, Person, Playbook, ResourceKind, Rule, Workflow, Workspace};
use beckon_domain::providers::Connection;

use super::resource_views::build_resource_response;
use crate::extract::{Admin, AdminOrApp, JsonBody, Path, Query, ReaderOrApp};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

/// Evaluates `$body` with `$type` as an alias of the resource type of `$kind`.
macro_rules! with_resource_type {
    ($kind:expr, $type:ident => $body:expr) => {
        with_resource_type!($kind, $type => $body; Connections Connection, Agents Agent, Workflows Workflow,
            Playbooks Playbook, Workspaces Workspace, People Person, Rules Rule)
    };
    ($kind:expr, $type:ident => $body:expr; $($variant:ident $resource:ident),+) => {
        match $kind {
            $(ResourceKind::$variant => {
                type $type = $resource;
                $body
            })+
        }
    };
}

pub fn build_routes() -> Routes {
    routes!(list_revisions, roll_back_resource, adopt_resource)
}

/// Lists the versions of a resource with their authors and changes, newest first.
#[utoipa::path(
    get, path = "/v1/{kind}/{name}/revisions", tag = "revisions",
    params(
        ("kind" = String, Path),
        ("name" = String, Path),
        ("limit" = Option<usize>, Query), ("cursor" = Option<String>, Query),
    ),
    responses((status = 200, description = "One page", body = Page<RevisionView>)),
)]
async fn list_revisions(
    ReaderOrApp(caller): ReaderOrApp,
    State(engine): State<SharedEngine>,
    Path((kind, name)): Path<(ResourceKind, String)>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<RevisionView>>> {
    let page = with_resource_type!(kind, T => {
        let saved = engine.resources().get_visible_resource::<T>(&caller, &name).await?;
        engine.resources().list_revisions(&saved, &query).await?
    });
    Ok(Json(page.convert_items()))
}

/// Saves an earlier definition as a new version. Whether a rule is enabled does not change.
#[utoipa::path(
    post, path = "/v1/{kind}/{name}/rollback", tag = "revisions",
    params(("kind" = String, Path), ("name" = String, Path)),
    request_body = RollbackRequest,
    responses((status = 200, description = "The updated resource", body = Object)),
)]
async fn roll_back_resource(
    AdminOrApp(caller): AdminOrApp,
    State(engine): State<SharedEngine>,
    Path((kind, name)): Path<(ResourceKind, String)>,
    JsonBody(request): JsonBody<RollbackRequest>,
) -> ApiResult<Response> {
    with_resource_type!(kind, T => {
        let saved = engine.resources().roll_back_resource::<T>(&caller, &name, request.version).await?;
        Ok(build_resource_response(&engine, saved).await?.into_response())
    })
}

/// Transfers a rule or a workflow from the application that manages it to the admins.
#[utoipa::path(
    post, path = "/v1/{kind}/{name}/adopt", tag = "revisions",
    params(("kind" = String, Path), ("name" = String, Path)),
    responses((status = 200, description = "The updated resource", body = Object)),
)]
async fn adopt_resource(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path((kind, name)): Path<(ResourceKind, String)>,
) -> ApiResult<Response> {
    with_resource_type!(kind, T => {
        let saved = engine.resources().adopt_resource::<T>(&caller, &name).await?;
        Ok(build_resource_response(&engine, saved).await?.into_response())
    })
}
