//! What Redis's commands do to filters.

use redis::cmd;

use super::*;
use crate::import::{ChangeStream, StreamPosition};

fn replayed(commands: &[u8]) -> TestServer {
    start_with("appendonly.aof", commands, &[]).unwrap()
}

#[test]
fn seeded_commands_leave_what_they_leave_in_a_server() {
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..8 {
        let redis = stand_in_for_redis();
        let mut client = redis.connect();
        let mut stream = Vec::new();
        for _ in 0..600 {
            let [key, other] = [(); 2].map(|()| random.char('a'..='f'));
            let (item, db) = (random.u8(..40), random.u8(..3));
            let command = match random.u8(..40) {
                0 => format!("DEL {key} {other}"),
                1 => format!("RENAME {key} {other}"),
                2 => format!("RENAMENX {key} {other}"),
                3 => format!("MOVE {key} {db}"),
                4 => format!("SELECT {db}"),
                5 => format!("SWAPDB 0 {db}"),
                6 => format!("PEXPIREAT {key} {}", 1_900_000_000_000 + u64::from(item)),
                7 => format!("PERSIST {key}"),
                8 => format!("BF.RESERVE {key} 0.2 4 NONSCALING"),
                9 => format!("BF.INSERT {key} CAPACITY 2 ERROR 0.001 EXPANSION 3 ITEMS {item}"),
                10..14 => format!("CF.RESERVE {key} 4 BUCKETSIZE 1 EXPANSION {db} MAXITERATIONS 3"),
                14 => format!("CF.COMPACT {key}"),
                15 if item == 0 => "FLUSHDB".into(),
                15..22 => format!("CF.DEL {key} {item}"),
                22..26 => format!("CF.INSERTNX {key} NOCREATE ITEMS {item} 1 2"),
                26..32 => format!("CF.ADD {key} {item}"),
                _ => format!("BF.MADD {key} {item} {db}"),
            };
            // Redis does not pass on what it has refused.
            let reply = client.run(&command);
            if !reply.starts_with('-') && reply != ":0" {
                stream.extend(encode_commands(&command));
            }
        }
        assert_eq!(replayed(&stream).contents(), redis.contents());
    }
}

#[test]
fn a_command_that_stores_another_type_removes_a_filter_only_at_its_destination() {
    let keys_after = |command: &str| {
        let server = replayed(&encode_commands(&format!("BF.ADD f a; BF.ADD kept a; {command}")));
        Vec::from_iter(server.contents().into_keys().map(|(_, key)| key))
    };
    for command in [
        "set f kept",
        "UNLINK x f",
        "DELEX f",
        "MSET x kept f kept",
        "MSETEX 2 x kept f kept PXAT 5",
        "SUNIONSTORE f kept",
        "ZRANGESTORE f kept 0 1",
        "BITOP AND f kept",
        "COPY kept f REPLACE",
        "SELECT 3; COPY kept f DB 0 REPLACE",
        "RENAME x f",
        "RESTORE f 0 string REPLACE",
        "SORT store BY store GET store LIMIT 0 1 STORE kept STORE f",
        "GEORADIUS x 1 2 3 km COUNT 1 STOREDIST f",
        "GEORADIUSBYMEMBER x store 3 km STORE f",
        "PEXPIREAT f 5",
        "EXPIRE f -1",
    ] {
        assert_eq!(keys_after(command), ["kept"], "{command}");
    }
    for command in [
        "HSET x f 1; PUBLISH f f; ping",
        "COPY x f DB 1",
        "SELECT 99; SET f 1; FLUSHDB; MOVE f 0; SWAPDB 99 3",
        "SWAPDB 1 2; SELECT 1; MOVE f 99",
        "PEXPIREAT f 5; BF.ADD f b; PERSIST f",
        "EXPIRE f 100; PEXPIRE kept 100000",
    ] {
        assert_eq!(keys_after(command), ["f", "kept"], "{command}");
    }
    for command in ["SELECT 16; BF.ADD f a", "BF.ADD f a; MOVE f 16", "BF.ADD f a; SWAPDB 16 0"] {
        let outcome = start_with("appendonly.aof", &encode_commands(command), &[]);
        assert_refused(outcome, "database 16, but the option databases is 16");
    }
}

#[test]
fn options_mean_what_they_do_in_redisbloom() {
    for (lenient, strict) in [
        ("BF.RESERVE k 0.01 10 4", "BF.RESERVE k 0.01 10"),
        ("bf.reserve k .5 10 foo expansion 3", "BF.RESERVE k 0.25 10 EXPANSION 3"),
        ("BF.RESERVE nonscaling 0.01 10", "BF.RESERVE nonscaling 0.01 10 NONSCALING"),
        ("BF.INSERT k c 7 er 0.1 e 3 i a", "BF.INSERT k CAPACITY 7 ERROR 0.1 EXPANSION 3 ITEMS a"),
        ("BF.INSERT k no i a", "BF.INSERT k NONSCALING ITEMS a"),
        ("CF.INSERT k c 8 c 64 i a", "CF.INSERT k CAPACITY 64 ITEMS a"),
        ("CF.RESERVE k 100 expansion 2 expansion 4", "CF.RESERVE k 100 EXPANSION 2"),
        ("CF.RESERVE maxiterations 100", "CF.RESERVE maxiterations 100 MAXITERATIONS 100"),
    ] {
        let redis = stand_in_for_redis();
        redis.run(strict);
        assert_eq!(replayed(&encode_commands(lenient)).contents(), redis.contents(), "{lenient}");
    }
    let flags = &["--bf-initial-size", "7", "--bf-strict", "yes", "--cf-max-expansions", "1"];
    let server =
        start_with("appendonly.aof", &encode_commands("BF.ADD b a; CF.ADD c a"), flags).unwrap();
    assert_eq!(server.run("BF.INFO b CAPACITY; CF.EXISTS c a"), "*1 :7 :1");
}

