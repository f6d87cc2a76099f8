//! `mayhold check`

use std::ffi::OsString;

use indicatif::ProgressBar;

use super::batch::{BatchCommand, Print, Repetition, ReplyCounts};
use super::lines::InputLine;
use super::list::{ItemSink, ItemSource, ListOptions};
use super::normalize::Normalization;
use crate::cli::Result;
use crate::cli::remote::ServerUrl;
use crate::cli::result::ExitWith;
use crate::cli::routing::Purpose;

/// Print the lines of a list that a filter may hold
///
/// Lines are printed as they are in the list. With --column, they are whole rows under their
/// header.
#[derive(clap::Args)]
pub struct Check {
    key: OsString,
    #[command(flatten)]
    list: ListOptions,
    /// Check this item instead of a list; may be repeated
    #[arg(long = "item", value_name = "ITEM", allow_hyphen_values = true)]
    #[arg(conflicts_with_all = ["file", "column"])]
    items: Vec<OsString>,
    /// Print those that it certainly does not hold instead
    #[arg(long)]
    absent: bool,
    /// Print nothing, and exit as grep does: 0 at the first line to print, 1 if there is none, and
    /// 2 after an error
    #[arg(long, short)]
    quiet: bool,
    #[command(flatten)]
    server: ServerUrl,
}

impl Check {
    pub fn run(self) -> Result {
        match self.count_matches() {
            Ok(0) if self.quiet => Err(ExitWith { status: 1, error: None }.into()),
            Err(error) if self.quiet => Err(ExitWith { status: 2, error: Some(error) }.into()),
            outcome => outcome.map(drop),
        }
    }

    fn count_matches(&self) -> Result<u64> {
        if self.items.is_empty() {
            self.check(self.list.clone().open()?)
        } else {
            self.check(GivenItems {
                items: self.items.clone(),
                normalization: self.list.normalization,
            })
        }
    }

    fn check(&self, items: impl ItemSource) -> Result<u64> {
        let key = self.key.as_encoded_bytes();
        let mut remote = self.server.connect_for(Purpose::Reading)?;
        let kind = remote.existing_filter_type(key)?;
        let command = BatchCommand {
            command: vec![kind.command("MEXISTS").into(), key.into()],
            // If the filter is deleted midway, MEXISTS answers 0 for every item, but INFO fails.
            validator: Some(redis::cmd(&kind.command("INFO")).arg(key).take()),
            print: match (self.quiet, self.absent) {
                (true, _) => Print::NothingUntil(!self.absent),
                (false, true) => Print::Negatives,
                (false, false) => Print::Positives,
            },
            repetition: Repetition::Harmless,
        };
        let mut counts = ReplyCounts::default();
        command.run(&mut remote, items, &mut counts)?;
        Ok(counts.of(!self.absent))
    }
}

/// The values of `--item`. Unlike a line, one may be empty or have a line break.
struct GivenItems {
    items: Vec<OsString>,
    normalization: Normalization,
}

impl ItemSource for GivenItems {
    fn size(&self) -> Option<u64> {
        None
    }

    fn read(&self, _: &ProgressBar, sink: &mut impl ItemSink) -> std::result::Result<(), String> {
        for (number, item) in (1..).zip(&self.items) {
            let text = item.as_encoded_bytes();
            sink.item(self.normalization.apply(text, &mut Vec::new()), InputLine { number, text });
        }
        Ok(())
    }
}
