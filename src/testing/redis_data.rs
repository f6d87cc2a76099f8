//! Snapshots and commands as Redis would send them.

use redis::{Cmd, cmd};

use super::server::TestServer;
use crate::rdb::put_length;

/// A server whose filters have the bits that Redis's would.
pub fn stand_in_for_redis() -> TestServer {
    TestServer::new(&["--bf-layout", "redisbloom", "--databases", "256"])
}

/// Commands that are separated by semicolons, with arguments that are separated by spaces.
pub fn encode_commands(text: &str) -> Vec<u8> {
    let encode =
        |words: &str| Cmd::new().arg(Vec::from_iter(words.split_whitespace())).get_packed_command();
    text.split(';').flat_map(encode).collect()
}

/// An RDB file without a checksum, with these keys, each with a payload of `DUMP` and its database.
pub fn rdb_with(keys: &[(u64, &str, &[u8])]) -> Vec<u8> {
    let mut file = b"REDIS0012".to_vec();
    for &(db, key, payload) in keys {
        file.push(254);
        put_length(&mut file, db);
        file.push(payload[0]);
        put_length(&mut file, key.len() as u64);
        file.extend(key.as_bytes());
        file.extend(&payload[1..payload.len() - 10]);
    }
    file.push(255);
    file.extend([0; 8]);
    file
}

/// An RDB file of the keys in database 0, without their expiry.
pub fn rdb_of(server: &TestServer) -> Vec<u8> {
    let keys: Vec<String> = server.call(cmd("KEYS").arg("*")).unwrap();
    let dump = |key| server.call::<Vec<u8>>(cmd("DUMP").arg(key)).unwrap();
    let payloads = Vec::from_iter(keys.iter().map(dump));
    rdb_with(&Vec::from_iter(
        keys.iter().zip(&payloads).map(|(key, payload)| (0, &**key, &**payload)),
    ))
}
