//! How checks and adds scale over threads, with decoding, locks and replies but no sockets:
//! `cargo bench --features internals --bench threads`.

use std::time::Instant;

use mayhold::testing::TestServer;

const CAPACITY: u64 = 100_000_000;
const BATCH: u64 = 1_000;
const ITEMS_PER_THREAD: u64 = 2_000_000;
const ROUNDS: usize = 15;
/// `$16\r\n`, the item, `\r\n`.
const ITEM_BYTES: usize = 23;

struct Case {
    name: &'static str,
    command: &'static str,
    /// The key of each thread.
    keys: [&'static str; 2],
    appendonly: &'static str,
}

const CASES: [Case; 3] = [
    Case {
        name: "Checks of one filter",
        command: "BF.MEXISTS",
        keys: ["f", "f"],
        appendonly: "no",
    },
    Case { name: "Adds to one filter", command: "BF.MADD", keys: ["f", "f"], appendonly: "no" },
    Case {
        name: "Adds to two filters, logged",
        command: "BF.MADD",
        keys: ["f", "g"],
        appendonly: "yes",
    },
];

/// Sends the items `numbers` in batches on a connection of its own.
fn send(server: &TestServer, command: &str, key: &str, numbers: std::ops::Range<u64>) {
    let mut client = server.connect();
    let mut request = redis::cmd(command)
        .arg(key)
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

/// Each thread takes its items from `next` on.
fn items_per_second(server: &TestServer, case: &Case, threads: usize, next: &mut u64) -> f64 {
    let start = Instant::now();
    std::thread::scope(|scope| {
        for key in &case.keys[..threads] {
            let numbers = *next..*next + ITEMS_PER_THREAD;
            *next = numbers.end;
            scope.spawn(move || send(server, case.command, key, numbers));
        }
    });
    (threads as u64 * ITEMS_PER_THREAD) as f64 / start.elapsed().as_secs_f64()
}

fn main() {
    for case in &CASES {
        let directory = tempfile::tempdir().unwrap();
        let server = TestServer::in_directory(directory.path(), &["--appendonly", case.appendonly]);
        // Checks need their members, and adds need pages that have been written.
        let members = if case.command == "BF.MADD" { ITEMS_PER_THREAD } else { CAPACITY };
        for key in case.keys {
            if server.run(&format!("BF.RESERVE {key} 0.01 {CAPACITY}")) == "+OK" {
                send(&server, "BF.MADD", key, CAPACITY - members..CAPACITY);
            }
        }
        let next = &mut 0;
        let mut rounds = [(); ROUNDS]
            .map(|()| [1, 2].map(|threads| items_per_second(&server, case, threads, next)));
        rounds.sort_by(|left, right| (left[1] / left[0]).total_cmp(&(right[1] / right[0])));
        let [one, two] = rounds[ROUNDS / 2];
        println!(
            "{}, median round: one thread {:.1}M items/s, two {:.1}M, {:.2} times",
            case.name,
            one / 1e6,
            two / 1e6,
            two / one
        );
    }
}
