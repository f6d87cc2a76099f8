//! Scripts that load much, or run for long.

use std::thread;

use super::*;
use crate::keyspace::{LockMode, ShardGuard, WriteEffects};

const ENDLESS: &str = "EVAL 'while true do end' 0";
const BUSY: &str =
    "-BUSY Redis is busy running a script. You can only call SCRIPT KILL or SHUTDOWN NOSAVE.";
const PATIENT: &[&str] = &["--lua-time-limit", "60000", "--busy-reply-threshold", "1"];

/// Sends `commands` from another thread, and runs `meanwhile` once a script has become busy.
fn while_busy(server: &TestServer, commands: &str, meanwhile: impl FnOnce()) -> String {
    thread::scope(|scope| {
        let script = scope.spawn(|| server.run(commands));
        while !server.state.long_scripts.is_busy() {
            assert!(!script.is_finished(), "{}", script.join().unwrap());
            thread::yield_now();
        }
        meanwhile();
        script.join().unwrap()
    })
}

#[test]
fn a_script_that_has_written_gets_a_time_limit_of_its_own() {
    let server = TestServer::new(&["--lua-time-limit", "100", "--lua-memory-limit", "1mb"]);
    let warm = "for n=1,300000 do redis.call('BF.ADD',KEYS[1],n) end \
                return redis.call('EXPIRE',KEYS[1],600)";
    assert_eq!(server.call(cmd("EVAL").arg(warm).arg(1).arg("w")), Ok(1));
    let restarted = server.restarted(&[]);
    assert_eq!(restarted.run("TTL w"), ":600");
    assert_eq!(found(&restarted, "w", 1..300_001), 300_000);
    assert!(info_field(&server, "aof_current_size") < 300_000 * 17);
}

#[test]
fn a_million_arguments_fit_the_default_limits() {
    let server = TestServer::new(&[]);
    let load =
        "for _, item in ipairs(ARGV) do redis.call('BF.ADD', KEYS[1], item) end return #ARGV";
    let item = |number| format!("https://example.com/a/rather/long/path/{number}");
    let items = Vec::from_iter((0..1_000_000).map(item));
    assert_eq!(server.call(cmd("EVAL").arg(load).arg(1).arg("f").arg(&items)), Ok(1_000_000));
    assert_eq!(server.run(&format!("BF.EXISTS f {}", item(999_999))), ":1");
    server.run("CONFIG SET maxmemory 10mb");
    let error = server.call::<()>(cmd("EVAL").arg(load).arg(1).arg("f").arg(&items)).unwrap_err();
    assert!(error.starts_with("ERR the script was ended at lua-memory-limit"), "{error}");
}

#[test]
fn passing_arguments_takes_no_more_memory_than_they_need() {
    // There is nothing to borrow from `maxmemory`, and each argument needs about 60 bytes.
    let server = TestServer::new(&["--maxmemory", "1mb", "--lua-memory-limit", "34mb"]);
    let pass =
        |count| server.call(cmd("EVAL").arg("return #ARGV").arg(0).arg(Vec::from_iter(0..count)));
    assert_eq!(pass(500_000), Ok(500_000));
    assert_eq!(pass(1_000_000), Err("ERR the script was ended at lua-memory-limit".into()));
    assert_eq!(pass(500_000), Ok(500_000));
}

#[test]
fn a_limit_that_ends_a_script_removes_the_filters_that_it_created() {
    let begin = "redis.call('bf.add', 'old', 'b') redis.call('bf.add', 'new', 'a') \
                 redis.call('bf.add', 'staged', 'a') redis.call('rename', 'staged', 'renamed') \
                 redis.call('bf.add', 'kept', 'a') redis.call('rename', 'older', 'kept') \
                 redis.call('copy', 'old', 'copied', 'db', 3) \
                 redis.call('move', 'new', 4) redis.call('swapdb', 3, 5)";
    let log_much = "local key = ('k'):rep(1e5) redis.call('bf.add', key, 'a') \
                    while true do redis.pcall('expire', key, 9) end";
    for (write_time_limit, rest, cause) in [
        ("500", "while true do end", "ERR the script was ended at lua-write-time-limit"),
        (
            "60000",
            "local t = {} while true do t[#t + 1] = {} end",
            "ERR the script was ended at lua-memory-limit",
        ),
        ("60000", "redis.call('bf.reserve', 'huge', 0.01, 1e9)", "OOM the filter needs"),
        ("60000", log_much, "OOM logging the change"),
    ] {
        let server = TestServer::new(&["--maxmemory", "1mb", "--lua-memory-limit", "2mb"]);
        server
            .run(&format!("CONFIG SET lua-time-limit 499 lua-write-time-limit {write_time_limit}"));
        server.run("BF.ADD old a; BF.ADD older a");
        let error =
            server.call::<()>(cmd("EVAL").arg(format!("{begin} {rest}")).arg(0)).unwrap_err();
        assert!(error.starts_with(cause), "{error}");
        assert_eq!(
            Vec::from_iter(server.contents().into_keys()),
            [(0, "kept".into()), (0, "old".into())]
        );
        assert_eq!(server.run("BF.MEXISTS old a b"), "*2 :1 :1");
        assert_eq!(server.restarted(&[]).contents(), server.contents());
    }
}

