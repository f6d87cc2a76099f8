//! Gives each option the value of its last directive.

use super::diagnostics::Diagnostics;
use super::directive::Directive;
use super::options::{Config, UserLine};
use super::redis;
use super::settings::Setting;
use super::value::{OptionValue, SavePoint};

pub fn apply(directives: &[Directive], config: &mut Config, diagnostics: &mut Diagnostics) {
    // As in Redis, an option overrides the module's argument wherever the two stand.
    redis::apply_module_arguments(directives, config, diagnostics);
    let mut save_points = SavePoints::default();
    for directive in directives {
        let outcome = match Setting::find(&directive.name) {
            Some(setting) if setting.name == "save" => {
                setting.assign(config, &save_points.add(directive))
            }
            Some(setting) => assign(setting, directive, config, diagnostics),
            None if directive.name == "include" => Ok(()),
            None if directive.name == "user" => add_user(directive, config),
            None if redis::is_known(directive, directives) => Ok(()),
            None => Err(format!(
                "unknown option '{}'; mayhold --help lists them",
                directive.spelling.escape_debug()
            )),
        };
        if let Err(message) = outcome {
            diagnostics.error(&directive.origin, message);
        }
    }
    if let Some(user) = directives.iter().find(|directive| directive.name == "user")
        && !config.aclfile.is_empty()
    {
        diagnostics
            .error(&user.origin, "'user' cannot be used with 'aclfile'; move it to that file");
    }
}

fn add_user(directive: &Directive, config: &mut Config) -> Result<(), String> {
    let (name, rules) = directive.values.split_first().ok_or("'user' needs a name")?;
    let place = directive.origin.place.clone();
    config.user_lines.push(UserLine { place, name: name.clone(), rules: rules.into() });
    Ok(())
}

fn assign(
    setting: &Setting,
    directive: &Directive,
    config: &mut Config,
    diagnostics: &mut Diagnostics,
) -> Result<(), String> {
    let value = directive.value(setting.is_list)?;
    let Some(substitute) = redis::substitute(setting.name, &value) else {
        return setting.assign(config, &value);
    };
    if let Some(warning) = substitute.warning {
        diagnostics.warn_at(&directive.origin, warning);
    }
    substitute.setting.assign(config, &substitute.value)
}

/// As in Redis, each `save` adds to the earlier save points from the same source, and an empty
/// `save` clears them.
#[derive(Default)]
struct SavePoints {
    source: usize,
    text: String,
}

impl SavePoints {
    /// Returns the save points that hold after `directive`.
    fn add(&mut self, directive: &Directive) -> String {
        let value = directive.values.join(" ");
        // No shell removes the quotes of `--save ""` in REDIS_ARGS.
        let value = if ["\"\"", "''"].contains(&value.as_str()) { String::new() } else { value };
        if value.is_empty() || self.source != directive.origin.source {
            *self = Self { source: directive.origin.source, text: String::new() };
        }
        let all = format!("{} {value}", self.text).trim().to_string();
        // A bad line must not make errors of the good ones after it.
        if Vec::<SavePoint>::parse(&all).is_ok() {
            self.text.clone_from(&all);
        }
        all
    }
}
