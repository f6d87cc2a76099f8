//! How a client finds the owner of a key in a cluster, and waits out a failover or a move.
//!
//! - `claim` is what one node says of its own slots, and `map` who owns each of all slots.
//! - `setback` tells which errors pass with time, and for how long they are waited out.
//! - `router` keeps the connections, and repeats a request until its slot's owner has answered.

mod claim;
mod map;
mod router;
mod setback;

pub use claim::Claim;
pub use map::{SlotMap, key_in_slots};
pub use router::{Purpose, Router, slot_of};
pub use setback::{Patience, Setback};
