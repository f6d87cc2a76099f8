//! A full sync: the primary streams a snapshot, and the replica writes it to a file.
//!
//! The stream is the units of all values, then the changes that were logged meanwhile, then an
//! `End` unit with the offset at which the live stream of records starts.

use std::io::{self, Read};
use std::thread;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::time::timeout;

use crate::keyspace::{LockMode, ShardGuard, ShardSet, SnapshotKeys, WriteEffects};
use crate::persist::{
    BacklogReader, IncomingSnapshot, SNAPSHOT_BUFFER_BYTES, SpoolingReader, Store, UnitBuffer,
    UnitKind, append_unit, encode_values,
};
use crate::state::{Client, ServerState};

/// How often the sender looks at the backlog while it has nothing else to do.
const POLL: Duration = Duration::from_millis(5);
/// A snapshot keeps the values that it has not sent, even if they are deleted. So a replica that
/// takes nothing for this long is dropped, if that may free at least [`MIN_PINNED_BYTES`].
const MAX_STALL_WHILE_PINNING: Duration = Duration::from_secs(5);
const MIN_PINNED_BYTES: u64 = 1 << 20;

/// Bytes for the replica's socket.
pub struct Chunk {
    pub bytes: Vec<u8>,
    /// Whether a heartbeat may follow.
    pub ends_unit: bool,
}

/// Sends a snapshot, and then the changes, until the replica has loaded the snapshot and the rest
/// of the changes are in memory. Returns the reader of that rest. This blocks.
pub fn send_full_sync(
    state: &ServerState,
    replica: &Client,
    channel: mpsc::Sender<Chunk>,
) -> io::Result<BacklogReader> {
    let store = &state.store;
    let log = &store.log;
    let (backlog_reader, keys) = store.collect_keys(|| {
        log.start_feeding();
        let end = log.backlog().end();
        BacklogReader::new(log, end)
    });
    let changes = store.spooling_reader(backlog_reader.ok_or_else(too_slow)?);
    let mut sender = Sender { state, channel, changes };
    sender.send_values(keys, state.role.format_of(replica))?;
    let end = {
        // A transaction that is under way may have set bits that were copied, so it must finish.
        let effects = &mut WriteEffects::default();
        let _no_writers = ShardGuard::lock(&store.keyspace, ShardSet::ALL, LockMode::Read, effects);
        log.backlog().end()
    };
    sender.send_changes(end)?;
    let mut bytes = Vec::new();
    append_unit(&mut bytes, UnitKind::End, &end.to_le_bytes());
    sender.send(Chunk { bytes, ends_unit: true }, |_| Ok(()))?;
    loop {
        let end = log.backlog().end();
        sender.send_changes(end)?;
        if sender.changes.is_in_memory() && state.role.is_synced(replica) {
            return Ok(sender.changes.into_backlog_reader());
        } else if sender.channel.is_closed() {
            return Err(io::ErrorKind::BrokenPipe.into());
        } else if log.backlog().end() == end {
            thread::sleep(POLL);
        }
    }
}

fn too_slow() -> io::Error {
    io::Error::other("the changes during its full sync fit neither repl-buffer-limit nor the disk")
}

struct Sender<'a> {
    state: &'a ServerState,
    channel: mpsc::Sender<Chunk>,
    changes: SpoolingReader,
}

impl Sender<'_> {
    fn send_values(&mut self, keys: Vec<SnapshotKeys>, format: u32) -> io::Result<()> {
        let keyspace = &self.state.store.keyspace;
        let pinned_before = keyspace.pinned_bytes();
        let check_stall = |stalled| {
            let is_pinning = keyspace.pinned_bytes() - pinned_before >= MIN_PINNED_BYTES;
            if is_pinning && stalled > MAX_STALL_WHILE_PINNING {
                return Err(io::Error::other(
                    "its full sync has stalled, and keeps deleted filters in memory",
                ));
            }
            Ok(())
        };
        let mut frames = Vec::new();
        encode_values(keys.into_iter(), format, |kind, unit| {
            append_unit(&mut frames, kind, unit);
            if frames.len() >= SNAPSHOT_BUFFER_BYTES || kind == UnitKind::ValuesEnd {
                self.send(
                    Chunk { bytes: std::mem::take(&mut frames), ends_unit: true },
                    check_stall,
                )?;
            }
            Ok(())
        })
    }

    /// `end` must be the end of a unit.
    fn send_changes(&mut self, end: u64) -> io::Result<()> {
        let next_offset = |changes: &SpoolingReader| changes.next_offset().ok_or_else(too_slow);
        while next_offset(&self.changes)? < end {
            let bytes = self.changes.read(end)?.ok_or_else(too_slow)?;
            let ends_unit = next_offset(&self.changes)? == end;
            self.send(Chunk { bytes, ends_unit }, |_| Ok(()))?;
        }
        Ok(())
    }

    /// While the replica takes nothing, this calls `check_stall` with the time that it has waited.
    fn send(
        &mut self,
        chunk: Chunk,
        check_stall: impl Fn(Duration) -> io::Result<()>,
    ) -> io::Result<()> {
        let clock = self.state.clock();
        let started = clock.instant();
        loop {
            self.changes.spool().ok_or_else(too_slow)?;
            match Handle::current().block_on(timeout(POLL, self.channel.reserve())) {
                Ok(permit) => {
                    return permit.map(|permit| permit.send(chunk)).map_err(io::Error::other);
                }
                Err(_) => check_stall(clock.instant() - started)?,
            }
        }
    }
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
