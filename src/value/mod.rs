//! What a key holds, and every form in which that is stored or sent.
//!
//! The keyspace, the log, snapshots and replication see only a [`Value`] and its records. A
//! `match` on the kind of a value or a record lists every kind, so that the compiler points out
//! each place that a new kind must handle.
//!
//! - `string` is the kind of value that is not a filter.
//! - `record` encodes and decodes every record, and `recorder` collects those of a command.
//! - `loading` tracks a value whose chunks are still arriving.
//! - `metadata` is a value without its contents (for a filter, its bits).
//! - `summary` has the figures that are shown for any filter, and `growth` foresees the next
//!   growth.
//! - `dump` has the formats of `DUMP`, `BF.SCANDUMP` and `CF.SCANDUMP`.

pub mod dump;
mod growth;
mod loading;
mod metadata;
mod record;
mod recorder;
mod string;
mod summary;

use std::ops::Range;

use smallvec::{SmallVec, smallvec};

pub use growth::{Growth, GrowthLimits, GrowthStatus};
pub use loading::{DumpOrigin, DumpSource};
pub use metadata::ValueMetadata;
pub use record::{
    FilterType, FollowStage, Malformed, Record, RedisPosition, RedisReplicationId, ValueRecord,
    ValueSpec,
};
pub use recorder::{ChangeRecorder, RecordBuffer};
pub use string::{
    BadBitfield, EncodedOffset, FieldOperation, MAX_STRING_BYTES, StringRecord, StringValue,
    bit_offset_within,
};
pub use summary::ValueSummary;

use crate::filter::bloom::{BatchBuffers, BloomFilter, FilterGrowth, FilterRecord, SubFilterId};
use crate::filter::cuckoo::{AnyCuckooFilter, CuckooGrowth, CuckooRecord};
use crate::filter::{self, ApplyError, ItemHash};
use crate::memory::{MemoryAccount, OutOfMemory, pieces_of, prefetch_all};
use crate::resp::parse_integer;
use loading::LoadProgress;

pub const STRING_TYPE_NAME: &str = "string";

/// What a loading value is charged beside its contents: its box, and the first node of its map.
const LOADING_OVERHEAD: u64 = size_of::<LoadingValue>() as u64 + 192;

/// What a key holds: one variant for each kind of value, and one for any value that is loading.
pub enum Value {
    Bloom(BloomFilter),
    Cuckoo(Box<AnyCuckooFilter>),
    String(StringValue),
    /// A value whose chunks are still arriving. It answers no check, since it would have false
    /// negatives.
    Loading(Box<LoadingValue>),
}

/// A value whose metadata is complete, but whose contents have arrived only in part.
pub struct LoadingValue {
    partial: Value,
    progress: LoadProgress,
}

/// Why a command cannot use the value of a key that exists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AccessError {
    #[error("the filter is still loading: {missing} of its {total} bytes have not arrived")]
    Loading { missing: u64, total: u64 },
    #[error("the filter could not be taken from Redis; the server's log says why")]
    Unavailable,
    #[error("Operation against a key holding the wrong kind of value")]
    WrongType,
}

/// Names one of the byte arrays that make up a value's contents.
#[derive(Clone, Copy)]
enum ArrayId {
    Bloom(SubFilterId),
    /// The index of a table.
    Cuckoo(usize),
    String,
}

/// A part of a value's contents that is small enough to copy while the value is locked.
#[derive(Clone)]
pub struct Piece {
    array: ArrayId,
    bytes: Range<usize>,
}

/// Working space that [`Value::apply`] reuses from one record to the next.
#[derive(Default)]
pub struct ApplyBuffers {
    bloom: BatchBuffers,
}

impl LoadingValue {
    fn overhead(&self) -> u64 {
        LOADING_OVERHEAD + self.progress.memory()
    }

    fn access_error(&self) -> AccessError {
        if self.progress.origin == DumpOrigin::UNAVAILABLE {
            return AccessError::Unavailable;
        }
        AccessError::Loading { missing: self.progress.missing(), total: self.progress.total() }
    }
}

