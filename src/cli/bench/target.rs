//! A server or cluster under test, and the keys that the benchmark has on it.
//!
//! Each primary of a cluster has every dataset, at its share of the size, and gets the same load.

use std::collections::HashMap;
use std::time::Duration;

use redis::{Cmd, FromRedisValue, InfoDict, cmd};

use super::connector::Connector;
use super::load::{Items, Load, Primary, Stats};
use super::template::{Template, numbered_key};
use crate::cli::Result;
use crate::cli::remote::{ConnectOptions, Remote};
use crate::cli::routing::{Patience, Purpose, key_in_slots};
use crate::memory::SMALL_PAGE_BYTES;
use crate::slot::{SlotSet, key_slot};

pub const BATCH_ITEMS: usize = 1_000;
pub const PIPELINE_DEPTH: usize = 100;
const ERROR_RATE: f64 = 0.01;
/// Half of a default filter's capacity.
const ITEMS_PER_SMALL_FILTER: u64 = 50;

/// A key, or a set of keys, that workloads share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Dataset {
    /// One filter, reserved at a 1% error rate and filled to its capacity.
    Large,
    /// One filter, reserved like `Large`, for the workloads that add items for a fixed time.
    Spare,
    /// One filter with default parameters, which has scaled out to hold its items.
    Grown,
    /// Many filters with default parameters, about half full.
    Small,
    /// Many filters with default parameters and one item each.
    Tiny,
    /// Many filters with default parameters and 80 items each.
    NearlyFull,
    /// Many filters that are reserved for 10,000 items at 0.1%, and hold 20.
    NearlyEmpty,
    /// One cuckoo filter with default parameters, reserved for half as many items as `Large`, and
    /// filled with them.
    Cuckoo,
    /// One bitmap of 2^32 bits with every page written, and a tenth as many set bits as `Large` has
    /// items, up to ten million.
    Bitmap,
}

pub struct Measurement {
    pub items: u64,
    pub items_per_second: f64,
    pub p50: Duration,
    pub p99: Duration,
    /// The server's CPU time per item, if its `INFO` reports CPU time.
    pub cpu_ns_per_item: Option<f64>,
    pub false_positive_rate: Option<f64>,
}

pub struct Target {
    pub address: String,
    pub version: String,
    /// How long a timed workload runs.
    pub duration: Duration,
    /// A single server counts as one.
    pub primaries: Vec<Primary>,
    /// On each primary.
    large_capacity: u64,
    /// The connection for setup, cleanup and `INFO`, which carries no load.
    control: Remote,
    /// The datasets whose keys may exist on the server.
    created: Vec<Dataset>,
    /// The datasets that hold all their members.
    filled: Vec<Dataset>,
}

impl Target {
    pub fn connect(
        url: &str,
        connect_options: &ConnectOptions,
        items: u64,
        duration: Duration,
    ) -> Result<Self> {
        let endpoint = connect_options.endpoint(url)?;
        // This refuses a Unix socket before anything is sent.
        Connector::new(&endpoint, connect_options.timeout())?;
        let address = endpoint.address();
        let mut control = Remote::connect(endpoint, connect_options.timeout())?;
        let server: InfoDict = control.query(cmd("INFO").arg("server"))?;
        let control = control.routed(Purpose::Reading)?;
        let version = |name: &str| {
            server
                .get::<String>(&format!("{name}_version"))
                .map(|version| format!("{name} {version}"))
        };
        let version = ["mayhold", "valkey", "dragonfly", "redis"]
            .into_iter()
            .find_map(version)
            .unwrap_or_default();
        let primaries = find_primaries(&control)?;
        let share = items.div_ceil(primaries.len() as u64);
        let large_capacity = share.next_multiple_of(10 * BATCH_ITEMS as u64);
        Ok(Self {
            address,
            version,
            duration,
            primaries,
            large_capacity,
            control,
            created: Vec::new(),
            filled: Vec::new(),
        })
    }

    pub fn has_cuckoo_filters(&mut self) -> bool {
        let reply = self.control.query::<()>(cmd("CF.INFO").arg(self.key(Dataset::Cuckoo)));
        !reply.is_err_and(|error| error.is_unknown_command())
    }

    pub fn describe_failure(&self, workload: &str, error: &dyn std::error::Error) -> String {
        format!("{workload} failed on {}: {error}", self.address)
    }

    /// Returns the dataset's key on the first primary, or the common prefix if its keys are numbered.
    pub fn key(&self, dataset: Dataset) -> String {
        self.key_on_each(dataset).swap_remove(0)
    }

