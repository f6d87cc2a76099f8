//! Command statistics, the slow log, `MONITOR` and pub/sub.

use super::*;

/// Returns a command's calls, rejected calls and failed calls, from `INFO commandstats`.
fn command_counts(server: &TestServer, command: &str) -> (u64, u64, u64) {
    let info = server.run("INFO commandstats");
    let line = info.split(' ').find_map(|line| line.strip_prefix(&format!("cmdstat_{command}:")));
    let field = |name| {
        let value = line?.split(',').find_map(|field| field.strip_prefix(name)?.strip_prefix('='));
        value?.parse().ok()
    };
    let count = |name| field(name).unwrap_or(0);
    (count("calls"), count("rejected_calls"), count("failed_calls"))
}

fn slow_commands(server: &TestServer) -> Vec<String> {
    let entries: Vec<(u64, u64, u64, Vec<String>, String, String)> =
        server.call(cmd("SLOWLOG").arg("GET").arg(-1)).unwrap();
    entries.into_iter().rev().map(|entry| entry.3.join(" ")).collect()
}

#[test]
fn every_command_is_counted_however_it_ran() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a; BF.ADD f b; BF.ADD g a; BF.MADD f c d; BF.ADD f; BF.INFO none; NOPE");
    server.run(
        "MULTI; BF.ADD f e; BF.ADD f f; BF.INFO none; BF.INFO f; EXEC; MULTI; BF.ADD f g; DISCARD",
    );
    server.run("EVAL \"redis.call('bf.add', 'f', 'h') return redis.error_reply('MINE x')\" 0");
    server.run("CONFIG SET min-replicas-to-write 1; BF.ADD f i; BF.ADD f j");
    for (command, expected) in [
        ("bf.add", (6, 3, 0)),
        ("bf.madd", (1, 0, 0)),
        ("bf.info", (3, 0, 2)),
        ("exec", (1, 0, 0)),
        ("eval", (1, 0, 1)),
        ("config|set", (1, 0, 0)),
    ] {
        assert_eq!(command_counts(&server, command), expected, "{command}");
    }
    assert!(
        server
            .run("INFO errorstats")
            .ends_with("errorstat_ERR:count=4 errorstat_MINE:count=1 errorstat_NOREPLICAS:count=2")
    );
    assert_eq!(info_field(&server, "total_error_replies"), 7);
    assert!(!server.run("INFO").contains("cmdstat") && server.run("INFO all").contains("cmdstat"));

    server.run("CONFIG RESETSTAT");
    assert_eq!(
        (command_counts(&server, "bf.add"), info_field(&server, "total_error_replies")),
        ((0, 0, 0), 0)
    );
    assert_eq!(info_field(&server, "total_connections_received"), 3);
}

