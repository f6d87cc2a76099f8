//! Catches Ctrl-C and SIGTERM, for the subcommands that must clean up before they exit.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;
use signal_hook::iterator::Signals;

/// The exit status that a shell reports for a process killed by Ctrl-C.
pub const INTERRUPTED_STATUS: i32 = 130;
const SIGNALS: [i32; 2] = [SIGINT, SIGTERM];

/// Set by the signal handler itself, so it does not wait for a thread to wake up.
static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Makes a signal set [`is_interrupted`] instead of ending the process. A further Ctrl-C does end
/// it, in case the cleanup is stuck on a server that no longer answers. A further SIGTERM does not,
/// because timeout(1) sends one to the process and one to its group.
pub fn catch_interrupts() -> io::Result<()> {
    // Actions run in the order of their registration, so the first Ctrl-C finds the flag unset.
    flag::register_conditional_shutdown(SIGINT, INTERRUPTED_STATUS, INTERRUPTED.clone())?;
    for signal in SIGNALS {
        flag::register(signal, INTERRUPTED.clone())?;
    }
    Ok(())
}

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::SeqCst)
}

/// Like [`catch_interrupts`], and also calls `handler` on another thread at the first signal.
pub fn on_interrupt(handler: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let mut signals = Signals::new(SIGNALS)?;
    std::thread::spawn(move || {
        signals.forever().next();
        handler();
    });
    catch_interrupts()
}
