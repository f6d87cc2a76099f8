//! A filter's metadata and bytes, read a chunk at a time.

use super::verdict::Doubt;
use crate::cli::chunks::ChunkReader;
use crate::value::dump::native::{self, NativeChunk};
use crate::value::dump::{CHUNK_BYTES, read_header};
use crate::value::{FilterType, ValueMetadata};

/// Most blocks are equal, which is far quicker to test than their bits are.
const BLOCK_BYTES: usize = 512;

pub struct Contents<'a> {
    pub metadata: ValueMetadata,
    chunks: ChunkReader<'a>,
    is_native: bool,
    iterator: i64,
    chunk: Vec<u8>,
    /// How much of `chunk` has been used.
    used: usize,
}

impl<'a> Contents<'a> {
    pub fn open(mut chunks: ChunkReader<'a>, kind: FilterType) -> Result<Self, Doubt> {
        let (iterator, header) = chunks.read(0)?;
        let metadata = read_header(&header, kind)?;
        let is_native = native::is_dump(&header);
        Ok(Self { metadata, chunks, is_native, iterator, chunk: Vec::new(), used: 0 })
    }

    /// Returns `None` after the last chunk.
    pub fn next_chunk(&mut self) -> Result<Option<Vec<u8>>, Doubt> {
        let mut data;
        (self.iterator, data) = self.chunks.read(self.iterator)?;
        if self.iterator == 0 {
            return Ok(None);
        } else if self.is_native {
            data.truncate(NativeChunk::read(self.iterator, &data)?.bytes.len());
        }
        Ok(Some(data))
    }

    /// Returns the bytes of the current chunk that have not been used, and at least one.
    fn peek(&mut self) -> Result<&[u8], Doubt> {
        if self.used == self.chunk.len() {
            let chunk = self.next_chunk()?.filter(|chunk| !chunk.is_empty());
            // The header promised more, so the filter has been replaced or emptied.
            (self.chunk, self.used) = (chunk.ok_or(Doubt::Changed)?, 0);
        }
        Ok(&self.chunk[self.used..])
    }
}

/// Reads the next `length` bytes of two filters, the first before the second, and visits the blocks
/// that differ, each with its offset. A filter that lacks this sub-filter is `None`, and has zeros.
pub fn visit_differences(
    mut first: Option<&mut Contents<'_>>,
    mut second: Option<&mut Contents<'_>>,
    length: u64,
    mut visit: impl FnMut(u64, &[u8], &[u8]),
) -> Result<(), Doubt> {
    let has_both = first.is_some() && second.is_some();
    let zeros = vec![0; if has_both { 0 } else { CHUNK_BYTES.min(length as usize) }];
    let mut offset = 0;
    while offset < length {
        let ours = first.as_mut().map_or(Ok(&zeros[..]), |first| first.peek())?;
        let theirs = second.as_mut().map_or(Ok(&zeros[..]), |second| second.peek())?;
        // Versions of RedisBloom differ in the size of their chunks.
        let count = ours.len().min(theirs.len()).min((length - offset) as usize);
        let blocks = ours[..count].chunks(BLOCK_BYTES).zip(theirs[..count].chunks(BLOCK_BYTES));
        for (offset, (ours, theirs)) in (offset..).step_by(BLOCK_BYTES).zip(blocks) {
            if ours != theirs {
                visit(offset, ours, theirs);
            }
        }
        first.iter_mut().for_each(|first| first.used += count);
        second.iter_mut().for_each(|second| second.used += count);
        offset += count as u64;
    }
    Ok(())
}
