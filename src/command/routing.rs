//! The gate's part for cluster mode: whether this node serves a request's slot, or who does.
//!
//! The test for cluster mode is inlined and the rest is not, so a single server pays one branch.

use std::sync::atomic::Ordering::Relaxed;

use super::definition::Command;
use super::errors::{self, Error, Result};
use super::flags::{Flags, WRITE};
use super::session::Session;
use crate::resp::{Args, Requests};
use crate::slot::{Slot, key_slot};
use crate::state::{ClusterState, ServerState, SlotAccess};
use crate::topology::Part;

/// The slot of a request's keys. It is `None` without keys, and outside cluster mode.
#[inline(always)]
pub fn slot_of(state: &ServerState, command: &Command, args: Args<'_>) -> Result<Option<Slot>> {
    if state.cluster.is_none() { Ok(None) } else { common_slot(command, args) }
}

fn common_slot(command: &Command, args: Args<'_>) -> Result<Option<Slot>> {
    let mut slots = command.keys(args).map(key_slot);
    let first = slots.next();
    if slots.all(|slot| Some(slot) == first) { Ok(first) } else { Err(errors::CROSS_SLOT) }
}

/// Fails with a redirection, with `CLUSTERDOWN`, or with [`errors::HELD_UP`].
#[inline(always)]
pub fn check_slot(
    state: &ServerState,
    session: &Session,
    slot: Option<Slot>,
    flags: Flags,
) -> Result {
    let (Some(slot), Some(cluster)) = (slot, &state.cluster) else { return Ok(()) };
    check_access(state, cluster, session, slot, flags)
}

fn check_access(
    state: &ServerState,
    cluster: &ClusterState,
    session: &Session,
    slot: Slot,
    flags: Flags,
) -> Result {
    match cluster.access(slot) {
        SlotAccess::Primary => Ok(()),
        SlotAccess::Replica if may_read_replica(state, session, flags) => Ok(()),
        SlotAccess::Held => Err(errors::HELD_UP),
        SlotAccess::Replica | SlotAccess::None => Err(redirect(state, cluster, session, slot)),
    }
}

/// Whether the slots of a scattered batch are all served. Its shards must be locked.
#[inline]
pub fn serves_all(
    state: &ServerState,
    session: &Session,
    flags: Flags,
    requests: Requests<'_>,
) -> bool {
    state.cluster.as_ref().is_none_or(|cluster| {
        let is_served = |args: Args<'_>| match cluster.access_before_deadline(key_slot(&args[1])) {
            SlotAccess::Primary => true,
            SlotAccess::Replica => may_read_replica(state, session, flags),
            SlotAccess::Held | SlotAccess::None => false,
        };
        !cluster.is_past_deadline() && requests.iter().all(is_served)
    })
}

/// Clients act on these errors, so `EXEC` does not wrap them.
pub fn is_about_slot(error: &Error) -> bool {
    error.0.starts_with("MOVED ") || *error == errors::CLUSTER_DOWN
}

/// Checks a command that is about to be queued. `EXEC` checks again, and can wait for a hold.
pub fn check_queued(
    state: &ServerState,
    session: &Session,
    command: &Command,
    args: Args<'_>,
) -> Result {
    let outcome = check_slot(state, session, slot_of(state, command, args)?, command.flags);
    outcome.or_else(|error| if error == errors::HELD_UP { Ok(()) } else { Err(error) })
}

/// Checks a script's command, with its shards locked. A script cannot be redirected halfway.
#[inline(always)]
pub fn check_in_script(
    state: &ServerState,
    session: &Session,
    command: &Command,
    args: Args<'_>,
) -> Result {
    let slot = slot_of(state, command, args).map_err(|_| Error::cross_slot_call(command.name))?;
    // The script's own slot has passed the gate, and cannot move while the script has its locks.
    if slot.is_none() || slot == session.slot {
        return Ok(());
    }
    check_slot(state, session, slot, 0).map_err(|error| {
        if error == errors::CLUSTER_DOWN { errors::CALL_WHILE_DOWN } else { errors::CALL_NON_LOCAL }
    })
}

/// Checks a command that removes all keys, with all shards locked.
pub fn check_flush(state: &ServerState) -> Result {
    let Some(cluster) = &state.cluster else { return Ok(()) };
    let duty = cluster.duty();
    if duty.part != Part::Primary || cluster.is_past_deadline() {
        Err(errors::CLUSTER_DOWN)
    } else if duty.export.is_some() || duty.import.is_some() {
        Err(errors::SLOTS_MOVING)
    } else {
        Ok(())
    }
}

/// Whether the client has come through TLS, and so needs the other nodes' ports for TLS.
pub fn prefers_tls(state: &ServerState, session: &Session) -> bool {
    session.client.peer.local.port().is_some_and(|port| port == state.config().tls_port)
}

fn may_read_replica(state: &ServerState, session: &Session, flags: Flags) -> bool {
    // The role follows the duty a moment later, and until then would let a script write.
    session.reads_from_replica
        && flags & WRITE == 0
        && state.role.is_replica()
        && !state.role.is_loading()
}

#[cold]
fn redirect(state: &ServerState, cluster: &ClusterState, session: &Session, slot: Slot) -> Error {
    let view = cluster.view();
    let own_address = view.shard().zip(view.my_id.as_ref()).map(|(it, id)| &it.nodes[id].address);
    // A redirection to a dead primary would hide why the shard is down.
    let is_down = view.shard().is_some_and(|own| own.slots.contains(slot) && view.is_lost(own));
    let owner = view.topology.owner(slot).filter(|_| !is_down);
    match owner.map(|shard| &shard.primary().address) {
        Some(address) if own_address.is_some_and(|own| own != address) => {
            cluster.stats.redirections.fetch_add(1, Relaxed);
            let port = address.port_for(prefers_tls(state, session));
            Error::new(format!("MOVED {slot} {}:{port}", address.host))
        }
        _ => errors::CLUSTER_DOWN,
    }
}
