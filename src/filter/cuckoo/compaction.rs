//! Emptying a native filter's newest table into the older ones, a little at a time.
//!
//! An entry moves by cutting its identity short. Neighbouring buckets become the same bucket in an
//! older table, so a plain sweep would overfill one part of that table while the rest has room.
//! Runs of buckets are therefore taken in scattered order, and each entry picks its table at random,
//! in proportion to the room there. The older tables then fill evenly, wherever the work stops.

use std::ops::Range;

use super::locator::scale;
use super::record::{CuckooObserver, Identity};
use super::sizing::BUCKET_SLOTS;
use super::table::Table;
use crate::memory::OutOfMemory;

/// About two cache lines.
const RUN_BUCKETS: u64 = 16;

/// How far the work has got. It need not be stored, since it goes round and round.
#[derive(Default)]
pub struct Compaction {
    runs_visited: u64,
    entries_moved: u64,
}

impl Compaction {
    /// Moves entries until `newest` is empty or `work` is used up. Looking at a run takes one unit
    /// of work, and so does moving an entry. The older tables must have room for all entries.
    pub fn drain(
        &mut self,
        newest: &mut Table,
        older: &mut [Table],
        work: &mut u64,
        observer: &mut impl CuckooObserver,
    ) -> Result<(), OutOfMemory> {
        let mut room = older.iter().map(Table::room).sum();
        while newest.entries() > 0 && *work > 0 {
            let entries_before = newest.entries();
            let buckets = self.next_run(newest.size.buckets);
            for bucket in buckets.clone() {
                let used = !newest.slots.reader().matches(bucket, 0);
                for index in (0..BUCKET_SLOTS).filter(|index| used >> index & 1 == 1) {
                    let slot = bucket * BUCKET_SLOTS + index;
                    if let Some(identity) = newest.identity_in(slot) {
                        self.copy(identity, 1, newest, older, &mut room, observer)?;
                        newest.write(slot, 0, observer);
                    }
                }
            }
            while let Some(entry) = { newest.overflow.entries_in(buckets.clone()).next() } {
                self.copy(entry.identity(), entry.copies(), newest, older, &mut room, observer)?;
                newest.set_overflow(entry.identity(), 0, observer)?;
            }
            *work = work.saturating_sub(1 + entries_before - newest.entries());
        }
        Ok(())
    }

    /// Counting with the bits reversed reaches every run, and spreads any few of them evenly.
    fn next_run(&mut self, buckets: u64) -> Range<u64> {
        let bits = buckets.div_ceil(RUN_BUCKETS).next_power_of_two().ilog2();
        let run = self.runs_visited.reverse_bits().unbounded_shr(u64::BITS - bits);
        self.runs_visited += 1;
        (run * RUN_BUCKETS).min(buckets)..((run + 1) * RUN_BUCKETS).min(buckets)
    }

    /// Adds an entry of `source` to one of the older tables, which have `room` between them.
    fn copy(
        &mut self,
        identity: Identity,
        copies: u64,
        source: &Table,
        older: &mut [Table],
        room: &mut u64,
        observer: &mut impl CuckooObserver,
    ) -> Result<(), OutOfMemory> {
        self.entries_moved += 1;
        let mut pick = scale(self.entries_moved.wrapping_mul(0x9e37_79b9_7f4a_7c15), *room);
        let is_picked =
            |table: &&mut Table| pick.checked_sub(table.room()).map(|rest| pick = rest).is_none();
        let target = older.iter_mut().rev().find(is_picked).ok_or(OutOfMemory)?;
        let identity = Identity {
            bucket: identity.bucket / (source.size.buckets / target.size.buckets),
            fingerprint: identity.fingerprint
                >> (source.size.fingerprint_bits - target.size.fingerprint_bits),
        };
        // No item has such a fingerprint. It can only have come from a damaged dump.
        if identity.fingerprint == 0 || identity.fingerprint >> target.size.fingerprint_bits != 0 {
            return Ok(());
        }
        let room_before = target.room();
        if copies == 1 {
            target.insert(identity, observer)?;
        } else {
            target.add_to_overflow(identity, copies, observer)?;
        }
        *room = *room + target.room() - room_before;
        Ok(())
    }
}
