//! `BF.MERGE`: the union of filters.

use std::sync::Arc;

use parking_lot::RwLockReadGuard;

use crate::command::errors::truncated_text;
use crate::command::handlers::prelude::*;
use crate::filter::bloom::{BloomFilter, Union, check_mergeable};
use crate::value::{Value, ValueSpec};

pub fn merge(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let destination = &args[0];
    let exists = context.get(destination).is_some();
    // An existing destination comes first, and a filter that is named twice is locked only once.
    let mut values = indexmap::IndexMap::<_, _, ahash::RandomState>::default();
    for key in args.skip(usize::from(!exists)).iter() {
        let entry =
            context.get_or_not_found(key).map_err(|_| Error::about("not found: source", key))?;
        values.entry(key).or_insert_with(|| Arc::clone(&entry.value));
    }
    let mut guards: Vec<_> = values.values().map(|value| value.read()).collect();
    let spec = guards[0].even_if_loading().bloom()?.spec();
    for (key, value) in values.keys().zip(&guards) {
        let cannot_merge = |cause: &dyn std::error::Error| {
            Error::new(format!("ERR cannot merge '{}': {cause}", truncated_text(key)))
        };
        value.complete().map_err(|cause| cannot_merge(&cause))?;
        check_mergeable(value.bloom()?, spec).map_err(|cause| cannot_merge(&cause))?;
    }
    let union = Union::measure(spec, &bloom_filters(&guards)?)?;
    context.guard.charge_for_records(union.bytes)?;
    if exists {
        drop(guards.remove(0));
    } else {
        context.writer().create(destination, ValueSpec::Bloom(spec), None)?;
    }
    let sources = bloom_filters(&guards)?;
    let merged = context.writer().modify(destination, |access| -> Result {
        Ok(union.write_into(access.value.bloom_mut()?, &sources, access.recorder)?)
    });
    merged.ok_or(errors::FILTER_NOT_FOUND)??;
    replies.ok();
    Ok(())
}

fn bloom_filters<'a>(values: &'a [RwLockReadGuard<'_, Value>]) -> Result<Vec<&'a BloomFilter>> {
    values.iter().map(|value| Ok(value.bloom()?)).collect()
}
