//! `loadmodule`. RedisBloom's arguments set options, and no module is loaded.

use std::path::Path;

use indexmap::IndexSet;

use crate::config::diagnostics::Diagnostics;
use crate::config::directive::Directive;
use crate::config::options::Config;
use crate::config::settings::Setting;

const REDISBLOOM_ARGUMENTS: [(&str, &str); 3] = [
    ("ERROR_RATE", "bf-error-rate"),
    ("INITIAL_SIZE", "bf-initial-size"),
    ("CF_MAX_EXPANSIONS", "cf-max-expansions"),
];

pub fn apply_module_arguments(
    directives: &[Directive],
    config: &mut Config,
    diagnostics: &mut Diagnostics,
) {
    for directive in loads(directives) {
        match &directive.values[..] {
            [] => diagnostics.error(&directive.origin, "'loadmodule' needs a value"),
            [path, arguments @ ..] if is_redisbloom(path) => {
                for pair in arguments.chunks(2) {
                    if let Err(message) = apply_module_argument(pair, config) {
                        diagnostics.error(&directive.origin, message);
                    }
                }
            }
            _ => {}
        }
    }
}

/// `pair` is one of the names that RedisBloom is loaded with, and its value.
pub fn apply_module_argument(pair: &[String], config: &mut Config) -> Result<(), String> {
    let known = REDISBLOOM_ARGUMENTS.iter().find(|(name, _)| name.eq_ignore_ascii_case(&pair[0]));
    // RedisBloom 8 also takes its options by their own names.
    let own_name = Setting::find(&pair[0]).filter(|setting| setting.is_filter_default());
    let Some((argument, option)) =
        known.copied().or(own_name.map(|setting| (setting.name, setting.name)))
    else {
        let names = REDISBLOOM_ARGUMENTS.map(|(name, _)| name).join(", ");
        return Err(format!("RedisBloom has no argument {:?}; it has {names}", pair[0]));
    };
    let value = pair.get(1).ok_or(format!("RedisBloom's {argument} needs a value"))?;
    Setting::find(option).expect("each argument has its option").assign(config, value)
}

pub fn warn_of_other_modules(directives: &[Directive], diagnostics: &mut Diagnostics) {
    let names: IndexSet<_> = other_modules(directives).collect();
    if !names.is_empty() {
        let names = Vec::from_iter(names).join(", ");
        diagnostics
            .warn(format!("these modules are not loaded, so their commands are unknown: {names}"));
    }
}

/// A module may define any option with a dot in its name. Those that come with Redis 8 have a
/// prefix instead, and Redis's image loads them without a line in the file.
pub fn is_module_option(name: &str, directives: &[Directive]) -> bool {
    // A bare "ts-" would also match a misspelt "tls-port".
    const PREFIXES: &str = "search- ts-chunk- ts-compaction- ts-duplicate- ts-encoding ts-ignore- \
        ts-num- ts-retention-";
    PREFIXES.split(' ').any(|prefix| name.starts_with(prefix))
        || (name.contains('.') && other_modules(directives).next().is_some())
}

fn loads(directives: &[Directive]) -> impl Iterator<Item = &Directive> {
    directives.iter().filter(|directive| directive.name == "loadmodule")
}

fn other_modules(directives: &[Directive]) -> impl Iterator<Item = &str> {
    let paths = loads(directives).filter_map(|directive| directive.values.first());
    paths.filter(|path| !is_redisbloom(path)).map(|path| file_name(path))
}

/// The module was once called ReBloom, and its releases have a platform and a version in the name.
fn is_redisbloom(path: &str) -> bool {
    let name = file_name(path).to_ascii_lowercase();
    name.contains("redisbloom") || name.contains("rebloom")
}

fn file_name(path: &str) -> &str {
    Path::new(path).file_name().and_then(|name| name.to_str()).unwrap_or(path)
}
