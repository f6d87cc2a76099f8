//! The zeroed pages under a large sub-filter, which cost nothing until they are written.

use std::ops::{Deref, DerefMut};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::MmapMut;

pub const HUGE_PAGE_BYTES: usize = 2 << 20;
pub const SMALL_PAGE_BYTES: usize = 4 << 10;

/// Linux allows a process 65,530 memory areas by default, and a map with huge pages takes up to
/// three. Without a free one, not even a thread can start.
const MAX_MAPS: usize = 8_192;
/// Smaller arrays get only half of the maps, so that many of them leave some to the large ones,
/// which gain most from huge pages.
const PREFERRED_BYTES: usize = 64 << 20;

static MAPS: AtomicUsize = AtomicUsize::new(0);

pub struct Pages {
    source: Source,
    /// Where the first whole page starts in `source`.
    start: usize,
    length: usize,
}

enum Source {
    Map(MmapMut),
    /// Small pages from the allocator, whose blocks share one memory area.
    Allocator(Box<[u8]>),
}

impl Pages {
    pub fn allocate(length: usize) -> Option<Self> {
        let padded = length.checked_add(HUGE_PAGE_BYTES)?;
        let max_maps = if length >= PREFERRED_BYTES { MAX_MAPS } else { MAX_MAPS / 2 };
        if MAPS.load(Relaxed) >= max_maps {
            let block: Box<[u8]> =
                bytemuck::try_zeroed_slice_box(length + SMALL_PAGE_BYTES).ok()?;
            let start = block.as_ptr().align_offset(SMALL_PAGE_BYTES);
            return Some(Self { source: Source::Allocator(block), start, length });
        }
        let map = MmapMut::map_anon(padded).ok()?;
        MAPS.fetch_add(1, Relaxed);
        let start = map.as_ptr().align_offset(HUGE_PAGE_BYTES);
        // Where huge pages are always on, the remainder would otherwise take a whole one. A kernel
        // without huge pages refuses the advice, and the filter is only slower.
        #[cfg(target_os = "linux")]
        let _ = map.advise(memmap2::Advice::NoHugePage).and_then(|()| {
            map.advise_range(memmap2::Advice::HugePage, start, length - length % HUGE_PAGE_BYTES)
        });
        Some(Self { source: Source::Map(map), start, length })
    }
}

impl Deref for Pages {
    type Target = [u8];

    #[inline(always)]
    fn deref(&self) -> &[u8] {
        let padded: &[u8] = match &self.source {
            Source::Map(map) => map,
            Source::Allocator(block) => block,
        };
        &padded[self.start..][..self.length]
    }
}

impl DerefMut for Pages {
    #[inline(always)]
    fn deref_mut(&mut self) -> &mut [u8] {
        let padded: &mut [u8] = match &mut self.source {
            Source::Map(map) => map,
            Source::Allocator(block) => block,
        };
        &mut padded[self.start..][..self.length]
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        if let Source::Map(_) = self.source {
            MAPS.fetch_sub(1, Relaxed);
        }
    }
}
