//! `BF.ADD`, `BF.MADD`, `BF.EXISTS` and `BF.MEXISTS`: the hot path.
//!
//! Consecutive commands on one key come here together, so that their items are probed as one
//! batch whether they came in one command or in a pipeline.

use super::defaults::default_request;
use super::own_adds::admit_own_add;
use crate::command::context::HandlerBuffers;
use crate::command::handlers::filters::{
    FIRST_ITEM, MAX_QUICK_PROBES, ReplyForm, allow_unreserved, check_with, items_of,
};
use crate::command::handlers::prelude::*;
use crate::command::handlers::refusals::{count_if_refused, count_refused};
use crate::command::shortage::explain_shortage;
use crate::filter::bloom::{AddOutcome, BatchBuffers, FilterRequest, GrowthFailure};
use crate::filter::{self, ItemHash};
use crate::keyspace::{AccessClock, Counter, DatabaseWriter, Entry, HashedKey, ValueAccess};
use crate::resp::Requests;
use crate::value::ValueSpec;

/// Fewer items are quick even in the longest chain of sub-filters.
const MAX_ALWAYS_QUICK_ITEMS: usize = 256;

/// Which of the four commands is running.
#[derive(Clone, Copy)]
struct CommandForm {
    operation: Operation,
    reply: ReplyForm,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Add,
    Check,
}

/// A [`GrowthFailure`], with the reply that each refused item gets.
#[derive(Clone, Copy)]
struct Refusal<'a> {
    failure: GrowthFailure,
    error: &'a Error,
}

pub fn add(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    run(
        context,
        CommandForm { operation: Operation::Add, reply: ReplyForm::Single },
        requests,
        replies,
    );
}

pub fn add_many(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    run(
        context,
        CommandForm { operation: Operation::Add, reply: ReplyForm::Array },
        requests,
        replies,
    );
}

pub fn exists(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    run(
        context,
        CommandForm { operation: Operation::Check, reply: ReplyForm::Single },
        requests,
        replies,
    );
}

pub fn exists_many(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    run(
        context,
        CommandForm { operation: Operation::Check, reply: ReplyForm::Array },
        requests,
        replies,
    );
}

/// Adds `items` and answers with an array, as `BF.INSERT` does.
pub(super) fn add_and_reply(
    context: &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    request: Result<FilterRequest>,
    replies: &mut Replies,
) -> Result {
    let failure = add_items(context, key, items, || request.clone())
        .inspect_err(|error| count_if_refused(context, key, items.len(), error))?;
    let error = failure.map(|failure| note_failure(context, key, failure));
    let refusal = failure.zip(error.as_ref()).map(|(failure, error)| Refusal { failure, error });
    write_reply(&context.buffers.answers, ReplyForm::Array, refusal, replies);
    Ok(())
}

/// Runs requests of one command on one key.
#[inline]
fn run(
    context: &mut Context<'_, '_>,
    form: CommandForm,
    requests: Requests<'_>,
    replies: &mut Replies,
) {
    let first = requests.get(0);
    let key = &first[1];
    let mut spans = std::mem::take(&mut context.buffers.items);
    let items = items_of(requests, &mut spans);
    let state = context.state;
    let outcome = if form.operation == Operation::Add {
        add_items(context, key, items, || allow_unreserved(state).map(|()| default_request(state)))
    } else {
        check_items(context, key, items, requests.len()).map(|()| None)
    };
    let item_count = items.len();
    context.buffers.items = spans;
    match outcome {
        Ok(None) => write_replies(form, requests, &context.buffers.answers, None, replies),
        Ok(Some(failure)) => {
            let refusal = Refusal { failure, error: &note_failure(context, key, failure) };
            write_replies(form, requests, &context.buffers.answers, Some(refusal), replies);
        }
        Err(error) if requests.len() == 1 => {
            if form.operation == Operation::Add {
                count_if_refused(context, key, item_count, &error);
            }
            replies.error(&explain_shortage(context, key, error).0)
        }
        // Nothing has been changed, and the error may concern only some of the requests.
        Err(_) => run_singly(context, form, requests, replies),
    }
}

/// Counts the items that were refused, and returns their error.
#[cold]
fn note_failure(context: &mut Context<'_, '_>, key: &[u8], failure: GrowthFailure) -> Error {
    let refused = context.buffers.answers[failure.first_failed..].iter().filter(|&&is_new| is_new);
    count_refused(context, key, refused.count(), failure.error);
    explain_shortage(context, key, failure.error.into())
}

#[cold]
fn run_singly(
    context: &mut Context<'_, '_>,
    form: CommandForm,
    requests: Requests<'_>,
    replies: &mut Replies,
) {
    for index in 0..requests.len() {
        run(context, form, requests.slice(index..index + 1), replies);
    }
}

