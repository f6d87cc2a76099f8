//! Reads options from the configuration file, the environment and the command line, in that order.
//! A later source overrides an earlier one.

use std::collections::BTreeMap;
use std::path::Path;

use super::apply::apply;
use super::diagnostics::{Diagnostics, Error};
use super::directive::Directive;
use super::options::Config;
use super::password_file::forget_overridden_files;
use super::reader::Reader;
use super::settings::{Setting, default_config};
use super::{cluster, redis};

const VARIABLE_PREFIX: &str = "MAYHOLD_";
const BIND_VARIABLE: &str = "MAYHOLD_BIND";
/// redis-stack's image passes the words of these variables to Redis and to RedisBloom.
const REDIS_ARGS: &str = "REDIS_ARGS";
const REDISBLOOM_ARGS: &str = "REDISBLOOM_ARGS";

/// Whether `program` is the name or the path of a server that mayhold stands in for.
pub fn is_redis_program(program: &Path) -> bool {
    let names = ["redis-server", "redis-stack-server", "valkey-server"];
    program.file_name().is_some_and(|name| names.iter().any(|known| name == *known))
}

/// Builds the configuration from `[redis-server] [FILE] [--option value]...` and `variables`. Also
/// returns the warnings for the server log.
pub fn load(
    arguments: &[String],
    variables: impl IntoIterator<Item = (String, String)>,
) -> Result<(Config, Vec<String>), Error> {
    let mut variables = BTreeMap::from_iter(variables);
    let mut config = default_config();
    let mut reader = Reader::default();
    let (is_redis_command, arguments) = match arguments {
        [program, rest @ ..] if is_redis_program(Path::new(program)) => (true, rest),
        all => (false, all),
    };
    if is_redis_command {
        // Redis keeps its files in the working directory, so a first start must look there.
        reader.read_variable("the working directory", "dir", vec![".".into()]);
        // The image sets this variable. It must not open more addresses than Redis's file did.
        if let Some(addresses) = variables.remove(BIND_VARIABLE) {
            reader.read_variable(BIND_VARIABLE, "bind", vec![addresses]);
        }
    }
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
    read_redis_variables(&mut reader, &variables);
    reader.read_flags("command line", flags);

    let Reader { directives, mut diagnostics, .. } = reader;
    apply(&directives, &mut config, &mut diagnostics);
    forget_overridden_files(&mut config);
    let replaces_redis = is_redis_command || variables.contains_key(REDIS_ARGS);
    redis::review(&directives, replaces_redis, &config, &mut diagnostics);
    cluster::review(&config, &mut diagnostics);
    warn_if_more_open_than_meant(&directives, &variables, &config, &mut diagnostics);
    warn_if_log_is_off(&config, &mut diagnostics);
    Ok((config, diagnostics.finish()?))
}

/// Reads only the options that name Redis's files and give RedisBloom's defaults, so that no other
/// option of that Redis is an error.
pub fn load_for_import(path: &Path) -> Result<Config, Error> {
    let mut reader = Reader::default();
    reader.read_main_file(path);
    let Reader { mut directives, mut diagnostics, .. } = reader;
    let names = ["loadmodule", "dbfilename", "appenddirname", "appendfilename", "appendonly"];
    directives.retain(|directive| {
        names.contains(&&*directive.name)
            || Setting::find(&directive.name).is_some_and(Setting::is_filter_default)
    });
    let mut config = default_config();
    apply(&directives, &mut config, &mut diagnostics);
    diagnostics.finish().map(|_| config)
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
                    .diagnostics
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

/// Quotes are not special here, as in redis-stack, so a password stays the one that clients know.
fn read_redis_variables(reader: &mut Reader, variables: &BTreeMap<String, String>) {
    let words = |text: &str| Vec::from_iter(text.split_ascii_whitespace().map(String::from));
    if let Some(text) = variables.get(REDISBLOOM_ARGS) {
        let values = words(&format!("redisbloom.so {text}"));
        reader.read_variable(REDISBLOOM_ARGS, "loadmodule", values);
    }
    if let Some(text) = variables.get(REDIS_ARGS) {
        reader.read_flags(REDIS_ARGS, &words(text));
    }
}

fn warn_if_more_open_than_meant(
    directives: &[Directive],
    variables: &BTreeMap<String, String>,
    config: &Config,
    diagnostics: &mut Diagnostics,
) {
    let binds = Vec::from_iter(directives.iter().filter(|directive| directive.name == "bind"));
    if let [.., file, last] = binds[..]
        && last.origin.place == BIND_VARIABLE
        && file.values.join(" ") != last.values.join(" ")
    {
        diagnostics.warn_at(&file.origin, format!("{BIND_VARIABLE} overrides this 'bind'"));
    }
    let has_password = variables.get("REDIS_PASSWORD").is_some_and(|password| !password.is_empty());
    if has_password && config.requirepass.is_empty() {
        diagnostics
            .warn("REDIS_PASSWORD is not read, so it is not the password. Set MAYHOLD_REQUIREPASS");
    }
}

fn warn_if_log_is_off(config: &Config, diagnostics: &mut Diagnostics) {
    if !config.appendonly {
        let loss = if config.save.is_empty() {
            "there are no save points either, so a restart loses every filter"
        } else {
            "a crash loses every add since the last snapshot, and checks then deny those items"
        };
        diagnostics.warn(format!("the write-ahead log is off: {loss}. Set appendonly yes"));
    }
}
