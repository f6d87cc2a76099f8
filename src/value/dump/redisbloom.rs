//! RedisBloom's dump formats for a Bloom filter: the header and chunks of `BF.SCANDUMP`, and the
//! module value in a payload of `DUMP`.

use std::io::{self, BufRead};
use std::ops::Deref;

use bytes::{Buf, BufMut};

use super::chunk::{CHUNK_BYTES, Chunk, ScanReply, sub_filters_with_bases};
use super::error::{DumpError, Unconvertible};
use super::value_reader::ValueReader;
use crate::filter::MAX_SUB_FILTERS;
use crate::filter::bloom::{
    BloomFilter, ClassicLayout, ClassicSize, FilterRecord, FilterSpec, SubFilterId, SubFilterSize,
};
use crate::filter::cuckoo::CuckooSpec;
use crate::memory::pieces_of;
use crate::rdb::{self, MODULE_VALUE, malformed};
use crate::value::Value;
use crate::value::metadata::ValueMetadata;
use crate::value::record::{Malformed, Record, ValueRecord, ValueSpec};

/// A low version, since Redis accepts any up to its own.
pub const WRITTEN_RDB_VERSION: u16 = 9;

/// `MBbloom--` in six bits a character. The low ten bits are for the encoding's version.
const MODULE_ID: u64 = 0x3016_e5a2_89be_f800;
/// RedisBloom has written this version of both kinds of filter since 2.2.
pub const NEWEST_ENCODING: u64 = 4;
/// The expansion of the filters from before that.
const OLD_EXPANSION: u32 = 2;

/// All that both formats hold, apart from the bits.
struct ChainHeader {
    total_items: u64,
    flags: u8,
    expansion: u32,
    sub_filters: Vec<SubFilterHeader>,
}

#[derive(Clone, Copy)]
struct SubFilterHeader {
    size: ClassicSize,
    count: u64,
}

impl ChainHeader {
    fn of(filter: &BloomFilter) -> Self {
        let BloomFilter::Classic(classic) = filter else {
            unreachable!("the layout is RedisBloom's")
        };
        let ClassicLayout::RedisBloom { flags, expansion } = classic.layout else {
            unreachable!("the layout is RedisBloom's")
        };
        let sub_filters = classic
            .sub_filters
            .iter()
            .map(|sub_filter| SubFilterHeader { size: sub_filter.size, count: sub_filter.count })
            .collect();
        Self { total_items: filter.summary(0).items(), flags, expansion, sub_filters }
    }

    fn metadata(self) -> Result<ValueMetadata, DumpError> {
        let layout = ClassicLayout::RedisBloom { flags: self.flags, expansion: self.expansion };
        let mut records = Vec::new();
        let mut total_items = 0_u64;
        for (index, &SubFilterHeader { size, count }) in self.sub_filters.iter().enumerate() {
            total_items = total_items
                .checked_add(count)
                .filter(|_| layout.allows(index, size))
                .ok_or(DumpError::BadData)?;
            let id = SubFilterId::of(index);
            records.extend(
                (index > 0)
                    .then_some(FilterRecord::Grow { id, size: SubFilterSize::Classic(size) }),
            );
            records.push(FilterRecord::Add { id, count, hashes: &[] });
        }
        let &SubFilterHeader { size: first_size, .. } = self
            .sub_filters
            .first()
            .filter(|_| total_items == self.total_items)
            .ok_or(DumpError::BadData)?;
        let spec = ValueSpec::Bloom(FilterSpec::Classic { layout, first_size });
        Ok(ValueMetadata::new(spec, records.into_iter().map(ValueRecord::Bloom).collect()))
    }
}

/// Whether a value is dumped in Redis's formats. Any other is dumped in the native format.
pub fn is_format_of(spec: ValueSpec) -> bool {
    matches!(
        spec,
        ValueSpec::Bloom(FilterSpec::Classic { layout: ClassicLayout::RedisBloom { .. }, .. })
            | ValueSpec::Cuckoo(CuckooSpec::Classic(_))
    )
}

