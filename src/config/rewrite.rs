//! `CONFIG REWRITE`: updates the configuration file to match the running configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::apply::apply;
use super::directive::Directive;
use super::options::Config;
use super::reader::{Reader, lines};
use super::settings::{SETTINGS, Setting, default_config};

/// The users whose lines are outdated, each with its new rules. One without rules gets no line.
pub type UserChanges = BTreeMap<String, Option<Vec<Vec<u8>>>>;

/// Comments, and the lines of options that have not changed, are kept as they are. A secret is
/// written only if `CONFIG SET` changed it and no `*-file` option supplies it.
///
/// Included files are never changed. New lines go to the end, where they override those files.
///
/// `compare_users` gets the options with the `user` lines that the file has.
pub fn rewrite(
    path: &Path,
    config: &Config,
    compare_users: impl FnOnce(&Config) -> io::Result<UserChanges>,
) -> io::Result<()> {
    let path = &fs::canonicalize(path)?;
    let old_text = fs::read(path)?;
    let mut reader = Reader::default();
    reader.read_main_text(path, &old_text);
    let Reader { directives, mut diagnostics, .. } = reader;
    let mut on_disk = default_config();
    apply(&directives, &mut on_disk, &mut diagnostics);
    diagnostics.finish().map_err(io::Error::other)?;

    let outdated =
        Vec::from_iter(SETTINGS.iter().filter(|setting| is_outdated(setting, config, &on_disk)));
    let has_includes = directives.iter().any(|directive| directive.name == "include");
    let users = match config.acl_path() {
        Some(_) => UserChanges::new(),
        None => compare_users(&Config { user_lines: on_disk.user_lines, ..config.clone() })?,
    };
    let mut replaced_lines = BTreeSet::new();
    for Directive { origin, name, values, .. } in &directives {
        let user = values.first().filter(|_| name == "user").and_then(|name| users.get(name));
        // No later line can take a user away, or give the default user back to `requirepass`.
        if user == Some(&None) && origin.main_file_line.is_none() {
            let place = &origin.place;
            return Err(io::Error::other(format!(
                "{place} has an outdated user; remove that line"
            )));
        }
        // A relative `include` starts at the `dir` before it.
        let is_outdated =
            outdated.iter().any(|setting| setting.name == name) && !(has_includes && name == "dir");
        if is_outdated || user.is_some() {
            replaced_lines.extend(origin.main_file_line);
        }
    }
    let kept = lines(&old_text).enumerate().filter(|(index, _)| !replaced_lines.contains(index));
    let mut text = Vec::from_iter(kept.flat_map(|(_, line)| [line, b"\n"].concat()));
    for setting in &outdated {
        let value = (setting.get)(config);
        // Save points would otherwise add to those of an included file.
        if has_includes && setting.name == "save" && !value.is_empty() {
            writeln!(text, "save \"\"")?;
        }
        writeln!(text, "{} {}", setting.name, quote_if_needed(&value, setting.is_list))?;
    }
    for (name, rules) in &users {
        if let Some(rules) = rules {
            writeln!(text, "{}", user_line(name, rules)?)?;
        }
    }
    replace_file(path, &text)
}

fn is_outdated(setting: &Setting, config: &Config, on_disk: &Config) -> bool {
    let is_read_from_file = Setting::find(&format!("{}-file", setting.name))
        .is_some_and(|file| !(file.get)(config).is_empty());
    (setting.get)(config) != (setting.get)(on_disk)
        && (!setting.is_secret || (config.changed.contains(setting.name) && !is_read_from_file))
}

fn user_line(name: &str, rules: &[Vec<u8>]) -> io::Result<String> {
    let mut line = format!("user {}", quote_if_needed(name, false));
    for rule in rules {
        let rule = str::from_utf8(rule).map_err(|_| {
            io::Error::other(format!("a pattern of user {name} is not UTF-8 text; use an aclfile"))
        })?;
        line += &format!(" {}", quote_if_needed(rule, false));
    }
    Ok(line)
}

fn quote_if_needed(value: &str, is_list: bool) -> String {
    let is_plain = |byte: u8| {
        (byte.is_ascii_graphic() && !b"\"'\\".contains(&byte)) || (byte == b' ' && is_list)
    };
    if !value.is_empty() && value.bytes().all(is_plain) {
        value.into()
    } else {
        format!("\"{}\"", value.as_bytes().escape_ascii())
    }
}

/// Replaces the file atomically: a crash leaves either the old contents or the new. If it is a
/// link, its target is replaced. If it is missing, only its owner may read the new one.
pub fn replace_file(path: &Path, text: &[u8]) -> io::Result<()> {
    let path = &fs::canonicalize(path).or_else(|_| std::path::absolute(path))?;
    let temporary = path.with_added_extension("tmp");
    let permissions =
        fs::metadata(path).map_or(Permissions::from_mode(0o600), |old| old.permissions());
    let mut file = File::options()
        .write(true)
        .create(true)
        .truncate(true)
        .mode(permissions.mode())
        .open(&temporary)?;
    let written = file
        .set_permissions(permissions)
        .and_then(|()| file.write_all(text))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&temporary, path));
    written.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}
