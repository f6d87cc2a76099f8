//! Reading a filter from a server in chunks.
//!
//! In RedisBloom's format, a cuckoo filter without items has no dump, not even a header. Its header
//! is made from `CF.INFO` instead, and its chunks are zeros.

use std::collections::HashMap;

use redis::cmd;

use super::remote::{Remote, RemoteError};
use crate::filter::cuckoo::{ClassicSpec, CuckooSpec};
use crate::value::ValueType;
use crate::value::dump::CHUNK_BYTES;
use crate::value::dump::redisbloom_cuckoo::CuckooHeader;

pub struct ChunkReader<'a> {
    remote: &'a mut Remote,
    kind: ValueType,
    key: &'a [u8],
    /// Set once the filter has turned out to have no dump.
    empty: Option<CuckooHeader>,
}

impl<'a> ChunkReader<'a> {
    pub fn new(remote: &'a mut Remote, kind: ValueType, key: &'a [u8]) -> Self {
        Self { remote, kind, key, empty: None }
    }

    /// Returns what the `SCANDUMP` command of the filter's kind does: the next iterator, which is 0
    /// at the end, and the data.
    pub fn read(&mut self, iterator: i64) -> Result<(i64, Vec<u8>), RemoteError> {
        if let Some(header) = self.empty {
            let length = chunk_length(header, iterator as u64 - 1);
            return Ok((if length == 0 { 0 } else { iterator + length as i64 }, vec![0; length]));
        }
        let command = cmd(&self.kind.command("SCANDUMP")).arg(self.key).arg(iterator).take();
        match self.remote.query::<(i64, Option<Vec<u8>>)>(&command)? {
            (0, None) if iterator == 0 => {
                let header = self.header_from_info()?;
                Ok((1, self.empty.insert(header).encode()))
            }
            (next, data) => Ok((next, data.unwrap_or_default())),
        }
    }

    /// A field that is missing or out of range gives a header that the destination refuses.
    fn header_from_info(&mut self) -> Result<CuckooHeader, RemoteError> {
        let info: HashMap<String, u64> = self.remote.query(cmd("CF.INFO").arg(self.key))?;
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
