//! The error of a call to a provider, classified by whether it can be retried.

use std::time::Duration;

pub type CallResult<T> = Result<T, CallError>;

#[derive(Clone, Debug, thiserror::Error)]
pub enum CallError {
    /// The call had no effect, and a retry may succeed.
    #[error("{message}")]
    Retryable { message: String, retry_after: Option<Duration> },
    /// The call may have taken effect.
    #[error("{0}")]
    UnknownOutcome(String),
    #[error("{0}")]
    NotFound(String),
    /// A retry would fail in the same way.
    #[error("{0}")]
    Rejected(String),
    /// The provider rejected the credentials.
    #[error("{0}")]
    Unauthorized(String),
}

impl CallError {
    /// Reclassifies [`Self::UnknownOutcome`] as [`Self::Retryable`], for a call that has no side effects.
    pub fn for_read_only_call(self) -> Self {
        match self {
            Self::UnknownOutcome(message) => Self::Retryable { message, retry_after: None },
            error => error,
        }
    }

    /// Prefixes the message with the name of `connection`.
    pub fn with_connection(mut self, connection: &str) -> Self {
        let (Self::Retryable { message, .. }
        | Self::UnknownOutcome(message)
        | Self::NotFound(message)
        | Self::Rejected(message)
        | Self::Unauthorized(message)) = &mut self;
        *message = format!("connection {connection}: {message}");
        self
    }

    /// Whether the failure is transient. After [`Self::UnknownOutcome`], only an idempotent call is safe to repeat.
    pub fn is_retryable(&self) -> bool {
        matches!(self, Self::Retryable { .. } | Self::UnknownOutcome(_))
    }

    pub fn retry_after(&self) -> Option<Duration> {
        if let Self::Retryable { retry_after, .. } = self { *retry_after } else { None }
    }

    /// The error for an `operation` that the provider does not have.
    pub(crate) fn unsupported(operation: &str) -> Self {
        Self::Rejected(format!("this provider does not support {operation}"))
    }
}

/// A parser's error, for a response that has an unexpected shape.
impl From<String> for CallError {
    fn from(message: String) -> Self {
        Self::Rejected(message)
    }
}

impl From<beckon_net::Error> for CallError {
    fn from(error: beckon_net::Error) -> Self {
        let message = error.to_string();
        match error {
            beckon_net::Error::Rejected(_) => Self::Rejected(message),
            beckon_net::Error::Unreachable(_) => Self::Retryable { message, retry_after: None },
            beckon_net::Error::NoResponse(_) => Self::UnknownOutcome(message),
        }
    }
}
