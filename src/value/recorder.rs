//! Charging a value's growth and encoding its changes for the log, while a command modifies it.

use super::record::{Record, ValueRecord};
use crate::config::Db;
use crate::filter::ItemHash;
use crate::filter::bloom::{FilterObserver, FilterRecord, SubFilterId};
use crate::memory::{Budget, Garbage, MemoryAccount, Shortage};

/// A larger buffer is shrunk after use, so that one large command does not pin its memory.
const KEPT_RECORD_BYTES: usize = 256 << 10;

/// Encoded records that are waiting to be appended to the log.
#[derive(Default)]
pub struct RecordBuffer {
    pub bytes: Vec<u8>,
    /// Working space for picking the new items out of a batch.
    new_hashes: Vec<ItemHash>,
}

impl RecordBuffer {
    #[inline]
    pub fn clear(&mut self) {
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_RECORD_BYTES);
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.new_hashes.capacity() * size_of::<ItemHash>()
    }
}

/// Charges one value's growth to the budget, and encodes its changes.
pub struct ChangeRecorder<'a> {
    budget: &'a Budget,
    garbage: &'a mut Garbage,
    /// `None` while neither the disk nor a replica needs records.
    records: Option<&'a mut RecordBuffer>,
    /// Written only before the first change, so that adding duplicates logs nothing.
    select_key: Option<Record<'a>>,
    changes: u64,
    shortage: Option<Shortage>,
}

impl<'a> ChangeRecorder<'a> {
    #[inline]
    pub fn new(
        db: Db,
        key: &'a [u8],
        budget: &'a Budget,
        garbage: &'a mut Garbage,
        records: Option<&'a mut RecordBuffer>,
    ) -> Self {
        Self {
            budget,
            garbage,
            records,
            select_key: Some(Record::SelectKey { db, key }),
            changes: 0,
            shortage: None,
        }
    }

    /// How many changes count towards a save point.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// The last growth that the budget refused.
    pub fn shortage(&self) -> Option<Shortage> {
        self.shortage
    }

    /// Records a change that has been made.
    pub fn record(&mut self, record: ValueRecord<'_>) {
        self.changes += u64::from(record.counts_as_change());
        if let Some(buffer) = self.buffer() {
            record.encode(&mut buffer.bytes);
        }
    }

    /// Returns the buffer for the next record, after selecting the key if that is still to do.
    #[inline]
    fn buffer(&mut self) -> Option<&mut RecordBuffer> {
        let buffer = self.records.as_deref_mut()?;
        if let Some(select_key) = self.select_key.take() {
            select_key.encode(&mut buffer.bytes);
        }
        Some(buffer)
    }
}

impl MemoryAccount for ChangeRecorder<'_> {
    fn try_charge(&mut self, bytes: u64) -> bool {
        let fits = self.budget.try_charge_freeing(bytes, self.garbage);
        if !fits {
            self.shortage = Some(Shortage { what: "growing the filter", bytes });
        }
        fits
    }

    fn release(&mut self, bytes: u64) {
        self.budget.release(bytes);
    }
}

impl FilterObserver for ChangeRecorder<'_> {
    fn changed(&mut self, record: FilterRecord<'_>) {
        self.record(ValueRecord::Bloom(record));
    }

    #[inline]
    fn added(&mut self, id: SubFilterId, count: u64, hashes: &[ItemHash], new: &[bool]) {
        let added = new.iter().filter(|&&new| new).count();
        self.changes += added as u64;
        let Some(RecordBuffer { bytes, new_hashes }) = self.buffer() else { return };
        let hashes = if added == hashes.len() {
            hashes
        } else {
            new_hashes.clear();
            new_hashes
                .extend(hashes.iter().zip(new).filter(|(_, new)| **new).map(|(hash, _)| hash));
            new_hashes
        };
        ValueRecord::Bloom(FilterRecord::Add { id, count, hashes }).encode(bytes);
    }
}
