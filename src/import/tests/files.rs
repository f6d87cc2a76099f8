//! Which of Redis's files are read, and AOF directories.

use std::time::{Duration, SystemTime};

use super::*;

const MANIFEST: &str = "appendonlydir/appendonly.aof.manifest";

fn rdb_with_member(item: &str) -> Vec<u8> {
    let redis = stand_in_for_redis();
    redis.run(&format!("BF.ADD f {item}"));
    rdb_of(&redis)
}

fn aof_directory(first_increment: &[u8], last_increment: &[u8]) -> TempDir {
    let manifest = "file old.aof seq 1 type h\r\n# a comment\nfile \"the first.aof\" seq 1 type i startoffset 5\n\
                    type b seq 2 file base.rdb\nfile last.aof seq 2 type i\n";
    directory_with(&[
        (MANIFEST, manifest.as_bytes()),
        ("appendonlydir/base.rdb", &rdb_with_member("base")),
        ("appendonlydir/the first.aof", first_increment),
        ("appendonlydir/last.aof", last_increment),
    ])
}

#[test]
fn an_aof_is_its_base_and_its_increments_up_to_a_torn_end() {
    let first = [b"#TS:1\r\n", &encode_commands("BF.ADD f first; SELECT 1")[..]].concat();
    let whole = encode_commands("RENAME f g");
    let transaction = encode_commands("MULTI; BF.ADD g torn; EXEC");
    for length in 0..=transaction.len() {
        let last = [&whole[..], &transaction[..length]].concat();
        let server = start_in(&aof_directory(&first, &last), &[]).unwrap();
        let torn = u8::from(length == transaction.len());
        assert_eq!(server.run("BF.MEXISTS g base first torn"), format!("*3 :1 :1 :{torn}"));
    }
    start_in(&aof_directory(b"", b""), &[]).unwrap();
    assert_refused(
        start_in(&aof_directory(&whole[..9], &whole), &[]),
        "the first.aof: it ends within",
    );
    let damaged = [&whole[..], b"*1\r\n$2\r\nabc\r\n", &whole].concat();
    assert_refused(
        start_in(&aof_directory(b"", &damaged), &[]),
        "last.aof: at offset 42 of the commands",
    );

    let single_file = [rdb_with_member("base"), whole].concat();
    assert_eq!(
        start_with("appendonly.aof", &single_file, &[]).unwrap().run("BF.EXISTS g base"),
        ":1"
    );
}

#[test]
fn an_incomplete_aof_directory_stops_the_start() {
    assert_refused(
        start_with(MANIFEST, b"file gone.aof seq 1 type i\n", &[]),
        "gone.aof: No such file",
    );
    assert_refused(
        start_with(MANIFEST, b"file ../dump.rdb seq 1 type b\n", &[]),
        "line 1 does not",
    );
    assert_refused(start_with(MANIFEST, b"", &[]), "it names no file");
    let directory =
        directory_with(&[("appendonlydir/base.rdb", b""), ("dump.rdb", &rdb_with(&[]))]);
    assert_refused(start_in(&directory, &[]), "it has no manifest");
}

#[test]
fn the_aof_is_preferred_unless_it_is_off_or_ends_before_the_rdb_file_begins() {
    let mut rdb = rdb_with_member("rdb");
    rdb.splice(9..9, *b"\xfa\x05ctime\x041000");
    let directory =
        directory_with(&[("my.rdb", &rdb), ("appendonly.aof", &encode_commands("BF.ADD f aof"))]);
    let aof = fs::File::open(directory.path().join("appendonly.aof")).unwrap();
    for (last_write, appendonly, answers) in
        [(1_000, "yes", ":0 :1"), (999, "yes", ":1 :0"), (1_000, "no", ":1 :0")]
    {
        aof.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(last_write)).unwrap();
        let server = start_in(&directory, &["--dbfilename", "my.rdb", "--appendonly", appendonly]);
        assert_eq!(server.unwrap().run("BF.MEXISTS f rdb aof"), format!("*2 {answers}"));
    }
    assert_eq!(start_in(&directory_with(&[]), &["--dbfilename", ""]).unwrap().run("DBSIZE"), ":0");
}

#[test]
fn only_a_first_start_imports() {
    let directory = directory_with(&[("dump.rdb", &rdb_with_member("a"))]);
    let server = start_in(&directory, &[]).unwrap();
    assert_eq!(server.run("RENAME f g; BF.ADD g b"), "+OK :1");
    let restarted = server.restarted(&["--dir", directory.path().to_str().unwrap()]);
    assert_eq!(restarted.run("EXISTS f; BF.MEXISTS g a b"), ":0 *2 :1 :1");
}
