use super::*;

const READ_ONLY: &str = "-READONLY You can't write against a read only replica.";
const LOADING: &str = "-LOADING Redis is loading the dataset in memory";

#[test]
fn a_replica_without_a_sync_never_answers_zero() {
    let server = TestServer::new(&["--replicaof", "localhost", "1"]);
    for command in [
        "BF.EXISTS f a",
        "BF.MEXISTS f a",
        "BF.CARD f",
        "EXISTS f",
        "DBSIZE",
        "EVAL \"return pcall(redis.call, 'exists', 'f')\" 0",
    ] {
        assert_eq!(server.run(command), LOADING, "{command}");
    }
    assert_eq!(
        server.run("BF.ADD f a; BF.ADD f b; FLUSHALL; PING"),
        format!("{READ_ONLY} {READ_ONLY} {READ_ONLY} +PONG")
    );
    assert_eq!((info_field(&server, "loading"), info_field(&server, "slave_priority")), (1, 0));
    assert_eq!(server.run("ROLE"), "*5 $5 slave $9 localhost :1 $7 connect :-1");
    assert_eq!(server.run("REPLICAOF NO ONE; BF.ADD f a; ROLE"), "+OK :1 *3 $6 master :0 *0");
}

#[test]
fn no_transaction_writes_on_a_replica() {
    let server = TestServer::new(&[]);
    let mut client = server.connect();
    client.run("MULTI; BF.ADD f a");
    assert_eq!(
        server.run("MULTI; BF.ADD g a; SLAVEOF localhost 1; BF.ADD h a; EXEC"),
        format!("+OK +QUEUED +QUEUED +QUEUED *3 :1 +OK {READ_ONLY}")
    );
    assert_eq!(
        client.run("EXEC"),
        format!("-EXECABORT Transaction discarded because of: {}", &READ_ONLY[1..])
    );
    assert_eq!(Vec::from_iter(server.contents().into_keys()), [(0, "g".into())]);
}

#[test]
fn a_replica_leaves_expiry_to_its_primary() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a; PEXPIRE f 10; REPLICAOF localhost 1");
    server.wait(20);
    assert_eq!(server.contents().len(), 1);
    server.run("REPLICAOF NO ONE");
    server.wait(0);
    assert_eq!(server.contents().len(), 0);
}

#[test]
fn bad_arguments_change_no_role() {
    converse(
        &TestServer::new(&[]),
        &[
            (
                "REPLICAOF a 0; REPLICAOF a 65536; REPLICAOF a x",
                &["-ERR Invalid master port"; 3].join(" "),
            ),
            (
                r#"REPLICAOF "a\r\nrole:master" 1; REPLICAOF '' 1"#,
                &["-ERR Invalid master host"; 2].join(" "),
            ),
            (
                "WAIT 1 -1; CONFIG REWRITE",
                "-ERR timeout is negative -ERR The server is running without a config file",
            ),
            (
                "MAYHOLD.SYNC 0 id '' 0 '' 1",
                "-ERR this server writes format 6; upgrade the replica first",
            ),
            ("ROLE", "*3 $6 master :0 *0"),
        ],
    );
}

#[test]
fn wait_confirms_nothing_from_before_a_demotion() {
    let server = TestServer::new(&[]);
    let mut client = server.connect();
    client.run("BF.ADD f a");
    server.run("REPLICAOF localhost 1");
    let mut later = server.connect();
    server.run("REPLICAOF NO ONE");
    assert!(client.run("WAIT 0 0").starts_with("-UNBLOCKED"));
    assert_eq!([client.run("WAIT 0 0"), later.run("WAIT 0 0")], [":0"; 2]);
}

#[test]
fn a_demotion_fails_wait_only_if_it_came_after_the_last_write() {
    for appendonly in ["yes", "no"] {
        converse(
            &TestServer::new(&["--appendonly", appendonly]),
            &[
                ("REPLICAOF localhost 1; REPLICAOF NO ONE; WAIT 0 10", "+OK +OK :0"),
                ("BF.ADD k a; REPLICAOF localhost 1; REPLICAOF NO ONE", ":1 +OK +OK"),
                ("BF.ADD k b; WAIT 0 10", ":1 :0"),
            ],
        );
    }
}
