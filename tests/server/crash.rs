//! `kill -9` at random moments, under concurrent writes, growth, deletes, renames, merges, dumps,
//! windows and snapshots.
//!
//! `KILL_ROUNDS=1000 cargo test --release --test server crash -- --nocapture` runs a long series.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use nix::sys::signal::Signal;
use redis::{Connection, RedisResult, cmd};
use tempfile::TempDir;

use crate::support::{Server, wait_until, words};

/// A directory is used for this many rounds, which keeps the checks of a long series short.
const ROUNDS_PER_DIRECTORY: u64 = 10;

/// What a client does repeatedly, until the server is killed.
#[derive(Clone, Copy)]
enum Workload {
    /// Adds batches to a filter that keeps growing.
    Batches,
    /// Adds the same items as `Batches` with pipelined `BF.ADD`s, so that many replies are 0.
    Duplicates,
    /// Adds to a filter of several megabytes, which a snapshot copies in many pieces.
    Large,
    /// Adds to two filters in one transaction.
    Pairs,
    /// Builds a filter under another key, and renames it over the previous one.
    Renames,
    /// Renews one batch and adds a new one, in a window of an hour and in a window that starts four
    /// generations a second.
    Windows,
    /// Fills a filter, merges it into another, and clears it.
    Merges,
    /// Adds to a filter, and passes it on by `COPY`, `RESTORE` and chunks.
    Transfers,
    /// Adds to a cuckoo filter and then deletes what it added, by turns, so that it grows and shrinks.
    Deletes,
    Snapshots,
}

const WORKLOADS: [Workload; 10] = [
    Workload::Batches,
    Workload::Duplicates,
    Workload::Large,
    Workload::Pairs,
    Workload::Renames,
    Workload::Windows,
    Workload::Merges,
    Workload::Transfers,
    Workload::Deletes,
    Workload::Snapshots,
];
/// After this many steps, `Merges` and `Transfers` move to new keys, which keeps their filters
/// small.
const STEPS_PER_KEY: u64 = 40;

fn items(step: u64) -> Vec<u64> {
    (step * 50..(step + 1) * 50).collect()
}

fn all_found(connection: &mut Connection, key: &str, steps: std::ops::Range<u64>) -> bool {
    Vec::from_iter(steps).chunks(1_000).all(|steps| {
        let items: Vec<_> = steps.iter().copied().flat_map(items).collect();
        !cmd("BF.MEXISTS")
            .arg(key)
            .arg(items)
            .query::<Vec<bool>>(connection)
            .unwrap()
            .contains(&false)
    })
}

/// Like `all_found`, for a workload that moves to a new key every `STEPS_PER_KEY` steps.
fn all_found_in_series(connection: &mut Connection, prefix: &str, steps: u64) -> bool {
    (0..steps).step_by(STEPS_PER_KEY as usize).all(|first| {
        let key = format!("{prefix}{}", first / STEPS_PER_KEY);
        all_found(connection, &key, first..steps.min(first + STEPS_PER_KEY))
    })
}

/// The steps whose items `Deletes` has in its filter after this many steps.
fn live_steps(steps: u64) -> std::ops::Range<u64> {
    let (start, within) = (steps - steps % (2 * STEPS_PER_KEY), steps % (2 * STEPS_PER_KEY));
    start + within.saturating_sub(STEPS_PER_KEY)..start + within.min(STEPS_PER_KEY)
}

/// Returns how many steps of `Deletes` have survived, which the number of items tells.
fn check_deletes(connection: &mut Connection, acknowledged: u64) -> u64 {
    let info = words("CF.INFO cuckoo").query::<HashMap<String, u64>>(connection);
    let count = info.map_or(0, |info| info["Number of items inserted"]);
    let steps = (acknowledged..acknowledged + 2)
        .find(|&steps| live_steps(steps).count() as u64 * 50 == count)
        .unwrap_or_else(|| panic!("{count} items after {acknowledged} steps"));
    for step in live_steps(steps) {
        let found: Vec<bool> =
            words("CF.MEXISTS cuckoo").arg(items(step)).query(connection).unwrap();
        assert!(!found.contains(&false));
    }
    steps
}

