//! The parts of a Redis or Valkey configuration that are not options of mayhold's. They count only
//! at startup: `CONFIG` does not know them.

mod names;

use indexmap::IndexSet;

use super::directive::Directive;
use super::options::Config;
use super::report::Report;
use super::settings::Setting;

/// Whether Redis would know `directive`, in a configuration that consists of `all`.
pub fn is_known(directive: &Directive, _all: &[Directive]) -> bool {
    let name = directive.name.as_str();
    names::contains(name)
}

/// Reports what becomes of each of Redis's directives. `config` has all the directives applied.
pub fn review(directives: &[Directive], _config: &Config, report: &mut Report) {
    let is_foreign = |directive: &&Directive| {
        Setting::find(&directive.name).is_none() && is_known(directive, directives)
    };
    let foreign = Vec::from_iter(directives.iter().filter(is_foreign));
    let mut passed_over = IndexSet::new();
    for directive in &foreign {
        match directive.value(names::takes_list(&directive.name)) {
            Ok(_) => _ = passed_over.insert(directive.name.as_str()),
            Err(message) => report.error(&directive.origin, message),
        }
    }
    if !passed_over.is_empty() {
        let names = Vec::from_iter(passed_over).join(", ");
        report.warn(format!("passing over options of Redis's that mean nothing here: {names}"));
    }
}
