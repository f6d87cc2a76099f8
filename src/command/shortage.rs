//! Turns the bare `OOM` error into one that says what did not fit.

use super::context::Context;
use super::errors::{self, Error, truncated_text};
use crate::memory::Shortage;

/// Returns `error`, with its cause if it is the bare `OOM`. `key` is for the server log.
#[cold]
pub fn explain_shortage(context: &mut Context<'_, '_>, key: &[u8], error: Error) -> Error {
    let shortage = context.charges().take_shortage();
    if error != errors::OUT_OF_MEMORY {
        return error;
    }
    let budget = context.state.store.keyspace.budget();
    let cause = match shortage {
        Some(Shortage::Disk { bytes, room }) => {
            return Error::writes_refused(format_args!(
                "this change needs {bytes} bytes, and the disk leaves {room}"
            ));
        }
        Some(Shortage::Machine { what, bytes }) => {
            format!(
                "{what} needs {bytes} bytes, and the machine's memory leaves {}",
                budget.machine_free()
            )
        }
        Some(Shortage::Memory { what, bytes }) => {
            let lost = match budget.fragmentation() {
                0 => String::new(),
                lost => format!(", after {lost} that lie in gaps between filters"),
            };
            format!("{what} needs {bytes} bytes, and 'maxmemory' leaves {}{lost}", budget.free())
        }
        None => "the filter needs more memory than the system can allocate".into(),
    };
    let db = context.session.db;
    context.state.shortages.note(|| format!("{:?} in db {db}: {cause}", truncated_text(key)));
    // Redis's text is kept where it is true.
    if budget.used() > budget.limit() { error } else { Error::new(format!("OOM {cause}")) }
}
