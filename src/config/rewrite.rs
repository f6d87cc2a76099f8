//! `CONFIG REWRITE`: updates the configuration file to match the running configuration.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::options::Config;
use super::settings::{SETTINGS, Setting, default_config};
use super::sources::read_file;

/// Comments, and the lines of options that have not changed, are kept as they are. A secret is
/// written only if `CONFIG SET` changed it and no `*-file` option supplies it.
pub fn rewrite(path: &Path, config: &Config) -> io::Result<()> {
    let path = &fs::canonicalize(path)?;
    let mut on_disk = default_config();
    read_file(&mut on_disk, path).map_err(io::Error::other)?;
    let is_read_from_file = |setting: &Setting| {
        Setting::find(&format!("{}-file", setting.name))
            .is_some_and(|file| !(file.get)(config).is_empty())
    };
    let differs = |setting: &&Setting| {
        (setting.get)(config) != (setting.get)(&on_disk)
            && (!setting.is_secret
                || (config.changed.contains(setting.name) && !is_read_from_file(setting)))
    };
    let outdated = Vec::from_iter(SETTINGS.iter().filter(differs));
    let is_outdated = |line: &str| {
        let setting = line.split_whitespace().next().and_then(Setting::find);
        setting.is_some_and(|setting| outdated.iter().any(|other| other.name == setting.name))
    };
    let old_text = fs::read_to_string(path)?;
    let kept = old_text.trim_start_matches('\u{feff}').lines().filter(|line| !is_outdated(line));
    let mut text: String = kept.flat_map(|line| [line, "\n"]).collect();
    for setting in &outdated {
        text += &format!("{} {}\n", setting.name, quote_if_needed(setting, &(setting.get)(config)));
    }
    replace_file(path, &text)
}

fn quote_if_needed(setting: &Setting, value: &str) -> String {
    let is_plain = |byte: u8| {
        (byte.is_ascii_graphic() && !b"\"'\\".contains(&byte)) || (byte == b' ' && setting.is_list)
    };
    if !value.is_empty() && value.bytes().all(is_plain) {
        value.into()
    } else {
        format!("\"{}\"", value.as_bytes().escape_ascii())
    }
}

/// Replaces the file atomically: a crash leaves either the old contents or the new.
fn replace_file(path: &Path, text: &str) -> io::Result<()> {
    let temporary = path.with_added_extension("tmp");
    let permissions = fs::metadata(path)?.permissions();
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(permissions.mode())
        .open(&temporary)?;
    let written = file
        .set_permissions(permissions)
        .and_then(|()| file.write_all(text.as_bytes()))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&temporary, path));
    written.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}
