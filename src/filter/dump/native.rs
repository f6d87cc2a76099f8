//! Our own dumps, for every layout that Redis does not have. docs/file-format.md describes the bytes.
//!
//! The server keeps no cursor. An iterator holds the number of the next chunk and a mark of the
//! filter and its sub-filters, so a dump ends with an error if either has changed. Each chunk names
//! its origin, so a load takes none that could lack a member of its header's time.

use bytes::{Buf, BufMut};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{CHUNK_BYTES, Chunk, DumpError, Result, joined};
use crate::filter::any::AnyFilter;
use crate::filter::chain::GENERATIONS;
use crate::filter::describe::Part;
use crate::filter::design::Design;
use crate::filter::loading::Origin;
use crate::filter::options::MAX_SUB_FILTERS;
use crate::filter::restore::Outline;
use crate::filter::step::{Malformed, Step, get_bytes, put_bytes};

/// Beyond any that Redis will have, so that every Redis refuses the payload before it reads it.
pub(super) const RDB_VERSION: u16 = u16::MAX;

/// As a header of RedisBloom's, this claims more layers than any header can hold.
const MAGIC: &[u8] = b"MAYHOLD-DUMP";
const VERSION: u16 = 1;
/// With the mark's 32 bits, an iterator stays exact in clients that hold it as a double.
const NUMBER_BITS: u32 = 21;
/// Two for each sub-filter, and a few for each generation.
const MOST_STEPS: usize = GENERATIONS * (2 * MAX_SUB_FILTERS + 2);

/// A chunk, without its place.
pub struct Sealed<'a> {
    pub origin: Origin,
    /// The sub-filter's count when the chunk was read, for its bits may hold later adds too.
    pub count: u64,
    pub bytes: &'a [u8],
}

impl<'a> Sealed<'a> {
    pub fn write(&self, iterator: i64) -> Vec<u8> {
        seal(self.bytes.to_vec(), self.origin, self.count, iterator)
    }

    pub fn read(iterator: i64, data: &'a [u8]) -> Result<Self> {
        let (bytes, trailer) =
            unseal(data, iterator as u64)?.split_last_chunk::<24>().ok_or(Malformed)?;
        let mut trailer = &trailer[..];
        let origin = Origin { filter: trailer.get_u64_le(), dump: trailer.get_u64_le() };
        Ok(Self { origin, count: trailer.get_u64_le(), bytes })
    }
}

/// The iterator that comes with chunk `number`, where the header is 0.
pub fn iterator_of(origin: Origin, number: usize) -> i64 {
    // The top bit keeps every iterator above the length of its data, as in RedisBloom.
    ((origin.filter >> 32 | 1 << 31) << NUMBER_BITS) as i64 + number as i64
}

/// Whether this is one of our headers or payloads.
pub fn is_dump(data: &[u8]) -> bool {
    data.starts_with(MAGIC)
}

pub fn write_header(outline: &Outline, origin: Origin) -> Vec<u8> {
    let mut header = write_outline(outline);
    header.put_u64_le(origin.filter);
    header.put_u64_le(origin.dump);
    header.put_u64_le(xxh3_64_with_seed(&header, 0));
    header
}

pub fn read_header(header: &[u8]) -> Result<(Outline, Origin)> {
    check_version(header)?;
    let (outline, mut rest) = read_value(unseal(header, 0)?)?;
    if rest.len() != 16 {
        return Err(DumpError::BadData);
    }
    Ok((outline, Origin { filter: rest.get_u64_le(), dump: rest.get_u64_le() }))
}

pub(super) fn scan(filter: &AnyFilter, iterator: i64, identity: Origin) -> Result<(i64, Vec<u8>)> {
    // Sub-filters only come and go at the ends, so those tell the whole set.
    let parts = filter.parts();
    let ends = [parts.first(), parts.last()]
        .map(|part| part.map(|part| [part.at.generation, part.at.index as u64]));
    let mark = xxh3_64_with_seed(
        bytemuck::bytes_of(&ends.map(Option::unwrap_or_default)),
        identity.filter,
    );
    let origin = Origin { filter: mark, ..identity };
    if iterator == 0 {
        return Ok((iterator_of(origin, 0), write_header(&Outline::of(filter), origin)));
    }
    if iterator < 0 {
        return Ok((0, Vec::new()));
    }
    let sent = number_of(origin, iterator).ok_or(DumpError::Changed)?;
    let Some(Chunk { part, offset, .. }) = chunks(filter).nth(sent) else {
        return Ok((0, Vec::new()));
    };
    let (mut data, start) = (Vec::new(), offset as usize);
    filter.copy_bytes(part.at, start..start + length_of(part, offset), &mut data);
    Ok((iterator + 1, seal(data, origin, part.count, iterator + 1)))
}

