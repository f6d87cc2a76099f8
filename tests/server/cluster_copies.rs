//! `mayhold copy`, `compare`, `import`, `top`, `bench` and `backup` on all shards of a cluster.

use crate::mock_cluster::{MockCluster, slot_of};
use crate::relay::Action;
use crate::support::{REDISBLOOM, Server, fails, fill, succeeds, words};

const CLUSTER_MODE: &[&str] = &["--cluster-enabled", "yes"];
/// In the first, the second and the last third of the slots.
const KEYS: [&str; 3] = ["b", "c", "a"];

fn three_servers() -> [Server; 3] {
    [(); 3].map(|()| Server::start(CLUSTER_MODE))
}

/// Each has one of [`KEYS`].
fn filled_servers() -> [Server; 3] {
    let servers = three_servers();
    for (index, (server, key)) in servers.iter().zip(KEYS).enumerate() {
        fill(server, &[&format!("BF.INSERT {key} CAPACITY {} ITEMS x", 1_000 << index)]);
    }
    servers
}

fn healthy(servers: &[Server; 3]) -> MockCluster {
    MockCluster::start(&servers.each_ref(), |_, _, _| None)
}

fn keys_of(server: &Server) -> Vec<String> {
    let keys: Vec<Vec<u8>> = words("KEYS *").query(&mut server.redis()).unwrap();
    keys.iter().map(|key| String::from_utf8_lossy(key).into()).collect()
}

fn all_fail(cluster: &MockCluster, expected: &str) {
    let (url, to) = (cluster.url(1), Server::start(&[]));
    for start in
        [&["copy", &url, &to.url()], &["compare", &url, &to.url()], &["top", "--url", &url]]
    {
        fails(&[&start[..], &["--timeout", "1"]].concat(), &[expected]);
    }
}

#[test]
fn each_key_goes_from_its_shard_to_its_shard() {
    let (from_servers, to_servers) = (filled_servers(), three_servers());
    let (from, to) = (healthy(&from_servers), healthy(&to_servers));
    let (from, other_node, to) = (from.url(1), from.url(2), to.url(0));
    assert!(succeeds(&["copy", &from, &to]).starts_with("Copied 3 filters"));
    assert_eq!(to_servers.each_ref().map(keys_of), KEYS.map(|key| [key]));
    succeeds(&["compare", &from, &to]);
    fill(&from_servers[2], &["BF.ADD a late"]);
    fails(&["compare", &from, &to, "--wait", "0"], &["lacks members\n  \"a\""]);
    fails(&["copy", &from, &to], &["3 keys not copied: the destination has that key"]);
    fails(&["copy", &from, &other_node], &["the same database"]);
}

#[test]
fn other_databases_are_not_dropped_silently() {
    let (from, to) = (Server::start(&[]), Server::start(CLUSTER_MODE));
    fill(&from, &["BF.ADD f a", "SELECT 3", "BF.ADD g a"]);
    let (from, url) = (from.url(), to.url());
    fails(&["copy", &from, &url], &["1 filter in database 3", "A cluster has only database 0"]);
    let expected = ["not allowed in cluster mode", "\"g\" in database 3"];
    fails(&["copy", &from, &url, "--all-databases", "--replace"], &expected);
    succeeds(&["copy", &format!("{from}/3"), &url]);
    assert_eq!(to.connect().ask("DBSIZE"), ":2");
}

#[test]
fn a_key_is_found_once_whichever_way_its_slot_moves_during_the_scan() {
    for (source, target) in [(2, 0), (0, 2), (1, 0)] {
        for (walk, subcommand) in [("SCAN", "copy"), ("MAYHOLD.TOP", "top")] {
            let (servers, to) = (filled_servers(), Server::start(&[]));
            let mut clients = servers.each_ref().map(Server::redis);
            let key = KEYS[source];
            let mut payload = servers[source].dump(key);
            // The seed is visited first, and the others in the order of their slots.
            let cluster = MockCluster::start(&servers.each_ref(), move |layout, node, request| {
                let payload = payload.take_if(|_| node == 1 && request[0] == walk)?;
                words(&format!("RESTORE {key} 0")).arg(payload).exec(&mut clients[target]).unwrap();
                words(&format!("DEL {key}")).exec(&mut clients[source]).unwrap();
                layout.owners[slot_of(key)] = Some(target);
                None
            });
            if subcommand == "copy" {
                let report = succeeds(&["copy", &cluster.url(0), &to.url()]);
                assert!(report.starts_with("Copied 3 filters"), "{report}");
            } else {
                let table = succeeds(&["top", "--url", &cluster.url(0)]);
                let ranking = table.lines().filter_map(|line| line.rsplit(' ').next());
                assert_eq!(Vec::from_iter(ranking), ["KEY", "b", "c", "a"]);
            }
        }
    }
}