#[test]
fn others_get_busy_and_can_kill_a_script_that_has_not_written() {
    let server = TestServer::new(PATIENT);
    let reply = while_busy(&server, ENDLESS, || {
        let aborted = format!("-EXECABORT Transaction discarded because of: {}", &BUSY[1..]);
        assert_eq!(
            server.run("BF.ADD f a; PING; SCAN 0; MULTI; EXISTS f; EXEC; SCRIPT KILL"),
            format!("{BUSY} {BUSY} {BUSY} +OK +QUEUED {aborted} +OK")
        );
    });
    assert_eq!(reply, "-ERR Script killed by user with SCRIPT KILL...");
    assert_eq!(
        server.run("PING; SCRIPT KILL"),
        "+PONG -NOTBUSY No scripts in execution right now."
    );
}

#[test]
fn only_a_shutdown_ends_a_script_that_has_written() {
    let server = TestServer::new(PATIENT);
    let script = r#"EVAL "redis.call('bf.add', 'f', 'a') while true do end" 0"#;
    while_busy(&server, script, || {
        assert!(server.run("SCRIPT KILL").starts_with("-UNKILLABLE"));
        server.run("SHUTDOWN NOSAVE");
    });
    assert_eq!(server.restarted(&[]).run("DBSIZE"), ":0");
}

#[test]
fn a_killed_clients_scripts_end_with_it() {
    let server = TestServer::new(PATIENT);
    let pipeline = format!("{ENDLESS}; BF.ADD f a; {ENDLESS}");
    while_busy(&server, &pipeline, || assert_eq!(server.run("CLIENT KILL ID 1"), ":1"));
    assert_eq!(server.run("DBSIZE"), ":0");
}

#[test]
fn the_scripts_of_a_transaction_become_busy_and_are_killed_together() {
    let server = TestServer::new(&["--lua-time-limit", "500", "--busy-reply-threshold", "750"]);
    let transaction = format!("MULTI; {} BF.ADD f a; EXEC", format!("{ENDLESS};").repeat(50));
    let replies = while_busy(&server, &transaction, || {
        // Between two scripts there is none to kill.
        while server.run("SCRIPT KILL") != "+OK" {}
    });
    let killed = "-ERR Script killed by user with SCRIPT KILL... ";
    assert!(replies.ends_with(&format!("{}:1", killed.repeat(2))), "{replies}");
    assert_eq!(server.run("BF.EXISTS f a"), ":1");
}

/// Returns keys that lie in different shards.
fn keys_apart<const N: usize>(server: &TestServer) -> [String; N] {
    let shard_of = |key: &String| server.state.store.keyspace.shard_of(key.as_bytes());
    let mut keys = Vec::new();
    for key in (0..).map(|number| format!("k{number}")) {
        if keys.iter().all(|other| shard_of(other) != shard_of(&key)) {
            keys.push(key);
        }
        if keys.len() == N {
            break;
        }
    }
    keys.try_into().unwrap()
}

#[test]
fn other_keys_are_served_while_a_long_script_runs_but_other_scripts_wait() {
    let server = TestServer::new(&[PATIENT, &["--io-threads", "2"]].concat());
    let [own, other] = keys_apart(&server);
    while_busy(&server, &format!("EVAL 'while true do end' 1 {own}"), || {
        assert_eq!(server.run(&format!("BF.ADD {other} a")), ":1");
        assert_eq!(server.run(&format!("BF.ADD {own} a")), BUSY);
        assert_eq!(server.run("MAYHOLD.TOP"), BUSY);
        assert_eq!(server.run(&format!("EVAL 'return 1' 1 {other}")), BUSY);
        assert_eq!(server.run("SCRIPT KILL"), "+OK");
    });
}

/// Runs `work` while other clients must wait for the key's shard.
fn while_locked<T>(server: &TestServer, key: &str, work: impl FnOnce() -> T) -> T {
    let keyspace = &server.state.store.keyspace;
    let mut effects = WriteEffects::default();
    let shard = keyspace.shard_of(key.as_bytes());
    let mut guard = ShardGuard::lock(keyspace, shard, LockMode::Write, &mut effects);
    guard.hold_long();
    work()
}

