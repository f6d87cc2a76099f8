//! The subcommands of `CLUSTER` that describe nodes and their slots, in Redis's formats.

use super::mode::require_cluster;
use super::roster::{Listing, Roster};
use crate::command::errors::truncated_text;
use crate::command::handlers::prelude::*;
use crate::state::ServerState;

pub fn my_id(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.bulk(Roster::new(context)?.myself()?.id);
    Ok(())
}

pub fn my_shard_id(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    replies.bulk(&Roster::new(context)?.myself()?.shard.id);
    Ok(())
}

pub fn slots(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let roster = Roster::of_joined(context)?;
    let ranges = roster.shards().flat_map(|it| it.slots.ranges().map(move |range| (range, it)));
    let mut ranges = Vec::from_iter(ranges);
    ranges.sort_by_key(|(range, _)| *range.start());
    replies.array(ranges.len());
    for (range, shard) in ranges {
        let nodes = roster.nodes_of(shard).filter(|it| it.is_primary() || it.is_online());
        let nodes = Vec::from_iter(nodes);
        replies.array(2 + nodes.len());
        replies.integer(*range.start());
        replies.integer(*range.end());
        for node in nodes {
            replies.array(4);
            replies.bulk(node.host);
            replies.integer(node.port);
            replies.bulk(node.id);
            replies.map(0);
        }
    }
    Ok(())
}

pub fn shards(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let roster = Roster::of_joined(context)?;
    replies.array(roster.shards().len());
    for shard in roster.shards() {
        replies.map(2);
        replies.bulk("slots");
        replies.array(2 * shard.slots.ranges().count());
        let bounds = shard.slots.ranges().flat_map(|range| [*range.start(), *range.end()]);
        bounds.for_each(|slot| replies.integer(slot));
        replies.bulk("nodes");
        replies.array(shard.nodes.len());
        roster.nodes_of(shard).for_each(|node| write_shard_node(context.state, node, replies));
    }
    Ok(())
}

pub fn nodes(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let roster = Roster::of_joined(context)?;
    let lines = roster.listed_nodes().into_iter().map(|node| node_line(node) + "\n");
    replies.verbatim(&String::from_iter(lines));
    Ok(())
}

pub fn replicas(context: &mut Context<'_, '_>, args: Args<'_>, replies: &mut Replies) -> Result {
    let roster = Roster::of_joined(context)?;
    let mut all = roster.shards().flat_map(|shard| roster.nodes_of(shard));
    let primary = all
        .find(|node| *node.id.as_bytes() == args[0])
        .ok_or_else(|| Error::new(format!("ERR Unknown node {}", truncated_text(&args[0]))))?;
    if !primary.is_primary() {
        return Err(errors::NOT_A_PRIMARY);
    }
    let replicas = roster.listed_nodes().into_iter();
    let replicas = replicas.filter(|node| node.shard.primary == primary.id && !node.is_primary());
    replies.bulks(&Vec::from_iter(replicas.map(node_line)));
    Ok(())
}

pub fn info(context: &mut Context<'_, '_>, _: Args<'_>, replies: &mut Replies) -> Result {
    let cluster = require_cluster(context.state)?;
    let roster = Roster::new(context)?;
    let myself = roster.myself().ok();
    // Other shards do not count. They fail on their own, and ioredis would refuse to start.
    let is_ok = myself.is_some_and(|myself| !myself.is_primary() || !cluster.is_past_deadline());
    let assigned: usize = roster.shards().map(|shard| shard.slots.len()).sum();
    let failed: usize = roster.view.shards_without_primary().map(|it| it.slots.len()).sum();
    let counts = [
        ("slots_assigned", assigned as u64),
        ("slots_ok", (assigned - failed) as u64),
        ("slots_pfail", 0),
        ("slots_fail", failed as u64),
        ("known_nodes", roster.listed_nodes().len().max(1) as u64),
        ("size", roster.shards().filter(|shard| !shard.slots.is_empty()).count() as u64),
        ("current_epoch", roster.view.topology.version),
        ("my_epoch", myself.map_or(0, |myself| myself.shard.epoch)),
    ];
    let counts = counts.map(|(name, count)| format!("cluster_{name}:{count}\r\n")).concat();
    replies.verbatim(&format!("cluster_state:{}\r\n{counts}", if is_ok { "ok" } else { "fail" }));
    Ok(())
}

fn write_shard_node(state: &ServerState, listing: Listing<'_>, replies: &mut Replies) {
    let address = &listing.node.address;
    let ports = [("port", address.port), ("tls-port", address.tls_port)];
    let ports = Vec::from_iter(ports.into_iter().filter(|&(_, port)| port != 0));
    let role = if listing.is_primary() { "master" } else { "replica" };
    let health = match listing.is_present {
        true if listing.node.is_in_sync() => "online",
        true => "loading",
        false => "fail",
    };
    replies.map(6 + ports.len());
    ["id", listing.id].into_iter().for_each(|text| replies.bulk(text));
    for (name, port) in ports {
        replies.bulk(name);
        replies.integer(port);
    }
    ["ip", listing.host, "endpoint", listing.host, "role", role, "replication-offset"]
        .into_iter()
        .for_each(|text| replies.bulk(text));
    replies.integer(known_offset(state, listing).unwrap_or(0));
    ["health", health].into_iter().for_each(|text| replies.bulk(text));
}

/// A node knows only its own offset, and those of its replicas.
fn known_offset(state: &ServerState, listing: Listing<'_>) -> Option<u64> {
    if listing.is_myself {
        return Some(state.role.offset());
    }
    state.role.state().replicas.iter().find(|it| it.run_id == listing.node.run_id)?.offset
}

/// There is no cluster bus, so its port and the times of its pings are 0.
fn node_line(listing: Listing<'_>) -> String {
    let Listing { id, host, port, shard, .. } = listing;
    let myself = if listing.is_myself { "myself," } else { "" };
    let (role, primary) =
        if listing.is_primary() { ("master", "-") } else { ("slave", shard.primary.as_str()) };
    let (fail, link) =
        if listing.is_present { ("", "connected") } else { (",fail", "disconnected") };
    let epoch = shard.epoch;
    let line = format!("{id} {host}:{port}@0 {myself}{role}{fail} {primary} 0 0 {epoch} {link}");
    if listing.is_primary() && !shard.slots.is_empty() {
        format!("{line} {}", shard.slots.to_string().replace(',', " "))
    } else {
        line
    }
}
