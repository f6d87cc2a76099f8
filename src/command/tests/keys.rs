//! Expiry, `SCAN` and the other commands on keys.

use std::collections::BTreeSet;

use super::*;

#[test]
fn a_key_lives_through_the_millisecond_of_its_deadline() {
    let server = TestServer::new(&[]);
    assert_eq!(server.run("BF.ADD f a; PEXPIRE f 1500; TTL f"), ":1 :1 :2");
    server.clock.advance(1_500);
    assert_eq!(server.run("PTTL f; BF.EXISTS f a"), ":0 :1");
    server.clock.advance(1);
    converse(
        &server,
        &[
            ("BF.EXISTS f a; EXISTS f; TTL f; TYPE f; BF.CARD f", ":0 :0 :-2 +none :0"),
            ("KEYS *; SCAN 0; RANDOMKEY", "*0 *2 $1 0 *0 $-1"),
            ("RENAME f g; PERSIST f; EXPIRE f 9", "-ERR no such key :0 :0"),
            ("BF.ADD f a; TTL f; DBSIZE", ":1 :-1 :1"),
        ],
    );
    assert_eq!(info_field(&server, "expired_keys"), 1);
}

#[test]
fn expired_filters_are_freed_without_being_touched() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD kept a; EXPIRE kept 5; PERSIST kept; BF.ADD later a; EXPIRE later 5; EXPIRE later 100");
    let kept = info_field(&server, "used_memory");
    let commands: Vec<_> = (0..20_000)
        .map(|key| format!("SELECT {}; BF.ADD k{key} a; EXPIRE k{key} 5", key % 16))
        .collect();
    server.run(&commands.join(";"));
    server.run("RENAME k0 a-name-that-is-too-long-to-lie-inline");
    server.wait(5_001);
    assert_eq!(
        (info_field(&server, "used_memory"), info_field(&server, "expired_keys")),
        (kept, 20_000)
    );
    assert_eq!(server.run("INFO keyspace"), "$48 # Keyspace db0:keys=2,expires=1,avg_ttl=94999");
}

#[test]
fn scan_returns_every_key_that_was_there_throughout() {
    for count in [1, 7, 1_000] {
        let server = TestServer::new(&[]);
        let mut random = fastrand::Rng::with_seed(count);
        let mut client = server.connect();
        client.run(
            &(0..1_500)
                .map(|key| format!("BF.ADD stays{key} a; BF.ADD goes{key} a"))
                .collect::<Vec<_>>()
                .join(";"),
        );
        let mut cursor = "0".to_string();
        let mut seen = BTreeSet::new();
        loop {
            let reply = client.run(&format!("SCAN {cursor} COUNT {count} MATCH stays*"));
            let words: Vec<_> = reply.split(' ').collect();
            seen.extend(
                words.iter().filter(|word| word.starts_with("stays")).map(|word| word.to_string()),
            );
            assert!(words.len() as u64 <= 40 + 5 * count, "{reply}");
            cursor = words[2].into();
            if cursor == "0" {
                break;
            }
            if random.u64(..100) < count {
                // Swapping a rebuilt filter in leaves its key in place throughout.
                let swaps = (0..1_500).map(|key| format!("BF.ADD next a; RENAME next stays{key}"));
                client.run(&Vec::from_iter(swaps).join(";"));
            }
            for _ in 0..count.min(200) {
                let gone = random.usize(..1_500);
                let other = random.usize(..1_500);
                let stays = random.usize(..1_500);
                client.run(&format!("DEL goes{gone}; BF.ADD new{other} a; RENAME new{other} new{gone}; EXPIRE stays{stays} 99"));
            }
        }
        assert_eq!(seen.len(), 1_500);
    }
}

#[test]
fn random_keys_come_from_the_whole_database() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD a x; BF.ADD b x; BF.ADD c x; SELECT 1; BF.ADD d x");
    fastrand::seed(1);
    let seen: BTreeSet<_> = (0..100).map(|_| server.run("RANDOMKEY")).collect();
    assert_eq!(Vec::from_iter(seen), ["$1 a", "$1 b", "$1 c"]);
}

