//! Whether a key's filter is about to run out of room. Commands, the metrics and the server log all
//! go by this.

use super::table::Entry;
use super::usage::Counter;
use crate::value::{Growth, GrowthLimits, Prospect};

#[derive(Clone, Copy)]
pub struct Outlook {
    pub growth: Growth,
    pub prospect: Prospect,
    pub is_near_full: bool,
}

impl Outlook {
    /// Returns `None` for a filter that is loading or unavailable. The value must not be locked.
    pub fn of(entry: &Entry, now: u64, limits: GrowthLimits) -> Option<Self> {
        let growth = entry.value.read().growth(now, limits)?;
        let is_near_full = growth.is_near(entry.usage.get(Counter::Refused) > 0);
        Some(Self { growth, prospect: growth.prospect(limits.free), is_near_full })
    }

    pub fn is_at_risk(self) -> bool {
        self.is_near_full && self.prospect != Prospect::Fits
    }
}
