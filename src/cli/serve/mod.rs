//! `mayhold [FILE.conf] [--option value]...`

mod permissions;
mod server_log;

use std::path::Path;

use tracing::{error, warn};

use super::Result;
use crate::config::{self, SETTINGS};
use crate::server;

pub fn run(arguments: &[String]) -> Result {
    let sighup = server::SighupListener::install()?;
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    // A link named redis-server behaves as `mayhold redis-server` does.
    let program =
        std::env::args_os().next().filter(|name| config::is_redis_program(Path::new(name)));
    let program = program.map(|name| name.to_string_lossy().into_owned());
    let arguments = Vec::from_iter(program.into_iter().chain(arguments.iter().cloned()));
    let (config, warnings) = config::load(&arguments, variables)?;

    let (set_log_level, reopen_log) = server_log::start(&config)?;
    for warning in warnings {
        warn!("{warning}");
    }
    let has_logfile = !config.logfile.is_empty();
    let dir = config.dir.clone();
    server::run(config, set_log_level, reopen_log, sighup).map_err(|error| {
        let message = permissions::with_advice(&error, &dir);
        // The caller prints it on standard error, which nobody may be reading.
        if has_logfile {
            error!("{message}");
        }
        message.into()
    })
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
