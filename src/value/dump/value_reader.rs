//! What the readers of RedisBloom's two module values share.

use std::io::{self, BufRead, ErrorKind};

use crate::rdb::{Input, StringHeader};
use crate::value::record::{Record, ValueRecord};

/// Takes the records that recreate a value, starting with `Create`.
pub type RecordSink<'a> = &'a mut dyn FnMut(Record<'_>) -> io::Result<()>;

/// Turns a module value into records while it is read, so that it is never in memory as a whole.
pub struct ValueReader<'a, R> {
    pub input: &'a mut Input<R>,
    /// Without a sink the contents are skipped, and only the metadata are read.
    pub sink: Option<RecordSink<'a>>,
    /// How much more memory the value may need.
    pub room: u64,
}

impl<R: BufRead> ValueReader<'_, R> {
    /// Call before the record that allocates these bytes.
    pub fn reserve(&mut self, bytes: u64) -> io::Result<()> {
        self.room = self.room.checked_sub(bytes).ok_or(ErrorKind::OutOfMemory)?;
        Ok(())
    }

    pub fn emit(&mut self, record: Record<'_>) -> io::Result<()> {
        self.sink.as_mut().map_or(Ok(()), |sink| sink(record))
    }

    /// Emits `record` for each piece of the string, with the piece's offset. Returns how many of
    /// those bytes are not zero.
    pub fn emit_contents(
        &mut self,
        header: StringHeader,
        record: impl Fn(u64, &[u8]) -> ValueRecord<'_>,
    ) -> io::Result<u64> {
        let Some(sink) = &mut self.sink else {
            return self.input.skip_contents(header).map(|()| 0);
        };
        let (mut offset, mut total) = (0, 0);
        self.input.visit_contents(header, |bytes| {
            let nonzero: u32 = bytes.iter().map(|&byte| u32::from(byte != 0)).sum();
            if nonzero > 0 {
                sink(Record::Change(record(offset, bytes)))?;
            }
            offset += bytes.len() as u64;
            total += u64::from(nonzero);
            Ok(())
        })?;
        Ok(total)
    }
}
