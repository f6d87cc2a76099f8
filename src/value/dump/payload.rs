//! A whole value in one string, as `DUMP` writes it and `RESTORE` reads it.

use std::ops::Deref;

use crc_fast::CrcAlgorithm::Crc64Redis;

use super::error::{DumpError, Result};
use super::{native, redisbloom, redisbloom_cuckoo};
use crate::filter::bloom::{FilterRecord, SubFilterId};
use crate::filter::cuckoo::{AnyCuckooFilter, CuckooRecord};
use crate::rdb;
use crate::value::metadata::ValueMetadata;
use crate::value::record::{ValueRecord, ValueSpec};
use crate::value::{ApplyBuffers, Value};

/// A payload ends with a version and a checksum.
const FOOTER_BYTES: usize = 10;

/// More than a record takes beside its contents, in either format.
const RECORD_OVERHEAD: u64 = 128;

/// Returns a little more than the length that [`write_payload`] appends.
pub fn payload_bytes<V: Deref<Target = Value>>(read: impl Fn() -> V) -> u64 {
    let value = read();
    let mut total = 2 * RECORD_OVERHEAD;
    value.visit_metadata(&mut |_| total += RECORD_OVERHEAD);
    if redisbloom::is_format_of(value.spec()) {
        return total + value.memory();
    }
    let pieces = value.pieces();
    drop(value);
    let mut count = |record: ValueRecord<'_>| {
        total += RECORD_OVERHEAD + record.contents().map_or(0, <[u8]>::len) as u64;
    };
    pieces.for_each(|piece| read().visit_piece(piece, &mut count));
    total
}

/// Appends the payload to `out`. `read` locks the value, and is called anew for each piece; its
/// error ends the work.
pub fn write_payload<V: Deref<Target = Value>>(
    read: impl Fn() -> Result<V>,
    out: &mut Vec<u8>,
) -> Result {
    let start = out.len();
    let spec = read()?.spec();
    let version = if redisbloom::is_format_of(spec) {
        if let ValueSpec::Bloom(_) = spec {
            redisbloom::write_value(read, out)?;
        } else if let AnyCuckooFilter::Classic(filter) = read()?.cuckoo()? {
            redisbloom_cuckoo::write_value(filter, out);
        }
        redisbloom::WRITTEN_RDB_VERSION
    } else {
        native::write_value(read, out)?;
        native::RDB_VERSION
    };
    out.extend(version.to_le_bytes());
    out.extend(crc_fast::checksum(Crc64Redis, &out[start..]).to_le_bytes());
    Ok(())
}

/// A parsed payload of `DUMP`. Its value has not been allocated yet.
pub struct Payload<'a> {
    pub metadata: ValueMetadata,
    bits: Bits<'a>,
}

enum Bits<'a> {
    /// RedisBloom's format: one string for each sub-filter.
    Strings(Vec<rdb::RdbString<'a>>),
    /// The native format: the records of the contents, still encoded.
    Records(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn read(payload: &'a [u8]) -> Result<Self> {
        let (body, footer) =
            payload.split_last_chunk::<FOOTER_BYTES>().ok_or(DumpError::BadFooter)?;
        let [low, high, checksum @ ..] = *footer;
        let version = u16::from_le_bytes([low, high]);
        let checksum = u64::from_le_bytes(checksum);
        let is_native = version == native::RDB_VERSION;
        // Redis writes a checksum of 0 if it is told not to compute one.
        let is_unchecked = checksum == 0 && !is_native;
        if !(is_native || version <= redisbloom::NEWEST_RDB_VERSION)
            || !(is_unchecked
                || checksum == crc_fast::checksum(Crc64Redis, &payload[..body.len() + 2]))
        {
            return Err(DumpError::BadFooter);
        }
        let read = if is_native {
            native::read_metadata(body).and_then(|(mut metadata, records)| {
                visit_records(records, |record| {
                    metadata.variable_memory += record.variable_memory();
                    Ok(())
                })?;
                Ok((metadata, Bits::Records(records)))
            })
        } else {
            redisbloom_cuckoo::fields_of(body)
                .map_or_else(|| redisbloom::read_value(body), redisbloom_cuckoo::read_value)
                .map(|(metadata, strings)| (metadata, Bits::Strings(strings)))
        };
        read.map(|(metadata, bits)| Self { metadata, bits }).map_err(DumpError::in_payload)
    }

    /// The temporary memory that [`build`](Self::build) needs in addition to the value's own.
    pub fn working_memory(&self) -> u64 {
        match &self.bits {
            Bits::Strings(strings) => {
                strings.iter().map(rdb::RdbString::working_memory).max().unwrap_or(0)
            }
            Bits::Records(_) => 0,
        }
    }

    pub fn build(&self) -> Result<Value> {
        self.build_and_fill().map_err(DumpError::in_payload)
    }

    fn build_and_fill(&self) -> Result<Value> {
        let mut value = self.metadata.build()?;
        let buffers = &mut ApplyBuffers::default();
        match self.bits {
            Bits::Strings(ref strings) => {
                for (index, string) in strings.iter().enumerate() {
                    let bytes = &string.decompress()?;
                    let record = match self.metadata.spec {
                        ValueSpec::Bloom(_) => ValueRecord::Bloom(FilterRecord::Bits {
                            id: SubFilterId::of(index),
                            offset: 0,
                            bytes,
                        }),
                        ValueSpec::Cuckoo(_) => ValueRecord::Cuckoo(CuckooRecord::Bytes {
                            table: index,
                            offset: 0,
                            bytes,
                        }),
                    };
                    value.apply(record, buffers, &mut ())?;
                }
            }
            Bits::Records(records) => {
                visit_records(records, |record| Ok(value.apply(record, buffers, &mut ())?))?
            }
        }
        Ok(value)
    }
}

/// Fails at a record that is not one of contents.
fn visit_records(mut records: &[u8], mut visit: impl FnMut(ValueRecord<'_>) -> Result) -> Result {
    while !records.is_empty() {
        let record = ValueRecord::decode(&mut records)?;
        record.contents().ok_or(DumpError::BadData)?;
        visit(record)?;
    }
    Ok(())
}
