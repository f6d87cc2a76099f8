//! Streaming a snapshot to a socket, for a replica's full sync and for a backup.
//!
//! A blocking thread encodes the values and then the changes that were logged meanwhile. The
//! connection's task writes them, with heartbeats while there is nothing to write.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::TICK;
use crate::keyspace::{LockMode, ShardGuard, ShardSet, SnapshotKeys, WriteEffects};
use crate::persist::{
    BacklogReader, SNAPSHOT_BUFFER_BYTES, SpoolingReader, UnitKind, append_unit, encode_values,
};
use crate::state::ServerState;

/// How often the sender looks at the backlog while it has nothing else to do.
pub const POLL: Duration = Duration::from_millis(5);
/// A snapshot keeps the values that it has not sent, even if they are deleted. So a receiver that
/// takes nothing for this long is dropped, if that may free at least [`MIN_PINNED_BYTES`].
const MAX_STALL_WHILE_PINNING: Duration = Duration::from_secs(5);
const MIN_PINNED_BYTES: u64 = 1 << 20;

/// Bytes for the socket.
pub struct Chunk {
    bytes: Vec<u8>,
    /// Whether a heartbeat may follow.
    ends_unit: bool,
}

/// Runs `produce` on a blocking thread, and writes its chunks until it returns. It fails if the
/// socket takes no chunk within `stall_limit`.
pub async fn stream_chunks<T: Send + 'static>(
    writer: &mut (impl AsyncWrite + Unpin),
    stall_limit: Duration,
    produce: impl FnOnce(mpsc::Sender<Chunk>) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    let (channel, mut chunks) = mpsc::channel(2);
    let producer = spawn_blocking(move || produce(channel));
    let forwarding = async {
        let mut is_between_units = true;
        loop {
            let chunk = match timeout(TICK, chunks.recv()).await {
                Ok(Some(chunk)) => chunk,
                Ok(None) => return Ok(()),
                Err(_) if is_between_units => Chunk::of_unit(UnitKind::Changes, &[]),
                Err(_) => continue,
            };
            let writing = async {
                writer.write_all(&chunk.bytes).await?;
                writer.flush().await
            };
            let stalled = |_| io::Error::other("it has taken nothing for repl-timeout");
            timeout(stall_limit, writing).await.map_err(stalled)??;
            is_between_units = chunk.ends_unit;
        }
    };
    tokio::try_join!(async { producer.await? }, forwarding).map(|(produced, ())| produced)
}

impl Chunk {
    fn of_unit(kind: UnitKind, unit: &[u8]) -> Self {
        let mut bytes = Vec::new();
        append_unit(&mut bytes, kind, unit);
        Self { bytes, ends_unit: true }
    }
}

fn changes_lost() -> io::Error {
    io::Error::other(
        "the changes during its snapshot fit neither repl-buffer-limit nor the disk, or this server's role or data were replaced",
    )
}

/// Its methods block.
pub struct SnapshotSender<'a> {
    state: &'a ServerState,
    pub channel: mpsc::Sender<Chunk>,
    pub changes: SpoolingReader,
}

impl<'a> SnapshotSender<'a> {
    /// `backlog_reader` must begin at the instant at which the keys were collected.
    pub fn new(
        state: &'a ServerState,
        channel: mpsc::Sender<Chunk>,
        backlog_reader: Option<BacklogReader>,
    ) -> io::Result<Self> {
        let changes = state.store.spooling_reader(backlog_reader.ok_or_else(changes_lost)?);
        Ok(Self { state, channel, changes })
    }

    pub fn send_values(&mut self, keys: Vec<SnapshotKeys>, format: u32) -> io::Result<()> {
        let keyspace = &self.state.store.keyspace;
        let pinned_before = keyspace.pinned_bytes();
        let check_stall = |stalled| {
            let is_pinning = keyspace.pinned_bytes() - pinned_before >= MIN_PINNED_BYTES;
            if is_pinning && stalled > MAX_STALL_WHILE_PINNING {
                return Err(io::Error::other(
                    "its snapshot has stalled, and keeps deleted filters in memory",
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

    /// Sends the changes that make the values consistent, and returns the offset of their end.
    pub fn send_changes_to_now(&mut self) -> io::Result<u64> {
        let store = &self.state.store;
        let end = {
            // A transaction that is under way may have set bits that were copied, so it must finish.
            let effects = &mut WriteEffects::default();
            let _no_writers =
                ShardGuard::lock(&store.keyspace, ShardSet::ALL, LockMode::Read, effects);
            store.log.backlog().end()
        };
        self.send_changes(end).map(|()| end)
    }

    /// `end` must be the end of a unit.
    pub fn send_changes(&mut self, end: u64) -> io::Result<()> {
        let next_offset = |changes: &SpoolingReader| changes.next_offset().ok_or_else(changes_lost);
        while next_offset(&self.changes)? < end {
            let bytes = self.changes.read(end)?.ok_or_else(changes_lost)?;
            let ends_unit = next_offset(&self.changes)? == end;
            self.send(Chunk { bytes, ends_unit }, |_| Ok(()))?;
        }
        Ok(())
    }

    pub fn send_unit(&mut self, kind: UnitKind, unit: &[u8]) -> io::Result<()> {
        self.send(Chunk::of_unit(kind, unit), |_| Ok(()))
    }

    /// While the receiver takes nothing, this calls `check_stall` with the time that it has waited.
    fn send(
        &mut self,
        chunk: Chunk,
        check_stall: impl Fn(Duration) -> io::Result<()>,
    ) -> io::Result<()> {
        let clock = self.state.clock();
        let started = clock.instant();
        loop {
            self.changes.spool().ok_or_else(changes_lost)?;
            match Handle::current().block_on(timeout(POLL, self.channel.reserve())) {
                Ok(permit) => {
                    return permit.map(|permit| permit.send(chunk)).map_err(io::Error::other);
                }
                Err(_) => check_stall(clock.instant() - started)?,
            }
        }
    }
}
