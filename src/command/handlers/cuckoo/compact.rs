//! `CF.COMPACT`: freeing every table that a filter can do without.

use crate::command::context::Caller;
use crate::command::handlers::prelude::*;
use crate::command::steps::repeat_in_steps;
use crate::filter::cuckoo::AnyCuckooFilter;

/// About a millisecond.
const MAX_PROBES_AT_ONCE: u64 = 1 << 17;

pub fn compact(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let key = &args[0];
    let value = context.get(key).ok_or(errors::CUCKOO_COMPACT_NOT_FOUND)?.value.read();
    let cost = value.cuckoo()?.compaction_cost();
    let has_steps = matches!(value.cuckoo()?, AnyCuckooFilter::Native(..));
    drop(value);
    if cost.probes > MAX_PROBES_AT_ONCE {
        context.admit_long_work()?;
        if has_steps && context.caller == Caller::Client {
            repeat_in_steps(context, step);
            return Ok(());
        }
        context.begin_long_work();
    }
    context.charges().charge_for_records(cost.record_bytes)?;
    while step(context, key)? {}
    replies.ok();
    Ok(())
}

/// Returns whether more is left to do.
fn step(context: &mut Context<'_, '_>, key: &[u8]) -> Result<bool> {
    let mut has_more = false;
    let outcome = context.writer().try_modify(key, |access| -> Result {
        has_more = access.value.cuckoo_mut()?.compact_step(access.recorder)?;
        Ok(())
    });
    outcome.ok_or(errors::CUCKOO_COMPACT_NOT_FOUND)?.map(|()| has_more)
}
