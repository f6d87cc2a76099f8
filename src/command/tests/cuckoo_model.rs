//! A cuckoo filter against a list of its members, through random writes, snapshots and dumps.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;
use crate::persist::simulated::Operation;

struct Model {
    server: TestServer,
    random: fastrand::Rng,
    /// Each item once for each of its copies.
    members: Vec<u64>,
    /// The number of members that the writes head for.
    goal: usize,
    /// Items below this have many copies.
    repeated: u64,
}

impl Model {
    fn write(&mut self) {
        let Self { server, random, members, .. } = self;
        let count = random.usize(1..150);
        let adds = members.len() < count || (members.len() < self.goal) != (random.u8(..4) == 0);
        if adds {
            let mut item =
                || if random.u8(..10) == 0 { random.u64(..self.repeated) } else { random.u64(..) };
            let items = Vec::from_iter((0..count).map(|_| item()));
            let name = random.choice(["CF.INSERT", "CF.INSERT", "CF.INSERTNX"]).unwrap();
            let stored: Vec<i64> =
                server.call(cmd(name).arg("f").arg("ITEMS").arg(&items)).unwrap();
            members.extend(
                items.iter().zip(stored).filter(|&(_, stored)| stored == 1).map(|(item, _)| item),
            );
        } else {
            let items = (0..count).map(|_| members.swap_remove(random.usize(..members.len())));
            assert_eq!(cuckoo_ones(server, "CF.MDEL f", items), count as u64);
        }
        if random.u8(..30) == 0 {
            assert_eq!(server.run("CF.COMPACT f"), "+OK");
        }
    }

    /// Writes until the filter has grown or shrunk to a new random size.
    fn resize(&mut self) {
        self.goal = self.random.usize(..6_000) >> self.random.u32(..4);
        while self.members.len().abs_diff(self.goal) > 150 {
            self.write();
        }
    }
}

/// Deleting every member proves that each copy has an entry of its own. That empties the filter.
fn assert_holds(server: &TestServer, members: &[u64]) {
    for members in members.chunks(100) {
        for command in ["CF.MEXISTS f", "CF.MDEL f"] {
            assert_eq!(cuckoo_ones(server, command, members.to_vec()), members.len() as u64);
        }
    }
}

fn model(seed: u64, layout: &str) -> Model {
    let server = TestServer::new(&["--bf-layout", layout, "--cf-max-expansions", "4096"]);
    // At this rate, many items share an identity.
    let (options, repeated) =
        if layout == "native" { ("5 ERROR 0.25", 30) } else { ("256", 1_000) };
    assert_eq!(server.run(&format!("CF.RESERVE f {options}")), "+OK");
    Model { server, random: fastrand::Rng::with_seed(seed), members: Vec::new(), goal: 0, repeated }
}

#[test]
fn a_snapshot_under_writes_is_the_filter_at_its_end() {
    for (seed, layout) in (0..6).zip(["native", "redisbloom"].into_iter().cycle()) {
        let model = Arc::new(Mutex::new(model(seed, layout)));
        let server = model.lock().server.clone();
        // The snapshot writes these in pieces, before and after it copies the cuckoo filter.
        for key in ["a", "b", "c", "d", "e", "g"] {
            server.run(&format!("BF.RESERVE {key} 0.01 200000"));
            add(&server, key, 0..3_000);
        }
        for _ in 0..4 {
            model.lock().resize();
            let writer = model.clone();
            let resizes = Mutex::new(0..5);
            server.disk.observe(move |operation, name| {
                if (operation, name) == (Operation::Write, "mayhold.snapshot.tmp")
                    && resizes.lock().next().is_some()
                {
                    writer.lock().resize();
                }
                false
            });
            assert_eq!(server.run("SAVE"), "+OK");
            server.disk.observe(|_, _| false);
            let restarted = server.restarted(&[]);
            assert_eq!(
                (restarted.contents(), used_memory(&restarted)),
                (server.contents(), used_memory(&server))
            );
            assert_holds(&restarted, &model.lock().members);
        }
    }
}

#[test]
fn chunks_that_are_read_under_writes_hold_every_member_that_stayed() {
    let mut completed = 0;
    for seed in 0..4 {
        let mut model = model(seed, "native");
        let server = model.server.clone();
        for _ in 0..12 {
            model.resize();
            let staying = model.members.split_off(model.members.len() * 3 / 4);
            model.goal = model.members.len() * model.random.usize(1..4) / 2;
            if let Ok(chunks) = cuckoo_scan(&server, "f", || model.write()) {
                let target = TestServer::new(&[]);
                chunks.iter().for_each(|chunk| cuckoo_load(&target, "f", chunk).unwrap());
                assert_holds(&target, &staying);
                completed += 1;
            }
            model.members.extend(staying);
        }
        assert_holds(&server, &model.members);
    }
    assert!(completed > 20, "{completed}");
}

#[test]
fn chunks_that_are_read_during_a_compaction_miss_no_entry_that_moves() {
    let server = TestServer::new(&[]);
    cuckoo_ones(&server, "CF.INSERT f CAPACITY 2000 ERROR 1e-9 ITEMS", 0..9_000);
    // The newest table has the members that stay, and the next deletes begin to empty it.
    cuckoo_ones(&server, "CF.MDEL f", 0..4_400);
    let mut doomed = 4_400..;
    let chunks = cuckoo_scan(&server, "f", || {
        _ = cuckoo_ones(&server, "CF.MDEL f", doomed.by_ref().take(100))
    });
    let target = TestServer::new(&[]);
    chunks.unwrap().iter().for_each(|chunk| cuckoo_load(&target, "f", chunk).unwrap());
    assert_holds(&target, &Vec::from_iter(6_000..9_000));
}
