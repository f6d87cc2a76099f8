//! A dump in chunks, as `BF.SCANDUMP` writes it and `BF.LOADCHUNK` reads it.

use super::chunk::{Chunk, ScanReply};
use super::error::{DumpError, Result};
use super::{native, redisbloom};
use crate::filter::bloom::{FilterRecord, SubFilterInfo};
use crate::value::loading::{DumpOrigin, DumpSource};
use crate::value::metadata::ValueMetadata;
use crate::value::record::ValueRecord;
use crate::value::recorder::ChangeRecorder;
use crate::value::{ApplyBuffers, Value};

/// Returns the header or the next chunk. `source` is called only for a native dump.
pub fn scan_dump(
    value: &Value,
    iterator: i64,
    source: impl FnOnce() -> DumpSource,
) -> Result<ScanReply<'_>> {
    if redisbloom::is_format_of(value.spec()) {
        Ok(redisbloom::scan(value.bloom()?, iterator))
    } else {
        native::scan(value, iterator, source)
    }
}

/// Whether `data` is the start of a dump, as opposed to one of its later chunks.
pub fn is_header(iterator: i64, data: &[u8]) -> bool {
    native::is_dump(data) || iterator == 1
}

/// Reads the header of a dump, as the metadata of a value that waits for its chunks.
pub fn read_header(header: &[u8]) -> Result<ValueMetadata> {
    let (mut metadata, origin) = if native::is_dump(header) {
        native::read_header(header)?
    } else {
        (redisbloom::read_header(header)?, DumpOrigin::default())
    };
    metadata.records.push(ValueRecord::BeginLoad(origin));
    Ok(metadata)
}

/// Writes a chunk into a value that is loading. With its last chunk the value is complete.
pub fn load_chunk(
    value: &mut Value,
    iterator: i64,
    data: &[u8],
    recorder: &mut ChangeRecorder<'_>,
) -> Result {
    // Only a Bloom filter can be loaded in chunks.
    value.even_if_loading().bloom()?;
    if iterator <= 0 || (iterator as u64) < data.len() as u64 {
        return Err(DumpError::BadData);
    }
    let Value::Loading(loading) = value else {
        return Err(if native::is_dump(data) { DumpError::BadData } else { DumpError::NotLoading });
    };
    let filter = loading.partial.bloom()?;
    let Chunk { sub_filter: SubFilterInfo { id, count, .. }, base, offset, bytes } =
        if redisbloom::is_format_of(loading.partial.spec()) {
            redisbloom::locate(filter, iterator as u64, data)?
        } else {
            native::locate(filter, loading.progress.origin, iterator, data)?
        };
    if bytes.is_empty() {
        return Ok(());
    }
    let start = base + offset;
    let count = ValueRecord::Bloom(FilterRecord::Add { id, count, hashes: &[] });
    let bits = ValueRecord::Bloom(FilterRecord::Bits { id, offset, bytes });
    let progress = ValueRecord::RangeLoaded { start, end: start + bytes.len() as u64 };
    let buffers = &mut ApplyBuffers::default();
    // The count and the progress can fail, so they are applied before any bit is written. In the
    // log the progress comes last, since it may complete the value.
    value.apply(count, buffers, recorder)?;
    recorder.record(count);
    value.apply(progress, buffers, recorder)?;
    value.apply(bits, buffers, recorder)?;
    recorder.record(bits);
    recorder.record(progress);
    Ok(())
}
