//! Whether the server can run a command now.

use super::errors::{self, Error, Result};
use super::flags::{Flags, READ, SCRIPT, WRITE};
use crate::state::ServerState;

/// Whether commands with these flags may run now. Ask under their locks: a role changes, and a
/// failed log stops recording, only when all shards are free.
#[inline]
pub fn check_server(shared: &ServerState, flags: Flags) -> Result {
    check_role(shared, flags)?;
    if flags & WRITE == 0 {
        Ok(())
    } else if let Some(failure) = shared.store.log.failure() {
        Err(Error::writes_refused(failure))
    } else if shared.role.lacks_replicas() {
        Err(errors::NO_REPLICAS)
    } else {
        Ok(())
    }
}

#[inline]
pub fn check_role(shared: &ServerState, flags: Flags) -> Result {
    if flags & WRITE != 0 && shared.role.is_replica() {
        Err(errors::READ_ONLY)
    } else if flags & (READ | WRITE | SCRIPT) != 0 && shared.role.is_loading() {
        Err(errors::LOADING)
    } else {
        Ok(())
    }
}
