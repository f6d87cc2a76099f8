//! Which node of a cluster serves a request. `testing::cluster` has the slots of the keys.

use super::*;
use crate::config::Primary;
use crate::slot::{SlotSet, key_slot};
use crate::testing::cluster::*;
use crate::topology::{Duty, Move};

const CROSS_SLOT: &str = "-CROSSSLOT Keys in request don't hash to the same slot";
const DOWN: &str = "-CLUSTERDOWN The cluster is down";
const FOO_MOVED: &str = "-MOVED 12182 b1:7000";
const B_MOVED_TO_PRIMARY: &str = "-MOVED 3300 a1:7000";
const ABORT: &str = "-EXECABORT Transaction discarded because of previous errors.";

fn hold_slot_of_b(server: &TestServer) {
    change_duty(server, |duty| {
        duty.held = SlotSet::from_iter([3300]);
        duty.served = duty.served.without(&duty.held);
    });
}

/// The node `id`, with the item `x` in the filter `b`.
fn replica_with_data(id: &str) -> TestServer {
    let server = joined_node("a1");
    server.run("BF.ADD b x");
    join(&server, id);
    follow_primary(&server);
    server
}

fn follow_primary(server: &TestServer) {
    server.state.role.set_primary(Some(Primary { host: "a1".into(), port: 7000 }));
    server.state.role.end_install(Some(Default::default()));
}

fn many_keys() -> impl Iterator<Item = String> {
    (0..100).map(|number| format!("key{number}"))
}

fn on_many_keys(command: &str) -> String {
    String::from_iter(many_keys().map(|key| format!("{command} {key} x;")))
}

#[test]
fn errors_come_in_the_order_of_redis() {
    let server = joined_node("a1");
    converse(
        &server,
        &[
            ("BF.ADD b x; BF.EXISTS b x; MSET {b}1 f {b}2 foo; PING", ":1 :1 +OK +PONG"),
            ("BF.EXISTS foo", "-ERR wrong number of arguments for 'bf.exists' command"),
            ("MGET b f; MGET foo b; RENAME b f; WATCH b f", &[CROSS_SLOT; 4].join(" ")),
            (
                "BF.ADD foo x; BF.ADD foo y; SET foo 1 NOPE; ASKING; GET foo",
                &[FOO_MOVED, FOO_MOVED, FOO_MOVED, "+OK", FOO_MOVED].join(" "),
            ),
            ("MEMORY USAGE foo; WATCH foo", &[FOO_MOVED; 2].join(" ")),
            ("CONFIG SET min-replicas-to-write 1; SET foo 1", &format!("+OK {FOO_MOVED}")),
            ("ACL SETUSER u on nopass +@all ~b; AUTH u x", "+OK +OK"),
            ("MGET b foo", "-NOPERM No permissions to access a key"),
        ],
    );
    assert_eq!(TestServer::new(ONE_NODE).run("MGET b foo"), CROSS_SLOT);
}

#[test]
fn no_command_on_keys_is_answered_for_another_shard() {
    let server = joined_node("a1");
    let has_keys = |it: &&crate::command::definition::Command| it.key_positions.first > 0;
    for command in crate::command::table::all_commands().filter(has_keys) {
        let count = command.arity.unsigned_abs() as usize - command.name_argument_count();
        let request = command.name.replace('|', " ") + &" foo".repeat(count);
        assert_eq!(server.run(&request), FOO_MOVED, "{request}");
    }
}

#[test]
fn a_transaction_is_routed_when_it_is_queued_and_again_when_it_runs() {
    let server = joined_node("a1");
    converse(
        &server,
        &[
            (
                "MULTI; SET b 1; PING; GET {b}2; EXEC",
                "+OK +QUEUED +QUEUED +QUEUED *3 +OK +PONG $-1",
            ),
            ("MULTI; SET b 2; GET foo; EXEC", &format!("+OK +QUEUED {FOO_MOVED} {ABORT}")),
            ("MULTI; MGET b f; EXEC", &format!("+OK {CROSS_SLOT} {ABORT}")),
            ("MULTI; SET b 2; SET f 2; EXEC", &format!("+OK +QUEUED +QUEUED {CROSS_SLOT}")),
            ("WATCH f; MULTI; GET b; EXEC", "+OK +OK +QUEUED *1 $1 1"),
            ("WATCH f; SET f 1; MULTI; GET b; EXEC", "+OK +OK +OK +QUEUED *-1"),
        ],
    );
    let [mut moved, mut late] = [(); 2].map(|()| server.connect());
    moved.run("MULTI; SET b 3");
    late.run("MULTI; SET f 3");
    let before = server.contents();
    give_away(&server, "3300");
    assert_eq!(moved.run("EXEC; EXEC"), "-MOVED 3300 b1:7000 -ERR EXEC without MULTI");
    server.clock.advance(TIMEOUT_MS);
    assert_eq!(late.run("EXEC"), DOWN);
    assert_eq!(server.contents(), before);
}

