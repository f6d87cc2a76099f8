//! Files that were changed, cut short, lost or mixed up.

use parking_lot::Mutex;

use super::*;
use crate::persist::files::HEADER_BYTES;
use crate::persist::frame::checksum;
use crate::testing::contents;

const SEALED_SEGMENT: &str = "mayhold-00000002.wal";
const LAST_SEGMENT: &str = "mayhold-00000003.wal";

/// Returns the files of a snapshot, a sealed segment and an open segment, and the server's contents
/// at the snapshot and after each later command.
fn sample_directory() -> (Files, Vec<Contents>) {
    let server = TestServer::new(&["--bf-initial-size", "2"]);
    server.run("BF.MADD a 1 2 3; BF.ADD b 1; EXPIRE b 100; SELECT 2; BF.ADD c 1; SAVE");
    // The next `SAVE` rotates the log and then fails, which leaves a sealed segment.
    server.disk.observe(|_, name| name.starts_with(SNAPSHOT));
    let mut states = vec![server.contents()];
    for command in [
        "BF.ADD a 4",
        "RENAME b d",
        "SAVE",
        "MULTI; BF.MADD e 1 2 3; DEL a; EXEC",
        "BF.ADD d 2",
        "PERSIST d",
    ] {
        server.run(command);
        states.push(server.contents());
    }
    let files = server.disk.files_after(Crash::Kill);
    assert_eq!(Vec::from_iter(files.keys()), [SEALED_SEGMENT, LAST_SEGMENT, SNAPSHOT]);
    (files, states)
}

fn with_changed_file(files: &Files, name: &str, change: impl FnOnce(&mut Vec<u8>)) -> Files {
    let mut files = files.clone();
    change(files.get_mut(name).unwrap());
    files
}

/// Returns the error of a startup that must fail, and checks that the files are unchanged.
#[track_caller]
fn startup_error(files: Files) -> String {
    let disk = SimulatedDisk::with_files(files.clone());
    let error =
        TestServer::open(disk.clone(), &[]).err().expect("the start is refused").to_string();
    assert_eq!(disk.files_after(Crash::Kill), files);
    error
}

struct Repaired {
    /// What a server loads from the repaired directory.
    found: Contents,
    notes: String,
}

/// Repairs the files, checks that the originals are kept, and starts a server on the result.
#[track_caller]
fn repair_and_open(files: Files) -> Repaired {
    let disk = SimulatedDisk::with_files(files.clone());
    let report = repair(disk.clone(), ".old").unwrap();
    let after = disk.files_after(Crash::PowerLoss);
    assert!(
        report.repaired
            && files.iter().all(|(name, bytes)| after[&format!("{name}.old")] == *bytes)
    );
    let found = open(after, &[]).unwrap().contents();
    assert_eq!(found, contents(&report.keyspace));
    Repaired { found, notes: report.notes.join("\n") }
}

#[test]
fn any_changed_byte_prevents_startup_and_repair_keeps_only_complete_filters() {
    let (files, states) = sample_directory();
    for (name, bytes) in &files {
        for (offset, &byte) in bytes.iter().enumerate() {
            for other in [byte ^ 1, byte ^ 0x80, 0].into_iter().filter(|&other| other != byte) {
                let files = with_changed_file(&files, name, |bytes| bytes[offset] = other);
                // A frame whose closing byte is zeroed has lost no data, and is accepted.
                if (byte, other) == (0x0a, 0)
                    && let Ok(server) = open(files.clone(), &[])
                {
                    assert_eq!(Some(&server.contents()), states.last());
                    continue;
                }
                let message = startup_error(files.clone());
                let reported = message
                    .strip_prefix(&format!("data/{name} is damaged at offset "))
                    .expect(&message);
                let reported: usize = reported.split(':').next().unwrap().parse().unwrap();
                assert!(
                    reported <= offset
                        && offset - reported < 400
                        && message.contains("mayhold verify --repair data")
                );

                let Repaired { found, notes } = repair_and_open(files);
                assert!(notes.starts_with("Lost: "), "{notes}");
                let is_subset_of = |state: &Contents| {
                    found.iter().all(|(key, filter)| state.get(key) == Some(filter))
                };
                assert!(states.iter().any(|state| is_subset_of(state)
                    && state.len() - found.len() <= usize::from(name == SNAPSHOT)));
            }
        }
    }
}

#[test]
fn a_torn_or_zero_filled_tail_is_truncated_and_the_log_continues() {
    let (files, states) = sample_directory();
    let length = files[LAST_SEGMENT].len();
    let mut newest_recovered = 0;
    for end in HEADER_BYTES as usize..=length {
        let mut recovered_states = [end, length, length + 5_000].map(|padded_length| {
            let torn = with_changed_file(&files, LAST_SEGMENT, |bytes| {
                bytes.truncate(end);
                bytes.resize(padded_length, 0);
            });
            let server = open(torn, &[]).unwrap();
            let recovered_state =
                states.iter().rposition(|state| *state == server.contents()).unwrap();
            server.run("BF.ADD z 1");
            assert_eq!(restart(&server, Crash::Kill, &[]).contents(), server.contents());
            recovered_state
        });
        recovered_states.sort();
        assert!(recovered_states[0] >= newest_recovered.max(3));
        newest_recovered = recovered_states[0];
    }
    assert_eq!(newest_recovered, states.len() - 1);
}

#[test]
fn only_the_last_segment_may_end_early() {
    let (files, _) = sample_directory();
    for name in [SNAPSHOT, SEALED_SEGMENT] {
        for end in 0..files[name].len() {
            let files = with_changed_file(&files, name, |bytes| bytes.truncate(end));
            assert!(startup_error(files.clone()).starts_with(&format!("data/{name} is damaged")));
            assert!(repair_and_open(files).notes.starts_with("Lost: "));
        }
    }
}

