//! `mayhold import`, and a first start in a directory of Redis's.

use std::fs;

use redis::cmd;
use tempfile::TempDir;

use crate::support::{REDISBLOOM, Server, encode, run, words};

const RDB: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/data/rdb/redis-8.8.rdb");

fn keyspace(server: &Server) -> Vec<String> {
    let info: String = words("INFO keyspace").query(&mut server.redis()).unwrap();
    info.lines().map(|line| line.split(",avg_ttl").next().unwrap().into()).collect()
}

#[test]
fn a_first_start_and_the_tool_load_the_same_filters_and_leave_the_file_alone() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("dump.rdb");
    fs::copy(RDB, &file).unwrap();
    let started = Server::start_in(directory.path(), &[]);
    assert!(started.log().contains("passed over 71 keys of other types ("), "{}", started.log());
    assert!(fs::read(&file).unwrap() == fs::read(RDB).unwrap());

    let server = Server::start(&[]);
    let listing = server.tool(&["import", RDB, "--dry-run"], "").output();
    assert!(String::from_utf8(listing).unwrap().contains("\"same-name\" type=MBbloom--"));
    assert_eq!(server.connect().ask("DBSIZE"), ":0");
    server.tool(&["import", RDB, "--match", "nothing*"], "").expect_failure("matches no filter");
    server.tool(&["import", RDB, "--match", "same-*"], "").output();
    assert_eq!(server.connect().ask("DBSIZE"), ":1");
    server.tool(&["import", RDB], "").expect_failure("the server has that key; --replace");
    server.tool(&["import", directory.path().to_str().unwrap(), "--replace"], "").output();
    assert_eq!(keyspace(&server), keyspace(&started));
    assert_eq!(server.dump("same-name"), started.dump("same-name"));

    drop(started);
    assert!(Server::start_in(directory.path(), &[]).log().contains("dump.rdb\" is not read"));

    let narrow = Server::start(&["--databases", "1"]);
    narrow.tool(&["import", RDB], "").expect_failure("raise its option databases");
}

#[test]
fn a_damaged_file_stops_a_start_and_an_import_before_anything_is_stored() {
    let directory = TempDir::new().unwrap();
    let file = directory.path().join("dump.rdb");
    fs::write(&file, &fs::read(RDB).unwrap()[..41_000]).unwrap();
    let port = crate::support::free_port().to_string();
    for _ in 0..2 {
        let (succeeded, output) =
            run(&["--port", &port, "--dir", directory.path().to_str().unwrap()]);
        assert!(!succeeded && output.contains("dump.rdb: at offset 41000"), "{output}");
    }
    let server = Server::start(&[]);
    server.tool(&["import", file.to_str().unwrap()], "").expect_failure("at offset 41000");
    assert_eq!(keyspace(&server), ["# Keyspace"]);
}

#[test]
fn an_aof_with_large_filters_is_imported_with_the_defaults_of_its_configuration() {
    let directory = TempDir::new().unwrap();
    let twin = Server::start(&[REDISBLOOM, &["--bf-initial-size", "4000000"]].concat());
    let commands = [
        "BF.ADD b 1",
        "PEXPIREAT b 4000000000000",
        "CF.INSERT c CAPACITY 5000000 ITEMS 1",
        "CF.RESERVE e 5000000",
    ];
    let mut aof = Vec::new();
    for command in commands {
        words(command).exec(&mut twin.redis()).unwrap();
        aof.extend(encode(&Vec::from_iter(command.split(' '))));
    }
    aof.extend(encode(&["CF.FUTURE", "odd", "1"]));
    let [path, config] = ["appendonly.aof", "redis.conf"].map(|name| directory.path().join(name));
    fs::write(&path, aof).unwrap();
    fs::write(
        &config,
        "loadmodule /lib/redisbloom.so bf-initial-size 4000000\ncluster-enabled yes\n",
    )
    .unwrap();

    let server = Server::start(&[]);
    let arguments = ["import", path.to_str().unwrap(), "--config", config.to_str().unwrap()];
    server.tool(&arguments, "").expect_failure("1 filter could not be imported");
    assert!(["b", "c", "e"].iter().all(|key| server.dump(key) == twin.dump(key)));
    assert_eq!(cmd("PEXPIRETIME").arg("b").query(&mut server.redis()), Ok(4_000_000_000_000_i64));
    assert_eq!(server.connect().ask("DBSIZE"), ":3");
}
