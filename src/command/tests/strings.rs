//! What strings cost and how they last. `tests/data/strings.jsonl` and `tests/clients` compare
//! their replies with Redis's.

use super::*;

const LAST_BIT: u32 = u32::MAX;
const WRONG_TYPE: &str = "-WRONGTYPE Operation against a key holding the wrong kind of value";

fn used(server: &TestServer) -> u64 {
    server.state.store.keyspace.budget().used()
}

/// A server with the bitmap `bits` and the counter `count`, and no memory for another page or key.
fn full_server() -> TestServer {
    let server = TestServer::new(&[]);
    server.run("SETBIT bits 1000000 1; SET count 9");
    server.state.store.keyspace.budget().set_limit(used(&server) + 100);
    server
}

#[test]
fn a_bitmap_is_charged_for_its_written_pages_and_gives_them_back() {
    let server = TestServer::new(&["--maxmemory", "1mb"]);
    assert_eq!(server.run(&format!("SETBIT k {LAST_BIT} 1; STRLEN k")), ":0 :536870912");
    let first = used(&server);
    assert!(first < 12 << 10, "{first}");
    server.run(&format!("SETBIT k {} 1; SETBIT k 5 0; GETBIT k 77; BITCOUNT k", LAST_BIT - 9));
    assert_eq!(used(&server), first);
    server.run(&format!("SETBIT k {} 1", LAST_BIT - 40_000));
    assert!((4_096..4_400).contains(&(used(&server) - first)));
    assert_eq!(server.run("MEMORY USAGE k"), format!(":{}", used(&server)));
    assert_eq!(used(&server.restarted(&[])), used(&server));
    let payload: Vec<u8> = server.call(cmd("DUMP").arg("k")).unwrap();
    assert!(payload.len() < 8 << 20, "{}", payload.len());
    assert_eq!(server.call(cmd("RESTORE").arg("restored").arg(0).arg(payload)), Ok(()));
    assert_eq!(server.run("COPY k copied; BITCOUNT copied"), ":1 :3");
    assert_eq!(state(&server, "restored"), state(&server, "k"));
    assert_eq!(state(&server, "copied"), state(&server, "k"));
    server.run("DEL k restored copied");
    assert_eq!(used(&server), 0);
}

#[test]
fn a_set_bit_logs_a_few_bytes_and_one_that_changes_nothing_none() {
    let server = TestServer::new(&[]);
    let logged = |commands: &str| {
        let before = info_field(&server, "aof_current_size");
        server.run(commands);
        info_field(&server, "aof_current_size") - before
    };
    assert!((1..50).contains(&logged(&format!("SETBIT k {LAST_BIT} 1"))));
    let pipeline = Vec::from_iter((0..1_000).map(|page| format!("SETBIT k {} 1", page << 15)));
    assert!((4_000..4_500).contains(&logged(&pipeline.join("; "))));
    assert_eq!(logged(&pipeline.join("; ")), 0);
}

#[test]
fn at_maxmemory_only_what_needs_memory_is_refused_and_changes_nothing() {
    let server = full_server();
    let before = server.contents();
    for command in [
        "SETBIT new 1 1",
        "SETBIT bits 0 1",
        "SETBIT bits 9000000 1",
        "SETBIT count 9000 1",
        "SETRANGE bits 122879 xy",
        "BITFIELD bits SET u8 1000000 7 SET u8 9000000 7",
        "SET count a-text-of-more-than-sixteen-bytes",
        "MSET count 1 new 2",
        "INCR new",
    ] {
        let reply = server.run(command);
        assert!(reply.starts_with("-OOM ") && reply.contains("the string needs"), "{reply}");
        assert_eq!(server.contents(), before, "{command}");
    }
    let replies = server.run("SETBIT bits 1000001 1; SETBIT bits 0 1; SETBIT bits 1000000 0");
    assert!(replies.starts_with(":0 -OOM ") && replies.ends_with(" :1"), "{replies}");
    assert_eq!(server.run("INCR count; SET count 7 XX PX 99; GETDEL count"), ":10 +OK $1 7");
    assert_eq!(server.restarted(&[]).contents(), server.contents());
}

#[test]
fn a_large_set_that_does_not_fit_beside_its_records_says_how_much_is_left() {
    let server = TestServer::new(&["--maxmemory", "64mb"]);
    let error = server.call::<()>(cmd("SET").arg("k").arg(vec![1_u8; 48 << 20])).unwrap_err();
    let figures = Vec::from_iter(error.split(' ').filter_map(|word| word.parse::<u64>().ok()));
    assert!(matches!(figures[..], [needed, left] if needed > left), "{error}");
}

#[test]
fn a_key_whose_first_page_is_refused_is_not_created() {
    let server = TestServer::new(&[]);
    server.state.store.keyspace.budget().set_limit(1_000);
    assert!(server.run("SETBIT k 1000000 1").starts_with("-OOM growing the string needs"));
    assert_eq!((server.run("EXISTS k").as_str(), used(&server)), (":0", 0));
}

