//! The chunks of `BF.SCANDUMP`, and where their bytes lie in a filter.

use crate::filter::bloom::{BloomFilter, SubFilterInfo};

/// The maximum number of a filter's bytes in one chunk, as in RedisBloom.
pub const CHUNK_BYTES: usize = 16 << 20;

/// A range of one sub-filter's bytes.
pub struct Chunk<'a> {
    pub sub_filter: SubFilterInfo,
    /// Where the sub-filter starts in the concatenation of all sub-filters' bytes.
    pub base: u64,
    /// Where the chunk starts within the sub-filter.
    pub offset: u64,
    pub bytes: &'a [u8],
}

/// A reply of `BF.SCANDUMP` or `CF.SCANDUMP`: a header or a chunk, and the iterator to pass to the next call.
pub struct ScanReply<'a> {
    pub iterator: i64,
    /// The length of the data, which is known before any of it is copied.
    pub length: usize,
    pub append_data: Box<AppendData<'a>>,
}

type AppendData<'a> = dyn FnOnce(&mut Vec<u8>) + 'a;

impl ScanReply<'_> {
    pub(super) fn header(iterator: i64, header: Vec<u8>) -> Self {
        Self { iterator, length: header.len(), append_data: Box::new(|out| out.extend(header)) }
    }

    /// Ends a dump.
    pub(super) fn end() -> Self {
        Self::header(0, Vec::new())
    }
}

/// Returns each sub-filter with its [`base`](Chunk::base).
pub fn sub_filters_with_bases(filter: &BloomFilter) -> impl Iterator<Item = (SubFilterInfo, u64)> {
    filter.sub_filters().into_iter().scan(0, |end, sub_filter| {
        Some((sub_filter, std::mem::replace(end, *end + sub_filter.size.bytes())))
    })
}
