//! The error of a rejected state change.

/// A transition that the current state of a task or run does not allow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidTransition(pub String);
