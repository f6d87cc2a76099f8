//! Following a scripted Redis. `tests/clients` follows a real one, which has no filters.

use std::io::{BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;

use redis::{FromRedisValue, cmd};

use crate::replication::supervise;
use crate::replication::tests::{TIMEOUT, wait_until};
use crate::testing::TestServer;
use crate::testing::redis_data::{encode_commands, rdb_of, rdb_with, stand_in_for_redis};

const ID: &str = "0123456789abcdef0123456789abcdef01234567";
const WRITABLE: &[&str] = &["--replica-read-only", "no"];
const READ_ONLY: &str = "-READONLY You can't write against a read only replica.";
const DEFAULTS: &str = "bf.bf-error-rate 0.01 bf-initial-size 100 bf-expansion-factor 2 cf-initial-size 1024 \
                        cf-expansion-factor 1 cf-bucket-size 2 cf-max-iterations 20";

/// Answers the handshake by itself, and hands a link to the test once it has asked for `PSYNC`.
struct ScriptedRedis {
    port: u16,
    links: mpsc::Receiver<ScriptedLink>,
}

struct ScriptedLink {
    socket: BufReader<TcpStream>,
    parser: redis::Parser,
    /// The arguments of `PSYNC`.
    request: String,
    offset: usize,
}

impl ScriptedRedis {
    fn new() -> Self {
        Self::answering(encode_commands(DEFAULTS), b"-NOPERM\r\n".into())
    }

    fn answering(config_get: Vec<u8>, module_list: Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port();
        let (sender, links) = mpsc::channel();
        let serve = move |socket: TcpStream| {
            socket.set_read_timeout(Some(TIMEOUT)).unwrap();
            let (socket, parser) = (BufReader::new(socket), redis::Parser::new());
            let mut link = ScriptedLink { socket, parser, request: String::new(), offset: 0 };
            while let Some(command) = link.next_command() {
                link.write(match command.split(' ').next().unwrap() {
                    "PSYNC" => {
                        link.request = command;
                        return drop(sender.send(link));
                    }
                    "REPLCONF" => b"+OK\r\n",
                    "CONFIG" => &config_get,
                    "MODULE" => &module_list,
                    _ => b"-ERR unknown command\r\n",
                });
            }
        };
        thread::spawn(move || {
            for socket in listener.incoming() {
                let serve = serve.clone();
                thread::spawn(move || serve(socket.unwrap()));
            }
        });
        Self { port, links }
    }

    fn flags<'a>(&self, flags: &[&'a str], port: &'a str) -> Vec<&'a str> {
        [flags, &["--replicaof", "127.0.0.1", port]].concat()
    }

    fn start_follower(&self, flags: &[&str]) -> TestServer {
        let server = TestServer::new(&self.flags(flags, &self.port.to_string()));
        supervise(server.state.clone()).unwrap();
        server
    }

    /// Kills `server`, and starts it again as a follower.
    fn restart(&self, server: &TestServer, flags: &[&str]) -> TestServer {
        let restarted = server.restarted(&self.flags(flags, &self.port.to_string()));
        server.state.role.break_link(true);
        supervise(restarted.state.clone()).unwrap();
        restarted
    }

    fn next_link(&self) -> ScriptedLink {
        self.links.recv_timeout(TIMEOUT).unwrap()
    }

    fn full_sync(&self, rdb: &[u8]) -> ScriptedLink {
        let mut link = self.next_link();
        assert_eq!(link.request, "PSYNC ? -1");
        link.send_snapshot(rdb);
        link.apply("PING");
        link
    }

    fn resume(&self, broken: ScriptedLink) -> ScriptedLink {
        let offset = broken.offset;
        drop(broken);
        let mut link = self.next_link();
        assert_eq!(link.request, format!("PSYNC {ID} {}", offset + 1));
        link.write(format!("+CONTINUE {ID}\r\n").as_bytes());
        link.offset = offset;
        link
    }
}

impl ScriptedLink {
    fn write(&mut self, bytes: &[u8]) {
        self.socket.get_mut().write_all(bytes).unwrap();
    }

    fn next_command(&mut self) -> Option<String> {
        let request = self.parser.parse_value(&mut self.socket).ok()?;
        Some(Vec::<String>::from_redis_value(request).ok()?.join(" "))
    }

    fn send_snapshot(&mut self, rdb: &[u8]) {
        self.offset = 1_000;
        let start = format!("\n+FULLRESYNC {ID} 1000\r\n\n\n$EOF:{ID}\r\n");
        self.write(&[start.as_bytes(), rdb, ID.as_bytes()].concat());
    }

    fn send(&mut self, bytes: &[u8]) {
        self.write(bytes);
        self.offset += bytes.len();
    }

