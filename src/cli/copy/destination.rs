//! Writes to the destination: filters with `RESTORE` or in chunks, and large strings in ranges.

use indicatif::ProgressBar;
use redis::cmd;
use xxhash_rust::xxh3::Xxh3Default;

use super::error::CopyError;
use crate::cli::chunks::ChunkReader;
use crate::cli::remote::{Remote, RemoteError, unless_refused};
use crate::cli::restore::{WholeFilter, restore_filters};
use crate::cli::staging::{StagedKey, is_forbidden_key};
use crate::cli::strings::StagedString;
use crate::cli::survey::Filter;
use crate::value::FilterType;
use crate::value::dump::native;

type Result<T = ()> = std::result::Result<T, CopyError>;

pub struct Destination {
    pub remote: Remote,
    pub replace: bool,
    missing_kinds: Vec<FilterType>,
    is_mayhold: bool,
    /// Whether a Redis has taken a cuckoo filter in chunks. See [`Self::needs_restore`].
    pub has_unlogged_chunks: bool,
}

/// A filter as `DUMP` gave it.
pub struct Dumped<'a> {
    pub filter: &'a Filter,
    pub payload: Vec<u8>,
    pub deadline: Option<i64>,
}

impl Destination {
    pub fn new(mut remote: Remote, replace: bool) -> std::result::Result<Self, RemoteError> {
        // Without arguments a command does nothing, and its error tells whether it exists.
        let mut has = |command: &str| match remote.query::<()>(&cmd(command)) {
            Err(error) if error.is_unknown_command() => Ok(false),
            other => unless_refused(other).map(|_| true),
        };
        let mut missing_kinds = Vec::new();
        for kind in FilterType::ALL {
            missing_kinds.extend((!has(&kind.command("EXISTS"))?).then_some(kind));
        }
        let is_mayhold = has("CF.MDEL")?;
        Ok(Self { remote, replace, missing_kinds, is_mayhold, has_unlogged_chunks: false })
    }

    /// Redis gives the chunks of a cuckoo filter to neither its replicas nor its AOF.
    pub fn needs_restore(&self, kind: FilterType) -> bool {
        kind == FilterType::Cuckoo && !self.is_mayhold
    }

    /// Tells for each filter what is in its way, as far as that is known without writing.
    pub fn admit(&mut self, filters: &[Filter]) -> std::result::Result<Vec<Result>, RemoteError> {
        let outcomes = self.admit_keys(filters.iter().map(|filter| &filter.key))?;
        let admit = |(filter, outcome): (&Filter, Result)| {
            if self.missing_kinds.contains(&filter.kind) {
                let kind = if filter.kind == FilterType::Bloom { "Bloom" } else { "cuckoo" };
                return Err(CopyError::NoSuchKind { server: self.remote.address.clone(), kind });
            }
            outcome
        };
        Ok(filters.iter().zip(outcomes).map(admit).collect())
    }

