//! A whole value in one string, as `DUMP` writes it and `RESTORE` reads it.

use std::io;
use std::ops::Deref;

use crc_fast::CrcAlgorithm::Crc64Redis;

use super::error::{DumpError, Result, Unconvertible};
use super::module_value::{RedisFilter, filter_type_of, read_filter};
use super::value_reader::{RecordSink, ValueReader};
use super::{native, redisbloom, redisbloom_cuckoo, string};
use crate::filter::cuckoo::AnyCuckooFilter;
use crate::rdb::{Input, KEY_METADATA, MODULE_VALUE, ModuleId, STRING_VALUE};
use crate::value::metadata::ValueMetadata;
use crate::value::record::{FilterType, Record, ValueRecord, ValueSpec};
use crate::value::{ApplyBuffers, Value};

/// A payload ends with a version and a checksum.
const FOOTER_BYTES: usize = 10;

/// The type byte and the module id.
pub const PAYLOAD_PREFIX_BYTES: u64 = 10;

/// A payload of a later version is accepted too, but only if it has a checksum.
const NEWEST_KNOWN_RDB_VERSION: u16 = 14;

/// More than a record takes beside its contents, in either format.
const RECORD_OVERHEAD: u64 = 128;

/// Returns a little more than the length that [`write_payload`] appends.
pub fn payload_bytes<V: Deref<Target = Value>>(read: impl Fn() -> V) -> u64 {
    let value = read();
    let mut total = 2 * RECORD_OVERHEAD;
    value.visit_metadata(&mut |_| total += RECORD_OVERHEAD);
    if let Ok(string) = value.string() {
        return total + string::stored_bytes(string) as u64;
    } else if redisbloom::is_format_of(value.spec()) {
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
    let version = if spec == ValueSpec::String {
        string::write_value(read()?.string()?, out);
        redisbloom::WRITTEN_RDB_VERSION
    } else if redisbloom::is_format_of(spec) {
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
    /// Redis's format: the whole value, which is read again for its contents.
    RedisValue(&'a [u8]),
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
        let is_unchecked = checksum == 0 && version <= NEWEST_KNOWN_RDB_VERSION;
        if !is_unchecked && checksum != crc_fast::checksum(Crc64Redis, &payload[..body.len() + 2]) {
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
            read_redis_value(body, None).map(|metadata| (metadata, Bits::RedisValue(body)))
        };
        read.map(|(metadata, bits)| Self { metadata, bits }).map_err(DumpError::in_payload)
    }

    pub fn build(&self) -> Result<Value> {
        self.build_and_fill().map_err(DumpError::in_payload)
    }

    fn build_and_fill(&self) -> Result<Value> {
        let mut value = self.metadata.build()?;
        let buffers = &mut ApplyBuffers::default();
        match self.bits {
            Bits::RedisValue(body) => {
                let mut fill = |record: Record<'_>| match record {
                    Record::Change(change) if change.contents().is_some() => {
                        value.apply(change, buffers, &mut ()).map_err(io::Error::other)
                    }
                    _ => Ok(()),
                };
                read_redis_value(body, Some(&mut fill))?;
            }
            Bits::Records(records) => {
                visit_records(records, |record| Ok(value.apply(record, buffers, &mut ())?))?
            }
        }
        Ok(value)
    }
}

/// Judges by the first [`PAYLOAD_PREFIX_BYTES`] of a payload from Redis.
pub fn may_hold_filter(prefix: &[u8]) -> bool {
    prefix.first() == Some(&KEY_METADATA) || filter_type_in(prefix).is_some()
}

/// Judges by the first byte, unless the key has metadata.
pub fn holds_string(payload: &[u8]) -> bool {
    read_type_byte(&mut Input::new(payload)).is_ok_and(|byte| byte == STRING_VALUE)
}

/// The kind of filter in a payload from Redis, if it holds one.
pub fn filter_type_in(payload: &[u8]) -> Option<FilterType> {
    let input = &mut Input::new(payload);
    read_type_byte(input).ok().filter(|&byte| byte == MODULE_VALUE)?;
    filter_type_of(ModuleId(input.length().ok()?))
}

/// How many bytes [`Payload::read`] goes through, which for a compressed string is more than it
/// has.
pub fn unpacked_bytes(payload: &[u8]) -> u64 {
    let input = &mut Input::new(payload);
    let is_string = read_type_byte(input).is_ok_and(|byte| byte == STRING_VALUE);
    let header = is_string.then(|| input.string_header().ok()).flatten();
    header.map_or(0, |header| header.len()).max(payload.len() as u64)
}

fn read_type_byte(input: &mut Input<&[u8]>) -> io::Result<u8> {
    match input.byte()? {
        KEY_METADATA => input.skip_key_metadata().and_then(|()| input.byte()),
        byte => Ok(byte),
    }
}

fn read_redis_value(body: &[u8], sink: Option<RecordSink<'_>>) -> Result<ValueMetadata> {
    let sink = sink.map(|sink| sink as RecordSink<'_>);
    let reader = &mut ValueReader { input: &mut Input::new(body), sink, room: u64::MAX };
    let metadata = match read_type_byte(reader.input)? {
        STRING_VALUE => Ok(string::read_string(reader.input.string_header()?, reader)?),
        MODULE_VALUE => {
            let id = ModuleId(reader.input.length()?);
            filter_type_of(id).ok_or(DumpError::BadData)?;
            match read_filter(id, reader)? {
                RedisFilter::Converted { metadata, .. } => Ok(metadata),
                // Redis has the same answer for an encoding that it does not know.
                RedisFilter::Unconvertible(Unconvertible::TooNew(_)) => Err(DumpError::BadData),
                RedisFilter::Unconvertible(cause) => Err(DumpError::Unconvertible(cause)),
            }
        }
        _ => Err(DumpError::BadData),
    };
    if reader.input.offset() == body.len() as u64 { metadata } else { Err(DumpError::BadData) }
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
