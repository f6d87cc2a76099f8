//! `DUMP`, `RESTORE` and `COPY`: moving a whole value of any kind.

use std::num::NonZeroU64;
use std::sync::Arc;

use super::connection::database;
use super::prelude::*;
use crate::keyspace::DatabaseWriter;
use crate::value::ValueMetadata;
use crate::value::dump::{self, Payload};

pub fn dump(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let Ok(entry) = context.filter(&args[0]) else {
        replies.null();
        return Ok(());
    };
    let value = entry.value.read();
    let bytes = dump::payload_bytes(value.complete()?);
    if bytes > context.state.clients.memory_limit() as u64 {
        return Err(errors::DUMP_TOO_LARGE);
    }
    let _charge = context
        .state
        .store
        .keyspace
        .charge_temporarily(bytes)
        .map_err(|_| errors::DUMP_TOO_LARGE)?;
    replies.bulk(dump::write_payload(&value)?);
    Ok(())
}

pub fn restore(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut replaces = false;
    let mut is_absolute = false;
    let mut hint = None;
    let mut rest = args.skip(3);
    while let Some(option) = rest.pop_front() {
        let option = keyword(option);
        // Redis's hints for eviction are checked, and mean nothing here.
        let (most, error) = match option.as_str() {
            "REPLACE" | "ABSTTL" => {
                *(if option == "REPLACE" { &mut replaces } else { &mut is_absolute }) = true;
                continue;
            }
            "IDLETIME" => (i64::MAX, errors::BAD_IDLE_TIME),
            "FREQ" => (255, errors::BAD_FREQUENCY),
            _ => return Err(errors::SYNTAX),
        };
        let value = rest.pop_front().filter(|_| *hint.get_or_insert(option.clone()) == option);
        if !(0..=most).contains(&integer(value.ok_or(errors::SYNTAX)?)?) {
            return Err(error);
        }
    }
    let key = &args[0];
    let now = context.guard.now();
    if !replaces && context.get(key).is_some() {
        return Err(errors::BUSY_KEY);
    }
    let time = NonZeroU64::new(integer(&args[1])?.try_into().map_err(|_| errors::BAD_TTL)?);
    let deadline = time.map(|time| time.saturating_add(if is_absolute { 0 } else { now }));
    if deadline.is_some_and(|deadline| deadline.get() > i64::MAX as u64) {
        return Err(errors::RESTORE_TTL_RANGE);
    }
    let payload = Payload::read(&args[2])?;
    if deadline.is_some_and(|deadline| deadline.get() < now) {
        context.writer().delete(key);
    } else {
        let _charge = context.state.store.keyspace.charge_temporarily(payload.working_memory())?;
        let build = || Ok::<_, Error>(payload.build()?);
        context.writer().put(key, payload.metadata.memory(), deadline, build)?;
    }
    replies.ok();
    Ok(())
}

pub fn copy(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut db = context.session.db;
    let mut replaces = false;
    let mut rest = args.skip(2);
    while let Some(option) = rest.pop_front() {
        match keyword(option).as_str() {
            "REPLACE" => replaces = true,
            "DB" => db = database(rest.pop_front().ok_or(errors::SYNTAX)?)?,
            _ => return Err(errors::SYNTAX),
        }
    }
    let from = &args[0];
    let to = &args[1];
    if (db, to) == (context.session.db, from) {
        return Err(errors::SAME_OBJECT);
    }
    let source =
        context.filter(from).ok().filter(|_| replaces || context.guard.get(db, to).is_none());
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
