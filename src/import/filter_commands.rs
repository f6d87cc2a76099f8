//! Parsing RedisBloom's writes as it does itself.
//!
//! The server's own handlers refuse what looks like a mistake. RedisBloom has already accepted
//! these commands, so its leniency decides what they mean: it ignores unknown options, knows some
//! by their first letters, and finds others anywhere, even in the place of the key.

use std::str::FromStr;

use super::defaults::FilterDefaults;
use crate::filter::MAX_EXPANSION;
use crate::filter::cuckoo::AddMode;
use crate::value::ValueSpec;

type Items<'a> = &'a [Vec<u8>];

pub enum FilterCommand<'a> {
    Reserve(ValueSpec),
    /// The spec is for a filter that does not exist. It is `None` if none can be created.
    AddToBloom(Option<ValueSpec>, Items<'a>),
    AddToCuckoo(Option<ValueSpec>, Items<'a>, AddMode),
    DeleteFromCuckoo(Items<'a>),
    Compact,
    LoadChunk {
        iterator: i64,
        data: &'a [u8],
    },
}

impl<'a> FilterCommand<'a> {
    /// The filter that the command creates if its key is missing.
    pub fn spec(&self) -> Option<ValueSpec> {
        match *self {
            Self::Reserve(spec) => Some(spec),
            Self::AddToBloom(spec, _) | Self::AddToCuckoo(spec, ..) => spec,
            Self::DeleteFromCuckoo(_) | Self::Compact | Self::LoadChunk { .. } => None,
        }
    }

    /// Returns `None` for a command that RedisBloom 8.8 would not have passed on.
    pub fn parse(
        command: &str,
        key: &[u8],
        arguments: Items<'a>,
        defaults: FilterDefaults,
    ) -> Option<Self> {
        let mode = if command.ends_with("NX") { AddMode::IfAbsent } else { AddMode::Always };
        Some(match (command, arguments) {
            ("BF.ADD" | "BF.MADD", items) => Self::AddToBloom(defaults.bloom_spec(false), items),
            ("BF.INSERT", _) => bloom_insert(arguments, defaults)?,
            ("BF.RESERVE", _) => Self::Reserve(bloom_reserve(key, arguments, defaults)?),
            ("CF.ADD" | "CF.ADDNX", items) => {
                Self::AddToCuckoo(defaults.cuckoo_spec(), items, mode)
            }
            ("CF.INSERT" | "CF.INSERTNX", _) => cuckoo_insert(arguments, defaults, mode)?,
            ("CF.RESERVE", _) => Self::Reserve(cuckoo_reserve(key, arguments, defaults)?),
            ("CF.DEL", items @ [_]) => Self::DeleteFromCuckoo(items),
            ("CF.COMPACT", []) => Self::Compact,
            ("BF.LOADCHUNK" | "CF.LOADCHUNK", [iterator, data]) => {
                Self::LoadChunk { iterator: number(iterator)?, data }
            }
            _ => return None,
        })
    }
}

fn bloom_reserve(
    key: &[u8],
    arguments: Items<'_>,
    mut wanted: FilterDefaults,
) -> Option<ValueSpec> {
    let [error_rate, capacity, ..] = arguments else { return None };
    wanted.bloom.error_rate = number(error_rate)?;
    wanted.bloom.capacity = number(capacity)?;
    if let Some(after) = arguments_after("EXPANSION", key, arguments) {
        wanted.bloom.expansion = number(after.first()?)?;
    }
    wanted.bloom_spec(arguments_after("NONSCALING", key, arguments).is_some())
}

fn bloom_insert(mut arguments: Items<'_>, mut wanted: FilterDefaults) -> Option<FilterCommand<'_>> {
    let (mut may_create, mut non_scaling) = (true, false);
    loop {
        let option = arguments.split_off_first()?.to_ascii_uppercase();
        match option[..] {
            [b'I', ..] => {
                let spec = wanted.bloom_spec(non_scaling).filter(|_| may_create);
                return Some(FilterCommand::AddToBloom(spec, arguments));
            }
            [b'C', ..] => wanted.bloom.capacity = number(arguments.split_off_first()?)?,
            [b'E', b'R', ..] => wanted.bloom.error_rate = number(arguments.split_off_first()?)?,
            [b'E', ..] => wanted.bloom.expansion = number(arguments.split_off_first()?)?,
            [b'N', _, b'C', ..] => may_create = false,
            [b'N', ..] => non_scaling = true,
            _ => return None,
        }
    }
}

fn cuckoo_reserve(
    key: &[u8],
    arguments: Items<'_>,
    mut wanted: FilterDefaults,
) -> Option<ValueSpec> {
    wanted.cuckoo_capacity = number(arguments.first()?)?;
    if let Some(after) = arguments_after("MAXITERATIONS", key, arguments) {
        wanted.cuckoo_tuning.max_iterations = number(after.first()?)?;
    }
    if let Some(after) = arguments_after("BUCKETSIZE", key, arguments) {
        wanted.cuckoo_tuning.bucket_size = number(after.first()?).filter(|&size| size > 0)?;
    }
    if let Some(after) = arguments_after("EXPANSION", key, arguments) {
        wanted.cuckoo_expansion =
            number(after.first()?).filter(|&factor| u32::from(factor) <= MAX_EXPANSION)?;
    }
    wanted.cuckoo_spec()
}

fn cuckoo_insert(
    mut arguments: Items<'_>,
    mut wanted: FilterDefaults,
    mode: AddMode,
) -> Option<FilterCommand<'_>> {
    let mut may_create = true;
    loop {
        match arguments.split_off_first()?.first()?.to_ascii_uppercase() {
            b'I' => {
                let spec = wanted.cuckoo_spec().filter(|_| may_create);
                return Some(FilterCommand::AddToCuckoo(spec, arguments, mode));
            }
            b'C' => wanted.cuckoo_capacity = number(arguments.split_off_first()?)?,
            b'N' => may_create = false,
            _ => return None,
        }
    }
}

/// Returns what follows the first `keyword` among the key and the arguments.
fn arguments_after<'a>(keyword: &str, key: &[u8], arguments: Items<'a>) -> Option<Items<'a>> {
    let mut words = std::iter::once(key).chain(arguments.iter().map(Vec::as_slice));
    words.position(|word| word.eq_ignore_ascii_case(keyword.as_bytes())).map(|at| &arguments[at..])
}

fn number<T: FromStr>(argument: &[u8]) -> Option<T> {
    str::from_utf8(argument).ok()?.parse().ok()
}
