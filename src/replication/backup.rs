//! Sending a backup, from a primary or a replica.
//!
//! It is a full sync that stops at the snapshot's end. Its client is never registered as a replica,
//! so it counts for nothing that replicas count for, and does not hold back new kinds of values.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncWrite, AsyncWriteExt};
use tokio::sync::mpsc;
use tracing::{info, warn};

use super::snapshot_sender::{Chunk, SnapshotSender, stream_chunks};
use super::{describe, until_closing};
use crate::persist::{BacklogReader, FORMAT_VERSION, UnitKind, backup_header};
use crate::state::{Client, ClusterState, Permit, ServerState};

/// Call it from the client's own task, which is woken when the client is closed.
pub async fn send_backup(
    state: &Arc<ServerState>,
    client: &Client,
    permit: Permit,
    stream: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let started = Instant::now();
    let stall_limit = Duration::from_secs(state.config().repl_timeout);
    let state = state.clone();
    let produce = move |channel| {
        let outcome = send_snapshot(&state, channel);
        state.with_all_shards_locked(|_| state.store.log.stop_feeding_if_unused());
        drop(permit);
        outcome
    };
    let sending = async {
        stream.write_all(&backup_header()).await?;
        stream_chunks(stream, stall_limit, produce).await
    };
    let outcome = tokio::select! {
        biased;
        () = until_closing(client) => Err(io::Error::other("this server has closed the connection")),
        outcome = sending => outcome,
    };
    let remote = &client.peer.remote;
    match &outcome {
        Ok(()) => info!("sent a backup to {remote} in {:.3?}", started.elapsed()),
        Err(error) => warn!("the backup to {remote} has failed: {}", describe(error)),
    }
    outcome
}

fn send_snapshot(state: &ServerState, channel: mpsc::Sender<Chunk>) -> io::Result<()> {
    let ServerState { store, role, .. } = state;
    let ((backlog_reader, origin, was_loading), keys) = store.collect_keys(|| {
        let mut origin = Vec::new();
        store.keyspace.redis_origin().records().for_each(|record| record.encode(&mut origin));
        (BacklogReader::for_backup(&store.log), origin, role.is_loading())
    });
    let mut sender = SnapshotSender::new(state, channel, Some(backlog_reader))?;
    // A replica's keys are not its primary's while it waits for a full sync.
    let require_data = |is_loading| {
        if is_loading { Err(io::Error::other("this replica needs a full sync")) } else { Ok(()) }
    };
    require_data(was_loading)?;
    sender.send_values(keys, FORMAT_VERSION)?;
    if !origin.is_empty() {
        sender.send_unit(UnitKind::Changes, &origin)?;
    }
    sender.send_changes_to_now()?;
    require_data(role.is_loading())?;
    if state.cluster.as_ref().is_some_and(ClusterState::is_receiving_slots) {
        return Err(io::Error::other("slots have begun to move to this shard"));
    }
    sender.send_unit(UnitKind::End, &[])
}
