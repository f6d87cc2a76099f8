//! A cluster's nodes and the owners of its slots, as a client last heard of them.

use std::time::Duration;

use redis::{ConnectionAddr, ErrorKind, FromRedisValue, RedisResult, Value, cmd};

use super::claim::Claim;
use crate::cli::connection::{Connection, Endpoint};
use crate::slot::{SLOT_COUNT, Slot, SlotSet, key_slot};

/// A node that takes longer to tell the slots may be frozen, and another one is asked.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);
/// The node that the user has named.
const SEED: usize = 0;

/// A node is known by its index, which never changes.
#[derive(Clone)]
pub struct SlotMap {
    /// The seed. Its login, database and TLS settings hold for every node.
    pub endpoint: Endpoint,
    nodes: Vec<KnownNode>,
    owners: Vec<Option<u16>>,
    /// The node that was last asked for the slots. It may be cut off, so each is asked in turn.
    informant: usize,
    /// Set when a node that was known as a replica gets a slot.
    pub has_seen_promotion: bool,
}

#[derive(Clone)]
struct KnownNode {
    /// As the cluster announces it.
    address: ConnectionAddr,
    id: Option<String>,
    is_replica: bool,
    /// Its last connection has failed.
    is_suspect: bool,
}

impl KnownNode {
    fn at(address: ConnectionAddr) -> Self {
        Self { address, id: None, is_replica: false, is_suspect: false }
    }
}

impl SlotMap {
    /// If the user may not run `CLUSTER`, the map starts empty and learns from redirections.
    pub fn new(endpoint: Endpoint, seed: &mut Connection) -> Self {
        let id = Claim::ask(seed).ok().map(|claim| claim.id);
        let nodes = vec![KnownNode { id, ..KnownNode::at(endpoint.info.addr().clone()) }];
        let owners = vec![None; SLOT_COUNT];
        let mut map = Self { endpoint, nodes, owners, informant: SEED, has_seen_promotion: false };
        let _ = map.read_from(SEED, seed);
        map
    }

    pub fn owner(&self, slot: Slot) -> Option<usize> {
        self.owners[usize::from(slot)].map(usize::from)
    }

    /// Each node that has slots, with those slots.
    pub fn primaries(&self) -> Vec<(usize, SlotSet)> {
        let mut slots = vec![Vec::new(); self.nodes.len()];
        for (slot, owner) in (0..).zip(&self.owners) {
            owner.iter().for_each(|&owner| slots[usize::from(owner)].push(slot));
        }
        let primaries = slots.into_iter().enumerate().filter(|(_, slots)| !slots.is_empty());
        primaries.map(|(node, slots)| (node, SlotSet::from_iter(slots))).collect()
    }

    pub fn has_several_nodes(&self) -> bool {
        self.nodes.len() > 1
    }

    /// Whether both maps are of one cluster. Two single nodes may have the same id by chance.
    pub fn shares_node_with(&self, other: &Self) -> bool {
        let is_shared = |id| other.nodes.iter().any(|node| node.id.as_ref() == Some(id));
        self.has_several_nodes() && self.nodes.iter().flat_map(|node| &node.id).any(is_shared)
    }

    /// The user's address for the seed may work where the one that it announces does not.
    pub fn endpoint_of(&self, node: usize) -> Endpoint {
        match node {
            SEED => self.endpoint.clone(),
            _ => self.endpoint.at(self.nodes[node].address.clone()),
        }
    }

    /// Opens a connection that stops waiting for a frozen node once another has taken its place.
    pub fn connect_watched(
        &mut self,
        node: usize,
        timeout: Duration,
    ) -> RedisResult<(Endpoint, Connection)> {
        let known = self.clone();
        self.connect(node, |endpoint| {
            let mut map = known.clone();
            endpoint.connect_watched(timeout, Box::new(move || map.is_deposed(node)))
        })
    }

    /// Opens a connection with `open`, and returns where it leads.
    fn connect(
        &mut self,
        node: usize,
        open: impl Fn(&Endpoint) -> RedisResult<Connection>,
    ) -> RedisResult<(Endpoint, Connection)> {
        let KnownNode { address, id, .. } = &self.nodes[node];
        let mut endpoint = self.endpoint_of(node);
        let mut outcome = open(&endpoint);
        // The user's address may be a load balancer's, and lead to another node each time.
        if address.to_string() != endpoint.address()
            && let Ok(connection) = &mut outcome
            && Claim::ask(connection).is_ok_and(|claim| Some(&claim.id) != id.as_ref())
        {
            endpoint = endpoint.at(address.clone());
            outcome = open(&endpoint);
        }
        self.nodes[node].is_suspect = outcome.is_err();
        Ok((endpoint, outcome?))
    }

