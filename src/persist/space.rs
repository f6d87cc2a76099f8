//! Sharing a small disk between the log and the snapshot that will replace it.
//!
//! The old snapshot and log can be removed only when the new snapshot is complete. Changes made
//! meanwhile are stored twice, in the log and in that snapshot. So a rewrite begins when the log
//! has a third of the room that the new snapshot leaves, and writes pause at two thirds.

use super::disk::Space;

/// This much, or a twentieth of a smaller disk, is kept for deletes and the snapshot after them.
const MAX_RESERVE_BYTES: u64 = 4 << 20;

/// What must be stored, in bytes.
#[derive(Clone, Copy)]
pub struct Usage {
    pub log: u64,
    pub last_snapshot: u64,
    /// The filters' memory. A snapshot is smaller than that if they are nearly empty.
    pub memory: u64,
}

pub struct SpacePlan {
    pub is_rewrite_due: bool,
    /// After how many more bytes of log writes must wait for a rewrite, if one can succeed.
    pub pause_after: Option<u64>,
    /// After how many more bytes of log only deletes are accepted.
    pub refuse_after: u64,
}

impl SpacePlan {
    pub fn new(space: Space, usage: Usage) -> Self {
        let reserve = MAX_RESERVE_BYTES.min(space.total / 20);
        let refuse_after = space.free.saturating_sub(reserve);
        let room = refuse_after.saturating_add(usage.log);
        // The floor is for filters that are nearly empty, whose memory would leave the log nothing.
        let log_room = room.saturating_sub(usage.memory).max(room / 4);
        let may_fit = usage.last_snapshot.min(usage.memory) < space.free;
        // Rewriting a tiny log would free nothing.
        let threshold = (log_room / 3).max(reserve / 16);
        let has_removed_data = usage.last_snapshot > usage.memory.saturating_add(threshold);
        Self {
            is_rewrite_due: may_fit && (usage.log > threshold || has_removed_data),
            pause_after: may_fit.then(|| (2 * threshold).saturating_sub(usage.log)),
            refuse_after,
        }
    }
}
