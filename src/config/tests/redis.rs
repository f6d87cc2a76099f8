//! Configurations that were written for Redis.

use super::config_get;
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

#[test]
fn values_that_redis_accepts_get_the_nearest_meaning() {
    for (line, name, value, warning) in [
        ("maxmemory-policy ALLKEYS-LRU", "maxmemory-policy", "noeviction", "nothing is evicted"),
        ("proto-max-bulk-len 4gb", "proto-max-bulk-len", "2147483648", "nearest"),
        ("client-query-buffer-limit 3g", "client-query-buffer-limit", "2147483648", "nearest"),
        ("busy-reply-threshold 9999999999", "busy-reply-threshold", "2147483647", "nearest"),
        ("lua-time-limit 9999999999", "lua-time-limit", "2147483647", "nearest"),
        ("slowlog-max-len 1000000", "slowlog-max-len", "100000", "nearest"),
        ("tcp-keepalive 86400", "tcp-keepalive", "32767", "nearest"),
        ("tcp-keepalive 32767", "tcp-keepalive", "32767", ""),
        ("repl-timeout 1", "repl-timeout", "2", "nearest"),
        ("slowlog-log-slower-than -9", "slowlog-log-slower-than", "-1", ""),
        ("log-format legacy", "log-format", "plain", ""),
        ("log-format logfmt", "log-format", "plain", "logfmt is not supported"),
        ("supervised upstart", "supervised", "no", "upstart is not told"),
        ("primaryauth sesame", "masterauth", "sesame", ""),
        ("commandlog-execution-slower-than 5", "slowlog-log-slower-than", "5", ""),
        ("bind \"\"", "bind", "", ""),
    ] {
        let (config, warnings) = accepted(line);
        assert_eq!(config_get(&config, name), value, "{line}");
        assert_eq!(warnings.len(), usize::from(!warning.is_empty()), "{line}");
        assert!(warnings.concat().contains(warning), "{warnings:?}");
    }
    for line in ["maxmemory-policy allkeys-lur", "tcp-keepalive 1gb", "repl-timeout 0"] {
        assert!(refused(line).contains("bad value"));
    }
}

#[test]
fn lua_time_limit_keeps_its_meaning_and_a_file_of_redis_is_told_so() {
    let limits = |file| {
        let (config, warnings) = accepted(file);
        let is_told = warnings.concat().contains("is busy-reply-threshold here");
        (config.lua_time_limit, config.busy_reply_threshold, is_told)
    };
    assert_eq!(limits("lua-time-limit 200"), (200, 5_000, false));
    assert_eq!(limits("hz 10\nlua-time-limit 200"), (200, 5_000, true));
    assert_eq!(limits("hz 10\nlua-time-limit 0"), (1_000, 0, true));
}

#[test]
fn redisblooms_arguments_set_options_that_the_file_does_not() {
    let module =
        "loadmodule /lib/redisbloom.so error_rate 0.001 INITIAL_SIZE 400 CF_MAX_EXPANSIONS 5";
    let (config, warnings) = accepted(&format!("bf-initial-size 7\n{module}"));
    let options = (config.bf_error_rate.0, config.bf_initial_size, config.cf_max_expansions);
    assert_eq!((options, warnings), ((0.001, 7, 5), vec![]));
    let expected = r#"the configuration has 3 errors:
  FILE, line 1: RedisBloom has no argument "RATE"; it has ERROR_RATE, INITIAL_SIZE, CF_MAX_EXPANSIONS
  FILE, line 1: bad value "x" for 'bf-initial-size': argument couldn't be parsed into an integer
  FILE, line 1: RedisBloom's ERROR_RATE needs a value"#;
    assert_eq!(refused("loadmodule rebloom.so RATE 1 INITIAL_SIZE x ERROR_RATE"), expected);
}

#[test]
fn other_modules_are_named_and_their_options_are_passed_over() {
    let modules = "loadmodule /redisbloom/rejson.so ERROR_RATE 0.2\nloadmodule other.so";
    let (config, warnings) = accepted(&format!("other.size 1 2\nsearch-timeout 5\n{modules}"));
    assert_eq!(config.bf_error_rate.0, 0.01);
    assert!(warnings[0].ends_with("here: other.size, search-timeout"), "{warnings:?}");
    assert!(warnings[1].ends_with("unknown: rejson.so, other.so"), "{warnings:?}");
    for line in ["bf.error-rate 0.1", "ts-port 1"] {
        assert!(refused(line).contains("unknown option"));
    }
}

#[test]
fn redis_args_are_flags_that_the_command_line_overrides() {
    let variables = [
        ("REDIS_ARGS", " --requirepass \"a\"\n--port 2 --timeout 2 --save \"\" "),
        ("REDISBLOOM_ARGS", "INITIAL_SIZE 7"),
        ("MAYHOLD_TIMEOUT", "1"),
    ];
    let (config, _) = load_with(None, &variables, &["--port", "3"]).unwrap();
    assert_eq!((config.port, config.timeout, config.bf_initial_size), (3, 2, 7));
    assert_eq!((config.requirepass.as_str(), config.save), ("\"a\"", vec![]));
    let error = load_with(None, &[("REDIS_ARGS", "--requirepas x")], &[]).err().unwrap();
    assert!(error.starts_with("REDIS_ARGS: unknown option 'requirepas'"), "{error}");
}

#[test]
fn a_redis_command_has_redis_directory_and_keeps_the_bind_of_its_file() {
    let file = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&file, "bind ::1").unwrap();
    let file = file.to_str().unwrap();
    let start = |arguments: &[&str]| {
        let (config, warnings) = load_with(None, &[("MAYHOLD_BIND", "*")], arguments).unwrap();
        let is_overridden = warnings.concat().contains("MAYHOLD_BIND overrides this 'bind'");
        (config_get(&config, "bind"), config.dir, is_overridden)
    };
    let here = std::env::current_dir().unwrap();
    assert_eq!(start(&["redis-server"]), ("*".into(), here.clone(), false));
    assert_eq!(start(&["/bin/redis-stack-server", file]), ("::1".into(), here.clone(), false));
    assert_eq!(start(&[file]), ("*".into(), here.join("data"), true));
}

#[test]
fn a_password_variable_that_is_not_read_gets_a_warning() {
    let warnings = |flags| load_with(None, &[("REDIS_PASSWORD", "x")], flags).unwrap().1.concat();
    assert!(warnings(&[]).starts_with("REDIS_PASSWORD is not read"));
    let open_user = ["--user", "default", "on", "nopass", "~*", "+@all"];
    assert!(warnings(&open_user).starts_with("REDIS_PASSWORD is not read"));
    assert_eq!(warnings(&["--requirepass", "x"]), "");
}
