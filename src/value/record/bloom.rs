//! The bytes of a Bloom filter's spec and records.

use bytes::{Buf, BufMut};

use super::fields::{Malformed, get_bytes, put_bytes, put_numbers, spec_tag, tag};
use crate::filter::ItemHash;
use crate::filter::bloom::{
    ChainParameters, ClassicLayout, ClassicSize, FilterRecord, FilterSpec, Funnel, NativeSize,
    SubFilterId, SubFilterSize, Window,
};
use crate::resp::extend_in_blocks;

#[inline]
pub fn put_filter_record(out: &mut Vec<u8>, record: FilterRecord<'_>) {
    match record {
        FilterRecord::Grow { id, size } => {
            let is_native = matches!(size, SubFilterSize::Native(_));
            put_tag_and_id(out, if is_native { tag::GROW } else { tag::GROW_CLASSIC }, id);
            put_size(out, size);
        }
        FilterRecord::Add { id, count, hashes } => {
            put_tag_and_id(out, tag::ADD, id);
            out.put_u64_le(count);
            put_bytes(out, bytemuck::cast_slice(hashes));
        }
        FilterRecord::Bits { id, offset, bytes } => {
            put_tag_and_id(out, tag::BITS, id);
            out.put_u64_le(offset);
            put_bytes(out, bytes);
        }
        FilterRecord::SparseBits { id, entries } => {
            put_tag_and_id(out, tag::SPARSE_BITS, id);
            put_bytes(out, bytemuck::cast_slice(entries));
        }
        FilterRecord::ExpireGenerations { until } => {
            put_numbers(out, tag::EXPIRE_GENERATIONS, &[until])
        }
        FilterRecord::Renewed { generation, count } => {
            put_numbers(out, tag::RENEWED, &[generation, count])
        }
    }
}

/// Appends `hashes` to the `Add` record that ends `out`, whose own hashes begin at `start`, and
/// gives it a new count.
pub fn extend_add(out: &mut Vec<u8>, start: usize, count: u64, hashes: &[ItemHash]) {
    extend_in_blocks(out, bytemuck::cast_slice(hashes));
    let length = (out.len() - start) as u32;
    let mut fields = &mut out[start - size_of::<u64>() - size_of::<u32>()..];
    fields.put_u64_le(count);
    fields.put_u32_le(length);
}

/// Reads the fields that follow `tag`. `generation` is 0 unless `tag::IN_GENERATION` came before.
#[inline(always)]
pub fn get_filter_record<'a>(
    tag: u8,
    generation: u64,
    input: &mut &'a [u8],
) -> Result<FilterRecord<'a>, Malformed> {
    let get_id = |input: &mut &[u8]| {
        input.try_get_u16_le().map(|index| SubFilterId { generation, index: index.into() })
    };
    Ok(match tag {
        tag::GROW => FilterRecord::Grow {
            id: get_id(input)?,
            size: SubFilterSize::Native(get_native_size(input)?),
        },
        tag::GROW_CLASSIC => FilterRecord::Grow {
            id: get_id(input)?,
            size: SubFilterSize::Classic(get_classic_size(input)?),
        },
        tag::ADD => FilterRecord::Add {
            id: get_id(input)?,
            count: input.try_get_u64_le()?,
            hashes: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
        },
        tag::BITS => FilterRecord::Bits {
            id: get_id(input)?,
            offset: input.try_get_u64_le()?,
            bytes: get_bytes(input)?,
        },
        tag::SPARSE_BITS => FilterRecord::SparseBits {
            id: get_id(input)?,
            entries: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
        },
        _ if generation != 0 => return Err(Malformed),
        tag::EXPIRE_GENERATIONS => {
            FilterRecord::ExpireGenerations { until: input.try_get_u64_le()? }
        }
        tag::RENEWED => FilterRecord::Renewed {
            generation: input.try_get_u64_le()?,
            count: input.try_get_u64_le()?,
        },
        _ => return Err(Malformed),
    })
}

