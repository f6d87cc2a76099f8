//! Primaries and replicas. `tests/clients` adds Sentinel.

use std::collections::BTreeMap;
use std::fs;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::ops::Range;

use nix::sys::signal::Signal;
use redis::Value;
use tempfile::TempDir;

use crate::proxy::Proxy;
use crate::support::{Server, wait_until, words};

const NO_FILES: &[&str] = &["--appendonly", "no", "--save", ""];

fn replica_of(port: u16, flags: &[&str]) -> Server {
    Server::start(&[&["--replicaof", "127.0.0.1", &port.to_string()], flags].concat())
}

fn add(server: &Server, key: &str, items: Range<u64>) {
    redis::cmd("BF.MADD").arg(key).arg(Vec::from_iter(items)).exec(&mut server.redis()).unwrap();
}

/// Every key, with its expiry and its whole state.
fn contents(server: &Server) -> BTreeMap<(u8, String), (i64, u64)> {
    let mut connection = server.redis();
    let mut contents = BTreeMap::new();
    for db in 0..2 {
        words(&format!("SELECT {db}")).exec(&mut connection).unwrap();
        for key in words("KEYS *").query::<Vec<String>>(&mut connection).unwrap() {
            let (deadline, dump): (i64, Vec<u8>) = redis::pipe()
                .pexpire_time(&key)
                .cmd("DUMP")
                .arg(&key)
                .query(&mut connection)
                .unwrap();
            contents.insert((db, key), (deadline, xxhash_rust::xxh3::xxh3_64(&dump)));
        }
    }
    contents
}

#[track_caller]
fn assert_converges(primary: &Server, replica: &Server) {
    let position =
        |server: &Server| (server.info_text("master_replid"), server.info("master_repl_offset"));
    wait_until(|| {
        replica.info_text("master_link_status") == "up" && position(replica) == position(primary)
    });
    assert_eq!(contents(replica), contents(primary));
}

/// The numbers of full syncs and of partial syncs.
fn syncs(primary: &Server) -> (u64, u64) {
    (primary.info("sync_full"), primary.info("sync_partial_ok"))
}

fn random_command(random: &mut fastrand::Rng) -> String {
    let key = random.u8(..8);
    let other = random.u8(..8);
    let item = random.u32(..);
    let items =
        Vec::from_iter((0..random.usize(1..400)).map(|_| random.u32(..100_000).to_string()))
            .join(" ");
    match random.u8(..24) {
        0 => format!("BF.RESERVE {key} 0.001 {}", random.choice([10, 300_000]).unwrap()),
        1 => format!("BF.RESERVE {key} 0.01 100 WINDOW 86400"),
        2 => format!("BF.RESERVE {key} 0.01 500 NONSCALING"),
        3 => format!("DEL {key}"),
        4 => format!("RENAME {key} {other}"),
        5 => format!("COPY {key} {other} DB {} REPLACE", item % 2),
        6 => format!("BF.MERGE {key} {other}"),
        7 => format!("BF.CLEAR {key}"),
        8 => format!("EXPIRE {key} {}", random.choice([0, 86_400]).unwrap()),
        9 => format!("PERSIST {key}"),
        10 => format!("SELECT {}", item % 2),
        11 => format!("CONFIG SET bf-layout {}", random.choice(["native", "redisbloom"]).unwrap()),
        12 => format!("EVAL redis.call('bf.add',{key},{item})redis.call('rename',{key},{other}) 0"),
        13 if item.is_multiple_of(8) => random.choice(["FLUSHDB", "BGSAVE"]).unwrap().into(),
        _ => format!("BF.MADD {key} {items}"),
    }
}

fn run_random(pipelines: usize, random: &mut fastrand::Rng, connection: &mut redis::Connection) {
    for _ in 0..pipelines {
        let mut commands = redis::pipe();
        (0..random.u8(1..4)).for_each(|_| _ = commands.add_command(words(&random_command(random))));
        if random.bool() {
            commands.atomic();
        }
        // Many commands fail because a key is missing or exists already, which is fine.
        assert!(!commands.query::<Value>(connection).is_err_and(|error| error.is_io_error()));
    }
}

