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
