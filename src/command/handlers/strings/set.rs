//! `SET` and its kin, and `SETRANGE`.

use std::iter::once;
use std::mem::discriminant;
use std::num::NonZeroU64;
use std::sync::Arc;

use xxhash_rust::xxh3::Xxh3;

use super::access::{
    admit_reply, apply, change_string, length_of, read_string, require_length, write_range,
};
use crate::acl::KeyAccess;
use crate::command::handlers::expire::{MILLISECONDS, SECONDS, TimeBase};
use crate::command::handlers::prelude::*;
use crate::command::steps::lock_long_if_large;
use crate::value::{StringRecord, StringValue, ValueSpec};

const DIGEST_BYTES: usize = 16;

#[derive(Clone, Copy)]
enum Comparison<'a> {
    Equal(&'a [u8]),
    NotEqual(&'a [u8]),
    DigestEqual(&'a [u8]),
    DigestNotEqual(&'a [u8]),
}

#[derive(Clone, Copy)]
enum Expiry<'a> {
    Keep,
    Set { time: &'a [u8], unit: i64, base: TimeBase },
}

#[derive(Default)]
struct SetOptions<'a> {
    /// False for `NX`, and true for `XX`.
    must_exist: Option<bool>,
    comparison: Option<Comparison<'a>>,
    expiry: Option<Expiry<'a>>,
    returns_old: bool,
}

impl<'a> SetOptions<'a> {
    /// An option may be repeated, and the last one counts.
    fn parse(mut args: Args<'a>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = args.pop_front() {
            let mut value = || args.pop_front().ok_or(errors::SYNTAX);
            match keyword(option).as_str() {
                "GET" => options.returns_old = true,
                "NX" => options.require_existence(false)?,
                "XX" => options.require_existence(true)?,
                "IFEQ" => options.compare(Comparison::Equal(value()?))?,
                "IFNE" => options.compare(Comparison::NotEqual(value()?))?,
                "IFDEQ" => options.compare(Comparison::DigestEqual(value()?))?,
                "IFDNE" => options.compare(Comparison::DigestNotEqual(value()?))?,
                "KEEPTTL" => options.expire(Expiry::Keep)?,
                "EX" => options.expire(Expiry::after(value()?, SECONDS))?,
                "PX" => options.expire(Expiry::after(value()?, MILLISECONDS))?,
                "EXAT" => options.expire(Expiry::at(value()?, SECONDS))?,
                "PXAT" => options.expire(Expiry::at(value()?, MILLISECONDS))?,
                _ => return Err(errors::SYNTAX),
            }
        }
        Ok(options)
    }

    fn require_existence(&mut self, must_exist: bool) -> Result {
        syntax_error_if(self.must_exist.replace(must_exist) == Some(!must_exist))
    }

    /// Redis accepts `NX` and `XX` after a comparison, but not before it.
    fn compare(&mut self, comparison: Comparison<'a>) -> Result {
        let differs = |earlier| discriminant(&earlier) != discriminant(&comparison);
        syntax_error_if(
            self.must_exist.is_some() || self.comparison.replace(comparison).is_some_and(differs),
        )
    }

    fn expire(&mut self, expiry: Expiry<'a>) -> Result {
        syntax_error_if(self.expiry.replace(expiry).is_some_and(|it| it.form() != expiry.form()))
    }
}

fn syntax_error_if(is_wrong: bool) -> Result {
    if is_wrong { Err(errors::SYNTAX) } else { Ok(()) }
}

impl<'a> Expiry<'a> {
    fn after(time: &'a [u8], unit: i64) -> Self {
        Self::Set { time, unit, base: TimeBase::Now }
    }

    fn at(time: &'a [u8], unit: i64) -> Self {
        Self::Set { time, unit, base: TimeBase::Epoch }
    }

    /// Differs for each of the options.
    fn form(self) -> Option<(i64, TimeBase)> {
        if let Self::Set { unit, base, .. } = self { Some((unit, base)) } else { None }
    }

    fn deadline(
        self,
        context: &Context<'_, '_>,
        key: &[u8],
        command: &str,
    ) -> Result<Option<NonZeroU64>> {
        let Self::Set { time, unit, base } = self else {
            return Ok(context.get(key).and_then(|entry| entry.deadline));
        };
        let time = Some(integer(time)?).filter(|&time| time > 0);
        let deadline = time.and_then(|time| base.deadline(context, time, unit));
        Ok(NonZeroU64::new(deadline.ok_or_else(|| Error::invalid_expiry(command))?))
    }
}

impl Comparison<'_> {
    fn holds(self, context: &mut Context<'_, '_>, key: &[u8]) -> Result<bool> {
        Ok(match self {
            Self::Equal(bytes) => read_string(context, key, |old| old.equals(bytes))? == Some(true),
            Self::NotEqual(bytes) => !Self::Equal(bytes).holds(context, key)?,
            Self::DigestEqual(digest) => {
                lock_long_if_large(context, length_of(context, key)? as u64)?;
                read_string(context, key, |old| has_digest(old, digest))?.unwrap_or(Ok(false))?
            }
            Self::DigestNotEqual(digest) => !Self::DigestEqual(digest).holds(context, key)?,
        })
    }
}