#[test]
fn random_commands_and_broken_links_end_the_same_on_both_sides() {
    for (seed, flags) in [(1, &[][..]), (2, NO_FILES)] {
        let mut random = fastrand::Rng::with_seed(seed);
        let directory = TempDir::new().unwrap();
        let primary = Server::start(&[flags, &["--repl-backlog-size", "200kb"]].concat());
        let proxy = Proxy::to(primary.port);
        let replica_flags = [
            "--bf-initial-size",
            "7",
            "--bf-hash-seed",
            "9",
            "--replicaof",
            "127.0.0.1",
            &proxy.port.to_string(),
        ];
        let mut replica = Server::start_in(directory.path(), &replica_flags);
        let mut connection = primary.redis();
        for round in 0..12 {
            // The number of commands sent while waiting depends on timing. They get a generator of
            // their own, so that the other commands are the same in every run.
            let mut waiting_random = random.fork();
            match round % 4 {
                0 => proxy.break_after(random.u64(..20_000)),
                1 => proxy.break_now(),
                2 => {
                    drop(replica);
                    replica = Server::start_in(directory.path(), &replica_flags);
                }
                _ => _ = words("CLIENT KILL TYPE replica").exec(&mut connection),
            }
            // The long break outlasts the backlog. The commands go on while the link recovers.
            run_random(if round % 4 == 1 { 150 } else { 5 }, &mut random, &mut connection);
            proxy.restore();
            wait_until(|| {
                run_random(2, &mut waiting_random, &mut connection);
                replica.info_text("master_link_status") == "up"
            });
            run_random(20, &mut random, &mut connection);
            assert_converges(&primary, &replica);
        }
        assert!(syncs(&primary).0 > 4 && syncs(&primary).1 > 0, "{:?}", syncs(&primary));
        assert!(!replica.log().contains("cannot be applied"), "{}", replica.log());
        // The replica has logged everything that it has acked, so a kill loses none of it.
        assert_eq!(
            redis::pipe()
                .cmd("BF.ADD")
                .arg("last")
                .arg(1)
                .cmd("WAIT")
                .arg(1)
                .arg(0)
                .query(&mut connection),
            Ok((1, 1))
        );
        drop(replica);
        assert_eq!(
            contents(&Server::start_in(directory.path(), &[])),
            contents(&primary),
            "seed {seed}"
        );
    }
}

#[test]
fn a_short_break_resumes_and_an_interrupted_sync_leaves_the_earlier_data() {
    let primary = Server::start(&["--repl-backlog-size", "1mb"]);
    let directory = TempDir::new().unwrap();
    let proxy = Proxy::to(primary.port);
    let replica =
        Server::start_in(directory.path(), &["--replicaof", "127.0.0.1", &proxy.port.to_string()]);
    assert_converges(&primary, &replica);
    proxy.break_now();
    add(&primary, "f", 0..1_000);
    proxy.restore();
    assert_converges(&primary, &replica);
    assert_eq!(syncs(&primary), (1, 1));

    let earlier = contents(&replica);
    proxy.break_now();
    wait_until(|| primary.info("connected_slaves") == 0);
    add(&primary, "f", 1_000..300_000);
    proxy.break_after(300_000);
    wait_until(|| proxy.is_broken() && !directory.path().join("mayhold.incoming").exists());
    assert_eq!((contents(&replica), syncs(&primary)), (earlier.clone(), (2, 1)));
    drop(replica);
    assert_eq!(contents(&Server::start_in(directory.path(), &[])), earlier);
}

#[test]
fn a_stuck_replica_is_dropped_and_stalls_nobody() {
    let primary = Server::start(
        &[NO_FILES, &["--repl-backlog-size", "1mb", "--repl-buffer-limit", "2mb"]].concat(),
    );
    let replica = replica_of(primary.port, NO_FILES);
    assert_converges(&primary, &replica);
    replica.freeze();
    let mut next = 0;
    wait_until(|| {
        add(&primary, "f", next..next + 50_000);
        next += 50_000;
        assert!(primary.info("mem_replication_backlog") < 3 << 20);
        primary.log().contains("further behind than repl-buffer-limit")
    });
    replica.signal(Signal::SIGCONT);
    assert_converges(&primary, &replica);
}

#[test]
fn wait_counts_the_replicas_that_have_the_clients_writes() {
    let primary =
        Server::start(&["--min-replicas-to-write", "1", "--min-replicas-max-lag", "3600"]);
    let mut client = primary.connect();
    assert_eq!(client.ask("BF.ADD f a"), "-NOREPLICAS Not enough good replicas to write.");
    let replica = replica_of(primary.port, &[]);
    assert_eq!(
        [
            client.ask("WAIT 1 0"),
            client.ask("BF.ADD f a"),
            client.ask("WAIT 1 0"),
            client.ask("WAIT 2 1")
        ],
        [":1"; 4]
    );
    assert_eq!(replica.connect().ask("BF.EXISTS f a"), ":1");
    assert!(replica.connect().ask("BF.ADD f b").starts_with("-READONLY"));

    replica.freeze();

    // An add that answers 0 depends on another client's add, so WAIT must wait for that one.
    assert_eq!(primary.connect().ask("BF.ADD f b"), ":1");
    client.send("BF.ADD f b\r\nWAIT 1 1\r\nWAIT 1 0\r\nPING\r\n");
    client.expect(":0\r\n:0\r\n");
    let mut disconnecting = primary.connect();
    disconnecting.send("WAIT 2 0\r\n");
    wait_until(|| primary.info("blocked_clients") == 2);
    drop(disconnecting);
    wait_until(|| primary.info("blocked_clients") == 1);
    replica.signal(Signal::SIGCONT);
    client.expect(":1\r\n+PONG\r\n");
}

