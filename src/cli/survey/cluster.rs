//! Finds the primaries of a Redis cluster, and notices when its slots move.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use redis::{ConnectionAddr, Value, cmd};

use super::identity::Hello;
use crate::cli::Result;
use crate::cli::remote::{Remote, RemoteError, unless_refused};

const SLOTS: u16 = 16_384;

/// What a node says of itself in `CLUSTER NODES`. Only that line shows the slots that are moving.
#[derive(Debug, PartialEq)]
pub struct Shard {
    id: String,
    /// It rises when the node gains a slot, so it also shows one that left and came back.
    epoch: String,
    slots: Vec<RangeInclusive<u16>>,
    pub has_moving_slots: bool,
}

impl Shard {
    pub fn ask(remote: &mut Remote) -> Result<Self> {
        let nodes: String = remote.query(cmd("CLUSTER").arg("NODES")).map_err(explain)?;
        let unclear = || format!("{} does not name itself in CLUSTER NODES", remote.address);
        Ok(nodes.lines().find_map(Self::parse_own_line).ok_or_else(unclear)?)
    }

    fn parse_own_line(line: &str) -> Option<Self> {
        let fields = Vec::from_iter(line.split_whitespace());
        let [id, _, flags, _, _, _, epoch, _, ref slots @ ..] = fields[..] else { return None };
        let range = |text: &&str| {
            let (first, last) = text.split_once('-').unwrap_or((text, text));
            Some(first.parse().ok()?..=last.parse().ok()?)
        };
        flags.split(',').any(|flag| flag == "myself").then(|| Self {
            id: id.into(),
            epoch: epoch.into(),
            slots: slots.iter().filter_map(range).collect(),
            has_moving_slots: slots.iter().any(|text| text.starts_with('[')),
        })
    }
}

pub fn is_cluster(remote: &mut Remote) -> std::result::Result<bool, RemoteError> {
    Ok(match Hello::ask(remote)? {
        Some(hello) => hello.is_cluster,
        None => unless_refused(remote.query::<Value>(cmd("CLUSTER").arg("SLOTS")))?.is_some(),
    })
}

/// Connects to every primary that has slots. `seed` may be any node of the cluster.
pub fn primaries(mut seed: Remote) -> Result<Vec<Remote>> {
    let ranges: Vec<Vec<Value>> = seed.query(cmd("CLUSTER").arg("SLOTS")).map_err(explain)?;
    let mut nodes = BTreeSet::new();
    for range in ranges {
        let mut primary: Vec<Value> =
            seed.parse_reply(range.get(2).cloned().unwrap_or_default())?;
        primary.truncate(3);
        nodes.insert(seed.parse_reply::<(Option<String>, u16, String)>(Value::Array(primary))?);
    }
    let seed_id = Shard::ask(&mut seed)?.id;
    let mut remotes = Vec::new();
    for (host, port, id) in nodes {
        // The user's address for the seed may work where the one that it announces does not.
        let address = match seed.endpoint.info.addr() {
            own if id == seed_id => own.clone(),
            own => {
                let host = host.filter(|host| !host.is_empty());
                ConnectionAddr::Tcp(host.unwrap_or_else(|| host_of(own)), port)
            }
        };
        remotes.push(seed.connect_to(address)?);
    }
    if remotes.is_empty() {
        return Err(format!("{} is in a cluster whose slots have no owners", seed.address).into());
    }
    Ok(remotes)
}

/// A node that announces no host is on the seed's.
fn host_of(seed: &ConnectionAddr) -> String {
    match seed {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host.clone(),
        _ => "localhost".into(),
    }
}

/// Counts the slots that none of the shards claims.
pub fn unowned_slots(shards: &[Shard]) -> u64 {
    let owned = shards.iter().flat_map(|shard| shard.slots.iter().cloned().flatten());
    u64::from(SLOTS) - BTreeSet::from_iter(owned.filter(|&slot| slot < SLOTS)).len() as u64
}

fn explain(error: RemoteError) -> String {
    format!("cannot find the shards of the cluster: {error}")
}
