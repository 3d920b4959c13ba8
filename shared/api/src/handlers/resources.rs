//! List, get, save and delete for each kind of configuration resource.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::connections::ConnectionView;
use beckon_api_types::resources::ResourceView;
use beckon_api_types::rules::RuleView;
use beckon_api_types::tokens::Scope;
use beckon_domain::config::resources::{
    Agent, Person, Playbook, READ_ONLY_FIELDS, ResourceKind, Rule, Workflow, Workspace,
};
use beckon_domain::providers::{Connection, ConnectionBody};
use beckon_domain::util::validation::parse;
use beckon_engine::{Caller, Engine, Error, Precondition};
use serde_json::{Map, Value};

use super::resource_views::{ResourceResponse, ServedResource, build_resource_response, build_resource_views};
use crate::extract::{AdminOrApp, IfMatch, JsonBody, Path, Query, ReaderOrApp};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    Routes::merge_all([
        connections::build_routes(),
        agents::build_routes(),
        workflows::build_routes(),
        playbooks::build_routes(),
        workspaces::build_routes(),
        people::build_routes(),
        rules::build_routes(),
    ])
}

async fn list_resources<T: ServedResource>(
    engine: &Engine,
    caller: &Caller,
    query: &ListQuery,
) -> ApiResult<Json<Page<ResourceView<T::View>>>> {
    let config = engine.config().load_config().await?;
    let visible = T::get_map(&config).iter().filter(|(_, saved)| caller.can_see(saved));
    let Page { items, next } = query.paginate_by_name(visible.map(|(name, saved)| (name.as_str(), saved)))?;
    let resources: Vec<_> = items.into_iter().cloned().collect();
    Ok(Json(Page { items: build_resource_views(engine, &config, &resources).await?, next }))
}

async fn save_resource<T: ServedResource>(
    engine: &Engine,
    caller: &Caller,
    name: &str,
    mut body: Map<String, Value>,
    precondition: Precondition,
) -> ApiResult<ResourceResponse<T::View>> {
    if caller.scope == Scope::App && ![ResourceKind::Rules, ResourceKind::Workflows].contains(&T::KIND) {
        let message = format!("an application can save only rules and workflows, not {}", T::KIND);
        return Err(Error::Forbidden(message).into());
    }
    // A client may send back a resource as it read it.
    body.retain(|field, _| !READ_ONLY_FIELDS.contains(&field.as_str()));
    let saved = T::save_body(engine, caller, name, parse(body.into())?, precondition).await?;
    build_resource_response(engine, saved).await
}

/// Defines a module with the four handlers of one kind. utoipa needs a separate function with a literal path for each.
macro_rules! define_resource_handlers {
    (
        module: $module:ident, resource: $resource:ident, body: $body:ident, view: $view:ident,
        tag: $tag:literal, paths: [$list_path:literal, $item_path:literal],
        handlers: [$list:ident, $get:ident, $save:ident, $delete:ident],
    ) => {
        mod $module {
            use super::*;

            pub fn build_routes() -> Routes {
                routes!($list, $get, $save, $delete)
            }

            /// Lists the resources of this kind, sorted by name.
            #[utoipa::path(
                        get, path = $list_path, tag = $tag,
                        params(("limit" = Option<usize>, Query), ("cursor" = Option<String>, Query)),
                        responses((status = 200, description = "One page", body = Page<ResourceView<$view>>)),
                    )]
            async fn $list(
                ReaderOrApp(caller): ReaderOrApp,
                State(engine): State<SharedEngine>,
                Query(query): Query<ListQuery>,
            ) -> ApiResult<Json<Page<ResourceView<$view>>>> {
                list_resources::<$resource>(&engine, &caller, &query).await
            }

            /// Returns one resource.
            #[utoipa::path(
                        get, path = $item_path, tag = $tag, params(("name" = String, Path)),
                        responses((status = 200, description = "The resource", body = ResourceView<$view>)),
                    )]
            async fn $get(
                ReaderOrApp(caller): ReaderOrApp,
                State(engine): State<SharedEngine>,
                Path(name): Path<String>,
            ) -> ApiResult<ResourceResponse<$view>> {
                let saved = engine.resources().get_visible_resource::<$resource>(&caller, &name).await?;
                build_resource_response(&engine, saved).await
            }

            /// Creates or replaces a resource. The change is in effect when the response is sent.
            #[utoipa::path(
                        put, path = $item_path, tag = $tag, request_body = $body,
                        params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
                        responses((status = 200, description = "The saved resource", body = ResourceView<$view>)),
                    )]
            async fn $save(
                AdminOrApp(caller): AdminOrApp,
                State(engine): State<SharedEngine>,
                Path(name): Path<String>,
                IfMatch(precondition): IfMatch,
                JsonBody(body): JsonBody<Map<String, Value>>,
            ) -> ApiResult<ResourceResponse<$view>> {
                save_resource::<$resource>(&engine, &caller, &name, body, precondition).await
            }

            /// Deletes a resource. Fails while another resource refers to it.
            #[utoipa::path(
                        delete, path = $item_path, tag = $tag,
                        params(("name" = String, Path), ("If-Match" = Option<String>, Header)),
                        responses((status = 204, description = "The resource is deleted")),
                    )]
            async fn $delete(
                AdminOrApp(caller): AdminOrApp,
                State(engine): State<SharedEngine>,
                Path(name): Path<String>,
                IfMatch(precondition): IfMatch,
            ) -> ApiResult<StatusCode> {
                engine.resources().delete_resource::<$resource>(&caller, &name, precondition).await?;
                Ok(StatusCode::NO_CONTENT)
            }
        }
    };
}

define_resource_handlers! {
    module: connections, resource: Connection, body: ConnectionBody, view: ConnectionView,
    tag: "connections", paths: ["/v1/connections", "/v1/connections/{name}"],
    handlers: [list_connections, get_connection, save_connection, delete_connection],
}

define_resource_handlers! {
    module: agents, resource: Agent, body: Agent, view: Agent,
    tag: "agents", paths: ["/v1/agents", "/v1/agents/{name}"],
    handlers: [list_agents, get_agent, save_agent, delete_agent],
}

define_resource_handlers! {
    module: workflows, resource: Workflow, body: Workflow, view: Workflow,
    tag: "workflows", paths: ["/v1/workflows", "/v1/workflows/{name}"],
    handlers: [list_workflows, get_workflow, save_workflow, delete_workflow],
}

define_resource_handlers! {
    module: playbooks, resource: Playbook, body: Playbook, view: Playbook,
    tag: "playbooks", paths: ["/v1/playbooks", "/v1/playbooks/{name}"],
    handlers: [list_playbooks, get_playbook, save_playbook, delete_playbook],
}

define_resource_handlers! {
    module: workspaces, resource: Workspace, body: Workspace, view: Workspace,
    tag: "workspaces", paths: ["/v1/workspaces", "/v1/workspaces/{name}"],
    handlers: [list_workspaces, get_workspace, save_workspace, delete_workspace],
}

define_resource_handlers! {
    module: people, resource: Person, body: Person, view: Person,
    tag: "people", paths: ["/v1/people", "/v1/people/{name}"],
    handlers: [list_people, get_person, save_person, delete_person],
}

define_resource_handlers! {
    module: rules, resource: Rule, body: Rule, view: RuleView,
    tag: "rules", paths: ["/v1/rules", "/v1/rules/{name}"],
    handlers: [list_rules, get_rule, save_rule, delete_rule],
}
