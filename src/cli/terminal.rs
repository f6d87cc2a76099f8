//! Terminal helpers for the subcommands: progress bars, formatting, and Ctrl-C.

use std::io;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

/// The exit status that a shell reports for a process killed by Ctrl-C.
pub const INTERRUPTED_STATUS: i32 = 130;

/// Returns a progress bar that counts bytes. The bar is drawn on standard error if that is a
/// terminal, and is cleared when it is dropped.
pub fn progress_bar(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// Returns the key in quotes, with control characters escaped so that they cannot affect the
/// terminal.
pub fn quoted(key: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(key))
}

pub fn pluralize(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Calls `handler` on another thread at the first Ctrl-C or SIGTERM. A second signal exits the
/// process, in case the cleanup is stuck on a server that no longer answers.
pub fn on_interrupt(handler: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let runtime = Builder::new_current_thread().enable_io().build()?;
    let listen = |kind| runtime.block_on(async { signal(kind) });
    let mut interrupt = listen(SignalKind::interrupt())?;
    let mut terminate = listen(SignalKind::terminate())?;
    std::thread::spawn(move || {
        let mut wait = || {
            runtime.block_on(async {
                tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
            });
        };
        wait();
        std::thread::spawn(handler);
        wait();
        std::process::exit(INTERRUPTED_STATUS);
    });
    Ok(())
}
