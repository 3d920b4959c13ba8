//! The error of a console handler, and the page that displays it.

use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use beckon_api_types::client::ClientError;
use beckon_engine::Error;
use maud::html;

use crate::html::document::render_standalone_page;

pub type PageResult<T = Response> = Result<T, PageError>;

pub struct PageError {
    pub status: StatusCode,
    /// The path of the invalid field in the API request, or empty.
    pub field: String,
    pub detail: String,
}

impl PageError {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        Self { status, field: String::new(), detail: detail.into() }
    }

    pub fn invalid_field(field: impl Into<String>, detail: impl Into<String>) -> Self {
        Self { field: field.into(), ..Self::new(StatusCode::UNPROCESSABLE_ENTITY, detail) }
    }
}

impl From<Error> for PageError {
    fn from(error: Error) -> Self {
        match error {
            Error::Unavailable(_) | Error::Corrupt(_) => {
                Self::new(StatusCode::SERVICE_UNAVAILABLE, "Beckon could not read its data; try again.")
            }
            Error::Provider(_) => Self::new(StatusCode::BAD_GATEWAY, error.to_string()),
            _ => Self::new(StatusCode::FORBIDDEN, error.to_string()),
        }
    }
}

impl From<ClientError> for PageError {
    fn from(error: ClientError) -> Self {
        match error {
            ClientError::Status { status, detail, field, .. } => Self {
                status: StatusCode::from_u16(status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR),
                field: field.unwrap_or_default(),
                detail,
            },
            // The name or path in the request cannot be that of any item.
            ClientError::InvalidRequest(detail) => Self::new(StatusCode::NOT_FOUND, detail),
            ClientError::Unreachable(detail) | ClientError::InvalidResponse(detail) => {
                Self::new(StatusCode::INTERNAL_SERVER_ERROR, detail)
            }
        }
    }
}

impl IntoResponse for PageError {
    fn into_response(self) -> Response {
        let body = html! {
            p.alert role="alert" { (self.detail) }
            p { a href="/" data-back { "Go back" } }
        };
        (self.status, render_standalone_page("The request failed", body)).into_response()
    }
}
