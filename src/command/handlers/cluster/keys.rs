//! `CLUSTER KEYSLOT`, `COUNTKEYSINSLOT` and `GETKEYSINSLOT`.
//!
//! Keys are not indexed by slot, since every key would pay for that. So these visit all keys.

use std::ops::ControlFlow;

use ahash::AHashSet;

use super::mode::require_cluster;
use crate::acl::KeyAccess;
use crate::command::handlers::prelude::*;
use crate::command::handlers::walk::walk_keys;
use crate::keyspace::{Key, ShardSet};
use crate::slot::{SLOT_COUNT, Slot, key_slot};

pub fn slot(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    require_cluster(context.state)?;
    replies.integer(key_slot(&args[0]));
    Ok(())
}

pub fn count(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    require_cluster(context.state)?;
    let slot = valid_slot(integer(&args[0])?).ok_or(errors::INVALID_SLOT)?;
    replies.integer(visit_slot(context, slot, usize::MAX, |_| {})?);
    Ok(())
}

pub fn list(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    require_cluster(context.state)?;
    let (slot, limit) = valid_slot(integer(&args[0])?)
        .zip(usize::try_from(integer(&args[1])?).ok())
        .ok_or(errors::INVALID_SLOT_OR_COUNT)?;
    let mut keys = Vec::new();
    let count = visit_slot(context, slot, limit, |key| keys.push(key.clone()))?;
    replies.array(count);
    keys[..count].iter().for_each(|key| replies.bulk(&key[..]));
    Ok(())
}

fn valid_slot(number: i64) -> Option<Slot> {
    Slot::try_from(number).ok().filter(|&slot| usize::from(slot) < SLOT_COUNT)
}

/// Visits up to `limit` keys that the user may see, each once. Returns how many, or 0 if the slot
/// is not this shard's by then.
fn visit_slot(
    context: &mut Context<'_, '_>,
    slot: Slot,
    limit: usize,
    mut visit: impl FnMut(&Key),
) -> Result<usize> {
    let cluster = require_cluster(context.state)?;
    let is_owned = || cluster.duty().owned.contains(slot);
    if limit == 0 || !is_owned() {
        return Ok(0);
    }
    let (mut count, mut shard, mut seen_in_shard) = (0, ShardSet::NONE, AHashSet::new());
    walk_keys(context, |context, key, _| {
        if key_slot(key) == slot && context.session.user().may_access_key(key, KeyAccess::METADATA)
        {
            if shard != context.state.store.keyspace.shard_of(key) {
                shard = context.state.store.keyspace.shard_of(key);
                seen_in_shard.clear();
            }
            if seen_in_shard.insert(key.clone()) {
                count += 1;
                visit(key);
            }
        }
        if count == limit { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(if is_owned() { count } else { 0 })
}
