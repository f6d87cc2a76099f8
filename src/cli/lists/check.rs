//! `mayhold check`

use std::ffi::OsString;
use std::path::PathBuf;

use super::batch::{BatchCommand, Print, ReplyCounts};
use super::lines::LineReader;
use crate::cli::Result;
use crate::cli::remote::ServerUrl;

/// Print the lines of a list that a filter may hold
#[derive(clap::Args)]
pub struct Check {
    key: OsString,
    /// The list [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    server: ServerUrl,
    /// Print those that it certainly does not hold instead
    #[arg(long)]
    absent: bool,
}

impl Check {
    pub fn run(self) -> Result {
        let key = self.key.as_encoded_bytes();
        let lines = LineReader::open(self.file.as_deref())?;
        let mut remote = self.server.connect()?;
        let kind = remote.existing_filter_type(key)?;
        let command = BatchCommand {
            command: vec![kind.command("MEXISTS").into(), key.into()],
            // If the filter is deleted midway, MEXISTS answers 0 for every item, but INFO fails.
            validator: Some(redis::cmd(&kind.command("INFO")).arg(key).take()),
            print: if self.absent { Print::Negatives } else { Print::Positives },
        };
        command.run(&mut remote, lines, &mut ReplyCounts::default())
    }
}
