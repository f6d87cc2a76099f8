//! Filters with a window, whose items expire.

use super::*;

/// The filters' window, in milliseconds.
const WINDOW: u64 = 100_000;
/// An item is gone after the window plus one generation span.
const MAX_LIFETIME: u64 = WINDOW * 5 / 4;

/// Reserves the filter `w` with an error rate so low that no false positive hides an item's expiry.
fn server_with_exact_filter(options: &str) -> TestServer {
    let server = TestServer::new(&[]);
    assert_eq!(server.run(&format!("BF.RESERVE w 1e-12 100 WINDOW 100 {options}")), "+OK");
    server
}

#[test]
fn options_are_checked() {
    let bad_window = "-ERR window must be a whole number of seconds in the range [1, 4294967295]";
    let must_grow = "-ERR a filter with a window cannot be non-scaling";
    converse(
        &TestServer::new(&["--bf-expansion-factor", "0"]),
        &[
            ("BF.RESERVE w 0.01 10 WINDOW", bad_window),
            ("BF.RESERVE w 0.01 10 WINDOW 0", bad_window),
            ("BF.INSERT w WINDOW 1.5 ITEMS a", bad_window),
            ("BF.INSERT w WINDOW 4294967296 ITEMS a", bad_window),
            ("BF.RESERVE w 0.01 10 NOREFRESH", "-ERR NOREFRESH needs WINDOW"),
            ("BF.RESERVE w 0.01 10 WINDOW 5 NONSCALING", must_grow),
            ("BF.RESERVE w 0.01 10 EXPANSION 0 WINDOW 5", must_grow),
            ("DBSIZE; BF.INSERT w capacity 1 window 4294967295 ITEMS a b c", ":0 *3 :1 :1 :1"),
        ],
    );
}

/// Compares the filter with a model: an item must be present for `WINDOW`, and absent from
/// `MAX_LIFETIME` on.
#[test]
fn both_bounds_hold_through_bursts_pauses_and_restarts() {
    for (seed, renews) in [(1, true), (2, false), (3, true), (4, false)] {
        let mut server = server_with_exact_filter(if renews { "" } else { "NOREFRESH" });
        let mut random = fastrand::Rng::with_seed(seed);
        let mut started = [None::<u64>; 600];
        let mut must_be_present = 0;
        let mut must_be_absent = 0;
        for _ in 0..600 {
            let pause = random.choice([1, 999, 8_000, 24_999, 25_000, 60_000]).unwrap();
            // A check must not depend on the job that frees generations.
            if random.bool() {
                server.wait(pause)
            } else {
                server.clock.advance(pause)
            }
            match random.u8(..30) {
                0 => server = server.restarted(&[]),
                1 => assert_eq!(server.run("SAVE"), "+OK"),
                _ => {}
            }
            let now = server.clock.now();
            let present: Vec<bool> =
                server.call(cmd("BF.MEXISTS").arg("w").arg(Vec::from_iter(0..600))).unwrap();
            for (start, &present) in started.iter().zip(&present) {
                let age = start.map_or(u64::MAX, |start| now - start);
                assert!(
                    if present { age < MAX_LIFETIME } else { age > WINDOW },
                    "{present} at {age}"
                );
                must_be_present += u32::from(age <= WINDOW);
                must_be_absent += u32::from(age >= MAX_LIFETIME);
            }
            assert_eq!(
                stat::<usize>(&server, "w", "items"),
                present.iter().filter(|&&is_present| is_present).count()
            );

            let count = random.choice([1, 5, 20, 400]).unwrap();
            let items = random.choose_multiple(0..600, count);
            let new: Vec<bool> = server.call(cmd("BF.MADD").arg("w").arg(&items)).unwrap();
            for (item, is_new) in items.into_iter().zip(new) {
                assert_eq!(is_new, !present[item]);
                if is_new || renews {
                    started[item] = Some(now);
                }
            }
        }
        assert!(
            must_be_present > 50_000 && must_be_absent > 50_000,
            "{must_be_present} {must_be_absent}"
        );
    }
}

#[test]
fn the_bounds_hold_to_the_millisecond() {
    for offset in [0, 1, 24_999, 25_000] {
        let server = server_with_exact_filter("");
        server.wait(offset);
        assert_eq!(server.run("BF.ADD w a; BF.ADD w a"), ":1 :0");
        server.wait(WINDOW);
        assert_eq!(server.run("BF.EXISTS w a"), ":1");
        server.wait(MAX_LIFETIME - WINDOW);
        assert_eq!(server.run("BF.EXISTS w a; BF.CARD w; EXISTS w; BF.ADD w a"), ":0 :0 :1 :1");
    }
}

#[test]
fn a_renewal_is_logged_and_time_passes_while_the_server_is_down() {
    let server = server_with_exact_filter("");
    server.run("BF.MADD w renewed left");
    server.wait(90_000);
    assert_eq!(server.run("BF.ADD w renewed"), ":0");
    server.clock.advance(WINDOW);
    assert_eq!(server.restarted(&[]).run("BF.MEXISTS w renewed left"), "*2 :1 :0");
    server.clock.advance(MAX_LIFETIME - WINDOW);
    assert_eq!(server.restarted(&[]).run("BF.MEXISTS w renewed left"), "*2 :0 :0");
}

