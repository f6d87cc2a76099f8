//! `DUMP`, `RESTORE`, `BF.SCANDUMP` and `BF.LOADCHUNK`, on filters of every kind.

use super::*;
use crate::filter::bloom::{ClassicLayout, ClassicSize, FilterSpec, Funnel};
use crate::testing::fuzz;
use crate::value::dump::native;
use crate::value::{DumpOrigin, ValueMetadata, ValueSpec};

const KINDS: [&str; 5] = ["native", "fixed", "window", "redisbloom", "guava"];

/// Returns a server with one filter of each kind, whose members are 0 to 999.
fn with_every_kind() -> TestServer {
    let server = TestServer::new(&["--bf-hash-seed", "9"]);
    server.run("BF.RESERVE native 0.01 100; BF.RESERVE fixed 0.01 1000 NONSCALING");
    server.run("BF.RESERVE window 0.01 500 WINDOW 100; CONFIG SET bf-layout redisbloom");
    server.run("BF.RESERVE redisbloom 0.01 100");
    let layout = ClassicLayout::Guava(Funnel::Long);
    let first_size = ClassicSize::guava(150, 7).unwrap();
    let spec = ValueSpec::Bloom(FilterSpec::Classic { layout, first_size });
    let metadata = ValueMetadata::new(spec, Vec::new());
    let origin = DumpOrigin { fingerprint: 1, dumps_begun: 0 };
    let first = native::iterator_of(origin, 0);
    let second = native::iterator_of(origin, 1);
    load(&server, "guava", &(first, native::write_header(&metadata, origin))).unwrap();
    let chunk = native::NativeChunk { origin, count: 0, bytes: &[0; 1_200] }.write(second);
    load(&server, "guava", &(second, chunk)).unwrap();
    for items in [0..600, 400..1_000] {
        _ = KINDS.map(|key| add(&server, key, items.clone()));
        server.wait(30_000);
    }
    server
}

#[test]
fn every_kind_survives_dump_restore_and_copy() {
    let source = with_every_kind();
    let target = TestServer::new(&[]);
    for key in KINDS {
        restore(&target, key, &dump(&source, key)).unwrap();
        assert_eq!(found(&target, key, 0..1_000), 1_000);
        assert_eq!(target.run(&format!("COPY {key} copy; RENAME copy {key}")), ":1 +OK");
    }
    assert_eq!(target.contents(), source.contents());
    assert_eq!(target.restarted(&[]).contents(), source.contents());
}

#[test]
fn a_loading_filter_counts_its_items_as_the_complete_one_does() {
    let source = with_every_kind();
    let target = TestServer::new(&[]);
    target.clock.set(source.clock.now());
    for key in KINDS {
        load(&target, key, &scan_one(&source, key, 0).unwrap()).unwrap();
        let count = format!("BF.CARD {key}");
        assert_eq!(target.run(&count), source.run(&count), "{key}");
    }
}

#[test]
fn chunks_load_in_any_order_across_restarts_and_nothing_answers_before_the_last() {
    let source = with_every_kind();
    let mut random = fastrand::Rng::with_seed(5);
    for key in KINDS.repeat(4) {
        let mut chunks = scan(&source, key);
        let mut target = TestServer::new(&[]);
        random.shuffle(&mut chunks[1..]);
        // A client may send a chunk again.
        if chunks.len() > 2 {
            chunks.insert(1, chunks[1].clone());
        }
        let (last, others) = chunks.split_last().unwrap();
        for chunk in others {
            load(&target, "f", chunk).unwrap();
            if random.bool() {
                target.run("SAVE");
            }
            target = target.restarted(&[]);
            for command in [
                "BF.EXISTS f 1",
                "BF.MEXISTS f 1 2",
                "BF.ADD f 1",
                "BF.INSERT f ITEMS 1",
                "DUMP f",
                "BF.SCANDUMP f 0",
                "COPY f g",
                "BF.CLEAR f",
            ] {
                let reply = target.run(command);
                assert!(
                    reply.starts_with("-ERR the filter is still loading"),
                    "{command}: {reply}"
                );
            }
            assert!(stat::<u64>(&target, "f", "missing_bytes") > 0);
            assert_eq!(target.run("BF.ADD other a; DEL other"), ":1 :1");
        }
        assert_eq!(target.restarted(&[]).run("DEL f; BF.ADD f a"), ":1 :1");
        load(&target, "f", last).unwrap();
        assert_eq!(
            load(&target, "f", last).unwrap_err(),
            "ERR the filter is whole, and takes no chunk"
        );
        assert_eq!(state(&target, "f"), state(&source, key));
        assert_eq!(state(&target.restarted(&[]), "f"), state(&source, key));
    }
}

#[test]
fn a_sub_filter_larger_than_a_chunk_is_dumped_and_loaded() {
    for flags in [&[][..], REDISBLOOM] {
        let source = TestServer::new(flags);
        let target = TestServer::new(&[]);
        source.run("BF.RESERVE f 0.01 14000000");
        add(&source, "f", 0..2_000);
        let chunks = scan(&source, "f");
        assert_eq!(chunks.len(), 3);
        [0, 2, 1].into_iter().for_each(|number| load(&target, "f", &chunks[number]).unwrap());
        assert_eq!(target.contents(), source.contents());
    }
}

#[test]
fn a_native_dump_notices_a_filter_that_was_replaced_or_grew() {
    for change in [
        "DEL f; BF.RESERVE f 0.01 2; BF.ADD f a",
        "BF.CLEAR f",
        "COPY f g; RENAME g f",
        "BF.MADD f b c d e",
    ] {
        let server = TestServer::new(&[]);
        server.run("BF.RESERVE f 0.01 2; BF.ADD f a");
        let (iterator, _) = scan_one(&server, "f", 0).unwrap();
        server.run(change);
        let error = scan_one(&server, "f", iterator).unwrap_err();
        assert!(error.ends_with("start again from 0"), "{change}: {error}");
    }
}

