//! Changes of users, and what is logged and stored about them.

use std::fs;

use tempfile::TempDir;

use super::*;
use crate::testing::TestClient;

const NO_KEY: &str = "-NOPERM No permissions to access a key";

fn log_in(server: &TestServer, name: &str) -> TestClient {
    let mut client = server.connect();
    assert_eq!(client.run(&format!("AUTH {name} sesame")), "+OK");
    client
}

fn with_user(rules: &str) -> (TestServer, TestClient) {
    let server = TestServer::new(&[]);
    assert_eq!(server.run(&format!("ACL SETUSER u on >sesame {rules}")), "+OK");
    let client = log_in(&server, "u");
    (server, client)
}

/// A directory with one file, and a server that `flags` point to it. `FILE` stands for its path.
fn with_file(text: &str, flags: &[&str]) -> (TempDir, std::path::PathBuf, TestServer) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("file");
    fs::write(&path, text).unwrap();
    let flags =
        flags.iter().map(|&flag| if flag == "FILE" { path.to_str().unwrap() } else { flag });
    let server = TestServer::new(&Vec::from_iter(flags));
    (directory, path, server)
}

#[test]
fn a_change_applies_to_the_next_command_and_to_what_is_queued() {
    let (server, mut client) = with_user("+@all ~*");
    assert_eq!(client.run("BF.ADD a 1; MULTI; BF.ADD a 2; BF.ADD b 2"), ":1 +OK +QUEUED +QUEUED");
    server.run("ACL SETUSER u resetkeys ~b");
    let replies = client.run("EXEC");
    assert!(replies.starts_with("*2 -NOPERM ACLs rules changed") && replies.ends_with("keys :1"));
    assert_eq!(client.run("BF.ADD a 3"), NO_KEY);
    server.run("ACL SETUSER u ~a");
    assert_eq!(client.run("BF.CARD a"), ":1");

    let mut default = server.connect();
    server.run("ACL SETUSER default resetkeys");
    assert_eq!(default.run("BF.CARD a"), NO_KEY);
}

#[test]
fn a_deleted_user_loses_its_connections_even_if_its_name_is_used_again() {
    let (server, mut client) = with_user("+@all ~*");
    assert_eq!(server.run("ACL DELUSER u; ACL SETUSER u on >sesame +@all ~*"), ":1 +OK");
    assert_eq!(client.run("BF.ADD a 1"), "");
    assert!(client.is_closed());

    let mut client = log_in(&server, "u");
    assert_eq!(client.run("ACL DELUSER u; BF.ADD a 1"), ":1");
    assert!(client.is_closed());
    assert_eq!(server.run("DBSIZE"), ":0");
}

#[test]
fn a_subscriber_or_a_monitor_is_closed_when_it_loses_that_right() {
    for (listen, harmless, revoking) in [
        ("SUBSCRIBE news", "resetchannels &n*", "resetchannels &other"),
        ("MONITOR", "-ping", "-monitor"),
        ("MONITOR", "resetkeys %R~*", "resetkeys"),
    ] {
        let (server, mut client) = with_user("+@all ~* &*");
        client.run(listen);
        server.run(&format!("ACL SETUSER u {harmless}; PUBLISH news first"));
        assert!(client.run("").contains("first"));
        server.run(&format!("ACL SETUSER u {revoking}; PUBLISH news second"));
        assert_eq!((client.run(""), client.is_closed()), ("".into(), true), "{revoking}");
    }
}

#[test]
fn connections_are_listed_and_killed_by_user() {
    let (server, mut client) = with_user("+@all");
    let mut other = server.connect();
    assert!(client.run("CLIENT INFO").contains(" user=u "));
    assert_eq!(log_in(&server, "u").run("RESET; ACL WHOAMI"), "+RESET $7 default");
    assert_eq!(server.run("CLIENT KILL USER u"), ":1");
    assert!(client.is_closed() && !other.is_closed());
}

#[test]
fn with_the_default_user_off_a_new_connection_must_log_in() {
    let (server, _) = with_user("+ping");
    server.run("ACL SETUSER default off");
    let no_auth = "-NOAUTH Authentication required.";
    assert_eq!(
        server.run("PING; AUTH u sesame; PING; RESET; PING"),
        format!("{no_auth} +OK +PONG +RESET {no_auth}")
    );
    assert!(server.run("HELLO 3 AUTH u sesame; PING").ends_with("+PONG"));
}

#[test]
fn denials_are_logged_grouped_and_counted() {
    let (server, mut client) = with_user("+@all -del ~a");
    client.run("DEL a; BF.ADD k 1; DEL a; AUTH nobody x; MULTI; PUBLISH c 1; DISCARD");
    client.run("EVAL \"redis.call('del', 'a')\" 0");
    let log = || {
        let entries: Vec<HashMap<String, String>> = server.call(cmd("ACL").arg("LOG")).unwrap();
        assert!(entries.iter().all(|entry| entry["client-info"].contains(" user=u ")));
        let fields = ["entry-id", "count", "reason", "context", "object", "username"];
        Vec::from_iter(entries.iter().map(|entry| fields.map(|name| &*entry[name]).join(" ")))
    };
    let expected = [
        "4 1 command lua del u",
        "3 1 channel multi c u",
        "2 1 auth toplevel AUTH nobody",
        "0 2 command toplevel del u",
        "1 1 key toplevel k u",
    ];
    assert_eq!(log(), expected);
    let totals = || {
        ["auth", "cmd", "key", "channel"]
            .map(|name| info_field(&server, &format!("acl_access_denied_{name}")))
    };
    assert_eq!(totals(), [1, 3, 1, 1]);

    server.wait(61_000);
    server.run("CONFIG SET acllog-max-len 2; CONFIG RESETSTAT");
    client.run(&format!("DEL a; BF.ADD {} 1", "k".repeat(9_999)));
    let long = format!("6 1 key toplevel {} u", "k".repeat(128));
    assert_eq!(log(), [&long, "5 1 command toplevel del u"]);
    assert_eq!(totals(), [0, 1, 1, 0]);
    assert_eq!(server.run("ACL LOG RESET; ACL LOG"), "+OK *0");
}

