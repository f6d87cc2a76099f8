//! A filter's statistics, as `BF.INFO`, `BF.STATS` and the metrics report them.

use super::spec::FilterSpec;
use super::sub_filter_info::SubFilterList;

/// A filter's statistics at one moment. They come from its counts, not from its bits.
pub struct FilterSummary {
    pub spec: FilterSpec,
    /// The sub-filters, except those of expired generations.
    pub sub_filters: SubFilterList,
    /// How many of the sub-filters' counted items a later generation counts again.
    pub(super) renewed: u64,
}

impl FilterSummary {
    /// The number of items. An item that was renewed counts once.
    pub fn items(&self) -> u64 {
        let counted =
            self.sub_filters.iter().map(|sub_filter| sub_filter.count).fold(0, u64::saturating_add);
        counted.saturating_sub(self.renewed)
    }

    pub fn capacity(&self) -> u64 {
        match self.spec {
            FilterSpec::Windowed { capacity, .. } => capacity,
            _ => self
                .sub_filters
                .iter()
                .map(|sub_filter| sub_filter.size.capacity())
                .fold(0, u64::saturating_add),
        }
    }

    /// The size in bytes that `BF.INFO` reports.
    pub fn size(&self) -> u64 {
        self.spec.reported_size(self.sub_filters.iter().map(|sub_filter| sub_filter.size))
    }

    /// The false-positive rate of the whole filter at its current counts.
    pub fn expected_error_rate(&self) -> f64 {
        let rates =
            self.sub_filters.iter().map(|sub_filter| sub_filter.size.error_rate(sub_filter.count));
        rates.fold(0.0, |total, rate| total + rate.max(0.0) * (1.0 - total))
    }
}
