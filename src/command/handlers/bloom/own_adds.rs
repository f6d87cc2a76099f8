//! Clients' adds on a server that follows a Redis.
//!
//! A scaling filter takes the adds of both servers in any order. One that cannot grow would be full
//! here sooner than in Redis, and would then drop adds that Redis has acknowledged.

use crate::command::handlers::prelude::*;
use crate::filter::bloom::FilterRequest;
use crate::value::FollowStage;

/// Decides on an add to `key`, or on reserving it. `request` is for a filter that does not exist.
#[cold]
pub fn admit_own_add(
    context: &mut Context<'_, '_>,
    key: &[u8],
    request: impl FnOnce() -> Result<FilterRequest>,
) -> Result {
    // The keys are not from Redis yet, so its first snapshot will replace them.
    if let None | Some(FollowStage::Promoted) = context.state.store.keyspace.redis_origin().stage()
    {
        return Err(errors::READ_ONLY);
    }
    let spec = match context.get(key) {
        Some(entry) => entry.value.read().bloom()?.spec(),
        // The `DEL` that is still to come would remove a new filter.
        None if context.guard.has_expired(context.session.db, key) => {
            return Err(errors::EXPIRED_WHILE_FOLLOWING);
        }
        None => request()?.spec()?,
    };
    if spec.expansion().is_none() || spec.window().is_some() {
        return Err(errors::NOT_SCALING_WHILE_FOLLOWING);
    }
    context.guard.note_own_write();
    Ok(())
}
