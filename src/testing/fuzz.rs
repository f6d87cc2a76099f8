//! The bodies of the fuzz targets in `fuzz/`. They are here so that every build checks them.

use crc_fast::CrcAlgorithm::Crc64Redis;
use redis::cmd;
use xxhash_rust::xxh3::xxh3_64;

use super::{LIMITS, TestServer, decode_in_pieces};
use crate::filter::bloom::FilterRecord;
use crate::filter::cuckoo::CuckooRecord;
use crate::persist::simulated::{SimulatedDisk, framed_file};
use crate::persist::{repair, verify};
use crate::resp::Limits;
use crate::value::dump::native;
use crate::value::{Record, ValueRecord, ValueSpec};

/// Reading every bit of a larger filter would take the fuzzer too long.
const SMALL_BYTES: u64 = 1 << 20;

/// Checks that input decodes to the same requests however it is split into reads.
pub fn decoder(input: &[u8]) {
    let Some((&mode, bytes)) = input.split_first() else { return };
    let limits = Limits { authenticated: mode < 224, ..LIMITS };
    let whole = decode_in_pieces(bytes, usize::MAX, limits);
    assert_eq!(decode_in_pieces(bytes, usize::from(mode % 32) + 1, limits), whole);
}

/// Checks that no command panics, and that the commands' effects survive a crash.
pub fn commands(input: &[u8]) {
    let server = TestServer::new(&["--maxmemory", "1mb", "--bf-initial-size", "2"]);
    server.connect().send(input);
    if server.state.config().appendonly && server.state.store.keyspace.budget().used() < SMALL_BYTES
    {
        assert_eq!(server.restarted(&[]).contents(), server.contents());
    }
}

/// Checks that no header or payload causes a panic or exceeds the memory budget. A filter that
/// loads must keep the items added to it, dump and restore again, and survive a crash.
pub fn dumps(input: &[u8]) {
    let Some((&mode, body)) = input.split_first() else { return };
    let server = TestServer::new(&["--maxmemory", "1mb"]);
    let loaded = if mode & 1 == 0 {
        restore(&server, body)
    } else {
        let loaded = server.call(cmd("BF.LOADCHUNK").arg("f").arg(1).arg(as_header(body)));
        let chunk = vec![mode; usize::from(mode >> 1)];
        let _ = server.call::<()>(cmd("BF.LOADCHUNK").arg("f").arg(chunk.len() + 1).arg(chunk));
        loaded
    };
    if loaded.is_err() {
        return assert_eq!(server.state.store.keyspace.budget().used(), 0);
    }
    for item in 0..6 {
        let replies = server.run(&format!("BF.ADD f {item}; BF.EXISTS f {item}"));
        assert!(replies.starts_with('-') || replies.ends_with(":1"), "{replies}");
    }
    server.run("BF.INFO f; BF.DEBUG f; BF.STATS f; COPY f g; BF.MERGE h f f; BF.CLEAR g");
    assert_survives(&server, mode & 2 != 0);
}

/// Like [`dumps`], for cuckoo filters. After the mode comes a payload, or else the length of a
/// header, the header, and a chunk.
pub fn cuckoo_dumps(input: &[u8]) {
    let Some((&mode, body)) = input.split_first() else { return };
    let server = TestServer::new(&["--maxmemory", "1mb"]);
    let load = |iterator: i64, data: &[u8]| {
        server.call::<()>(cmd("CF.LOADCHUNK").arg("f").arg(iterator).arg(data))
    };
    let loaded = if mode & 1 == 0 {
        restore(&server, body)
    } else {
        let Some((&length, rest)) = body.split_first() else { return };
        let (header, bytes) = rest.split_at(rest.len().min(length.into()));
        let header = as_header(header);
        let loaded = load(1, &header);
        let _ = match native::read_header(&header) {
            Ok((_, origin)) => {
                let iterator = native::iterator_of(origin, usize::from(mode >> 2));
                load(iterator, &native::NativeChunk { origin, count: 0, bytes }.write(iterator))
            }
            Err(_) => load(bytes.len() as i64 + i64::from(mode >> 2), bytes),
        };
        loaded
    };
    if loaded.is_err() {
        return assert_eq!(server.state.store.keyspace.budget().used(), 0);
    }
    let added =
        Vec::from_iter((0..24).filter(|item| server.run(&format!("CF.ADD f {item}")) == ":1"));
    server.run("CF.INFO f; CF.DEBUG f; CF.STATS f; COPY f g; CF.SCANDUMP f 0; CF.CLEAR g");
    for item in added {
        let compact = if item % 8 == 0 { "CF.COMPACT f" } else { "PING" };
        let replies = server.run(&format!("{compact}; CF.EXISTS f {item}; CF.DEL f {item}"));
        assert!(replies.ends_with(" :1 :1"), "{replies}");
    }
    assert_survives(&server, mode & 2 != 0);
    server.run("FLUSHALL");
    assert_eq!(server.state.store.keyspace.budget().used(), 0);
}

