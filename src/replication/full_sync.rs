//! A full sync: the primary streams a snapshot, and the replica writes it to a file.
//!
//! The stream is the units of all values, then the changes that were logged meanwhile, then an
//! `End` unit with the offset at which the live stream of records starts.

use std::io::{self, Read};

use crate::keyspace::{LockMode, ShardGuard, ShardSet, WriteEffects};
use crate::persist::{
    BacklogReader, IncomingSnapshot, SNAPSHOT_BUFFER_BYTES, Store, UnitBuffer, UnitKind,
    append_unit, encode_values,
};

/// Passes the frames of all values to `send`, in whole units. Returns a reader of the changes made
/// meanwhile, and the offset up to which those are needed to make the snapshot consistent.
pub fn stream_values(
    store: &Store,
    mut send: impl FnMut(Vec<u8>) -> io::Result<()>,
) -> io::Result<(BacklogReader, u64)> {
    let too_slow = || io::Error::other("the changes during its snapshot passed repl-buffer-limit");
    let log = &store.log;
    let (backlog_reader, keys) = store.collect_keys(|| {
        log.start_feeding();
        let end = log.backlog().end();
        BacklogReader::new(log, end)
    });
    let backlog_reader = backlog_reader.ok_or_else(too_slow)?;
    let mut frames = Vec::new();
    encode_values(keys.into_iter(), |kind, unit| {
        append_unit(&mut frames, kind, unit);
        if frames.len() >= SNAPSHOT_BUFFER_BYTES || kind == UnitKind::ValuesEnd {
            backlog_reader.next_offset().ok_or_else(too_slow)?;
            send(std::mem::take(&mut frames))?;
        }
        Ok(())
    })?;
    // A transaction that is under way may have set bits that were copied, so it must finish first.
    let mut effects = WriteEffects::default();
    let _no_writers =
        ShardGuard::lock(&store.keyspace, ShardSet::ALL, LockMode::Read, &mut effects);
    Ok((backlog_reader, log.backlog().end()))
}

/// Writes a primary's snapshot to a file. Returns it with the offset at which the live stream of
/// records starts.
pub fn receive_snapshot<'a>(
    store: &'a Store,
    stream: &mut impl Read,
) -> io::Result<(IncomingSnapshot<'a>, u64)> {
    let mut snapshot = IncomingSnapshot::create(store)?;
    let mut buffer = UnitBuffer::default();
    loop {
        buffer.clear();
        let kind = buffer.read_unit(stream)?.kind;
        let unit = buffer.payload();
        match kind {
            // An empty unit is a heartbeat.
            UnitKind::Changes if unit.is_empty() => {}
            UnitKind::End => {
                let offset = unit.try_into().map_err(|_| io::ErrorKind::InvalidData)?;
                return Ok((snapshot, u64::from_le_bytes(offset)));
            }
            kind => snapshot.write_unit(kind, unit)?,
        }
    }
}
