//! What `BF.STATS` and `CF.STATS` foresee, compared with what then happens.

use super::*;

/// Drives the filter `f` of the kind `BF` or `CF`.
struct Subject {
    server: TestServer,
    kind: &'static str,
    next_item: u64,
}

impl Subject {
    fn new(flags: &[&str], reserve: &'static str) -> Self {
        let server = TestServer::new(flags);
        assert_eq!(server.run(reserve), "+OK");
        Self { server, kind: &reserve[..2], next_item: 0 }
    }

    fn fields<const N: usize>(&self, names: [&str; N]) -> [String; N] {
        let mut stats: HashMap<String, Option<String>> =
            self.server.call(cmd(&format!("{}.STATS", self.kind)).arg("f")).unwrap();
        names.map(|name| stats.remove(name).unwrap().unwrap_or("null".into()))
    }

    fn count(&self, name: &str) -> u64 {
        self.fields([name])[0].parse().unwrap()
    }

    /// Adds one item that is not a false positive.
    fn add_new(&mut self) -> String {
        loop {
            self.next_item += 1;
            let reply = self.server.run(&format!("{}.ADD f {}", self.kind, self.next_item));
            if reply != ":0" {
                return reply;
            }
        }
    }

    fn add_all_new(&mut self, count: u64) {
        (0..count).for_each(|_| assert_eq!(self.add_new(), ":1"));
    }

    fn leave_free(&self, bytes: u64) {
        self.server.run(&format!("CONFIG SET maxmemory {}", used_memory(&self.server) + bytes));
        // The tests' allocator is not jemalloc, so no fragmentation is measured.
        assert_eq!(self.server.state.growth_limits().free, bytes);
    }
}

#[test]
fn a_filter_grows_at_the_foreseen_item_by_the_foreseen_bytes() {
    const OVERCOMMIT: &[&str] = &["--bf-overcommit", "yes"];
    for (flags, reserve, growths) in [
        (&[][..], "BF.RESERVE f 0.01 50", 3),
        (&[], "BF.RESERVE f 1e-12 7 EXPANSION 5", 3),
        (&[], "BF.RESERVE f 0.001 200 WINDOW 60", 3),
        (&[], "CF.RESERVE f 40 ERROR 0.00001", 3),
        (REDISBLOOM, "BF.RESERVE f 0.01 50", 3),
        (OVERCOMMIT, "BF.RESERVE f 0.01 1", 3),
        (OVERCOMMIT, "BF.RESERVE f 0.01 300", 2),
        (OVERCOMMIT, "BF.RESERVE f 0.01 20000 NONSCALING", 1),
    ] {
        let mut filter = Subject::new(flags, reserve);
        for _ in 0..growths {
            filter.add_all_new(filter.count("room"));
            let [before, bytes] = ["memory", "growth_bytes"].map(|name| filter.count(name));
            filter.leave_free(bytes - 1);
            assert_eq!(filter.fields(["room", "growth", "at_risk"]), ["0", "blocked", "1"]);
            assert!(filter.add_new().starts_with("-OOM"), "{reserve}");
            // A compact filter may have paid for its dense form before it was refused the rest.
            filter.leave_free(before + bytes - filter.count("memory"));
            assert_eq!(filter.fields(["growth", "at_risk"]), ["fits", "0"], "{reserve}");
            filter.add_all_new(1);
            assert_eq!(filter.count("memory"), before + bytes, "{reserve}");
            filter.leave_free(1 << 30);
        }
    }
}

#[test]
fn a_filter_that_cannot_grow_is_at_risk_from_nine_tenths() {
    for (flags, reserve) in [
        (&[][..], "BF.RESERVE f 0.001 100 NONSCALING"),
        (REDISBLOOM, "BF.RESERVE f 0.001 100 NONSCALING"),
        (&[], "CF.RESERVE f 100 EXPANSION 0"),
    ] {
        let mut filter = Subject::new(flags, reserve);
        let names = ["room", "growth", "growth_bytes", "at_risk"];
        filter.add_all_new(89);
        assert_eq!(filter.fields(names), ["11", "never", "null", "0"], "{reserve}");
        filter.add_all_new(1);
        assert_eq!(filter.fields(names), ["10", "never", "null", "1"], "{reserve}");
        filter.add_all_new(10);
        assert!(filter.add_new().ends_with("is full"), "{reserve}");
    }
}

#[test]
fn a_window_has_room_again_once_its_generation_has_closed() {
    let mut filter = Subject::new(&[], "BF.RESERVE f 0.001 200 WINDOW 60");
    let room = filter.count("room");
    filter.add_all_new(room);
    filter.leave_free(0);
    assert_eq!(filter.count("at_risk"), 1);
    filter.server.wait(15_000);
    assert_eq!([filter.count("room"), filter.count("at_risk")], [room, 0]);
}

#[test]
fn a_cuckoo_filter_in_the_redisbloom_layout_is_at_risk_once_it_refuses() {
    let mut filter = Subject::new(REDISBLOOM, "CF.RESERVE f 1024 MAXITERATIONS 4");
    let [before, bytes] = ["memory", "growth_bytes"].map(|name| filter.count(name));
    filter.leave_free(bytes - 1);
    while filter.add_new() == ":1" {}
    assert!(filter.count("room") > 1024 / 10);
    assert_eq!(filter.fields(["growth", "at_risk"]), ["blocked", "1"]);
    filter.leave_free(bytes);
    while filter.count("sub_filters") == 1 {
        filter.add_all_new(1);
    }
    assert_eq!(filter.count("memory"), before + bytes);
    filter.server.run("CONFIG SET cf-max-expansions 3");
    assert_eq!(filter.fields(["growth", "at_risk"]), ["never", "0"]);
    filter.server.run("CONFIG SET cf-max-expansions 2");
    assert_eq!(filter.fields(["room", "growth", "at_risk"]), ["0", "never", "1"]);
}
