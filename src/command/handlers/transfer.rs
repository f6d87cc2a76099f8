//! `DUMP`, `RESTORE` and `COPY`: moving a whole value of any kind.

use std::iter::once;
use std::num::NonZeroU64;
use std::sync::Arc;

use super::connection::database;
use super::prelude::*;
use crate::command::Session;
use crate::command::steps::{MAX_QUICK_VALUE_BYTES, Steps, claim_if_large, lock_long_if_large};
use crate::keyspace::{DatabaseWriter, Reservation, ShardSet, StoredValue};
use crate::state::{ClientState, ServerState};
use crate::value::ValueMetadata;
use crate::value::dump::{self, DumpError, Payload};

pub fn dump(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let Some(entry) = context.get(&args[0]) else {
        replies.null();
        return Ok(());
    };
    let value = Arc::clone(&entry.value);
    // An overcommitted filter and a sparse bitmap take time for all their size.
    let length = value.read().string().map(|string| string.len() as u64).ok();
    let size = length.unwrap_or_else(|| value.read().spec().memory());
    let bytes = value.read().complete()?.memory().max(size);
    let keys = if length.is_none() && value.read().can_be_read_in_pieces() {
        claim_if_large(context, bytes, once((context.session.db, &args[0])))?
    } else {
        // A claim would not hold up a primary's changes on a replica.
        lock_long_if_large(context, bytes).map(|()| None)?
    };
    let Some(keys) = keys else {
        return write_dump(&value, context.state, context.session, replies);
    };
    // If the value changes despite the claim, as on a replica, the dump still has every item that
    // was added before it began.
    keys.continue_with(context, move |steps, _, replies| {
        write_dump(&value, steps.unlocked.state, steps.unlocked.session, replies)
    });
    Ok(())
}

fn write_dump(
    value: &StoredValue,
    state: &ServerState,
    session: &Session,
    replies: &mut Replies,
) -> Result {
    let bytes = dump::payload_bytes(|| value.read()) as usize;
    if bytes > state.clients.memory_limit() {
        let is_string = value.read().string().is_ok();
        return Err(if is_string {
            errors::STRING_REPLY_TOO_LARGE
        } else {
            errors::DUMP_TOO_LARGE
        });
    }
    // An evicted client must not go on to fill memory that has been given to others.
    let read = || match session.client.state() {
        ClientState::Closing => Err(DumpError::OutOfMemory),
        ClientState::Open | ClientState::Draining => Ok(value.read()),
    };
    Ok(replies.bulk_in_place(bytes, |out| dump::write_payload(read, out))?)
}

pub fn restore(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let options = RestoreOptions::parse(args.skip(3))?;
    let key = &args[0];
    let now = context.guard.now();
    if !options.replace && context.get(key).is_some() {
        return Err(errors::BUSY_KEY);
    }
    let ttl = NonZeroU64::new(integer(&args[1])?.try_into().map_err(|_| errors::BAD_TTL)?);
    let deadline = ttl.map(|ttl| ttl.saturating_add(if options.absolute_ttl { 0 } else { now }));
    if deadline.is_some_and(|deadline| deadline.get() > i64::MAX as u64) {
        return Err(Error::invalid_expiry("restore"));
    }
    // Even the checksum of a large payload takes long.
    let unpacked = dump::unpacked_bytes(&args[2]);
    let payload =
        (unpacked <= MAX_QUICK_VALUE_BYTES).then(|| Payload::read(&args[2])).transpose()?;
    let bytes = payload.as_ref().map_or(unpacked, |payload| payload.metadata.memory());
    let has_expired = deadline.is_some_and(|deadline| deadline.get() < now);
    if let Some(keys) = claim_if_large(context, bytes, once((context.session.db, key)))? {
        keys.continue_with(context, move |steps, args, replies| {
            let payload = Payload::read(&args[2])?;
            if !has_expired {
                return restore_in_steps(steps, &args[0], &payload, deadline, replies);
            }
            steps.finish(ShardSet::NONE, replies, |context, replies| {
                context.writer().delete(&args[0]);
                replies.ok();
                Ok(())
            })
        });
        return Ok(());
    }
    let payload = payload.map_or_else(|| Payload::read(&args[2]), Ok)?;
    if has_expired {
        context.writer().delete(key);
    } else {
        context.require_replica_format(payload.metadata.spec.first_format())?;
        let build = || Ok::<_, Error>(payload.build()?);
        context.writer().put(key, &payload.metadata, deadline, build)?;
    }
    replies.ok();
    Ok(())
}

