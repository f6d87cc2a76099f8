//! Reads the users from the configuration's `user` lines, or from the ACL file.

use std::collections::BTreeMap;
use std::fmt;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_128;

use super::catalog::Catalog;
use super::error::{MAX_TOTAL_BYTES, UserError};
use super::user::{DEFAULT_USER, User};
use crate::config::{self, ChannelDefault, Config, PasswordOption};

/// A file in another format has a mistake in every line.
const MAX_LISTED_MISTAKES: usize = 10;

/// The mistakes in the users' lines, each with its place.
#[derive(Debug, thiserror::Error)]
pub struct LoadUsersError(Vec<String>);

impl fmt::Display for LoadUsersError {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (listed, rest) = self.0.split_at(self.0.len().min(MAX_LISTED_MISTAKES));
        formatter.write_str(&listed.join("; "))?;
        if rest.is_empty() { Ok(()) } else { write!(formatter, "; and {} more", rest.len()) }
    }
}

pub struct LoadedUsers {
    /// The default user is always among them.
    pub users: BTreeMap<Arc<str>, User>,
    pub has_default_line: bool,
    /// Of the ACL file, if there is one.
    pub file_hash: Option<u128>,
    pub warnings: Vec<String>,
}

pub fn load(config: &Config, catalog: &'static Catalog) -> Result<LoadedUsers, LoadUsersError> {
    let mut loader = UserLoader {
        config,
        catalog,
        users: BTreeMap::new(),
        file_hash: None,
        memory: 0,
        mistakes: Vec::new(),
        warnings: Vec::new(),
    };
    match config.acl_path() {
        Some(path) => loader.read_file(&path),
        None => loader.read_configuration(),
    }
    loader.finish()
}

struct UserLoader<'a> {
    config: &'a Config,
    catalog: &'static Catalog,
    users: BTreeMap<Arc<str>, User>,
    file_hash: Option<u128>,
    memory: usize,
    mistakes: Vec<String>,
    warnings: Vec<String>,
}

impl UserLoader<'_> {
    /// As in Redis, quotes mean nothing in this file.
    fn read_file(&mut self, path: &Path) {
        let text = match fs::read(path) {
            Ok(text) if text.contains(&0) => {
                return self.mistakes.push(format!("the aclfile {path:?} is not UTF-8 text"));
            }
            Ok(text) => text,
            Err(error) => {
                return self.mistakes.push(format!("cannot read the aclfile {path:?}: {error}"));
            }
        };
        self.file_hash = Some(xxh3_128(&text));
        for (index, line) in config::lines(&text).enumerate() {
            let place = format!("{}, line {}", path.display(), index + 1);
            let words = line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
            match Vec::from_iter(words)[..] {
                [] | [[b'#', ..], ..] => {}
                [b"user", name, ref rules @ ..] => {
                    if self.add(&place, name, rules, self.config.acl_pubsub_default) {
                        self.mistakes.push(format!("{place}: an earlier line has the same user"));
                    }
                }
                _ => self.mistakes.push(format!("{place}: it must start with 'user' and a name")),
            }
        }
    }

    fn read_configuration(&mut self) {
        for line in &self.config.user_lines {
            let rules = Vec::from_iter(line.rules.iter().map(String::as_bytes));
            // Redis 6.0 had no rules for channels. So a default user that may do everything else
            // also gets all channels, unless its line resets them.
            let is_unrestricted_default = line.name == DEFAULT_USER
                && self
                    .build(line.name.as_bytes(), &rules, ChannelDefault::AllChannels)
                    .is_ok_and(|user| user.is_unrestricted());
            let channels = if is_unrestricted_default {
                ChannelDefault::AllChannels
            } else {
                self.config.acl_pubsub_default
            };
            if self.add(&line.place, line.name.as_bytes(), &rules, channels) {
                self.warnings
                    .push(format!("{}: this replaces the user's earlier line", line.place));
            }
        }
    }

    /// Returns whether the user replaces an earlier one.
    fn add(&mut self, place: &str, name: &[u8], rules: &[&[u8]], channels: ChannelDefault) -> bool {
        match self.build(name, rules, channels) {
            Ok(user) => {
                self.memory += user.memory();
                self.users.insert(user.name().clone(), user).is_some()
            }
            Err(error) => {
                self.mistakes.push(format!("{place}: {}", describe(&error, rules)));
                false
            }
        }
    }

    fn build(
        &self,
        name: &[u8],
        rules: &[&[u8]],
        channels: ChannelDefault,
    ) -> Result<User, UserError> {
        let user = User::new(name, self.catalog, channels)?.with_rules(rules.iter(), channels)?;
        let fits = self.memory + user.memory() <= MAX_TOTAL_BYTES;
        if fits { Ok(user) } else { Err(UserError::TooManyUsers) }
    }

    fn finish(mut self) -> Result<LoadedUsers, LoadUsersError> {
        if !self.mistakes.is_empty() {
            return Err(LoadUsersError(self.mistakes));
        }
        let requirepass = &self.config.requirepass;
        let from_line = self.users.remove(DEFAULT_USER);
        let has_default_line = from_line.is_some();
        let is_from_file = PasswordOption::Requirepass.file(self.config).is_some();
        let default = match from_line {
            None => {
                if requirepass.is_empty() && (self.file_hash.is_some() || !self.users.is_empty()) {
                    self.warnings.push("the default user has no line, so anybody can do anything without a password. Add 'user default off'".into());
                }
                User::built_in_default(self.catalog, requirepass)
            }
            // Unlike in Redis, `nopass` does not cancel `requirepass`. Such a line is usually left
            // over from a rewrite before the password was set.
            Some(user) if user.accepts_any_password() => user.with_requirepass(requirepass),
            // The file wins, or a hash from `ACL SAVE` would bring an old password back.
            Some(user) if is_from_file && !requirepass.is_empty() => {
                let with_file = user.clone().with_requirepass(requirepass);
                if with_file.password_hashes() != user.password_hashes() {
                    self.warnings.push(
                        "requirepass-file overrides the passwords in the default user's line"
                            .into(),
                    );
                }
                with_file
            }
            Some(user) => {
                if !requirepass.is_empty() && !user.accepts(requirepass.as_bytes()) {
                    self.warnings.push(
                        "requirepass has no effect, because the default user's line overrides it"
                            .into(),
                    );
                }
                user
            }
        };
        self.users.insert(default.name().clone(), default);
        Ok(LoadedUsers {
            users: self.users,
            has_default_line,
            file_hash: self.file_hash,
            warnings: self.warnings,
        })
    }
}

/// Quotes a bad rule only if it looks like a misspelt command. Any other may be a password that has
/// lost its `>`.
fn describe(error: &UserError, rules: &[&[u8]]) -> String {
    let is_of_name = |byte: &u8| byte.is_ascii_lowercase() || b"@|.".contains(byte);
    if let UserError::Rule { index, cause } = error
        && let [b'+' | b'-', name @ ..] = rules[*index]
        && name.iter().all(is_of_name)
    {
        return format!("rule {}: {cause}", rules[*index].escape_ascii());
    }
    error.to_string()
}
