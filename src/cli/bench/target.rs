//! A server under test, and the keys that the benchmark has on it.

use std::time::Duration;

use redis::{FromRedisValue, InfoDict, cmd};

use super::dialer::Dialer;
use super::load::{Items, Load, Tally};
use super::script::{Script, numbered_key};
use crate::cli::Result;
use crate::cli::remote::Certificates;

pub const BATCH: usize = 1_000;
pub const PIPELINE: usize = 100;
const ERROR_RATE: f64 = 0.01;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Half of a default filter's capacity.
const ITEMS_PER_SMALL_FILTER: u64 = 50;

/// Filters that workloads share.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Data {
    /// Reserved at 1%, and full.
    Large,
    /// Reserved like that one, for workloads that add for a limited time.
    Spare,
    /// A default filter, grown.
    Grown,
    /// Many default filters.
    Small,
    /// Many default filters of one item each.
    Tiny,
}

pub struct Measured {
    pub items_per_second: f64,
    pub p50: Duration,
    pub p99: Duration,
    /// Nanoseconds for each item, if the server tells its CPU time.
    pub server_cpu: Option<f64>,
    pub false_positive_rate: Option<f64>,
}

pub struct Target {
    pub label: String,
    pub version: String,
    pub time: Duration,
    pub dialer: Dialer,
    large: u64,
    control: redis::Connection,
    prefix: String,
    /// What may exist on the server, and whether it has been filled.
    present: Vec<(Data, bool)>,
}

impl Target {
    pub fn connect(
        url: &str,
        certificates: &Certificates,
        items: u64,
        time: Duration,
    ) -> Result<Self> {
        let client = certificates.client(url)?;
        let dialer = Dialer::new(client.get_connection_info(), certificates)?;
        let label = client.get_connection_info().addr().to_string();
        let unreachable = |error| format!("cannot use {label}: {error}");
        let mut control =
            client.get_connection_with_timeout(CONNECT_TIMEOUT).map_err(unreachable)?;
        let server: InfoDict =
            cmd("INFO").arg("server").query(&mut control).map_err(unreachable)?;
        let version = |name: &str| {
            server
                .get::<String>(&format!("{name}_version"))
                .map(|version| format!("{name} {version}"))
        };
        let version = ["mayhold", "valkey", "dragonfly", "redis"]
            .into_iter()
            .find_map(version)
            .unwrap_or_default();
        let prefix =
            format!("bench:{}:", String::from_iter((0..6).map(|_| fastrand::alphanumeric())));
        let large = items.next_multiple_of(10 * BATCH as u64);
        Ok(Self { label, version, time, dialer, large, control, prefix, present: Vec::new() })
    }

    pub fn blame(&self, workload: &str, error: &dyn std::error::Error) -> String {
        format!("{workload} failed on {}: {error}", self.label)
    }

    /// The key, or the start of the numbered keys.
    pub fn key(&self, data: Data) -> String {
        let name = match data {
            Data::Large => "large",
            Data::Spare => "spare",
            Data::Grown => "grown",
            Data::Small => "s",
            Data::Tiny => "t",
        };
        format!("{}{name}", self.prefix)
    }

    /// How many numbered keys there are, if the keys are numbered.
    pub fn filters(&self, data: Data) -> Option<u64> {
        match data {
            Data::Small => Some((self.large / 1_000).min(1_000_000)),
            Data::Tiny => Some((self.large / 100).min(10_000_000)),
            _ => None,
        }
    }

    pub fn members(&self, data: Data) -> u64 {
        match (data, self.filters(data)) {
            (Data::Small, Some(filters)) => filters * ITEMS_PER_SMALL_FILTER,
            (_, Some(filters)) => filters,
            (Data::Grown, _) => self.large / 10,
            _ => self.large,
        }
    }

    /// A load that spreads over the keys of `data`.
    pub fn load(&self, data: Data, script: Script, items: Items) -> Load {
        Load {
            keys: (self.filters(data).unwrap_or(1), data == Data::Small),
            ..Load::new(script, items)
        }
    }

    /// Starts `data` anew, empty.
    pub fn renew(&mut self, data: Data) -> Result {
        self.remove(data)?;
        self.present.push((data, false));
        if matches!(data, Data::Large | Data::Spare) {
            cmd("BF.RESERVE")
                .arg(self.key(data))
                .arg(ERROR_RATE)
                .arg(self.large)
                .exec(&mut self.control)?;
        }
        Ok(())
    }

    /// Starts `data` anew, and adds all its members.
    pub fn fill(&mut self, data: Data) -> Result<Measured> {
        self.renew(data)?;
        let script = match self.filters(data) {
            Some(_) => Script::scattered("BF.ADD", &self.key(data), PIPELINE),
            None => Script::batches("BF.MADD", &self.key(data), 1, BATCH),
        };
        let measured =
            self.measure(self.load(data, script, Items::New { from: 0, to: self.members(data) }))?;
        self.present.push((data, true));
        Ok(measured)
    }

    pub fn ensure_filled(&mut self, data: Data) -> Result {
        if self.present.contains(&(data, true)) { Ok(()) } else { self.fill(data).map(drop) }
    }

    pub fn measure(&mut self, load: Load) -> Result<Measured> {
        let cpu_before = self.cpu_seconds()?;
        let Tally { items, strangers, false_positives, mut latencies, elapsed } =
            load.run(&self.dialer)?;
        let cpu = self.cpu_seconds()?.zip(cpu_before).map(|(after, before)| after - before);
        latencies.sort_unstable();
        let percentile =
            |percent| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
        Ok(Measured {
            items_per_second: items as f64 / elapsed.as_secs_f64(),
            p50: percentile(50),
            p99: percentile(99),
            server_cpu: cpu.map(|seconds| seconds * 1e9 / items as f64),
            false_positive_rate: (strangers > 0).then(|| false_positives as f64 / strangers as f64),
        })
    }

    pub fn info<T: FromRedisValue>(&mut self, section: &str, field: &str) -> Result<Option<T>> {
        Ok(cmd("INFO").arg(section).query::<InfoDict>(&mut self.control)?.get(field))
    }

    /// What `BF.INFO` gives as the size.
    pub fn size(&mut self, data: Data) -> Result<u64> {
        let fields: std::collections::HashMap<String, Option<u64>> =
            cmd("BF.INFO").arg(self.key(data)).query(&mut self.control)?;
        Ok(fields.get("Size").copied().flatten().ok_or("BF.INFO gives no size")?)
    }

    fn cpu_seconds(&mut self) -> Result<Option<f64>> {
        let (system, user) =
            (self.info::<f64>("cpu", "used_cpu_sys")?, self.info::<f64>("cpu", "used_cpu_user")?);
        Ok(system.zip(user).map(|(system, user)| system + user))
    }

    fn remove(&mut self, data: Data) -> Result {
        if self.present.contains(&(data, false)) {
            let key = self.key(data);
            let keys = match self.filters(data) {
                Some(filters) => (0..filters).map(|number| numbered_key(&key, number)).collect(),
                None => vec![key],
            };
            keys.chunks(BATCH).try_for_each(|keys| cmd("DEL").arg(keys).exec(&mut self.control))?;
            self.present.retain(|&(present, _)| present != data);
        }
        Ok(())
    }
}

impl Drop for Target {
    fn drop(&mut self) {
        if let Err(error) =
            self.present.clone().into_iter().try_for_each(|(data, _)| self.remove(data))
        {
            eprintln!(
                "mayhold: cannot remove the keys {}* from {}: {error}",
                self.prefix, self.label
            );
        }
    }
}
