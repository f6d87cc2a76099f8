//! The source's end of a move of slots.
//!
//! The stream is like a full sync's: the values of the moving slots, the changes, and an `End` unit.
//! The changes are those of all slots. The target picks its own, which spares the busy source from
//! decoding them.

use std::sync::Arc;
use std::time::Duration;
use std::{io, thread};

use tokio::io::AsyncWrite;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tracing::warn;

use super::snapshot_sender::{Chunk, POLL, SnapshotSender, stream_chunks};
use super::{TICK, describe, until_closing};
use crate::persist::{BacklogReader, FORMAT_VERSION, UnitKind};
use crate::slot::key_slot;
use crate::state::{Client, ClusterState, ServerState};
use crate::topology::{ExportStage, Move};

/// With fewer unsent changes than this, the slots may be held.
const CAUGHT_UP_BYTES: u64 = 1 << 20;

/// Call it from the client's own task, which is woken when the client is closed.
pub async fn send_export(
    state: &Arc<ServerState>,
    client: &Client,
    wanted: Move,
    stream: &mut (impl AsyncWrite + Unpin),
) -> io::Result<()> {
    let (id, target) = (wanted.id, wanted.to.clone());
    let stall_limit = Duration::from_secs(state.config().repl_timeout);
    let shared = state.clone();
    let produce = move |channel| {
        let inbox = &cluster(&shared).inbox;
        if !inbox.begin_export(id) {
            return Err(io::Error::other("an earlier transfer has not ended yet"));
        }
        let outcome = send_slots(&shared, &wanted, channel);
        inbox.set_export(None);
        outcome
    };
    let ended = async {
        while is_wanted(state, id) {
            sleep(TICK).await;
        }
    };
    let outcome = tokio::select! {
        biased;
        outcome = stream_chunks(stream, stall_limit, produce) => outcome,
        () = until_closing(client) => Err(io::Error::other("this server has closed the connection")),
        () = ended => Err(cancelled()),
    };
    outcome.inspect_err(|error| warn!("cannot send slots to {target}: {}", describe(error)))
}

fn send_slots(state: &ServerState, wanted: &Move, channel: mpsc::Sender<Chunk>) -> io::Result<()> {
    let log = &state.store.log;
    let (backlog_reader, mut keys) = state.store.collect_keys(|| {
        let end = log.backlog().end();
        BacklogReader::new(log, end)
    });
    for batch in &mut keys {
        batch.entries.retain(|(key, _)| wanted.slots.contains(key_slot(key)));
    }
    let mut sender = SnapshotSender::new(state, channel, backlog_reader)?;
    sender.send_values(keys, FORMAT_VERSION)?;
    loop {
        let duty = cluster(state).duty();
        if duty.export.as_ref() != Some(wanted) || sender.channel.is_closed() {
            return Err(cancelled());
        } else if duty.may_end_export {
            break;
        }
        let end = log.backlog().end();
        sender.send_changes(end)?;
        let is_caught_up = log.backlog().end().saturating_sub(end) < CAUGHT_UP_BYTES;
        // The slots' clients would have to wait for long work that is under way.
        let may_hold = is_caught_up && !state.store.keyspace.has_long_hold();
        let stage = if may_hold { ExportStage::CaughtUp } else { ExportStage::Copying };
        cluster(state).inbox.set_export(Some((wanted.id, stage)));
        if is_caught_up {
            thread::sleep(POLL);
        }
    }
    // Commands that passed the gate before the hold began must end first, even those that only read.
    state.with_all_shards_locked(|_| {});
    sender.send_changes_to_now()?;
    sender.send_unit(UnitKind::End, &[])
}

fn is_wanted(state: &ServerState, id: u64) -> bool {
    cluster(state).duty().export.as_ref().is_some_and(|wanted| wanted.id == id)
}

fn cluster(state: &ServerState) -> &ClusterState {
    state.cluster.as_ref().expect("only a node of a cluster has a move")
}

fn cancelled() -> io::Error {
    io::Error::other("the move has been cancelled")
}
