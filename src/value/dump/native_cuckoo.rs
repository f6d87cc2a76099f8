//! The chunks of a native cuckoo filter. Its header, iterators and trailers are those of `native`.
//!
//! A chunk holds the records of whole segments of one table, and the newest table comes first. An
//! entry moves only within its segment or to an older table, so the chunks have every member that
//! stayed, whatever was written between them. That needs them to be read in order, which a load
//! checks. The number in an iterator is how many segments have been sent.

use std::ops::Range;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::chunk::{CHUNK_BYTES, ScanReply};
use super::error::{DumpError, Result};
use super::native::{self, NativeChunk, TRAILER_BYTES};
use crate::filter::cuckoo::{AnyCuckooFilter, CuckooRecord};
use crate::value::Value;
use crate::value::loading::{DumpOrigin, DumpSource, LoadProgress};
use crate::value::metadata::ValueMetadata;
use crate::value::record::ValueRecord;

/// More than a record takes beside its contents.
const RECORD_OVERHEAD: usize = 16;
/// An overflow entry takes about as long to load as this many bytes of slots.
const OVERFLOW_ENTRY_WEIGHT: usize = 512;

struct Segment {
    table: usize,
    /// Within its table.
    bytes: Range<u64>,
}

impl Segment {
    fn len(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    fn visit(&self, filter: &AnyCuckooFilter, mut visit: impl FnMut(ValueRecord<'_>)) {
        let range = self.bytes.start as usize..self.bytes.end as usize;
        filter.visit_range(self.table, range, &mut |record| visit(ValueRecord::Cuckoo(record)));
    }
}

/// Returns the header if `iterator` is 0, and otherwise the chunk after the one that it came with.
pub fn scan(value: &Value, iterator: i64, source: DumpSource) -> Result<ScanReply<'_>> {
    let filter = value.cuckoo()?;
    // The number of tables decides their sizes.
    let tables = filter.table_count() as u64;
    let fingerprint = xxh3_64_with_seed(&tables.to_le_bytes(), source.value_id);
    let origin = DumpOrigin { fingerprint, dumps_begun: source.dumps_begun };
    if iterator == 0 {
        let header = native::write_header(&ValueMetadata::of(value), origin);
        return Ok(ScanReply::header(native::iterator_of(origin, 0), header));
    }
    let sent = native::chunk_number(origin, iterator).ok_or(DumpError::Changed)?;
    let mut taken = Vec::new();
    let mut length = TRAILER_BYTES;
    let mut rest = segments(filter).skip(sent).peekable();
    let table = rest.peek().map(|segment| segment.table);
    let mut weight = 0;
    for segment in rest.take_while(|segment| Some(segment.table) == table) {
        // Zeros are not sent, but take time to read.
        weight += segment.len() as usize;
        let mut bytes = 0;
        segment.visit(filter, |record| {
            bytes += RECORD_OVERHEAD + record.contents().map_or(0, <[u8]>::len);
            if let ValueRecord::Cuckoo(CuckooRecord::Overflow { entries, .. }) = record {
                weight += entries.len() * OVERFLOW_ENTRY_WEIGHT;
            }
        });
        if !taken.is_empty() && weight.max(length + bytes) > CHUNK_BYTES {
            break;
        }
        length += bytes;
        taken.push(segment);
    }
    if taken.is_empty() {
        return Ok(ScanReply::end());
    }
    let iterator = iterator + taken.len() as i64;
    let append_data = Box::new(move |out: &mut Vec<u8>| {
        let start = out.len();
        taken.iter().for_each(|segment| segment.visit(filter, |record| record.encode(out)));
        native::append_trailer(out, start, origin, sent as u64, iterator);
    });
    Ok(ScanReply { iterator, length, append_data })
}

/// Validates a chunk, and returns its records and the range that it covers in the concatenation of
/// all segments. Returns `None` for a chunk that has arrived before: it leaves out what is empty, so
/// it cannot replace another copy of its segments.
pub fn locate<'a>(
    filter: &AnyCuckooFilter,
    progress: &LoadProgress,
    iterator: i64,
    data: &'a [u8],
) -> Result<Option<(Vec<ValueRecord<'a>>, Range<u64>)>> {
    let NativeChunk { origin, count: first, mut bytes } = NativeChunk::read(iterator, data)?;
    native::require_origin(origin, DumpOrigin { dumps_begun: 0, ..progress.origin })?;
    let end = native::chunk_number(origin, iterator).ok_or(DumpError::BadOffset)?;
    if first >= end as u64 || end > segments(filter).count() {
        return Err(DumpError::BadOffset);
    }
    let offset_of = |number| segments(filter).take(number).map(|segment| segment.len()).sum();
    let range: Range<u64> = offset_of(first as usize)..offset_of(end);
    let arrived = progress.total() - progress.missing();
    if range.end <= arrived {
        return Ok(None);
    } else if range.start != arrived || origin.dumps_begun < progress.origin.dumps_begun {
        return Err(DumpError::OutOfOrder);
    }
    let mut records = vec![ValueRecord::ChunkReadAt { dumps_begun: origin.dumps_begun }];
    while !bytes.is_empty() {
        match ValueRecord::decode(&mut bytes)? {
            record @ ValueRecord::Cuckoo(
                CuckooRecord::Bytes { .. } | CuckooRecord::Overflow { .. },
            ) => records.push(record),
            _ => return Err(DumpError::BadData),
        }
    }
    Ok(Some((records, range)))
}

fn segments(filter: &AnyCuckooFilter) -> impl Iterator<Item = Segment> {
    let tables = filter.tables_to_copy().into_iter();
    tables.flat_map(|(table, _)| filter.segments(table).map(move |bytes| Segment { table, bytes }))
}
