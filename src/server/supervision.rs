//! What a service manager learns of the server: `pidfile`, and the messages for `supervised`.

use std::path::PathBuf;
use std::{fs, io, process};

use sd_notify::NotifyState;
use tracing::warn;

use crate::config::{Config, Supervisor};

/// The pid file is removed when this is dropped.
pub struct Supervision {
    pid_file: Option<PathBuf>,
    notifies_systemd: bool,
}

impl Supervision {
    /// Call it once the ports and the directory are taken, so that a second server that fails to
    /// start leaves the first one's file alone.
    pub fn start(config: &Config) -> Self {
        let name = &config.pidfile;
        // As in Redis, this is no reason to stop: the usual path is writable only for root.
        let warn = |error| warn!("cannot write the pidfile {name:?}: {error}");
        let pid_file = (!name.is_empty()).then(|| write_pid_file(config).map_err(warn).ok());
        Self { pid_file: pid_file.flatten(), notifies_systemd: config.supervised != Supervisor::No }
    }

    pub fn report_ready(&self) {
        self.notify(NotifyState::Ready);
    }

    pub fn report_stopping(&self) {
        self.notify(NotifyState::Stopping);
    }

    /// Does nothing unless systemd has started the process and waits for messages.
    fn notify(&self, state: NotifyState<'_>) {
        if self.notifies_systemd
            && let Err(error) = sd_notify::notify(&[state])
        {
            warn!("cannot notify systemd: {error}");
        }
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
