//! A client's errors, which include the server's address.

use redis::RedisError;

use super::connection::without_arguments;
use super::password::PasswordError;
use crate::config::{TlsError, with_tls_advice};

pub const TIMED_OUT: &str = "it did not answer in time (see --timeout)";

/// Says why a connection failed. The system calls a timeout "temporarily unavailable".
pub fn describe_failure(error: &RedisError) -> String {
    if error.is_timeout() {
        TIMED_OUT.into()
    } else if error.is_connection_dropped() && !error.is_connection_refusal() {
        let cause = with_tls_advice(error);
        format!(
            "{cause} (it closed the connection; its log may name a limit such as maxmemory-clients)"
        )
    } else {
        with_tls_advice(error)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub enum RemoteError {
    /// The server replied with an error. The connection is still usable.
    #[error("{server} answers: {}", text.escape_debug().to_string().replace("\\'", "'"))]
    ErrorReply { server: String, text: String },
    /// The connection failed, or could not be set up from the URL.
    #[error("cannot use {server}: {cause}")]
    Unusable { server: String, cause: String },
    #[error(transparent)]
    Tls(#[from] TlsError),
    #[error(transparent)]
    Password(#[from] PasswordError),
}

impl RemoteError {
    /// Returns whether this is an error reply that contains `fragment`.
    pub fn reply_contains(&self, fragment: &str) -> bool {
        matches!(self, Self::ErrorReply { text, .. } if text.contains(fragment))
    }

    pub fn reply_starts_with(&self, code: &str) -> bool {
        matches!(self, Self::ErrorReply { text, .. } if text.starts_with(code))
    }

    pub fn is_unknown_command(&self) -> bool {
        self.reply_contains("unknown command")
    }

    /// The `HOST:PORT` of a `MOVED`.
    pub fn moved_to(&self) -> Option<&str> {
        if let Self::ErrorReply { text, .. } = self { text.strip_prefix("MOVED ") } else { None }
    }

    pub fn from_redis(server: &str, error: &RedisError) -> Self {
        let server = server.to_string();
        match error.clone().into_server_errors().as_deref() {
            Some([(_, first), ..]) => {
                // What differs from key to key is left out, so that errors can be summed up.
                let details = first.details().map(|details| match first.code() {
                    "MOVED" | "ASK" => {
                        details.split_once(' ').map_or(details, |(_slot, node)| node)
                    }
                    _ => without_arguments(details),
                });
                let text = [Some(first.code()), details].into_iter().flatten();
                Self::ErrorReply { server, text: text.collect::<Vec<_>>().join(" ") }
            }
            _ => Self::Unusable { server, cause: describe_failure(error) },
        }
    }
}

/// Turns an error reply into `None`, for a command that one can do without.
pub fn unless_refused<T>(outcome: Result<T, RemoteError>) -> Result<Option<T>, RemoteError> {
    match outcome {
        Err(RemoteError::ErrorReply { .. }) => Ok(None),
        other => other.map(Some),
    }
}
