//! The figures that the metrics and `mayhold verify` show for a filter of any kind.

use crate::filter::bloom::FilterSummary;
use crate::filter::cuckoo::CuckooSummary;

pub struct ValueSummary {
    pub layout: &'static str,
    pub items: u64,
    /// How much of the capacity is taken. An entry in a cuckoo filter's overflow map takes one for all
    /// its copies.
    pub occupied: u64,
    pub capacity: u64,
    /// The capacity with which the filter was created.
    pub reserved: u64,
    /// The rate that was asked for, if the layout has one.
    pub error_rate: Option<f64>,
    pub sub_filters: usize,
    /// The size that `BF.INFO` or `CF.INFO` reports.
    pub bytes: u64,
    pub window_seconds: Option<u32>,
}

impl ValueSummary {
    pub fn fill(&self) -> f64 {
        self.occupied as f64 / self.capacity.max(1) as f64
    }
}

impl From<FilterSummary> for ValueSummary {
    fn from(summary: FilterSummary) -> Self {
        let spec = summary.spec;
        let (items, capacity) = (summary.items(), summary.capacity());
        Self {
            layout: spec.layout_name(),
            items,
            occupied: items,
            capacity,
            reserved: if spec.window().is_some() { capacity } else { spec.first_size().capacity() },
            error_rate: Some(spec.error_rate()),
            sub_filters: summary.sub_filters.len(),
            bytes: summary.size(),
            window_seconds: spec.window().map(|window| window.seconds),
        }
    }
}

impl From<CuckooSummary> for ValueSummary {
    fn from(summary: CuckooSummary) -> Self {
        Self {
            layout: summary.spec.layout_name(),
            items: summary.items,
            occupied: summary.entries,
            capacity: summary.capacity(),
            reserved: summary.tables[0].capacity,
            error_rate: summary.spec.error_rate(),
            sub_filters: summary.tables.len(),
            bytes: summary.size(),
            window_seconds: None,
        }
    }
}
