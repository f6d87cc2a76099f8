//! One pass over the items of a block, which tests a line or a bit for each.
//!
//! The outcomes are collected as flags in a register, and acted on later. A branch on each would be
//! mispredicted whenever members and non-members are mixed. A store whose address depends on the
//! outcome is no better: where speculative store bypass is off, as in many virtual machines, every
//! later load waits for that address.

/// How many items ahead of the current one a pass prefetches.
///
/// A prefetch that misses the TLB stays in the CPU's reorder buffer until its page walk ends, so
/// the fewer instructions lie between two prefetches, the more page walks overlap. That is why each
/// pass handles one region, and why hashing has a loop of its own.
pub const PREFETCH_DISTANCE: usize = 64;
const FLAGS: usize = u64::BITS as usize;

/// An item of a block, with its word for the region that it is to be tested in next. In a classic
/// layout, the word is the position of a bit.
#[derive(Clone, Copy, Default)]
pub struct Probe {
    pub word: u64,
    /// The item's index in its block.
    pub item: usize,
}

/// Returns the positions of the bits that are set, in ascending order.
#[inline(always)]
pub fn set_flags(mut flags: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let position = (flags != 0).then(|| flags.trailing_zeros() as usize)?;
        flags &= flags - 1;
        Some(position)
    })
}

/// Copies the probes that pass `test` to the front of `passed`, and returns their number. Each
/// goes to `prefetch` well before its test.
#[inline(always)]
pub fn select(
    probes: &[Probe],
    passed: &mut [Probe],
    prefetch: Option<impl Fn(&Probe)>,
    test: impl Fn(&Probe) -> bool,
) -> usize {
    let mut upcoming = probes.iter();
    if let Some(prefetch) = &prefetch {
        upcoming.by_ref().take(PREFETCH_DISTANCE).for_each(prefetch);
    }
    let mut count = 0;
    for probes in probes.chunks(FLAGS) {
        let mut flags = 0;
        for (index, probe) in probes.iter().enumerate() {
            if let Some(prefetch) = &prefetch
                && let Some(upcoming) = upcoming.next()
            {
                prefetch(upcoming);
            }
            flags |= u64::from(test(probe)) << index;
        }
        for index in set_flags(flags) {
            passed[count] = probes[index];
            count += 1;
        }
    }
    count
}

/// Like [`select`], but keeps the probes that pass in place, and `prepare` may change a probe.
#[inline(always)]
pub fn retain(
    probes: &mut [Probe],
    prepare: impl Fn(&mut Probe),
    test: impl Fn(&Probe) -> bool,
) -> usize {
    probes.iter_mut().take(PREFETCH_DISTANCE).for_each(&prepare);
    let mut count = 0;
    for first in (0..probes.len()).step_by(FLAGS) {
        let mut flags = 0;
        for index in first..probes.len().min(first + FLAGS) {
            if let Some(upcoming) = probes.get_mut(index + PREFETCH_DISTANCE) {
                prepare(upcoming);
            }
            flags |= u64::from(test(&probes[index])) << (index % FLAGS);
        }
        if flags == u64::MAX && count == first {
            count += FLAGS;
            continue;
        }
        for index in set_flags(flags) {
            probes[count] = probes[first + index];
            count += 1;
        }
    }
    count
}
