//! The memory budget, and where a filter's bytes come from. Nothing here knows what the bytes mean.
//!
//! `budget` counts memory against `maxmemory`, and `account` is the trait through which a filter
//! asks for it. `storage` and `pages` allocate the bytes, and `prefetch` loads them into the cache.
//! `page_table` has the pages of a long string, and `allocator` knows what an allocation really
//! costs.

mod account;
mod allocator;
mod budget;
mod page_table;
mod pages;
mod prefetch;
mod shortage;
mod storage;

pub use account::{MemoryAccount, OutOfMemory};
pub use allocator::{allocated_bytes, release_free_pages};
pub use budget::{Budget, Garbage, MIN_DEFERRED_FREE_BYTES, TemporaryCharge};
pub use page_table::PageTable;
pub use pages::SMALL_PAGE_BYTES;
pub use prefetch::{prefetch, prefetch_all, prefetch_one_of_many};
pub use shortage::Shortage;
pub use storage::{
    LINE_BYTES, Line, Storage, is_zero, nonzero_runs, pieces_of, split_at_multiples,
};
