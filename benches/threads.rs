//! How checks of one filter scale over threads, with decoding, locks and replies but no sockets:
//! `cargo bench --features internals --bench threads`.

use std::time::Instant;

use mayhold::testing::TestServer;

const MEMBERS: u64 = 100_000_000;
const BATCH: u64 = 1_000;
const ITEMS_PER_THREAD: u64 = 30_000_000;
const ROUNDS: usize = 9;
/// `$16\r\n`, the item, `\r\n`.
const ITEM_BYTES: usize = 23;

/// Sends the items `numbers` in batches on a connection of its own.
fn send(server: &TestServer, command: &str, numbers: std::ops::Range<u64>) {
    let mut client = server.connect();
    let mut request = redis::cmd(command)
        .arg("f")
        .arg(vec!["0123456789abcdef"; BATCH as usize])
        .get_packed_command();
    let first_item = request.len() - BATCH as usize * ITEM_BYTES;
    for first in numbers.step_by(BATCH as usize) {
        for (number, item) in (first..).zip(request[first_item..].chunks_exact_mut(ITEM_BYTES)) {
            item[5..13].copy_from_slice(&number.to_le_bytes());
        }
        let reply = client.send(&request);
        assert!(
            reply.starts_with(b"*1000\r\n") && (command == "BF.MADD" || reply.ends_with(b":1\r\n"))
        );
    }
}

fn items_per_second(server: &TestServer, threads: u64) -> f64 {
    let start = Instant::now();
    std::thread::scope(|scope| {
        for first in (0..threads).map(|thread| thread * ITEMS_PER_THREAD) {
            scope.spawn(move || send(server, "BF.MEXISTS", first..first + ITEMS_PER_THREAD));
        }
    });
    (threads * ITEMS_PER_THREAD) as f64 / start.elapsed().as_secs_f64()
}

fn main() {
    let server = TestServer::new(&["--appendonly", "no"]);
    assert_eq!(server.run(&format!("BF.RESERVE f 0.01 {MEMBERS}")), "+OK");
    send(&server, "BF.MADD", 0..MEMBERS);
    let mut rounds =
        [(); ROUNDS].map(|()| [1, 2].map(|threads| items_per_second(&server, threads)));
    rounds.sort_by(|left, right| (left[1] / left[0]).total_cmp(&(right[1] / right[0])));
    let [one, two] = rounds[ROUNDS / 2];
    println!(
        "median round: one thread {:.1}M items/s, two {:.1}M, {:.2} times",
        one / 1e6,
        two / 1e6,
        two / one
    );
}
