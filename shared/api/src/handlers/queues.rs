//! Queue depths and dead letters.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use beckon_api_types::common::{ListQuery, Page};
use beckon_api_types::queues::{DeadLetterView, QueueDepth, QueueName};
use beckon_engine::DeadLetter;
use beckon_engine::ports::Queue;

use crate::extract::{Admin, Path, Query, Reader};
use crate::problem::ApiResult;
use crate::routing::{Routes, SharedEngine, routes};

pub fn build_routes() -> Routes {
    routes!(get_queue_depths, list_dead_letters, retry_dead_letter, discard_dead_letter)
}

/// Returns the number of pending messages and dead letters of each queue.
#[utoipa::path(
    get, path = "/v1/queues", tag = "status",
    responses((status = 200, description = "The depths by queue name", body = BTreeMap<String, QueueDepth>)),
)]
async fn get_queue_depths(
    _: Reader,
    State(engine): State<SharedEngine>,
) -> ApiResult<Json<BTreeMap<QueueName, QueueDepth>>> {
    let mut depths = BTreeMap::new();
    for &queue in Queue::ALL {
        depths.insert(to_queue_name(queue), engine.dead_letters().get_queue_depth(queue).await?);
    }
    Ok(Json(depths))
}

/// Lists the messages that could not be processed, newest first.
#[utoipa::path(
    get, path = "/v1/dead-letters", tag = "status",
    params(("limit" = Option<usize>, Query), ("cursor" = Option<String>, Query)),
    responses((status = 200, description = "One page", body = Page<DeadLetterView>)),
)]
async fn list_dead_letters(
    _: Reader,
    State(engine): State<SharedEngine>,
    Query(query): Query<ListQuery>,
) -> ApiResult<Json<Page<DeadLetterView>>> {
    let Page { items, next } = engine.dead_letters().list_dead_letters(&query).await?;
    Ok(Json(Page { items: items.into_iter().map(to_dead_letter_view).collect(), next }))
}

/// Sends a dead letter back to its queue.
#[utoipa::path(
    post, path = "/v1/dead-letters/{id}/retry", tag = "status",
    params(("id" = String, Path)),
    responses((status = 204, description = "The message is queued again")),
)]
async fn retry_dead_letter(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    engine.dead_letters().retry_dead_letter(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Deletes a dead letter.
#[utoipa::path(
    delete, path = "/v1/dead-letters/{id}", tag = "status",
    params(("id" = String, Path)),
    responses((status = 204, description = "The dead letter is deleted")),
)]
async fn discard_dead_letter(
    Admin(caller): Admin,
    State(engine): State<SharedEngine>,
    Path(id): Path<String>,
) -> ApiResult<StatusCode> {
    engine.dead_letters().discard_dead_letter(&caller, &id).await?;
    Ok(StatusCode::NO_CONTENT)
}

fn to_queue_name(queue: Queue) -> QueueName {
    match queue {
        Queue::Events => QueueName::Events,
        Queue::Work => QueueName::Work,
        Queue::Decide => QueueName::Decide,
    }
}

fn to_dead_letter_view(record: DeadLetter) -> DeadLetterView {
    DeadLetterView {
        id: record.id,
        queue: to_queue_name(record.queue),
        at: record.at,
        error: record.error,
        excerpt: record.excerpt,
    }
}