#[test]
fn slots_that_cannot_be_read_are_a_failure() {
    let servers = filled_servers();
    let cluster = healthy(&servers);
    cluster.layout.lock().unwrap().migrating = Some(7);
    all_fail(&cluster, "its slots are moving");
    cluster.layout.lock().unwrap().migrating = None;
    cluster.layout.lock().unwrap().owners[90..100].fill(None);
    all_fail(&cluster, "10 slots without an owner");

    let dead = MockCluster::start(&servers.each_ref(), |_, node, _| {
        (node == 0).then_some(Action::RunAndClose)
    });
    all_fail(&dead, "closed the connection");
    let cut_off = MockCluster::start(&servers.each_ref(), |_, node, words| {
        (node == 0 && words[0] == "TYPE").then(|| Action::Answer("-CLUSTERDOWN Down".into()))
    });
    all_fail(&cut_off, "CLUSTERDOWN");
}

/// Two nodes in front of `server`. One crashes after it has run the `count`th `command`.
fn crashing(server: &Server, command: &'static str, mut count: i32) -> MockCluster {
    MockCluster::start(&[server; 2], move |layout, node, words| {
        count -= i32::from(words[0] == command && words.len() > 1);
        (count == 0).then(|| {
            count = -1;
            layout.depose(node);
            Action::RunAndClose
        })
    })
}

#[test]
fn a_copy_that_meets_a_failover_on_either_side_ends_whole() {
    let keys = ["small", "{}large", "text", "bitmap"];
    let commands = ["RESTORE", "BF.LOADCHUNK", "BF.SCANDUMP", "SET", "SETRANGE", "RENAMENX"];
    for layout in [&[][..], REDISBLOOM] {
        let from = Server::start(layout);
        fill(&from, &["BF.ADD small a", "BF.INSERT {}large CAPACITY 4000000 ITEMS a"]);
        fill(&from, &["SET text a", "SETBIT bitmap 0 1", "SETBIT bitmap 40000000 1"]);
        for command in commands {
            let to = Server::start(CLUSTER_MODE);
            let count = if matches!(command, "RESTORE" | "SET") { 1 } else { 2 };
            let urls = [&from, &to].map(|server| crashing(server, command, count).url(0));
            let report = succeeds(&["copy", &urls[0], &urls[1], "--strings", "*"]);
            assert!(report.starts_with("Copied 2 filters and 2 strings"), "{command}: {report}");
            assert!(keys.iter().all(|key| to.dump(key) == from.dump(key)), "{command}");
            assert_eq!(keys_of(&to).len(), keys.len(), "{command}");
        }
    }
}

#[test]
fn a_repeated_write_does_not_take_another_value_for_its_own() {
    let (from, to) = (Server::start(&[]), Server::start(CLUSTER_MODE));
    fill(&from, &["BF.ADD f ours", "SET s ours"]);
    let mut client = to.redis();
    let mut rivals = vec![("SET", "SET s theirs"), ("RESTORE", "BF.ADD f theirs")];
    let cluster = MockCluster::start(&[&to; 2], move |_, _, request| {
        let (_, rival) = rivals.pop_if(|(command, _)| *command == request[0])?;
        words(rival).exec(&mut client).unwrap();
        Some(Action::Answer("-UNCONFIRMED It may be kept".into()))
    });
    let arguments = ["copy", &from.url(), &cluster.url(0), "--strings", "s"];
    fails(&arguments, &["2 keys not copied: the destination has that key"]);
}

#[test]
fn an_import_fills_each_shard_and_names_the_keys_of_other_databases() {
    let (servers, single) = (three_servers(), Server::start(&[]));
    let file = "tests/data/rdb/redis-8.8.rdb";
    succeeds(&["import", file, "--url", &single.url()]);
    fails(
        &["import", file, "--url", &healthy(&servers).url(0)],
        &["a cluster has only database 0"],
    );
    let keys = keys_of(&single);
    assert_eq!(servers.iter().flat_map(keys_of).count(), keys.len());
    for key in keys.into_iter().filter(|key| key.is_ascii()) {
        assert!(servers[slot_of(&key) * 3 / 16_384].dump(&key) == single.dump(&key), "{key}");
    }
}

#[test]
fn a_benchmark_loads_every_primary_and_leaves_nothing() {
    let servers = three_servers();
    let only = "--only=fill,scattered-check,script-pipeline,script-loop,cuckoo-delete,size-cuckoo";
    let url = healthy(&servers).url(0);
    let report = succeeds(&["bench", &url, "--items=30000", "--seconds=0.02", "--rounds=2", only]);
    assert!(report.contains("3 primaries") && report.contains("holds 30.0k items"), "{report}");
    for server in &servers {
        assert!(server.info("total_commands_processed") > 1_000);
        assert!(keys_of(server).is_empty());
    }
}

#[test]
fn a_backup_of_one_shard_says_so() {
    let directory = tempfile::TempDir::new().unwrap();
    let file = directory.path().join("backup").display().to_string();
    let server = Server::start(CLUSTER_MODE);
    assert!(!succeeds(&["backup", &file, "--url", &server.url()]).contains("Warning"));
    let cluster = MockCluster::start(&[&server; 2], |_, _, words| {
        (words[0] == "MAYHOLD.BACKUP").then_some(Action::PassRest)
    });
    let report = succeeds(&["backup", &file, "--url", &cluster.url(0)]);
    assert!(report.contains("has only its shard"), "{report}");
}
