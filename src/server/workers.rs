//! The I/O threads.

use std::io;
use std::sync::Arc;

use tokio::runtime::{Builder, Handle, Runtime};

/// Lua's compiler recurses as deeply as a script nests.
const STACK_BYTES: usize = 8 << 20;

pub fn runtime() -> io::Result<Runtime> {
    Builder::new_current_thread().enable_all().thread_name("mayhold-disk").build()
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
            let runtime = runtime()?;
            let worker = Worker { runtime: runtime.handle().clone(), load: Arc::default() };
            let thread = std::thread::Builder::new().name(format!("mayhold-io-{index}"));
            thread
                .stack_size(STACK_BYTES)
                .spawn(move || runtime.block_on(std::future::pending::<()>()))?;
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
