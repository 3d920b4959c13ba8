//! Maps errors to HTTP statuses and RFC 9457 problem documents.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use beckon_api_types::common::ProblemDocument;
use beckon_domain::ValidationError;
use beckon_engine::Error;

pub type ApiResult<T> = Result<T, Problem>;

#[derive(Debug)]
pub struct Problem(ProblemDocument);

impl Problem {
    pub fn new(status: StatusCode, detail: impl Into<String>) -> Self {
        let title = status.canonical_reason().unwrap_or_default().to_owned();
        Self(ProblemDocument { title, status: status.as_u16(), detail: detail.into(), field: None })
    }

    pub fn get_status(&self) -> StatusCode {
        StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<ValidationError> for Problem {
    fn from(error: ValidationError) -> Self {
        let mut problem = Self::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string());
        problem.0.field = Some(error.field).filter(|field| !field.is_empty());
        problem
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::Invalid(invalid) => return invalid.into(),
            Error::Malformed(_) => StatusCode::BAD_REQUEST,
            Error::TooLarge(_) => StatusCode::PAYLOAD_TOO_LARGE,
            Error::Unauthorized(_) => StatusCode::UNAUTHORIZED,
            Error::Forbidden(_) => StatusCode::FORBIDDEN,
            Error::NotFound(_) => StatusCode::NOT_FOUND,
            Error::Conflict(_) => StatusCode::CONFLICT,
            Error::PreconditionFailed(_) => StatusCode::PRECONDITION_FAILED,
            Error::BacklogFull(_) => StatusCode::TOO_MANY_REQUESTS,
            Error::NotReady(_) => StatusCode::SERVICE_UNAVAILABLE,
            Error::Provider(_) => StatusCode::BAD_GATEWAY,
            Error::Corrupt(ref cause) => {
                tracing::error!(%error, "a request failed");
                // Only the outermost message, since a parser's error can quote stored data.
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, cause.to_string());
            }
            Error::Unavailable(_) => {
                tracing::error!(%error, "a request failed");
                let detail = "Beckon could not read or write its data; try again. The server's log has the cause";
                return Self::new(StatusCode::SERVICE_UNAVAILABLE, detail);
            }
        };
        Self::new(status, error.to_string())
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let status = self.get_status();
        let content_type = [(header::CONTENT_TYPE, "application/problem+json")];
        let mut response = (status, content_type, Json(self.0)).into_response();
        let extra_header = match status {
            StatusCode::TOO_MANY_REQUESTS => Some((header::RETRY_AFTER, "300")),
            StatusCode::SERVICE_UNAVAILABLE => Some((header::RETRY_AFTER, "5")),
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::UNSUPPORTED_MEDIA_TYPE => Some((header::ACCEPT_ENCODING, "gzip, deflate")),
            StatusCode::REQUEST_TIMEOUT => Some((header::CONNECTION, "close")),
            _ => None,
        };
        response.headers_mut().extend(extra_header.map(|(name, value)| (name, HeaderValue::from_static(value))));
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_validation_error_names_its_field_unless_it_is_about_the_entire_body() {
        let problem = Problem::from(ValidationError::new("triggers[0].project", "is required"));
        assert_eq!(problem.get_status(), StatusCode::UNPROCESSABLE_ENTITY);
        assert_eq!(problem.0.field.as_deref(), Some("triggers[0].project"));
        assert_eq!(Problem::from(ValidationError::new("", "must be an object")).0.field, None);
    }

    #[test]
    fn a_storage_error_is_retryable_and_its_cause_is_not_disclosed() {
        let problem = Problem::from(Error::Unavailable(std::io::Error::other("table beckon-prod").into()));
        assert!(!problem.0.detail.contains("beckon-prod"));
        let response = problem.into_response();
        assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(response.headers()[header::RETRY_AFTER], "5");
    }
}
