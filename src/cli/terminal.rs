//! Terminal helpers for the subcommands: progress bars and formatting.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

pub use crate::import::pluralize;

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
