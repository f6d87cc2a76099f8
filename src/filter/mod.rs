//! Scalable Bloom filters, usable without the server.
//!
//! A [`Filter`] is a chain of sub-filters. A check looks at all of them. An add that finds the
//! item nowhere goes into the newest; when that one is full, a larger and stricter one is opened,
//! so that the whole chain stays within the error rate that was asked for.
//!
//! ```
//! use mayhold::filter::Filter;
//!
//! let mut seen = Filter::new(0.001, 1_000)?;
//! assert!(seen.insert("https://example.com/")?);
//! assert!(!seen.insert("https://example.com/")?);
//! assert!(seen.contains("https://example.com/"));
//! assert!(!seen.contains("https://example.org/"));
//! # Ok::<(), mayhold::filter::Error>(())
//! ```

mod any;
mod batch;
mod chain;
mod classic;
mod describe;
mod hash;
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

pub use chain::Filter;
pub use options::{Error, Options};

pub(crate) use any::{AddOutcome, BloomFilter, NotANumber};
pub(crate) use batch::{BatchBuffers, GrowthFailure};
pub(crate) use chain::{ChainParameters, GENERATIONS};
pub(crate) use classic::{ClassicLayout, ClassicSize, Funnel};
pub(crate) use describe::{FilterSummary, PIECE_BYTES, SubFilterInfo, SubFilterList};
pub(crate) use hash::ItemHash;
pub(crate) use merge::{Overfull, Union, count_ones};
pub(crate) use observer::FilterObserver;
pub(crate) use options::{MAX_EXPANSION, MAX_SUB_FILTERS};
pub(crate) use record::{FilterRecord, SubFilterId};
pub(crate) use restore::ApplyError;
pub(crate) use sizing::NativeSize;
pub(crate) use spec::{FilterRequest, FilterSpec, SubFilterSize};
pub(crate) use window::Window;
