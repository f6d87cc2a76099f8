//! The `EXPIRE`, `TTL` and `PERSIST` family.

use std::num::NonZeroU64;

use super::prelude::*;
use crate::command::errors::truncated_text;

// The units of a command's time, in milliseconds.
pub(super) const SECONDS: i64 = 1_000;
pub(super) const MILLISECONDS: i64 = 1;

/// What a command's time is relative to.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TimeBase {
    Now,
    Epoch,
}

impl TimeBase {
    /// The milliseconds since 1970 that `time` stands for, unless that overflows.
    pub(super) fn deadline(self, context: &Context<'_, '_>, time: i64, unit: i64) -> Option<u64> {
        Some(time.checked_mul(unit)?.checked_add(self.milliseconds(context))?.max(0) as u64)
    }

    fn milliseconds(self, context: &Context<'_, '_>) -> i64 {
        match self {
            Self::Now => context.guard.now() as i64,
            Self::Epoch => 0,
        }
    }
}

pub fn expire(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    set_expiry(context, args, "expire", SECONDS, TimeBase::Now)
        .map(|was_set| replies.integer(was_set))
}

pub fn pexpire(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    set_expiry(context, args, "pexpire", MILLISECONDS, TimeBase::Now)
        .map(|was_set| replies.integer(was_set))
}

pub fn expire_at(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    set_expiry(context, args, "expireat", SECONDS, TimeBase::Epoch)
        .map(|was_set| replies.integer(was_set))
}

pub fn pexpire_at(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    set_expiry(context, args, "pexpireat", MILLISECONDS, TimeBase::Epoch)
        .map(|was_set| replies.integer(was_set))
}

pub fn ttl(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(get_expiry(context, &args[0], SECONDS, TimeBase::Now));
    Ok(())
}

pub fn pttl(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(get_expiry(context, &args[0], MILLISECONDS, TimeBase::Now));
    Ok(())
}

pub fn expire_time(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.integer(get_expiry(context, &args[0], SECONDS, TimeBase::Epoch));
    Ok(())
}

pub fn pexpire_time(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    replies: &mut Replies,
) -> Result {
    replies.integer(get_expiry(context, &args[0], MILLISECONDS, TimeBase::Epoch));
    Ok(())
}

pub fn persist(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let key = &args[0];
    let expires = context.get(key).is_some_and(|entry| entry.deadline.is_some());
    if expires {
        context.writer().set_deadline(key, None);
    }
    replies.integer(expires);
    Ok(())
}

/// Sets the key's deadline, or deletes the key if the deadline has passed. Returns whether the key
/// exists and the `NX`, `XX`, `GT` and `LT` conditions were met.
fn set_expiry(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    name: &str,
    unit: i64,
    base: TimeBase,
) -> Result<bool> {
    let mut nx = false;
    let mut xx = false;
    let mut gt = false;
    let mut lt = false;
    for option in args.skip(2).iter() {
        match keyword(option).as_str() {
            "NX" => nx = true,
            "XX" => xx = true,
            "GT" => gt = true,
            "LT" => lt = true,
            _ => {
                return Err(Error::new(format!(
                    "ERR Unsupported option {}",
                    truncated_text(option)
                )));
            }
        }
    }
    if nx && (xx || gt || lt) {
        return Err(errors::NX_WITH_OTHERS);
    }
    if gt && lt {
        return Err(errors::GT_WITH_LT);
    }
    let deadline = base.deadline(context, integer(&args[1])?, unit);
    let deadline = deadline.ok_or_else(|| Error::invalid_expiry(name))?;

    let key = &args[0];
    let Some(entry) = context.get(key) else { return Ok(false) };
    let condition_fails = match entry.deadline {
        None => xx || gt,
        Some(current) => {
            nx || (gt && deadline <= current.get()) || (lt && deadline >= current.get())
        }
    };
    if condition_fails {
        return Ok(false);
    }
    if deadline <= context.guard.now() {
        context.writer().delete(key);
    } else {
        context.writer().set_deadline(key, NonZeroU64::new(deadline));
    }
    Ok(true)
}

/// Returns the key's deadline relative to `base`, rounded to the nearest `unit`. Returns -2 for a
/// missing key, and -1 for a key that does not expire.
fn get_expiry(context: &Context<'_, '_>, key: &[u8], unit: i64, base: TimeBase) -> i128 {
    let Some(entry) = context.get(key) else { return -2 };
    let Some(deadline) = entry.deadline else { return -1 };
    let unit = i128::from(unit);
    (i128::from(deadline.get()) - i128::from(base.milliseconds(context)) + unit / 2) / unit
}
