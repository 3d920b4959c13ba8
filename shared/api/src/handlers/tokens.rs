//! Creating, rotating and revoking API tokens.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::tokens::{RotateTokenRequest, TokenRequest, TokenView};
use beckon_engine::{IssuedToken, Token};

use crate::extract::{Admin, JsonBody, Path, Query};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(list_tokens, create_token, revoke_token, rotate_token, create_agent_token)
}

/// Lists tokens by name. An agent's token is named `agent:NAME`.
#[utoipa::path(
    get, path = "/v1/tokens", tag = "tokens",
    params(("limit" = Option<usize>, Query), ("cursor" = Option<String>, Query)),
    responses((status = 200, description = "One page", body = Page<TokenView>)),
)]
async fn list_tokens(
    _: Admin,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<TokenView>>> {
    let tokens = engine.tokens().list_tokens().await?;
    Ok(Json(query.paginate_by_name(tokens.iter().map(|token| (token.name.as_str(), to_token_view(token, None))))?))
}

/// Creates a token.
#[utoipa::path(
    post, path = "/v1/tokens", tag = "tokens",
    request_body = TokenRequest,
    responses((status = 201, description = "The token, with its secret, which is not shown again", body = TokenView)),
)]
async fn create_token(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    JsonBody(request): JsonBody<TokenRequest>,
) -> ApiResult<(StatusCode, Json<TokenView>)> {
    let IssuedToken { token, secret } = engine.tokens().create_token(&caller, &request.name, request.scope).await?;
    Ok((StatusCode::CREATED, Json(to_token_view(&token, Some(secret)))))
}

/// Revokes a token.
#[utoipa::path(
    delete, path = "/v1/tokens/{name}", tag = "tokens",
    params(("name" = String, Path)),
    responses((status = 204, description = "The token is revoked")),
)]
async fn revoke_token(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
) -> ApiResult<StatusCode> {
    engine.tokens().revoke_token(&caller, &name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Generates a new secret for a token.
#[utoipa::path(
    post, path = "/v1/tokens/{name}/rotate", tag = "tokens",
    params(("name" = String, Path)),
    request_body = RotateTokenRequest,
    responses((status = 200, description = "The token, with its secret, which is not shown again", body = TokenView)),
)]
async fn rotate_token(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
    JsonBody(request): JsonBody<RotateTokenRequest>,
) -> ApiResult<Json<TokenView>> {
    let IssuedToken { token, secret } = engine.tokens().rotate_token(&caller, &name, request.overlap.as_ref()).await?;
    Ok(Json(to_token_view(&token, Some(secret))))
}

/// Creates an agent's token, and revokes its previous one.
#[utoipa::path(
    post, path = "/v1/agents/{name}/token", tag = "agents",
    params(("name" = String, Path)),
    responses((status = 200, description = "The token, with its secret, which is not shown again", body = TokenView)),
)]
async fn create_agent_token(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(name): Path<String>,
) -> ApiResult<Json<TokenView>> {
    let IssuedToken { token, secret } = engine.tokens().create_agent_token(&caller, &name).await?;
    Ok(Json(to_token_view(&token, Some(secret))))
}

fn to_token_view(token: &Token, secret: Option<String>) -> TokenView {
    TokenView {
        name: token.name.clone(),
        scope: token.scope,
        created_at: token.created_at,
        overlap_until: token.overlap_until,
        token: secret,
    }
}
