//! Connections, readiness and metrics on a server whose clock the tests control.

use super::http::obstacle_to_serving;
use super::metrics;
use crate::testing::TestServer;
use crate::testing::cluster::*;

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

#[test]
fn a_node_is_ready_while_it_has_joined_is_in_sync_and_is_before_its_deadline() {
    let server = TestServer::new(NODE_FLAGS);
    assert_eq!(obstacle_to_serving(&server.state), Some("waiting to join the cluster"));
    join(&server, "a3");
    assert_eq!(obstacle_to_serving(&server.state), Some("not in sync with its shard"));
    for id in ["a2", "a1"] {
        join(&server, id);
        set_absent(&server, "b1");
        assert_eq!(obstacle_to_serving(&server.state), None);
        server.clock.advance(TIMEOUT_MS);
        assert_eq!(obstacle_to_serving(&server.state), Some("out of touch with the cluster"));
    }
    assert_eq!(obstacle_to_serving(&TestServer::new(&["--cluster-enabled", "yes"]).state), None);
}

#[test]
fn info_and_the_metrics_show_a_nodes_state() {
    let server = TestServer::new(NODE_FLAGS);
    let assert_figures = |figures: &str| {
        let (info, page) = (server.run("INFO cluster"), metrics::render(server.state.clone()));
        for (name, value) in figures.split(' ').filter_map(|figure| figure.split_once('=')) {
            let field = format!("cluster_{}:{value} ", name.trim_end_matches("_total"));
            assert!(info.contains(&field), "{field} {info}");
            let labels = r#"{cluster_name="mayhold",shard="a"}"#;
            assert!(page.contains(&format!("cluster_{name}{labels} {value}.0\n")), "{name} {page}");
        }
    };
    assert_figures("joined=0 serving=0 in_sync=0 is_primary=0 own_slots=0 reaches_etcd=0");
    join(&server, "a1");
    assert_figures("joined=1 serving=1 is_primary=1 own_slots=6001 replicas=2 replicas_in_sync=1");
    assert_figures("shards_down=0 slots_down=0 moving_slots=0");
    ["a2", "b1"].into_iter().for_each(|id| set_absent(&server, id));
    change_topology(&server, |topology| {
        let slots = "0-9".parse().unwrap();
        topology.moves.push(crate::topology::Move {
            id: 9,
            slots,
            from: "a".into(),
            to: "b".into(),
        })
    });
    server.run("GET foo");
    assert_figures("replicas_in_sync=0 shards_down=1 slots_down=10383 moving_slots=10");
    assert_figures("redirections_total=1");
    server.run("CONFIG RESETSTAT");
    join(&server, "a3");
    assert_figures("redirections_total=0 joined=1 serving=0 in_sync=0 is_primary=0");
    assert!(server.run("INFO cluster").contains("cluster_shard:a cluster_sync_state:out_of_sync"));
}

#[test]
fn a_filter_has_series_only_on_the_shard_that_owns_it() {
    let server = joined_node("a1");
    server.run("CONFIG SET metrics-keys *; BF.ADD b x; BF.ADD f x");
    give_away(&server, "3300");
    let page = metrics::render(server.state.clone());
    assert!(page.contains("mayhold_filters 1\n") && page.contains("key=\"f\""), "{page}");
    assert!(!page.contains("key=\"b\""), "{page}");
}
