//! Noticing a write to a key while it is read in parts, and starting again.

use indicatif::ProgressBar;
use redis::Value;

use super::destination::Destination;
use super::error::CopyError;
use crate::cli::remote::RemoteError;
use crate::cli::survey::Node;

const ATTEMPTS: usize = 3;

pub struct Watch {
    /// A watch belongs to a connection, which a retry in a cluster may have left.
    retries: u64,
}

impl Watch {
    /// Returns `None` if the user may not use transactions. The empty one ends any earlier watch.
    pub fn begin(node: &mut Node, key: &[u8]) -> Result<Option<Self>, RemoteError> {
        let mut commands = redis::pipe();
        commands.cmd("MULTI").cmd("EXEC").cmd("WATCH").arg(key);
        let is_allowed = node.remote.query_each::<Value>(&commands)?.iter().all(Result::is_ok);
        Ok(is_allowed.then_some(Self { retries: node.remote.retries() }))
    }

    pub fn is_broken(&self, node: &mut Node) -> Result<bool, RemoteError> {
        let (_, reply): (Value, Value) =
            node.remote.query_pipeline(redis::pipe().cmd("MULTI").cmd("EXEC"))?;
        Ok(reply == Value::Nil || node.remote.retries() != self.retries)
    }
}

/// Starts again if the key has changed, or after a failover or a move at the destination. Takes
/// back the progress of each attempt, since the caller counts the whole key.
pub fn retry_if_changed<T>(
    to: &mut Destination,
    bar: &ProgressBar,
    mut attempt: impl FnMut(&mut Destination) -> Result<T, CopyError>,
) -> Result<T, CopyError> {
    let position = bar.position();
    let mut attempts_left = ATTEMPTS;
    loop {
        let retries = to.remote.retries();
        let outcome = attempt(to);
        bar.set_position(position);
        attempts_left -= 1;
        match outcome {
            Err(CopyError::Changed) if attempts_left > 0 => {}
            Err(CopyError::Server(_))
                if attempts_left > 0 && to.remote.is_worth_restart(retries) => {}
            outcome => return outcome,
        }
    }
}
