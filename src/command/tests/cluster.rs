//! `CLUSTER`, and the commands that differ in cluster mode.

use std::collections::HashSet;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::*;
use crate::config::Config;
use crate::testing::cluster::*;
use crate::topology::Address;

fn text(server: &TestServer, subcommand: &str) -> String {
    server.call(cmd("CLUSTER").arg(subcommand)).unwrap()
}

fn listed_ids(server: &TestServer) -> String {
    Vec::from_iter(text(server, "NODES").lines().map(|line| &line[..2])).join(" ")
}

fn change_address(server: &TestServer, id: &str, change: impl FnOnce(&mut Address)) {
    change_topology(server, |topology| {
        change(&mut topology.shards.get_mut(&id[..1]).unwrap().nodes.get_mut(id).unwrap().address)
    });
}

#[test]
fn outside_cluster_mode_every_request_gets_one_error() {
    let server = TestServer::new(&[]);
    let refusal = "-ERR This instance has cluster support disabled";
    let names = all_subcommands().chain(["nope", "meet"]);
    for request in names.flat_map(|name| ["", " 1", " 1 1"].map(|rest| format!("{name}{rest}"))) {
        assert_eq!(server.run(&format!("CLUSTER {request}")), refusal, "{request}");
    }
    assert_eq!(server.run("READONLY; READWRITE; ASKING"), [refusal; 3].join(" "));
    assert_eq!(server.run("MULTI; CLUSTER NOPE; EXEC"), format!("+OK +QUEUED *1 {refusal}"));
    assert!(server.run("HELLO").contains("mode $10 standalone"));
    assert!(!server.run("COMMAND").contains("request_policy"));
}

fn all_subcommands() -> impl Iterator<Item = &'static str> {
    let cluster = crate::command::table::find_command(b"cluster").unwrap();
    cluster.subcommands.iter().map(|subcommand| subcommand.short_name())
}

#[test]
fn rules_can_name_each_subcommand() {
    let server = TestServer::new(ONE_NODE);
    server.run("ACL SETUSER some on nopass +cluster|keyslot +cluster|meet");
    server.run("ACL SETUSER most on nopass +cluster -cluster|keyslot");
    for (user, request, reply) in [
        ("some", "KEYSLOT b", ":3300"),
        ("some", "MEET a 1", "-ERR mayhold's nodes join"),
        ("some", "NODES", "-NOPERM"),
        ("most", "KEYSLOT b", "-NOPERM"),
        ("most", "MYID", "$40"),
    ] {
        let replies = server.run(&format!("AUTH {user} x; CLUSTER {request}"));
        assert!(replies.starts_with(&format!("+OK {reply}")), "{user} {request}: {replies}");
    }
}

#[test]
fn one_node_owns_all_slots_at_the_address_that_the_client_used() {
    let server = TestServer::new(ONE_NODE);
    let id = text(&server, "MYID");
    let slots = format!("*1 *3 :0 :16383 *4 $9 127.0.0.1 :6379 $40 {id}");
    assert_eq!(server.run("CLUSTER SLOTS"), format!("{slots} *0"));
    assert!(server.run("HELLO 3; CLUSTER SLOTS").ends_with(&format!("{slots} %0")));
    let line = format!("{id} 127.0.0.1:6379@0 myself,master - 0 0 1 connected 0-16383\n");
    assert_eq!(text(&server, "NODES"), line);
    assert!(server.run("HELLO 3; CLUSTER NODES").contains(&format!("=102 txt:{id}")));
    assert_eq!(text(&server.restarted(ONE_NODE), "MYID"), id);
    assert!(server.run("HELLO").contains("mode $7 cluster"));
    assert!(server.run("INFO server").contains("redis_mode:cluster"));
    assert_eq!(info_field(&server, "cluster_enabled"), 1);

    let announce = ["--cluster-announce-ip", "::1", "--cluster-announce-port", "7"];
    assert!(
        text(&server.restarted(&[ONE_NODE, &announce].concat()), "NODES").contains(" ::1:7@0 ")
    );
}

