//! `BF.SCANDUMP` and `BF.LOADCHUNK`: moving a filter in chunks.

use crate::command::handlers::filters;
use crate::command::handlers::prelude::*;
use crate::value::FilterType;

pub fn scan_dump(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let entry = context.get_or_not_found(&args[0])?;
    entry.value.read().require_type(FilterType::Bloom)?;
    let iterator = parse_integer(&args[1]).ok_or(errors::SCANDUMP_BAD_ITERATOR)?;
    filters::write_next_chunk(context, entry, iterator, replies, |replies| replies.bulk(""))
}

pub fn load_chunk(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let iterator = parse_integer(&args[1]).ok_or(errors::LOADCHUNK_BAD_ITERATOR)?;
    filters::load_chunk(context, &args[0], FilterType::Bloom, iterator, &args[2])?;
    replies.ok();
    Ok(())
}
