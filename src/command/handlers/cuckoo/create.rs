//! `CF.RESERVE`, `CF.INSERT`, `CF.INSERTNX` and `CF.CLEAR`: creating and emptying filters.

use std::fmt::Display;
use std::ops::RangeInclusive;

use super::items;
use super::request::{CuckooRequest, create, parse_error_rate};
use crate::command::handlers::filters::{allow_unreserved, require_absent};
use crate::command::handlers::prelude::*;
use crate::filter::MAX_EXPANSION;
use crate::filter::cuckoo::AddMode;
use crate::value::FilterType;

pub fn reserve(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if !args.len().is_multiple_of(2) {
        return Err(Error::arity("cf.reserve"));
    }
    let capacity = parse_integer(&args[1]).ok_or(errors::INSERT_BAD_CAPACITY)?;
    let [mut max_iterations, mut bucket_size, mut expansion, mut error_rate] = [None; 4];
    let mut rest = args.skip(2);
    while let Some((name, value)) = rest.pop_front().zip(rest.pop_front()) {
        let option = match keyword(name).as_str() {
            "MAXITERATIONS" => &mut max_iterations,
            "BUCKETSIZE" => &mut bucket_size,
            "EXPANSION" => &mut expansion,
            "ERROR" => &mut error_rate,
            _ => return Err(Error::about("unknown option", name)),
        };
        option.get_or_insert(value);
    }
    // RedisBloom validates the options in this order, and takes the first of one that is repeated.
    let request = CuckooRequest {
        max_iterations: number_in("MAXITERATIONS", max_iterations, 1..=u16::MAX)?,
        bucket_size: number_in("BUCKETSIZE", bucket_size, 1..=u8::MAX)?,
        expansion: number_in("EXPANSION", expansion, 0..=MAX_EXPANSION as u16)?,
        error_rate: error_rate.map(parse_error_rate).transpose()?,
        capacity: Some(capacity),
    };
    let spec = request.spec(context.state, errors::CUCKOO_RESERVE_CAPACITY_RANGE)?;
    require_absent(context, &args[0], FilterType::Cuckoo)?;
    create(context, &args[0], spec)?;
    replies.ok();
    Ok(())
}

pub fn insert(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    insert_in_mode(context, args, AddMode::Always, replies)
}

pub fn insert_nx(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    insert_in_mode(context, args, AddMode::IfAbsent, replies)
}

pub fn clear(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    context.get_or_not_found(&args[0])?.value.read().cuckoo()?;
    context.writer().clear(&args[0]).ok_or(errors::FILTER_NOT_FOUND)??;
    replies.ok();
    Ok(())
}

fn insert_in_mode(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    mode: AddMode,
    replies: &mut Replies,
) -> Result {
    let too_few =
        || Error::arity(if mode == AddMode::Always { "cf.insert" } else { "cf.insertnx" });
    let mut request = CuckooRequest::default();
    let mut may_create = true;
    let mut rest = args.skip(1);
    loop {
        let mut next = || rest.pop_front().ok_or_else(too_few);
        match keyword(next()?).as_str() {
            "ITEMS" => break,
            "NOCREATE" => may_create = false,
            "ERROR" => request.error_rate = Some(parse_error_rate(next()?)?),
            "CAPACITY" => {
                request.capacity = Some(parse_integer(next()?).ok_or(errors::INSERT_BAD_CAPACITY)?)
            }
            _ => return Err(errors::UNKNOWN_FILTER_OPTION),
        }
    }
    let state = context.state;
    let spec = || request.spec(state, errors::CUCKOO_INSERT_CAPACITY_RANGE);
    // RedisBloom refuses a capacity that is out of range even if the filter exists.
    if request.capacity.is_some() {
        spec()?;
    }
    if rest.is_empty() {
        return Err(too_few());
    }
    // A client that gives a capacity or an error rate means to create the filter, so `bf-strict`
    // does not apply.
    let is_sized = request.capacity.is_some() || request.error_rate.is_some();
    let spec_if_missing = || match (may_create, is_sized) {
        (false, _) => Err(errors::FILTER_NOT_FOUND),
        (true, true) => spec(),
        (true, false) => allow_unreserved(state).and_then(|()| spec()),
    };
    items::insert_and_reply(context, &args[0], rest, mode, spec_if_missing, replies)
}

/// Reads the value of a numeric option, if it was given.
fn number_in<T: TryFrom<i64> + PartialOrd + Display>(
    name: &str,
    argument: Option<&[u8]>,
    range: RangeInclusive<T>,
) -> Result<Option<T>> {
    let Some(argument) = argument else { return Ok(None) };
    let number =
        parse_integer(argument).ok_or_else(|| Error::new(format!("Couldn't parse {name}")))?;
    let number = T::try_from(number).ok().filter(|number| range.contains(number));
    let (low, high) = range.into_inner();
    number
        .map(Some)
        .ok_or_else(|| Error::new(format!("{name}: value must be in the range [{low}, {high}]")))
}
