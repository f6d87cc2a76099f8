//! What the handlers of both kinds of filter share.

use super::prelude::*;
use crate::command::context::HandlerBuffers;
use crate::filter::bloom::BatchBuffers;
use crate::keyspace::{Counter, Entry, GrowthForecast, ShardGuard};
use crate::resp::{Requests, Span};
use crate::state::ServerState;
use crate::value::dump::{self, DumpError};
use crate::value::{AccessError, FilterType, Value};

/// The command's name and the key come before the items.
pub const FIRST_ITEM: usize = 2;

/// Looking up this many items in one sub-filter each takes about 10 ms.
pub const MAX_QUICK_PROBES: u64 = 2 << 20;

/// Whether each request gets a single answer or an array of answers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReplyForm {
    Single,
    Array,
}

/// The value of one field of `BF.STATS` or `CF.STATS`.
pub enum Stat {
    Text(&'static str),
    Count(u64),
    Ratio(f64),
    Absent,
}

/// Fails if `bf-strict` forbids using a filter that does not exist.
pub fn allow_unreserved(state: &ServerState) -> Result {
    if state.config().bf_strict { Err(errors::FILTER_NOT_FOUND) } else { Ok(()) }
}

/// Fails if a command that reserves a filter of the `wanted` kind finds its key taken.
pub fn require_absent(context: &Context<'_, '_>, key: &[u8], wanted: FilterType) -> Result {
    let Some(entry) = context.get(key) else { return Ok(()) };
    entry.value.read().require_type(wanted)?;
    Err(errors::FILTER_EXISTS)
}

/// Returns the items of all requests of a batch. `spans` is working space.
#[inline(always)]
pub fn items_of<'a>(requests: Requests<'a>, spans: &'a mut Vec<Span>) -> Args<'a> {
    if requests.len() == 1 {
        return requests.get(0).skip(FIRST_ITEM);
    }
    spans.clear();
    for args in requests.iter() {
        match args.skip(FIRST_ITEM).spans() {
            [item] => spans.push(*item),
            items => spans.extend_from_slice(items),
        }
    }
    requests.args_from_spans(spans)
}

/// Has `check` answer for the `item_count` items of `request_count` requests, and counts the
/// lookups. The answers are left in the context's buffers.
#[inline(always)]
pub fn check_with(
    context: &mut Context<'_, '_>,
    key: &[u8],
    item_count: usize,
    request_count: usize,
    check: impl FnOnce(&Value, &mut [bool], &ShardGuard<'_>, &mut BatchBuffers) -> Result,
) -> Result {
    let clock = context.access_clock();
    let HandlerBuffers { answers, batch_buffers, .. } = context.buffers;
    answers.resize(item_count, false);
    let Some(entry) = context.guard.get(context.session.db, key) else {
        answers.fill(false);
        // After an error, each request of a batch runs again by itself.
        let outcome = allow_unreserved(context.state);
        if outcome.is_ok() || request_count == 1 {
            context.session.traffic.count_lookups(0, request_count);
        }
        return outcome;
    };
    check(&entry.value.read(), answers, context.guard, batch_buffers)?;
    entry.usage.add(Counter::Checks, answers.len() as u64);
    entry.usage.add(Counter::Hits, answers.iter().filter(|&&found| found).count() as u64);
    context.session.traffic.count_lookups(request_count, 0);
    if let Some(clock) = clock {
        clock.renew(&entry.usage.last_access);
    }
    Ok(())
}

/// Writes a kind's `own` statistics, and then those that every key has.
pub fn write_stats(
    context: &Context<'_, '_>,
    own: impl IntoIterator<Item = (&'static str, Stat)>,
    key: &[u8],
    entry: &Entry,
    replies: &mut Replies,
) {
    let mut stats = Vec::from_iter(own);
    stats.push(("memory", Stat::Count(entry.memory(key))));
    stats.push(("missing_bytes", Stat::Count(entry.value.read().missing_bytes())));
    let counters = ["adds", "checks", "hits", "refused"].into_iter().zip(Counter::ALL);
    stats.extend(counters.map(|(name, counter)| (name, Stat::Count(entry.usage.get(counter)))));
    stats.push(("state", Stat::Text(state_name(entry.value.read().complete().err()))));
    let forecast = GrowthForecast::of(entry, context.guard.now(), context.state.growth_limits());
    stats.extend(forecast_stats(forecast));
    replies.map(stats.len());
    write_fields(stats, replies);
}

pub fn state_name(access_error: Option<AccessError>) -> &'static str {
    match access_error {
        None => "ready",
        Some(AccessError::Unavailable) => "unavailable",
        Some(_) => "loading",
    }
}

pub fn forecast_stats(forecast: Option<GrowthForecast>) -> [(&'static str, Stat); 4] {
    use Stat::{Absent, Count, Text};
    [
        ("room", forecast.map_or(Absent, |forecast| Count(forecast.growth.room()))),
        ("growth", forecast.map_or(Absent, |forecast| Text(forecast.status.name()))),
        (
            "growth_bytes",
            forecast.and_then(|forecast| forecast.growth.charge()).map_or(Absent, Count),
        ),
        ("at_risk", Count(forecast.is_some_and(GrowthForecast::is_at_risk).into())),
    ]
}

/// Writes the pairs of a map, without its header.
pub fn write_fields(stats: Vec<(&'static str, Stat)>, replies: &mut Replies) {
    for (name, stat) in stats {
        replies.bulk(name);
        match stat {
            Stat::Text(text) => replies.bulk(text),
            Stat::Count(count) => replies.integer(count),
            Stat::Ratio(ratio) => replies.double(ratio),
            Stat::Absent => replies.null(),
        }
    }
}

/// Replies with the header or the next chunk of a dump. `write_end` writes what stands for the data
/// after the last chunk.
pub fn write_next_chunk(
    context: &Context<'_, '_>,
    entry: &Entry,
    iterator: i64,
    replies: &mut Replies,
    write_end: fn(&mut Replies),
) -> Result {
    let value = entry.value.read();
    let is_counted = iterator == 0 || value.filter_type() == Some(FilterType::Cuckoo);
    let source = || context.state.store.keyspace.dumps().source(entry, is_counted);
    let reply = dump::scan_dump(&value, iterator, source)?;
    if reply.length > context.state.clients.memory_limit() {
        return Err(errors::CHUNK_TOO_LARGE);
    }
    replies.array(2);
    replies.integer(reply.iterator);
    if reply.iterator == 0 {
        write_end(replies);
        return Ok(());
    }
    replies.bulk_in_place(reply.length, |out| {
        (reply.append_data)(out);
        Ok(())
    })
}

/// Loads a chunk into the key's filter, or creates that from a header.
pub fn load_chunk(
    context: &mut Context<'_, '_>,
    key: &[u8],
    wanted: FilterType,
    iterator: i64,
    data: &[u8],
) -> Result {
    context.charges().charge_for_chunk(data.len() as u64)?;
    let loaded = context.writer().try_modify(key, |access| {
        access.value.require_type(wanted)?;
        dump::load_chunk(access.value, iterator, data, access.recorder)
    });
    if let Some(outcome) = loaded {
        return Ok(outcome?);
    } else if !dump::is_header(iterator, data) {
        return Err(errors::FILTER_NOT_FOUND);
    }
    let metadata = dump::read_header(data, wanted)?;
    context.require_replica_format(wanted.first_format())?;
    let build = || Ok::<_, Error>(metadata.build().map_err(DumpError::from)?);
    context.writer().put(key, &metadata, None, build)
}