#[test]
fn a_script_that_has_done_nothing_runs_again_when_a_key_that_it_did_not_declare_is_free() {
    let server = TestServer::new(&[]);
    let [own, other] = keys_apart(&server);
    let script = "redis.pcall('exists', ARGV[1]) return redis.pcall('bf.add', KEYS[1], 'a')";
    let mut client = server.connect();
    while_locked(&server, &other, || {
        assert_eq!(client.run(&format!("EVAL 'return 7' 1 {own}")), ":7");
        assert_eq!(client.run(&format!("EVAL {script:?} 1 {own} {other}")), "");
    });
    assert_eq!(client.await_replies(), ":1");
}

#[test]
fn a_script_that_has_written_or_published_waits_for_a_key_that_it_did_not_declare() {
    for (effect, messages) in [("'bf.add', KEYS[1], 'a'", 0), ("'publish', 'news', 'once'", 1)] {
        let server = TestServer::new(&[]);
        let [own, other] = keys_apart(&server);
        let mut subscriber = server.connect();
        subscriber.run("SUBSCRIBE news");
        let script = format!("redis.call({effect}) return redis.call('bf.add', ARGV[1], 'a')");
        thread::scope(|scope| {
            let reply = while_locked(&server, &other, || {
                let reply = scope.spawn(|| server.run(&format!("EVAL {script:?} 1 {own} {other}")));
                // The check is held up once the script has begun to wait.
                while !server.run(&format!("EXISTS {own}")).is_empty() {
                    assert!(!reply.is_finished());
                }
                reply
            });
            assert_eq!(reply.join().unwrap(), ":1");
        });
        assert_eq!(subscriber.run("").matches("once").count(), messages);
        assert_eq!(server.restarted(&[]).contents(), server.contents());
    }
}

#[test]
fn scripts_that_reach_for_each_others_keys_stay_atomic() {
    const ROUNDS: usize = 150;
    let server = TestServer::new(&["--io-threads", "4", "--lua-time-limit", "60000"]);
    let keys: [String; 4] = keys_apart(&server);
    keys.iter().for_each(|key| _ = server.run(&format!("BF.RESERVE {key} 1e-12 1000")));
    // Every script adds its item to all filters, so each must find their counts equal.
    let script = "local count = redis.call('bf.card', KEYS[1]) \
        redis.call('bf.add', KEYS[1], ARGV[1]) for n = 1, 2000 do end \
        for n = 2, #ARGV do if ARGV[n] ~= KEYS[1] then \
            assert(redis.call('bf.card', ARGV[n]) == count) redis.call('bf.add', ARGV[n], ARGV[1]) \
        end end return count";
    let mut counts: Vec<usize> = thread::scope(|scope| {
        let run = |key| {
            let call = |round| {
                let mut client = server.connect();
                let item = format!("{key}:{round}");
                let mut reply =
                    client.run(&format!("EVAL {script:?} 1 {key} {item} {}", keys.join(" ")));
                if reply.is_empty() {
                    reply = client.await_replies();
                }
                reply[1..].parse::<usize>().expect(&reply)
            };
            Vec::from_iter((0..ROUNDS).map(call))
        };
        let threads = keys.each_ref().map(|key| scope.spawn(move || run(key)));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    });
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(0..keys.len() * ROUNDS));
    assert_eq!(server.restarted(&[]).contents(), server.contents());
}

#[test]
fn a_script_that_has_only_read_shares_its_keys_and_can_still_write() {
    let server = TestServer::new(&[]);
    let script = "if ARGV[1] == 'add' then return redis.pcall('bf.add', KEYS[1], 'a') end \
                  return redis.call('bf.exists', KEYS[1], 'a')";
    let digest: String = server.call(cmd("SCRIPT").arg("LOAD").arg(script)).unwrap();
    let [check, add] = ["check", "add"].map(|what| format!("EVALSHA {digest} 1 f {what}"));
    let mut client = server.connect();
    assert_eq!(client.run(&check), ":0");
    let keyspace = &server.state.store.keyspace;
    let mut effects = WriteEffects::default();
    let mut reader =
        ShardGuard::lock(keyspace, keyspace.shard_of(b"f"), LockMode::Read, &mut effects);
    reader.hold_long();
    assert_eq!(client.run(&format!("{check}; {add}")), ":0");
    drop(reader);
    assert_eq!(client.await_replies(), ":1");
    assert_eq!(client.run(&format!("{add}; {check}")), ":0 :1");
    assert_eq!(server.restarted(&[]).run("BF.EXISTS f a"), ":1");
}
