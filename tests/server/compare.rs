//! `mayhold compare`

use std::ops::Range;
use std::sync::Mutex;

use crate::relay::Relay;
use crate::support::{REDISBLOOM, Server, fails, fill, succeeds};

const LACKS: &str = "1 key not matched: the second server lacks members";

/// Returns two servers, of which the second has a copy of what `commands` made on the first.
fn copies(flags: &[&str], commands: &[&str]) -> (Server, Server) {
    let (first, second) = (Server::start(flags), Server::start(flags));
    fill(&first, commands);
    succeeds(&["copy", &first.url(), &second.url()]);
    (first, second)
}

fn items(command: &str, numbers: Range<u32>) -> String {
    numbers.fold(command.into(), |text, number| format!("{text} {number}"))
}

#[track_caller]
fn agrees(first: &Server, second: &Server) {
    succeeds(&["compare", &first.url(), &second.url(), "--wait", "0"]);
}

#[track_caller]
fn reports(first: &Server, second: &Server, expected: &[&str]) {
    fails(&["compare", &first.url(), &second.url(), "--wait", "0"], expected);
}

#[test]
fn the_second_server_may_have_more_but_not_one_member_less() {
    for flags in [&[][..], REDISBLOOM] {
        // The large one has two chunks.
        for (create, more) in [
            ("BF.RESERVE f 0.0001 100", 1000),
            ("BF.RESERVE f 0.0001 8000000", 1000),
            ("BF.INSERT f WINDOW 99999 ERROR 0.0001 CAPACITY 1000 ITEMS a", 100),
        ] {
            let (first, second) = copies(flags, &[create, &items("BF.MADD f", 0..50)]);
            agrees(&first, &second);
            fill(&first, &["BF.ADD f late"]);
            reports(&first, &second, &[LACKS, "does not have all"]);
            fill(&second, &["BF.ADD f late", &items("BF.MADD f", 50..more), "BF.ADD own a"]);
            agrees(&first, &second);
            reports(&second, &first, &[LACKS, "does not have it\n  \"own\""]);
        }
    }
}

#[test]
fn expiry_and_type_must_match() {
    let (first, second) = copies(
        &[],
        &["BF.ADD a x", "BF.ADD b x", "BF.ADD c x", "BF.ADD d x", "EXPIRE a 5000", "EXPIRE b 5000"],
    );
    agrees(&first, &second);
    fill(&second, &["PERSIST a", "EXPIRE b 4000", "EXPIRE c 5000", "DEL d", "CF.ADD d x"]);
    reports(
        &first,
        &second,
        &["another expiry\n  \"a\", \"b\", \"c\"", "another type there\n  \"d\""],
    );
}

#[test]
fn filters_of_other_shapes_are_never_confirmed() {
    let (first, second) = (Server::start(REDISBLOOM), Server::start(REDISBLOOM));
    reports(&first, &second, &["no filters to compare"]);
    fill(&first, &["BF.INSERT b CAPACITY 100 ITEMS a", "CF.INSERT c CAPACITY 100 ITEMS a"]);
    fill(&second, &["BF.INSERT b CAPACITY 200 ITEMS a", "CF.INSERT c CAPACITY 200 ITEMS a"]);
    reports(&first, &second, &["2 keys in doubt", "different sizes", "cannot tell"]);
    let native = Server::start(&[]);
    fill(&native, &["BF.ADD b a", "CF.ADD c a"]);
    reports(&first, &native, &["2 keys in doubt", "native layout on the second", "cannot tell"]);
}

#[test]
fn filters_that_grew_apart_are_told_from_those_that_lack_members() {
    for flags in [&[][..], REDISBLOOM] {
        let (first, second) = copies(flags, &["BF.RESERVE f 0.0001 1000"]);
        let shared = items("BF.MADD f", 0..1500);
        fill(&first, &[&shared]);
        fill(&second, &[&items("BF.MADD f", 9000..9300)]);
        reports(&first, &second, &[LACKS]);
        fill(&second, &[&shared]);
        reports(&first, &second, &["1 key in doubt", "different sub-filters", "cannot tell"]);
    }
}

