//! Our own dump format, for every layout that Redis does not have. docs/file-format.md describes
//! the bytes.
//!
//! A dump is a header with the filter's metadata, and then chunks of its bits. The server keeps no
//! cursor. The iterator holds the number of the last chunk sent and a fingerprint of the filter and
//! its set of sub-filters, so a dump ends with an error if either has changed. Each chunk carries
//! its [`DumpOrigin`], so a load refuses a chunk that was read before the header, and so could lack
//! members.

use std::ops::Deref;

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::chunk::{Chunk, ScanReply, sub_filters_with_bases};
use super::error::Result;
use super::{CHUNK_BYTES, DumpError, redisbloom};
use crate::filter::MAX_SUB_FILTERS;
use crate::filter::bloom::{BloomFilter, GENERATIONS, SubFilterInfo};
use crate::value::Value;
use crate::value::loading::{DumpOrigin, DumpSource};
use crate::value::metadata::ValueMetadata;
use crate::value::record::{Malformed, ValueRecord, ValueSpec, get_bytes, put_bytes};

/// Higher than any version that Redis will have, so that every Redis refuses the payload before it
/// reads it.
pub(super) const RDB_VERSION: u16 = u16::MAX;

/// Read as a RedisBloom header, these bytes claim more sub-filters than any header can hold, so the
/// two formats cannot be confused.
const MAGIC: &[u8] = b"MAYHOLD-DUMP";
/// Version 2 adds cuckoo filters. A Bloom filter is still written as version 1, which every release
/// reads.
const VERSION: u16 = 2;
/// The iterator's bits for the chunk number. With the fingerprint's 32 that makes 53, so an
/// iterator stays exact in clients that hold it as a double.
const CHUNK_NUMBER_BITS: u32 = 21;
pub(super) const TRAILER_BYTES: usize = 32;
/// Two for each sub-filter, and a few for each generation.
const MAX_METADATA_RECORDS: usize = GENERATIONS * (2 * MAX_SUB_FILTERS + 2);

/// A chunk as it is sent. Its position in the filter is given by its iterator.
pub struct NativeChunk<'a> {
    pub origin: DumpOrigin,
    /// The sub-filter's count when the chunk was read. The bits may include adds that came after
    /// the header. In a cuckoo filter's chunk, this is the number of its first segment.
    pub count: u64,
    pub bytes: &'a [u8],
}

impl<'a> NativeChunk<'a> {
    pub fn write(&self, iterator: i64) -> Vec<u8> {
        let mut data = self.bytes.to_vec();
        append_trailer(&mut data, 0, self.origin, self.count, iterator);
        data
    }

    pub fn read(iterator: i64, data: &'a [u8]) -> Result<Self> {
        let (bytes, trailer) =
            verify_checksum(data, iterator as u64)?.split_last_chunk::<24>().ok_or(Malformed)?;
        let mut trailer = &trailer[..];
        let origin =
            DumpOrigin { fingerprint: trailer.get_u64_le(), dumps_begun: trailer.get_u64_le() };
        Ok(Self { origin, count: trailer.get_u64_le(), bytes })
    }
}

/// The iterator that comes with chunk `number`, where the header is 0.
pub fn iterator_of(origin: DumpOrigin, number: usize) -> i64 {
    // Set the fingerprint's top bit, because `BF.LOADCHUNK`, as in RedisBloom, refuses an iterator
    // that is smaller than the length of its data.
    ((origin.fingerprint >> 32 | 1 << 31) << CHUNK_NUMBER_BITS) as i64 + number as i64
}

/// Whether this is one of our headers or payloads.
pub fn is_dump(data: &[u8]) -> bool {
    data.starts_with(MAGIC)
}

pub fn write_header(metadata: &ValueMetadata, origin: DumpOrigin) -> Vec<u8> {
    let mut header = write_metadata(metadata);
    header.put_u64_le(origin.fingerprint);
    header.put_u64_le(origin.dumps_begun);
    header.put_u64_le(xxh3_64_with_seed(&header, 0));
    header
}

