//! The changes that a cuckoo filter reports, and can replay. `value::record` encodes them.
//!
//! Entries move, so a record holds the new contents of slots and absolute counts, never items.
//! Applied in order, such overwrites give the right result over a copy that was taken while they
//! were being made.

use bytemuck::{Pod, Zeroable};

use crate::memory::MemoryAccount;

const SLOT_NUMBER_BITS: u32 = 48;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CuckooRecord<'a> {
    /// Appends empty tables, or drops the newest, until there are `count`.
    Tables { count: usize },
    /// Overwrites single slots. Like `Bytes` and `Overflow`, it passes over a table that does not
    /// exist: a snapshot may have copied the filter only after that table was dropped.
    Slots { writes: &'a [SlotWrite] },
    /// Overwrites a table's bytes from `offset` on.
    Bytes { table: usize, offset: u64, bytes: &'a [u8] },
    /// Sets counts in a native table's overflow map. A count of 0 removes its entry.
    Overflow { table: usize, entries: &'a [OverflowEntry] },
    /// Sets the number of items in RedisBloom's layout. The native layout counts its entries.
    Items { count: u64 },
    /// Sets the number of deletes since the last compaction.
    Deletes { count: u64 },
}

impl CuckooRecord<'_> {
    /// Returns this record if it carries no entries.
    pub fn into_metadata(self) -> Option<CuckooRecord<'static>> {
        match self {
            Self::Tables { count } => Some(CuckooRecord::Tables { count }),
            Self::Items { count } => Some(CuckooRecord::Items { count }),
            Self::Deletes { count } => Some(CuckooRecord::Deletes { count }),
            Self::Slots { .. } | Self::Bytes { .. } | Self::Overflow { .. } => None,
        }
    }
}

/// The new value of one slot, as it is stored.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct SlotWrite {
    /// The table's index in the upper 16 bits, and the slot's number in the rest.
    position: [u8; 8],
    value: [u8; 8],
}

impl SlotWrite {
    #[inline]
    pub fn new(table: usize, slot: u64, value: u64) -> Self {
        let position = (table as u64) << SLOT_NUMBER_BITS | slot;
        Self { position: position.to_le_bytes(), value: value.to_le_bytes() }
    }

    pub fn table(self) -> usize {
        (u64::from_le_bytes(self.position) >> SLOT_NUMBER_BITS) as usize
    }

    pub fn slot(self) -> u64 {
        u64::from_le_bytes(self.position) % (1 << SLOT_NUMBER_BITS)
    }

    pub fn value(self) -> u64 {
        u64::from_le_bytes(self.value)
    }
}

/// All that a native table knows of an item. Items with the same identity are one to that table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Identity {
    /// The first of its two buckets.
    pub bucket: u64,
    pub fingerprint: u64,
}

/// An identity and its number of copies, as they are stored.
#[derive(Clone, Copy, Debug, PartialEq, Pod, Zeroable)]
#[repr(C)]
pub struct OverflowEntry([[u8; 8]; 3]);

impl OverflowEntry {
    pub fn new(identity: Identity, copies: u64) -> Self {
        Self([identity.bucket, identity.fingerprint, copies].map(u64::to_le_bytes))
    }

    pub fn identity(self) -> Identity {
        let [bucket, fingerprint, _] = self.0.map(u64::from_le_bytes);
        Identity { bucket, fingerprint }
    }

    pub fn copies(self) -> u64 {
        u64::from_le_bytes(self.0[2])
    }
}

/// Grants a filter's memory, and is told of each change after it is made.
pub trait CuckooObserver: MemoryAccount {
    /// Reports any change but that of a single slot.
    fn cuckoo_changed(&mut self, _record: CuckooRecord<'_>) {}
    fn slot_written(&mut self, _write: SlotWrite) {}
}

/// Ignores all changes, for a filter outside the server.
impl CuckooObserver for () {}
