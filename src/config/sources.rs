//! Reads options from the configuration file, the environment and the command line, in that order.
//! A later source overrides an earlier one.

use std::path::Path;

use super::options::Config;
use super::settings::{Setting, default_config};
use crate::resp::split_args;

const VARIABLE_PREFIX: &str = "MAYHOLD_";

#[derive(Debug, thiserror::Error)]
#[error("{origin}: {message}")]
pub struct Error {
    origin: String,
    message: String,
}

/// Builds the configuration from `[FILE] [--option value]...` and `variables`. Also returns the
/// `MAYHOLD_*` variables that name no option.
pub fn load(
    arguments: &[String],
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<(Config, Vec<String>), Error> {
    let mut config = default_config();
    let flags = match arguments {
        [file, flags @ ..] if !file.starts_with('-') => {
            read_file(&mut config, Path::new(file))?;
            flags
        }
        flags => flags,
    };
    let unknown = read_variables(&mut config, variables)?;
    read_flags(&mut config, flags)?;
    Ok((config, unknown))
}

pub(super) fn read_file(config: &mut Config, path: &Path) -> Result<(), Error> {
    let text = std::fs::read_to_string(path).map_err(|error| Error {
        origin: format!("cannot read the configuration file {path:?}"),
        message: error.to_string(),
    })?;
    let mut source = Source::new(config);
    // Editors on Windows start a file with a byte order mark.
    for (index, line) in text.trim_start_matches('\u{feff}').lines().enumerate() {
        read_line(&mut source, line).map_err(|message| Error {
            origin: format!("{}, line {}", path.display(), index + 1),
            message,
        })?;
    }
    config.file = std::path::absolute(path).ok();
    Ok(())
}

fn read_line(source: &mut Source<'_>, line: &str) -> Result<(), String> {
    if line.trim_start().starts_with('#') {
        return Ok(());
    }
    let mut bytes = line.as_bytes().to_vec();
    let mut ranges = Vec::new();
    split_args(&mut bytes, |range| ranges.push(range)).map_err(|_| "unbalanced quotes")?;
    let parts: Result<Vec<_>, _> =
        ranges.into_iter().map(|range| str::from_utf8(&bytes[range])).collect();
    match parts.map_err(|error| error.to_string())?.as_slice() {
        [] => Ok(()),
        [name, values @ ..] => source.assign(name, values),
    }
}

fn read_variables(
    config: &mut Config,
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<Vec<String>, Error> {
    let mut unknown = Vec::new();
    for (variable, value) in variables {
        let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
        if is_service_link(name, &value) {
            continue;
        }
        match Setting::find(&name.replace('_', "-")) {
            Some(setting) => {
                Source::new(config)
                    .assign(setting.name, &[&value])
                    .map_err(|message| Error { origin: variable, message })?;
            }
            None => unknown.push(variable),
        }
    }
    Ok(unknown)
}

/// For each Service, Kubernetes gives every pod variables that start with the Service's name. With
/// a name such as mayhold or mayhold-metrics they look like options. `name` is without the prefix.
fn is_service_link(name: &str, value: &str) -> bool {
    let parts = Vec::from_iter(name.split('_'));
    let is_link = |pair: &[&str]| match pair {
        ["SERVICE", "HOST" | "PORT"] => true,
        ["PORT", number] => number.parse::<u16>().is_ok(),
        _ => false,
    };
    parts.windows(2).any(is_link) || (parts.ends_with(&["PORT"]) && value.contains("://"))
}

fn read_flags(config: &mut Config, flags: &[String]) -> Result<(), Error> {
    let error = |message| Error { origin: "command line".into(), message };
    let mut source = Source::new(config);
    for group in flags.chunk_by(|_, next| !next.starts_with("--")) {
        let Some(flag) = group[0].strip_prefix("--") else {
            return Err(error(format!("expected an option such as --port, found {:?}", group[0])));
        };
        let mut parts = flag.splitn(2, '=').chain(group[1..].iter().map(String::as_str));
        let name = parts.next().unwrap_or_default();
        source.assign(name, &parts.collect::<Vec<_>>()).map_err(error)?;
    }
    Ok(())
}

/// Applies the options of one source: the file, one variable, or the command line.
struct Source<'a> {
    config: &'a mut Config,
    /// As in Redis, each `save` adds to the earlier save points from the same source, and an empty
    /// `save` clears them.
    save_points: String,
}

impl<'a> Source<'a> {
    fn new(config: &'a mut Config) -> Self {
        Self { config, save_points: String::new() }
    }

    fn assign(&mut self, name: &str, values: &[&str]) -> Result<(), String> {
        let setting = Setting::find(name).ok_or_else(|| {
            format!("unknown option '{}'; mayhold --help lists them", name.escape_debug())
        })?;
        let name = setting.name;
        let mut value = match values.len() {
            0 => return Err(format!("'{name}' needs a value")),
            2.. if !setting.is_list => {
                return Err(format!("'{name}' takes one value, not {}", values.len()));
            }
            _ => values.join(" "),
        };
        if name == "save" {
            if !value.is_empty() && !self.save_points.is_empty() {
                value = format!("{} {value}", self.save_points);
            }
            self.save_points.clone_from(&value);
        }
        (setting.set)(self.config, &value)
            .map_err(|message| format!("bad value {value:?} for '{name}': {message}"))
    }
}