impl Value {
    /// An empty value. The caller must charge for its [`memory`](Self::memory).
    pub fn new(spec: ValueSpec) -> Result<Self, filter::Error> {
        match spec {
            ValueSpec::Bloom(spec) => BloomFilter::new(spec).map(Self::Bloom),
            ValueSpec::Cuckoo(spec) => AnyCuckooFilter::new(spec).map(Box::new).map(Self::Cuckoo),
            ValueSpec::String => Ok(Self::String(StringValue::default())),
        }
    }

    /// Allocates what a client's new value should have from the time `now` on.
    pub fn allocate_in_advance(&mut self, now: u64) -> Result<(), filter::Error> {
        match self {
            Self::Bloom(filter) => filter.allocate_in_advance(now),
            Self::Cuckoo(_) | Self::String(_) | Self::Loading(_) => Ok(()),
        }
    }

    /// If `overcommits`, lowers [`Self::memory`] to what the value holds. Call before the value is
    /// charged for, or release the difference.
    #[must_use]
    pub fn overcommitted_if(mut self, overcommits: bool) -> Self {
        match &mut self {
            Self::Bloom(filter) if overcommits => filter.overcommit(),
            Self::Bloom(_) | Self::Cuckoo(_) | Self::String(_) | Self::Loading(_) => {}
        }
        self
    }

    #[inline]
    pub fn bloom(&self) -> Result<&BloomFilter, AccessError> {
        match self {
            Self::Bloom(filter) => Ok(filter),
            Self::Cuckoo(_) | Self::String(_) | Self::Loading(_) => {
                Err(self.access_error(FilterType::Bloom))
            }
        }
    }

    #[inline]
    pub fn bloom_mut(&mut self) -> Result<&mut BloomFilter, AccessError> {
        match self {
            Self::Bloom(filter) => Ok(filter),
            Self::Cuckoo(_) | Self::String(_) | Self::Loading(_) => {
                Err(self.access_error(FilterType::Bloom))
            }
        }
    }

    #[inline]
    pub fn cuckoo(&self) -> Result<&AnyCuckooFilter, AccessError> {
        match self {
            Self::Cuckoo(filter) => Ok(filter),
            Self::Bloom(_) | Self::String(_) | Self::Loading(_) => {
                Err(self.access_error(FilterType::Cuckoo))
            }
        }
    }

    #[inline]
    pub fn cuckoo_mut(&mut self) -> Result<&mut AnyCuckooFilter, AccessError> {
        match self {
            Self::Cuckoo(filter) => Ok(filter),
            Self::Bloom(_) | Self::String(_) | Self::Loading(_) => {
                Err(self.access_error(FilterType::Cuckoo))
            }
        }
    }

    #[inline]
    pub fn string(&self) -> Result<&StringValue, AccessError> {
        if let Self::String(string) = self { Ok(string) } else { Err(AccessError::WrongType) }
    }

    #[inline]
    pub fn string_mut(&mut self) -> Result<&mut StringValue, AccessError> {
        if let Self::String(string) = self { Ok(string) } else { Err(AccessError::WrongType) }
    }

    /// Fails if the value is of another kind, whether it is loading or not.
    pub fn require_type(&self, wanted: FilterType) -> Result<(), AccessError> {
        if self.filter_type() == Some(wanted) { Ok(()) } else { Err(AccessError::WrongType) }
    }

    /// Fails while the value is loading.
    pub fn complete(&self) -> Result<&Self, AccessError> {
        if let Self::Loading(loading) = self { Err(loading.access_error()) } else { Ok(self) }
    }

    /// Whether this only stands for a filter that could not be taken from Redis.
    pub fn is_unavailable(&self) -> bool {
        self.complete().is_err_and(|error| error == AccessError::Unavailable)
    }

    /// The value even if it is still loading. Use this to describe it, never to check an item.
    pub fn even_if_loading(&self) -> &Self {
        if let Self::Loading(loading) = self { &loading.partial } else { self }
    }

    /// How many bytes have not arrived yet: 0 unless the value is loading.
    pub fn missing_bytes(&self) -> u64 {
        if let Self::Loading(loading) = self { loading.progress.missing() } else { 0 }
    }

    pub fn spec(&self) -> ValueSpec {
        match self {
            Self::Bloom(filter) => ValueSpec::Bloom(filter.spec()),
            Self::Cuckoo(filter) => ValueSpec::Cuckoo(filter.spec()),
            Self::String(_) => ValueSpec::String,
            Self::Loading(loading) => loading.partial.spec(),
        }
    }

