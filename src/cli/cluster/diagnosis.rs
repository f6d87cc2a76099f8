//! Says what is wrong with a cluster, and what to do about it.

use super::overview::Overview;
use crate::topology::{Node, Shard};

pub fn problems(overview: &Overview) -> Vec<String> {
    let mut problems =
        Vec::from_iter(overview.down_shards().map(|(name, it)| outage(overview, name, it)));
    for (name, shard) in &overview.topology.shards {
        problems.extend(weakness(overview, name, shard));
        if let Some(reason) = &shard.move_error {
            problems.push(format!("The latest move from shard {name} was cancelled: {reason}."));
        }
    }
    for (id, node) in overview.nodes() {
        let address = &node.address;
        match &overview.answers[id] {
            Ok(status) if !status.reaches_etcd => problems.push(format!(
                "{address} cannot use etcd, and its log says why. Without etcd there is no failover, and only a primary with a replica in sync goes on serving."
            )),
            Err(cause) if overview.is_running(id, node) => problems.push(format!(
                "{address} does not answer, although etcd has heard from it lately: {cause}."
            )),
            _ => {}
        }
    }
    problems
}

/// Why a shard is not served.
pub fn outage(overview: &Overview, name: &str, shard: &Shard) -> String {
    let primary = &shard.primary().address;
    let has_successor =
        overview.answering(shard).any(|(id, node, _)| *id != shard.primary && node.is_in_sync());
    let advice = match &overview.answers[&shard.primary] {
        Ok(status) if status.reaches_etcd => format!("its primary {primary} does not serve yet"),
        Ok(_) => {
            format!("its primary {primary} cannot use etcd, and serves again when it can")
        }
        Err(cause) if has_successor => format!(
            "its primary {primary} does not answer: {cause}. A replica in sync takes over if it has lost the primary too, and reaches etcd"
        ),
        Err(cause) if overview.is_running(&shard.primary, shard.primary()) => {
            format!("its primary {primary} does not answer this tool: {cause}")
        }
        Err(_) if shard.slots.is_empty() => format!("its primary {primary} does not answer"),
        Err(_) => {
            let in_sync = addresses(shard.nodes.values().filter(|node| node.is_in_sync()));
            let first = if overview.answering(shard).count() == 0 {
                "start a new node in the shard and "
            } else {
                ""
            };
            format!(
                "no node that is in sync answers. Start {in_sync} again with its data. If those are lost, {first}run `mayhold cluster failover {name} --accept-loss`"
            )
        }
    };
    format!("Shard {name} is down: {advice}.")
}

/// What keeps slots from moving just now.
pub fn obstacle(overview: &Overview) -> Option<String> {
    let down = overview.down_shards().next().map(|(name, shard)| outage(overview, name, shard));
    let lacks_etcd = overview.spokesman().is_none();
    down.or_else(|| lacks_etcd.then(|| "No node reaches etcd.".into()))
}

pub fn addresses<'a>(nodes: impl Iterator<Item = &'a Node>) -> String {
    Vec::from_iter(nodes.map(|node| node.address.to_string())).join(" or ")
}

fn weakness(overview: &Overview, name: &str, shard: &Shard) -> Option<String> {
    let is_served = overview.is_served(shard);
    if shard.slots.is_empty() {
        return overview.topology.move_of(name).is_none().then(|| match is_served {
            true => format!(
                "Shard {name} has no slots. Run `mayhold cluster rebalance` to give it some, or stop its nodes if it has been drained."
            ),
            false => format!(
                "Shard {name} has no slots and no running primary. It is forgotten once its nodes have been stopped for a while."
            ),
        });
    }
    let running =
        Vec::from_iter(shard.replicas().filter(|(id, node)| overview.is_running(id, node)));
    let is_exposed = is_served && !running.iter().any(|(_, node)| node.is_in_sync());
    // A node without etcd cannot have replicas.
    (is_exposed && overview.uses_etcd()).then(|| {
        let advice = match running.is_empty() {
            true => format!("Start another node with --cluster-shard {name}."),
            false => {
                "A replica runs, and should catch up; if it does not, its log says why.".into()
            }
        };
        format!("Shard {name} has no replica in sync, so it cannot fail over. {advice}")
    })
}
