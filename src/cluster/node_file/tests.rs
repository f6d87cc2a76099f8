use std::path::Path;

use tempfile::TempDir;

use super::*;
use crate::config::Config;
use crate::persist::simulated::{Crash, Operation, SimulatedDisk};
use crate::persist::{self, Directory, FinalSave, IncomingSnapshot, UnitKind};
use crate::testing::TestServer;
use crate::topology::{Address, SyncState};

const SEGMENT: &str = "mayhold-00000001.wal";
const NO_LOG: &[&str] = &["--appendonly", "no", "--save", "3600 1"];
const NO_FILES: &[&str] = &["--appendonly", "no", "--save", ""];

#[test]
fn only_provably_whole_data_pass() {
    const END: DataEnd = DataEnd { dataset_id: 1, segment: 5, offset: 100 };
    const IDENTITY: FileIdentity = FileIdentity { inode: 2, birth_time: 3 };
    type Change = fn(&mut Contents, &mut Evidence);
    let stop: Change = |file, _| file.state = RunState::Stopped;
    let always: Change = |file, _| file.syncs_always = true;
    let log_off: Change = |file, _| file.log_is_on = false;
    let lose_log: Change = |_, found| found.loaded.has_log = false;
    let reboot: Change = |_, found| found.boot_id = Some("later".into());
    let no_boot_id: Change = |file, found| (file.boot_id, found.boot_id) = (None, None);
    let copy: Change = |_, found| found.identity = Some(FileIdentity { birth_time: 4, ..IDENTITY });
    let no_identity: Change = |file, found| (file.identity, found.identity) = (None, None);
    let grow: Change = |_, found| found.loaded.end = Some(DataEnd { segment: 6, offset: 0, ..END });
    let shrink: Change = |_, found| found.loaded.end = Some(DataEnd { offset: 99, ..END });
    let replace: Change = |_, found| found.loaded.end = Some(DataEnd { dataset_id: 9, ..END });
    let delete: Change = |_, found| found.loaded = Loaded::default();
    let never_saved: Change = |file, _| file.data_end = None;
    let repair: Change = |_, found| found.loaded.was_repaired = true;
    let fail_sync: Change = |_, found| found.loaded.had_failed_sync = true;
    let cases: &[(&[Change], Result<(), Doubt>)] = &[
        (&[], Ok(())),
        (&[grow], Ok(())),
        (&[always, reboot], Ok(())),
        (&[stop, reboot, copy], Ok(())),
        (&[stop, log_off, lose_log], Ok(())),
        (&[stop, log_off, never_saved, delete], Ok(())),
        (&[reboot], Err(Doubt::Rebooted)),
        (&[no_boot_id], Err(Doubt::Rebooted)),
        (&[always, copy], Err(Doubt::Copy)),
        (&[always, no_identity], Err(Doubt::Copy)),
        (&[always, log_off], Err(Doubt::NoLog)),
        (&[lose_log], Err(Doubt::MissingLog)),
        (&[stop, lose_log], Err(Doubt::MissingLog)),
        (&[shrink], Err(Doubt::OtherFiles)),
        (&[replace], Err(Doubt::OtherFiles)),
        (&[delete], Err(Doubt::OtherFiles)),
        (&[stop, grow], Err(Doubt::OtherFiles)),
        (&[stop, shrink], Err(Doubt::OtherFiles)),
        (&[stop, log_off, delete], Err(Doubt::OtherFiles)),
        (&[stop, log_off, never_saved], Err(Doubt::OtherFiles)),
        (&[grow, repair], Err(Doubt::Repaired)),
        (&[always, fail_sync], Err(Doubt::FailedSync)),
    ];
    for (index, (changes, expected)) in cases.iter().enumerate() {
        let (identity, boot_id) = (Some(IDENTITY), Some("boot".to_owned()));
        let mut file = Contents {
            format: FORMAT,
            shard: "a".into(),
            cluster: None,
            runs: vec!["run".into()],
            state: RunState::Running,
            data_end: Some(END),
            log_is_on: true,
            syncs_always: false,
            boot_id: boot_id.clone(),
            identity,
        };
        let loaded = Loaded { end: Some(END), has_log: true, ..Loaded::default() };
        let mut found = Evidence { loaded, identity, boot_id };
        changes.iter().for_each(|change| change(&mut file, &mut found));
        assert_eq!(file.judge(&found), *expected, "case {index}");
    }
}

fn configure(server: &TestServer, change: impl FnOnce(&mut Config)) {
    let outcome = server.state.reconfigure(|config| {
        change(config);
        io::Result::Ok(())
    });
    outcome.unwrap();
}

/// The server has a shard's name but no etcd, so that it takes writes without joining.
fn open(server: &TestServer, shard: &str, run_id: &str) -> io::Result<(NodeFile, Applicant)> {
    configure(server, |config| config.cluster_shard = shard.into());
    let (run_id, address) = (run_id.into(), Address::default());
    NodeFile::open(
        &server.state,
        Node { run_id, address, timeout_ms: 1, sync: SyncState::OutOfSync },
    )
}

