//! What a user's rules keep it from, for every command in the table and every way to call one.

use super::*;
use crate::command::definition::{Command, Handler};
use crate::command::flags::{READ, WRITE};
use crate::command::table::all_commands;
use crate::testing::Contents;

/// Valid arguments for each command that needs some. `B`, `C` and `S` stand for a Bloom filter, a
/// cuckoo filter and a string that exist, `N` for a new key, and `own:b` is the user's in any case.
const ARGUMENTS: &str = "bf.reserve N 0.01 9; bf.add B x; bf.madd B x y; bf.insert B ITEMS x; \
    bf.exists B member; bf.mexists B member; bf.merge B own:b; bf.merge own:b B; bf.scandump B 0; \
    bf.loadchunk N 1 BF_HEADER; cf.reserve N 9; cf.add C x; cf.addnx C x; cf.insert C ITEMS x; \
    cf.insertnx C ITEMS x; cf.exists C member; cf.mexists C member; cf.count C member; \
    cf.del C member; cf.mdel C member; cf.scandump C 0; cf.loadchunk N 1 CF_HEADER; \
    setbit S 0 1; getbit S 2; bitfield S SET u8 0 1; bitfield_ro S GET u8 0; \
    bitcount S; getrange S 0 1; mget own:b S; set S x; set S x GET; setnx N x; setex S 9 x; \
    psetex S 9 x; mset own:b x S x; setrange S 0 x; incrby S 2; decrby S 2; \
    del own:none B; unlink own:none B; exists own:b B; touch own:b B; watch own:b B; \
    rename B own:n; rename own:b B; renamenx B own:n; renamenx own:b N; move B 1; copy B own:n; \
    copy own:b N; restore N 0 DUMP; keys *; scan 0 COUNT 999; expire B 9; pexpire B 9; \
    expireat B 1; pexpireat B 1; swapdb 0 1; replicaof 127.0.0.1 1; slaveof 127.0.0.1 1; \
    mayhold.sync 99 run none 0 host 1; slowlog|get -1; eval ADD 1 B; eval ADD 0 B; \
    eval_ro CHECK 1 B; eval_ro CHECK 0 B";

const ADD: &str = "return redis.call('bf.add', KEYS[1] or ARGV[1], 'x')";
const CHECK: &str = "return redis.call('bf.exists', KEYS[1] or ARGV[1], 'member')";

#[derive(Clone, Copy, Debug, PartialEq)]
enum Route {
    Direct,
    Transaction,
    Script,
}

/// Returns the requests that stand for `command`, as words.
fn requests(command: &Command) -> Vec<Vec<&'static str>> {
    let lines = ARGUMENTS.split("; ").map(|line| Vec::from_iter(line.split(' ')));
    let mut requests = Vec::from_iter(lines.filter(|words| words[0] == command.name));
    if requests.is_empty() {
        let key = match command.group {
            "cf" => "C",
            "string" => "S",
            _ => "B",
        };
        let count = command.arity.unsigned_abs() as usize - command.name_argument_count();
        requests.push([vec![command.name], vec![key; count]].concat());
    }
    requests.iter().map(|words| words[0].split('|').chain(words[1..].to_vec()).collect()).collect()
}

/// A server that has a user `u` with `rules`.
fn server_with(rules: &str, has_other_keys: bool) -> TestServer {
    let server = TestServer::new(&["--slowlog-log-slower-than", "0", "--io-threads", "1"]);
    server.clock.set(1_000_000);
    server.run(&format!("ACL SETUSER u on nopass {rules}; BF.ADD own:b own"));
    server.run(&format!("ACL SETUSER x on nopass +del; AUTH x any; DEL other:{has_other_keys}"));
    server.run(if has_other_keys {
        "BF.ADD other:b member; EXPIRE other:b 999; CF.ADD other:c member; SET other:s 7"
    } else {
        ""
    });
    server
}