pub fn put_filter_spec(out: &mut Vec<u8>, spec: FilterSpec) {
    match spec {
        FilterSpec::Native { parameters, .. } => {
            out.put_u8(spec_tag::NATIVE);
            put_parameters(out, parameters);
        }
        FilterSpec::Windowed { parameters, window, capacity, .. } => {
            out.put_u8(spec_tag::WINDOWED);
            put_parameters(out, parameters);
            out.put_u32_le(window.seconds);
            out.put_u8(window.renews.into());
            out.put_u64_le(capacity);
        }
        FilterSpec::Classic { layout: ClassicLayout::RedisBloom { flags, expansion }, .. } => {
            out.put_slice(&[spec_tag::REDISBLOOM, flags]);
            out.put_u32_le(expansion);
        }
        FilterSpec::Classic { layout: ClassicLayout::Guava(funnel), .. } => {
            out.put_slice(&[spec_tag::GUAVA, funnel as u8]);
        }
    }
    put_size(out, spec.first_size());
}

#[inline(always)]
pub fn get_filter_spec(input: &mut &[u8]) -> Result<FilterSpec, Malformed> {
    let spec = match input.try_get_u8()? {
        spec_tag::NATIVE => FilterSpec::Native {
            parameters: get_parameters(input, false)?,
            first_size: get_native_size(input)?,
        },
        spec_tag::WINDOWED => FilterSpec::Windowed {
            parameters: get_parameters(input, true)?,
            window: Window {
                seconds: input.try_get_u32_le()?,
                renews: input.try_get_u8()?.try_into().map_err(|_| Malformed)?,
            },
            capacity: input.try_get_u64_le()?,
            first_size: get_native_size(input)?,
        },
        spec_tag::REDISBLOOM => FilterSpec::Classic {
            layout: ClassicLayout::RedisBloom {
                flags: input.try_get_u8()?,
                expansion: input.try_get_u32_le()?,
            },
            first_size: get_classic_size(input)?,
        },
        spec_tag::GUAVA => FilterSpec::Classic {
            layout: ClassicLayout::Guava(Funnel::from_byte(input.try_get_u8()?).ok_or(Malformed)?),
            first_size: get_classic_size(input)?,
        },
        _ => return Err(Malformed),
    };
    if spec.is_valid() { Ok(spec) } else { Err(Malformed) }
}

fn put_size(out: &mut Vec<u8>, size: SubFilterSize) {
    out.put_u64_le(size.capacity());
    match size {
        SubFilterSize::Native(size) => {
            out.put_u32_le(size.regions);
            out.put_u32_le(size.region_lines);
        }
        SubFilterSize::Classic(size) => {
            out.put_f64_le(size.error_rate);
            out.put_f64_le(size.bits_per_item);
            out.put_u32_le(size.probes);
            out.put_u64_le(size.bytes);
            out.put_u8(size.log2);
        }
    }
}

#[inline(always)]
fn get_native_size(input: &mut &[u8]) -> Result<NativeSize, Malformed> {
    let size = NativeSize {
        capacity: input.try_get_u64_le()?,
        regions: input.try_get_u32_le()?,
        region_lines: input.try_get_u32_le()?,
    };
    if size.is_valid() { Ok(size) } else { Err(Malformed) }
}

fn get_classic_size(input: &mut &[u8]) -> Result<ClassicSize, Malformed> {
    let size = ClassicSize {
        capacity: input.try_get_u64_le()?,
        error_rate: input.try_get_f64_le()?,
        bits_per_item: input.try_get_f64_le()?,
        probes: input.try_get_u32_le()?,
        bytes: input.try_get_u64_le()?,
        log2: input.try_get_u8()?,
    };
    if size.is_valid() { Ok(size) } else { Err(Malformed) }
}

fn put_parameters(out: &mut Vec<u8>, parameters: ChainParameters) {
    out.put_f64_le(parameters.error_rate);
    out.put_u32_le(parameters.expansion);
    out.put_u64_le(parameters.seed);
}

#[inline(always)]
fn get_parameters(input: &mut &[u8], in_window: bool) -> Result<ChainParameters, Malformed> {
    Ok(ChainParameters {
        error_rate: input.try_get_f64_le()?,
        expansion: input.try_get_u32_le()?,
        seed: input.try_get_u64_le()?,
        in_window,
    })
}

#[inline]
fn put_tag_and_id(out: &mut Vec<u8>, tag: u8, id: SubFilterId) {
    if id.generation != 0 {
        put_numbers(out, tag::IN_GENERATION, &[id.generation]);
    }
    out.put_u8(tag);
    out.put_u16_le(id.index as u16);
}
