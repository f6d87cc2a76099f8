//! Adding, checking, counting and deleting items.
//!
//! Consecutive commands on one key come here together, so that their items are probed as one
//! batch whether they came in one command or in a pipeline.

use super::request::{CuckooRequest, create};
use crate::command::handlers::filters::{
    FIRST_ITEM, MAX_QUICK_PROBES, ReplyForm, allow_unreserved, check_with, items_of,
};
use crate::command::handlers::prelude::*;
use crate::command::handlers::refusals::{count_if_refused, count_refused};
use crate::command::shortage::explain_shortage;
use crate::filter;
use crate::filter::cuckoo::{AddMode, AnyCuckooFilter, CuckooSpec, RECORD_BYTES_PER_ADD, Refusal};
use crate::keyspace::{Counter, HashedKey, ValueAccess};
use crate::resp::Requests;

/// Runs the items of `request_count` requests on a key, and leaves the answers in the context's
/// buffers. After an error no item has been added or deleted.
type Operation = fn(
    &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    request_count: usize,
) -> Result<Vec<Refusal>>;

/// When an add tests `cf-max-expansions`. RedisBloom does that once for each command.
#[derive(Clone, Copy, PartialEq, Eq)]
enum LimitTest {
    BeforeEachItem,
    BeforeAllItems,
}

pub fn add(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    let add: Operation = |context, key, items, _| add_singles(context, key, items, AddMode::Always);
    run(context, add, ReplyForm::Single, requests, replies);
}

pub fn add_nx(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    let add: Operation =
        |context, key, items, _| add_singles(context, key, items, AddMode::IfAbsent);
    run(context, add, ReplyForm::Single, requests, replies);
}

pub fn exists(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    run(context, check_items, ReplyForm::Single, requests, replies);
}

pub fn exists_many(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    run(context, check_items, ReplyForm::Array, requests, replies);
}

pub fn delete(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    run(context, delete_items, ReplyForm::Single, requests, replies);
}

pub fn delete_many(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    run(context, delete_items, ReplyForm::Array, requests, replies);
}

pub fn count(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let copies = match context.get(&args[0]) {
        Some(entry) => entry.value.read().cuckoo()?.count(&args[1]),
        None => allow_unreserved(context.state).map(|()| 0)?,
    };
    replies.integer(copies);
    Ok(())
}

/// Adds `items` and answers as `CF.INSERT` or `CF.INSERTNX` does.
pub(super) fn insert_and_reply(
    context: &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    mode: AddMode,
    spec_if_missing: impl FnOnce() -> Result<CuckooSpec>,
    replies: &mut Replies,
) -> Result {
    let refusals = add_items(context, key, items, mode, LimitTest::BeforeAllItems, spec_if_missing)
        .inspect_err(|error| count_if_refused(context, key, items.len(), error))?;
    replies.array(items.len());
    // In RESP3, only `CF.INSERT` answers with booleans.
    let are_booleans = mode == AddMode::Always && replies.protocol == crate::resp::Protocol::Resp3;
    let write_answers: fn(&mut Replies, &[bool]) =
        if are_booleans { Replies::booleans } else { Replies::zeros_and_ones };
    let write_full = |replies: &mut Replies| {
        if are_booleans { replies.booleans(&[false]) } else { replies.integer(-1) }
    };
    write_outcomes(context, key, &refusals, write_answers, write_full, replies);
    Ok(())
}

/// Runs requests of one command on one key.
#[inline]
fn run(
    context: &mut Context<'_, '_>,
    operation: Operation,
    form: ReplyForm,
    requests: Requests<'_>,
    replies: &mut Replies,
) {
    let first = requests.get(0);
    let key = &first[1];
    let mut spans = std::mem::take(&mut context.buffers.items);
    let outcome = operation(context, key, items_of(requests, &mut spans), requests.len());
    context.buffers.items = spans;
    match outcome {
        Ok(refusals) if form == ReplyForm::Single => {
            let write_full = |replies: &mut Replies| replies.error(&errors::CUCKOO_FULL.0);
            write_outcomes(context, key, &refusals, Replies::booleans, write_full, replies);
        }
        // No command of this form adds, so nothing is refused.
        Ok(_) => {
            let mut answers = &context.buffers.answers[..];
            for length in requests.iter().map(|args| args.len() - FIRST_ITEM) {
                replies.array(length);
                replies.booleans(&answers[..length]);
                answers = &answers[length..];
            }
        }
        Err(error) if requests.len() == 1 => {
            replies.error(&explain_shortage(context, key, error).0)
        }
        // The error may concern only some of the requests.
        Err(_) => (0..requests.len()).for_each(|index| {
            run(context, operation, form, requests.slice(index..index + 1), replies)
        }),
    }
}