    /// Like [`Self::key`], for each primary.
    pub fn key_on_each(&self, dataset: Dataset) -> Vec<String> {
        let name = match dataset {
            Dataset::Large => "large",
            Dataset::Spare => "spare",
            Dataset::Grown => "grown",
            Dataset::Small => "s",
            Dataset::Tiny => "t",
            Dataset::NearlyFull => "f",
            Dataset::NearlyEmpty => "e",
            Dataset::Cuckoo => "cuckoo",
            Dataset::Bitmap => "bitmap",
        };
        self.primaries.iter().map(|primary| format!("{}{name}", primary.prefix)).collect()
    }

    /// Returns how many numbered keys the dataset has on each primary, or `None` if it has one key.
    pub fn filters(&self, dataset: Dataset) -> Option<u64> {
        match dataset {
            Dataset::Small => Some((self.large_capacity / 1_000).min(1_000_000)),
            Dataset::Tiny | Dataset::NearlyFull => {
                Some((self.large_capacity / 100).min(10_000_000))
            }
            Dataset::NearlyEmpty => Some((self.large_capacity / 2_000).min(1_000_000)),
            _ => None,
        }
    }

    pub fn members(&self, dataset: Dataset) -> u64 {
        match (dataset, self.filters(dataset)) {
            (Dataset::Small, Some(filters)) => filters * ITEMS_PER_SMALL_FILTER,
            (Dataset::NearlyFull, Some(filters)) => filters * 80,
            (Dataset::NearlyEmpty, Some(filters)) => filters * 20,
            (_, Some(filters)) => filters,
            (Dataset::Cuckoo, _) => self.large_capacity / 2,
            (Dataset::Grown, _) => self.large_capacity / 10,
            (Dataset::Bitmap, _) => (self.large_capacity / 10).min(10_000_000),
            _ => self.large_capacity,
        }
    }

    /// Returns a load that is spread over the keys of `dataset`.
    pub fn load(&self, dataset: Dataset, template: Template, items: Items) -> Load {
        Load {
            key_count: self.filters(dataset).unwrap_or(1),
            random_keys: dataset == Dataset::Small,
            ..Load::new(template, items)
        }
    }

    /// Deletes `dataset` and starts it again with no items.
    pub fn reset(&mut self, dataset: Dataset) -> Result {
        self.remove(dataset)?;
        self.created.push(dataset);
        let members = self.members(dataset);
        for key in self.key_on_each(dataset) {
            match dataset {
                Dataset::Large | Dataset::Spare => {
                    self.query(cmd("BF.RESERVE").arg(key).arg(ERROR_RATE).arg(members))?
                }
                Dataset::Cuckoo => self.query(cmd("CF.RESERVE").arg(key).arg(members))?,
                Dataset::Bitmap => self.write_every_page(&key)?,
                Dataset::NearlyEmpty => {
                    for key in self.keys(dataset, key) {
                        self.query::<()>(cmd("BF.RESERVE").arg(key).arg(0.001).arg(10_000))?;
                    }
                }
                _ => {}
            }
        }
        Ok(())
    }

    fn write_every_page(&mut self, key: &str) -> Result {
        // The offsets are even, so no item has them. The highest comes first, so that Redis
        // allocates once.
        let pages = (0..=u32::MAX).step_by(8 * SMALL_PAGE_BYTES);
        let offsets = Vec::from_iter(pages.map(|first| u32::MAX - 1 - first));
        for offsets in offsets.chunks(BATCH_ITEMS) {
            let mut writes = redis::pipe();
            for &offset in offsets {
                writes.setbit(key, offset as usize, true);
            }
            self.control.query_pipeline::<()>(&writes)?;
        }
        Ok(())
    }

    /// Resets `dataset`, adds all its members, and returns the measurement of those adds.
    pub fn fill(&mut self, dataset: Dataset) -> Result<Measurement> {
        self.reset(dataset)?;
        let (key, members) = (self.key(dataset), self.members(dataset));
        let new = Items::New { from: 0, to: members };
        let (template, items) = match self.filters(dataset) {
            Some(_) => (Template::scattered("BF.ADD", &key, PIPELINE_DEPTH), new),
            None if dataset == Dataset::Cuckoo => {
                (Template::cuckoo_insert(&key, BATCH_ITEMS), Items::Once(members))
            }
            None if dataset == Dataset::Bitmap => (Template::bits(&key, true, BATCH_ITEMS), new),
            None => (Template::batches("BF.MADD", &key, 1, BATCH_ITEMS), new),
        };
        let measurement = self.measure(self.load(dataset, template, items))?;
        self.filled.push(dataset);
        Ok(measurement)
    }

    pub fn ensure_filled(&mut self, dataset: Dataset) -> Result {
        if self.filled.contains(&dataset) { Ok(()) } else { self.fill(dataset).map(drop) }
    }

    pub fn measure(&mut self, load: Load) -> Result<Measurement> {
        self.measure_with(|target| Ok(load.run(&target.primaries)?))
    }

