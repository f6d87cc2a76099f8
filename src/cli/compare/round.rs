//! One round of comparing a batch of filters on both servers.

use super::contents::Contents;
use super::lag::LagTracker;
use super::verdict::{Doubt, Finding, Verdict};
use super::{bloom, cuckoo};
use crate::cli::chunks::{ChunkReader, MAX_DUMP_BYTES};
use crate::cli::remote::{RemoteError, unless_refused};
use crate::cli::survey::{Filter, KeyStatus, MAX_BATCH_BYTES, Node, batches};
use crate::value::{FilterType, ValueSpec};

/// A cuckoo filter's entries move between its chunks, so up to this size it is read atomically.
const MAX_CUCKOO_DUMP_BYTES: u64 = 64 << 20;
/// How many missing bits or entries are remembered for all filters together, and for one.
const MAX_REMEMBERED_IDS: usize = 4 << 20;
const IDS_PER_FILTER: std::ops::RangeInclusive<usize> = 64..=1 << 20;

/// A filter that has not been confirmed yet.
pub struct Case<'a> {
    pub filter: &'a Filter,
    pub state: State,
    lag: LagTracker,
    /// Set once the members have passed, while the expiry may still be awaited.
    has_members: bool,
}

pub enum State {
    Unseen,
    Confirmed,
    /// It has expired or been deleted at the first server.
    Gone,
    Open(Finding),
}

impl<'a> Case<'a> {
    pub fn new(filter: &'a Filter) -> Self {
        Self { filter, state: State::Unseen, lag: LagTracker::default(), has_members: false }
    }
}

pub struct Round<'a> {
    pub first: &'a mut Node,
    pub second: &'a mut Node,
    /// How many missing bits or entries the filters before these have remembered.
    pub remembered_ids: &'a mut usize,
}

/// A filter that both servers have.
struct Pair {
    /// Its index among the cases.
    case: usize,
    first: KeyStatus,
    second: KeyStatus,
}

impl Pair {
    fn bytes(&self) -> u64 {
        self.first.bytes.max(self.second.bytes)
    }
}