fn restore_in_steps(
    steps: &mut Steps<'_>,
    key: &[u8],
    payload: &Payload<'_>,
    deadline: Option<NonZeroU64>,
    replies: &mut Replies,
) -> Result {
    let (spec, memory) = (payload.metadata.spec, payload.metadata.memory());
    let reservation =
        steps.with_keys(key, |context| Ok(Reservation::take(context.guard, key, spec, memory)?))?;
    let staged =
        reservation.fill(steps.unlocked.session.db, steps.unlocked.session.slot, payload.build()?);
    steps.store(staged, key, deadline, replies, |_, replies| replies.ok())
}

pub fn copy(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut db = context.session.db;
    let mut replace = false;
    let mut rest = args.skip(2);
    while let Some(option) = rest.pop_front() {
        match keyword(option).as_str() {
            "REPLACE" => replace = true,
            "DB" => db = database(context.state, rest.pop_front().ok_or(errors::SYNTAX)?)?,
            _ => return Err(errors::SYNTAX),
        }
    }
    let from = &args[0];
    let to = &args[1];
    if (db, to) == (context.session.db, from) {
        return Err(errors::SAME_OBJECT);
    }
    let source = context.get(from).filter(|_| replace || context.guard.get(db, to).is_none());
    let Some((source, deadline)) = source.map(|entry| (Arc::clone(&entry.value), entry.deadline))
    else {
        replies.integer(0);
        return Ok(());
    };
    let metadata = ValueMetadata::of(source.read().complete()?);
    let memory = metadata.memory();
    let both = [(context.session.db, from), (db, to)];
    let Some(keys) = claim_if_large(context, memory, both.into_iter())? else {
        let build = || Ok::<_, Error>(metadata.build_copy_of(|| source.read())?);
        DatabaseWriter::new(context.guard, db).put(to, &metadata, deadline, build)?;
        replies.integer(1);
        return Ok(());
    };
    let reservation = Reservation::take(context.guard, to, metadata.spec, memory)?;
    keys.continue_with(context, move |steps, args, replies| {
        let copy = metadata.build_copy_of(|| source.read());
        drop(source);
        // If the source has changed, that explains a failure, and the command starts again.
        let copy = steps.with_keys(&args[1], |_| Ok(copy?))?;
        steps.store(
            reservation.fill(db, steps.unlocked.session.slot, copy),
            &args[1],
            deadline,
            replies,
            |_, replies| replies.integer(1),
        )
    });
    Ok(())
}

#[derive(Default)]
struct RestoreOptions {
    replace: bool,
    /// The TTL argument is a Unix time instead of a duration.
    absolute_ttl: bool,
}

impl RestoreOptions {
    /// `IDLETIME` and `FREQ` are hints for Redis's eviction. They are validated as in Redis, where
    /// they exclude each other, and then ignored.
    fn parse(mut args: Args<'_>) -> Result<Self> {
        let mut options = Self::default();
        let mut has_idle_time = false;
        let mut has_frequency = false;
        while let Some(option) = args.pop_front() {
            match keyword(option).as_str() {
                "REPLACE" => options.replace = true,
                "ABSTTL" => options.absolute_ttl = true,
                "IDLETIME" if !has_frequency => {
                    let seconds = integer(args.pop_front().ok_or(errors::SYNTAX)?)?;
                    if seconds < 0 {
                        return Err(errors::BAD_IDLE_TIME);
                    }
                    has_idle_time = true;
                }
                "FREQ" if !has_idle_time => {
                    let frequency = integer(args.pop_front().ok_or(errors::SYNTAX)?)?;
                    if !(0..=255).contains(&frequency) {
                        return Err(errors::BAD_FREQUENCY);
                    }
                    has_frequency = true;
                }
                _ => return Err(errors::SYNTAX),
            }
        }
        Ok(options)
    }
}
