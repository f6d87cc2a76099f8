//! A copy of a filter's figures, which can be shown after its shard has been unlocked.

use super::forecast::GrowthForecast;
use super::table::Entry;
use super::usage::Counter;
use crate::value::{AccessError, FilterType, GrowthLimits, ValueSummary};

pub struct KeyStats {
    pub filter_type: FilterType,
    /// Why the filter answers no checks, if it does not.
    pub access_error: Option<AccessError>,
    pub summary: ValueSummary,
    pub expected_error_rate: f64,
    pub memory: u64,
    pub forecast: Option<GrowthForecast>,
    counts: [u64; Counter::ALL.len()],
}

impl KeyStats {
    /// The key must hold a filter.
    pub fn of(key: &[u8], entry: &Entry, now: u64, limits: GrowthLimits) -> Self {
        let (memory, forecast) = (entry.memory(key), GrowthForecast::of(entry, now, limits));
        let value = entry.value.read();
        let (filter_type, summary) =
            value.filter_type().zip(value.summary(now)).expect("the value is a filter");
        Self {
            filter_type,
            access_error: value.complete().err(),
            summary,
            expected_error_rate: value.expected_error_rate(now),
            memory,
            forecast,
            counts: Counter::ALL.map(|counter| entry.usage.get(counter)),
        }
    }

    pub fn count(&self, counter: Counter) -> u64 {
        self.counts[counter as usize]
    }
}
