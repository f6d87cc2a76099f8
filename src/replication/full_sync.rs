//! A full sync: the primary streams a snapshot, and the replica writes it to a file.
//!
//! The stream is the units of all values, then the changes that were logged meanwhile, then an
//! `End` unit with the offset at which the live stream of records starts.

use std::io::{self, Read};
use std::thread;

use tokio::sync::mpsc;

use super::snapshot_sender::{Chunk, POLL, SnapshotSender};
use crate::persist::{BacklogReader, IncomingSnapshot, Store, UnitBuffer, UnitKind};
use crate::state::{Client, ServerState};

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
    let mut sender = SnapshotSender::new(state, channel, backlog_reader)?;
    sender.send_values(keys, state.role.format_of(replica))?;
    let end = sender.send_changes_to_now()?;
    sender.send_unit(UnitKind::End, &end.to_le_bytes())?;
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
