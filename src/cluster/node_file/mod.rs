//! The file `mayhold.node`, in which a data directory remembers its cluster, and the runs of which
//! it has every write. docs/file-format.md describes it.

#[cfg(test)]
mod tests;

use std::{fs, io};

use serde::{Deserialize, Serialize};
use tracing::{info, warn};

use crate::config::Fsync;
use crate::persist::{DataEnd, FileIdentity, Loaded, NODE_FILE, NodeFileStorage};
use crate::state::ServerState;
use crate::topology::{Applicant, Node};

const FORMAT: u32 = 1;
/// Linux chooses it at random when it boots.
const BOOT_ID_PATH: &str = "/proc/sys/kernel/random/boot_id";

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Contents {
    format: u32,
    shard: String,
    cluster: Option<KnownCluster>,
    /// The data files have every write of these runs, if [`Contents::judge`] agrees. The last has
    /// written this file, and the fields below are about it.
    runs: Vec<String>,
    state: RunState,
    /// Where the data files ended when the run began, or when it stopped.
    data_end: Option<DataEnd>,
    log_is_on: bool,
    syncs_always: bool,
    boot_id: Option<String>,
    /// This file's own. A copy may have been made before the run's last writes.
    identity: Option<FileIdentity>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
struct KnownCluster {
    id: String,
    version: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum RunState {
    Running,
    /// The run has ended, with every change on the disk.
    Stopped,
}

/// What a start finds, beside the file's contents.
#[derive(Clone)]
struct Evidence {
    loaded: Loaded,
    identity: Option<FileIdentity>,
    boot_id: Option<String>,
}

/// Why the data may lack writes of the former runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
enum Doubt {
    #[error("the data files have been repaired")]
    Repaired,
    #[error("a sync of the log has failed")]
    FailedSync,
    #[error("the log is missing")]
    MissingLog,
    #[error("the data files are not those that the last run left")]
    OtherFiles,
    #[error("the last run had no log, and did not save all changes when it ended")]
    NoLog,
    #[error("the last run did not stop cleanly, and the directory may be a copy")]
    Copy,
    #[error("the last run did not stop cleanly, and the machine may have restarted since")]
    Rebooted,
}

impl Contents {
    /// Succeeds if the loaded data provably have every write of `runs`.
    fn judge(&self, evidence: &Evidence) -> Result<(), Doubt> {
        let Evidence { loaded, identity, boot_id } = evidence;
        let has_crashed = self.state == RunState::Running;
        let has_same_files = match (loaded.end, self.data_end) {
            (Some(now), Some(then)) if has_crashed => now.continues(then),
            (now, then) => now == then,
        };
        let is_same_file = identity.is_some() && *identity == self.identity;
        // What was written and not synced survives the process, but not the machine.
        let is_same_boot = boot_id.is_some() && *boot_id == self.boot_id;
        let doubts = [
            (loaded.was_repaired, Doubt::Repaired),
            (loaded.had_failed_sync, Doubt::FailedSync),
            (has_crashed && !self.log_is_on, Doubt::NoLog),
            (!has_same_files, Doubt::OtherFiles),
            (self.log_is_on && !loaded.has_log, Doubt::MissingLog),
            (has_crashed && !is_same_file, Doubt::Copy),
            (has_crashed && !is_same_boot && !self.syncs_always, Doubt::Rebooted),
        ];
        doubts.into_iter().find(|(is_so, _)| *is_so).map_or(Ok(()), |(_, doubt)| Err(doubt))
    }
}

pub struct NodeFile {
    storage: NodeFileStorage,
    contents: Contents,
}

impl NodeFile {
    /// Call after the store has loaded, and before any key changes. It judges the former file, and
    /// durably replaces it with one for this run.
    pub fn open(state: &ServerState, node: Node) -> io::Result<(Self, Applicant)> {
        let config = state.config().clone();
        let storage = state.store.node_file_storage();
        let boot_id = fs::read_to_string(BOOT_ID_PATH).ok().map(|id| id.trim().to_owned());
        let (mut former_runs, mut cluster) = (Vec::new(), None);
        if let Some((former, identity)) = read(&storage)? {
            if former.shard != config.cluster_shard {
                return Err(storage.error(format!(
                    "this directory belongs to the shard {:?}, but cluster-shard is {:?}. Correct that option, or give this node an empty dir",
                    former.shard, config.cluster_shard
                )));
            }
            let loaded = state.store.loaded();
            match former.judge(&Evidence { loaded, identity, boot_id: boot_id.clone() }) {
                Ok(()) => former_runs = former.runs,
                Err(doubt) => warn!("joining as a new node that is not in sync, because {doubt}"),
            }
            cluster = former.cluster;
        }
        let contents = Contents {
            format: FORMAT,
            shard: config.cluster_shard.clone(),
            cluster: cluster.clone(),
            runs: former_runs.iter().chain([&node.run_id]).cloned().collect(),
            state: RunState::Running,
            data_end: state.store.data_end()?,
            log_is_on: state.store.status().log_is_on,
            syncs_always: config.appendfsync == Fsync::Always,
            boot_id,
            identity: None,
        };
        write(&storage, &contents)?;
        let stats = state.with_all_shards_locked(|guard| guard.stats());
        let applicant = Applicant {
            shard: config.cluster_shard,
            node,
            former_runs,
            known_cluster: cluster.map(|KnownCluster { id, version }| (id, version)),
            has_keys: stats.databases.iter().any(|database| database.keys > 0),
        };
        Ok((Self { storage, contents }, applicant))
    }

    /// Call once this run is in the topology, where it has taken the place of the former runs. It
    /// writes only if there is news.
    pub fn remember(&mut self, cluster_id: &str, version: u64) -> io::Result<()> {
        let cluster = Some(KnownCluster { id: cluster_id.into(), version });
        let runs = Vec::from_iter(self.contents.runs.last().cloned());
        if cluster != self.contents.cluster || runs != self.contents.runs {
            let contents = Contents { cluster, runs, ..self.contents.clone() };
            write(&self.storage, &contents)?;
            self.contents = contents;
        }
        Ok(())
    }

    /// Call after `Store::close` has succeeded. It notes a clean stop if every change is on the
    /// disk. Otherwise the next start judges this stop as a crash.
    pub fn close(self, state: &ServerState) -> io::Result<()> {
        if !state.store.has_all_changes_on_disk() {
            info!("not all changes are on the disk, so this does not count as a clean stop");
            return Ok(());
        }
        let contents = Contents {
            state: RunState::Stopped,
            data_end: state.store.data_end()?,
            log_is_on: state.store.status().log_is_on,
            ..self.contents
        };
        write(&self.storage, &contents)
    }
}

/// Call after the store has loaded, and before any key changes. Without the file, it does nothing.
pub fn note_start_without_etcd(state: &ServerState) -> io::Result<()> {
    let storage = state.store.node_file_storage();
    let Some((former, _)) = read(&storage)? else { return Ok(()) };
    warn!(
        "this directory has only the keys of the shard {:?} of a cluster, so other shards' items are denied here. If it joins again, the shard's keys replace its own. If it has left for good, remove {NODE_FILE}",
        former.shard
    );
    if former.runs.is_empty() {
        return Ok(());
    }
    write(&storage, &Contents { runs: Vec::new(), ..former })
}

fn read(storage: &NodeFileStorage) -> io::Result<Option<(Contents, Option<FileIdentity>)>> {
    let Some((bytes, identity)) = storage.read()? else { return Ok(None) };
    let damaged = |error| {
        storage.error(format!(
            "the file is damaged ({error}). To join the cluster again, give this node an empty dir. To use the keys without the cluster, remove the file"
        ))
    };
    let json: serde_json::Value = serde_json::from_slice(&bytes).map_err(damaged)?;
    if json["format"].as_u64().is_some_and(|format| format > FORMAT.into()) {
        return Err(storage.error("a later release of mayhold has written it. Upgrade this node"));
    }
    Ok(Some((Contents::deserialize(json).map_err(damaged)?, identity)))
}

fn write(storage: &NodeFileStorage, contents: &Contents) -> io::Result<()> {
    storage.replace(|identity| {
        let json = serde_json::to_string_pretty(&Contents { identity, ..contents.clone() });
        json.expect("the file has no maps") + "\n"
    })
}
