//! `BF.ADD` and `BF.EXISTS` in a pipeline that goes from key to key, as with a filter for each user.
//!
//! All keys are looked up together, under one guard. A request that needs more than its bits, such
//! as a new filter or an error, goes to the ordinary handler in its turn.

use super::items;
use crate::command::definition::BatchFunction;
use crate::command::handlers::prelude::*;
use crate::filter::ItemHash;
use crate::keyspace::{Counter, HashedKey, Lookahead, Prepared, ValueAccess, prepare_items};
use crate::resp::Requests;

pub fn exists(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    let clock = context.access_clock();
    let mut answers = Lookahead::new();
    {
        let mut found = Lookahead::new();
        prepare(context, requests, &mut found);
        answers.extend(found.iter().map(|prepared| {
            let Prepared { entry, value, hash } = prepared.as_ref()?;
            let is_present = value.bloom().ok()?.check_prepared((*hash)?);
            entry.usage.add(Counter::Checks, 1);
            entry.usage.add(Counter::Hits, is_present.into());
            clock.inspect(|clock| clock.renew(&entry.usage.last_access));
            Some(is_present)
        }));
    }
    context.session.traffic.count_lookups(answers.iter().flatten().count(), 0);
    reply_in_order(context, requests, replies, items::exists, |_, index| answers[index]);
}

pub fn add(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    // Only the ordinary handler knows which adds a replica may take.
    if context.state.role.is_replica() {
        return reply_in_order(context, requests, replies, items::add, |_, _| None);
    }
    let mut hashes = Lookahead::new();
    {
        let mut found = Lookahead::new();
        prepare(context, requests, &mut found);
        hashes.extend(found.iter().map(|prepared| prepared.as_ref()?.hash));
    }
    // Adds replace no filter, so each hash stays right for its key.
    reply_in_order(context, requests, replies, items::add, |context, index| {
        let args = requests.get(index);
        let key = HashedKey::with_hash(&args[1], context.buffers.key_hashes[index]);
        add_prepared(context, key, hashes[index]?)
    });
}

#[inline]
fn prepare<'g>(
    context: &'g Context<'_, '_>,
    requests: Requests<'_>,
    found: &mut Lookahead<Option<Prepared<'g>>>,
) {
    let argument = |index| requests.iter().map(move |args| args.get(index).unwrap_or_default());
    let key_hashes = &context.buffers.key_hashes;
    let mut keys = Lookahead::new();
    keys.extend(argument(1).zip(key_hashes).map(|(key, &hash)| HashedKey::with_hash(key, hash)));
    prepare_items(context.guard, context.session.db, keys.iter().copied(), argument(2), found);
}

#[inline]
fn add_prepared(context: &mut Context<'_, '_>, key: HashedKey<'_>, hash: ItemHash) -> Option<bool> {
    let clock = context.access_clock();
    let add = |ValueAccess { entry, value, recorder, .. }: ValueAccess<'_, '_>| {
        let is_new = value.bloom_mut().ok()?.add_prepared(hash, recorder)?;
        entry.usage.add(Counter::Adds, 1);
        clock.inspect(|clock| clock.renew(&entry.usage.last_access));
        Some(is_new)
    };
    context.writer().modify(key, add)?
}

/// Replies to each request with its `answer`, or runs it through `handler` if there is none.
#[inline]
fn reply_in_order(
    context: &mut Context<'_, '_>,
    requests: Requests<'_>,
    replies: &mut Replies,
    handler: BatchFunction,
    mut answer: impl FnMut(&mut Context<'_, '_>, usize) -> Option<bool>,
) {
    let mut unwritten = Lookahead::new();
    for index in 0..requests.len() {
        match answer(context, index) {
            Some(answer) => unwritten.push(answer),
            None => {
                replies.booleans(&unwritten);
                unwritten.clear();
                handler(context, requests.slice(index..index + 1), replies);
            }
        }
    }
    replies.booleans(&unwritten);
}