#[test]
fn a_script_is_routed_by_its_declared_keys_and_never_redirected_halfway() {
    let server = joined_node("a1");
    let run =
        |call: &str, keys: &str| server.run(&format!("EVAL \"return redis.call({call})\" {keys}"));
    assert_eq!(run("'bf.add', KEYS[1], 'x'", "1 b"), ":1");
    assert_eq!(run("'ping'", "1 foo"), FOO_MOVED);
    assert_eq!(run("'ping'", "2 b f"), CROSS_SLOT);
    assert_eq!(run("'bf.exists', 'b', 'x'", "1 f"), ":1");
    let non_local = "-ERR Script attempted to access a non local key in a cluster node script: ";
    assert!(run("'bf.exists', 'foo', 'x'", "1 b").starts_with(non_local));
    assert!(run("'bf.add', 'foo', 'x'", "0").starts_with(non_local));
    assert!(run("'del', 'b', 'f'", "1 b").starts_with("-ERR Command 'del' in script attempted"));
    // The slot of an earlier command must not vouch for a script without keys.
    let mut client = server.connect();
    client.run("EXISTS b");
    hold_slot_of_b(&server);
    assert!(client.run("EVAL \"return redis.call('exists', 'b')\" 0").starts_with(non_local));
    server.clock.advance(TIMEOUT_MS);
    assert_eq!(run("'ping'", "1 f"), DOWN);
    assert!(run("'exists', 'f'", "0").contains("while the cluster is down"));
}

#[test]
fn each_key_of_a_scattered_pipeline_gets_its_own_answer() {
    let server = joined_node("a1");
    let expected = Vec::from_iter(many_keys().map(|key| match key_slot(key.as_bytes()) {
        ..6000 => ":1".into(),
        slot => format!("-MOVED {slot} b1:7000"),
    }));
    assert_eq!(server.run(&on_many_keys("BF.ADD")), expected.join(" "));
    assert_eq!(server.run(&on_many_keys("BF.EXISTS")), expected.join(" "));
    assert_eq!(server.contents().len(), expected.iter().filter(|reply| *reply == ":1").count());
}

#[test]
fn a_scattered_pipeline_of_own_keys_obeys_the_deadline_and_the_role() {
    let own_keys = |command| on_many_keys(command).replace("key", "{b}");
    let each = |reply| [reply; 100].join(" ");
    let server = joined_node("a1");
    assert_eq!(server.run(&own_keys("BF.ADD")), each(":1"));
    server.clock.advance(TIMEOUT_MS);
    assert_eq!(server.run(&own_keys("BF.EXISTS")), each(DOWN));
    join(&server, "a2");
    follow_primary(&server);
    let mut client = server.connect();
    assert_eq!(client.run(&own_keys("BF.EXISTS")), each(B_MOVED_TO_PRIMARY));
    client.run("READONLY");
    assert_eq!(client.run(&own_keys("BF.EXISTS")), each(":1"));
    assert_eq!(client.run(&own_keys("BF.ADD")), each(B_MOVED_TO_PRIMARY));
}

#[test]
fn a_replica_in_sync_serves_reads_after_readonly() {
    let server = replica_with_data("a2");
    let read = "BF.EXISTS b x";
    let script = "EVAL \"return redis.call('bf.exists', 'b', 'x')\" 1 b";
    converse(
        &server,
        &[
            (read, B_MOVED_TO_PRIMARY),
            (script, B_MOVED_TO_PRIMARY),
            (&format!("READONLY; {read}; {script}"), "+OK :1 :1"),
            (&format!("MULTI; {read}; EXEC"), "+OK +QUEUED *1 :1"),
            ("BF.ADD b y; GET foo", &format!("{B_MOVED_TO_PRIMARY} {FOO_MOVED}")),
            ("MULTI; BF.ADD b y; EXEC", &format!("+OK {B_MOVED_TO_PRIMARY} {ABORT}")),
            (&format!("READWRITE; {read}"), &format!("+OK {B_MOVED_TO_PRIMARY}")),
            (&format!("READONLY; RESET; {read}"), &format!("+OK +RESET {B_MOVED_TO_PRIMARY}")),
        ],
    );
}

