//! The I/O threads, and which connection runs on which.
//!
//! A connection stays on its thread, so that a request wakes no other. A few times a second the
//! threads' loads are compared, and busy connections move to where there is room.

mod balance;
mod sharing;
mod socket;

use std::future::poll_fn;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::task::Poll;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle};

pub use sharing::{hand_off_thread, yield_to_others};
pub use socket::MovableSocket;

use crate::config::SpareCores;
use crate::state::Client;
use balance::{Transfer, gap_after_move, plan_transfers, threads_beside_clients};
use socket::CURRENT_WORKER;

/// Lua's compiler recurses as deeply as a script nests.
const STACK_BYTES: usize = 8 << 20;
/// How often the loads are compared. The system's figures are too coarse for less.
const ROUND: Duration = Duration::from_millis(200);
/// A connection that works for longer has handed its thread off.
const MAX_COUNTED_TIME: Duration = Duration::from_millis(20);
/// Less load says nothing about how many threads are best.
const MIN_TELLING_LOAD: f64 = 0.5;

#[repr(align(128))]
struct Worker {
    runtime: Handle,
    connections: AtomicUsize,
    /// How long its connections have worked in this round, and those from this machine among them.
    busy_nanoseconds: AtomicU64,
    local_nanoseconds: AtomicU64,
    /// Lets connections skip the lock while there is no transfer.
    is_shedding: AtomicBool,
    transfer: Mutex<Option<Transfer>>,
}

pub struct Workers {
    all: Vec<Worker>,
    /// Only this many, from the first on, are to serve connections.
    in_use: AtomicUsize,
    round: AtomicU64,
    /// Unlike the sum over the workers, this is right while a connection moves.
    connections: AtomicUsize,
}

/// A connection, wherever it runs.
struct Task {
    future: Pin<Box<dyn Future<Output = ()> + Send>>,
    client: Arc<Client>,
    workers: Arc<Workers>,
    worker: usize,
    /// How long it has worked in `round`, and in the round before that.
    busy: Duration,
    busy_before: Duration,
    round: u64,
}

impl Workers {
    /// The threads run until the process ends.
    pub fn start(count: usize) -> io::Result<Arc<Self>> {
        let start = |index| {
            // It has one worker, but only this kind of runtime can change its thread.
            let runtime = Builder::new_multi_thread()
                .worker_threads(1)
                .enable_all()
                .thread_name(format!("mayhold-io-{index}"))
                .thread_stack_size(STACK_BYTES)
                .build()?;
            let worker = Worker {
                runtime: runtime.handle().clone(),
                connections: 0.into(),
                busy_nanoseconds: 0.into(),
                local_nanoseconds: 0.into(),
                is_shedding: false.into(),
                transfer: Mutex::default(),
            };
            std::mem::forget(runtime);
            Ok(worker)
        };
        let all = (0..count).map(start).collect::<io::Result<_>>()?;
        Ok(Arc::new(Self { all, in_use: count.into(), round: 0.into(), connections: 0.into() }))
    }

    /// Runs a connection, at first on the thread that has the fewest.
    pub fn spawn(
        self: &Arc<Self>,
        client: Arc<Client>,
        connection: impl Future<Output = ()> + Send + 'static,
    ) {
        let worker = self.with_fewest_connections();
        self.all[worker].connections.fetch_add(1, Relaxed);
        self.connections.fetch_add(1, Relaxed);
        let (busy, busy_before) = Default::default();
        let future = Box::pin(connection);
        Task { future, client, workers: self.clone(), worker, busy, busy_before, round: 0 }.spawn();
    }

    pub fn are_idle(&self) -> bool {
        self.connections.load(Relaxed) == 0
    }

    /// Compares the threads' loads in each round, for ever.
    pub async fn balance(self: Arc<Self>) {
        let mut spare_cores = SpareCores::default();
        while self.all.len() > 1 {
            tokio::time::sleep(ROUND).await;
            let take = |time: &AtomicU64| time.swap(0, Relaxed) as f64 / ROUND.as_nanos() as f64;
            let loads =
                Vec::from_iter(self.all.iter().map(|worker| take(&worker.busy_nanoseconds)));
            let local: f64 = self.all.iter().map(|worker| take(&worker.local_nanoseconds)).sum();
            let total: f64 = loads.iter().sum();
            let before = self.in_use.load(Relaxed);
            let in_use = match spare_cores.measure() {
                // After a pause, the same clients are likely to come back.
                _ if total < MIN_TELLING_LOAD => before,
                Some(cores) if local > total / 2.0 => {
                    threads_beside_clients(before, self.all.len(), cores)
                }
                _ => self.all.len(),
            };
            self.in_use.store(in_use, Relaxed);
            self.round.fetch_add(1, Relaxed);
            self.all.iter().for_each(|worker| worker.is_shedding.store(false, Relaxed));
            for transfer in plan_transfers(&loads[..in_use]) {
                let worker = &self.all[transfer.from];
                *worker.transfer.lock() = Some(transfer);
                worker.is_shedding.store(true, Relaxed);
            }
        }
    }

    fn with_fewest_connections(&self) -> usize {
        let in_use = 0..self.in_use.load(Relaxed);
        in_use.min_by_key(|&index| self.all[index].connections.load(Relaxed)).unwrap_or(0)
    }
}

impl Task {
    fn spawn(mut self) {
        self.client.io_thread.store(self.worker, Relaxed);
        self.workers.all[self.worker].runtime.clone().spawn(async move {
            self.client.set_waker(poll_fn(|context| Poll::Ready(context.waker().clone())).await);
            let destination = poll_fn(|context| {
                CURRENT_WORKER.set(Some(self.worker));
                let started = Instant::now();
                if self.future.as_mut().poll(context).is_ready() {
                    return Poll::Ready(None);
                }
                self.count(started.elapsed().min(MAX_COUNTED_TIME));
                self.destination().map_or(Poll::Pending, |worker| Poll::Ready(Some(worker)))
            });
            if let Some(destination) = destination.await {
                self.workers.all[destination].connections.fetch_add(1, Relaxed);
                self.workers.all[self.worker].connections.fetch_sub(1, Relaxed);
                self.worker = destination;
                self.spawn();
            }
        });
    }

    fn count(&mut self, time: Duration) {
        let round = self.workers.round.load(Relaxed);
        if round != self.round {
            let busy = std::mem::take(&mut self.busy);
            self.busy_before = if round == self.round + 1 { busy } else { Duration::ZERO };
            self.round = round;
        }
        self.busy += time;
        let worker = &self.workers.all[self.worker];
        worker.busy_nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
        if self.client.peer.remote.is_local() {
            worker.local_nanoseconds.fetch_add(time.as_nanos() as u64, Relaxed);
        }
    }

    /// The worker to which the connection should move now, if any.
    fn destination(&mut self) -> Option<usize> {
        if self.worker >= self.workers.in_use.load(Relaxed) {
            return Some(self.workers.with_fewest_connections());
        }
        let worker = &self.workers.all[self.worker];
        worker.is_shedding.load(Relaxed).then_some(())?;
        // Taking it makes the connection move at most once in a round.
        let load = std::mem::take(&mut self.busy_before).div_duration_f64(ROUND);
        let mut transfer = worker.transfer.lock();
        let transfer = transfer.as_mut()?;
        transfer.gap = gap_after_move(transfer.gap, load)?;
        Some(transfer.to)
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        self.workers.connections.fetch_sub(1, Relaxed);
        self.workers.all[self.worker].connections.fetch_sub(1, Relaxed);
    }
}
