//! What the subcommands share towards their user: progress, names, and Ctrl-C.

use std::io;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tokio::runtime::Builder;
use tokio::signal::unix::{SignalKind, signal};

/// What a shell reports for a process that Ctrl-C ended.
pub const INTERRUPTED_STATUS: i32 = 130;

/// A bar of bytes on standard error, if that is a terminal. It clears itself when it is dropped.
pub fn progress_bar(total: Option<u64>) -> ProgressBar {
    let (bar, template) = match total {
        Some(total) => (ProgressBar::new(total), "{wide_bar} {bytes}/{total_bytes}, {eta} left"),
        None => (ProgressBar::no_length(), "{spinner} {bytes}, {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("the templates are valid");
    bar.with_style(style).with_finish(ProgressFinish::AndClear)
}

/// A key in quotes, with whatever could act on a terminal escaped.
pub fn quoted(key: &[u8]) -> String {
    format!("{:?}", String::from_utf8_lossy(key))
}

pub fn pluralize(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Calls `handler` on another thread at the first Ctrl-C or SIGTERM. A second ends the process, for
/// a server that no longer answers.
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
