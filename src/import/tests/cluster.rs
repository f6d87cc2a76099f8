//! Starts in cluster mode, on Redis's files and on our own.

use super::*;
use crate::persist::simulated::Crash;

const ONE_NODE: &[&str] = &["--cluster-enabled", "yes"];

fn rdb_after(commands: &str) -> Vec<u8> {
    let redis = stand_in_for_redis();
    redis.run(commands);
    rdb_of(&redis)
}

/// `myself` has the node's flags and its primary.
fn node_list(myself: &str, own_slots: &str, other_slots: &str) -> String {
    format!(
        "other 127.0.0.1:2@3,,tls-port=0 master - 0 1 2 connected {other_slots}\n\
         own 127.0.0.1:1@4,,tls-port=0 myself,{myself} 0 0 1 connected {own_slots}\n\
         vars currentEpoch 2 lastVoteEpoch 0\n"
    )
}

#[test]
fn only_a_node_that_had_all_slots_is_imported() {
    let rdb = rdb_after("BF.ADD f a");
    let directory =
        |name, list: &str| directory_with(&[("dump.rdb", &rdb), (name, list.as_bytes())]);
    for list in [node_list("master -", "0-9 10-16383", ""), node_list("slave other", "", "0-16383")]
    {
        let server = start_in(&directory("nodes.conf", &list), ONE_NODE).unwrap();
        assert_eq!(server.run("BF.EXISTS f a"), ":1");
    }
    for (list, cause) in [
        (node_list("master -", "0-99 200", "100-199 201-16383"), "had 101 of the 16384 slots"),
        (node_list("slave other", "", "0-99"), "had 100 of"),
        (node_list("master -", "0-16383 [5->-other]", ""), "had 16383 of"),
        ("damaged".into(), "does not say which slots"),
    ] {
        assert_refused(start_in(&directory("nodes.conf", &list), ONE_NODE), cause);
        let flags = [ONE_NODE, &["--cluster-config-file", "7000.conf"]].concat();
        assert_refused(start_in(&directory("7000.conf", &list), &flags), "`mayhold copy`");
        assert!(start_in(&directory("nodes.conf", &list), &[]).is_ok());
    }
}

#[test]
fn without_a_list_of_nodes_only_a_single_servers_snapshot_is_imported() {
    let of_shard = include_bytes!("../../../tests/data/rdb/redis-8.8-cluster.rdb");
    assert_refused(start_with("dump.rdb", of_shard, ONE_NODE), "it is of a Redis cluster");
    let server = start_with("dump.rdb", &rdb_after("BF.ADD f a"), ONE_NODE).unwrap();
    assert_eq!(server.run("BF.EXISTS f a"), ":1");
}

#[test]
fn keys_outside_database_0_stop_the_start_before_any_file_changes() {
    let commands = "BF.ADD f a; SELECT 3; BF.ADD g a";
    assert_refused(
        start_with("appendonly.aof", &encode_commands(commands), ONE_NODE),
        "keys in database 3",
    );

    let server = TestServer::new(&[]);
    server.run(commands);
    let files = server.disk.files_after(Crash::Kill);
    let disk = SimulatedDisk::with_files(files.clone());
    let outcome = TestServer::open(disk.clone(), ONE_NODE).map_err(|error| error.to_string());
    assert_refused(outcome, "keys in database 3");
    assert!(disk.files_after(Crash::Kill) == files);
}

#[test]
fn the_keys_of_database_0_open_in_cluster_mode_and_back() {
    let single = TestServer::new(&[]);
    single.run("BF.ADD f a; SAVE; SELECT 1; SET foo 1; MOVE foo 0");
    let node = single.restarted(ONE_NODE);
    assert_eq!(node.run("BF.EXISTS f a; GET foo; CF.ADD c a"), ":1 $1 1 :1");
    assert_eq!(node.restarted(&[]).contents(), node.contents());
}