    /// Sends commands, and waits for their ack.
    fn apply(&mut self, commands: &str) {
        use std::io::BufRead;
        self.send(&encode_commands(&format!("{commands}; REPLCONF GETACK *")));
        let offset = self.offset.to_string();
        let mut lines = (&mut self.socket).lines();
        assert!(lines.any(|line| line.unwrap() == offset));
    }
}

fn info(server: &TestServer, field: &str) -> String {
    let info: redis::InfoDict = server.call(cmd("INFO").arg("replication")).unwrap();
    info.get(field).unwrap_or_default()
}

fn rdb_after(commands: &str) -> Vec<u8> {
    let redis = stand_in_for_redis();
    redis.run(commands);
    rdb_of(&redis)
}

#[test]
fn a_follower_has_the_bits_of_redis_across_a_break_and_a_kill() {
    let (redis, twin) = (ScriptedRedis::new(), stand_in_for_redis());
    let follower = redis.start_follower(&[]);
    assert!(follower.run("BF.EXISTS b 1").starts_with("-LOADING"));
    let mut client = twin.connect();
    client.run("BF.MADD b 1 2; CF.INSERT c ITEMS 1 2");
    let mut link = redis.full_sync(&rdb_of(&twin));
    let mut on_both = |link: &mut ScriptedLink, commands| {
        client.run(commands);
        link.apply(commands);
    };
    on_both(&mut link, "BF.ADD b 3; CF.DEL c 1; SELECT 2; CF.ADD c 1");
    assert_eq!(follower.contents(), twin.contents());
    assert_eq!(follower.run("BF.ADD b 4"), READ_ONLY);
    for (field, value) in
        [("slave_priority", "0"), ("replica_announced", "0"), ("master_replid", ID)]
    {
        assert_eq!(info(&follower, field), value);
    }

    // Half a transaction counts for nothing, and the database stays selected.
    link.write(&encode_commands("MULTI; CF.ADD c 1; SELECT 5"));
    link.socket.get_ref().shutdown(std::net::Shutdown::Write).unwrap();
    let mut link = redis.resume(link);
    on_both(&mut link, "MULTI; CF.ADD c 1; EXEC");
    for saves in ["PING", "SAVE"] {
        on_both(&mut link, "CF.ADD c 2");
        follower.run(saves);
        assert_eq!(follower.restarted(&[]).contents(), twin.contents());
    }
    link.send(&encode_commands("CF.ADD c 3"));
    wait_until(|| info(&follower, "slave_repl_offset") == link.offset.to_string());
    let restarted = {
        follower.run("SAVE");
        redis.restart(&follower, &[])
    };
    let mut link = redis.resume(link);
    link.apply("CF.ADD c 4");
    client.run("CF.ADD c 3; CF.ADD c 4");
    assert_eq!(restarted.contents(), twin.contents());
}

#[test]
fn an_expired_filter_is_hidden_until_redis_decides() {
    let redis = ScriptedRedis::new();
    let follower = redis.start_follower(WRITABLE);
    let mut link = redis.full_sync(&rdb_after("BF.ADD f a"));
    link.apply("PEXPIREAT f 5; BF.ADD f b");
    follower.wait(1_000);
    assert_eq!(follower.run("EXISTS f"), ":0");
    assert!(follower.run("BF.ADD f c").starts_with("-TRYAGAIN"));
    link.apply("PERSIST f");
    assert_eq!(follower.run("BF.MEXISTS f a b"), "*2 :1 :1");
}

#[test]
fn new_filters_get_the_defaults_of_redis() {
    let module =
        b"*1\r\n*6\r\n+name\r\n+bf\r\n+ver\r\n:20612\r\n+args\r\n*2\r\n+INITIAL_SIZE\r\n+8\r\n";
    for (config_get, module_list, expected) in [
        (
            encode_commands(&DEFAULTS.replace("size 100 ", "size 7 ")),
            &b""[..],
            "learned *1 :7 *1 :7 *1 :144",
        ),
        (b"*0\r\n".into(), module, "learned *1 :8 *1 :8 *1 :120"),
        (b"-NOPERM\r\n".into(), b"-NOPERM\r\n", "assumed *1 :9 *1 :9 *1 :144"),
    ] {
        let redis = ScriptedRedis::answering(config_get, module_list.into());
        let follower = redis.start_follower(&[WRITABLE, &["--bf-initial-size", "9"]].concat());
        let mut link = redis.full_sync(&rdb_with(&[]));
        link.apply("BF.ADD f a; BF.RESERVE lax 0.9 80");
        follower.run("BF.ADD own a");
        let sizes = follower.run("BF.INFO f CAPACITY; BF.INFO own CAPACITY; BF.INFO lax SIZE");
        assert_eq!(format!("{} {sizes}", info(&follower, "redis_defaults")), expected);
    }
}

