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

mod batch;
mod chain;
mod hash;
mod kernel;
mod options;
mod restore;
mod sizing;
mod storage;
mod sub_filter;
#[cfg(test)]
mod tests;

pub use chain::Filter;
pub use options::{Error, Options};

pub(crate) use batch::{Refusal, Scratch};
pub(crate) use chain::{Host, Parameters};
pub(crate) use hash::ItemHash;
pub(crate) use kernel::prefetch;
pub(crate) use options::MAX_EXPANSION;
pub(crate) use restore::RestoreError;
pub(crate) use sizing::Shape;
