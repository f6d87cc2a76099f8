//! The I/O threads.

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, mpsc};
use std::task::Poll;
use std::time::Duration;

use tokio::runtime::{Builder, Handle, RuntimeFlavor};
use tokio::task::{block_in_place, yield_now};

/// Lua's compiler recurses as deeply as a script nests.
const STACK_BYTES: usize = 8 << 20;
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

struct Worker {
    runtime: Handle,
    /// Each of the worker's connections holds a clone, so the reference count is the number of its
    /// connections.
    load: Arc<()>,
}

pub struct Workers(Vec<Worker>);

impl Workers {
    /// The threads run until the process ends.
    pub fn start(count: usize) -> io::Result<Self> {
        let start = |index| {
            // It has one worker, but only this kind of runtime can change its thread.
            let runtime = Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .thread_name(format!("mayhold-io-{index}"))
                .thread_stack_size(STACK_BYTES)
                .build()?;
            let worker = Worker { runtime: runtime.handle().clone(), load: Arc::default() };
            std::mem::forget(runtime);
            Ok(worker)
        };
        (0..count).map(start).collect::<io::Result<_>>().map(Self)
    }

    /// Runs a connection on the thread that has the fewest connections.
    pub fn spawn(&self, connection: impl Future<Output = ()> + Send + 'static) {
        if let Some(worker) = self.0.iter().min_by_key(|worker| Arc::strong_count(&worker.load)) {
            let load = worker.load.clone();
            worker.runtime.spawn(async move {
                connection.await;
                drop(load);
            });
        }
    }

    pub fn are_idle(&self) -> bool {
        self.0.iter().all(|worker| Arc::strong_count(&worker.load) == 1)
    }
}