#[test]
fn slots_name_only_replicas_that_can_serve() {
    let server = joined_node("a1");
    let [a1, a2, b1] = ["a1", "a2", "b1"].map(|id| format!("*4 $2 {id} :7000 $2 {id} *0"));
    assert_eq!(
        server.run("CLUSTER SLOTS"),
        format!("*3 *4 :0 :5999 {a1} {a2} *3 :6000 :16382 {b1} *4 :16383 :16383 {a1} {a2}")
    );
    ["a2", "b1"].into_iter().for_each(|id| set_absent(&server, id));
    assert_eq!(
        server.run("CLUSTER SLOTS"),
        format!("*3 *3 :0 :5999 {a1} *3 :6000 :16382 {b1} *3 :16383 :16383 {a1}")
    );
}

#[test]
fn nodes_leave_out_those_that_would_hang_or_slow_a_client() {
    let server = joined_node("a1");
    set_absent(&server, "b1");
    let replica = "a2 a2:7000@0 slave a1 0 0 4 connected";
    assert_eq!(
        Vec::from_iter(text(&server, "NODES").lines()),
        [
            "a1 a1:7000@0 myself,master - 0 0 4 connected 0-5999 16383",
            replica,
            "b1 b1:7000@0 master,fail - 0 0 4 disconnected 6000-16382"
        ]
    );
    converse(
        &server,
        &[
            ("CLUSTER REPLICAS a1; CLUSTER SLAVES b1", &format!("*1 $37 {replica} *0")),
            ("CLUSTER REPLICAS a2", "-ERR The specified node is not a master"),
            ("CLUSTER REPLICAS c1", "-ERR Unknown node c1"),
            ("CLUSTER MYID; CLUSTER MYSHARDID", "$2 a1 $11 shard-of-a1"),
        ],
    );
    set_absent(&server, "a2");
    set_absent(&server, "a1");
    assert_eq!(listed_ids(&server), "a1 b1");
    assert!(text(&server, "NODES").contains("myself,master -"));
}

#[test]
fn a_dead_primary_is_listed_only_with_slots_and_at_an_address_of_its_own() {
    let server = joined_node("a3");
    set_absent(&server, "a1");
    assert_eq!(listed_ids(&server), "a1 a2 a3 b1");
    give_away(&server, "0-16383");
    assert_eq!(listed_ids(&server), "a3 b1");

    for (asked, listed) in [("a2", "a1 a2 b1"), ("a3", "a3 b1")] {
        let server = joined_node(asked);
        set_absent(&server, "a1");
        change_address(&server, "a3", |address| address.host = "a1".into());
        assert_eq!(listed_ids(&server), listed);
    }
}

#[test]
fn shards_show_the_health_of_every_node() {
    let server = joined_node("a1");
    set_absent(&server, "b1");
    let node = |id, role: &str, health: &str| {
        format!(
            "%7 $2 id $2 {id} $4 port :7000 $2 ip $2 {id} $8 endpoint $2 {id} $4 role ${} {role} \
             $18 replication-offset :0 $6 health ${} {health}",
            role.len(),
            health.len()
        )
    };
    let expected = [
        "*2 %2 $5 slots *4 :0 :5999 :16383 :16383 $5 nodes *3",
        &node("a1", "master", "online"),
        &node("a2", "replica", "online"),
        &node("a3", "replica", "loading"),
        "%2 $5 slots *2 :6000 :16382 $5 nodes *1",
        &node("b1", "master", "fail"),
    ]
    .join(" ");
    let mut client = server.connect();
    assert_eq!(client.run("CLUSTER SHARDS"), expected.replace("%7", "*14").replace("%2", "*4"));
    client.run("HELLO 3");
    assert_eq!(client.run("CLUSTER SHARDS"), expected);
}

