//! Telling which of Redis's module values are filters, and reading those.

use std::io::{self, BufRead};

use super::error::Unconvertible;
use super::value_reader::ValueReader;
use super::{redisbloom, redisbloom_cuckoo};
use crate::rdb::ModuleId;
use crate::value::metadata::ValueMetadata;
use crate::value::record::ValueType;

const VALKEY_BLOOM: &str = "bloomfltr";
/// RedisBloom has written this version of both kinds since 2.2.
const CURRENT_ENCODING: u64 = 4;

pub enum RedisFilter {
    Converted {
        metadata: ValueMetadata,
        /// How many items a cuckoo filter counts beyond the entries that it has. It is known only
        /// if the contents were read.
        missing_items: u64,
    },
    /// Its fields have been skipped, perhaps after some records were emitted.
    Unconvertible(Unconvertible),
}

/// The kind of filter whose commands work on a module value in Redis, if it is a filter.
pub fn filter_type_of(id: ModuleId) -> Option<ValueType> {
    let name = id.name();
    let own = ValueType::ALL.into_iter().find(|kind| kind.name() == name);
    own.or((name == VALKEY_BLOOM).then_some(ValueType::Bloom))
}

/// Reads the fields after `id`, which must be a filter's.
pub fn read_filter(
    id: ModuleId,
    reader: &mut ValueReader<'_, impl BufRead>,
) -> io::Result<RedisFilter> {
    let cause = match (filter_type_of(id), id.encoding()) {
        _ if id.name() == VALKEY_BLOOM => Unconvertible::ValkeyBloom,
        (Some(ValueType::Bloom), encoding @ ..=CURRENT_ENCODING) => {
            match redisbloom::read_value(encoding, reader)? {
                Some(metadata) => return Ok(RedisFilter::Converted { metadata, missing_items: 0 }),
                None => Unconvertible::TooOld,
            }
        }
        (Some(ValueType::Cuckoo), CURRENT_ENCODING) => {
            let (metadata, missing_items) = redisbloom_cuckoo::read_value(reader)?;
            return Ok(RedisFilter::Converted { metadata, missing_items });
        }
        (_, ..CURRENT_ENCODING) => Unconvertible::TooOld,
        (_, encoding) => Unconvertible::TooNew(encoding),
    };
    reader.input.skip_fields().map(|()| RedisFilter::Unconvertible(cause))
}
