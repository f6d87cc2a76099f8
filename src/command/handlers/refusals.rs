//! Counts the items that adds have refused, for the key and for the server.

use std::sync::atomic::Ordering::Relaxed;

use super::prelude::*;
use crate::filter;
use crate::keyspace::Counter;

/// Counts `items` that a filter has not taken. The key is missing if no filter could be created.
#[cold]
pub fn count_refused(context: &Context<'_, '_>, key: &[u8], items: usize, cause: filter::Error) {
    let stats = &context.state.stats;
    let total = match cause {
        filter::Error::OutOfMemory => &stats.adds_refused_for_memory,
        _ => &stats.adds_refused_as_full,
    };
    total.fetch_add(items as u64, Relaxed);
    if let Some(entry) = context.get(key) {
        entry.usage.add(Counter::Refused, items as u64);
    }
}

/// Counts all `items` of an add that has failed as a whole, if `error` is about their room. Call
/// before `explain_shortage`.
#[cold]
pub fn count_if_refused(context: &mut Context<'_, '_>, key: &[u8], items: usize, error: &Error) {
    if *error == errors::CUCKOO_MAX_EXPANSIONS {
        count_refused(context, key, items, filter::Error::TooManySubFilters);
    } else if *error == errors::OUT_OF_MEMORY && !context.charges().is_short_of_disk() {
        count_refused(context, key, items, filter::Error::OutOfMemory);
    }
}