#[test]
fn a_former_primary_converges_and_restarts_in_its_new_role() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("node.conf");
    fs::write(&file, format!("# Mine.\ndir {:?}\n", directory.path().join("data"))).unwrap();
    let start =
        || Server::start_with(|command| _ = command.arg(&file).env("MAYHOLD_MASTERAUTH", "sesame"));
    let former = start();
    let successor = replica_of(former.port, &[]);
    add(&former, "f", 0..1_000);
    assert_converges(&former, &successor);
    assert_eq!(successor.connect().ask("REPLICAOF NO ONE"), "+OK");
    assert_ne!(successor.info_text("master_replid"), former.info_text("master_replid"));
    add(&former, "lost", 0..10);
    add(&successor, "f", 1_000..2_000);

    let mut client = former.connect();
    client.send(format!(
        "MULTI\r\nSLAVEOF 127.0.0.1 {}\r\nCONFIG REWRITE\r\nCLIENT KILL TYPE pubsub\r\nEXEC\r\n",
        successor.port
    ));
    client.expect("+OK\r\n+QUEUED\r\n+QUEUED\r\n+QUEUED\r\n*3\r\n+OK\r\n+OK\r\n:0\r\n");
    assert_converges(&successor, &former);
    drop(former);
    let text = fs::read_to_string(&file).unwrap();
    assert!(text.starts_with("# Mine.\n") && !text.contains("sesame"), "{text}");
    add(&successor, "g", 0..10);
    let former = start();
    assert_converges(&successor, &former);

    let mut client = former.connect();
    assert_eq!([client.ask("REPLICAOF NO ONE"), client.ask("CONFIG REWRITE")], ["+OK"; 2]);
    drop(former);
    assert_eq!(start().info_text("role"), "master");
}

#[test]
fn a_primary_that_stops_hands_over_everything_first() {
    let mut primary = Server::start(NO_FILES);
    let replica = replica_of(primary.port, &[]);
    assert_eq!(primary.connect().ask("WAIT 1 0"), ":1");
    replica.freeze();
    add(&primary, "f", 0..1_000_000);
    let expected = contents(&primary);
    primary.signal(Signal::SIGTERM);
    wait_until(|| primary.log().contains("shutting down"));
    replica.signal(Signal::SIGCONT);
    assert!(primary.wait().success());
    assert_eq!(contents(&replica), expected);
}

#[test]
fn what_cannot_be_followed_is_named() {
    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let web_port = web.local_addr().unwrap().port();
    std::thread::spawn(move || {
        for mut stream in web.incoming().flatten() {
            let _ = stream
                .read(&mut [0; 100])
                .and_then(|_| stream.write_all(b"HTTP/1.1 400 Bad Request\r\n"));
        }
    });
    let server = Server::start(&[]);
    let mut client = server.connect();
    let refusal = client.ask(&format!("REPLICAOF 127.0.0.1 {}", server.port));
    assert!(refusal.starts_with("-ERR cannot follow") && refusal.contains("this very server"));
    assert_eq!(client.ask("CONFIG SET requirepass sesame"), "+OK");
    assert!(
        client.ask(&format!("REPLICAOF 127.0.0.1 {}", server.port)).contains("this very server")
    );
    assert_eq!(client.ask("BF.ADD f a"), ":1");

    let guarded = Server::start(&["--requirepass", "sesame"]);
    let replica = replica_of(web_port, &[]);
    let complains_of = |cause| {
        wait_until(|| {
            replica.info_text("master_link_error").contains(cause) && replica.log().contains(cause)
        })
    };
    complains_of("check the port");
    let mut client = replica.connect();
    let chained = replica_of(replica.port, &[]);
    wait_until(|| chained.info_text("master_link_error").contains("follow its primary"));
    assert_eq!(client.ask(&format!("REPLICAOF 127.0.0.1 {}", guarded.port)), "+OK");
    complains_of("set masterauth");
    client.ask("CONFIG SET masterauth wrong");
    complains_of("does not accept masterauth");
    client.ask("CONFIG SET masterauth sesame");
    wait_until(|| client.ask("DBSIZE") == ":0");
    assert!(!replica.log().contains("sesame"));
}

#[test]
fn an_offset_from_an_earlier_history_is_not_offered_to_sentinel() {
    let earlier = Server::start(&[]);
    let later = Server::start(&[]);
    let replica = replica_of(earlier.port, &[]);
    let proxy = Proxy::to(later.port);
    assert_converges(&earlier, &replica);
    [&earlier, &later].into_iter().for_each(|server| add(server, "f", 0..10_000));
    assert_converges(&earlier, &replica);
    assert!(replica.info("slave_repl_offset") > 0);
    proxy.break_after(1_000);
    replica.connect().ask(&format!("REPLICAOF 127.0.0.1 {}", proxy.port));
    wait_until(|| replica.info("slave_repl_offset") == 0);
    assert_eq!(contents(&replica), contents(&earlier));
}
