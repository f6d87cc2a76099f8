//! `mayhold add`

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;

use redis::cmd;

use super::Result;
use super::batch::{BatchCommand, Print, ReplyCounts};
use super::lines::LineReader;
use super::plan::{parse_capacity, parse_error_rate};
use super::remote::{Remote, ServerUrl};
use super::staging::StagedFilter;
use super::terminal::{pluralize, quoted};

const DEFAULT_ERROR_RATE: f64 = 0.01;
/// Used when the items cannot be counted in advance, as with a pipe, or when there are none.
const DEFAULT_CAPACITY: u64 = 100_000;

/// Load a list into a filter, one item a line
///
/// A missing filter is created, and grows if it must. Lines are bytes: only line ends, byte order
/// marks and empty lines are dropped.
#[derive(clap::Args)]
pub struct Add {
    key: OsString,
    /// The list [default: standard input]
    file: Option<PathBuf>,
    #[command(flatten)]
    server: ServerUrl,
    /// The error rate of a new filter [default: 0.01]
    #[arg(long, value_name = "P", value_parser = parse_error_rate)]
    error_rate: Option<f64>,
    /// The capacity of a new filter [default: the file's number of items, or 100000 for a pipe]
    #[arg(long, value_name = "N", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// Print the lines that were not seen before
    #[arg(long)]
    new: bool,
    /// Build a new filter aside, and swap it in when the whole list is in it
    #[arg(long)]
    replace: bool,
}

impl Add {
    pub fn run(self) -> Result {
        let key = self.key.as_encoded_bytes();
        let mut lines = LineReader::open(self.file.as_deref())?;
        let mut remote = self.server.connect()?;
        let mut counts = ReplyCounts::default();
        let name = quoted(key);
        if self.replace {
            let reserve_args = self.reserve_args(&mut lines)?;
            let staging = StagedFilter::begin(&mut remote, |key| {
                cmd("BF.RESERVE").arg(key).arg(reserve_args).take()
            })?;
            self.insert_lines(staging.remote, staging.key.as_bytes(), lines, &mut counts)
                .map_err(|error| format!("{error}; {name} is unchanged, and 0 lines are stored"))?;
            staging.rename_to(key, None, true)?;
        } else {
            self.ensure_filter(&mut remote, key, &mut lines)?;
            self.insert_lines(&mut remote, key, lines, &mut counts).map_err(|error| {
                let is_broken_pipe =
                    error.downcast_ref().map(io::Error::kind) == Some(io::ErrorKind::BrokenPipe);
                let stored = pluralize(counts.answered, "line");
                if is_broken_pipe {
                    error
                } else {
                    format!("{error}; {stored} stored in {name}").into()
                }
            })?;
        }
        if !self.new {
            eprintln!(
                "{} stored in {name}, {} of them new",
                pluralize(counts.answered, "line"),
                counts.positive
            );
        }
        Ok(())
    }

    /// Returns the error rate and the capacity for `BF.RESERVE`.
    fn reserve_args(&self, lines: &mut LineReader) -> Result<(f64, u64)> {
        let capacity = match self.capacity {
            Some(capacity) => capacity,
            None => lines.count_items()?.filter(|&items| items > 0).unwrap_or(DEFAULT_CAPACITY),
        };
        Ok((self.error_rate.unwrap_or(DEFAULT_ERROR_RATE), capacity))
    }

    fn ensure_filter(&self, remote: &mut Remote, key: &[u8], lines: &mut LineReader) -> Result {
        if !remote.has_filter(key)? {
            match remote.query(cmd("BF.RESERVE").arg(key).arg(self.reserve_args(lines)?)) {
                // Another client has created the filter in the meantime.
                Err(error) if error.reply_contains("item exists") => {}
                Err(error) => return Err(format!("{error}; 0 lines stored").into()),
                Ok(()) => {}
            }
        } else if (self.error_rate.is_some() || self.capacity.is_some()) && !self.new {
            eprintln!(
                "{} exists, and keeps its own error rate and capacity; --replace builds it anew",
                quoted(key)
            );
        }
        Ok(())
    }

    fn insert_lines(
        &self,
        remote: &mut Remote,
        key: &[u8],
        lines: LineReader,
        counts: &mut ReplyCounts,
    ) -> Result {
        // With NOCREATE, a filter that is deleted midway is not recreated with default parameters.
        let command = [b"BF.INSERT", key, b"NOCREATE", b"ITEMS"].map(<[u8]>::to_vec).into();
        let print = if self.new { Print::Positives } else { Print::Nothing };
        BatchCommand { command, validator: None, print }.run(remote, lines, counts)
    }
}
