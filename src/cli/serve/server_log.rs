//! The server log: its level, its format, and where it goes.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::error;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload};

use crate::config::{Config, LogFormat, LogLevel};
use crate::server::ReopenLog;

/// Returns a function that changes the level, and one that reopens the file.
pub fn start(
    config: &Config,
) -> Result<(impl Fn(LogLevel) + Send + Sync + use<>, ReopenLog), String> {
    let (writer, reopen_log) = destination(config)?;
    let (level, level_handle) = reload::Layer::new(level_filter(config.loglevel));
    // The server must keep running if the reader of its log output goes away.
    let output = fmt::layer().with_target(false).log_internal_errors(false).with_writer(writer);
    let output = match config.log_format {
        LogFormat::Plain => output.boxed(),
        LogFormat::Json => output.json().flatten_event(true).boxed(),
    };
    if config.log_format == LogFormat::Json || !config.logfile.is_empty() {
        std::panic::set_hook(Box::new(|panic| error!("{panic}")));
    }
    tracing_subscriber::registry().with(level).with(output).init();
    Ok((move |level| drop(level_handle.reload(level_filter(level))), reopen_log))
}

fn destination(config: &Config) -> Result<(BoxMakeWriter, ReopenLog), String> {
    if config.logfile.is_empty() {
        return Ok((BoxMakeWriter::new(io::stdout), Box::new(|| None)));
    }
    let file = config.output_path(&config.logfile).and_then(LogFile::open).map_err(|error| {
        format!(
            "cannot open the logfile {:?}: {error}. With --logfile \"\" the server log goes to standard output",
            config.logfile
        )
    })?;
    // Someone who expects a daemon would otherwise wait before a silent terminal.
    if io::stderr().is_terminal() {
        eprintln!("mayhold runs in the foreground, and logs to {}", file.path.display());
    }
    let file = Arc::new(file);
    let same_file = file.clone();
    Ok((BoxMakeWriter::new(move || file.current()), Box::new(move || Some(same_file.reopen()))))
}

/// As in Redis, the file is opened for each message, so that logrotate needs to send no signal.
struct LogFile {
    path: PathBuf,
    /// Takes the message if the file cannot be opened, as when no file descriptor is free.
    last_opened: Mutex<Arc<File>>,
}

impl LogFile {
    fn open(path: PathBuf) -> io::Result<Self> {
        Ok(Self { last_opened: Mutex::new(open_to_append(&path)?), path })
    }

    fn reopen(&self) -> Result<(), String> {
        let mut last_opened = self.last_opened.lock();
        let failed = |error| format!("{:?}: {error}", self.path);
        *last_opened = open_to_append(&self.path).map_err(failed)?;
        Ok(())
    }

    fn current(&self) -> Arc<File> {
        // Only a reload reports a failure, since the report is a message too.
        let _ = self.reopen();
        self.last_opened.lock().clone()
    }
}

fn open_to_append(path: &Path) -> io::Result<Arc<File>> {
    File::options().append(true).create(true).open(path).map(Arc::new)
}

fn level_filter(level: LogLevel) -> LevelFilter {
    match level {
        LogLevel::Debug => LevelFilter::TRACE,
        LogLevel::Verbose => LevelFilter::DEBUG,
        LogLevel::Notice => LevelFilter::INFO,
        LogLevel::Warning => LevelFilter::WARN,
        LogLevel::Nothing => LevelFilter::OFF,
    }
}
