//! Simulates a crash before each disk operation, while clients write during snapshots.

use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

const TEMPORARY_SNAPSHOT: &str = "mayhold.snapshot.tmp";

/// The files that one crash would have left, and what the server had promised by then.
struct CrashSample {
    crash: Crash,
    files: Files,
    /// The index of the state after the last acknowledged write.
    acknowledged: usize,
    /// The index of the state in the snapshot of the last acknowledged `SAVE`.
    saved: usize,
}

#[derive(Default)]
struct Recording {
    /// The server's contents at the start, and after each acknowledged write.
    states: Vec<Contents>,
    /// The index of the state in the snapshot of the last acknowledged `SAVE`.
    saved: usize,
    samples: Vec<CrashSample>,
}

impl Recording {
    fn acknowledged(&self) -> usize {
        self.states.len() - 1
    }

    /// Records what each kind of crash would leave on `disk` now.
    fn sample_crashes(&mut self, disk: &SimulatedDisk) {
        let acknowledged = self.acknowledged();
        for crash in CRASHES {
            let files = disk.files_after(crash);
            self.samples.push(CrashSample { crash, files, acknowledged, saved: self.saved });
        }
    }
}

/// Starts a server from the snapshot of `server`, without its log.
fn open_snapshot_alone(server: &TestServer) -> TestServer {
    let mut files = server.disk.files_after(Crash::Kill);
    files.retain(|name, _| name == SNAPSHOT);
    open(files, &[]).unwrap()
}

/// Runs `SAVE`, and records which state the snapshot contains. That is the state when the command
/// began or a later one, because a snapshot includes the writes made while filters were copied.
fn save(server: &TestServer, recording: &Mutex<Recording>) {
    let began = recording.lock().acknowledged();
    assert_eq!(server.run("SAVE"), "+OK");
    let snapshot = open_snapshot_alone(server).contents();
    let mut recording = recording.lock();
    let later_writes = recording.states[began..].iter().position(|state| *state == snapshot);
    recording.saved = began + later_writes.expect("the snapshot should be a state during SAVE");
    recording.sample_crashes(&server.disk);
}

/// Runs writes and snapshots. Samples crashes before each disk operation, and also after each
/// `SAVE` and at the end, because without a log no disk operation follows a snapshot.
fn record_crashes(flags: &[&str], seed: u64) -> Recording {
    let server = TestServer::new(flags);
    // This filter is large enough to be copied in several pieces, with writes between them.
    server.run("BF.RESERVE large 0.01 500000");
    server.run(&add_numbers("large", 0..2_000));
    // So is this bitmap.
    let pages = Vec::from_iter(
        (0..150)
            .map(|page| format!("SET u8 #{0} 1 SET u8 #{1} 1", page << 12, (page << 12) + 4_095)),
    );
    server.run(&format!("BITFIELD bits {}", pages.join(" ")));
    assert_eq!(server.run("SAVE"), "+OK");
    let recording = Recording { states: vec![server.contents()], ..Recording::default() };
    let recording = Arc::new(Mutex::new(recording));
    let random = Arc::new(Mutex::new(fastrand::Rng::with_seed(seed)));
    let write = {
        let server = server.clone();
        let recording = recording.clone();
        move || {
            let item = random.lock().u64(..);
            // Time passes, so that windowed filters start and expire generations.
            server.clock.advance(item % 400);
            let other = random_write(&mut random.lock());
            let flip = format!("BITFIELD bits INCRBY u9 #{} 77", (item % 7) * 99_000);
            for command in
                [format!("MULTI; BF.ADD large {item}; BF.ADD a {item}; {flip}; EXEC"), other]
            {
                assert!(!server.run(&command).contains("MISCONF"));
                let state = server.contents();
                recording.lock().states.push(state);
            }
        }
    };
    server.disk.observe({
        let disk = server.disk.clone();
        let recording = recording.clone();
        let write = write.clone();
        move |_, name| {
            if name == TEMPORARY_SNAPSHOT {
                write();
            }
            recording.lock().sample_crashes(&disk);
            false
        }
    });
    for _ in 0..2 {
        write();
        save(&server, &recording);
    }
    write();
    server.disk.observe(|_, _| false);
    recording.lock().sample_crashes(&server.disk);
    std::mem::take(&mut recording.lock())
}

