//! The chunks of a dump that Redis has loaded, as they come from its stream or its AOF.

use super::chunk::Chunk;
use super::error::{DumpError, Result};
use super::{native, redisbloom, scan};
use crate::filter::bloom::FilterRecord;
use crate::value::metadata::ValueMetadata;
use crate::value::record::{FilterType, ValueRecord};
use crate::value::recorder::ChangeRecorder;
use crate::value::{ApplyBuffers, Value};

pub fn read_replicated_header(header: &[u8], wanted: FilterType) -> Result<ValueMetadata> {
    if native::is_dump(header) {
        Err(DumpError::BadData)
    } else {
        scan::read_header(header, wanted)
    }
}

/// Redis never calls a load complete, so a chunk may also come for a Bloom filter that is whole
/// here: a snapshot may have been taken halfway. Its bits are added to those that are set.
pub fn load_replicated_chunk(
    value: &mut Value,
    iterator: i64,
    data: &[u8],
    recorder: &mut ChangeRecorder<'_>,
) -> Result {
    let Some(filter) = value.bloom().ok().filter(|_| redisbloom::is_format_of(value.spec())) else {
        return scan::load_chunk(value, iterator, data, recorder);
    };
    let iterator = iterator.try_into().map_err(|_| DumpError::BadData)?;
    let Chunk { sub_filter, offset, .. } = redisbloom::locate(filter, iterator, data)?;
    let mut union = Vec::new();
    filter.copy_bytes(sub_filter.id, offset as usize..offset as usize + data.len(), &mut union);
    union.iter_mut().zip(data).for_each(|(own, loaded)| *own |= loaded);
    let bits = ValueRecord::Bloom(FilterRecord::Bits { id: sub_filter.id, offset, bytes: &union });
    value.apply(bits, &mut ApplyBuffers::default(), recorder)?;
    recorder.record(bits);
    Ok(())
}