#[test]
fn no_password_reaches_a_log_or_a_monitor() {
    let server = TestServer::new(&["--slowlog-log-slower-than", "0"]);
    let mut monitor = server.connect();
    monitor.run("MONITOR");
    server.run(
        "ACL SETUSER u on >sesame; ACL SETUSER u sesame; ACL DRYRUN u AUTH sesame; AUTH x sesame; \
         HELLO 3 AUTH x sesame; MULTI; ACL SETUSER u <sesame >sesame; EXEC; AUTH u sesame",
    );
    let shown = server.run("SLOWLOG GET 99; ACL LOG; ACL LIST; ACL GETUSER u") + &monitor.run("");
    assert!(shown.contains("SETUSER") && !shown.contains("sesame"), "{shown}");
}

#[test]
fn generated_passwords_have_the_bits_asked_for() {
    let server = TestServer::new(&[]);
    let generate =
        |bits: Option<u32>| server.call::<String>(cmd("ACL").arg("GENPASS").arg(bits)).unwrap();
    let lengths = [None, Some(1), Some(5), Some(4_096)].map(|bits| generate(bits).len());
    assert_eq!(lengths, [64, 1, 2, 1_024]);
    assert_ne!(generate(None), generate(None));
}

#[test]
fn all_users_together_have_a_limit() {
    let server = TestServer::new(&[]);
    let large = format!("~{}", "*a".repeat(500));
    let set = |number: u32| server.run(&format!("ACL SETUSER u{number} {large}"));
    let refused = (0..99).find(|&number| set(number) != "+OK").unwrap();
    assert_eq!(set(refused), "-ERR All users together may take at most 67108864 bytes");
    assert_eq!(server.run("ACL SETUSER u0 on; ACL DELUSER u1"), "+OK :1");
    assert_eq!(set(refused), "+OK");
}

#[test]
fn the_acl_file_is_loaded_whole_or_not_at_all() {
    let users = "user default off\nuser admin on >sesame +@all ~*\n";
    let (_directory, path, server) = with_file(
        &format!("{users}user u on >sesame +@all ~a\nuser gone on >sesame"),
        &["--aclfile", "FILE"],
    );
    let [mut admin, mut client, mut gone] =
        ["admin", "u", "gone"].map(|name| log_in(&server, name));
    let listed = admin.run("ACL LIST");
    for (text, cause) in [
        (&*format!("{users}user u on +@all ~b\nuser x +nope"), "line 4: rule +nope"),
        ("", "has no line for the default user"),
    ] {
        fs::write(&path, text).unwrap();
        let reply = admin.run("ACL LOAD");
        assert!(reply.contains(cause) && reply.contains("no change"), "{reply}");
        assert_eq!(admin.run("ACL LIST"), listed);
    }
    fs::write(&path, format!("{users}user u on +@all ~b")).unwrap();
    assert_eq!(admin.run("ACL LOAD"), "+OK");
    assert_eq!(client.run("BF.ADD a 1; BF.ADD b 1"), format!("{NO_KEY} :1"));
    assert!(gone.is_closed());
}

#[test]
fn an_emptied_file_does_not_widen_a_default_user_that_has_requirepass() {
    let flags = ["--aclfile", "FILE", "--requirepass", "sesame"];
    let (_directory, path, server) = with_file("user default on nopass +acl", &flags);
    fs::write(path, "").unwrap();
    let replies = log_in(&server, "default").run("ACL LOAD; FLUSHALL");
    assert!(replies.contains("has no line for the default") && replies.contains("-NOPERM"));
}

#[test]
fn saved_users_come_back_at_the_next_start() {
    let change = "ACL SETUSER a on >sesame \"~\\\"x\\\\*\" %R~é &c +@read -get +select|1; \
        ACL SETUSER kept; ACL DELUSER old";
    let lines = "user old on >x\nuser a on >x\nuser kept  on >y\n";
    for (flags, save) in [(&["--aclfile", "FILE"][..], "ACL SAVE"), (&["FILE"], "CONFIG REWRITE")] {
        let (_directory, path, server) = with_file(lines, flags);
        assert_eq!(server.run(&format!("{change}; {save}")), "+OK +OK :1 +OK");
        let text = fs::read_to_string(&path).unwrap();
        assert!(!text.contains("sesame") && !text.contains("old"), "{text}");
        assert_eq!(text.contains("user kept  on >y\n"), save == "CONFIG REWRITE", "{text}");
        assert_eq!(with_file(&text, flags).2.run("ACL LIST"), server.run("ACL LIST"));
    }
}

#[test]
fn a_rewrite_leaves_no_old_password_in_the_default_users_line() {
    let change = "AUTH old; CONFIG SET requirepass new; CONFIG REWRITE";
    let (_directory, path, server) = with_file("user default on >old ~* &* +@all\n", &["FILE"]);
    let (_other, _, including) = with_file(&format!("include {}", path.display()), &["FILE"]);
    assert!(including.run(change).ends_with("line 1 has an outdated user; remove that line"));
    assert_eq!(server.run(change), "+OK +OK +OK");
    assert_eq!(fs::read_to_string(path).unwrap(), "requirepass new\n");
}
