//! The result type of the subcommands.

/// The error is printed for the user, so any error type will do.
pub type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
