//! How `mayhold add`, `check` and `remove` read gzip, tables and untidy lists.

use std::io::{BufRead, BufReader, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use tempfile::NamedTempFile;

use crate::lists::{figure, numbers};
use crate::support::{Outcome, Server};

const USERS: &str =
    "id,email,note\n1,ann@x.org,\n2,\"b,\"\"ob@x.org\",\"two\nlines\"\n3,zoë@x.org,c\n";
const EMAILS: &str = "ann@x.org\nb,\"ob@x.org\nzoë@x.org\n";

fn gzip(text: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_ref()).unwrap();
    encoder.finish().unwrap()
}

/// Runs a subcommand on a file with these contents.
pub fn on_file(server: &Server, arguments: &[&str], contents: impl AsRef<[u8]>) -> Outcome {
    let file = NamedTempFile::new().unwrap();
    std::fs::write(&file, contents).unwrap();
    server.tool(&[arguments, &[file.path().to_str().unwrap()]].concat(), "")
}

/// Asserts that `list` with these options gives the filter of `items`, and returns the warnings.
#[track_caller]
fn warnings_of(server: &Server, options: &[&str], list: impl AsRef<[u8]>, items: &str) -> String {
    on_file(server, &["add", "expected", "--replace", "--error-rate", "1e-9"], items).output();
    let add = ["add", "f", "--replace", "--error-rate", "1e-9"];
    let outcome = on_file(server, &[&add, options].concat(), &list);
    let warnings = outcome.errors.split_inclusive('\n').filter(|line| line.starts_with("Warning"));
    let warnings = String::from_iter(warnings);
    outcome.output();
    assert!(server.dump("f") == server.dump("expected"), "{}", list.as_ref().escape_ascii());
    server.connect().ask("FLUSHALL");
    warnings
}

#[test]
fn gzip_is_read_from_a_file_or_a_pipe_with_all_its_members() {
    let server = Server::start(&[]);
    let list = numbers(0..50_000);
    // A member may end within a line.
    let members = [gzip(&list[..100_001]), gzip(""), gzip(&list[100_001..])].concat();
    assert_eq!(warnings_of(&server, &[], &members, &list), "");
    assert_eq!(warnings_of(&server, &["--column", "email"], gzip(USERS), EMAILS), "");
    on_file(&server, &["add", "f", "--cuckoo"], &members).output();
    assert!(server.tool(&["check", "f"], &members).output() == list.as_bytes());
    server.tool(&["remove", "f"], &members).output();
    assert_eq!(server.tool(&["check", "f"], &members).output(), b"");

    on_file(&server, &["add", "sized"], &members).output();
    assert_eq!(figure(&server, "sized", "CAPACITY"), 50_000);
    server.tool(&["add", "f"], gzip(gzip("a\n"))).expect_failure("gzip twice");
    let tar = [&b"list.txt"[..], &[0; 249], b"ustar  \0", &[0; 247], b"a\nb\n"].concat();
    server.tool(&["add", "f"], gzip(tar)).expect_failure("a tar archive");
}

#[test]
fn a_large_file_is_counted_exactly_wherever_its_middle_falls() {
    let server = Server::start(&[]);
    let long = |bytes| "x".repeat(bytes) + "\n";
    let side = long(999).repeat(600);
    let middles = ["", "\n", "a\r\n", "\r\nab\n", "abcdef\nPK\x03\x04\n", &long(3 << 20)];
    for middle in middles {
        let list = format!("{side}{middle}{side}");
        on_file(&server, &["add", "f", "--replace"], &list).output();
        let items = list.lines().filter(|line| !line.is_empty()).count() as u64;
        assert_eq!(figure(&server, "f", "CAPACITY"), items);
    }
    let too_long = long(999).repeat(20_000) + &long(17 << 20);
    on_file(&server, &["add", "g"], too_long).expect_failure("line 20001 of");
    // Compressed bytes have line ends too.
    let mut random = fastrand::Rng::with_seed(1);
    let list = String::from_iter((0..120_000).map(|_| format!("{:x}\n", random.u64(..))));
    assert!(gzip(&list).len() > 1 << 20);
    on_file(&server, &["add", "g"], gzip(list)).output();
    assert_eq!(figure(&server, "g", "CAPACITY"), 120_000);
}