    /// Like [`Self::admit`], for keys whose type every server has.
    pub fn admit_keys<'a>(
        &mut self,
        keys: impl Iterator<Item = &'a Vec<u8>>,
    ) -> std::result::Result<Vec<Result>, RemoteError> {
        let replies = self.remote.query_keys::<bool>("EXISTS", keys)?;
        let admit = |exists: std::result::Result<bool, RemoteError>| {
            if exists? && !self.replace { Err(CopyError::Exists) } else { Ok(()) }
        };
        Ok(replies.into_iter().map(admit).collect())
    }

    pub fn restore(
        &mut self,
        dumps: &[&Dumped<'_>],
    ) -> std::result::Result<Vec<Result>, RemoteError> {
        let filters = Vec::from_iter(dumps.iter().map(|dumped| WholeFilter {
            key: &dumped.filter.key,
            payload: &dumped.payload,
            deadline: dumped.deadline,
        }));
        let replies = restore_filters(&mut self.remote, &filters, self.replace)?;
        let explain = |(dumped, reply): (&&Dumped<'_>, _)| match reply {
            Ok(true) => Ok(()),
            Ok(false) => Err(CopyError::Exists),
            Err(error)
                if native::is_dump(&dumped.payload)
                    && RemoteError::reply_contains(&error, "payload version") =>
            {
                Err(CopyError::NativeLayout(self.remote.address.clone()))
            }
            Err(error) => Err(error.into()),
        };
        Ok(dumps.iter().zip(replies).map(explain).collect())
    }

    /// Loads the chunks under a temporary key. The filter appears with [`Staged::finish`].
    pub fn stage(
        &mut self,
        key: &[u8],
        kind: FilterType,
        chunks: &mut ChunkReader<'_>,
        bar: &ProgressBar,
    ) -> Result<Staged<'_>> {
        let is_unlogged = self.needs_restore(kind);
        let mut read = |iterator: i64| {
            chunks.read(iterator).map_err(|error| match error {
                _ if iterator == 0 && error.reply_contains("not found") => CopyError::Gone,
                _ if error.reply_contains("maxmemory-clients") => error.into(),
                _ if iterator != 0 && error.reply_starts_with("ERR") => CopyError::Changed,
                _ => error.into(),
            })
        };
        let (mut iterator, header) = read(0)?;
        let is_native = native::is_dump(&header);
        let address = self.remote.address.clone();
        let mut filter = StagedKey::begin_loading(&mut self.remote, key, kind, iterator, &header)
            .map_err(|error| match error {
            _ if is_native && error.reply_contains("not found") => CopyError::NativeLayout(address),
            _ => explain_staging(error),
        })?;
        let mut digest = Xxh3Default::new();
        digest.update(&header);
        loop {
            let data;
            (iterator, data) = read(iterator)?;
            if iterator == 0 {
                break;
            }
            filter.load_chunk(kind, iterator, &data)?;
            digest.update(&data);
            bar.inc(data.len() as u64);
        }
        let digest = (!is_native).then(|| digest.digest128());
        let unlogged = is_unlogged.then_some(&mut self.has_unlogged_chunks);
        Ok(Staged { filter, replace: self.replace, digest, unlogged })
    }

    /// Begins a string under a temporary key. It appears with [`publish`].
    pub fn stage_string(
        &mut self,
        key: &[u8],
        length: usize,
        last_byte: u8,
    ) -> Result<StagedString<'_>> {
        StagedString::begin(&mut self.remote, key, length, last_byte).map_err(explain_staging)
    }
}

/// A whole filter under a temporary key.
pub struct Staged<'a> {
    filter: StagedKey<'a>,
    replace: bool,
    /// A hash of the header and all chunks. A native dump has none: it differs each time, and
    /// fails by itself if it could lack a member.
    pub digest: Option<u128>,
    /// The flag to raise, if the destination has not logged the chunks.
    unlogged: Option<&'a mut bool>,
}

impl Staged<'_> {
    pub fn finish(self, deadline: Option<i64>) -> Result {
        if publish(self.filter, deadline, self.replace)? {
            self.unlogged.into_iter().for_each(|flag| *flag = true);
        }
        Ok(())
    }
}

/// Gives a value its key. Returns false if it has expired at once, as it does after `RESTORE`. The
/// last check tells whether the source agrees.
pub fn publish(staged: StagedKey<'_>, deadline: Option<i64>, replace: bool) -> Result<bool> {
    match staged.rename(deadline, replace) {
        Ok(true) => Ok(true),
        Ok(false) => Err(CopyError::Exists),
        Err(error) if deadline.is_some() && error.reply_contains("no such key") => Ok(false),
        Err(error) => Err(error.into()),
    }
}

fn explain_staging(error: RemoteError) -> CopyError {
    if is_forbidden_key(&error) { CopyError::NoTemporaryKey(error) } else { error.into() }
}
