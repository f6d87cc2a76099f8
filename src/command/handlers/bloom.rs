//! Creating and describing filters.

use super::items;
use super::prelude::*;
use crate::command::Shared;
use crate::command::arguments::float;
use crate::filter::{self, MAX_EXPANSION, Options};

pub fn default_options(shared: &Shared) -> Options {
    let config = shared.config();
    Options::new(config.bf_error_rate.0, config.bf_initial_size)
        .expansion(config.bf_expansion_factor)
        .seed(config.bf_hash_seed)
}

fn is_rate(number: &f64) -> bool {
    0.0 < *number && *number < 1.0
}

fn as_capacity(number: i64) -> Option<u64> {
    u64::try_from(number).ok().filter(|&capacity| capacity > 0)
}

fn as_expansion(number: i64) -> Option<u32> {
    u32::try_from(number).ok().filter(|&factor| factor <= MAX_EXPANSION)
}

pub fn reserve(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let error_rate = Some(float(&args[1]).ok_or(errors::RESERVE_BAD_RATE)?)
        .filter(is_rate)
        .ok_or(errors::RESERVE_RATE_RANGE)?;
    let capacity = as_capacity(parse_integer(&args[2]).ok_or(errors::RESERVE_BAD_CAPACITY)?)
        .ok_or(filter::Error::Capacity)?;
    let (mut expansion, mut non_scaling) = (None, false);
    let mut rest = args.skip(3);
    while let Some(option) = rest.shift() {
        match keyword(option).as_str() {
            "NONSCALING" => non_scaling = true,
            "EXPANSION" => {
                let number = parse_integer(rest.shift().ok_or(errors::RESERVE_NO_EXPANSION)?)
                    .ok_or(errors::RESERVE_BAD_EXPANSION)?;
                expansion = Some(as_expansion(number).ok_or(filter::Error::Expansion)?);
            }
            _ => return Err(Error::about("unknown option", option)),
        }
    }
    let defaults = default_options(context.shared);
    let expansion = match (expansion, non_scaling) {
        (Some(1..), true) => return Err(errors::NONSCALING_EXPANDS),
        (_, true) => 0,
        (given, false) => given.unwrap_or(defaults.expansion),
    };
    let (db, key) = (context.session.db, &args[0]);
    if context.keys.get(db, key).is_some() {
        return Err(errors::FILTER_EXISTS);
    }
    context.keys.create(db, key, Options { error_rate, capacity, expansion, ..defaults })?;
    replies.ok();
    Ok(())
}

pub fn insert(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut options = default_options(context.shared);
    let (mut creates, mut non_scaling) = (true, false);
    let mut rest = args.skip(1);
    let too_few = || Error::arity("bf.insert");
    loop {
        let mut next = || rest.shift().ok_or_else(too_few);
        match keyword(next()?).as_str() {
            "ITEMS" => break,
            "NOCREATE" => creates = false,
            "NONSCALING" => non_scaling = true,
            "ERROR" => {
                options.error_rate =
                    float(next()?).filter(is_rate).ok_or(errors::INSERT_BAD_RATE)?
            }
            "CAPACITY" => {
                options.capacity = parse_integer(next()?)
                    .and_then(as_capacity)
                    .ok_or(errors::INSERT_BAD_CAPACITY)?
            }
            "EXPANSION" => {
                options.expansion = parse_integer(next()?)
                    .and_then(as_expansion)
                    .ok_or(errors::INSERT_BAD_EXPANSION)?
            }
            _ => return Err(errors::UNKNOWN_FILTER_OPTION),
        }
    }
    if rest.is_empty() {
        return Err(too_few());
    }
    let options = if non_scaling { options.non_scaling() } else { options };
    items::add_and_answer(
        context,
        &args[0],
        rest,
        creates.then_some(options).ok_or(errors::FILTER_NOT_FOUND),
        replies,
    )
}

pub fn card(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(
        context.keys.get(context.session.db, &args[0]).map_or(0, |entry| entry.filter.read().len()),
    );
    Ok(())
}

pub fn info(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if args.len() > 2 {
        return Err(Error::arity("bf.info"));
    }
    let filter = context
        .keys
        .get(context.session.db, &args[0])
        .ok_or(errors::FILTER_NOT_FOUND)?
        .filter
        .read();
    // go-redis fails on a field that it does not know, so these five are all there can ever be.
    let fields = [
        ("CAPACITY", "Capacity", Some(filter.capacity())),
        ("SIZE", "Size", Some(filter.memory())),
        ("FILTERS", "Number of filters", Some(filter.sub_filters().len() as u64)),
        ("ITEMS", "Number of items inserted", Some(filter.len())),
        (
            "EXPANSION",
            "Expansion rate",
            Some(filter.parameters().expansion.into()).filter(|&factor| factor > 0),
        ),
    ];
    let chosen = match args.get(1).map(keyword) {
        None => &fields[..],
        Some(wanted) => std::slice::from_ref(
            fields.iter().find(|(name, ..)| *name == wanted).ok_or(errors::BAD_INFO_FIELD)?,
        ),
    };
    // In RESP2 a single field comes without its name.
    let labelled = chosen.len() > 1 || replies.protocol == crate::resp::Protocol::Resp3;
    if labelled {
        replies.map(chosen.len())
    } else {
        replies.array(1)
    }
    for &(_, label, value) in chosen {
        if labelled {
            replies.status(label);
        }
        match value {
            Some(value) => replies.integer(value),
            None => replies.null(),
        }
    }
    Ok(())
}

pub fn debug(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let filter = context
        .keys
        .get(context.session.db, &args[0])
        .ok_or(errors::FILTER_NOT_FOUND)?
        .filter
        .read();
    replies.array(1 + filter.sub_filters().len());
    replies.bulk(format!("size:{}", filter.len()));
    for (index, sub_filter) in filter.sub_filters().iter().enumerate() {
        let shape = sub_filter.shape();
        replies.bulk(format!(
            "bytes:{} bits:{} hashes:{} hashwidth:128 capacity:{} size:{} ratio:{}",
            shape.bytes(),
            shape.bytes() * 8,
            shape.bits_per_item(),
            shape.capacity,
            sub_filter.count(),
            six_digits(filter.parameters().rate_of(index)),
        ));
    }
    Ok(())
}

/// A number between 0 and 1 as C's `%g` writes it.
fn six_digits(rate: f64) -> String {
    let rounded: f64 = format!("{rate:.5e}").parse().unwrap_or(rate);
    match format!("{rounded:e}").split_once("e-") {
        Some((digits, exponent)) if rounded < 1e-4 => format!("{digits}e-{exponent:0>2}"),
        _ => rounded.to_string(),
    }
}
