//! Bloom filters in every layout: algorithms only, with no encoding and no knowledge of the server.
//!
//! [`Filter`] has the native layout, and is the public library. A filter with a window is several
//! native filters, and `classic` has RedisBloom's and Guava's layouts. [`BloomFilter`] is any of
//! the three. From the bottom up:
//!
//! - `kernel` tests and sets bits in one cache line, and `sub_filter` in one bit array. `pass` has
//!   the loops over many items.
//! - `sizing` and `parameters` turn an error rate and a capacity into sub-filter sizes.
//! - `sub_filter_info` describes a sub-filter, `record` a change, and `observer` who is told of it.
//! - `batch` probes many items at once, `sweep` many sub-filters, and `chain` is the scalable
//!   filter.
//! - `compact` is a native filter that holds little, and `sparse` its list of bits.
//! - `prefetcher` loads a chain's lines before it is locked.
//! - `window` and `classic` are the other two kinds of filter.
//! - `spec`, `summary`, `any`, `growth` and `merge` work on a filter of any kind.

mod any;
mod batch;
mod chain;
mod classic;
mod compact;
#[cfg(test)]
mod compact_tests;
mod growth;
mod kernel;
mod merge;
mod observer;
mod parameters;
mod pass;
mod prefetcher;
mod record;
mod sizing;
mod sparse;
mod spec;
mod sub_filter;
mod sub_filter_info;
mod summary;
mod sweep;
#[cfg(test)]
mod tests;
mod window;

pub use any::{AddOutcome, BloomFilter, NotANumber};
pub use batch::{BatchBuffers, GrowthFailure};
pub use chain::Filter;
pub use classic::{ClassicLayout, ClassicSize, Funnel};
pub use growth::FilterGrowth;
pub use merge::{Overfull, Union, check_mergeable, count_ones};
pub use observer::FilterObserver;
pub use parameters::{ChainParameters, GENERATIONS};
pub use prefetcher::AddPrefetcher;
pub use record::FilterRecord;
pub use sizing::NativeSize;
pub use spec::{FilterRequest, FilterSpec};
pub use sub_filter_info::{SubFilterId, SubFilterInfo, SubFilterSize};
pub use summary::FilterSummary;
pub use window::Window;
