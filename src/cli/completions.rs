//! `mayhold completions`

use std::io::{self, Write};

use clap::{Arg, Command, ValueHint};
use clap_complete::Shell;

use super::Result;
use crate::config::SETTINGS;

/// Print a script that completes subcommands and options in a shell
#[derive(clap::Args)]
pub struct Completions {
    shell: Shell,
}

impl Completions {
    /// clap does not parse the server's options, so `command` gets them only here.
    pub fn run(self, command: Command) -> Result {
        let options = SETTINGS.iter().map(|setting| {
            let is_path =
                setting.name.ends_with("file") || ["dir", "unixsocket"].contains(&setting.name);
            let hint = if is_path { ValueHint::AnyPath } else { ValueHint::Other };
            Arg::new(setting.name).long(setting.name).help(setting.help).value_hint(hint)
        });
        // `generate` panics if a write fails, as it does when the reader of a pipe has exited.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command.args(options), "mayhold", &mut script);
        Ok(io::stdout().write_all(&script)?)
    }
}
