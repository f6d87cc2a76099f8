//! `CONFIG REWRITE`: updates the configuration file to match the running configuration.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use super::apply::apply;
use super::directive::Directive;
use super::options::Config;
use super::reader::{Reader, lines};
use super::redis::sets_default_password;
use super::settings::{SETTINGS, Setting, default_config};

/// The users whose lines are outdated, each with its new rules. One without rules gets no line.
pub type UserChanges = BTreeMap<String, Option<Vec<Vec<u8>>>>;

/// Comments, and the lines of options that have not changed, are kept as they are. A secret is
/// written only if `CONFIG SET` changed it and no `*-file` option supplies it.
///
/// Included files are never changed. New lines go to the end, where they override those files.
pub fn rewrite(path: &Path, config: &Config) -> io::Result<()> {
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
    let is_replaced = |directive: &&Directive| {
        let name = if sets_default_password(directive) { "requirepass" } else { &directive.name };
        // A relative `include` starts at the `dir` before it.
        outdated.iter().any(|setting| setting.name == name) && !(has_includes && name == "dir")
    };
    let mut replaced_lines = BTreeSet::new();
    for directive in directives.iter().filter(is_replaced) {
        // No later line overrides a user's password, so the next start would refuse the file.
        if directive.origin.main_file_line.is_none() && sets_default_password(directive) {
            let place = &directive.origin.place;
            return Err(io::Error::other(format!(
                "{place} has the old password; remove that line"
            )));
        }
        replaced_lines.extend(directive.origin.main_file_line);
    }
    let kept = lines(&old_text).enumerate().filter(|(index, _)| !replaced_lines.contains(index));
    let mut text = Vec::from_iter(kept.flat_map(|(_, line)| [line, b"\n"].concat()));
    for setting in &outdated {
        let value = (setting.get)(config);
        // Save points would otherwise add to those of an included file.
        if has_includes && setting.name == "save" && !value.is_empty() {
            writeln!(text, "save \"\"")?;
        }
        writeln!(text, "{} {}", setting.name, quote_if_needed(setting, &value))?;
    }
    replace_file(path, &text)
}

fn is_outdated(setting: &Setting, config: &Config, on_disk: &Config) -> bool {
    let is_read_from_file = Setting::find(&format!("{}-file", setting.name))
        .is_some_and(|file| !(file.get)(config).is_empty());
    (setting.get)(config) != (setting.get)(on_disk)
        && (!setting.is_secret || (config.changed.contains(setting.name) && !is_read_from_file))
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
fn replace_file(path: &Path, text: &[u8]) -> io::Result<()> {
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
        .and_then(|()| file.write_all(text))
        .and_then(|()| file.sync_all())
        .and_then(|()| fs::rename(&temporary, path));
    written.inspect_err(|_| drop(fs::remove_file(&temporary)))?;
    path.parent().map_or(Ok(()), |directory| File::open(directory)?.sync_all())
}