impl Round<'_> {
    /// Updates the state of each case. It fails only if a connection does.
    pub fn examine(&mut self, cases: &mut [Case<'_>]) -> Result<(), RemoteError> {
        let pairs = self.find_pairs(cases)?;
        for batch in batches(&pairs, Pair::bytes) {
            let filters = Vec::from_iter(batch.iter().map(|pair| cases[pair.case].filter));
            let limit = match filters[0].kind {
                FilterType::Bloom => MAX_BATCH_BYTES,
                FilterType::Cuckoo => MAX_CUCKOO_DUMP_BYTES,
            };
            let dumped = if batch[0].bytes() <= limit { &filters[..] } else { &[] };
            let mut ours = self.first.dumps(dumped)?.into_iter();
            let mut theirs = self.second.dumps(dumped)?.into_iter();
            for pair in batch {
                let payloads = [ours.next(), theirs.next()].map(|reply| reply?.ok()?);
                let case = &mut cases[pair.case];
                case.state = match self.compare(case, pair, payloads) {
                    Err(Finding::Doubt(Doubt::Server(error @ RemoteError::Unusable { .. }))) => {
                        return Err(error);
                    }
                    Err(finding) => State::Open(finding),
                    Ok(()) => {
                        case.has_members = true;
                        expiry_state(pair.first, pair.second)
                    }
                };
                *self.remembered_ids += case.lag.remembered();
            }
        }
        Ok(())
    }

    /// Settles the cases whose contents need not be read, and returns the others.
    fn find_pairs(&mut self, cases: &mut [Case<'_>]) -> Result<Vec<Pair>, RemoteError> {
        let filters = Vec::from_iter(cases.iter().map(|case| case.filter));
        let ours = self.first.statuses(&filters)?;
        let statuses = ours.into_iter().zip(self.second.statuses(&filters)?);
        let mut pairs = Vec::new();
        for (index, (case, statuses)) in cases.iter_mut().zip(statuses).enumerate() {
            let had_members = std::mem::take(&mut case.has_members);
            case.state = match both_present(statuses) {
                Err(state) => state,
                Ok((first, second)) if had_members => {
                    case.has_members = true;
                    expiry_state(first, second)
                }
                Ok((first, second)) => {
                    pairs.push(Pair { case: index, first, second });
                    State::Unseen
                }
            };
        }
        Ok(pairs)
    }

    fn compare(
        &mut self,
        case: &mut Case<'_>,
        pair: &Pair,
        [ours, theirs]: [Option<Vec<u8>>; 2],
    ) -> Verdict {
        let filter = case.filter;
        let (mut first, is_atomic) = open(self.first, filter, pair.first, ours)?;
        let (mut second, _) = open(self.second, filter, pair.second, theirs)?;
        let room = MAX_REMEMBERED_IDS.saturating_sub(*self.remembered_ids);
        case.lag.begin(room.clamp(*IDS_PER_FILTER.start(), *IDS_PER_FILTER.end()));
        match (first.metadata.spec, second.metadata.spec) {
            (ValueSpec::Bloom(ours), ValueSpec::Bloom(theirs)) => {
                bloom::compare((&mut first, ours), (&mut second, theirs), &mut case.lag)
            }
            (ValueSpec::Cuckoo(ours), ValueSpec::Cuckoo(theirs)) => {
                cuckoo::compare((&mut first, ours), (&mut second, theirs), &mut case.lag)?;
                // An entry that moved into a chunk which had been read was never looked for.
                let is_unchanged = |now: KeyStatus| now.hash == pair.first.hash;
                let is_whole = is_atomic || self.first.status(filter)?.is_some_and(is_unchanged);
                if is_whole { Ok(()) } else { Err(Doubt::Changed.into()) }
            }
            _ => Err(Finding::OtherType),
        }
    }
}

type StatusReply = Result<Option<KeyStatus>, RemoteError>;

/// Fails with the state of a key that is not on both servers with the same type.
pub fn both_present(statuses: (StatusReply, StatusReply)) -> Result<(KeyStatus, KeyStatus), State> {
    Err(match statuses {
        (Ok(Some(first)), Ok(Some(second))) => return Ok((first, second)),
        (Ok(None), _) => State::Gone,
        (Ok(_), Ok(None)) => State::Open(Finding::Missing),
        (Ok(_), Err(error)) if error.reply_contains("WRONGTYPE") => State::Open(Finding::OtherType),
        (Err(error), _) | (_, Err(error)) => State::Open(error.into()),
    })
}

pub fn expiry_state(first: KeyStatus, second: KeyStatus) -> State {
    if first.expires_with(second) { State::Confirmed } else { State::Open(Finding::OtherExpiry) }
}

/// Reads from the payload if there is one, or else in chunks, or else with `DUMP` after all. Also
/// returns whether the contents are those of one moment.
fn open<'a>(
    node: &'a mut Node,
    filter: &'a Filter,
    status: KeyStatus,
    payload: Option<Vec<u8>>,
) -> Result<(Contents<'a>, bool), Doubt> {
    let Filter { key, kind, .. } = filter;
    let read = |payload: Option<Vec<u8>>| ChunkReader::of_payload(&payload?, *kind);
    let mut dumped = read(payload);
    if dumped.is_none()
        && status.bytes <= MAX_DUMP_BYTES
        && unless_refused(ChunkReader::new(&mut node.remote, *kind, key).read(0))?.is_none()
    {
        dumped = read(node.dumps(&[filter])?.remove(0).ok().flatten());
    }
    let is_atomic = dumped.is_some();
    let chunks = dumped.unwrap_or_else(|| ChunkReader::new(&mut node.remote, *kind, key));
    Ok((Contents::open(chunks, *kind)?, is_atomic))
}
