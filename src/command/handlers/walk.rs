//! Visiting all keys for a command with the flag `SHARD_BY_SHARD`, without stalling other clients.

use std::ops::ControlFlow;
use std::thread;
use std::time::Duration;

use super::keys::MAX_QUICK_KEYS;
use super::prelude::*;
use crate::command::context::Caller;
use crate::keyspace::{Entry, Key, ShardSet, Walk};

const RETRY_PAUSE: Duration = Duration::from_millis(1);

/// Visits the keys of the client's database, shard after shard, until `visit` breaks. A key may be
/// visited twice.
pub(super) fn walk_keys(
    context: &mut Context<'_, '_>,
    mut visit: impl FnMut(&Context<'_, '_>, &Key, &Entry) -> ControlFlow<()>,
) -> Result {
    // A transaction or a script has all shards. A client has none, and so cannot count the keys.
    let is_client = context.caller == Caller::Client;
    if is_client || context.reader().key_count() > MAX_QUICK_KEYS {
        context.admit_long_work()?;
        context.begin_long_work();
    }
    let mut walk = Walk::new(context.session.db);
    let mut is_done = false;
    while !is_done && let Some(shard) = walk.shard() {
        if is_client {
            relock(context, shard)?;
        }
        // A replica's full sync may have dropped the keys meanwhile.
        if context.state.role.is_loading() {
            return Err(errors::LOADING);
        }
        walk.step(context.guard, |key, entry| {
            is_done = is_done || visit(context, key, entry).is_break();
        });
    }
    if is_client {
        context.guard.move_to(ShardSet::NONE);
    }
    Ok(())
}

/// Lets waiting writers in, and then locks `shard`. Starting again after other long work, as a
/// command that is held up does, might never get to the end.
fn relock(context: &mut Context<'_, '_>, shard: ShardSet) -> Result {
    while !context.guard.try_move_to(shard) {
        if context.state.long_scripts.is_busy() {
            return Err(errors::BUSY);
        }
        thread::sleep(RETRY_PAUSE);
    }
    Ok(())
}
