//! The HTTP port. `tests/clients` has Prometheus's own tools read it.

use std::collections::BTreeMap;
use std::io::{Read, Write};
use std::net::TcpStream;

use nix::sys::signal::Signal;
use nix::sys::stat::Mode;
use nix::unistd::mkfifo;
use tempfile::TempDir;

use crate::support::{Server, fill, free_port, words};

struct Observed {
    server: Server,
    port: u16,
    _directory: TempDir,
}

impl Observed {
    fn start(flags: &[&str]) -> Self {
        Self::start_until("Ready to accept connections", TempDir::new().unwrap(), flags)
    }

    fn start_until(message: &str, directory: TempDir, flags: &[&str]) -> Self {
        let server = Server::start_until(message, |command| {
            command
                .args(flags)
                .args(["--metrics-port", &free_port().to_string(), "--dir"])
                .arg(directory.path());
        });
        Self { port: server.option("metrics-port").parse().unwrap(), server, _directory: directory }
    }

    /// Sends an HTTP request, and returns the status and the body.
    fn request(&self, line: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        let mut response = String::new();
        write!(stream, "{line} HTTP/1.1\r\nHost: a\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.into())
    }

    fn series(&self) -> BTreeMap<String, f64> {
        let (_, page) = self.request("GET /metrics");
        let samples =
            page.lines().filter_map(|line| line.strip_prefix("mayhold_")?.split_once(' '));
        samples.map(|(name, value)| (name.into(), value.parse().unwrap())).collect()
    }
}

#[test]
fn the_figures_are_true_and_do_not_grow_with_the_keys() {
    let observed = Observed::start(&["--maxmemory", "100mb"]);
    let mut connection = observed.server.redis();
    for (reservation, items) in [
        ("roomy 0.000001 100", 89),
        ("tight 0.000001 100 NONSCALING", 90),
        ("next 0.000001 100", 95),
        ("wild 0.000001 10", 101),
    ] {
        words(&format!("BF.RESERVE {reservation}")).exec(&mut connection).unwrap();
        redis::cmd("BF.MADD")
            .arg(reservation.split(' ').next())
            .arg(Vec::from_iter(0..items))
            .exec(&mut connection)
            .unwrap();
    }
    words("BF.INFO none").exec(&mut connection).unwrap_err();
    let used = observed.server.info("used_memory") as f64;
    let series = observed.series();
    for (name, value) in [
        ("filters", 4.0),
        ("items", 375.0),
        ("filters_near_full{can_grow=\"false\"}", 1.0),
        ("filters_near_full{can_grow=\"true\"}", 1.0),
        ("filters_overgrown", 1.0),
        ("commands_total{command=\"bf.madd\"}", 4.0),
        ("commands_failed_total{command=\"bf.info\"}", 1.0),
        ("command_duration_seconds_bucket{le=\"+Inf\"}", series["command_duration_seconds_count"]),
        ("memory_used_bytes", used),
        ("memory_limit_bytes", f64::from(100 << 20)),
        ("log_enabled", 1.0),
    ] {
        assert_eq!(series.get(name), Some(&value), "{name}");
    }
    (0..3_000).for_each(|key| words(&format!("BF.MADD {key} a")).exec(&mut connection).unwrap());
    let later = observed.series();
    assert_eq!((later.len(), later["filters"]), (series.len(), 3_004.0));
}

#[test]
fn refused_adds_and_growth_that_will_not_fit_are_counted() {
    let observed = Observed::start(&["--maxmemory", "1mb"]);
    let mut client = observed.server.connect();
    fill(
        &observed.server,
        &[
            "BF.INSERT full CAPACITY 1 NONSCALING ITEMS a",
            "BF.INSERT fits CAPACITY 1 ITEMS a",
            "BF.INSERT due CAPACITY 1 ERROR 1e-20 EXPANSION 32768 ITEMS a",
            "BF.RESERVE later 0.01 400000",
            "CF.RESERVE cuckoo 300000",
        ],
    );
    for key in ["full", "due", "due"] {
        assert!(client.ask(&format!("BF.ADD {key} b")).starts_with('-'));
    }
    let figures = || {
        let series = observed.series();
        [
            "adds_refused_total{reason=\"full\"}",
            "adds_refused_total{reason=\"memory\"}",
            "filters_growth_blocked{near_full=\"true\"}",
            "filters_growth_blocked{near_full=\"false\"}",
        ]
        .map(|name| series[name])
    };
    assert_eq!(figures(), [1.0, 2.0, 1.0, 2.0]);
    fill(&observed.server, &["CONFIG SET maxmemory 1gb", "CONFIG RESETSTAT"]);
    assert_eq!(figures(), [0.0; 4]);
}

#[test]
fn up_to_a_hundred_chosen_filters_have_series_of_their_own() {
    let observed = Observed::start(&["--metrics-keys", "k*"]);
    let mut connection = observed.server.redis();
    let long = [b'k'; 257];
    for key in [&b"k\xff"[..], b"k\xfe", b"k\\xff", "k\"\né".as_bytes(), &long, b"other"] {
        redis::cmd("BF.ADD").arg(key).arg("a").exec(&mut connection).unwrap();
    }
    fill(
        &observed.server,
        &["SELECT 7", "CF.RESERVE k 4 EXPANSION 0 ERROR 1e-9", "CF.INSERT k ITEMS 1 2 3 4 5"],
    );
    fill(&observed.server, &["SELECT 7", "CF.MEXISTS k 1 2 9"]);
    let labels = || {
        let names = observed.series().into_keys();
        Vec::from_iter(names.filter_map(|name| Some(name.strip_prefix("filter_items")?.to_owned())))
    };
    let expected = [
        r#"{db="0",key="k\"\\x0aé"}"#,
        r#"{db="0",key="k\\x5cxff"}"#,
        r#"{db="0",key="k\\xfe"}"#,
        r#"{db="0",key="k\\xff"}"#,
        r#"{db="7",key="k"}"#,
    ];
    assert_eq!(labels(), expected);
    let series = observed.series();
    for (name, value) in [
        ("items", 4.0),
        ("capacity", 4.0),
        ("fill_ratio", 1.0),
        ("at_risk", 1.0),
        ("adds_total", 5.0),
        ("checks_total", 3.0),
        ("hits_total", 2.0),
        ("adds_refused_total", 1.0),
    ] {
        assert_eq!(series[&format!("filter_{name}{}", expected[4])], value, "{name}");
    }
    assert_eq!(series["metrics_keys_omitted"], 1.0);

    (100..250).for_each(|key| words(&format!("BF.ADD n{key} a")).exec(&mut connection).unwrap());
    fill(&observed.server, &["CONFIG SET metrics-keys n*"]);
    assert_eq!(
        labels(),
        Vec::from_iter((100..200).map(|key| format!(r#"{{db="0",key="n{key}"}}"#)))
    );
    assert_eq!(observed.series()["metrics_keys_omitted"], 50.0);
    let too_long = words(&format!("CONFIG SET metrics-keys *{}*", "n".repeat(200)));
    assert!(too_long.exec(&mut connection).unwrap_err().to_string().contains("a pattern may have"));
    words("CONFIG SET metrics-keys ").exec(&mut connection).unwrap();
    assert!(labels().is_empty());
}

#[test]
fn a_server_is_ready_once_it_can_answer() {
    let observed = Observed::start(&["--replicaof", "127.0.0.1", &free_port().to_string()]);
    let _silent = TcpStream::connect(("127.0.0.1", observed.port)).unwrap();
    assert_eq!(observed.request("GET /ready").0, 503);
    observed.server.connect().ask("REPLICAOF NO ONE");
    assert_eq!(observed.request("GET /ready?from=probe"), (200, "ready\n".into()));
    assert_eq!(observed.request("HEAD /ready"), (200, String::new()));
    assert_eq!(
        ["GET /", "POST /metrics", "\0"].map(|line| observed.request(line).0),
        [404, 400, 400]
    );
}

#[test]
fn a_server_that_is_loading_says_so_and_can_be_stopped() {
    for by_signal in [false, true] {
        // Opening a pipe that nobody writes to never ends.
        let directory = TempDir::new().unwrap();
        mkfifo(&directory.path().join("mayhold.snapshot"), Mode::S_IRWXU).unwrap();
        let mut observed = Observed::start_until("answering LOADING", directory, &[]);
        assert_eq!(observed.request("GET /ready"), (503, "loading the data\n".into()));
        assert_eq!(observed.request("GET /live"), (200, "alive\n".into()));
        assert_eq!(observed.series()["loading"], 1.0);
        let server = &mut observed.server;
        assert!(server.connect().ask("BF.EXISTS f a").starts_with("-LOADING"));
        server.tool(&["ping"], "").expect_failure("still loading");
        if by_signal {
            server.signal(Signal::SIGTERM);
        } else {
            assert_eq!(server.connect().ask("SHUTDOWN SAVE"), "");
        }
        assert!(server.wait().success());
    }
}

#[test]
fn denials_are_counted_by_their_reason() {
    let observed = Observed::start(&["--user", "default", "on", "nopass", "+@all", "-del"]);
    let mut client = observed.server.connect();
    for command in ["AUTH nobody x", "DEL k", "BF.ADD k 1", "BF.ADD k 2"] {
        assert!(client.ask(command).starts_with('-'));
    }
    let series = observed.series();
    let count = |reason| series[&format!("access_denied_total{{reason=\"{reason}\"}}")];
    assert_eq!(["auth", "command", "key", "channel"].map(count), [1.0, 1.0, 2.0, 0.0]);
}
