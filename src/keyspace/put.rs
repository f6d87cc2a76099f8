//! Putting a whole filter under a key: a new one, a copy, or one from a dump.

use std::num::NonZeroU64;

use super::encode::encode_metadata;
use super::key::Key;
use super::stored_value::{KEY_OVERHEAD, StoredValue};
use super::{Entry, ShardGuard};
use crate::config::Db;
use crate::filter::Error;
use crate::memory::TemporaryCharge;
use crate::value::{Value, ValueSpec};

/// Records lie in the hold's buffer and then in the log's, for a moment in both.
const COPIES_OF_RECORDS: u64 = 2;

impl ShardGuard<'_> {
    /// Puts an empty filter in the place of any other.
    pub fn create(
        &mut self,
        db: Db,
        key: &[u8],
        spec: ValueSpec,
        deadline: Option<NonZeroU64>,
    ) -> Result<(), Error> {
        let now = self.now();
        let (entry, _) =
            self.pay_for(db, key, spec.memory(), deadline, || Value::reserved(spec, now))?;
        self.insert(db, key, entry, false);
        Ok(())
    }

    /// Empties a filter. It needs no memory, since it gives back at least as much.
    pub fn clear(&mut self, db: Db, key: &[u8]) -> Option<Result<(), Error>> {
        let former = self.get(db, key)?;
        let (budget, deadline) = (&self.keyspace.budget, former.deadline);
        let value = match Value::new(former.value.read().spec()) {
            Ok(value) => value,
            Err(error) => return Some(Err(error)),
        };
        let cost = value.memory() + KEY_OVERHEAD + Key::heap_cost(key);
        // Trying first frees what earlier clears under this hold have left.
        if !budget.try_charge_freeing(cost, &mut self.effects.garbage) {
            budget.charge(cost);
        }
        let entry = Entry::new(StoredValue::new(value, budget), deadline);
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
        build: impl FnOnce() -> Result<Value, E>,
    ) -> Result<(), E> {
        let (entry, name_cost) = self.pay_for(db, key, memory, deadline, build)?;
        if self.recording {
            let bytes = entry.value.read().nonzero_bytes();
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
        build: impl FnOnce() -> Result<Value, E>,
    ) -> Result<(Entry, u64), E> {
        self.remove_if_expired(db, key);
        let (budget, name_cost) = (&self.keyspace.budget, Key::heap_cost(key));
        let charged = memory.saturating_add(KEY_OVERHEAD + name_cost);
        if !budget.try_charge_freeing(charged, &mut self.effects.garbage) {
            return Err(Error::OutOfMemory.into());
        }
        let value = build().inspect_err(|_| budget.release(charged))?;
        budget.release(memory - value.memory());
        Ok((Entry::new(StoredValue::new(value, budget), deadline), name_cost))
    }

    fn insert(&mut self, db: Db, key: &[u8], entry: Entry, has_bits: bool) {
        if self.recording {
            let (value, records) = (entry.value.read(), &mut self.effects.records.bytes);
            encode_metadata(db, key, &entry, &value, records);
            if has_bits {
                value.visit_contents(|record| record.encode(records));
            }
        }
        self.discard(db, key);
        self.database_mut(db, key).insert(key, entry);
        self.touch(db, key, 1);
    }
}
