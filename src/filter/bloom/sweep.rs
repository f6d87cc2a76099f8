//! Looking items up in several native sub-filters at once.
//!
//! A non-member must be tested in every sub-filter of a grown filter. It has the same word for
//! region 0 in all of them, so its bit masks are computed only once, and the work on the small
//! sub-filters fills the wait for the lines of the large ones.

use smallvec::SmallVec;

use super::kernel::Kernel;
use super::pass::{PREFETCH_DISTANCE, Probe, set_flags};
use super::sub_filter::{CACHED_LINES, SubFilter};
use crate::filter::hash::ItemHash;
use crate::memory::{Line, prefetch_one_of_many};

/// The most sub-filters in one sweep.
pub const SWEEP_WIDTH: usize = 16;
/// About this many candidates come from as many items, and their lines are prefetched together.
const ITEMS_AT_ONCE: usize = PREFETCH_DISTANCE;

/// An item that has passed region 0 of a sub-filter.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// Its word for region 1.
    word: u64,
    item: u32,
    sub_filter: u32,
}

/// Returns those of `probes` that any of `sub_filters` contains, each once, using `matches` as the
/// buffer. The probes must carry their words for region 0, and no page may be unwritten.
#[inline(always)]
pub fn find_present<'a>(
    kernel: impl Kernel,
    sub_filters: &[SubFilter],
    hashes: &[ItemHash],
    probes: &[Probe],
    candidates: &mut Vec<Candidate>,
    matches: &'a mut Vec<Probe>,
) -> &'a [Probe] {
    type Regions<'l> = SmallVec<[&'l [Line]; SWEEP_WIDTH]>;
    let first_regions =
        Regions::from_iter(sub_filters.iter().map(|sub_filter| sub_filter.region(0)));
    let mut large = first_regions.clone();
    large.retain(|lines| lines.len() > CACHED_LINES as usize);
    let (first_regions, large) = (&first_regions[..], &large[..]);
    let prefetch = |probe: &Probe| {
        for lines in large {
            prefetch_one_of_many(
                lines.as_ptr().wrapping_add(SubFilter::line_among(lines.len(), probe.word)),
            );
        }
    };
    let items_ahead = PREFETCH_DISTANCE / large.len().max(1);
    probes.iter().take(items_ahead).for_each(prefetch);
    // A sub-filter with one region has no more to test, and its candidates pass region 0 again.
    let second_region = |sub_filter: &SubFilter| sub_filter.size().regions.min(2) - 1;
    let second_regions = Regions::from_iter(
        sub_filters.iter().map(|sub_filter| sub_filter.region(second_region(sub_filter) as usize)),
    );
    let second_regions = &second_regions[..];
    matches.clear();
    let mut upcoming = probes.iter().skip(items_ahead);
    for probes in probes.chunks(ITEMS_AT_ONCE) {
        // A flag for each item and sub-filter.
        let mut passed = [0_u16; ITEMS_AT_ONCE];
        for (passed, &Probe { word, .. }) in passed.iter_mut().zip(probes) {
            if let Some(upcoming) = upcoming.next() {
                prefetch(upcoming);
            }
            let mut flags = 0;
            for lines in first_regions.iter().rev() {
                let line = &lines[SubFilter::line_among(lines.len(), word)];
                flags = 2 * flags + u16::from(kernel.contains(line, word));
            }
            *passed = flags;
        }
        candidates.clear();
        for (first, four) in (0..).step_by(4).zip(passed.as_chunks::<4>().0) {
            let flags =
                four.iter().rev().fold(0, |all, &flags| all << SWEEP_WIDTH | u64::from(flags));
            for flag in set_flags(flags) {
                let (item, index) = (probes[first + flag / SWEEP_WIDTH].item, flag % SWEEP_WIDTH);
                let word = hashes[item].word(second_region(&sub_filters[index]));
                let lines = second_regions[index];
                prefetch_one_of_many(
                    lines.as_ptr().wrapping_add(SubFilter::line_among(lines.len(), word)),
                );
                candidates.push(Candidate { word, item: item as u32, sub_filter: index as u32 });
            }
        }
        for candidates in candidates.chunks(u64::BITS as usize) {
            let mut flags = 0;
            for &Candidate { word, sub_filter, .. } in candidates.iter().rev() {
                let lines = second_regions[sub_filter as usize];
                let line = &lines[SubFilter::line_among(lines.len(), word)];
                flags = 2 * flags + u64::from(kernel.contains(line, word));
            }
            for Candidate { item, sub_filter, .. } in
                set_flags(flags).map(|index| candidates[index])
            {
                let item = item as usize;
                if sub_filters[sub_filter as usize].contains_from(kernel, 2, hashes[item])
                    && matches.last().is_none_or(|last| last.item != item)
                {
                    matches.push(Probe { word: 0, item });
                }
            }
        }
    }
    matches
}
