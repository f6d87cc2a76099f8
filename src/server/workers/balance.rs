//! Decides how many I/O threads are used, and which give connections to which.
//!
//! Loads are in cores: 1.0 is a thread that was busy all the time.

/// A thread that is less busy answers promptly, however idle the others are.
const MIN_LOAD_TO_SHED: f64 = 0.5;
/// Smaller differences are mostly noise.
const MIN_GAP: f64 = 0.25;
/// A further thread is used if it would get this much of a core, and given up below the second.
const SHARE_TO_GROW: f64 = 0.6;
const SHARE_TO_SHRINK: f64 = 0.45;

/// Asks one thread to give connections to a less busy one.
pub struct Transfer {
    pub from: usize,
    pub to: usize,
    /// The difference between their loads.
    pub gap: f64,
}

/// Pairs the busiest thread with the idlest, the second with the second, and so on.
pub fn plan_transfers(loads: &[f64]) -> Vec<Transfer> {
    let mut order = Vec::from_iter(0..loads.len());
    order.sort_by(|&left, &right| loads[right].total_cmp(&loads[left]));
    let pairs = order.iter().zip(order.iter().rev());
    let transfers = pairs.map(|(&from, &to)| Transfer { from, to, gap: loads[from] - loads[to] });
    transfers
        .filter(|transfer| transfer.gap >= MIN_GAP && loads[transfer.from] >= MIN_LOAD_TO_SHED)
        .collect()
}

/// Returns what is left of a `gap` after a connection with this `load` has moved, if moving it is
/// worthwhile. A connection that makes up most of the gap would only take it along.
pub fn gap_after_move(gap: f64, load: f64) -> Option<f64> {
    (load > 0.0 && load <= 0.75 * gap).then_some(gap - 2.0 * load)
}

/// Returns how many of `all` threads to use next, if the clients run on this machine and leave
/// `spare_cores`. A thread that takes its core from the clients only slows both down.
///
/// At least half stay in use, because other programs may be what keeps the machine busy.
pub fn threads_beside_clients(in_use: usize, all: usize, spare_cores: f64) -> usize {
    let at_least = (spare_cores + 1.0 - SHARE_TO_GROW) as usize;
    let at_most = (spare_cores + 1.0 - SHARE_TO_SHRINK) as usize;
    in_use.clamp(at_least, at_most).clamp(all.div_ceil(2), all)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_busy_thread_sheds_and_only_to_a_much_idler_one() {
        let pairs = |loads: &[f64]| {
            Vec::from_iter(
                plan_transfers(loads).iter().map(|transfer| (transfer.from, transfer.to)),
            )
        };
        assert_eq!(pairs(&[0.1, 1.0, 0.0, 0.8, 0.5]), [(1, 2), (3, 0)]);
        for loads in [&[1.0][..], &[0.4, 0.0], &[1.0, 0.9]] {
            assert_eq!(pairs(loads), []);
        }
    }

    #[test]
    fn one_of_two_busy_connections_moves_and_a_lone_one_stays() {
        assert_eq!(gap_after_move(1.0, 0.5), Some(0.0));
        assert_eq!(gap_after_move(0.0, 0.5), None);
        assert_eq!(gap_after_move(1.0, 1.0), None);
    }

    #[test]
    fn threads_give_way_to_busy_clients_but_half_stay() {
        for (in_use, all, spare_cores, expected) in [
            (2, 2, 1.1, 1),
            (2, 2, 1.5, 2),
            (1, 2, 1.5, 1),
            (1, 2, 1.7, 2),
            (8, 8, 6.2, 6),
            (8, 8, 0.0, 4),
            (4, 8, 60.0, 8),
            (1, 1, 0.0, 1),
        ] {
            assert_eq!(threads_beside_clients(in_use, all, spare_cores), expected);
        }
    }
}