#[test]
fn damaged_gzip_replaces_nothing_and_removes_nothing() {
    let server = Server::start(&[]);
    let whole = gzip(numbers(0..1_000));
    server.tool(&["add", "f", "--cuckoo"], &whole).output();
    let old = server.dump("f");
    let cuts = [1, 2, 10, whole.len() / 2, whole.len() - 8, whole.len() - 1];
    let mut damaged = Vec::from(cuts.map(|length| whole[..length].to_vec()));
    damaged.push([&whole[..], &whole[..20]].concat());
    for offset in [whole.len() / 2, whole.len() - 5] {
        damaged.push(whole.clone());
        damaged.last_mut().unwrap()[offset] ^= 4;
    }
    for bytes in damaged {
        let cause = "its gzip data is truncated or damaged";
        server.tool(&["add", "f", "--replace"], &bytes).expect_failure(cause);
        on_file(&server, &["add", "f", "--replace", "--capacity", "9"], &bytes)
            .expect_failure(cause);
        on_file(&server, &["remove", "f"], &bytes).expect_failure(cause);
        server.tool(&["check", "f"], &bytes).expect_failure(cause);
        assert!(server.dump("f") == old);
        assert_eq!(server.connect().ask("DBSIZE"), ":1");
    }
}

#[test]
fn a_table_as_people_save_it_gives_the_items_of_a_clean_one() {
    let server = Server::start(&[]);
    let with_delimiter =
        |delimiter| USERS.replace(',', delimiter).replace(&format!("b{delimiter}"), "b,");
    for saved in [
        USERS.into(),
        format!("\u{feff}{}", USERS.replace('\n', "\r\n")),
        USERS.trim_end().into(),
        format!("Users; by \"email\",,\n,,\n# Exported today\n\n{USERS}\n   \n,,\n"),
        format!("EMAIL,,\n,,\n{USERS}"),
        format!("Email\n{}", with_delimiter(";")),
        USERS.replace("email", "\" EMail \""),
        USERS.replace("id", "\"user\nid\""),
        USERS.replace("note\n", "note,\n"),
        format!("{}id,email,note\n3,zoë@x.org,c\n", USERS.replace("3,zoë@x.org,c\n", "")),
        USERS.replace(",c\n", &format!(",{}{}\n", "c".repeat(200_000), ",".repeat(100))),
        with_delimiter(";"),
        with_delimiter("\t"),
        with_delimiter("|"),
    ] {
        assert_eq!(warnings_of(&server, &["--column", "Email"], saved, EMAILS), "");
    }
    assert_eq!(warnings_of(&server, &["--column", "word"], "word\na\nword\n", "a\nword\n"), "");
}

#[test]
fn a_numbered_column_is_taken_from_every_row() {
    let server = Server::start(&[]);
    for (options, list) in [
        (&["--column", "1"][..], "a,\n\"b\",\n"),
        (&["--column", "1", "--delimiter", ":"], "a:12\nb:3\n"),
        (&["--column", "2", "--delimiter", "\\t"], "1,5\ta\n2\tb\tc\n"),
        (&["--column", "2", "--delimiter", " "], "0.0.0.0 a\n0.0.0.0 b\n"),
    ] {
        assert_eq!(warnings_of(&server, options, list, "a\nb\n"), "");
    }
    let warnings = warnings_of(&server, &["--column", "2"], USERS, &format!("email\n{EMAILS}"));
    assert!(warnings.contains("header is taken as an item, in line 1: \"email\""), "{warnings}");
}

#[test]
fn odd_rows_are_reported() {
    let server = Server::start(&[]);
    for (list, items, warning) in [
        (
            "n,k\n1,a\n2\n3, \n",
            "a\n",
            "Skipped 2 rows with nothing in column \"k\", such as line 3: \"2\"",
        ),
        (
            "n,k\n1,a\nDoe,J,b\n",
            "a\nJ\n",
            "from 1 row with more or fewer cells than the header, such as line 3",
        ),
        ("k,n\na,1\n(1 row)\n", "a\n(1 row)\n", "more or fewer cells"),
        ("k,n\na,1\nTotal,1\n", "a\nTotal\n", "totals is taken as an item, in line 3"),
    ] {
        let warnings = warnings_of(&server, &["--column", "k"], list, items);
        assert!(warnings.contains(warning) && warnings.lines().count() == 1, "{warnings}");
    }
}