fn transfer(connection: &mut Connection, step: u64) -> RedisResult<()> {
    let source = format!("source{}", step / STEPS_PER_KEY);
    let (payload,): (Vec<u8>,) = redis::pipe()
        .add_command(cmd("BF.MADD").arg(&source).arg(items(step)).take())
        .ignore()
        .add_command(words(&format!("COPY {source} copied REPLACE")))
        .ignore()
        .add_command(words("DEL loading"))
        .ignore()
        .add_command(words("DUMP copied"))
        .query(connection)?;
    words("RESTORE restored 0").arg(payload).arg("REPLACE").exec(connection)?;
    let mut chunk: (i64, Vec<u8>) = words("BF.SCANDUMP restored 0").query(connection)?;
    while chunk.0 != 0 {
        words("BF.LOADCHUNK loading").arg(&chunk).exec(connection)?;
        chunk = words("BF.SCANDUMP restored").arg(chunk.0).query(connection)?;
    }
    words(&format!("RENAME loading loaded{}", step / STEPS_PER_KEY)).exec(connection)
}

impl Workload {
    fn run_step(self, connection: &mut Connection, step: u64) -> RedisResult<()> {
        let mut pipeline = redis::pipe();
        match self {
            Self::Batches => pipeline.cmd("BF.MADD").arg("growing").arg(items(step)),
            Self::Duplicates => items(step).iter().fold(&mut pipeline, |pipeline, item| {
                pipeline.cmd("BF.ADD").arg("growing").arg(item)
            }),
            Self::Large => pipeline
                .cmd("BF.INSERT")
                .arg("large")
                .arg("CAPACITY")
                .arg(1_000_000)
                .arg("ITEMS")
                .arg(items(step)),
            Self::Pairs => pipeline
                .atomic()
                .cmd("BF.MADD")
                .arg("left")
                .arg(items(step))
                .cmd("BF.MADD")
                .arg("right")
                .arg(items(step)),
            Self::Renames => pipeline
                .cmd("BF.MADD")
                .arg("next")
                .arg(items(step))
                .rename("next", "live")
                .expire("live", 100_000),
            Self::Windows => pipeline
                .add_command(
                    words("BF.INSERT hour WINDOW 3600 ITEMS").arg(items(0)).arg(items(step)).take(),
                )
                .add_command(
                    words("BF.INSERT second WINDOW 1 ITEMS").arg(items(0)).arg(items(step)).take(),
                ),
            Self::Merges => pipeline
                .add_command(words("BF.INSERT part CAPACITY 2500 ITEMS").arg(items(step)).take())
                .add_command(words(&format!("BF.MERGE union{} part", step / STEPS_PER_KEY)))
                .add_command(words("BF.CLEAR part")),
            Self::Transfers => return transfer(connection, step),
            Self::Deletes if (step / STEPS_PER_KEY).is_multiple_of(2) => pipeline
                .add_command(words("CF.INSERT cuckoo CAPACITY 256 ITEMS").arg(items(step)).take()),
            Self::Deletes => pipeline.cmd("CF.MDEL").arg("cuckoo").arg(items(step - STEPS_PER_KEY)),
            Self::Snapshots => pipeline.cmd("SAVE"),
        };
        pipeline.exec(connection)
    }

