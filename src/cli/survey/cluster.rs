//! Visits the primaries of a cluster so that each slot is covered once, also while slots move.
//!
//! A command without a key, such as `SCAN`, is never redirected, and so misses a slot that has left
//! without any sign. So a visit counts only for the slots that its node has served all along.

use redis::{Value, cmd};

use super::node::Node;
use crate::cli::Result;
use crate::cli::remote::{Remote, RemoteError};
use crate::cli::routing::{Claim, Patience, Setback, SlotMap, key_in_slots};
use crate::slot::{SlotSet, key_slot};

/// The slots that one visit is to cover.
pub struct Share {
    /// What the node said of itself at the start, less the slots that are covered already.
    claim: Claim,
    /// A key in one of those slots.
    probe: String,
}

impl Share {
    pub fn has(&self, key: &[u8]) -> bool {
        self.claim.slots.contains(key_slot(key))
    }

    /// Fails unless the node still serves all the slots. A long visit calls this often, since a
    /// slot could otherwise leave and come back unnoticed.
    pub fn verify(&self, remote: &mut Remote) -> std::result::Result<(), RemoteError> {
        // A primary that is cut off still claims its slots, but refuses their keys.
        match remote.query::<Value>(cmd("TYPE").arg(&self.probe)) {
            Err(error) if Setback::of(&error).is_some() => return Err(error),
            _ => {}
        }
        let Claim { epoch, slots, .. } = remote.claim()?;
        let is_kept = epoch == self.claim.epoch && self.claim.slots.without(&slots).is_empty();
        if is_kept { Ok(()) } else { Err(slots_are_moving(remote.address.clone())) }
    }
}

/// Returns what the visits that count have returned, and the number of slots without an owner.
///
/// A visit that meets a setback is repeated. This fails if no slot has been covered for as long as
/// the timeout. `cluster` must be a client of the whole cluster.
pub fn visit_shards<T>(
    cluster: &Remote,
    mut visit: impl FnMut(&mut Node, &Share) -> Result<T>,
) -> Result<(Vec<T>, u64)> {
    let mut map = cluster.slot_map().expect("the client is one of a cluster").clone();
    let mut patience = Patience::new(cluster.timeout());
    let mut pending = SlotSet::all();
    let mut results = Vec::new();
    loop {
        let mut setback = refresh(&mut map)?;
        let primaries = map.primaries();
        if primaries.is_empty() && setback.is_none() {
            let address = &cluster.address;
            return Err(format!("{address} is in a cluster whose slots have no owners").into());
        }
        for (index, slots) in primaries {
            if common(&slots, &pending).is_empty() {
                continue;
            }
            let outcome = Remote::of_node(&mut map, index, cluster.timeout())
                .map_err(Into::into)
                .and_then(|remote| visit_primary(Node::new(remote), &pending, &mut visit));
            match outcome {
                Ok(Some((result, covered))) => {
                    results.push(result);
                    pending = pending.without(&covered);
                    patience = Patience::new(cluster.timeout());
                }
                Ok(None) => {}
                Err(error) => match error.downcast_ref().filter(|it| Setback::of(it).is_some()) {
                    Some(cause) => setback = Some(RemoteError::clone(cause)),
                    None => return Err(error),
                },
            }
            if !common(&slots, &pending).is_empty() {
                setback.get_or_insert_with(|| slots_are_moving(map.endpoint_of(index).address()));
            }
        }
        match setback {
            Some(cause) if !pending.is_empty() => patience.wait(&cause)?,
            _ => return Ok((results, pending.len() as u64)),
        }
    }
}

/// Returns the result with the slots that it covers, or `None` if the node has no pending slot.
fn visit_primary<T>(
    mut node: Node,
    pending: &SlotSet,
    visit: impl FnOnce(&mut Node, &Share) -> Result<T>,
) -> Result<Option<(T, SlotSet)>> {
    let mut claim = node.remote.claim()?;
    claim.slots = common(&claim.slots, pending);
    if claim.slots.is_empty() {
        return Ok(None);
    }
    let draw = || format!("mayhold:probe:{:x}", fastrand::u64(..));
    let share = Share { probe: key_in_slots(|slot| claim.slots.contains(slot), draw), claim };
    share.verify(&mut node.remote)?;
    let result = visit(&mut node, &share)?;
    share.verify(&mut node.remote)?;
    Ok(Some((result, share.claim.slots)))
}

/// Returns the setback, if no node has told the slots.
fn refresh(map: &mut SlotMap) -> Result<Option<RemoteError>> {
    let Err(error) = map.refresh() else { return Ok(None) };
    match RemoteError::from_redis(&map.endpoint.address(), &error) {
        error if Setback::of(&error).is_some() => Ok(Some(error)),
        error => Err(format!("cannot find the shards of the cluster: {error}").into()),
    }
}

fn common(first: &SlotSet, second: &SlotSet) -> SlotSet {
    first.without(&first.without(second))
}

fn slots_are_moving(server: String) -> RemoteError {
    RemoteError::Unusable { server, cause: "its slots are moving".into() }
}
