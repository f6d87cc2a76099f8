//! Keeps a script atomic although it has not locked all shards.
//!
//! A script starts with the shards of its declared keys, and locks all others if it turns out to
//! need any. It unlocks none before its end. Locking out of order could deadlock, so:
//!
//! - From its first write or `PUBLISH` on, a script holds `script_writer`. It may wait for any
//!   shard, and all other threads give way.
//! - Until then, it waits only briefly for a shard or for `script_writer`. If that fails, it is
//!   abandoned, and runs again with all shards locked from the start.
//!
//! A script that has so far only read starts with read locks. It runs again in the same way if it
//! does write after all.

use std::time::Duration;

use parking_lot::MutexGuard;

use super::watchdog::Watchdog;
use crate::command::context::{Caller, Context};
use crate::command::definition::Command;
use crate::command::errors::{self, Result};
use crate::command::flags::{UNREPEATABLE, WRITE};
use crate::keyspace::{LockMode, ShardSet};
use crate::resp::Args;

/// How long a script waits for another that is writing.
const WAIT_FOR_WRITER: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct ScriptLocks<'a> {
    /// The right to write without having all shards.
    writer: Option<MutexGuard<'a, ()>>,
    /// The script has come to a command that writes or publishes.
    pub has_met_effect: bool,
}

impl<'a> ScriptLocks<'a> {
    /// Takes the locks that a script's next command needs. After [`errors::HELD_UP`], the script
    /// has not written, and must end.
    #[inline]
    pub fn prepare(
        &mut self,
        context: &mut Context<'a, '_>,
        watchdog: &mut Watchdog,
        command: &Command,
        args: Args<'_>,
    ) -> Result {
        let state = context.state;
        let has_effect = command.has(WRITE | UNREPEATABLE);
        self.has_met_effect |= has_effect;
        let may_write = matches!(context.caller, Caller::Script { may_write: true, .. });
        if has_effect && may_write && context.guard.mode() == LockMode::Read {
            return Err(errors::HELD_UP);
        }
        let locked = context.guard.shards();
        if locked == ShardSet::ALL {
            return Ok(());
        }
        if locked.with(command.shards(&state.store.keyspace, args)) != locked {
            return self.lock_all_shards(context, watchdog);
        }
        if has_effect && self.writer.is_none() {
            let lock = &state.script_writer;
            let writer = lock.try_lock().or_else(|| lock.try_lock_for(WAIT_FOR_WRITER));
            self.writer = Some(writer.ok_or(errors::HELD_UP)?);
        }
        Ok(())
    }

    #[cold]
    fn lock_all_shards(
        &mut self,
        context: &mut Context<'_, '_>,
        watchdog: &mut Watchdog,
    ) -> Result {
        context.session.scripts_need_all_shards = true;
        if !context.guard.try_extend_to_all() {
            self.writer.as_ref().ok_or(errors::HELD_UP)?;
            context.begin_long_work();
            watchdog.pause_during(|| context.guard.extend_to_all());
        }
        Ok(())
    }
}