fn stop(server: &TestServer, file: NodeFile, save: FinalSave) {
    server.state.store.close(save).unwrap();
    file.close(&server.state).unwrap();
}

/// The runs that a start after a loss of power claims.
fn runs_after(server: &TestServer) -> Vec<String> {
    let disk = SimulatedDisk::with_files(server.disk.files_after(Crash::PowerLoss));
    open(&TestServer::open(disk, &[]).unwrap(), "a", "next").unwrap().1.former_runs
}

fn start(flags: &[&str]) -> (TestServer, NodeFile) {
    let server = TestServer::new(flags);
    let (file, _) = open(&server, "a", "first").unwrap();
    (server, file)
}

#[test]
fn a_stop_is_clean_only_with_every_change_on_the_disk() {
    let cases = [
        (&[][..], FinalSave::Never, true),
        (&[], FinalSave::Always, true),
        (NO_LOG, FinalSave::IfNeeded, true),
        (NO_LOG, FinalSave::Never, false),
        (NO_FILES, FinalSave::IfNeeded, false),
    ];
    for (flags, save, is_clean) in cases {
        let (server, file) = start(flags);
        assert_eq!(server.run("BF.ADD seen a; SAVE; BF.ADD seen b"), ":1 +OK :1");
        stop(&server, file, save);
        assert_eq!(runs_after(&server) == ["first"], is_clean, "{flags:?} {save:?}");
    }
}

#[test]
fn a_node_that_never_had_a_key_to_save_stops_cleanly() {
    let (server, file) = start(NO_LOG);
    stop(&server, file, FinalSave::IfNeeded);
    assert_eq!(runs_after(&server), ["first"]);
}

#[test]
fn a_key_that_expires_during_a_stop_does_not_spoil_it() {
    for flags in [&[][..], NO_LOG] {
        let (server, file) = start(flags);
        assert_eq!(server.run("BF.ADD seen a; PEXPIRE seen 10"), ":1 :1");
        configure(&server, |config| config.cluster_etcd = "http://127.0.0.1:1".into());
        stop(&server, file, FinalSave::IfNeeded);
        server.wait(2_000);
        assert!(server.state.store.has_all_changes_on_disk());
        assert_eq!(runs_after(&server), ["first"]);
    }
}

#[test]
fn a_stop_after_an_unfinished_snapshot_is_clean() {
    let (server, file) = start(&[]);
    server.disk.observe(|_, name| name == "mayhold.snapshot.tmp");
    assert_eq!(server.run("BF.ADD seen a"), ":1");
    assert!(server.state.store.save().is_err());
    stop(&server, file, FinalSave::IfNeeded);
    assert_eq!(runs_after(&server), ["first"]);
}

#[test]
fn a_stop_with_a_log_that_cannot_be_written_is_not_clean() {
    let (server, file) = start(&[]);
    server.disk.set_free_bytes(Some(0));
    assert!(server.run("BF.ADD seen a").starts_with("-MISCONF"));
    server.state.store.close(FinalSave::IfNeeded).unwrap();
    assert!(!server.state.store.has_all_changes_on_disk());
    file.close(&server.state).unwrap();
    assert!(runs_after(&server).is_empty());
}

#[test]
fn a_full_sync_counts_only_if_it_has_reached_the_files() {
    for (flags, is_clean) in [(&[][..], true), (NO_LOG, true), (NO_FILES, false)] {
        let (server, file) = start(flags);
        let mut snapshot = IncomingSnapshot::create(&server.state.store).unwrap();
        snapshot.write_unit(UnitKind::ValuesEnd, &[]).unwrap();
        snapshot.install(|| true).unwrap();
        assert_eq!(server.run("CONFIG SET save '3600 1'"), "+OK");
        stop(&server, file, FinalSave::Never);
        assert_eq!(runs_after(&server) == ["first"], is_clean, "{flags:?}");
    }
}

#[test]
fn a_failed_write_leaves_the_former_file() {
    let (server, mut file) = start(&[]);
    server.disk.observe(|operation, _| operation == Operation::Rename);
    let error = file.remember("cluster", 3).unwrap_err().to_string();
    assert_eq!(error, "\"data/mayhold.node\": injected fault");
    server.disk.observe(|_, _| false);
    assert_eq!(open(&server.restarted(&[]), "a", "next").unwrap().1.known_cluster, None);
    file.remember("cluster", 3).unwrap();
    let (_, applicant) = open(&server.restarted(&[]), "a", "next").unwrap();
    assert_eq!(applicant.known_cluster, Some(("cluster".into(), 3)));
}

