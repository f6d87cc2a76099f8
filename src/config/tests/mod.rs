mod cluster;
mod includes;
mod redis;

use super::settings::default_config;
use super::value::MemoryLimit;
use super::*;

fn load_with(
    file: Option<&[u8]>,
    variables: &[(&str, &str)],
    flags: &[&str],
) -> Result<(Config, Vec<String>), String> {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    let mut arguments: Vec<String> = flags.iter().map(|&flag| flag.into()).collect();
    if let Some(text) = file {
        std::fs::write(&path, text).unwrap();
        arguments.insert(0, path.display().to_string());
    }
    let variables = variables.iter().map(|&(name, value)| (name.into(), value.into()));
    let shorten = |text: String| text.replace(path.to_str().unwrap(), "FILE");
    let (config, warnings) =
        load(&arguments, variables).map_err(|error| shorten(error.to_string()))?;
    Ok((config, warnings.into_iter().map(shorten).collect()))
}

fn config_get(config: &Config, name: &str) -> String {
    (Setting::find(name).unwrap().get)(config)
}

#[test]
fn flags_override_variables_which_override_the_file() {
    let file = b"port 1\ntimeout 1\nmaxclients 1\n";
    let variables = [
        ("MAYHOLD_PORT", "2"),
        ("MAYHOLD_TIMEOUT", "2"),
        ("MAYHOLD_BF_INITIAL_SIZE", "7"),
        ("PORT", "9"),
    ];
    let (config, _) = load_with(Some(file), &variables, &["--port", "3"]).unwrap();
    assert_eq!(
        (config.port, config.timeout, config.maxclients, config.bf_initial_size),
        (3, 2, 1, 7)
    );
}

#[test]
fn a_file_may_have_a_byte_order_mark_and_crlf() {
    let file = "\u{feff}# it's a comment\r\n\r\n  PORT\t7000 \r\nrequirepass \"p w#\\x21\"\r\nbind 127.0.0.1 -::1";
    let (config, _) = load_with(Some(file.as_bytes()), &[], &[]).unwrap();
    assert_eq!((config.port, config.requirepass.as_str()), (7000, "p w#!"));
    assert_eq!(config_get(&config, "bind"), "127.0.0.1 -::1");
}

#[test]
fn flags_take_lists_and_equals_signs() {
    let (config, _) =
        load_with(None, &[], &["--bind", "*", "-::*", "--requirepass=--a=b", "--maxmemory", "2GB"])
            .unwrap();
    let binds: Vec<_> =
        config.bind.iter().map(|address| (address.host(), address.is_optional())).collect();
    assert_eq!(binds, [("0.0.0.0", false), ("::", true)]);
    assert_eq!((config.requirepass.as_str(), config.maxmemory), ("--a=b", MemoryLimit(2 << 30)));
}

#[test]
fn kubernetes_variables_are_skipped_and_unknown_variables_are_reported() {
    let variables = [
        ("MAYHOLD_PORT", "tcp://10.0.0.11:6379"),
        ("MAYHOLD_PORT_6379_TCP_PROTO", "tcp"),
        ("MAYHOLD_SERVICE_PORT", "6379"),
        ("MAYHOLD_METRICS_PORT", "tcp://10.0.0.12:9379"),
        ("MAYHOLD_METRICS_PORT_9379_TCP", "tcp://10.0.0.12:9379"),
        ("MAYHOLD_METRICS_SERVICE_HOST", "10.0.0.12"),
        ("MAYHOLD_TLS_PORT", "tcp://10.0.0.13:6380"),
        ("MAYHOLD_TLS_SERVICE_PORT_REDIS", "6380"),
        ("MAYHOLD_REPLICA_ANNOUNCE_PORT", "udp://[fd00::1]:6379"),
        ("MAYHOLD_REQUIREPAS", "x"),
    ];
    let (config, warnings) = load_with(None, &variables, &[]).unwrap();
    let warning = "ignoring the variable \"MAYHOLD_REQUIREPAS\", which names no option";
    assert_eq!((config.port, warnings), (6379, vec![warning.to_string()]));
}

#[test]
fn errors_say_where_the_mistake_is() {
    let error = |file, variables, flags| load_with(file, variables, flags).err().unwrap();
    assert_eq!(
        error(Some(b"\nprot 1"), &[], &[]),
        "FILE, line 2: unknown option 'prot'; mayhold --help lists them"
    );
    assert_eq!(
        error(Some(b"requirepass a b"), &[], &[]),
        "FILE, line 1: 'requirepass' takes one value, not 2"
    );
    assert_eq!(error(Some(b"requirepass \"a"), &[], &[]), "FILE, line 1: unbalanced quotes");
    assert!(error(Some(b"\xff\xfep\0"), &[], &[]).ends_with("it is not UTF-8 text"));
    assert_eq!(error(None, &[], &["--port"]), "command line: 'port' needs a value");
    assert_eq!(
        error(None, &[], &["-p", "1"]),
        "command line: expected an option such as --port, found \"-p\""
    );
    assert_eq!(
        error(None, &[("MAYHOLD_MAXMEMORY", "1.5gb")], &[]),
        "MAYHOLD_MAXMEMORY: bad value \"1.5gb\" for 'maxmemory': argument must be a memory value"
    );
}

