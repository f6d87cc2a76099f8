//! Commands that work on large values in steps, so that they hold up only their own keys.
//!
//! The handler claims and watches its keys, and leaves a continuation. That reads values piece by
//! piece with no shard locked, and stores its result through `keyspace::StagedValue`. Checks go on
//! meanwhile, and see the old values. Writes to the keys wait for the claim. If a key changes all
//! the same, the command starts again, and in the end runs with its shards locked.

use std::num::NonZeroU64;
use std::thread;
use std::time::{Duration, Instant};

use super::context::{Caller, Context, Unlocked};
use super::errors::{self, Error, Result};
use super::flags::{NEEDS_DISK_SPACE, PRIMARY_ONLY, WRITE, lock_mode};
use super::gate::{self, Denied};
use super::shortage::explain_shortage;
use crate::config::Db;
use crate::keyspace::{Claim, ShardGuard, ShardSet, StagedValue, Watch};
use crate::resp::{Args, Replies};
use crate::state::ClientState;

/// Work on more bytes than this takes more than a few milliseconds.
pub const MAX_QUICK_VALUE_BYTES: u64 = 4 << 20;
const MAX_CONFLICTS: u8 = 2;
/// How many pieces are logged under one lock.
const PIECES_PER_STEP: usize = 4;
/// Syncing as it goes keeps a later sync, which other clients may wait for, short.
const SYNC_EVERY_BYTES: usize = 16 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(1);
/// A lagging replica is waited for, unless it takes nothing for this long.
const REPLICA_PATIENCE: Duration = Duration::from_secs(1);

/// A command's claim on its keys, before the steps begin.
pub struct ClaimedKeys {
    claim: Claim,
    watch: Watch,
}

/// Claims `keys` for work on `bytes` of values. Returns `None` if the work must be done at once
/// instead, under the handler's locks.
pub fn claim_if_large<'k>(
    context: &mut Context<'_, '_>,
    bytes: u64,
    keys: impl Iterator<Item = (Db, &'k [u8])> + Clone,
) -> Result<Option<ClaimedKeys>> {
    if bytes <= MAX_QUICK_VALUE_BYTES {
        return Ok(None);
    }
    context.admit_long_work()?;
    if context.caller != Caller::Client || context.session.attempts.conflicts >= MAX_CONFLICTS {
        context.begin_long_work();
        return Ok(None);
    }
    let claims = context.state.store.keyspace.claims();
    let claim = claims.try_claim(keys.clone().map(|(_, key)| key)).ok_or(errors::HELD_UP)?;
    let mut watch = Watch::default();
    keys.for_each(|(db, key)| watch.add(context.guard, db, key));
    Ok(Some(ClaimedKeys { claim, watch }))
}

/// Prepares for work on `bytes` of values that must be done at once, under the handler's locks.
pub fn lock_long_if_large(context: &mut Context<'_, '_>, bytes: u64) -> Result {
    if bytes > MAX_QUICK_VALUE_BYTES {
        context.admit_long_work()?;
        context.begin_long_work();
    }
    Ok(())
}

/// Once the handler has returned, calls `step` on the key in its first argument until that returns
/// false, and then replies `OK`. The key is not claimed, so any command may come between two steps.
pub fn repeat_in_steps(
    context: &mut Context<'_, '_>,
    step: fn(&mut Context<'_, '_>, &[u8]) -> Result<bool>,
) {
    context.buffers.continuation = Some(Box::new(move |unlocked, args, replies| {
        unlocked.session.begin_long_work(unlocked.state);
        let (key, store) = (&args[0], &unlocked.state.store);
        let shard = store.keyspace.shard_of(key);
        let mut steps = Steps { unlocked, watch: Watch::default() };
        let mut waits_for_replicas = true;
        while steps.with_keys_and(shard, |context| {
            step(context, key).map_err(|error| explain_shortage(context, key, error))
        })? {
            steps.unlocked.effects.garbage.clear();
            store.flush().map_err(Error::writes_refused)?;
            waits_for_replicas = waits_for_replicas && steps.wait_for_replicas();
            // A thread that takes a lock again at once would keep those that wait for it out.
            thread::yield_now();
        }
        steps.finish(shard, replies, |_, replies| {
            replies.ok();
            Ok(())
        })
    }));
}

impl ClaimedKeys {
    /// Runs `work` once the handler has returned, on a thread that serves no other connection.
    pub fn continue_with(
        self,
        context: &mut Context<'_, '_>,
        work: impl FnOnce(&mut Steps<'_>, Args<'_>, &mut Replies) -> Result + Send + 'static,
    ) {
        context.buffers.continuation = Some(Box::new(move |unlocked, args, replies| {
            let Self { claim: _claim, watch } = self;
            unlocked.session.begin_long_work(unlocked.state);
            work(&mut Steps { unlocked, watch }, args, replies)
        }));
    }
}

pub struct Steps<'a> {
    pub unlocked: Unlocked<'a>,
    watch: Watch,
}

