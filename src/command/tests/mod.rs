//! Tests of commands, on an in-process server whose clock the tests control. `tests/server` covers
//! what needs sockets.
//!
//! Each file covers one topic. This file has the helpers that they share.

mod admin;
mod batches;
mod cluster;
mod cuckoo;
mod cuckoo_dumps;
mod cuckoo_model;
mod dumps;
mod filters;
mod growth;
mod introspection;
mod keys;
mod long_scripts;
mod long_work;
mod memory;
mod merges;
mod redis_formats;
mod refusals;
mod rights;
mod roles;
mod routing;
mod script_libraries;
mod scripts;
mod small_filters;
mod steps;
mod strings;
mod top;
mod transactions;
mod users;
mod windows;

use std::collections::HashMap;
use std::ops::Range;

use redis::cmd;

use crate::testing::TestServer;

const OOM: &str = "-OOM command not allowed when used memory > 'maxmemory'.";
const ONE_NODE: &[&str] = &["--cluster-enabled", "yes"];
const REDISBLOOM: &[&str] = &["--bf-layout", "redisbloom"];

/// Runs each pipeline on one connection, and compares its replies.
#[track_caller]
fn converse(server: &TestServer, exchanges: &[(&str, &str)]) {
    let mut client = server.connect();
    for (commands, replies) in exchanges {
        assert_eq!(client.run(commands), *replies, "{commands}");
    }
}

fn info_field(server: &TestServer, name: &str) -> u64 {
    let info = server.run("INFO");
    info.split(' ')
        .find_map(|field| field.strip_prefix(name)?.strip_prefix(':'))
        .unwrap()
        .parse()
        .unwrap()
}

/// Sends the numbers as items, and returns how many are answered with 1.
fn count_ones(server: &TestServer, command: &str, key: &str, items: Range<u64>) -> u64 {
    let answers: Vec<u64> = server.call(cmd(command).arg(key).arg(Vec::from_iter(items))).unwrap();
    answers.iter().sum()
}

/// Adds the numbers as items, and returns how many were new.
fn add(server: &TestServer, key: &str, items: Range<u64>) -> u64 {
    count_ones(server, "BF.MADD", key, items)
}

/// Returns how many of the numbers the filter reports as present.
fn found(server: &TestServer, key: &str, items: Range<u64>) -> u64 {
    count_ones(server, "BF.MEXISTS", key, items)
}

/// Measures the false-positive rate with `probes` non-members.
fn measured_rate(server: &TestServer, key: &str, probes: u64) -> f64 {
    found(server, key, 1 << 40..(1 << 40) + probes) as f64 / probes as f64
}

/// Returns one field of `BF.STATS`.
fn stat<T: std::str::FromStr<Err: std::fmt::Debug>>(
    server: &TestServer,
    key: &str,
    name: &str,
) -> T {
    let stats: HashMap<String, Option<String>> = server.call(cmd("BF.STATS").arg(key)).unwrap();
    stats[name].as_ref().unwrap().parse().unwrap()
}

/// Returns a filter's parameters, deadline, counts and bits as opaque text, to compare for
/// equality.
fn state(server: &TestServer, key: &str) -> String {
    server.contents().remove(&(0, key.into())).unwrap()
}

/// A reply of `BF.SCANDUMP`: the next iterator, and the data.
type Chunk = (i64, Vec<u8>);

fn scan_one(server: &TestServer, key: &str, iterator: i64) -> Result<Chunk, String> {
    server.call(cmd("BF.SCANDUMP").arg(key).arg(iterator))
}

/// Returns a filter's whole `BF.SCANDUMP`: the header, and then the chunks.
fn scan(server: &TestServer, key: &str) -> Vec<Chunk> {
    let next = |iterator| Some(scan_one(server, key, iterator).unwrap()).filter(|next| next.0 != 0);
    std::iter::successors(next(0), |last| next(last.0)).collect()
}

fn load(server: &TestServer, key: &str, (iterator, data): &Chunk) -> Result<(), String> {
    server.call(cmd("BF.LOADCHUNK").arg(key).arg(iterator).arg(data))
}

fn dump(server: &TestServer, key: &str) -> Vec<u8> {
    server.call(cmd("DUMP").arg(key)).unwrap()
}

fn restore(server: &TestServer, key: &str, payload: &[u8]) -> Result<(), String> {
    server.call(cmd("RESTORE").arg(key).arg(0).arg(payload))
}

/// Sends the numbers to a cuckoo command such as `CF.MDEL f`, and returns how many get a 1.
fn cuckoo_ones(server: &TestServer, command: &str, items: impl IntoIterator<Item = u64>) -> u64 {
    let mut request = redis::Cmd::new();
    request.arg(Vec::from_iter(command.split(' '))).arg(Vec::from_iter(items));
    let answers: Vec<i64> = server.call(&mut request).unwrap();
    answers.iter().filter(|&&answer| answer == 1).count() as u64
}

/// Returns one field of `CF.STATS`.
fn cuckoo_stat(server: &TestServer, key: &str, name: &str) -> u64 {
    let stats: HashMap<String, Option<String>> = server.call(cmd("CF.STATS").arg(key)).unwrap();
    stats[name].as_ref().unwrap().parse().unwrap()
}

/// Returns a whole `CF.SCANDUMP`, and calls `meanwhile` after each reply.
fn cuckoo_scan(
    server: &TestServer,
    key: &str,
    mut meanwhile: impl FnMut(),
) -> Result<Vec<Chunk>, String> {
    let mut chunks = Vec::<Chunk>::new();
    loop {
        let iterator = chunks.last().map_or(0, |chunk| chunk.0);
        match server.call(cmd("CF.SCANDUMP").arg(key).arg(iterator))? {
            (0, None) => return Ok(chunks),
            (next, data) => chunks.push((next, Option::unwrap(data))),
        }
        meanwhile();
    }
}

fn cuckoo_load(server: &TestServer, key: &str, (iterator, data): &Chunk) -> Result<(), String> {
    server.call(cmd("CF.LOADCHUNK").arg(key).arg(iterator).arg(data))
}

fn used_memory(server: &TestServer) -> u64 {
    server.state.store.keyspace.budget().used()
}
