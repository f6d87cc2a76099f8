//! `READONLY`, `READWRITE`, `ASKING`, and what `CLUSTER` says where it has nothing to do.

use crate::command::handlers::describe;
use crate::command::handlers::prelude::*;
use crate::command::table::find_command;
use crate::state::{ClusterState, ServerState};

/// The subcommands with which Redis's nodes are told of each other and of their slots.
const MANAGING_SUBCOMMANDS: &str = "\
    ADDSLOTS ADDSLOTSRANGE BUMPEPOCH CANCELSLOTMIGRATIONS DELSLOTS DELSLOTSRANGE FAILOVER \
    FLUSHSLOT FLUSHSLOTS FORGET MEET MIGRATESLOTS MIGRATION REPLICATE RESET SAVECONFIG \
    SET-CONFIG-EPOCH SETSLOT SYNCSLOTS";

pub(super) fn require_cluster(state: &ServerState) -> Result<&ClusterState> {
    state.cluster.as_ref().ok_or(errors::NO_CLUSTER)
}

pub fn read_only(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    require_cluster(context.state)?;
    context.session.reads_from_replica = true;
    replies.ok();
    Ok(())
}

pub fn read_write(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    require_cluster(context.state)?;
    context.session.reads_from_replica = false;
    replies.ok();
    Ok(())
}

/// Slots move whole, so no key is ever served by a node that does not own its slot.
pub fn asking(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    require_cluster(context.state)?;
    replies.ok();
    Ok(())
}

pub fn help(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    require_cluster(context.state)?;
    describe::help(context, args, replies)
}

/// Answers a `CLUSTER` request that fits no subcommand of the table.
pub fn refuse(context: &mut Context<'_, '_>, args: Args<'_>, _: &mut Replies) -> Result {
    require_cluster(context.state)?;
    let name = keyword(&args[0]);
    Err(match find_command(b"cluster").and_then(|cluster| cluster.subcommand(&args[0])) {
        Some(subcommand) => Error::arity(subcommand.name),
        None if MANAGING_SUBCOMMANDS.split(' ').any(|it| it == name) => errors::MANAGED_ELSEWHERE,
        None => Error::unknown_subcommand("cluster", &args[0]),
    })
}
