//! When a filter will need its next table, and how much memory that takes.

use super::any::AnyCuckooFilter;
use super::layer::layer_charge;
use crate::filter::error::MAX_SUB_FILTERS;

#[derive(Clone, Copy)]
pub struct CuckooGrowth {
    /// How many more entries the filter takes before it grows.
    pub room: u64,
    pub capacity: u64,
    /// Whether it may grow much sooner, as in RedisBloom's layout.
    pub may_come_early: bool,
    /// What the next table will be charged, or `None` if the filter cannot grow.
    pub charge: Option<u64>,
}

impl CuckooGrowth {
    /// A filter in RedisBloom's layout refuses every add once it has `max_layers`, so the last of
    /// those is of no use.
    pub fn of(filter: &AnyCuckooFilter, max_layers: usize) -> Self {
        match filter {
            AnyCuckooFilter::Native(filter, _) => Self {
                room: filter.tables.iter().map(|table| table.room()).sum(),
                capacity: filter.capacity(),
                may_come_early: false,
                charge: filter.next_size().ok().map(|size| size.charge()),
            },
            AnyCuckooFilter::Classic(filter) => {
                let layers = filter.layers.len();
                let used: u64 = filter.layers.iter().map(|layer| layer.used()).sum();
                let can_grow = layers + 1 < max_layers && layers < MAX_SUB_FILTERS;
                let next = filter.spec.layer_bytes(layers).ok().filter(|_| can_grow);
                Self {
                    room: if layers < max_layers { filter.bytes() - used } else { 0 },
                    capacity: filter.bytes(),
                    may_come_early: true,
                    charge: next.map(layer_charge),
                }
            }
        }
    }
}
