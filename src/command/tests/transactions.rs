//! `MULTI`, `EXEC` and `WATCH`.

use super::*;

#[test]
fn every_write_to_a_watched_key_marks_the_watch_dirty() {
    let cases = [
        ("BF.ADD f a", true),
        ("BF.INSERT f ITEMS a", true),
        ("DEL f", true),
        ("EXPIRE f 100", true),
        ("RENAME f g", true),
        ("BF.ADD g a; RENAME g f", true),
        ("FLUSHALL", true),
        ("BF.RESERVE absent 0.1 1", true),
        ("BF.EXISTS f a; BF.ADD g a; DEL absent; PERSIST f", false),
        ("SELECT 1; BF.ADD f a; FLUSHDB", false),
    ];
    for (interference, is_dirty) in cases {
        let server = TestServer::new(&[]);
        let mut client = server.connect();
        client.run("BF.ADD f a; WATCH f absent f");
        server.run(&format!("WATCH f; UNWATCH; {interference}"));
        assert_eq!(
            client.run("MULTI; PING; EXEC"),
            if is_dirty { "+OK +QUEUED *-1" } else { "+OK +QUEUED *1 +PONG" },
            "{interference}"
        );
        assert_eq!(client.run("MULTI; EXEC"), "+OK *0");
    }
}

#[test]
fn expiry_marks_a_watch_dirty_only_if_the_key_was_live_when_watched() {
    for is_removed in [false, true] {
        let server = TestServer::new(&[]);
        let mut early = server.connect();
        let mut late = server.connect();
        early.run("BF.ADD f a; PEXPIRE f 5; WATCH f");
        server.clock.advance(6);
        late.run("WATCH f");
        if is_removed {
            server.wait(0);
        }
        assert_eq!([early.run("MULTI; EXEC"), late.run("MULTI; EXEC")], ["+OK *-1", "+OK *0"]);
    }
}

#[test]
fn misuse_gets_what_redis_answers() {
    let has_errors = "-EXECABORT Transaction discarded because of previous errors.";
    converse(
        &TestServer::new(&[]),
        &[
            (
                "MULTI; MULTI; WATCH a; EXEC",
                "+OK -ERR MULTI calls can not be nested -ERR WATCH inside MULTI is not allowed *0",
            ),
            (
                "MULTI; SHUTDOWN; EXEC",
                &format!("+OK -ERR Command not allowed inside a transaction {has_errors}"),
            ),
            (
                "MULTI; BF.ADD f a; BF.ADD f; EXEC",
                &format!(
                    "+OK +QUEUED -ERR wrong number of arguments for 'bf.add' command {has_errors}"
                ),
            ),
            (
                "MULTI; BF.ADD f a; EXEC x; EXEC",
                "+OK +QUEUED -EXECABORT Transaction discarded because of: wrong number of arguments for 'exec' command \
                 -ERR EXEC without MULTI",
            ),
            ("MULTI; BF.ADD f a; RESET; MULTI; EXEC; DBSIZE", "+OK +QUEUED +RESET +OK *0 :0"),
        ],
    );
}

#[test]
fn a_transaction_can_span_databases_and_the_whole_keyspace() {
    let mut client = TestServer::new(&[]).connect();
    client.run("MULTI; BF.ADD f a; SELECT 3; BF.ADD f a; RENAME f g; KEYS *; FLUSHDB; UNWATCH; SELECT 0; DBSIZE");
    assert_eq!(client.run("EXEC"), "*9 :1 +OK :1 +OK *1 $1 g +OK +OK +OK :1");
}

#[test]
fn watches_count_against_the_memory_for_clients() {
    let mut client = TestServer::new(&["--maxmemory-clients", "1mb"]).connect();
    let watch = |first: u32| {
        (first..first + 3_000).fold("WATCH".to_string(), |command, key| format!("{command} {key}"))
    };
    assert_eq!(client.run(&watch(0)), "+OK");
    assert_eq!(
        client.run(&watch(3_000)),
        "-ERR watching these keys would take more than maxmemory-clients"
    );
}