    /// Notes that a connection has failed, so that other nodes are asked first.
    pub fn suspect(&mut self, node: usize) {
        self.nodes[node].is_suspect = true;
    }

    /// All nodes, in the order in which to try them after `node`.
    pub fn nodes_after(&self, node: usize) -> Vec<usize> {
        let count = self.nodes.len();
        let mut order = Vec::from_iter((1..=count).map(|step| (node + step) % count));
        order.sort_by_key(|&node| self.nodes[node].is_suspect);
        order
    }

    /// Reads the slots from the next node that answers. The map is unchanged after an error.
    pub fn refresh(&mut self) -> RedisResult<()> {
        let mut outcome = Ok(());
        for node in self.nodes_after(self.informant) {
            self.informant = node;
            outcome = self
                .connect(node, |endpoint| endpoint.connect(REFRESH_TIMEOUT))
                .and_then(|(_, mut connection)| self.read_from(node, &mut connection));
            match &outcome {
                Err(error) if error.code() != Some("NOPERM") => self.suspect(node),
                _ => break,
            }
        }
        outcome
    }

    /// Tells whether the others say that a silent node has no slots.
    fn is_deposed(&mut self, node: usize) -> bool {
        self.suspect(node);
        self.has_several_nodes()
            && self.refresh().is_ok()
            && !self.owners.contains(&Some(node as u16))
    }

    /// Applies a `MOVED` from the node `from`. `target` is its `HOST:PORT`.
    pub fn redirect(&mut self, slot: Slot, from: usize, target: &str) {
        if let Some((host, Ok(port))) = target.rsplit_once(':').map(|(a, b)| (a, b.parse())) {
            let owner = self.node_at(self.address_from(from, host, port));
            self.has_seen_promotion |= std::mem::take(&mut self.nodes[owner].is_replica);
            self.owners[usize::from(slot)] = Some(owner as u16);
        }
    }

    pub fn forget_owner(&mut self, slot: Slot) {
        self.owners[usize::from(slot)] = None;
    }

    fn read_from(&mut self, informant: usize, connection: &mut Connection) -> RedisResult<()> {
        let ranges: Vec<Vec<Value>> = cmd("CLUSTER").arg("SLOTS").query(connection)?;
        let mut owners = vec![None; SLOT_COUNT];
        for range in ranges {
            let (first, last): (usize, usize) = parse_start(&range, 2)?;
            let unclear = (ErrorKind::UnexpectedReturnType, "CLUSTER SLOTS has a bad range");
            let owners = owners.get_mut(first..=last).ok_or(unclear)?;
            for (rank, fields) in range[2..].iter().enumerate() {
                let (host, port, id): (Option<String>, u16, String) =
                    parse_start(fields.as_sequence().unwrap_or_default(), 3)?;
                let address = self.address_from(informant, &host.unwrap_or_default(), port);
                if self.nodes[SEED].id.as_ref() == Some(&id) {
                    self.nodes[SEED].address = address.clone();
                }
                let node = self.node_at(address);
                let known = &mut self.nodes[node];
                self.has_seen_promotion |= rank == 0 && known.is_replica;
                (known.id, known.is_replica) = (Some(id), rank > 0);
                if rank == 0 {
                    owners.fill(Some(node as u16));
                }
            }
        }
        self.owners = owners;
        Ok(())
    }

    /// A node that announces no host is on that of the node which has named it.
    fn address_from(&self, informant: usize, host: &str, port: u16) -> ConnectionAddr {
        let host = match self.endpoint_of(informant).info.addr() {
            _ if !matches!(host, "" | "?") => host.trim_matches(['[', ']']).into(),
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host.clone(),
            _ => "localhost".into(),
        };
        ConnectionAddr::Tcp(host, port)
    }

    fn node_at(&mut self, address: ConnectionAddr) -> usize {
        self.nodes.iter().position(|node| node.address == address).unwrap_or_else(|| {
            self.nodes.push(KnownNode::at(address));
            self.nodes.len() - 1
        })
    }
}

/// Parses the first `count` values as a tuple. Later versions of Redis have added more.
fn parse_start<T: FromRedisValue>(values: &[Value], count: usize) -> RedisResult<T> {
    Ok(T::from_redis_value(Value::Array(values.iter().take(count).cloned().collect()))?)
}

/// Draws random keys until one is in a wanted slot. For one slot, that takes a few milliseconds.
pub fn key_in_slots<K: AsRef<[u8]>>(is_wanted: impl Fn(Slot) -> bool, draw: impl Fn() -> K) -> K {
    loop {
        let key = draw();
        if is_wanted(key_slot(key.as_ref())) {
            return key;
        }
    }
}
