//! Why a call to the API failed.

#[derive(Clone, Debug, thiserror::Error)]
pub enum ClientError {
    /// The response had an error status.
    #[error("{detail}")]
    Status {
        status: u16,
        detail: String,
        /// The path of the invalid field, if the server named one.
        field: Option<String>,
        /// False if the body was not a problem document, as when a proxy responded instead of Beckon.
        has_problem_document: bool,
    },
    /// No complete response arrived. The server may have processed the request.
    #[error("{0}")]
    Unreachable(String),
    /// The request could not be built, so it was not sent.
    #[error("{0}")]
    InvalidRequest(String),
    /// The body of a successful response does not have the route's response type.
    #[error("{0}")]
    InvalidResponse(String),
}

impl ClientError {
    pub fn get_status(&self) -> Option<u16> {
        match self {
            Self::Status { status, .. } => Some(*status),
            Self::Unreachable(_) | Self::InvalidRequest(_) | Self::InvalidResponse(_) => None,
        }
    }

    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Status { status: 408 | 429 | 500.., .. })
    }
}
