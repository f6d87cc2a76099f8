//! Groups a pipeline's adds and checks into batches, and finds what to prefetch for them, so that
//! their cache misses overlap.

use super::definition::Command;
use super::flags::WRITE;
use super::table::find_command;
use crate::keyspace::{HashedKey, PREFETCH_LOOKAHEAD};
use crate::resp::{Args, Requests, same_bytes};

/// A batch of at least this many requests overlaps enough cache misses by itself, and needs no
/// [`Prefetcher`].
const MIN_SELF_PREFETCHING_BATCH: usize = 8;

/// An add of fewer items locks its shard only briefly.
const MIN_LARGE_ADD: usize = 128;

/// Returns the length of the batch that starts with the first request, whose command is `first`. An
/// add or a check is batched with the well-formed requests directly after it that have the same
/// command and key. Any other command is a batch of one.
#[inline]
pub fn gather(first: &'static Command, requests: Requests<'_>) -> usize {
    let mut length = 1;
    if first.is_batched() {
        let first_args = requests.get(0);
        let key = &first_args[1];
        visit_following_batchable(first, requests, |command, args| {
            let is_same_batch = std::ptr::eq(command, first) && same_bytes(&args[1], key);
            length += usize::from(is_same_batch);
            is_same_batch
        });
    }
    length
}

/// Returns the length of the scattered batch that starts with the first request, if there is one:
/// requests of one command, `first`, whose keys keep changing. `same_key_length` is from [`gather`].
#[inline]
pub fn gather_scattered(
    first: &'static Command,
    same_key_length: usize,
    requests: Requests<'_>,
) -> Option<usize> {
    if first.scattered_handler.is_none() || same_key_length >= MIN_SELF_PREFETCHING_BATCH {
        return None;
    }
    let mut length = 1;
    visit_following_batchable(first, requests, |command, _| {
        let is_same_command = std::ptr::eq(command, first);
        length += usize::from(is_same_command);
        is_same_command && length < PREFETCH_LOOKAHEAD
    });
    (length >= MIN_SELF_PREFETCHING_BATCH).then_some(length)
}

/// Caches the last lookup in the command table, since a pipeline mostly repeats one command.
#[derive(Default)]
pub struct CommandCache<'a> {
    name: &'a [u8],
    command: Option<&'static Command>,
}

impl<'a> CommandCache<'a> {
    #[inline(always)]
    fn seeded_with(command: &'static Command, args: Args<'a>) -> Self {
        Self { name: args.get(0).unwrap_or_default(), command: Some(command) }
    }

    /// Returns the command that the request's first argument names.
    #[inline(always)]
    pub fn find(&mut self, args: Args<'a>) -> Option<&'static Command> {
        let name = args.get(0)?;
        if !same_bytes(name, self.name) {
            *self = Self { name, command: find_command(name) };
        }
        self.command
    }
}

/// Chooses the keys and items to prefetch across batches.
///
/// When adds and checks alternate, or each `BF.MADD` has a different key, batches are short and each
/// would wait for its own cache misses. So the memory for many upcoming requests is prefetched at
/// once.
#[derive(Default)]
pub struct Prefetcher {
    /// How many of the upcoming requests have already been prefetched.
    prefetched: usize,
}

impl Prefetcher {
    /// Call for requests that have run without [`Self::next_lookahead`].
    pub fn skip(&mut self, count: usize) {
        self.prefetched = self.prefetched.saturating_sub(count);
    }

    /// Returns the keys and items to prefetch now, if any. Call this before each batch, with the
    /// requests from the batch's start onward and the batch's command as `first`.
    #[inline]
    pub fn next_lookahead<'a>(
        &mut self,
        first: &'static Command,
        batch_length: usize,
        requests: Requests<'a>,
    ) -> Option<impl Iterator<Item = (&'a [u8], &'a [u8])> + use<'a>> {
        let needs_lookahead = self.prefetched == 0
            && first.is_batched()
            && batch_length < MIN_SELF_PREFETCHING_BATCH.min(requests.len());
        let mut length = 1;
        if needs_lookahead {
            visit_following_batchable(first, requests, |_, _| {
                length += 1;
                length < PREFETCH_LOOKAHEAD
            });
        }
        self.prefetched = self.prefetched.max(length).saturating_sub(batch_length);
        let key_and_item = |args: Args<'a>| args.get(1).zip(args.get(2));
        (length > batch_length).then(|| requests.slice(0..length).iter().filter_map(key_and_item))
    }
}

/// The key of a batch that adds many items with each request.
#[inline]
pub fn key_of_large_add<'a>(command: &Command, args: Args<'a>) -> Option<HashedKey<'a>> {
    let is_large_add = args.len() > MIN_LARGE_ADD && command.is_batched() && command.has(WRITE);
    args.get(1).filter(|_| is_large_add).map(HashedKey::new)
}

/// Visits the well-formed adds and checks directly after the first request, whose command is
/// `first`. Stops at any other request, or when `visit` returns false.
#[inline(always)]
fn visit_following_batchable<'a>(
    first: &'static Command,
    requests: Requests<'a>,
    mut visit: impl FnMut(&'static Command, Args<'a>) -> bool,
) {
    let mut cache = CommandCache::seeded_with(first, requests.get(0));
    for args in requests.iter().skip(1) {
        let Some(command) = cache
            .find(args)
            .filter(|command| command.is_batched() && command.accepts_argument_count(args.len()))
        else {
            return;
        };
        if !visit(command, args) {
            return;
        }
    }
}