/// Returns the header if `iterator` is 0, and otherwise the next chunk. An iterator is one more
/// than an offset into the concatenation of all sub-filters' bytes.
pub fn scan(filter: &BloomFilter, iterator: i64) -> ScanReply<'_> {
    if iterator == 0 {
        return ScanReply::header(1, write_header(&ChainHeader::of(filter)));
    }
    let Some(chunk) = u64::try_from(iterator).ok().and_then(|next| chunk_at(filter, next - 1, &[]))
    else {
        return ScanReply::end();
    };
    let start = chunk.offset as usize;
    let end = chunk.sub_filter.size.bytes() as usize;
    let range = start..end.min(start + CHUNK_BYTES);
    ScanReply {
        iterator: iterator + range.len() as i64,
        length: range.len(),
        append_data: Box::new(move |out| filter.copy_bytes(chunk.sub_filter.id, range, out)),
    }
}

/// Finds a chunk's position in `filter`. The iterator that comes with a chunk marks its end.
pub fn locate<'a>(
    filter: &BloomFilter,
    iterator: u64,
    bytes: &'a [u8],
) -> Result<Chunk<'a>, DumpError> {
    let length = bytes.len() as u64;
    let chunk = iterator.checked_sub(length + 1).and_then(|start| chunk_at(filter, start, bytes));
    let chunk = chunk.ok_or(DumpError::BadOffset)?;
    let fits = chunk.offset + length <= chunk.sub_filter.size.bytes();
    if fits { Ok(chunk) } else { Err(DumpError::ChunkTooBig) }
}

pub fn read_header(mut input: &[u8]) -> Result<ValueMetadata, DumpError> {
    let length = input.len() as u64;
    let total_items = input.try_get_u64_le()?;
    let chain_length = input.try_get_u32_le()?;
    // Before RedisBloom 2.2, a header has no expansion, and capacities of 32 bits.
    let is_old = length == 16 + 49 * u64::from(chain_length);
    let flags = input.try_get_u32_le()?.try_into().map_err(|_| Malformed)?;
    let expansion = if is_old { OLD_EXPANSION } else { input.try_get_u32_le()? };
    let read_sub_filter = |_| {
        let bytes = input.try_get_u64_le()?;
        let bits = input.try_get_u64_le()?;
        let count = input.try_get_u64_le()?;
        let (error_rate, bits_per_item) = (input.try_get_f64_le()?, input.try_get_f64_le()?);
        let probes = input.try_get_u32_le()?;
        let capacity = input.try_get_uint_le(if is_old { 4 } else { 8 })?;
        let log2 = input.try_get_u8()?;
        if is_old && bits % 8 != 0 {
            return Err(DumpError::Unconvertible(Unconvertible::TooOld));
        }
        let bytes = checked_bytes(bytes, bits, log2)?;
        let size = ClassicSize { capacity, error_rate, bits_per_item, probes, bytes, log2 };
        Ok(SubFilterHeader { size, count })
    };
    let sub_filters = (0..checked_chain_length(chain_length)?)
        .map(read_sub_filter)
        .collect::<Result<_, DumpError>>()?;
    Some(ChainHeader { total_items, flags, expansion, sub_filters })
        .filter(|_| input.is_empty())
        .ok_or(DumpError::BadData)?
        .metadata()
}

pub fn write_value<V: Deref<Target = Value>>(
    read: impl Fn() -> Result<V, DumpError>,
    out: &mut Vec<u8>,
) -> Result<(), DumpError> {
    let ChainHeader { total_items, flags, expansion, sub_filters } =
        ChainHeader::of(read()?.bloom()?);
    out.push(MODULE_VALUE);
    rdb::put_length(out, MODULE_ID | NEWEST_ENCODING);
    for field in [total_items, sub_filters.len() as u64, flags.into(), expansion.into()] {
        rdb::put_unsigned(out, field);
    }
    for (index, SubFilterHeader { size, count }) in sub_filters.into_iter().enumerate() {
        rdb::put_unsigned(out, size.capacity);
        rdb::put_double(out, size.error_rate);
        rdb::put_unsigned(out, size.probes);
        rdb::put_double(out, size.bits_per_item);
        rdb::put_unsigned(out, size.bytes * 8);
        rdb::put_unsigned(out, size.log2);
        rdb::start_string(out, size.bytes);
        for piece in pieces_of(size.bytes) {
            read()?.bloom()?.copy_bytes(SubFilterId::of(index), piece, out);
        }
        rdb::put_unsigned(out, count);
    }
    rdb::put_length(out, rdb::END);
    Ok(())
}