#[test]
fn a_client_with_tls_is_given_the_ports_for_tls() {
    // A test client's local port is 1.
    for (tls_port, given) in [(1, 7443), (2, 7000)] {
        let server = joined_node("a1");
        let set_port = |config: &mut Config| {
            config.tls_port = tls_port;
            Ok::<_, ()>(())
        };
        server.state.reconfigure(set_port).unwrap();
        change_address(&server, "b1", |address| address.tls_port = 7443);
        assert!(text(&server, "NODES").contains(&format!("b1:{given}@0")));
        assert!(server.run("CLUSTER SLOTS").contains(&format!("b1 :{given}")));
        assert!(server.run("CLUSTER SHARDS").contains("port :7000 $8 tls-port :7443"));
        assert_eq!(server.run("GET foo"), format!("-MOVED 12182 b1:{given}"));
    }
}

#[test]
fn the_state_is_this_nodes_own() {
    let server = joined_node("a1");
    set_absent(&server, "b1");
    assert_eq!(
        text(&server, "INFO").replace("cluster_", "").replace("\r\n", " "),
        "state:ok slots_assigned:16384 slots_ok:6001 slots_pfail:0 slots_fail:10383 known_nodes:3 \
         size:2 current_epoch:9 my_epoch:4 "
    );
    server.clock.advance(TIMEOUT_MS);
    assert!(text(&server, "INFO").starts_with("cluster_state:fail\r\n"));
    assert!(text(&joined_node("a3"), "INFO").starts_with("cluster_state:ok\r\n"));
}

#[test]
fn a_node_that_has_not_joined_sends_clients_on() {
    let server = TestServer::new(NODE_FLAGS);
    for subcommand in ["SLOTS", "SHARDS", "NODES", "MYID", "MYSHARDID", "REPLICAS a1"] {
        let reply = server.run(&format!("CLUSTER {subcommand}"));
        assert_eq!(reply, "-CLUSTERDOWN This node has not joined its cluster yet");
    }
    assert!(text(&server, "INFO").starts_with("cluster_state:fail\r\ncluster_slots_assigned:0"));
    assert_eq!(server.run("CLUSTER KEYSLOT foo; CLUSTER COUNTKEYSINSLOT 1"), ":12182 :0");
}

#[test]
fn bad_requests_get_the_errors_of_redis() {
    let server = TestServer::new(ONE_NODE);
    for (request, error) in [
        ("CLUSTER FOO", "unknown subcommand 'FOO'. Try CLUSTER HELP."),
        ("CLUSTER SLOTS x", "wrong number of arguments for 'cluster|slots' command"),
        ("CLUSTER COUNTKEYSINSLOT 16384", "Invalid slot"),
        ("CLUSTER COUNTKEYSINSLOT -1", "Invalid slot"),
        ("CLUSTER GETKEYSINSLOT 16384 1", "Invalid slot or number of keys"),
        ("CLUSTER GETKEYSINSLOT 1 -1", "Invalid slot or number of keys"),
        ("CLUSTER GETKEYSINSLOT 16384 x", "value is not an integer or out of range"),
        ("SELECT 1", "SELECT is not allowed in cluster mode"),
        ("SELECT -1", "SELECT is not allowed in cluster mode"),
        ("MOVE b 0", "MOVE is not allowed in cluster mode"),
        ("SWAPDB 0 0", "SWAPDB is not allowed in cluster mode"),
        ("COPY b {b}c DB 1", "DB index is out of range"),
        ("REPLICAOF NO ONE", "REPLICAOF not allowed in cluster mode."),
        ("SLAVEOF localhost 1", "REPLICAOF not allowed in cluster mode."),
    ] {
        assert_eq!(server.run(request), format!("-ERR {error}"), "{request}");
    }
    for request in ["failover", "MEET a 1", "ADDSLOTS 1", "SETSLOT 1 NODE a", "RESET HARD"] {
        assert!(server.run(&format!("CLUSTER {request}")).contains("`mayhold cluster`"));
    }
    assert_eq!(server.run("SELECT 0; ASKING; SET b 1; COPY b {b}c DB 0"), "+OK +OK +OK :1");
    assert!(server.run("CLUSTER HELP").contains("+GETKEYSINSLOT slot count"));
}

#[test]
fn readonly_shows_in_the_clients_flags() {
    let mut client = TestServer::new(ONE_NODE).connect();
    for (commands, flags) in [("READONLY", "r"), ("READWRITE", "N"), ("READONLY; RESET", "N")] {
        assert!(
            client.run(&format!("{commands}; CLIENT INFO")).contains(&format!("flags={flags} "))
        );
    }
}

