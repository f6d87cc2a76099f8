//! `mayhold add`, `check` and `remove` in a cluster whose nodes fail and whose slots move.

use tempfile::NamedTempFile;

use crate::mock_cluster::{Layout, MockCluster};
use crate::relay::Action;
use crate::support::{Server, fails, fill, mayhold, succeeds, words};

const CLUSTER_MODE: &[&str] = &["--cluster-enabled", "yes"];
const LINES: usize = 30_000;

type Fault = fn(&mut Layout, usize) -> Action;

const MOVE: Fault = |layout, node| {
    layout.depose(node);
    Action::Answer("-TRYAGAIN Moving".into())
};
const DOWN: Fault = |_, _| Action::Answer("-CLUSTERDOWN The cluster is down".into());
const UNCONFIRMED: Fault = |_, _| Action::RunAndAnswer("-UNCONFIRMED It may be kept".into());
const CRASH: Fault = |layout, node| {
    layout.depose(node);
    Action::RunAndClose
};
const FREEZE: Fault = |layout, node| {
    layout.depose(node);
    Action::Hang
};

/// Three nodes in front of `server`. The second `command` meets `fault`.
fn failing(server: &Server, command: &'static str, fault: Fault) -> MockCluster {
    let mut count = 0;
    MockCluster::start(&[server; 3], move |layout, node, words| {
        let is_counted = words[0] == command && words.len() > 1;
        count += usize::from(is_counted);
        (is_counted && count == 2).then(|| fault(layout, node))
    })
}

struct List {
    file: NamedTempFile,
    text: String,
}

impl List {
    fn new() -> Self {
        let text = String::from_iter((1..=LINES).map(|number| format!("item{number}\n")));
        let file = NamedTempFile::new().unwrap();
        std::fs::write(&file, &text).unwrap();
        Self { file, text }
    }

    /// Returns whether it has succeeded, its output and its messages.
    fn run(&self, arguments: &[&str], url: &str) -> (bool, String, String) {
        let mut command = mayhold();
        let output = command.args(arguments).arg(self.file.path()).args(["--url", url]).output();
        let output = output.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        (output.status.success(), text(output.stdout), text(output.stderr))
    }
}

fn items_in_cuckoo_filter(server: &Server) -> usize {
    let info: std::collections::HashMap<String, usize> =
        words("CF.INFO f").query(&mut server.redis()).unwrap();
    info["Number of items inserted"]
}

#[test]
fn adds_and_checks_go_on_after_any_fault_and_keep_their_order() {
    let list = List::new();
    for (fault, is_in_doubt) in
        [(MOVE, false), (DOWN, false), (UNCONFIRMED, true), (CRASH, true), (FREEZE, true)]
    {
        let server = Server::start(CLUSTER_MODE);
        let url = failing(&server, "BF.INSERT", fault).url(1);
        let (succeeded, output, errors) =
            list.run(&["add", "f", "--new", "--error-rate", "1e-9"], &url);
        assert!(succeeded, "{errors}");
        let warning = "lines 4097 to 8192 may or may not have taken effect";
        assert_eq!(errors.contains(warning), is_in_doubt, "{errors}");
        let lines = Vec::from_iter(list.text.split_inclusive('\n'));
        let without_second_batch = [&lines[..4_096], &lines[8_192..]].concat().concat();
        assert!(output == list.text || (is_in_doubt && output == without_second_batch));

        for command in ["BF.MEXISTS", "BF.INFO"] {
            let url = failing(&server, command, fault).url(2);
            let (succeeded, output, errors) = list.run(&["check", "f"], &url);
            assert!(succeeded && output == list.text, "{errors}");
        }
    }
}

#[test]
fn batches_that_are_sent_ahead_are_all_stored_after_a_fault() {
    let list = List::new();
    for fault in [MOVE, DOWN, UNCONFIRMED, CRASH] {
        let server = Server::start(CLUSTER_MODE);
        let url = failing(&server, "BF.INSERT", fault).url(0);
        let (succeeded, _, errors) = list.run(&["add", "f", "--error-rate", "1e-9"], &url);
        assert!(succeeded && errors.contains("30000 lines stored"), "{errors}");
        assert!(errors.contains("30000 of them new") || errors.contains("missing from the count"));
        assert!(list.run(&["check", "f"], &server.url()).1 == list.text);
    }
}

