//! What a service manager learns of the server: `pidfile`, and the messages for `supervised`.

use std::path::PathBuf;
use std::sync::Arc;
use std::{fs, io, process};

use parking_lot::Mutex;
use sd_notify::NotifyState;
use tracing::warn;

use crate::config::{Config, Supervisor};

/// The pid file is removed when this is dropped.
pub struct Supervision {
    pid_file: Option<PathBuf>,
    pub notifier: Arc<Notifier>,
}

impl Supervision {
    /// Call it once the ports and the directory are taken, so that a second server that fails to
    /// start leaves the first one's file alone.
    pub fn start(config: &Config) -> Self {
        let name = &config.pidfile;
        // As in Redis, this is no reason to stop: the usual path is writable only for root.
        let warn = |error| warn!("cannot write the pidfile {name:?}: {error}");
        let pid_file = (!name.is_empty()).then(|| write_pid_file(config).map_err(warn).ok());
        let is_on = config.supervised != Supervisor::No;
        let notifier = Arc::new(Notifier { is_on, is_ready: false.into() });
        Self { pid_file: pid_file.flatten(), notifier }
    }
}

impl Drop for Supervision {
    fn drop(&mut self) {
        // The path may be /dev/null, which root could remove.
        if let Some(path) = self.pid_file.as_ref().filter(|path| path.is_file()) {
            let _ = fs::remove_file(path);
        }
    }
}

fn write_pid_file(config: &Config) -> io::Result<PathBuf> {
    let path = config.output_path(&config.pidfile)?;
    fs::write(&path, format!("{}\n", process::id()))?;
    Ok(path)
}

/// Sends messages to systemd, if that has started the process and waits for them.
pub struct Notifier {
    is_on: bool,
    /// A reload ends with `READY=1`, which must not be sent while the server starts or stops.
    is_ready: Mutex<bool>,
}

impl Notifier {
    pub fn report_ready(&self) {
        let mut is_ready = self.is_ready.lock();
        *is_ready = true;
        self.notify(&[NotifyState::Ready]);
    }

    pub fn report_stopping(&self) {
        let mut is_ready = self.is_ready.lock();
        *is_ready = false;
        self.notify(&[NotifyState::Stopping]);
    }

    pub fn report_reloading(&self) {
        // With the time, systemd can tell that this reload began after its signal.
        let now = NotifyState::monotonic_usec_now();
        self.notify_if_ready(&Vec::from_iter([NotifyState::Reloading].into_iter().chain(now)));
    }

    /// `systemctl status` shows the summary.
    pub fn report_reloaded(&self, summary: &str) {
        self.notify_if_ready(&[NotifyState::Ready, NotifyState::Status(summary)]);
    }

    fn notify_if_ready(&self, states: &[NotifyState<'_>]) {
        let is_ready = self.is_ready.lock();
        if *is_ready {
            self.notify(states);
        }
    }

    fn notify(&self, states: &[NotifyState<'_>]) {
        if self.is_on
            && let Err(error) = sd_notify::notify(states)
        {
            warn!("cannot notify systemd: {error}");
        }
    }
}
