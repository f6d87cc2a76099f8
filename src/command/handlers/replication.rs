//! `REPLICAOF`, `ROLE`, `WAIT`, the primary's side of a replica's handshake, and backups.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::prelude::*;
use crate::command::context::Caller;
use crate::command::deferred::{Deferred, Feed};
use crate::config::{Primary, parse_host};
use crate::persist::FORMAT_VERSION;
use crate::state::{ClientAddress, ClusterState, LinkStatus, Replica, ReplicationPosition};
use crate::topology::Part;

/// An older replica than this server can follow it, because the commands whose records it does not
/// know are refused meanwhile.
const OLDEST_REPLICA_FORMAT: i64 = 1;
/// The first format whose records can name further databases.
const HIGH_DATABASES_FORMAT: u32 = 5;
const DATABASES_OF_OLDER_FORMATS: usize = 16;

pub fn replica_of(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if context.state.cluster.is_some() {
        return Err(errors::REPLICAOF_IN_CLUSTER);
    }
    if keyword(&args[0]) == "NO" && keyword(&args[1]) == "ONE" {
        context.state.set_primary(None, context.guard);
        replies.ok();
        return Ok(());
    }
    let primary = Primary { host: host(&args[0])?, port: port(&args[1])? };
    if primary.host.is_empty() {
        return Err(errors::BAD_PRIMARY_HOST);
    } else if primary.port == 0 {
        return Err(errors::BAD_PRIMARY_PORT);
    } else if context.state.config().replicaof.as_ref() == Some(&primary) {
        replies.status("OK Already connected to specified master");
    } else if context.caller == Caller::Client {
        context.defer(Deferred::ReplicaOf(primary), replies);
    } else {
        context.state.set_primary(Some(primary), context.guard);
        replies.ok();
    }
    Ok(())
}

pub fn role(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let replication = context.state.role.state();
    let offset = context.state.role.offset();
    if let Some(primary_link) = replication.primary_link {
        replies.array(5);
        replies.bulk("slave");
        replies.bulk(primary_link.primary.host);
        replies.integer(primary_link.primary.port);
        replies.bulk(match primary_link.status {
            LinkStatus::Down => "connect",
            LinkStatus::Syncing => "sync",
            LinkStatus::Up => "connected",
        });
        replies.integer(if primary_link.status == LinkStatus::Up { offset as i64 } else { -1 });
    } else {
        let describe = |replica: Replica| {
            Some([replica.host, replica.port.to_string(), replica.offset?.to_string()])
        };
        let replicas = Vec::from_iter(replication.replicas.into_iter().filter_map(describe));
        replies.array(3);
        replies.bulk("master");
        replies.integer(offset);
        replies.array(replicas.len());
        replicas.iter().for_each(|replica| replies.bulks(replica));
    }
    Ok(())
}

pub fn wait(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    if context.state.role.is_replica() {
        return Err(errors::WAIT_ON_REPLICA);
    }
    let replicas = integer(&args[0])?.max(0) as usize;
    let timeout = match parse_integer(&args[1]).ok_or(errors::BAD_TIMEOUT)? {
        ..0 => return Err(errors::NEGATIVE_TIMEOUT),
        0 => None,
        milliseconds => Some(Duration::from_millis(milliseconds as u64)),
    };
    if !context.session.has_written {
        context.session.last_write = context.state.role.write_offset(0);
    }
    if context.caller == Caller::Client {
        context.defer(Deferred::Wait { replicas, timeout }, replies);
    } else if context.buffers.uncommitted.is_empty() {
        context.session.reply_to_wait(context.state, replies);
    } else {
        // Earlier writes of this turn have no replication offset yet, so no replica can be said to
        // have them.
        replies.integer(0);
    }
    Ok(())
}

/// `MAYHOLD.ID`: lets a server detect that it is about to replicate from itself.
pub fn identify(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    replies.status(if args[0] == *context.state.run_id.as_bytes() { "SAME" } else { "OTHER" });
    Ok(())
}