#[test]
fn a_native_load_takes_no_chunk_that_could_lack_a_member() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a; BF.ADD twin a");
    let older = scan(&server, "f");
    let other_filter = scan(&server, "twin");
    server.run("BF.ADD f b");
    let header = scan_one(&server, "f", 0).unwrap();
    server.run("BF.ADD f during");
    let chunk = scan_one(&server, "f", header.0).unwrap();
    load(&server, "g", &header).unwrap();
    for foreign in [&older[1], &other_filter[1]] {
        assert_eq!(
            load(&server, "g", foreign).unwrap_err(),
            "ERR the chunk belongs to another dump than the header"
        );
    }
    assert_eq!(
        load(&server, "g", &(chunk.0 + 1, chunk.1.clone())).unwrap_err(),
        "ERR received bad data"
    );
    load(&server, "g", &chunk).unwrap();
    assert_eq!(server.run("BF.MEXISTS g a b during; BF.CARD g"), "*3 :1 :1 :1 :3");
}

#[test]
fn any_changed_byte_of_a_native_dump_is_refused() {
    let source = TestServer::new(&[]);
    let target = TestServer::new(&[]);
    source.run("BF.RESERVE f 0.1 2; BF.ADD f a");
    let corruptions = |data: &[u8]| {
        Vec::from_iter((0..data.len()).flat_map(|at| {
            [data[..at].to_vec(), [&data[..at], &[data[at] ^ 4], &data[at + 1..]].concat()]
        }))
    };
    assert!(
        corruptions(&dump(&source, "f"))
            .iter()
            .all(|payload| restore(&target, "f", payload).is_err())
    );
    for chunk @ (iterator, data) in &scan(&source, "f") {
        let before = target.contents();
        assert!(
            corruptions(data)
                .into_iter()
                .all(|data| load(&target, "f", &(*iterator, data)).is_err())
        );
        assert_eq!(target.contents(), before);
        load(&target, "f", chunk).unwrap();
    }
    let (iterator, mut header) = scan_one(&source, "f", 0).unwrap();
    header[12] = 3;
    assert!(
        load(&target, "g", &(iterator, header))
            .unwrap_err()
            .contains("version 3, which needs a newer")
    );
}

/// Runs the fuzz target on payloads and headers in which one byte is changed and the checksum is
/// still valid.
#[test]
fn corrupt_fields_pass_the_checks_of_the_fuzz_target() {
    let source = with_every_kind();
    for key in KINDS {
        let payload = dump(&source, key);
        let (_, header) = scan_one(&source, key, 0).unwrap();
        let checksum = if key == "redisbloom" { 0 } else { 8 };
        for (mode, body) in
            [(0, &payload[..payload.len() - 10]), (1, &header[..header.len() - checksum])]
        {
            for (at, value) in (1..=body.len().min(130)).flat_map(|at| [(at, 0), (at, 0xff)]) {
                let mut input = [&[mode], body].concat();
                input[at] = value;
                fuzz::dumps(&input);
            }
        }
    }
}

#[test]
fn loads_over_the_memory_limit_are_refused_and_charge_nothing() {
    let source = with_every_kind();
    let target = TestServer::new(&["--maxmemory", "1000"]);
    for key in KINDS {
        assert!(
            restore(&target, key, &dump(&source, key))
                .unwrap_err()
                .starts_with("OOM the filter needs")
        );
        assert!(
            load(&target, key, &scan(&source, key)[0])
                .unwrap_err()
                .starts_with("OOM the filter needs")
        );
    }
    assert_eq!(target.state.store.keyspace.budget().used(), 0);
}

#[test]
fn restore_has_redis_options() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a");
    let payload = dump(&server, "f");
    let later = server.clock.now() + 7_000;
    for (time, options, outcome, ttl) in [
        ("5000", "", "OK", 5),
        ("0", "", "BUSYKEY Target key name already exists.", 5),
        ("-1", "REPLACE", "ERR Invalid TTL value, must be >= 0", 5),
        ("soon", "REPLACE", "ERR value is not an integer or out of range", 5),
        ("0", "REPLACE SOON", "ERR syntax error", 5),
        ("0", "REPLACE FREQ 1 IDLETIME 1", "ERR syntax error", 5),
        (&later.to_string(), "replace absttl", "OK", 7),
        ("0", "REPLACE IDLETIME 9", "OK", -1),
        ("1", "REPLACE ABSTTL", "OK", -2),
    ] {
        let options = Vec::from_iter(options.split_whitespace());
        let reply = server.call(cmd("RESTORE").arg("g").arg(time).arg(&payload).arg(options));
        assert_eq!(reply.unwrap_or_else(|error: String| error), outcome);
        assert_eq!(server.run("TTL g"), format!(":{ttl}"));
    }
    assert_eq!(server.run("DUMP missing"), "$-1");
}

#[test]
fn a_numeric_funnel_refuses_only_the_commands_with_an_invalid_item() {
    let server = with_every_kind();
    let refusal =
        "-ERR each item must be a decimal number that fits this filter's funnel, a Java long";
    assert_eq!(
        server.run(
            "BF.ADD guava -5000; BF.MADD guava 6000 x; BF.EXISTS guava 6000; BF.EXISTS guava 1.5"
        ),
        format!(":1 {refusal} :0 {refusal}")
    );
    add(&server, "guava", 0..100_000);
    assert_eq!(stat::<u64>(&server, "guava", "sub_filters"), 1);
}
