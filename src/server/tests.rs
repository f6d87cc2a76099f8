//! Connections on a server whose clock the tests control.

use crate::testing::TestServer;

#[test]
fn an_idle_client_is_closed_after_the_timeout() {
    let server = TestServer::new(&["--timeout", "60"]);
    let [mut idle, mut busy, mut subscriber, mut waiting] = [(); 4].map(|()| server.connect());
    assert_eq!(idle.run("PING"), "+PONG");
    subscriber.run("SUBSCRIBE news");
    assert_eq!(waiting.run("WAIT 1 0"), "");
    server.wait(60_000);
    assert!(!idle.is_closed());
    assert_eq!(busy.run("PING"), "+PONG");
    server.wait(1);
    assert!(idle.is_closed());
    assert!(!busy.is_closed() && !subscriber.is_closed() && !waiting.is_closed());
}

#[test]
fn a_client_is_not_charged_for_what_it_has_let_go() {
    let server = TestServer::new(&["--maxmemory-clients", "2mb"]);
    let mut client = server.connect();
    let keys = "k ".repeat(50);
    let watches = format!("WATCH {keys}; UNWATCH;").repeat(5_000);
    assert_eq!(client.run(&watches).matches("+OK").count(), 10_000);
    let subscriptions = "SUBSCRIBE a; UNSUBSCRIBE;".repeat(20_000);
    assert_eq!(client.run(&subscriptions).matches("unsubscribe").count(), 20_000);
    client.run(&format!("CLIENT SETNAME {}", "n".repeat(50_000)));
    assert_eq!(client.run(&"CLIENT GETNAME;".repeat(200)).matches("$50000").count(), 200);
    assert!(!client.is_closed());
}
