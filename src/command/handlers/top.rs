//! `MAYHOLD.TOP`: ranks the filters of a database.

use std::ops::ControlFlow;

use super::filters::{Stat, forecast_stats, state_name, write_fields};
use super::prelude::*;
use super::walk::walk_keys;
use crate::acl::KeyAccess;
use crate::glob::Glob;
use crate::keyspace::{Counter, Entry, KeyStats, Ranking, is_at_risk};
use crate::value::FilterType;

const DEFAULT_COUNT: usize = 10;
const MAX_COUNT: i64 = 1_000;

#[derive(Clone, Copy)]
enum Measure {
    Fill,
    Memory,
    Rate,
    Count(Counter),
}

impl Measure {
    fn parse(name: &[u8]) -> Result<Self> {
        match keyword(name).as_str() {
            "FILL" => Ok(Self::Fill),
            "MEMORY" => Ok(Self::Memory),
            "RATE" => Ok(Self::Rate),
            "CHECKS" => Ok(Self::Count(Counter::Checks)),
            "REFUSED" => Ok(Self::Count(Counter::Refused)),
            _ => Err(errors::TOP_BAD_MEASURE),
        }
    }

    /// The bits of floats that are not negative are in the order of those floats.
    fn score(self, key: &[u8], entry: &Entry, now: u64) -> u64 {
        match self {
            Self::Fill => entry.value.read().summary(now).map_or(0, |it| it.fill().to_bits()),
            Self::Memory => entry.memory(key),
            Self::Rate => entry.value.read().expected_error_rate(now).to_bits(),
            Self::Count(counter) => entry.usage.get(counter),
        }
    }
}

struct Query {
    measure: Measure,
    pattern: Glob,
    count: usize,
    only_at_risk: bool,
}

impl Query {
    fn parse(mut args: Args<'_>) -> Result<Self> {
        let (mut measure, mut count, mut only_at_risk) = (Measure::Fill, DEFAULT_COUNT, false);
        let mut pattern = None;
        while let Some(option) = args.pop_front() {
            let mut value = || args.pop_front().ok_or(errors::SYNTAX);
            match keyword(option).as_str() {
                "BY" => measure = Measure::parse(value()?)?,
                "MATCH" => pattern = Some(value()?),
                "COUNT" => match integer(value()?)? {
                    number @ 1..=MAX_COUNT => count = number as usize,
                    _ => {
                        return Err(Error::new(format!("ERR COUNT must be from 1 to {MAX_COUNT}")));
                    }
                },
                "ATRISK" => only_at_risk = true,
                _ => return Err(errors::SYNTAX),
            }
        }
        Ok(Self { measure, pattern: Glob::new(pattern.unwrap_or(b"*"))?, count, only_at_risk })
    }
}

pub fn top(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let Query { measure, pattern, count, only_at_risk } = Query::parse(args)?;
    let (db, now, limits) =
        (context.session.db, context.guard.now(), context.state.growth_limits());
    let is_reported = context.state.reported_keys();
    let mut ranking = Ranking::new(count);
    walk_keys(context, |context, key, entry| {
        if pattern.matches(key)
            && is_reported(key)
            && context.session.user().may_access_key(key, KeyAccess::READ)
            && entry.value.read().filter_type().is_some()
            && (!only_at_risk || is_at_risk(entry, now, limits))
        {
            let stats = || KeyStats::of(key, entry, now, limits);
            ranking.offer(measure.score(key, entry, now), db, key, stats);
        }
        ControlFlow::Continue(())
    })?;
    let leaders = ranking.into_leaders();
    replies.array(leaders.len());
    leaders.iter().for_each(|(_, key, stats)| write_row(key, stats, replies));
    Ok(())
}

fn write_row(key: &[u8], stats: &KeyStats, replies: &mut Replies) {
    use Stat::{Count, Ratio, Text};
    let kind = match stats.filter_type {
        FilterType::Bloom => "bloom",
        FilterType::Cuckoo => "cuckoo",
    };
    let mut fields = vec![
        ("type", Text(kind)),
        ("state", Text(state_name(stats.access_error))),
        ("items", Count(stats.summary.items)),
        ("capacity", Count(stats.summary.capacity)),
        ("fill", Ratio(stats.summary.fill())),
        ("memory", Count(stats.memory)),
        ("expected_error_rate", Ratio(stats.expected_error_rate)),
        ("checks", Count(stats.count(Counter::Checks))),
        ("refused", Count(stats.count(Counter::Refused))),
    ];
    fields.extend(forecast_stats(stats.forecast));
    replies.map(1 + fields.len());
    replies.bulk("key");
    replies.bulk(key);
    write_fields(fields, replies);
}
