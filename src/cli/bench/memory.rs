//! The memory measurements.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::AsyncReadExt;
use tokio::runtime::Builder;
use tokio::time::timeout;

use super::connector::send;
use super::target::{BATCH_ITEMS, Dataset, Target};
use super::template::Template;
use crate::cli::Result;

/// The default `maxclients`, less room for the benchmark's other connections.
const IDLE_CONNECTIONS: usize = 9_990;
/// How long to wait before reading resident memory. Servers sample it only periodically, and Redis
/// trims a client's buffers only after two idle seconds.
const SETTLING_TIME: Duration = Duration::from_secs(6);

pub struct Footprint {
    pub name: &'static str,
    pub description: &'static str,
    /// Whether this measures the server's resident memory. That needs a fresh server, because reuse
    /// of freed memory would hide the growth.
    pub is_resident: bool,
    /// Returns the footprint in bytes.
    pub measure: fn(&mut Target) -> Result<f64>,
}

pub static FOOTPRINTS: &[Footprint] = &[
    Footprint {
        name: "size-reserved",
        description: "The large filter as reserved, by BF.INFO",
        is_resident: false,
        measure: |target| {
            target.reset(Dataset::Spare).and_then(|()| Ok(target.size(Dataset::Spare)? as f64))
        },
    },
    Footprint {
        name: "size-grown",
        description: "A default filter that has grown, by BF.INFO",
        is_resident: false,
        measure: |target| {
            target
                .ensure_filled(Dataset::Grown)
                .and_then(|()| Ok(target.size(Dataset::Grown)? as f64))
        },
    },
    Footprint {
        name: "size-cuckoo",
        description: "The filled cuckoo filter, by CF.INFO",
        is_resident: false,
        measure: |target| {
            target
                .ensure_filled(Dataset::Cuckoo)
                .and_then(|()| Ok(target.size(Dataset::Cuckoo)? as f64))
        },
    },
    Footprint {
        name: "resident-process",
        description: "The whole process, holding the large filter",
        is_resident: true,
        measure: |target| {
            target.ensure_filled(Dataset::Large).and_then(|()| resident_bytes(target))
        },
    },
    Footprint {
        name: "resident-filter",
        description: "Each of many default filters of one item, resident",
        is_resident: true,
        measure: |target| bytes_per_filter(target, Dataset::Tiny),
    },
    Footprint {
        name: "resident-nearly-full",
        description: "Each of many default filters of 80 items, resident",
        is_resident: true,
        measure: |target| bytes_per_filter(target, Dataset::NearlyFull),
    },
    Footprint {
        name: "resident-nearly-empty",
        description: "Each of many filters for 10,000 items at 0.1% that hold 20, resident",
        is_resident: true,
        measure: |target| bytes_per_filter(target, Dataset::NearlyEmpty),
    },
    Footprint {
        name: "resident-connection",
        description: "Each of 9,990 idle connections that have sent a batch of 1,000, resident",
        is_resident: true,
        measure: bytes_per_idle_connection,
    },
];

fn resident_bytes(target: &mut Target) -> Result<f64> {
    std::thread::sleep(SETTLING_TIME);
    Ok(target.info("memory", "used_memory_rss")?.ok_or("INFO gives no used_memory_rss")?)
}

fn bytes_per_filter(target: &mut Target, dataset: Dataset) -> Result<f64> {
    let before = resident_bytes(target)?;
    target.fill(dataset)?;
    let filters = target.filters(dataset).unwrap_or(1) * target.primaries.len() as u64;
    Ok((resident_bytes(target)? - before) / filters as f64)
}

fn bytes_per_idle_connection(target: &mut Target) -> Result<f64> {
    let (_, hard_limit) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, hard_limit, hard_limit)?;
    let before = resident_bytes(target)?;
    let template = Template::batches("BF.MEXISTS", &target.key(Dataset::Large), 1, BATCH_ITEMS);
    let mut reply = vec![0; template.reply_len()];
    let runtime = Builder::new_current_thread().enable_all().build()?;
    let mut streams = Vec::new();
    for _ in 0..IDLE_CONNECTIONS {
        streams.push(runtime.block_on(async {
            let mut stream = target.primaries[0].connector.connect().await?;
            send(&mut stream, &template.request).await?;
            timeout(SETTLING_TIME, stream.read_exact(&mut reply)).await?.map(|_| stream)
        })?);
        template.count_ones(&reply, 0).ok_or("the reply is not that of BF.MEXISTS")?;
    }
    Ok((resident_bytes(target)? - before) / streams.len() as f64)
}
