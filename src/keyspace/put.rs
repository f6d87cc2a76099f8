//! Putting a whole filter under a key: a new one, a copy, or one from a dump.

use std::num::NonZeroU64;

use super::encode::encode_metadata;
use super::key::Key;
use super::stored_value::{KEY_OVERHEAD, StoredValue};
use super::{Entry, ShardGuard};
use crate::config::Db;
use crate::filter::{BloomFilter, Error, FilterSpec};
use crate::memory::TemporaryCharge;
use crate::value::encode_change;

/// Records lie in the hold's buffer and then in the log's, for a moment in both.
const COPIES_OF_RECORDS: u64 = 2;

impl ShardGuard<'_> {
    /// Puts an empty filter in the place of any other.
    pub fn create(
        &mut self,
        db: Db,
        key: &[u8],
        spec: FilterSpec,
        deadline: Option<NonZeroU64>,
    ) -> Result<(), Error> {
        let now = spec.window().map(|_| self.now());
        let (entry, _) = self.pay_for(db, key, spec.memory(), deadline, || {
            let mut filter = BloomFilter::new(spec)?;
            now.map_or(Ok(()), |now| filter.open_window(now)).map(|()| filter)
        })?;
        self.insert(db, key, entry, false);
        Ok(())
    }

    /// Empties a filter. It needs no memory, since it gives back at least as much.
    pub fn clear(&mut self, db: Db, key: &[u8]) -> Option<Result<(), Error>> {
        let former = self.get(db, key)?;
        let (budget, deadline) = (&self.keyspace.budget, former.deadline);
        let filter = match BloomFilter::new(former.filter.read().spec()) {
            Ok(filter) => filter,
            Err(error) => return Some(Err(error)),
        };
        let cost = filter.memory() + KEY_OVERHEAD + Key::heap_cost(key);
        // Trying first frees what earlier clears under this hold have left.
        if !self.effects.charge(budget, cost) {
            budget.charge(cost);
        }
        let entry = Entry::new(StoredValue::new(filter, budget), deadline);
        self.insert(db, key, entry, false);
        Some(Ok(()))
    }

    /// Puts what `build` makes, which may cost up to `memory`, in the place of any other filter.
    /// After an error nothing has changed.
    pub fn put<E: From<Error>>(
        &mut self,
        db: Db,
        key: &[u8],
        memory: u64,
        deadline: Option<NonZeroU64>,
        build: impl FnOnce() -> Result<BloomFilter, E>,
    ) -> Result<(), E> {
        let (entry, name_cost) = self.pay_for(db, key, memory, deadline, build)?;
        if self.recording {
            let bytes = entry.filter.read().nonzero_bytes();
            self.charge_for_records(bytes)
                .inspect_err(|_| self.keyspace.budget.release(name_cost))?;
        }
        self.insert(db, key, entry, true);
        Ok(())
    }

    /// Working memory for as long as the loan is kept.
    pub fn borrow(&self, bytes: u64) -> Result<TemporaryCharge, Error> {
        TemporaryCharge::take(&self.keyspace.budget, bytes).ok_or(Error::OutOfMemory)
    }

    /// Call before recording `bytes` that no client has sent, and that so have met no limit.
    pub fn charge_for_records(&mut self, bytes: u64) -> Result<(), Error> {
        if self.recording && bytes > 0 {
            let loan = self.borrow(bytes.saturating_mul(COPIES_OF_RECORDS))?;
            self.effects.temporary_charges.push(loan);
        }
        Ok(())
    }

    /// Gives the entry, and what has been charged for its name.
    fn pay_for<E: From<Error>>(
        &mut self,
        db: Db,
        key: &[u8],
        memory: u64,
        deadline: Option<NonZeroU64>,
        build: impl FnOnce() -> Result<BloomFilter, E>,
    ) -> Result<(Entry, u64), E> {
        self.remove_if_expired(db, key);
        let (budget, name_cost) = (&self.keyspace.budget, Key::heap_cost(key));
        let charged = memory.saturating_add(KEY_OVERHEAD + name_cost);
        if !self.effects.charge(budget, charged) {
            return Err(Error::OutOfMemory.into());
        }
        let filter = build().inspect_err(|_| budget.release(charged))?;
        budget.release(memory - filter.memory());
        Ok((Entry::new(StoredValue::new(filter, budget), deadline), name_cost))
    }

    fn insert(&mut self, db: Db, key: &[u8], entry: Entry, has_bits: bool) {
        if self.recording {
            let (filter, records) = (entry.filter.read(), &mut self.effects.records);
            encode_metadata(db, key, &entry, &filter, records);
            if has_bits {
                filter.visit_all_bits(|record| encode_change(record, records));
            }
        }
        self.discard(db, key);
        self.database_mut(db, key).insert(key, entry);
        self.touch(db, key, 1);
    }
}