#[test]
fn cuckoo_entries_are_found_wherever_they_have_moved() {
    for create in ["CF.RESERVE f 256 EXPANSION 1", "CF.RESERVE f 256 EXPANSION 2"] {
        let (first, second) = copies(REDISBLOOM, &[create, &items("CF.INSERT f ITEMS", 0..600)]);
        // Deletes on both make room in the first layer, and compaction fills it on one.
        fill(&first, &[&items("CF.MDEL f", 0..20)]);
        fill(&second, &[&items("CF.MDEL f", 0..20), "CF.COMPACT f"]);
        assert!(first.dump("f") != second.dump("f"));
        agrees(&first, &second);
        fill(&second, &[&items("CF.INSERT f ITEMS", 1000..2000)]);
        agrees(&first, &second);
        fill(&first, &["CF.ADD f late"]);
        reports(&first, &second, &[LACKS]);
    }
}

#[test]
fn a_cuckoo_filter_must_have_each_copy_of_an_item() {
    let (first, second) = copies(REDISBLOOM, &["CF.INSERT f ITEMS a a", "CF.RESERVE bare 9"]);
    agrees(&first, &second);
    fill(&second, &["CF.DEL f a"]);
    reports(&first, &second, &[LACKS]);
}

#[test]
fn native_cuckoo_filters_are_confirmed_only_if_they_are_equal() {
    let (first, second) = copies(&[], &["CF.INSERT f ITEMS a a a a a a a a a a a b"]);
    agrees(&first, &second);
    // The first changes only the overflow map, and the second only a slot.
    for commands in [&["CF.ADD f a"][..], &["CF.ADD f c"]] {
        fill(&first, commands);
        reports(&first, &second, &["byte for byte", "cannot tell"]);
        fill(&second, commands);
        agrees(&first, &second);
    }
}

#[test]
fn a_follower_that_is_always_one_add_behind_passes_unless_it_has_lost_one() {
    for kind in ["BF", "CF"] {
        let create = format!("{kind}.INSERT f CAPACITY 10000 ITEMS a");
        let (first, second) = copies(REDISBLOOM, &[&create]);
        let clients = Mutex::new((first.connect(), second.connect(), 0));
        let busy = Relay::to(&first, move |words| {
            let (first, second, count) = &mut *clients.lock().unwrap();
            if words[0] == "DUMP" {
                second.ask(&format!("{kind}.ADD f {count}"));
                *count += 1;
                first.ask(&format!("{kind}.ADD f {count}"));
            }
            None
        });
        let (busy, second) = (busy.url(), second.url());
        fails(&["compare", &busy, &second, "--wait", "0"], &[LACKS]);
        succeeds(&["compare", &busy, &second, "--wait", "60"]);
        fill(&first, &[&format!("{kind}.ADD f lost")]);
        fails(&["compare", &busy, &second, "--wait", "1"], &[LACKS]);
    }
}

#[test]
fn either_dumps_or_chunks_are_enough_to_compare() {
    let commands =
        ["BF.ADD small a", "BF.INSERT large CAPACITY 4000000 ITEMS a", "CF.ADD cuckoo a"];
    let (first, second) = copies(REDISBLOOM, &commands);
    let ways = [&["DUMP"][..], &["BF.SCANDUMP", "CF.SCANDUMP"]];
    let urls = ways.map(|refused| Relay::refusing(&first, refused).url());
    for url in &urls {
        succeeds(&["compare", url, &second.url()]);
    }
    let neither = Relay::refusing(&first, &["DUMP", "BF.SCANDUMP", "CF.SCANDUMP"]).url();
    fails(&["compare", &neither, &second.url(), "--wait", "0"], &["3 filters", "cannot tell"]);
    fill(&first, &["BF.ADD small b", "BF.ADD large b", "CF.ADD cuckoo b"]);
    for url in &urls {
        fails(&["compare", url, &second.url(), "--wait", "0"], &["3 keys not matched"]);
    }
}

#[test]
fn a_cuckoo_filter_that_changes_between_its_chunks_is_not_confirmed() {
    let (first, second) = copies(REDISBLOOM, &["CF.ADD f a"]);
    let writer = Mutex::new(first.connect());
    let busy = Relay::to(&first, move |words| match words {
        ["DUMP", _] => Some("-NOPERM not for this user".into()),
        ["CF.SCANDUMP", _, "1"] => {
            writer.lock().unwrap().ask("CF.DEL f a");
            None
        }
        _ => None,
    });
    fill(&first, &["CF.ADD f b"]);
    fill(&second, &["CF.ADD f b"]);
    fails(&["compare", &busy.url(), &second.url(), "--wait", "0"], &["kept changing"]);
}
