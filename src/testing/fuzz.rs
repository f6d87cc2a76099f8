//! The bodies of the fuzz targets in `fuzz/`. They are here so that every build checks them.

use super::{LIMITS, TestServer, decode_in_pieces};
use crate::filter::Step;
use crate::keyspace::Mutation;
use crate::persist::simulated::{Crash, SimulatedDisk, framed_file};
use crate::persist::{repair, verify};
use crate::resp::Limits;

/// Reading every bit of a larger filter would take the fuzzer too long.
const SMALL_BYTES: u64 = 1 << 20;

/// Bytes mean the same however they are split.
pub fn decoder(input: &[u8]) {
    let Some((&mode, bytes)) = input.split_first() else { return };
    let limits = Limits { authenticated: mode < 224, ..LIMITS };
    let whole = decode_in_pieces(bytes, usize::MAX, limits);
    assert_eq!(decode_in_pieces(bytes, usize::from(mode % 32) + 1, limits), whole);
}

/// No commands panic, and whatever they did comes back after a kill.
pub fn commands(input: &[u8]) {
    let server = TestServer::new(&["--maxmemory", "1mb", "--bf-initial-size", "2"]);
    server.connect().send(&mut input.to_vec());
    if server.shared.config().appendonly
        && server.shared.store.keyspace.budget().used() < SMALL_BYTES
    {
        let restarted =
            TestServer::open(SimulatedDisk::with_files(server.disk.files_after(Crash::Kill)), &[]);
        assert_eq!(restarted.unwrap().contents(), server.contents());
    }
}

/// No file panics the reader, what loads can be used, and what is repaired loads.
pub fn files(input: &[u8]) {
    let Some((&mode, mut bytes)) = input.split_first() else { return };
    // Checksums would keep the fuzzer from the records, so part of the input is framed for it:
    // each unit is a kind, a length, and that many bytes.
    let mut units = Vec::new();
    while let [kind @ 1..=5, length, rest @ ..] = bytes
        && let Some((unit, rest)) = rest.split_at_checked(usize::from(*length))
    {
        units.push((*kind, unit));
        bytes = rest;
    }
    let (name, mut file) = framed_file(mode & 1 == 1, &units);
    if mode & 2 != 0 {
        file.clear();
    }
    file.extend(bytes);
    let disk = SimulatedDisk::with_files([(name, file)]);

    if verify(&disk).is_err() && !has_only_small_filters(&units) {
        return;
    }
    if repair(disk.clone(), ".old")
        .is_ok_and(|findings| findings.keyspace.budget().used() < SMALL_BYTES)
    {
        let server = TestServer::open(disk, &["--maxmemory", "2mb"]).unwrap();
        assert!(
            server
                .run("BF.MADD a 1 2 3; BF.INFO a; BF.DEBUG a; TTL a; INFO keyspace; SAVE")
                .ends_with("+OK")
        );
    }
}

/// A repair saves what it loaded, which takes long for a filter of terabytes.
fn has_only_small_filters(units: &[(u8, &[u8])]) -> bool {
    units.iter().all(|&(_, mut unit)| {
        std::iter::from_fn(|| Mutation::decode(&mut unit).ok()).all(|mutation| match mutation {
            Mutation::Create(design) => design.first().bytes() < SMALL_BYTES,
            Mutation::Change(Step::Grow { geometry, .. }) => geometry.bytes() < SMALL_BYTES,
            _ => true,
        })
    })
}