#[test]
fn a_cuckoo_filter_that_is_loaded_in_chunks_answers_errors_until_it_is_fetched_whole() {
    let twin = stand_in_for_redis();
    twin.run("CF.INSERT c CAPACITY 4 ITEMS a");
    let (_, header): (i64, Vec<u8>) = twin.call(cmd("CF.SCANDUMP").arg("c").arg(0)).unwrap();
    let redis = ScriptedRedis::new();
    let follower = redis.start_follower(&[]);
    let mut link = redis.full_sync(&rdb_with(&[]));
    link.send(&cmd("CF.LOADCHUNK").arg("c").arg(1).arg(header).get_packed_command());
    wait_until(|| follower.run("EXISTS c") == ":1");
    assert!(follower.run("CF.EXISTS c a").starts_with('-'));
    let mut half_loaded = rdb_of(&twin);
    let end_of_slots = half_loaded.len() - 10;
    half_loaded[end_of_slots - 4..end_of_slots].fill(0);
    let _link = redis.full_sync(&half_loaded);
    assert!(follower.run("CF.EXISTS c a").starts_with('-'));
    assert_eq!(info(&follower, "redis_unfetched_filters"), "1");
    let _link = redis.full_sync(&rdb_of(&twin));
    assert_eq!(follower.run("CF.EXISTS c a"), ":1");
    assert_eq!(info(&follower, "redis_unfetched_filters"), "0");
}

#[test]
fn a_snapshot_that_fails_changes_nothing_and_commands_may_exceed_maxmemory() {
    let redis = ScriptedRedis::new();
    let follower = redis.start_follower(&["--maxmemory", "1mb"]);
    let mut link = redis.full_sync(&rdb_after("BF.ADD f a"));
    link.apply("BF.RESERVE g 0.01 500000; BF.RESERVE h 0.01 500000; BF.ADD h a");
    drop(link);
    let mut link = redis.next_link();
    let rdb = rdb_after("BF.RESERVE huge 0.01 1000000");
    link.send_snapshot(&rdb[..200]);
    wait_until(|| info(&follower, "master_link_error").contains("maxmemory"));
    assert_eq!(follower.run("BF.EXISTS f a; BF.EXISTS h a; EXISTS huge"), ":1 :1 :0");
}

#[test]
fn a_writable_follower_takes_only_adds_to_scaling_filters() {
    let redis = ScriptedRedis::new();
    let follower = redis.start_follower(&[WRITABLE, &["--min-replicas-to-write", "1"]].concat());
    let mut link =
        redis.full_sync(&rdb_after("BF.ADD f a; BF.RESERVE fixed 0.01 9 NONSCALING; CF.ADD c a"));
    for command in [
        "BF.ADD fixed x",
        "BF.INSERT new NONSCALING ITEMS x",
        "BF.RESERVE new 0.01 9 WINDOW 5",
        "CF.ADD c x",
        "DEL f",
        "BF.CLEAR f",
        "EXPIRE f 1",
        "FLUSHALL",
    ] {
        assert!(follower.run(command).starts_with("-READONLY"), "{command}");
    }
    let scattered = follower.run(&["BF.ADD fixed x; BF.ADD c x"; 8].join("; "));
    assert!(!scattered.contains(":1"), "{scattered}");
    assert_eq!(info(&follower, "redis_own_writes"), "0");

    let adds =
        "BF.ADD f b; BF.RESERVE both 0.001 2; MULTI; BF.MADD both a; EXEC; BF.INSERT new ITEMS a";
    assert_eq!(follower.run(adds), ":1 +OK +OK +QUEUED *1 *1 :1 *1 :1");
    let script = "redis.call('BF.ADD', 'f', 'c') return redis.call('DEL', 'f')";
    let error = follower.call::<()>(cmd("EVAL").arg(script).arg(0)).unwrap_err();
    assert!(error.contains("READONLY"), "{error}");
    link.apply("BF.ADD f d; BF.RESERVE both 0.01 1 NONSCALING; BF.MADD both b c");
    assert_eq!(
        follower.run("BF.MEXISTS f a b c d; BF.MEXISTS both a b c"),
        "*4 :1 :1 :1 :1 *3 :1 :1 :1"
    );
    assert_eq!(
        follower.run("CONFIG SET replica-read-only yes; BF.ADD f e"),
        format!("+OK {READ_ONLY}")
    );
}

