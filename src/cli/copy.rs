//! `mayhold copy`
//!
//! A small filter moves as one payload, which is read at one instant. A large one moves in chunks,
//! to a name of its own, while its source is watched.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;

use indicatif::ProgressBar;
use redis::{InfoDict, Value, cmd};

use super::Result;
use super::remote::{Certificates, Failure, Remote, URL_FORM};
use super::staging::{self, Staging};
use super::terminal::{counted, progress_bar, quoted};
use crate::value::dump::native;

/// The most that moves in one round trip, beside a large filter's chunks.
const GROUP_BYTES: u64 = 4 << 20;
const GROUP_KEYS: usize = 500;
const ATTEMPTS: usize = 3;

/// Copy filters with their expiry times, between any two servers that have the BF.* commands
///
/// It copies one database, and passes over keys of other types. Each filter appears only when it is
/// whole. Redis can take only filters in the redisbloom layout.
#[derive(clap::Args)]
pub struct CopyFilters {
    #[arg(value_name = "FROM_URL", help = URL_FORM)]
    from: String,
    #[arg(value_name = "TO_URL", help = URL_FORM)]
    to: String,
    /// Copy only the keys that match
    #[arg(long = "match", value_name = "PATTERN", default_value = "*")]
    pattern: OsString,
    /// Take the place of keys that exist
    #[arg(long)]
    replace: bool,
    #[command(flatten)]
    certificates: Certificates,
}

/// Why one filter was not copied.
#[derive(Debug, thiserror::Error)]
enum Trouble {
    #[error("the destination has that key; --replace takes its place")]
    Exists,
    #[error("it kept changing while it was read; pause its writers, and copy it again")]
    Changed,
    #[error(
        "it has a layout of mayhold's own, which {0} cannot load; load it there from its source"
    )]
    Native(String),
    /// It expired or was removed, so nothing is amiss.
    #[error("it is gone")]
    Gone,
    #[error(transparent)]
    Server(#[from] Failure),
}

type Key = Vec<u8>;

struct Copier {
    from: Remote,
    to: Remote,
    replace: bool,
    /// `PEXPIRETIME` is exact, but came only with Redis 7.
    has_expire_time: bool,
    bar: ProgressBar,
    copied: u64,
    failed: u64,
}

impl CopyFilters {
    pub fn run(self) -> Result {
        let connect = |url| Remote::connect(self.certificates.client(url)?);
        let (mut from, mut to) = (connect(&self.from)?, connect(&self.to)?);
        if identity(&mut from)?
            .is_some_and(|source| identity(&mut to).is_ok_and(|other| other == Some(source)))
        {
            return Err("the two URLs name the same database".into());
        }
        let keys = scan(&mut from, self.pattern.as_encoded_bytes())?;
        let (filters, others) = measure(&mut from, keys)?;
        let mut copier = Copier {
            has_expire_time: from.ask::<i64>(cmd("PEXPIRETIME").arg(staging::PREFIX)).is_ok(),
            bar: progress_bar(Some(filters.iter().map(|(_, bytes)| bytes).sum())),
            from,
            to,
            replace: self.replace,
            copied: 0,
            failed: 0,
        };
        let outcome = copier.copy_all(&filters);
        let Copier { copied, failed, bar, .. } = copier;
        drop(bar);
        eprintln!(
            "Copied {}, and passed over {} of other types.",
            counted(copied, "filter"),
            counted(others, "key")
        );
        outcome?;
        if failed == 0 {
            Ok(())
        } else {
            Err(format!("{} could not be copied", counted(failed, "filter")).into())
        }
    }
}

fn identity(remote: &mut Remote) -> Result<Option<(String, i64)>> {
    let info: InfoDict = remote.ask(cmd("INFO").arg("server"))?;
    Ok(info.get("run_id").map(|id| (id, remote.client.get_connection_info().redis_settings().db())))
}

/// Redis may give a key twice.
fn scan(remote: &mut Remote, pattern: &[u8]) -> Result<Vec<Key>> {
    let (mut cursor, mut keys) = (0_u64, BTreeSet::new());
    loop {
        let page: Vec<Key>;
        (cursor, page) = remote
            .ask(cmd("SCAN").arg(cursor).arg("MATCH").arg(pattern).arg("COUNT").arg(1_000))?;
        keys.extend(page.into_iter().filter(|key| !key.starts_with(staging::PREFIX.as_bytes())));
        if cursor == 0 {
            return Ok(keys.into_iter().collect());
        }
    }
}

/// Gives the filters with their sizes, and the number of other keys.
fn measure(remote: &mut Remote, keys: Vec<Key>) -> Result<(Vec<(Key, u64)>, u64)> {
    let (mut filters, mut others) = (Vec::new(), 0);
    for keys in keys.chunks(GROUP_KEYS) {
        let mut commands = redis::pipe();
        keys.iter().for_each(|key| _ = commands.cmd("TYPE").arg(key).cmd("BF.INFO").arg(key));
        let mut replies = remote.ask_all::<Vec<Value>>(commands.ignore_errors())?.into_iter();
        for key in keys {
            let [kind, info] = [(); 2].map(|()| replies.next().unwrap_or_default());
            match remote.interpret::<String>(kind)?.as_str() {
                "MBbloom--" => {
                    // One that has gone meanwhile is noticed when it is read.
                    let info =
                        remote.interpret::<HashMap<String, Option<u64>>>(info).unwrap_or_default();
                    filters.push((key.clone(), info.get("Size").copied().flatten().unwrap_or(0)));
                }
                "none" => {}
                _ => others += 1,
            }
        }
    }
    Ok((filters, others))
}