#[test]
fn made_up_error_codes_are_bounded_and_cannot_inject_info_fields() {
    let server = TestServer::new(&[]);
    server.run(r#"EVAL "return {err = 'x:count=1\\r\\nrole:slave'}" 0"#);
    (0..200).for_each(|code| _ = server.run(&format!("EVAL \"return {{err = 'E{code} x'}}\" 0")));
    let info = server.run("INFO errorstats");
    assert_eq!((info.matches("errorstat_").count(), info.contains("role")), (128, false));
    assert_eq!(info_field(&server, "total_error_replies"), 201);
}

#[test]
fn the_slow_log_keeps_the_latest_commands_and_truncates_them() {
    let server = TestServer::new(&["--slowlog-log-slower-than", "0", "--slowlog-max-len", "4"]);
    let numbers =
        |range: Range<u32>| Vec::from_iter(range.map(|number| number.to_string())).join(" ");
    server.run(&format!(
        "PING; BF.ADD f a; BF.ADD f {}; MULTI; BF.MADD f {}; EXEC",
        "b".repeat(130),
        numbers(0..40)
    ));
    assert_eq!(
        slow_commands(&server),
        [
            "BF.ADD f a".into(),
            format!("BF.ADD f {}... (2 more bytes)", "b".repeat(128)),
            "MULTI".into(),
            format!("BF.MADD f {} ... (11 more arguments)", numbers(0..29)),
        ]
    );
    assert_eq!(
        server.run("CONFIG SET slowlog-log-slower-than -1; SLOWLOG RESET; PING; SLOWLOG LEN"),
        "+OK +OK +PONG :0"
    );
}

#[test]
fn passwords_are_redacted_in_the_slow_log_and_the_monitor() {
    let server = TestServer::new(&["--slowlog-log-slower-than", "0"]);
    let mut monitor = server.connect();
    monitor.run("MONITOR");
    server.run(
        "CONFIG SET timeout 5 requirepass sesame MasterAuth sesame; CONFIG SET requirepas sesame; CONFIG SET timeout requirepass sesame 1; \
         AUTH sesame; AUTH default sesame; MULTI; AUTH sesame; EXEC; HELLO 2 AUTH default sesame; CONFIG SET requirepass ''",
    );
    let slow = slow_commands(&server).join("\n");
    let shown = monitor.run("PING");
    assert!(
        slow.contains("CONFIG SET timeout 5 requirepass (redacted) MasterAuth (redacted)"),
        "{slow}"
    );
    assert!(shown.contains("\"AUTH\" \"(redacted)\""), "{shown}");
    assert!(!slow.contains("sesame") && !shown.contains("sesame"), "{slow}\n{shown}");
}

#[test]
fn a_monitor_sees_each_command_as_text() {
    let server = TestServer::new(&[]);
    let mut monitor = server.connect();
    assert_eq!(monitor.run("MONITOR"), "+OK");
    server.run(r#"SELECT 2; BF.ADD f "a\r\n\"'\xff"; BF.ADD f b; MULTI; EVAL "redis.call('ping')" 0; EXEC; CONFIG GET port"#);
    let shown = monitor.run("RESET");
    let lines = Vec::from_iter(shown.split(" +").filter_map(|line| Some(line.split_once(' ')?.1)));
    assert_eq!(
        lines,
        [
            r#"[0 127.0.0.1:1] "SELECT" "2""#,
            r#"[2 127.0.0.1:1] "BF.ADD" "f" "a\r\n\"'\xff""#,
            r#"[2 127.0.0.1:1] "BF.ADD" "f" "b""#,
            r#"[2 127.0.0.1:1] "MULTI""#,
            r#"[2 127.0.0.1:1] "EVAL" "redis.call('ping')" "0""#,
            r#"[2 lua] "ping""#,
            r#"[2 127.0.0.1:1] "EXEC""#,
            r#"[0 127.0.0.1:1] "RESET""#,
        ]
    );
    server.run("PING");
    assert_eq!(monitor.run("PING"), "+PONG");
}

#[test]
fn messages_reach_subscribers_and_are_never_mistaken_for_replies() {
    let server = TestServer::new(&[]);
    let mut resp2 = server.connect();
    let mut resp3 = server.connect();
    assert_eq!(
        resp2.run("SUBSCRIBE a b a"),
        "*3 $9 subscribe $1 a :1 *3 $9 subscribe $1 b :2 *3 $9 subscribe $1 a :2"
    );
    assert!(resp2.run("DBSIZE").starts_with("-ERR Can't execute 'dbsize': only"));
    assert_eq!(resp2.run("PING x"), "*2 $4 pong $1 x");
    assert!(resp3.run("HELLO 3; SUBSCRIBE a; DBSIZE").ends_with(">3 $9 subscribe $1 a :1 :0"));
    assert_eq!(server.run("PUBLISH a hi; PUBLISH c hi"), ":2 :0");
    assert_eq!(resp3.run("PING"), ">3 $7 message $1 a $2 hi +PONG");
    assert_eq!(
        resp2.run("UNSUBSCRIBE; UNSUBSCRIBE; DBSIZE"),
        "*3 $7 message $1 a $2 hi *3 $11 unsubscribe $1 a :1 *3 $11 unsubscribe $1 b :0 *3 $11 unsubscribe $-1 :0 :0"
    );
    drop(resp3);
    assert_eq!(info_field(&server, "pubsub_channels"), 0);
}

#[test]
fn the_list_of_commands_can_be_filtered() {
    let server = TestServer::new(&[]);
    let list = |filter: [&str; 2]| -> Vec<String> {
        server.call(cmd("COMMAND").arg("LIST").arg("filterby").arg(&filter)).unwrap()
    };
    assert_eq!(
        list(["PATTERN", "SLOWLOG|*E[NT]"]),
        ["slowlog|get", "slowlog|len", "slowlog|reset"]
    );
    assert_eq!(list(["ACLCAT", "Transaction"]), ["multi", "exec", "discard", "watch", "unwatch"]);
    assert!(list(["ACLCAT", "keyspace"]).contains(&"flushall".into()));
    assert_eq!(list(["module", "bf"]), list(["PATTERN", "[bc]f.*"]));
    assert_eq!(list(["ACLCAT", "bloom"]), list(["PATTERN", "bf.*"]));
    assert!(list(["MODULE", "generic"]).is_empty() && list(["ACLCAT", "hash"]).is_empty());
    for filter in ["x", "FILTERBY", "FILTERBY x y", "FILTERBY PATTERN a b"] {
        assert_eq!(server.run(&format!("COMMAND LIST {filter}")), "-ERR syntax error");
    }
}

#[test]
fn reads_count_as_keyspace_hits_and_misses() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a");
    for (commands, expected) in [
        (
            "BF.EXISTS f a; BF.EXISTS f b; BF.MEXISTS f a b c; BF.EXISTS no a; BF.EXISTS no b",
            (3, 2),
        ),
        ("EXISTS f no; TTL f; BF.INFO no; DUMP f; OBJECT ENCODING f", (4, 2)),
        ("MULTI; BF.CARD f; EXEC; EVAL \"redis.call('bf.exists', 'no', 'a')\" 0", (1, 1)),
        ("BF.ADD f b; BF.ADD g a; EXPIRE f 100; DEL g; WATCH f; DBSIZE", (0, 0)),
        ("CONFIG SET bf-strict yes; BF.EXISTS no a; BF.EXISTS no b", (0, 2)),
    ] {
        server.run("CONFIG RESETSTAT");
        server.run(commands);
        let counts = (info_field(&server, "keyspace_hits"), info_field(&server, "keyspace_misses"));
        assert_eq!(counts, expected, "{commands}");
    }
}

#[test]
fn object_describes_a_filter() {
    let server = TestServer::new(&[]);
    converse(
        &server,
        &[
            ("BF.ADD f a; OBJECT ENCODING f; OBJECT REFCOUNT f", ":1 $3 raw :1"),
            ("OBJECT ENCODING no; OBJECT IDLETIME no; OBJECT REFCOUNT no", "$-1 $-1 $-1"),
            ("OBJECT FREQ no", "$-1"),
        ],
    );
    assert!(server.run("OBJECT FREQ f").starts_with("-ERR An LFU maxmemory policy is not"));
}

#[test]
fn using_a_filter_resets_its_idle_time() {
    let server = TestServer::new(&[]);
    server.wait(60_000);
    assert_eq!(server.run("BF.ADD f a; OBJECT IDLETIME f"), ":1 :0");
    for (commands, idle) in [
        ("TYPE f; EXISTS f; TTL f; MEMORY USAGE f; OBJECT IDLETIME f; SCAN 0", ":7"),
        ("BF.ADD f a", ":0"),
        ("BF.EXISTS f a", ":0"),
        ("BF.INFO f", ":0"),
        ("RENAME f g; RENAME g f", ":0"),
        ("CLIENT NO-TOUCH ON; BF.ADD f b; BF.EXISTS f a; BF.INFO f; DUMP f", ":7"),
        ("CLIENT NO-TOUCH ON; TOUCH f", ":0"),
        ("CLIENT NO-TOUCH ON; CLIENT NO-TOUCH OFF; BF.CARD f", ":0"),
    ] {
        server.run("TOUCH f");
        server.wait(7_000);
        server.run(commands);
        assert_eq!(server.run("OBJECT IDLETIME f"), idle, "{commands}");
    }
}

#[test]
fn a_client_shows_its_switches_until_reset() {
    let server = TestServer::new(&[]);
    let mut client = server.connect();
    assert!(
        client.run("CLIENT NO-EVICT on; CLIENT NO-TOUCH on; CLIENT INFO").contains("flags=eT ")
    );
    assert!(client.run("CLIENT NO-EVICT off; CLIENT INFO").contains("flags=T "));
    assert!(client.run("CLIENT NO-EVICT on; RESET; CLIENT INFO").contains("flags=N "));
    assert_eq!(client.run("CLIENT NO-EVICT x"), "-ERR syntax error");
}
