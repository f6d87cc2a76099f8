//! The bytes of a cuckoo filter's spec and records.

use bytes::{Buf, BufMut};

use super::fields::{Malformed, get_bytes, put_bytes, put_numbers, spec_tag, tag};
use crate::filter::Options;
use crate::filter::cuckoo::{ClassicSpec, CuckooRecord, CuckooSpec, SlotWrite, Tuning};

pub fn put_cuckoo_record(out: &mut Vec<u8>, record: CuckooRecord<'_>) {
    let mut put_tag_and_index = |tag, index: usize| {
        out.put_u8(tag);
        out.put_u16_le(index as u16);
    };
    match record {
        CuckooRecord::Tables { count } => put_tag_and_index(tag::CUCKOO_TABLES, count),
        CuckooRecord::Slots { writes } => {
            out.put_u8(tag::CUCKOO_SLOTS);
            put_bytes(out, bytemuck::cast_slice(writes));
        }
        CuckooRecord::Bytes { table, offset, bytes } => {
            put_tag_and_index(tag::CUCKOO_BYTES, table);
            out.put_u64_le(offset);
            put_bytes(out, bytes);
        }
        CuckooRecord::Overflow { table, entries } => {
            put_tag_and_index(tag::CUCKOO_OVERFLOW, table);
            put_bytes(out, bytemuck::cast_slice(entries));
        }
        CuckooRecord::Items { count } => put_numbers(out, tag::CUCKOO_ITEMS, &[count]),
        CuckooRecord::Deletes { count } => put_numbers(out, tag::CUCKOO_DELETES, &[count]),
    }
}

/// Appends `write` to the `Slots` record that ends `out`, whose own writes begin at `start`.
#[inline]
pub fn extend_slots(out: &mut Vec<u8>, start: usize, write: SlotWrite) {
    out.extend_from_slice(bytemuck::bytes_of(&write));
    let length = (out.len() - start) as u32;
    out[start - size_of::<u32>()..start].copy_from_slice(&length.to_le_bytes());
}

/// Reads the fields that follow `tag`.
pub fn get_cuckoo_record<'a>(tag: u8, input: &mut &'a [u8]) -> Result<CuckooRecord<'a>, Malformed> {
    Ok(match tag {
        tag::CUCKOO_TABLES => CuckooRecord::Tables { count: input.try_get_u16_le()?.into() },
        tag::CUCKOO_SLOTS => CuckooRecord::Slots {
            writes: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
        },
        tag::CUCKOO_BYTES => CuckooRecord::Bytes {
            table: input.try_get_u16_le()?.into(),
            offset: input.try_get_u64_le()?,
            bytes: get_bytes(input)?,
        },
        tag::CUCKOO_OVERFLOW => CuckooRecord::Overflow {
            table: input.try_get_u16_le()?.into(),
            entries: bytemuck::try_cast_slice(get_bytes(input)?).map_err(|_| Malformed)?,
        },
        tag::CUCKOO_ITEMS => CuckooRecord::Items { count: input.try_get_u64_le()? },
        tag::CUCKOO_DELETES => CuckooRecord::Deletes { count: input.try_get_u64_le()? },
        _ => return Err(Malformed),
    })
}

pub fn put_cuckoo_spec(out: &mut Vec<u8>, spec: CuckooSpec) {
    match spec {
        CuckooSpec::Native { options, .. } => {
            out.put_u8(spec_tag::NATIVE_CUCKOO);
            out.put_f64_le(options.error_rate);
            out.put_u32_le(options.expansion);
            out.put_u64_le(options.seed);
            out.put_u64_le(options.capacity);
        }
        CuckooSpec::Classic(spec) => {
            out.put_u8(spec_tag::REDISBLOOM_CUCKOO);
            out.put_u64_le(spec.buckets);
            out.put_u16_le(spec.expansion);
        }
    }
    out.put_u8(spec.tuning().bucket_size);
    out.put_u16_le(spec.tuning().max_iterations);
}

pub fn get_cuckoo_spec(input: &mut &[u8]) -> Result<CuckooSpec, Malformed> {
    let spec = match input.try_get_u8()? {
        spec_tag::NATIVE_CUCKOO => CuckooSpec::Native {
            options: Options {
                error_rate: input.try_get_f64_le()?,
                expansion: input.try_get_u32_le()?,
                seed: input.try_get_u64_le()?,
                capacity: input.try_get_u64_le()?,
            },
            tuning: Tuning {
                bucket_size: input.try_get_u8()?,
                max_iterations: input.try_get_u16_le()?,
            },
        },
        spec_tag::REDISBLOOM_CUCKOO => CuckooSpec::Classic(ClassicSpec {
            buckets: input.try_get_u64_le()?,
            expansion: input.try_get_u16_le()?,
            bucket_size: input.try_get_u8()?,
            max_iterations: input.try_get_u16_le()?,
        }),
        _ => return Err(Malformed),
    };
    if spec.is_valid() { Ok(spec) } else { Err(Malformed) }
}
