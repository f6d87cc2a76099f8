//! Writes that only this server has, and that a full sync would therefore discard.

use std::io::{self, ErrorKind};

use crate::keyspace::ShardGuard;
use crate::state::ServerState;
use crate::value::FollowStage;

/// The guard must have all shards locked. Once no key is left, there is nothing to lose.
pub fn has_own_writes(state: &ServerState, guard: &ShardGuard<'_>) -> bool {
    state.store.keyspace.redis_origin().has_own_writes()
        && guard.stats().databases.iter().any(|database| database.keys > 0)
}

/// Whether this server has own writes, and has not been promoted. A primary that is told to follow
/// another mayhold gives up its keys, as in any failover.
pub fn has_follower_writes(state: &ServerState, guard: &ShardGuard<'_>) -> bool {
    state.store.keyspace.redis_origin().stage() != Some(FollowStage::Promoted)
        && has_own_writes(state, guard)
}

/// Call on meeting a mayhold, which may have taken over the address of the Redis that was followed.
pub fn check_replacing_redis(state: &ServerState) -> io::Result<()> {
    match state.store.keyspace.redis_origin().stage() {
        None | Some(FollowStage::Promoted) => Ok(()),
        Some(_) => refuse_full_sync_if_own_writes(
            state,
            "it is a mayhold and not the Redis that was followed",
        ),
    }
}

/// Fails if this server has own writes, and could not resume any Redis's stream.
pub fn check_can_resume(state: &ServerState) -> io::Result<()> {
    let reason = match state.store.keyspace.redis_origin().stage() {
        None | Some(FollowStage::Following) => return Ok(()),
        Some(FollowStage::Diverged) => "this server lacks some of its changes",
        Some(FollowStage::Promoted) => "this server has been a primary since it followed Redis",
    };
    refuse_full_sync_if_own_writes(state, reason)
}

/// `reason` says why a full sync would be needed. The error has the kind `Unsupported`.
pub fn refuse_full_sync_if_own_writes(state: &ServerState, reason: &str) -> io::Result<()> {
    if !state.with_all_shards_locked(|guard| has_own_writes(state, guard)) {
        return Ok(());
    }
    let text = format!(
        "{reason}, and a full sync would discard the writes that this server has taken from its own clients. Keep it a primary, or make it one with REPLICAOF NO ONE once all writers have moved here; to give the writes up instead, run FLUSHALL then"
    );
    Err(io::Error::new(ErrorKind::Unsupported, text))
}