#[test]
fn a_cuckoo_filter_gets_each_line_once_or_the_doubt_is_named() {
    let list = List::new();
    let server = Server::start(CLUSTER_MODE);
    let url = failing(&server, "CF.INSERT", DOWN).url(0);
    assert!(list.run(&["add", "f", "--cuckoo"], &url).0);
    assert_eq!(items_in_cuckoo_filter(&server), LINES);
    let (succeeded, _, errors) =
        list.run(&["remove", "f"], &failing(&server, "CF.MDEL", MOVE).url(0));
    assert!(succeeded && errors == "30000 lines removed from \"f\"\n", "{errors}");

    for fault in [UNCONFIRMED, CRASH] {
        let url = failing(&server, "CF.INSERT", fault).url(0);
        let (succeeded, _, errors) = list.run(&["add", "f"], &url);
        assert!(!succeeded && errors.contains("lines 4097 to 8192 may or may not"), "{errors}");
        assert_eq!(items_in_cuckoo_filter(&server), 8_192);
        let cluster = failing(&server, "CF.MDEL", fault);
        let (succeeded, _, errors) = list.run(&["remove", "f"], &cluster.url(0));
        assert!(!succeeded && errors.contains("lines 4097 to 8192 may or may not"), "{errors}");
        assert!(errors.contains("at least 4096 lines removed"), "{errors}");
        assert_eq!(items_in_cuckoo_filter(&server), 0);
    }
}

#[test]
fn a_filter_of_any_name_is_replaced_even_if_a_reply_is_lost() {
    let list = List::new();
    let server = Server::start(CLUSTER_MODE);
    let names = ["plain", "{tag}f", "{}f", "a{b", "a}b{", ""];
    for (index, name) in names.into_iter().enumerate() {
        // The first transaction creates the temporary key, and the last one renames it.
        let mut transactions = 0;
        let cluster = MockCluster::start(&[&server; 3], move |layout, node, words| {
            transactions += usize::from(words == ["EXEC"]);
            let fault = [CRASH, UNCONFIRMED][index / 3];
            (words == ["EXEC"] && transactions == 1 + index % 2).then(|| fault(layout, node))
        });
        let (succeeded, _, errors) = list.run(&["add", name, "--replace"], &cluster.url(0));
        assert!(succeeded, "{name}: {errors}");
        assert!(list.run(&["check", name], &server.url()).1 == list.text);
    }
    assert_eq!(server.connect().ask("DBSIZE"), ":6");
    assert_eq!(server.connect().ask("TTL plain"), ":-1");
}

#[test]
fn a_filter_whose_creation_was_repeated_gets_its_expiry() {
    let server = Server::start(CLUSTER_MODE);
    let mut faults = vec![UNCONFIRMED];
    let cluster = MockCluster::start(&[&server; 2], move |layout, node, words| {
        Some(faults.pop_if(|_| words[0] == "BF.RESERVE")?(layout, node))
    });
    assert!(List::new().run(&["add", "f", "--expire", "1d"], &cluster.url(0)).0);
    assert!(server.connect().ask("TTL f").starts_with(":86"));
}

#[test]
fn writes_to_a_redis_cluster_stop_at_a_failover_but_not_at_a_move() {
    let list = List::new();
    for (fault, survives) in [(MOVE, true), (CRASH, false)] {
        let server = Server::start(CLUSTER_MODE);
        let mut faults = vec![fault];
        let redis = MockCluster::start(&[&server; 2], move |layout, node, words| match words[0] {
            "CF.MDEL" => Some(Action::Answer("-ERR unknown command 'CF.MDEL'".into())),
            name => Some(faults.pop_if(|_| name == "BF.INSERT")?(layout, node)),
        });
        let (succeeded, _, errors) = list.run(&["add", "f", "--replace"], &redis.url(0));
        assert_eq!((succeeded, errors.contains("may be lost")), (survives, !survives), "{errors}");
        assert_eq!(server.connect().ask("DBSIZE"), if survives { ":1" } else { ":0" });
    }
}

#[test]
fn a_user_who_may_not_ask_for_the_slots_is_redirected_with_the_same_login() {
    let server = Server::start(&["--cluster-enabled", "yes", "--requirepass", "secret"]);
    let cluster = MockCluster::start(&[&server; 3], |_, _, words| {
        (words[0] == "CLUSTER").then(|| Action::Answer("-NOPERM Not CLUSTER".into()))
    });
    let list = List::new();
    for node in 0..3 {
        let url = cluster.url(node).replace("//", "//:secret@");
        assert!(list.run(&["add", "f", "--replace"], &url).0);
        assert!(list.run(&["check", "f"], &url).1 == list.text);
        assert!(succeeds(&["stats", "f", "--url", &url]).contains("f in database 0"));
        fails(&["top", "--url", &url], &["cannot find the shards", "NOPERM"]);
    }
}

#[test]
fn a_shard_that_stays_down_is_an_error_and_never_an_absence() {
    let server = Server::start(CLUSTER_MODE);
    fill(&server, &["BF.ADD f a"]);
    let cluster = MockCluster::start(&[&server; 2], |layout, node, words| {
        (words[0] == "BF.MEXISTS").then(|| DOWN(layout, node))
    });
    let arguments = ["check", "f", "--absent", "--timeout", "1"];
    let (succeeded, output, errors) = List::new().run(&arguments, &cluster.url(0));
    assert!(!succeeded && output.is_empty(), "{errors}");
    assert!(errors.contains("see --timeout") && errors.contains("CLUSTERDOWN"), "{errors}");
}
