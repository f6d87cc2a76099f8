//! Imports at a first start. `replication::redis` tests the same code on a link.

mod cluster;
mod commands;
mod files;
mod snapshots;
mod strings;

use std::fs;

use tempfile::TempDir;

use crate::persist::simulated::SimulatedDisk;
use crate::testing::TestServer;
use crate::testing::redis_data::{encode_commands, rdb_of, rdb_with, stand_in_for_redis};

const UNAVAILABLE: &str =
    "-ERR the filter could not be taken from Redis; the server's log says why";

fn directory_with(files: &[(&str, &[u8])]) -> TempDir {
    let directory = TempDir::new().unwrap();
    for (name, bytes) in files {
        let path = directory.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, bytes).unwrap();
    }
    directory
}

/// Our own files are on a simulated disk. After an error, none must have been written.
fn start_in(directory: &TempDir, flags: &[&str]) -> Result<TestServer, String> {
    let disk = SimulatedDisk::default();
    let flags = [&["--dir", directory.path().to_str().unwrap()], flags].concat();
    TestServer::open(disk.clone(), &flags).map_err(|error| {
        assert!(disk.files_after(crate::persist::simulated::Crash::Kill).is_empty());
        error.to_string()
    })
}

fn start_with(name: &str, bytes: &[u8], flags: &[&str]) -> Result<TestServer, String> {
    start_in(&directory_with(&[(name, bytes)]), flags)
}

#[track_caller]
fn assert_refused(outcome: Result<TestServer, String>, cause: &str) {
    let error = outcome.err().expect("the start must fail");
    assert!(error.contains(cause), "{error}");
}

fn dump(server: &TestServer, key: &str) -> Vec<u8> {
    server.call(redis::cmd("DUMP").arg(key)).unwrap()
}
