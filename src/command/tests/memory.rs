//! `maxmemory`, and the accounting of the memory budget.

use super::*;

#[test]
fn at_the_limit_only_what_needs_memory_fails() {
    let server = TestServer::new(&[]);
    server.run("BF.RESERVE f 1e-6 3; BF.ADD f a; CONFIG SET maxmemory 1");
    converse(
        &server,
        &[
            ("BF.ADD f b; BF.EXISTS f a", ":1 :1"),
            ("BF.MADD f c d a e", &format!("*4 :1 {OOM} :0 {OOM}")),
            (
                "BF.MADD g a b; BF.RESERVE g 0.01 1; BF.INSERT g ITEMS a",
                &format!("{OOM} {OOM} {OOM}"),
            ),
            ("RENAME f a-name-that-is-too-long-to-lie-inline", OOM),
            ("RENAME f g; EXPIRE g 100; BF.MEXISTS g a b c d; DBSIZE", "+OK :1 *4 :1 :1 :1 :0 :1"),
            ("CONFIG SET maxmemory 1mb; BF.ADD g d", "+OK :1"),
        ],
    );
}

#[test]
fn a_reserve_is_charged_in_full_before_it_is_allocated() {
    let server = TestServer::new(&["--maxmemory", "7gb"]);
    converse(
        &server,
        &[
            ("BF.RESERVE f 0.01 5000000000; BF.ADD f a; BF.EXISTS f a", "+OK :1 :1"),
            (
                "BF.RESERVE g 0.01 5000000000",
                "-OOM the filter needs 6742372672 bytes, and 'maxmemory' leaves 773820096",
            ),
            ("DEL f; BF.RESERVE g 0.01 5000000000", ":1 +OK"),
            ("MULTI; DEL g; BF.RESERVE g 0.01 5000000000; EXEC", "+OK +QUEUED +QUEUED *2 :1 +OK"),
            (
                "CONFIG SET maxmemory 0; BF.RESERVE h 0.01 1000000000000000000",
                "+OK -OOM the filter needs more memory than the system can allocate",
            ),
        ],
    );
}

#[test]
fn the_budget_is_the_sum_of_the_keys_whatever_happens_to_them() {
    check_budget_under_random_commands(&["--bf-initial-size", "1"]);
    check_budget_under_random_commands(&["--bf-initial-size", "300", "--bf-overcommit", "yes"]);
}

fn check_budget_under_random_commands(flags: &[&str]) {
    let server = TestServer::new(&[flags, &["--maxmemory", "4000"]].concat());
    let mut random = fastrand::Rng::with_seed(3);
    let keys = ["a", "b", "c", &"d".repeat(23), &"e".repeat(900)];
    for step in 0..3_000 {
        let key = random.choice(keys).unwrap();
        let other = random.choice(keys).unwrap();
        server.run(&match random.u8(..56) {
            0 => "FLUSHALL".into(),
            1..4 => format!("DEL {key}"),
            4..10 => format!("RENAME {key} {other}"),
            10..13 => format!("PEXPIRE {key} 3"),
            13..15 => format!("COPY {key} {other} REPLACE"),
            15..17 => format!("BF.MERGE {key} {other}"),
            17..19 => format!("BF.CLEAR {key}"),
            19..22 => format!("DEL {key}; BF.RESERVE {key} 0.1 1 WINDOW 1"),
            22 => format!("CONFIG SET bf-layout {}", ["native", "redisbloom"][step % 2]),
            23..27 if scan_one(&server, key, 0).is_ok() => {
                let chunks = scan(&server, key);
                let payload: Result<Vec<u8>, _> = server.call(cmd("DUMP").arg(key));
                server.run(&format!("DEL {other}"));
                if step % 2 == 0
                    && let Ok(payload) = payload
                {
                    let _ = restore(&server, other, &payload);
                }
                for chunk in chunks.iter().filter(|_| random.u8(..5) > 0) {
                    let _ = load(&server, other, chunk);
                }
                "PING".into()
            }
            _ => format!("BF.MADD {key} {step} x{step}"),
        });
        server.wait(random.choice([1, 1, 1, 300]).unwrap());
        let usage = |key| server.run(&format!("MEMORY USAGE {key}"))[1..].parse().unwrap_or(0_u64);
        let used = server.state.store.keyspace.budget().used();
        assert_eq!(used, keys.map(usage).iter().sum::<u64>());
        assert!(used <= 4_000);
        if step % 100 == 0 {
            let restarted = server.restarted(flags);
            assert_eq!(restarted.contents(), server.contents());
            // An overcommitted filter may come back in a smaller form.
            let reloaded = restarted.state.store.keyspace.budget().used();
            assert!(reloaded == used || (reloaded < used && flags.contains(&"--bf-overcommit")));
        }
    }
}

