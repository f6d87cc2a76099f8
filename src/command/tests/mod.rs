//! Commands on a server whose clock the tests control. `tests/server` covers what needs sockets.

mod admin;
mod batches;
mod keys;
mod memory;
mod transactions;

use crate::testing::TestServer;

/// Runs each pipeline on one connection, and compares its replies.
#[track_caller]
fn converse(server: &TestServer, exchanges: &[(&str, &str)]) {
    let mut client = server.connect();
    for (commands, replies) in exchanges {
        assert_eq!(client.run(commands), *replies, "{commands}");
    }
}

fn info_field(server: &TestServer, name: &str) -> u64 {
    let info = server.run("INFO");
    info.split(' ')
        .find_map(|field| field.strip_prefix(name)?.strip_prefix(':'))
        .unwrap()
        .parse()
        .unwrap()
}
