//! `COPY`, `BF.MERGE`, `RESTORE` and `DUMP` of filters so large that they are done in steps.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use parking_lot::Mutex;

use super::*;
use crate::persist::simulated::Operation;

/// A server with the filters `a` and `b` of 5 MB, and `small`.
fn large_filters(flags: &[&str]) -> TestServer {
    let server = TestServer::new(flags);
    server.run("BF.RESERVE a 0.01 4000000; BF.RESERVE b 0.01 4000000; BF.ADD small x");
    add(&server, "a", 0..5_000);
    add(&server, "b", 5_000..10_000);
    server
}

/// The three commands that replace `b` with a filter that has the items of `a`.
fn commands(server: &TestServer) -> [redis::Cmd; 3] {
    [
        cmd("COPY").arg(&["a", "b", "REPLACE"]).take(),
        cmd("BF.MERGE").arg(&["b", "a"]).take(),
        cmd("RESTORE").arg("b").arg(0).arg(dump(server, "a")).arg("REPLACE").take(),
    ]
}

/// Runs `command`, and `meanwhile` when the third of its steps is logged.
fn interrupt(
    server: &TestServer,
    command: &mut redis::Cmd,
    meanwhile: impl FnOnce(&TestServer) + Send + 'static,
) -> Result<(), String> {
    let (observed, writes, meanwhile) =
        (server.clone(), AtomicUsize::new(0), Mutex::new(Some(meanwhile)));
    server.disk.observe(move |operation, name| {
        if operation == Operation::Write
            && name.contains(".wal")
            && writes.fetch_add(1, Relaxed) == 2
        {
            meanwhile.lock().take().unwrap()(&observed);
        }
        false
    });
    let outcome = server.call(command);
    server.disk.observe(|_, _| false);
    outcome
}

/// Runs writes in the middle of a step. Their replies wait for that step, so this returns once they
/// have taken effect.
fn write_meanwhile(server: &TestServer, commands: &'static str) {
    let changes = || server.state.store.keyspace.changes();
    let before = changes();
    let writer = server.clone();
    thread::spawn(move || writer.run(commands));
    while changes() == before {
        thread::yield_now();
    }
}

#[test]
fn steps_give_the_same_result_as_a_transaction() {
    for flags in [&[][..], REDISBLOOM, &["--appendonly", "no"]] {
        for command in commands(&large_filters(flags)) {
            let [stepwise, at_once] = [(); 2].map(|()| large_filters(flags));
            for server in [&stepwise, &at_once] {
                server.run("EXPIRE a 100; EXPIRE b 200");
            }
            let reply = stepwise.connect().send(&command.get_packed_command()).to_vec();
            let transaction = redis::pipe().atomic().add_command(command).get_packed_pipeline();
            assert!(at_once.connect().send(&transaction).ends_with(&reply));
            assert_eq!(stepwise.contents(), at_once.contents());
            assert_eq!(
                stepwise.run("BF.STATS b; INFO keyspace"),
                at_once.run("BF.STATS b; INFO keyspace")
            );
            assert_eq!(info_field(&stepwise, "used_memory"), info_field(&at_once, "used_memory"));
            if flags.contains(&"no") {
                stepwise.run("SAVE");
            }
            assert_eq!(stepwise.restarted(&[]).contents(), at_once.contents());
        }
    }
}

#[test]
fn meanwhile_checks_see_the_old_filter_and_only_writes_to_its_keys_wait() {
    for mut command in commands(&large_filters(&[])) {
        let server = large_filters(&[]);
        let before = server.contents();
        let waiting = Arc::new(Mutex::new(server.connect()));
        let writer = waiting.clone();
        let outcome = interrupt(&server, &mut command, move |server| {
            assert_eq!(server.run("BF.MEXISTS b 0 5000; KEYS s*"), "*2 :0 :1 *1 $5 small");
            assert_eq!(writer.lock().run("BF.ADD b late"), "");
            // After a crash, nothing is left of the unfinished filter.
            let restarted = server.restarted(&[]);
            restarted.wait(0);
            assert_eq!(restarted.contents(), before);
            server.state.store.remove_expired();
            write_meanwhile(server, "BF.ADD small y");
        });
        assert_eq!(outcome, Ok(()));
        assert_eq!(waiting.lock().await_replies(), ":1");
        assert_eq!(server.run("BF.MEXISTS b 0 late; BF.EXISTS small y; DBSIZE"), "*2 :1 :1 :1 :3");
        assert_eq!(server.restarted(&[]).contents(), server.contents());
    }
}

#[test]
fn a_change_that_passes_the_claim_is_not_lost() {
    for (commands, checks, answers) in [
        (
            r#"EVAL "redis.call('bf.add', 'b', 'late')" 0"#,
            "BF.MEXISTS b 0 late; DBSIZE",
            "*2 :1 :1 :3",
        ),
        ("FLUSHALL", "DBSIZE", ":0"),
        ("SWAPDB 0 1", "DBSIZE; SELECT 1; DBSIZE", ":0 +OK :3"),
    ] {
        let server = large_filters(&[]);
        let observed = server.clone();
        let writes = AtomicUsize::new(0);
        server.disk.observe(move |operation, _| {
            if operation == Operation::Write && writes.fetch_add(1, Relaxed) == 2 {
                write_meanwhile(&observed, commands);
            }
            false
        });
        let mut client = server.connect();
        assert_eq!(client.run("BF.MERGE b a"), "");
        client.await_replies();
        assert_eq!(server.run(checks), answers);
        assert_eq!(server.restarted(&[]).contents(), server.contents());
    }
}

#[test]
fn a_full_disk_or_a_demotion_leaves_nothing_behind() {
    for is_demoted in [false, true] {
        let server = large_filters(&[]);
        let (before, used) = (server.contents(), info_field(&server, "used_memory"));
        let outcome =
            interrupt(&server, cmd("COPY").arg("a").arg("c"), move |server| match is_demoted {
                true => drop(server.run("MULTI; REPLICAOF localhost 1; EXEC")),
                false => server.disk.set_free_bytes(Some(0)),
            });
        assert!(outcome.unwrap_err().starts_with(if is_demoted { "READONLY" } else { "MISCONF" }));
        server.disk.set_free_bytes(None);
        server.run("REPLICAOF NO ONE");
        server.wait(0);
        server.wait(0);
        assert_eq!((server.contents(), info_field(&server, "used_memory")), (before, used));
    }
}