/// Checks that every crash leaves a state that the server was in, no older than the snapshot of
/// the last acknowledged `SAVE`. A crash for which `loses_nothing` is true must leave the state
/// after the last acknowledged write, or after the write in progress.
fn check_recovery(recording: Recording, loses_nothing: impl Fn(Crash) -> bool) {
    let Recording { states, samples, .. } = recording;
    assert!(samples.len() > 100);
    for CrashSample { crash, files, acknowledged, saved } in samples {
        let context = format!("{crash:?} after {acknowledged} writes, {saved} of them saved");
        let server = open(files, &[]).unwrap_or_else(|error| panic!("{context}: {error}"));
        let oldest = if loses_nothing(crash) { acknowledged } else { saved };
        let allowed = &states[oldest..states.len().min(acknowledged + 2)];
        assert!(allowed.contains(&server.contents()), "{context}");
        server.run("BF.ADD after crash");
        assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
    }
}

#[test]
fn under_always_no_crash_loses_an_acknowledged_write() {
    check_recovery(record_crashes(ALWAYS, 1), |_| true);
}

#[test]
fn under_everysec_a_kill_loses_no_write_and_a_power_cut_no_saved_write() {
    check_recovery(record_crashes(&["--appendfsync", "everysec"], 2), |crash| crash == Crash::Kill);
}

#[test]
fn under_appendfsync_no_a_kill_loses_no_write_and_a_power_cut_no_saved_write() {
    check_recovery(record_crashes(&["--appendfsync", "no"], 3), |crash| crash == Crash::Kill);
}

#[test]
fn without_a_log_no_crash_loses_a_saved_write() {
    check_recovery(record_crashes(NO_LOG, 4), |_| false);
}

#[test]
fn under_everysec_a_background_job_syncs_the_log() {
    let server = TestServer::new(&[]);
    server.run("BF.ADD f a");
    server.wait(0);
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f a"), ":0");
    server.wait(1_000);
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f a"), ":1");
    // If the job that syncs has fallen behind, the write itself waits for the disk.
    server.clock.advance(2_001);
    server.run("BF.ADD f b");
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f b"), ":1");
}

#[test]
fn a_duplicate_add_after_a_kill_survives_a_power_cut() {
    let killed = TestServer::new(&["--appendfsync", "no"]);
    killed.run("BF.ADD f a");
    let server = TestServer::open(killed.disk, ALWAYS).unwrap();
    assert_eq!(server.run("BF.ADD f a"), ":0");
    assert_eq!(restart(&server, Crash::PowerLoss, &[]).run("BF.EXISTS f a"), ":1");
}

#[test]
fn keys_can_be_added_renamed_and_deleted_during_a_large_snapshot() {
    for (flags, flushes) in [(&[][..], false), (NO_LOG, false), (&[], true)] {
        let server = TestServer::new(flags);
        server.run(&Vec::from_iter((0..20_000).map(|key| format!("BF.ADD {key} a"))).join(";"));
        let writer = server.clone();
        let random = Mutex::new(fastrand::Rng::with_seed(7));
        let pieces = Mutex::new(0);
        server.disk.observe(move |operation, name| {
            if (operation, name) == (Operation::Write, TEMPORARY_SNAPSHOT) {
                let mut random = random.lock();
                let mut pieces = pieces.lock();
                *pieces += 1;
                // The filters take more than 8 pieces, so these writes all happen during the copy.
                for _ in (0..300).filter(|_| *pieces < 8) {
                    let key = random.u16(..22_000);
                    let renamed = random.u16(..22_000);
                    let deleted = random.u16(..22_000);
                    writer.run(&format!(
                        "BF.ADD {key} b; RENAME {key} {renamed}; EXPIRE {renamed} 99; DEL {deleted}"
                    ));
                }
                if flushes && [3, 5].contains(&*pieces) {
                    writer.run("FLUSHDB");
                }
            }
            false
        });
        assert_eq!(server.run("SAVE"), "+OK");
        let restored = open_snapshot_alone(&server);
        assert!(restored.contents() == server.contents());
        assert_eq!(
            restored.state.store.keyspace.budget().used(),
            server.state.store.keyspace.budget().used()
        );
    }
}
