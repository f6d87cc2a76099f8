//! Reads options from the configuration file, the environment and the command line, in that order.
//! A later source overrides an earlier one.

use std::collections::BTreeMap;
use std::path::Path;

use super::apply::apply;
use super::options::Config;
use super::reader::Reader;
use super::redis;
use super::report::{Error, Report};
use super::settings::{Setting, default_config};

const VARIABLE_PREFIX: &str = "MAYHOLD_";

/// Builds the configuration from `[FILE] [--option value]...` and `variables`. Also returns the
/// warnings for the server log.
pub fn load(
    arguments: &[String],
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<(Config, Vec<String>), Error> {
    let variables = BTreeMap::from_iter(variables);
    let mut config = default_config();
    let mut reader = Reader::default();
    let flags = match arguments {
        [file, flags @ ..] if !file.starts_with('-') => {
            reader.read_main_file(Path::new(file));
            config.file = std::path::absolute(file).ok();
            flags
        }
        [dash, flags @ ..] if dash == "-" => {
            reader.read_standard_input();
            flags
        }
        flags => flags,
    };
    read_variables(&mut reader, &variables);
    reader.read_flags("command line", flags);

    let Reader { directives, mut report, .. } = reader;
    apply(&directives, &mut config, &mut report);
    redis::review(&directives, false, &config, &mut report);
    warn_if_log_is_off(&config, &mut report);
    Ok((config, report.finish()?))
}

fn read_variables(reader: &mut Reader, variables: &BTreeMap<String, String>) {
    for (variable, value) in variables {
        let Some(name) = variable.strip_prefix(VARIABLE_PREFIX) else { continue };
        if is_service_link(name, value) {
            continue;
        }
        match Setting::find(&name.replace('_', "-")) {
            Some(setting) => reader.read_variable(variable, setting.name, vec![value.clone()]),
            None => {
                reader
                    .report
                    .warn(format!("ignoring the variable {variable:?}, which names no option"));
            }
        }
    }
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

fn warn_if_log_is_off(config: &Config, report: &mut Report) {
    if !config.appendonly {
        let loss = if config.save.is_empty() {
            "there are no save points either, so a restart loses every filter"
        } else {
            "a crash loses every add since the last snapshot, and checks then deny those items"
        };
        report.warn(format!("the write-ahead log is off: {loss}. Set appendonly yes"));
    }
}
