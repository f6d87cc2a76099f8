//! Charging a value's growth and encoding its changes for the log, while a command modifies it.

use std::ops::Range;
use std::sync::Arc;

use super::record::{Record, ValueRecord, extend_add, extend_slots};
use crate::config::Db;
use crate::filter::ItemHash;
use crate::filter::bloom::{FilterObserver, FilterRecord, SubFilterId};
use crate::filter::cuckoo::{CuckooObserver, CuckooRecord, SlotWrite};
use crate::memory::{Budget, Garbage, MemoryAccount};
use crate::resp::reserve_sparingly;

/// A larger buffer is shrunk after use, so that one large command does not pin its memory.
const KEPT_RECORD_BYTES: usize = 256 << 10;
/// An `Add` or a `Slots` record is not extended beyond this, which keeps its length within its field.
const MAX_EXTENDED_BYTES: usize = 1 << 20;
/// More than a record takes beside its key, hashes or bits.
const RECORD_OVERHEAD: usize = 64;

/// Encoded records that are waiting to be appended to the log.
#[derive(Default)]
pub struct RecordBuffer {
    pub bytes: Vec<u8>,
    /// Working space for picking the new items out of a batch.
    new_hashes: Vec<ItemHash>,
    last_add: Option<LastAdd>,
}

/// Where the latest `Add` record lies in the buffer. If nothing follows it, the next add to the
/// same sub-filter extends it, so that a script's loop logs only the hash of each item.
struct LastAdd {
    db: Db,
    key: Range<usize>,
    id: SubFilterId,
    hashes: Range<usize>,
}

impl RecordBuffer {
    #[inline]
    pub fn clear(&mut self) {
        self.last_add = None;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_RECORD_BYTES);
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity() + self.new_hashes.capacity() * size_of::<ItemHash>()
    }
}

/// Charges one value's growth to the budget, and encodes its changes.
pub struct ChangeRecorder<'a> {
    budget: &'a Arc<Budget>,
    /// Whether growth may use [`Budget::try_overdraw`].
    pub may_overdraw: bool,
    garbage: &'a mut Garbage,
    /// `None` while neither the disk nor a replica needs records.
    records: Option<&'a mut RecordBuffer>,
    db: Db,
    key: &'a [u8],
    /// Where the key lies in the buffer. It is written only before the first change, so that adding
    /// duplicates logs nothing.
    selected_key: Option<Range<usize>>,
    /// Where the writes of a `Slots` record begin, while that is the last record in the buffer.
    open_slots: Option<usize>,
    changes: u64,
    refused_bytes: Option<u64>,
}

impl<'a> ChangeRecorder<'a> {
    #[inline]
    pub fn new(
        db: Db,
        key: &'a [u8],
        budget: &'a Arc<Budget>,
        garbage: &'a mut Garbage,
        records: Option<&'a mut RecordBuffer>,
    ) -> Self {
        Self {
            budget,
            may_overdraw: false,
            garbage,
            records,
            db,
            key,
            selected_key: None,
            open_slots: None,
            changes: 0,
            refused_bytes: None,
        }
    }

    /// How many changes count towards a save point.
    pub fn changes(&self) -> u64 {
        self.changes
    }

    /// The last growth that the budget refused.
    pub fn refused_bytes(&self) -> Option<u64> {
        self.refused_bytes
    }

    /// Records a change that has been made.
    pub fn record(&mut self, record: ValueRecord<'_>) {
        self.changes += u64::from(record.counts_as_change());
        self.open_slots = None;
        if let Some(buffer) = self.buffer(record.contents().map_or(0, <[u8]>::len)) {
            record.encode(&mut buffer.bytes);
        }
    }

    /// Records a `Slots` record that later writes can extend.
    #[inline(never)]
    fn begin_slots(&mut self, write: SlotWrite) {
        self.record(ValueRecord::Cuckoo(CuckooRecord::Slots { writes: &[write] }));
        let end = self.records.as_ref().map(|records| records.bytes.len());
        self.open_slots = end.map(|end| end - size_of::<SlotWrite>());
    }

    /// Returns the buffer for a record with `bytes` of hashes or bits, after selecting the key if
    /// that is still to do.
    #[inline]
    fn buffer(&mut self, bytes: usize) -> Option<&mut RecordBuffer> {
        let buffer = self.records.as_deref_mut()?;
        reserve_sparingly(&mut buffer.bytes, bytes + self.key.len() + RECORD_OVERHEAD);
        if self.selected_key.is_none() {
            self.selected_key = match &buffer.last_add {
                Some(last)
                    if (last.hashes.end, last.db) == (buffer.bytes.len(), self.db)
                        && buffer.bytes[last.key.clone()] == *self.key =>
                {
                    Some(last.key.clone())
                }
                _ => {
                    Record::SelectKey { db: self.db, key: self.key }.encode(&mut buffer.bytes);
                    Some(buffer.bytes.len() - self.key.len()..buffer.bytes.len())
                }
            };
        }
        Some(buffer)
    }
}

impl MemoryAccount for ChangeRecorder<'_> {
    fn try_charge(&mut self, bytes: u64) -> bool {
        let fits = self.budget.try_charge_freeing(bytes, self.garbage)
            || (self.may_overdraw && self.budget.try_overdraw(bytes));
        if !fits {
            self.refused_bytes = Some(bytes);
        }
        fits
    }

    fn release(&mut self, bytes: u64) {
        self.budget.release(bytes);
    }

    fn free(&mut self, bytes: u64, allocation: impl Send + 'static) {
        self.budget.free_later(bytes, allocation, self.garbage);
    }
}

impl CuckooObserver for ChangeRecorder<'_> {
    fn cuckoo_changed(&mut self, record: CuckooRecord<'_>) {
        self.record(ValueRecord::Cuckoo(record));
    }

    #[inline(always)]
    fn slot_written(&mut self, write: SlotWrite) {
        match (self.records.as_deref_mut(), self.open_slots) {
            (None, _) => self.changes += 1,
            (Some(RecordBuffer { bytes, .. }), Some(start))
                if bytes.len() - start < MAX_EXTENDED_BYTES =>
            {
                self.changes += 1;
                reserve_sparingly(bytes, size_of::<SlotWrite>());
                extend_slots(bytes, start, write);
            }
            (Some(_), _) => self.begin_slots(write),
        }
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
        self.buffer(added * size_of::<ItemHash>());
        let (Some(RecordBuffer { bytes, new_hashes, last_add }), Some(key)) =
            (self.records.as_deref_mut(), self.selected_key.clone())
        else {
            return;
        };
        let hashes = if added == hashes.len() {
            hashes
        } else {
            new_hashes.clear();
            new_hashes
                .extend(hashes.iter().zip(new).filter(|(_, new)| **new).map(|(hash, _)| hash));
            new_hashes
        };
        match last_add {
            Some(last)
                if (last.hashes.end, last.id) == (bytes.len(), id)
                    && last.hashes.len() < MAX_EXTENDED_BYTES =>
            {
                extend_add(bytes, last.hashes.start, count, hashes);
                last.hashes.end = bytes.len();
            }
            _ => {
                ValueRecord::Bloom(FilterRecord::Add { id, count, hashes }).encode(bytes);
                let hashes = bytes.len() - size_of_val(hashes)..bytes.len();
                *last_add = Some(LastAdd { db: self.db, key, id, hashes });
            }
        }
    }
}