pub(super) fn locate<'a>(
    filter: &AnyFilter,
    awaited: Origin,
    iterator: i64,
    data: &'a [u8],
) -> Result<Chunk<'a>> {
    let Sealed { origin, count, bytes } = Sealed::read(iterator, data)?;
    if origin.filter != awaited.filter || origin.dump < awaited.dump {
        return Err(DumpError::ForeignChunk);
    }
    let place =
        number_of(origin, iterator).and_then(|number| chunks(filter).nth(number.checked_sub(1)?));
    let Chunk { part, base, offset, .. } = place.ok_or(DumpError::BadOffset)?;
    if bytes.len() != length_of(part, offset) {
        return Err(DumpError::BadData);
    }
    Ok(Chunk { part: Part { count, ..part }, base, offset, bytes })
}

pub(super) fn write_value(filter: &AnyFilter) -> Vec<u8> {
    let mut value = write_outline(&Outline::of(filter));
    filter.visit_all_bits(|step| step.encode(&mut value));
    value
}

/// Gives the outline, and what follows it.
pub(super) fn read_value(value: &[u8]) -> Result<(Outline, &[u8])> {
    let mut rest = check_version(value)?;
    let mut encoded = get_bytes(&mut rest)?;
    let mut outline = Outline { design: Design::decode(&mut encoded)?, steps: Vec::new() };
    while !encoded.is_empty() {
        outline.steps.push(match Step::decode(&mut encoded)? {
            _ if outline.steps.len() == MOST_STEPS => return Err(DumpError::BadData),
            Step::Grow { at, geometry } => Step::Grow { at, geometry },
            Step::Add { at, count, hashes: [] } => Step::Add { at, count, hashes: &[] },
            Step::Forget { until } => Step::Forget { until },
            Step::Renewed { generation, count } => Step::Renewed { generation, count },
            _ => return Err(DumpError::BadData),
        });
    }
    // Its chunks would be read as RedisBloom's.
    if outline.design.layout() == "redisbloom" {
        Err(DumpError::BadData)
    } else {
        Ok((outline, rest))
    }
}

fn write_outline(outline: &Outline) -> Vec<u8> {
    let mut encoded = Vec::new();
    outline.design.encode(&mut encoded);
    outline.steps.iter().for_each(|step| step.encode(&mut encoded));
    let mut out = [MAGIC, &VERSION.to_le_bytes()].concat();
    put_bytes(&mut out, &encoded);
    out
}

/// Gives what follows the version.
fn check_version(data: &[u8]) -> Result<&[u8]> {
    let mut rest = data.strip_prefix(MAGIC).ok_or(Malformed)?;
    match rest.try_get_u16_le().map_err(Malformed::from)? {
        VERSION => Ok(rest),
        0 => Err(DumpError::BadData),
        newer => Err(DumpError::Newer(newer)),
    }
}

/// The places of a dump's chunks, in order.
fn chunks(filter: &AnyFilter) -> impl Iterator<Item = Chunk<'static>> {
    joined(filter).flat_map(|(part, base)| {
        let offsets = (0..part.geometry.bytes()).step_by(CHUNK_BYTES);
        offsets.map(move |offset| Chunk { part, base, offset, bytes: &[] })
    })
}

fn length_of(part: Part, offset: u64) -> usize {
    CHUNK_BYTES.min((part.geometry.bytes() - offset) as usize)
}

fn number_of(origin: Origin, iterator: i64) -> Option<usize> {
    let number = usize::try_from(iterator - iterator_of(origin, 0)).ok();
    number.filter(|number| number >> NUMBER_BITS == 0)
}

/// The checksum covers the iterator too, so that a chunk cannot be put in another's place.
fn seal(mut data: Vec<u8>, origin: Origin, count: u64, iterator: i64) -> Vec<u8> {
    [origin.filter, origin.dump, count].into_iter().for_each(|field| data.put_u64_le(field));
    data.put_u64_le(xxh3_64_with_seed(&data, iterator as u64));
    data
}

fn unseal(data: &[u8], seed: u64) -> Result<&[u8]> {
    let split = data.split_last_chunk();
    let sound = split.filter(|(body, sum)| xxh3_64_with_seed(body, seed).to_le_bytes() == **sum);
    sound.map(|(body, _)| body).ok_or(DumpError::BadData)
}
