//! Looking into a filter of any kind: its sub-filters, its figures, and the steps that rebuild it.

use std::ops::Range;

use smallvec::SmallVec;

use super::any::AnyFilter;
use super::chain::Filter;
use super::design::{Design, Geometry};
use super::step::{Address, Step};
use super::storage::{Storage, pages_of};

/// The most bytes in one step, and so under one hold of a filter's lock during a snapshot.
pub(crate) const PIECE_BYTES: usize = 256 << 10;

/// One sub-filter.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Part {
    pub at: Address,
    pub geometry: Geometry,
    pub count: u64,
}

impl Part {
    pub fn pieces(self) -> impl Iterator<Item = Range<usize>> {
        pages_of(0..self.geometry.bytes() as usize, PIECE_BYTES)
    }
}

pub(crate) type Parts = SmallVec<[Part; 2]>;

/// A filter's figures at one moment. They come from its counts, not from its bits.
pub(crate) struct Summary {
    pub design: Design,
    /// Without those whose window has passed.
    pub parts: Parts,
    renewed: u64,
}

impl Summary {
    /// An item that was renewed counts once.
    pub fn items(&self) -> u64 {
        let counted = self.parts.iter().map(|part| part.count).fold(0, u64::saturating_add);
        counted.saturating_sub(self.renewed)
    }

    pub fn capacity(&self) -> u64 {
        match self.design {
            Design::Windowed { capacity, .. } => capacity,
            _ => {
                self.parts.iter().map(|part| part.geometry.capacity()).fold(0, u64::saturating_add)
            }
        }
    }

    pub fn size(&self) -> u64 {
        self.design.size_of(self.parts.iter().map(|part| part.geometry))
    }

    /// The chance that a stranger passes any of the sub-filters.
    pub fn expected_error_rate(&self) -> f64 {
        let rates = self.parts.iter().map(|part| part.geometry.error_rate(part.count));
        rates.fold(0.0, |total, rate| total + rate.max(0.0) * (1.0 - total))
    }
}

impl AnyFilter {
    /// Oldest first.
    pub fn parts(&self) -> Parts {
        fn parts_of(generation: u64, filter: &Filter) -> impl Iterator<Item = Part> {
            filter.chain.iter().enumerate().map(move |(index, sub_filter)| Part {
                at: Address { generation, index },
                geometry: Geometry::Lines(sub_filter.shape()),
                count: sub_filter.count(),
            })
        }
        match self {
            Self::Native(filter) => parts_of(0, filter).collect(),
            Self::Windowed(filter) => filter
                .generations
                .iter()
                .flat_map(|one| parts_of(one.opened, &one.filter))
                .collect(),
            Self::Classic(filter) => {
                Parts::from_iter(filter.arrays.iter().enumerate().map(|(index, array)| Part {
                    at: Address::of(index),
                    geometry: Geometry::Bits(array.layer),
                    count: array.count,
                }))
            }
            Self::Loading(loading) => loading.filter.parts(),
        }
    }

    pub fn summary(&self, now: u64) -> Summary {
        let (mut parts, mut renewed) = (self.parts(), 0);
        if let Self::Windowed(filter) = self {
            parts.retain(|part| filter.window.end_of(part.at.generation) > now);
            let counts = filter.live(now).iter().map(|one| one.renewed.min(one.filter.len()));
            renewed = counts.fold(0, u64::saturating_add);
        }
        Summary { design: self.design(), parts, renewed }
    }

    /// Visits the steps that turn a new filter of this design into this one, but for its bits.
    pub fn visit_outline(&self, visit: &mut impl FnMut(Step<'static>)) {
        if let Self::Loading(loading) = self {
            loading.filter.visit_outline(visit);
            visit(Step::Await(loading.origin));
            return loading
                .arrived
                .iter()
                .for_each(|(&start, &end)| visit(Step::Arrived { start, end }));
        }
        for Part { at, geometry, count } in self.parts() {
            if at != Address::FIRST {
                visit(Step::Grow { at, geometry });
            }
            if count > 0 {
                visit(Step::Add { at, count, hashes: &[] });
            }
        }
        if let Self::Windowed(filter) = self {
            visit(Step::Forget { until: filter.forgotten });
            for one in filter.generations.iter().filter(|one| one.renewed > 0) {
                visit(Step::Renewed { generation: one.opened, count: one.renewed });
            }
        }
    }

    /// Visits the stretches of a sub-filter's bytes that are not all zero, each with its offset.
    /// There are none if its generation has been dropped.
    pub fn visit_bits(&self, at: Address, range: Range<usize>, visit: impl FnMut(usize, &[u8])) {
        if let Some(storage) = self.storage(at) {
            storage.visit_nonzero(range, visit);
        }
    }

    /// Visits the steps that set all of the filter's bits.
    pub fn visit_all_bits(&self, mut visit: impl FnMut(Step<'_>)) {
        for part @ Part { at, .. } in self.parts() {
            for piece in part.pieces() {
                self.visit_bits(at, piece, |offset, bytes| {
                    visit(Step::Bits { at, offset: offset as u64, bytes });
                });
            }
        }
    }

    /// How many bytes those steps hold.
    pub fn nonzero_bytes(&self) -> u64 {
        let mut total = 0;
        self.visit_all_bits(|step| {
            if let Step::Bits { bytes, .. } = step {
                total += bytes.len() as u64;
            }
        });
        total
    }

    /// Appends a range of a sub-filter's bytes to `out`.
    pub(super) fn copy_bytes(&self, at: Address, range: Range<usize>, out: &mut Vec<u8>) {
        let (first, start) = (range.start, out.len());
        out.resize(start + range.len(), 0);
        self.visit_bits(at, range, |offset, bytes| {
            out[start + offset - first..][..bytes.len()].copy_from_slice(bytes);
        });
    }

    fn storage(&self, at: Address) -> Option<&Storage> {
        match self {
            Self::Native(filter) => Some(&filter.chain.get(at.index)?.storage),
            Self::Windowed(filter) => {
                let generation =
                    filter.generations.iter().find(|one| one.opened == at.generation)?;
                Some(&generation.filter.chain.get(at.index)?.storage)
            }
            Self::Classic(filter) => Some(&filter.arrays.get(at.index)?.storage),
            Self::Loading(loading) => loading.filter.storage(at),
        }
    }
}