#[test]
fn a_missing_file_is_named() {
    let (files, states) = sample_directory();
    for (name, kept) in
        [(SNAPSHOT, &Contents::new()), (SEALED_SEGMENT, &states[0]), (LAST_SEGMENT, &states[2])]
    {
        let mut files = files.clone();
        files.remove(name);
        assert!(startup_error(files.clone()).starts_with(&format!("data/{name} is missing")));
        assert_eq!(repair_and_open(files).found, *kept);
    }
}

#[test]
fn a_snapshot_alone_is_a_backup_but_does_not_mix_with_other_logs() {
    let (files, states) = sample_directory();
    let backup = || (SNAPSHOT.to_string(), files[SNAPSHOT].clone());
    assert_eq!(open([backup()].into(), &[]).unwrap().contents(), states[0]);
    assert!(
        verify(&SimulatedDisk::with_files([backup()])).unwrap().notes[0]
            .starts_with("no log follows the snapshot")
    );
    let other = TestServer::new(&[]);
    for _ in 0..2 {
        other.run("BF.ADD other 1");
        let mut mixed = other.disk.files_after(Crash::Kill);
        mixed.extend([backup()]);
        assert!(startup_error(mixed).contains("does not continue the other files"));
        other.run("SAVE");
    }
}

#[test]
fn a_newer_format_is_refused_with_its_version() {
    let (files, _) = sample_directory();
    for name in files.keys() {
        let files = with_changed_file(&files, name, |bytes| {
            bytes[8] = 7;
            let sum = checksum(&bytes[..12]);
            bytes[12..16].copy_from_slice(&sum.to_le_bytes());
        });
        let message = format!(
            "data/{name} has format version 7, and this mayhold reads up to version 6. Use a newer mayhold"
        );
        assert_eq!(startup_error(files.clone()), message);
        assert_eq!(
            repair(SimulatedDisk::with_files(files), ".old").err().unwrap().to_string(),
            message
        );
    }
}

#[test]
fn repair_names_what_was_lost() {
    let (files, states) = sample_directory();
    let Repaired { found, notes } =
        repair_and_open(with_changed_file(&files, SEALED_SEGMENT, |bytes| bytes[50] ^= 1));
    assert_eq!(found, states[0]);
    assert!(notes.contains("every change from offset 44 of mayhold-00000002.wal on"), "{notes}");
    assert!(notes.contains(r#"4 of the lost changes can be read. They touch "a" (db 0), "b" (db 0), "d" (db 0), "e" (db 0);"#), "{notes}");

    let server = TestServer::new(&[]);
    server.run("BF.RESERVE large 0.01 1000000; SELECT 1; BF.ADD small a");
    server.run(&add_numbers("large", 0..3_000));
    server.run("SAVE; BF.ADD large more; SELECT 1; BF.ADD small b");
    let Repaired { found, notes } = repair_and_open(with_changed_file(
        &server.disk.files_after(Crash::Kill),
        SNAPSHOT,
        |bytes| bytes[600_000] ^= 1,
    ));
    assert_eq!(found, server.contents().split_off(&(1, String::new())));
    assert!(notes.starts_with(r#"Lost: the key "large" (db 0)"#), "{notes}");
}

#[test]
fn a_repair_amid_a_snapshots_changes_keeps_no_cuckoo_filter_that_lacks_older_members() {
    let numbers = |range: std::ops::Range<u32>| String::from_iter(range.map(|n| format!(" {n}")));
    let server = TestServer::new(&[]);
    let keys = Vec::from_iter((0..12).map(|number| format!("f{number}")));
    for key in &keys {
        server.run(&format!("CF.INSERT {key} CAPACITY 900 ERROR 1e-9 ITEMS{}", numbers(0..900)));
        // These make the snapshot write, and so run the observer, between the cuckoo filters.
        server.run(&format!(
            "BF.RESERVE b{key} 0.01 200000; {}",
            add_numbers(&format!("b{key}"), 0..3_000)
        ));
    }
    server.run(
        "CONFIG SET bf-layout redisbloom; CF.ADD small a; CF.INSERT large CAPACITY 999999 ITEMS a",
    );
    let (writer, churned, steps) = (server.clone(), keys.clone(), Mutex::new(8..28));
    server.disk.observe(move |operation, name| {
        if (operation, name) == (Operation::Write, "mayhold.snapshot.tmp") {
            for step in steps.lock().by_ref().take(10) {
                let [old, new] = [step, step + 1].map(|step| numbers(step * 100..(step + 1) * 100));
                churned.iter().for_each(|key| {
                    _ = writer.run(&format!("CF.MDEL {key}{old}; CF.INSERT {key} ITEMS{new}"))
                });
            }
        }
        false
    });
    assert_eq!(server.run("SAVE"), "+OK");
    let files = with_changed_file(&server.disk.files_after(Crash::Kill), SNAPSHOT, |bytes| {
        bytes[server.state.store.status().snapshot_bytes as usize + 100_000] ^= 1;
    });
    let disk = SimulatedDisk::with_files(files);
    let notes = repair(disk.clone(), ".old").unwrap().notes.join("\n");
    assert!(
        notes.contains("Lost: the filter \"large\"") && notes.contains("Rebuild it"),
        "{notes}"
    );
    let repaired = open(disk.files_after(Crash::Kill), &[]).unwrap();
    assert_eq!(repaired.run("EXISTS large; CF.EXISTS small a"), ":0 :1");
    for key in &keys {
        assert!(!repaired.run(&format!("CF.MEXISTS {key}{}", numbers(0..800))).contains(":0"));
    }
}
