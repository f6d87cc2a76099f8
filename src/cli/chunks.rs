//! Reading a filter in chunks, from a server or from a payload of `DUMP`.
//!
//! In RedisBloom's format, a cuckoo filter without items has no dump, not even a header. Its header
//! is made from its other figures instead, and its chunks are zeros.

use std::collections::HashMap;

use redis::cmd;

use super::remote::{Remote, RemoteError};
use crate::filter::cuckoo::{AnyCuckooFilter, ClassicSpec, CuckooSpec};
use crate::value::dump::redisbloom_cuckoo::CuckooHeader;
use crate::value::dump::{CHUNK_BYTES, Payload, scan_dump};
use crate::value::{DumpSource, FilterType, Value};

/// The largest filter that is read with `DUMP`, which takes a few times as much memory here. By
/// default, `RESTORE` takes no more than 512 MiB either.
pub const MAX_DUMP_BYTES: u64 = 500 << 20;

pub struct ChunkReader<'a> {
    source: ChunkSource<'a>,
    /// Set once the filter has turned out to have no dump.
    empty: Option<CuckooHeader>,
}

enum ChunkSource<'a> {
    Server { remote: &'a mut Remote, kind: FilterType, key: &'a [u8] },
    Memory(Value),
}

impl<'a> ChunkReader<'a> {
    pub fn new(remote: &'a mut Remote, kind: FilterType, key: &'a [u8]) -> Self {
        Self { source: ChunkSource::Server { remote, kind, key }, empty: None }
    }

    /// Returns `None` unless the payload holds a filter of this kind that mayhold can read.
    pub fn of_payload(payload: &[u8], kind: FilterType) -> Option<Self> {
        let payload = Payload::read(payload).ok()?;
        let metadata = &payload.metadata;
        // The memory includes what an allocator may add to the size that the server reported.
        if metadata.spec.filter_type() != Some(kind) || metadata.memory() > 2 * MAX_DUMP_BYTES {
            return None;
        }
        Some(Self { source: ChunkSource::Memory(payload.build().ok()?), empty: None })
    }

    /// Returns what the `SCANDUMP` command of the filter's kind does: the next iterator, which is 0
    /// at the end, and the data.
    pub fn read(&mut self, iterator: i64) -> Result<(i64, Vec<u8>), RemoteError> {
        self.empty.take_if(|_| iterator == 0);
        if let Some(header) = self.empty {
            let length = chunk_length(header, iterator as u64 - 1);
            return Ok((if length == 0 { 0 } else { iterator + length as i64 }, vec![0; length]));
        }
        let header = match &mut self.source {
            ChunkSource::Server { remote, kind, key } => {
                let command = cmd(&kind.command("SCANDUMP")).arg(*key).arg(iterator).take();
                match remote.query::<(i64, Option<Vec<u8>>)>(&command)? {
                    (0, None) if iterator == 0 => header_from_info(remote, key)?,
                    (next, data) => return Ok((next, data.unwrap_or_default())),
                }
            }
            ChunkSource::Memory(value) => match (scan_value(value, iterator), value.cuckoo()) {
                ((0, _), Ok(AnyCuckooFilter::Classic(filter))) if iterator == 0 => {
                    CuckooHeader::of(filter)
                }
                (reply, _) => return Ok(reply),
            },
        };
        Ok((1, self.empty.insert(header).encode()))
    }
}

/// What `SCANDUMP` answers for a whole filter that is in this process.
pub fn scan_value(value: &Value, iterator: i64) -> (i64, Vec<u8>) {
    let reply = scan_dump(value, iterator, || DumpSource { value_id: 0, dumps_begun: 0 })
        .expect("the value is whole, and nothing changes it");
    let mut data = Vec::with_capacity(reply.length);
    (reply.append_data)(&mut data);
    (reply.iterator, data)
}

/// A field that is missing or out of range gives a header that the destination refuses.
fn header_from_info(remote: &mut Remote, key: &[u8]) -> Result<CuckooHeader, RemoteError> {
    let info: HashMap<String, u64> = remote.query(cmd("CF.INFO").arg(key))?;
    let field = |name: &str| info.get(name).copied().unwrap_or(0);
    let spec = ClassicSpec {
        buckets: field("Number of buckets"),
        bucket_size: field("Bucket size").try_into().unwrap_or(0),
        max_iterations: field("Max iterations").try_into().unwrap_or(0),
        expansion: field("Expansion rate").try_into().unwrap_or(u16::MAX),
    };
    let deletes = field("Number of items deleted");
    Ok(CuckooHeader { spec, layers: field("Number of filters"), items: 0, deletes })
}

/// The length of the chunk at `offset` of the concatenated layers, or 0 after the last.
fn chunk_length(header: CuckooHeader, offset: u64) -> usize {
    let layers = CuckooSpec::Classic(header.spec).tables().take(header.layers as usize);
    let mut ends = layers.scan(0, |end, layer| {
        *end += layer.bytes;
        Some(*end)
    });
    ends.find(|&end| end > offset).map_or(0, |end| CHUNK_BYTES.min((end - offset) as usize))
}
