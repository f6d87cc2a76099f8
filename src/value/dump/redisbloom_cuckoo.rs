//! RedisBloom's dump formats for a cuckoo filter: the header and chunks of `CF.SCANDUMP`, and the
//! module value in a payload of `DUMP`.

use std::io::{self, BufRead};

use bytes::{Buf, BufMut};

use super::chunk::{CHUNK_BYTES, ScanReply};
use super::error::{DumpError, Result, Unconvertible};
use super::value_reader::ValueReader;
use crate::filter::cuckoo::{ClassicFilter, ClassicSpec, CuckooRecord, CuckooSpec};
use crate::rdb::{self, MODULE_VALUE, malformed};
use crate::value::metadata::ValueMetadata;
use crate::value::record::{ValueRecord, ValueSpec};

/// `MBbloomCF` in six bits a character, and then the encoding's version, 4. The writers of older
/// versions hashed items differently.
const MODULE_ID: u64 = 0x3016_e5a2_8982_1404;
const HEADER_BYTES: usize = 38;
const HEADER_BYTES_BEFORE_2_2: usize = 32;

/// All that both formats hold, apart from the slots.
#[derive(Clone, Copy)]
pub struct CuckooHeader {
    pub spec: ClassicSpec,
    pub layers: u64,
    pub items: u64,
    pub deletes: u64,
}

/// In a filter that is whole, each item has one entry.
#[derive(Clone, Copy)]
pub struct EntryCount {
    /// What the header says.
    pub items: u64,
    /// The slots that are in use, or 0 if the contents were skipped.
    pub entries: u64,
}

impl CuckooHeader {
    pub fn of(filter: &ClassicFilter) -> Self {
        let ClassicFilter { spec, items, deletes, .. } = *filter;
        Self { spec, layers: filter.layers.len() as u64, items, deletes }
    }

    /// The first reply of `CF.SCANDUMP`.
    pub fn encode(self) -> Vec<u8> {
        let ClassicSpec { buckets, bucket_size, max_iterations, expansion } = self.spec;
        let mut out = Vec::new();
        for field in [self.items, buckets, self.deletes, self.layers] {
            out.put_u64_le(field);
        }
        for field in [bucket_size.into(), max_iterations, expansion] {
            out.put_u16_le(field);
        }
        out
    }

    /// Returns `None` if there can be no such filter.
    fn metadata(self) -> Option<ValueMetadata> {
        let spec = Some(CuckooSpec::Classic(self.spec)).filter(|spec| spec.is_valid())?;
        let count = usize::try_from(self.layers).ok()?;
        spec.tables().nth(count.checked_sub(1)?)?;
        let records = [
            CuckooRecord::Tables { count },
            CuckooRecord::Items { count: self.items },
            CuckooRecord::Deletes { count: self.deletes },
        ];
        Some(ValueMetadata::new(ValueSpec::Cuckoo(spec), records.map(ValueRecord::Cuckoo).into()))
    }
}

/// Returns the header if `iterator` is 0, and otherwise the next chunk. An iterator is one more
/// than an offset into the concatenation of all layers.
pub(super) fn scan(filter: &ClassicFilter, iterator: i64) -> Result<ScanReply<'_>> {
    let is_empty = filter.items == 0 && filter.layers.iter().all(|layer| layer.used() == 0);
    if iterator == 0 {
        filter.dump_watch.header_read();
        let header = ScanReply::header(1, CuckooHeader::of(filter).encode());
        return Ok(if is_empty { ScanReply::end() } else { header });
    }
    if filter.dump_watch.is_disturbed() {
        return Err(DumpError::Disturbed);
    }
    let Some((index, offset)) = layer_at(filter, iterator as u64 - 1).filter(|_| !is_empty) else {
        return Ok(ScanReply::end());
    };
    let layer = &filter.layers[index];
    let end = layer.bytes() as usize;
    // RedisBloom sends a small layer whole, wherever the iterator points in it.
    let start = if end <= CHUNK_BYTES { 0 } else { offset as usize };
    let range = start..end.min(start + CHUNK_BYTES);
    filter.dump_watch.chunk_read(index + 1 == filter.layers.len() && range.end == end);
    Ok(ScanReply {
        iterator: iterator + range.len() as i64,
        length: range.len(),
        append_data: Box::new(move |out| layer.copy_bytes(range, out)),
    })
}

