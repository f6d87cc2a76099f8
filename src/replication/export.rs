//! The source's end of a move of slots.
//!
//! The stream is like a full sync's: the values of the moving slots, the changes, and an `End` unit.
//! The changes are those of all slots. The target picks its own, which spares the busy source from
//! decoding them.
//!
//! Much may still lie in the sockets or wait for the target's disk when the source has sent it all.
//! So the source asks for acks, as Redis does with `REPLCONF GETACK`. The target acks with one byte
//! once it and its replicas have everything before the request. The source holds the slots'
//! commands only after a quick ack, or after many slow ones.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};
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
const ACK_REQUEST_INTERVAL: Duration = Duration::from_millis(20);
const QUICK_ACK: Duration = Duration::from_millis(200);
/// After this many slow acks, a longer hold is better than a move that never ends.
const MAX_SLOW_ACKS: u32 = 20;

/// Call it from the client's own task, which is woken when the client is closed.
pub async fn send_export(
    state: &Arc<ServerState>,
    client: &Client,
    wanted: Move,
    stream: &mut (impl AsyncRead + AsyncWrite + Unpin),
) -> io::Result<()> {
    let (id, target) = (wanted.id, wanted.to.clone());
    let stall_limit = Duration::from_secs(state.config().repl_timeout);
    let (mut reader, mut writer) = tokio::io::split(stream);
    let acks = Arc::new(AtomicU64::new(0));
    let (shared, shared_acks) = (state.clone(), acks.clone());
    let produce = move |channel| {
        let inbox = &cluster(&shared).inbox;
        if !inbox.begin_export(id) {
            return Err(io::Error::other("an earlier transfer has not ended yet"));
        }
        let outcome = send_slots(&shared, &wanted, channel, &shared_acks);
        inbox.set_export(None);
        outcome
    };
    let ended = async {
        while is_wanted(state, id) {
            sleep(TICK).await;
        }
    };
    let is_sent = AtomicBool::new(false);
    let sending = async {
        stream_chunks(&mut writer, stall_limit, produce).await?;
        is_sent.store(true, Relaxed);
        Ok(())
    };
    // The target closes first. An ack that met a closed socket would reset the connection, and
    // discard the last changes. If the target has gone too early, the next write fails.
    let counting = async {
        while reader.read_u8().await.is_ok() {
            acks.fetch_add(1, Relaxed);
        }
        io::Result::Ok(())
    };
    let outcome = tokio::select! {
        biased;
        outcome = async { tokio::try_join!(sending, counting) } => outcome.map(|_| ()),
        () = until_closing(client) => Err(io::Error::other("this server has closed the connection")),
        () = ended => Err(cancelled()),
    };
    // Once everything is sent, it does not matter how the wait for the target's close ended.
    if is_sent.load(Relaxed) {
        return Ok(());
    }
    outcome.inspect_err(|error| warn!("cannot send slots to {target}: {}", describe(error)))
}

fn send_slots(
    state: &ServerState,
    wanted: &Move,
    channel: mpsc::Sender<Chunk>,
    acks: &AtomicU64,
) -> io::Result<()> {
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
    let mut requests = AckRequests::new(state.clock().instant());
    let stall_limit = Duration::from_secs(state.config().repl_timeout);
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
        let now = state.clock().instant();
        if requests.advance(acks.load(Relaxed), now) {
            sender.send_unit(UnitKind::ValuesEnd, &[])?;
        } else if requests.awaits_ack && now > requests.sent_at + stall_limit {
            // Writes would not reveal a frozen target: the sockets' buffers hold hours of heartbeats.
            return Err(io::Error::other("it has confirmed nothing for repl-timeout"));
        }
        // The slots' clients would have to wait for long work that is under way.
        let may_hold =
            is_caught_up && requests.is_target_quick && !state.store.keyspace.has_long_hold();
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

/// A `ValuesEnd` unit serves as the request, so the first comes with the values. The next is sent
/// only after its ack.
struct AckRequests {
    sent: u64,
    sent_at: Instant,
    awaits_ack: bool,
    slow_acks: u32,
    is_target_quick: bool,
}

impl AckRequests {
    fn new(now: Instant) -> Self {
        Self { sent: 1, sent_at: now, awaits_ack: true, slow_acks: 0, is_target_quick: false }
    }

    /// Takes the number of acks so far, and returns whether to send another request now.
    fn advance(&mut self, acks: u64, now: Instant) -> bool {
        let is_late = now > self.sent_at + QUICK_ACK;
        if self.awaits_ack && acks >= self.sent {
            self.awaits_ack = false;
            self.slow_acks += u32::from(is_late);
            self.is_target_quick = !is_late || self.slow_acks > MAX_SLOW_ACKS;
        } else if self.awaits_ack && is_late {
            self.is_target_quick = false;
        } else if !self.awaits_ack && now >= self.sent_at + ACK_REQUEST_INTERVAL {
            (self.sent, self.sent_at, self.awaits_ack) = (self.sent + 1, now, true);
            return true;
        }
        false
    }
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_quick_only_while_its_acks_are() {
        let start = Instant::now();
        let mut requests = AckRequests::new(start);
        let mut at = |milliseconds, acks| {
            let sends = requests.advance(acks, start + Duration::from_millis(milliseconds));
            (sends, requests.is_target_quick)
        };
        assert_eq!(
            [at(100, 0), at(300, 1), at(305, 1)],
            [(false, false), (false, false), (true, false)]
        );
        assert_eq!(
            [at(310, 2), at(315, 2), at(325, 2)],
            [(false, true), (false, true), (true, true)]
        );
        assert_eq!([at(525, 2), at(526, 2)], [(false, true), (false, false)]);
        // In each round, the first call takes a late ack, and the second sends the next request.
        let slow = (3..30).map(|acks| (at(acks * 1000, acks), at(acks * 1000, acks)).0);
        assert_eq!(slow.filter(|(_, is_quick)| !is_quick).count(), MAX_SLOW_ACKS as usize - 1);
    }
}