/// Valid inputs for [`cuckoo_dumps`] to start from.
pub fn cuckoo_seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (layout, capacity) in
        [("native", 3), ("native", 200), ("redisbloom", 8), ("redisbloom", 64)]
    {
        let server = TestServer::new(&["--bf-layout", layout]);
        let copies = if layout == "native" { 9 } else { 2 };
        server.run(&format!(
            "CF.INSERT f CAPACITY {capacity} ITEMS a b c d e f g h i j k l {}",
            "z ".repeat(copies)
        ));
        let payload: Vec<u8> = server.call(cmd("DUMP").arg("f")).unwrap();
        seeds.push([&[0], &payload[..payload.len() - 10]].concat());
        let scan = |at: i64| server.call::<(i64, Vec<u8>)>(cmd("CF.SCANDUMP").arg("f").arg(at));
        let (iterator, mut header) = scan(0).unwrap();
        let (_, mut chunk) = scan(iterator).unwrap();
        if native::is_dump(&header) {
            header.truncate(header.len() - 8);
            chunk.truncate(chunk.len() - 32);
        }
        seeds.push([vec![1 << 2 | 1, header.len() as u8], header, chunk].concat());
    }
    seeds
}

/// The fuzzer would never guess a checksum, so a valid one is appended.
fn restore(server: &TestServer, body: &[u8]) -> Result<(), String> {
    let mut data = body.to_vec();
    data.extend(if native::is_dump(body) { [0xff, 0xff] } else { [9, 0] });
    data.extend(crc_fast::checksum(Crc64Redis, &data).to_le_bytes());
    server.call(cmd("RESTORE").arg("f").arg(0).arg(data))
}

/// Appends a valid checksum, if the header is one of ours.
fn as_header(body: &[u8]) -> Vec<u8> {
    let checksum = xxh3_64(body).to_le_bytes();
    [body, if native::is_dump(body) { &checksum } else { &[] }].concat()
}

/// Checks that the filter `f` is within the budget, dumps and restores, and survives a crash.
fn assert_survives(server: &TestServer, saves: bool) {
    if let Ok(payload) = server.call::<Vec<u8>>(cmd("DUMP").arg("f")) {
        TestServer::new(&[]).call::<()>(cmd("RESTORE").arg("f").arg(0).arg(payload)).unwrap();
    }
    assert!(server.state.store.keyspace.budget().used() <= SMALL_BYTES);
    if saves {
        assert_eq!(server.run("SAVE"), "+OK");
    }
    assert_eq!(server.restarted(&[]).contents(), server.contents());
}

/// Checks that no file makes the reader panic, and that a repaired directory loads and can be used.
pub fn files(input: &[u8]) {
    let Some((&mode, mut bytes)) = input.split_first() else { return };
    // The fuzzer would never guess a checksum, so the start of the input is put into valid frames.
    // Each unit there is a kind, a length, and that many bytes.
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
        std::iter::from_fn(|| Record::decode(&mut unit).ok()).all(|record| match record {
            Record::Create(spec) => match spec {
                ValueSpec::Bloom(spec) => spec.first_size().bytes() < SMALL_BYTES,
                ValueSpec::Cuckoo(spec) => spec.memory(3) < SMALL_BYTES,
                ValueSpec::String => true,
            },
            Record::Change(ValueRecord::Cuckoo(CuckooRecord::Tables { count })) => count <= 3,
            Record::Change(ValueRecord::Bloom(FilterRecord::Grow { size, .. })) => {
                size.bytes() < SMALL_BYTES
            }
            _ => true,
        })
    })
}
