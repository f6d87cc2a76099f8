//! `mayhold copy`

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};

use crate::support::{REDISBLOOM, Server, run, words};

/// A filter of this size is copied in chunks. Smaller ones are copied with `DUMP` and `RESTORE`.
const LARGE: &str = "BF.INSERT large CAPACITY 4000000 ITEMS a b";

fn fill(server: &Server, commands: &[&str]) {
    commands.iter().for_each(|command| words(command).exec(&mut server.redis()).unwrap());
}

#[test]
fn filters_arrive_equal_with_their_expiry() {
    for flags in [&[][..], REDISBLOOM] {
        let from = Server::start(flags);
        let to = Server::start(&[]);
        fill(
            &from,
            &[LARGE, "BF.ADD small a", "BF.INSERT window WINDOW 999 ITEMS a", "BF.ADD lasting a"],
        );
        fill(&from, &["EXPIRE large 5000", "EXPIRE small 6000"]);
        let (succeeded, report) = run(&["copy", &from.url(), &to.url()]);
        assert!(succeeded && report.starts_with("Copied 4 filters"), "{report}");
        for key in ["large", "small", "window", "lasting"] {
            let state = |server: &Server| {
                (server.dump(key), server.connect().ask(&format!("PEXPIRETIME {key}")))
            };
            assert!(state(&to) == state(&from), "{key}");
        }
        assert_eq!(to.connect().ask("DBSIZE"), ":4");
    }
}

#[test]
fn cuckoo_filters_arrive_equal_even_if_they_are_empty() {
    for flags in [&[][..], REDISBLOOM] {
        let from = Server::start(flags);
        let to = Server::start(&[]);
        fill(
            &from,
            &["CF.ADD small a", "CF.INSERT large CAPACITY 20000000 ITEMS a b", "CF.RESERVE bare 9"],
        );
        fill(&from, &["CF.INSERT emptied CAPACITY 20000000 ITEMS a", "CF.DEL emptied a"]);
        let (succeeded, report) = run(&["copy", &from.url(), &to.url()]);
        assert!(succeeded && report.starts_with("Copied 4 filters"), "{report}");
        for key in ["small", "large", "bare", "emptied"] {
            assert!(to.dump(key) == from.dump(key), "{key}");
        }
    }
}

#[test]
fn a_key_in_the_way_stays_unless_it_is_to_be_replaced() {
    let from = Server::start(&[]);
    let to = Server::start(&[]);
    fill(&from, &[LARGE, "BF.ADD little a", "BF.ADD other a"]);
    fill(&to, &["BF.ADD large old", "BF.ADD little old"]);
    let olds = || ["large", "little"].map(|key| to.connect().ask(&format!("BF.EXISTS {key} old")));
    let (succeeded, report) = run(&["copy", &from.url(), &to.url(), "--match", "l*"]);
    assert!(!succeeded && report.matches("--replace takes its place").count() == 1, "{report}");
    assert!(report.contains(r#""large", "little""#), "{report}");
    assert_eq!(olds(), [":1"; 2]);
    assert!(run(&["copy", &from.url(), &to.url(), "--match", "l*", "--replace"]).0);
    assert_eq!((olds(), to.connect().ask("DBSIZE")), ([":0".into(), ":0".into()], ":2".into()));
    assert!(run(&["copy", &to.url(), &to.url(), "--replace"]).1.contains("the same database"));
}

/// Copies through a relay that adds an item to the source before each of the first `changes`
/// chunks.
fn copy_while_changing(from: &Server, to: &Server, mut changes: u32) -> (bool, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("redis://{}", listener.local_addr().unwrap());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let client = listener.accept().unwrap().0;
            let target = TcpStream::connect(("127.0.0.1", to.port)).unwrap();
            std::thread::scope(|scope| {
                scope.spawn(|| std::io::copy(&mut &target, &mut &client));
                let mut buffer = vec![0; 1 << 16];
                while let Ok(count @ 1..) = (&client).read(&mut buffer) {
                    if changes > 0 && buffer.starts_with(b"*4\r\n$12\r\nBF.LOADCHUNK") {
                        changes -= 1;
                        from.connect().ask(&format!("BF.ADD large late{changes}"));
                    }
                    (&target).write_all(&buffer[..count]).unwrap();
                }
                target.shutdown(Shutdown::Both).unwrap();
            });
        });
        run(&["copy", &from.url(), &url])
    })
}

#[test]
fn a_source_that_changes_is_read_again_or_reported() {
    let from = Server::start(REDISBLOOM);
    let to = Server::start(&[]);
    fill(&from, &[LARGE]);
    let (succeeded, report) = copy_while_changing(&from, &to, 99);
    assert!(!succeeded && report.contains("it kept changing"), "{report}");
    assert_eq!(to.connect().ask("DBSIZE"), ":0");
    assert!(copy_while_changing(&from, &to, 1).0);
    assert_eq!(to.connect().ask("BF.EXISTS large late0"), ":1");
}

#[test]
fn chunks_fit_the_smallest_default_limit_and_a_lower_one_is_named() {
    let limited = |limit| Server::start(&["--maxmemory-clients", limit]);
    let (from, to, small) = (limited("32mb"), limited("32mb"), limited("12mb"));
    let mut client = from.connect();
    assert_eq!(
        ["BF.RESERVE f 0.01 30000000", "BF.ADD f a"].map(|text| client.ask(text)),
        ["+OK", ":1"]
    );
    assert!(run(&["copy", &from.url(), &to.url()]).0);
    assert_eq!(to.connect().ask("BF.EXISTS f a"), ":1");
    let assert_names_limit = |source: &Server, destination: &Server| {
        let (succeeded, output) = run(&["copy", "--replace", &source.url(), &destination.url()]);
        assert!(!succeeded && output.contains("maxmemory-clients"), "{output}");
    };
    assert_names_limit(&from, &small);
    // The temporary key is deleted, although the server has closed the connection.
    assert_eq!(small.connect().ask("DBSIZE"), ":0");
    assert_eq!(client.ask("CONFIG SET maxmemory-clients 12mb"), "+OK");
    assert_names_limit(&from, &to);
}
