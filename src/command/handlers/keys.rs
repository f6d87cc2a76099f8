//! Commands on keys and databases.

use super::prelude::*;
use crate::acl::KeyAccess;
use crate::command::context::Caller;
use crate::command::routing;
use crate::config::Db;
use crate::glob::Glob;
use crate::keyspace::{DatabaseWriter, ScanStep, ShardSet};

const DEFAULT_SCAN_COUNT: u64 = 10;
/// After this many keys that the user may not see, `RANDOMKEY` looks at all keys.
const MAX_RANDOM_DRAWS: usize = 1_000;
/// Listing more keys than this is long work.
pub(super) const MAX_QUICK_KEYS: usize = 50_000;

pub fn delete(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(args.iter().filter(|key| context.writer().delete(key)).count());
    Ok(())
}

pub fn exists(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(args.iter().filter_map(|key| context.get(key)).count());
    Ok(())
}

pub fn touch(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let clock = context.state.store.keyspace.access_clock();
    let entries = args.iter().filter_map(|key| context.get(key));
    replies.integer(entries.inspect(|entry| clock.renew(&entry.usage.last_access)).count());
    Ok(())
}

pub fn type_of(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.status(context.get(&args[0]).map_or("none", |entry| entry.value.read().type_name()));
    Ok(())
}

pub fn rename(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let from = &args[0];
    let to = &args[1];
    context.get(from).ok_or(errors::NO_SUCH_KEY)?;
    if from != to {
        context.writer().rename(from, to)?;
    }
    replies.ok();
    Ok(())
}

pub fn rename_nx(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let from = &args[0];
    let to = &args[1];
    context.get(from).ok_or(errors::NO_SUCH_KEY)?;
    let is_free = context.get(to).is_none();
    if is_free {
        context.writer().rename(from, to)?;
    }
    replies.integer(is_free);
    Ok(())
}

pub fn keys(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let pattern = Glob::new(&args[0])?;
    let write_locked_keys = |context: &Context<'_, '_>, replies: &mut Replies| {
        let matching =
            context.reader().keys().filter(|key| pattern.matches(key) && is_visible(context, key));
        matching.inspect(|key| replies.bulk(key)).count()
    };
    let is_long = context.reader().key_count() > MAX_QUICK_KEYS;
    if is_long {
        context.admit_long_work()?;
        context.begin_long_work();
    }
    let write_keys = |replies: &mut Replies| {
        if !is_long || context.caller != Caller::Client {
            return write_locked_keys(context, replies);
        }
        let write_shard = |shard| {
            context.guard.move_to(shard);
            write_locked_keys(context, replies)
        };
        ShardSet::each_shard().map(write_shard).sum()
    };
    replies.with_late_header(write_keys, Replies::array);
    Ok(())
}

pub fn scan(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let cursor = str::from_utf8(&args[0])
        .ok()
        .and_then(|text| text.parse().ok())
        .ok_or(errors::INVALID_CURSOR)?;
    let mut pattern = None;
    let mut count = DEFAULT_SCAN_COUNT;
    let mut type_name = None;
    let mut rest = args.skip(1);
    while let Some(option) = rest.pop_front() {
        let value = rest.pop_front().ok_or(errors::SYNTAX)?;
        match keyword(option).as_str() {
            "MATCH" => pattern = Some(value),
            "COUNT" => {
                count = u64::try_from(integer(value)?)
                    .ok()
                    .filter(|&count| count > 0)
                    .ok_or(errors::SYNTAX)?
            }
            "TYPE" => type_name = Some(value),
            _ => return Err(errors::SYNTAX),
        }
    }
    let pattern = Glob::new(pattern.unwrap_or(b"*"))?;
    let mut step = ScanStep { cursor, count };
    let is_client = context.caller == Caller::Client;
    if count > MAX_QUICK_KEYS as u64 {
        context.admit_long_work()?;
    }
    if is_client && !context.guard.try_move_to(step.shard().unwrap_or_default()) {
        return Err(errors::HELD_UP);
    }
    let write_keys = |replies: &mut Replies| {
        let mut found = 0;
        while step.shard().is_some() {
            if (count - step.count) as usize + context.reader().key_count().min(step.count as usize)
                > MAX_QUICK_KEYS
            {
                context.begin_long_work();
            }
            step = context.reader().scan(step, |key, entry| {
                let has_type = |name: &[u8]| {
                    name.eq_ignore_ascii_case(entry.value.read().type_name().as_bytes())
                };
                if type_name.is_none_or(has_type)
                    && pattern.matches(key)
                    && is_visible(context, key)
                {
                    replies.bulk(key);
                    found += 1;
                }
            });
            // `COUNT` is only a hint, so the call may end before a shard that long work has.
            if is_client && !context.guard.try_move_to(step.shard().unwrap_or_default()) {
                break;
            }
        }
        (step.reply_cursor(), found)
    };
    replies.with_late_header(write_keys, |replies, (cursor, found)| {
        replies.array(2);
        replies.bulk(cursor.to_string());
        replies.array(found);
    });
    Ok(())
}

pub fn random_key(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let mut draws = (0..MAX_RANDOM_DRAWS).map_while(|_| context.reader().random_key());
    if let Some(key) = draws.find(|key| is_visible(context, key)) {
        replies.bulk(key);
        return Ok(());
    }
    if context.reader().key_count() > MAX_QUICK_KEYS {
        context.admit_long_work()?;
        context.begin_long_work();
    }
    let visible = context.reader().keys().filter(|key| is_visible(context, key));
    match fastrand::choose_multiple(visible, 1).first() {
        Some(key) => replies.bulk(key),
        None => replies.null(),
    }
    Ok(())
}

pub fn db_size(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(context.reader().key_count());
    Ok(())
}

pub fn flush_db(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let db = context.session.db;
    flush(context, db..=db, args, replies)
}

pub fn flush_all(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    flush(context, context.state.store.keyspace.databases(), args, replies)
}

pub fn memory_usage(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    if args.len() > 1
        && (args.len() != 3 || keyword(&args[1]) != "SAMPLES" || integer(&args[2])? < 0)
    {
        return Err(errors::SYNTAX);
    }
    match context.get(&args[0]) {
        Some(entry) => replies.integer(entry.memory(&args[0])),
        None => replies.null(),
    }
    Ok(())
}

/// Unlike in Redis, a user is not told the names of keys that none of its patterns match. Keys
/// that are on their way to or from another shard of a cluster are listed only by their owner.
fn is_visible(context: &Context<'_, '_>, key: &[u8]) -> bool {
    context.session.user().may_access_key(key, KeyAccess::METADATA)
        && context.state.cluster.as_ref().is_none_or(|cluster| cluster.owns(key))
}

/// `ASYNC` and `SYNC` behave alike: memory is always freed after the shards are unlocked, and
/// before the reply is sent.
fn flush(
    context: &mut Context<'_, '_>,
    databases: std::ops::RangeInclusive<Db>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    if args.len() > 1 || args.iter().any(|mode| !matches!(keyword(mode).as_str(), "ASYNC" | "SYNC"))
    {
        return Err(errors::SYNTAX);
    }
    routing::check_flush(context.state)?;
    databases.for_each(|db| DatabaseWriter::new(context.guard, db).flush());
    replies.ok();
    Ok(())
}