/// Sends the request as `u`, and returns all replies and the keys that have resulted.
fn attempt(server: &TestServer, words: &[&str], route: Route) -> (String, Contents) {
    let source = std::cell::LazyCell::new(|| {
        let source = TestServer::new(&[]);
        source.run("BF.ADD b x; CF.ADD c x");
        source
    });
    let expand = |word: &&str| match *word {
        "B" | "C" | "S" | "N" => format!("other:{}", word.to_lowercase()).into(),
        "ADD" => ADD.into(),
        "CHECK" => CHECK.into(),
        "DUMP" => dump(&source, "b"),
        "BF_HEADER" => scan(&source, "b").remove(0).1,
        "CF_HEADER" => cuckoo_scan(&source, "c", || ()).unwrap().remove(0).1,
        word => word.into(),
    };
    let mut request = redis::Cmd::new();
    if route == Route::Script {
        request.arg("EVAL").arg("return redis.call(unpack(ARGV))").arg(0);
    }
    request.arg(Vec::from_iter(words.iter().map(expand)));
    let mut pipeline = redis::pipe();
    if route == Route::Transaction {
        pipeline.atomic();
    }
    let mut client = server.connect();
    assert_eq!(client.run("AUTH u any"), "+OK");
    let replies = client.send(&pipeline.add_command(request).get_packed_pipeline());
    (String::from_utf8_lossy(replies).into(), server.contents())
}

/// Calls `check` for each request of each command, by each route.
fn for_each_request(check: impl Fn(&Command, &[&str], Route)) {
    for command in all_commands().filter(|command| !matches!(command.handler, Handler::None)) {
        for words in requests(command) {
            [Route::Direct, Route::Transaction, Route::Script]
                .into_iter()
                .for_each(|route| check(command, &words, route));
        }
    }
}

/// Otherwise the two tests below would pass because the requests are wrong.
#[test]
fn with_all_rights_each_sample_request_works() {
    for_each_request(|command, words, route| {
        if command.has(READ | WRITE) && command.name != "object|freq" {
            let server = server_with("+@all ~*", true);
            let before = server.contents();
            let (replies, after) = attempt(&server, words, route);
            let has_failed = replies.starts_with('-') || replies.contains("\r\n-");
            assert!(!has_failed, "{words:?} {route:?}: {replies}");
            // There is nothing to compact in a filter that has never grown.
            let writes = command.has(WRITE) && command.name != "cf.compact";
            assert_eq!(after != before, writes, "{words:?} {route:?}");
        }
    });
}

#[test]
fn a_read_only_user_can_change_nothing() {
    for rules in ["+@all %R~* &*", "+@all -@write -@admin ~* &*"] {
        for_each_request(|command, words, route| {
            let server = server_with(rules, true);
            let before = server.contents();
            let (replies, after) = attempt(&server, words, route);
            assert_eq!(after, before, "{rules}: {words:?} {route:?}");
            assert!(!server.state.role.is_replica(), "{rules}: {words:?} {route:?}");
            if command.has(READ | WRITE) {
                let is_refused = replies.contains("permissions");
                assert_eq!(is_refused, command.has(WRITE), "{rules}: {words:?}: {replies}");
            }
        });
    }
}

#[test]
fn a_user_with_one_key_pattern_can_read_or_change_no_other_key() {
    // These tell of the whole server, and their replies differ from run to run.
    const COUNTERS: &str =
        "info dbsize time lastsave role client|info client|list acl|genpass slowlog|len";
    for_each_request(|command, words, route| {
        let [(without, _), (with, changed)] = [false, true].map(|has_other_keys| {
            let server = server_with("+@all ~own:* &*", has_other_keys);
            let others = |mut contents: Contents| {
                contents.retain(|(_, key), _| !key.starts_with("own:"));
                contents
            };
            let before = others(server.contents());
            let (replies, after) = attempt(&server, words, route);
            (replies, others(after) != before || server.state.role.is_replica())
        });
        assert!(!changed, "{words:?} {route:?}");
        if COUNTERS.split(' ').any(|name| name == command.name) {
            assert!(!with.contains("other:"), "{words:?} {route:?}: {with}");
        } else {
            assert_eq!(with, without, "{words:?} {route:?}");
        }
        if ["monitor", "mayhold.sync", "mayhold.backup", "mayhold.export"].contains(&command.name)
            && route == Route::Direct
        {
            assert!(with.starts_with("-NOPERM") && with.contains("reaches all keys"), "{with}");
        }
    });
}

