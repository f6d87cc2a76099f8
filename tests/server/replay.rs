//! Replies recorded from Redis 8.8.0 with RedisBloom 8.8.0, byte for byte.

use serde_json::Value;

use crate::support::{REDISBLOOM, Server, encode};

fn lines(recording: &str) -> Vec<Value> {
    recording.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

/// In a recording, each character stands for one byte.
fn bytes(text: &Value) -> Vec<u8> {
    text.as_str().unwrap().chars().map(|character| u8::try_from(character).unwrap()).collect()
}

fn replay(recording: &str, flags: &[&str]) {
    for case in lines(recording).chunk_by(|left, right| left["case"] == right["case"]) {
        for (protocol, pipelined) in [("resp2", false), ("resp3", false), ("resp2", true)] {
            println!("{} ({protocol})", case[0]["case"]);
            let server = Server::start(flags);
            let mut client = server.connect();
            if protocol == "resp3" {
                assert_eq!(client.ask("HELLO 3"), "%7");
                client.send("ECHO end\r\n");
                let mut line = String::new();
                while line != "end\r\n" {
                    line.clear();
                    std::io::BufRead::read_line(&mut client.0, &mut line).unwrap();
                }
            }
            for exchanges in case.chunks(if pipelined { case.len() } else { 1 }) {
                let request = |line: &Value| {
                    encode(&line["send"].as_array().unwrap().iter().map(bytes).collect::<Vec<_>>())
                };
                client.send(exchanges.iter().flat_map(request).collect::<Vec<_>>());
                exchanges.iter().for_each(|line| client.expect(bytes(&line[protocol])));
            }
            assert_eq!(client.ask("PING"), "+PONG");
        }
    }
}

#[test]
fn bloom() {
    for flags in [&[], REDISBLOOM] {
        replay(include_str!("../data/bloom.jsonl"), flags);
    }
}

#[test]
fn redisbloom_layout() {
    replay(include_str!("../data/redisbloom-layout.jsonl"), REDISBLOOM);
}

#[test]
fn cuckoo() {
    for flags in [&[], REDISBLOOM] {
        replay(include_str!("../data/cuckoo.jsonl"), flags);
    }
}

#[test]
fn cuckoo_layout() {
    replay(include_str!("../data/cuckoo-layout.jsonl"), REDISBLOOM);
}

#[test]
fn keys() {
    for flags in [&[], REDISBLOOM] {
        replay(include_str!("../data/keys.jsonl"), flags);
    }
}

#[test]
fn strings() {
    replay(include_str!("../data/strings.jsonl"), &[]);
}

#[test]
fn scripts() {
    for flags in [&[], REDISBLOOM] {
        replay(include_str!("../data/scripts.jsonl"), flags);
    }
}

#[test]
fn acl() {
    replay(include_str!("../data/acl.jsonl"), &[]);
}

#[test]
fn wire() {
    let server = Server::start(&[]);
    for line in lines(include_str!("../data/wire.jsonl")) {
        println!("{line}");
        let mut client = server.connect();
        client.send([bytes(&line["bytes"]), encode(&["PING"])].concat());
        client.expect(bytes(&line["reply"]));
        if line["closed"] == true {
            client.expect_last("");
        } else {
            assert_eq!(client.ask("TYPE none"), "+none");
        }
    }
}
