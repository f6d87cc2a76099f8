//! How a key has been used, for `BF.STATS` and `OBJECT IDLETIME`. None of it is persisted.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use super::access::LastAccess;

const CARRY_BITS: u32 = 21;

#[derive(Clone, Copy)]
pub enum Counter {
    /// Items that were passed to add commands.
    Adds,
    Checks,
    /// Checked items that were found.
    Hits,
}

impl Counter {
    pub const ALL: [Self; 3] = [Self::Adds, Self::Checks, Self::Hits];
}

/// It can be updated under a shard's read lock. Each counter has only 53 bits, so that a key and
/// its entry fit in one cache line.
pub struct Usage {
    /// The low 32 bits of each counter.
    low: [AtomicU32; 3],
    /// The high bits of all counters, side by side.
    carries: AtomicU64,
    pub last_access: LastAccess,
}

impl Usage {
    pub(super) fn new(last_access: LastAccess) -> Self {
        Self { low: Default::default(), carries: 0.into(), last_access }
    }

    #[inline]
    pub fn add(&self, counter: Counter, count: u64) {
        if count > 0 {
            let before = self.low[counter as usize].fetch_add(count as u32, Relaxed);
            let carry = (u64::from(before) + count) >> u32::BITS;
            if carry > 0 {
                self.carries.fetch_add(carry << (counter as u32 * CARRY_BITS), Relaxed);
            }
        }
    }

    pub fn get(&self, counter: Counter) -> u64 {
        let high =
            (self.carries.load(Relaxed) >> (counter as u32 * CARRY_BITS)) % (1 << CARRY_BITS);
        high << u32::BITS | u64::from(self.low[counter as usize].load(Relaxed))
    }
}

impl Clone for Usage {
    fn clone(&self) -> Self {
        Self {
            low: self.low.each_ref().map(|low| low.load(Relaxed).into()),
            carries: self.carries.load(Relaxed).into(),
            last_access: self.last_access.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::keyspace::{AccessClock, Clock};

    #[test]
    fn counters_pass_32_bits_without_touching_each_other() {
        let usage = Usage::new(AccessClock::new(Clock::manual()).now());
        let mut random = fastrand::Rng::with_seed(1);
        let mut expected = [0; 3];
        for _ in 0..1_000 {
            let counter = Counter::ALL[random.usize(..3)];
            let count = random.u64(..1 << 43) >> random.u32(..43);
            usage.add(counter, count);
            expected[counter as usize] += count;
            assert_eq!(Counter::ALL.map(|counter| usage.get(counter)), expected);
        }
    }
}
