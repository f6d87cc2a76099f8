//! Tells a mistyped subcommand from the name of a configuration file.

use std::io::ErrorKind;
use std::path::Path;

use crate::config::is_redis_program;

/// A file that exists is never a typo, nor is a word with a dot or a slash.
pub fn may_be_subcommand(word: &str) -> bool {
    let is_bare = word.starts_with(char::is_alphabetic) && !word.contains(['.', '/']);
    let is_missing =
        Path::new(word).symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound);
    // Redis's servers have no subcommands.
    let runs_as_redis = is_redis_program(Path::new(word))
        || std::env::args_os().next().is_some_and(|name| is_redis_program(Path::new(&name)));
    is_bare && is_missing && !runs_as_redis
}

pub fn nearest<'a>(word: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    // Unlike clap's measure, this takes two swapped letters for one mistake, even in a short word.
    let distance = |name: &&str| strsim::osa_distance(word, name);
    let is_near = |name: &&str| {
        distance(name) <= name.len().div_ceil(4).min(word.len() / 2)
            || (word.len() >= 3 && name.starts_with(word))
    };
    names.filter(is_near).min_by_key(distance)
}