#[test]
fn odd_arguments_get_what_redis_answers() {
    converse(
        &TestServer::new(&[]),
        &[
            ("BF.ADD f a; RENAMENX f f; RENAME none none", ":1 :0 -ERR no such key"),
            ("PEXPIRE f 9223372036854775807", "-ERR invalid expire time in 'pexpire' command"),
            ("PEXPIREAT f 9223372036854775807; EXPIRETIME f", ":1 :9223372036854776"),
            ("EXPIRE f x FOO", "-ERR Unsupported option FOO"),
            (
                "SCAN -1; SCAN 0 MATCH; SCAN 18446744073709551615 TYPE x",
                "-ERR invalid cursor -ERR syntax error *2 $1 0 *0",
            ),
            ("MEMORY USAGE f SAMPLES 0; MEMORY USAGE f SAMPLES -1", ":512 -ERR syntax error"),
            ("SELECT -1; FLUSHDB SYNC x", "-ERR DB index is out of range -ERR syntax error"),
            ("EXPIREAT f 0; EXISTS f", ":1 :0"),
            ("SADD a b", "-ERR unknown command 'SADD', with args beginning with: 'a' 'b'"),
        ],
    );
}

#[test]
fn move_takes_the_expiry_along_and_replaces_only_an_expired_key() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a; EXPIRE f 100; SELECT 1; BF.ADD f b; PEXPIRE f 5");
    assert_eq!(
        server.run("MOVE f 1; MOVE missing 1; MOVE missing 0; MOVE f 16; MOVE f x"),
        ":0 :0 -ERR source and destination objects are the same -ERR DB index is out of range \
         -ERR value is not an integer or out of range"
    );
    server.clock.advance(10);
    assert_eq!(
        server.run("MOVE f 1; EXISTS f; SELECT 1; BF.MEXISTS f a b; TTL f"),
        ":1 :0 +OK *2 :1 :0 :100"
    );
    assert_eq!(server.restarted(&[]).contents(), server.contents());
    server.wait(100_000);
    assert_eq!(server.state.store.keyspace.budget().used(), 0);
}

#[test]
fn swapdb_exchanges_the_keys_under_connected_clients() {
    let server = TestServer::new(&[]);
    let mut client = server.connect();
    server.run("BF.ADD f old; SELECT 3; BF.ADD f new; BF.ADD g a");
    assert_eq!(
        server.run("SWAPDB 0 0; SWAPDB x 99; SWAPDB 99 x; SWAPDB 0 16; SWAPDB 3 0"),
        "+OK -ERR invalid first DB index -ERR invalid second DB index -ERR DB index is out of range +OK"
    );
    assert_eq!(client.run("BF.MEXISTS f old new; DBSIZE; SELECT 3; DBSIZE"), "*2 :0 :1 :2 +OK :1");
    assert_eq!(server.restarted(&[]).contents(), server.contents());
}

#[test]
fn move_and_swapdb_fail_a_watch_in_either_database() {
    for (change, db) in
        ["MOVE f 1", "SWAPDB 0 1"].into_iter().flat_map(|change| [(change, 0), (change, 1)])
    {
        let server = TestServer::new(&[]);
        server.run("BF.ADD f a");
        let mut watchers = ["f", "other"].map(|key| {
            let mut watcher = server.connect();
            watcher.run(&format!("SELECT {db}; WATCH {key}; MULTI"));
            watcher
        });
        server.run(change);
        assert_eq!(
            watchers.each_mut().map(|watcher| watcher.run("EXEC")),
            ["*-1", "*0"],
            "{change} {db}"
        );
    }
}

#[test]
fn the_option_databases_sets_how_many_there_are() {
    let out_of_range = "-ERR DB index is out of range";
    let flags = &["--databases", "256"];
    let server = TestServer::new(flags);
    assert_eq!(server.run("SELECT 256"), out_of_range);
    server
        .run("SELECT 255; BF.ADD gone a; FLUSHDB; BF.ADD saved a; BF.ADD brief a; PEXPIRE brief 5");
    server.run("SAVE; BF.ADD logged a; MOVE logged 200; SWAPDB 200 17");
    server.wait(10);
    let keys = Vec::from_iter(server.restarted(flags).contents().into_keys());
    assert_eq!(keys, [(17, "logged".into()), (255, "saved".into())]);
    assert!(server.run("INFO keyspace").contains("db255:keys=1"));
    assert!(server.run("MAYHOLD.SYNC 4 old '' 0 '' 1").contains("need format 5"));
    assert_eq!(server.run("CONFIG SET databases 256"), "+OK");
    assert!(server.run("CONFIG SET databases 16").ends_with("can't set immutable config"));

    let error = TestServer::open(server.disk.clone(), &[]).err().unwrap().to_string();
    assert!(error.contains("database 255, but the option databases is 16"), "{error}");
    assert_eq!(server.run("FLUSHALL; SELECT 255; DBSIZE"), "+OK +OK :0");
    assert_eq!(TestServer::new(&["--databases", "1"]).run("SELECT 1"), out_of_range);
}