impl Steps<'_> {
    /// Runs `step` with the command's own keys locked, unless one of them has changed. An `OOM`
    /// error is logged with `key`.
    pub fn with_keys<T>(
        &mut self,
        key: &[u8],
        step: impl FnOnce(&mut Context<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        self.with_keys_and(ShardSet::NONE, |context| {
            step(context).map_err(|error| explain_shortage(context, key, error))
        })
    }

    /// Like [`Self::with_keys`], for the last step. It writes the reply, which then waits for the
    /// log.
    pub fn finish(
        &mut self,
        shards: ShardSet,
        replies: &mut Replies,
        step: impl FnOnce(&mut Context<'_, '_>, &mut Replies) -> Result,
    ) -> Result {
        self.with_keys_and(shards, |context| {
            let start = replies.unsent().len();
            step(context, replies)?;
            context.session.note_write(context.state);
            context.mark_uncommitted(start..replies.unsent().len(), 1);
            Ok(())
        })
    }

    /// Stores `staged` under `key`, and then has `reply` write the reply, under the same locks.
    pub fn store(
        &mut self,
        staged: StagedValue,
        key: &[u8],
        deadline: Option<NonZeroU64>,
        replies: &mut Replies,
        reply: impl FnOnce(&mut Context<'_, '_>, &mut Replies),
    ) -> Result {
        let keyspace = &self.unlocked.state.store.keyspace;
        let shard = staged.shard(keyspace);
        let outcome = self.log(&staged, shard).and_then(|()| {
            self.finish(shard, replies, |context, replies| {
                require_unchanged(context, staged.is_in_place(context.guard))?;
                staged.publish(context.guard, key, deadline);
                reply(context, replies);
                Ok(())
            })
        });
        if outcome.is_err() {
            staged.abandon(&mut ShardGuard::lock(
                keyspace,
                shard,
                lock_mode(WRITE),
                self.unlocked.effects,
            ));
            drop(staged);
            // The next attempt needs the memory.
            self.unlocked.state.store.remove_expired();
        }
        outcome
    }

    fn log(&mut self, staged: &StagedValue, shard: ShardSet) -> Result {
        let store = &self.unlocked.state.store;
        let pieces = with_shards(&mut self.unlocked, shard, |context| {
            context.require_replica_format(staged.first_format())?;
            Ok(staged.insert(context.guard))
        })?;
        let mut unsynced = 0;
        let mut waits_for_replicas = true;
        for pieces in pieces.chunks(PIECES_PER_STEP) {
            unsynced += with_shards(&mut self.unlocked, shard, |context| {
                require_unchanged(context, staged.is_in_place(context.guard))?;
                Ok(staged.log(context.guard, pieces.iter().cloned()))
            })?;
            store.flush().map_err(Error::writes_refused)?;
            if unsynced >= SYNC_EVERY_BYTES {
                unsynced = 0;
                store.log.sync().map_err(Error::writes_refused)?;
            }
            waits_for_replicas = waits_for_replicas && self.wait_for_replicas();
        }
        Ok(())
    }

    /// Keeps the steps from outrunning `repl-buffer-limit`. Returns false if a replica has stalled.
    fn wait_for_replicas(&self) -> bool {
        let log = &self.unlocked.state.store.log;
        // A lag behind later changes is other clients' doing, and might never end.
        let end = log.backlog().end();
        let lagging_offset = || log.backlog().lagging_offset().filter(|&offset| offset < end);
        while let Some(offset) = lagging_offset() {
            let since = Instant::now();
            while lagging_offset() == Some(offset) {
                if since.elapsed() > REPLICA_PATIENCE
                    || self.unlocked.session.client.state() == ClientState::Closing
                {
                    return false;
                }
                thread::sleep(RETRY_PAUSE);
            }
        }
        true
    }

    fn with_keys_and<T>(
        &mut self,
        shards: ShardSet,
        step: impl FnOnce(&mut Context<'_, '_>) -> Result<T>,
    ) -> Result<T> {
        let Self { unlocked, watch } = self;
        with_shards(unlocked, shards.with(watch.shards()), |context| {
            require_unchanged(context, !watch.is_dirty(context.guard))?;
            step(context)
        })
    }
}

/// Runs `step` once the gate lets a write to `shards` through.
fn with_shards<T>(
    unlocked: &mut Unlocked<'_>,
    shards: ShardSet,
    step: impl FnOnce(&mut Context<'_, '_>) -> Result<T>,
) -> Result<T> {
    let Unlocked { state, session, effects, buffers } = unlocked;
    while session.client.state() != ClientState::Closing {
        match gate::lock(state, session, shards, WRITE | NEEDS_DISK_SPACE | PRIMARY_ONLY, effects) {
            Ok(mut guard) => {
                return step(&mut Context {
                    state,
                    session,
                    guard: &mut guard,
                    buffers,
                    caller: Caller::Client,
                });
            }
            Err(Denied::Refused(error)) => return Err(error),
            Err(Denied::HeldUp) => thread::sleep(RETRY_PAUSE),
        }
    }
    Err(errors::CONNECTION_CLOSING)
}

fn require_unchanged(context: &mut Context<'_, '_>, is_unchanged: bool) -> Result {
    context.session.attempts.conflicts += u8::from(!is_unchanged);
    if is_unchanged { Ok(()) } else { Err(errors::HELD_UP) }
}
