//! What SIGHUP does: it reads the certificates, the password files and the ACL file again, and
//! reopens the log file.
//!
//! Each kind of file is one step. A step that fails changes nothing, and the others still run.

use std::path::Path;
use std::sync::Arc;
use std::{io, thread};

use signal_hook::consts::SIGHUP;
use signal_hook::iterator::Signals;
use tracing::{error, info, warn};

use super::supervision::Notifier;
use crate::config::{PasswordOption, PasswordUpdate, Tls, read_password};
use crate::state::{IfUnchanged, ServerState};

/// `None` if the server has no such file. An error must not quote a secret.
type StepOutcome = Option<Result<(), String>>;

/// Opens the log file again by its name.
pub type ReopenLog = Box<dyn Fn() -> StepOutcome + Send>;

/// The signals that have arrived, and that no reload has followed yet.
pub struct SighupListener(Signals);

impl SighupListener {
    /// From here on, SIGHUP no longer ends the process. Call it before any file is read, so that a
    /// file which changes during the start is reloaded afterwards.
    pub fn install() -> io::Result<Self> {
        Signals::new([SIGHUP]).map(Self)
    }
}

/// Reloads on a thread of its own, so that a slow file system holds up no new connection.
pub fn start(
    SighupListener(mut signals): SighupListener,
    state: Arc<ServerState>,
    reopen_log: ReopenLog,
    notifier: Arc<Notifier>,
) -> io::Result<()> {
    let reload_at_each_signal = move || {
        for _ in signals.forever() {
            notifier.report_reloading();
            notifier.report_reloaded(&reload(&state, &reopen_log));
        }
    };
    thread::Builder::new().name("mayhold-reload".into()).spawn(reload_at_each_signal).map(drop)
}

/// Logs a summary, and returns it.
fn reload(state: &ServerState, reopen_log: &ReopenLog) -> String {
    let steps = [
        ("the log file", reopen_log()),
        ("the certificates", reload_certificates(state)),
        ("requirepass-file", reload_password(state, PasswordOption::Requirepass)),
        ("masterauth-file", reload_password(state, PasswordOption::Masterauth)),
        ("the aclfile", reload_users(state)),
    ];
    let (mut reloaded, mut failed) = (Vec::new(), Vec::new());
    for (what, outcome) in steps {
        match outcome {
            None => {}
            Some(Ok(())) => reloaded.push(what),
            Some(Err(cause)) => {
                error!("cannot reload {what}, and keeping the old state: {cause}");
                failed.push(what);
            }
        }
    }
    let reloaded = if reloaded.is_empty() { "nothing".into() } else { reloaded.join(", ") };
    let mut summary = format!("SIGHUP has reloaded {reloaded}");
    if failed.is_empty() {
        info!("{summary}");
    } else {
        summary += &format!("; it failed for {}", failed.join(", "));
        warn!("{summary}");
    }
    summary
}

/// The certificate, its key and the authorities change together, for both sides of connections.
fn reload_certificates(state: &ServerState) -> StepOutcome {
    let config = state.config().clone();
    (config.tls_port != 0 || config.tls_replication).then(|| {
        [&config.tls_cert_file, &config.tls_key_file, &config.tls_ca_cert_file]
            .into_iter()
            .try_for_each(refuse_special_file)?;
        let tls = Tls::load(&config).map_err(|error| error.to_string())?;
        *state.tls.write() = tls;
        Ok(())
    })
}

fn reload_password(state: &ServerState, option: PasswordOption) -> StepOutcome {
    let path = option.file(&state.config())?.to_owned();
    let read = || read_password(&path).map_err(|cause| format!("{path:?}: {cause}"));
    Some(refuse_special_file(&path).and_then(|()| read()).and_then(|password| {
        let update =
            state.reconfigure(|config| Ok::<_, String>(option.update(config, password)))?;
        if update == PasswordUpdate::KeptOverride {
            warn!("{path:?} has not changed, so the password from CONFIG SET stays");
        }
        Ok(())
    }))
}

fn reload_users(state: &ServerState) -> StepOutcome {
    let path = state.config().acl_path()?;
    let reload = |()| state.reload_users(IfUnchanged::Skip).map_err(|error| error.to_string());
    Some(refuse_special_file(&path).and_then(reload))
}

/// A pipe that served at startup would block this reload, and all later ones.
fn refuse_special_file(path: impl AsRef<Path>) -> Result<(), String> {
    let path = path.as_ref();
    if path.metadata().is_ok_and(|metadata| !metadata.is_file()) {
        return Err(format!("{path:?} is not a regular file"));
    }
    Ok(())
}
