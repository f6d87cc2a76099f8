//! Lets scripts on different keys run side by side, and keeps each atomic.
//!
//! A script starts with the shards of its declared keys, and locks all others if it turns out to
//! need any. It unlocks none before its end. Locking out of order could deadlock, so:
//!
//! - A script that has not written waits only briefly. If that fails, it is abandoned, and runs
//!   again with all shards locked from the start.
//! - A script that has written cannot run again, so it waits, and all others give way. Only one
//!   script at a time may be in that position.

use std::time::Duration;

use parking_lot::MutexGuard;

use crate::command::context::Context;
use crate::command::definition::Command;
use crate::command::errors::{self, Result};
use crate::command::flags::WRITE;
use crate::keyspace::ShardSet;
use crate::resp::Args;

/// How long a script waits for another that is writing.
const WAIT_FOR_WRITER: Duration = Duration::from_millis(1);

#[derive(Default)]
pub struct ScriptLocks<'a> {
    /// The right to write without having all shards.
    writer: Option<MutexGuard<'a, ()>>,
}

impl<'a> ScriptLocks<'a> {
    /// Takes the locks that a script's next command needs. After [`errors::HELD_UP`], the script
    /// has not written, and must end.
    #[inline]
    pub fn prepare(
        &mut self,
        context: &mut Context<'a, '_>,
        command: &Command,
        args: Args<'_>,
    ) -> Result {
        let state = context.state;
        let locked = context.guard.shards();
        if locked == ShardSet::ALL {
            return Ok(());
        }
        if locked.with(command.shards(&state.store.keyspace, args)) != locked {
            return self.lock_all_shards(context);
        }
        if command.has(WRITE) && self.writer.is_none() {
            let lock = &state.script_writer;
            let writer = lock.try_lock().or_else(|| lock.try_lock_for(WAIT_FOR_WRITER));
            self.writer = Some(writer.ok_or(errors::HELD_UP)?);
        }
        Ok(())
    }

    #[cold]
    fn lock_all_shards(&mut self, context: &mut Context<'_, '_>) -> Result {
        context.session.scripts_need_all_shards = true;
        if !context.guard.try_extend_to_all() {
            self.writer.as_ref().ok_or(errors::HELD_UP)?;
            context.begin_long_work();
            context.guard.extend_to_all();
        }
        Ok(())
    }
}