/// Reads the fields of a module value. Returns `None`, with the rest of them unread, for an old
/// filter whose bits do not fill whole bytes.
pub fn read_value(
    encoding: u64,
    reader: &mut ValueReader<'_, impl BufRead>,
) -> io::Result<Option<ValueMetadata>> {
    let invalid = |_| malformed("a Bloom filter has impossible parameters");
    let input = &mut *reader.input;
    let total_items = input.unsigned_field()?;
    let chain_length = checked_chain_length(input.unsigned_field()?).map_err(invalid)?;
    let flags = if encoding >= 2 { input.unsigned_field()? } else { 0 };
    let expansion = if encoding >= 4 { input.unsigned_field()? } else { OLD_EXPANSION };
    let layout = ClassicLayout::RedisBloom { flags, expansion };
    let mut sub_filters = Vec::new();
    for index in 0..chain_length as usize {
        let input = &mut *reader.input;
        let capacity = input.unsigned_field()?;
        let error_rate = input.double_field()?;
        let probes = input.unsigned_field()?;
        let bits_per_item = input.double_field()?;
        let (bits, log2) = match encoding {
            0 => ((capacity as f64 * bits_per_item) as u64, 0),
            _ => (input.unsigned_field()?, input.unsigned_field()?),
        };
        let string = input.string_field()?;
        // A later RedisBloom keeps such a sub-filter as it is, under its own encoding.
        if bits % 8 != 0 {
            return input.skip_contents(string).map(|()| None);
        }
        let bytes = checked_bytes(string.len(), bits, log2).map_err(invalid)?;
        let size = ClassicSize { capacity, error_rate, bits_per_item, probes, bytes, log2 };
        if !layout.allows(index, size) {
            return Err(invalid(DumpError::BadData));
        }
        let id = SubFilterId::of(index);
        if index == 0 {
            let spec = ValueSpec::Bloom(FilterSpec::Classic { layout, first_size: size });
            reader.reserve(spec.memory())?;
            reader.emit(Record::Create(spec))?;
        } else {
            let size = SubFilterSize::Classic(size);
            reader.reserve(size.charge())?;
            reader.emit(Record::Change(ValueRecord::Bloom(FilterRecord::Grow { id, size })))?;
        }
        reader.emit_contents(string, |offset, bytes| {
            ValueRecord::Bloom(FilterRecord::Bits { id, offset, bytes })
        })?;
        let count = reader.input.unsigned_field()?;
        let counted = FilterRecord::Add { id, count, hashes: &[] };
        reader.emit(Record::Change(ValueRecord::Bloom(counted)))?;
        sub_filters.push(SubFilterHeader { size, count });
    }
    reader.input.end_of_fields()?;
    ChainHeader { total_items, flags, expansion, sub_filters }.metadata().map(Some).map_err(invalid)
}

fn chunk_at<'a>(filter: &BloomFilter, start: u64, bytes: &'a [u8]) -> Option<Chunk<'a>> {
    let (sub_filter, base) = sub_filters_with_bases(filter)
        .find(|(sub_filter, base)| start < base + sub_filter.size.bytes())?;
    Some(Chunk { sub_filter, base, offset: start - base, bytes })
}

fn write_header(header: &ChainHeader) -> Vec<u8> {
    let mut out = Vec::new();
    out.put_u64_le(header.total_items);
    out.put_u32_le(header.sub_filters.len() as u32);
    out.put_u32_le(header.flags.into());
    out.put_u32_le(header.expansion);
    for &SubFilterHeader { size, count } in &header.sub_filters {
        [size.bytes, size.bytes * 8, count].into_iter().for_each(|field| out.put_u64_le(field));
        out.put_f64_le(size.error_rate);
        out.put_f64_le(size.bits_per_item);
        out.put_u32_le(size.probes);
        out.put_u64_le(size.capacity);
        out.put_u8(size.log2);
    }
    out
}

fn checked_chain_length(length: u32) -> Result<u32, DumpError> {
    if length as usize <= MAX_SUB_FILTERS { Ok(length) } else { Err(DumpError::BadData) }
}

/// RedisBloom 2.0 gives no count of bits for a sub-filter whose size is a power of two.
fn checked_bytes(bytes: u64, bits: u64, log2: u8) -> Result<u64, DumpError> {
    let bits = if bits == 0 && log2 > 0 { 1_u64.checked_shl(log2.into()) } else { Some(bits) };
    bits.filter(|&bits| bytes.checked_mul(8) == Some(bits)).map(|_| bytes).ok_or(DumpError::BadData)
}