#[test]
fn a_replica_that_may_lack_an_item_redirects() {
    let late = replica_with_data("a2");
    late.clock.advance(TIMEOUT_MS);
    let loading = replica_with_data("a2");
    loading.state.role.forget_position();
    let not_yet_following = joined_node("a2");
    for server in [late, loading, not_yet_following, replica_with_data("a3")] {
        assert_eq!(server.run("READONLY; BF.EXISTS b x"), format!("+OK {B_MOVED_TO_PRIMARY}"));
    }
}

#[test]
fn a_node_never_redirects_to_its_own_address() {
    let server = joined_node("a3");
    change_topology(&server, |topology| {
        let nodes = &mut topology.shards.get_mut("a").unwrap().nodes;
        nodes.get_mut("a3").unwrap().address.host = "a1".into();
    });
    assert_eq!(server.run("GET b; GET foo"), format!("{DOWN} {FOO_MOVED}"));
}

#[test]
fn commands_on_a_held_slot_wait_for_the_outcome() {
    let moved = "-MOVED 3300 b1:7000";
    for (is_moved, outcome, exec_outcome) in [(false, ":1", "*1 :1"), (true, moved, moved)] {
        let server = joined_node("a1");
        server.run("BF.ADD b x");
        hold_slot_of_b(&server);
        let [mut single, mut transaction] = [(); 2].map(|()| server.connect());
        assert_eq!(single.run("BF.EXISTS b x; PING"), "");
        assert_eq!(transaction.run("MULTI; BF.ADD b y; EXEC"), "+OK +QUEUED");
        assert_eq!(server.run("BF.ADD f x"), ":1");
        if is_moved {
            give_away(&server, "3300")
        } else {
            join(&server, "a1")
        }
        assert_eq!(single.await_replies(), format!("{outcome} +PONG"));
        assert_eq!(transaction.await_replies(), exec_outcome);
    }
}

#[test]
fn a_hold_ends_at_the_deadline() {
    let server = joined_node("a1");
    hold_slot_of_b(&server);
    let mut client = server.connect();
    assert_eq!(client.run("BF.EXISTS b x"), "");
    server.clock.advance(TIMEOUT_MS);
    assert_eq!(client.await_replies(), DOWN);
}

#[test]
fn keys_are_served_only_from_the_join_to_the_deadline() {
    let server = TestServer::new(NODE_FLAGS);
    assert_eq!(server.run("BF.EXISTS b x; BF.ADD b x; PING"), format!("{DOWN} {DOWN} +PONG"));
    join(&server, "a1");
    server.clock.advance(TIMEOUT_MS - 1);
    assert_eq!(server.run("BF.ADD b x"), ":1");
    server.clock.advance(1);
    assert_eq!(server.run("BF.EXISTS b x; BF.ADD b y; FLUSHALL"), [DOWN; 3].join(" "));
    assert_eq!(server.run("GET foo; PING"), format!("{FOO_MOVED} +PONG"));
    join(&server, "a1");
    assert_eq!(server.run("BF.MEXISTS b x y"), "*2 :1 :0");
}

#[test]
fn a_shard_is_not_flushed_during_a_move() {
    let sides: [fn(&mut Duty) -> &mut Option<Move>; 2] =
        [|duty| &mut duty.export, |duty| &mut duty.import];
    for side in sides {
        let server = joined_node("a1");
        server.run("SET b 1");
        let moving =
            Move { id: 9, slots: SlotSet::from_iter([1]), from: "a".into(), to: "b".into() };
        change_duty(&server, |duty| *side(duty) = Some(moving));
        for flush in ["FLUSHALL", "FLUSHDB", "EVAL \"return redis.call('flushall')\" 0"] {
            assert!(server.run(flush).starts_with("-TRYAGAIN "), "{flush}");
        }
        change_duty(&server, |duty| *side(duty) = None);
        assert_eq!(server.run("DBSIZE; FLUSHALL; DBSIZE"), ":1 +OK :0");
    }
}
