//! Levels an amount among shards, as water levels among connected vessels.

/// One shard's amount, of bytes or of slots.
#[derive(Clone, Copy)]
pub struct Vessel {
    pub amount: u64,
    /// The part of `amount` that cannot move.
    pub floor: u64,
    pub ceiling: u64,
}

/// One shard's surplus, for another that has too little.
pub struct Flow {
    pub from: usize,
    pub to: usize,
    /// It would bring one of the two to its target.
    pub wanted: u64,
    /// Moving this much or more would leave them no more even than they are.
    pub gap: u64,
}

/// Does nothing if all are within `tolerance` of their targets. Otherwise it goes well below that,
/// so that a little growth does not call for the next rebalance. `pour` returns what it has moved.
pub fn level(vessels: &[Vessel], tolerance: u64, mut pour: impl FnMut(Flow) -> u64) {
    let excess_of = |(vessel, target): (&Vessel, u64)| vessel.amount as i64 - target as i64;
    let mut excess = Vec::from_iter(vessels.iter().zip(targets(vessels)).map(excess_of));
    let mut goes_on = excess.iter().any(|excess| excess.unsigned_abs() > tolerance);
    while std::mem::take(&mut goes_on) {
        let mut ascending = Vec::from_iter(0..vessels.len());
        ascending.sort_by_key(|&shard| excess[shard]);
        for &from in ascending.iter().rev() {
            for &to in &ascending {
                let (wanted, gap) =
                    (excess[from].min(-excess[to]), excess[from].abs_diff(excess[to]));
                let is_needed = excess[from].max(-excess[to]) > tolerance as i64 / 2;
                if wanted > 0 && is_needed {
                    let moved = pour(Flow { from, to, wanted: wanted as u64, gap }) as i64;
                    excess[from] -= moved;
                    excess[to] += moved;
                    goes_on |= moved > 0;
                }
            }
        }
    }
}

/// The most even amounts that floors and ceilings allow.
fn targets(vessels: &[Vessel]) -> Vec<u64> {
    let at = |level: u64| vessels.iter().map(move |it| level.min(it.ceiling).max(it.floor));
    let total: u64 = vessels.iter().map(|vessel| vessel.amount).sum();
    let level = (0..u64::BITS - total.leading_zeros()).rev().fold(0, |level, bit| {
        let higher = level | 1 << bit;
        if at(higher).sum::<u64>() <= total { higher } else { level }
    });
    let mut remainder = total - at(level).sum::<u64>();
    let round_up = |(target, higher): (u64, u64)| {
        let extra = (higher - target).min(remainder);
        remainder -= extra;
        target + extra
    };
    at(level).zip(at(level + 1)).map(round_up).collect()
}
