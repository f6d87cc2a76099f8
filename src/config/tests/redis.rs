//! Configurations that were written for Redis.

use super::load_with;
use crate::config::Config;

#[track_caller]
fn accepted(file: &str) -> (Config, Vec<String>) {
    load_with(Some(file.as_bytes()), &[], &[]).unwrap()
}

#[track_caller]
fn refused(file: &str) -> String {
    load_with(Some(file.as_bytes()), &[], &[]).err().unwrap_or_else(|| panic!("accepted: {file}"))
}

#[test]
fn options_that_mean_nothing_here_share_one_warning() {
    let file = "HZ 10\nport 1\nslave-lazy-flush no\nclient-output-buffer-limit normal 0 0 0\n\
        client-output-buffer-limit pubsub 1mb 1mb 1\ntls-key-file-pass sesame";
    let names = "hz, replica-lazy-flush, client-output-buffer-limit, tls-key-file-pass";
    let warning = format!("passing over options of Redis's that mean nothing here: {names}");
    assert_eq!(accepted(file).1, [warning]);
}

#[test]
fn a_misspelt_option_or_a_stray_word_is_still_an_error() {
    assert!(refused("lazyfree-lazy-evicton no").contains("unknown option 'lazyfree-lazy-evicton'"));
    let error = load_with(None, &[], &["--hz", "10", "redis.conf"]).err().unwrap();
    assert_eq!(error, "command line: 'hz' takes one value, not 2");
}

#[test]
fn an_option_that_guards_something_stops_the_start_unless_its_value_is_harmless() {
    let tls = "tls-port 1\ntls-replication yes\ntls-cert-file own.crt";
    for (context, name, harmful, harmless) in [
        ("", "aclfile", "users.acl", "\"\""),
        ("", "cluster-enabled", "yes", "NO"),
        ("unixsocket s", "unixsocketgroup", "web", "\"\""),
        ("appendonly no\nsave \"\"", "shutdown-on-sigterm", "save now", "default"),
        (tls, "tls-protocols", "TLSv1.3", "\"TLSv1.2 TLSv1.3\""),
        (tls, "tls-ciphers", "HIGH:!CHACHA20", "DEFAULT:!MEDIUM"),
        (tls, "tls-ciphers", "ECDHE-RSA-AES256-GCM-SHA384", "HIGH:!aNULL:!MD5"),
        (tls, "tls-ciphersuites", "TLS_AES_256_GCM_SHA384", "\"\""),
        (tls, "tls-ca-cert-dir", "certificates", "\"\""),
        (tls, "tls-client-cert-file", "other.crt", "own.crt"),
    ] {
        let file = format!("{name} {harmful}\n{context}\n");
        let error = refused(&file);
        assert!(error.starts_with(&format!("FILE, line 1: cannot honour '{name}': ")), "{error}");
        accepted(&format!("{file}{name} {harmless}"));
        if !context.is_empty() {
            accepted(&format!("{name} {harmful}"));
        }
    }
}

#[test]
fn refusals_are_reported_with_the_other_errors_and_repeat_no_value() {
    let error = refused("rename-command CONFIG sesame\nprot 1\nrename-command KEYS \"\"\nsentinel");
    let starts = Vec::from_iter(error.lines().skip(1).filter_map(|line| line.split('\'').nth(1)));
    assert_eq!(starts, ["rename-command", "prot", "rename-command", "sentinel"]);
    assert!(!error.contains("sesame"));
}

#[test]
fn an_option_that_will_be_missed_has_a_warning_of_its_own() {
    for (name, missed, harmless) in [
        ("daemonize", "yes", "no"),
        ("notify-keyspace-events", "Ex", "\"\""),
        ("replica-serve-stale-data", "no", "yes"),
        ("syslog-enabled", "yes", "no"),
    ] {
        let warnings = |value| accepted(&format!("{name} {value}")).1.join("\n");
        assert!(warnings(missed).starts_with(&format!("FILE, line 1: '{name}' has no effect: ")));
        assert!(warnings(harmless).starts_with("passing over"));
    }
}
