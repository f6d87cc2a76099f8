//! The memory under a sub-filter: a heap block if it is small, huge pages if it is large.

use std::ops::Range;

use bitvec::boxed::BitBox;
use bitvec::vec::BitVec;
use bytemuck::{Pod, Zeroable};

use super::account::{MemoryAccount, OutOfMemory};
use super::pages::{HUGE_PAGE_BYTES, Pages, SMALL_PAGE_BYTES};

const HUGE_PAGE_LINES: usize = HUGE_PAGE_BYTES / LINE_BYTES;

pub const LINE_BYTES: usize = size_of::<Line>();

/// One cache line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C, align(64))]
pub struct Line(pub [u8; 64]);

/// A fixed number of cache lines, which start as zeros.
pub enum Storage {
    Heap(Box<[Line]>),
    Mapped(Box<Mapping>),
}

/// Pages, and which of them have been written.
///
/// Unwritten pages are never read either. A read maps the kernel's shared zero page, and on Linux
/// 5.8 to 6.12 a later write then splits that huge page into small pages permanently.
pub struct Mapping {
    pages: Pages,
    /// One bit for each whole huge page, set until the page is first written. The bytes after the
    /// last whole huge page lie in small pages, and are not tracked.
    unwritten: BitBox,
    /// The number of set bits in `unwritten`.
    unwritten_pages: usize,
}

impl Storage {
    /// Charges `cost` bytes to `account`, and allocates zeroed lines. On failure nothing stays
    /// charged. A caller that has charged already passes `()` as the account.
    pub fn allocate_for(
        account: &mut impl MemoryAccount,
        lines: u64,
        cost: u64,
    ) -> Result<Self, OutOfMemory> {
        if !account.try_charge(cost) {
            return Err(OutOfMemory);
        }
        Self::allocate(lines).ok_or(OutOfMemory).inspect_err(|_| account.release(cost))
    }

    fn allocate(lines: u64) -> Option<Self> {
        let lines = usize::try_from(lines).ok()?;
        if lines < HUGE_PAGE_LINES {
            let mut block = Vec::new();
            block.try_reserve_exact(lines).ok()?;
            block.resize(lines, Line::zeroed());
            return Some(Self::Heap(block.into_boxed_slice()));
        }
        let pages = Pages::allocate(lines.checked_mul(LINE_BYTES)?)?;
        let unwritten_pages = lines / HUGE_PAGE_LINES;
        let unwritten = BitVec::repeat(true, unwritten_pages).into_boxed_bitslice();
        Some(Self::Mapped(Box::new(Mapping { pages, unwritten, unwritten_pages })))
    }

    #[inline(always)]
    pub fn lines(&self) -> &[Line] {
        match self {
            Self::Heap(lines) => lines,
            Self::Mapped(mapping) => bytemuck::cast_slice(&mapping.pages),
        }
    }

    /// Call [`prepare_write`](Self::prepare_write) for each line before changing it.
    #[inline(always)]
    pub fn lines_mut(&mut self) -> &mut [Line] {
        match self {
            Self::Heap(lines) => lines,
            Self::Mapped(mapping) => bytemuck::cast_slice_mut(&mut mapping.pages),
        }
    }

    /// Whether any huge page is still unwritten. After the first few thousand adds none is, and
    /// then callers can skip [`is_unwritten`](Self::is_unwritten) and
    /// [`prepare_write`](Self::prepare_write).
    #[inline(always)]
    pub fn has_unwritten_pages(&self) -> bool {
        matches!(self, Self::Mapped(mapping) if mapping.unwritten_pages > 0)
    }

    /// Whether the line is known to be zero without reading it.
    #[inline]
    pub fn is_unwritten(&self, line: usize) -> bool {
        matches!(self, Self::Mapped(mapping) if mapping.unwritten.get(line / HUGE_PAGE_LINES).is_some_and(|bit| *bit))
    }

    pub fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self.lines())
    }

    /// Call [`prepare_write`](Self::prepare_write) for each line before changing it.
    pub fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self.lines_mut())
    }

    /// Visits each run of small pages in `range` that are not all zero, with its offset.
    pub fn visit_nonzero(&self, range: Range<usize>, mut visit: impl FnMut(usize, &[u8])) {
        let bytes = self.bytes();
        let is_zero = |page: &Range<usize>| {
            self.is_unwritten(page.start / LINE_BYTES) || is_zero(&bytes[page.clone()])
        };
        nonzero_runs(range, is_zero).for_each(|run| visit(run.start, &bytes[run]));
    }

    /// Copies `bytes` to `offset`. An unwritten page that would only get zeros stays unwritten.
    pub fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        for page in split_at_multiples(offset..offset + bytes.len(), HUGE_PAGE_BYTES) {
            let line = page.start / LINE_BYTES;
            let bytes = &bytes[page.start - offset..][..page.len()];
            if !(self.is_unwritten(line) && bytes.chunks(SMALL_PAGE_BYTES).all(is_zero)) {
                self.prepare_write(line);
                self.bytes_mut()[page].copy_from_slice(bytes);
            }
        }
    }

    /// If the line's huge page is unwritten, touches it with a write, so that it is safe to read.
    pub fn prepare_write(&mut self, line: usize) {
        if self.is_unwritten(line)
            && let Self::Mapped(mapping) = self
        {
            mapping.pages[line * LINE_BYTES] = 0;
            mapping.unwritten.set(line / HUGE_PAGE_LINES, false);
            mapping.unwritten_pages -= 1;
        }
    }
}

/// Splits `range` at each multiple of `size`.
pub fn split_at_multiples(
    range: Range<usize>,
    size: usize,
) -> impl Iterator<Item = Range<usize>> + Clone {
    (range.start / size..range.end.div_ceil(size))
        .map(move |page| range.start.max(page * size)..range.end.min((page + 1) * size))
}

/// Splits `range` into small pages, and joins those in a row for which `is_zero` is false.
pub fn nonzero_runs(
    range: Range<usize>,
    is_zero: impl Fn(&Range<usize>) -> bool,
) -> impl Iterator<Item = Range<usize>> {
    let mut pages = split_at_multiples(range.clone(), SMALL_PAGE_BYTES);
    std::iter::from_fn(move || {
        let start = pages.find(|page| !is_zero(page))?.start;
        Some(start..pages.find(&is_zero).map_or(range.end, |page| page.start))
    })
}

pub fn is_zero(small_page: &[u8]) -> bool {
    *small_page == [0; SMALL_PAGE_BYTES][..small_page.len()]
}

/// Splits an array of `length` bytes into pieces: ranges small enough to copy under a lock.
pub fn pieces_of(length: u64) -> impl Iterator<Item = Range<usize>> {
    const PIECE_BYTES: usize = 256 << 10;
    split_at_multiples(0..length as usize, PIECE_BYTES)
}