impl Copier {
    fn copy_all(&mut self, mut filters: &[(Key, u64)]) -> std::result::Result<(), Failure> {
        while let Some((key, _)) = filters.first() {
            let mut total = 0;
            let fits = |(_, bytes): &&(Key, u64)| {
                total += bytes;
                total <= GROUP_BYTES
            };
            let small = filters.iter().take(GROUP_KEYS).take_while(fits).count();
            let (group, position) = (&filters[..small.max(1)], self.bar.position());
            if small > 0 {
                self.copy_small(group)?;
            } else {
                let mut outcome = Err(Trouble::Changed);
                for _ in 0..ATTEMPTS {
                    if let Err(Trouble::Changed) = outcome {
                        self.bar.set_position(position);
                        outcome = self.copy_large(key);
                    }
                }
                self.conclude(key, outcome)?;
            }
            self.bar.set_position(position + group.iter().map(|(_, bytes)| bytes).sum::<u64>());
            filters = &filters[group.len()..];
        }
        Ok(())
    }

    fn copy_small(&mut self, filters: &[(Key, u64)]) -> std::result::Result<(), Failure> {
        let (mut reads, mut writes) = (redis::pipe(), redis::pipe());
        for (key, _) in filters {
            reads.cmd("DUMP").arg(key).cmd(self.expiry_command()).arg(key);
        }
        let mut replies =
            self.from.ask_all::<Vec<Value>>(reads.atomic().ignore_errors())?.into_iter();
        let mut written = Vec::new();
        for (key, _) in filters {
            let [payload, expiry] = [(); 2].map(|()| replies.next().unwrap_or_default());
            let deadline = self.deadline(self.from.interpret(expiry)?);
            match self.from.interpret::<Option<Vec<u8>>>(payload) {
                Ok(Some(payload)) => {
                    written.push((key, native::is_dump(&payload)));
                    writes
                        .cmd("RESTORE")
                        .arg(key)
                        .arg(deadline.unwrap_or(0))
                        .arg(payload)
                        .arg("ABSTTL");
                    writes.arg(self.replace.then_some("REPLACE"));
                }
                Ok(None) => {}
                Err(failure) => self.conclude(key, Err(failure.into()))?,
            }
        }
        if written.is_empty() {
            return Ok(());
        }
        let replies: Vec<Value> = self.to.ask_all(writes.ignore_errors())?;
        for ((key, is_native), reply) in written.into_iter().zip(replies) {
            let outcome = self.to.interpret(reply).map_err(|failure| match failure {
                _ if failure.mentions("BUSYKEY") => Trouble::Exists,
                _ if is_native && failure.mentions("payload version") => {
                    Trouble::Native(self.to.name.clone())
                }
                _ => failure.into(),
            });
            self.conclude(key, outcome)?;
        }
        Ok(())
    }

    fn copy_large(&mut self, key: &[u8]) -> std::result::Result<(), Trouble> {
        if !self.replace && self.to.ask(cmd("EXISTS").arg(key))? {
            return Err(Trouble::Exists);
        }
        self.from.ask_all::<()>(redis::pipe().cmd("UNWATCH").cmd("WATCH").arg(key))?;
        let expiry = self.from.ask(cmd(self.expiry_command()).arg(key))?;
        let deadline = self.deadline(expiry);
        let mut read = |iterator: i64| {
            let chunk = self.from.ask::<(i64, Vec<u8>)>(cmd("BF.SCANDUMP").arg(key).arg(iterator));
            chunk.map_err(|failure| match failure {
                _ if iterator == 0 && failure.mentions("not found") => Trouble::Gone,
                Failure::Refused { .. } if iterator != 0 => Trouble::Changed,
                _ => failure.into(),
            })
        };
        let (mut iterator, header) = read(0)?;
        let name = self.to.name.clone();
        let mut staging =
            Staging::begin_loading(&mut self.to, iterator, &header).map_err(|failure| {
                if native::is_dump(&header) && failure.mentions("not found") {
                    Trouble::Native(name)
                } else {
                    failure.into()
                }
            })?;
        let loaded = loop {
            let data;
            (iterator, data) = read(iterator)?;
            if iterator == 0 {
                break Ok(());
            }
            if let Err(failure) = staging.load_chunk(iterator, &data) {
                break Err(failure);
            }
            self.bar.inc(data.len() as u64);
        };
        // A source that changed may also be why a chunk did not fit.
        self.from
            .ask_all::<Option<Value>>(redis::pipe().atomic().cmd("PING"))?
            .ok_or(Trouble::Changed)?;
        loaded?;
        match staging.switch_in(key, deadline, self.replace) {
            Ok(true) => Ok(()),
            Ok(false) => Err(Trouble::Exists),
            Err(failure) if deadline.is_some() && failure.mentions("no such key") => {
                Err(Trouble::Gone)
            }
            Err(failure) => Err(failure.into()),
        }
    }

    fn expiry_command(&self) -> &'static str {
        if self.has_expire_time { "PEXPIRETIME" } else { "PTTL" }
    }

    fn deadline(&self, expiry: i64) -> Option<i64> {
        let since =
            if self.has_expire_time { 0 } else { crate::keyspace::Clock::System.now() as i64 };
        (expiry >= 0).then(|| since.saturating_add(expiry))
    }

    /// Only a lost connection ends the whole copy.
    fn conclude(
        &mut self,
        key: &[u8],
        outcome: std::result::Result<(), Trouble>,
    ) -> std::result::Result<(), Failure> {
        match outcome {
            Ok(()) => self.copied += 1,
            Err(Trouble::Gone) => {}
            Err(Trouble::Server(failure @ Failure::Broken { .. })) => return Err(failure),
            Err(trouble) => {
                self.failed += 1;
                self.bar.suspend(|| eprintln!("{} was not copied: {trouble}", quoted(key)));
            }
        }
        Ok(())
    }
}
