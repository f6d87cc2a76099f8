//! Cuckoo filters, from which items can be deleted: algorithms only, with no encoding and no
//! knowledge of the server.
//!
//! [`CuckooFilter`] has the native layout, and is the public library. From the bottom up:
//!
//! - `record` describes a change, and `batch` an add of many items.
//! - `sizing` turns an error rate and a capacity into the sizes of tables.
//! - `locator` finds an item's buckets, `slots` packs and compares fingerprints, `overflow` counts
//!   what finds no slot, and `table` joins the three.
//! - `block` works on many items at once, `compaction` empties the newest table, and `chain` is the
//!   scalable filter.
//! - `layer`, `dump_watch` and `classic` are RedisBloom's layout.
//! - `spec` and `any` stand for a filter of either layout, and `growth` foresees its next table.

mod any;
mod batch;
mod block;
mod chain;
mod classic;
mod compaction;
mod dump_watch;
mod growth;
mod layer;
mod locator;
mod overflow;
mod record;
mod sizing;
mod slots;
mod spec;
mod table;
#[cfg(test)]
mod tests;

pub use any::{AnyCuckooFilter, CuckooSummary, RECORD_BYTES_PER_ADD};
pub use batch::{AddMode, Refusal};
pub use chain::CuckooFilter;
pub use classic::ClassicFilter;
pub use growth::CuckooGrowth;
pub use layer::{ClassicHash, ClassicSpec};
pub use record::{CuckooObserver, CuckooRecord, SlotWrite};
pub use spec::{CuckooSpec, Tuning};
