//! The error type of every engine operation.

use std::fmt::Display;
use std::time::Duration;

use beckon_domain::job::InvalidJobTransition;
use beckon_domain::playbook::InvalidTransition;
use beckon_domain::util::text;
use beckon_domain::util::validation::ValidationError;
use beckon_sources::CallError;

use crate::ports::StoreError;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Messages are returned to the API caller, except those of [`Error::Unavailable`] and [`Error::Corrupt`], which are
/// written for the operator's log.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Invalid(#[from] ValidationError),
    #[error("{0}")]
    Malformed(String),
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Unauthorized(&'static str),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    NotFound(String),
    /// The operation is not valid in the resource's current state.
    #[error("{0}")]
    Conflict(String),
    /// The resource's version does not match `If-Match`.
    #[error("{0}")]
    PreconditionFailed(String),
    /// An endpoint holds its maximum number of events. The sender can retry later.
    #[error("{0}")]
    BacklogFull(String),
    /// The account cannot serve requests temporarily, for example during a restore.
    #[error("{0}")]
    NotReady(&'static str),
    #[error(transparent)]
    Provider(#[from] CallError),
    /// A call to the store, a queue or another port failed.
    #[error("{0:#}")]
    Unavailable(#[from] anyhow::Error),
    /// Stored data cannot be decoded or decrypted, so a retry would fail in the same way.
    #[error("{0:#}")]
    Corrupt(anyhow::Error),
}

impl Error {
    pub(crate) fn not_found(resource_type: &str, name: impl Display) -> Self {
        Self::NotFound(format!("there is no {resource_type} `{}`", text::to_single_line(&name.to_string(), 100)))
    }

    /// The delay from a provider's `Retry-After`.
    pub(crate) fn get_retry_after(&self) -> Option<Duration> {
        if let Self::Provider(error) = self { error.retry_after() } else { None }
    }

    /// For a runner's call. A runner retries a 502 indefinitely, so a provider's final refusal becomes a conflict.
    pub(crate) fn for_runner(self) -> Self {
        match self {
            Self::Provider(error) if !error.is_retryable() => Self::Conflict(error.to_string()),
            error => error,
        }
    }

    pub(crate) fn is_retryable(&self) -> bool {
        match self {
            Self::Unavailable(_) | Self::NotReady(_) => true,
            Self::Provider(error) => error.is_retryable(),
            _ => false,
        }
    }
}

impl From<StoreError> for Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::OverLimit(message) => Self::TooLarge(message),
            StoreError::Unavailable(cause) => Self::Unavailable(cause),
            StoreError::Conflict => Self::Unavailable(error.into()),
        }
    }
}

impl From<InvalidTransition> for Error {
    fn from(error: InvalidTransition) -> Self {
        Self::Conflict(error.0)
    }
}

impl From<InvalidJobTransition> for Error {
    fn from(error: InvalidJobTransition) -> Self {
        Self::Conflict(error.to_string())
    }
}
