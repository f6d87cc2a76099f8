//! Whether a key's filter is about to run out of room. Commands, the metrics and the server log all
//! go by this.

use super::table::Entry;
use super::usage::Counter;
use crate::value::{Growth, GrowthLimits, GrowthStatus};

#[derive(Clone, Copy)]
pub struct GrowthForecast {
    pub growth: Growth,
    pub status: GrowthStatus,
    pub is_near_full: bool,
}

impl GrowthForecast {
    /// Returns `None` for a string, and for a filter that is loading or unavailable. The value must
    /// not be locked.
    pub fn of(entry: &Entry, now: u64, limits: GrowthLimits) -> Option<Self> {
        let (growth, is_near_full) = next_growth(entry, now, limits)?;
        Some(Self::new(growth, is_near_full, limits))
    }

    fn new(growth: Growth, is_near_full: bool, limits: GrowthLimits) -> Self {
        Self { growth, status: growth.status(limits.free), is_near_full }
    }

    pub fn is_at_risk(self) -> bool {
        self.is_near_full && self.status != GrowthStatus::Fits
    }
}

/// Quicker than asking a [`GrowthForecast`], as it sizes only a nearly full filter's growth.
pub fn is_at_risk(entry: &Entry, now: u64, limits: GrowthLimits) -> bool {
    next_growth(entry, now, limits).is_some_and(|(growth, is_near_full)| {
        is_near_full && GrowthForecast::new(growth, is_near_full, limits).is_at_risk()
    })
}

/// Also returns whether the filter is nearly full.
fn next_growth(entry: &Entry, now: u64, limits: GrowthLimits) -> Option<(Growth, bool)> {
    let growth = entry.value.read().growth(now, limits)?;
    Some((growth, growth.is_near_full(entry.usage.get(Counter::Refused) > 0)))
}
