//! Following another mayhold: a full sync if one is needed, and then applying its records.

use std::convert::Infallible;
use std::io;

use tracing::info;

use super::NOT_SYNCED;
use super::epoch::Epoch;
use super::full_sync::receive_snapshot;
use super::handshake::{announced_port, authenticate, explain_refusal, query};
use super::own_writes::{check_replacing_redis, has_follower_writes};
use super::socket::{Ack, Link};
use crate::keyspace::{Replay, WriteEffects};
use crate::persist::{FORMAT_VERSION, PROBE_UNIT, UnitBuffer, UnitInfo, UnitKind};
use crate::state::{LinkStatus, ReplicationPosition, ServerState};

/// Units that have arrived together are applied while the shards are locked once, up to about this
/// size.
const APPLY_BYTES: usize = 128 << 10;

/// The primary's answer to `MAYHOLD.SYNC`.
enum SyncReply {
    /// The records follow from the offset that was asked for.
    Continue,
    /// A snapshot comes first.
    Full { replication_id: String },
}

pub fn follow(epoch: &Epoch, mut link: Link) -> io::Result<Infallible> {
    check_replacing_redis(&epoch.state)?;
    let position = epoch.update_link(|primary_link, position| {
        primary_link.redis = None;
        position.clone()
    })?;
    let ReplicationPosition { replication_id, mut offset } = position.unwrap_or_default();
    if let SyncReply::Full { replication_id } =
        request_sync(&epoch.state, &mut link, &replication_id, offset)?
    {
        epoch.update_link(|primary_link, position| {
            primary_link.status = LinkStatus::Syncing;
            // Sentinel promotes the replica with the largest offset, and an offset under another
            // replication id could win wrongly.
            if let Some(former) =
                position.as_mut().filter(|former| former.replication_id != replication_id)
            {
                *former = ReplicationPosition::default();
            }
        })?;
        link.get_mut().ack = Ack::Mayhold(NOT_SYNCED);
        let incoming;
        (incoming, offset) = receive_snapshot(&epoch.state.store, &mut link)?;
        let position = ReplicationPosition { replication_id, offset };
        epoch.install(&mut link, incoming, position, |guard| {
            !has_follower_writes(&epoch.state, guard)
        })?;
    }
    apply(epoch, &[], offset)?;
    info!("following {} from offset {offset}", epoch.primary);
    let mut records = UnitBuffer::default();
    loop {
        link.get_mut().ack = Ack::Mayhold(offset);
        offset += read_available_units(&mut link, &mut records)?;
        apply(epoch, records.payload(), offset)?;
    }
}

/// Authenticates, and asks to resume from `offset`.
fn request_sync(
    state: &ServerState,
    link: &mut Link,
    replication_id: &str,
    offset: u64,
) -> io::Result<SyncReply> {
    let config = state.config().clone();
    authenticate(link, &config)?;
    let arguments = [
        "MAYHOLD.SYNC",
        &FORMAT_VERSION.to_string(),
        &state.run_id,
        replication_id,
        &offset.to_string(),
        &config.replica_announce_ip,
        &announced_port(&config).to_string(),
    ];
    // Another process at the primary's address must never replace this node's keys.
    let duty = state.cluster.as_ref().map(|cluster| cluster.duty());
    let term = duty.as_ref().map(|duty| duty.term.as_str());
    let status = query(link, &[&arguments[..], term.as_slice()].concat())?.into_status()?;
    match status.strip_prefix("FULL ") {
        Some(replication_id) if replication_id.bytes().all(|byte| byte.is_ascii_hexdigit()) => {
            Ok(SyncReply::Full { replication_id: replication_id.into() })
        }
        None if status == "CONTINUE" => Ok(SyncReply::Continue),
        _ => Err(explain_refusal(&status)),
    }
}

/// Applies and logs the records that end at `offset`.
fn apply(epoch: &Epoch, records: &[u8], offset: u64) -> io::Result<()> {
    let ServerState { store, role, .. } = &*epoch.state;
    epoch.wait_for_log_room();
    let mut effects = WriteEffects::default();
    let mut replay =
        (!records.is_empty()).then(|| Replay::for_records(&store.keyspace, records, &mut effects));
    epoch.advance_to(offset)?;
    if let Some(Err(error)) = replay.as_mut().map(|replay| replay.apply_replicated(records)) {
        role.forget_position();
        return Err(io::Error::other(format!(
            "its records cannot be applied, so a new sync is needed: {error}"
        )));
    }
    drop(replay);
    // Flush even without new records, because the previous link may have left some that are not
    // logged yet.
    epoch.flush()
}

/// Waits for a unit, and also reads those that have arrived with it. Returns how far they advance
/// the offset.
fn read_available_units(link: &mut Link, records: &mut UnitBuffer) -> io::Result<u64> {
    records.clear_and_shrink_to(4 * APPLY_BYTES);
    let mut total = 0;
    loop {
        let before = records.payload().len();
        let UnitInfo { kind: UnitKind::Changes, frame_bytes } = records.read_unit(link)? else {
            return Err(io::Error::other("it sent a snapshot's frame among its records"));
        };
        // An empty unit is a heartbeat, and does not count towards the offset.
        total += if records.payload().len() > before { frame_bytes } else { 0 };
        // A probe only asks for an ack, and need not be logged.
        if records.payload()[before..] == **PROBE_UNIT {
            records.truncate(before);
        }
        if link.buffer().is_empty() || records.payload().len() >= APPLY_BYTES {
            return Ok(total);
        }
    }
}
