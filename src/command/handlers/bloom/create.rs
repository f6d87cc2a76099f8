//! `BF.RESERVE`, `BF.INSERT` and `BF.CLEAR`: creating and emptying filters.

use super::defaults::default_request;
use super::items;
use super::own_adds::admit_own_add;
use crate::command::arguments::float;
use crate::command::handlers::filters::{allow_unreserved, require_absent};
use crate::command::handlers::prelude::*;
use crate::filter::bloom::{FilterRequest, Window};
use crate::filter::{self, MAX_EXPANSION};
use crate::value::{FilterType, ValueSpec};

/// A filter with a window must be able to grow, so it gets this expansion if the default is 0.
const WINDOW_EXPANSION: u32 = 2;

/// The options that `BF.RESERVE` and `BF.INSERT` share.
#[derive(Default)]
struct SharedOptions {
    expansion: Option<u32>,
    non_scaling: bool,
    window_seconds: Option<u32>,
    no_refresh: bool,
}

impl SharedOptions {
    fn apply_to(self, mut request: FilterRequest) -> Result<FilterRequest> {
        let renews = !self.no_refresh;
        request.window = self.window_seconds.map(|seconds| Window { seconds, renews });
        request.non_scaling = self.non_scaling;
        let expansion = &mut request.options.expansion;
        match self.window_seconds {
            None if self.no_refresh => return Err(errors::NOREFRESH_WITHOUT_WINDOW),
            Some(_) if self.non_scaling || self.expansion == Some(0) => {
                return Err(errors::WINDOW_MUST_GROW);
            }
            Some(_) if *expansion == 0 => *expansion = WINDOW_EXPANSION,
            _ => {}
        }
        *expansion = self.expansion.unwrap_or(*expansion);
        Ok(request)
    }
}

pub fn reserve(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut request = default_request(context.state);
    request.options.error_rate = Some(float(&args[1]).ok_or(errors::RESERVE_BAD_RATE)?)
        .filter(is_rate)
        .ok_or(errors::RESERVE_RATE_RANGE)?;
    request.options.capacity =
        as_capacity(parse_integer(&args[2]).ok_or(errors::RESERVE_BAD_CAPACITY)?)
            .ok_or(filter::Error::Capacity)?;
    let mut shared = SharedOptions::default();
    let mut rest = args.skip(3);
    // The .NET client sends the expansion without its keyword, even together with `NONSCALING`.
    let bare_expansion = rest.get(0).and_then(parse_integer).map(as_expansion);
    let bare_expansion =
        bare_expansion.map(|factor| factor.ok_or(filter::Error::Expansion)).transpose()?;
    rest = rest.skip(usize::from(bare_expansion.is_some()));
    while let Some(option) = rest.pop_front() {
        match keyword(option).as_str() {
            "NONSCALING" => shared.non_scaling = true,
            "EXPANSION" => {
                let number = parse_integer(rest.pop_front().ok_or(errors::RESERVE_NO_EXPANSION)?)
                    .ok_or(errors::RESERVE_BAD_EXPANSION)?;
                shared.expansion = Some(as_expansion(number).ok_or(filter::Error::Expansion)?);
            }
            "WINDOW" => shared.window_seconds = window_seconds(rest.pop_front())?,
            "NOREFRESH" => shared.no_refresh = true,
            _ => return Err(Error::about("unknown option", option)),
        }
    }
    if shared.non_scaling && matches!(shared.expansion, Some(1..)) {
        return Err(errors::NONSCALING_EXPANDS);
    }
    shared.expansion = shared.expansion.or(bare_expansion.filter(|_| !shared.non_scaling));
    let request = shared.apply_to(request)?;
    let key = &args[0];
    require_absent(context, key, FilterType::Bloom)?;
    if context.state.role.is_replica() {
        admit_own_add(context, key, || Ok(request))?;
    }
    context.writer().create(key, ValueSpec::Bloom(request.spec()?), None)?;
    replies.ok();
    Ok(())
}

pub fn insert(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let mut shared = SharedOptions::default();
    let mut may_create = true;
    let mut error_rate = None;
    let mut capacity = None;
    let mut rest = args.skip(1);
    let too_few = || Error::arity("bf.insert");
    loop {
        let mut next = || rest.pop_front().ok_or_else(too_few);
        match keyword(next()?).as_str() {
            "ITEMS" => break,
            "NOCREATE" => may_create = false,
            "NONSCALING" => shared.non_scaling = true,
            "ERROR" => {
                error_rate = Some(float(next()?).filter(is_rate).ok_or(errors::INSERT_BAD_RATE)?)
            }
            "CAPACITY" => {
                let number = parse_integer(next()?).and_then(as_capacity);
                capacity = Some(number.ok_or(errors::INSERT_BAD_CAPACITY)?);
            }
            "EXPANSION" => {
                let number = parse_integer(next()?).and_then(as_expansion);
                shared.expansion = Some(number.ok_or(errors::INSERT_BAD_EXPANSION)?);
            }
            "WINDOW" => shared.window_seconds = window_seconds(Some(next()?))?,
            "NOREFRESH" => shared.no_refresh = true,
            _ => return Err(errors::UNKNOWN_FILTER_OPTION),
        }
    }
    if rest.is_empty() {
        return Err(too_few());
    }
    let mut request = shared.apply_to(default_request(context.state))?;
    request.options.error_rate = error_rate.unwrap_or(request.options.error_rate);
    request.options.capacity = capacity.unwrap_or(request.options.capacity);
    // A client that gives a capacity or an error rate means to create the filter, so `bf-strict`
    // does not apply.
    let is_sized = error_rate.is_some() || capacity.is_some();
    let permission = match (may_create, is_sized) {
        (false, _) => Err(errors::FILTER_NOT_FOUND),
        (true, true) => Ok(()),
        (true, false) => allow_unreserved(context.state),
    };
    items::add_and_reply(context, &args[0], rest, permission.map(|()| request), replies)
}

pub fn clear(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    context.get_or_not_found(&args[0])?.value.read().bloom()?;
    context.writer().clear(&args[0]).ok_or(errors::FILTER_NOT_FOUND)??;
    replies.ok();
    Ok(())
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

fn window_seconds(argument: Option<&[u8]>) -> Result<Option<u32>> {
    let seconds = argument.and_then(parse_integer).and_then(|number| u32::try_from(number).ok());
    seconds.filter(|&seconds| seconds > 0).map(Some).ok_or(errors::BAD_WINDOW)
}
