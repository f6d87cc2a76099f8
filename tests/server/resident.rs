//! Resident memory follows the limits, whatever the data and the clients are like.

use std::io::BufRead;

use crate::support::{Server, wait_until, words};

const MIB: u64 = 1 << 20;

/// Reads a size in bytes from the process's status, such as `VmRSS`.
fn status_bytes(server: &Server, field: &str) -> u64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", server.process_id())).unwrap();
    let line = status.lines().find(|line| line.starts_with(field)).unwrap();
    line.split_whitespace().nth(1).unwrap().parse::<u64>().unwrap() * 1_024
}

/// A server whose limits are given in MiB.
fn start(maxmemory: u64, clients: u64, flags: &[&str]) -> Server {
    let limits = [format!("--maxmemory={maxmemory}mb"), format!("--maxmemory-clients={clients}mb")];
    let fixed = [&limits[0], &limits[1], "--io-threads=2", "--appendonly=no", "--save="];
    Server::start(&[&fixed, flags].concat())
}

#[track_caller]
fn assert_peak_within_bound(server: &Server) {
    let limits = ["maxmemory", "maxmemory-clients"].map(|name| server.option(name).parse::<u64>());
    let bound = limits.into_iter().map(Result::unwrap).sum::<u64>() * 11 / 10 + 48 * MIB;
    let peak = status_bytes(server, "VmHWM");
    assert!(peak <= bound, "{} MiB are resident, of {} allowed", peak / MIB, bound / MIB);
}

/// Sends the command for each number, in pipelines, until one gets `OOM`. Returns how many did not.
fn send_each(
    server: &Server,
    numbers: std::ops::Range<u64>,
    command: impl Fn(u64) -> String,
) -> u64 {
    let mut client = server.connect();
    let mut succeeded = 0;
    for first in numbers.clone().step_by(500) {
        let batch = first..numbers.end.min(first + 500);
        client
            .send(String::from_iter(batch.clone().map(|number| command(number) + "\n")) + "PING\n");
        let replies =
            (&mut client.0).lines().map(Result::unwrap).take_while(|line| line != "+PONG");
        // A command that follows a refused reserve finds no filter.
        let is_error = |line: &String| line.starts_with('-') && !line.starts_with("-ERR not found");
        let errors = Vec::from_iter(replies.filter(is_error));
        succeeded += (batch.end - batch.start).saturating_sub(errors.len() as u64);
        if let Some(error) = errors.first() {
            assert!(error.starts_with("-OOM"), "{error}");
            break;
        }
    }
    succeeded
}

fn fill(server: &Server, command: impl Fn(u64) -> String) -> u64 {
    send_each(server, 0..u64::MAX, command)
}

/// A merge in place turns a filter dense.
fn reserve_dense(key: String, capacity: u64) -> String {
    format!("BF.RESERVE {key} 0.01 {capacity}\nBF.MERGE {key} {key}")
}

#[test]
fn freed_memory_goes_back_to_the_system() {
    let server = start(400, 10, &[]);
    for is_flushed in [true, false] {
        send_each(&server, 0..300_000, |number| format!("BF.MADD k{number} a b c d e f g h i j"));
        assert!(status_bytes(&server, "VmRSS") > 100 * MIB);
        if is_flushed {
            assert_eq!(server.connect().ask("FLUSHALL"), "+OK");
        } else {
            send_each(&server, 0..300_000, |number| format!("PEXPIRE k{number} 1"));
        }
        wait_until(|| status_bytes(&server, "VmRSS") < 40 * MIB);
    }
}

#[test]
fn gaps_between_filters_count_against_the_limit_but_can_be_refilled() {
    let server = start(200, 1, &[]);
    let reserve = |number| reserve_dense(format!("k{number}"), 3_000);
    let count = fill(&server, reserve);
    let delete_half = || send_each(&server, 0..count / 2, |number| format!("DEL k{}", 2 * number));
    delete_half();
    assert_eq!(send_each(&server, 0..count / 2, |number| reserve(2 * number)), count / 2);
    delete_half();
    fill(&server, |number| reserve_dense(format!("large{number}"), 100_000));
    assert_peak_within_bound(&server);
}

#[test]
fn filters_of_any_shape_take_no_more_than_they_are_charged() {
    let long_key = "k".repeat(1_010);
    let items = String::from_iter((0..40).map(|item| format!(" {item}")));
    for (layout, key, options) in [
        ("native", "k", "CAPACITY 1 WINDOW 600 ITEMS a".to_string()),
        ("native", "k", format!("CAPACITY 1 EXPANSION 1 ITEMS{items}")),
        ("native", "k", "CAPACITY 1 ITEMS a".into()),
        ("native", "k", "CAPACITY 3000 ITEMS a".into()),
        ("native", "k", format!("CAPACITY 100 ITEMS{items}")),
        ("native", &long_key, "ITEMS a".into()),
        ("redisbloom", "k", "CAPACITY 1 ITEMS a b c".into()),
    ] {
        let server = start(60, 1, &["--bf-layout", layout]);
        let insert =
            |number| format!("BF.INSERT {key}{number} {options}\nEXPIRE {key}{number} 600");
        send_each(&server, 0..500, insert);
        let before = status_bytes(&server, "VmRSS") - server.info("used_memory");
        send_each(&server, 500..u64::MAX, insert);
        let grown = status_bytes(&server, "VmRSS") - before;
        assert!(grown <= 66 * MIB, "{layout} {options}: {} MiB", grown / MIB);
    }
}

