//! How a key has been used, for `BF.STATS` and `OBJECT IDLETIME`. None of it is persisted.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use super::access::LastAccess;

const COUNTERS: usize = Counter::ALL.len();
const NO_ROW: u32 = u32::MAX;

/// The high halves of counters, in a row for each key that needs them. A key gets there only after
/// four billion items, so the rows are too few to be charged.
static HIGH_HALVES: Mutex<Vec<Option<[u32; COUNTERS]>>> = Mutex::new(Vec::new());

#[derive(Clone, Copy)]
pub enum Counter {
    /// Items that were passed to add commands.
    Adds,
    Checks,
    /// Checked items that were found.
    Hits,
    /// Items that were not added, because the filter was full or memory was short.
    Refused,
}

impl Counter {
    pub const ALL: [Self; 4] = [Self::Adds, Self::Checks, Self::Hits, Self::Refused];
}

/// It can be updated under a shard's read lock. Only the low half of each counter is here, so that a
/// key and its entry fit in one cache line.
pub struct Usage {
    low: [AtomicU32; COUNTERS],
    /// An index into [`HIGH_HALVES`], or [`NO_ROW`]. It changes only under that lock.
    row: AtomicU32,
    pub last_access: LastAccess,
}

impl Usage {
    pub(super) fn new(last_access: LastAccess) -> Self {
        Self { low: Default::default(), row: NO_ROW.into(), last_access }
    }

    #[inline]
    pub fn add(&self, counter: Counter, count: u64) {
        if count > 0 {
            let before = self.low[counter as usize].fetch_add(count as u32, Relaxed);
            let carry = (u64::from(before) + count) >> u32::BITS;
            if carry > 0 {
                self.carry(counter, carry as u32);
            }
        }
    }

    pub fn get(&self, counter: Counter) -> u64 {
        let high = match self.row.load(Relaxed) {
            NO_ROW => 0,
            row => HIGH_HALVES.lock()[row as usize].unwrap_or_default()[counter as usize],
        };
        u64::from(high) << u32::BITS | u64::from(self.low[counter as usize].load(Relaxed))
    }

    #[cold]
    fn carry(&self, counter: Counter, carry: u32) {
        let mut rows = HIGH_HALVES.lock();
        if self.row.load(Relaxed) == NO_ROW {
            let free = rows.iter().position(Option::is_none).unwrap_or_else(|| {
                rows.push(None);
                rows.len() - 1
            });
            self.row.store(free as u32, Relaxed);
        }
        rows[self.row.load(Relaxed) as usize].get_or_insert_default()[counter as usize] += carry;
    }
}

impl Clone for Usage {
    fn clone(&self) -> Self {
        let copy = Self::new(self.last_access.clone());
        Counter::ALL.into_iter().for_each(|counter| copy.add(counter, self.get(counter)));
        copy
    }
}

impl Drop for Usage {
    fn drop(&mut self) {
        let row = *self.row.get_mut();
        if row != NO_ROW {
            HIGH_HALVES.lock()[row as usize] = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keyspace::{AccessClock, Clock};

    #[test]
    fn counters_pass_32_bits_without_touching_each_other() {
        let new = || (Usage::new(AccessClock::new(Clock::manual()).now()), [0; COUNTERS]);
        let mut keys = [new(), new(), new()];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..3_000 {
            let [key, other] = [(); 2].map(|()| random.usize(..keys.len()));
            match random.u8(..20) {
                0 => keys[key] = new(),
                1 => keys[key] = keys[other].clone(),
                _ => {
                    let counter = Counter::ALL[random.usize(..COUNTERS)];
                    let count = random.u64(..1 << 56) >> random.u32(..56);
                    keys[key].0.add(counter, count);
                    keys[key].1[counter as usize] += count;
                }
            }
            for (usage, expected) in &keys {
                assert_eq!(Counter::ALL.map(|counter| usage.get(counter)), *expected);
            }
        }
        assert!(HIGH_HALVES.lock().len() <= keys.len() + 1, "the rows of dropped keys are reused");
    }
}
