//! `mayhold add`

use std::ffi::OsString;
use std::io;

use redis::cmd;

use super::batch::{BatchCommand, Print, Repetition, ReplyCounts};
use super::filter_options::{FilterOptions, TimeLimit};
use super::list::{List, ListOptions};
use super::replacement::{NewExpiry, ReplaceOptions, losses};
use super::settings::ExistingFilter;
use crate::cli::Result;
use crate::cli::expiry::KeyExpiry;
use crate::cli::remote::{Remote, ServerUrl, unless_refused};
use crate::cli::routing::Purpose;
use crate::cli::staging::StagedKey;
use crate::cli::terminal::{pluralize, quoted};
use crate::value::FilterType;

/// Load a list into a filter, one item a line
///
/// A missing filter is created, and grows if it must. Unless options say otherwise, lines are
/// bytes: only line ends, byte order marks and empty lines are dropped. A cuckoo filter gets a copy
/// for each line, so that `remove` can undo it.
#[derive(clap::Args)]
pub struct Add {
    key: OsString,
    #[command(flatten)]
    list: ListOptions,
    /// Print the lines that were not seen before. A cuckoo filter stores only those, so the others
    /// must never be removed from it
    #[arg(long)]
    new: bool,
    #[command(flatten)]
    server: ServerUrl,
    #[command(flatten)]
    filter: FilterOptions,
    #[command(flatten)]
    replacing: ReplaceOptions,
}

impl Add {
    pub fn run(self) -> Result {
        let list = self.list.clone().open()?;
        let mut remote = self.server.connect_for(Purpose::Writing)?;
        if self.filter.window_seconds().is_some() {
            self.require_windows(&mut remote)?;
        }
        let mut counts = ReplyCounts::default();
        let kind = match self.replacing.replace {
            true => self.replace(&mut remote, list, &mut counts)?,
            false => self.extend(&mut remote, list, &mut counts)?,
        };
        if !self.new {
            let stored =
                format!("{} stored in {}", pluralize(counts.answered, "line"), self.name());
            match kind {
                FilterType::Bloom => eprintln!("{stored}, {} of them new", counts.positive),
                _ => eprintln!("{stored}"),
            }
        }
        Ok(())
    }

    fn key(&self) -> &[u8] {
        self.key.as_encoded_bytes()
    }

    fn name(&self) -> String {
        quoted(self.key())
    }

    /// RedisBloom would accept `WINDOW` and ignore it.
    fn require_windows(&self, remote: &mut Remote) -> Result {
        match remote.query::<()>(cmd("BF.STATS").arg(self.key())) {
            Err(error) if error.is_unknown_command() => {
                Err(format!("{} is not mayhold, and has no windows", remote.address).into())
            }
            _ => Ok(()),
        }
    }

    /// Adds to the filter, which is created if it is missing. Returns its kind.
    fn extend(
        &self,
        remote: &mut Remote,
        list: List,
        counts: &mut ReplyCounts,
    ) -> Result<FilterType> {
        let name = self.name();
        let kind = match remote.filter_type(self.key()) {
            Ok(Some(kind)) => self.require_as_described(remote, kind).map(|()| kind)?,
            Ok(None) => {
                self.create(remote, &list).map_err(|error| format!("{error}; 0 lines stored"))?
            }
            Err(error) if error.reply_contains("WRONGTYPE") => {
                return Err(format!(
                    "{name} holds a value that is not a filter; --replace overwrites it"
                )
                .into());
            }
            Err(error) => return Err(error.into()),
        };
        match self.insert(remote, kind, self.key(), list, counts) {
            Err(error)
                if error.downcast_ref().map(io::Error::kind) != Some(io::ErrorKind::BrokenPipe) =>
            {
                Err(format!("{error}; {} stored in {name}", pluralize(counts.answered, "line"))
                    .into())
            }
            outcome => outcome.map(|()| kind),
        }
    }

