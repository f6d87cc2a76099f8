//! How a connection lets the others of its thread go on.

use std::future::poll_fn;
use std::sync::mpsc;
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::task::{block_in_place, yield_now};

/// If the system refuses a new thread, the old one keeps its connections.
const HAND_OFF_TIMEOUT: Duration = Duration::from_millis(100);

/// Moves this I/O thread's other connections to another thread, so that the current task may go on
/// for long without awaiting. The task rejoins them when it next awaits.
///
/// The others move, and not the long work, because a script is known to be long only once it runs.
pub fn hand_off_thread() {
    let Ok(runtime) = Handle::try_current() else { return };
    if runtime.runtime_flavor() == RuntimeFlavor::MultiThread {
        // `block_in_place` offers the runtime to another thread, and takes it back at the end only
        // if none has accepted. A task that has run proves that one has.
        block_in_place(|| {
            let (has_run, wait) = mpsc::channel();
            runtime.spawn(async move { has_run.send(()) });
            let _ = wait.recv_timeout(HAND_OFF_TIMEOUT);
        });
    }
}

/// Lets every connection of this thread that has input take its turn first.
pub async fn yield_to_others() {
    // Tokio polls the sockets here, but then runs this task ahead of those that have become ready.
    yield_now().await;
    // A task that wakes itself goes to the back of the queue.
    let mut has_waited = false;
    poll_fn(|context| {
        if std::mem::replace(&mut has_waited, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await
}
