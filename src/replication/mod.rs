//! The links between a primary and its replicas.
//!
//! A replica connects as a client, and sends `MAYHOLD.ID`, `AUTH` and `MAYHOLD.SYNC`. After its
//! reply, the primary sends the same frames that the files hold: a snapshot if the replica cannot
//! resume, then the units of the log, and an empty unit as a heartbeat at every tick. The replica
//! sends only acks, of 8 bytes each: the offset that it has logged, or [`NOT_SYNCED`].
//!
//! `primary` is the sending side. `replica` is the receiving side: it follows another mayhold with
//! `records`, and a Redis with `redis`. Those two share `epoch`, `handshake` and `socket`.
//! `own_writes` keeps a full sync from discarding the adds of a follower's clients.
//! `full_sync` has both ends of a snapshot, and shares `snapshot_sender` with `backup`. What the two
//! sides know of each other is kept in `state::role`, where commands can read it.
//!
//! In a cluster, `export` and `slot_import` move slots between two primaries in the same frames.

mod backup;
#[cfg(test)]
mod backup_tests;
mod epoch;
mod export;
mod full_sync;
mod handshake;
#[cfg(test)]
mod move_tests;
mod own_writes;
mod primary;
mod records;
mod redis;
mod replica;
mod slot_filter;
mod slot_import;
mod snapshot_sender;
mod socket;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::io;
use std::task::Poll;
use std::time::Duration;

pub use backup::send_backup;
pub use export::send_export;
pub use primary::ReplicaHub;
pub use replica::{check_primary, supervise};
pub use slot_import::import_slots;

use crate::config::with_tls_advice;
use crate::state::{Client, ClientState};

/// The ack of a replica whose full sync is not complete.
const NOT_SYNCED: u64 = u64::MAX;
/// The interval of heartbeats, and how soon either side notices that it must stop.
const TICK: Duration = Duration::from_millis(100);

/// Await it in the client's own task, which is woken when the client is closed.
async fn until_closing(client: &Client) {
    poll_fn(
        |_| if client.state() == ClientState::Closing { Poll::Ready(()) } else { Poll::Pending },
    )
    .await;
}

/// Why a link ended, as a clause in which "it" is the other server.
pub fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
        _ => with_tls_advice(error),
    }
}
