//! `mayhold check`

use std::ffi::OsString;

use super::batch::{BatchCommand, Print, ReplyCounts};
use super::list::ListOptions;
use crate::cli::Result;
use crate::cli::remote::ServerUrl;

/// Print the lines of a list that a filter may hold
#[derive(clap::Args)]
pub struct Check {
    key: OsString,
    #[command(flatten)]
    list: ListOptions,
    #[command(flatten)]
    server: ServerUrl,
    /// Print those that it certainly does not hold instead
    #[arg(long)]
    absent: bool,
}

impl Check {
    pub fn run(self) -> Result {
        let key = self.key.as_encoded_bytes();
        let list = self.list.open()?;
        let mut remote = self.server.connect()?;
        let kind = remote.existing_filter_type(key)?;
        let command = BatchCommand {
            command: vec![kind.command("MEXISTS").into(), key.into()],
            // If the filter is deleted midway, MEXISTS answers 0 for every item, but INFO fails.
            validator: Some(redis::cmd(&kind.command("INFO")).arg(key).take()),
            print: if self.absent { Print::Negatives } else { Print::Positives },
        };
        command.run(&mut remote, list, &mut ReplyCounts::default())
    }
}
