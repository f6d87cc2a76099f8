//! Filters in transit: the chunks of `BF.SCANDUMP`, and the payloads of `DUMP`.
//!
//! A filter in RedisBloom's layout travels in Redis's formats, and any other in our own. Whatever
//! comes in is untrusted, and is checked before anything is allocated for it.

pub mod native;
mod redisbloom;

use std::borrow::Cow;

use bytes::TryGetError;
use crc_fast::CrcAlgorithm::Crc64Redis;

use super::record::{Malformed, decode_change};
use crate::filter::{
    ApplyError, BloomFilter, ClassicLayout, DumpOrigin, FilterMetadata, FilterObserver,
    FilterRecord, FilterSpec, FilterUnavailable, SubFilterId, SubFilterInfo,
};
use crate::rdb;

/// The most bytes of a filter in one chunk, as in RedisBloom.
pub const CHUNK_BYTES: usize = 16 << 20;
/// A payload ends with a version and a checksum.
const FOOTER_BYTES: usize = 10;

/// The texts are Redis's and RedisBloom's, where those have one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DumpError {
    #[error("received bad data")]
    BadData,
    #[error("invalid offset - no link found")]
    BadOffset,
    #[error("invalid chunk - Too big for current filter")]
    ChunkTooBig,
    #[error("DUMP payload version or checksum are wrong")]
    BadFooter,
    #[error("Bad data format")]
    BadPayload,
    #[error("the filter is whole, and takes no chunk")]
    Whole,
    #[error(
        "the filter was replaced or changed its sub-filters during the dump; start again from 0"
    )]
    Changed,
    #[error("the chunk belongs to another dump than the header")]
    ForeignChunk,
    #[error("the dump has format version {0}, which needs a newer mayhold")]
    Newer(u16),
    #[error(
        "a compressed sub-filter of 2 GiB or more cannot be restored; use BF.SCANDUMP and BF.LOADCHUNK"
    )]
    TooLargeToDecompress,
    #[error("not enough memory")]
    OutOfMemory,
    #[error(transparent)]
    FilterUnavailable(#[from] FilterUnavailable),
}

impl From<Malformed> for DumpError {
    fn from(_: Malformed) -> Self {
        Self::BadData
    }
}

impl From<TryGetError> for DumpError {
    fn from(_: TryGetError) -> Self {
        Self::BadData
    }
}

impl From<rdb::Error> for DumpError {
    fn from(error: rdb::Error) -> Self {
        match error {
            rdb::Error::Malformed => Self::BadData,
            rdb::Error::TooLargeToDecompress => Self::TooLargeToDecompress,
        }
    }
}

impl From<ApplyError> for DumpError {
    fn from(error: ApplyError) -> Self {
        match error {
            ApplyError::Mismatch => Self::BadData,
            ApplyError::OutOfMemory => Self::OutOfMemory,
        }
    }
}

type Result<T = ()> = std::result::Result<T, DumpError>;

/// A piece of one sub-filter.
pub struct Chunk<'a> {
    sub_filter: SubFilterInfo,
    /// Where the sub-filter starts among all their bytes, joined.
    base: u64,
    offset: u64,
    bytes: &'a [u8],
}

/// Each sub-filter, with its start among all their bytes, joined.
fn joined(filter: &BloomFilter) -> impl Iterator<Item = (SubFilterInfo, u64)> {
    filter.sub_filters().into_iter().scan(0, |end, sub_filter| {
        Some((sub_filter, std::mem::replace(end, *end + sub_filter.size.bytes())))
    })
}

/// Reads the header of a dump, as the outline of a filter that awaits its chunks.
pub fn read_header(iterator: i64, header: &[u8]) -> Option<Result<FilterMetadata>> {
    let read = if native::is_dump(header) {
        native::read_header(header)
    } else if iterator == 1 {
        redisbloom::read_header(header).map(|metadata| (metadata, DumpOrigin::default()))
    } else {
        return None;
    };
    Some(read.map(|(mut metadata, origin)| {
        metadata.records.push(FilterRecord::BeginLoad(origin));
        metadata
    }))
}

impl BloomFilter {
    fn has_redis_format(&self) -> bool {
        matches!(self.spec(), FilterSpec::Classic { layout: ClassicLayout::RedisBloom { .. }, .. })
    }

    /// The next iterator, and its data. `identify` tells this filter from any other; it is asked
    /// only for a native dump.
    pub fn scan_dump(
        &self,
        iterator: i64,
        identify: impl FnOnce() -> DumpOrigin,
    ) -> Result<(i64, Vec<u8>)> {
        if self.complete()?.has_redis_format() {
            Ok(redisbloom::scan(self, iterator))
        } else {
            native::scan(self, iterator, identify())
        }
    }