/// `MAYHOLD.SYNC format run-id replication-id offset host port [term]`: registers the client as a
/// replica, and replies whether it can resume or needs a full sync.
pub fn sync(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let state = context.state;
    let format = integer(&args[0])?;
    let duty = state.cluster.as_ref().map(|cluster| cluster.duty());
    let is_term = |term| duty.as_ref().is_some_and(|duty| duty.term.as_bytes() == term);
    if args.len() > 7 {
        return Err(Error::arity("mayhold.sync"));
    } else if duty.as_ref().is_some_and(|duty| duty.part != Part::Primary || duty.drops_replicas)
        || !args.get(6).is_none_or(is_term)
    {
        return Err(errors::NOT_SHARD_PRIMARY);
    } else if format < OLDEST_REPLICA_FORMAT {
        return Err(Error::new(format!(
            "ERR this server writes format {FORMAT_VERSION}; upgrade the replica first"
        )));
    } else if state.role.is_loading() && !state.role.is_replica() {
        return Err(errors::LOADING);
    }
    if format < FORMAT_VERSION.into() {
        context.begin_long_work();
        let has_high_databases = state.config().databases > DATABASES_OF_OLDER_FORMATS;
        let mut needed = if has_high_databases { HIGH_DATABASES_FORMAT } else { 0 };
        state.store.keyspace.for_each_entry(|entry| {
            needed = needed.max(entry.value.read().spec().first_format());
        });
        if format < needed.into() {
            return Err(Error::new(format!(
                "ERR this server has keys or databases that need format {needed}; upgrade the replica first"
            )));
        }
    }
    let client = &context.session.client;
    let wanted = ReplicationPosition {
        replication_id: errors::truncated_text(&args[2]).into(),
        offset: integer(&args[3])? as u64,
    };
    let host = match (host(&args[4])?, &client.peer.remote) {
        (announced, ClientAddress::Tcp(seen)) if announced.is_empty() => {
            seen.ip().to_canonical().to_string()
        }
        (announced, _) => announced,
    };
    let replica = Replica {
        client: client.clone(),
        format,
        run_id: errors::truncated_text(&args[1]).into(),
        host,
        port: port(&args[5])?,
        offset: None,
        last_heard: state.clock().instant(),
        probed_at: None,
    };
    let (replication_id, backlog_reader) = state.role.add_replica(replica, &wanted)?;
    if backlog_reader.is_some() {
        state.stats.resumed_syncs.fetch_add(1, Relaxed);
        replies.status("CONTINUE");
    } else {
        state.stats.full_syncs.fetch_add(1, Relaxed);
        state
            .stats
            .refused_resumes
            .fetch_add(u64::from(!wanted.replication_id.is_empty()), Relaxed);
        replies.status(&format!("FULL {replication_id}"));
    }
    context.session.peer_is_replica = true;
    context.defer(Deferred::Feed(Feed::Replica(backlog_reader)), replies);
    Ok(())
}

/// `MAYHOLD.BACKUP`: replies `OK`, or `STALE` on a replica whose link is down and on a cluster's
/// node that is past its deadline. The bytes of a snapshot file follow.
pub fn backup(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let replication = context.state.role.state();
    if replication.is_loading() {
        return Err(errors::LOADING);
    } else if context.state.cluster.as_ref().is_some_and(|it| it.duty().part == Part::Idle) {
        return Err(errors::CLUSTER_DOWN);
    } else if context.state.cluster.as_ref().is_some_and(ClusterState::is_receiving_slots) {
        return Err(errors::SLOTS_MOVING);
    }
    let permit = context.state.backup_permits.try_take().ok_or(errors::TOO_MANY_BACKUPS)?;
    let is_stale = replication.primary_link.is_some_and(|link| link.status != LinkStatus::Up)
        || context.state.cluster.as_ref().is_some_and(ClusterState::is_past_deadline);
    replies.status(if is_stale { "STALE" } else { "OK" });
    // The client sends nothing more, and must not meet `timeout`.
    context.session.is_blocked = true;
    context.defer(Deferred::Feed(Feed::Backup(permit)), replies);
    Ok(())
}

fn host(argument: &[u8]) -> Result<String> {
    str::from_utf8(argument)
        .ok()
        .and_then(|text| parse_host(text).ok())
        .ok_or(errors::BAD_PRIMARY_HOST)
}

fn port(argument: &[u8]) -> Result<u16> {
    parse_integer(argument).and_then(|port| port.try_into().ok()).ok_or(errors::BAD_PRIMARY_PORT)
}
