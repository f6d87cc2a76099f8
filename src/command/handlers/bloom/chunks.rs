//! `BF.SCANDUMP` and `BF.LOADCHUNK`: moving a filter in chunks.

use crate::command::handlers::prelude::*;
use crate::value::ValueType;
use crate::value::dump::{self, DumpError};

pub fn scan_dump(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let entry = context.get_or_not_found(&args[0])?;
    let iterator = parse_integer(&args[1]).ok_or(errors::SCANDUMP_BAD_ITERATOR)?;
    let source = || context.state.store.keyspace.dumps().source(entry, iterator == 0);
    let value = entry.value.read();
    let reply = dump::scan_dump(&value, iterator, source)?;
    if reply.length > context.state.clients.memory_limit() {
        return Err(errors::CHUNK_TOO_LARGE);
    }
    replies.array(2);
    replies.integer(reply.iterator);
    replies.bulk_in_place(reply.length, |out| {
        (reply.append_data)(out);
        Ok(())
    })
}

pub fn load_chunk(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let key = &args[0];
    let data = &args[2];
    let iterator = parse_integer(&args[1]).ok_or(errors::LOADCHUNK_BAD_ITERATOR)?;
    context.guard.charge_for_chunk(data.len() as u64)?;
    let loaded = context
        .writer()
        .try_modify(key, |access| dump::load_chunk(access.value, iterator, data, access.recorder));
    if let Some(outcome) = loaded {
        outcome?;
    } else if !dump::is_header(iterator, data) {
        return Err(errors::FILTER_NOT_FOUND);
    } else {
        let metadata = dump::read_header(data, ValueType::Bloom)?;
        let build = || Ok::<_, Error>(metadata.build().map_err(DumpError::from)?);
        context.writer().put(key, metadata.memory(), None, build)?;
    }
    replies.ok();
    Ok(())
}
