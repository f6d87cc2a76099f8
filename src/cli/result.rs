//! The result type of the subcommands.

/// The error is printed for the user, so any error type will do.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Ends a subcommand with a chosen exit status, and without a message if there is no `error`.
#[derive(Debug, thiserror::Error)]
#[error("exit status {status}")]
pub struct ExitWith {
    pub status: u8,
    pub error: Option<Box<dyn std::error::Error>>,
}
