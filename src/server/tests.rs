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