/// Returns the record that writes a chunk, and where the chunk starts in the concatenation of all
/// layers. The iterator that comes with a chunk marks its end.
pub(super) fn locate<'a>(
    filter: &ClassicFilter,
    iterator: i64,
    bytes: &'a [u8],
) -> Result<(CuckooRecord<'a>, u64)> {
    let length = bytes.len() as u64;
    let locate = || {
        let start = u64::try_from(iterator).ok()?.checked_sub(length + 1)?;
        let (table, offset) = layer_at(filter, start)?;
        let fits = length > 0 && offset + length <= filter.layers[table].bytes();
        fits.then_some((CuckooRecord::Bytes { table, offset, bytes }, start))
    };
    locate().ok_or(DumpError::BadCuckooChunk)
}

pub(super) fn read_header(mut input: &[u8]) -> Result<ValueMetadata> {
    match input.len() {
        HEADER_BYTES => {}
        HEADER_BYTES_BEFORE_2_2 => return Err(DumpError::Unconvertible(Unconvertible::TooOld)),
        _ => return Err(DumpError::CuckooHeaderLength),
    }
    let [items, buckets, deletes, layers] = [(); 4].map(|()| input.get_u64_le());
    let [bucket_size, max_iterations, expansion] = [(); 3].map(|()| input.get_u16_le());
    let metadata = u8::try_from(bucket_size).ok().and_then(|bucket_size| {
        let spec = ClassicSpec { buckets, bucket_size, max_iterations, expansion };
        CuckooHeader { spec, layers, items, deletes }.metadata()
    });
    metadata.ok_or(DumpError::BadCuckooHeader)
}

pub(super) fn write_value(filter: &ClassicFilter, out: &mut Vec<u8>) {
    let CuckooHeader { spec, layers, items, deletes } = CuckooHeader::of(filter);
    out.push(MODULE_VALUE);
    rdb::put_length(out, MODULE_ID);
    for field in [layers, spec.buckets, items, deletes] {
        rdb::put_unsigned(out, field);
    }
    for field in [spec.bucket_size.into(), spec.max_iterations, spec.expansion] {
        rdb::put_unsigned(out, field);
    }
    for layer in &filter.layers {
        rdb::put_unsigned(out, layer.buckets);
        rdb::start_string(out, layer.bytes());
        layer.copy_bytes(0..layer.bytes() as usize, out);
    }
    rdb::put_length(out, rdb::END);
}

/// Reads the fields of a module value.
pub(super) fn read_value(
    reader: &mut ValueReader<'_, impl BufRead>,
) -> io::Result<(ValueMetadata, EntryCount)> {
    let invalid = || malformed("a cuckoo filter has impossible parameters");
    let input = &mut *reader.input;
    let layers = input.unsigned_field()?;
    let buckets = input.unsigned_field()?;
    let items = input.unsigned_field()?;
    let deletes = input.unsigned_field()?;
    let spec = ClassicSpec {
        buckets,
        bucket_size: input.unsigned_field()?,
        max_iterations: input.unsigned_field()?,
        expansion: input.unsigned_field()?,
    };
    let metadata = CuckooHeader { spec, layers, items, deletes }.metadata().ok_or_else(invalid)?;
    reader.reserve(metadata.memory())?;
    metadata.all_records().try_for_each(|record| reader.emit(record))?;
    let mut entries = 0;
    for (table, layer) in CuckooSpec::Classic(spec).tables().take(layers as usize).enumerate() {
        let buckets: u64 = reader.input.unsigned_field()?;
        let slots = reader.input.string_field()?;
        if (buckets, slots.len()) != (layer.buckets, layer.bytes) {
            return Err(invalid());
        }
        entries += reader.emit_contents(slots, |offset, bytes| {
            ValueRecord::Cuckoo(CuckooRecord::Bytes { table, offset, bytes })
        })?;
    }
    reader.input.end_of_fields()?;
    Ok((metadata, EntryCount { items, entries }))
}

/// Returns the layer with the byte at `offset` of their concatenation, and the offset within it.
fn layer_at(filter: &ClassicFilter, mut offset: u64) -> Option<(usize, u64)> {
    for (index, layer) in filter.layers.iter().enumerate() {
        match offset.checked_sub(layer.bytes()) {
            Some(rest) => offset = rest,
            None => return Some((index, offset)),
        }
    }
    None
}
