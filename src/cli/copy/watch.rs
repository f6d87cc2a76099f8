//! Noticing a write to a key while it is read in parts.

use indicatif::ProgressBar;
use redis::Value;

use super::error::{CopyError, Outcome};
use crate::cli::remote::RemoteError;
use crate::cli::survey::Node;

const ATTEMPTS: usize = 3;

/// Returns false if the user may not use transactions. The empty one also ends any earlier watch.
pub fn watch(node: &mut Node, key: &[u8]) -> Result<bool, RemoteError> {
    let mut commands = redis::pipe();
    commands.cmd("MULTI").cmd("EXEC").cmd("WATCH").arg(key);
    Ok(node.remote.query_each::<Value>(&commands)?.iter().all(Result::is_ok))
}

pub fn is_watch_broken(node: &mut Node) -> Result<bool, RemoteError> {
    let (_, reply): (Value, Value) =
        node.remote.query_pipeline(redis::pipe().cmd("MULTI").cmd("EXEC"))?;
    Ok(reply == Value::Nil)
}

/// Takes back the progress of each attempt, since the caller counts the whole key.
pub fn retry_if_changed(bar: &ProgressBar, mut attempt: impl FnMut() -> Outcome) -> Outcome {
    let position = bar.position();
    for _ in 0..ATTEMPTS {
        let outcome = attempt();
        bar.set_position(position);
        if !matches!(outcome, Err(CopyError::Changed)) {
            return outcome;
        }
    }
    Err(CopyError::Changed)
}