    pub fn filter_type(&self) -> Option<FilterType> {
        match self {
            Self::Bloom(_) => Some(FilterType::Bloom),
            Self::Cuckoo(_) => Some(FilterType::Cuckoo),
            Self::String(_) => None,
            Self::Loading(loading) => loading.partial.filter_type(),
        }
    }

    /// What `TYPE` answers.
    pub fn type_name(&self) -> &'static str {
        self.filter_type().map_or(STRING_TYPE_NAME, FilterType::name)
    }

    /// Returns `None` unless the value is a filter.
    pub fn summary(&self, now: u64) -> Option<ValueSummary> {
        match self {
            Self::Bloom(filter) => Some(filter.summary(now).into()),
            Self::Cuckoo(filter) => Some(filter.summary().into()),
            Self::String(_) => None,
            Self::Loading(loading) => loading.partial.summary(now),
        }
    }

    /// The false-positive rate with the items that the filter has now. A string is always exact.
    pub fn expected_error_rate(&self, now: u64) -> f64 {
        match self {
            Self::Bloom(filter) => filter.summary(now).expected_error_rate(),
            Self::Cuckoo(filter) => filter.summary().expected_error_rate,
            Self::String(_) => 0.0,
            Self::Loading(loading) => loading.partial.expected_error_rate(now),
        }
    }

    /// Returns `None` for a value that takes no adds: a string, or a filter that is loading.
    pub fn growth(&self, now: u64, limits: GrowthLimits) -> Option<Growth> {
        match self {
            Self::Bloom(filter) => Some(Growth::Bloom(FilterGrowth::of(filter, now))),
            Self::Cuckoo(filter) => {
                Some(Growth::Cuckoo(CuckooGrowth::of(filter, limits.max_layers)))
            }
            Self::String(_) | Self::Loading(_) => None,
        }
    }

    /// What the budget is charged for the value.
    pub fn memory(&self) -> u64 {
        match self {
            Self::Bloom(filter) => filter.memory(),
            Self::Cuckoo(filter) => filter.memory(),
            Self::String(string) => string.memory(),
            Self::Loading(loading) => loading.overhead() + loading.partial.memory(),
        }
    }

    /// The part of [`Self::memory`] that depends on the contents, and not on the metadata alone.
    pub fn variable_memory(&self) -> u64 {
        match self {
            Self::Bloom(_) => 0,
            Self::Cuckoo(filter) => filter.overflow_memory(),
            Self::String(string) => string.page_memory(),
            Self::Loading(loading) => loading.partial.variable_memory(),
        }
    }

    /// Whether only a whole series of records is safe to apply to a copy that was taken meanwhile,
    /// because a part of it could lose members that are older than all of them.
    pub fn has_overwriting_records(&self) -> bool {
        self.filter_type() == Some(FilterType::Cuckoo)
    }

    /// Whether pieces that are read between writes together hold every member that stayed. A
    /// snapshot needs no such thing, since it adds those writes.
    pub fn can_be_read_in_pieces(&self) -> bool {
        match self {
            Self::Bloom(_) | Self::String(_) => true,
            Self::Cuckoo(filter) => matches!(**filter, AnyCuckooFilter::Native(..)),
            Self::Loading(loading) => loading.partial.can_be_read_in_pieces(),
        }
    }

    /// Starts to load the fields that lie outside the value's own bytes.
    #[inline]
    pub fn prefetch_fields(&self) {
        match self {
            Self::Bloom(filter) => filter.prefetch_fields(),
            Self::Cuckoo(filter) => prefetch_all(std::ptr::from_ref(&**filter)),
            Self::String(_) | Self::Loading(_) => {}
        }
    }

    /// Starts to load the cache lines that a command on `item` will touch. For a string, that is
    /// the offset of a bit. Returns the item's hash, if the value can use that in its place.
    #[inline]
    pub fn prepare(&self, item: &[u8]) -> Option<ItemHash> {
        match self {
            Self::Bloom(filter) => filter.prepare(item),
            Self::Cuckoo(filter) => {
                filter.prefetch(item);
                None
            }
            Self::String(string) => {
                string.prefetch(parse_integer(item).map(|offset| offset as u32).into_iter());
                None
            }
            Self::Loading(_) => None,
        }
    }

    /// The first millisecond in which the oldest generation of a window has expired, if the value
    /// has one.
    #[inline]
    pub fn window_deadline(&self) -> Option<u64> {
        match self {
            Self::Bloom(filter) => filter.window_deadline(),
            Self::Cuckoo(_) | Self::String(_) | Self::Loading(_) => None,
        }
    }

    /// Frees the generations whose window has passed.
    pub fn expire_generations(&mut self, now: u64, recorder: &mut ChangeRecorder<'_>) {
        match self {
            Self::Bloom(filter) => filter.expire_generations(now, recorder),
            Self::Cuckoo(_) | Self::String(_) | Self::Loading(_) => {}
        }
    }

    /// Visits the records that turn an empty value of this spec into this one, except for its
    /// contents.
    pub fn visit_metadata(&self, visit: &mut impl FnMut(ValueRecord<'static>)) {
        match self {
            Self::Bloom(filter) => {
                filter.visit_metadata(&mut |record| visit(ValueRecord::Bloom(record)))
            }
            Self::Cuckoo(filter) => {
                filter.visit_metadata(&mut |record| visit(ValueRecord::Cuckoo(record)))
            }
            Self::String(string) => {
                visit(ValueRecord::String(StringRecord::Extend { length: string.len() as u32 }))
            }
            Self::Loading(loading) => {
                loading.partial.visit_metadata(visit);
                visit(ValueRecord::BeginLoad(loading.progress.origin));
                for Range { start, end } in loading.progress.ranges() {
                    visit(ValueRecord::RangeLoaded { start, end });
                }
            }
        }
    }

    /// Lists the pieces of the contents. They borrow nothing, so the value can be unlocked between
    /// pieces.
    pub fn pieces(&self) -> impl Iterator<Item = Piece> + use<> {
        self.content_arrays()
            .into_iter()
            .flat_map(|(array, length)| pieces_of(length).map(move |bytes| Piece { array, bytes }))
    }

    /// Returns one small record that can stand for all pieces, if the value is sparse or short.
    pub fn sparse_record(&self) -> Option<ValueRecord<'_>> {
        match self {
            Self::Bloom(filter) => filter.sparse_entries().map(|entries| {
                ValueRecord::Bloom(FilterRecord::SparseBits { id: SubFilterId::FIRST, entries })
            }),
            Self::String(string) => {
                string.as_short().map(|bytes| ValueRecord::String(StringRecord::Replace { bytes }))
            }
            Self::Cuckoo(_) | Self::Loading(_) => None,
        }
    }

    /// Visits the records that write one piece. Pages of zeros need none.
    pub fn visit_piece(&self, piece: Piece, visit: &mut impl FnMut(ValueRecord<'_>)) {
        match (self, piece.array) {
            (Self::Bloom(filter), ArrayId::Bloom(id)) => {
                filter.visit_bits(id, piece.bytes, |offset, bytes| {
                    visit(ValueRecord::Bloom(FilterRecord::Bits {
                        id,
                        offset: offset as u64,
                        bytes,
                    }));
                })
            }
            (Self::Cuckoo(filter), ArrayId::Cuckoo(table)) => {
                filter.visit_range(table, piece.bytes, &mut |record| {
                    visit(ValueRecord::Cuckoo(record))
                })
            }
            (Self::String(string), ArrayId::String) => {
                string.visit_nonzero(piece.bytes, |record| visit(ValueRecord::String(record)))
            }
            (Self::Loading(loading), _) => loading.partial.visit_piece(piece, visit),
            (Self::Bloom(_) | Self::Cuckoo(_) | Self::String(_), _) => {
                unreachable!("a value never changes its kind")
            }
        }
    }

    /// Visits the records that write all of the contents.
    pub fn visit_contents(&self, mut visit: impl FnMut(ValueRecord<'_>)) {
        self.pieces().for_each(|piece| self.visit_piece(piece, &mut visit));
    }

    /// How many bytes of contents the records of [`visit_contents`](Self::visit_contents) carry.
    pub fn nonzero_bytes(&self) -> u64 {
        let mut total = 0;
        self.visit_contents(|record| total += record.contents().map_or(0, <[u8]>::len) as u64);
        total
    }

    /// Applies a record. It may come from a file or a client, so it is validated against the value.
    #[inline]
    pub fn apply(
        &mut self,
        record: ValueRecord<'_>,
        buffers: &mut ApplyBuffers,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        match (&mut *self, record) {
            (Self::Bloom(filter), ValueRecord::Bloom(record)) => {
                filter.apply(record, &mut buffers.bloom, account)
            }
            (Self::Cuckoo(filter), ValueRecord::Cuckoo(record)) => filter.apply(record, account),
            (Self::String(string), ValueRecord::String(record)) => string.apply(record, account),
            (
                Self::Loading(loading),
                ValueRecord::Bloom(FilterRecord::Add { .. } | FilterRecord::Bits { .. })
                | ValueRecord::Cuckoo(CuckooRecord::Bytes { .. } | CuckooRecord::Overflow { .. }),
            ) => loading.partial.apply(record, buffers, account),
            (Self::Loading(loading), ValueRecord::RangeLoaded { start, end }) => {
                if start >= end || end > loading.progress.total() {
                    return Err(ApplyError::Mismatch);
                }
                loading
                    .progress
                    .add_range(start..end, account)
                    .map_err(|OutOfMemory| ApplyError::OutOfMemory)?;
                self.finish_loading_if_complete(account);
                Ok(())
            }
            (Self::Loading(loading), ValueRecord::ChunkReadAt { dumps_begun }) => {
                loading.progress.origin.dumps_begun = dumps_begun;
                Ok(())
            }
            (Self::Loading(_) | Self::String(_), _)
            | (_, ValueRecord::Bloom(_) | ValueRecord::Cuckoo(_) | ValueRecord::String(_)) => {
                Err(ApplyError::Mismatch)
            }
            // A snapshot may have copied the value only after its last chunk arrived.
            (_, ValueRecord::RangeLoaded { .. } | ValueRecord::ChunkReadAt { .. }) => Ok(()),
            (_, ValueRecord::BeginLoad(origin)) => self.begin_loading(origin, account),
        }
    }

    /// Lists the byte arrays that hold the value's contents, each with its length. Snapshots, full
    /// syncs, `COPY` and `DUMP` copy only these and the metadata, and lose anything else.
    fn content_arrays(&self) -> SmallVec<[(ArrayId, u64); 2]> {
        match self {
            Self::Bloom(filter) => filter
                .sub_filters()
                .iter()
                .map(|sub_filter| (ArrayId::Bloom(sub_filter.id), sub_filter.size.bytes()))
                .collect(),
            Self::Cuckoo(filter) => {
                let tables = filter.tables_to_copy().into_iter();
                tables.map(|(table, bytes)| (ArrayId::Cuckoo(table), bytes)).collect()
            }
            Self::String(string) => smallvec![(ArrayId::String, string.len() as u64)],
            Self::Loading(loading) => loading.partial.content_arrays(),
        }
    }

    /// Why this is not a whole value of the `wanted` kind.
    #[cold]
    fn access_error(&self, wanted: FilterType) -> AccessError {
        match self {
            Self::Loading(loading) if self.filter_type() == Some(wanted) => loading.access_error(),
            _ => AccessError::WrongType,
        }
    }

    fn begin_loading(
        &mut self,
        origin: DumpOrigin,
        account: &mut impl MemoryAccount,
    ) -> Result<(), ApplyError> {
        // A chunk's bits are written after its arrival has been noted, so that must not fail.
        if let Self::Bloom(filter) = self {
            filter.make_dense(account)?;
        }
        if !account.try_charge(LOADING_OVERHEAD) {
            return Err(ApplyError::OutOfMemory);
        }
        let total = self.content_arrays().iter().map(|(_, length)| length).sum();
        let progress = LoadProgress::new(origin, total);
        *self = Self::Loading(Box::new(LoadingValue { partial: self.take(), progress }));
        self.finish_loading_if_complete(account);
        Ok(())
    }

    fn finish_loading_if_complete(&mut self, account: &mut impl MemoryAccount) {
        if let Self::Loading(loading) = self
            && loading.progress.missing() == 0
        {
            account.release(loading.overhead());
            *self = loading.partial.take();
        }
    }

    /// Moves the value out. What is left behind must be overwritten before anything uses it.
    fn take(&mut self) -> Self {
        std::mem::replace(self, Self::String(StringValue::default()))
    }
}
