//! Exit statuses that are a command's result, such as drift in `beckon plan`.

/// An error that sets the exit status and prints nothing, because the command has already printed its result.
#[derive(Debug, thiserror::Error)]
#[error("exit status {0}")]
pub struct ExitStatus(pub u8);

impl ExitStatus {
    pub const FAILURE: Self = Self(1);
    /// `beckon plan` found changes. Status 2 is clap's usage error.
    pub const DRIFT: Self = Self(3);
}