#[test]
fn tips_tell_clients_where_to_send_a_command() {
    let server = TestServer::new(ONE_NODE);
    let tips = "*2 $25 request_policy:all_shards $23 response_policy:agg_sum";
    assert!(server.run("COMMAND INFO dbsize").contains(tips));
    assert!(server.run("COMMAND INFO script").contains("request_policy:all_nodes"));
    assert!(!server.run("COMMAND INFO bf.add").contains("policy"));
}

#[test]
fn the_keys_of_a_slot_are_those_that_the_shard_owns_and_the_user_may_see() {
    let server = joined_node("a1");
    server.run("SET b 1; BF.ADD {b}own a; SET {b}old 1 PX 1; SET f 1");
    server.run("ACL SETUSER u on nopass +@all ~*own");
    server.clock.advance(2);
    let both = "CLUSTER COUNTKEYSINSLOT 3300; CLUSTER GETKEYSINSLOT 3300";
    assert!(server.run(&format!("{both} 9")).starts_with(":2 *2 "));
    assert!(server.run(&format!("{both} 1")).starts_with(":2 *1 "));
    assert_eq!(server.run(&format!("{both} 0")), ":2 *0");
    assert_eq!(server.run(&format!("AUTH u x; {both} 9")), "+OK :1 *1 $6 {b}own");
    assert_eq!(server.run(&format!("MULTI; {both} 0; EXEC")), "+OK +QUEUED +QUEUED *2 :2 *0");
    assert_eq!(
        server.run("EVAL \"return redis.call('cluster', 'countkeysinslot', 3300)\" 1 f"),
        ":2"
    );
    give_away(&server, "3300");
    assert_eq!(server.run(&format!("{both} 9")), ":0 *0");
}

#[test]
fn no_key_is_listed_twice_while_others_are_deleted() {
    const KEYS: usize = 40_000;
    let server = TestServer::new(&[ONE_NODE, &["--appendonly", "no"]].concat());
    let names = |prefix| (0..KEYS).map(move |number| format!("{prefix}{number}"));
    // A delete moves the newest entry of its table, which a walk has visited first, into the gap.
    server
        .run(&String::from_iter(names("f").chain(names("{b}")).map(|key| format!("SET {key} 1;"))));
    let kept = HashSet::<String>::from_iter(
        names("f").chain(names("{b}")).filter(|key| crate::slot::key_slot(key.as_bytes()) == 3300),
    );
    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = server.connect();
            for key in names("f").filter(|key| !kept.contains(key)) {
                client.run(&format!("DEL {key}"));
            }
            is_done.store(true, Relaxed);
        });
        loop {
            let keys: Vec<String> =
                server.call(cmd("CLUSTER").arg("GETKEYSINSLOT").arg(3300).arg(i64::MAX)).unwrap();
            assert_eq!(keys.len(), kept.len());
            assert!(HashSet::from_iter(keys) == kept);
            if is_done.load(Relaxed) {
                break;
            }
        }
    });
}

#[test]
fn reports_skip_the_keys_of_other_shards_once_the_node_has_joined() {
    let server = joined_node("a1");
    server.run(
        "BF.INSERT b CAPACITY 1 NONSCALING ITEMS a; BF.INSERT f CAPACITY 1 NONSCALING ITEMS a",
    );
    give_away(&server, "3300");
    assert_eq!(server.run("KEYS *"), "*1 $1 f");
    let top = server.run("MAYHOLD.TOP");
    assert!(top.starts_with("*1 ") && top.contains("key $1 f"), "{top}");
    let state = &server.state;
    let limits = state.growth_limits();
    let lines = state.risk_log.take_report(&state.store.keyspace, limits, state.reported_keys());
    assert!(lines.len() == 1 && lines[0].starts_with("the filter \"f\""), "{lines:?}");
    assert!(server.restarted(NODE_FLAGS).run("MAYHOLD.TOP").starts_with("*2 "));
}
