//! Scalable Bloom and cuckoo filters, usable without the server.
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
//!
//! A [`CuckooFilter`] takes the same [`Options`], and can also remove items.

pub(crate) mod bloom;
pub(crate) mod cuckoo;
mod error;
mod hash;
mod options;

pub use bloom::Filter;
pub use cuckoo::CuckooFilter;
pub use error::Error;
pub use options::Options;

pub(crate) use error::{
    ApplyError, MAX_EXPANSION, MAX_SUB_FILTERS, MIN_CUCKOO_ERROR_RATE, require,
};
pub(crate) use hash::ItemHash;
