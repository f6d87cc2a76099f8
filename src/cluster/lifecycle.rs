//! Starting a node's threads, and its part in a shutdown.

use std::net::IpAddr;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{io, thread};

use parking_lot::Mutex;
use tracing::{debug, warn};

use super::agent::{Agent, Departure, Progress};
use super::courier::Courier;
use super::effects::Effects;
use super::etcd::Etcd;
use super::housekeeper::Housekeeper;
use super::node_file::NodeFile;
use super::presence::Presence;
use crate::config::Config;
use crate::replication::ReplicaHub;
use crate::state::{ClusterState, ServerState, announced_node};
use crate::topology::{JoinError, Member, Topology};

pub struct ClusterNode {
    state: Arc<ServerState>,
    etcd: Arc<Etcd>,
    /// `None` once the store is closed.
    node_file: Arc<Mutex<Option<NodeFile>>>,
    departure: Arc<Departure>,
    join_error: Arc<Mutex<Option<JoinError>>>,
}

impl ClusterNode {
    /// Call once the store has loaded. `stop` is called if the node turns out to be unable to join.
    pub fn start(
        state: Arc<ServerState>,
        hub: Arc<ReplicaHub>,
        stop: impl FnOnce() + Send + 'static,
    ) -> io::Result<Self> {
        let config = state.config().clone();
        let etcd =
            Arc::new(Etcd::new(&config).map_err(|error| io::Error::other(error.to_string()))?);
        let mut node = announced_node(&config, &state.run_id);
        if node.address.host.is_empty() {
            node.address.host = default_host(&config, &etcd)?;
        }
        let timeout = node.timeout();
        let (node_file, applicant) = NodeFile::open(&state, node)?;
        let node_file = Arc::new(Mutex::new(Some(node_file)));
        let to_node_file = keep_node_file(node_file.clone())?;
        let (departure, join_error) = Default::default();
        let this = Self { state, etcd, node_file, departure, join_error };

        let (state, shared_hub) = (this.state.clone(), hub.clone());
        let (wake_housekeeper, wakeups) = mpsc::sync_channel(1);
        spawn_vital("mayhold-slots", move || {
            Housekeeper::new(&state, cluster(&state), &shared_hub).run(&wakeups)
        })?;

        let state = this.state.clone();
        let wake = move || cluster(&state).inbox.wake();
        let state = this.state.clone();
        let courier = Courier::start(this.etcd.clone(), state.clock().clone(), wake.clone())?;
        let presence = Presence::start(this.etcd.clone(), state.run_id.clone(), timeout, wake)?;
        let (departure, join_error) = (this.departure.clone(), this.join_error.clone());
        spawn_vital("mayhold-agent", move || {
            let agent = Agent {
                state: &state,
                cluster: cluster(&state),
                hub: &hub,
                member: Member::new(applicant),
                courier,
                presence,
                effects: Effects::new(state.clone(), hub.clone(), wake_housekeeper),
                departure: &departure,
                to_node_file,
                progress: Progress::default(),
            };
            *join_error.lock() = Some(agent.run());
            departure.is_ready.store(true, Relaxed);
            stop();
        })?;
        Ok(this)
    }

    /// A primary hands over, and a replica leaves the nodes in sync, so that their shard need not
    /// wait for a timeout. Returns for how long [`Self::may_stop`] is worth waiting for.
    pub fn begin_departure(&self) -> Duration {
        // Its primary would otherwise take a replica back at once.
        self.state.with_all_shards_locked(|_| self.state.role.break_link(true));
        self.departure.has_begun.store(true, Relaxed);
        cluster(&self.state).inbox.wake();
        let config = self.state.config();
        Duration::from_millis(config.cluster_node_timeout.min(config.shutdown_timeout * 1_000))
    }

    pub fn may_stop(&self) -> bool {
        self.departure.is_ready.load(Relaxed)
    }

    /// Call once the store is closed. Fails if the node had to stop because it could not join.
    pub fn close(self) -> Result<(), JoinError> {
        if let Some(Err(error)) = self.node_file.lock().take().map(|it| it.close(&self.state)) {
            warn!("cannot note the clean stop in the node's file: {error}");
        }
        if let Err(error) = self.etcd.leave() {
            debug!("cannot give up the lease: {error}");
        }
        self.join_error.lock().take().map_or(Ok(()), Err)
    }
}

fn cluster(state: &ServerState) -> &ClusterState {
    state.cluster.as_ref().expect("cluster-etcd turns cluster mode on")
}

/// Notes in the file the version of each topology that is sent.
fn keep_node_file(file: Arc<Mutex<Option<NodeFile>>>) -> io::Result<mpsc::Sender<Arc<Topology>>> {
    let (sender, topologies) = mpsc::channel::<Arc<Topology>>();
    let keep = move || {
        for topology in topologies {
            if let Some(file) = &mut *file.lock()
                && let Err(error) = file.remember(&topology.id, topology.version)
            {
                warn!("cannot update the node's file: {error}");
            }
        }
    };
    spawn_vital("mayhold-node", keep).map(|()| sender)
}

/// Without this thread the node would look alive and do nothing, so a panic ends the process.
fn spawn_vital(name: &str, work: impl FnOnce() + Send + 'static) -> io::Result<()> {
    let run = || catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| std::process::abort());
    thread::Builder::new().name(name.into()).spawn(run).map(drop)
}

/// The first address of `bind` that other machines can reach. For a wildcard it is the one that
/// leads to etcd.
fn default_host(config: &Config, etcd: &Etcd) -> io::Result<String> {
    let hosts = Vec::from_iter(config.bind.iter().map(|address| address.host()));
    let is = |host: &str, test: fn(&IpAddr) -> bool| host.parse().is_ok_and(|ip| test(&ip));
    match hosts.iter().find(|host| !is(host, IpAddr::is_loopback)).or(hosts.first()) {
        Some(host) if !is(host, IpAddr::is_unspecified) => Ok(host.to_string()),
        _ => etcd.local_address().map(|ip| ip.to_string()).map_err(|error| {
            io::Error::other(format!(
                "set cluster-announce-ip, since no route to etcd shows this node's address: {error}"
            ))
        }),
    }
}
