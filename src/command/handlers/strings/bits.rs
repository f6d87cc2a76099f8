//! `SETBIT`, `GETBIT` and `BITCOUNT`.
//!
//! Consecutive requests for bits of one key come here together, so that their cache misses overlap.

use super::access::{change_string, max_length, range_within, read_string};
use crate::command::handlers::prelude::*;
use crate::command::shortage::explain_shortage;
use crate::command::steps::lock_long_if_large;
use crate::keyspace::{Lookahead, PREFETCH_LOOKAHEAD};
use crate::resp::Requests;
use crate::value::{
    ChangeRecorder, EncodedOffset, StringRecord, StringValue, ValueRecord, bit_offset_within,
};

#[derive(Clone, Copy)]
struct BitWrite {
    offset: u32,
    bit: bool,
}

pub fn set(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    let max_length = max_length(context.state);
    let parse = |args: Args<'_>| {
        let offset = parse_offset(&args[2], max_length)?;
        match &args[3] {
            b"0" => Ok(BitWrite { offset, bit: false }),
            b"1" => Ok(BitWrite { offset, bit: true }),
            _ => Err(errors::BAD_BIT),
        }
    };
    run_in_groups(context, requests, replies, parse, |context, key, writes, answers| {
        change_string(context, key, |string, recorder| set_bits(string, writes, answers, recorder))
    });
}

pub fn get(context: &mut Context<'_, '_>, requests: Requests<'_>, replies: &mut Replies) {
    let max_length = max_length(context.state);
    let parse = |args: Args<'_>| parse_offset(&args[2], max_length);
    run_in_groups(context, requests, replies, parse, |context, key, offsets, answers| {
        let Some(entry) = context.get(key) else {
            answers.resize(offsets.len(), false);
            context.session.traffic.count_lookups(0, offsets.len());
            return Ok(());
        };
        let value = entry.value.read();
        let string = value.string()?;
        string.prefetch(offsets.iter().copied());
        answers.extend(offsets.iter().map(|&offset| string.bit(offset)));
        context.access_clock().inspect(|clock| clock.renew(&entry.usage.last_access));
        drop(value);
        context.session.traffic.count_lookups(offsets.len(), 0);
        Ok(())
    });
}

pub fn count(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let (first, last) = match args.len() {
        1 => (0, -1),
        3 | 4 => (integer(&args[1])?, integer(&args[2])?),
        _ => return Err(errors::SYNTAX),
    };
    let unit_bits = match args.get(3).map(keyword).as_deref() {
        None | Some("BYTE") => 8,
        Some("BIT") => 1,
        Some(_) => return Err(errors::SYNTAX),
    };
    let key = &args[0];
    let sizes = read_string(context, key, |string| (string.len(), string.memory()))?;
    let (length, memory) = sizes.unwrap_or_default();
    let units = range_within(length * 8 / unit_bits, first, last);
    let bits = units.start * unit_bits..units.end * unit_bits;
    lock_long_if_large(context, memory.min(bits.len() as u64 / 8))?;
    replies.integer(read_string(context, key, |string| string.count_ones(bits))?.unwrap_or(0));
    Ok(())
}

#[inline]
fn parse_offset(text: &[u8], max_length: usize) -> Result<u32> {
    let offset = parse_integer(text).and_then(|number| bit_offset_within(number, max_length));
    offset.ok_or(errors::BAD_BIT_OFFSET)
}

/// Hands `run` the parsed requests, as many at a time as can be prefetched. It must answer at least
/// the first, or fail for that one alone. Those that it leaves unanswered come again.
#[inline(always)]
fn run_in_groups<T>(
    context: &mut Context<'_, '_>,
    requests: Requests<'_>,
    replies: &mut Replies,
    parse: impl Fn(Args<'_>) -> Result<T>,
    run: impl Fn(&mut Context<'_, '_>, &[u8], &[T], &mut Lookahead<bool>) -> Result,
) {
    let key = &requests.get(0)[1];
    let (mut group, mut answers) = (Lookahead::new(), Lookahead::new());
    let (mut done, mut group_length) = (0, PREFETCH_LOOKAHEAD);
    while done < requests.len() {
        let next = requests.slice(done..requests.len().min(done + group_length));
        group.clear();
        answers.clear();
        let parsed = next.iter().try_for_each(|args| parse(args).map(|it| group.push(it)));
        let outcome =
            if group.is_empty() { parsed } else { run(context, key, &group, &mut answers) };
        match outcome {
            Ok(()) => replies.zeros_and_ones(&answers),
            Err(error) => replies.error(&explain_shortage(context, key, error).0),
        }
        done += answers.len().max(1);
        // While requests fail, a large group would be parsed again for each of them.
        group_length = PREFETCH_LOOKAHEAD.min(2 * answers.len() + 1);
    }
}

/// Stops at a bit for whose page there is no memory. That is an error only for the first.
#[inline]
fn set_bits(
    string: &mut StringValue,
    writes: &[BitWrite],
    answers: &mut Lookahead<bool>,
    recorder: &mut ChangeRecorder<'_>,
) -> Result {
    string.prefetch(writes.iter().map(|write| write.offset));
    let mut changed: Lookahead<EncodedOffset> = Lookahead::new();
    for run in writes.chunk_by(|one, next| one.bit == next.bit) {
        let bit = run[0].bit;
        let outcome = run.iter().try_for_each(|&BitWrite { offset, .. }| {
            let extends = offset as usize / 8 >= string.len();
            let old = string.set_bit(offset, bit, recorder).ok()?;
            answers.push(old);
            if old != bit || extends {
                changed.push(offset.to_le_bytes());
            }
            Some(())
        });
        if !changed.is_empty() {
            recorder.record(ValueRecord::String(StringRecord::Bits { bit, offsets: &changed }));
            changed.clear();
        }
        if outcome.is_none() {
            break;
        }
    }
    if answers.is_empty() { Err(errors::OUT_OF_MEMORY) } else { Ok(()) }
}