pub fn read_header(header: &[u8]) -> Result<(ValueMetadata, DumpOrigin)> {
    check_version(header)?;
    let (metadata, mut rest) = read_metadata(verify_checksum(header, 0)?)?;
    if rest.len() != 16 {
        return Err(DumpError::BadData);
    }
    Ok((metadata, DumpOrigin { fingerprint: rest.get_u64_le(), dumps_begun: rest.get_u64_le() }))
}

/// Returns the header if `iterator` is 0, and otherwise the chunk after the one that it came with.
pub(super) fn scan(
    value: &Value,
    iterator: i64,
    source: impl FnOnce() -> DumpSource,
) -> Result<ScanReply<'_>> {
    let filter = value.bloom()?;
    let DumpSource { value_id, dumps_begun } = source();
    // Sub-filters are only appended at the end or dropped from the front, so the first and the last
    // identify the whole set.
    let sub_filters = filter.sub_filters();
    let ends = [sub_filters.first(), sub_filters.last()].map(|sub_filter| {
        sub_filter.map(|sub_filter| [sub_filter.id.generation, sub_filter.id.index as u64])
    });
    let fingerprint =
        xxh3_64_with_seed(bytemuck::bytes_of(&ends.map(Option::unwrap_or_default)), value_id);
    let origin = DumpOrigin { fingerprint, dumps_begun };
    if iterator == 0 {
        let data = write_header(&ValueMetadata::of(value), origin);
        return Ok(ScanReply::header(iterator_of(origin, 0), data));
    }
    if iterator < 0 {
        return Ok(ScanReply::end());
    }
    let sent = chunk_number(origin, iterator).ok_or(DumpError::Changed)?;
    let Some(Chunk { sub_filter, offset, .. }) = chunk_positions(filter).nth(sent) else {
        return Ok(ScanReply::end());
    };
    let range = offset as usize..offset as usize + chunk_length(sub_filter, offset);
    let iterator = iterator + 1;
    Ok(ScanReply {
        iterator,
        length: range.len() + TRAILER_BYTES,
        append_data: Box::new(move |out| {
            let start = out.len();
            filter.copy_bytes(sub_filter.id, range, out);
            append_trailer(out, start, origin, sub_filter.count, iterator);
        }),
    })
}

/// Validates a chunk against the origin of its header, and finds its position in `filter`.
pub(super) fn locate<'a>(
    filter: &BloomFilter,
    expected: DumpOrigin,
    iterator: i64,
    data: &'a [u8],
) -> Result<Chunk<'a>> {
    let NativeChunk { origin, count, bytes } = NativeChunk::read(iterator, data)?;
    require_origin(origin, expected)?;
    let position = chunk_number(origin, iterator)
        .and_then(|number| chunk_positions(filter).nth(number.checked_sub(1)?));
    let Chunk { sub_filter, base, offset, .. } = position.ok_or(DumpError::BadOffset)?;
    if bytes.len() != chunk_length(sub_filter, offset) {
        return Err(DumpError::BadData);
    }
    Ok(Chunk { sub_filter: SubFilterInfo { count, ..sub_filter }, base, offset, bytes })
}

/// Fails unless a chunk with this `origin` was read from the filter of the header, and after it.
pub(super) fn require_origin(origin: DumpOrigin, header: DumpOrigin) -> Result {
    let belongs =
        origin.fingerprint == header.fingerprint && origin.dumps_begun >= header.dumps_begun;
    if belongs { Ok(()) } else { Err(DumpError::ForeignChunk) }
}

pub(super) fn write_value<V: Deref<Target = Value>>(
    read: impl Fn() -> Result<V>,
    out: &mut Vec<u8>,
) -> Result {
    let value = read()?;
    out.extend(write_metadata(&ValueMetadata::of(value.complete()?)));
    let pieces = value.pieces();
    drop(value);
    for piece in pieces {
        read()?.visit_piece(piece, &mut |record| record.encode(out));
    }
    Ok(())
}

