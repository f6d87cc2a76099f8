//! The parts of a Redis or Valkey configuration that are not options of mayhold's. They count only
//! at startup: `CONFIG` does not know them.

mod modules;
mod names;
mod unsupported;
mod values;

use indexmap::IndexSet;

pub use modules::{apply_module_argument, apply_module_arguments};
pub use values::substitute;

use super::diagnostics::Diagnostics;
use super::directive::Directive;
use super::options::Config;
use super::settings::Setting;
use unsupported::Consequence;

/// Whether Redis would know `directive`, in a configuration that consists of `all`.
pub fn is_known(directive: &Directive, all: &[Directive]) -> bool {
    let name = directive.name.as_str();
    names::contains(name)
        || ["loadmodule", "rename-command", "sentinel"].contains(&name)
        || modules::is_module_option(name, all)
}

/// Reports what becomes of each of Redis's directives. `config` has all the directives applied.
/// `replaces_redis` says that the server was started in the way of Redis.
pub fn review(
    directives: &[Directive],
    replaces_redis: bool,
    config: &Config,
    diagnostics: &mut Diagnostics,
) {
    let is_foreign = |directive: &&Directive| {
        Setting::find(&directive.name).is_none() && is_known(directive, directives)
    };
    let foreign = Vec::from_iter(directives.iter().filter(is_foreign));
    let mut passed_over = IndexSet::new();
    for (index, directive) in foreign.iter().enumerate() {
        let is_overridden = foreign[index + 1..].iter().any(|later| later.name == directive.name);
        let consequence = match directive.name.as_str() {
            "loadmodule" => continue,
            "rename-command" => Consequence::Refuse(unsupported::RENAME_COMMAND),
            "sentinel" => Consequence::Refuse(unsupported::SENTINEL),
            name => match directive.value(names::takes_list(name)) {
                Ok(_) if is_overridden => continue,
                Ok(value) => unsupported::judge(name, &value, config),
                // A stray word may be a file or an option that was meant to count.
                Err(message) => {
                    diagnostics.error(&directive.origin, message);
                    continue;
                }
            },
        };
        // No message repeats a value, which may be a password.
        let Directive { origin, name, .. } = directive;
        match consequence {
            Consequence::Harmless => _ = passed_over.insert(name.as_str()),
            Consequence::Warn(effect) => {
                diagnostics.warn_at(origin, format!("'{name}' has no effect: {effect}"))
            }
            Consequence::Refuse(reason) => {
                diagnostics.error(origin, format!("cannot honour '{name}': {reason}"))
            }
        }
    }
    if !passed_over.is_empty() {
        let names = Vec::from_iter(passed_over).join(", ");
        diagnostics
            .warn(format!("passing over options of Redis's that mean nothing here: {names}"));
    }
    modules::warn_of_other_modules(directives, diagnostics);
    if replaces_redis || !foreign.is_empty() {
        values::warn_of_lua_time_limit(directives, config, diagnostics);
    }
}