/// Adds `items`, and leaves the answers in the context's buffers. If the key does not exist,
/// `request` is called to create its filter.
#[inline]
fn add_items(
    context: &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    request: impl Fn() -> Result<FilterRequest>,
) -> Result<Option<GrowthFailure>> {
    if context.state.role.is_replica() {
        admit_own_add(context, key, &request)?;
    }
    context.charges().charge_for_records((items.len() * size_of::<ItemHash>()) as u64)?;
    begin_if_long(context, key, items.len());
    let clock = context.access_clock();
    let HandlerBuffers { answers, batch_buffers, .. } = context.buffers;
    answers.resize(items.len(), false);
    let db = context.session.db;
    let mut request = Some(request);
    loop {
        let outcome = DatabaseWriter::new(context.guard, db)
            .modify(HashedKey::new(key), |access| {
                add_to(access, clock, items, answers, batch_buffers)
            });
        if let Some(outcome) = outcome {
            return outcome;
        }
        let request = request.take().expect("a filter that was just created exists");
        DatabaseWriter::new(context.guard, db).create(
            key,
            ValueSpec::Bloom(request()?.spec()?),
            None,
        )?;
    }
}

#[inline(always)]
fn add_to(
    access: ValueAccess<'_, '_>,
    clock: Option<&AccessClock>,
    items: Args<'_>,
    new: &mut [bool],
    buffers: &mut BatchBuffers,
) -> Result<Option<GrowthFailure>> {
    let ValueAccess { entry, value, now, recorder } = access;
    let failure =
        match value.bloom_mut()?.add_batch(items.iter(), new, || now.get(), buffers, recorder) {
            AddOutcome::Added => None,
            AddOutcome::CannotGrow(failure) => Some(failure),
            AddOutcome::InvalidItem(error) => return Err(error.into()),
        };
    entry.usage.add(Counter::Adds, new.len() as u64);
    if let Some(clock) = clock {
        clock.renew(&entry.usage.last_access);
    }
    Ok(failure)
}

/// Checks the `items` of `request_count` requests, and leaves the answers in the context's buffers.
#[inline]
fn check_items(
    context: &mut Context<'_, '_>,
    key: &[u8],
    items: Args<'_>,
    request_count: usize,
) -> Result {
    begin_if_long(context, key, items.len());
    check_with(context, key, items.len(), request_count, |value, found, guard, buffers| {
        Ok(value.bloom()?.check_batch(items.iter(), found, || guard.now(), buffers)?)
    })
}

/// A request of modest size is still long work if each item must pass thousands of sub-filters.
#[inline]
fn begin_if_long(context: &mut Context<'_, '_>, key: &[u8], items: usize) {
    let probes = |entry: &Entry| Some(entry.value.read().bloom().ok()?.max_probes(items as u64));
    if items > MAX_ALWAYS_QUICK_ITEMS && context.get(key).and_then(probes) > Some(MAX_QUICK_PROBES)
    {
        context.begin_long_work();
    }
}

/// Splits the answers of a batch among its requests, and writes a reply for each.
#[inline]
fn write_replies(
    form: CommandForm,
    requests: Requests<'_>,
    answers: &[bool],
    refusal: Option<Refusal<'_>>,
    replies: &mut Replies,
) {
    if refusal.is_none() && form.reply == ReplyForm::Single {
        return replies.booleans(answers);
    }
    let mut start = 0;
    for args in requests.iter() {
        let end = start + args.len() - FIRST_ITEM;
        let mut own_refusal = refusal.filter(|refusal| refusal.failure.first_failed < end);
        if let Some(Refusal { failure, .. }) = &mut own_refusal {
            failure.first_failed = failure.first_failed.saturating_sub(start);
        }
        write_reply(&answers[start..end], form.reply, own_refusal, replies);
        start = end;
    }
}

/// Writes one request's reply. As in RedisBloom, a full non-scaling filter ends the array with its
/// error, while any other failure is reported for each item that could not be added.
fn write_reply(
    answers: &[bool],
    form: ReplyForm,
    refusal: Option<Refusal<'_>>,
    replies: &mut Replies,
) {
    let failure = refusal.map(|refusal| refusal.failure);
    let (answered, mut after) =
        answers.split_at(failure.map_or(answers.len(), |failure| failure.first_failed));
    if failure.is_some_and(|failure| failure.error == filter::Error::Full) {
        after = after.split_inclusive(|&failed| failed).next().unwrap_or_default();
    }
    if form == ReplyForm::Array {
        replies.array(answered.len() + after.len());
    }
    replies.booleans(answered);
    if let Some(Refusal { error, .. }) = refusal {
        for &failed in after {
            if failed { replies.error(&error.0) } else { replies.booleans(&[false]) }
        }
    }
}
