//! A cuckoo filter in either layout, as a key holds it.

use std::ops::Range;

use super::batch::{AddMode, Refusal};
use super::chain::{COMPACTION_WORK_PER_DELETE, CuckooFilter, SHRINK_AT_PERCENT};
use super::classic::ClassicFilter;
use super::overflow::OVERFLOW_ENTRY_COST;
use super::record::{CuckooObserver, CuckooRecord, SlotWrite};
use super::sizing::SEGMENT_BUCKETS;
use super::spec::{CuckooSpec, FILTER_OVERHEAD, TableInfo, Tuning};
use crate::filter::error::{ApplyError, Error};
use crate::memory::MemoryAccount;

/// About a millisecond of compaction.
const STEP_WORK: u64 = 8_192;

/// What one add logs on average, with the evictions in a table that is nearly full.
pub const RECORD_BYTES_PER_ADD: u64 = 2 * WRITE_BYTES;
const RECORD_BYTES_PER_MOVE: u64 = RECORD_BYTES_PER_ADD + WRITE_BYTES;
const WRITE_BYTES: u64 = size_of::<SlotWrite>() as u64;
/// About how many buckets a native table looks at to place an entry, when it is nearly full.
const PROBES_PER_MOVE: u64 = 16;

pub enum AnyCuckooFilter {
    Native(CuckooFilter, Tuning),
    Classic(ClassicFilter),
}

const _: () = assert!(size_of::<AnyCuckooFilter>() as u64 <= FILTER_OVERHEAD);

/// A filter's statistics at one moment.
pub struct CuckooSummary {
    pub spec: CuckooSpec,
    pub tables: Vec<TableInfo>,
    /// With all their copies.
    pub items: u64,
    /// What counts against the capacity.
    pub entries: u64,
    pub overflow_entries: u64,
    overflow_memory: u64,
    pub deletes: u64,
    pub expected_error_rate: f64,
}

impl CuckooSummary {
    pub fn capacity(&self) -> u64 {
        self.tables.iter().map(|table| table.capacity).sum()
    }

    /// The size in bytes that `CF.INFO` reports.
    pub fn size(&self) -> u64 {
        self.spec.reported_size(&self.tables) + self.overflow_memory
    }
}

/// What some work takes.
#[derive(Clone, Copy)]
pub struct Cost {
    /// About how many slots it may look at.
    pub probes: u64,
    pub record_bytes: u64,
}

impl AnyCuckooFilter {
    pub fn new(spec: CuckooSpec) -> Result<Self, Error> {
        Ok(match spec {
            CuckooSpec::Native { options, tuning } => {
                Self::Native(CuckooFilter::with_options(options)?, tuning)
            }
            CuckooSpec::Classic(spec) => Self::Classic(ClassicFilter::new(spec)?),
        })
    }

    pub fn spec(&self) -> CuckooSpec {
        match *self {
            Self::Native(ref filter, tuning) => {
                CuckooSpec::Native { options: filter.options, tuning }
            }
            Self::Classic(ref filter) => CuckooSpec::Classic(filter.spec),
        }
    }

    pub fn memory(&self) -> u64 {
        match self {
            Self::Native(filter, _) => FILTER_OVERHEAD + filter.memory(),
            Self::Classic(filter) => FILTER_OVERHEAD + filter.memory(),
        }
    }

    /// The part of [`Self::memory`] that overflow entries take.
    pub fn overflow_memory(&self) -> u64 {
        match self {
            Self::Native(filter, _) => {
                filter.tables.iter().map(|table| table.overflow.memory()).sum()
            }
            Self::Classic(_) => 0,
        }
    }

    /// An upper bound on what applying `record` adds to [`Self::overflow_memory`].
    pub fn overflow_memory_of(record: CuckooRecord<'_>) -> u64 {
        let CuckooRecord::Overflow { entries, .. } = record else { return 0 };
        entries.len() as u64 * OVERFLOW_ENTRY_COST
    }

    pub fn table_count(&self) -> usize {
        match self {
            Self::Native(filter, _) => filter.tables.len(),
            Self::Classic(filter) => filter.layers.len(),
        }
    }

