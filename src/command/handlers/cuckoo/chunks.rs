//! `CF.SCANDUMP` and `CF.LOADCHUNK`: moving a filter in chunks.

use crate::command::handlers::filters::{self, require_absent};
use crate::command::handlers::prelude::*;
use crate::value::ValueType;
use crate::value::dump::is_header;

pub fn scan_dump(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let iterator = parse_integer(&args[1]).filter(|&iterator| iterator >= 0);
    let iterator = iterator.ok_or(errors::CUCKOO_BAD_ITERATOR)?;
    let entry = context.get_or_not_found(&args[0])?;
    entry.value.read().require_type(ValueType::Cuckoo)?;
    filters::write_next_chunk(context, entry, iterator, replies, Replies::null)
}

pub fn load_chunk(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let (key, data) = (&args[0], &args[2]);
    let iterator = parse_integer(&args[1]).filter(|&iterator| iterator != 0);
    let iterator = iterator.ok_or(errors::CUCKOO_BAD_ITERATOR)?;
    if is_header(iterator, data) {
        require_absent(context, key, ValueType::Cuckoo)?;
    }
    filters::load_chunk(context, key, ValueType::Cuckoo, iterator, data)?;
    replies.ok();
    Ok(())
}
