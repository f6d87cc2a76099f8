//! `mayhold guava` on bad input. `tests/clients` exchanges filters with Guava itself.

use tempfile::TempDir;

use crate::support::Server;

/// Strategy 1, three probes, and two words.
pub const FILE: &[u8] = b"\x01\x03\0\0\0\x02\x80\0\0\0\0\0\0\x03\0\0\0\x10\0\0\0\0";

#[test]
fn a_file_comes_back_unchanged_and_a_bad_one_is_refused_by_name() {
    let server = Server::start(&[]);
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("filter");
    let guava = |action, key| server.tool(&["guava", action, key, path.to_str().unwrap()], "");
    for (bytes, cause) in [
        (&[b"\0", &FILE[1..]].concat()[..], "strategy 0"),
        (b"\xac\xed\0\x05sr\0", "serialized Java object"),
        (b"a list\nof words\n", "is not a file that Guava's"),
        (b"\x01\0\0\0\0\x01\0\0\0\0\0\0\0\0", "is not a file that Guava's"),
        (b"\x01\x03\xff\xff\xff\xff", "is not a file that Guava's"),
        (b"\x01\x03\x7f\xff\xff\xff", "cut short"),
        (&FILE[..21], "cut short"),
        (b"", "cut short"),
        (&[FILE, b"\n"].concat(), "goes on after its filter"),
    ] {
        std::fs::write(&path, bytes).unwrap();
        guava("import", "f").expect_failure(cause);
    }
    assert_eq!(server.connect().ask("DBSIZE"), ":0");

    std::fs::write(&path, FILE).unwrap();
    guava("import", "f").output();
    guava("import", "f").expect_failure("--replace takes its place");
    std::fs::remove_file(&path).unwrap();
    guava("export", "f").output();
    server.connect().ask("BF.ADD native a");
    guava("export", "native").expect_failure("does not have the guava layout");
    guava("export", "missing").expect_failure("has no filter");
    assert_eq!(std::fs::read(&path).unwrap(), FILE);
}