    pub fn summary(&self) -> CuckooSummary {
        let combine = |total: f64, rate: f64| total + rate * (1.0 - total);
        match self {
            Self::Native(filter, _) => {
                let tables = filter.tables.iter();
                let rates = tables.clone().map(|table| table.size.error_rate(table.entries()));
                CuckooSummary {
                    spec: self.spec(),
                    tables: tables.clone().map(|table| TableInfo::native(table.size)).collect(),
                    items: filter.len(),
                    entries: tables.clone().map(|table| table.entries()).sum(),
                    overflow_entries: tables.map(|table| table.overflow.len()).sum(),
                    overflow_memory: self.overflow_memory(),
                    deletes: filter.deletes,
                    expected_error_rate: rates.fold(0.0, combine),
                }
            }
            Self::Classic(filter) => {
                let layers = filter.layers.iter();
                let compared =
                    layers.clone().map(|layer| 2.0 * layer.used() as f64 / layer.buckets as f64);
                let rates = compared.map(|entries| 1.0 - (254.0_f64 / 255.0).powf(entries));
                let infos =
                    layers.clone().map(|layer| TableInfo::classic(filter.spec, layer.bytes()));
                CuckooSummary {
                    spec: self.spec(),
                    tables: infos.collect(),
                    items: filter.items,
                    entries: layers.map(|layer| layer.used()).sum(),
                    overflow_entries: 0,
                    overflow_memory: self.overflow_memory(),
                    deletes: filter.deletes,
                    expected_error_rate: rates.fold(0.0, combine),
                }
            }
        }
    }

