//! Reaches the nodes of a cluster. The URL's node is needed only to find the others.

use std::collections::BTreeMap;
use std::time::Duration;

use redis::{Cmd, ConnectionAddr, FromRedisValue, cmd};

use super::overview::Overview;
use crate::cli::Result;
use crate::cli::connection::Endpoint;
use crate::cli::remote::{RemoteError, ServerUrl};
use crate::slot::SLOT_COUNT;
use crate::state::NodeStatus;
use crate::topology::{Address, NodeId, TOPOLOGY_FORMAT};

/// A frozen node delays each look at the cluster by this long.
const STATUS_TIMEOUT: Duration = Duration::from_secs(3);
/// For a request that waits for etcd, or that reads all keys.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// Every node replies with the whole topology, so a large cluster is asked less often.
const POLL_INTERVAL_PER_NODE: Duration = Duration::from_millis(5);

pub struct Nodes {
    seed: Endpoint,
    /// The user's address for this node may work where the one that it announces does not.
    seed_id: Option<NodeId>,
    status_timeout: Duration,
    request_timeout: Duration,
    pub overview: Overview,
}

impl Nodes {
    pub fn find(server: &ServerUrl) -> Result<Self> {
        let (seed, status_timeout) = (server.endpoint()?, server.timeout_or(STATUS_TIMEOUT));
        let address = seed.address();
        let NodeStatus { mut topology, present, id, .. } =
            ask_status(&seed, status_timeout).map_err(|error| explain(&address, &error))?;
        if topology.shards.is_empty() {
            return Err(format!(
                "{address} has not joined a cluster yet. Its log says whether it reaches etcd"
            )
            .into());
        }
        // A cluster of one node need not announce a host.
        for node in topology.shards.values_mut().flat_map(|shard| shard.nodes.values_mut()) {
            if node.address.host.is_empty() {
                node.address.host = host_of(seed.info.addr()).into();
            }
        }
        let mut nodes = Self {
            seed,
            seed_id: id,
            status_timeout,
            request_timeout: server.timeout_or(REQUEST_TIMEOUT),
            overview: Overview { topology, present, answers: BTreeMap::new() },
        };
        nodes.look();
        Ok(nodes)
    }

    pub fn look_again(&mut self) {
        let count = self.overview.answers.len() as u32;
        std::thread::sleep(POLL_INTERVAL + POLL_INTERVAL_PER_NODE * count);
        self.look();
    }

    /// Asks all nodes at once, and then any further ones that their answers name.
    fn look(&mut self) {
        self.overview.answers.clear();
        loop {
            let ids = self.overview.nodes().map(|(id, _)| id.clone());
            let unasked = Vec::from_iter(ids.filter(|id| !self.overview.answers.contains_key(id)));
            if unasked.is_empty() {
                break;
            }
            let answers = in_parallel(&unasked, |id| self.status_of(id));
            for status in answers.iter().flatten() {
                if status.topology.version > self.overview.topology.version {
                    self.overview.topology = status.topology.clone();
                }
            }
            self.overview.answers.extend(unasked.into_iter().zip(answers));
        }
        let present = self.overview.spokesman().map(|(_, status)| status.present.clone());
        self.overview.present = present.unwrap_or_default();
    }

    /// The bytes of each slot, according to these primaries.
    pub fn usage(&self, primaries: &[NodeId]) -> Result<Vec<u64>> {
        let ask = |id: &NodeId| -> std::result::Result<Vec<(usize, u64, u64)>, _> {
            query(&self.endpoint_of(id), self.request_timeout, &subcommand("USAGE"))
        };
        let mut usage = vec![0; SLOT_COUNT];
        for reply in in_parallel(primaries, ask) {
            for (slot, _keys, bytes) in reply? {
                *usage.get_mut(slot).ok_or("a node has named a slot that does not exist")? = bytes;
            }
        }
        Ok(usage)
    }

    /// Has a change stored in etcd, and returns the version of the topology that has it.
    pub fn request(&self, name: &str, arguments: &[&str]) -> std::result::Result<u64, RemoteError> {
        let endpoint = match self.overview.spokesman() {
            Some((id, _)) => self.endpoint_of(id),
            None => self.seed.clone(),
        };
        query(&endpoint, self.request_timeout, subcommand(name).arg(arguments))
    }

    fn status_of(&self, id: &NodeId) -> std::result::Result<NodeStatus, String> {
        match ask_status(&self.endpoint_of(id), self.status_timeout) {
            Ok(status) if status.id.as_ref() == Some(id) => Ok(status),
            Ok(_) => Err("another node has taken its address".into()),
            Err(RemoteError::Unusable { cause, .. }) => Err(cause),
            Err(error) => Err(error.to_string()),
        }
    }

    fn endpoint_of(&self, id: &NodeId) -> Endpoint {
        let node = self.overview.nodes().find(|(each, _)| *each == id);
        match node.filter(|_| self.seed_id.as_ref() != Some(id)) {
            Some((_, node)) => self.endpoint_at(&node.address),
            None => self.seed.clone(),
        }
    }

    /// An endpoint uses TLS if it has the settings for it, whatever the kind of its address.
    fn endpoint_at(&self, address: &Address) -> Endpoint {
        let port = address.port_for(self.seed.tls.is_some());
        let info = self.seed.info.clone().set_addr(ConnectionAddr::Tcp(address.host.clone(), port));
        Endpoint { info, ..self.seed.clone() }
    }
}

fn host_of(address: &ConnectionAddr) -> &str {
    match address {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
        _ => "localhost",
    }
}

fn subcommand(name: &str) -> Cmd {
    cmd("MAYHOLD.CLUSTER").arg(name).take()
}

fn query<T: FromRedisValue>(
    endpoint: &Endpoint,
    timeout: Duration,
    command: &Cmd,
) -> std::result::Result<T, RemoteError> {
    let reply = endpoint.connect(timeout).and_then(|mut connection| command.query(&mut connection));
    reply.map_err(|error| RemoteError::from_redis(&endpoint.address(), &error))
}

fn ask_status(
    endpoint: &Endpoint,
    timeout: Duration,
) -> std::result::Result<NodeStatus, RemoteError> {
    let json: String = query(endpoint, timeout, &subcommand("STATUS"))?;
    let is_known =
        |it: &NodeStatus| it.topology.format <= TOPOLOGY_FORMAT && it.topology.is_consistent();
    serde_json::from_str(&json).ok().filter(is_known).ok_or_else(|| RemoteError::Unusable {
        server: endpoint.address(),
        cause: "its status cannot be read; use the tool of the same release".into(),
    })
}

fn explain(address: &str, error: &RemoteError) -> String {
    if error.is_unknown_command() {
        format!("{address} is no node of a mayhold cluster: it is a Redis, or an older mayhold")
    } else if error.reply_contains("cluster support disabled") {
        format!(
            "{address} is not in cluster mode. A node is started with --cluster-etcd and --cluster-shard, or alone with --cluster-enabled yes"
        )
    } else {
        error.to_string()
    }
}

fn in_parallel<T: Send>(ids: &[NodeId], ask: impl Fn(&NodeId) -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let threads = Vec::from_iter(ids.iter().map(|id| scope.spawn(|| ask(id))));
        threads.into_iter().map(|thread| thread.join().expect("asking does not panic")).collect()
    })
}
