//! Values that Redis accepts for an option that mayhold has too, and what stands in for them here.

use std::ops::RangeInclusive;

use crate::config::diagnostics::Diagnostics;
use crate::config::directive::Directive;
use crate::config::options::Config;
use crate::config::settings::{MAX_ACL_LOG_LENGTH, MAX_SECONDS, Setting};
use crate::config::value::{ByteSize, OptionValue};

const EVICTION_POLICIES: [&str; 9] = [
    "allkeys-lfu",
    "allkeys-lrm",
    "allkeys-lru",
    "allkeys-random",
    "volatile-lfu",
    "volatile-lrm",
    "volatile-lru",
    "volatile-random",
    "volatile-ttl",
];

/// Options for which Redis accepts larger values, with the largest value here.
const MAXIMA: [(&str, u64); 7] = [
    ("acllog-max-len", MAX_ACL_LOG_LENGTH as u64),
    ("busy-reply-threshold", MAX_SECONDS),
    ("client-query-buffer-limit", 2 << 30),
    ("lua-time-limit", MAX_SECONDS),
    ("proto-max-bulk-len", 2 << 30),
    ("slowlog-max-len", 100_000),
    ("tcp-keepalive", 32_767),
];

pub struct Substitute {
    pub setting: &'static Setting,
    pub value: String,
    /// `None` if the substitute means the same.
    pub warning: Option<String>,
}

impl Substitute {
    fn new(name: &str, value: impl ToString) -> Self {
        let setting = Setting::find(name).expect("a substitute is an option");
        Self { setting, value: value.to_string(), warning: None }
    }

    fn warning(self, warning: impl Into<String>) -> Self {
        Self { warning: Some(warning.into()), ..self }
    }

    fn nearest(name: &str, value: u64) -> Self {
        Self::new(name, value)
            .warning(format!("'{name}' is {value}, the nearest value that is allowed"))
    }
}

/// Returns `None` if `value` needs no substitute, or has none.
pub fn substitute(name: &str, value: &str) -> Option<Substitute> {
    let value = value.to_ascii_lowercase();
    Some(match (name, value.as_str()) {
        ("maxmemory-policy", policy) if EVICTION_POLICIES.contains(&policy) => {
            Substitute::new(name, "noeviction").warning(format!(
                "nothing is evicted, despite 'maxmemory-policy {policy}': at maxmemory, creating or growing a filter fails"
            ))
        }
        ("log-format", "legacy") => Substitute::new(name, "plain"),
        ("log-format", "logfmt") => Substitute::new(name, "plain")
            .warning("the server log is plain, since logfmt is not supported; json is"),
        ("supervised", "upstart") => {
            Substitute::new(name, "no").warning("upstart is not told when the server is ready")
        }
        // mayhold's option of this name is never 0 or less, so this is Redis's.
        ("lua-time-limit", number) if is_in(number, i64::MIN..=0) => {
            Substitute::new("busy-reply-threshold", 0)
        }
        ("slowlog-log-slower-than", number) if is_in(number, i64::MIN..=-2) => Substitute::new(name, -1),
        ("repl-timeout", "1") => Substitute::nearest(name, 2),
        _ => {
            let &(_, maximum) = MAXIMA.iter().find(|&&(limited, _)| limited == name)?;
            let number = if ["client-query-buffer-limit", "proto-max-bulk-len"].contains(&name) {
                ByteSize::parse(&value).ok()?.0
            } else {
                value.parse().ok()?
            };
            (number > maximum).then(|| Substitute::nearest(name, maximum))?
        }
    })
}

fn is_in(text: &str, range: RangeInclusive<i64>) -> bool {
    text.parse().is_ok_and(|number| range.contains(&number))
}

/// The name keeps mayhold's meaning, because `CONFIG REWRITE` writes it into the same files.
pub fn warn_of_lua_time_limit(
    directives: &[Directive],
    config: &Config,
    diagnostics: &mut Diagnostics,
) {
    if let Some(directive) = directives.iter().rfind(|directive| directive.name == "lua-time-limit")
    {
        let warning = format!(
            "a script that has not written is stopped after {} ms. Redis's 'lua-time-limit', which only starts the BUSY replies, is busy-reply-threshold here",
            config.lua_time_limit
        );
        diagnostics.warn_at(&directive.origin, warning);
    }
}