/// A digest is the XXH3 of a string, in hexadecimal.
fn has_digest(string: &StringValue, digest: &[u8]) -> Result<bool> {
    if digest.len() != DIGEST_BYTES {
        return Err(errors::BAD_DIGEST);
    }
    let mut hasher = Xxh3::new();
    string.visit_bytes(0..string.len(), |bytes| hasher.update(bytes));
    Ok(digest.eq_ignore_ascii_case(format!("{:016x}", hasher.digest()).as_bytes()))
}

/// What a user needs for this request of `SET`. Each option that tells of the old value needs the
/// right to read it.
pub fn key_access(request: Args<'_>) -> KeyAccess {
    let reads = SetOptions::parse(request.skip(3))
        .is_ok_and(|options| options.returns_old || options.comparison.is_some());
    if reads { KeyAccess::READ_WRITE } else { KeyAccess::WRITE }
}

pub fn set(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let SetOptions { must_exist, comparison, expiry, returns_old } =
        SetOptions::parse(args.skip(2))?;
    let key = &args[0];
    let deadline = expiry.map_or(Ok(None), |expiry| expiry.deadline(context, key, "set"))?;
    let mut old = None;
    if returns_old {
        admit_reply(context, length_of(context, key)?)?;
        old = context.get(key).map(|entry| Arc::clone(&entry.value));
    }
    let should_store = must_exist.is_none_or(|must_exist| must_exist == context.get(key).is_some())
        && comparison.map_or(Ok(true), |comparison| comparison.holds(context, key))?;
    if should_store && deadline.is_some_and(|deadline| deadline.get() < context.guard.now()) {
        context.writer().delete(key);
    } else if should_store {
        store(context, once((key, &args[1])), deadline)?;
    }
    match old {
        Some(old) => {
            let old = old.read();
            let string = old.string()?;
            write_range(string, 0..string.len(), replies);
        }
        None if should_store && !returns_old => replies.ok(),
        None => replies.null(),
    }
    Ok(())
}

pub fn set_nx(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let is_absent = context.get(&args[0]).is_none();
    if is_absent {
        store(context, once((&args[0], &args[1])), None)?;
    }
    replies.integer(is_absent);
    Ok(())
}

pub fn set_ex(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    store_for_a_time(context, args, SECONDS, "setex").map(|()| replies.ok())
}

pub fn pset_ex(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    store_for_a_time(context, args, MILLISECONDS, "psetex").map(|()| replies.ok())
}

pub fn set_many(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if !args.len().is_multiple_of(2) {
        return Err(Error::arity("mset"));
    }
    let pairs = args.iter().step_by(2).zip(args.skip(1).iter().step_by(2));
    store(context, pairs, None).map(|()| replies.ok())
}

pub fn set_range(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let (key, bytes) = (&args[0], &args[2]);
    let offset = usize::try_from(integer(&args[1])?).map_err(|_| errors::OFFSET_OUT_OF_RANGE)?;
    let mut length = length_of(context, key)?;
    if !bytes.is_empty() {
        require_length(context.state, offset + bytes.len())?;
        context.charges().charge_for_chunk(bytes.len() as u64)?;
        let write = StringRecord::Write { offset: offset as u32, bytes };
        change_string(context, key, |string, recorder| apply(string, write, recorder))?;
        length = length.max(offset + bytes.len());
    }
    replies.integer(length);
    Ok(())
}

fn store_for_a_time(
    context: &mut Context<'_, '_>,
    args: Args<'_>,
    unit: i64,
    command: &str,
) -> Result {
    let deadline = Expiry::after(&args[1], unit).deadline(context, &args[0], command)?;
    store(context, once((&args[0], &args[2])), deadline)
}

fn store<'a>(
    context: &mut Context<'_, '_>,
    pairs: impl Iterator<Item = (&'a [u8], &'a [u8])> + Clone,
    deadline: Option<NonZeroU64>,
) -> Result {
    pairs.clone().try_for_each(|(_, bytes)| require_length(context.state, bytes.len()))?;
    context.require_replica_format(ValueSpec::String.first_format())?;
    Ok(context.writer().put_strings(pairs, deadline)?)
}