#[test]
fn a_table_that_cannot_be_read_is_refused_with_the_cause() {
    let server = Server::start(&[]);
    let unclosed = "line 2 of standard input opens a quote and does not close it";
    for (column, list, cause) in [
        (
            "k",
            format!("Title\n{USERS}"),
            "no header with a column \"k\"; see line 2: \"id,email,note\"",
        ),
        ("k", format!("{}k\n", numbers(0..100)), "no header"),
        ("k", "k,n,K\n1,2,3\n".into(), "columns 1 and 3 of standard input are both named \"k\""),
        ("k", "K\nExported today\nn,k\n1,a\n".into(), "second header for column \"k\" in line 3"),
        ("1", "a;1\nb;2\n".into(), "pass --delimiter ';'"),
        ("4", USERS.into(), "has nothing in column 4, as in line 1"),
        ("k", "k,n\na,\"5 inch\nb,2\n".into(), unclosed),
        ("k", "k,n\na,\"5 inch\nb,2\nc,\"quoted\"\n".into(), unclosed),
        ("k", "k,n\n\"a,1\nb\",2\n".into(), unclosed),
        ("k", format!("k\n\"{}", format!("{}\n", "a".repeat(1 << 20)).repeat(17)), unclosed),
        ("0", "a\n".into(), "a number from 1"),
    ] {
        server.tool(&["add", "f", "--replace", "--column", column], list).expect_failure(cause);
    }
    server.tool(&["add", "f", "--delimiter", ";"], "a\n").expect_failure("--column");
    server
        .tool(&["add", "f", "--column", "1", "--delimiter", "::"], "a\n")
        .expect_failure("one ASCII");
    assert_eq!(server.connect().ask("DBSIZE"), ":0");
}

#[test]
fn items_are_trimmed_and_change_case_alike_in_all_three_commands() {
    let server = Server::start(&[]);
    let list = " Ann\t\n  \n\u{a0}ZOË \n";
    assert_eq!(warnings_of(&server, &["--trim"], list, "Ann\nZOË\n"), "");
    assert_eq!(warnings_of(&server, &["--trim", "--lowercase"], list, "ann\nzoë\n"), "");
    assert_eq!(warnings_of(&server, &["--uppercase"], "5baa\nzoë\n", "5BAA\nZOË\n"), "");

    let tool = |words: &[&str], list: &[u8]| {
        server.tool(&[words, &["--column", "k", "--trim", "--lowercase"]].concat(), list).output()
    };
    tool(&["add", "f", "--cuckoo"], b"n, k\n1, Ann\n2, CAF\xc9\n");
    assert_eq!(server.tool(&["check", "f"], b"ann\ncaf\xc9\nAnn\n").output(), b"ann\ncaf\xc9\n");
    assert_eq!(tool(&["check", "f"], b"k\nANN \nbob\n"), b"k\nANN \n");
    tool(&["remove", "f"], b"k\n aNN\n");
    assert_eq!(server.connect().ask("CF.EXISTS f ann"), ":0");
}

#[test]
fn whole_rows_are_printed_under_their_header_as_they_arrive() {
    let server = Server::start(&[]);
    let mut process = server.spawn_tool(&["add", "f", "--new", "--column", "k"]);
    let mut input = process.stdin.take().unwrap();
    let mut lines = BufReader::new(process.stdout.take().unwrap()).lines();
    for (sent, printed) in
        [("Title\nk;n\na;1\n", &["k;n", "a;1"][..]), ("a;2\nb;\"3\n4\"\n", &["b;\"3", "4\""])]
    {
        input.write_all(sent.as_bytes()).unwrap();
        printed.iter().for_each(|line| assert_eq!(lines.next().unwrap().unwrap(), *line));
    }
    drop(input);
    assert!(process.wait().unwrap().success() && lines.next().is_none());
    let check = |list| server.tool(&["check", "f", "--absent", "--column", "k"], list).output();
    assert_eq!(check("n,k\n1,a\n2,\"c\"\n"), b"n,k\n2,\"c\"\n");
    assert_eq!([check("n,k\n1,a\n"), check("")], [b""; 2]);
}

#[test]
fn an_untidy_list_stays_bytes_and_gets_one_warning() {
    let server = Server::start(&[]);
    let list = numbers(0..9_000).replace('\n', "\x1b \n");
    let warning = "line 1: \"0\\u{1b} \". Pass --trim";
    for words in [&["add", "f", "--cuckoo"][..], &["check", "f"], &["remove", "f"]] {
        let outcome = on_file(&server, words, &list);
        assert_eq!(outcome.errors.matches("Warning").count(), 1);
        assert!(outcome.errors.contains(warning), "{}", outcome.errors);
        assert!(outcome.output() == if words[0] == "check" { list.as_bytes() } else { b"" });
    }
    assert_eq!(on_file(&server, &["check", "f", "--no-hints"], &list).errors, "");
}