#[test]
fn own_adds_outlast_a_kill_and_are_never_discarded_for_a_snapshot() {
    for saves in ["PING", "SAVE"] {
        let redis = ScriptedRedis::new();
        let follower = redis.start_follower(WRITABLE);
        let link = redis.full_sync(&rdb_after("BF.ADD f a"));
        follower.run(&format!("BF.ADD f own; {saves}"));
        let follower = redis.restart(&follower, WRITABLE);
        assert_eq!(follower.run("BF.ADD f more"), ":1");
        assert_eq!(info(&follower, "slave_priority"), "0");
        drop(link);
        let mut link = redis.next_link();
        assert!(link.request.starts_with(&format!("PSYNC {ID}")));
        link.send_snapshot(&rdb_after("BF.ADD g a"));
        wait_until(|| info(&follower, "master_link_error").contains("would discard the writes"));
        assert_eq!(follower.run("BF.MEXISTS f a own more; EXISTS g"), "*3 :1 :1 :1 :0");
    }
}

#[test]
fn an_add_during_the_transfer_of_a_snapshot_is_kept() {
    let redis = ScriptedRedis::new();
    let follower = redis.start_follower(WRITABLE);
    drop(redis.full_sync(&rdb_after("BF.ADD f a")));
    let (mut link, rdb) = (redis.next_link(), rdb_after("BF.ADD g a"));
    link.write(format!("+FULLRESYNC {ID} 5\r\n${}\r\n", rdb.len()).as_bytes());
    link.write(&rdb[..20]);
    wait_until(|| info(&follower, "master_sync_read_bytes") == "20");
    assert_eq!(info(&follower, "master_sync_total_bytes"), rdb.len().to_string());
    assert_eq!(follower.run("BF.ADD f own"), ":1");
    link.write(&rdb[20..]);
    redis.next_link().send_snapshot(&rdb);
    wait_until(|| info(&follower, "master_link_error").contains("would discard the writes"));
    assert_eq!(follower.run("BF.EXISTS f own"), ":1");
}

#[test]
fn a_key_that_both_servers_have_filled_differently_stops_the_following() {
    for command in ["CF.ADD own b", "RENAMENX f own", "SELECT 1; BF.ADD own b; MOVE own 0"] {
        let redis = ScriptedRedis::new();
        let follower = redis.start_follower(WRITABLE);
        let mut link = redis.full_sync(&rdb_after("BF.ADD f a"));
        follower.run("BF.ADD own a1");
        link.send(&encode_commands(command));
        wait_until(|| info(&follower, "master_link_error").contains("another filter at its key"));
        let follower = redis.restart(&follower, WRITABLE);
        wait_until(|| info(&follower, "master_link_error").contains("lacks some of its changes"));
        assert_eq!(follower.run("BF.EXISTS own a1"), ":1");
    }
}

#[test]
fn a_server_that_has_taken_writes_as_a_primary_stays_one() {
    let redis = ScriptedRedis::new();
    let replica_of = format!("REPLICAOF 127.0.0.1 {}", redis.port);
    let server = redis.start_follower(&[]);
    let _link = redis.full_sync(&rdb_after("BF.ADD f a"));
    // Without a write of its own, it may start over.
    server.run(&format!("REPLICAOF NO ONE; {replica_of}"));
    let _link = redis.full_sync(&rdb_after("BF.ADD f b"));
    assert_eq!(server.run("REPLICAOF NO ONE; CF.ADD c a"), "+OK :1");

    let server = redis.restart(&server, &[]);
    wait_until(|| info(&server, "role") == "master");
    assert_eq!(server.run("BF.MEXISTS f a b; CF.EXISTS c a"), "*2 :0 :1 :1");
    server.run(&format!("FLUSHALL; {replica_of}"));
    let _link = redis.full_sync(&rdb_after("BF.ADD f c"));
    assert_eq!(info(&server, "redis_own_writes"), "0");
}

#[test]
fn a_command_that_was_passed_over_does_not_come_again_after_a_kill() {
    let redis = ScriptedRedis::new();
    let follower = redis.start_follower(WRITABLE);
    let mut link = redis.full_sync(&rdb_with(&[]));
    link.apply("DEL f");
    follower.run("BF.ADD f own");
    let follower = redis.restart(&follower, WRITABLE);
    redis.resume(link).apply("PING");
    assert_eq!(follower.run("BF.EXISTS f own"), ":1");
}

#[test]
fn own_adds_are_given_up_for_another_mayhold_only_after_a_promotion() {
    let redis = ScriptedRedis::new();
    let follower = redis.start_follower(WRITABLE);
    let _link = redis.full_sync(&rdb_with(&[]));
    let replica_of = format!("REPLICAOF 127.0.0.1 {}", TestServer::new(&[]).listen());
    follower.run(&format!("BF.ADD f own; {replica_of}"));
    wait_until(|| info(&follower, "master_link_error").contains("would discard the writes"));
    assert_eq!(follower.run("BF.EXISTS f own"), ":1");
    follower.run(&format!("REPLICAOF NO ONE; {replica_of}"));
    wait_until(|| follower.run("EXISTS f") == ":0");
    assert_eq!(info(&follower, "slave_priority"), "100");
}
