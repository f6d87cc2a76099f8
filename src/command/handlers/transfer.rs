//! `DUMP`, `RESTORE` and `COPY`: moving a whole value of any kind.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::connection::database;
use super::prelude::*;
use crate::keyspace::DatabaseWriter;
use crate::value::ValueMetadata;
use crate::value::dump::{self, Payload};

pub fn dump(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let Some(entry) = context.get(&args[0]) else {
        replies.null();
        return Ok(());
    };
    entry.value.read().complete()?;
    let read = || entry.value.read();
    let bytes = dump::payload_bytes(read) as usize;
    if bytes > context.state.clients.memory_limit() {
        return Err(errors::DUMP_TOO_LARGE);
    }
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
        return Err(errors::RESTORE_TTL_RANGE);
    }
    let payload = Payload::read(&args[2])?;
    if deadline.is_some_and(|deadline| deadline.get() < now) {
        context.writer().delete(key);
    } else {
        let _charge = context
            .guard
            .charge_temporarily("decompressing the payload", payload.working_memory())?;
        let build = || Ok::<_, Error>(payload.build()?);
        context.writer().put(key, payload.metadata.memory(), deadline, build)?;
    }
    replies.ok();
    Ok(())
}

pub fn copy(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut db = context.session.db;
    let mut replace = false;
    let mut rest = args.skip(2);
    while let Some(option) = rest.pop_front() {
        match keyword(option).as_str() {
            "REPLACE" => replace = true,
            "DB" => db = database(rest.pop_front().ok_or(errors::SYNTAX)?)?,
            _ => return Err(errors::SYNTAX),
        }
    }
    let from = &args[0];
    let to = &args[1];
    if (db, to) == (context.session.db, from) {
        return Err(errors::SAME_OBJECT);
    }
    let source = context.get(from).filter(|_| replace || context.guard.get(db, to).is_none());
    let source = source.map(|entry| (Arc::clone(&entry.value), entry.deadline));
    if let Some((source, deadline)) = &source {
        let source = source.read();
        let metadata = ValueMetadata::of(source.complete()?);
        let build = || Ok::<_, Error>(metadata.build_copy_of(&source)?);
        DatabaseWriter::new(context.guard, db).put(to, metadata.memory(), *deadline, build)?;
    }
    replies.integer(source.is_some());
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