#[test]
fn clears_within_a_transaction_do_not_pile_up() {
    let server = TestServer::new(&["--maxmemory", "3mb"]);
    server.run(&format!("BF.RESERVE f 0.01 1500000; MULTI; {} EXEC", "BF.CLEAR f;".repeat(20)));
    assert!(info_field(&server, "used_memory_peak") < 5 << 20);
}

#[test]
fn a_window_keeps_the_memory_of_generations_that_are_not_open() {
    let server = TestServer::new(&["--maxmemory", "10mb"]);
    assert_eq!(server.run("BF.RESERVE w 0.01 1000000 WINDOW 2; BF.ADD w banned"), "+OK :1");
    let reserved = info_field(&server, "used_memory");
    assert!(server.run("BF.RESERVE p 0.01 7200000").starts_with("-OOM"));
    server.run(&format!("CONFIG SET maxmemory {reserved}"));
    for (pause, is_new) in [(600, 0), (600, 0), (600, 0), (600, 0), (600, 0), (9_000, 1)] {
        server.wait(pause);
        assert_eq!(info_field(&server, "used_memory"), reserved);
        assert_eq!(server.run("BF.ADD w banned; BF.EXISTS w banned"), format!(":{is_new} :1"));
    }
    assert_eq!(info_field(&server.restarted(&[]), "used_memory"), reserved);
}