#[test]
fn strings_expire_and_only_set_drops_the_expiry() {
    let server = TestServer::new(&[]);
    converse(
        &server,
        &[
            ("SET lock a NX PX 500; SET lock b NX PX 500; GET lock", "+OK $-1 $1 a"),
            ("SETEX n 1 5; INCR n; SETBIT n 1 0; SET n 1 KEEPTTL; PTTL n", "+OK :6 :0 +OK :1000"),
            ("PSETEX m 9 x; SET m y; PTTL m; SET e 1 EX 2; PTTL e", "+OK +OK :-1 +OK :2000"),
        ],
    );
    server.clock.advance(1_001);
    converse(&server, &[("SET lock b NX; GETBIT n 2; INCR n; PTTL n", "+OK :0 :1 :-1")]);
    assert_eq!(server.restarted(&[]).contents(), server.contents());
}

#[test]
fn a_filter_is_no_string_and_a_string_no_filter() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f x; SET s x");
    for command in
        ["BF.EXISTS s x", "CF.EXISTS s x", "BF.MERGE f s", "BF.SCANDUMP s 0", "BF.CLEAR s"]
    {
        assert_eq!(server.run(command), WRONG_TYPE, "{command}");
    }
    let scattered = server.run(&["BF.EXISTS f x; BF.EXISTS s 1"; 8].join("; "));
    assert_eq!(scattered, vec![format!(":1 {WRONG_TYPE}"); 8].join(" "));
    assert!(server.run("MAYHOLD.TOP BY MEMORY").starts_with("*1 "));
    assert_eq!(server.run("SCAN 0 TYPE string COUNT 99"), "*2 $1 0 *1 $1 s");
}

#[test]
fn only_a_write_that_changes_a_string_fails_a_watcher() {
    let server = TestServer::new(&[]);
    server.run("SET k a");
    for (write, is_dirty) in [
        ("SETBIT k 1 1", false),
        ("INCR k", false),
        ("SET k b NX", false),
        ("BITFIELD k SET u8 0 97", false),
        ("SETBIT k 0 1", true),
        ("SETBIT k 99 0", true),
        ("SET k a", true),
    ] {
        let mut watcher = server.connect();
        watcher.run("WATCH k");
        server.run(write);
        assert_eq!(watcher.run("MULTI; EXEC") == "+OK *-1", is_dirty, "{write}");
    }
}

#[test]
fn a_script_that_is_cut_short_loses_its_new_marker_but_not_an_old_counter() {
    let server = TestServer::new(&["--maxmemory", "1mb"]);
    server.run("SET count 1; SET state old");
    let script = "redis.call('SET', 'ready', 1) redis.call('SET', 'state', 'new') \
        redis.call('INCR', 'count') for page = 0, 999 do redis.call('SETBIT', 'bits', page * 2^15, 1) end";
    let error = server.call::<()>(cmd("EVAL").arg(script).arg(0)).unwrap_err();
    assert!(error.contains("growing the string"), "{error}");
    assert_eq!(server.run("EXISTS ready bits; MGET count state"), ":0 *2 $1 2 $3 new");
}

#[test]
fn a_string_has_at_most_512_mebibytes() {
    let server = TestServer::new(&["--proto-max-bulk-len", "1gb"]);
    let too_long = "-ERR string exceeds maximum allowed size (proto-max-bulk-len)";
    converse(
        &server,
        &[
            ("SETRANGE k 536870912 x", too_long),
            (&format!("BITFIELD k SET u2 {LAST_BIT} 1"), too_long),
            (&format!("BITFIELD k GET i64 {LAST_BIT}; EXISTS k"), "*1 :0 :0"),
            ("CONFIG SET proto-max-bulk-len 1mb; SETBIT k 8388607 1", "+OK :0"),
            ("SETBIT k 8388608 1", "-ERR bit offset is not an integer or out of range"),
        ],
    );
}

#[test]
fn a_reply_beyond_the_memory_of_clients_is_refused_and_deletes_nothing() {
    let server = TestServer::new(&["--maxmemory-clients", "64mb"]);
    server.run(&format!("SETBIT k {LAST_BIT} 1"));
    for command in ["GET k", "GETDEL k", "MGET k", "SET k x GET", "GETRANGE k 0 -1"] {
        assert!(server.run(command).starts_with("-ERR the string is too large"), "{command}");
    }
    assert_eq!(server.run("BITCOUNT k; GETRANGE k -1 -1"), ":1 $1 \x01");
}

#[test]
fn options_that_tell_of_the_old_value_need_the_right_to_read() {
    let server = TestServer::new(&[]);
    server.run("ACL SETUSER u on nopass +@all %R~r %W~w");
    for (request, is_allowed) in [
        ("SET w GET NX EX 9", true),
        ("SET w v GET", false),
        ("SET w v IFEQ old", false),
        ("MSET w r", true),
        ("MSET w v r v", false),
        ("SETBIT w 1 1", false),
        ("INCR w", false),
        ("BITFIELD r GET u8 0", true),
        ("BITFIELD r GET u8 0 SET u8 0 1", false),
        ("BITFIELD w SET u8 0 1", false),
    ] {
        assert_eq!(
            server.run(&format!("ACL DRYRUN u {request}")) == "+OK",
            is_allowed,
            "{request}"
        );
    }
}
