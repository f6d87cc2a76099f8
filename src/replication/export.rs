//! The source's end of a move of slots.
//!
//! The stream is like a full sync's: the values of the moving slots, the changes, and an `End` unit.
//! The changes are those of all slots. The target picks its own, which spares the busy source from
//! decoding them.
//!
//! Much may still lie in the sockets or wait for the target's disk when the source has sent it all.
//! So the source sends *checkpoints*, which the target answers with a byte once it and its replicas
//! have everything before. The slots are held once an answer comes quickly, or many have been slow.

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
const CHECKPOINT_INTERVAL: Duration = Duration::from_millis(20);
const QUICK_ANSWER: Duration = Duration::from_millis(200);
/// After this many slow answers, a longer hold is better than a move that never ends.
const MAX_SLOW_ANSWERS: u32 = 20;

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
    let answers = Arc::new(AtomicU64::new(0));
    let (shared, shared_answers) = (state.clone(), answers.clone());
    let produce = move |channel| {
        let inbox = &cluster(&shared).inbox;
        if !inbox.begin_export(id) {
            return Err(io::Error::other("an earlier transfer has not ended yet"));
        }
        let outcome = send_slots(&shared, &wanted, channel, &shared_answers);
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
    // The target closes first. An answer that met a closed socket would reset the connection, and
    // discard the last changes. If the target has gone too early, the next write fails.
    let counting = async {
        while reader.read_u8().await.is_ok() {
            answers.fetch_add(1, Relaxed);
        }
        io::Result::Ok(())
    };
    let outcome = tokio::select! {
        biased;
        outcome = async { tokio::try_join!(sending, counting) } => outcome.map(|_| ()),
        () = until_closing(client) => Err(io::Error::other("this server has closed the connection")),
        () = ended => Err(cancelled()),
    };
    if is_sent.load(Relaxed) {
        return Ok(());
    }
    outcome.inspect_err(|error| warn!("cannot send slots to {target}: {}", describe(error)))
}

fn send_slots(
    state: &ServerState,
    wanted: &Move,
    channel: mpsc::Sender<Chunk>,
    answers: &AtomicU64,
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
    let mut checkpoints = Checkpoints::new(state.clock().instant());
    let patience = Duration::from_secs(state.config().repl_timeout);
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
        if checkpoints.advance(answers.load(Relaxed), now) {
            sender.send_unit(UnitKind::ValuesEnd, &[])?;
        } else if checkpoints.is_open && now > checkpoints.sent_at + patience {
            // The sockets would take the heartbeats for a frozen target for hours.
            return Err(io::Error::other("it has confirmed nothing for repl-timeout"));
        }
        // The slots' clients would have to wait for long work that is under way.
        let may_hold =
            is_caught_up && checkpoints.is_target_quick && !state.store.keyspace.has_long_hold();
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

/// A checkpoint is a `ValuesEnd` unit, so the first comes with the values. One is open at a time.
struct Checkpoints {
    sent: u64,
    sent_at: Instant,
    is_open: bool,
    slow_answers: u32,
    is_target_quick: bool,
}

impl Checkpoints {
    fn new(now: Instant) -> Self {
        Self { sent: 1, sent_at: now, is_open: true, slow_answers: 0, is_target_quick: false }
    }

    /// Takes the number of answers so far, and returns whether to send another checkpoint now.
    fn advance(&mut self, answers: u64, now: Instant) -> bool {
        let is_late = now > self.sent_at + QUICK_ANSWER;
        if self.is_open && answers >= self.sent {
            self.is_open = false;
            self.slow_answers += u32::from(is_late);
            self.is_target_quick = !is_late || self.slow_answers > MAX_SLOW_ANSWERS;
        } else if self.is_open && is_late {
            self.is_target_quick = false;
        } else if !self.is_open && now >= self.sent_at + CHECKPOINT_INTERVAL {
            (self.sent, self.sent_at, self.is_open) = (self.sent + 1, now, true);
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
    fn a_target_is_quick_only_while_its_answers_are() {
        let start = Instant::now();
        let mut checkpoints = Checkpoints::new(start);
        let mut at = |milliseconds, answers| {
            let sends = checkpoints.advance(answers, start + Duration::from_millis(milliseconds));
            (sends, checkpoints.is_target_quick)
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
        let slow =
            (3..30).map(|answers| (at(answers * 1000, answers), at(answers * 1000, answers)).0);
        assert_eq!(slow.filter(|(_, is_quick)| !is_quick).count(), MAX_SLOW_ANSWERS as usize - 1);
    }
}
