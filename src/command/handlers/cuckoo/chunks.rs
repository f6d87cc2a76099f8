//! `CF.SCANDUMP` and `CF.LOADCHUNK`: moving a filter in chunks.

use crate::command::handlers::filters::{self, require_absent};
use crate::command::handlers::prelude::*;
use crate::value::FilterType;
use crate::value::dump::is_header;

/// Overflow entries of this many bytes take a few milliseconds to dump or to load.
const MAX_QUICK_BYTES: u64 = 512 << 10;

pub fn scan_dump(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let iterator = parse_integer(&args[1]).filter(|&iterator| iterator >= 0);
    let iterator = iterator.ok_or(errors::CUCKOO_BAD_ITERATOR)?;
    let entry = context.get_or_not_found(&args[0])?;
    entry.value.read().require_type(FilterType::Cuckoo)?;
    if iterator > 0 && entry.value.read().variable_memory() > MAX_QUICK_BYTES {
        context.admit_long_work()?;
        context.begin_long_work();
    }
    let entry = context.get_or_not_found(&args[0])?;
    filters::write_next_chunk(context, entry, iterator, replies, Replies::null)
}

pub fn load_chunk(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let (key, data) = (&args[0], &args[2]);
    let iterator = parse_integer(&args[1]).filter(|&iterator| iterator != 0);
    let iterator = iterator.ok_or(errors::CUCKOO_BAD_ITERATOR)?;
    if is_header(iterator, data) {
        require_absent(context, key, FilterType::Cuckoo)?;
    }
    if data.len() as u64 > MAX_QUICK_BYTES {
        context.admit_long_work()?;
        context.begin_long_work();
    }
    filters::load_chunk(context, key, FilterType::Cuckoo, iterator, data)?;
    replies.ok();
    Ok(())
}
