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
mod design;
pub(crate) mod dump;
mod hash;
mod host;
mod kernel;
mod loading;
mod merge;
mod options;
mod restore;
mod sizing;
mod step;
mod storage;
mod sub_filter;
#[cfg(test)]
mod tests;
mod window;

pub use chain::Filter;
pub use options::{Error, Options};

pub(crate) use any::{AnyFilter, Unusable};
pub(crate) use batch::{Refusal, Scratch};
pub(crate) use classic::{Funnel, Layer, Scheme};
pub(crate) use describe::{PIECE_BYTES, Summary};
pub(crate) use design::{Design, Request};
pub(crate) use hash::ItemHash;
pub(crate) use host::Host;
pub(crate) use kernel::prefetch;
pub(crate) use loading::Origin;
pub(crate) use merge::{Overfull, Union, count_ones};
pub(crate) use options::MAX_EXPANSION;
pub(crate) use restore::{Outline, RestoreError};
pub(crate) use step::{Address, Malformed, Step, get_bytes, put_bytes};
pub(crate) use window::Window;