/// Returns the metadata at the start of a header or a payload, and the bytes that follow it.
pub(super) fn read_metadata(data: &[u8]) -> Result<(ValueMetadata, &[u8])> {
    let mut rest = check_version(data)?;
    let mut encoded = get_bytes(&mut rest)?;
    let mut metadata = ValueMetadata::new(ValueSpec::decode(&mut encoded)?, Vec::new());
    while !encoded.is_empty() {
        let record = ValueRecord::decode(&mut encoded)?;
        if metadata.records.len() == MAX_METADATA_RECORDS {
            return Err(DumpError::BadData);
        }
        metadata.records.push(record.into_dump_metadata().ok_or(DumpError::BadData)?);
    }
    // A filter in RedisBloom's layout is refused, because its chunks would be read in RedisBloom's
    // format. A string is only ever dumped in Redis's.
    if redisbloom::is_format_of(metadata.spec) || metadata.spec == ValueSpec::String {
        Err(DumpError::BadData)
    } else {
        Ok((metadata, rest))
    }
}

fn write_metadata(metadata: &ValueMetadata) -> Vec<u8> {
    let mut encoded = Vec::new();
    metadata.spec.encode(&mut encoded);
    metadata.records.iter().for_each(|&record| record.encode(&mut encoded));
    let version = match metadata.spec {
        ValueSpec::Bloom(_) => 1,
        ValueSpec::Cuckoo(_) => VERSION,
        ValueSpec::String => unreachable!("a string is dumped in Redis's format"),
    };
    let mut out = [MAGIC, &version.to_le_bytes()].concat();
    put_bytes(&mut out, &encoded);
    out
}

/// Checks the magic bytes and the version, and returns what follows them.
fn check_version(data: &[u8]) -> Result<&[u8]> {
    let mut rest = data.strip_prefix(MAGIC).ok_or(Malformed)?;
    match rest.try_get_u16_le().map_err(Malformed::from)? {
        1..=VERSION => Ok(rest),
        0 => Err(DumpError::BadData),
        newer => Err(DumpError::Newer(newer)),
    }
}

/// Lists the chunks of a dump in order, without their bytes.
fn chunk_positions(filter: &BloomFilter) -> impl Iterator<Item = Chunk<'static>> {
    sub_filters_with_bases(filter).flat_map(|(sub_filter, base)| {
        let offsets = (0..sub_filter.size.bytes()).step_by(CHUNK_BYTES);
        offsets.map(move |offset| Chunk { sub_filter, base, offset, bytes: &[] })
    })
}

fn chunk_length(sub_filter: SubFilterInfo, offset: u64) -> usize {
    CHUNK_BYTES.min((sub_filter.size.bytes() - offset) as usize)
}

/// Returns `None` if the iterator does not have the fingerprint of `origin`.
pub(super) fn chunk_number(origin: DumpOrigin, iterator: i64) -> Option<usize> {
    let number = usize::try_from(iterator.checked_sub(iterator_of(origin, 0))?).ok();
    number.filter(|number| number >> CHUNK_NUMBER_BITS == 0)
}

/// Appends the origin, the count and a checksum to the chunk that begins at `start`. The checksum
/// covers the iterator too, so that a chunk cannot be loaded at another chunk's position.
pub(super) fn append_trailer(
    out: &mut Vec<u8>,
    start: usize,
    origin: DumpOrigin,
    count: u64,
    iterator: i64,
) {
    [origin.fingerprint, origin.dumps_begun, count]
        .into_iter()
        .for_each(|field| out.put_u64_le(field));
    out.put_u64_le(xxh3_64_with_seed(&out[start..], iterator as u64));
}

/// Returns `data` without its trailing checksum, if that matches.
fn verify_checksum(data: &[u8], seed: u64) -> Result<&[u8]> {
    let split = data.split_last_chunk();
    let valid =
        split.filter(|(body, checksum)| xxh3_64_with_seed(body, seed).to_le_bytes() == **checksum);
    valid.map(|(body, _)| body).ok_or(DumpError::BadData)
}
