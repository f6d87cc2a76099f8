//! `mayhold add`

use std::ffi::OsString;
use std::io;

use redis::{Cmd, cmd};

use super::batch::{BatchCommand, Print, ReplyCounts};
use super::list::{List, ListOptions};
use crate::cli::Result;
use crate::cli::plan::{DEFAULT_ERROR_RATE, parse_capacity, parse_error_rate};
use crate::cli::remote::{Remote, ServerUrl};
use crate::cli::staging::StagedFilter;
use crate::cli::terminal::{pluralize, quoted};
use crate::value::FilterType;

/// Used when the items cannot be counted in advance, as with a pipe, or when there are none.
const DEFAULT_CAPACITY: u64 = 100_000;
/// RedisBloom refuses a smaller cuckoo filter.
const MIN_CUCKOO_CAPACITY: u64 = 4;

/// Load a list into a filter, one item a line
///
/// A missing filter is created, and grows if it must. Lines are bytes: only line ends, byte order
/// marks and empty lines are dropped. A cuckoo filter gets a copy for each line, so that `remove`
/// can undo it.
#[derive(clap::Args)]
pub struct Add {
    key: OsString,
    #[command(flatten)]
    list: ListOptions,
    #[command(flatten)]
    server: ServerUrl,
    /// The error rate of a new filter [default: 0.01, or the server's cf-error-rate with --cuckoo]
    #[arg(long, value_name = "P", value_parser = parse_error_rate)]
    error_rate: Option<f64>,
    /// The capacity of a new filter [default: the file's number of items, or 100000 for a pipe]
    #[arg(long, value_name = "N", value_parser = parse_capacity)]
    capacity: Option<u64>,
    /// Make a new filter a cuckoo filter, from which items can be removed
    #[arg(long)]
    cuckoo: bool,
    /// Print the lines that were not seen before. A cuckoo filter stores only those, so the others
    /// must never be removed from it
    #[arg(long)]
    new: bool,
    /// Build a new filter aside, and swap it in when the whole list is in it
    #[arg(long)]
    replace: bool,
}

impl Add {
    pub fn run(self) -> Result {
        let key = self.key.as_encoded_bytes();
        let list = self.list.clone().open()?;
        let mut remote = self.server.connect()?;
        let mut counts = ReplyCounts::default();
        let name = quoted(key);
        let kind = match remote.filter_type(key) {
            Ok(Some(FilterType::Bloom)) if self.cuckoo && !self.replace => {
                return Err(format!("{name} is a Bloom filter; --replace builds it anew").into());
            }
            // `--replace` takes the place of a value of any type.
            Err(error)
                if self.replace
                    && (error.reply_contains("WRONGTYPE") || error.is_unknown_command()) =>
            {
                None
            }
            existing => existing?,
        };
        let exists = kind.is_some();
        let kind = if self.cuckoo { FilterType::Cuckoo } else { kind.unwrap_or(FilterType::Bloom) };
        if self.replace {
            let capacity = self.capacity_for(&list)?;
            let staging = StagedFilter::begin(&mut remote, key, |temporary| {
                self.reserve(kind, temporary, capacity)
            })?;
            self.insert_lines(staging.remote, kind, &staging.key, list, &mut counts)
                .map_err(|error| format!("{error}; {name} is unchanged, and 0 lines are stored"))?;
            staging.rename(None, true)?;
        } else {
            if !exists {
                self.create(&mut remote, kind, key, &list)?;
            } else if (self.error_rate.is_some() || self.capacity.is_some()) && !self.new {
                eprintln!(
                    "{name} exists, and keeps its own error rate and capacity; --replace builds it anew"
                );
            }
            self.insert_lines(&mut remote, kind, key, list, &mut counts).map_err(|error| {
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
        let stored = pluralize(counts.answered, "line");
        match kind {
            _ if self.new => {}
            FilterType::Bloom => {
                eprintln!("{stored} stored in {name}, {} of them new", counts.positive)
            }
            FilterType::Cuckoo => eprintln!("{stored} stored in {name}"),
        }
        Ok(())
    }

    fn capacity_for(&self, list: &List) -> Result<u64> {
        Ok(match self.capacity {
            Some(capacity) => capacity,
            None => list.count_items()?.filter(|&items| items > 0).unwrap_or(DEFAULT_CAPACITY),
        })
    }

    fn reserve(&self, kind: FilterType, key: &[u8], capacity: u64) -> Cmd {
        let mut command = cmd(&kind.command("RESERVE"));
        command.arg(key);
        match kind {
            FilterType::Bloom => {
                command.arg(self.error_rate.unwrap_or(DEFAULT_ERROR_RATE)).arg(capacity)
            }
            // `ERROR` would rule out the redisbloom layout, so it is sent only if it was given.
            FilterType::Cuckoo => command
                .arg(capacity.max(MIN_CUCKOO_CAPACITY))
                .arg(self.error_rate.map(|rate| ("ERROR", rate))),
        };
        command
    }

    fn create(&self, remote: &mut Remote, kind: FilterType, key: &[u8], list: &List) -> Result {
        match remote.query(&self.reserve(kind, key, self.capacity_for(list)?)) {
            // Another client has created the filter in the meantime.
            Err(error) if error.reply_contains("item exists") => Ok(()),
            Err(error) => Err(format!("{error}; 0 lines stored").into()),
            Ok(()) => Ok(()),
        }
    }

    fn insert_lines(
        &self,
        remote: &mut Remote,
        kind: FilterType,
        key: &[u8],
        list: List,
        counts: &mut ReplyCounts,
    ) -> Result {
        let name = kind.command(if kind == FilterType::Cuckoo && self.new {
            "INSERTNX"
        } else {
            "INSERT"
        });
        // With NOCREATE, a filter that is deleted midway is not recreated with default parameters.
        let command = [name.as_bytes(), key, b"NOCREATE", b"ITEMS"].map(<[u8]>::to_vec).into();
        let print = if self.new { Print::Positives } else { Print::Nothing };
        BatchCommand { command, validator: None, print }.run(remote, list, counts)
    }
}
