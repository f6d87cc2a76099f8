//! The links between a primary and its replicas.
//!
//! A replica connects as a client, and sends `MAYHOLD.ID`, `AUTH` and `MAYHOLD.SYNC`. From the
//! reply on, the primary sends the frames of the files: a snapshot if the replica cannot resume,
//! then the log's units, and an empty unit at every tick. The replica sends only
//! reports, of 8 bytes each: the offset that it has logged, or [`NOT_SYNCED`].

mod full_sync;
mod link;
mod primary;
mod replica;

use std::io;
use std::time::Duration;

pub use link::check_primary;
pub use primary::ReplicaHub;
pub use replica::supervise;

use crate::config::with_tls_advice;

const NOT_SYNCED: u64 = u64::MAX;
/// The longest that either end stays silent, and how soon it notices that it must stop.
const TICK: Duration = Duration::from_millis(100);

/// Why a link ended, said of its other end.
fn describe(error: &io::Error) -> String {
    match error.kind() {
        io::ErrorKind::UnexpectedEof => "it closed the connection".into(),
        _ => with_tls_advice(error),
    }
}
