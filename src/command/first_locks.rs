//! The locks with which a request starts, outside a transaction.

use super::definition::Command;
use super::flags::{EXCLUSIVE, Flags, SCRIPT, SHARD_BY_SHARD};
use super::session::Session;
use crate::keyspace::ShardSet;
use crate::resp::Args;
use crate::state::ServerState;

/// Returns the shards to lock, and the flags that decide how. A script may get less than it turns
/// out to need; `handlers/scripts/locking.rs` deals with that.
#[inline]
pub fn first_locks(
    state: &ServerState,
    session: &Session,
    command: &Command,
    args: Args<'_>,
) -> (ShardSet, Flags) {
    let keyspace = &state.store.keyspace;
    if command.has(SHARD_BY_SHARD) {
        (ShardSet::NONE, command.flags)
    } else if command.has(SCRIPT) && may_start_with_its_keys(state, session, command, args) {
        // Only `EVALSHA` names a script that can be found here.
        let script = command.name.starts_with("evalsha").then(|| state.scripts.find(&args[1]));
        let has_only_read = script.flatten().is_some_and(|script| script.has_only_read());
        let flags = if has_only_read { command.flags & !EXCLUSIVE } else { command.flags };
        (command.shards_of_keys(keyspace, args), flags)
    } else {
        (command.shards(keyspace, args), command.flags)
    }
}

fn may_start_with_its_keys(
    state: &ServerState,
    session: &Session,
    command: &Command,
    args: Args<'_>,
) -> bool {
    // Long scripts that took turns on different shards could keep a snapshot from ever having all.
    state.long_scripts.is_empty()
        // A monitor would see the commands of a script that runs again twice.
        && state.monitors.is_empty()
        && !session.scripts_need_all_shards
        && session.attempts.conflicts == 0
        && command.keys(args).len() > 0
}