/// Writes a reply for each answer in the context's buffers, or for the refusal in its place.
#[inline]
fn write_outcomes(
    context: &mut Context<'_, '_>,
    key: &[u8],
    refusals: &[Refusal],
    write_answers: fn(&mut Replies, &[bool]),
    write_full: impl Fn(&mut Replies),
    replies: &mut Replies,
) {
    for alike in refusals.chunk_by(|first, second| first.error == second.error) {
        count_refused(context, key, alike.len(), alike[0].error);
    }
    let mut shortage = None;
    let mut written = 0;
    for &Refusal { item, error } in refusals {
        write_answers(replies, &context.buffers.answers[written..item]);
        written = item + 1;
        match error {
            filter::Error::Full => write_full(replies),
            filter::Error::OutOfMemory => replies.error(
                &shortage.get_or_insert_with(|| explain_shortage(context, key, error.into())).0,
            ),
            filter::Error::TooManySubFilters => replies.error(&errors::CUCKOO_MAX_EXPANSIONS.0),
            _ => replies.error(&Error::from(error).0),
        }
    }
    write_answers(replies, &context.buffers.answers[written..]);
}

/// Adds items that each came in a command of their own.
fn add_singles(
    context: &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    mode: AddMode,
) -> Result<Vec<Refusal>> {
    let state = context.state;
    let default_spec = || {
        allow_unreserved(state)?;
        CuckooRequest::default().spec(state, errors::CUCKOO_INSERT_CAPACITY_RANGE)
    };
    add_items(context, key, items, mode, LimitTest::BeforeEachItem, default_spec).inspect_err(
        |error| {
            // After an error, each request of a batch runs again by itself.
            if items.len() == 1 {
                count_if_refused(context, key, 1, error);
            }
        },
    )
}

fn add_items(
    context: &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    mode: AddMode,
    limit_test: LimitTest,
    spec_if_missing: impl FnOnce() -> Result<CuckooSpec>,
) -> Result<Vec<Refusal>> {
    context.charges().charge_for_records(items.len() as u64 * RECORD_BYTES_PER_ADD)?;
    if context.get(key).is_none() {
        create(context, key, spec_if_missing()?)?;
    }
    let mut max_layers = usize::MAX;
    let value = context.get_or_not_found(key)?.value.read();
    let filter = value.cuckoo()?;
    if let AnyCuckooFilter::Classic(_) = filter {
        let limit = context.state.config().cf_max_expansions as usize;
        if filter.table_count() >= limit {
            return Err(errors::CUCKOO_MAX_EXPANSIONS);
        } else if limit_test == LimitTest::BeforeEachItem {
            max_layers = limit;
        }
    }
    let probes = items.len() as u64 * filter.max_probes(true);
    drop(value);
    begin_if_long(context, probes);
    modify(context, key, items.len(), |access, stored| {
        access.entry.usage.add(Counter::Adds, stored.len() as u64);
        Ok(access.value.cuckoo_mut()?.add_batch(
            items.iter(),
            mode,
            max_layers,
            stored,
            access.recorder,
        ))
    })
}

fn check_items(
    context: &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    request_count: usize,
) -> Result<Vec<Refusal>> {
    // One item is quick in any filter, and is spared a second lookup of the key.
    if items.len() > 1
        && let Some(entry) = context.get(key)
    {
        let probes = items.len() as u64 * entry.value.read().cuckoo()?.max_probes(false);
        begin_if_long(context, probes);
    }
    check_with(context, key, items.len(), request_count, |value, found, _, _| {
        value.cuckoo()?.check_batch(items.iter(), found);
        Ok(())
    })?;
    Ok(Vec::new())
}

fn delete_items(
    context: &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    _request_count: usize,
) -> Result<Vec<Refusal>> {
    let count = items.len() as u64;
    let value = context.get(key).ok_or(errors::CUCKOO_DELETE_NOT_FOUND)?.value.read();
    let filter = value.cuckoo()?;
    let (own, compaction) = (filter.cost_of_deletes(count), filter.compaction_cost_within(count));
    drop(value);
    context.charges().charge_for_records(own.record_bytes)?;
    // Without room to log it, a compaction is left to a later delete.
    let compaction = compaction
        .filter(|cost| context.charges().try_charge_for_optional_records(cost.record_bytes));
    begin_if_long(context, own.probes.saturating_add(compaction.map_or(0, |cost| cost.probes)));
    modify(context, key, items.len(), |access, removed| {
        let filter = access.value.cuckoo_mut()?;
        filter.remove_batch(items.iter(), compaction.is_some(), removed, access.recorder);
        Ok(Vec::new())
    })
}

/// Runs `change` on a key that exists, with room for an answer to each item.
#[inline]
fn modify(
    context: &mut Context<'_, '_>,
    key: &[u8],
    item_count: usize,
    change: impl FnOnce(ValueAccess<'_, '_>, &mut [bool]) -> Result<Vec<Refusal>>,
) -> Result<Vec<Refusal>> {
    let clock = context.access_clock();
    let mut answers = std::mem::take(&mut context.buffers.answers);
    answers.resize(item_count, false);
    let outcome = context.writer().modify(HashedKey::new(key), |access| {
        clock.inspect(|clock| clock.renew(&access.entry.usage.last_access));
        change(access, &mut answers)
    });
    context.buffers.answers = answers;
    outcome.ok_or(errors::FILTER_NOT_FOUND)?
}

#[inline]
fn begin_if_long(context: &mut Context<'_, '_>, probes: u64) {
    if probes > MAX_QUICK_PROBES {
        context.begin_long_work();
    }
}
