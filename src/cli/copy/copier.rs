//! Takes filters from one node to the destination, in whichever way both servers allow.
//!
//! `DUMP` reads a filter atomically, but holds up Redis for as long as that takes. So it is the
//! first choice for small filters, and chunks are for large ones. Each is the other's fallback.

use indicatif::ProgressBar;
use xxhash_rust::xxh3::Xxh3Default;

use super::destination::{Destination, Dumped};
use super::error::{CopyError, Outcome};
use super::watch::{Watch, retry_if_changed};
use crate::cli::chunks::{ChunkReader, MAX_DUMP_BYTES};
use crate::cli::remote::{RemoteError, unless_refused};
use crate::cli::survey::{Filter, KeyStatus, MAX_BATCH_BYTES, Node};

pub struct Copier<'a> {
    pub from: &'a mut Node,
    pub to: &'a mut Destination,
    pub bar: &'a ProgressBar,
}

impl Copier<'_> {
    /// Copies one large filter or several small ones.
    pub fn copy(&mut self, filters: &[&Filter]) -> Result<Vec<Outcome>, RemoteError> {
        match *filters {
            [filter] if filter.bytes > MAX_DUMP_BYTES => Ok(vec![self.by_chunks(filter)]),
            [filter] if filter.bytes > MAX_BATCH_BYTES && !self.to.needs_restore(filter.kind) => {
                let outcome = self.by_chunks(filter);
                Ok(vec![outcome.or_else(|error| error.or_try(|| self.large_by_dump(filter)))])
            }
            _ => self.by_restore(filters),
        }
    }

    fn by_restore(&mut self, filters: &[&Filter]) -> Result<Vec<Outcome>, RemoteError> {
        let reads = self.dump(filters)?;
        let dumps = Vec::from_iter(reads.iter().flatten().map(|(_, dumped)| dumped));
        let mut replies = self.to.restore(&dumps)?.into_iter();
        let mut outcomes = Vec::new();
        for (filter, read) in filters.iter().zip(reads) {
            let outcome = read.and_then(|(status, dumped)| {
                let Some(Err(error)) = replies.next() else { return Ok(status) };
                match ChunkReader::of_payload(&dumped.payload, filter.kind) {
                    Some(chunks) => error.or_try(|| self.load(&dumped, chunks)).map(|()| status),
                    None => Err(error),
                }
            });
            outcomes.push(match outcome {
                // Chunks from the source would be refused as those of the payload were.
                Err(error @ CopyError::Both(..)) => Err(error),
                other => other.or_else(|error| error.or_try(|| self.by_chunks(filter))),
            });
        }
        Ok(outcomes)
    }

    /// It prefers to write chunks, since a server may close a connection whose request is large.
    fn large_by_dump(&mut self, filter: &Filter) -> Outcome {
        let (status, dumped) = self.dump(&[filter])?.remove(0)?;
        let chunks = ChunkReader::of_payload(&dumped.payload, filter.kind);
        let loaded = chunks.map(|chunks| self.load(&dumped, chunks));
        let mut restore = || self.to.restore(&[&dumped])?.remove(0);
        match loaded {
            Some(Ok(())) => {}
            Some(Err(error)) => error.or_try(restore)?,
            None => restore()?,
        }
        Ok(status)
    }

    fn dump<'a>(&mut self, filters: &[&'a Filter]) -> Result<Vec<Read<'a>>, RemoteError> {
        let statuses = self.from.statuses(filters)?;
        let replies = statuses.into_iter().zip(self.from.dumps(filters)?);
        let reads = filters.iter().zip(replies).map(|(&filter, (status, payload))| {
            let status = status?.ok_or(CopyError::Gone)?;
            let payload = payload?.ok_or(CopyError::Gone)?;
            Ok((status, Dumped { filter, payload, deadline: status.deadline }))
        });
        Ok(reads.collect())
    }

    fn load(&mut self, dumped: &Dumped<'_>, mut chunks: ChunkReader<'_>) -> Result<(), CopyError> {
        let Dumped { filter, deadline, .. } = *dumped;
        retry_if_changed(self.to, self.bar, |to| {
            to.stage(&filter.key, filter.kind, &mut chunks, self.bar)?.finish(deadline)
        })
    }

    fn by_chunks(&mut self, filter: &Filter) -> Outcome {
        retry_if_changed(self.to, self.bar, |to| {
            Copier { from: self.from, to, bar: self.bar }.try_by_chunks(filter)
        })
    }

    fn try_by_chunks(&mut self, filter: &Filter) -> Outcome {
        let watch = Watch::begin(self.from, &filter.key)?;
        let status = self.from.status(filter)?.ok_or(CopyError::Gone)?;
        let mut chunks = ChunkReader::new(&mut self.from.remote, filter.kind, &filter.key);
        let staged = self.to.stage(&filter.key, filter.kind, &mut chunks, self.bar);
        // A change may also be the reason why a chunk was refused, so it is looked for first.
        let has_changed = match (&staged, watch) {
            (Err(CopyError::Server(RemoteError::Unusable { .. })), _) => false,
            (_, Some(watch)) => watch.is_broken(self.from)?,
            _ if self.from.status(filter)?.is_none_or(|now| now.hash != status.hash) => true,
            // Equal counts do not rule out a compaction, or another filter under the same key.
            (Ok(staged), _) if staged.digest.is_some() => {
                digest(self.from, filter)? != staged.digest
            }
            _ => false,
        };
        if has_changed {
            return Err(CopyError::Changed);
        }
        staged?.finish(status.deadline).map(|()| status)
    }
}

type Read<'a> = Result<(KeyStatus, Dumped<'a>), CopyError>;

/// Reads the filter once more. Returns `None` if it is no longer there.
fn digest(node: &mut Node, filter: &Filter) -> Result<Option<u128>, RemoteError> {
    let mut chunks = ChunkReader::new(&mut node.remote, filter.kind, &filter.key);
    let mut digest = Xxh3Default::new();
    let mut iterator = 0;
    while let Some((next, data)) = unless_refused(chunks.read(iterator))? {
        if next == 0 {
            return Ok(Some(digest.digest128()));
        }
        digest.update(&data);
        iterator = next;
    }
    Ok(None)
}
