//! Telling which of Redis's module values are filters, and reading those.

use std::io::{self, BufRead};

use super::error::Unconvertible;
use super::redisbloom::NEWEST_ENCODING;
use super::redisbloom_cuckoo::EntryCount;
use super::value_reader::ValueReader;
use super::{redisbloom, redisbloom_cuckoo};
use crate::rdb::ModuleId;
use crate::value::metadata::ValueMetadata;
use crate::value::record::FilterType;

/// What `TYPE` answers for a filter of valkey-bloom.
pub const VALKEY_BLOOM: &str = "bloomfltr";

pub enum RedisFilter {
    Converted {
        metadata: ValueMetadata,
        /// `None` for a Bloom filter.
        count: Option<EntryCount>,
    },
    /// Its fields have been skipped, perhaps after some records were emitted.
    Unconvertible(Unconvertible),
}

/// The kind of filter whose commands work on a module value in Redis, if it is a filter.
pub fn filter_type_of(id: ModuleId) -> Option<FilterType> {
    let name = id.name();
    let own = FilterType::ALL.into_iter().find(|kind| kind.name() == name);
    own.or((name == VALKEY_BLOOM).then_some(FilterType::Bloom))
}

/// Reads the fields after `id`, which must be a filter's.
pub fn read_filter(
    id: ModuleId,
    reader: &mut ValueReader<'_, impl BufRead>,
) -> io::Result<RedisFilter> {
    let cause = match (filter_type_of(id), id.encoding()) {
        _ if id.name() == VALKEY_BLOOM => Unconvertible::ValkeyBloom,
        (Some(FilterType::Bloom), encoding @ ..=NEWEST_ENCODING) => {
            match redisbloom::read_value(encoding, reader)? {
                Some(metadata) => return Ok(RedisFilter::Converted { metadata, count: None }),
                None => Unconvertible::TooOld,
            }
        }
        (Some(FilterType::Cuckoo), NEWEST_ENCODING) => {
            let (metadata, count) = redisbloom_cuckoo::read_value(reader)?;
            return Ok(RedisFilter::Converted { metadata, count: Some(count) });
        }
        (_, ..NEWEST_ENCODING) => Unconvertible::TooOld,
        (_, encoding) => Unconvertible::TooNew(encoding),
    };
    reader.input.skip_fields().map(|()| RedisFilter::Unconvertible(cause))
}