#[test]
fn all_errors_are_reported_at_once_and_in_order() {
    let file = b"prot 1\nsave 1\nsave 60 1\nrequirepass \"a\ndir \xe9\nbf-hash-seed sesame\n";
    let error = load_with(Some(file), &[("MAYHOLD_PORT", "x")], &["--timeout"]).err().unwrap();
    let expected = "the configuration has 7 errors:
  FILE, line 1: unknown option 'prot'; mayhold --help lists them
  FILE, line 2: bad value \"1\" for 'save': Invalid save parameters
  FILE, line 4: unbalanced quotes
  FILE, line 5: this line is not UTF-8 text
  FILE, line 6: bad value for 'bf-hash-seed': argument couldn't be parsed into an integer
  MAYHOLD_PORT: bad value \"x\" for 'port': argument couldn't be parsed into an integer
  command line: 'timeout' needs a value";
    assert_eq!(error, expected);
}

#[test]
fn a_comment_in_another_encoding_is_skipped_and_survives_a_rewrite() {
    let path = tempfile::NamedTempFile::new().unwrap().into_temp_path();
    std::fs::write(&path, b"\xef\xbb\xbf# caf\xe9\r\n\"TIMEOUT\" 1\r\nport 2").unwrap();
    let (mut config, _) = load(&[path.display().to_string()], []).unwrap();
    config.timeout += 4;
    rewrite(&path, &config, |_| Ok(super::UserChanges::new())).unwrap();
    assert_eq!(std::fs::read(&path).unwrap(), b"# caf\xe9\nport 2\ntimeout 5\n");
}

#[test]
fn flags_take_the_forms_that_redis_takes() {
    let flags = ["--", "--timeout 5", "--save", "--masterauth 'a =b'", "--requirepass", "--x"];
    let (config, _) = load_with(None, &[], &flags).unwrap();
    assert_eq!((config.timeout, config.save), (5, vec![]));
    assert_eq!([config.masterauth, config.requirepass], ["a =b", "--x"]);
}

#[test]
fn a_flag_is_not_taken_for_a_password_that_was_left_out() {
    let error = load_with(None, &[], &["--requirepass", "--port=1"]).err().unwrap();
    assert_eq!(error, "command line: 'requirepass' needs a value");
}

#[test]
fn the_names_of_redis_files_are_not_paths() {
    let names = |config: Config| [config.dbfilename, config.appenddirname, config.appendfilename];
    assert_eq!(names(default_config()), ["dump.rdb", "appendonlydir", "appendonly.aof"]);
    let file = b"dbfilename \"\"\nappenddirname aof\nappendfilename \"a.aof\"";
    assert_eq!(names(load_with(Some(file), &[], &[]).unwrap().0), ["", "aof", "a.aof"]);
    for flag in ["--dbfilename=a/b", "--appenddirname=..", "--appendfilename="] {
        assert!(load_with(None, &[], &[flag]).err().unwrap().contains("bad value"), "{flag}");
    }
}

#[test]
fn a_start_without_the_log_says_what_can_be_lost() {
    let warnings = |flags| load_with(None, &[], flags).unwrap().1.join("\n");
    assert_eq!(warnings(&["--save", ""]), "");
    assert!(warnings(&["--appendonly", "no"]).contains("every add since the last snapshot"));
    assert!(warnings(&["--appendonly", "no", "--save", ""]).contains("loses every filter"));
}

#[test]
fn memory_defaults_are_percentages_of_total_memory() {
    let config = default_config();
    let total = machine::total_memory().unwrap();
    assert!(total > 1 << 26);
    assert_eq!(
        (config.maxmemory.0, config.maxmemory_clients.0),
        (total / 100 * 80, total / 100 * 10)
    );
}

#[test]
fn every_default_round_trips_through_get_and_set() {
    let mut config = default_config();
    for setting in SETTINGS {
        let text = (setting.get)(&config);
        assert_eq!((setting.set)(&mut config, &text), Ok(()), "{}", setting.name);
        assert_eq!((setting.get)(&config), text);
    }
}

#[test]
fn filter_options_accept_the_same_ranges_as_the_filter() {
    use crate::filter::{CuckooFilter, Filter, Options};
    let accepts = |name, text: String| {
        (Setting::find(name).unwrap().set)(&mut default_config(), &text).is_ok()
    };
    for rate in [0.0, 0.99e-20, 1e-20, 0.3, 0.999, 1.0] {
        assert_eq!(accepts("bf-error-rate", rate.to_string()), Filter::new(rate, 1).is_ok());
    }
    for rate in [0.0, 0.99e-15, 1e-15, 0.3, 0.999, 1.0] {
        assert_eq!(accepts("cf-error-rate", rate.to_string()), CuckooFilter::new(rate, 1).is_ok());
    }
    for factor in [0, 32_768, 32_769] {
        let filter = Filter::with_options(Options::new(0.01, 1).expansion(factor));
        assert_eq!(accepts("bf-expansion-factor", factor.to_string()), filter.is_ok());
    }
}

#[test]
fn save_lines_accumulate_within_a_source() {
    let save =
        |file: &[u8], flags| config_get(&load_with(Some(file), &[], flags).unwrap().0, "save");
    assert_eq!(save(b"save 900 1\nsave 300 10", &[]), "900 1 300 10");
    assert_eq!(save(b"save 900 1\nsave \"\"\nsave 5 6", &[]), "5 6");
    assert_eq!(save(b"save 900 1", &["--save", "60", "1", "--save", "5 6"]), "60 1 5 6");
    assert_eq!(save(b"save 900 1", &["--save", ""]), "");
}

#[test]
fn a_tenth_of_a_small_container_is_raised_to_hold_a_chunk() {
    let floored = |bytes, is_percentage| {
        settings::with_client_floor(value::MemoryLimit(bytes), is_percentage).unwrap().0
    };
    assert_eq!(floored(12_800_000, true), 32 << 20);
    assert_eq!([floored(12_800_000, false), floored(0, true)], [12_800_000, 0]);
}
