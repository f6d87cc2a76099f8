//! What is weighed.

use std::time::Duration;

use nix::sys::resource::{Resource, getrlimit, setrlimit};
use tokio::io::AsyncReadExt;
use tokio::runtime::Builder;
use tokio::time::timeout;

use super::dialer::send;
use super::script::Script;
use super::target::{BATCH, Data, Target};
use crate::cli::Result;

/// A server's default limit, less the connections that the benchmark has anyway.
const IDLE_CONNECTIONS: usize = 9_990;
/// Servers sample their resident memory now and then, and Redis trims the buffers of clients that
/// have been idle for two seconds.
const SETTLING_TIME: Duration = Duration::from_secs(6);

pub struct Footprint {
    pub name: &'static str,
    pub description: &'static str,
    /// Measured as the growth of the process, which freed memory that it still holds would hide.
    pub is_resident: bool,
    /// In bytes.
    pub measure: fn(&mut Target) -> Result<f64>,
}

pub static FOOTPRINTS: &[Footprint] = &[
    Footprint {
        name: "size-reserved",
        description: "The large filter as reserved, by BF.INFO",
        is_resident: false,
        measure: |target| {
            target.renew(Data::Spare).and_then(|()| Ok(target.size(Data::Spare)? as f64))
        },
    },
    Footprint {
        name: "size-grown",
        description: "A default filter that has grown, by BF.INFO",
        is_resident: false,
        measure: |target| {
            target.ensure_filled(Data::Grown).and_then(|()| Ok(target.size(Data::Grown)? as f64))
        },
    },
    Footprint {
        name: "resident-process",
        description: "The whole process, holding the large filter",
        is_resident: true,
        measure: |target| target.ensure_filled(Data::Large).and_then(|()| resident(target)),
    },
    Footprint {
        name: "resident-filter",
        description: "Each of many default filters of one item, resident",
        is_resident: true,
        measure: tiny_filter,
    },
    Footprint {
        name: "resident-connection",
        description: "Each of 9,990 idle connections that have sent a batch of 1,000, resident",
        is_resident: true,
        measure: idle_connection,
    },
];

fn resident(target: &mut Target) -> Result<f64> {
    std::thread::sleep(SETTLING_TIME);
    Ok(target.info("memory", "used_memory_rss")?.ok_or("INFO gives no used_memory_rss")?)
}

fn tiny_filter(target: &mut Target) -> Result<f64> {
    let before = resident(target)?;
    target.fill(Data::Tiny)?;
    Ok((resident(target)? - before) / target.members(Data::Tiny) as f64)
}

fn idle_connection(target: &mut Target) -> Result<f64> {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    let before = resident(target)?;
    let script = Script::batches("BF.MEXISTS", &target.key(Data::Large), 1, BATCH);
    let mut reply = vec![0; script.reply_bytes()];
    let (runtime, mut streams) = (Builder::new_current_thread().enable_all().build()?, Vec::new());
    for _ in 0..IDLE_CONNECTIONS {
        streams.push(runtime.block_on(async {
            let mut stream = target.dialer.dial().await?;
            send(&mut stream, &script.request).await?;
            timeout(SETTLING_TIME, stream.read_exact(&mut reply)).await?.map(|_| stream)
        })?);
        script.count_ones(&reply, 0).ok_or("the reply is not that of BF.MEXISTS")?;
    }
    Ok((resident(target)? - before) / streams.len() as f64)
}