    /// Checks that the first `steps` have survived. One more may have, unacknowledged. Returns the
    /// step to go on with.
    fn check(self, connection: &mut Connection, steps: u64, layout: &str) -> u64 {
        match self {
            // A delete must not be repeated.
            Self::Deletes => return check_deletes(connection, steps),
            Self::Batches | Self::Duplicates => assert!(all_found(connection, "growing", 0..steps)),
            Self::Large => assert!(all_found(connection, "large", 0..steps)),
            Self::Pairs => {
                assert!(
                    all_found(connection, "left", 0..steps)
                        && all_found(connection, "right", 0..steps)
                );
                let (left, right): (u64, u64) = redis::pipe()
                    .cmd("BF.CARD")
                    .arg("left")
                    .cmd("BF.CARD")
                    .arg("right")
                    .query(connection)
                    .unwrap();
                // RedisBloom's small sub-filters have false positives at any error rate, and
                // `BF.CARD` does not count those items.
                let is_complete =
                    layout != "native" || [steps * 50, (steps + 1) * 50].contains(&left);
                assert!(left == right && is_complete, "{left} and {right} after {steps} steps");
            }
            Self::Renames if steps > 0 => {
                assert!(
                    all_found(connection, "live", steps - 1..steps)
                        != all_found(connection, "live", steps..steps + 1)
                );
            }
            Self::Windows => assert!(all_found(connection, "hour", 0..steps)),
            Self::Merges if steps > 0 => {
                assert!(all_found_in_series(connection, "union", steps));
                assert!(!all_found(connection, "part", steps - 1..steps));
            }
            Self::Transfers if steps > 0 => {
                assert!(all_found_in_series(connection, "loaded", steps));
                // A filter whose load was interrupted must not give false negatives.
                match words("BF.MEXISTS loading").arg(items(steps)).query::<Vec<bool>>(connection) {
                    Ok(found) => assert!(
                        !found.contains(&false)
                            || words("EXISTS loading").query(connection) == Ok(0)
                    ),
                    Err(error) => assert!(error.to_string().contains("still loading"), "{error}"),
                }
            }
            Self::Renames | Self::Merges | Self::Transfers | Self::Snapshots => {}
        }
        steps
    }
}

#[test]
fn every_acknowledged_item_survives() {
    let rounds: u64 = std::env::var("KILL_ROUNDS").map_or(16, |rounds| rounds.parse().unwrap());
    let mut random = fastrand::Rng::with_seed(rounds);
    let mut checked_steps = 0;
    let mut kills_during_snapshots = 0;
    for first_round in (0..rounds).step_by(ROUNDS_PER_DIRECTORY as usize) {
        let directory = TempDir::new().unwrap();
        let layout = ["native", "redisbloom"][(first_round / ROUNDS_PER_DIRECTORY) as usize % 2];
        let acknowledged = WORKLOADS.map(|_| AtomicU64::new(0));
        let total = || acknowledged.iter().map(|steps| steps.load(Relaxed)).sum::<u64>();
        let last_round = rounds.min(first_round + ROUNDS_PER_DIRECTORY);
        for round in first_round..=last_round {
            let policy = ["always", "everysec", "no"][round as usize % 3];
            // At this rate there are no false positives to hide a loss.
            let mut server = Server::start_in(
                directory.path(),
                &[
                    "--appendfsync",
                    policy,
                    "--bf-error-rate",
                    "1e-12",
                    "--io-threads",
                    "3",
                    "--bf-layout",
                    layout,
                ],
            );
            for (workload, steps) in WORKLOADS.iter().zip(&acknowledged) {
                steps.store(
                    workload.check(&mut server.redis(), steps.load(Relaxed), layout),
                    Relaxed,
                );
            }
            if round == last_round {
                break;
            }
            let kill_at = total() + random.u64(1..1_500);
            std::thread::scope(|scope| {
                for (workload, steps) in WORKLOADS.iter().zip(&acknowledged) {
                    let mut connection = server.redis();
                    scope.spawn(move || {
                        let failure = loop {
                            match workload.run_step(&mut connection, steps.load(Relaxed)) {
                                Ok(()) => steps.fetch_add(1, Relaxed),
                                Err(error) => break error,
                            };
                        };
                        assert!(failure.is_connection_dropped(), "{failure}");
                    });
                }
                wait_until(|| total() >= kill_at);
                server.signal(Signal::SIGKILL);
            });
            server.wait();
            kills_during_snapshots +=
                u32::from(directory.path().join("mayhold.snapshot.tmp").exists());
        }
        checked_steps += total() - acknowledged[Workload::Snapshots as usize].load(Relaxed);
    }
    println!(
        "{rounds} kills, {kills_during_snapshots} of them amid a snapshot; {} acknowledged adds and deletes",
        checked_steps * 50
    );
}
