//! Bloom filters in every layout: algorithms only, with no encoding and no knowledge of the server.
//!
//! [`Filter`] has the native layout, and is the public library. A window is several of those, and
//! `classic` has RedisBloom's and Guava's layouts. [`BloomFilter`] is any of the three.

mod any;
mod batch;
mod chain;
mod classic;
mod describe;
mod kernel;
mod merge;
mod observer;
mod options;
mod record;
mod restore;
mod sizing;
mod spec;
mod sub_filter;
#[cfg(test)]
mod tests;
mod window;

pub use any::{AddOutcome, BloomFilter, NotANumber};
pub use batch::{BatchBuffers, GrowthFailure};
pub use chain::{ChainParameters, Filter, GENERATIONS};
pub use classic::{ClassicLayout, ClassicSize, Funnel};
pub use describe::{FilterSummary, PIECE_BYTES, SubFilterInfo, SubFilterList};
pub use merge::{Overfull, Union, count_ones};
pub use observer::FilterObserver;
pub use options::Options;
pub use record::{FilterRecord, SubFilterId};
pub use restore::ApplyError;
pub use sizing::NativeSize;
pub use spec::{FilterRequest, FilterSpec, SubFilterSize};
pub use window::Window;
