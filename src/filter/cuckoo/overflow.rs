//! A table's map from identity to count, for what finds no slot.

use std::collections::BTreeMap;
use std::ops::Range;

use super::record::{Identity, OverflowEntry};
use crate::memory::{MemoryAccount, OutOfMemory};

/// A table is charged for this many entries in advance, so that a reserved filter takes its whole
/// capacity even when memory is short.
const PREPAID_ENTRIES: usize = 8;
/// The memory of one entry, with its share of half-empty nodes.
pub const OVERFLOW_ENTRY_COST: u64 = 80;
const SEEN_WORDS: usize = 8;

#[derive(Default)]
pub struct Overflow {
    /// Ordered, so that a segment's entries can be listed, and so that growing never stalls.
    counts: BTreeMap<Identity, u64>,
    /// The sum of all counts.
    copies: u128,
    /// A Bloom filter, with one hash, of the identities that the map has had since it was last empty.
    /// While the map is small, most checks can then skip searching it.
    seen: [u64; SEEN_WORDS],
}

impl Overflow {
    #[inline(always)]
    pub fn len(&self) -> u64 {
        self.counts.len() as u64
    }

    pub fn copies(&self) -> u64 {
        self.copies.try_into().unwrap_or(u64::MAX)
    }

    /// What the map is charged beside its table's overhead.
    pub fn memory(&self) -> u64 {
        OVERFLOW_ENTRY_COST * self.counts.len().saturating_sub(PREPAID_ENTRIES) as u64
    }

    #[inline(always)]
    pub fn copies_of(&self, identity: Identity) -> u64 {
        let (word, bit) = seen_bit(identity);
        if self.seen[word] & bit == 0 {
            0
        } else {
            self.counts.get(&identity).copied().unwrap_or(0)
        }
    }

    /// Lists the entries whose first bucket is one of `buckets`.
    pub fn entries_in(&self, buckets: Range<u64>) -> impl Iterator<Item = OverflowEntry> {
        let [start, end] =
            [buckets.start, buckets.end].map(|bucket| Identity { bucket, fingerprint: 0 });
        self.counts.range(start..end).map(|(&identity, &count)| OverflowEntry::new(identity, count))
    }

    /// A count of 0 removes the entry. Only a new entry can fail.
    pub fn set(
        &mut self,
        entry: OverflowEntry,
        account: &mut impl MemoryAccount,
    ) -> Result<(), OutOfMemory> {
        let (identity, copies) = (entry.identity(), entry.copies());
        let before = self.copies_of(identity);
        if copies == 0 {
            let memory = self.memory();
            self.counts.remove(&identity);
            account.release(memory - self.memory());
            if self.counts.is_empty() {
                self.seen = Default::default();
            }
        } else {
            let needs_memory = before == 0 && self.counts.len() >= PREPAID_ENTRIES;
            if needs_memory && !account.try_charge(OVERFLOW_ENTRY_COST) {
                return Err(OutOfMemory);
            }
            self.counts.insert(identity, copies);
            let (word, bit) = seen_bit(identity);
            self.seen[word] |= bit;
        }
        self.copies = self.copies + u128::from(copies) - u128::from(before);
        Ok(())
    }
}

#[inline(always)]
fn seen_bit(identity: Identity) -> (usize, u64) {
    let hash = identity.bucket ^ identity.fingerprint;
    ((hash / 64) as usize % SEEN_WORDS, 1 << (hash % 64))
}