    pub fn measure_with(
        &mut self,
        run: impl FnOnce(&mut Self) -> Result<Stats>,
    ) -> Result<Measurement> {
        let cpu_before = self.cpu_seconds()?;
        let Stats { items, non_members, false_positives, mut latencies, elapsed } = run(self)?;
        let cpu = self.cpu_seconds()?.zip(cpu_before).map(|(after, before)| after - before);
        latencies.sort_unstable();
        let percentile =
            |percent| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
        Ok(Measurement {
            items,
            items_per_second: items as f64 / elapsed.as_secs_f64(),
            p50: percentile(50),
            p99: percentile(99),
            cpu_ns_per_item: cpu.map(|seconds| seconds * 1e9 / items as f64),
            false_positive_rate: (non_members > 0)
                .then(|| false_positives as f64 / non_members as f64),
        })
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        Ok(self.control.query(command)?)
    }

    /// Sends a command without a key to each primary.
    pub fn query_primaries<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<Vec<T>> {
        let query = |primary: &Primary| {
            let mut patience = Patience::new(self.control.timeout());
            self.control.go_to(key_slot(primary.prefix.as_bytes()), &mut patience)?;
            Ok(self.control.query(command)?)
        };
        self.primaries.iter().map(query).collect()
    }

    /// Returns the sum of a field over all primaries.
    pub fn info(&mut self, section: &str, field: &str) -> Result<Option<f64>> {
        let replies: Vec<InfoDict> = self.query_primaries(cmd("INFO").arg(section))?;
        Ok(replies.iter().map(|info| info.get::<f64>(field)).sum())
    }

    /// Returns the size that `BF.INFO` or `CF.INFO` reports, for all primaries together.
    pub fn size(&mut self, dataset: Dataset) -> Result<u64> {
        let command = if dataset == Dataset::Cuckoo { "CF.INFO" } else { "BF.INFO" };
        let mut total = 0;
        for key in self.key_on_each(dataset) {
            let fields: HashMap<String, Option<u64>> = self.query(cmd(command).arg(key))?;
            total +=
                fields.get("Size").copied().flatten().ok_or(format!("{command} gives no size"))?;
        }
        Ok(total)
    }

    fn cpu_seconds(&mut self) -> Result<Option<f64>> {
        let system = self.info("cpu", "used_cpu_sys")?;
        let user = self.info("cpu", "used_cpu_user")?;
        Ok(system.zip(user).map(|(system, user)| system + user))
    }

    /// `key` is one of [`Self::key_on_each`].
    fn keys(&self, dataset: Dataset, key: String) -> Vec<String> {
        match self.filters(dataset) {
            Some(filters) => (0..filters).map(|number| numbered_key(&key, number)).collect(),
            None => vec![key],
        }
    }

    fn remove(&mut self, dataset: Dataset) -> Result {
        if self.created.contains(&dataset) {
            // A primary that is down does not keep the others from being cleaned up.
            let mut outcome = Ok(());
            for key in self.key_on_each(dataset) {
                let keys = self.keys(dataset, key);
                let delete = |keys| self.query::<()>(cmd("DEL").arg(keys));
                outcome = outcome.and(keys.chunks(BATCH_ITEMS).try_for_each(delete));
            }
            outcome?;
            self.created.retain(|&other| other != dataset);
            self.filled.retain(|&other| other != dataset);
        }
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        let mut outcome = Ok(());
        for dataset in self.created.clone() {
            outcome = outcome.and(self.remove(dataset));
        }
        if let Err(error) = outcome {
            let patterns = self.primaries.iter().map(|primary| format!("{}*", primary.prefix));
            let patterns = Vec::from_iter(patterns).join(", ");
            eprintln!("mayhold: cannot remove the keys {patterns} from {}: {error}", self.address);
        }
    }
}

fn find_primaries(control: &Remote) -> Result<Vec<Primary>> {
    let random = || String::from_iter((0..6).map(|_| fastrand::alphanumeric()));
    let primary = |endpoint, prefix| {
        Ok(Primary { connector: Connector::new(&endpoint, control.timeout())?, prefix })
    };
    let Some(map) = control.slot_map() else {
        return Ok(vec![primary(control.endpoint.clone(), format!("bench:{}:", random()))?]);
    };
    if map.primaries().is_empty() {
        return Err(format!("{} names no primaries in CLUSTER SLOTS", control.address).into());
    }
    let with_own_tag = |(node, slots): (usize, SlotSet)| {
        let prefix =
            key_in_slots(|slot| slots.contains(slot), || format!("bench:{{{}}}:", random()));
        primary(map.endpoint_of(node), prefix)
    };
    map.primaries().into_iter().map(with_own_tag).collect()
}
