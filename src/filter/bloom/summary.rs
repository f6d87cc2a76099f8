//! A filter's figures, as `BF.INFO`, `BF.STATS` and the metrics report them.

use super::spec::FilterSpec;
use super::sub_filter_info::SubFilterList;

/// A filter's figures at one moment. They come from its counts, not from its bits.
pub struct FilterSummary {
    pub spec: FilterSpec,
    /// Without those whose window has passed.
    pub sub_filters: SubFilterList,
    pub(super) renewed: u64,
}

impl FilterSummary {
    /// An item that was renewed counts once.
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

    pub fn size(&self) -> u64 {
        self.spec.reported_size(self.sub_filters.iter().map(|sub_filter| sub_filter.size))
    }

    /// The chance that a stranger passes any of the sub-filters.
    pub fn expected_error_rate(&self) -> f64 {
        let rates =
            self.sub_filters.iter().map(|sub_filter| sub_filter.size.error_rate(sub_filter.count));
        rates.fold(0.0, |total, rate| total + rate.max(0.0) * (1.0 - total))
    }
}