#[test]
fn a_start_without_etcd_ends_the_claim_and_leaves_other_directories_alone() {
    let (server, file) = start(&[]);
    stop(&server, file, FinalSave::IfNeeded);
    let alone = server.restarted(&[]);
    note_start_without_etcd(&alone.state).unwrap();
    assert!(runs_after(&alone).is_empty());

    let single = TestServer::new(NO_FILES);
    note_start_without_etcd(&single.state).unwrap();
    assert!(single.disk.files_after(Crash::Kill).is_empty());
}

#[test]
fn a_foreign_or_damaged_file_is_an_error_and_is_kept() {
    let former = start(&[]).0.disk.files_after(Crash::Kill).remove(NODE_FILE).unwrap();
    let cases = [
        (&former[..], "belongs to the shard \"a\", but cluster-shard is \"b\""),
        (&former[..former.len() / 2], "the file is damaged"),
        (b"[]", "the file is damaged"),
        (br#"{"format": 2}"#, "a later release"),
    ];
    for (bytes, expected) in cases {
        let disk = SimulatedDisk::with_files([(NODE_FILE.into(), bytes.into())]);
        let server = TestServer::open(disk, &[]).unwrap();
        let error = open(&server, "b", "next").map(drop).unwrap_err().to_string();
        assert!(error.contains(expected), "{error}");
        assert_eq!(server.disk.files_after(Crash::Kill)[NODE_FILE], bytes);
    }
}

#[test]
fn a_node_cannot_be_made_less_durable_while_it_runs() {
    let server = TestServer::new(&["--cluster-etcd", "http://127.0.0.1:1", "--cluster-shard", "a"]);
    assert_eq!(server.run("CONFIG SET appendfsync no; CONFIG SET appendfsync always"), "+OK +OK");
    for change in ["appendonly no", "appendfsync everysec"] {
        assert!(server.run(&format!("CONFIG SET {change}")).ends_with("only by a restart"));
    }
    assert!(server.state.config().appendonly);
    assert_eq!(server.state.config().appendfsync, Fsync::Always);
}

/// Runs a node on real files, until it is killed. Returns its application.
fn run_and_crash(path: &Path, run_id: &str, joins: bool) -> Applicant {
    let server = TestServer::in_directory(path, &["--appendfsync", "always"]);
    let (mut file, applicant) = open(&server, "a", run_id).unwrap();
    if joins {
        file.remember("cluster", 7).unwrap();
        assert_eq!(server.run(&format!("BF.ADD seen {run_id}")), ":1");
    }
    applicant
}

#[test]
fn runs_are_kept_over_crashes_until_one_has_joined() {
    let directory = TempDir::new().unwrap();
    let path = &directory.path().join("new");
    let first = run_and_crash(path, "first", true);
    assert_eq!((first.former_runs.len(), first.known_cluster, first.has_keys), (0, None, false));
    let second = run_and_crash(path, "second", false);
    assert_eq!((second.known_cluster, second.has_keys), (Some(("cluster".into(), 7)), true));
    let claims = [run_and_crash(path, "third", true), run_and_crash(path, "fourth", true)];
    let claims = claims.map(|applicant| applicant.former_runs.join(" "));
    let has_birth_times = path.join(NODE_FILE).metadata().unwrap().created().is_ok();
    assert_eq!(claims, if has_birth_times { ["first second", "third"] } else { ["", ""] });
}

#[test]
fn a_copy_of_a_running_node_claims_nothing() {
    let (original, copy) = (TempDir::new().unwrap(), TempDir::new().unwrap());
    run_and_crash(original.path(), "first", true);
    for name in [NODE_FILE, SEGMENT] {
        fs::copy(original.path().join(name), copy.path().join(name)).unwrap();
    }
    let applicant = run_and_crash(copy.path(), "second", false);
    assert!(applicant.former_runs.is_empty() && applicant.known_cluster.is_some());
}

#[test]
fn a_repair_ends_the_claim_once() {
    let directory = TempDir::new().unwrap();
    let path = directory.path();
    run_and_crash(path, "first", true);
    let mut log = fs::read(path.join(SEGMENT)).unwrap();
    *log.iter_mut().nth_back(3).unwrap() ^= 1;
    fs::write(path.join(SEGMENT), log).unwrap();
    assert!(persist::repair(Directory::open(path).unwrap(), ".old").unwrap().repaired);
    assert!(run_and_crash(path, "second", true).former_runs.is_empty());
    assert!(!TestServer::in_directory(path, &[]).state.store.loaded().was_repaired);
}

#[test]
fn a_node_without_persistence_claims_its_directory() {
    let directory = TempDir::new().unwrap();
    let path = &directory.path().join("new");
    let server = TestServer::in_directory(path, NO_FILES);
    let _file = open(&server, "a", "first").unwrap();
    let error = Directory::open(path).map(drop).unwrap_err().to_string();
    assert!(error.contains("another mayhold is using this directory"), "{error}");
}
