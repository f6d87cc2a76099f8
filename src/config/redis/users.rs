//! `user`. mayhold has only Redis's default user, with all rights and at most one password. Redis's
//! `CONFIG REWRITE` writes a line for that user into every file.

use ring::digest::{SHA256, digest};

use crate::config::directive::Directive;
use crate::config::options::Config;

const OTHER_USER: &str = "there is only the default user, so this user's password and rights would not be checked. Remove the line, and give its clients requirepass";
const RESTRICTED: &str = "the default user is always on, and may run every command on every key and channel. Remove the line if that is safe, and set requirepass";
const SEVERAL_PASSWORDS: &str = "the default user can have only one password. Remove the others";
const OTHER_PASSWORD: &str = "its password is not that of requirepass. Remove the line, and set requirepass to the password that clients use";

#[derive(Clone, Copy, PartialEq)]
enum Password<'a> {
    None,
    Plain(&'a str),
    /// SHA-256, in hexadecimal.
    Hashed(&'a str),
}

/// A password in the clear stands in for a missing `requirepass`.
pub fn apply_default_user(directives: &[Directive], config: &mut Config) {
    for directive in directives {
        if let Some(Password::Plain(password)) = default_password(directive)
            && config.requirepass.is_empty()
        {
            config.requirepass = password.into();
        }
    }
}

pub fn sets_default_password(directive: &Directive) -> bool {
    default_password(directive).is_some_and(|password| password != Password::None)
}

/// Returns why the `user` directive does not describe what the server will do.
pub fn check(directive: &Directive, config: &Config) -> Result<(), &'static str> {
    let [user, rules @ ..] = &directive.values[..] else { return Err("it needs a name") };
    if user != "default" {
        // Nobody can log in as a user that is not turned on.
        let is_on = rules.iter().any(|rule| rule.eq_ignore_ascii_case("on"));
        return if is_on { Err(OTHER_USER) } else { Ok(()) };
    }
    let is_kept = match parse_unrestricted(rules)? {
        Password::None => true,
        Password::Plain(password) => password == config.requirepass,
        Password::Hashed(hash) => {
            !config.requirepass.is_empty()
                && hash.eq_ignore_ascii_case(&sha256(&config.requirepass))
        }
    };
    if is_kept { Ok(()) } else { Err(OTHER_PASSWORD) }
}

fn default_password(directive: &Directive) -> Option<Password<'_>> {
    match &directive.values[..] {
        [user, rules @ ..] if directive.name == "user" && user == "default" => {
            parse_unrestricted(rules).ok()
        }
        _ => None,
    }
}

/// Returns the password of a user who may do everything. A later rule overrides an earlier one.
fn parse_unrestricted(rules: &[String]) -> Result<Password<'_>, &'static str> {
    let (mut is_on, mut all_keys, mut all_commands) = (false, false, false);
    // Redis 6.0 had no rules for channels, so its files lack one.
    let mut all_channels = true;
    let mut passwords = Vec::new();
    for rule in rules {
        match (rule.split_at_checked(1), rule.to_ascii_lowercase().as_str()) {
            (Some((">", password)), _) if !password.is_empty() => {
                passwords.push(Password::Plain(password))
            }
            (Some(("#", hash)), _) => passwords.push(Password::Hashed(hash)),
            (_, "nopass") => passwords = vec![Password::None],
            (_, "on") => is_on = true,
            (_, "~*" | "%rw~*" | "allkeys") => all_keys = true,
            (_, "+@all" | "allcommands") => all_commands = true,
            (_, "&*" | "allchannels") => all_channels = true,
            (_, "resetchannels") => all_channels = false,
            (_, "alldbs" | "sanitize-payload" | "skip-sanitize-payload") => {}
            _ => return Err(RESTRICTED),
        }
    }
    match passwords[..] {
        _ if !(is_on && all_keys && all_commands && all_channels) => Err(RESTRICTED),
        [] => Err(RESTRICTED),
        [password] | [Password::None, password] => Ok(password),
        _ => Err(SEVERAL_PASSWORDS),
    }
}

fn sha256(text: &str) -> String {
    digest(&SHA256, text.as_bytes()).as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}
