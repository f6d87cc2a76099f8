//! A value without its contents. It tells how much memory the value needs before any is allocated.

use std::ops::Deref;

use super::loading::DumpOrigin;
use super::record::{FilterType, Record, ValueRecord, ValueSpec};
use super::string::{StringRecord, StringValue};
use super::{ApplyBuffers, LOADING_OVERHEAD, Value};
use crate::filter::bloom::{ClassicLayout, FilterRecord, FilterSpec};
use crate::filter::cuckoo::{ClassicSpec, CuckooRecord, CuckooSpec};
use crate::filter::{ApplyError, Options};

pub struct ValueMetadata {
    pub spec: ValueSpec,
    /// The records that turn an empty value of that spec into this one, such as its sub-filters and
    /// their counts.
    pub records: Vec<ValueRecord<'static>>,
    /// An upper bound on [`Value::variable_memory`].
    pub variable_memory: u64,
}

impl ValueMetadata {
    pub fn new(spec: ValueSpec, records: Vec<ValueRecord<'static>>) -> Self {
        Self { spec, records, variable_memory: 0 }
    }

    /// The smallest value of a kind, which answers every check with an error.
    pub fn unavailable(kind: FilterType) -> Self {
        let spec = match kind {
            FilterType::Bloom => {
                let (layout, first_size) = ClassicLayout::redisbloom(Options::new(0.25, 1), true)
                    .expect("the options are valid");
                ValueSpec::Bloom(FilterSpec::Classic { layout, first_size })
            }
            FilterType::Cuckoo => {
                let spec =
                    ClassicSpec { buckets: 2, bucket_size: 1, max_iterations: 1, expansion: 0 };
                ValueSpec::Cuckoo(CuckooSpec::Classic(spec))
            }
        };
        Self::new(spec, vec![ValueRecord::BeginLoad(DumpOrigin::UNAVAILABLE)])
    }

    pub fn of(value: &Value) -> Self {
        let mut records = Vec::new();
        value.visit_metadata(&mut |record| records.push(record));
        Self { spec: value.spec(), records, variable_memory: value.variable_memory() }
    }

    /// The records that create the value, with all its contents zero.
    pub fn all_records(&self) -> impl Iterator<Item = Record<'static>> {
        let changes = self.records.iter().copied().map(Record::Change);
        std::iter::once(Record::Create(self.spec)).chain(changes)
    }

    /// An upper bound on the memory that the value will be charged.
    pub fn memory(&self) -> u64 {
        let cost = |record: &ValueRecord<'_>| match record {
            // The spec's memory covers the first sub-filter of each generation.
            ValueRecord::Bloom(FilterRecord::Grow { id, size }) if id.index > 0 => size.charge(),
            ValueRecord::Cuckoo(CuckooRecord::Tables { count }) => match self.spec {
                ValueSpec::Cuckoo(spec) => spec.memory(*count).saturating_sub(spec.memory(1)),
                ValueSpec::Bloom(_) | ValueSpec::String => 0,
            },
            ValueRecord::String(StringRecord::Extend { length }) => {
                StringValue::memory_of_zeros(*length as usize)
            }
            ValueRecord::BeginLoad(_) => LOADING_OVERHEAD,
            ValueRecord::Bloom(_)
            | ValueRecord::Cuckoo(_)
            | ValueRecord::String(_)
            | ValueRecord::RangeLoaded { .. }
            | ValueRecord::ChunkReadAt { .. } => 0,
        };
        self.records
            .iter()
            .map(cost)
            .fold(self.spec.memory() + self.variable_memory, u64::saturating_add)
    }

    /// Builds the value with all its contents zero. The caller must have charged [`Self::memory`].
    pub fn build(&self) -> Result<Value, ApplyError> {
        let mut value = Value::new(self.spec)?;
        let mut buffers = ApplyBuffers::default();
        self.records.iter().try_for_each(|&record| value.apply(record, &mut buffers, &mut ()))?;
        Ok(value)
    }

    /// Builds a copy of the value whose metadata this is. `read` locks that value, and is called
    /// anew for each piece.
    pub fn build_copy_of<V: Deref<Target = Value>>(
        &self,
        read: impl Fn() -> V,
    ) -> Result<Value, ApplyError> {
        let mut copy = self.build()?;
        let mut buffers = ApplyBuffers::default();
        let mut outcome = Ok(());
        for piece in copy.pieces() {
            read().visit_piece(piece, &mut |record| {
                outcome = outcome.and_then(|()| copy.apply(record, &mut buffers, &mut ()))
            });
        }
        // The source may have changed between two pieces.
        let fits = copy.variable_memory() <= self.variable_memory;
        outcome.and(if fits { Ok(copy) } else { Err(ApplyError::OutOfMemory) })
    }
}