    /// Sets `found[i]` to whether item `i` may be in the filter.
    #[inline]
    pub fn check_batch<'a>(&self, items: impl Iterator<Item = &'a [u8]>, found: &mut [bool]) {
        match self {
            Self::Native(filter, _) => filter.check_batch(items, found),
            Self::Classic(filter) => filter.check_batch(items, found),
        }
    }

    pub fn count(&self, item: &[u8]) -> u64 {
        match self {
            Self::Native(filter, _) => filter.count(item),
            Self::Classic(filter) => filter.count(item),
        }
    }

    /// Adds `items` in order, and sets `stored[i]` to whether item `i` was stored. A filter in
    /// RedisBloom's layout refuses each item that comes while it has `max_layers` or more.
    #[inline]
    pub fn add_batch<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
        mode: AddMode,
        max_layers: usize,
        stored: &mut [bool],
        observer: &mut impl CuckooObserver,
    ) -> Vec<Refusal> {
        match self {
            Self::Native(filter, _) => filter.add_batch(items, mode, stored, observer),
            Self::Classic(filter) => filter.add_batch(items, mode, max_layers, stored, observer),
        }
    }

    /// Removes one copy of each item, and sets `removed[i]` to whether item `i` had one. Without
    /// `may_compact`, what [`Self::compaction_cost_within`] describes waits for a later delete.
    #[inline]
    pub fn remove_batch<'a>(
        &mut self,
        items: impl Iterator<Item = &'a [u8]>,
        may_compact: bool,
        removed: &mut [bool],
        observer: &mut impl CuckooObserver,
    ) {
        match self {
            Self::Native(filter, _) => filter.remove_batch(items, may_compact, removed, observer),
            Self::Classic(filter) => filter.remove_batch(items, may_compact, removed, observer),
        }
    }

    /// The cost of this many deletes by themselves.
    pub fn cost_of_deletes(&self, deletes: u64) -> Cost {
        Cost { probes: deletes * self.max_probes(false), record_bytes: deletes * WRITE_BYTES }
    }

    /// The cost of the compaction that this many deletes may set off, if there can be one.
    pub fn compaction_cost_within(&self, deletes: u64) -> Option<Cost> {
        match self {
            Self::Native(filter, _) => filter.can_shrink(SHRINK_AT_PERCENT, deletes).then(|| {
                let moves = deletes * COMPACTION_WORK_PER_DELETE;
                Cost {
                    probes: moves * PROBES_PER_MOVE,
                    record_bytes: moves * RECORD_BYTES_PER_MOVE,
                }
            }),
            Self::Classic(filter) => {
                filter.compacts_within(deletes).then(|| self.compaction_cost())
            }
        }
    }

    /// The cost of all steps of a full compaction.
    pub fn compaction_cost(&self) -> Cost {
        match self {
            Self::Native(filter, _) if filter.can_shrink(100, 0) => {
                let moves: u64 = filter.tables[1..].iter().map(|table| table.entries()).sum();
                let buckets: u64 = filter.tables[1..].iter().map(|table| table.size.buckets).sum();
                Cost {
                    probes: buckets + moves * PROBES_PER_MOVE,
                    record_bytes: moves * RECORD_BYTES_PER_MOVE,
                }
            }
            Self::Classic(filter) if filter.layers.len() > 1 => {
                let moves: u64 = filter.layers[1..].iter().map(|layer| layer.used()).sum();
                let probes =
                    moves.saturating_mul(self.max_probes(false)).saturating_add(filter.bytes());
                Cost { probes, record_bytes: filter.compaction_record_bytes() }
            }
            Self::Native(..) | Self::Classic(_) => Cost { probes: 0, record_bytes: 0 },
        }
    }

    /// Does some of a full compaction, and returns whether more is left. In RedisBloom's layout
    /// one step does it all, since a write in between would lead to other bytes.
    pub fn compact_step(&mut self, observer: &mut impl CuckooObserver) -> Result<bool, Error> {
        match self {
            Self::Native(filter, _) => filter.compact_step(STEP_WORK, observer),
            Self::Classic(filter) => {
                filter.compact(observer);
                Ok(false)
            }
        }
    }

    /// About how many slots one item may be compared with.
    pub fn max_probes(&self, may_evict: bool) -> u64 {
        match self {
            // A whole bucket is compared at once.
            Self::Native(filter, _) => {
                2 * filter.tables.len() as u64 + PROBES_PER_MOVE * u64::from(may_evict)
            }
            Self::Classic(filter) => {
                let evictions = if may_evict { filter.spec.max_iterations } else { 0 };
                (2 * filter.layers.len() as u64 + u64::from(evictions))
                    * u64::from(filter.spec.bucket_size)
            }
        }
    }

    /// Starts to load the cache lines that a command on `item` will touch.
    pub fn prefetch(&self, item: &[u8]) {
        match self {
            Self::Native(filter, _) => filter.prefetch(item),
            Self::Classic(filter) => filter.prefetch(item),
        }
    }

    /// Visits the records that turn a new filter into this one, except for its entries.
    pub fn visit_metadata(&self, visit: &mut impl FnMut(CuckooRecord<'static>)) {
        visit(CuckooRecord::Tables { count: self.table_count() });
        match self {
            Self::Native(filter, _) => visit(CuckooRecord::Deletes { count: filter.deletes }),
            Self::Classic(filter) => {
                visit(CuckooRecord::Items { count: filter.items });
                visit(CuckooRecord::Deletes { count: filter.deletes });
            }
        }
    }

    /// Lists each table's index and bytes, in the order in which to copy them. A native entry
    /// moves only within its segment or to an older table. So a copy of whole segments that starts
    /// with the newest table misses no member, even under writes.
    pub fn tables_to_copy(&self) -> Vec<(usize, u64)> {
        match self {
            Self::Native(filter, _) => {
                filter.tables.iter().map(|table| table.size.bytes()).enumerate().rev().collect()
            }
            Self::Classic(filter) => {
                filter.layers.iter().map(|layer| layer.bytes()).enumerate().collect()
            }
        }
    }

    /// Lists the byte ranges of a native table's segments.
    pub fn segments(&self, table: usize) -> impl Iterator<Item = Range<u64>> + use<> {
        let size = match self {
            Self::Native(filter, _) => filter.tables.get(table).map(|table| table.size),
            Self::Classic(_) => None,
        };
        size.into_iter().flat_map(|size| {
            let buckets = (0..size.segments()).map(move |segment| size.segment(segment));
            buckets.map(move |buckets| size.byte_of(buckets.start)..size.byte_of(buckets.end))
        })
    }

    /// Visits the records that write a range of a table into an empty one. Of a native table, it
    /// takes the whole of each segment that begins in the range.
    pub fn visit_range(
        &self,
        table: usize,
        range: Range<usize>,
        visit: &mut impl FnMut(CuckooRecord<'_>),
    ) {
        match self {
            Self::Native(filter, _) => {
                let Some(table) = filter.tables.get(table) else { return };
                let segment_bytes = table.size.byte_of(SEGMENT_BUCKETS);
                let [first, end] =
                    [range.start, range.end].map(|at| (at as u64).div_ceil(segment_bytes));
                for segment in first..end.min(table.size.segments()) {
                    table.visit_segment(segment, visit);
                }
            }
            Self::Classic(filter) => {
                let Some(layer) = filter.layers.get(table) else { return };
                layer.storage.visit_nonzero(range, |offset, bytes| {
                    visit(CuckooRecord::Bytes { table, offset: offset as u64, bytes });
                });
            }
        }
    }

    /// Applies a record. It may come from a file or a client, so it is validated.
    pub fn apply(
        &mut self,
        record: CuckooRecord<'_>,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        match self {
            Self::Native(filter, _) => filter.apply(record, account),
            Self::Classic(filter) => filter.apply(record, account),
        }
    }
}