#[test]
fn a_sub_filter_that_does_not_fit_is_named_in_the_reply_and_seldom_in_the_log() {
    let server = TestServer::new(&["--maxmemory", "1000"]);
    let cause = "growing the filter needs 1856 bytes, and 'maxmemory' leaves 616";
    assert_eq!(
        server.run(r#"BF.RESERVE "a\nb" 0.01 1 EXPANSION 1000; BF.MADD "a\nb" x y"#),
        format!("+OK *2 :1 -OOM {cause}")
    );
    let report = || server.state.shortages.take_report(server.clock.instant());
    let line = format!(r#"out of memory for "a\nb" in db 0: {cause}"#);
    assert_eq!(report(), Some(line.clone()));
    for command in [r#"BF.ADD "a\nb" y"#, r#"BF.INSERT "a\nb" ITEMS y"#, r#"BF.ADD "a\nb" z"#] {
        assert!(server.run(command).ends_with(cause), "{command}");
    }
    server.clock.advance(9_999);
    assert_eq!(report(), None);
    server.clock.advance(1);
    assert_eq!(report(), Some(line + "; 2 more refusals followed"));
}

#[test]
fn the_records_of_a_huge_batch_need_free_memory() {
    let server = TestServer::new(&["--maxmemory", "3mb"]);
    server.run("BF.RESERVE f 0.01 2000000");
    let mut huge = cmd("BF.MADD");
    huge.arg("f").arg(vec![""; 2_000_000]);
    let error = server.call::<()>(&mut huge).unwrap_err();
    assert!(error.starts_with("OOM logging the change needs 32000000 bytes"), "{error}");
    assert_eq!(server.run("BF.CARD f"), ":0");
    assert!(add(&server, "f", 0..300_000) > 299_000);
    assert_eq!(server.restarted(&[]).contents(), server.contents());
}

#[test]
fn the_records_of_a_huge_transaction_need_free_memory() {
    let server = TestServer::new(&["--maxmemory", "1mb"]);
    let keys = ["a", "b"].map(|name| name.repeat(10_000));
    let adds =
        String::from_iter((0..3_000).map(|item| format!("BF.ADD {} {item};", keys[item % 2])));
    let replies = server.run(&format!("MULTI; {adds} EXEC; DBSIZE"));
    assert!(replies.contains("EXECABORT Transaction discarded because of: OOM logging the change"));
    assert!(replies.ends_with(" :0"));
}

#[test]
fn the_records_of_a_large_transaction_are_charged_once() {
    let server = TestServer::new(&["--maxmemory", "5mb"]);
    let mut client = server.connect();
    client.run("BF.RESERVE f 0.01 3000000; MULTI");
    client.send(&cmd("BF.MADD").arg("f").arg(Vec::from_iter(0..900_000)).get_packed_command());
    assert!(client.run("EXEC").starts_with("*1 *900000 :1"));
}

/// A server with the default limits of a container of 128 MiB.
fn in_small_container() -> TestServer {
    let server = TestServer::new(&["--maxmemory", "102mb", "--maxmemory-clients", "32mb"]);
    server.state.store.keyspace.budget().set_machine_memory(128 << 20);
    server
}

#[test]
fn a_chunk_needs_the_memory_of_the_machine_but_not_that_of_maxmemory() {
    let source = TestServer::new(&[]);
    source.run("BF.RESERVE f 0.01 15000000");
    add(&source, "f", 0..50_000);
    let server = in_small_container();
    let chunks = scan(&source, "f");
    load(&server, "f", &chunks[0]).unwrap();
    server.run("BF.RESERVE others 0.01 50000000");
    let error = load(&server, "f", &chunks[1]).unwrap_err();
    assert!(error.starts_with("OOM") && error.contains("the machine's memory leaves"), "{error}");
    server.run("DEL others; CONFIG SET maxmemory 1");
    load(&server, "f", &chunks[1]).unwrap();
}

#[test]
fn client_buffers_give_way_to_filters_on_a_small_machine() {
    let server = in_small_container();
    let mut sender = server.connect();
    sender.send(b"*2\r\n$4\r\nECHO\r\n$20000000\r\n");
    sender.send(&vec![0; 12 << 20]);
    server.wait(100);
    assert!(!sender.is_closed());
    assert_eq!(server.run("BF.RESERVE f 0.01 78000000"), "+OK");
    server.wait(100);
    assert!(sender.is_closed());
    assert!(add(&server, "f", 0..100_000) > 99_000);
}

#[test]
fn a_script_is_stopped_before_its_changes_fill_a_small_machine() {
    let server = in_small_container();
    server.run("BF.RESERVE f 0.01 75000000");
    let script = "local items = {} for n=0,1999999 do items[n%1000+1] = n \
        if n%1000 == 999 then redis.call('BF.MADD','w',unpack(items)) end end";
    let error = server.call::<()>(cmd("EVAL").arg(script).arg(0)).unwrap_err();
    assert!(error.contains("the machine's memory leaves"), "{error}");
    assert_eq!(server.run("EXISTS w"), ":0");
}

#[test]
fn unwritten_filters_beyond_the_machine_leave_clients_their_limit() {
    let server = in_small_container();
    server.run("CONFIG SET maxmemory 0; BF.RESERVE f 0.01 200000000; CONFIG SET maxmemory 102mb");
    assert_eq!(server.call(cmd("BF.EXISTS").arg("f").arg(vec![0_u8; 12 << 20])), Ok(0));
}
