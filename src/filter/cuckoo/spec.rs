//! All that is fixed when a cuckoo filter is created, in either layout.

use super::layer::{ClassicSpec, layer_charge};
use super::sizing::{TableSize, checked_options};
use crate::filter::error::{Error, MAX_SUB_FILTERS};
use crate::filter::options::Options;

/// The memory of a filter's own fields.
pub const FILTER_OVERHEAD: u64 = 112;
const MAX_CLASSIC_CAPACITY: u64 = 1 << 30;

/// RedisBloom's options for buckets and evictions. The native layout only reports them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tuning {
    pub bucket_size: u8,
    pub max_iterations: u16,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CuckooSpec {
    Native { options: Options, tuning: Tuning },
    Classic(ClassicSpec),
}

impl CuckooSpec {
    pub fn native(options: Options, tuning: Tuning) -> Result<Self, Error> {
        let options = checked_options(options)?;
        TableSize::first(options).map(|_| Self::Native { options, tuning })
    }

    /// Rounds as RedisBloom does. Returns `None` if it would refuse the capacity.
    pub fn classic(capacity: u64, expansion: u16, tuning: Tuning) -> Option<Self> {
        let Tuning { bucket_size, max_iterations } = tuning;
        if !(2 * u64::from(bucket_size)..=MAX_CLASSIC_CAPACITY).contains(&capacity) {
            return None;
        }
        let buckets = (capacity / u64::from(bucket_size)).next_power_of_two();
        let expansion = if expansion == 0 { 0 } else { expansion.next_power_of_two() };
        Some(Self::Classic(ClassicSpec { buckets, bucket_size, max_iterations, expansion }))
    }

    /// Validates a spec that was read from a file or a dump.
    pub fn is_valid(self) -> bool {
        match self {
            Self::Native { options, tuning } => Self::native(options, tuning) == Ok(self),
            Self::Classic(spec) => spec.is_valid(),
        }
    }

    pub fn layout_name(self) -> &'static str {
        match self {
            Self::Native { .. } => "native",
            Self::Classic(_) => "redisbloom",
        }
    }

    /// The rate that was asked for. RedisBloom's layout has none.
    pub fn error_rate(self) -> Option<f64> {
        match self {
            Self::Native { options, .. } => Some(options.error_rate),
            Self::Classic(_) => None,
        }
    }

    /// 0 means that the filter does not grow.
    pub fn expansion(self) -> u32 {
        match self {
            Self::Native { options, .. } => options.expansion,
            Self::Classic(spec) => spec.expansion.into(),
        }
    }

    pub fn tuning(self) -> Tuning {
        match self {
            Self::Native { tuning, .. } => tuning,
            Self::Classic(ClassicSpec { bucket_size, max_iterations, .. }) => {
                Tuning { bucket_size, max_iterations }
            }
        }
    }

    /// Lists the tables that the filter can ever have, oldest first.
    pub fn tables(self) -> impl Iterator<Item = TableInfo> {
        let mut last: Option<TableSize> = None;
        (0..MAX_SUB_FILTERS).map_while(move |index| match self {
            Self::Native { options, .. } => {
                let size = last.map_or(TableSize::first(options), |last| last.next(options, index));
                Some(TableInfo::native(*last.insert(size.ok()?)))
            }
            Self::Classic(spec) => Some(TableInfo::classic(spec, spec.layer_bytes(index).ok()?)),
        })
    }

    /// The memory that a filter with this many tables is charged, beside its overflow entries.
    pub fn memory(self, tables: usize) -> u64 {
        FILTER_OVERHEAD + self.tables().take(tables).map(|table| table.charge).sum::<u64>()
    }

    /// The size that `CF.INFO` reports for these tables. In RedisBloom's layout, it is counted as
    /// RedisBloom counts it.
    pub fn reported_size(self, tables: &[TableInfo]) -> u64 {
        match self {
            Self::Native { .. } => tables.iter().map(|table| table.charge).sum(),
            Self::Classic(_) => 40 + tables.iter().map(|table| 16 + table.bytes).sum::<u64>(),
        }
    }
}

/// The size of a table in either layout.
#[derive(Clone, Copy)]
pub struct TableInfo {
    /// In RedisBloom's layout this is the number of slots, which are seldom all filled.
    pub capacity: u64,
    pub buckets: u64,
    pub bytes: u64,
    pub charge: u64,
}

impl TableInfo {
    pub(super) fn native(size: TableSize) -> Self {
        let TableSize { capacity, buckets, .. } = size;
        Self { capacity, buckets, bytes: size.bytes(), charge: size.charge() }
    }

    pub(super) fn classic(spec: ClassicSpec, bytes: u64) -> Self {
        let buckets = bytes / u64::from(spec.bucket_size);
        Self { capacity: bytes, buckets, bytes, charge: layer_charge(bytes) }
    }
}