    pub fn load_chunk(
        &mut self,
        iterator: i64,
        data: &[u8],
        observer: &mut impl FilterObserver,
    ) -> Result {
        if iterator <= 0 || (iterator as u64) < data.len() as u64 {
            return Err(DumpError::BadData);
        }
        let Self::Loading(loading) = self else {
            return Err(if native::is_dump(data) { DumpError::BadData } else { DumpError::Whole });
        };
        let Chunk { sub_filter: SubFilterInfo { at, count, .. }, base, offset, bytes } =
            if loading.filter.has_redis_format() {
                redisbloom::locate(&loading.filter, iterator as u64, data)?
            } else {
                native::locate(&loading.filter, loading.origin, iterator, data)?
            };
        if bytes.is_empty() {
            return Ok(());
        }
        let (start, end) = (base + offset, base + offset + bytes.len() as u64);
        // The first two steps are the ones that can fail, and then nothing has been written.
        self.apply_and_record(FilterRecord::Add { at, count, hashes: &[] }, observer)?;
        self.apply(FilterRecord::RangeLoaded { start, end }, &mut Default::default(), observer)?;
        self.apply_and_record(FilterRecord::Bits { at, offset, bytes }, observer)?;
        observer.changed(FilterRecord::RangeLoaded { start, end });
        Ok(())
    }

    /// About how long [`dump`](Self::dump) is.
    pub fn dump_bytes(&self) -> u64 {
        if self.has_redis_format() { self.memory() } else { self.nonzero_bytes() }
    }

    pub fn dump(&self) -> Result<Vec<u8>> {
        let (mut payload, version) = if self.complete()?.has_redis_format() {
            (redisbloom::write_value(self), redisbloom::WRITTEN_RDB_VERSION)
        } else {
            (native::write_value(self), native::RDB_VERSION)
        };
        payload.extend(version.to_le_bytes());
        payload.extend(crc_fast::checksum(Crc64Redis, &payload).to_le_bytes());
        Ok(payload)
    }
}

/// A payload of `DUMP` that has been read, but not yet made a filter.
pub struct Payload<'a> {
    pub metadata: FilterMetadata,
    bits: Bits<'a>,
}

enum Bits<'a> {
    /// Each sub-filter's bytes.
    Strings(Vec<rdb::RdbString<'a>>),
    /// Steps, still encoded.
    Records(&'a [u8]),
}

impl<'a> Payload<'a> {
    pub fn read(payload: &'a [u8]) -> Result<Self> {
        let (value, footer) =
            payload.split_last_chunk::<FOOTER_BYTES>().ok_or(DumpError::BadFooter)?;
        let [low, high, sum @ ..] = *footer;
        let (version, sum) = (u16::from_le_bytes([low, high]), u64::from_le_bytes(sum));
        let is_native = version == native::RDB_VERSION;
        // Redis writes a checksum of 0 if it is told not to compute one.
        let is_unchecked = sum == 0 && !is_native;
        if !(is_native || version <= redisbloom::NEWEST_RDB_VERSION)
            || !(is_unchecked || sum == crc_fast::checksum(Crc64Redis, &payload[..value.len() + 2]))
        {
            return Err(DumpError::BadFooter);
        }
        let read = if is_native {
            native::read_value(value).map(|(metadata, records)| (metadata, Bits::Records(records)))
        } else {
            redisbloom::read_value(value)
                .map(|(metadata, strings)| (metadata, Bits::Strings(strings)))
        };
        read.map(|(metadata, bits)| Self { metadata, bits }).map_err(DumpError::in_payload)
    }

    /// The memory that building takes for a while, beside the filter's own.
    pub fn working_memory(&self) -> u64 {
        match &self.bits {
            Bits::Strings(strings) => {
                strings.iter().map(rdb::RdbString::working_memory).max().unwrap_or(0)
            }
            Bits::Records(_) => 0,
        }
    }

    pub fn build(&self) -> Result<BloomFilter> {
        self.fill(self.metadata.build()).map_err(DumpError::in_payload)
    }

    fn fill(&self, filter: std::result::Result<BloomFilter, ApplyError>) -> Result<BloomFilter> {
        let mut filter = filter?;
        match self.bits {
            Bits::Strings(ref strings) => {
                for (index, string) in strings.iter().enumerate() {
                    let bytes: Cow<'_, [u8]> = string.decompress()?;
                    filter.apply_and_record(
                        FilterRecord::Bits { at: SubFilterId::of(index), offset: 0, bytes: &bytes },
                        &mut (),
                    )?;
                }
            }
            Bits::Records(mut records) => {
                while !records.is_empty() {
                    let record @ FilterRecord::Bits { .. } = decode_change(&mut records)? else {
                        return Err(DumpError::BadData);
                    };
                    filter.apply_and_record(record, &mut ())?;
                }
            }
        }
        Ok(filter)
    }
}

impl DumpError {
    fn in_payload(self) -> Self {
        if self == Self::BadData { Self::BadPayload } else { self }
    }
}
