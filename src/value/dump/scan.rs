//! A dump in chunks, as the `SCANDUMP` commands write it and the `LOADCHUNK` commands read it.

use super::chunk::{Chunk, ScanReply};
use super::error::{DumpError, Result};
use super::{native, native_cuckoo, redisbloom, redisbloom_cuckoo};
use crate::filter::bloom::{FilterRecord, SubFilterInfo};
use crate::filter::cuckoo::{AnyCuckooFilter, CuckooRecord};
use crate::value::loading::{DumpOrigin, DumpSource};
use crate::value::metadata::ValueMetadata;
use crate::value::record::{FilterType, ValueRecord};
use crate::value::recorder::ChangeRecorder;
use crate::value::{AccessError, ApplyBuffers, Value};

/// Returns the header or the next chunk. `source` is called only for a native dump.
pub fn scan_dump(
    value: &Value,
    iterator: i64,
    source: impl FnOnce() -> DumpSource,
) -> Result<ScanReply<'_>> {
    match value.filter_type().ok_or(AccessError::WrongType)? {
        FilterType::Bloom if redisbloom::is_format_of(value.spec()) => {
            Ok(redisbloom::scan(value.bloom()?, iterator))
        }
        FilterType::Bloom => native::scan(value, iterator, source),
        FilterType::Cuckoo => match value.cuckoo()? {
            AnyCuckooFilter::Classic(filter) => redisbloom_cuckoo::scan(filter, iterator),
            AnyCuckooFilter::Native(..) => native_cuckoo::scan(value, iterator, source()),
        },
    }
}

/// Whether `data` is the start of a dump, as opposed to one of its later chunks.
pub fn is_header(iterator: i64, data: &[u8]) -> bool {
    native::is_dump(data) || iterator == 1
}

/// Reads the header of a dump, as the metadata of a value that waits for its chunks.
pub fn read_header(header: &[u8], wanted: FilterType) -> Result<ValueMetadata> {
    let (mut metadata, origin) = match wanted {
        _ if native::is_dump(header) => native::read_header(header)?,
        FilterType::Bloom => (redisbloom::read_header(header)?, DumpOrigin::default()),
        FilterType::Cuckoo => (redisbloom_cuckoo::read_header(header)?, DumpOrigin::default()),
    };
    if metadata.spec.filter_type() != Some(wanted) {
        return Err(DumpError::OtherType);
    }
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
    if value.is_unavailable() {
        return Err(AccessError::Unavailable.into());
    }
    match value.filter_type().ok_or(AccessError::WrongType)? {
        FilterType::Bloom => load_bloom_chunk(value, iterator, data, recorder),
        FilterType::Cuckoo => load_cuckoo_chunk(value, iterator, data, recorder),
    }
}

fn load_bloom_chunk(
    value: &mut Value,
    iterator: i64,
    data: &[u8],
    recorder: &mut ChangeRecorder<'_>,
) -> Result {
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

fn load_cuckoo_chunk(
    value: &mut Value,
    iterator: i64,
    data: &[u8],
    recorder: &mut ChangeRecorder<'_>,
) -> Result {
    let Value::Loading(loading) = value else { return Err(DumpError::NotLoading) };
    let (records, range) = match loading.partial.cuckoo()? {
        AnyCuckooFilter::Classic(filter) => {
            let (record, start) = redisbloom_cuckoo::locate(filter, iterator, data)?;
            (vec![ValueRecord::Cuckoo(record)], start..start + data.len() as u64)
        }
        filter @ AnyCuckooFilter::Native(..) => {
            match native_cuckoo::locate(filter, &loading.progress, iterator, data)? {
                Some(located) => located,
                None => return Ok(()),
            }
        }
    };
    let mut apply = |record| -> Result {
        value.apply(record, &mut ApplyBuffers::default(), recorder)?;
        recorder.record(record);
        Ok(())
    };
    for record in records {
        // Memory can run out at any overflow entry, and the log must have exactly those before it.
        if let ValueRecord::Cuckoo(CuckooRecord::Overflow { table, entries }) = record {
            let mut singly =
                entries.chunks(1).map(|entries| CuckooRecord::Overflow { table, entries });
            singly.try_for_each(|record| apply(ValueRecord::Cuckoo(record)))?;
        } else {
            apply(record)?;
        }
    }
    apply(ValueRecord::RangeLoaded { start: range.start, end: range.end })
}