#[test]
fn a_write_that_cannot_be_repeated_leaves_a_filter_that_answers_errors() {
    for command in
        ["BF.FUTURE f a", "BF.INSERT f NOCREATE ITEMS a", "BF.ADD f a; BF.INSERT f SEED x ITEMS b"]
    {
        assert_eq!(replayed(&encode_commands(command)).run("BF.EXISTS f b"), UNAVAILABLE);
    }
    let too_large = encode_commands("BF.RESERVE f 0.01 10000000");
    assert_refused(start_with("appendonly.aof", &too_large, &["--maxmemory", "1mb"]), "maxmemory");
    assert_refused(
        start_with("appendonly.aof", &encode_commands("EVAL x 0"), &[]),
        "lua-replicate",
    );
}

#[test]
fn filters_come_in_payloads_and_in_chunks() {
    let redis = stand_in_for_redis();
    redis.run("BF.MADD BF a b; CF.INSERT CF ITEMS a b");
    for kind in ["BF", "CF"] {
        let check = format!("{kind}.MEXISTS k a b c");
        let restore =
            cmd("RESTORE").arg("k").arg(9_000).arg(dump(&redis, kind)).get_packed_command();
        assert_eq!(replayed(&restore).run(&format!("{check}; TTL k")), "*3 :1 :1 :0 :9");
        let [header, chunk] = [0, 1].map(|iterator| {
            let scan = cmd(&format!("{kind}.SCANDUMP")).arg(kind).arg(iterator).take();
            let reply: (i64, Vec<u8>) = redis.call(&mut scan.clone()).unwrap();
            cmd(&format!("{kind}.LOADCHUNK")).arg("k").arg(reply).get_packed_command()
        });
        assert_eq!(replayed(&[&header[..], &chunk].concat()).run(&check), "*3 :1 :1 :0");
        assert!(replayed(&header).run(&check).starts_with("-ERR the filter is still loading"));
        if kind == "BF" {
            let over_whole_filter = [encode_commands("BF.ADD k c"), chunk].concat();
            assert_eq!(replayed(&over_whole_filter).run(&check), "*3 :1 :1 :1");
        }
    }
}

#[test]
fn other_keys_take_no_memory_even_within_a_transaction() {
    let server = TestServer::new(&["--maxmemory", "1mb"]);
    let large = vec![b'x'; 2 << 20];
    let mut input = encode_commands("MULTI; BF.ADD f a");
    input.extend(cmd("SET").arg("k").arg(&large).get_packed_command());
    input.extend(cmd("RESTORE").arg("k").arg(0).arg(&large).get_packed_command());
    (0..30_000).for_each(|key| input.extend(encode_commands(&format!("SET {key} 1"))));
    input.extend(encode_commands("DEL f; EXEC"));
    let mut stream = ChangeStream::new(&server.state.store.keyspace, StreamPosition::default());
    stream.read(&mut &input[..]).unwrap();
    assert_eq!((stream.position.offset, stream.batch.changes.len()), (input.len() as u64, 2));
    assert!(stream.batch.bytes < 1_000);
    let error = stream.read(&mut &b"*3\r\n$6\r\nBF.ADD\r\n$1\r\nf\r\n$999999999999\r\n"[..]).err();
    assert!(error.unwrap().to_string().contains("maxmemory"));
}

#[test]
fn a_full_filter_answers_errors_if_its_size_may_differ_from_that_in_redis() {
    let items = Vec::from_iter((0..300).map(|item| item.to_string())).join(" ");
    for (creation, flags, is_trusted) in [
        ("BF.RESERVE f 0.01 9 NONSCALING", &[][..], true),
        ("BF.INSERT f CAPACITY 9 EXPANSION 0 ITEMS 0", &[], true),
        ("BF.INSERT f NONSCALING ITEMS 0", &[], false),
        ("BF.RESERVE g 0.5 9 NONSCALING; RENAME g f", &[], false),
        ("BF.RESERVE f 0.01 9", &["--bf-expansion-factor", "0"], false),
        ("CF.RESERVE f 8 EXPANSION 0", &[], true),
        ("CF.RESERVE f 8", &["--cf-expansion-factor", "0"], false),
    ] {
        let kind = &creation[..2];
        let commands = encode_commands(&format!("{creation}; {kind}.INSERT f ITEMS {items}"));
        let server = start_with("appendonly.aof", &commands, flags).unwrap();
        let expected = if is_trusted { ":1" } else { UNAVAILABLE };
        assert_eq!(server.run(&format!("{kind}.EXISTS f 0")), expected, "{creation}");
    }
}