#[test]
fn a_user_who_may_only_write_a_key_cannot_read_it() {
    for_each_request(|command, words, route| {
        let is_metadata = ["generic", "server"].contains(&command.group) || words[0] == "strlen";
        let reads = command.has(READ) && !is_metadata;
        let takes_other = ["dump", "move"].contains(&words[0])
            || matches!(words, [_, "B", "own:n"] | ["bf.merge", _, "B"]);
        if reads || takes_other {
            let (replies, _) = attempt(&server_with("+@all %W~other:* ~own:*", true), words, route);
            assert!(replies.contains("No permissions to access a key"), "{words:?}: {replies}");
        }
    });
}

#[test]
fn listings_have_the_users_own_keys() {
    let server = server_with("+@all ~own:* %W~other:b", true);
    let run = |command: &str| server.run(&format!("AUTH u any; {command}"));
    for command in ["KEYS *", "SCAN 0 COUNT 999", &"RANDOMKEY;".repeat(50), "MAYHOLD.TOP"] {
        let replies = run(command);
        let shown = ["own:b", "other:b", "other:c"].map(|key| replies.contains(key));
        assert_eq!(shown, [true, command != "MAYHOLD.TOP", false], "{command}");
    }
}

#[test]
fn randomkey_finds_the_users_only_key_among_many() {
    let server = server_with("+@all ~own:*", false);
    server.run(&String::from_iter((0..5_000).map(|number| format!("BF.ADD {number} x;"))));
    assert_eq!(server.run("AUTH u any; RANDOMKEY; DEL own:b; RANDOMKEY"), "+OK $5 own:b :1 $-1");
}

#[test]
fn each_request_of_a_batch_is_checked() {
    let server = server_with("+@bloom ~own:*", true);
    for command in ["BF.ADD", "BF.EXISTS"] {
        for forbidden in [0..1, 7..8, 39..40, 10..30] {
            let key = |index| {
                if forbidden.contains(&index) { "other:b".into() } else { format!("own:{index}") }
            };
            let pipeline = Vec::from_iter(
                (0..40).map(|index| format!("{command} {} {}", key(index), forbidden.start)),
            );
            let reply = |index| {
                if forbidden.contains(&index) {
                    "-NOPERM No permissions to access a key"
                } else {
                    ":1"
                }
            };
            let expected = Vec::from_iter((0..40).map(reply)).join(" ");
            assert_eq!(
                server.run(&format!("AUTH u any; {}", pipeline.join(";"))),
                format!("+OK {expected}")
            );
        }
    }
    assert_eq!(server.run("BF.CARD other:b"), ":1");
}

#[test]
fn a_rule_for_one_first_argument_holds_in_a_pipeline() {
    let server = server_with("+bf.add|own:b ~*", false);
    let adds = String::from_iter((0..20).map(|number| format!("BF.ADD {number} x;")));
    let replies = server.run(&format!("AUTH u any; BF.ADD own:b x; {adds}"));
    assert!(replies.starts_with("+OK :1") && replies.matches("-NOPERM").count() == 20, "{replies}");
}

#[test]
fn without_all_keys_an_administrative_command_that_shows_them_must_be_named() {
    for (rules, request, is_allowed) in [
        ("+@all", "MAYHOLD.BACKUP", false),
        ("+@all", "MONITOR", false),
        ("+@all", "ACL LOG", false),
        ("+@all %R~*", "MONITOR", true),
        ("+slowlog ~own:*", "SLOWLOG GET", true),
        ("+slowlog -slowlog +@admin", "SLOWLOG GET", false),
        ("+@all", "REPLICAOF NO ONE", true),
        ("+flushall", "FLUSHALL", false),
    ] {
        let reply = server_with(rules, true).run(&format!("ACL DRYRUN u {request}"));
        assert_eq!(reply == "+OK", is_allowed, "{rules}: {reply}");
    }
}

#[test]
fn categories_are_those_of_redis() {
    let recorded = include_str!("../../../tests/data/acl-categories.txt").lines();
    for (name, expected) in recorded.map(|line| line.split_once(' ').unwrap()) {
        // RedisBloom has it in `@read`, although it changes the filter.
        let expected = if name == "cf.compact" { "cuckoo write" } else { expected };
        let command = all_commands().find(|command| command.name == name).unwrap();
        let mut categories = Vec::from_iter(command.categories.names());
        categories.sort();
        assert_eq!(categories.join(" "), expected, "{name}");
    }
}
