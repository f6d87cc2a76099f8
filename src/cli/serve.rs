//! `mayhold [FILE.conf] [--option value]...`

use tracing::level_filters::LevelFilter;
use tracing::{error, warn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::{fmt, reload};

use super::Result;
use crate::config::{self, LogFormat, LogLevel, SETTINGS};
use crate::server;

pub fn run(arguments: &[String]) -> Result {
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let (config, warnings) = config::load(arguments, variables)?;

    let (level, level_handle) = reload::Layer::new(level_filter(config.loglevel));
    // The server must keep running if the reader of its log output goes away.
    let output = fmt::layer().with_target(false).log_internal_errors(false);
    let output = match config.log_format {
        LogFormat::Plain => output.boxed(),
        LogFormat::Json => {
            std::panic::set_hook(Box::new(|panic| error!("{panic}")));
            output.json().flatten_event(true).boxed()
        }
    };
    tracing_subscriber::registry().with(level).with(output).init();
    for warning in warnings {
        warn!("{warning}");
    }
    Ok(server::run(config, move |level| drop(level_handle.reload(level_filter(level))))?)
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

pub fn options_help() -> String {
    let describe = |setting: &config::Setting| {
        format!("  --{} {:?}\n          {}\n", setting.name, setting.default, setting.help)
    };
    let options: String = SETTINGS.iter().map(describe).collect();
    format!(
        "Server options, with their defaults. Each is also a line in FILE.conf, and a variable such as MAYHOLD_IO_THREADS:\n{options}"
    )
}
