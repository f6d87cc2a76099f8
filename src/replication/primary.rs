//! The primary's side: sending records to replicas, and reading their acks, for which `WAIT` and
//! the replies to writes may wait.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::sync::Notify;
use tokio::time::{MissedTickBehavior, interval, sleep, timeout};
use tracing::{info, warn};

use super::full_sync::send_full_sync;
use super::snapshot_sender::stream_chunks;
use super::{NOT_SYNCED, TICK, describe, until_closing};
use crate::persist::{BacklogReader, UnitKind, append_unit};
use crate::state::{Client, ClientState, ClusterState, Confirmation, ServerState, WriteOffset};

const ACK_BUFFER_BYTES: usize = 512;
/// Dropping a replica takes two. A write waits longer only if etcd answers reads but stores nothing.
const MAX_NODE_TIMEOUTS: u32 = 4;

/// Lets a client's write wake the replicas' links, and a replica's ack wake the clients that wait.
#[derive(Default)]
pub struct ReplicaHub {
    appended: Notify,
    acked: Notify,
}

impl ReplicaHub {
    /// Makes the links send the latest records now, instead of at the next tick.
    pub fn wake_feeders(&self) {
        self.appended.notify_waiters();
    }

    /// Waits until `replicas` replicas have acknowledged `written`, or this server has been
    /// demoted.
    pub async fn until_replicated(
        &self,
        state: &ServerState,
        written: WriteOffset,
        replicas: usize,
    ) {
        loop {
            let acked = self.acked.notified();
            if state.role.count_replicas_with(written).is_none_or(|count| count >= replicas) {
                return;
            }
            let _ = timeout(TICK, acked).await;
        }
    }

    /// Makes the clients that wait for replicas look again.
    pub fn wake_clients(&self) {
        self.acked.notify_waiters();
    }

    /// Waits until the replicas that a reply waits for have `written`. Returns false if that cannot
    /// be expected any more.
    pub async fn until_confirmed(
        &self,
        state: &ServerState,
        client: &Client,
        written: WriteOffset,
    ) -> bool {
        let started = state.clock().instant();
        let is_hopeless = || {
            let config = state.config();
            let limit = Duration::from_millis(config.min_replicas_timeout);
            let waited = state.clock().instant() - started;
            let node_timeout = Duration::from_millis(config.cluster_node_timeout);
            (config.min_replicas_to_ack > 0 && waited >= limit)
                || (state.cluster.is_some() && waited >= node_timeout * MAX_NODE_TIMEOUTS)
                || state.cluster.as_ref().is_some_and(ClusterState::is_past_deadline)
                || client.state() == ClientState::Closing
        };
        let mut has_waited = false;
        loop {
            let acked = self.acked.notified();
            match state.role.confirmation(written) {
                Confirmation::Pending if !(has_waited && is_hopeless()) => {}
                outcome => return outcome == Confirmation::Confirmed,
            }
            let _ = timeout(TICK, acked).await;
            has_waited = true;
        }
    }

    /// Serves a replica until the link ends. Call it from the client's own task, which is woken
    /// when the client is closed.
    pub async fn feed(
        &self,
        state: &Arc<ServerState>,
        client: &Arc<Client>,
        backlog_reader: Option<BacklogReader>,
        stream: impl AsyncRead + AsyncWrite,
    ) {
        let remote = &client.peer.remote;
        info!(
            "the replica at {remote} {}",
            if backlog_reader.is_some() { "resumes" } else { "gets a snapshot" }
        );
        let (reader, writer) = tokio::io::split(stream);
        let feeder = Feeder { hub: self, state, writer, buffer: Vec::new() };
        tokio::select! {
            biased;
            () = until_closing(client) => info!("closing the link to the replica at {remote}"),
            Err(error) = self.read_acks(state, client, reader) => warn!("lost the replica at {remote}: {}", describe(&error)),
            Err(error) = feeder.run(client, backlog_reader) => warn!("dropping the replica at {remote}: {}", describe(&error)),
        }
    }

    async fn read_acks(
        &self,
        state: &ServerState,
        client: &Client,
        reader: impl AsyncRead + Unpin,
    ) -> io::Result<()> {
        let mut reader = BufReader::with_capacity(ACK_BUFFER_BYTES, reader);
        loop {
            let limit = Duration::from_secs(state.config().repl_timeout);
            let ack = timeout(limit, reader.read_u64_le()).await;
            let offset =
                ack.map_err(|_| io::Error::other("it has been silent for repl-timeout"))??;
            state.role.record_ack(client, Some(offset).filter(|&offset| offset != NOT_SYNCED));
            self.acked.notify_waiters();
        }
    }
}

fn too_slow() -> io::Error {
    io::Error::other(
        "it is further behind than repl-buffer-limit, or this server is no longer a primary",
    )
}

/// The sending half of one replica's link.
struct Feeder<'a, W> {
    hub: &'a ReplicaHub,
    state: &'a Arc<ServerState>,
    writer: W,
    buffer: Vec<u8>,
}

impl<W: AsyncWrite + Unpin> Feeder<'_, W> {
    async fn run(
        mut self,
        client: &Arc<Client>,
        backlog_reader: Option<BacklogReader>,
    ) -> io::Result<()> {
        let backlog_reader = match backlog_reader {
            Some(backlog_reader) => backlog_reader,
            None => self.run_full_sync(client.clone()).await?,
        };
        // Adds of duplicates wake this loop without sending anything. So the heartbeat has a timer
        // of its own, which a wake-up does not restart.
        let mut heartbeat = interval(TICK);
        heartbeat.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let appended = self.hub.appended.notified();
            let end = self.state.store.log.backlog().end();
            self.send_records(&backlog_reader, end).await?;
            tokio::select! {
                biased;
                _ = heartbeat.tick() => {
                    self.state.role.probe();
                    self.send_unit(UnitKind::Changes, &[]).await?;
                }
                () = appended => {}
            }
        }
    }

    async fn run_full_sync(&mut self, client: Arc<Client>) -> io::Result<BacklogReader> {
        let state = self.state.clone();
        // `read_acks` notices a replica that has stopped.
        stream_chunks(&mut self.writer, Duration::MAX, move |channel| {
            send_full_sync(&state, &client, channel)
        })
        .await
    }

    /// `end` must be the end of a unit.
    async fn send_records(&mut self, backlog_reader: &BacklogReader, end: u64) -> io::Result<()> {
        let sending = async {
            loop {
                backlog_reader.read(end, &mut self.buffer).ok_or_else(too_slow)?;
                if self.buffer.is_empty() {
                    return self.writer.flush().await;
                }
                self.writer.write_all(&self.buffer).await?;
            }
        };
        let dropped = async {
            while backlog_reader.next_offset().is_some() {
                sleep(TICK).await;
            }
        };
        tokio::select! {
            biased;
            sent = sending => sent,
            () = dropped => Err(too_slow()),
        }
    }

    async fn send_unit(&mut self, kind: UnitKind, unit: &[u8]) -> io::Result<()> {
        self.buffer.clear();
        append_unit(&mut self.buffer, kind, unit);
        self.writer.write_all(&self.buffer).await?;
        self.writer.flush().await
    }
}
