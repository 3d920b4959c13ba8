//! Path and query parameters.

use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use beckon_domain::ValidationError;
use serde::de::DeserializeOwned;

use crate::problem::{ApiResult, Problem};
use crate::routing::SharedEngine;

/// Responds with 404 if a parameter cannot be parsed, such as an id that is not a number or an unknown source.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send> FromRequestParts<SharedEngine> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, engine: &SharedEngine) -> ApiResult<Self> {
        let rejection = match axum::extract::Path::from_request_parts(parts, engine).await {
            Ok(path) => return Ok(Self(path.0)),
            Err(rejection) => rejection.body_text(),
        };
        let mut detail = format!("no route matches {}", parts.uri.path());
        // For an enum, serde's message ends with the valid values.
        if let Some((_, valid_values)) = rejection.split_once("expected") {
            detail += &format!("; expected{valid_values}");
        }
        Err(Problem::new(StatusCode::NOT_FOUND, detail))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned> FromRequestParts<SharedEngine> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &SharedEngine) -> ApiResult<Self> {
        let query = axum::extract::Query::try_from_uri(&parts.uri).map_err(|rejection| {
            let message = rejection.body_text().replace("Failed to deserialize query string", "in the query");
            ValidationError::new("", message)
        })?;
        Ok(Self(query.0))
    }
}
