//! Shows that this node runs, and tells the agent what has changed in etcd.
//!
//! All of it is only a hint: the agent also reads the topology regularly, and no promise rests on
//! who is present. So the agent is left to report that etcd cannot be reached.

use std::collections::BTreeSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};
use std::{io, thread};

use parking_lot::Mutex;
use tracing::debug;

use super::etcd::Etcd;

const WATCH_RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Default)]
pub struct Presence {
    has_changed: AtomicBool,
    run_ids: Mutex<BTreeSet<String>>,
}

impl Presence {
    pub fn start(
        etcd: Arc<Etcd>,
        run_id: String,
        timeout: Duration,
        on_news: impl Fn() + Clone + Send + 'static,
    ) -> io::Result<Arc<Self>> {
        let presence = Arc::<Self>::default();
        let (changed, changes) = mpsc::sync_channel(1);
        let (watcher, client, wake) = (presence.clone(), etcd.clone(), on_news.clone());
        thread::Builder::new().name("mayhold-watch".into()).spawn(move || {
            loop {
                let outcome = client.watch(|| {
                    watcher.has_changed.store(true, Relaxed);
                    let _ = changed.try_send(());
                    wake();
                });
                if let Err(error) = outcome {
                    debug!("cannot watch etcd: {error}");
                    thread::sleep(WATCH_RETRY_PAUSE);
                }
            }
        })?;
        let keeper = presence.clone();
        let keep = move || keeper.keep_current(&etcd, &run_id, timeout / 3, &changes, on_news);
        thread::Builder::new().name("mayhold-lease".into()).spawn(keep)?;
        Ok(presence)
    }

    /// Whether anything has changed in etcd since the last call.
    pub fn take_change(&self) -> bool {
        self.has_changed.swap(false, Relaxed)
    }

    pub fn run_ids(&self) -> BTreeSet<String> {
        self.run_ids.lock().clone()
    }

    fn keep_current(
        &self,
        etcd: &Etcd,
        run_id: &str,
        interval: Duration,
        changes: &mpsc::Receiver<()>,
        on_news: impl Fn(),
    ) {
        let (mut renewal_due, mut is_stale) = (Instant::now(), true);
        loop {
            if Instant::now() >= renewal_due {
                let outcome = etcd.stay_present(run_id);
                let outcome =
                    outcome.inspect_err(|error| debug!("cannot renew the lease: {error}"));
                renewal_due =
                    Instant::now() + if outcome.is_ok() { interval } else { interval / 4 };
            }
            if is_stale && let Ok(run_ids) = etcd.present() {
                *self.run_ids.lock() = run_ids;
                is_stale = false;
                on_news();
            }
            is_stale |=
                changes.recv_timeout(renewal_due.saturating_duration_since(Instant::now())).is_ok();
        }
    }
}
