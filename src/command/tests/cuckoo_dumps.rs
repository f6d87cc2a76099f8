//! Moving cuckoo filters: `COPY`, `DUMP` and `RESTORE`, and chunks.

use super::*;
use crate::testing::fuzz;

/// A server whose filter `f` has grown and lost items, and has many copies of some.
fn with_filter(flags: &[&str], capacity: u64) -> TestServer {
    let server = TestServer::new(flags);
    server.run(&format!("CF.RESERVE f {capacity} EXPANSION 2"));
    cuckoo_ones(&server, "CF.INSERT f ITEMS", 0..300);
    cuckoo_ones(&server, "CF.MDEL f", 290..300);
    if flags.is_empty() {
        cuckoo_ones(&server, "CF.INSERT f ITEMS", (0..200).map(|copy| copy / 10));
    }
    server
}

#[test]
fn a_filter_arrives_equal_in_every_way_of_moving_it() {
    // The large filters are moved in steps, and have two chunks in one table.
    for (flags, capacity) in
        [(&[][..], 50), (REDISBLOOM, 50), (&[], 12_000_000), (REDISBLOOM, 20_000_000)]
    {
        let source = with_filter(flags, capacity);
        let target = TestServer::new(&[]);
        restore(&target, "restored", &dump(&source, "f")).unwrap();
        assert_eq!(target.run("COPY restored copied"), ":1");
        let chunks = cuckoo_scan(&source, "f", || {}).unwrap();
        assert!(chunks.len() > 2);
        for chunk in &chunks {
            assert_ne!(target.run("CF.EXISTS loaded 0"), ":1");
            cuckoo_load(&target, "loaded", chunk).unwrap();
        }
        for server in [&target, &target.restarted(&[])] {
            for key in ["restored", "copied", "loaded"] {
                assert_eq!(state(server, key), state(&source, "f"), "{key}");
            }
            assert_eq!(used_memory(server), 3 * used_memory(&source));
        }
    }
}

#[test]
fn a_loading_filter_answers_nothing_until_its_last_chunk_even_after_a_restart() {
    for flags in [&[][..], REDISBLOOM] {
        let source = with_filter(flags, 50);
        let chunks = cuckoo_scan(&source, "f", || {}).unwrap();
        let mut target = TestServer::new(&[]);
        cuckoo_load(&target, "f", &chunks[0]).unwrap();
        assert_eq!(cuckoo_load(&target, "f", &chunks[0]).unwrap_err(), "ERR item exists");
        // A chunk may come again.
        let (last, others) = chunks[1..].split_last().unwrap();
        for chunk in others.iter().chain(others) {
            cuckoo_load(&target, "f", chunk).unwrap();
        }
        for saves in [false, true] {
            target.run(if saves { "SAVE" } else { "PING" });
            target = target.restarted(&[]);
            let replies = target
                .run("CF.EXISTS f 0; CF.COUNT f 0; CF.ADD f 0; CF.DEL f 0; CF.COMPACT f; DUMP f");
            assert_eq!(replies.matches("still loading").count(), 6);
        }
        assert!(target.run("BF.EXISTS f 0").starts_with("-WRONGTYPE"));
        cuckoo_load(&target, "f", last).unwrap();
        assert_eq!(state(&target, "f"), state(&source, "f"));
        assert!(cuckoo_load(&target, "f", last).unwrap_err().contains("takes no chunk"));
    }
}

#[test]
fn a_native_dump_is_not_mixed_with_another() {
    let server = with_filter(&[], 50);
    server.run("BF.ADD bloom a");
    let [older, newer] = [(); 2].map(|()| cuckoo_scan(&server, "f", || {}).unwrap());
    cuckoo_load(&server, "g", &newer[0]).unwrap();
    for chunk in [&older[1], &newer[2]] {
        assert!(cuckoo_load(&server, "g", chunk).unwrap_err().contains("in order"));
    }
    cuckoo_load(&server, "mixed", &older[0]).unwrap();
    cuckoo_load(&server, "mixed", &newer[1]).unwrap();
    for server in [&server, &server.restarted(&[])] {
        assert!(cuckoo_load(server, "mixed", &older[2]).unwrap_err().contains("in order"));
    }
    let of_copy = cuckoo_scan(&with_filter(&[], 50), "f", || {}).unwrap();
    assert!(cuckoo_load(&server, "g", &of_copy[1]).unwrap_err().contains("another dump"));
    let mut damaged = newer[1].clone();
    damaged.1[20] ^= 1;
    assert_eq!(cuckoo_load(&server, "g", &damaged).unwrap_err(), "ERR received bad data");
    for outcome in
        [load(&server, "h", &newer[0]), cuckoo_load(&server, "h", &scan(&server, "bloom")[0])]
    {
        assert_eq!(outcome.unwrap_err(), "ERR the dump is of another kind of filter");
    }
    let grow = || _ = cuckoo_ones(&server, "CF.INSERT f ITEMS", 1_000..3_000);
    assert!(cuckoo_scan(&server, "f", grow).unwrap_err().contains("start again from 0"));
}

#[test]
fn a_dump_in_the_redisbloom_layout_fails_only_if_it_could_lack_members() {
    let server = with_filter(REDISBLOOM, 50);
    let mut members = 0..;
    let mut delete =
        |key: &str| _ = cuckoo_ones(&server, &format!("CF.MDEL {key}"), members.next());
    assert!(cuckoo_scan(&server, "f", || delete("f")).unwrap_err().contains("entries have moved"));
    assert!(cuckoo_scan(&server, "f", || {}).is_ok());
    cuckoo_ones(&server, "CF.INSERT single ITEMS", 0..100);
    assert_eq!(cuckoo_scan(&server, "single", || delete("single")).unwrap().len(), 2);
}

#[test]
fn a_chunk_that_runs_out_of_memory_can_be_sent_again() {
    let source = with_filter(&[], 5_000);
    let chunks = cuckoo_scan(&source, "f", || {}).unwrap();
    let target = TestServer::new(&[]);
    cuckoo_load(&target, "f", &chunks[0]).unwrap();
    target.run(&format!("CONFIG SET maxmemory {}", used_memory(&target) + 100));
    assert!(cuckoo_load(&target, "f", &chunks[1]).unwrap_err().starts_with("OOM"));
    assert_eq!(target.restarted(&[]).contents(), target.contents());
    target.run("CONFIG SET maxmemory 0");
    cuckoo_load(&target, "f", &chunks[1]).unwrap();
    assert_eq!(target.contents(), source.contents());
}

#[test]
fn mutated_dumps_are_refused_or_give_a_working_filter() {
    let mut random = fastrand::Rng::with_seed(1);
    for seed in fuzz::cuckoo_seeds() {
        for round in 0..400 {
            let mut input = seed.clone();
            // Most of the structure is at the start.
            let reach = if round % 2 == 0 { input.len().min(80) } else { input.len() };
            for _ in 0..round % 4 {
                input[random.usize(1..reach)] =
                    random.choice([0, 1, 2, 0xff, random.clone().u8(..)]).unwrap();
            }
            fuzz::cuckoo_dumps(&input);
        }
    }
}
