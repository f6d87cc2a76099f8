//! `MAYHOLD.CLUSTER`, for `mayhold cluster`, and `MAYHOLD.EXPORT`, for the target of a move.

use std::ops::ControlFlow;
use std::sync::atomic::Ordering::Relaxed;

use crate::command::deferred::{Deferred, Feed};
use crate::command::handlers::prelude::*;
use crate::command::handlers::walk::walk_keys;
use crate::slot::{SLOT_COUNT, SlotSet, key_slot};
use crate::state::{ClusterState, NodeStatus, ServerState};
use crate::topology::Request;

pub fn status(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let cluster = context.state.cluster.as_ref().ok_or(errors::NO_CLUSTER)?;
    let view = cluster.view();
    let budget = context.state.store.keyspace.budget();
    let status = NodeStatus {
        topology: (*view.topology).clone(),
        present: view.present.clone(),
        shard: view.my_shard.clone(),
        id: view.my_id.clone(),
        uses_etcd: cluster.uses_etcd,
        reaches_etcd: !cluster.uses_etcd || cluster.stats.reaches_etcd.load(Relaxed),
        is_serving: !cluster.is_past_deadline(),
        keys: context.guard.stats().databases.iter().map(|db| db.keys as u64).sum(),
        used_memory: budget.used(),
        max_memory: context.state.config().maxmemory.0,
        imported_bytes: cluster.stats.imported_bytes.load(Relaxed),
        last_hold_microseconds: cluster.stats.last_hold_microseconds.load(Relaxed),
    };
    replies.bulk(serde_json::to_vec(&status).expect("all its maps have strings as keys"));
    Ok(())
}

/// A key may be counted twice if others are deleted meanwhile.
pub fn usage(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let duty = context.state.cluster.as_ref().ok_or(errors::NO_CLUSTER)?.duty();
    let mut keys_and_bytes = vec![(0, 0); SLOT_COUNT];
    walk_keys(context, |_, key, entry| {
        let (keys, bytes) = &mut keys_and_bytes[usize::from(key_slot(key))];
        (*keys, *bytes) = (*keys + 1, *bytes + entry.memory(key));
        ControlFlow::Continue(())
    })?;
    let rows = duty.owned.iter().map(|slot| (slot, keys_and_bytes[usize::from(slot)]));
    let rows = Vec::from_iter(rows.filter(|(_, (keys, _))| *keys > 0));
    replies.array(3 * rows.len());
    for (slot, (keys, bytes)) in rows {
        [u64::from(slot), keys, bytes].into_iter().for_each(|number| replies.integer(number));
    }
    Ok(())
}

pub fn move_slots(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let slots = String::from_utf8_lossy(&args[0]).parse::<SlotSet>();
    let slots = slots.map_err(|error| Error::new(format!("ERR {error}")))?;
    submit(context, Request::Move { slots, to: name(&args[1]) }, replies)
}

pub fn failover(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if args.len() > 2 {
        return Err(errors::SYNTAX);
    }
    submit(
        context,
        Request::Failover { shard: name(&args[0]), node: args.get(1).map(name) },
        replies,
    )
}

pub fn accept_loss(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    submit(context, Request::AcceptLoss { shard: name(&args[0]), node: name(&args[1]) }, replies)
}

/// `MAYHOLD.EXPORT term move-id`: replies `OK`, and then streams the move's slots.
pub fn export(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let id = integer(&args[1])? as u64;
    let duty = cluster_on_etcd(context.state)?.duty();
    let wanted = duty.export.as_ref().filter(|it| it.id == id && *duty.term.as_bytes() == args[0]);
    let wanted =
        wanted.filter(|_| !context.state.role.is_loading()).ok_or(errors::NO_SUCH_MOVE)?.clone();
    replies.ok();
    // The target sends no more commands, and must not be closed as an idle client.
    context.session.is_blocked = true;
    context.defer(Deferred::Feed(Feed::Export(wanted)), replies);
    Ok(())
}

fn submit(context: &mut Context<'_, '_>, request: Request, replies: &mut Replies) -> Result {
    cluster_on_etcd(context.state)?;
    context.defer(Deferred::ClusterRequest(request), replies);
    Ok(())
}

fn cluster_on_etcd(state: &ServerState) -> Result<&ClusterState> {
    let cluster = state.cluster.as_ref().ok_or(errors::NO_CLUSTER)?;
    if cluster.uses_etcd { Ok(cluster) } else { Err(errors::NO_ETCD) }
}

fn name(argument: &[u8]) -> String {
    errors::truncated_text(argument).into()
}