    /// Fails if an existing filter would not behave as the options say.
    fn require_as_described(&self, remote: &mut Remote, kind: FilterType) -> Result {
        let name = self.name();
        let refuse = |what: &str| Err(format!("{name} {what}; --replace builds it anew").into());
        if self.filter.kind().is_some_and(|wanted| wanted != kind) {
            return refuse(if kind == FilterType::Bloom {
                "is a Bloom filter"
            } else {
                "is a cuckoo filter"
            });
        }
        if let Some(wanted) = self.filter.window {
            let window = ExistingFilter::read(remote, self.key(), kind)?.settings.window;
            match window.map(|window| window.seconds) {
                seconds if seconds == wanted.seconds() => {}
                Some(seconds) => return refuse(&format!("has a window of {seconds} s")),
                None => return refuse("has no window"),
            }
        }
        if self.filter.has_size_or_expiry() && !self.new {
            eprintln!(
                "{name} exists, and keeps its own error rate, capacity, growth and expiry; --replace builds it anew"
            );
        }
        Ok(())
    }

    fn create(&self, remote: &mut Remote, list: &List) -> Result<FilterType> {
        let settings = self.filter.settings(None);
        let retries = remote.retries();
        match remote.query::<()>(&settings.reserve(self.key(), self.filter.capacity(list, None)?)) {
            // The first attempt may have taken effect, although it got no reply.
            Err(error) if error.reply_contains("item exists") && remote.retries() != retries => {}
            // Another client has created the filter in the meantime.
            Err(error) if error.reply_contains("item exists") => return Ok(settings.kind),
            outcome => outcome?,
        }
        if let Some(TimeLimit::Seconds(seconds)) = self.filter.expire {
            remote.query::<()>(cmd("EXPIRE").arg(self.key()).arg(seconds))?;
        }
        Ok(settings.kind)
    }

    /// Returns the new filter's kind.
    fn replace(
        &self,
        remote: &mut Remote,
        list: List,
        counts: &mut ReplyCounts,
    ) -> Result<FilterType> {
        let name = self.name();
        let mut warnings = Vec::new();
        let old = match remote.filter_type(self.key()) {
            // `--replace` takes the place of a value of any type.
            Err(error) if error.reply_contains("WRONGTYPE") || error.is_unknown_command() => {
                warnings.push("held a value that was not a filter.".into());
                None
            }
            kind => kind?.map(|kind| ExistingFilter::read(remote, self.key(), kind)).transpose()?,
        };
        let unchanged = |error| format!("{error}; {name} is unchanged, and 0 lines are stored");
        if old.as_ref().is_some_and(|old| old.is_partly_hidden) {
            warnings.push(
                "may have had another error rate or a window, which the user may not read.".into(),
            );
        }
        let expiry = match self.filter.expire {
            Some(limit) => NewExpiry::Given(limit),
            None if old.is_none() => NewExpiry::Given(TimeLimit::Unlimited),
            None => unless_refused(KeyExpiry::read(remote, self.key()))?.map_or_else(
                || {
                    warnings.push("may have had an expiry, which the user may not read.".into());
                    NewExpiry::Given(TimeLimit::Unlimited)
                },
                NewExpiry::Kept,
            ),
        };
        let settings = self.filter.settings(old.as_ref());
        let capacity =
            self.filter.capacity(&list, old.as_ref()).map_err(|error| unchanged(error.into()))?;
        let mut staging =
            StagedKey::begin(remote, self.key(), |key| settings.reserve(key, capacity))?;
        let build = || -> Result<_> {
            self.insert(staging.remote, settings.kind, &staging.key, list, counts).map_err(|error| {
                match settings.expansion {
                    Some(0) if error.to_string().contains("is full") => {
                        format!("{error} (its capacity is {capacity}; pass a larger --capacity, or --expansion 2)").into()
                    }
                    _ => error,
                }
            })?;
            self.replacing.require_enough(counts.answered)?;
            if let Some(old) = &old {
                let new = ExistingFilter::read(staging.remote, &staging.key, settings.kind)?;
                warnings.extend(losses(old, &new, self.filter.window.is_some()));
            }
            expiry.deadline(&mut staging, self.key())
        };
        let deadline = build().map_err(unchanged)?;
        staging.rename(deadline, true)?;
        warnings.iter().for_each(|warning| eprintln!("Warning: {name} {warning}"));
        Ok(settings.kind)
    }

    fn insert(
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
        let stores_copies = kind == FilterType::Cuckoo && !self.new;
        let repetition = if stores_copies { Repetition::Unsafe } else { Repetition::HidesNewItems };
        BatchCommand { command, validator: None, print, repetition }.run(remote, list, counts)
    }
}
