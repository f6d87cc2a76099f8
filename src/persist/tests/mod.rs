//! Durability on a simulated disk. `tests/server/crash.rs` kills the real binary.

mod crashes;
mod damage;
mod faults;
mod restarts;
mod small_disks;

use std::collections::BTreeMap;

use super::simulated::{Crash, Operation, SimulatedDisk};
use super::*;
use crate::testing::{Contents, TestServer};

type Files = BTreeMap<String, Vec<u8>>;

const CRASHES: [Crash; 4] =
    [Crash::Kill, Crash::PowerLoss, Crash::PowerLossKeepingNames, Crash::PowerLossKeepingLengths];
const SNAPSHOT: &str = "mayhold.snapshot";
const ALWAYS: &[&str] = &["--appendfsync", "always"];
const NO_LOG: &[&str] = &["--appendonly", "no"];

fn open(files: Files, flags: &[&str]) -> Result<TestServer, Error> {
    TestServer::open(SimulatedDisk::with_files(files), flags)
}

#[track_caller]
fn restart(server: &TestServer, crash: Crash, flags: &[&str]) -> TestServer {
    open(server.disk.files_after(crash), flags).unwrap()
}

fn add_numbers(key: &str, numbers: std::ops::Range<u32>) -> String {
    numbers.fold(format!("BF.MADD {key}"), |command, number| command + " " + &number.to_string())
}

/// Returns a random write command or transaction, preceded by a `SELECT`.
fn random_write(random: &mut fastrand::Rng) -> String {
    let keys = ["a", "b", "c", "a-name-that-is-too-long-to-lie-inline"];
    let key = random.choice(keys).unwrap();
    let other = random.choice(keys).unwrap();
    let first = random.u16(..300);
    let second = random.u16(..300);
    let third = random.u16(..300);
    let command = match random.u8(..52) {
        0 => format!("DEL {key} {other}"),
        1 | 2 => format!("RENAME {key} {other}"),
        3 => format!("EXPIRE {key} {}", 1_000 + first),
        4 => format!("PERSIST {key}"),
        5 => "FLUSHDB".into(),
        6 => format!("BF.RESERVE {key} 0.001 3 NONSCALING"),
        7..10 => format!(
            "MULTI; BF.ADD {key} {first}; RENAME {key} {other}; BF.MADD {key} {second} {third}; EXEC"
        ),
        10..16 => format!("BF.ADD {key} {first}"),
        16 => format!("BF.CLEAR {key}"),
        17 | 18 => format!("COPY {key} {other} REPLACE"),
        19 | 20 => format!(
            "MULTI; DEL {key}; BF.RESERVE {key} 0.01 50; BF.ADD {key} {first}; BF.MERGE {other} {key}; EXEC"
        ),
        21 | 22 => format!("BF.INSERT {key} CAPACITY 2 WINDOW 1 ITEMS {first} {second} {third}"),
        23 => format!("CONFIG SET bf-layout {}", ["native", "redisbloom"][usize::from(first % 2)]),
        24 | 25 => format!("MOVE {key} {}", random.choice([0, 1, 15]).unwrap()),
        26 => format!("SWAPDB 0 {}", random.choice([1, 15]).unwrap()),
        27..31 => format!("CF.INSERT cuckoo CAPACITY 4 ITEMS {first} {second} 1 2 3 4 0 0 0"),
        31..34 => "CF.MDEL cuckoo 1 2 3 4 0 0 0".into(),
        34 => format!("MULTI; CF.COMPACT cuckoo; COPY cuckoo {key} REPLACE; EXEC"),
        35 => format!("MSET {key} {first} text {second}"),
        36 | 37 => {
            format!("MULTI; DECRBY text {first}; INCRBY count {}; EXEC", 150 - i32::from(third))
        }
        38..41 => format!("SETBIT text {} {}", u32::from(first) << (second % 16), third % 2),
        41 => {
            format!("BITFIELD text INCRBY i13 {} {second} SET u4 9 {third}", u32::from(first) << 9)
        }
        42 => format!("SET text {first} EX 1000"),
        43 => format!("SETRANGE text {} {second}", u32::from(first) * 100),
        _ => format!("BF.INSERT {key} CAPACITY 2 ITEMS {first} {second} {third}"),
    };
    format!("SELECT {}; {command}", random.choice([0, 0, 0, 15]).unwrap())
}