#[test]
fn a_clock_that_steps_back_expires_nothing_early() {
    for (pause, step) in [(0, 1), (30_000, 60_000), (30_000, 9_000_000), (MAX_LIFETIME, 9_000_000)]
    {
        let server = server_with_exact_filter("");
        server.wait(pause);
        server.run("BF.ADD w before");
        server.clock.set(server.clock.now() - step);
        assert_eq!(server.run("BF.ADD w after"), ":1");
        server.wait(WINDOW);
        for server in [&server, &server.restarted(&[])] {
            assert_eq!(server.run("BF.MEXISTS w before after"), "*2 :1 :1");
        }
        server.wait(step + MAX_LIFETIME);
        assert_eq!(server.run("BF.MEXISTS w before after"), "*2 :0 :0");
    }
}

/// Adds `capacity` new items during each of `windows`, in 100 steps, and calls `visit` after each
/// step.
fn add_steadily(
    server: &TestServer,
    capacity: u64,
    windows: Range<u64>,
    mut visit: impl FnMut(u64),
) {
    for step in windows.start * 100..windows.end * 100 {
        add(server, "w", step * capacity / 100..(step + 1) * capacity / 100);
        visit(step);
        server.wait(WINDOW / 100);
    }
}

#[test]
fn a_steady_flow_holds_the_rate_in_twice_a_plain_filters_memory() {
    for (rate, capacity) in
        [(0.01, 1_000), (0.01, 1_700), (0.01, 50_000), (0.001, 1_000), (1e-6, 9_000)]
    {
        let server = TestServer::new(&[]);
        server.run(&format!(
            "BF.RESERVE w {rate} {capacity} WINDOW 100; BF.RESERVE p {rate} {capacity}"
        ));
        let size = |key| server.call::<(u64,)>(cmd("BF.INFO").arg(key).arg("SIZE")).unwrap().0;
        let plain = size("p");
        let mut rates = Vec::new();
        add_steadily(&server, capacity, 0..4, |step| {
            let memory = size("w");
            assert!(memory <= 2 * plain, "{memory} for {plain} at {rate} and {capacity}");
            // All five generations are at their fullest.
            if step > 100 && step % 25 == 24 {
                rates.push(measured_rate(&server, "w", 20_000));
                assert!(stat::<f64>(&server, "w", "expected_error_rate") <= rate);
            }
        });
        let mean = rates.iter().sum::<f64>() / 12.0;
        let error = (rate / 240_000.0_f64).sqrt();
        assert!(mean <= rate + 4.0 * error, "{mean} for {rate} at {capacity}");
    }
}

#[test]
fn bursts_keep_the_rate_and_their_memory_comes_back() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE w 0.01 2000 WINDOW 100");
    add_steadily(&server, 2_000, 0..2, |_| {});
    let steady: u64 = stat(&server, "w", "memory");
    for burst in 0..5 {
        server.wait(if burst == 0 { 0 } else { WINDOW / 4 });
        add(&server, "w", 1_000_000 + burst * 40_000..1_040_000 + burst * 40_000);
    }
    assert_eq!(found(&server, "w", 1_040_000..1_200_000), 160_000);
    assert!(measured_rate(&server, "w", 300_000) <= 0.01);
    assert!(stat::<u64>(&server, "w", "memory") > 30 * steady);
    server.wait(WINDOW / 4);
    add_steadily(&server, 2_000, 2..4, |_| {});
    assert_eq!(stat::<u64>(&server, "w", "memory"), steady);
    server.wait(MAX_LIFETIME);
    assert_eq!(server.state.store.keyspace.budget().used(), steady);
}

/// Checks the figures in docs/filter.md.
#[test]
fn constant_renewal_holds_the_rate_and_costs_memory() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE w 0.01 50000 WINDOW 100; BF.RESERVE p 0.01 50000");
    server.run("BF.RESERVE roomy 0.01 200000 WINDOW 100");
    for _ in 0..8 {
        server.wait(WINDOW / 4);
        add(&server, "w", 0..50_000);
        add(&server, "roomy", 0..50_000);
    }
    let plain: f64 = stat(&server, "p", "memory");
    let renewed: f64 = stat(&server, "w", "memory");
    let roomy: f64 = stat(&server, "roomy", "memory");
    assert_eq!([renewed, roomy].map(|memory| (memory / plain).round()), [14.0, 8.0]);
    assert!(measured_rate(&server, "w", 200_000) <= 0.01);
}

#[test]
fn a_renewal_that_needs_the_generation_to_grow_fails_without_memory_and_loses_nothing() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE w 1e-9 4 WINDOW 100; BF.MADD w a b c; CONFIG SET maxmemory 1");
    server.wait(WINDOW / 4);
    assert_eq!(server.run("BF.MADD w a b d; BF.EXISTS w b"), format!("*3 :0 {OOM} {OOM} :1"));
    assert_eq!(server.run("CONFIG SET maxmemory 1mb; BF.MADD w b d"), "+OK *2 :0 :1");
}