#[test]
fn only_the_whole_huge_pages_of_a_sub_filter_may_be_huge() {
    // A kernel that is built without huge pages records no advice.
    if !std::fs::exists("/sys/kernel/mm/transparent_hugepage").unwrap() {
        return;
    }
    let server = start(400, 10, &[]);
    let unadvised_and_huge = || {
        let areas =
            std::fs::read_to_string(format!("/proc/{}/smaps", server.process_id())).unwrap();
        let sizes = areas.lines().filter_map(|line| line.strip_prefix("Size:")?.strip_suffix("kB"));
        let flags = areas.lines().filter(|line| line.starts_with("VmFlags:"));
        let areas = sizes.map(|size| size.trim().parse::<u64>().unwrap() * 1_024).zip(flags);
        let total = |wanted: fn(&str) -> bool| -> u64 {
            areas.clone().filter(|(_, flags)| wanted(flags)).map(|(size, _)| size).sum()
        };
        (
            total(|flags| {
                flags.contains(" wr") && !flags.contains(" nh") && !flags.contains(" hg")
            }),
            total(|flags| flags.contains(" hg")),
        )
    };
    assert_eq!(server.connect().ask("PING"), "+PONG");
    let (unadvised_before, _) = unadvised_and_huge();
    send_each(&server, 0..100, |number| reserve_dense(format!("k{number}"), 1_600_000));
    send_each(&server, 0..100, |number| reserve_dense(format!("heap{number}"), 1_000_000));
    let (unadvised, huge) = unadvised_and_huge();
    assert!(unadvised < unadvised_before + 32 * MIB, "{unadvised_before} to {unadvised}");
    assert_eq!(huge, 100 * 2 * MIB);
}

#[test]
fn more_large_filters_than_linux_has_memory_areas_are_saved_and_loaded() {
    let directory = tempfile::TempDir::new().unwrap();
    // In the native layout, an empty filter of this size is sparse, and has no map.
    let flags = ["--maxmemory", "0", "--bf-layout", "redisbloom"];
    let server = Server::start_in(directory.path(), &flags);
    let reserve = |number| format!("BF.RESERVE k{number} 0.01 1560000");
    assert_eq!(send_each(&server, 0..100_000, reserve), 100_000);
    assert!(server.info("used_memory") > 100_000 * 2 * MIB);
    send_each(&server, 0..40_000, |number| format!("DEL k{}", 2 * number + 1));
    let mut client = server.connect();
    assert_eq!(
        ["BF.ADD k0 a", "BF.ADD k99999 a", "SAVE"].map(|text| client.ask(text)),
        [":1", ":1", "+OK"]
    );
    let areas = std::fs::read_to_string(format!("/proc/{}/maps", server.process_id())).unwrap();
    assert!(areas.lines().count() < 15_000);
    drop(server);
    let server = Server::start_in(directory.path(), &flags);
    let mut client = server.connect();
    let commands = ["DBSIZE", "BF.EXISTS k0 a", "BF.EXISTS k99999 a", "BF.EXISTS k99999 b"];
    assert_eq!(commands.map(|text| client.ask(text)), [":60000", ":1", ":1", ":0"]);
}

#[test]
fn half_a_request_takes_little_memory_and_all_of_it_is_counted() {
    let server = start(1, 4, &["--requirepass", "secret"]);
    let before = status_bytes(&server, "VmRSS");
    let begin = |_| {
        let mut client = server.connect();
        assert!(client.ask("PING").starts_with("-NOAUTH"));
        client.send("*2\r\n$4\r\nAU");
        client
    };
    let mut clients = Vec::from_iter((0..400).map(begin));
    for client in &mut clients {
        client.send("TH\r\n$6\r\nsecret\r\n*1\r\n$4");
        client.expect("+OK\r\n");
    }
    assert!(status_bytes(&server, "VmHWM") < before + 12 * MIB);
}

#[test]
fn clients_that_ask_for_dumps_and_do_not_read_stay_within_the_bound() {
    let server = start(45, 50, &["--appendonly", "yes"]);
    assert_eq!(server.connect().ask("BF.RESERVE f 0.01 30000000"), "+OK");
    send_each(&server, 0..30_000, |number| format!("BF.ADD f {number}"));
    let (iterator, _): (i64, Vec<u8>) =
        words("BF.SCANDUMP f 0").query(&mut server.redis()).unwrap();
    let chunk = format!("BF.SCANDUMP f {iterator}\n");
    // The add makes the connection wait for the log with its reply in hand.
    for request in
        [chunk.repeat(2), format!("BF.ADD g {iterator}\nDEL g\n{chunk}"), "DUMP f\n".into()]
    {
        let evicted = server.info("evicted_clients");
        let mut clients = Vec::from_iter((0..50).map(|_| server.connect()));
        clients.iter_mut().for_each(|client| client.send(&request));
        wait_until(|| server.info("evicted_clients") >= evicted + 45);
        assert_peak_within_bound(&server);
    }
}

#[test]
fn filters_that_hold_little_take_little() {
    const FILTERS: u64 = 200_000;
    let items = |count| String::from_iter((0..count).map(|item| format!(" {item}")));
    for (options, max_bytes) in [
        (format!("ITEMS{}", items(1)), 190),
        (format!("ITEMS{}", items(30)), 360),
        (format!("CAPACITY 10000 ERROR 0.001 ITEMS{}", items(20)), 700),
    ] {
        let server = start(200, 10, &["--bf-overcommit", "yes"]);
        let insert = |number| format!("BF.INSERT k{number} {options}");
        send_each(&server, 0..1_000, insert);
        let before = status_bytes(&server, "VmRSS");
        assert_eq!(send_each(&server, 1_000..1_000 + FILTERS, insert), FILTERS);
        wait_until(|| status_bytes(&server, "VmRSS") < before + FILTERS * max_bytes);
    }
}
