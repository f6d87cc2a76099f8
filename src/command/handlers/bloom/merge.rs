//! `BF.MERGE`: the union of filters.

use std::sync::Arc;

use parking_lot::RwLockReadGuard;

use crate::command::errors::truncated_text;
use crate::command::handlers::prelude::*;
use crate::command::steps::{ClaimedKeys, claim_if_large};
use crate::filter::bloom::{BloomFilter, Union, check_mergeable};
use crate::keyspace::{Counter, HashedKey, Reservation, StoredValue};
use crate::value::{FilterType, Value, ValueSpec};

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
        value.require_type(FilterType::Bloom)?;
        value.complete().map_err(|cause| cannot_merge(&cause))?;
        check_mergeable(value.bloom()?, spec).map_err(|cause| cannot_merge(&cause))?;
    }
    // Reading a filter takes time for all its size, even if it is overcommitted. So the union's
    // memory is asked for first.
    let held = guards[0].memory();
    if held < spec.memory() {
        Reservation::take(
            context.guard,
            b"",
            ValueSpec::Bloom(spec),
            spec.memory() - if exists { held } else { 0 },
        )?;
    }
    let db = context.session.db;
    let bytes = spec.memory().saturating_mul(values.len() as u64);
    if let Some(keys) = claim_if_large(context, bytes, args.iter().map(|key| (db, key)))? {
        match Reservation::take(context.guard, destination, ValueSpec::Bloom(spec), spec.memory()) {
            Ok(reservation) => {
                drop(guards);
                merge_in_steps(
                    context,
                    keys,
                    reservation,
                    values.into_values().collect(),
                    destination,
                );
                return Ok(());
            }
            // Without room for a second filter, an existing one can still be changed in place.
            Err(_) if exists => context.begin_long_work(),
            Err(error) => return Err(error.into()),
        }
    }
    let union = Union::measure(spec, &bloom_filters(&guards)?)?;
    context.charges().charge_for_records(union.bytes)?;
    if exists {
        drop(guards.remove(0));
    } else {
        context.writer().create(destination, ValueSpec::Bloom(spec), None)?;
    }
    let sources = bloom_filters(&guards)?;
    let merged = context.writer().modify(HashedKey::new(destination), |access| -> Result {
        Ok(union.write_into(access.value.bloom_mut()?, &sources, access.recorder)?)
    });
    let outcome = merged.ok_or(errors::FILTER_NOT_FOUND)?;
    if outcome.is_err() && !exists {
        // An empty filter must not pass for the union.
        context.writer().delete(destination);
    }
    outcome?;
    replies.ok();
    Ok(())
}

/// Builds the union as a new filter, which then takes the destination's place.
fn merge_in_steps(
    context: &mut Context<'_, '_>,
    keys: ClaimedKeys,
    reservation: Reservation,
    sources: Vec<Arc<StoredValue>>,
    destination: &[u8],
) {
    let deadline = context.get(destination).and_then(|entry| entry.deadline);
    keys.continue_with(context, move |steps, args, replies| {
        let read = |index: usize| {
            RwLockReadGuard::map(sources[index].read(), |value| {
                value.bloom().expect("a whole filter stays whole")
            })
        };
        let spec = read(0).spec();
        let union = Union::build::<_, Error>(spec, sources.len(), read)?;
        let counts = steps.with_keys(&args[0], |context| {
            Ok(context
                .get(&args[0])
                .map(|entry| Counter::ALL.map(|counter| entry.usage.get(counter))))
        })?;
        drop(sources);
        let staged = reservation.fill(
            steps.unlocked.session.db,
            steps.unlocked.session.slot,
            Value::Bloom(union),
        );
        steps.store(staged, &args[0], deadline, replies, |context, replies| {
            if let Some((entry, counts)) = context.get(&args[0]).zip(counts) {
                for (counter, count) in Counter::ALL.into_iter().zip(counts) {
                    entry.usage.add(counter, count);
                }
            }
            replies.ok();
        })
    });
}

fn bloom_filters<'a>(values: &'a [RwLockReadGuard<'_, Value>]) -> Result<Vec<&'a BloomFilter>> {
    values.iter().map(|value| Ok(value.bloom()?)).collect()
}
